//! What regroom tells the user beside its result. A diagnostic stays a value until it is printed.

use std::fmt;
use std::sync::OnceLock;

use crate::demangle::terse_name;

/// This is said wherever a figure comes from a build for debugging.
pub(crate) const DEBUG_BUILD: &str =
    "ptxas's figures are those of a debug build, which is not optimised; line tables alone do not make one";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DiagnosticKind {
    Note,
    Warning,
    /// A goal was not pursued for the kernel, and the message is the reason.
    LeftAlone,
    /// The message is the rest of a sentence that starts with the kernel's name.
    Remark,
    /// `regroom check` would report this. As in a compiler's message, the place comes first.
    Finding,
    /// The message is a whole line, such as one that llc has printed.
    Verbatim,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Diagnostic {
    pub kind: DiagnosticKind,
    /// The symbol of the kernel that it is about.
    pub kernel: Option<String>,
    /// The file that it is about, with the line if that is known.
    pub place: Option<String>,
    pub message: String,
}

impl Diagnostic {
    pub fn new(kind: DiagnosticKind, message: impl Into<String>) -> Self {
        Self { kind, kernel: None, place: None, message: message.into() }
    }

    pub fn note(message: impl Into<String>) -> Self {
        Self::new(DiagnosticKind::Note, message)
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self::new(DiagnosticKind::Warning, message)
    }

    /// Returns a diagnostic for each line that a tool has printed.
    pub fn from_tool(log: &str) -> impl Iterator<Item = Self> {
        log.lines().map(|line| Self::new(DiagnosticKind::Verbatim, line))
    }

    pub fn about(self, kernel: &str) -> Self {
        Self { kernel: Some(kernel.to_owned()), ..self }
    }

    pub fn at(self, place: impl Into<String>) -> Self {
        Self { place: Some(place.into()), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
        match self.kind {
            DiagnosticKind::Verbatim => {}
            DiagnosticKind::Note => write!(f, "note: {place}")?,
            DiagnosticKind::Finding => write!(f, "{place}warning: ")?,
            _ => write!(f, "warning: {place}")?,
        }
        if let Some(kernel) = &self.kernel {
            let link = match self.kind {
                DiagnosticKind::LeftAlone => " is left alone: ",
                DiagnosticKind::Remark => " ",
                _ => ": ",
            };
            write!(f, "{}{link}", Named(kernel))?;
        }
        f.write_str(&self.message)
    }
}

/// Prints a function's symbol as its source names it, in backquotes.
pub(crate) struct Named<'a>(pub &'a str);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", terse_name(self.0).as_deref().unwrap_or(self.0))
    }
}

/// The program that regroom stands in for, whose command line has its own spelling of regroom's options.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StandIn {
    Llc,
    Ptxas,
    /// The Python package's functions, which have arguments for the commonest options.
    Python,
}

/// A process runs one command, so this holds for all its messages.
static STAND_IN: OnceLock<StandIn> = OnceLock::new();

impl StandIn {
    /// Has every [`Flag`] printed as this program's command line takes it.
    pub fn announce(self) {
        STAND_IN.get_or_init(|| self);
    }
}

/// Prints one of regroom's options, given without its dashes, as the command in use spells it.
pub(crate) struct Flag(pub &'static str);

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (STAND_IN.get(), self.0) {
            (None, name) => write!(f, "--{name}"),
            // Both programs have an option of their own for the GPU.
            (Some(StandIn::Llc), "mcpu") => f.write_str("-mcpu"),
            (Some(StandIn::Ptxas), "mcpu") => f.write_str("-arch"),
            (Some(StandIn::Python), "mcpu") => f.write_str("`gpu=`"),
            (Some(StandIn::Python), name @ ("block" | "dynamic-shared" | "function" | "ptxas-flags" | "strategy")) => {
                write!(f, "`{}=`", name.replace('-', "_"))
            }
            (Some(StandIn::Python), name) => write!(f, "--{name}"),
            (Some(_), name) => write!(f, "--regroom-{name}"),
        }
    }
}
