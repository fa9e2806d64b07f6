//! Adds accesses to a module that stand for ptxas's spills, so that the simulator charges for them.
//!
//! They store zeros to memory of their own, and load into registers of their own, so they change no result. What ties
//! them to the kernel's instructions is a [`WAITS_FOR`].

use std::collections::BTreeMap;

use crate::ptx::instruction::Instruction;
use crate::ptx::program::{Item, Program, Statement, Words};

/// A directive of regroom's own: the next instruction cannot start before the registers after it have their values.
pub(super) const WAITS_FOR: &str = ".waits_for";

const LOCAL_SLOTS: &str = "__regroom_spills";

/// Instructions are named by their number in their function's body, from 0.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    /// It comes just before this instruction.
    pub before: usize,
    /// It has that instruction's guard.
    pub is_guarded: bool,
    pub is_shared: bool,
    pub bytes: u32,
    /// Its offset among the spills in local memory.
    pub slot: u32,
    pub kind: AccessKind,
}

#[derive(Clone, Debug)]
pub(crate) enum AccessKind {
    /// It waits for the registers in `value`.
    Store { value: Vec<String> },
    /// The instruction `reader` waits for it.
    Load { reader: Option<usize> },
}

impl Program {
    /// `accesses` has a list for each function, by its name. Those before one instruction keep their order.
    pub fn add_spills(&mut self, accesses: &BTreeMap<String, Vec<Access>>) {
        for (index, item) in self.items.iter_mut().enumerate() {
            if let Item::Function(function) = item
                && let Some(accesses) = function.header.name().and_then(|name| accesses.get(name))
            {
                // The simulator's shared arrays all belong to the module, so each function needs a name of its own.
                let shared = format!("__regroom_shared_spills_{index}");
                function.body = with_accesses(std::mem::take(&mut function.body), accesses, &shared);
            }
        }
    }
}

fn with_accesses(body: Vec<Statement>, accesses: &[Access], shared: &str) -> Vec<Statement> {
    let mut before: BTreeMap<usize, Vec<(&Access, Vec<Instruction>)>> = BTreeMap::new();
    let mut awaited: BTreeMap<usize, Vec<String>> = BTreeMap::new();
    let mut loads = 0;
    for access in accesses {
        let mut instructions = Vec::new();
        for (bits, address) in parts(access, shared) {
            let space = if access.is_shared { "shared" } else { "local" };
            let AccessKind::Load { reader } = access.kind else {
                instructions.push(Instruction::unguarded(&format!("st.{space}.b{bits}"), &[&address, "0"]));
                continue;
            };
            let register = format!("%reloaded{bits}_{loads}");
            loads += 1;
            instructions.push(Instruction::unguarded(&format!("ld.{space}.b{bits}"), &[&register, &address]));
            if let Some(reader) = reader {
                awaited.entry(reader).or_default().push(register);
            }
        }
        before.entry(access.before).or_default().push((access, instructions));
    }

    let mut added = declarations(accesses, loads, shared);
    let mut number = 0;
    for statement in body {
        if let Statement::Instruction(own) = &statement {
            for (access, instructions) in before.remove(&number).unwrap_or_default() {
                if let AccessKind::Store { value } = &access.kind {
                    added.extend(wait_for(value));
                }
                let guard = if access.is_guarded { own.guard.as_str() } else { "" };
                let guarded = |instruction| Statement::Instruction(Instruction { guard: guard.into(), ..instruction });
                added.extend(instructions.into_iter().map(guarded));
            }
            added.extend(awaited.get(&number).and_then(|registers| wait_for(registers)));
            number += 1;
        }
        added.push(statement);
    }
    added
}

/// Returns the bits and the address of each instruction that an access takes.
///
/// The simulator times a vector as one of its lanes, so 16 bytes take two instructions. ptxas gives a warp's spills in
/// shared memory a bank each, and one address for all threads is as free of conflicts as that.
fn parts(access: &Access, shared: &str) -> Vec<(u32, String)> {
    if access.is_shared {
        return vec![(32, format!("[{shared}]")); access.bytes.div_ceil(4) as usize];
    }
    let bits = if access.bytes < 8 { 32 } else { 64 };
    let start = access.slot / 4 * 4;
    (start..start + access.bytes).step_by(8).map(|offset| (bits, format!("[{LOCAL_SLOTS}+{offset}]"))).collect()
}

fn declarations(accesses: &[Access], loads: usize, shared: &str) -> Vec<Statement> {
    let array =
        |space, name, bytes: u32| Words::new(&[space, ".align", "16", ".b8", name, "[", &bytes.to_string(), "]"]);
    let mut all = Vec::new();
    for bits in [32, 64] {
        let count = (loads + 1).to_string();
        all.push(Words::new(&[".reg", &format!(".b{bits}"), &format!("%reloaded{bits}_"), "<", &count, ">"]));
    }
    let ends = accesses.iter().filter(|access| !access.is_shared).map(|access| access.slot + access.bytes);
    all.extend(ends.max().map(|bytes| array(".local", LOCAL_SLOTS, bytes.next_multiple_of(16))));
    if accesses.iter().any(|access| access.is_shared) {
        all.push(array(".shared", shared, 16));
    }
    all.into_iter().map(Statement::Declaration).collect()
}

fn wait_for(registers: &[String]) -> Option<Statement> {
    let words = [&[WAITS_FOR.to_owned()], registers].concat();
    (!registers.is_empty()).then_some(Statement::Declaration(Words(words)))
}
