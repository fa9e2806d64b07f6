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
//! | Load, store, split, join | Passed on to what it reads, if the part fits; any other in a stored element fails | |
//! | Call | Any in a row that the callee writes fails | |
//!
//! An obligation that reaches the entry, or an instruction that undefines its value, is about a value that the original
//! leaves undefined on that path, and is met by anything.

use std::collections::BTreeSet;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::address::Row;
use super::rejection::{Reason, Rejection};
use super::trace::{Action, Identity, Place, Trace, identity};
use crate::code::{BlockId, Code, Instr, Op, VReg};
use crate::target::RegClass;

/// The rows that each function, or anything beneath it, may write.
pub(super) type RowsByFunction<'a> = FxHashMap<&'a str, BTreeSet<Row>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ValuePart {
    Whole,
    /// The low half is 0, and the high half is 1.
    Half(usize),
    /// The value is a predicate, held as 1 or 0.
    Flag,
}

/// The obligation that some place holds this part of this value.
#[derive(Clone, Copy, Debug)]
struct Holds<'a> {
    value: VReg,
    part: ValuePart,
    /// The instruction that needs it, for the message.
    needed_by: &'a Instr,
}

impl Holds<'_> {
    fn broken_by(self, instr: &Instr, reason: Reason) -> Rejection {
        Rejection::of(instr, reason).with_detail(format!("`{}` needs {}", self.needed_by, self.value))
    }

    fn bits(self, code: &Code) -> u32 {
        let whole = match code.classes[self.value] {
            Some(RegClass::Pred) => 1,
            Some(RegClass::B16) => 16,
            Some(class) => 32 * class.units(),
            None => 0,
        };
        match self.part {
            ValuePart::Whole => whole,
            ValuePart::Half(_) => whole / 2,
            ValuePart::Flag => 32,
        }
    }
}

/// A place can owe several values at once: those of different paths on which the others are undefined.
#[derive(Clone, Default)]
struct Obligations<'a> {
    holds: FxHashMap<Place, Vec<Holds<'a>>>,
    equations: FxHashMap<Identity<'a>, &'a Instr>,
}

pub(super) fn check(trace: &Trace<'_>, rows: &RowsByFunction<'_>) -> Result<(), Rejection> {
    let cfg = &trace.rewritten.cfg;
    let mut at_end: IndexVec<BlockId, Obligations<'_>> = index_vec![Obligations::default(); trace.blocks.len()];
    let rank: FxHashMap<BlockId, usize> = cfg.order.iter().copied().zip(0..).collect();

    // The latest block goes first, so that most blocks see all their successors' obligations on their first visit.
    let mut pending: BTreeSet<usize> = (0..cfg.order.len()).collect();
    while let Some(latest) = pending.pop_last() {
        let block = cfg.order[latest];
        let mut open = at_end[block].clone();
        for (instr, action) in trace.blocks[block].iter().rev() {
            open.step_back(instr, action, trace.rewritten, rows)?;
        }
        for predecessor in &cfg.predecessors[block] {
            if at_end[*predecessor].absorb(&open) {
                pending.extend(rank.get(predecessor));
            }
        }
    }
    Ok(())
}

/// No register that is loaded or stored has fewer bits.
const NARROWEST_BITS: u32 = 16;

/// Returns the places of the registers of `bits` each that fit into an element of `row`.
fn lanes(row: Row, bits: u32) -> impl Iterator<Item = Place> {
    (0..row.width).step_by(bits.max(NARROWEST_BITS) as usize / 8).map(move |byte| Place::Slot(row, byte))
}

impl<'a> Obligations<'a> {
    /// Adds an obligation, and returns whether it is new.
    fn owe(&mut self, place: Place, holds: Holds<'a>) -> bool {
        let owed = self.holds.entry(place).or_default();
        if owed.iter().any(|other| other.value == holds.value && other.part == holds.part) {
            return false;
        }
        owed.push(holds);
        true
    }

    /// Adds all of `other`, and returns whether any of it is new.
    fn absorb(&mut self, other: &Self) -> bool {
        let equations_before = self.equations.len();
        self.equations.extend(&other.equations);
        let mut grew = self.equations.len() > equations_before;
        for (&place, owed) in &other.holds {
            for &holds in owed {
                grew |= self.owe(place, holds);
            }
        }
        grew
    }

    fn take(&mut self, place: Place) -> Vec<Holds<'a>> {
        self.holds.remove(&place).unwrap_or_default()
    }

    fn step_back(
        &mut self,
        instr: &'a Instr,
        action: &Action,
        code: &Code,
        rows: &RowsByFunction<'_>,
    ) -> Result<(), Rejection> {
        match *action {
            Action::Kept => self.step_over_original(instr, rows)?,
            Action::Dropped => self.redefine(instr)?,
            Action::Rematerialize => {
                if self.meet_results(instr)? {
                    self.equations.insert(identity(instr), instr);
                    self.owe_inputs(instr);
                }
            }
            Action::Load { row, bits } => {
                for (&value, slot) in instr.defs.iter().zip(lanes(row, bits)) {
                    self.pass_on(instr, code, bits, Place::Register(value), slot)?;
                }
            }
            Action::Store { row, bits } => {
                for (&value, slot) in instr.uses[..instr.uses.len() - 1].iter().zip(lanes(row, bits)) {
                    self.pass_on(instr, code, bits, slot, Place::Register(value))?;
                }
                self.clobber(row, instr, Reason::WrongWidth)?;
            }
            Action::Split { halves: [low, high], whole } => {
                self.convert(
                    instr,
                    &[(low, ValuePart::Half(0)), (high, ValuePart::Half(1))],
                    &[(whole, ValuePart::Whole)],
                )?;
            }
            Action::Join { whole, halves: [low, high] } => {
                self.convert(
                    instr,
                    &[(whole, ValuePart::Whole)],
                    &[(low, ValuePart::Half(0)), (high, ValuePart::Half(1))],
                )?;
            }
            Action::Encode { word, predicate } => {
                self.convert(instr, &[(word, ValuePart::Flag)], &[(predicate, ValuePart::Whole)])?;
            }
            Action::Decode { predicate, word } => {
                self.convert(instr, &[(predicate, ValuePart::Whole)], &[(word, ValuePart::Flag)])?;
            }
        }
        Ok(())
    }

    /// Goes back over a copy of `bits` from one place to another.
    fn pass_on(&mut self, instr: &Instr, code: &Code, bits: u32, to: Place, from: Place) -> Result<(), Rejection> {
        for holds in self.take(to) {
            if holds.bits(code) != bits {
                return Err(holds.broken_by(instr, Reason::WrongWidth));
            }
            self.owe(from, holds);
        }
        Ok(())
    }

    /// Fails if any part of the thread's element of `row` still owes something.
    fn clobber(&mut self, row: Row, instr: &Instr, reason: Reason) -> Result<(), Rejection> {
        for slot in lanes(row, NARROWEST_BITS) {
            if let Some(holds) = self.take(slot).first() {
                return Err(holds.broken_by(instr, reason));
            }
        }
        Ok(())
    }

    /// Goes back over an instruction whose results hold these parts of a value if its inputs hold those.
    fn convert(
        &mut self,
        instr: &Instr,
        results: &[(VReg, ValuePart)],
        inputs: &[(VReg, ValuePart)],
    ) -> Result<(), Rejection> {
        let mut owed = Vec::new();
        for &(result, part) in results {
            for holds in self.take(Place::Register(result)) {
                if holds.part != part {
                    return Err(holds.broken_by(instr, Reason::WrongPart));
                }
                owed.push(holds);
            }
        }
        for holds in owed {
            for &(input, part) in inputs {
                self.owe(Place::Register(input), Holds { part, ..holds });
            }
        }
        Ok(())
    }

    fn step_over_original(&mut self, instr: &'a Instr, rows: &RowsByFunction<'_>) -> Result<(), Rejection> {
        if instr.op == Op::Undefine {
            for owed in self.holds.values_mut() {
                owed.retain(|holds| !instr.defs.contains(&holds.value));
            }
        }
        self.meet_results(instr)?;
        self.redefine(instr)?;

        for &row in instr.callee().and_then(|callee| rows.get(callee)).into_iter().flatten() {
            self.clobber(row, instr, Reason::ClobberedByCallee)?;
        }
        self.owe_inputs(instr);
        Ok(())
    }

    /// Discharges what the result registers owe, which must be their own values. Returns whether they owed anything.
    fn meet_results(&mut self, instr: &Instr) -> Result<bool, Rejection> {
        let mut owed_anything = false;
        for &result in &instr.defs {
            for holds in self.take(Place::Register(result)) {
                if holds.value != result || holds.part != ValuePart::Whole {
                    return Err(holds.broken_by(instr, Reason::Overwritten));
                }
                owed_anything = true;
            }
        }
        Ok(owed_anything)
    }

    /// The original gives new values to the results of `instr` here, so nothing from before can stand for them.
    fn redefine(&mut self, instr: &'a Instr) -> Result<(), Rejection> {
        if instr.defs.is_empty() {
            return Ok(());
        }
        let is_result = |register: VReg| instr.defs.contains(&register);
        if let Some(holds) = self.holds.values().flatten().find(|holds| is_result(holds.value)) {
            return Err(holds.broken_by(instr, Reason::Stale));
        }

        // An instruction makes its own equation true, unless it overwrites one of its inputs.
        if !instr.uses.iter().copied().any(is_result) {
            self.equations.remove(&identity(instr));
        }
        match self.equations.values().find(|copy| copy.registers().any(is_result)) {
            Some(copy) => Err(Rejection::of(instr, Reason::InputChanged).with_detail(format!("`{copy}`"))),
            None => Ok(()),
        }
    }

    fn owe_inputs(&mut self, instr: &'a Instr) {
        for &value in &instr.uses {
            self.owe(Place::Register(value), Holds { value, part: ValuePart::Whole, needed_by: instr });
        }
    }
}
