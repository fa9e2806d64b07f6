//! One instruction, and what its text tells: its registers, and what it means to the wait counters.
//!
//! The hardware does not wait for a load's result by itself. A counter holds the number of accesses that are under way,
//! and `s_waitcnt` waits until no more than so many are. Accesses of one kind finish in the order of their start.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// The VGPRs are numbered from 0, and the AGPRs from 256.
const VECTOR_REGISTERS: usize = 512;
const FIRST_AGPR: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct Instruction<'a> {
    /// The index of its line in the text.
    pub line: usize,
    pub labels: Vec<&'a str>,
    /// A directive that may emit code counts as an instruction.
    pub mnemonic: &'a str,
    /// The operands, and the modifiers after them.
    pub arguments: &'a str,
    pub comment: &'a str,
    /// The user has written it, so it may be spelled in any way that the assembler takes.
    pub is_inline: bool,
    /// The numbers of the `.loc` before it: the file, the line and the column.
    pub source: Option<[u32; 3]>,
}

/// The counters of the GPUs before gfx12.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counter {
    /// It counts accesses to global memory and scratch. From gfx10 on, it leaves out the stores.
    VectorMemory,
    /// It counts accesses to LDS, among others.
    Lds,
}

impl Counter {
    pub fn name(self) -> &'static str {
        match self {
            Self::VectorMemory => "vmcnt",
            Self::Lds => "lgkmcnt",
        }
    }
}

/// An operand such as `v7` or `a[0:3]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VectorRegisters(pub Range<usize>);

impl VectorRegisters {
    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\b([va])(?:(\d{1,3})\b|\[(\d{1,3})(?::(\d{1,3}))?\])").expect("valid pattern")
        });
        NAME.captures_iter(text).filter_map(|found| {
            let number = |group| found.get(group)?.as_str().parse::<usize>().ok();
            let first = number(2).or(number(3))?;
            let last = number(4).unwrap_or(first);
            let file = if &found[1] == "a" { FIRST_AGPR } else { 0 };
            (first <= last && last < FIRST_AGPR).then(|| Self(file + first..file + last + 1))
        })
    }

    pub fn name_of(register: usize) -> String {
        if register < FIRST_AGPR { format!("v{register}") } else { format!("a{}", register - FIRST_AGPR) }
    }
}

impl<'a> Instruction<'a> {
    /// Returns the operands. The modifiers are part of the last one.
    pub fn operands(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.arguments.split(',').map(str::trim)
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.arguments.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|own| own.eq_ignore_ascii_case(word))
    }

    pub fn is_call(&self) -> bool {
        matches!(self.mnemonic, "s_swappc_b64" | "s_call_b64")
    }

    pub fn may_write_m0(&self) -> bool {
        self.has_word("m0") || self.mnemonic.starts_with("s_set_gpr_idx")
    }

    /// Returns the vector registers that it may read, write or give up.
    pub fn vector_registers(&self) -> Vec<VectorRegisters> {
        let is_indexed = self.mnemonic.contains("movrel") || self.mnemonic.starts_with("s_set_gpr_idx");
        if self.is_inline || self.is_call() || is_indexed || self.has_word("MSG_DEALLOC_VGPRS") {
            return vec![VectorRegisters(0..VECTOR_REGISTERS)];
        }
        VectorRegisters::all_in(self.arguments).collect()
    }

    /// Returns the registers that it may fill from global memory or scratch, some time after it starts.
    pub fn loaded_registers(&self) -> Option<VectorRegisters> {
        let (family, operation) = self.mnemonic.split_once('_')?;
        let is_memory = matches!(family, "buffer" | "tbuffer" | "global" | "scratch" | "flat" | "image");
        if !is_memory || operation.starts_with("store") {
            return None;
        }
        VectorRegisters::all_in(self.operands().next()?).next()
    }

    /// Returns whether it surely takes a place in the order of `counter`. To overlook an access only makes waits longer.
    pub fn is_counted_by(&self, counter: Counter, counts_stores: bool) -> bool {
        let mut words = self.mnemonic.split('_');
        let (family, operation) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        match counter {
            Counter::VectorMemory => {
                matches!(family, "buffer" | "global" | "scratch")
                    && (operation == "load" || (operation == "store" && counts_stores))
            }
            Counter::Lds => {
                let is_plain = ["read", "write", "load", "store"].iter().any(|verb| operation.starts_with(verb));
                family == "ds" && is_plain && !self.has_word("gds")
            }
        }
    }

    /// Returns how many accesses of `counter` may still be under way after it, if it waits for that counter.
    pub fn wait(&self, counter: Counter) -> Option<u32> {
        if self.mnemonic != "s_waitcnt" {
            return None;
        }
        if self.arguments == "0" {
            return Some(0);
        }
        let (_, rest) = self.arguments.split_once(counter.name())?;
        number(rest.strip_prefix('(')?.split_once(')')?.0)
    }

    /// Returns how many instructions after it must stay together, if it starts a clause.
    pub fn clause_length(&self) -> Option<usize> {
        (self.mnemonic == "s_clause").then(|| number(self.arguments)).flatten().map(|more| more as usize + 1)
    }
}

/// Reads a decimal or hexadecimal number.
pub(crate) fn number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
