//! The command's exit codes.

use std::process::ExitCode;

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
