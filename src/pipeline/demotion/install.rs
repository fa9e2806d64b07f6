//! Puts the winner's rewritten functions into the module.
//!
//! A rewritten callee is right only under the kernel whose slab it uses. So one that anything else can call is
//! copied, and the kernel's calls go to the copy. The original stays as it was.

use std::collections::{BTreeMap, BTreeSet};

use super::call_tree::CallTree;
use crate::analysis::CallGraph;
use crate::mir::quoting::spell;
use crate::mir::{self, Function, OperandKind};
use crate::pipeline::machine::Machine;
use crate::target::Target;
use crate::{Error, code, ir};

/// Installs `rewritten`, which has an entry for each member of `tree`. Returns whether any callee was copied.
pub(super) fn install(
    machine: &mut Machine,
    calls: &CallGraph,
    tree: &CallTree,
    rewritten: Vec<Option<Function>>,
    threads: u32,
) -> Result<bool, Error> {
    let affected = affected_members(calls, tree, &rewritten);
    let copy_names = name_copies(machine, calls, tree, &affected, threads);

    let mut copies = Vec::new();
    for (&member, function) in tree.members.iter().zip(rewritten) {
        if !affected.contains(&member) {
            continue;
        }
        let mut function = function.unwrap_or_else(|| machine.module.functions[member].clone());
        redirect_calls(&mut function, &copy_names);
        match copy_names.get(function.name()) {
            Some(name) => copies.push((function, name)),
            None => machine.module.functions[member] = function,
        }
    }

    // Each copy goes in front of the one before, and callees must end up first.
    for (function, name) in copies.into_iter().rev() {
        add_copy(machine, function, name)?;
    }
    Ok(!copy_names.is_empty())
}

/// Returns the members that were rewritten, and those that call one of them, directly or not.
fn affected_members(calls: &CallGraph, tree: &CallTree, rewritten: &[Option<Function>]) -> BTreeSet<usize> {
    let mut affected = BTreeSet::new();
    for (&member, function) in tree.members.iter().zip(rewritten) {
        if function.is_some() || !calls.nodes[member].callees.is_disjoint(&affected) {
            affected.insert(member);
        }
    }
    affected
}

/// Names a copy of each affected callee that is not the kernel's alone. The keys are the names of the originals.
fn name_copies(
    machine: &Machine,
    calls: &CallGraph,
    tree: &CallTree,
    affected: &BTreeSet<usize>,
    threads: u32,
) -> BTreeMap<String, String> {
    let name_of = |function: usize| machine.module.functions[function].name();
    let mut copy_names = BTreeMap::new();
    let Some((&kernel, callees)) = tree.members.split_last() else { return copy_names };

    // Callers are visited first, so each callee sees which of its callers are the kernel's alone.
    let mut exclusive = BTreeSet::from([kernel]);
    for &callee in callees.iter().rev().filter(|callee| affected.contains(callee)) {
        let mut callers = (0..calls.nodes.len()).filter(|&caller| calls.nodes[caller].callees.contains(&callee));
        let is_internal = machine.info.function(name_of(callee)).is_some_and(|info| !info.visible);
        if is_internal && callers.all(|caller| exclusive.contains(&caller)) {
            exclusive.insert(callee);
            continue;
        }

        // A linker may merge weak copies of one name, so the name says all that the copy assumes.
        let mut name = format!("{}_regroom_{threads}_{}", name_of(callee), name_of(kernel));
        while machine.info.names.contains(&name) {
            name.push('_');
        }
        copy_names.insert(name_of(callee).to_owned(), name);
    }
    copy_names
}

fn redirect_calls(function: &mut Function, copy_names: &BTreeMap<String, String>) {
    for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
        let callee = code::mir::callee(instr, Target::Nvptx).and_then(|callee| callee.name());
        let Some(copy) = callee.and_then(|callee| copy_names.get(&*callee)) else { continue };
        *instr = instr.with_operands(|operand| match operand.kind() {
            OperandKind::Global => Some(format!("@{}", spell(copy))),
            _ => None,
        });
    }
}

/// Adds `function`, which still has the original's name, to the MIR and to the embedded IR under the name `copy`.
fn add_copy(machine: &mut Machine, mut function: Function, copy: &str) -> Result<(), Error> {
    let original = function.name().to_owned();

    // llc numbers functions as it reads their MIR, and a stack frame's symbol has that number in it.
    let number = machine.module.functions.len();
    for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
        let sets_up_frame = code::mir::sets_up_frame(instr);
        *instr = instr.with_operands(|operand| match operand.kind() {
            OperandKind::Immediate if sets_up_frame => Some(number.to_string()),
            OperandKind::Symbol => {
                let renamed = rename_parameter(&operand.name()?, &original, copy)?;
                Some(format!("&{}", spell(&renamed)))
            }
            _ => None,
        });
    }
    function.set_field("name", &format!("'{}'", copy.replace('\'', "''")));

    let (ir, text) = ir::clone_function(machine.module.ir(), &original, copy, &function.to_string())?;
    let parsed =
        mir::Module::parse(&text).map_err(|error| Error::refused(format!("cannot copy `{original}`: {error}")))?;
    machine.module.set_ir(ir);
    machine.module.functions.extend(parsed.functions);
    machine.info.add_copy(&original, copy);
    Ok(())
}

/// A parameter's symbol starts with its function's name. Returns the copy's symbol, or `None` for any other symbol.
fn rename_parameter(symbol: &str, original: &str, copy: &str) -> Option<String> {
    let suffix = symbol.strip_prefix(original)?;
    if suffix.starts_with("_param_") || suffix == "_vararg" { Some(format!("{copy}{suffix}")) } else { None }
}
