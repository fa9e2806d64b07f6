//! Gives the values of a function the names that a reader of its source would know them by.

use rustc_hash::FxHashMap;

use crate::ir::llvm::value::{Opcode, Value};

pub(super) type ValueNames<'c> = FxHashMap<Value<'c>, String>;

/// Names each value as the debug information does, or else as the IR does. A parameter or a stack slot that has
/// neither name goes by its position.
pub(super) fn names_of_values(function: Value<'_>) -> ValueNames<'_> {
    let instructions = function.instructions();
    let mut names = names_in_debug_info(&instructions);

    let parameters = function.parameters();
    for &value in parameters.iter().chain(&instructions) {
        // clang calls the slot of a parameter `n.addr`.
        let name = value.name().trim_end_matches(".addr").to_owned();
        if !name.is_empty() {
            names.entry(value).or_insert(name);
        }
    }

    for (index, parameter) in parameters.into_iter().enumerate() {
        names.entry(parameter).or_insert_with(|| format!("arg{index}"));
    }
    let slots = instructions.into_iter().filter(|instruction| instruction.has_opcode(Opcode::LLVMAlloca));
    for (index, slot) in slots.enumerate() {
        names.entry(slot).or_insert_with(|| format!("local{index}"));
    }
    names
}

fn names_in_debug_info<'c>(instructions: &[Value<'c>]) -> ValueNames<'c> {
    let mut names = ValueNames::default();
    for (value, name) in instructions.iter().flat_map(|instruction| instruction.variables_before()) {
        names.entry(value).or_insert(name);
    }

    // Without optimisation, it is the slot that a parameter is copied to that has the name.
    for store in instructions.iter().filter(|instruction| instruction.has_opcode(Opcode::LLVMStore)) {
        if let [value, slot] = store.operands()[..]
            && value.is_parameter()
            && let Some(name) = names.get(&slot).cloned()
        {
            names.entry(value).or_insert(name);
        }
    }
    names
}
