//! This file tells the user when IR could not be read because it is newer than the LLVM that reads it.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::format::Format;
use super::llvm;
use crate::complaint::producer_version;
use crate::request::Input;
use crate::{Error, ErrorKind};

/// Returns whether the module was rejected while it was being read, and not while it was being compiled.
pub(super) fn is_from_reader(error: &Error) -> bool {
    error.kind() == ErrorKind::Input && error.complaint().is_some_and(|complaint| complaint.is_from_reader)
}

/// Adds to a reader's complaint that the IR is newer than the reader, if there is any sign of that.
///
/// The reader is the llc of version `llc_major`, or else LLVM's library.
pub(super) fn add_hint(error: Error, input: &Input, llc_major: Option<u32>) -> Error {
    static NEW_FLOAT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[ ,]f0x[0-9A-F]{4}").expect("valid pattern"));
    if Format::of(input) == Format::Ptx || !is_from_reader(&error) {
        return error;
    }

    let reader = llc_major.unwrap_or_else(llvm::version);
    let producer =
        error.complaint().and_then(|complaint| complaint.producer).or_else(|| producer_version(&input.bytes));
    // Front ends such as Triton do not say which LLVM they use, but LLVM never prints what it cannot read.
    let is_printed_by_llvm = input.bytes.starts_with(b"; ModuleID") || input.bytes.starts_with(b"source_filename");

    let origin = match producer {
        Some(version) if version > reader => format!("This IR is from LLVM {version},"),
        _ if NEW_FLOAT.is_match(&input.bytes) => {
            "This IR is from an LLVM after 22 (it writes floats as `f0x...`),".into()
        }
        None if is_printed_by_llvm => "Unless it was edited or cut short, this IR is from an LLVM".into(),
        _ => return error,
    };
    error.followed_by(format!(
        "{origin} newer than the LLVM {reader} that reads it. \
         Make it with a front end that uses LLVM {reader} or older."
    ))
}

/// Explains the `error` of an older llc on a module that LLVM's library can read.
pub(super) fn for_older_llc(error: Error, llc_major: u32, was_rewritten: bool) -> Error {
    let newer = llvm::version();
    let subject = if was_rewritten {
        format!("regroom changed the module before codegen, and LLVM {newer} wrote the result, which")
    } else {
        "This IR".to_owned()
    };
    error.followed_by(format!(
        "{subject} is newer than the LLVM {llc_major} that reads it. Use llc {newer}, which can read it."
    ))
}
