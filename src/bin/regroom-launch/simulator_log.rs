//! This module reads figures, failures and warnings from what GPGPU-Sim prints.

use std::collections::BTreeMap;

use crate::device::Measured;
use crate::job::Ending;

/// The simulator prints a figure as `label = value`. A result calls it `metric`.
struct Figure {
    label: &'static str,
    metric: &'static str,
}

const FIGURES: [Figure; 9] = [
    Figure { label: "gpu_sim_cycle", metric: "cycles" },
    Figure { label: "gpu_sim_insn", metric: "instructions" },
    Figure { label: "gpu_ipc", metric: "ipc" },
    Figure { label: "gpu_occupancy", metric: "achieved_occupancy_percent" },
    Figure { label: "GPGPU-Sim uArch: CTA/core", metric: "blocks_per_sm" },
    Figure { label: "L1D_total_cache_accesses", metric: "l1_accesses" },
    Figure { label: "L1D_total_cache_misses", metric: "l1_misses" },
    Figure { label: "gpgpu_n_shmem_insn", metric: "shared_instructions" },
    Figure { label: "gpgpu_stall_shd_mem[s_mem][bk_conf]", metric: "bank_conflict_stalls" },
];

/// A line that contains `words` shows that the job came to `ending`. The simulator's message takes up `lines` lines.
struct Symptom {
    words: &'static str,
    ending: Ending,
    lines: usize,
}

/// The first of these that the log shows decides the ending.
const SYMPTOMS: [Symptom; 5] = [
    Symptom { words: "Syntax error", ending: Ending::ParseError, lines: 2 },
    Symptom { words: "Parse error", ending: Ending::ParseError, lines: 1 },
    Symptom { words: "deadlock detected", ending: Ending::Deadlock, lines: 1 },
    Symptom { words: "break due to reaching the maximum cycles", ending: Ending::TimeOut, lines: 1 },
    Symptom { words: "Assertion", ending: Ending::Abort, lines: 1 },
];

pub struct Failure {
    pub ending: Ending,
    pub message: String,
}

/// Returns the simulator's version and its figures. The log does not have the outputs.
pub fn measured(log: &str) -> Measured {
    let mut metrics = BTreeMap::new();
    for Figure { label, metric } in FIGURES {
        if let Some(value) = last_value(log, label) {
            metrics.insert(metric.to_owned(), value);
        }
    }

    let banner = log.lines().find(|line| line.contains("GPGPU-Sim Simulator Version")).unwrap_or("");
    let device = banner.trim_matches([' ', '*', '\t']).to_owned();
    Measured { device, metrics, outputs: BTreeMap::new() }
}

/// Reads the last line of the form `label = value`. A percent sign, or a comma and a remark, may follow the value.
fn last_value(log: &str, label: &str) -> Option<f64> {
    let text = log.lines().rev().find_map(|line| line.trim().strip_prefix(label)?.trim_start().strip_prefix('='))?;
    let number = text.split([',', '%']).next()?;
    let value: f64 = number.trim().parse().ok()?;
    if value.is_finite() { Some(value) } else { None }
}

/// Returns a failure that the log shows, whatever the exit code was. `returned` tells whether the launch came back.
pub fn failure(log: &str, functional: bool, returned: bool) -> Option<Failure> {
    for Symptom { words, ending, lines } in SYMPTOMS {
        let from_symptom = log.lines().skip_while(|line| !line.contains(words));
        let message: Vec<&str> = from_symptom.map(str::trim).filter(|line| !line.is_empty()).take(lines).collect();
        if !message.is_empty() {
            return Some(Failure { ending, message: message.join(" ") });
        }
    }

    // Functional mode counts no cycles, but a timed run always does.
    if returned && !functional && !measured(log).metrics.contains_key("cycles") {
        let message = "the simulator returned without running the kernel".into();
        return Some(Failure { ending: Ending::Abort, message });
    }
    None
}

/// Returns a warning that casts doubt on the outputs of a run that finished.
pub fn warning(log: &str) -> Option<String> {
    let line = log.lines().find(|line| line.contains("reading undefined register"))?;
    Some(line.trim().to_owned())
}
