//! The document of `regroom check`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::document::{SCHEMA, pretty};
use crate::front::Checked;

#[derive(Serialize)]
struct CheckJson<'a> {
    schema: u32,
    findings: Vec<FindingJson<'a>>,
    renamed: &'a BTreeMap<String, String>,
}

#[derive(Serialize)]
struct FindingJson<'a> {
    severity: String,
    code: &'static str,
    symbol: Option<&'a str>,
    line: Option<usize>,
    message: &'a str,
    advice: &'a str,
    fixable: bool,
    fixed: bool,
}

pub(crate) fn check_json(checked: &Checked) -> String {
    let findings = checked.findings.iter().map(|finding| FindingJson {
        severity: finding.severity.to_string(),
        code: finding.code,
        symbol: finding.symbol.as_deref(),
        line: finding.line,
        message: &finding.message,
        advice: &finding.advice,
        fixable: finding.is_fixable,
        fixed: checked.is_mended(finding),
    });
    pretty(&CheckJson { schema: SCHEMA, findings: findings.collect(), renamed: &checked.renamed })
}
