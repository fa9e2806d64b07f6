//! Lines a rewritten function up with its original, and decodes what was inserted.

use std::collections::BTreeSet;

use index_vec::IndexVec;
use rustc_hash::FxHashSet;

use super::address::{Prologue, Row};
use super::{Sequence, Slab, asynchronous_registers, at};
use crate::analysis::Cfg;
use crate::mir::{BlockId, Function, Instr, OperandKind, VReg};
use crate::target::{Target, nvptx};

/// Somewhere that a thread keeps bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Place {
    Register(VReg),
    Slot(Row),
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// An original instruction that still runs.
    Kept,
    /// An original instruction that no longer does.
    Dropped,
    /// A copy of an original instruction.
    Recompute,
    /// A load or a store.
    Move {
        to: Place,
        from: Place,
        bits: i64,
    },
    Split {
        halves: [VReg; 2],
        whole: VReg,
    },
    Join {
        whole: VReg,
        halves: [VReg; 2],
    },
    /// A predicate to 1 or 0.
    Encode {
        word: VReg,
        predicate: VReg,
    },
    Decode {
        predicate: VReg,
        word: VReg,
    },
}

pub(super) struct Trace<'a> {
    pub function: &'a Function,
    pub cfg: Cfg,
    pub blocks: IndexVec<BlockId, Vec<(&'a Instr, Action)>>,
    pub rows: BTreeSet<Row>,
    pub callees: BTreeSet<String>,
}

pub(super) fn build<'a>(
    original: &'a Function,
    rewritten: &'a Function,
    slab: &Slab<'_>,
    in_kernel: bool,
) -> Result<Trace<'a>, String> {
    let cfg = Cfg::new(rewritten, Target::Nvptx);
    if cfg.successors != Cfg::new(original, Target::Nvptx).successors {
        return Err("the control flow has changed".into());
    }
    let originals = || original.instrs().map(|(_, instr)| instr);
    if let Some(instr) = originals().find(|instr| instr.is_phi() || instr.text().contains(slab.name)) {
        return Err(at(instr, "cannot be reasoned about: it is a PHI or names the slab"));
    }
    let is_pure = |instr: &Instr| nvptx::recompute_cost(instr, in_kernel).is_some();
    let mut decoder = Decoder {
        rewritten,
        slab,
        first_new_register: original.register_bound(),
        repeatable: originals().filter(|instr| is_pure(instr)).map(Instr::text).collect(),
        owned: asynchronous_registers(original),
        prologue: Prologue::default(),
        rows: BTreeSet::new(),
    };

    let mut blocks = IndexVec::new();
    for (id, block) in rewritten.blocks() {
        let code = |instr: &&Instr| !instr.is_debug();
        let mut expected = original.block(id).instrs().iter().filter(code).peekable();
        let mut actual = block.instrs().iter().filter(code).peekable();
        while id.index() == 0 && actual.next_if(|instr| decoder.opens(instr)).is_some() {}

        let kept: FxHashSet<Option<u32>> = block.instrs().iter().map(Instr::origin).collect();
        let (mut actions, mut sequence) = (Vec::new(), Sequence::default());
        loop {
            // What was dropped takes effect, in the original's terms, as early as its order allows.
            while let Some(instr) = expected.next_if(|instr| !kept.contains(&instr.origin())) {
                actions.push((instr, if is_pure(instr) { Action::Dropped } else { Err(at(instr, "is missing"))? }));
            }
            let Some(instr) = actual.next() else { break };
            if instr.origin().is_none() {
                if sequence.is_open() {
                    return Err(at(instr, "stands inside a call sequence or after a branch"));
                }
                actions.push((instr, decoder.decode(instr)?));
                continue;
            }
            expected
                .next()
                .filter(|next| next.text() == instr.text())
                .ok_or_else(|| at(instr, "is changed or out of order"))?;
            sequence.pass(instr);
            actions.push((instr, Action::Kept));
        }
        if let Some(instr) = expected.next() {
            return Err(at(instr, "is missing"));
        }
        blocks.push(actions);
    }
    let callees = originals().filter_map(|instr| Some(nvptx::callee(instr)?.name()?.into_owned())).collect();
    Ok(Trace { function: rewritten, cfg, blocks, rows: decoder.rows, callees })
}

struct Decoder<'a> {
    rewritten: &'a Function,
    slab: &'a Slab<'a>,
    first_new_register: usize,
    repeatable: FxHashSet<&'a str>,
    /// An asynchronous instruction may be using these at any time.
    owned: FxHashSet<VReg>,
    prologue: Prologue,
    rows: BTreeSet<Row>,
}

impl Decoder<'_> {
    /// Whether `instr` goes on with the prologue. Its registers are new, and nothing else may write them.
    fn opens(&mut self, instr: &Instr) -> bool {
        let is_new = |register: VReg| register.index() >= self.first_new_register && !self.prologue.defines(register);
        instr.origin().is_none() && instr.defs().all(is_new) && self.prologue.evaluate(instr)
    }

    fn decode(&mut self, instr: &Instr) -> Result<Action, String> {
        if instr.defs().any(|register| self.prologue.defines(register)) {
            return Err(at(instr, "overwrites the address of the thread's slots"));
        }
        if instr.defs().chain(instr.uses()).any(|register| self.owned.contains(&register)) {
            return Err(at(instr, "touches a register of an asynchronous instruction"));
        }
        if self.repeatable.contains(instr.text()) {
            return Ok(Action::Recompute);
        }
        let registers: Vec<VReg> = instr.operands().filter_map(|operand| operand.register()).collect();
        let numbers: Vec<i64> = instr.operands().filter_map(|operand| operand.immediate()).collect();
        let letter = |kind| match kind {
            OperandKind::Virtual(_) => 'r',
            OperandKind::Immediate => 'i',
            _ => '?',
        };
        let operands = instr.operands().take(instr.operands().len() - usize::from(instr.debug_location().is_some()));
        let shape: String =
            operands.map(|operand| if operand.is_def() { 'd' } else { letter(operand.kind()) }).collect();
        let classes: Vec<&str> =
            registers.iter().map(|&register| self.rewritten.class_name(register).unwrap_or("")).collect();
        let moves = |kind: &str, bits: i64| {
            instr.opcode() == format!("{kind}_i{bits}") && classes == [&format!("b{bits}"), "b32"]
        };

        Ok(match (instr.opcode(), shape.as_str(), &registers[..], &numbers[..]) {
            (_, "diiiiiiri", &[value, address], &[8, 0, 3, 3, bits, -1, offset]) if moves("LD", bits) => {
                Action::Move { to: Place::Register(value), from: self.slot(instr, address, offset, bits)?, bits }
            }
            (_, "riiiiri", &[value, address], &[8, 0, 3, bits, offset]) if moves("ST", bits) => {
                Action::Move { to: self.slot(instr, address, offset, bits)?, from: Place::Register(value), bits }
            }
            ("I64toV2I32" | "I128toV2I64", "ddr", &[low, high, whole], _) if low != high => {
                Action::Split { halves: [low, high], whole }
            }
            ("V2I32toI64" | "V2I64toI128", "drr", &[whole, low, high], _) => {
                Action::Join { whole, halves: [low, high] }
            }
            ("SELP_b32ii", "diir", &[word, predicate], [1, 0]) => Action::Encode { word, predicate },
            ("SETP_i32ri", "drii", &[predicate, word], [0, nvptx::COMPARE_NOT_EQUAL]) => {
                Action::Decode { predicate, word }
            }
            _ => return Err(at(instr, "is neither an original instruction nor a form that a rewrite may insert")),
        })
    }

    fn slot(&mut self, instr: &Instr, address: VReg, offset: i64, bits: i64) -> Result<Place, String> {
        let width = self.prologue.width(address, self.slab).filter(|&width| bits as u64 <= 8 * width);
        let width = width.ok_or_else(|| at(instr, "does not address the thread's own element of the slab"))?;
        let row = Row { offset: u32::try_from(offset).map_err(|_| at(instr, "is outside the slab"))?.into(), width };
        self.rows.insert(row);
        Ok(Place::Slot(row))
    }
}
