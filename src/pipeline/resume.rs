//! Resuming llc on MIR, and proving that resuming alone changes nothing.
//!
//! MIR does not carry all that llc knew when it stopped. What is known to be lost is put back here:
//!
//! | Loss | Cure |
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

use super::Input;
use super::machine::Machine;
use super::session::Session;
use crate::error::Cause;
use crate::ptx::{self, DebugRepair};
use crate::target::nvptx::{self, LAST_PASS};
use crate::toolchain::{Llc, Source};
use crate::{Error, mir};

const DEBUG_INFO_DROPPED: &str = "ignoring invalid debug info";

pub(super) struct Resumer<'a> {
    session: &'a Session<'a>,
    debug: Option<DebugRepair>,
    /// The unedited module, resumed.
    pub baseline: String,
    pub warnings: String,
}

impl<'a> Resumer<'a> {
    /// Changes `unedited` as far as is needed for a stock llc to read it.
    pub fn new(session: &'a Session<'_>, unedited: &mut Machine) -> Result<Self, Error> {
        let (llc, stop) = (session.llc()?, session.stop.as_str());
        let (baseline, warnings) =
            read_back(session, unedited, |module, user_name| assembly(llc, stop, module, user_name))?;
        Ok(Self { session, debug: None, baseline, warnings })
    }

    /// Compares with the straight run of the same IR.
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

    /// The assembly of an edited module, and the warnings that the unedited one did not get.
    pub fn ptx(&self, module: &mir::Module) -> Result<(String, Vec<String>), Error> {
        let (text, warnings) = assembly(self.session.llc()?, &self.session.stop, module, None)?;
        if warnings.contains(DEBUG_INFO_DROPPED) && !self.warnings.contains(DEBUG_INFO_DROPPED) {
            return Err(Error::refused(format!(
                "the rewrite would lose the debug information: {}",
                warnings.lines().next().unwrap_or("")
            )));
        }
        let mut warnings: Vec<String> =
            warnings.lines().filter(|line| !self.warnings.contains(line)).map(String::from).collect();
        let mended = self.debug.as_ref().map(|repair| repair.apply(&text));
        if mended == Some(None) {
            warnings.push("warning: resuming llc changed this module's debug sections; the code is unaffected".into());
        }
        Ok((self.session.optimizable(mended.flatten().unwrap_or(text)), warnings))
    }

    /// Refuses MIR that a stock llc would resume to other code, and warns of what else it would lose.
    pub fn check_without_regroom(&self, module: &mir::Module) -> Result<Option<String>, Error> {
        if let Some(parameter) = image_parameters(module).first() {
            return Err(Error::refused(format!(
                "MIR cannot say that `{parameter}` is a texture or a surface, so llc would resume it as a pointer and \
                 change the kernel's ABI; emit PTX instead"
            )));
        }
        let warning = "warning: llc prints other debug sections when it resumes this MIR; the code is unaffected";
        Ok(self.debug.as_ref().map(|_| warning.to_owned()))
    }
}

/// Moves the stop to the last pass, where counts are final. Returns what a MIR input has become by then.
pub(super) fn advance_to_last_pass(session: &mut Session<'_>) -> Result<Option<Input>, Error> {
    if session.stops_at_last_pass() {
        return Ok(None);
    }
    if !session.input.is_mir {
        return Err(Error::input(format!(
            "demotion runs after {LAST_PASS}, where counts are final; leave out --stop-after"
        )));
    }
    let output = read_back(session, &mut session.machine(session.input.source(), None)?, |module, user_name| {
        let text = module.to_string();
        session.llc()?.run(
            Source { bytes: text.as_bytes(), is_mir: true, path: None, user_name },
            Some(&session.stop),
            Some(LAST_PASS),
        )
    })?;
    (session.stop, session.stops_in_ssa) = (LAST_PASS.into(), false);
    Ok(Some(Input::from_bytes(&session.input.name, output.text)))
}

/// Makes the module one that llc can read, and has it do so through `run`.
fn read_back<T>(
    session: &Session<'_>,
    machine: &mut Machine,
    run: impl Fn(&mir::Module, Option<&str>) -> Result<T, Error>,
) -> Result<T, Error> {
    check_resumable(session, machine)?;
    let (module, user_name) = (&mut machine.module, session.input.is_mir.then_some(session.input.name.as_str()));
    for function in &mut module.functions {
        function.quote_block_names();
        function.keep_one_variable_per_slot();
    }
    match run(module, user_name) {
        Err(error) if error.cause == Some(Cause::Verifier) => {
            // The verifier passes over a function whose instruction selection is marked as failed.
            module.functions.iter_mut().for_each(|function| function.set_field("failedISel", "true"));
            run(module, user_name)
        }
        outcome => outcome,
    }
}

fn check_resumable(session: &Session<'_>, machine: &Machine) -> Result<(), Error> {
    let name = &session.input.name;
    if machine.module.ir().is_empty() {
        return Err(Error::input(format!("{name} has no IR section, so it can be analysed but not compiled")));
    }
    if machine.has_old_classes() && session.llc()?.major >= nvptx::BUILDER_LLVM {
        return Err(Error::input(format!("{name} is MIR of an older LLVM; name the llc that made it with --llc")));
    }
    // llc would print a PHI as an empty line, and exit 0.
    machine.too_early_for(session).map_or(Ok(()), |instr| {
        let stop = &session.stop;
        Err(Error::input(format!(
            "{name} stopped before {stop}, since it has `{instr}`; name its pass with --stop-after"
        )))
    })
}

/// With llc's warnings.
fn assembly(llc: &Llc, stop: &str, module: &mir::Module, user_name: Option<&str>) -> Result<(String, String), Error> {
    let text = module.to_string();
    let output = llc.run(Source { bytes: text.as_bytes(), is_mir: true, path: None, user_name }, Some(stop), None)?;
    let mut assembly = output.text;
    for name in image_parameters(module) {
        assembly = ptx::restore_image_parameter(&assembly, &name);
    }
    Ok((assembly, output.warnings))
}

fn image_parameters(module: &mir::Module) -> BTreeSet<Cow<'_, str>> {
    let instrs = module.functions.iter().flat_map(|function| function.instrs());
    instrs.flat_map(|(_, instr)| nvptx::image_parameters(instr)).filter_map(|symbol| symbol.name()).collect()
}
