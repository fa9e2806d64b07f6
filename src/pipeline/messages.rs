//! This file words the warnings and refusals that several stages share.

use crate::Error;
use crate::finding::{Finding, Severity};

/// This is said wherever a figure comes from a build for debugging.
pub(crate) const DEBUG_BUILD: &str =
    "ptxas's figures are those of a debug build, which is not optimised; line tables alone do not make one";

/// Shows the first few `findings` about the file `name` as warnings, for a job that goes on despite them.
pub(super) fn warnings<'a>(name: &str, findings: impl IntoIterator<Item = &'a Finding>) -> Vec<String> {
    const MOST_SHOWN: usize = 5;
    let as_warning = |finding: &Finding| Finding { severity: Severity::Warning, ..finding.clone() }.shown(name);
    let mut lines: Vec<String> = findings.into_iter().map(as_warning).collect();
    if lines.len() > MOST_SHOWN {
        let more = lines.len() - MOST_SHOWN;
        lines.truncate(MOST_SHOWN);
        lines.push(format!("… and {more} more; `regroom check` lists them all"));
    }
    lines
}

/// Returns the error that refuses the file `name`, with the first few `findings` as its reasons.
pub(super) fn refusal<'a>(name: &str, findings: impl IntoIterator<Item = &'a Finding>) -> Error {
    const MOST_SHOWN: usize = 10;
    let mut lines: Vec<String> = findings.into_iter().map(|finding| finding.shown(name)).collect();
    if lines.len() > MOST_SHOWN {
        lines.truncate(MOST_SHOWN);
        lines.push("… and more; `regroom check` lists them all".into());
    }
    Error::refused(lines.join("\n"))
}

/// Returns the warning for an intrinsic that llc has taken for a function of another module.
pub(super) fn unknown_intrinsic(name: &str, intrinsic: &str) -> String {
    format!(
        "warning: {name} is newer than the llc that compiles it, which does not know `{intrinsic}` and calls it as a \
         function; the result cannot be assembled, so use a newer llc or an older front end"
    )
}

pub(super) fn left_alone_warning(kernel: &str, reason: &str) -> String {
    format!("warning: `{kernel}` is left alone: {reason}")
}
