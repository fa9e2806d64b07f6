//! From the input to parsed machine IR and its symbols.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::session::Session;
use super::side_by_side;
use crate::analysis::CallGraph;
use crate::mir::{self, unnamed};
use crate::symbols::ModuleInfo;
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

    pub fn has_old_classes(&self) -> bool {
        let mut names = self.module.functions.iter().flat_map(|function| &function.class_names);
        self.target == Target::Nvptx && names.any(|name| nvptx::is_old_class_name(name))
    }
}

impl Session<'_> {
    /// `straight` is llc's assembly for the same IR, where that is already at hand.
    pub fn machine(&self, source: Source<'_>, straight: Option<&str>) -> Result<Machine, Error> {
        let name = &self.input.name;
        let (text, warnings, origin) = if source.is_mir {
            let text =
                str::from_utf8(source.bytes).map_err(|error| Error::input(format!("{name} is not text: {error}")))?;
            // llc cannot read MIR whose last line is left open.
            (
                if text.ends_with('\n') { Cow::Borrowed(text) } else { format!("{text}\n").into() },
                String::new(),
                name.clone(),
            )
        } else {
            let run = || self.unchecked_llc()?.run(source, None, Some(&self.stop));
            let (checked, output) = side_by_side(|| self.llc().map(drop), run);
            let output = checked.and(output)?;
            (output.text.into(), output.warnings, format!("llc's MIR for {name}"))
        };
        let parse = |text: &str| {
            mir::Module::parse(text).map_err(|error| match source.is_mir {
                true => Error::input(format!("{origin}:{error}")),
                false => Error::tool(format!("{origin}:{error}")),
            })
        };
        let mut module = parse(&text)?;
        if module.functions.iter().any(|function| function.name().is_empty()) {
            module = parse(&unnamed::name_all(&text, &self.unnamed_functions(&module, source, straight)?))?;
        }
        drop(text);
        if source.is_mir && module.functions.is_empty() && module.ir().is_empty() {
            return Err(Error::input(format!("{name} starts as MIR does, but has no IR and no function")));
        }

        let mut info = ir::embedded_symbols(module.ir(), !source.is_mir).map_err(|error| error.within(&origin))?;
        if !module.ir().is_empty() {
            check_complete(&module, &info).map_err(|error| error.within(&origin))?;
        }
        self.assign_launches(&mut info)?;
        Ok(Machine { module, info, warnings, target: self.target })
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
