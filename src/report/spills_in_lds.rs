//! Says what `compile --no-spills` has done to a kernel for AMDGPU.

use super::short_names::ShortNames;
use super::text::counted;
use crate::diagnostic::{Flag, Named};
use crate::rewrite::SpillsInLds;

pub(crate) fn spills_in_lds_text(kernel: &str, outcome: &SpillsInLds, names: &ShortNames<'_>) -> String {
    format!("{}: {}", names.get(kernel), sentences(outcome).join("\n   "))
}

/// The first is the summary.
pub(super) fn sentences(outcome: &SpillsInLds) -> Vec<String> {
    let SpillsInLds { spilled_words: [_, left], scratch: [old, new], rows, slab_bytes, .. } = *outcome;
    let waves = match outcome.waves {
        [before, after] if before == after => format!("still {} per SIMD", counted(after, "wave")),
        [before, after] => format!("{before} → {after} waves per SIMD"),
    };
    let done = match rows {
        0 => "llc spills less".to_owned(),
        _ => format!("{} moved to a slab of {slab_bytes} bytes in LDS", counted(rows, "spilled word")),
    };
    let mut sentences = vec![format!("{done}; scratch {old} → {new} bytes, {waves}")];
    if let Some(threads) = outcome.bound {
        sentences.push(format!("it is now bounded to groups of {threads} threads"));
    }
    if left > 0 {
        let [before, after] = outcome.traffic;
        let share = (100 * after).div_ceil(before.max(1));
        let mut sentence = format!(
            "scratch keeps {} and {share}% of its traffic, for want of idle LDS",
            counted(left, "spilled word")
        );
        if outcome.is_for_many_sizes {
            sentence += &format!("; {} may make more room", Flag("block"));
        }
        sentences.push(sentence);
    }
    if let Some(callee) = &outcome.spilling_callee {
        sentences.push(format!("{} has spills in a frame of its own, which stay", Named(callee)));
    }
    sentences
}
