//! Makes a module in MIR that holds one variant of one kernel, and little else, so that its cost is the kernel's own.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::machine::Machine;
use super::module::{SlabPlace, Variant};
use crate::ir::{self, Slicer};
use crate::mir::{self, Function, OperandKind};
use crate::shared::SharedTable;
use crate::{Error, code};

pub(super) struct Slices {
    /// The embedded IR with the side table in it.
    whole: String,
    /// IR that was written by hand has none, and stays whole.
    slicer: Option<Slicer>,
    index_by_name: FxHashMap<String, usize>,
    /// ptxas pads every kernel's shared memory for the module's most aligned dynamic array, used or not.
    dynamic_array: Option<String>,
}

impl Slices {
    pub fn new(machine: &Machine, table: &SharedTable) -> Result<Self, Error> {
        let most_aligned = table.dynamic_arrays().max_by_key(|array| array.declared.align);
        let whole = ir::commit(machine.module.ir(), table, &machine.info)?;
        Ok(Self {
            slicer: Slicer::new(whole.clone()),
            whole,
            index_by_name: machine.names().map(String::from).zip(0..).collect(),
            dynamic_array: most_aligned.map(|array| array.declared.name.clone()),
        })
    }

    pub fn of(&self, machine: &Machine, variant: &Variant<'_>) -> Result<mir::Module, Error> {
        let Machine { module, info, .. } = machine;
        let version_of =
            |index: usize| variant.replaced.get(&index).map_or(&module.functions[index], |function| function.as_mir());

        let (ir, defined): (String, BTreeSet<usize>) = match &self.slicer {
            Some(slicer) => {
                let reached = variant.reached.iter().map(|&index| version_of(index));
                let mir: String = reached.clone().map(Function::to_string).collect();
                let slice = slicer.slice(reached.map(Function::name).chain(self.dynamic_array.as_deref()), &mir);
                (slice.ir, slice.functions.iter().filter_map(|&name| self.index_by_name.get(name)).copied().collect())
            }
            None => (self.whole.clone(), (0..module.functions.len()).collect()),
        };

        let mut functions = Vec::new();
        for index in defined {
            if variant.reached.contains(&index) {
                let mut function = version_of(index).clone();
                renumber_frame(&mut function, functions.len());
                functions.push(function);
            } else {
                functions.push(module.functions[index].emptied("Return"));
            }
        }

        let (mut table, slab) = variant.table.only(variant.slab_array);
        match variant.slab {
            SlabPlace::Static(bytes) => table.resize(slab, bytes),
            SlabPlace::Dynamic { .. } => table.make_dynamic(slab),
        }
        table.limits.insert(module.functions[variant.kernel].name().to_owned(), variant.limits);
        let mut slice = module.with_functions(functions);
        slice.set_ir(ir::commit(&ir, &table, info)?);
        Ok(slice)
    }
}

/// llc numbers functions as it reads their MIR, and a stack frame's symbol has that number in it.
pub(super) fn renumber_frame(function: &mut Function, number: usize) {
    let instrs = function.blocks.iter_mut().flat_map(|block| &mut block.instrs);
    for instr in instrs.filter(|instr| code::mir::sets_up_frame(instr)) {
        *instr = instr.with_operands(|operand| match operand.kind() {
            OperandKind::Immediate => Some(number.to_string()),
            _ => None,
        });
    }
}
