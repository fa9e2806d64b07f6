//! This stage resumes llc on MIR, and proves that resuming alone changes nothing.
//!
//! MIR does not carry all that llc knew when it stopped. What is known to be lost is put back here:
//!
//! | Loss | Workaround |
//! |---|---|
//! | The MIR reader verifies, and rejects instructions that llc itself selects and prints | Switch the verifier off |
//! | Block names that need quotes are printed without | Quote them |
//! | The variables that share a stack slot are printed as one | Keep the first |
//! | Which parameters are image handles | Read that from the instructions that name them |
//! | Details of debug information | Take them from the straight run |
//!
//! Any other difference from the straight run is refused.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::format::Format;
use super::machine::Machine;
use super::session::Session;
use crate::diagnostic::{Diagnostic, Flag};
use crate::ptx::{self, DebugRepair};
use crate::request::Input;
use crate::target::nvptx::{self, LAST_PASS};
use crate::toolchain::{LlcInput, Output};
use crate::{Error, code, mir};

const DEBUG_INFO_DROPPED: &str = "ignoring invalid debug info";

/// The means to turn edited copies of one stopped module into assembly.
pub(super) struct Resumer {
    session: Session,
    debug: Option<DebugRepair>,
    /// The assembly of the unedited module, resumed.
    pub baseline: String,
    /// The warnings that llc printed for the unedited module.
    pub warnings: String,
}

impl Resumer {
    /// Resumes `unedited`, and changes it as far as is needed for a stock llc to read it.
    pub fn new(session: &Session, unedited: &mut Machine) -> Result<Self, Error> {
        // A fault of llc itself is reported before any of the module.
        session.llc()?;
        let output = resume_unedited(session, unedited, None)?;
        let baseline = restore_image_parameters(output.text, &unedited.module);
        Ok(Self { session: session.clone(), debug: None, baseline, warnings: output.warnings })
    }

    /// Compares the baseline with the `straight` run of the same IR.
    pub fn check(&mut self, straight: &str) -> Result<(), Error> {
        if let Some([expected, found]) = ptx::first_difference(straight, &self.baseline) {
            return Err(Error::refused(format!(
                "llc prints other code when it resumes this module, even unedited, so it cannot be rewritten safely\n  \
                 straight run: {expected}\n  resumed:      {found}"
            )));
        }
        self.debug = DebugRepair::new(straight, &self.baseline);
        Ok(())
    }

    /// Returns the assembly of an edited module, and the warnings that the unedited one did not get.
    pub fn ptx(&self, module: &mir::Module) -> Result<(String, Vec<Diagnostic>), Error> {
        let output = resume(&self.session, module, None, None)?;
        if output.warnings.contains(DEBUG_INFO_DROPPED) && !self.warnings.contains(DEBUG_INFO_DROPPED) {
            let reason = output.warnings.lines().next().unwrap_or_default();
            return Err(Error::refused(format!("the rewrite would lose the debug information: {reason}")));
        }
        let new_warnings = output.warnings.lines().filter(|line| !self.warnings.contains(line));
        let mut warnings: Vec<Diagnostic> = new_warnings.flat_map(Diagnostic::from_tool).collect();

        let mut assembly = restore_image_parameters(output.text, module);
        if let Some(repair) = &self.debug {
            match repair.apply(&assembly) {
                Some(repaired) => assembly = repaired,
                None => warnings.push(Diagnostic::warning(
                    "resuming llc changed this module's debug sections; the code is unaffected",
                )),
            }
        }
        Ok((self.session.optimizable(assembly), warnings))
    }

    /// Returns the assembly of a part of the module, for ptxas to measure. Its debug sections are left as they come.
    pub fn ptx_of_part(&self, part: &mir::Module) -> Result<String, Error> {
        let output = resume(&self.session, part, None, None)?;
        Ok(self.session.optimizable(restore_image_parameters(output.text, part)))
    }

    /// Refuses MIR that a stock llc would resume to other code. Returns a warning of what else it would lose.
    pub fn check_without_regroom(&self, module: &mir::Module) -> Result<Option<Diagnostic>, Error> {
        if let Some(parameter) = image_parameters(module).first() {
            return Err(Error::refused(format!(
                "MIR cannot say that `{parameter}` is a texture or a surface, so llc would resume it as a pointer and \
                 change the kernel's ABI; emit PTX instead"
            )));
        }
        if self.debug.is_none() {
            return Ok(None);
        }
        Ok(Some(Diagnostic::warning(
            "llc prints other debug sections when it resumes this MIR; the code is unaffected",
        )))
    }
}

/// Moves the stop to the last pass, where counts are final. Returns what a MIR input has become by then.
pub(super) fn advance_to_last_pass(session: &mut Session) -> Result<Option<Input>, Error> {
    if session.stops_at_last_pass() {
        return Ok(None);
    }
    if session.format != Format::Mir {
        return Err(Error::input(format!(
            "demotion runs after {LAST_PASS}, where counts are final; leave out --stop-after"
        )));
    }

    let mut machine = session.machine()?;
    let output = resume_unedited(session, &mut machine, Some(LAST_PASS))?;
    session.stop = LAST_PASS.to_owned();
    session.stops_in_ssa = false;
    Ok(Some(Input::from_bytes(&session.input.name, output.text)))
}

/// Makes the module one that llc can read, and resumes it as [`resume`] does.
fn resume_unedited(session: &Session, machine: &mut Machine, until: Option<&str>) -> Result<Output, Error> {
    check_resumable(session, machine)?;
    let module = &mut machine.module;
    for function in &mut module.functions {
        function.quote_block_names();
        function.keep_one_variable_per_slot();
    }

    let user_name = if session.format == Format::Mir { Some(session.input.name.as_str()) } else { None };
    match resume(session, module, until, user_name) {
        Err(error) if error.complaint().is_some_and(|complaint| complaint.is_from_verifier) => {
            // The verifier passes over a function whose instruction selection is marked as failed.
            for function in &mut module.functions {
                function.set_field("failedISel", "true");
            }
            resume(session, module, until, user_name)
        }
        outcome => outcome,
    }
}

/// Runs llc from the session's stop through the pass `until`, or else to assembly.
fn resume(
    session: &Session,
    module: &mir::Module,
    until: Option<&str>,
    user_name: Option<&str>,
) -> Result<Output, Error> {
    let text = module.to_string();
    session.llc()?.run(LlcInput::printed_mir(&text, user_name), Some(&session.stop), until)
}

fn check_resumable(session: &Session, machine: &Machine) -> Result<(), Error> {
    let name = &session.input.name;
    if machine.module.ir().is_empty() {
        return Err(Error::input(format!("{name} has no IR section, so it can be analysed but not compiled")));
    }
    if machine.has_old_classes() && session.llc()?.major >= nvptx::BUILDER_LLVM {
        return Err(Error::input(format!(
            "{name} is MIR of an older LLVM; name the llc that made it with {}",
            Flag("llc")
        )));
    }
    // llc would print a PHI as an empty line, and exit 0.
    if let Some(instr) = machine.too_early_for(session) {
        let stop = &session.stop;
        return Err(Error::input(format!(
            "{name} stopped before {stop}, since it has `{instr}`; name its pass with --stop-after"
        )));
    }
    Ok(())
}

/// A resumed llc declares textures and surfaces as pointers. This gives them their own declarations back.
fn restore_image_parameters(assembly: String, module: &mir::Module) -> String {
    let names = image_parameters(module);
    if names.is_empty() { assembly } else { ptx::restore_image_parameters(&assembly, &names) }
}

fn image_parameters(module: &mir::Module) -> BTreeSet<Cow<'_, str>> {
    let instrs = module.functions.iter().flat_map(|function| function.instrs());
    instrs.flat_map(|(_, instr)| code::mir::image_parameters(instr)).filter_map(|symbol| symbol.name()).collect()
}
