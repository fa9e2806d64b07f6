//! From the input to parsed machine IR and its symbols.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::session::Session;
use crate::analysis::CallGraph;
use crate::mir::{self, unnamed};
use crate::symbols::{FunctionInfo, ModuleInfo, is_named};
use crate::target::{Target, nvptx};
use crate::toolchain::Source;
use crate::{Error, ir, ptx};

/// A module at the stop.
#[derive(Clone)]
pub(super) struct Machine {
    pub module: mir::Module,
    pub info: ModuleInfo,
    pub warnings: String,
}

impl Machine {
    pub fn calls(&self) -> CallGraph {
        CallGraph::new(&self.module.functions, &self.info, Target::Nvptx)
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
        self.module
            .functions
            .iter()
            .flat_map(|function| &function.class_names)
            .any(|name| nvptx::is_old_class_name(name))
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
            let output = self.llc()?.run(source, None, Some(&self.stop))?;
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
            return Err(Error::input(format!(
                "{name} starts as MIR does, but has no IR and no function; do its lines end in LF?"
            )));
        }

        let mut info = ir::embedded_symbols(module.ir()).map_err(|error| error.within(&origin))?;
        if !module.ir().is_empty() {
            check_complete(&module, &info).map_err(|error| error.within(&origin))?;
        }
        self.assign_blocks(&mut info)?;
        Ok(Machine { module, info, warnings })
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

    /// Gives `--block` to the selected kernels.
    pub fn assign_blocks(&self, info: &mut ModuleInfo) -> Result<(), Error> {
        let selected = |kernel: &&mut FunctionInfo| kernel.kernel && self.selects(&kernel.name);
        for kernel in info.functions.iter_mut().filter(selected) {
            kernel.block = kernel.bounds.reconcile(self.options.block).map_err(|conflict| {
                let advice = if self.options.function.is_none() {
                    "; --function picks the kernel that --block is for"
                } else {
                    ""
                };
                Error::input(format!("`{}` {conflict}{advice}", kernel.name))
            })?;
        }
        Ok(())
    }

    pub fn selects(&self, name: &str) -> bool {
        self.options.function.as_deref().is_none_or(|wanted| is_named(name, wanted))
    }

    /// The indices of the functions that `--function` asks for; without it, all.
    pub fn selection(&self, module: &mir::Module) -> Result<Vec<usize>, Error> {
        const MOST_LISTED: usize = 8;
        let names = || module.functions.iter().map(mir::Function::name);
        let selected: Vec<usize> =
            names().enumerate().filter(|(_, name)| self.selects(name)).map(|(index, _)| index).collect();
        let Some(wanted) = self.options.function.as_ref().filter(|_| selected.is_empty()) else { return Ok(selected) };
        let mut nearest: Vec<&str> = names().collect();
        nearest.sort_by_cached_key(|name| (!name.contains(wanted), strsim::levenshtein(name, wanted)));
        let more = if nearest.len() > MOST_LISTED { ", …" } else { "" };
        nearest.truncate(MOST_LISTED);
        Err(Error::input(format!(
            "{} defines no function `{wanted}`; it has: {}{more}",
            self.input.name,
            nearest.join(", ")
        )))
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
