//! Assembles edited AMDGPU assembly with the llvm-mc that belongs to llc.

use std::sync::LazyLock;

use regex::Regex;

use super::driver::Llc;
use crate::Error;
use crate::toolchain::{find, process};

/// The assembler's first error.
pub(crate) struct Rejection {
    /// The index of the line.
    pub line: Option<usize>,
    pub message: String,
}

impl Llc {
    /// Returns the object file. It is an error only if the assembler cannot be run.
    pub fn assemble(&self, assembly: &str, is_wave32: bool) -> Result<Result<Vec<u8>, Rejection>, Error> {
        static TARGET: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"\.amdgcn_target "(\S+?)--?(gfx\w+)([^"]*)""#).expect("valid pattern"));
        static ERROR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?:<stdin>:([0-9]+):[0-9]+: )?error: (.*)").expect("valid pattern"));

        let beside = self.path.canonicalize().unwrap_or_default().with_file_name("llvm-mc");
        let Some(path) = find::first_of([beside, format!("llvm-mc-{}", self.major).into()]) else {
            let llc = self.path.display();
            return Err(Error::tool(format!(
                "moving spills to LDS needs LLVM's llvm-mc, and there is none beside {llc}"
            )));
        };
        let Some(target) = TARGET.captures(assembly) else {
            return Ok(Err(Rejection { line: None, message: "the assembly names no target".into() }));
        };

        // The target has its features as in `:xnack-`, and the option wants them as in `-xnack`.
        let mut features = format!("+wavefrontsize{}", if is_wave32 { 32 } else { 64 });
        for feature in target[3].split(':').skip(1) {
            features +=
                &format!(",{}{}", if feature.ends_with('+') { '+' } else { '-' }, feature.trim_end_matches(['+', '-']));
        }
        let mut command = find::guarded_command(&path);
        command.args([
            format!("-triple={}", &target[1]),
            format!("-mcpu={}", &target[2]),
            format!("-mattr={features}"),
        ]);
        let finished = process::run(command.args(["-filetype=obj", "-o", "-"]), assembly.as_bytes(), self.timeout)?;
        if finished.succeeded() {
            return Ok(Ok(finished.stdout));
        }
        let error = ERROR.captures(&finished.stderr);
        let line = error.as_ref().and_then(|error| error.get(1)?.as_str().parse::<usize>().ok()?.checked_sub(1));
        Ok(Err(Rejection {
            line,
            message: error.map_or("it has crashed or run out of time".into(), |error| error[2].to_owned()),
        }))
    }
}
