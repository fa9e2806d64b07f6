//! A machine function and its blocks.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use index_vec::{IndexVec, index_vec};
use regex::Regex;

use super::quoting::{is_name_byte, quote};
use super::{Instr, Text};

macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            pub(crate) fn new(index: usize) -> Self {
                Self(index as u32)
            }

            /// Its number, from 0, for indexing tables of your own.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        #[doc(hidden)]
        impl index_vec::Idx for $name {
            fn from_usize(index: usize) -> Self {
                Self::new(index)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

index_type! {
    /// A virtual register: `%7` has index 7.
    VReg
}

index_type! {
    /// A block, by its position in the function. That need not be the number in its label.
    BlockId
}

impl fmt::Display for VReg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// An instruction, by its place in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstrId {
    /// Its block.
    pub block: BlockId,
    /// Its index in [`Block::instrs`].
    pub index: usize,
}

/// A basic block.
#[derive(Clone, Debug)]
pub struct Block {
    /// The label, `successors:` and `liveins:`, with the blank lines before them.
    pub(super) head: Text,
    pub(super) number: u32,
    pub(super) successors: Option<Vec<u32>>,
    pub(crate) instrs: Vec<Instr>,
}

impl Block {
    /// The number in its label: 3 for `bb.3`.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Its instructions, debug instructions included.
    pub fn instrs(&self) -> &[Instr] {
        &self.instrs
    }

    /// The physical registers on its `liveins:` lines, each with its lane mask if it has one.
    pub(crate) fn live_ins(&self) -> impl Iterator<Item = &str> {
        let lists = self.head.lines().filter_map(|line| line.trim().strip_prefix("liveins:"));
        lists.flat_map(|list| list.split(',')).map(str::trim)
    }

    /// The block numbers on its `successors:` line; `None` if the line is left out.
    pub(crate) fn listed_successors(&self) -> Option<&[u32]> {
        self.successors.as_deref()
    }
}

/// A machine function. It displays as its MIR document.
#[derive(Clone, Debug)]
pub struct Function {
    pub(super) name: String,
    /// The YAML above the body.
    pub(super) header: Text,
    pub(crate) blocks: IndexVec<BlockId, Block>,
    pub(super) footer: Text,
    pub(super) block_by_number: rustc_hash::FxHashMap<u32, BlockId>,
    pub(crate) class_names: Vec<Box<str>>,
    /// An index into `class_names`; `None` for a number that no register has.
    pub(crate) classes: IndexVec<VReg, Option<u16>>,
}

impl Function {
    /// Its name, unquoted.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its blocks in layout order. The first is the entry.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = (BlockId, &Block)> + ExactSizeIterator {
        self.blocks.iter().enumerate().map(|(index, block)| (BlockId::new(index), block))
    }

    /// One block.
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id]
    }

    /// Every instruction in layout order.
    pub fn instrs(&self) -> impl Iterator<Item = (InstrId, &Instr)> {
        self.blocks().flat_map(|(block, contents)| {
            contents.instrs.iter().enumerate().map(move |(index, instr)| (InstrId { block, index }, instr))
        })
    }

    /// A register's class as MIR spells it: `b32` with llc 22, `int32regs` with llc 19.
    pub fn class_name(&self, register: VReg) -> Option<&str> {
        Some(&self.class_names[usize::from((*self.classes.get(register)?)?)])
    }

    /// Every instruction but those for debugging.
    pub(crate) fn code(&self) -> impl Iterator<Item = (InstrId, &Instr)> {
        self.instrs().filter(|(_, instr)| !instr.is_debug())
    }

    pub(crate) fn instr(&self, id: InstrId) -> &Instr {
        &self.blocks[id.block].instrs[id.index]
    }

    /// One more than the highest register number.
    pub(crate) fn register_bound(&self) -> usize {
        self.classes.len()
    }

    /// For each register that only one instruction writes, that instruction.
    pub(crate) fn sole_definitions(&self) -> IndexVec<VReg, Option<&Instr>> {
        let mut definitions = index_vec![None; self.register_bound()];
        let mut is_written = vec![false; self.register_bound()];
        for (_, instr) in self.instrs() {
            for register in instr.defs() {
                definitions[register] = if is_written[register.index()] { None } else { Some(instr) };
                is_written[register.index()] = true;
            }
        }
        definitions
    }

    /// Removes the marks `killed` and `dead`. An edit can make them false, and llc's verifier rejects a false one.
    pub(crate) fn clear_last_use_marks(&mut self) {
        for instr in self.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
            if instr.text().contains("killed ") || instr.text().contains("dead ") {
                *instr = instr.without_last_use_marks();
            }
        }
    }

    /// The parser has checked every block number in the function.
    pub(crate) fn block_numbered(&self, number: u32) -> BlockId {
        self.block_by_number[&number]
    }

    pub(crate) fn add_register(&mut self, class: &str) -> VReg {
        let class = self.intern_class(class);
        self.classes.push(Some(class))
    }

    pub(super) fn intern_class(&mut self, class: &str) -> u16 {
        let known = self.class_names.iter().position(|name| **name == *class);
        known.unwrap_or_else(|| {
            self.class_names.push(class.into());
            self.class_names.len() - 1
        }) as u16
    }

    /// Makes the present instructions the originals that later edits are traced back to.
    pub(crate) fn reset_origins(&mut self) {
        let instrs = self.blocks.iter_mut().flat_map(|block| &mut block.instrs);
        instrs.zip(0..).for_each(|(instr, origin)| instr.origin = Some(origin));
    }

    /// A function of the same name whose whole body is `instruction`.
    pub(crate) fn emptied(&self, instruction: &str) -> Self {
        let name = self.header.lines().find(|line| line.starts_with("name:")).unwrap_or_default();
        let text = format!("---\n{name}\nbody: |\n  bb.0:\n    {instruction}\n...\n");
        super::parse_function::parse(&text).unwrap_or_else(|_| self.clone())
    }

    /// llc prints `bb.3.NAME:` for any name, but reads only plain ones back. Others become `bb.3 (%ir-block."NAME"):`.
    pub(crate) fn quote_block_names(&mut self) {
        static LABEL: LazyLock<Regex> = LazyLock::new(|| {
            let attributes = "align |landing-pad|machine-block-|ir-block-|inlineasm-br-|call-frame-size |bb_id ";
            Regex::new(&format!(r"(?m)^( +bb\.\d+)\.(.+?)(?: \(((?:{attributes}).*)\))?:$")).expect("valid pattern")
        });
        for block in &mut self.blocks {
            let Some(label) = LABEL.captures(&block.head).filter(|label| !label[2].bytes().all(is_name_byte)) else {
                continue;
            };
            let attributes = label.get(3).map(|list| format!(", {}", list.as_str())).unwrap_or_default();
            let quoted = format!("{} (%ir-block.{}{attributes}):", &label[1], quote(&label[2]));
            block.head = block.head.replacen(&label[0], &quoted, 1).into();
        }
    }

    /// Where variables share a stack slot, llc prints their debug nodes in one string, but reads only one back.
    ///
    /// This keeps the first variable of each slot.
    pub(crate) fn keep_one_variable_per_slot(&mut self) {
        static NODES: LazyLock<Regex> = LazyLock::new(|| {
            let field = "debug-info-(?:variable|expression|location): +'";
            Regex::new(&format!(r"({field}!(?:[0-9]+|\w+\([^)']*\)))![^']*")).expect("valid pattern")
        });
        if let Cow::Owned(header) = NODES.replace_all(&self.header, "$1") {
            self.header = header.into();
        }
    }

    /// Sets a one-line field of the YAML header, such as `failedISel`.
    pub(crate) fn set_field(&mut self, key: &str, value: &str) {
        let prefix = format!("{key}:");
        let mut lines: Vec<&str> = self.header.lines().filter(|line| !line.starts_with(&prefix)).collect();
        let field = format!("{prefix} {value}");
        lines.insert(1, &field);
        self.header = (lines.join("\n") + "\n").into();
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.header)?;
        for block in &self.blocks {
            f.write_str(&block.head)?;
            block.instrs.iter().try_for_each(|instr| f.write_str(&instr.source))?;
        }
        f.write_str(&self.footer)
    }
}
