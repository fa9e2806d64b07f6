//! How the command ends: with an exit code, or by becoming the tool that it stands in for.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::{Error, ErrorKind};

/// A request was refused, or the command found what it looks for: an error, a broken budget or a failed run.
pub(super) const FINDING: u8 = 1;
/// The usage or an input is wrong. clap exits with the same code.
const BAD_INPUT: u8 = 2;
/// A tool is missing, or it failed.
pub(super) const TOOL_FAILED: u8 = 3;

/// Returns the exit code for an error. One that is not the library's is about an argument or a file.
pub(super) fn for_error(error: &anyhow::Error) -> ExitCode {
    let code = match error.downcast_ref::<Error>().map(Error::kind) {
        Some(ErrorKind::Refused) => FINDING,
        Some(ErrorKind::Tool) => TOOL_FAILED,
        Some(ErrorKind::Input) | None => BAD_INPUT,
    };
    ExitCode::from(code)
}

/// Replaces this process with `tool`, so that a build cannot tell the difference. It returns only if that fails.
///
/// If regroom has read standard input, the tool gets those bytes as `stdin`.
pub(super) fn exec(tool: &mut Command, stdin: Option<&[u8]>) -> Result<ExitCode> {
    if let Some(bytes) = stdin {
        tool.stdin(unnamed_file(bytes).context("cannot keep a copy of standard input")?);
    }
    let error = tool.exec();
    Err(Error::tool(format!("cannot run `{}`: {error}", tool.get_program().display())).into())
}

fn unnamed_file(contents: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file)
}
