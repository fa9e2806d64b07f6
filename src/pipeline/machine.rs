//! From the input to parsed machine IR and its symbols.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::session::Session;
use super::side_by_side;
use crate::analysis::CallGraph;
use crate::mir::{self, unnamed};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::{Target, nvptx};
use crate::toolchain::Source;
use crate::{Error, ir, ptx};

/// A module at the stop.
#[derive(Clone)]
pub(super) struct Machine {
    pub module: mir::Module,
    pub info: ModuleInfo,
    pub warnings: String,
    pub target: Target,
}

impl Machine {
    pub fn calls(&self) -> CallGraph {
        CallGraph::new(&self.module.functions, &self.info, self.target)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.module.functions.iter().map(mir::Function::name)
    }

    /// Each with its index in the module.
    pub fn kernels(&self) -> impl Iterator<Item = (usize, &FunctionInfo)> {
        let functions = self.names().enumerate().filter_map(|(index, name)| Some((index, self.info.function(name)?)));
        functions.filter(|(_, function)| function.kernel)
    }

    /// An instruction that passes before the session's stop would have removed.
    pub fn too_early_for(&self, session: &Session<'_>) -> Option<&mir::Instr> {
        let is_abstract = |instr: &mir::Instr| {
            instr.opcode() == "COPY" || instr.operands().any(|operand| operand.text().starts_with("%stack."))
        };
        let mut instrs = self
            .module
            .functions
            .iter()
            .flat_map(mir::Function::instrs)
            .map(|(_, instr)| instr)
            .filter(|_| session.input.is_mir);
        instrs.find(|instr| {
            (instr.is_phi() && !session.stops_in_ssa) || (session.stops_at_last_pass() && is_abstract(instr))
        })
    }

    /// The names of `kernel` and of all that may run beneath it.
    pub fn reachable_names(&self, calls: &CallGraph, kernel: usize) -> Vec<&str> {
        calls.reachable(kernel).into_iter().map(|function| self.module.functions[function].name()).collect()
    }

    pub fn has_old_classes(&self) -> bool {
        let mut names = self.module.functions.iter().flat_map(|function| &function.class_names);
        self.target == Target::Nvptx && names.any(|name| nvptx::is_old_class_name(name))
    }
}

impl Session<'_> {
    /// `straight` is llc's assembly for the same IR, where that is already at hand.
    pub fn machine(&self, source: Source<'_>, straight: Option<&str>) -> Result<Machine, Error> {
        let name = &self.input.name;
        let (text, mut warnings) = self.mir_text(source)?;
        let origin = if source.is_mir { name.clone() } else { format!("llc's MIR for {name}") };
        let read = |text: &str| {
            let symbols = || ir::embedded_symbols(mir::Module::ir_of(text), !source.is_mir);
            let (module, info) = side_by_side(|| mir::Module::parse(text), symbols);
            let blame = if source.is_mir { Error::input } else { Error::tool };
            module.map(|module| (module, info)).map_err(|error| blame(format!("{origin}:{error}")))
        };
        let (mut module, mut info) = read(&text)?;
        if module.functions.iter().any(|function| function.name().is_empty()) {
            (module, info) = read(&unnamed::name_all(&text, &self.unnamed_functions(&module, source, straight)?))?;
        }
        drop(text);
        if source.is_mir && module.functions.is_empty() && module.ir().is_empty() {
            return Err(Error::input(format!("{name} starts as MIR does, but has no IR and no function")));
        }

        let mut info = info.map_err(|error| error.within(&origin))?;
        if !module.ir().is_empty() {
            check_complete(&module, &info).map_err(|error| error.within(&origin))?;
        }
        if let Some(intrinsic) = called_intrinsic(&module, self.target) {
            warnings += &(self.unknown_intrinsic(&intrinsic) + "\n");
        }
        self.assign_launches(&mut info)?;
        Ok(Machine { module, info, warnings, target: self.target })
    }

    /// The warning for an intrinsic that llc has taken for a function of another module.
    pub fn unknown_intrinsic(&self, intrinsic: &str) -> String {
        format!(
            "warning: {} is newer than the llc that compiles it, which does not know `{intrinsic}` and calls it as a \
             function; the result cannot be assembled, so use a newer llc or an older front end",
            self.input.name
        )
    }

    /// With llc's warnings.
    fn mir_text<'s>(&self, source: Source<'s>) -> Result<(Cow<'s, str>, String), Error> {
        if source.is_mir {
            let not_text = |error| Error::input(format!("{} is not text: {error}", self.input.name));
            let text = str::from_utf8(source.bytes).map_err(not_text)?;
            // llc cannot read MIR whose last line is left open.
            return Ok((if text.ends_with('\n') { text.into() } else { format!("{text}\n").into() }, String::new()));
        }
        let meanwhile = || self.llc().map(drop);
        let (checked, output) = side_by_side(meanwhile, || self.unchecked_llc()?.run(source, None, Some(&self.stop)));
        checked.and(output).map(|output| (output.text.into(), output.warnings))
    }

    /// llc numbers unnamed globals in the order in which it meets them while printing, so only its assembly can tell.
    fn unnamed_functions(
        &self,
        module: &mir::Module,
        source: Source<'_>,
        straight: Option<&str>,
    ) -> Result<Vec<String>, Error> {
        let assembly = match straight {
            Some(text) => Cow::Borrowed(text),
            None if source.is_mir => return Ok(Vec::new()),
            None => self.llc()?.run(source, None, None)?.text.into(),
        };
        let pairs = module.functions.iter().zip(ptx::defined_functions(&assembly));
        Ok(pairs.filter(|(function, _)| function.name().is_empty()).map(|(_, name)| name.to_owned()).collect())
    }
}

/// llc selects instructions for every intrinsic that it knows, so one that is still called is unknown to it.
fn called_intrinsic(module: &mir::Module, target: Target) -> Option<String> {
    let instrs = module.functions.iter().flat_map(mir::Function::instrs);
    let mut callees = instrs.filter_map(|(_, instr)| target.callee(instr)?.name());
    callees.find(|name| name.starts_with("llvm.")).map(Cow::into_owned)
}

/// llc would print an empty body for a function that has IR but no MIR.
fn check_complete(module: &mir::Module, info: &ModuleInfo) -> Result<(), Error> {
    let present: BTreeSet<&str> = module.functions.iter().map(mir::Function::name).collect();
    if let Some(missing) = info.functions.iter().find(|function| !present.contains(function.name())) {
        return Err(Error::input(format!(
            "there is no machine function for `{}`; was the file cut short?",
            missing.name
        )));
    }
    match present.iter().find(|name| info.function(name).is_none()) {
        Some(stray) => Err(Error::input(format!("the embedded IR does not define `{stray}`"))),
        None => Ok(()),
    }
}
