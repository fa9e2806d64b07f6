//! This file finds how one warp of a kernel spends its time: which units it uses, and how long it waits.
//!
//! Each instruction carries ptxas's schedule: the cycles until the next one may issue, the scoreboard that its result
//! sets, and the scoreboards that it waits for. Following those gives the time of a warp that has the SM to itself.
//! Loops and branches count as they do in [`super::work`], except for the loops that only copy a tile.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cubin::{Cubin, Function};
use super::encoding;
use super::regions::Regions;
use super::word::{self, Word};
use crate::analysis::TRIPS;
use crate::target::nvptx::rates::Rates;

/// A result of shared memory, a shuffle, a special function or a conversion takes about so many cycles.
const SHORT_LATENCY: f64 = 25.0;
/// No instruction counts for more, so that sums keep their small terms.
const HIGHEST_FREQUENCY: f64 = 1e12;
/// Reuse distances are rounded up to a multiple of this many bytes.
const DISTANCE_STEP: u32 = 16;

const DEPBAR: u32 = 0x11a;
const STS: u32 = 0x188;
const SCOREBOARDS: usize = 6;

/// What one warp executes. The bytes are those of one of its threads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Activity {
    /// Its instructions as [`super::work`] counts them, before that brings two builds to equal work.
    pub nominal_instructions: f64,
    pub instructions: f64,
    /// Those of them that go to each kind of unit.
    pub integers: f64,
    pub floats: f64,
    pub doubles: f64,
    pub specials: f64,
    pub matrices: f64,
    pub barriers: f64,
    pub global_loads: f64,

    /// The cycles that the warp takes alone, if every load hits in L1.
    pub cycles: f64,
    /// How many times it would wait in full for global loads that miss, and for local ones.
    pub global_waits: f64,
    pub local_waits: f64,

    pub shared_bytes: f64,
    pub loaded_bytes: f64,
    pub copied_bytes: f64,
    pub stored_bytes: f64,
    pub local_stored_bytes: f64,
    /// The bytes of its local loads by reuse distance: the bytes that the thread has brought into L1 since it last
    /// touched the same slot.
    pub local_loaded_bytes: BTreeMap<u32, f64>,
    /// The bytes of a thread's stack.
    pub frame: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Integer,
    Float,
    Double,
    Special,
    Matrix,
    /// The product of a group of warps, which is as long as so many plain ones.
    GroupMatrix(u32),
    Barrier,
    /// Accesses have the bytes that they move for a thread.
    Shared(u32),
    Load(u32),
    /// A copy from global to shared memory.
    Copy(u32),
    EndOfCopies,
    Store(u32),
    LocalLoad(u32),
    LocalStore(u32),
    Other,
}

impl Kind {
    fn of(word: Word) -> Self {
        let bytes = encoding::width(word.bits(encoding::WIDTH_SHIFT, 3).into()).max(4);
        match word.opcode() {
            // ptxas pads with accesses that never run.
            _ if word.guard().predicate == word::TRUE && word.guard().is_negated => Self::Other,
            0x002..=0x01c | word::VIADD | 0x048 => Self::Integer,
            word::FMUL..=0x027 | 0x030..=0x035 => Self::Float,
            word::DMUL..=word::DFMA => Self::Double,
            // `FLO`, `POPC`, `MUFU` and the conversions.
            0x100..=0x109 => Self::Special,
            // These convert doubles.
            0x110..=0x113 => Self::Double,
            // `IMMA`, `HMMA` and `DMMA`.
            0x037 | 0x03c | 0x03f => Self::Matrix,
            // `HGMMA` and `QGMMA` count their columns in eights, and `IGMMA` counts three for sixteen.
            0x1f0 | 0x1f3 => Self::GroupMatrix((word.bits(53, 5) + 1).div_ceil(4)),
            0x1f1 => Self::GroupMatrix((word.bits(53, 6) / 6).max(1)),
            0x11d => Self::Barrier,
            // `LDS` and `STS`, then `SHFL` and `ATOMS`, and then `LDSM`, which loads up to four matrices.
            0x184 | STS => Self::Shared(bytes),
            0x189 | 0x18c => Self::Shared(4),
            0x03b => Self::Shared(4 << word.bits(72, 2)),
            // `LD` and `LDG`, then textures and atomics.
            0x180 | 0x181 => Self::Load(bytes),
            0x17e => Self::Load(32),
            0x160..=0x16f | 0x18a | 0x1a8 | 0x1a9 => Self::Load(4),
            // `LDGSTS` and `LDGDEPBAR`.
            0x1ae => Self::Copy(bytes),
            0x1af => Self::EndOfCopies,
            // `ST` and `STG`, then reductions.
            0x185 | 0x186 => Self::Store(bytes),
            0x17f => Self::Store(32),
            0x18e | 0x1a6 => Self::Store(4),
            0x183 => Self::LocalLoad(bytes),
            0x187 => Self::LocalStore(bytes),
            _ => Self::Other,
        }
    }
}

impl Activity {
    /// Reads a kernel and its callees from a cubin. Nothing is known of the code before sm_70, nor of a damaged cubin.
    pub fn of(bytes: &[u8], kernel: &str, rates: &Rates) -> Self {
        let mut activity = Self::default();
        if let Ok(cubin) = Cubin::read(bytes)
            && cubin.header.architecture >= 70
            && let Some(index) = cubin.functions.iter().position(|function| function.name == kernel)
        {
            for function in cubin.with_callees(index) {
                activity.add(function, &function.words(bytes), cubin.header.architecture, rates);
            }
        }
        activity
    }

    fn add(&mut self, function: &Function, words: &[Word], architecture: u32, rates: &Rates) {
        let regions = Regions::new(words, &function.subroutines, architecture);
        let copies_tile = tile_copies(words, &regions);
        let nominal = frequencies(&regions, |_| TRIPS);
        let frequencies = frequencies(&regions, |region| if copies_tile[region] { 1 } else { TRIPS });

        let mut trace = trace(words, &regions, architecture);
        // The callees in the kernel's section belong to both bodies.
        let end = function.subroutines.first().map_or(words.len(), |callee| callee.start);
        let is_second = |index| index < end && function.second_body.as_ref().is_some_and(|second| second.has(index));
        let runs = |index: usize| words[index].opcode() != word::NOP && !is_second(index);
        trace.retain(|visit| runs(visit.index));

        let (hit, miss) = (rates.l1.latency, rates.l2.latency);
        let [all_hit, globals_miss, locals_miss] =
            [(hit, hit), (miss, hit), (hit, miss)].map(|(global, local)| cycles(words, &trace, global, local, rates));
        let distances = reuse_distances(function, words, &trace);

        for index in (0..words.len()).filter(|&index| runs(index)) {
            let times = frequencies[regions.of_instruction[index]];
            self.count(Kind::of(words[index]), times, distances[index]);
            self.nominal_instructions += nominal[regions.of_instruction[index]];
            self.cycles += times * all_hit[index];
            self.global_waits += times * (globals_miss[index] - all_hit[index]) / (miss - hit);
            self.local_waits += times * (locals_miss[index] - all_hit[index]) / (miss - hit);
        }
        self.frame = self.frame.max(function.frame);
    }

    fn count(&mut self, kind: Kind, times: f64, distance: u32) {
        self.instructions += times;
        let (total, amount) = match kind {
            Kind::Integer => (&mut self.integers, 1),
            Kind::Float => (&mut self.floats, 1),
            Kind::Double => (&mut self.doubles, 1),
            Kind::Special => (&mut self.specials, 1),
            Kind::Matrix => (&mut self.matrices, 1),
            Kind::GroupMatrix(products) => (&mut self.matrices, products),
            Kind::Barrier => (&mut self.barriers, 1),
            Kind::Shared(bytes) => (&mut self.shared_bytes, bytes),
            Kind::Copy(bytes) => (&mut self.copied_bytes, bytes),
            Kind::Load(bytes) => {
                self.global_loads += times;
                (&mut self.loaded_bytes, bytes)
            }
            Kind::Store(bytes) => (&mut self.stored_bytes, bytes),
            Kind::LocalStore(bytes) => (&mut self.local_stored_bytes, bytes),
            Kind::LocalLoad(bytes) => {
                (self.local_loaded_bytes.entry(distance.next_multiple_of(DISTANCE_STEP)).or_default(), bytes)
            }
            Kind::EndOfCopies | Kind::Other => return,
        };
        *total += times * f64::from(amount);
    }
}

/// Returns how often each region runs. `guess` gives the trips of a loop whose counter does not tell them.
fn frequencies(regions: &Regions, guess: impl Fn(usize) -> u64) -> Vec<f64> {
    let mut frequencies: Vec<f64> = Vec::new();
    for (region, &(outer, trips)) in regions.all.iter().enumerate() {
        let outer = frequencies.get(outer).copied().unwrap_or(1.0);
        frequencies.push((outer * trips.map_or(guess(region) as f64, f64::from)).min(HIGHEST_FREQUENCY));
    }
    frequencies
}

/// Returns whether each region, with its inner loops, only copies from global to shared memory.
///
/// A block's threads share such a loop, and the tile fits in shared memory, so each thread has hardly a second trip.
fn tile_copies(words: &[Word], regions: &Regions) -> Vec<bool> {
    const LOADS: u8 = 1;
    const STORES: u8 = 2;
    const DOES_MORE: u8 = 4;
    let mut found = vec![0; regions.all.len()];
    for (&word, &region) in words.iter().zip(&regions.of_instruction) {
        found[region] |= match Kind::of(word) {
            Kind::Copy(_) => LOADS | STORES,
            Kind::Load(_) => LOADS,
            Kind::Shared(_) if word.opcode() == STS => STORES,
            // ptxas makes addresses and constants in the unit for floats too.
            Kind::Float if !(word::FMUL..=word::FFMA).contains(&word.opcode()) => 0,
            Kind::Integer | Kind::LocalLoad(_) | Kind::LocalStore(_) | Kind::Other => 0,
            _ => DOES_MORE,
        };
    }
    for (region, &(outer, _)) in regions.all.iter().enumerate().rev() {
        found[outer] |= found[region];
    }
    found.into_iter().map(|found| found == LOADS | STORES).collect()
}

/// One execution of the instruction at `index`. The last one that counts stands for all of them.
#[derive(Clone, Copy)]
struct Visit {
    index: usize,
    counts: bool,
}

/// Returns the instructions in order, with each loop twice. The second trip is like all the later ones.
fn trace(words: &[Word], regions: &Regions, architecture: u32) -> Vec<Visit> {
    let mut last_branches_back = BTreeMap::new();
    for (index, word) in words.iter().enumerate().filter(|(_, word)| word.opcode() == word::BRA) {
        let region = regions.of_instruction[index];
        if let Some(header) = word.target(index, architecture).filter(|&target| target <= index)
            && region != 0
            && regions.of_instruction[header] == region
        {
            last_branches_back.insert(region, (index, header));
        }
    }
    let headers: BTreeMap<usize, usize> = last_branches_back.into_values().collect();

    let mut trace = Vec::new();
    for index in 0..words.len() {
        trace.push(Visit { index, counts: true });
        if let Some(&header) = headers.get(&index) {
            // An inner loop makes only its first trip here.
            let region = regions.of_instruction[index];
            trace
                .extend((header..=index).map(|index| Visit { index, counts: regions.of_instruction[index] == region }));
        }
    }
    trace
}

/// Returns the cycles that each instruction takes, if global and local loads have these latencies.
fn cycles(words: &[Word], trace: &[Visit], global: f64, local: f64, rates: &Rates) -> Vec<f64> {
    let mut cycles = vec![0.0; words.len()];
    // When each result that a scoreboard counts will have arrived, in the order of issue.
    let mut pending: [Vec<f64>; SCOREBOARDS] = Default::default();
    let (mut now, mut copies_end) = (0.0_f64, 0.0);
    for &Visit { index, counts } in trace {
        let (word, start) = (words[index], now);
        for (scoreboard, results) in pending.iter_mut().enumerate() {
            let may_be_left = if word.has(116 + scoreboard as u32) {
                0
            } else if word.opcode() == DEPBAR && word.bits(44, 3) as usize == scoreboard {
                word.bits(38, 6) as usize
            } else {
                continue;
            };
            now = results.drain(..results.len().saturating_sub(may_be_left)).fold(now, f64::max);
        }

        let kind = Kind::of(word);
        let end = match kind {
            Kind::Load(_) | Kind::Copy(_) => now + global,
            Kind::LocalLoad(_) => now + local,
            Kind::EndOfCopies => copies_end,
            _ => now + SHORT_LATENCY,
        };
        if let Some(results) = pending.get_mut(word.bits(110, 3) as usize) {
            results.push(end);
        }
        match kind {
            Kind::Copy(_) => copies_end = end,
            // Each of the group's four warps has a quarter of the SM's units.
            Kind::GroupMatrix(products) => now += 4.0 * f64::from(products) * rates.matrix_cycles,
            _ => {}
        }
        now += f64::from(word.bits(105, 4).max(1));
        if counts {
            cycles[index] = now - start;
        }
    }
    cycles
}

/// Returns the reuse distance of each local access. One with an index may reach the whole frame.
fn reuse_distances(function: &Function, words: &[Word], trace: &[Visit]) -> Vec<u32> {
    let mut distances = vec![function.frame; words.len()];
    // The words of the frame, with the latest last. Each has the bytes of global memory that were loaded before its use.
    let mut recent: Vec<(u32, u32)> = Vec::new();
    let mut loaded = 0_u32;
    for &Visit { index, counts } in trace {
        if let Kind::Load(bytes) = Kind::of(words[index]) {
            loaded = loaded.saturating_add(bytes);
        }
        let found =
            function.local_accesses.binary_search_by_key(&(index * word::BYTES), |access| access.offset as usize);
        let Ok(access) = found.map(|position| function.local_accesses[position]) else { continue };
        let Some(slot) = access.slot else { continue };
        for part in slot / 4..(slot + access.bytes).div_ceil(4) {
            if let Some(position) = recent.iter().rposition(|&(other, _)| other == part) {
                if counts {
                    distances[index] = 4 * (recent.len() - position) as u32 + (loaded - recent[position].1);
                }
                recent.remove(position);
            }
            recent.push((part, loaded));
        }
    }
    distances
}
