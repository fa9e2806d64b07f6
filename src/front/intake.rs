//! Intake turns the user's module into the one that llc gets: linked, renamed and specialised as asked.
//!
//! It runs once for each job. The later stages only read the [`Intake`] that it leaves.

use super::format::{self, EMIT_DEVICE_IR, Format};
use super::session::Session;
use super::{check, llvm, too_new};
use crate::diagnostic::{Diagnostic, Flag, Named};
use crate::finding::{self, Finding};
use crate::ir::{self, Choice, Mended, Mends, Renamed, Renaming, Specialized};
use crate::request::{Input, Request, StatedBy};
use crate::shared::SizeRequest;
use crate::symbols::{ModuleInfo, is_symbol};
use crate::target::{LaunchBounds, Target, nvptx};
use crate::{Error, mir};

/// What the module is taken in for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Analyze,
    /// Code will be emitted.
    Compile,
}

/// A module that has been taken in.
pub(crate) struct Intake {
    /// The module as the user gave it.
    pub original: Input,
    /// The module as llc gets it.
    pub session: Session,
    pub renamed: Renamed,
    pub specialization: Option<Specialization>,
    pub warnings: Vec<Diagnostic>,
}

/// What `--specialize` did.
pub(crate) struct Specialization {
    /// The module as it would be without it.
    pub before: Session,
    pub kernels: Specialized,
}

impl Intake {
    pub fn new(input: &Input, request: Request, purpose: Purpose) -> Result<Self, Error> {
        Self::take_in(input, request, purpose).map_err(|error| too_new::add_hint(error, input, None))
    }

    /// Runs llc up to the stop, and parses what it has by then.
    pub fn machine_ir(&self) -> Result<mir::Module, Error> {
        format::refuse_other_kinds(&self.original, EMIT_DEVICE_IR)?;
        Ok(self.session.machine()?.module)
    }

    /// Returns whether a goal could start from the input. MIR is past the point at which a slab is declared.
    pub fn can_be_built_again(&self) -> bool {
        self.session.format != Format::Mir
    }

    fn take_in(input: &Input, request: Request, purpose: Purpose) -> Result<Self, Error> {
        let session = Session::new(input, request)?;
        let (format, request) = (session.format, session.request.clone());
        let options = &request.options;
        let mut intake = Self {
            original: input.clone(),
            session,
            renamed: Renamed::new(),
            specialization: None,
            warnings: Vec::new(),
        };
        if format == Format::Ptx {
            return Ok(intake);
        }

        // A build without LLVM's library says so before llc is looked for, since installing llc would not help it.
        llvm::require()?;
        if format == Format::Mir {
            if options.mends() {
                let [fix, link, specialize] = ["fix", "link", "specialize"].map(Flag);
                let name = &input.name;
                return Err(Error::input(format!(
                    "{fix}, {link} and {specialize} change IR before codegen, and {name} is MIR"
                )));
            }
            return Ok(intake);
        }

        if intake.session.target == Target::Amdgpu {
            intake.accept_amdgpu()?;
        }
        if options.fix || !options.libraries.is_empty() {
            let renaming = if options.fix { Renaming::All } else { Renaming::None };
            intake.adopt(mend(&intake.session, &options.libraries, Mends { renaming, ..Mends::default() })?)?;
        }
        if purpose == Purpose::Compile {
            intake.check_before_compiling(&request.rewriting.sizes)?;
        }
        if options.specialize {
            intake.specialize()?;
        }
        Ok(intake)
    }

    /// Refuses AMDGPU IR that cannot run as it is meant to, and sees to it that lowered IR is not lowered again.
    fn accept_amdgpu(&mut self) -> Result<(), Error> {
        let name = &self.original.name;
        let options = self.session.options();
        if self.session.processor.is_none() && !options.exact_flags {
            return Err(Error::input(format!("{name} names no GPU; give one, such as --mcpu gfx90a")));
        }

        let lowering = self.session.lowering()?;
        let findings = check::amdgpu_findings(&self.session, lowering.as_ref())?;
        let (fatal, tolerable): (Vec<&Finding>, Vec<&Finding>) =
            findings.iter().partition(|finding| matches!(finding.code, "wave-size" | "half-lowered"));
        if !fatal.is_empty() {
            return Err(finding::refusal(name, fatal));
        }
        let unhandled = tolerable.into_iter().filter(|finding| finding.code != "lowered");
        self.warnings.extend(finding::warnings(name, unhandled));

        let Some(lowering) = lowering else { return Ok(()) };
        if !options.libraries.is_empty() {
            return Err(Error::refused(format!("{name} is already lowered, so nothing can be linked into it")));
        }
        let note = format!("{name} was printed after code generation, so llc starts at instruction selection");
        self.warnings.push(Diagnostic::note(note));
        self.session = self.session.starting_at_selection(lowering.upgraded)?;
        Ok(())
    }

    /// llc exits with 0 on some modules that can never be loaded, or that compute the wrong thing.
    ///
    /// This refuses those, renames the local symbols that PTX cannot spell, and warns of the remaining findings.
    fn check_before_compiling(&mut self, sizes: &[SizeRequest]) -> Result<(), Error> {
        let name = &self.original.name.clone();
        // If the module cannot be read, llc says why, and it may be a newer one that can.
        let Ok(inspected) = self.session.llvm().inspect() else { return Ok(()) };

        let mut findings = inspected.findings;
        findings.retain(|finding| !is_settled_by_size(finding, sizes, &inspected.info));
        ir::locate(&mut findings, &self.session.input.bytes);
        if findings.iter().any(|finding| finding.spoils_kernel) {
            return Err(finding::refusal(name, findings.iter().filter(|finding| finding.is_error())));
        }

        if inspected.has_local_fault {
            self.adopt(mend(&self.session, &[], Mends { renaming: Renaming::Local, ..Mends::default() })?)?;
        }

        let mut remaining = Vec::new();
        for finding in &findings {
            match note_of_renaming(finding, &self.renamed) {
                Some(note) => self.warnings.push(note),
                None => remaining.push(finding),
            }
        }
        self.warnings.extend(finding::warnings(name, remaining));
        Ok(())
    }

    fn specialize(&mut self) -> Result<(), Error> {
        if self.session.starts_at_selection {
            let name = &self.original.name;
            return Err(Error::refused(format!("{name} is already lowered, so it is too late to specialise it")));
        }

        let before = self.session.clone();
        let choose = |kernel: &str, bounds: LaunchBounds| choose_block(&before, kernel, bounds);
        let mended = mend(&before, &[], Mends { specialize: Some(&choose), ..Mends::default() })?;

        let kernels = mended.specialized.clone();
        self.adopt(mended)?;
        self.specialization = Some(Specialization { before, kernels });
        Ok(())
    }

    /// Makes a mended module the one that llc gets.
    fn adopt(&mut self, Mended { bytes, renamed, .. }: Mended) -> Result<(), Error> {
        let request = self.session.request.after_renaming(&renamed);
        self.session = self.session.rewritten_as(bytes)?.with_request(request);
        self.renamed.extend(renamed);
        Ok(())
    }
}

/// Mends the session's module, in its own format and in a way that the session's llc understands.
fn mend(session: &Session, libraries: &[Input], mut mends: Mends<'_>) -> Result<Mended, Error> {
    mends.as_bitcode = ir::is_bitcode(&session.input.bytes);
    mends.for_older_llc = session.llc().is_ok_and(|llc| llc.major < nvptx::BUILDER_LLVM);
    session.llvm().mend(libraries, mends)
}

/// An empty array is no fault if it is about to get a size.
fn is_settled_by_size(finding: &Finding, sizes: &[SizeRequest], info: &ModuleInfo) -> bool {
    let Some(symbol) = &finding.symbol else { return false };
    let mut sized = sizes.iter().filter_map(|size| size.resolve(info).ok());
    finding.code == "empty-array" && sized.any(|array| is_symbol(&array.name, symbol))
}

/// Returns the note that takes the place of a finding about a name, if the symbol has been renamed.
fn note_of_renaming(finding: &Finding, renamed: &Renamed) -> Option<Diagnostic> {
    if finding.code != "name" {
        return None;
    }
    let (old, new) = renamed.get_key_value(finding.symbol.as_ref()?)?;
    Some(Diagnostic::note(format!("`{}` is not a legal name in PTX, and is now `{new}`", old.escape_debug())))
}

/// Decides which block `kernel` is specialised for.
fn choose_block(session: &Session, kernel: &str, bounds: LaunchBounds) -> Result<Choice, Error> {
    let request = session.request.kernel(kernel, session.processor);
    if !request.is_selected {
        return Ok(Choice::Skip);
    }
    let exact = match request.block {
        Some((_, StatedBy::Host { is_exact: false })) => None,
        _ => request.stated_block(),
    };

    let reconciled =
        bounds.reconcile(exact).map_err(|conflict| Error::input(format!("{} {conflict}", Named(kernel))))?;
    match reconciled {
        Some(block) if exact.is_some() => Ok(Choice::Exactly(block)),
        _ => Ok(Choice::Own),
    }
}
