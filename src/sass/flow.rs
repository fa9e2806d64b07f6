//! This file follows control and data through one function's machine code: its loops, and where each value was made.

use std::ops::Range;

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::disassembly::Instruction;
use super::encoding::LocalAccess;
use crate::Error;
use crate::analysis::Loops;
use crate::code::{BlockId, Cfg};

/// A value is followed through at most this many copies, spills and reloads.
const MOST_COPIES: usize = 256;

/// Instructions are named by their index.
pub(crate) struct Flow<'a> {
    code: &'a [Instruction],
    blocks: IndexVec<BlockId, Range<usize>>,
    block_of: Vec<BlockId>,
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
    /// `code` must not be empty.
    pub fn new(code: &'a [Instruction], accesses: &[LocalAccess]) -> Result<Self, Error> {
        let mut blocks: IndexVec<BlockId, Range<usize>> = IndexVec::new();
        let mut block_of = Vec::with_capacity(code.len());
        for (index, instruction) in code.iter().enumerate() {
            if index == 0 || !instruction.labels.is_empty() || is_transfer(&code[index - 1]) {
                blocks.push(index..index);
            }
            let block = blocks.last_idx();
            blocks[block].end += 1;
            block_of.push(block);
        }

        let cfg = control_flow(code, &blocks);
        let loops = Loops::of_graph(&cfg)?;
        let mut flow = Self {
            code,
            blocks,
            block_of,
            cfg,
            loops,
            writers: FxHashMap::default(),
            copied_from: FxHashMap::default(),
        };
        for (index, instruction) in code.iter().enumerate() {
            let access = accesses.binary_search_by_key(&instruction.offset, |access| access.offset);
            flow.record(index, access.ok().map(|found| accesses[found]).filter(|access| access.is_spill));
        }
        Ok(flow)
    }

    pub fn loop_depth(&self, index: usize) -> u32 {
        self.loops.depth(self.block_of[index])
    }

    /// Returns the first instruction of the innermost loop around the one at `index`.
    pub fn loop_header(&self, index: usize) -> Option<usize> {
        Some(self.blocks[self.loops.around(self.block_of[index])?.blocks[0]].start)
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
        for register in instruction.written.iter_ones() {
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
        makers.into_iter().max_by_key(|&maker| (self.loop_depth(maker), maker))
    }

    /// Returns the instructions whose write to `place` may be the last before the one at `reader`.
    fn reaching_writers(&self, reader: usize, place: Storage) -> Vec<usize> {
        let Some(writers) = self.writers.get(&place) else { return Vec::new() };
        let mut reaching = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = vec![(self.block_of[reader], reader)];
        'blocks: while let Some((block, end)) = pending.pop() {
            let earlier = &writers[..writers.partition_point(|&writer| writer < end)];
            for &writer in earlier.iter().rev().take_while(|&&writer| writer >= self.blocks[block].start) {
                reaching.push(writer);
                // A guarded write ends the search too if nvdisasm saw that no older value lives through it.
                let instruction = &self.code[writer];
                let is_first = matches!(place, Storage::Register(register) if !instruction.held[usize::from(register)]);
                if !instruction.is_guarded || is_first {
                    continue 'blocks;
                }
            }
            for &predecessor in &self.cfg.predecessors[block] {
                if seen.insert(predecessor) {
                    pending.push((predecessor, self.blocks[predecessor].end));
                }
            }
        }
        reaching
    }
}

fn is_transfer(instruction: &Instruction) -> bool {
    matches!(instruction.opcode(), "BRA" | "BRX" | "BRXU" | "JMP" | "JMX" | "JMXU" | "CALL" | "RET" | "EXIT" | "KILL")
}

/// A call leads both into a callee that shares the section and to the next instruction. A return leads nowhere.
fn control_flow(code: &[Instruction], blocks: &IndexVec<BlockId, Range<usize>>) -> Cfg {
    let mut labelled = FxHashMap::default();
    for (block, range) in blocks.iter_enumerated() {
        for label in &code[range.start].labels {
            labelled.insert(label.as_str(), block);
        }
    }

    let mut successors = IndexVec::new();
    for (block, range) in blocks.iter_enumerated() {
        let last = &code[range.end - 1];
        let mut targets: Vec<BlockId> = Vec::new();
        if is_transfer(last) && last.opcode() != "RET" {
            targets.extend(last.targets().into_iter().filter_map(|target| labelled.get(target)));
        }
        // A function that calls itself is no loop.
        if last.opcode() == "CALL" && !is_jump_spelled_as_call(last) {
            targets.retain(|&callee| callee > block);
        }
        if falls_through(last) && block < blocks.last_idx() {
            targets.push(BlockId::new(block.index() + 1));
        }
        successors.push(targets);
    }
    Cfg::new(successors)
}

fn is_jump_spelled_as_call(call: &Instruction) -> bool {
    call.targets().first().is_some_and(|target| target.starts_with(".L"))
}

fn falls_through(instruction: &Instruction) -> bool {
    if instruction.is_guarded || !is_transfer(instruction) {
        return true;
    }
    match instruction.opcode() {
        "CALL" => !is_jump_spelled_as_call(instruction),
        // A branch may have its condition as an operand, or be taken only where the warp diverges.
        "BRA" => instruction.operands().len() > 1 || instruction.mnemonic().contains(".DIV"),
        "EXIT" => !instruction.operands()[0].is_empty(),
        _ => false,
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
