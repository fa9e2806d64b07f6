//! Finds where each instruction of a function may lead, and the loops that it is in.
//!
//! This is the flow of a whole wave. Lanes that part ways only change `exec`, and the wave then runs both sides.

use std::ops::Range;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::instruction::Instruction;
use crate::Error;
use crate::analysis::Loops;
use crate::code::{BlockId, Cfg};

/// Instructions are named by their index.
pub(crate) struct Flow {
    pub blocks: IndexVec<BlockId, Range<usize>>,
    pub cfg: Cfg,
    block_of: Vec<BlockId>,
}

impl Flow {
    /// It fails if the code is empty, or has a branch to anything but one of its labels.
    pub fn new(code: &[Instruction<'_>]) -> Result<Self, Error> {
        if code.is_empty() {
            return Err(Error::input("it has no code"));
        }
        let mut labelled = FxHashMap::default();
        for (index, instruction) in code.iter().enumerate() {
            labelled.extend(instruction.labels.iter().map(|&label| (label, index)));
        }

        let mut targets = vec![None; code.len()];
        let mut starts_block = vec![false; code.len() + 1];
        for (index, instruction) in code.iter().enumerate() {
            if let Some(label) = target(code, index) {
                match labelled.get(label) {
                    Some(&target) => (targets[index], starts_block[target]) = (Some(target), true),
                    // llc leaves a block that cannot be reached empty, and its label may then follow all the code.
                    None if label.starts_with(".LBB") => {}
                    None => {
                        return Err(Error::input(format!("it branches to `{label}`, which is not one of its labels")));
                    }
                }
            }
            starts_block[index + 1] |= targets[index].is_some() || !goes_on(instruction);
        }

        let mut blocks: IndexVec<BlockId, Range<usize>> = IndexVec::new();
        let mut block_of = Vec::with_capacity(code.len());
        for (index, &is_start) in starts_block[..code.len()].iter().enumerate() {
            if index == 0 || is_start {
                blocks.push(index..index);
            }
            let block = blocks.last_idx();
            blocks[block].end += 1;
            block_of.push(block);
        }
        let successors = |block: &Range<usize>| {
            let next = block_of.get(block.end).filter(|_| goes_on(&code[block.end - 1]));
            next.copied().into_iter().chain(targets[block.end - 1].map(|target| block_of[target])).collect()
        };
        Ok(Self { cfg: Cfg::new(blocks.iter().map(successors).collect()), blocks, block_of })
    }

    /// Returns how many loops each instruction is in.
    pub fn loop_depths(&self) -> Result<Vec<u32>, Error> {
        let loops = Loops::of_graph(&self.cfg)?;
        Ok(self.block_of.iter().map(|&block| loops.depth(block)).collect())
    }

    /// Returns the instructions of the block that the one at `index` is in.
    pub fn block_around(&self, index: usize) -> Range<usize> {
        self.blocks[self.block_of[index]].clone()
    }

    pub fn after(&self, index: usize) -> Vec<usize> {
        let block = self.block_of[index];
        if index + 1 < self.blocks[block].end {
            return vec![index + 1];
        }
        self.cfg.successors[block].iter().map(|&next| self.blocks[next].start).collect()
    }

    pub fn before(&self, index: usize) -> Vec<usize> {
        let block = self.block_of[index];
        if index > self.blocks[block].start {
            return vec![index - 1];
        }
        self.cfg.predecessors[block].iter().map(|&earlier| self.blocks[earlier].end - 1).collect()
    }
}

fn goes_on(instruction: &Instruction<'_>) -> bool {
    !matches!(instruction.mnemonic, "s_branch" | "s_endpgm" | "s_setpc_b64" | "s_set_pc_i64")
}

/// Returns the label that the instruction at `index` may branch to.
fn target<'a>(code: &[Instruction<'a>], index: usize) -> Option<&'a str> {
    let instruction = &code[index];
    if instruction.mnemonic == "s_branch" || instruction.mnemonic.starts_with("s_cbranch") {
        return Some(instruction.arguments);
    }
    if instruction.mnemonic != "s_setpc_b64" {
        return None;
    }
    // A far branch adds the distance between two labels to the program counter. Any other such jump leaves the function.
    let addition = code[..index]
        .iter()
        .rev()
        .find(|earlier| !earlier.mnemonic.starts_with("s_wait") && earlier.mnemonic != "s_delay_alu")?;
    let (label, _) = addition.arguments.split_once('(')?.1.split_once("-.Lpost_getpc")?;
    Some(label)
}
