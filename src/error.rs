//! The one error type that leaves the library.

use std::fmt;

use crate::complaint::Complaint;
use crate::diagnostic::{Diagnostic, DiagnosticKind, Named};

/// Whose fault a failure is. The command's exit code follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is well formed but cannot be met safely.
    Refused,
    /// The input or an option is wrong.
    Input,
    /// A tool is missing, crashed or ran out of time.
    Tool,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    /// The file or the step in which it happened.
    place: Option<String>,
    /// The symbol of the kernel that it is about.
    kernel: Option<String>,
    /// What went wrong, without the place and the kernel.
    pub(crate) reason: String,
    complaint: Option<Box<Complaint>>,
}

impl Error {
    fn new(kind: ErrorKind, reason: String) -> Self {
        Self { kind, place: None, kernel: None, reason, complaint: None }
    }

    /// Returns an error of kind [`ErrorKind::Refused`], for a pass that cannot do its work on a function.
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message.into())
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message.into())
    }

    pub(crate) fn tool(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Tool, message.into())
    }

    /// Returns whose fault the failure is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn caused_by(self, complaint: Complaint) -> Self {
        Self { complaint: Some(Box::new(complaint)), ..self }
    }

    /// Returns what LLVM has said, if this is its failure.
    pub(crate) fn complaint(&self) -> Option<&Complaint> {
        self.complaint.as_deref()
    }

    pub(crate) fn blaming_tool(self) -> Self {
        Self { kind: ErrorKind::Tool, ..self }
    }

    /// Adds a line to the reason.
    pub(crate) fn followed_by(self, line: impl fmt::Display) -> Self {
        Self { reason: format!("{}\n{line}", self.reason), ..self }
    }

    /// Records where the failure happened, around any place that it has already.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        let inner = self.place.as_ref().map(|inner| format!(": {inner}")).unwrap_or_default();
        Self { place: Some(format!("{place}{inner}")), ..self }
    }

    pub(crate) fn about(self, kernel: &str) -> Self {
        Self { kernel: Some(kernel.to_owned()), ..self }
    }

    /// Returns the warning that stands for this error in a run that goes on without rewriting `kernel`.
    pub(crate) fn leaving_alone(self, kernel: &str) -> Diagnostic {
        Diagnostic { place: self.place, ..Diagnostic::new(DiagnosticKind::LeftAlone, self.reason).about(kernel) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        if let Some(kernel) = &self.kernel {
            write!(f, "{}: ", Named(kernel))?;
        }
        f.write_str(&self.reason)?;
        if let Some(command) = self.complaint().and_then(|complaint| complaint.reproduction.as_ref()) {
            write!(f, "\nto reproduce: {command}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
