//! This module reads each function's registers and memory accesses from the binary that ptxas writes.
//!
//! `ptxas -v` cannot tell what a rewrite costs: its spill figures leave out the accesses that it moved to shared memory,
//! and can be negative. nvdisasm takes longer than ptxas itself. From sm_70 on, an instruction is 128 bits with its
//! opcode at the bottom, so the few that matter are easy to find. A test holds this against nvdisasm.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, SymbolIndex};
use serde::{Deserialize, Serialize};

/// Traffic is the number of bytes that one thread moves if each instruction runs once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub local: u32,
    pub shared: u32,
    /// These accesses are global or generic. A generic access may be a local one in disguise.
    pub other: u32,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.local += more.local;
        self.shared += more.shared;
        self.other += more.other;
    }
}

// An instruction has its opcode in its lowest nine bits. A load or a store has its width in three bits from bit 73.
const OPCODE_MASK: u128 = 0x1ff;
const WIDTH_SHIFT: u32 = 73;
const WIDTH_MASK: u128 = 0b111;
const WIDTH_64: u128 = 5;
const WIDTH_128: u128 = 6;

const LOAD_GLOBAL_256: u128 = 0x17e;
const STORE_GLOBAL_256: u128 = 0x17f;
const LOAD_GENERIC: u128 = 0x180;
const LOAD_GLOBAL: u128 = 0x181;
const STORE_GENERIC: u128 = 0x185;
const STORE_GLOBAL: u128 = 0x186;
const LOAD_LOCAL: u128 = 0x183;
const LOAD_SHARED: u128 = 0x184;
const STORE_LOCAL: u128 = 0x187;
const STORE_SHARED: u128 = 0x188;

pub(super) struct Cubin {
    /// The binary is yet to be linked, as `ptxas -c` leaves it.
    pub is_relocatable: bool,
    /// These functions have code of their own. ptxas puts the others into the code of each kernel that calls them.
    pub functions: BTreeMap<String, Code>,
}

#[derive(Default)]
pub(super) struct Code {
    pub traffic: Traffic,
    pub registers: u32,
}

impl Cubin {
    /// Returns `None` if the bytes are not a well-formed ELF file.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;

        let mut functions = BTreeMap::new();
        for section in file.sections() {
            if let Some(name) = section.name().ok()?.strip_prefix(".text.") {
                functions.insert(name.to_owned(), Code { traffic: traffic(section.data().ok()?), registers: 0 });
            }
        }

        let attributes = file.section_by_name(".nv.info").and_then(|section| section.data().ok());
        for RegisterCount { symbol, registers } in register_counts(attributes.unwrap_or_default()) {
            let name = file.symbol_by_index(symbol).ok()?.name().ok()?;
            if let Some(code) = functions.get_mut(name) {
                code.registers = registers;
            }
        }

        Some(Self { is_relocatable: file.kind() == ObjectKind::Relocatable, functions })
    }
}

fn traffic(code: &[u8]) -> Traffic {
    let mut traffic = Traffic::default();
    for &word in code.as_chunks().0 {
        let instruction = u128::from_le_bytes(word);
        // Accesses below 32 bits still take a whole register.
        let bytes = match (instruction >> WIDTH_SHIFT) & WIDTH_MASK {
            WIDTH_64 => 8,
            WIDTH_128 => 16,
            _ => 4,
        };
        match instruction & OPCODE_MASK {
            LOAD_LOCAL | STORE_LOCAL => traffic.local += bytes,
            LOAD_SHARED | STORE_SHARED => traffic.shared += bytes,
            LOAD_GENERIC | LOAD_GLOBAL | STORE_GENERIC | STORE_GLOBAL => traffic.other += bytes,
            LOAD_GLOBAL_256 | STORE_GLOBAL_256 => traffic.other += 32,
            _ => {}
        }
    }
    traffic
}

struct RegisterCount {
    symbol: SymbolIndex,
    registers: u32,
}

/// Reads the entries of the section `.nv.info` that nvdisasm calls `EIATTR_REGCOUNT`.
///
/// An entry is a format, an attribute and 16 bits, which in one format are the length of the data that follows.
fn register_counts(mut entries: &[u8]) -> Vec<RegisterCount> {
    const FORMAT_WITH_DATA: u8 = 4;
    const REGISTER_COUNT: u8 = 0x2f;

    let mut counts = Vec::new();
    while let Some((&[format, attribute, low, high], rest)) = entries.split_first_chunk() {
        let length = if format == FORMAT_WITH_DATA { u16::from_le_bytes([low, high]).into() } else { 0 };
        let Some((data, later_entries)) = rest.split_at_checked(length) else { break };
        entries = later_entries;

        let (words, _) = data.as_chunks();
        if attribute == REGISTER_COUNT
            && let &[symbol, registers] = words
        {
            let symbol = SymbolIndex(u32::from_le_bytes(symbol) as usize);
            counts.push(RegisterCount { symbol, registers: u32::from_le_bytes(registers) });
        }
    }
    counts
}
