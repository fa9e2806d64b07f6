//! Where a tool is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Error;

/// The path that the user gave, or else the one in `variable`. One that is given and missing is an error.
pub(super) fn named(tool: &str, given: Option<&Path>, variable: &str) -> Result<Option<PathBuf>, Error> {
    let (name, source): (OsString, _) = match (given, std::env::var_os(variable)) {
        (Some(path), _) => (path.into(), format!("--{tool}")),
        (None, Some(name)) if !name.is_empty() => (name, variable.to_owned()),
        _ => return Ok(None),
    };
    let missing = || Error::tool(format!("{source} names `{}`, which is not a program", name.display()));
    first_of([&name]).map(Some).ok_or_else(missing)
}

/// The first of `names` that is a program, on `PATH` or at its own path.
pub(super) fn first_of<N: AsRef<std::ffi::OsStr>>(names: impl IntoIterator<Item = N>) -> Option<PathBuf> {
    // regroom may itself be linked as `llc`.
    let own = std::env::current_exe().and_then(std::fs::canonicalize).ok();
    let mut found = names.into_iter().filter_map(|name| which::which_all(name).ok()).flatten();
    found.find(|path| path.canonicalize().ok() != own)
}
