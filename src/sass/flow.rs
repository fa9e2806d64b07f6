//! This file follows control and data through one function's machine code: its loops, and where each value was made.

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::control::Control;
use super::cubin::Function;
use super::disassembly::Instruction;
use super::encoding::LocalAccess;
use super::live::{self, Live};
use crate::Error;
use crate::analysis::{Loops, RegisterSet};
use crate::code::{BlockId, Cfg};

/// A value is followed through at most this many copies, spills and reloads.
const MOST_COPIES: usize = 256;

/// Instructions are named by their index.
pub(crate) struct Flow<'a> {
    pub code: &'a [Instruction],
    control: Control,
    live: Live,
    /// A call leads both into a callee that shares the section and to the next instruction. A return leads nowhere.
    cfg: Cfg,
    loops: Loops,
    /// The instructions that write each place, in order.
    writers: FxHashMap<Storage, Vec<usize>>,
    /// What a copy, a spill or a reload puts into a place.
    copied_from: FxHashMap<(usize, Storage), Storage>,
}

/// A place holds 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Storage {
    Register(u8),
    /// A spill slot, by its offset in the frame.
    Slot(i64),
}

impl<'a> Flow<'a> {
    /// `code` must not be empty. The error says which instruction is not understood.
    pub fn new(code: &'a [Instruction], function: &Function, architecture: u32) -> Result<Self, Error> {
        let unknown = |what: &str, instruction: &Instruction| {
            Error::input(format!("regroom does not know {what} `{}` on sm_{architecture}", instruction.mnemonic()))
        };
        let control = Control::new(code).map_err(|jump| unknown("the targets of", jump))?;
        let accesses = live::accesses(code, architecture).map_err(|found| unknown("the registers of", found))?;
        let live = Live::new(code, &accesses, &control, function.is_kernel);

        let mut successors: IndexVec<BlockId, Vec<BlockId>> =
            control.blocks.iter().map(|block| block.successors.iter().map(|&(next, _)| next).collect()).collect();
        for (procedure, call) in control.procedures.iter().zip(&live.callers) {
            if let &Some(call) = call {
                successors[control.block_of[call]].push(control.block_of[procedure.start]);
            }
        }
        let cfg = Cfg::new(successors);
        let loops = Loops::of_graph(&cfg)?;
        let mut flow =
            Self { code, control, live, cfg, loops, writers: FxHashMap::default(), copied_from: FxHashMap::default() };
        let accesses = &function.local_accesses;
        for (index, instruction) in code.iter().enumerate() {
            let access = accesses.binary_search_by_key(&instruction.offset, |access| access.offset);
            flow.record(index, access.ok().map(|found| accesses[found]).filter(|access| access.is_spill));
        }
        Ok(flow)
    }

    /// Returns the registers that hold a value before the instruction at `index`.
    pub fn held(&self, index: usize) -> RegisterSet {
        self.live.held[index]
    }

    /// Returns those together with the registers that it writes, which is how nvdisasm counts too.
    pub fn in_use(&self, index: usize) -> RegisterSet {
        self.live.held[index] | self.live.written[index]
    }

    /// Returns `index`, or else the call that it runs for, if it is in one of ptxas's own subroutines.
    ///
    /// Those have no source, and the line table gives them whichever line came last.
    pub fn in_source(&self, mut index: usize) -> usize {
        loop {
            let procedure = self.control.procedure_of(index);
            let labels = &self.code[self.control.procedures[procedure].start].labels;
            match self.live.callers[procedure] {
                Some(call) if labels.iter().any(|label| label.starts_with("$__internal_")) => index = call,
                _ => return index,
            }
        }
    }

    pub fn loop_depth(&self, index: usize) -> u32 {
        self.loops.depth(self.control.block_of[index])
    }

    /// Returns the first instruction of the innermost loop around the one at `index`.
    pub fn loop_header(&self, index: usize) -> Option<usize> {
        let header = self.loops.around(self.control.block_of[index])?.blocks[0];
        Some(self.control.blocks[header].instructions.start)
    }

    /// Returns the instruction that made the value which `register` holds before the one at `index`.
    pub fn maker_of_register(&self, index: usize, register: u8) -> Option<usize> {
        self.maker(index, Storage::Register(register))
    }

    /// Returns the instruction that made each word which the spill or the reload at `index` moves.
    pub fn makers_of_spilled(&self, index: usize, access: LocalAccess) -> Vec<Option<usize>> {
        let moves = spill_moves(&self.code[index], access);
        moves.into_iter().map(|(_, source)| self.maker(index, source)).collect()
    }

    fn record(&mut self, index: usize, spill: Option<LocalAccess>) {
        let instruction = &self.code[index];
        for register in self.live.written[index].iter_ones() {
            self.writers.entry(Storage::Register(register as u8)).or_default().push(index);
        }
        let moves = match spill {
            Some(access) => spill_moves(instruction, access),
            None => register_copy(instruction).into_iter().collect(),
        };
        for (destination, source) in moves {
            if matches!(destination, Storage::Slot(_)) {
                self.writers.entry(destination).or_default().push(index);
            }
            self.copied_from.insert((index, destination), source);
        }
    }

    /// Of several makers this returns the one in the deepest loop, which for a sum is its update and not its start.
    fn maker(&self, index: usize, place: Storage) -> Option<usize> {
        let mut makers = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = vec![(index, place)];
        while let Some((reader, place)) = pending.pop() {
            for writer in self.reaching_writers(reader, place) {
                match self.copied_from.get(&(writer, place)) {
                    None => makers.push(writer),
                    Some(&source) if seen.len() < MOST_COPIES && seen.insert((writer, source)) => {
                        pending.push((writer, source));
                    }
                    Some(_) => {}
                }
            }
        }
        makers.into_iter().max_by_key(|&maker| (self.loop_depth(self.in_source(maker)), maker))
    }

    /// Returns the instructions whose write to `place` may be the last before the one at `reader`.
    fn reaching_writers(&self, reader: usize, place: Storage) -> Vec<usize> {
        let Some(writers) = self.writers.get(&place) else { return Vec::new() };
        let mut reaching = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = vec![(self.control.block_of[reader], reader)];
        'blocks: while let Some((block, end)) = pending.pop() {
            let start = self.control.blocks[block].instructions.start;
            let earlier = &writers[..writers.partition_point(|&writer| writer < end)];
            for &writer in earlier.iter().rev().take_while(|&&writer| writer >= start) {
                reaching.push(writer);
                // A guarded write ends the search too if no older value lives through it.
                let is_first =
                    matches!(place, Storage::Register(register) if !self.held(writer)[usize::from(register)]);
                if self.code[writer].guard.is_none() || is_first {
                    continue 'blocks;
                }
            }
            for &predecessor in &self.cfg.predecessors[block] {
                // A callee starts before its call has written the results. It has a frame of its own, too.
                let end = self.control.blocks[predecessor].instructions.end;
                let is_call = self.control.procedure_of(end - 1) != self.control.procedure_of(start);
                if !(is_call && matches!(place, Storage::Slot(_))) && seen.insert(predecessor) {
                    pending.push((predecessor, end - usize::from(is_call)));
                }
            }
        }
        reaching
    }
}

fn register_number(operand: &str) -> Option<u8> {
    operand.strip_prefix('R')?.trim_end_matches(".reuse").parse().ok()
}

/// Returns the destination and the source of a plain copy, which ptxas may spell as a multiplication of zeros.
fn register_copy(instruction: &Instruction) -> Option<(Storage, Storage)> {
    if !matches!(instruction.mnemonic(), "MOV" | "IMAD.MOV" | "IMAD.MOV.U32") {
        return None;
    }
    let ([destination, source] | [destination, "RZ", "RZ", source]) = instruction.operands()[..] else { return None };
    Some((Storage::Register(register_number(destination)?), Storage::Register(register_number(source)?)))
}

/// Returns the destination and the source of each word in `STL.64 [R1+0x8], R4` or `LDL.64 R4, [R1+0x8]`.
fn spill_moves(instruction: &Instruction, access: LocalAccess) -> Vec<(Storage, Storage)> {
    let [first, second] = instruction.operands()[..] else { return Vec::new() };
    let (address, register) = if access.is_store { (first, second) } else { (second, first) };
    let offset = match address.trim_end_matches(']').rsplit_once("0x") {
        Some((base, digits)) if base.ends_with('-') => -i64::from_str_radix(digits, 16).unwrap_or(0),
        Some((_, digits)) => i64::from_str_radix(digits, 16).unwrap_or(0),
        None => 0,
    };
    // RZ, which reads as zero, has the last number.
    let register = register_number(register).unwrap_or(u8::MAX);

    let mut moves = Vec::new();
    for word in 0..access.bytes.div_ceil(4) as u8 {
        let slot = Storage::Slot(offset.saturating_add(4 * i64::from(word)));
        let register = Storage::Register(register.saturating_add(word));
        moves.push(if access.is_store { (slot, register) } else { (register, slot) });
    }
    moves
}
