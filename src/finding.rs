//! Something in a module that would make llc abort or the assembler reject the result.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub severity: Severity,
    /// A word for scripts.
    pub code: &'static str,
    pub symbol: Option<String>,
    pub line: Option<usize>,
    pub message: String,
    pub advice: String,
    pub is_fixable: bool,
    /// Without a mend, no kernel of the module can be relied on, even if llc succeeds.
    pub spoils_kernel: bool,
    /// It is enough to explain a failure of llc.
    pub stops_llc: bool,
}

impl Finding {
    pub fn error(code: &'static str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        let (message, advice) = (message.into(), advice.into());
        Self {
            severity: Severity::Error,
            code,
            symbol: None,
            line: None,
            message,
            advice,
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

    /// As compilers write it: `file:line: error: message`, and the advice below.
    pub fn shown(&self, file: &str) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let [message, advice] = [&self.message, &self.advice].map(|text| text.replace(char::is_control, "?"));
        format!("{file}{line}: {}: {message}\n  {advice}", self.severity)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Error { "error" } else { "warning" })
    }
}
