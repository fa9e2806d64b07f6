//! Proves that every original operand receives its original value.
//!
//! The proof runs backwards and carries obligations. "The value of `v`" is what `v` holds at the same point of the
//! original function.
//!
//! - `Holds(place, v, part)`: the place holds that part of the value of `v`.
//! - `Equation(i)`: the values of the results of `i` are what `i` computes from the values of its inputs.
//!
//! The lattice is sets of obligations under union. Going back over an instruction:
//!
//! | Instruction | Obligations on what it writes | New obligations |
//! |---|---|---|
//! | Original | `Holds(v, v, Whole)` is met; any other about `v`, or in `v`, fails | `Holds(u, u, Whole)` for each input |
//! | Dropped original | Any `Holds` about `v` fails | |
//! | Either, being `i` | `Equation(i)` is met; any other equation that names `v` fails | |
//! | Copy of `i` | `Holds(v, v, Whole)` is met; any other in `v` fails | `Equation(i)`, and the inputs' |
//! | Load, store, split, join | Passed on to what it reads, if the part fits | |
//! | Call | Any in a row that the callee writes fails | |
//!
//! An obligation that reaches the entry, or an `IMPLICIT_DEF` of its value, is about a value that the original leaves
//! undefined on that path, and is met by anything.

use std::collections::BTreeSet;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::address::Row;
use super::at;
use super::trace::{Action, Place, Trace};
use crate::mir::{BlockId, Instr, VReg};
use crate::target::nvptx;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Whole,
    Half(usize),
    /// A predicate as 1 or 0.
    Flag,
}

#[derive(Clone, Copy, Debug)]
struct Holds<'a> {
    value: VReg,
    part: Part,
    /// The instruction that needs it, for the message.
    needed_by: &'a Instr,
}

/// A place can owe several values at once: those of different paths on which the others are undefined.
#[derive(Clone, Default)]
struct Obligations<'a> {
    holds: FxHashMap<Place, Vec<Holds<'a>>>,
    equations: FxHashMap<&'a str, &'a Instr>,
}

pub(super) fn check(trace: &Trace<'_>, written_by: &FxHashMap<&str, BTreeSet<Row>>) -> Result<(), String> {
    let mut at_end: IndexVec<BlockId, Obligations<'_>> = index_vec![Obligations::default(); trace.blocks.len()];
    let rank: FxHashMap<BlockId, usize> = trace.cfg.order.iter().copied().zip(0..).collect();
    let mut pending: BTreeSet<usize> = (0..trace.cfg.order.len()).collect();
    while let Some(block) = pending.pop_last().map(|rank| trace.cfg.order[rank]) {
        let mut open = at_end[block].clone();
        for (instr, action) in trace.blocks[block].iter().rev() {
            open.step_back(instr, action, trace, written_by)?;
        }
        for predecessor in &trace.cfg.predecessors[block] {
            if at_end[*predecessor].absorb(&open) {
                pending.extend(rank.get(predecessor));
            }
        }
    }
    Ok(())
}

impl<'a> Obligations<'a> {
    /// Returns whether it is new.
    fn owe(&mut self, place: Place, holds: Holds<'a>) -> bool {
        let owed = self.holds.entry(place).or_default();
        let is_new = !owed.iter().any(|other| (other.value, other.part) == (holds.value, holds.part));
        owed.extend(is_new.then_some(holds));
        is_new
    }

    fn absorb(&mut self, other: &Self) -> bool {
        let equations = self.equations.len();
        self.equations.extend(&other.equations);
        let all = other.holds.iter().flat_map(|(&place, owed)| owed.iter().map(move |&holds| (place, holds)));
        all.fold(self.equations.len() > equations, |grew, (place, holds)| self.owe(place, holds) | grew)
    }

    fn take(&mut self, place: Place) -> Vec<Holds<'a>> {
        self.holds.remove(&place).unwrap_or_default()
    }

    fn step_back(
        &mut self,
        instr: &'a Instr,
        action: &Action,
        trace: &Trace<'_>,
        written_by: &FxHashMap<&str, BTreeSet<Row>>,
    ) -> Result<(), String> {
        let wrong = |holds: Holds<'_>| {
            at(holds.needed_by, format!("can get something else than its {}, through `{instr}`", holds.value))
        };
        // What is owed in `to` becomes owed in the sources, as far as `sources` can say which part of it is where.
        let mut pass_on = |to: &[Place], sources: &dyn Fn(usize, Holds<'a>) -> Option<Vec<(Place, Part)>>| {
            let owed: Vec<_> = to.iter().map(|&place| self.take(place)).collect();
            for (index, holds) in
                owed.into_iter().enumerate().flat_map(|(index, owed)| owed.into_iter().map(move |holds| (index, holds)))
            {
                for (place, part) in sources(index, holds).ok_or_else(|| wrong(holds))? {
                    self.owe(place, Holds { part, ..holds });
                }
            }
            Ok(())
        };
        let register = Place::Register;
        match *action {
            Action::Move { to, from, bits } => {
                pass_on(&[to], &|_, holds| (bits_of(holds, trace) == bits).then(|| vec![(from, holds.part)]))
            }
            Action::Split { halves, whole } => pass_on(&halves.map(register), &|index, holds| {
                (holds.part == Part::Half(index)).then(|| vec![(register(whole), Part::Whole)])
            }),
            Action::Join { whole, halves } => pass_on(&[register(whole)], &|_, holds| {
                (holds.part == Part::Whole)
                    .then(|| (0..2).map(|index| (register(halves[index]), Part::Half(index))).collect())
            }),
            Action::Encode { word, predicate } => pass_on(&[register(word)], &|_, holds| {
                (holds.part == Part::Flag).then(|| vec![(register(predicate), Part::Whole)])
            }),
            Action::Decode { predicate, word } => pass_on(&[register(predicate)], &|_, holds| {
                (holds.part == Part::Whole).then(|| vec![(register(word), Part::Flag)])
            }),
            Action::Recompute => {
                if self.meet_results(instr).map_err(wrong)? {
                    self.equations.insert(instr.text(), instr);
                    self.owe_inputs(instr);
                }
                Ok(())
            }
            Action::Dropped => self.redefine(instr, wrong),
            Action::Kept => {
                if instr.opcode() == "IMPLICIT_DEF" {
                    let undefined = |holds: &Holds<'_>| instr.defs().any(|result| result == holds.value);
                    self.holds.values_mut().for_each(|owed| owed.retain(|holds| !undefined(holds)));
                }
                self.meet_results(instr).map_err(wrong)?;
                self.redefine(instr, wrong)?;
                let callee = nvptx::callee(instr).and_then(|callee| written_by.get(&*callee.name()?));
                if let Some(holds) = callee.into_iter().flatten().flat_map(|&row| self.take(Place::Slot(row))).next() {
                    return Err(wrong(holds));
                }
                self.owe_inputs(instr);
                Ok(())
            }
        }
    }

    /// Returns whether anything was owed, or the obligation that `instr` breaks.
    fn meet_results(&mut self, instr: &Instr) -> Result<bool, Holds<'a>> {
        let mut met = false;
        for result in instr.defs() {
            for holds in self.take(Place::Register(result)) {
                met = if (holds.value, holds.part) == (result, Part::Whole) { true } else { return Err(holds) };
            }
        }
        Ok(met)
    }

    /// The original gives new values to the results of `instr` here, so nothing from before can stand for them.
    fn redefine(&mut self, instr: &Instr, wrong: impl Fn(Holds<'_>) -> String) -> Result<(), String> {
        let is_result = |register: VReg| instr.defs().any(|result| result == register);
        if instr.defs().next().is_none() {
            return Ok(());
        }
        if let Some(&stale) = self.holds.values().flatten().find(|holds| is_result(holds.value)) {
            return Err(wrong(stale));
        }
        if !instr.uses().any(is_result) {
            self.equations.remove(instr.text());
        }
        match self.equations.values().find(|copy| copy.defs().chain(copy.uses()).any(is_result)) {
            Some(copy) => Err(at(copy, format!("is recomputed after `{instr}` has changed one of its registers"))),
            None => Ok(()),
        }
    }

    fn owe_inputs(&mut self, instr: &'a Instr) {
        for value in instr.uses() {
            self.owe(Place::Register(value), Holds { value, part: Part::Whole, needed_by: instr });
        }
    }
}

fn bits_of(holds: Holds<'_>, trace: &Trace<'_>) -> i64 {
    let whole =
        trace.function.class_name(holds.value).and_then(|class| class.strip_prefix('b')?.parse().ok()).unwrap_or(0);
    match holds.part {
        Part::Whole => whole,
        Part::Half(_) => whole / 2,
        Part::Flag => 32,
    }
}
