//! The text of `regroom check`.

use super::text::{STRONG, WORSE, counted, paint, printable};
use crate::finding::Finding;
use crate::front::Checked;

pub(crate) fn check_text(file: &str, checked: &Checked) -> String {
    let file = printable(file);
    let (mended, open): (Vec<&Finding>, Vec<&Finding>) =
        checked.findings.iter().partition(|finding| checked.is_mended(finding));

    let mut text = String::new();
    for finding in &open {
        let shown = finding.shown(&file);
        let (headline, advice) = shown.split_once('\n').unwrap_or((&shown, ""));
        let style = if finding.is_error() { WORSE } else { STRONG };
        text += &format!("{}\n{advice}\n", paint(style, headline));
    }
    if checked.mended.is_some() {
        for (old, new) in &checked.renamed {
            text += &format!("renamed `{}` to `{new}`\n", printable(old));
        }
    }
    text + &format!("{file}: {}\n", summary(&open, mended.len()))
}

/// Returns the counts of the findings, such as `1 error, 2 warnings`.
fn summary(open: &[&Finding], mended: usize) -> String {
    let errors = open.iter().filter(|finding| finding.is_error()).count();
    let warnings = open.len() - errors;

    let mut parts = Vec::new();
    for (count, noun) in [(errors, "error"), (warnings, "warning"), (mended, "mended finding")] {
        if count > 0 {
            parts.push(counted(count as u32, noun));
        }
    }
    if parts.is_empty() { "nothing found".into() } else { parts.join(", ") }
}
