//! Walks the old code and the new side by side.
//!
//! Each old instruction must come again, in order and under the same labels. Only an access to a spill slot may become
//! another, and then all accesses to each of its words must agree on a new place that no other word has.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::prologue::{M0, register};
use crate::gcn::{self, Counter, Flow, Function, Instruction, ScratchAccess, VectorRegisters};
use crate::lds::edits::{ADDED, OWN_LABEL, PROLOGUE};
use crate::lds::kernel::Kernel;
use crate::lds::plan::Slab;

/// Where a word of the old frame now is, by its first byte.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Home {
    Slab(u32),
    Scratch(u32),
}

/// What `m0` holds.
#[derive(Clone, Copy, PartialEq)]
enum InM0 {
    /// What the old code has put there.
    Own,
    /// The same, and this SGPR has a copy.
    Copied(usize),
    /// The wave's address, while this SGPR keeps the old value.
    Borrowed(usize),
    /// The wave's address, for good.
    Address,
}

/// An access to the slab: whether it stores, its register, and its offset.
pub(super) fn slab_access(instruction: &Instruction<'_>) -> Option<(bool, usize, u32)> {
    let verb = instruction
        .mnemonic
        .strip_prefix("ds_")?
        .strip_suffix("_addtid_b32")
        .filter(|_| instruction.comment == ADDED)?;
    let (name, offset) = instruction.arguments.split_once(" offset:")?;
    Some((matches!(verb, "write" | "store"), VectorRegisters::all_in(name).next()?.0.start, offset.parse().ok()?))
}

/// Returns the index of the new instruction that each old one has become, unless it is gone or goes to the slab.
///
/// `address` is the register in which the prologue leaves the wave's address.
pub(super) fn pair(
    old: &Kernel<'_>,
    new: &Function<'_>,
    flow: &Flow,
    slab: Slab,
    address: usize,
) -> Result<Vec<Option<usize>>, String> {
    check_m0(old, new, flow, address)?;
    let old_code = &old.function.code;
    let old_accesses: BTreeMap<usize, &ScratchAccess> =
        old.accesses.iter().map(|access| (access.index, access)).collect();
    let new_accesses = gcn::scratch_accesses(&new.code, flow, gcn::buffer_of_spills(old_code), old.wave_size);
    let new_accesses: BTreeMap<usize, &ScratchAccess> =
        new_accesses.iter().map(|access| (access.index, access)).collect();

    let mut homes = Vec::new();
    let mut successors = vec![None; old_code.len()];
    let mut rest: VecDeque<(usize, &Instruction<'_>)> = new.code.iter().enumerate().collect();
    let (mut old_labels, mut new_labels) = (Vec::new(), Vec::new());
    for (index, instruction) in old_code.iter().enumerate() {
        let differs = || format!("`{} {}` has not come through", instruction.mnemonic, instruction.arguments);
        let mut next = |labels: &mut Vec<String>| loop {
            let (position, own) = rest.pop_front()?;
            labels
                .extend(own.labels.iter().filter(|label| !label.starts_with(OWN_LABEL)).map(|&label| label.to_owned()));
            if slab_access(own).is_some() || ![ADDED, PROLOGUE].contains(&own.comment) {
                return Some((position, own));
            }
        };
        old_labels.extend(instruction.labels.iter().map(|&label| label.to_owned()));
        let (position, own) = next(&mut new_labels).ok_or_else(differs)?;
        if instruction.clause_length().is_some() && own.clause_length().is_none() {
            rest.push_front((position, own));
            new_labels.truncate(new_labels.len() - own.labels.len());
            continue;
        }

        let spill = old_accesses.get(&index).and_then(|&access| Some((access, access.start()?)));
        let spill = spill.filter(|(access, start)| old.frame.is_in_spill_slot(&(*start..start + access.bytes)));
        match spill {
            Some((access, start)) if slab_access(own).is_some() => {
                if start % 4 != 0 || access.bytes as usize != 4 * access.registers.0.len() {
                    return Err(differs());
                }
                for (word, register) in access.registers.0.clone().enumerate() {
                    let mut between = Vec::new();
                    let own = if word == 0 { Some(own) } else { next(&mut between).map(|(_, own)| own) };
                    match own.and_then(slab_access) {
                        Some((is_store, own, offset))
                            if (is_store, own) == (access.is_store, register) && between.is_empty() =>
                        {
                            homes.push((start + 4 * word as u32, Home::Slab(offset)));
                        }
                        _ => return Err(differs()),
                    }
                }
            }
            Some((access, start)) => {
                let new_start = new_accesses.get(&position).and_then(|access| access.start()).ok_or_else(differs)?;
                if !is_same_but_for(instruction, own, "offset:") || new_start % 4 != start % 4 {
                    return Err(differs());
                }
                for within in (0..start % 4 + access.bytes).step_by(4) {
                    homes.push((start / 4 * 4 + within, Home::Scratch(new_start / 4 * 4 + within)));
                }
            }
            None => {
                let is_same = (instruction.mnemonic, instruction.arguments) == (own.mnemonic, own.arguments);
                let are_waits = [instruction, own].iter().all(|one| one.wait(Counter::VectorMemory).is_some());
                let has_other_count = are_waits && is_same_but_for(instruction, own, "vmcnt(");
                if !is_same && !has_other_count {
                    return Err(differs());
                }
            }
        }
        if slab_access(own).is_none() {
            successors[index] = Some(position);
        }
        if std::mem::take(&mut old_labels) != std::mem::take(&mut new_labels) {
            return Err("a label has moved".into());
        }
    }
    if !rest.is_empty() {
        return Err("code follows the old end".into());
    }
    check_clauses(new)?;
    check_homes(old, new, slab, &homes)?;
    Ok(successors)
}

fn is_same_but_for(one: &Instruction<'_>, other: &Instruction<'_>, prefix: &str) -> bool {
    let words = |instruction: &Instruction<'_>| -> Vec<String> {
        instruction.arguments.split_whitespace().filter(|word| !word.starts_with(prefix)).map(str::to_owned).collect()
    };
    one.mnemonic == other.mnemonic && words(one) == words(other)
}

/// Follows `m0` through the added instructions, which may do nothing else but wait.
fn check_m0(old: &Kernel<'_>, new: &Function<'_>, flow: &Flow, address: usize) -> Result<(), String> {
    let spare = old.entry.first_unused_sgpr as usize..new.field("next_free_sgpr").unwrap_or(0) as usize;
    let usual = if address == M0 { InM0::Address } else { InM0::Own };
    let is_safe = if address == M0 { !old.shares_m0() } else { spare.contains(&address) };
    if !is_safe {
        return Err("the old code may overwrite the slab's address".into());
    }

    let start = new.start().unwrap_or(0);
    let prologue = start..start + new.code[start..].iter().take_while(|own| own.comment == PROLOGUE).count();
    let (mut state, mut is_fresh) = (usual, false);
    for (index, own) in new.code.iter().enumerate().filter(|(index, _)| !prologue.contains(index)) {
        let was_fresh = std::mem::take(&mut is_fresh);
        let is_added = [ADDED, PROLOGUE].contains(&own.comment);
        if (!is_added || flow.block_around(index).start == index) && (state != usual || was_fresh) {
            return Err("`m0` is not given back in time".into());
        }
        if !is_added || matches!(own.mnemonic, "s_nop" | "s_waitcnt") {
            continue;
        }
        if slab_access(own).is_some() {
            if index < start || was_fresh || !matches!(state, InM0::Address | InM0::Borrowed(_)) {
                return Err("`m0` is not ready for an access to the slab".into());
            }
            continue;
        }
        let registers: Option<Vec<usize>> = own.operands().map(register).collect();
        state = match (own.mnemonic, registers.as_deref(), state) {
            ("s_mov_b32", Some(&[copy, M0]), InM0::Own) if spare.contains(&copy) && copy != address => {
                InM0::Copied(copy)
            }
            ("s_mov_b32", Some(&[M0, from]), InM0::Copied(copy)) if from == address => InM0::Borrowed(copy),
            ("s_mov_b32", Some(&[M0, from]), InM0::Borrowed(copy)) if from == copy => InM0::Own,
            _ => return Err(format!("`{} {}` was added", own.mnemonic, own.arguments)),
        };
        is_fresh = own.arguments.starts_with("m0");
    }
    Ok(())
}

fn check_clauses(new: &Function<'_>) -> Result<(), String> {
    for (index, own) in new.code.iter().enumerate() {
        let mut members = new.code[index + 1..].iter().take(own.clause_length().unwrap_or(0));
        if members.any(|member| member.comment == ADDED) {
            return Err("an instruction was added to a clause".into());
        }
    }
    Ok(())
}

fn check_homes(old: &Kernel<'_>, new: &Function<'_>, slab: Slab, homes: &[(u32, Home)]) -> Result<(), String> {
    let homes = BTreeSet::from_iter(homes.iter().copied());
    let words: BTreeSet<u32> = homes.iter().map(|&(word, _)| word).collect();
    let places: BTreeSet<Home> = homes.iter().map(|&(_, home)| home).collect();
    if words.len() != homes.len() || places.len() != homes.len() {
        return Err("a spilled word has two places, or shares one".into());
    }

    let [old_bytes, new_bytes] =
        [old.function, new].map(|kernel| kernel.field("private_segment_fixed_size").unwrap_or(0));
    if new_bytes < old_bytes && (old.has_stack() || new_bytes < old.frame.variables_end) {
        return Err("scratch that is still in use was given up".into());
    }
    for (word, home) in homes {
        let is_inside = match home {
            Home::Slab(offset) => offset % slab.row_bytes() == 0 && offset < slab.bytes(),
            Home::Scratch(start) => {
                start + 4 <= new_bytes && (start == word || (old.frame.variables_end..word).contains(&start))
            }
        };
        if !is_inside {
            return Err("a spilled word lies where it must not".into());
        }
    }
    Ok(())
}
