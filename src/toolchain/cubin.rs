//! Counts the memory accesses in ptxas's output.
//!
//! `ptxas -v` cannot tell what a rewrite costs: its spill figures leave out the accesses that it moved to shared memory,
//! and can be negative. nvdisasm takes longer than ptxas itself. From sm_70 on, an instruction is 128 bits with its
//! opcode at the bottom, so the few that matter are easy to find. A test holds this against nvdisasm.

use object::{Object, ObjectSection};

/// Bytes that one thread moves if each instruction runs once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub local: u32,
    pub shared: u32,
    /// Global, or generic, which may be local in disguise.
    pub other: u32,
}

const LOAD_GENERIC: u128 = 0x180;
const LOAD_GLOBAL: u128 = 0x181;
const STORE_GENERIC: u128 = 0x185;
const STORE_GLOBAL: u128 = 0x186;
const LOAD_LOCAL: u128 = 0x183;
const LOAD_SHARED: u128 = 0x184;
const STORE_LOCAL: u128 = 0x187;
const STORE_SHARED: u128 = 0x188;

/// Over the functions that `counts` accepts by name.
pub(super) fn traffic(cubin: &[u8], counts: impl Fn(&str) -> bool) -> Option<Traffic> {
    let file = object::File::parse(cubin).ok()?;
    let mut traffic = Traffic::default();
    for section in file
        .sections()
        .filter(|section| section.name().is_ok_and(|name| name.strip_prefix(".text.").is_some_and(&counts)))
    {
        for &word in section.data().ok()?.as_chunks().0 {
            let instruction = u128::from_le_bytes(word);
            // Accesses below 32 bits still take a whole register.
            let bytes = match (instruction >> 73) & 7 {
                5 => 8,
                6 => 16,
                _ => 4,
            };
            match instruction & 0x1ff {
                LOAD_LOCAL | STORE_LOCAL => traffic.local += bytes,
                LOAD_SHARED | STORE_SHARED => traffic.shared += bytes,
                LOAD_GENERIC | LOAD_GLOBAL | STORE_GENERIC | STORE_GLOBAL => traffic.other += bytes,
                _ => {}
            }
        }
    }
    Some(traffic)
}
