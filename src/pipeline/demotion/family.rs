//! The functions that are rewritten together with a kernel.
//!
//! A rewritten callee is right only under the kernel whose slab it uses. So one that anything else can call is
//! copied, and the kernel's calls go to the copy.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::CallGraph;
use crate::mir::quoting::spell;
use crate::mir::{self, Function, OperandKind};
use crate::pipeline::machine::Machine;
use crate::target::nvptx;
use crate::{Error, demote, ir};

pub(in crate::pipeline) struct Family {
    /// By index in the module, callees before their callers, so the kernel is last.
    pub members: Vec<usize>,
    /// The callees that are left alone, and why.
    pub left_alone: Vec<(String, &'static str)>,
}

impl Family {
    pub fn of(machine: &Machine, calls: &CallGraph, kernel: usize) -> Self {
        let mut family = Self { members: Vec::new(), left_alone: Vec::new() };
        let mut seen = BTreeSet::from([kernel]);
        let mut path = vec![(kernel, calls.nodes[kernel].callees.iter())];
        while let Some((function, callees)) = path.last_mut() {
            let Some(&callee) = callees.find(|&&callee| seen.insert(callee)) else {
                family.members.push(*function);
                path.pop();
                continue;
            };
            let node = &calls.nodes[callee];
            let name = || machine.module.functions[callee].name().to_owned();
            if calls.called_from(node.callees.iter().copied()).contains(&callee) {
                family.left_alone.push((name(), "it is recursive"));
            } else if node.address_taken {
                family.left_alone.push((name(), "its address is taken"));
            } else if machine.info.function(&name()).is_some_and(|info| info.replaceable) {
                family.left_alone.push((name(), "it is weak, so the linker may replace it"));
            } else if node.globals.iter().any(|global| machine.info.function(global).is_some()) {
                // A copy comes first in the module, where inline assembly could not see that function yet.
                family.left_alone.push((name(), "it names another function other than in a call"));
            } else {
                path.push((callee, node.callees.iter()));
            }
        }
        family
    }

    pub fn functions<'a>(&self, machine: &'a Machine) -> Vec<&'a Function> {
        self.members.iter().map(|&member| &machine.module.functions[member]).collect()
    }

    /// The kernel's physical registers, for when ptxas cannot be asked.
    pub fn estimate_registers(&self, machine: &Machine) -> Result<u32, Error> {
        let members = self.functions(machine);
        let cap = members.last().and_then(|kernel| machine.info.function(kernel.name())?.bounds.registers);
        Ok(demote::estimate_registers(&members)?.min(cap.unwrap_or(u32::MAX)))
    }

    /// Puts the rewritten members into the module.
    pub fn adopt(
        &self,
        machine: &mut Machine,
        calls: &CallGraph,
        rewritten: Vec<Option<Function>>,
        threads: u32,
    ) -> Result<(), Error> {
        let mut affected = BTreeSet::new();
        for (&member, function) in self.members.iter().zip(&rewritten) {
            if function.is_some() || !calls.nodes[member].callees.is_disjoint(&affected) {
                affected.insert(member);
            }
        }
        let copies = self.name_copies(machine, calls, &affected, threads);
        let mut copied = Vec::new();
        for (&member, function) in self.members.iter().zip(rewritten).filter(|(member, _)| affected.contains(member)) {
            let mut function = function.unwrap_or_else(|| machine.module.functions[member].clone());
            for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
                if let Some(copy) = nvptx::callee(instr).and_then(|callee| copies.get(&*callee.name()?)) {
                    *instr = instr.with_operands(|operand| {
                        (operand.kind() == OperandKind::Global).then(|| format!("@{}", spell(copy)))
                    });
                }
            }
            match copies.get(function.name()) {
                Some(copy) => copied.push((function, copy)),
                None => machine.module.functions[member] = function,
            }
        }
        // Each copy goes in front of the one before, and callees must end up first.
        copied.into_iter().rev().try_for_each(|(function, copy)| add_copy(machine, function, copy))
    }

    /// A name for each affected callee that is not the kernel's alone.
    fn name_copies(
        &self,
        machine: &Machine,
        calls: &CallGraph,
        affected: &BTreeSet<usize>,
        threads: u32,
    ) -> BTreeMap<String, String> {
        let name = |function: usize| machine.module.functions[function].name();
        let Some((&kernel, callees)) = self.members.split_last() else { return BTreeMap::new() };
        let mut exclusive = BTreeSet::from([kernel]);
        let mut copies = BTreeMap::new();
        for &callee in callees.iter().rev().filter(|callee| affected.contains(callee)) {
            let mut callers = (0..calls.nodes.len()).filter(|&caller| calls.nodes[caller].callees.contains(&callee));
            let is_local = machine.info.function(name(callee)).is_some_and(|info| !info.visible);
            if is_local && callers.all(|caller| exclusive.contains(&caller)) {
                exclusive.insert(callee);
                continue;
            }
            // A linker may merge weak copies of one name, so the name says all that the copy assumes.
            let mut copy = format!("{}_regroom_{threads}_{}", name(callee), name(kernel));
            while machine.info.names.contains(&copy) {
                copy.push('_');
            }
            copies.insert(name(callee).to_owned(), copy);
        }
        copies
    }
}

fn add_copy(machine: &mut Machine, mut function: Function, copy: &str) -> Result<(), Error> {
    let original = function.name().to_owned();
    let parameters = format!("{original}_param_");
    // llc numbers functions as it reads their MIR, and a stack frame's symbol has that number in it.
    let number = machine.module.functions.len();
    for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
        let names_frame = nvptx::sets_up_frame(instr);
        *instr = instr.with_operands(|operand| match operand.kind() {
            OperandKind::Immediate if names_frame => Some(number.to_string()),
            OperandKind::Symbol => {
                let name = operand.name()?;
                let renamed = name.strip_prefix(&parameters).map(|index| format!("{copy}_param_{index}"));
                let renamed =
                    renamed.or_else(|| (*name == format!("{original}_vararg")).then(|| format!("{copy}_vararg")));
                renamed.map(|name| format!("&{}", spell(&name)))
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
