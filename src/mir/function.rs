//! A machine function and its blocks.

use std::fmt;

use arcstr::Substr;
use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::ids::{BlockId, InstrId, VReg};
use super::instr::Instr;

/// A basic block.
#[derive(Clone, Debug)]
pub struct Block {
    /// The label, `successors:` and `liveins:`, with the blank lines before them.
    pub(super) head: Substr,
    pub(super) number: u32,
    pub(super) successors: Option<Vec<u32>>,
    pub(crate) instrs: Vec<Instr>,
}

impl Block {
    /// Returns the number in its label: 3 for `bb.3`.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Returns its instructions, debug instructions included.
    pub fn instrs(&self) -> &[Instr] {
        &self.instrs
    }

    /// Returns the physical registers on its `liveins:` lines, each with its lane mask if it has one.
    pub(crate) fn live_ins(&self) -> impl Iterator<Item = &str> {
        let lists = self.head.lines().filter_map(|line| line.trim().strip_prefix("liveins:"));
        lists.flat_map(|list| list.split(',')).map(str::trim)
    }

    /// Returns the block numbers on its `successors:` line, or `None` if the line is left out.
    pub(crate) fn listed_successors(&self) -> Option<&[u32]> {
        self.successors.as_deref()
    }
}

/// A machine function. It displays as its MIR document.
#[derive(Clone, Debug)]
pub struct Function {
    pub(super) name: String,
    /// The YAML above the body.
    pub(super) header: Substr,
    pub(crate) blocks: IndexVec<BlockId, Block>,
    /// The text below the last block.
    pub(super) footer: Substr,
    pub(super) block_by_number: FxHashMap<u32, BlockId>,
    pub(crate) class_names: Vec<Box<str>>,
    /// The class of each register, as an index into `class_names`. It is `None` for a number that no register has.
    pub(crate) classes: IndexVec<VReg, Option<u16>>,
}

impl Function {
    /// Returns its name, unquoted.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns its blocks in layout order. The first is the entry.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = (BlockId, &Block)> + ExactSizeIterator {
        self.blocks.iter().enumerate().map(|(index, block)| (BlockId::new(index), block))
    }

    /// Returns the block with this id.
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id]
    }

    /// Returns every instruction in layout order.
    pub fn instrs(&self) -> impl Iterator<Item = (InstrId, &Instr)> {
        self.blocks().flat_map(|(block, contents)| {
            contents.instrs.iter().enumerate().map(move |(index, instr)| (InstrId { block, index }, instr))
        })
    }

    /// Returns a register's class as MIR spells it: `b32` with llc 22, `int32regs` with llc 19.
    pub fn class_name(&self, register: VReg) -> Option<&str> {
        let class = self.classes.get(register).copied().flatten()?;
        Some(&self.class_names[usize::from(class)])
    }

    /// Returns every instruction but those for debugging.
    pub(crate) fn code(&self) -> impl Iterator<Item = (InstrId, &Instr)> {
        self.instrs().filter(|(_, instr)| !instr.is_debug())
    }

    fn instrs_mut(&mut self) -> impl Iterator<Item = &mut Instr> {
        self.blocks.iter_mut().flat_map(|block| &mut block.instrs)
    }

    pub(crate) fn instr(&self, id: InstrId) -> &Instr {
        &self.blocks[id.block].instrs[id.index]
    }

    /// Returns one more than the highest register number.
    pub(crate) fn register_bound(&self) -> usize {
        self.classes.len()
    }

    /// Removes the marks `killed` and `dead`. An edit can make them false, and llc's verifier rejects a false one.
    pub(crate) fn clear_last_use_marks(&mut self) {
        for instr in self.instrs_mut() {
            if instr.text().contains("killed ") || instr.text().contains("dead ") {
                *instr = instr.without_last_use_marks();
            }
        }
    }

    /// Returns the block with this number in its label. The parser has checked every block number in the function.
    pub(crate) fn block_numbered(&self, number: u32) -> BlockId {
        self.block_by_number[&number]
    }

    pub(crate) fn add_register(&mut self, class: &str) -> VReg {
        let class = self.intern_class(class);
        self.classes.push(Some(class))
    }

    /// Returns the index of `class` in `class_names`, where it is added if it is new.
    pub(super) fn intern_class(&mut self, class: &str) -> u16 {
        if let Some(index) = self.class_names.iter().position(|name| **name == *class) {
            return index as u16;
        }
        self.class_names.push(class.into());
        (self.class_names.len() - 1) as u16
    }

    /// Makes the present instructions the originals that later edits are traced back to.
    pub(crate) fn reset_origins(&mut self) {
        for (position, instr) in self.instrs_mut().enumerate() {
            instr.origin = Some(position as u32);
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.header)?;
        for block in &self.blocks {
            f.write_str(&block.head)?;
            for instr in &block.instrs {
                f.write_str(&instr.source)?;
            }
        }
        f.write_str(&self.footer)
    }
}
