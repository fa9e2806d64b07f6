//! Intake turns the user's module into the one that llc gets: linked, renamed and specialised as asked.
//!
//! It runs once for each job. The later stages only read the [`Intake`] that it leaves.

use super::input::Input;
use super::options::Options;
use super::session::Session;
use super::{check, host, launched, llvm, messages, too_new};
use crate::Error;
use crate::finding::Finding;
use crate::ir::{self, Choice, Mended, Mends, Renamed, Renaming, Specialized};
use crate::shared::SizeRequest;
use crate::symbols::{ModuleInfo, is_symbol};
use crate::target::{LaunchBounds, Target, nvptx};

/// What the module is taken in for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Analyze,
    /// Code will be emitted, with these new sizes for its shared arrays.
    Compile {
        sizes: &'a [SizeRequest],
    },
}

/// A module that has been taken in.
pub(super) struct Intake<'a> {
    /// The module as the user gave it.
    pub original: &'a Input,
    /// The module as llc gets it.
    pub session: Session<'a>,
    pub renamed: Renamed,
    pub specialization: Option<Specialization<'a>>,
    pub warnings: Vec<String>,
}

/// What `--specialize` did.
pub(super) struct Specialization<'a> {
    /// The module as it would be without it.
    pub before: Session<'a>,
    pub kernels: Specialized,
}

impl<'a> Intake<'a> {
    pub fn new(input: &'a Input, options: &'a Options, purpose: Purpose<'_>) -> Result<Self, Error> {
        Self::take_in(input, options, purpose).map_err(|error| too_new::add_hint(error, input, None))
    }

    fn take_in(input: &'a Input, options: &'a Options, purpose: Purpose<'_>) -> Result<Self, Error> {
        let session = Session::new(input, options)?;
        // A build without LLVM's library says so before llc is looked for, since installing llc would not help it.
        if !input.is_ptx {
            llvm::require()?;
        }
        if input.is_mir && options.mends() {
            return Err(Error::input(format!(
                "--fix, --link and --specialize change IR before codegen, and {} is MIR",
                input.name
            )));
        }
        let mut intake =
            Self { original: input, session, renamed: Renamed::new(), specialization: None, warnings: Vec::new() };

        if intake.session.target == Target::Amdgpu && !input.is_mir {
            intake.accept_amdgpu()?;
        }
        let sites = match &options.host {
            Some(host) => host::sites(host, options)?,
            None => Vec::new(),
        };
        if options.fix || !options.libraries.is_empty() {
            intake.link_and_fix()?;
        }
        if let Purpose::Compile { sizes } = purpose
            && !input.is_mir
            && !input.is_ptx
        {
            intake.check_before_compiling(sizes)?;
        }
        intake.session.launched = launched::by_kernel(&sites, &intake.renamed);
        if options.specialize {
            intake.specialize()?;
        }
        Ok(intake)
    }

    /// Refuses AMDGPU IR that cannot run as it is meant to, and sees to it that lowered IR is not lowered again.
    fn accept_amdgpu(&mut self) -> Result<(), Error> {
        let name = &self.original.name;
        let options = self.session.options;
        if self.session.processor.is_none() && !options.exact_flags {
            return Err(Error::input(format!("{name} names no GPU; give one, such as --mcpu gfx90a")));
        }

        let lowering = self.session.lowering()?;
        let findings = check::amdgpu_findings(&self.session, lowering.as_ref())?;
        let (fatal, tolerable): (Vec<&Finding>, Vec<&Finding>) =
            findings.iter().partition(|finding| matches!(finding.code, "wave-size" | "half-lowered"));
        if !fatal.is_empty() {
            return Err(messages::refusal(name, fatal));
        }
        let unhandled = tolerable.into_iter().filter(|finding| finding.code != "lowered");
        self.warnings.extend(messages::warnings(name, unhandled));

        let Some(lowering) = lowering else { return Ok(()) };
        if !options.libraries.is_empty() {
            return Err(Error::refused(format!("{name} is already lowered, so nothing can be linked into it")));
        }
        self.warnings
            .push(format!("note: {name} was printed after code generation, so llc starts at instruction selection"));
        self.session = self.session.starting_at_selection(lowering.upgraded)?;
        Ok(())
    }

    fn link_and_fix(&mut self) -> Result<(), Error> {
        let options = self.session.options;
        let renaming = if options.fix { Renaming::All } else { Renaming::None };
        let mended = mend(&self.session, &options.libraries, Mends { renaming, ..Mends::default() })?;
        self.adopt(mended.bytes, mended.renamed)
    }

    /// llc exits with 0 on some modules that can never be loaded, or that compute the wrong thing.
    ///
    /// This refuses those, renames the local symbols that PTX cannot spell, and warns of the remaining findings.
    fn check_before_compiling(&mut self, sizes: &[SizeRequest]) -> Result<(), Error> {
        let name = &self.original.name;
        // If the module cannot be read, llc says why, and it may be a newer one that can.
        let Ok(inspected) = self.session.llvm().inspect() else { return Ok(()) };

        let mut findings = inspected.findings;
        findings.retain(|finding| !is_settled_by_size(finding, sizes, &inspected.info));
        ir::locate(&mut findings, &self.session.input.bytes);
        if findings.iter().any(|finding| finding.spoils_kernel) {
            return Err(messages::refusal(name, findings.iter().filter(|finding| finding.is_error())));
        }

        if inspected.has_local_fault {
            let mended = mend(&self.session, &[], Mends { renaming: Renaming::Local, ..Mends::default() })?;
            self.adopt(mended.bytes, mended.renamed)?;
        }

        let mut remaining = Vec::new();
        for finding in &findings {
            match note_of_renaming(finding, &self.renamed) {
                Some(note) => self.warnings.push(note),
                None => remaining.push(finding),
            }
        }
        self.warnings.extend(messages::warnings(name, remaining));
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

        self.adopt(mended.bytes, mended.renamed)?;
        self.specialization = Some(Specialization { before, kernels: mended.specialized });
        Ok(())
    }

    /// Makes a mended module the one that llc gets.
    fn adopt(&mut self, bytes: Vec<u8>, renamed: Renamed) -> Result<(), Error> {
        self.session = self.session.rewritten_as(bytes)?;
        self.renamed.extend(renamed);
        Ok(())
    }
}

/// Mends the session's module, in its own format and in a way that the session's llc understands.
fn mend(session: &Session<'_>, libraries: &[Input], mut mends: Mends<'_>) -> Result<Mended, Error> {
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
fn note_of_renaming(finding: &Finding, renamed: &Renamed) -> Option<String> {
    if finding.code != "name" {
        return None;
    }
    let (old, new) = renamed.get_key_value(finding.symbol.as_ref()?)?;
    Some(format!("note: `{}` is not a legal name in PTX, and is now `{new}`", old.escape_debug()))
}

/// Decides which block `kernel` is specialised for.
fn choose_block(session: &Session<'_>, kernel: &str, bounds: LaunchBounds) -> Result<Choice, Error> {
    if !session.selects(kernel) {
        return Ok(Choice::Skip);
    }
    let from_host = match session.launched.get(kernel) {
        Some(launched) if launched.is_exact => launched.largest_block.clone().ok(),
        _ => None,
    };
    let from_settings = session.place_of_block(kernel).and(session.block_of(kernel));
    let exact = session.options.block.or(from_host).or(from_settings);

    let reconciled = bounds.reconcile(exact).map_err(|conflict| Error::input(format!("`{kernel}` {conflict}")))?;
    match reconciled {
        Some(block) if exact.is_some() => Ok(Choice::Exactly(block)),
        _ => Ok(Choice::Own),
    }
}
