//! Lets demotion rewrite a module in MIR, whose PTX comes from resuming llc.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use super::mir_slice::{Slices, renumber_frame};
use super::rewritable::{CalleeCopy, Rewritable, SIZE_REGISTERS, Variant};
use crate::ir::Cloner;
use crate::mir::quoting::spell;
use crate::mir::{self, Function, OperandKind};
use crate::pipeline::decoded::Decoded;
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::Resumer;
use crate::symbols::ModuleInfo;
use crate::target::Target;
use crate::{Error, code, pass, ptx};

/// ptxas reads this much PTX in less time than llc takes to print a slice.
const SMALL_MODULE_BYTES: usize = 100_000;

pub(in crate::pipeline) struct MirModule<'a> {
    machine: &'a mut Machine,
    resumer: &'a Resumer<'a>,
    /// The assembly from which untouched kernels are measured, unless each gets a slice.
    untouched: Option<String>,
    with_setmaxnreg: BTreeSet<String>,
    /// The functions that read each of [`SIZE_REGISTERS`].
    size_readers: BTreeMap<&'static str, BTreeSet<String>>,
    slices: OnceLock<Result<Slices, Error>>,
}

impl<'a> MirModule<'a> {
    /// `assembly` is from before any pass, and `is_current` says whether passes and sizes have left it up to date.
    /// `can_resume` says whether resuming llc gives that same code.
    pub fn new(
        machine: &'a mut Machine,
        resumer: &'a Resumer<'a>,
        assembly: String,
        is_current: bool,
        can_resume: bool,
    ) -> Self {
        for function in &mut machine.module.functions {
            function.clear_last_use_marks();
            function.reset_origins();
        }
        let with_setmaxnreg = ptx::with_instruction(&assembly, "setmaxnreg").into_iter().map(String::from).collect();
        let readers_of = |register| ptx::with_word(&assembly, &[register]).into_iter().map(String::from).collect();
        let size_readers = SIZE_REGISTERS.map(|register| (register, readers_of(register))).into();

        let slices_pay = assembly.len() > SMALL_MODULE_BYTES && machine.info.kernels().count() > 1;
        let untouched = if is_current && !(slices_pay && can_resume) { Some(assembly) } else { None };
        Self { machine, resumer, untouched, with_setmaxnreg, size_readers, slices: OnceLock::new() }
    }

    pub fn decode(&self) -> Result<Decoded, Error> {
        self.machine.decode()
    }
}

impl Rewritable for MirModule<'_> {
    type Function = Function;

    fn info(&self) -> &ModuleInfo {
        &self.machine.info
    }

    fn function(&self, index: usize) -> &Function {
        &self.machine.module.functions[index]
    }

    fn obstacle(&self, _index: usize) -> Option<String> {
        None
    }

    fn uses_setmaxnreg(&self, index: usize) -> bool {
        self.with_setmaxnreg.contains(self.function(index).name())
    }

    fn reads_size(&self, index: usize, register: &str) -> bool {
        self.size_readers.get(register).is_some_and(|readers| readers.contains(self.function(index).name()))
    }

    fn starting_with(&self, kernel: &Function, statement: &str) -> Result<Function, Error> {
        pass::starting_with(kernel, statement)
    }

    fn assembly(&self, variant: &Variant<'_, Function>) -> Result<String, Error> {
        if let Some(assembly) = &self.untouched
            && variant.limits.registers.is_none()
        {
            return Ok(assembly.clone());
        }
        // All variants have the same table.
        let slices = self.slices.get_or_init(|| Slices::new(self.machine, variant.table));
        let slice = slices.as_ref().map_err(Error::clone)?.of(self.machine, variant)?;
        self.resumer.ptx_of_part(&slice)
    }

    fn redirect_calls(&self, function: &mut Function, copy_names: &BTreeMap<String, String>) -> Result<(), Error> {
        for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
            let callee = code::mir::callee(instr, Target::Nvptx).and_then(|callee| callee.name());
            let Some(copy) = callee.and_then(|callee| copy_names.get(&*callee)) else { continue };
            *instr = instr.with_operands(|operand| match operand.kind() {
                OperandKind::Global => Some(format!("@{}", spell(copy))),
                _ => None,
            });
        }
        Ok(())
    }

    fn replace(&mut self, index: usize, function: Function) {
        self.machine.module.functions[index] = function;
    }

    fn add_copies(&mut self, copies: Vec<CalleeCopy<Function>>) -> Result<(), Error> {
        let Machine { module, info, .. } = &mut *self.machine;
        let ir = module.ir().to_owned();
        let mut cloner = Cloner::new(&ir);
        for CalleeCopy { original, name, mut function } in copies {
            let original = module.functions[original].name().to_owned();
            renumber_frame(&mut function, module.functions.len());
            rename(&mut function, &original, &name);

            let text = cloner.add(&original, &name, &function.to_string())?;
            let parsed = mir::Module::parse(&text);
            let parsed = parsed.map_err(|error| Error::refused(format!("cannot copy `{original}`: {error}")))?;
            module.functions.extend(parsed.functions);
            info.add_copy(&original, &name);
        }
        module.set_ir(cloner.finish());
        Ok(())
    }
}

/// Gives the text of a function, and its parameters, the name `copy`.
fn rename(function: &mut Function, original: &str, copy: &str) {
    for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
        *instr = instr.with_operands(|operand| match operand.kind() {
            OperandKind::Symbol => {
                let renamed = rename_parameter(&operand.name()?, original, copy)?;
                Some(format!("&{}", spell(&renamed)))
            }
            _ => None,
        });
    }
    function.set_field("name", &format!("'{}'", copy.replace('\'', "''")));
}

/// A parameter's symbol starts with its function's name. Returns the copy's symbol, or `None` for any other symbol.
fn rename_parameter(symbol: &str, original: &str, copy: &str) -> Option<String> {
    let suffix = symbol.strip_prefix(original)?;
    if suffix.starts_with("_param_") || suffix == "_vararg" { Some(format!("{copy}{suffix}")) } else { None }
}
