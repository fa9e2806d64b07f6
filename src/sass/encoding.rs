//! This file finds the memory accesses in machine code, without nvdisasm, which takes longer than ptxas itself.
//!
//! From sm_70 on, an instruction is 128 bits with its opcode at the bottom. From sm_50 to sm_62 it is 64 bits with its
//! opcode at the top, and every fourth word schedules the three after it.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::word::Word;

/// Traffic is the number of bytes that one thread moves if each instruction runs once.
///
/// `ptxas -v` cannot tell what a rewrite costs: its spill figures leave out the accesses that it moved to shared
/// memory, and can be negative.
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

/// A load from local memory, or a store to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LocalAccess {
    /// The instruction's offset in its function.
    pub offset: u32,
    pub bytes: u32,
    pub is_store: bool,
    /// ptxas counts it as a spill or a reload. The others belong to local arrays and to the arguments of calls.
    pub is_spill: bool,
    /// The first register that it stores or loads.
    pub(super) register: u8,
    /// The offset of its address from the stack pointer, unless another register is the base.
    pub(super) slot: Option<u32>,
}

const STACK_POINTER: u8 = 1;
const OFFSET_MASK: u32 = 0xff_ffff;

pub(super) const WIDTH_SHIFT: u32 = 73;

const LOAD_GLOBAL_256: u32 = 0x17e;
const STORE_GLOBAL_256: u32 = 0x17f;
pub(super) const LOAD_GENERIC: u32 = 0x180;
const LOAD_GLOBAL: u32 = 0x181;
const STORE_GENERIC: u32 = 0x185;
const STORE_GLOBAL: u32 = 0x186;
const LOAD_LOCAL: u32 = 0x183;
pub(super) const LOAD_SHARED: u32 = 0x184;
pub(super) const STORE_LOCAL: u32 = 0x187;
pub(super) const STORE_SHARED: u32 = 0x188;

/// Returns the accesses to local memory in order, none of them yet marked as a spill, and the traffic of all spaces.
pub(super) fn accesses(code: &[u8], architecture: u32) -> (Vec<LocalAccess>, Traffic) {
    if architecture < 70 {
        return (local_accesses_before_volta(code), Traffic::default());
    }
    let mut local = Vec::new();
    let mut traffic = Traffic::default();
    for (index, &bytes) in code.as_chunks().0.iter().enumerate() {
        let word = Word(u128::from_le_bytes(bytes));
        traffic += traffic_of(word);
        if let opcode @ (LOAD_LOCAL | STORE_LOCAL) = word.opcode() {
            let is_store = opcode == STORE_LOCAL;
            let [_, _, result, base, value, ..] = bytes;
            local.push(LocalAccess {
                offset: (index * bytes.len()) as u32,
                bytes: width(word.bits(WIDTH_SHIFT, 3).into()),
                is_store,
                is_spill: false,
                register: if is_store { value } else { result },
                slot: (base == STACK_POINTER).then_some(word.bits(40, 32) & OFFSET_MASK),
            });
        }
    }
    (local, traffic)
}

pub(super) fn traffic_of(word: Word) -> Traffic {
    // Accesses below 32 bits still take a whole register.
    let bytes = width(word.bits(WIDTH_SHIFT, 3).into()).max(4);
    let none = Traffic::default();
    match word.opcode() {
        LOAD_LOCAL | STORE_LOCAL => Traffic { local: bytes, ..none },
        LOAD_SHARED | STORE_SHARED => Traffic { shared: bytes, ..none },
        LOAD_GENERIC | LOAD_GLOBAL | STORE_GENERIC | STORE_GLOBAL => Traffic { other: bytes, ..none },
        LOAD_GLOBAL_256 | STORE_GLOBAL_256 => Traffic { other: 32, ..none },
        _ => none,
    }
}

fn local_accesses_before_volta(code: &[u8]) -> Vec<LocalAccess> {
    const LOAD: u64 = 0xef40;
    const STORE: u64 = 0xef50;

    let mut local = Vec::new();
    for (index, &word) in code.as_chunks().0.iter().enumerate() {
        let top = u64::from_le_bytes(word) >> 48;
        let opcode = top & !0b111;
        if index % 4 != 0 && (opcode == LOAD || opcode == STORE) {
            let offset = (index * word.len()) as u32;
            let [register, base, ..] = word;
            let slot = (base == STACK_POINTER).then_some((u64::from_le_bytes(word) >> 20) as u32 & OFFSET_MASK);
            let is_store = opcode == STORE;
            local.push(LocalAccess { offset, bytes: width(top), is_store, is_spill: false, register, slot });
        }
    }
    local
}

/// Returns the bytes that the lowest three bits stand for.
pub(super) fn width(bits: u64) -> u32 {
    match bits & 0b111 {
        0 | 1 => 1,
        2 | 3 => 2,
        5 => 8,
        6 => 16,
        _ => 4,
    }
}

/// Arguments and results travel in these registers, so no callee keeps them for its caller.
const SCRATCH_REGISTERS: std::ops::RangeInclusive<u8> = 3..=15;

/// Marks the saves and restores among the `accesses` of one callee, which are in order.
///
/// ptxas counts those as spills, but does not mark them.
/// Such a slot is stored once, and only ever loaded back into the same register. No array is used like that.
pub(super) fn mark_saves(accesses: &mut [LocalAccess]) {
    let mut by_slot: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for (index, access) in accesses.iter().enumerate() {
        if let Some(slot) = access.slot {
            by_slot.entry(slot).or_default().push(index);
        }
    }

    for indices in by_slot.into_values() {
        let save = accesses[indices[0]];
        let restores = |&index: &usize| {
            let access = accesses[index];
            !access.is_store && access.register == save.register && access.bytes == save.bytes
        };
        let is_save = save.is_store && save.bytes >= 4 && !SCRATCH_REGISTERS.contains(&save.register);
        if is_save && indices.len() > 1 && indices[1..].iter().all(restores) {
            for index in indices {
                accesses[index].is_spill = true;
            }
        }
    }
}
