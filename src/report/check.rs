//! `regroom check`.

use serde_json::{Value, json};

use super::style::{STRONG, WORSE, paint};
use super::{SCHEMA, counted, pretty, printable};
use crate::finding::Finding;
use crate::pipeline::Checked;

pub(crate) fn check_text(file: &str, checked: &Checked) -> String {
    let open: Vec<&Finding> = checked.findings.iter().filter(|finding| !checked.is_mended(finding)).collect();
    let mut text = String::new();
    for finding in &open {
        let shown = finding.shown(&printable(file));
        let (headline, advice) = shown.split_once('\n').unwrap_or((&shown, ""));
        text += &format!("{}\n{advice}\n", paint(if finding.is_error() { WORSE } else { STRONG }, headline));
    }
    if checked.mended.is_some() {
        text.extend(checked.renamed.iter().map(|(old, new)| format!("renamed `{}` to `{new}`\n", printable(old))));
    }
    let errors = open.iter().filter(|finding| finding.is_error()).count();
    let counts =
        [(errors, "error"), (open.len() - errors, "warning"), (checked.findings.len() - open.len(), "mended finding")];
    let counts: Vec<String> =
        counts.iter().filter(|(count, _)| *count > 0).map(|&(count, noun)| counted(count as u32, noun)).collect();
    text + &format!(
        "{}: {}\n",
        printable(file),
        if counts.is_empty() { "nothing found".into() } else { counts.join(", ") }
    )
}

pub(crate) fn check_json(checked: &Checked) -> String {
    let finding = |finding: &Finding| {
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
    };
    let findings: Value = checked.findings.iter().map(finding).collect();
    pretty(&json!({"schema": SCHEMA, "findings": findings, "renamed": checked.renamed}))
}

/// A side table with nothing but the renames in it.
pub(crate) fn renames_json(checked: &Checked) -> String {
    pretty(&json!({"schema": SCHEMA, "globals": [], "kernels": [], "renamed": checked.renamed}))
}
