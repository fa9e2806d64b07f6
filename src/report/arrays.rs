//! Words what is known of a thread's arrays in local memory, and what became of them.

use super::names::full_name;
use super::text::{counted, printable};
use crate::arrays::{Array, Index};
use crate::rewrite::{Figures, Outcome};

/// Returns a line for each array of a kernel that had a goal.
pub(super) fn array_lines(outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, (array, reason)) in (1..).zip(&outcome.arrays) {
        let fate = match reason {
            Some(reason) => format!("stays in local memory: {}", printable(reason)),
            None => "moves to shared memory".to_owned(),
        };
        lines.push(format!("array {number} ({}) {fate}", place(array, outcome)));
    }
    lines
}

/// Returns the advice on a kernel whose arrays were moved as a trial, as far as they can be.
pub(super) fn array_advice(outcome: &Outcome, by_auto: bool) -> Vec<String> {
    let mut sentences = Vec::new();
    for (number, (array, reason)) in (1..).zip(&outcome.arrays) {
        let index = match array.index {
            Index::Constant => "is never indexed at run time",
            Index::Alike => "has the same index in all threads of a warp",
            Index::Differs => "has an index that differs by thread, but only in a few accesses",
            Index::DiffersOften => "has an index that differs by thread, in many accesses",
        };
        let mut sentence = format!("Array {number} ({}) {index}.", place(array, outcome));
        if let Some(reason) = reason {
            sentence += &format!(" It does not move to shared memory: {}.", printable(reason));
        }
        sentences.push(sentence);
    }

    let Some((chosen, (before, after))) = outcome.chosen().zip(outcome.untouched.as_ref().zip(outcome.final_figures()))
    else {
        return sentences;
    };
    let local = |figures: &Figures| figures.measured.traffic.local;
    let blocks = after.blocks.unwrap_or(0);
    let blocks = match before.blocks {
        Some(old) if old != blocks => format!("takes the blocks per SM from {old} to {blocks}"),
        _ => format!("keeps {} per SM", counted(blocks, "block")),
    };
    sentences.push(format!(
        "Tried: moving {} takes {} bytes of shared memory, leaves {} of {} bytes of local traffic, and {blocks}.",
        chosen.candidate.arrays(),
        chosen.slab_bytes,
        local(after),
        local(before),
    ));
    let differs = |(array, reason): &(Array, Option<String>)| reason.is_none() && array.index >= Index::Differs;
    sentences.push(match (by_auto, outcome.arrays.iter().any(differs)) {
        (true, _) => "Moving pays where the index differs by thread, and `--auto` does it.".to_owned(),
        (false, true) => "`--auto` expects no gain from that, but `regroom tune` can measure it.".to_owned(),
        (false, false) => "That is unlikely to be faster, since local memory serves such indices well.".to_owned(),
    });
    sentences
}

fn place(array: &Array, outcome: &Outcome) -> String {
    let mut place = format!("{} bytes at offset {} of ", array.bytes, array.offset);
    if array.function == outcome.kernel {
        place += "the stack frame";
    } else {
        place += &format!("the stack frame of {}", full_name(&array.function));
    }
    if let Some((file, line)) = &array.source {
        let name = file.rsplit(['/', '\\']).next().unwrap_or(file);
        place += &format!(", accessed at {}:{line}", printable(name));
    }
    place
}
