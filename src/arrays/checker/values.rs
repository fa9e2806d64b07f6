//! Evaluates the integer instructions of a straight piece of code, as sums of multiples of unknown values.
//!
//! A sum is exact for a 64-bit register, up to multiples of 2³² in each unknown. That is why only 64-bit instructions of
//! the original are followed: dividing such a sum by an element's size is right, whatever the unknowns' high bits are.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::alignment::Line;
use crate::code::VReg;
use crate::ptx;

/// A longer sum of the original is taken as one unknown.
const MOST_TERMS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unknown {
    /// What a register holds from this point of the walk on.
    Held(usize, VReg),
    /// A special register, or the address of a variable.
    Named(String),
    Product(Sum, Sum),
    /// The lesser of a sum's low 32 bits and a number, and those bits under a mask.
    Least(Sum, i64),
    Masked(Sum, i64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sum {
    pub terms: BTreeMap<Unknown, i64>,
    pub constant: i64,
}

impl Sum {
    pub fn number(constant: i64) -> Self {
        Self { terms: BTreeMap::new(), constant }
    }

    pub fn of(unknown: Unknown) -> Self {
        Self { terms: [(unknown, 1)].into(), constant: 0 }
    }

    pub fn as_number(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// Returns `self + factor × other`, unless that overflows.
    pub fn plus(&self, factor: i64, other: &Self) -> Option<Self> {
        let mut sum = self.clone();
        sum.constant = sum.constant.checked_add(other.constant.checked_mul(factor)?)?;
        for (unknown, coefficient) in &other.terms {
            let own = sum.terms.entry(unknown.clone()).or_default();
            *own = own.checked_add(coefficient.checked_mul(factor)?)?;
        }
        sum.terms.retain(|_, coefficient| *coefficient != 0);
        Some(sum)
    }

    /// Returns `self + left × right`.
    pub fn plus_product(&self, left: &Self, right: &Self) -> Option<Self> {
        match right.as_number() {
            Some(factor) => self.plus(factor, left),
            None => self.plus(1, &Self::of(Unknown::Product(left.clone(), right.clone()))),
        }
    }
}

#[derive(Default)]
pub(super) struct Values {
    /// These hold wherever the register is read.
    pub lasting: FxHashMap<VReg, Sum>,
    /// These have been set since the last label.
    recent: FxHashMap<VReg, Sum>,
    /// The points of the walk at the last label, and now.
    label: usize,
    now: usize,
}

impl Values {
    pub fn pass_label(&mut self) {
        self.now += 1;
        self.label = self.now;
        self.recent.clear();
    }

    pub fn of(&self, register: VReg) -> Sum {
        let known = self.recent.get(&register).or_else(|| self.lasting.get(&register));
        known.cloned().unwrap_or_else(|| Sum::of(Unknown::Held(self.label, register)))
    }

    pub fn set(&mut self, register: VReg, value: Sum) {
        self.recent.insert(register, value);
    }

    /// Runs an instruction of the original.
    pub fn run_original(&mut self, line: &Line) {
        let parts: Vec<&str> = line.text.opcode.split('.').collect();
        let is_wide = matches!(parts[..], ["mul", "wide", _] | ["cvt", "u64" | "s64", _] | [_, "b64" | "u64" | "s64"])
            || matches!(parts[..], ["mul", "lo", "u64" | "s64"]);
        let is_followed = |value: &Sum| value.terms.len() <= if is_wide { MOST_TERMS } else { 0 };
        self.record(line, self.result(line).filter(is_followed));
    }

    /// Runs a new instruction. Returns whether it is one that computes an integer, and does nothing else.
    pub fn run_new(&mut self, line: &Line) -> bool {
        let result =
            self.result(line).filter(|_| !line.text.opcode.ends_with("64") || line.text.opcode == "cvt.u32.u64");
        let is_known = result.is_some();
        self.record(line, result);
        is_known
    }

    fn record(&mut self, line: &Line, result: Option<Sum>) {
        self.now += 1;
        for &register in &line.instr.defs {
            self.set(register, result.clone().unwrap_or_else(|| Sum::of(Unknown::Held(self.now, register))));
        }
    }

    fn result(&self, line: &Line) -> Option<Sum> {
        let parts: Vec<&str> = line.text.opcode.split('.').collect();
        let (result, inputs) = line.text.operands.split_first()?;
        let is_integer = matches!(parts[parts.len() - 1], "b32" | "u32" | "s32" | "b64" | "u64" | "s64");
        line.register(result).filter(|_| is_integer && line.instr.guard.is_none())?;

        let inputs: Vec<Sum> = inputs.iter().map(|input| self.operand(line, input)).collect::<Option<_>>()?;
        let zero = Sum::default();
        match (&parts[..parts.len() - 1], &inputs[..]) {
            // A cast of a pointer has become a copy, and no other cast leads to an address that is checked.
            (["mov"] | ["cvta", "local"] | ["cvta", "to", "local"] | ["cvt", "u32" | "u64" | "s64"], [from]) => {
                Some(from.clone())
            }
            (["add"], [left, right]) => left.plus(1, right),
            (["sub"], [left, right]) => left.plus(-1, right),
            (["mul", "lo" | "wide"], [left, right]) => zero.plus(right.as_number()?, left),
            (["mad", "lo"], [left, right, addend]) => addend.plus_product(left, right),
            (["shl"], [left, bits]) => zero.plus(1 << bits.as_number().filter(|bits| (0..32).contains(bits))?, left),
            (["min"], [left, most]) if parts[1] == "u32" => {
                Some(Sum::of(Unknown::Least(left.clone(), most.as_number()?)))
            }
            (["and"], [left, mask]) if parts[1] == "b32" => {
                Some(Sum::of(Unknown::Masked(left.clone(), mask.as_number()?)))
            }
            _ => None,
        }
    }

    fn operand(&self, line: &Line, operand: &str) -> Option<Sum> {
        if let Some(number) = signed(operand) {
            return Some(Sum::number(number));
        }
        let (name, offset) = split_sum(operand)?;
        let is_steady =
            name.starts_with("%tid.") || name.starts_with("%ntid.") || line.instr.names().any(|own| own == name);
        let base = match line.register(name) {
            Some(register) => self.of(register),
            None => is_steady.then(|| Sum::of(Unknown::Named(name.to_owned())))?,
        };
        base.plus(1, &Sum::number(offset))
    }
}

pub(super) fn signed(text: &str) -> Option<i64> {
    match text.strip_prefix('-') {
        Some(magnitude) => Some(-i64::from(u32::try_from(ptx::integer(magnitude)?).ok()?)),
        None => Some(u32::try_from(ptx::integer(text)?).ok()?.into()),
    }
}

/// Takes `name`, `name+4` or `name+-4` apart.
pub(super) fn split_sum(operand: &str) -> Option<(&str, i64)> {
    match operand.find(['+', '-']) {
        Some(sign) => Some((&operand[..sign], signed(operand[sign..].trim_start_matches('+'))?)),
        None => Some((operand, 0)),
    }
}
