//! Where a tool is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;

/// The variable in which regroom tells the tools that it runs how they were reached.
const CALLERS: &str = "REGROOM_CALLERS";

/// The path that the user gave, or else the one in `variable`. One that is given and missing is an error.
pub(super) fn named(tool: &str, given: Option<&Path>, variable: &str) -> Result<Option<PathBuf>, Error> {
    let (name, source): (OsString, _) = match (given, std::env::var_os(variable)) {
        (Some(path), _) => (path.into(), format!("--{tool}")),
        (None, Some(name)) if !name.is_empty() => (name, variable.to_owned()),
        _ => return Ok(None),
    };
    if let Some(path) = first_of([&name]) {
        return Ok(Some(path));
    }
    let what = if which::which(&name).is_ok() { "leads back to regroom" } else { "is not a program" };
    Err(Error::tool(format!("{source} names `{}`, which {what}", name.display())))
}

/// The first of `names` that is a program, on `PATH` or at its own path.
pub(super) fn first_of<N: AsRef<std::ffi::OsStr>>(names: impl IntoIterator<Item = N>) -> Option<PathBuf> {
    let callers = callers();
    let mut found = names.into_iter().filter_map(|name| which::which_all(name).ok()).flatten();
    found.find(|path| !path.canonicalize().is_ok_and(|path| callers.contains(&path)))
}

/// This program and those through which another regroom started it. Running one of them again would never end.
fn callers() -> Vec<PathBuf> {
    let inherited = std::env::var_os(CALLERS).unwrap_or_default();
    let mut callers: Vec<PathBuf> = std::env::split_paths(&inherited).collect();
    callers.extend(std::env::current_exe().and_then(std::fs::canonicalize));
    callers
}

/// A command for a tool that may turn out to be regroom again: a copy of it named `llc`, or a script that runs it.
pub(super) fn guarded_command(tool: &Path) -> Command {
    let mut callers = callers();
    callers.extend(tool.canonicalize());
    let mut command = Command::new(tool);
    // A path with a colon cannot stand in the list, and could not have been found on `PATH` either.
    callers.retain(|path| !path.as_os_str().is_empty() && !path.as_os_str().as_encoded_bytes().contains(&b':'));
    command.env(CALLERS, std::env::join_paths(callers).unwrap_or_default());
    command
}
