//! A module as the user gave it: bytes, in text or in bitcode, that LLVM's reader may yet reject.

use crate::Error;
use crate::complaint::Complaint;

/// LLVM's complaint quotes the line at fault, which can be megabytes long, so it is cut to this size.
const MOST_LINES: usize = 4;
const MOST_COLUMNS: usize = 300;

/// A module that has not been read yet.
#[derive(Clone, Copy)]
pub(crate) struct Unread<'a> {
    pub bytes: &'a [u8],
    /// Messages call the module by this name.
    pub name: &'a str,
    /// The module will be compiled for this triple. It is empty if the module will not be compiled.
    pub triple: &'a str,
}

/// Returns whether `bytes` begin with the magic number of bitcode, or with that of its wrapper.
pub(crate) fn is_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(b"BC\xC0\xDE") || bytes.starts_with(b"\xDE\xC0\x17\x0B")
}

/// Returns LLVM's complaint about the file `name` as an error, cut short and with that name in front.
pub(crate) fn rejection(name: &str, message: &str) -> Error {
    let lines: Vec<String> =
        message.lines().take(MOST_LINES).map(|line| line.chars().take(MOST_COLUMNS).collect()).collect();
    let error = Error::input(lines.join("\n").replacen(" error:", "", 1)).caused_by(Complaint::of(message));
    if message.starts_with(name) { error } else { error.within(name) }
}
