//! This file lists a function's machine instructions with what it takes to find their places in the PTX: each one's
//! line, how often it runs, and for a spill the instruction that it serves.

use std::collections::BTreeSet;

use super::cubin::{Cubin, Function};
use super::encoding::{self, LOAD_SHARED, STORE_LOCAL, STORE_SHARED};
use super::lines::LineTable;
use super::origins::{line_of, writes};
use super::regions::{self, Position, Regions};
use super::word::{self, Form, Word};
use super::work::PAYLOAD;
use crate::Error;
use crate::analysis::TRIPS;

/// A spill's partner is looked for among this many instructions.
const LONGEST_SEARCH: usize = 1000;

/// One machine instruction.
pub(crate) struct Step {
    /// Its line of PTX, counted from 1. A spill has none, since ptxas gives it that of whatever comes before it.
    pub line: Option<u32>,
    pub opcode: u32,
    pub role: Role,
    /// The predicate that it runs under, and whether that is negated.
    pub guard: Option<(u32, bool)>,
    pub position: Position,
    /// How often it runs, if every branch goes both ways and a loop without a constant count has [`TRIPS`] trips.
    pub frequency: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Spill(Spill),
    /// A store or a barrier, which ptxas never moves past a branch.
    Effect,
    /// A load or floating-point arithmetic. Unrolling makes one for each trip.
    Payload,
    /// Integer arithmetic. Unrolling may merge those of several trips.
    Integer,
    /// A conditional branch or exit.
    Branch {
        repeats_loop: bool,
    },
    /// A call of one of ptxas's own subroutines, such as the slow path of a division.
    SlowPath,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Spill {
    pub is_store: bool,
    /// NVIDIA's pragma has moved it from local memory.
    pub is_shared: bool,
    pub bytes: u32,
    /// The offset of its slot.
    pub slot: u32,
    /// The step that makes the value which it stores, or the first that reads the value which it loads.
    pub partner: Option<usize>,
}

/// Returns the name and the steps of the kernel, and of each callee that has code of its own.
///
/// The `binary` is for sm_70 or later, and must have been assembled with `-lineinfo`.
pub(crate) fn steps(binary: &[u8], kernel: &str) -> Result<Vec<(String, Vec<Step>)>, Error> {
    let cubin = Cubin::read(binary)?;
    let table = LineTable::of_ptx(binary)?;
    let functions = cubin.position(kernel).map(|index| cubin.with_callees(index)).unwrap_or_default();
    let steps_of = |function| steps_of(function, binary, &table, cubin.header.architecture);
    Ok(functions.into_iter().map(|function| (function.name.clone(), steps_of(function))).collect())
}

fn steps_of(function: &Function, binary: &[u8], table: &LineTable, architecture: u32) -> Vec<Step> {
    let words = function.words(binary);
    let spills = function.all_spills();
    let lines: Vec<Option<u32>> =
        (0..words.len()).map(|index| line_of(table, function, index).filter(|_| !spills.contains(&index))).collect();
    let regions = Regions::new(&words, &function.subroutines, architecture);
    let frequencies = frequencies(&regions, &lines);
    let positions = regions::positions(&words, &function.subroutines, architecture);

    let mut steps = Vec::new();
    for (index, (&word, position)) in words.iter().zip(positions).enumerate() {
        let target = word.target(index, architecture);
        let is_internal = |start| function.subroutines.iter().any(|found| found.start == start && found.is_internal);
        let role = match word.opcode() {
            _ if spills.contains(&index) => Role::Spill(spill_at(index, &words, &spills)),
            word::BRA | word::EXIT if word.conditions().is_some_and(|all| !all.is_empty()) => {
                let is_in_loop = regions.of_instruction[index] != 0;
                let goes_back = word.opcode() == word::BRA && target.is_some_and(|target| target <= index);
                Role::Branch { repeats_loop: is_in_loop && goes_back }
            }
            word::CALL_REL if target.is_some_and(is_internal) => Role::SlowPath,
            0x11d | 0x185..=0x188 | 0x18e => Role::Effect,
            opcode if PAYLOAD.contains(&opcode) || opcode == LOAD_SHARED => Role::Payload,
            word::IADD3 | word::LOP3 | word::PRMT | word::SHF | word::LEA | word::VIADD => Role::Integer,
            // ptxas spells a copy as a product of zeros.
            word::IMAD if word.bits(24, 8) != word::RZ => Role::Integer,
            _ => Role::Other,
        };
        let guard = word.guard();
        steps.push(Step {
            line: lines[index],
            opcode: word.opcode(),
            role,
            guard: (!guard.always_holds()).then_some((guard.predicate, guard.is_negated)),
            position,
            frequency: frequencies[regions.of_instruction[index]],
        });
    }
    steps
}

/// Returns how often each region runs. A loop that only finishes the trips of an unrolled one counts as one trip.
fn frequencies(regions: &Regions, lines: &[Option<u32>]) -> Vec<f64> {
    let mut all_lines = vec![Vec::new(); regions.all.len()];
    for (&region, line) in regions.of_instruction.iter().zip(lines) {
        all_lines[region].extend(*line);
    }
    let line_sets: Vec<BTreeSet<u32>> = all_lines.iter().map(|lines| lines.iter().copied().collect()).collect();

    let mut frequencies = vec![1.0];
    for (region, &(outer, trips)) in regions.all.iter().enumerate().skip(1) {
        let own = &all_lines[region];
        let is_unrolled_twin = |other: usize| {
            let in_common = own.iter().filter(|line| line_sets[other].contains(line)).count();
            regions.all[other].0 == outer && 2 * all_lines[other].len() > 3 * own.len() && 2 * in_common > own.len()
        };
        let guess = if (1..regions.all.len()).any(is_unrolled_twin) { 1.0 } else { TRIPS as f64 };
        frequencies.push(frequencies[outer] * trips.map_or(guess, f64::from));
    }
    frequencies
}

fn spill_at(index: usize, words: &[Word], spills: &BTreeSet<usize>) -> Spill {
    let word = words[index];
    let is_store = matches!(word.opcode(), STORE_LOCAL | STORE_SHARED);
    let traffic = encoding::traffic_of(word);
    let bytes = traffic.local + traffic.shared;
    let first = word.bits(if is_store { 32 } else { 16 }, 8);
    let registers = first..first + bytes / 4;

    let partner = if is_store {
        let mut earlier = (0..index).rev().take(LONGEST_SEARCH);
        earlier.find(|&other| registers.clone().any(|register| writes(words[other], register)))
    } else {
        let mut later = (index + 1..words.len()).take(LONGEST_SEARCH).filter(|other| !spills.contains(other));
        let is_read = |other: usize| registers.clone().any(|register| reads(words[other], register));
        let is_lost = |other: usize| registers.clone().all(|register| writes(words[other], register));
        later.find(|&other| is_read(other) || is_lost(other)).filter(|&other| is_read(other))
    };
    Spill { is_store, is_shared: traffic.shared > 0, bytes, slot: word.bits(40, 24), partner }
}

/// Tells whether `word` reads `register`, by the fields that nearly all instructions have their inputs in.
fn reads(word: Word, register: u32) -> bool {
    use word::{DADD, DFMA, DMUL, DSETP, FFMA, HFMA2, IADD3, IMAD, IMAD_WIDE, LEA, LOP3, PRMT, SHF};

    let opcode = word.opcode();
    let has = |field: u32, count: u32| (word.bits(field, 8)..word.bits(field, 8) + count).contains(&register);
    let moved = (encoding::width(word.bits(encoding::WIDTH_SHIFT, 3).into()) / 4).max(1);
    match opcode {
        _ if word.is_uniform() => false,
        word::CS2R | word::VOTE | word::PLOP3 | word::NOP..=0x15f | 0x1ac | 0x1c2..=0x1c4 => false,
        // An address in global memory takes two registers.
        0x180 | 0x181 => has(24, 2),
        0x182..=0x184 => has(24, 1),
        STORE_LOCAL | STORE_SHARED => has(24, 1) || has(32, moved),
        0x185.. => has(24, 2) || has(32, moved),
        // Copies, conversions and the special functions have only a second input.
        word::MOV | 0x100..=0x10f => word.form() == Form::Registers && has(32, 1),
        0x110..=0x117 => word.form() == Form::Registers && has(32, 2),
        _ => {
            let count = if matches!(opcode, DADD | DMUL | DFMA | DSETP) { 2 } else { 1 };
            let has_three = matches!(opcode, FFMA | DFMA | HFMA2 | IMAD | IMAD_WIDE | IADD3 | LEA | LOP3 | PRMT | SHF);
            has(24, count)
                || (word.form() == Form::Registers && has(32, count))
                || ((has_three || opcode == DADD) && has(64, if opcode == IMAD_WIDE { 2 } else { count }))
        }
    }
}
