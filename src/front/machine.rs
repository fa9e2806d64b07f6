//! This stage runs llc up to the stop, and parses the machine IR and its symbols.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::decoded::Decoded;
use super::format::{self, Format};
use super::llvm;
use super::session::{Session, side_by_side};
use crate::complaint::Complaint;
use crate::diagnostic::{Diagnostic, Named};
use crate::mir::{self, unnamed};
use crate::symbols::ModuleInfo;
use crate::target::{Target, nvptx};
use crate::toolchain::{LlcInput, Output};
use crate::{Error, code, ptx};

/// A module at the stop.
#[derive(Clone)]
pub(super) struct Machine {
    pub module: mir::Module,
    pub info: ModuleInfo,
    pub warnings: Vec<Diagnostic>,
    pub target: Target,
    /// What messages call the input.
    name: String,
}

impl Machine {
    /// Decodes the functions as they are now. An edit of the module does not reach the result.
    pub fn decode(&self) -> Result<Decoded, Error> {
        let functions = code::mir::decode_module(&self.module.functions, &self.info, self.target);
        let functions = functions.map_err(|error| error.within(&self.name))?;
        Ok(Decoded::new(functions, &self.info, None))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.module.functions.iter().map(mir::Function::name)
    }

    /// Returns the instructions of every function.
    fn instrs(&self) -> impl Iterator<Item = &mir::Instr> {
        self.module.functions.iter().flat_map(mir::Function::instrs).map(|(_, instr)| instr)
    }

    /// Returns an instruction of a MIR input that the passes before the session's stop would have removed.
    pub fn too_early_for(&self, session: &Session) -> Option<&mir::Instr> {
        if session.format != Format::Mir {
            return None;
        }
        let is_after_ssa = !session.stops_in_ssa;
        let is_final = session.stops_at_last_pass();
        self.instrs().find(|instr| (is_after_ssa && instr.is_phi()) || (is_final && code::mir::needs_lowering(instr)))
    }

    /// Returns whether the register classes have the names of an older LLVM.
    pub fn has_old_classes(&self) -> bool {
        let mut names = self.module.functions.iter().flat_map(|function| &function.class_names);
        self.target == Target::Nvptx && names.any(|name| nvptx::is_old_class_name(name))
    }

    /// llc selects instructions for every intrinsic that it knows, so one that is still called is unknown to it.
    fn called_intrinsic(&self) -> Option<String> {
        let mut callees = self.instrs().filter_map(|instr| code::mir::callee(instr, self.target)?.name());
        callees.find(|name| name.starts_with("llvm.")).map(Cow::into_owned)
    }
}

/// MIR that has been parsed. An error in its symbols waits, because the module may have a plainer fault.
struct Parsed {
    module: mir::Module,
    info: Result<ModuleInfo, Error>,
}

impl Session {
    /// Returns the input at the stop.
    pub(super) fn machine(&self) -> Result<Machine, Error> {
        let machine = self.machine_from(format::for_llc(&self.input), None)?;
        if self.format == Format::Ir {
            // llc has just read all of the IR, so no further run has to.
            self.input.mark_screened();
        }
        Ok(machine)
    }

    /// Returns `source` at the stop. `straight` is llc's assembly for the same IR, where that is already at hand.
    pub(super) fn machine_from(&self, source: LlcInput<'_>, straight: Option<&str>) -> Result<Machine, Error> {
        let name = &self.input.name;
        let mut warnings = Vec::new();
        let parsed = if source.is_mir {
            self.parse(&mir_text(source, name)?, source, straight)?
        } else {
            let output = self.run_to_stop(source)?;
            warnings.extend(Diagnostic::from_tool(&output.warnings));
            self.parse(&output.text, source, straight)?
        };

        let Parsed { module, info } = parsed;
        if source.is_mir && module.functions.is_empty() && module.ir().is_empty() {
            return Err(Error::input(format!("{name} starts as MIR does, but has no IR and no function")));
        }
        let within_mir = |error: Error| error.within(self.mir_name(source));
        let info = info.map_err(within_mir)?;
        if !module.ir().is_empty() {
            check_complete(&module, &info).map_err(within_mir)?;
        }

        let mut machine = Machine { module, info, warnings, target: self.target, name: name.clone() };
        if let Some(intrinsic) = machine.called_intrinsic() {
            machine.warnings.push(unknown_intrinsic(name, &intrinsic));
        }
        Ok(machine)
    }

    /// Runs llc up to the stop, and checks its version meanwhile.
    fn run_to_stop(&self, source: LlcInput<'_>) -> Result<Output, Error> {
        let (checked, output) =
            side_by_side(|| self.llc(), || self.unchecked_llc()?.run(source, None, Some(&self.stop)));
        checked?;
        output
    }

    /// Parses the MIR `text` of `source`, and gives each unnamed function a name.
    fn parse(&self, text: &str, source: LlcInput<'_>, straight: Option<&str>) -> Result<Parsed, Error> {
        let parsed = self.parse_as_written(text, source)?;
        if parsed.module.functions.iter().all(|function| !function.name().is_empty()) {
            return Ok(parsed);
        }
        let names = self.names_of_unnamed(&parsed.module, source, straight)?;
        self.parse_as_written(&unnamed::name_all(text, &names), source)
    }

    fn parse_as_written(&self, text: &str, source: LlcInput<'_>) -> Result<Parsed, Error> {
        let (module, info) = side_by_side(
            || mir::Module::parse(text),
            || llvm::embedded_symbols(mir::Module::ir_of(text), source.is_mir, self.options()),
        );
        match module {
            Ok(module) => Ok(Parsed { module, info }),
            Err(error) => {
                let message = format!("{}:{error}", self.mir_name(source));
                let complaint = Complaint { is_from_reader: true, ..Complaint::default() };
                Err(if source.is_mir { Error::input(message).caused_by(complaint) } else { Error::tool(message) })
            }
        }
    }

    /// Returns what messages call the MIR of `source`.
    fn mir_name(&self, source: LlcInput<'_>) -> String {
        let name = &self.input.name;
        if source.is_mir { name.clone() } else { format!("llc's MIR for {name}") }
    }

    /// llc numbers unnamed globals in the order in which it meets them while printing, so only its assembly can tell.
    fn names_of_unnamed(
        &self,
        module: &mir::Module,
        source: LlcInput<'_>,
        straight: Option<&str>,
    ) -> Result<Vec<String>, Error> {
        let assembly = match straight {
            Some(text) => Cow::Borrowed(text),
            None if source.is_mir => return Ok(Vec::new()),
            None => Cow::Owned(self.llc()?.run(source, None, None)?.text),
        };
        let pairs = module.functions.iter().zip(ptx::defined_functions(&assembly));
        Ok(pairs.filter(|(function, _)| function.name().is_empty()).map(|(_, name)| name.to_owned()).collect())
    }
}

/// Returns the text of a MIR input called `name`.
fn mir_text<'s>(source: LlcInput<'s>, name: &str) -> Result<Cow<'s, str>, Error> {
    let text = str::from_utf8(source.bytes).map_err(|error| Error::input(format!("{name} is not text: {error}")))?;
    // llc cannot read MIR whose last line is left open.
    if text.ends_with('\n') { Ok(Cow::Borrowed(text)) } else { Ok(Cow::Owned(format!("{text}\n"))) }
}

/// llc would print an empty body for a function that has IR but no MIR.
fn check_complete(module: &mir::Module, info: &ModuleInfo) -> Result<(), Error> {
    let present: BTreeSet<&str> = module.functions.iter().map(mir::Function::name).collect();
    if let Some(missing) = info.functions.iter().find(|function| !present.contains(function.name())) {
        let name = Named(&missing.name);
        return Err(Error::input(format!("there is no machine function for {name}; was the file cut short?")));
    }
    if let Some(stray) = present.iter().find(|name| info.function(name).is_none()) {
        return Err(Error::input(format!("the embedded IR does not define `{stray}`")));
    }
    Ok(())
}

/// Returns the warning for an intrinsic that llc has taken for a function of another module.
pub(super) fn unknown_intrinsic(name: &str, intrinsic: &str) -> Diagnostic {
    Diagnostic::warning(format!(
        "{name} is newer than the llc that compiles it, which does not know `{intrinsic}` and calls it as a function; \
         the result cannot be assembled, so use a newer llc or an older front end"
    ))
}
