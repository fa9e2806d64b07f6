//! Lines a rewritten function up with its original, and works out what each inserted instruction does.

use std::collections::BTreeSet;

use index_vec::IndexVec;
use rustc_hash::FxHashSet;

use super::address::{Prologue, Row, SlabBounds};
use super::rejection::{Reason, Rejection};
use super::sequence::{Sequence, asynchronous_registers};
use crate::code::{BlockId, Code, Instr, Op, VReg};
use crate::target::RegClass;

/// Somewhere that a thread keeps bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Place {
    Register(VReg),
    /// The part of the thread's element that starts at this byte.
    Slot(Row, u64),
}

/// What tells an instruction from all that do something else. In a nested scope, the same text can mean other registers.
pub(super) type Identity<'a> = (&'a str, &'a [VReg], &'a [VReg]);

pub(super) fn identity(instr: &Instr) -> Identity<'_> {
    (&instr.text, &instr.defs, &instr.uses)
}

/// The part that an instruction plays in the rewrite.
#[derive(Clone, Debug)]
pub(super) enum Action {
    /// It is an original instruction that still runs.
    Kept,
    /// It is an original instruction that no longer runs.
    Dropped,
    /// It is a copy of an original instruction.
    Rematerialize,
    /// It is a reload or a spill of registers that have `bits` each, and lie side by side from the element's start.
    Load {
        row: Row,
        bits: u32,
    },
    Store {
        row: Row,
        bits: u32,
    },
    Split {
        halves: [VReg; 2],
        whole: VReg,
    },
    Join {
        whole: VReg,
        halves: [VReg; 2],
    },
    /// It turns a predicate into 1 or 0.
    Encode {
        word: VReg,
        predicate: VReg,
    },
    Decode {
        predicate: VReg,
        word: VReg,
    },
}

/// The instructions of both versions of a function, merged into one list for each block.
pub(super) struct Trace<'a> {
    pub rewritten: &'a Code,
    pub blocks: IndexVec<BlockId, Vec<(&'a Instr, Action)>>,
    /// The rows that the function itself accesses.
    pub rows: BTreeSet<Row>,
}

/// `reordered` has the instructions of `original` in the order that has been proved equivalent.
pub(super) fn build<'a>(
    original: &'a Code,
    reordered: &IndexVec<BlockId, Vec<&'a Instr>>,
    rewritten: &'a Code,
    slab: &SlabBounds<'_>,
    in_kernel: bool,
) -> Result<Trace<'a>, Rejection> {
    if rewritten.cfg.successors != original.cfg.successors {
        return Err(Rejection::new(Reason::ControlFlowChanged, "the control flow".into()));
    }
    for instr in original.instrs() {
        if instr.is_phi() {
            return Err(Rejection::of(instr, Reason::Phi));
        }
        if slab.window.is_none() && !slab.has_arrays && instr.names().any(|name| name == slab.name) {
            return Err(Rejection::of(instr, Reason::NamesSlab));
        }
    }

    let repeatable = original.instrs().filter(|instr| instr.remat_cost(in_kernel).is_some());
    let mut tracer = Tracer {
        rewritten,
        slab,
        first_new_register: original.register_bound(),
        repeatable: repeatable.map(identity).collect(),
        asynchronous: asynchronous_registers(original),
        prologue: Prologue::default(),
        rows: BTreeSet::new(),
    };

    let mut blocks = IndexVec::new();
    for (id, block) in rewritten.blocks.iter_enumerated() {
        let mut actual: Vec<&Instr> = block.instrs.iter().filter(|instr| !instr.is_debug()).collect();
        if id == Code::ENTRY {
            let prologue_length = tracer.evaluate_prologue(&actual);
            actual.drain(..prologue_length);
        }
        blocks.push(tracer.merge(&reordered[id], &actual)?);

        if let Some(window) = slab.window {
            for (instr, is_open) in block.instrs.iter().zip(window.places(rewritten, id)) {
                let is_access = instr.is_inserted && matches!(instr.op, Op::LoadShared { .. } | Op::StoreShared { .. });
                if is_access && !(is_open && in_kernel) {
                    return Err(Rejection::of(instr, Reason::OutsideWindow));
                }
            }
        }
    }
    Ok(Trace { rewritten, blocks, rows: tracer.rows })
}

struct Tracer<'a> {
    rewritten: &'a Code,
    slab: &'a SlabBounds<'a>,
    first_new_register: usize,
    /// The original instructions that may be run again or left out.
    repeatable: FxHashSet<Identity<'a>>,
    /// An asynchronous instruction may be using these registers at any time.
    asynchronous: FxHashSet<VReg>,
    prologue: Prologue,
    rows: BTreeSet<Row>,
}

impl Tracer<'_> {
    /// Returns how many instructions the prologue has. Each writes a new 32-bit register, which nothing else may write.
    fn evaluate_prologue(&mut self, entry: &[&Instr]) -> usize {
        for (index, instr) in entry.iter().enumerate() {
            let is_new_word = |&result: &VReg| {
                let is_new = result.index() >= self.first_new_register && !self.prologue.defines(result);
                is_new && self.rewritten.classes[result] == Some(RegClass::B32)
            };
            let may_belong = instr.is_inserted && instr.guard.is_none() && instr.defs.iter().all(is_new_word);
            if !may_belong || !self.prologue.evaluate(instr) {
                return index;
            }
        }
        entry.len()
    }

    /// Merges the instructions that a block had with those that it has.
    fn merge<'i>(
        &mut self,
        expected: &[&'i Instr],
        actual: &[&'i Instr],
    ) -> Result<Vec<(&'i Instr, Action)>, Rejection> {
        let mut expected = expected.iter().copied().zip(find_kept(expected, actual)?).peekable();
        let mut actual = actual.iter().copied();
        let mut sequence = Sequence::default();
        let mut actions = Vec::new();
        loop {
            // What was dropped takes effect, in the original's terms, as early as its order allows.
            while let Some((instr, _)) = expected.next_if(|(_, is_kept)| !is_kept) {
                if instr.op == Op::Undefine {
                    // This only states a fact about the original, and PTX has no text for it.
                    actions.push((instr, Action::Kept));
                } else if self.repeatable.contains(&identity(instr)) {
                    actions.push((instr, Action::Dropped));
                } else {
                    return Err(Rejection::of(instr, Reason::Missing));
                }
            }

            let Some(instr) = actual.next() else { return Ok(actions) };
            if !instr.is_inserted {
                expected.next();
                sequence.pass(instr);
                actions.push((instr, Action::Kept));
            } else if sequence.is_open() {
                return Err(Rejection::of(instr, Reason::InsideSequence));
            } else {
                actions.push((instr, self.action_of_inserted(instr)?));
            }
        }
    }

    fn action_of_inserted(&mut self, instr: &Instr) -> Result<Action, Rejection> {
        if instr.defs.iter().any(|&result| self.prologue.defines(result)) {
            return Err(Rejection::of(instr, Reason::OverwritesAddress));
        }
        if instr.registers().any(|register| self.asynchronous.contains(&register)) {
            return Err(Rejection::of(instr, Reason::TouchesAsynchronous));
        }
        if self.repeatable.contains(&identity(instr)) {
            return Ok(Action::Rematerialize);
        }

        Ok(match (instr.guard, &instr.op, &instr.defs[..], &instr.uses[..]) {
            (None, &Op::LoadShared { offset, bits }, values, &[address]) => {
                Action::Load { row: self.row(instr, address, offset, bits * values.len() as u32)?, bits }
            }
            (None, &Op::StoreShared { offset, bits }, [], &[ref values @ .., address]) => {
                Action::Store { row: self.row(instr, address, offset, bits * values.len() as u32)?, bits }
            }
            (None, Op::Split, &[low, high], &[whole]) if low != high => Action::Split { halves: [low, high], whole },
            (None, Op::Join, &[whole], &[low, high]) => Action::Join { whole, halves: [low, high] },
            (None, Op::PredicateToWord, &[word], &[predicate]) => Action::Encode { word, predicate },
            (None, Op::WordToPredicate, &[predicate], &[word]) => Action::Decode { predicate, word },
            _ => return Err(Rejection::of(instr, Reason::UnknownForm)),
        })
    }

    fn row(&mut self, instr: &Instr, address: VReg, offset: i64, bits: u32) -> Result<Row, Rejection> {
        let Some(width) = self.prologue.width(address, self.slab) else {
            return Err(Rejection::of(instr, Reason::NotOwnElement));
        };
        if u64::from(bits) > 8 * width {
            return Err(Rejection::of(instr, Reason::WiderThanElement));
        }
        let Ok(offset) = u32::try_from(offset) else { return Err(Rejection::of(instr, Reason::OffsetOutOfRange)) };

        let row = Row { offset: offset.into(), width };
        self.rows.insert(row);
        Ok(row)
    }
}

/// Finds the instructions of `actual` that were not inserted among `expected`, in order. Returns which of those it found.
fn find_kept(expected: &[&Instr], actual: &[&Instr]) -> Result<Vec<bool>, Rejection> {
    let mut is_kept = vec![false; expected.len()];
    let mut remaining = expected.iter().enumerate();
    for instr in actual.iter().filter(|instr| !instr.is_inserted) {
        match remaining.find(|(_, original)| identity(original) == identity(instr)) {
            Some((index, _)) => is_kept[index] = true,
            None => return Err(Rejection::of(instr, Reason::Changed)),
        }
    }
    Ok(is_kept)
}
