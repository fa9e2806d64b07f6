//! This file estimates what one thread of a kernel executes, so that two builds of it can be compared.
//!
//! A loop runs as often as its counter says, or else [`TRIPS`] times. Both arms of a branch count in full. Builds that
//! unroll differently are brought to equal work by the instructions that ptxas neither adds nor removes.

use serde::{Deserialize, Serialize};

use super::cubin::Function;
use super::encoding::{self, Traffic};
use super::regions::Regions;
use super::word::{self, Word};
use crate::analysis::TRIPS;

/// Counts that differ by less than this factor are of the same work. ptxas moves and repeats a few instructions.
const SAME_WORK: f64 = 1.15;
/// No instruction counts for more, so that sums keep their small terms.
const HIGHEST_FREQUENCY: f64 = 1e12;

/// Floating-point and matrix arithmetic, barriers, shuffles, and accesses to global memory.
pub(super) const PAYLOAD: [u32; 22] = [
    0x020, 0x021, 0x023, 0x026, 0x028, 0x029, 0x02b, 0x030, 0x032, 0x037, 0x03c, 0x03f, 0x108, 0x11d, 0x180, 0x181,
    0x185, 0x186, 0x189, 0x18e, 0x1a8, 0x1ae,
];
/// `LOP3`, `PRMT` and `SHF` are the payload of a hash, but elsewhere they make addresses, which ptxas may repeat.
const LOGIC: [u32; 3] = [word::LOP3, word::PRMT, word::SHF];

/// A kernel's instructions by loop. The first region is the code outside all loops.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Work(Vec<Region>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Region {
    outer: usize,
    depth: usize,
    trips: Option<u32>,
    instructions: u32,
    payload: u32,
    logic: u32,
    traffic: Traffic,
    spills: u32,
}

/// What one thread executes. All but the instructions are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Executed {
    pub instructions: f64,
    pub local: f64,
    /// The part of the local traffic that is spills.
    pub spills: f64,
    pub shared: f64,
    /// The traffic of global and generic accesses.
    pub other: f64,
}

/// One body of a kernel that has two. Any other function has only a first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Body {
    First,
    /// Its work serves only to compare loops, and has no spills.
    Second,
}

impl Work {
    /// Adds a function of the cubin that has these `bytes`. Nothing is known of the code before sm_70.
    pub fn add(&mut self, function: &Function, body: Body, bytes: &[u8], architecture: u32) {
        if architecture < 70 {
            return;
        }
        let mut words = function.words(bytes);
        if let Some(second) = &function.second_body {
            // The callees in the kernel's section belong to both bodies.
            let end = function.subroutines.first().map_or(words.len(), |callee| callee.start);
            for (index, word) in words[..end].iter_mut().enumerate() {
                if second.has(index) != (body == Body::Second) {
                    *word = Word(word::NOP.into());
                }
            }
        }
        let found = Regions::new(&words, &function.subroutines, architecture);
        let first = self.0.len();
        for (index, &(outer, trips)) in found.all.iter().enumerate() {
            self.0.push(Region { outer: first + outer, depth: found.depth(index), trips, ..Region::default() });
        }

        for (word, &region) in words.iter().zip(&found.of_instruction) {
            let region = &mut self.0[first + region];
            region.instructions += u32::from(word.opcode() != word::NOP);
            region.payload += u32::from(PAYLOAD.contains(&word.opcode()));
            region.logic += u32::from(LOGIC.contains(&word.opcode()));
            region.traffic += encoding::traffic_of(*word);
        }
        for access in function.local_accesses.iter().filter(|access| access.is_spill && body == Body::First) {
            self.0[first + found.of_instruction[access.offset as usize / word::BYTES]].spills += access.bytes;
        }
    }

    /// Returns what this build executes for the work that `reference`, another build of the kernel, does.
    pub fn executed(&self, reference: &Self) -> Executed {
        let theirs = reference.frequencies(reference.0.iter().map(|region| region.trips));
        let total = |work: &Self, frequencies: &[f64], count: &dyn Fn(&Region) -> u32| -> f64 {
            work.0.iter().zip(frequencies).map(|(region, times)| times * f64::from(count(region))).sum()
        };
        let is_hash = 3.0 * total(reference, &theirs, &|region| region.logic)
            > total(reference, &theirs, &|region| region.instructions);
        let payload = |region: &Region| region.payload + if is_hash { region.logic } else { 0 };

        let ours = self.frequencies(self.trips_as_in(reference, &payload));
        let (wanted, done) = (total(reference, &theirs, &payload), total(self, &ours, &payload));
        let scale = if is_same_work(wanted, done) || wanted * done == 0.0 { 1.0 } else { wanted / done };
        let scaled = |count: &dyn Fn(&Region) -> u32| scale * total(self, &ours, count);
        Executed {
            instructions: scaled(&|region| region.instructions),
            local: scaled(&|region| region.traffic.local),
            spills: scaled(&|region| region.spills),
            shared: scaled(&|region| region.traffic.shared),
            other: scaled(&|region| region.traffic.other),
        }
    }

    /// Returns whether it has the loops of `reference`, another build of the kernel, each unrolled as often.
    pub fn unrolls_as(&self, reference: &Self) -> bool {
        let is_alike = |(ours, theirs): (&Region, &Region)| {
            ours.depth == theirs.depth && (ours.depth == 0 || is_same_work(ours.payload.into(), theirs.payload.into()))
        };
        self.0.len() == reference.0.len() && self.0.iter().zip(&reference.0).all(is_alike)
    }

    /// A loop that the reference has too takes its trips from there, since a spilled counter hides them in one build.
    fn trips_as_in(&self, reference: &Self, payload: &dyn Fn(&Region) -> u32) -> impl Iterator<Item = Option<u32>> {
        let mut unmatched = &reference.0[..];
        let mut trips = Vec::new();
        for region in &self.0 {
            let is_same_loop = |other: &Region| {
                other.depth == region.depth && is_same_work(payload(other).into(), payload(region).into())
            };
            match unmatched.iter().position(is_same_loop).filter(|_| region.depth > 0) {
                Some(position) => {
                    trips.push(unmatched[position].trips);
                    unmatched = &unmatched[position + 1..];
                }
                None => trips.push(region.trips),
            }
        }
        trips.into_iter()
    }

    fn frequencies(&self, trips: impl Iterator<Item = Option<u32>>) -> Vec<f64> {
        let mut frequencies: Vec<f64> = Vec::new();
        for (region, trips) in self.0.iter().zip(trips) {
            let outer = if region.depth == 0 { 1.0 } else { frequencies[region.outer] };
            frequencies.push((outer * trips.map_or(TRIPS as f64, f64::from)).min(HIGHEST_FREQUENCY));
        }
        frequencies
    }
}

fn is_same_work(one: f64, other: f64) -> bool {
    one <= SAME_WORK * other && other <= SAME_WORK * one
}
