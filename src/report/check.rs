//! The report of `regroom check`, as text and as JSON.

use serde_json::{Value, json};

use super::json::{SCHEMA, pretty};
use super::style::{STRONG, WORSE, paint};
use super::text::{counted, printable};
use crate::finding::Finding;
use crate::pipeline::Checked;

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

pub(crate) fn check_json(checked: &Checked) -> String {
    let findings: Value = checked.findings.iter().map(|finding| finding_json(finding, checked)).collect();
    pretty(&json!({"schema": SCHEMA, "findings": findings, "renamed": checked.renamed}))
}

fn finding_json(finding: &Finding, checked: &Checked) -> Value {
    json!({
        "severity": finding.severity.to_string(),
        "code": finding.code,
        "symbol": finding.symbol,
        "line": finding.line,
        "message": finding.message,
        "advice": finding.advice,
        "fixable": finding.is_fixable,
        "fixed": checked.is_mended(finding),
    })
}

/// Returns a side table with nothing but the renames in it.
pub(crate) fn renames_json(checked: &Checked) -> String {
    pretty(&json!({"schema": SCHEMA, "globals": [], "kernels": [], "renamed": checked.renamed}))
}
