//! This module finds the programs that regroom runs.
//!
//! regroom can stand in for llc and ptxas, so the one on `PATH` may be regroom itself or a script that runs it. Running
//! that would never end. Each regroom therefore tells the tools that it starts which programs led to them, and a search
//! passes over those programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;

/// This variable lists the programs through which a tool was reached, in the form of `PATH`.
const CALLERS: &str = "REGROOM_CALLERS";

/// Returns the program that the user gave, or else the one in `variable`. One that is named and missing is an error.
pub(super) fn named(tool: &str, given: Option<&Path>, variable: &str) -> Result<Option<PathBuf>, Error> {
    if let Some(path) = given {
        return Ok(Some(require(path.as_os_str(), &format!("--{tool}"))?));
    }
    match std::env::var_os(variable) {
        Some(name) if !name.is_empty() => Ok(Some(require(&name, variable)?)),
        _ => Ok(None),
    }
}

/// Finds the program `name`, which the option or variable `named_by` asks for.
fn require(name: &OsStr, named_by: &str) -> Result<PathBuf, Error> {
    if let Some(path) = first_of([name]) {
        return Ok(path);
    }
    let problem = if which::which(name).is_ok() { "leads back to regroom" } else { "is not a program" };
    Err(Error::tool(format!("{named_by} names `{}`, which {problem}", name.display())))
}

/// Returns the first of `names` that is a program, on `PATH` or at its own path.
pub(super) fn first_of<N: AsRef<OsStr>>(names: impl IntoIterator<Item = N>) -> Option<PathBuf> {
    let callers = callers();
    for name in names {
        let Ok(programs) = which::which_all(name) else { continue };
        for program in programs {
            let is_caller = program.canonicalize().is_ok_and(|path| callers.contains(&path));
            if !is_caller {
                return Some(program);
            }
        }
    }
    None
}

/// Finds a program that is installed together with regroom: beside it, or else on `PATH`.
pub(crate) fn companion_program(name: &str) -> Result<PathBuf, Error> {
    let beside = std::env::current_exe().unwrap_or_default().with_file_name(name);
    first_of([beside.as_path(), Path::new(name)])
        .ok_or_else(|| Error::tool(format!("{name} is neither beside regroom nor on PATH")))
}

/// Returns whether another regroom started this one, taking it for the real tool.
pub(crate) fn is_run_as_tool() -> bool {
    std::env::var_os(CALLERS).is_some_and(|callers| !callers.is_empty())
}

/// Returns this program, and those through which another regroom started it.
fn callers() -> Vec<PathBuf> {
    let inherited = std::env::var_os(CALLERS).unwrap_or_default();
    let mut callers: Vec<PathBuf> = std::env::split_paths(&inherited).collect();
    if let Ok(this_program) = std::env::current_exe().and_then(std::fs::canonicalize) {
        callers.push(this_program);
    }
    callers
}

/// Makes a command for a tool that may turn out to be regroom again: a copy of it named `llc`, or a script that runs it.
pub(super) fn guarded_command(tool: &Path) -> Command {
    let mut callers = callers();
    if let Ok(tool) = tool.canonicalize() {
        callers.push(tool);
    }
    // A path with a colon cannot stand in the list, and could not have been found on `PATH` either.
    callers.retain(|path| !path.as_os_str().is_empty() && !path.as_os_str().as_encoded_bytes().contains(&b':'));

    let mut command = Command::new(tool);
    command.env(CALLERS, std::env::join_paths(callers).unwrap_or_default());
    command
}
