//! Lets demotion rewrite a module in MIR, whose PTX comes from resuming llc.

use std::collections::{BTreeMap, BTreeSet};

use super::rewritable::{CalleeCopy, PRAGMA, Rewritable, Variant};
use crate::analysis::Analysis;
use crate::mir::quoting::spell;
use crate::mir::{self, BlockId, Function, OperandKind};
use crate::pass::FunctionEditor;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::Resumer;
use crate::symbols::ModuleInfo;
use crate::target::Target;
use crate::{Error, code, ir, ptx};

pub(in crate::pipeline) struct MirModule<'a> {
    machine: &'a mut Machine,
    resumer: &'a Resumer<'a>,
    /// The module's assembly before any pass.
    assembly: String,
    /// Whether passes and sizes have left `assembly` up to date.
    assembly_is_current: bool,
    has_setmaxnreg: bool,
}

impl<'a> MirModule<'a> {
    pub fn new(
        machine: &'a mut Machine,
        resumer: &'a Resumer<'a>,
        assembly: String,
        assembly_is_current: bool,
    ) -> Self {
        for function in &mut machine.module.functions {
            function.clear_last_use_marks();
            function.reset_origins();
        }
        let has_setmaxnreg = assembly.contains("setmaxnreg");
        Self { machine, resumer, assembly, assembly_is_current, has_setmaxnreg }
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
        self.has_setmaxnreg && ptx::has_instruction(&self.assembly, &[self.function(index).name()], "setmaxnreg")
    }

    fn with_pragma(&self, kernel: &Function) -> Result<Function, Error> {
        let analysis = Analysis::new(kernel, Target::Nvptx)?;
        let mut editor = FunctionEditor::new(kernel, &analysis);
        editor.at_start(BlockId::new(0)).inline_ptx(PRAGMA, &[], &[])?;
        Ok(editor.finish().unwrap_or_else(|| kernel.clone()))
    }

    /// Functions that the kernel cannot reach are emptied, which saves both tools most of a large module.
    fn assembly(&self, variant: &Variant<'_, Function>) -> Result<String, Error> {
        if self.assembly_is_current && variant.limits.registers.is_none() {
            return Ok(self.assembly.clone());
        }
        let Machine { module, info, .. } = &*self.machine;
        let functions =
            module.functions.iter().enumerate().map(|(index, original)| match variant.replaced.get(&index) {
                Some(&function) => function.clone(),
                None if BTreeSet::contains(variant.reached, &index) => original.clone(),
                None => original.emptied("Return"),
            });
        let mut module = module.with_functions(functions.collect());
        let mut table = variant.table.clone();
        table.limits.insert(self.function(variant.kernel).name().to_owned(), variant.limits);
        table.resize(variant.slab, variant.slab_bytes);
        module.set_ir(ir::commit(module.ir(), &table, info)?);
        Ok(self.resumer.ptx(&module)?.0)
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
        // Each copy goes in front of the one before, so callees end up first.
        for CalleeCopy { original, name, function } in copies {
            let original = self.function(original).name().to_owned();
            add_copy(self.machine, function, &original, &name)?;
        }
        Ok(())
    }
}

/// Adds `function`, which still has the original's name, to the MIR and to the embedded IR under the name `copy`.
fn add_copy(machine: &mut Machine, mut function: Function, original: &str, copy: &str) -> Result<(), Error> {
    // llc numbers functions as it reads their MIR, and a stack frame's symbol has that number in it.
    let number = machine.module.functions.len();
    for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
        let sets_up_frame = code::mir::sets_up_frame(instr);
        *instr = instr.with_operands(|operand| match operand.kind() {
            OperandKind::Immediate if sets_up_frame => Some(number.to_string()),
            OperandKind::Symbol => {
                let renamed = rename_parameter(&operand.name()?, original, copy)?;
                Some(format!("&{}", spell(&renamed)))
            }
            _ => None,
        });
    }
    function.set_field("name", &format!("'{}'", copy.replace('\'', "''")));

    let (ir, text) = ir::clone_function(machine.module.ir(), original, copy, &function.to_string())?;
    let parsed =
        mir::Module::parse(&text).map_err(|error| Error::refused(format!("cannot copy `{original}`: {error}")))?;
    machine.module.set_ir(ir);
    machine.module.functions.extend(parsed.functions);
    machine.info.add_copy(original, copy);
    Ok(())
}

/// A parameter's symbol starts with its function's name. Returns the copy's symbol, or `None` for any other symbol.
fn rename_parameter(symbol: &str, original: &str, copy: &str) -> Option<String> {
    let suffix = symbol.strip_prefix(original)?;
    if suffix.starts_with("_param_") || suffix == "_vararg" { Some(format!("{copy}{suffix}")) } else { None }
}
