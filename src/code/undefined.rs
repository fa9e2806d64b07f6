//! Marks where a register that nothing has written yet starts to matter.
//!
//! PTX has no instruction for an undefined value. A register that is set on one path only, or under a guard, is simply
//! read, and would seem live all the way up from the function's entry, where it takes no room. So an [`Op::Undefine`]
//! goes at each last point that no write can reach: before a read, or before a join with a path that has a write.

use index_vec::{IndexVec, index_vec};
use smallvec::{SmallVec, smallvec};

use super::function::Code;
use super::instr::{Instr, Op};
use crate::mir::{BlockId, InstrId, VReg};

/// Liveness refuses a function that takes more steps than this, so there is no use in going on.
const MOST_STEPS: usize = 100_000_000;

/// What a block does with a register.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Writes,
    /// The instruction with this index is the first to read the value with which the block was entered.
    Reads(usize),
}

/// For each block, the register for which each statement was last found to hold.
#[derive(Clone, Copy, Default)]
struct Marks {
    is_written: Option<VReg>,
    is_live_in: Option<VReg>,
    may_have_value: Option<VReg>,
    is_read: Option<VReg>,
}

/// `parameters` are the registers that have values on entry.
pub(crate) fn mark_undefined(code: &mut Code, parameters: &[VReg]) {
    let mut marks: IndexVec<BlockId, Marks> = index_vec![Marks::default(); code.blocks.len()];
    let mut places = Vec::new();
    let mut live = Vec::new();
    let mut steps = 0;
    for roles in roles(code).chunk_by(|one, other| one.0 == other.0) {
        let register = roles[0].0;
        find_live_blocks(code, roles, &mut marks, &mut live);
        if marks[Code::ENTRY].is_live_in == Some(register) && !parameters.contains(&register) {
            spread_values(code, roles, &mut marks);
            add_places(code, roles, &marks, &live, &mut places);
        }
        steps += live.len();
        if steps > MOST_STEPS {
            return;
        }
    }
    insert(code, places);
}

/// Returns what each block does with each register that crosses blocks, sorted by register.
fn roles(code: &Code) -> Vec<(VReg, Role, BlockId)> {
    let mut roles = Vec::new();
    let mut is_read_on_entry = code.register_set();
    let mut last_named_in: IndexVec<VReg, Option<BlockId>> = index_vec![None; code.register_bound()];
    for (at, instr) in code.placed_instrs() {
        for &register in &instr.uses {
            if last_named_in[register].replace(at.block) != Some(at.block) {
                is_read_on_entry.insert(register.index());
                roles.push((register, Role::Reads(at.index), at.block));
            }
        }
        for &register in &instr.defs {
            last_named_in[register] = Some(at.block);
            roles.push((register, Role::Writes, at.block));
        }
    }
    roles.retain(|(register, ..)| is_read_on_entry.contains(register.index()));
    roles.sort_unstable();
    roles
}

/// Fills `live` with the blocks on whose entry the register of `roles` is live.
fn find_live_blocks(
    code: &Code,
    roles: &[(VReg, Role, BlockId)],
    marks: &mut IndexVec<BlockId, Marks>,
    live: &mut Vec<BlockId>,
) {
    let register = Some(roles[0].0);
    live.clear();
    for &(_, role, block) in roles {
        if role == Role::Writes {
            marks[block].is_written = register;
        } else {
            marks[block].is_read = register;
            marks[block].is_live_in = register;
            live.push(block);
        }
    }

    let mut visited = 0;
    while let Some(&block) = live.get(visited) {
        visited += 1;
        for &predecessor in &code.cfg.predecessors[block] {
            let marks = &mut marks[predecessor];
            if marks.is_written != register && marks.is_live_in != register {
                marks.is_live_in = register;
                live.push(predecessor);
            }
        }
    }
}

/// Marks the blocks where the register is live on entry, and that some write reaches.
fn spread_values(code: &Code, roles: &[(VReg, Role, BlockId)], marks: &mut IndexVec<BlockId, Marks>) {
    let register = Some(roles[0].0);
    let writers = roles.iter().filter(|(_, role, _)| *role == Role::Writes);
    let mut pending: Vec<BlockId> = writers.map(|&(_, _, block)| block).collect();
    while let Some(block) = pending.pop() {
        for &successor in &code.cfg.successors[block] {
            let marks = &mut marks[successor];
            if marks.is_live_in == register && marks.may_have_value != register {
                marks.may_have_value = register;
                pending.push(successor);
            }
        }
    }
}

fn add_places(
    code: &Code,
    roles: &[(VReg, Role, BlockId)],
    marks: &IndexVec<BlockId, Marks>,
    live: &[BlockId],
    places: &mut Vec<(InstrId, VReg)>,
) {
    let register = roles[0].0;
    let may_have_value = |block: BlockId| marks[block].may_have_value == Some(register);
    for &(_, role, block) in roles {
        if let Role::Reads(index) = role
            && !may_have_value(block)
        {
            places.push((start_of_group(code, block, index), register));
        }
    }
    for &block in live {
        let only_passes_through = marks[block].is_read != Some(register) && !may_have_value(block);
        if only_passes_through && code.cfg.successors[block].iter().copied().any(may_have_value) {
            let index = code.blocks[block].instrs.iter().take_while(|instr| instr.op != Op::Branch).count();
            places.push((start_of_group(code, block, index), register));
        }
    }
}

/// Goes back from an instruction to where another may be put.
fn start_of_group(code: &Code, block: BlockId, index: usize) -> InstrId {
    let tied = code.blocks[block].instrs[..index].iter().rev().take_while(|instr| instr.holds_next).count();
    InstrId { block, index: index - tied }
}

fn insert(code: &mut Code, mut places: Vec<(InstrId, VReg)>) {
    places.sort_unstable();
    for places in places.chunk_by(|one, other| one.0.block == other.0.block) {
        let block = places[0].0.block;
        let mut originals = std::mem::take(&mut code.blocks[block].instrs).into_iter();
        let mut instrs = Vec::with_capacity(originals.len() + places.len());
        let mut taken = 0;
        for &(at, register) in places {
            instrs.extend(originals.by_ref().take(at.index - taken));
            taken = at.index;
            let text = format!("// {} has no value yet", code.register_name(register));
            instrs
                .push(Instr { op: Op::Undefine, ..Instr::new(at, text.into(), smallvec![register], SmallVec::new()) });
        }
        instrs.extend(originals);

        for (index, instr) in instrs.iter_mut().enumerate() {
            instr.id = InstrId { block, index };
        }
        code.blocks[block].instrs = instrs;
    }
}
