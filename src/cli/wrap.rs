//! `regroom wrap`, which runs nvcc or clang with `regroom ptxas` in the place of their ptxas.
//!
//! Each compiler has an option for that, so this process adds one argument and becomes the compiler. The steps, their
//! order, their files and their errors all stay the compiler's own business.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use clap::Parser;
use regex::bytes::Regex;

use super::drop_in::{self, DropIn};
use super::exit::exec;
use super::own_flags::{self, Split};
use crate::{Error, toolchain};

/// clang takes a program for ptxas, but no arguments for it. They are in this variable, quoted as for a shell.
const HANDOVER: &str = "REGROOM_PTXAS_OPTIONS";

/// Run nvcc or clang with `regroom ptxas` as its ptxas. Where no kernel has a goal, the compiler is simply run
#[derive(Parser)]
#[command(name = "regroom wrap", override_usage = "regroom wrap [OPTIONS] COMPILER [ARGS]...")]
struct OwnFlags {
    #[command(flatten)]
    drop_in: DropIn,
}

enum FrontEnd {
    Nvcc,
    Clang,
}

pub(super) fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let Split { flags: OwnFlags { drop_in }, own, others } = own_flags::split(arguments);
    let Some((compiler, arguments)) = others.split_first() else {
        bail!("name the compiler, as in `regroom wrap nvcc -c kernel.cu`");
    };
    if compiler == "--help" || compiler == "-h" {
        return run(&["--regroom-help".into()]);
    }
    if compiler.as_bytes().starts_with(b"-") {
        bail!("`{}` is no compiler; regroom's own options are spelled --regroom-OPTION here", compiler.display());
    }

    drop_in.refuse_dynamic_slab()?;
    drop_in::silence_panics();
    let wrapped = drop_in.fail_open("it runs without regroom", || {
        if drop_in.task()?.is_none() {
            return Ok(None);
        }
        let front_end = FrontEnd::of(compiler)?;
        drop_in.fail_open("the goals do not apply to that code", || refuse_link_time_code(arguments))?;
        match front_end {
            FrontEnd::Nvcc => wrap_nvcc(compiler, arguments, &own).map(Some),
            FrontEnd::Clang => wrap_clang(compiler, arguments, &own),
        }
    })?;

    match wrapped {
        Some(mut command) => exec(&mut command, None),
        None => exec(Command::new(compiler).args(arguments), None),
    }
}

/// Returns the arguments for `regroom ptxas`, if this process is the ptxas of a wrapped clang.
pub(super) fn arguments_from_clang(given: &[OsString]) -> Option<Vec<OsString>> {
    // Whatever else clang starts has the variable too, and might run regroom with a subcommand.
    if !given.first()?.as_bytes().starts_with(b"-") {
        return None;
    }
    let own = shlex::bytes::split(std::env::var_os(HANDOVER)?.as_bytes())?;
    Some(own.into_iter().map(OsString::from_vec).chain(given.iter().cloned()).collect())
}

impl FrontEnd {
    /// Tells the compiler by its name, or by that of the file that it leads to, as `c++` may lead to clang.
    fn of(compiler: &OsStr) -> Result<Self, Error> {
        let file = which::which(compiler).ok().and_then(|path| path.canonicalize().ok());
        for path in [Path::new(compiler)].into_iter().chain(file.as_deref()) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name == "nvcc" || name.starts_with("nvcc-") {
                return Ok(Self::Nvcc);
            }
            if name.contains("clang") {
                return Ok(Self::Clang);
            }
        }
        Err(Error::refused(format!("`{}` is neither nvcc nor clang", compiler.display())))
    }
}

/// nvcc runs each step through a shell, and puts the value of `--ptxas-prefix` in front of the word `ptxas`.
fn wrap_nvcc(nvcc: &OsStr, arguments: &[OsString], own: &[OsString]) -> Result<Command> {
    let is_prefix =
        |argument: &OsString| argument.to_string_lossy().trim_start_matches('-').starts_with("ptxas-prefix");
    if arguments.iter().any(is_prefix) {
        return Err(Error::refused("nvcc already has a --ptxas-prefix").into());
    }

    let mut words = vec![this_program()?.into(), "ptxas".into()];
    words.extend_from_slice(own);
    // nvcc's own word `ptxas` becomes the value of this option, and is looked up on the `PATH` that nvcc has set.
    words.push("--regroom-ptxas".into());

    let mut command = Command::new(nvcc);
    command.arg("--ptxas-prefix").arg(shell_line(&words)?).args(arguments);
    Ok(command)
}

/// Returns `None` if clang would not run ptxas. It would then warn of an option for one, which `-Werror` makes fatal.
fn wrap_clang(clang: &OsStr, arguments: &[OsString], own: &[OsString]) -> Result<Option<Command>> {
    for argument in arguments {
        if let Some(name) = argument.as_bytes().strip_prefix(b"@")
            && Path::new(OsStr::from_bytes(name)).metadata().is_ok_and(|found| !found.is_file())
        {
            bail!("the response file `{}` is not a regular file", argument.display());
        }
    }
    let Some(real_ptxas) = toolchain::ptxas_of_clang(clang, arguments)? else { return Ok(None) };
    let mut handed_over = own.to_vec();
    handed_over.extend(["--regroom-ptxas".into(), real_ptxas]);

    // The last `--ptxas-path` wins, and whatever follows `--` is an input.
    let (options, inputs) = arguments.split_at(arguments.iter().take_while(|&argument| argument != "--").count());
    let stand_in = OsString::from_iter([OsStr::new("--ptxas-path="), this_program()?.as_os_str()]);
    let mut command = Command::new(clang);
    command.args(options).arg(stand_in).args(inputs).env(HANDOVER, shell_line(&handed_over)?);
    Ok(Some(command))
}

/// Code that is optimised at link time does not pass through the compiler's ptxas, and the user should know.
fn refuse_link_time_code(arguments: &[OsString]) -> Result<Option<()>> {
    static ASKS_FOR_LTO: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(-d?lto|--lto|--dlink-time-opt|-foffload-lto(=.*)?)$|^(--?gen|--?gpu-|-?arch|-?code).*\blto_\d+")
            .expect("valid pattern")
    });
    match arguments.iter().find(|argument| ASKS_FOR_LTO.is_match(argument.as_bytes())) {
        Some(flag) => {
            Err(Error::refused(format!("with `{}`, the linker makes the machine code", flag.display())).into())
        }
        None => Ok(None),
    }
}

fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find regroom's own program")
}

fn shell_line(words: &[OsString]) -> Result<OsString> {
    Ok(OsString::from_vec(shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()))?))
}
