//! This file finds the registers that are live at each instruction of a function, and carries them through its calls.
//!
//! ptxas keeps to no convention in calling a procedure of the same section. So such a call reads what the callee needs,
//! and writes what the callee writes. Any other call keeps to the ABI.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use index_vec::IndexVec;

use super::control::{Control, Transfer, conditions};
use super::disassembly::{Access, Instruction};
use super::operands::{access_of, predicates_written};
use crate::analysis::{Effect, RegisterSet, guarded_liveness};
use crate::code::{BlockId, reverse_postorder};

const STACK_POINTER: usize = 1;
/// Under the ABI these pass arguments and results, and a callee need not save them.
const ARGUMENTS: RangeInclusive<usize> = 4..=15;
const RETURN_ADDRESS: RangeInclusive<usize> = 20..=21;

/// Instructions are named by their index.
pub(super) struct Live {
    /// The registers that hold a value before each instruction.
    pub held: Vec<RegisterSet>,
    /// A call writes only its results.
    pub written: Vec<RegisterSet>,
    /// For each procedure, the call across which the most is kept. The procedure is shown as it runs for that call.
    pub callers: Vec<Option<usize>>,
}

/// What a procedure means to its callers.
#[derive(Clone, Default, PartialEq)]
struct Summary {
    needs: RegisterSet,
    results: RegisterSet,
    /// It or its callees may leave other values in these.
    clobbered: RegisterSet,
    /// It stores these on entry, and loads them again before it returns.
    saved: RegisterSet,
}

/// Returns what each instruction reads and writes. The error is the first for which that is not known.
pub(super) fn accesses(code: &[Instruction], architecture: u32) -> Result<Vec<Access>, &Instruction> {
    let access = |instruction: &Instruction| match Transfer::of(instruction) {
        Transfer::None => (architecture >= 70).then(|| access_of(instruction)).flatten().or(instruction.marked),
        // nvdisasm's marks on a call or a return are those of the ABI, whatever the callee does.
        _ if architecture >= 70 => access_of(instruction),
        Transfer::Jump => instruction.marked,
        _ => Some(Access::default()),
    };
    code.iter().map(|instruction| access(instruction).ok_or(instruction)).collect()
}

/// Tells whether `code` has an instruction whose registers only nvdisasm's own marks can tell.
pub(crate) fn needs_marks(code: &[Instruction], architecture: u32) -> bool {
    accesses(code, architecture).is_err()
}

impl Live {
    pub fn new(code: &[Instruction], accesses: &[Access], control: &Control, is_kernel: bool) -> Self {
        let mut solver = Solver::new(code, accesses, control);
        let mut live = solver.solve();
        if solver.add_values_of_abi(&live, is_kernel) {
            live = solver.solve();
        }

        let mut written: Vec<RegisterSet> = solver.effects.iter().map(|effect| effect.written).collect();
        for &(call, _) in &control.calls {
            written[call] &= live[call].1;
        }
        // What nothing has written yet holds no value, and the stack pointer is never given up.
        let on_entry =
            |procedure: usize| if is_kernel && procedure == 0 { RegisterSet::ZERO } else { !RegisterSet::ZERO };
        let defined = forwards(control, on_entry, |index, defined| defined | written[index]);
        let held = live.iter().zip(defined).map(|(&(before, _), defined)| (before | set([STACK_POINTER])) & defined);

        let mut found = Self { held: held.collect(), written, callers: vec![None; control.procedures.len()] };
        found.add_what_callers_keep(&solver, &live);
        found
    }

    /// A caller's values stay in their registers while the callee runs.
    fn add_what_callers_keep(&mut self, solver: &Solver<'_>, live: &[(RegisterSet, RegisterSet)]) {
        let control = solver.control;
        let count = control.procedures.len();
        let mut calls_of = vec![Vec::new(); count];
        let mut callees_of = vec![Vec::new(); count];
        for &(call, callee) in &control.calls {
            for callee in callee.map_or_else(|| solver.unnamed.clone(), |callee| vec![callee]) {
                calls_of[callee].push(call);
                callees_of[control.procedure_of(call)].push(callee);
            }
        }

        // Callers come before their callees. A recursive call comes too late, and is passed over.
        let mut inherited: Vec<Option<RegisterSet>> = vec![None; count];
        for procedure in reverse_postorder(count, |caller| callees_of[caller].iter().copied()) {
            let Summary { clobbered, saved, .. } = solver.summaries[procedure];
            let kept = |&call: &usize| {
                let kept = inherited[control.procedure_of(call)]? | self.held[call] & live[call].1;
                Some((call, kept & !clobbered & !self.written[call]))
            };
            let most = calls_of[procedure].iter().rev().filter_map(kept).max_by_key(|(_, kept)| kept.count_ones());
            let kept = most.map_or(RegisterSet::ZERO, |(_, kept)| kept & !saved);
            self.callers[procedure] = most.map(|(call, _)| call);
            inherited[procedure] = Some(kept);
            for held in self.held[control.procedures[procedure].clone()].iter_mut().filter(|held| held.any()) {
                *held |= kept;
            }
        }
    }
}

struct Solver<'a> {
    code: &'a [Instruction],
    control: &'a Control,
    effects: Vec<Effect>,
    summaries: Vec<Summary>,
    /// No call names these callees, so they are called through pointers.
    unnamed: Vec<usize>,
}

impl<'a> Solver<'a> {
    fn new(code: &'a [Instruction], accesses: &[Access], control: &'a Control) -> Self {
        let mut effects = Vec::with_capacity(code.len());
        for (instruction, &Access { read, written }) in code.iter().zip(accesses) {
            let (runs, is_skipped) = conditions(instruction);
            let predicates = match Transfer::of(instruction) {
                Transfer::None => predicates_written(instruction),
                Transfer::Call => u8::MAX,
                _ => 0,
            };
            effects.push(Effect { read, written, runs, is_skipped, predicates });
        }
        for &(call, _) in control.calls.iter().filter(|(_, callee)| callee.is_none()) {
            effects[call].written = set(ARGUMENTS);
        }

        let summary = |range: &Range<usize>| Summary {
            saved: saved(&code[range.clone()], &accesses[range.clone()]),
            ..Summary::default()
        };
        let is_unnamed = |&procedure: &usize| control.calls.iter().all(|&(_, callee)| callee != Some(procedure));
        let unnamed = (1..control.procedures.len()).filter(is_unnamed).collect();
        let mut solver =
            Self { code, control, effects, summaries: control.procedures.iter().map(summary).collect(), unnamed };
        solver.find_clobbered();
        solver
    }

    fn named_calls(&self) -> impl Iterator<Item = (usize, usize)> + use<'a> {
        self.control.calls.iter().filter_map(|&(call, callee)| Some((call, callee?)))
    }

    fn find_clobbered(&mut self) {
        loop {
            let before = self.summaries.clone();
            for (summary, range) in self.summaries.iter_mut().zip(&self.control.procedures) {
                let written = self.effects[range.clone()].iter().fold(RegisterSet::ZERO, |all, one| all | one.written);
                summary.clobbered = written & !summary.saved & !set([STACK_POINTER]);
            }
            if self.summaries == before {
                return;
            }
            for (call, callee) in self.named_calls() {
                self.effects[call].written = self.summaries[callee].clobbered;
            }
        }
    }

    /// Returns what is live before and after each instruction. A callee's results decide what it needs, and so on.
    fn solve(&mut self) -> Vec<(RegisterSet, RegisterSet)> {
        loop {
            for (call, callee) in self.named_calls() {
                self.effects[call].read |= self.summaries[callee].needs;
            }
            for (summary, range) in self.summaries.iter().zip(&self.control.procedures) {
                for index in range.clone().filter(|&index| Transfer::of(&self.code[index]) == Transfer::Return) {
                    self.effects[index].read |= summary.results | summary.saved;
                }
            }

            let live = guarded_liveness(&self.control.blocks, &self.effects);
            let before = self.summaries.clone();
            for (call, callee) in self.named_calls() {
                let summary = &mut self.summaries[callee];
                summary.results |= live[call].1 & summary.clobbered;
                summary.needs |= live[self.control.procedures[callee].start].0 & !summary.saved;
            }
            if self.summaries == before {
                return live;
            }
        }
    }

    /// Where the other side of a call is not at hand, the values that nothing else reads must be meant for it.
    ///
    /// Returns whether there were any.
    fn add_values_of_abi(&mut self, live: &[(RegisterSet, RegisterSet)], is_kernel: bool) -> bool {
        let mut readers: Vec<(usize, RegisterSet)> = Vec::new();
        for &(call, _) in self.control.calls.iter().filter(|(_, callee)| callee.is_none()) {
            readers.push((call, set(ARGUMENTS.chain(RETURN_ADDRESS))));
        }
        for procedure in self.unnamed.iter().copied().chain((!is_kernel).then_some(0)) {
            let returns = self.control.procedures[procedure].clone();
            let returns = returns.filter(|&index| Transfer::of(&self.code[index]) == Transfer::Return);
            readers.extend(returns.map(|index| (index, set(ARGUMENTS))));
        }

        let unread = forwards(
            self.control,
            |_| RegisterSet::ZERO,
            |index, unread| {
                let written = self.effects[index].written;
                match Transfer::of(&self.code[index]) {
                    Transfer::Call => unread & !written & !set(RETURN_ADDRESS),
                    _ => unread & !written | written & !live[index].1,
                }
            },
        );
        for &(index, candidates) in &readers {
            self.effects[index].read |= unread[index] & candidates;
        }
        !readers.is_empty()
    }
}

fn set(registers: impl IntoIterator<Item = usize>) -> RegisterSet {
    let mut set = RegisterSet::ZERO;
    for register in registers {
        set.set(register, true);
    }
    set
}

/// Returns the registers that a procedure stores before it has written them, and loads again from the same place.
fn saved(code: &[Instruction], accesses: &[Access]) -> RegisterSet {
    let (mut written, mut saved, mut return_address) = (RegisterSet::ZERO, RegisterSet::ZERO, RegisterSet::ZERO);
    let mut saves = Vec::new();
    for (instruction, access) in code.iter().zip(accesses) {
        match instruction.opcode() {
            "STL" => saves.extend(instruction.operands().first().map(|&place| (place, access.read & !written))),
            "LDL" => {
                let place = instruction.operands().last().copied();
                for &(_, stored) in saves.iter().filter(|&&(other, _)| Some(other) == place) {
                    saved |= stored & access.written;
                }
            }
            "RET" => return_address |= access.read,
            _ => {}
        }
        written |= access.written;
        saves.pop_if(|(_, stored)| stored.not_any());
    }
    saved & !return_address & !set(ARGUMENTS)
}

/// Returns, for each instruction, the union of what `step` makes of a set along all paths from its procedure's entry.
///
/// Code that no path reaches has the empty set.
pub(super) fn forwards(
    control: &Control,
    on_entry: impl Fn(usize) -> RegisterSet,
    step: impl Fn(usize, RegisterSet) -> RegisterSet,
) -> Vec<RegisterSet> {
    let mut before = vec![RegisterSet::ZERO; control.block_of.len()];
    let mut entering: IndexVec<BlockId, Option<RegisterSet>> = vec![None; control.blocks.len()].into();
    let mut pending = BTreeSet::new();
    for (procedure, range) in control.procedures.iter().enumerate() {
        entering[control.block_of[range.start]] = Some(on_entry(procedure));
        pending.insert(control.block_of[range.start]);
    }
    while let Some(block) = pending.pop_first() {
        let mut state = entering[block].unwrap_or_default();
        for index in control.blocks[block].instructions.clone() {
            before[index] = state;
            state = step(index, state);
        }
        for &(successor, _) in &control.blocks[block].successors {
            let joined = Some(entering[successor].unwrap_or_default() | state);
            if std::mem::replace(&mut entering[successor], joined) != joined {
                pending.insert(successor);
            }
        }
    }
    before
}
