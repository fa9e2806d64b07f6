//! Proves that each slot lies inside the slab and belongs to one thread.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Slab;
use crate::mir::{Instr, OperandKind, VReg};

/// Thread `t` owns the `width` bytes at `offset + width × t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Row {
    pub offset: u64,
    pub width: u64,
}

pub(super) fn check_rows(rows: &BTreeSet<Row>, slab: &Slab<'_>) -> Result<(), String> {
    let mut free_from = 0;
    for &Row { offset, width } in rows {
        if offset % width != 0 {
            return Err(format!("the row at {offset} is not aligned to its width of {width}"));
        }
        if offset < free_from {
            return Err(format!("the row at {offset} overlaps another, so two threads would share bytes"));
        }
        free_from = offset + width * u64::from(slab.threads);
        if free_from > slab.bytes {
            return Err(format!("the row at {offset} ends at {free_from}, outside the slab of {} bytes", slab.bytes));
        }
    }
    Ok(())
}

/// A sum of products of special registers and symbols, each with its coefficient.
type Polynomial = BTreeMap<Vec<String>, i64>;

/// Evaluates the instructions that open a function, to learn which registers point at the thread's own element.
#[derive(Default)]
pub(super) struct Prologue(FxHashMap<VReg, Polynomial>);

impl Prologue {
    /// Returns whether `instr` is one that can be evaluated.
    pub fn evaluate(&mut self, instr: &Instr) -> bool {
        let operand = |index: usize| {
            let operand = instr.operand(index)?;
            match operand.kind() {
                OperandKind::Virtual(register) => self.0.get(&register).cloned(),
                OperandKind::Immediate => Some(Polynomial::from([(Vec::new(), operand.immediate()?)])),
                OperandKind::Global if operand.symbol_offset() == 0 => Some(variable(&format!("@{}", operand.name()?))),
                _ => None,
            }
        };
        let value = || match instr.opcode() {
            "MOV_B32_sym" => operand(1),
            "MAD_LO_S32rrr" | "MAD_LO_S32rir" => multiply_add(&operand(1)?, &operand(2)?, operand(3)?),
            opcode => opcode.strip_prefix("INT_PTX_SREG_").map(variable),
        };
        let Some((result, value)) = instr.defs().next().zip(value()) else { return false };
        self.0.insert(result, value);
        true
    }

    pub fn defines(&self, register: VReg) -> bool {
        self.0.contains_key(&register)
    }

    /// `width`, if the register holds `slab + width × thread`.
    pub fn width(&self, register: VReg, slab: &Slab<'_>) -> Option<u64> {
        let value = self.0.get(&register)?;
        let width = *value.get(&vec!["TID_x".to_owned()]).filter(|&&width| matches!(width, 4 | 8 | 16))?;
        let thread: &[&[&str]] = &[&["TID_x"], &["NTID_x", "TID_y"], &["NTID_x", "NTID_y", "TID_z"]];
        let expected = |terms: &[&[&str]]| {
            let terms = terms.iter().map(|factors| (factors.iter().map(|&factor| factor.to_owned()).collect(), width));
            terms.chain(variable(&format!("@{}", slab.name))).collect::<Polynomial>()
        };
        (*value == expected(thread) || (slab.one_dimensional && *value == expected(&thread[..1])))
            .then_some(width as u64)
    }
}

fn variable(name: &str) -> Polynomial {
    Polynomial::from([(vec![name.to_owned()], 1)])
}

fn multiply_add(left: &Polynomial, right: &Polynomial, mut sum: Polynomial) -> Option<Polynomial> {
    for (left_factors, left_coefficient) in left {
        for (right_factors, right_coefficient) in right {
            let mut factors = [&left_factors[..], right_factors].concat();
            factors.sort();
            let coefficient = sum.entry(factors).or_default();
            *coefficient = coefficient.checked_add(left_coefficient.checked_mul(*right_coefficient)?)?;
        }
    }
    Some(sum)
}
