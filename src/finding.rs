//! Findings: things in a module that would make llc abort or the assembler reject the result.

use std::fmt;

use crate::Error;
use crate::diagnostic::{Diagnostic, DiagnosticKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    Error,
    Warning,
}

/// One problem in a module, with advice on what to do about it.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub severity: Severity,
    /// A word that names the kind of problem, for scripts to match.
    pub code: &'static str,
    pub symbol: Option<String>,
    /// The finding is about the symbol's call of this function.
    pub callee: Option<String>,
    pub line: Option<usize>,
    pub message: String,
    pub advice: String,
    /// Whether `--fix` can mend it.
    pub is_fixable: bool,
    /// Whether no kernel of the module can be relied on until it is mended, even if llc succeeds.
    pub spoils_kernel: bool,
    /// Whether it is enough to explain a failure of llc.
    pub stops_llc: bool,
}

impl Finding {
    pub fn error(code: &'static str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            code,
            symbol: None,
            callee: None,
            line: None,
            message: message.into(),
            advice: advice.into(),
            is_fixable: false,
            spoils_kernel: false,
            stops_llc: false,
        }
    }

    pub fn warning(code: &'static str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, message, advice) }
    }

    pub fn about(self, symbol: impl Into<String>) -> Self {
        Self { symbol: Some(symbol.into()), ..self }
    }

    pub fn stopping_llc(self) -> Self {
        Self { stops_llc: true, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Returns the finding as compilers write one: `file:line: error: message`, and the advice below.
    pub fn shown(&self, file: &str) -> String {
        format!("{}: {}: {}", self.place(file), self.severity, self.with_advice())
    }

    fn place(&self, file: &str) -> String {
        self.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"))
    }

    fn with_advice(&self) -> String {
        let [message, advice] = [&self.message, &self.advice].map(|text| text.replace(char::is_control, "?"));
        format!("{message}\n  {advice}")
    }
}

/// Returns the first few `findings` about `file` as warnings, for a job that goes on despite them.
pub(crate) fn warnings<'a>(file: &str, findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Diagnostic> {
    const MOST_SHOWN: usize = 5;
    let as_warning =
        |finding: &Finding| Diagnostic::new(DiagnosticKind::Finding, finding.with_advice()).at(finding.place(file));
    let mut warnings: Vec<Diagnostic> = findings.into_iter().map(as_warning).collect();
    if warnings.len() > MOST_SHOWN {
        let rest = format!("… and {} more; `regroom check` lists them all", warnings.len() - MOST_SHOWN);
        warnings.truncate(MOST_SHOWN);
        warnings.push(Diagnostic::new(DiagnosticKind::Verbatim, rest));
    }
    warnings
}

/// Returns the error that refuses `file`, with the first few `findings` as its reasons.
pub(crate) fn refusal<'a>(file: &str, findings: impl IntoIterator<Item = &'a Finding>) -> Error {
    const MOST_SHOWN: usize = 10;
    let mut lines: Vec<String> = findings.into_iter().map(|finding| finding.shown(file)).collect();
    if lines.len() > MOST_SHOWN {
        lines.truncate(MOST_SHOWN);
        lines.push("… and more; `regroom check` lists them all".into());
    }
    Error::refused(lines.join("\n"))
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}
