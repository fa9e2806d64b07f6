//! This module builds the variants that the manifest defines itself: from another file, with other flags, or by a command.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use aho_corasick::AhoCorasick;

use super::binding::Binding;
use super::builder::{Builder, Code, NotBuilt};
use super::check::{self, CheckedKernel};
use super::manifest::{Manifest, OwnVariant};
use super::plan::Variant;
use super::source::KernelSource;
use super::variants::{self, Build, Own};
use crate::front::meets_llc;
use crate::request::{Input, Options};
use crate::{Error, ptx, toolchain};

/// A command that has this among its arguments is run for each goal.
const CAP: &str = "{max_regs}";
/// A failure quotes this many of the command's last lines.
const MOST_LINES: usize = 6;

/// Builds each of the kernel's own variants. `builder` is that of the untouched kernel.
pub(super) fn build_all(
    manifest: &Manifest,
    checked: &CheckedKernel<'_>,
    builder: &Builder<'_>,
    untouched: &Code,
) -> Vec<Build> {
    let mut caps = None;
    let mut builds = Vec::new();
    for listed in manifest.own_variants_of(checked.kernel) {
        let maker = Maker { manifest, checked, builder, variant: listed.get_ref() };
        if !maker.variant.command.iter().any(|word| word.contains(CAP)) {
            builds.push(maker.build("", None));
            continue;
        }
        for (goal, cap) in
            caps.get_or_insert_with(|| variants::caps(builder, manifest.sweep_of(checked.kernel), untouched))
        {
            builds.push(match cap {
                Ok(Some(cap)) => maker.build(goal, Some(*cap)),
                Ok(None) => {
                    maker.named(Build::new(Variant::Own, goal, Ok(untouched.clone()), vec!["left alone".into()]))
                }
                Err(reason) => maker.named(Build::without_code(Variant::Own, goal, reason.clone())),
            });
        }
    }
    builds
}

struct Maker<'a> {
    manifest: &'a Manifest,
    checked: &'a CheckedKernel<'a>,
    builder: &'a Builder<'a>,
    variant: &'a OwnVariant,
}

impl Maker<'_> {
    fn named(&self, build: Build) -> Build {
        Build { own_name: Some(self.variant.name.clone()), ..build }
    }

    fn build(&self, goal: &str, cap: Option<u32>) -> Build {
        self.named(match self.code(cap) {
            Ok((code, own)) => {
                let notes = code.notes.clone();
                Build { own: Some(own), ..Build::new(Variant::Own, goal, Ok(code), notes) }
            }
            Err(error) => Build::without_code(Variant::Own, goal, NotBuilt::Failed(error)),
        })
    }

    fn code(&self, cap: Option<u32>) -> Result<(Code, Own), Error> {
        let Self { manifest, checked, builder, variant } = *self;
        let source = KernelSource::new(manifest, checked.kernel, Some(variant));
        let tools = Options {
            ptxas_flags: [&checked.options.ptxas_flags[..], &variant.ptxas_flags].concat(),
            ..checked.options.clone()
        };

        let (mut input, mut options, mut text) = check::compile(&source, &tools)?;
        if !variant.command.is_empty() {
            // The command gets the code that the untouched kernel is measured by.
            if meets_llc(&input) {
                text = ptx::without_debug_target(text);
            }
            input = self.run_command(&source.path(), &text, cap)?;
            text = String::from_utf8_lossy(&input.bytes).into_owned();
            options.llc_flags.clear();
        }

        let mut binding = Binding::new(manifest, checked.kernel, &text)?;
        for (variable, prepared) in binding.variables.iter().zip(&checked.data[checked.kernel.buffers.len()..]) {
            variable
                .check_room(prepared.bytes)
                .map_err(|reason| Error::input(format!("`{}`: {reason}", variable.name)))?;
        }
        let mut collected = Vec::new();
        for name in &variant.collect {
            collected.push(binding.take_variable(name)?);
        }

        let ptxas = options.find_ptxas()?;
        if ptxas.is_none() && !variant.ptxas_flags.is_empty() {
            return Err(Error::tool("`ptxas_flags` need ptxas"));
        }
        let own_builder = Builder {
            ptxas: ptxas.as_ref(),
            ..builder.of_other(&input, &options, &binding.call.entry, builder.launch)
        };
        let code = own_builder.untouched()?;
        Ok((code, Own { binding, collected, ptxas }))
    }

    /// Runs the command in the manifest's folder, with no shell, and returns the PTX that it makes.
    fn run_command(&self, source: &Path, ptx: &str, cap: Option<u32>) -> Result<Input, Error> {
        let failed = |error: std::io::Error| Error::tool(format!("cannot prepare the command's files: {error}"));
        let folder = toolchain::temporary_folder()?;
        let temporary = std::path::absolute(folder.inner.path()).map_err(failed)?;
        let (ptx_file, output) = (temporary.join("input.ptx"), temporary.join("output.ptx"));
        std::fs::write(&ptx_file, ptx).map_err(failed)?;

        let values: [(&str, OsString); 8] = [
            ("{input}", std::path::absolute(source).map_err(failed)?.into()),
            ("{ptx}", ptx_file.into()),
            ("{output}", output.clone().into()),
            ("{kernel}", self.builder.entry.into()),
            ("{block}", self.builder.launch.block.to_string().into()),
            ("{dynamic_shared}", self.builder.launch.dynamic_shared.to_string().into()),
            ("{gpu}", self.manifest.gpu.to_string().into()),
            (CAP, cap.unwrap_or(0).to_string().into()),
        ];
        let home = std::path::absolute(self.manifest.resolve(".")).map_err(failed)?;
        let program = &self.variant.command[0];
        let mut command = if program.contains('/') { Command::new(home.join(program)) } else { Command::new(program) };
        command.current_dir(home).args(self.variant.command[1..].iter().map(|word| filled_in(word, &values)));

        let finished = toolchain::run(&mut command, b"", self.checked.options.timeout)?;
        if !finished.succeeded() {
            let lines: Vec<&str> = finished.stderr.trim().lines().collect();
            let ending = finished.status.map_or("it ran out of time".into(), |status| status.to_string());
            let last_words = lines[lines.len().saturating_sub(MOST_LINES)..].join("\n");
            return Err(Error::tool(format!("`{program}` failed ({ending}): {last_words}")));
        }

        let names_output = self.variant.command.iter().any(|word| word.contains("{output}"));
        let bytes = if names_output { std::fs::read(output).unwrap_or_default() } else { finished.stdout };
        let input = Input::from_bytes(format!("the output of `{program}`"), bytes);
        if meets_llc(&input) {
            let place = if names_output { "`{output}`" } else { "its standard output" };
            return Err(Error::tool(format!("`{program}` wrote no PTX to {place}")));
        }
        Ok(input)
    }
}

/// Replaces the placeholders in one pass, so that braces in a value stay text. So do those that name no placeholder.
fn filled_in(word: &str, values: &[(&str, OsString)]) -> OsString {
    let placeholders = AhoCorasick::new(values.iter().map(|(placeholder, _)| placeholder)).expect("there are few");
    let values: Vec<&[u8]> = values.iter().map(|(_, value)| value.as_bytes()).collect();
    OsString::from_vec(placeholders.replace_all_bytes(word.as_bytes(), &values))
}
