//! Findings: things in a module that would make llc abort or the assembler reject the result.

use std::fmt;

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
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let message = self.message.replace(char::is_control, "?");
        let advice = self.advice.replace(char::is_control, "?");
        format!("{file}{line}: {}: {message}\n  {advice}", self.severity)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}
