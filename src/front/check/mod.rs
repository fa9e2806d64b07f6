//! These are the stages of `regroom check`: link, collect the findings, and mend.

mod amdgpu;
mod findings;
mod intrinsics;
mod shared_memory;

pub(super) use self::amdgpu::findings as amdgpu_findings;
pub(super) use self::findings::findings;
use self::shared_memory::Sizes;
use super::format::{self, EMIT_DEVICE_IR, Format};
use super::session::Session;
use super::too_new;
use crate::Error;
use crate::diagnostic::Diagnostic;
use crate::finding::Finding;
use crate::ir::{self, Mends, Renamed, Renaming};
use crate::request::{Input, Request};

pub(crate) struct Checked {
    pub findings: Vec<Finding>,
    /// With `--fix`, these symbols were renamed. Without it, llc renames them by itself.
    pub renamed: Renamed,
    pub mended: Option<Vec<u8>>,
    /// What there is to say about the settings, which is no finding about the module.
    pub warnings: Vec<Diagnostic>,
}

impl Checked {
    pub fn is_mended(&self, finding: &Finding) -> bool {
        finding.is_fixable && self.mended.is_some()
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.is_error() && !self.is_mended(finding))
    }
}

/// The mended module is bitcode or text as `as_bitcode` says, and by default as the input is.
pub(crate) fn check(input: &Input, request: Request, as_bitcode: Option<bool>) -> Result<Checked, Error> {
    format::refuse_other_kinds(input, EMIT_DEVICE_IR)?;
    let checked = Session::new(input, request).and_then(|session| module(&session, as_bitcode));
    checked.map_err(|error| too_new::add_hint(error, input, None))
}

fn module(session: &Session, as_bitcode: Option<bool>) -> Result<Checked, Error> {
    let (input, options) = (&session.input, session.options());
    if session.format == Format::Mir {
        return Err(Error::input(format!(
            "{} is MIR; `check` looks at the IR that llc has yet to compile",
            input.name
        )));
    }
    let mend = |renaming, as_bitcode| {
        session.llvm().mend(&options.libraries, Mends { renaming, as_bitcode, ..Mends::default() })
    };

    let mut linked = session.clone();
    if !options.libraries.is_empty() {
        linked = session.rewritten_as(mend(Renaming::None, true)?.bytes)?;
    }
    let mut findings = findings::findings_with(&linked, Sizes::AskLlc)?;
    ir::locate(&mut findings, &input.bytes);

    let mut warnings = Vec::new();
    if !options.settings.entries.is_empty() && options.function.is_none() {
        let info = session.llvm().inspect()?.info;
        let kernels: Vec<&str> = info.kernels().map(|kernel| kernel.name.as_str()).collect();
        warnings = options.settings.unused_entries(&input.name, &kernels);
    }

    if !options.fix {
        return Ok(Checked { findings, renamed: mend(Renaming::AsLlc, true)?.renamed, mended: None, warnings });
    }
    let mended = mend(Renaming::All, as_bitcode.unwrap_or(ir::is_bitcode(&input.bytes)))?;
    Ok(Checked { findings, renamed: mended.renamed, mended: Some(mended.bytes), warnings })
}
