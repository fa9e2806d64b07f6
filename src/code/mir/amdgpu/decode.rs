//! Decodes an AMDGPU function into instructions that write and read parts.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};
use smallvec::SmallVec;

use super::split::Split;
use crate::Error;
use crate::code::cfg::Cfg;
use crate::code::function::{Block, Code};
use crate::code::instr::{IndexRole, Instr, Op};
use crate::code::memory::Term;
use crate::code::mir::generic::{self, is_one_of};
use crate::code::parts::{Parts, Whole};
use crate::mir::{self, BlockId, InstrId, Operand, OperandKind, VReg};
use crate::target::Target;

pub(in crate::code::mir) fn decode(function: &mir::Function) -> Result<Code, Error> {
    let whole_classes = generic::classes(function, Target::Amdgpu)?;
    let cfg = generic::cfg(function, stops_control);
    let split = Split::new(function)?;

    let mut drafts: IndexVec<BlockId, Vec<Draft>> = IndexVec::new();
    for (block, contents) in function.blocks() {
        let instrs = contents.instrs().iter().enumerate();
        drafts.push(instrs.map(|(index, instr)| draft(InstrId { block, index }, instr, function, &split)).collect());
    }

    let on_entry = split.written_on_entry();
    let written_on_exit = written_on_exit(&drafts, &cfg, &on_entry);
    let mut blocks = IndexVec::new();
    for (block, drafts) in drafts.into_iter_enumerated() {
        let written = written_before(block, &cfg, &on_entry, &written_on_exit);
        blocks.push(Block { number: function.block(block).number(), instrs: without_unwritten_reads(drafts, written) });
    }

    let class = |whole: Whole| match whole {
        Whole::Virtual(register) => whole_classes[register],
        Whole::File(class) => Some(class),
    };
    Ok(Code {
        name: function.name().to_owned(),
        blocks,
        cfg,
        classes: split.parts.iter().map(|part| class(part.whole)).collect(),
        named: FixedBitSet::new(),
        printed: FixedBitSet::new(),
        parts: Some(Parts { parts: split.parts, written_on_exit }),
        declared: None,
        confined: FixedBitSet::new(),
    })
}

fn stops_control(instr: &mir::Instr) -> bool {
    is_one_of(instr, &["S_BRANCH", "S_ENDPGM", "S_SETPC_B64", "SI_RETURN", "SI_TCRETURN"])
}

/// A call names its callee after the register that holds the address. An indirect one has 0 there.
pub(in crate::code::mir) fn callee(instr: &mir::Instr) -> Option<Operand<'_>> {
    if !is_one_of(instr, &["SI_CALL", "SI_TCRETURN"]) {
        return None;
    }
    instr.operands().find(|operand| !matches!(operand.kind(), OperandKind::Virtual(_) | OperandKind::Physical))
}

/// An instruction that may still read parts which nothing has written.
struct Draft {
    instr: Instr,
    /// The parts that it leaves without a value, as `undef %7.sub0 = ...` does to the other lanes of `%7`.
    undefined: Vec<Range<usize>>,
}

impl Draft {
    /// Moves the set of written parts from before the instruction to after it.
    fn write(&self, written: &mut FixedBitSet) {
        for parts in &self.undefined {
            if parts.start < written.len() {
                written.remove_range(parts.clone());
            }
        }
        for part in &self.instr.defs {
            if part.index() < written.len() {
                written.insert(part.index());
            }
        }
    }
}

fn draft(id: InstrId, source: &mir::Instr, function: &mir::Function, split: &Split<'_>) -> Draft {
    let callee = callee(source);
    let mut instr = generic::start(id, source, SmallVec::new(), SmallVec::new(), callee.is_some());
    let mut undefined = Vec::new();
    // A bundle's header only repeats the operands of the instructions that it holds.
    if source.opcode() == "BUNDLE" {
        return Draft { instr, undefined };
    }
    if source.is_debug() {
        let named = source.operands().filter_map(|operand| split.lanes(operand));
        instr.op = Op::Debug(named.flat_map(|(whole, lanes)| split.parts_of(whole, lanes)).collect());
        return Draft { instr, undefined };
    }

    let mut phi_inputs = Vec::new();
    for (position, operand) in source.operands().enumerate() {
        let Some((whole, lanes)) = split.lanes(operand) else { continue };
        let parts = split.parts_of(whole, lanes);
        if operand.is_def() && !only_surrounds_a_result(operand, source, split) {
            instr.defs.extend(parts.clone());
            if operand.is_early_clobber() {
                instr.details_mut().early_clobbers.extend(parts.clone());
            }
            if operand.is_undef() && matches!(whole, Whole::Virtual(_)) {
                undefined.extend(parts.take(1).map(|part| split.parts[part].siblings.clone()));
            }
        } else if !operand.is_def() && !operand.is_undef() {
            instr.uses.extend(parts.clone());
            // Each input of a PHI is followed by its block.
            if source.is_phi()
                && let Some(OperandKind::Block(number)) = source.operand(position + 1).map(Operand::kind)
            {
                phi_inputs.extend(parts.map(|part| (part, function.block_numbered(number))));
            }
        }
    }

    if let Some(callee) = callee {
        instr.op = generic::call(callee, |_| false);
    } else if source.is_phi() {
        instr.op = Op::Phi(phi_inputs.into());
    } else if source.opcode() == "COPY" && instr.defs.len() == 1 {
        instr.op = Op::Copy(instr.uses.first().map_or(Term::Unknown, |&input| Term::Register(input)));
    }
    if is_one_of(source, &["V_MAD_U64_U32", "V_MAD_I64_I32", "V_LSHLREV_B64"]) {
        instr.index_role = IndexRole::Widens;
    }
    Draft { instr, undefined }
}

/// An implicit definition of the tuple around a written register writes nothing more.
fn only_surrounds_a_result(operand: Operand<'_>, instr: &mir::Instr, split: &Split<'_>) -> bool {
    if !operand.is_implicit() {
        return false;
    }
    let Some((whole, lanes)) = split.lanes(operand) else { return false };
    let explicit = instr.operands().filter(|other| other.is_def() && !other.is_implicit());
    explicit.filter_map(|other| split.lanes(other)).any(|(other, inner)| other == whole && lanes.contains(&inner.start))
}

/// Finds the parts that some path to the end of each block has written.
fn written_on_exit(
    drafts: &IndexVec<BlockId, Vec<Draft>>,
    cfg: &Cfg,
    on_entry: &FixedBitSet,
) -> IndexVec<BlockId, FixedBitSet> {
    let mut on_exit = index_vec![FixedBitSet::with_capacity(on_entry.len()); drafts.len()];
    let mut changed = true;
    while changed {
        changed = false;
        for &block in &cfg.order {
            let mut written = written_before(block, cfg, on_entry, &on_exit);
            for draft in &drafts[block] {
                draft.write(&mut written);
            }
            changed |= written != on_exit[block];
            on_exit[block] = written;
        }
    }
    on_exit
}

fn written_before(
    block: BlockId,
    cfg: &Cfg,
    on_entry: &FixedBitSet,
    on_exit: &IndexVec<BlockId, FixedBitSet>,
) -> FixedBitSet {
    let mut written = on_entry.clone();
    if block != Code::ENTRY {
        written.clear();
    }
    for &predecessor in &cfg.predecessors[block] {
        written.union_with(&on_exit[predecessor]);
    }
    written
}

/// An instruction may name a whole tuple of which only some lanes were ever written. The others are not live.
fn without_unwritten_reads(drafts: Vec<Draft>, mut written: FixedBitSet) -> Vec<Instr> {
    let mut instrs = Vec::with_capacity(drafts.len());
    for mut draft in drafts {
        let has_value = |part: VReg| part.index() >= written.len() || written.contains(part.index());
        draft.instr.uses.retain(|part| has_value(*part));
        match &mut draft.instr.op {
            Op::Phi(inputs) => *inputs = inputs.iter().copied().filter(|&(part, _)| has_value(part)).collect(),
            Op::Copy(source) if draft.instr.uses.is_empty() => *source = Term::Unknown,
            _ => {}
        }
        draft.write(&mut written);
        instrs.push(draft.instr);
    }
    instrs
}
