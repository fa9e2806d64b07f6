//! The one error type that leaves the library.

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

/// The causes of a failure that the pipeline acts on, so that it need not read the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// llc rejected its input, or crashed on it.
    Llc,
    /// The machine verifier, which llc runs on all MIR that it reads, rejected a function.
    Verifier,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(crate) cause: Option<Cause>,
}

impl Error {
    /// Returns an error of kind [`ErrorKind::Refused`], for a pass that cannot do its work on a function.
    pub fn refused(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Refused, message: message.into(), cause: None }
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Input, message: message.into(), cause: None }
    }

    pub(crate) fn tool(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Tool, message: message.into(), cause: None }
    }

    /// Returns whose fault the failure is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn caused_by(self, cause: Option<Cause>) -> Self {
        Self { cause, ..self }
    }

    /// Puts the place where the failure happened ahead of the message.
    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}
