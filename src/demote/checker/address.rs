//! Proves that each slot lies inside the slab and belongs to one thread.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::rejection::{Reason, Rejection};
use crate::code::Special::{BlockSize, ThreadIndex};
use crate::code::{Instr, Op, Special, Term, VReg, Window};

/// What a launch guarantees.
pub(crate) struct SlabBounds<'a> {
    pub name: &'a str,
    /// The slab is the `bytes` from this offset of the array on.
    pub start: u64,
    pub bytes: u64,
    /// Whether the bytes before the start hold the thread's arrays, whose accesses are proved to stay there.
    pub has_arrays: bool,
    /// The most threads in a block.
    pub threads: u32,
    pub one_dimensional: bool,
    /// If the array is a pool of the kernel's own arrays, those are dead here, and the slab must not be used elsewhere.
    pub window: Option<&'a Window>,
}

/// Thread `t` owns the `width` bytes at `offset + width × t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Row {
    pub offset: u64,
    pub width: u64,
}

pub(super) fn check_rows(rows: &BTreeSet<Row>, slab: &SlabBounds<'_>) -> Result<(), Rejection> {
    let mut free_from = 0;
    for &Row { offset, width } in rows {
        let reject = |reason: Reason| Rejection::new(reason, format!("the row at {offset}"));
        if offset % width != 0 {
            return Err(reject(Reason::Misaligned));
        }
        if offset < slab.start {
            return Err(reject(Reason::OutsideSlab).with_detail(format!("which starts at {}", slab.start)));
        }
        if offset < free_from {
            return Err(reject(Reason::Overlaps));
        }
        free_from = offset + width * u64::from(slab.threads);
        if free_from > slab.start + slab.bytes {
            return Err(reject(Reason::OutsideSlab).with_detail(format!(
                "at {} of {} bytes",
                free_from - slab.start,
                slab.bytes
            )));
        }
    }
    Ok(())
}

/// A value that is not known until the kernel runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Factor {
    Special(Special),
    AddressOf(Box<str>),
}

/// A sum of products, each with its coefficient. The factors of a product are sorted.
type Polynomial = BTreeMap<Vec<Factor>, i64>;

/// Evaluates the instructions that open a function, to learn which registers point at the thread's own element.
#[derive(Default)]
pub(super) struct Prologue(FxHashMap<VReg, Polynomial>);

impl Prologue {
    /// Returns whether `instr` is one that can be evaluated.
    pub fn evaluate(&mut self, instr: &Instr) -> bool {
        let (&[result], Some(value)) = (&instr.defs[..], self.result_of(instr)) else { return false };
        self.0.insert(result, value);
        true
    }

    fn result_of(&self, instr: &Instr) -> Option<Polynomial> {
        match &instr.op {
            Op::ReadSpecial(special) => Some(variable(Factor::Special(*special))),
            Op::Copy(address @ Term::Global(..)) => self.value_of(address),
            Op::MultiplyAdd(terms) => {
                let [left, right, addend] = &**terms;
                multiply_add(&self.value_of(left)?, &self.value_of(right)?, self.value_of(addend)?)
            }
            _ => None,
        }
    }

    fn value_of(&self, term: &Term) -> Option<Polynomial> {
        match term {
            Term::Register(register) => self.0.get(register).cloned(),
            Term::Number(number) => Some(Polynomial::from([(Vec::new(), *number)])),
            Term::Global(name, 0) => Some(variable(Factor::AddressOf(name.clone()))),
            _ => None,
        }
    }

    pub fn defines(&self, register: VReg) -> bool {
        self.0.contains_key(&register)
    }

    /// Returns `width`, if the register holds `slab + width × thread`.
    pub fn width(&self, register: VReg, slab: &SlabBounds<'_>) -> Option<u64> {
        // A thread's number is `tid.x + ntid.x × tid.y + ntid.x × ntid.y × tid.z`.
        const THREAD: [&[Special]; 3] =
            [&[ThreadIndex(0)], &[ThreadIndex(1), BlockSize(0)], &[ThreadIndex(2), BlockSize(0), BlockSize(1)]];

        let value = self.0.get(&register)?;
        for width in [4, 8, 16] {
            let is_whole_number = *value == own_element(slab, width, &THREAD);
            let is_first_axis = *value == own_element(slab, width, &THREAD[..1]);
            if is_whole_number || (slab.one_dimensional && is_first_axis) {
                return Some(width.into());
            }
        }
        None
    }
}

/// Returns `slab + width × thread`, where `thread` is a sum of products.
fn own_element(slab: &SlabBounds<'_>, width: u32, thread: &[&[Special]]) -> Polynomial {
    let mut sum = variable(Factor::AddressOf(slab.name.into()));
    for product in thread {
        let mut factors: Vec<Factor> = product.iter().copied().map(Factor::Special).collect();
        factors.sort();
        sum.insert(factors, width.into());
    }
    sum
}

fn variable(factor: Factor) -> Polynomial {
    Polynomial::from([(vec![factor], 1)])
}

/// Returns `None` if a coefficient overflows.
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
