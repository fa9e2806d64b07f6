//! What GPGPU-Sim's output says.

use crate::device::Measured;
use crate::job::Ending;

/// Its name for a figure, and ours.
const FIGURES: [(&str, &str); 9] = [
    ("gpu_sim_cycle", "cycles"),
    ("gpu_sim_insn", "instructions"),
    ("gpu_ipc", "ipc"),
    ("gpu_occupancy", "achieved_occupancy_percent"),
    ("GPGPU-Sim uArch: CTA/core", "blocks_per_sm"),
    ("L1D_total_cache_accesses", "l1_accesses"),
    ("L1D_total_cache_misses", "l1_misses"),
    ("gpgpu_n_shmem_insn", "shared_instructions"),
    ("gpgpu_stall_shd_mem[s_mem][bk_conf]", "bank_conflict_stalls"),
];

pub fn measured(log: &str) -> Measured {
    let figure = |&(theirs, ours): &(&str, &str)| {
        let value =
            log.lines().rev().find_map(|line| line.trim().strip_prefix(theirs)?.trim_start().strip_prefix('='))?;
        Some((
            ours.to_owned(),
            value.split([',', '%']).next()?.trim().parse().ok().filter(|value: &f64| value.is_finite())?,
        ))
    };
    let version = log.lines().find(|line| line.contains("GPGPU-Sim Simulator Version")).unwrap_or("");
    Measured {
        outputs: Default::default(),
        device: version.trim_matches([' ', '*', '\t']).to_owned(),
        metrics: FIGURES.iter().filter_map(figure).collect(),
    }
}

/// A failure that the log shows, whatever the exit code. `returned` tells whether the launch came back.
pub fn failure(log: &str, functional: bool, returned: bool) -> Option<(Ending, String)> {
    let from = |mark: &str, lines: usize| {
        let found: Vec<&str> = log
            .lines()
            .skip_while(|line| !line.contains(mark))
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .take(lines)
            .collect();
        (!found.is_empty()).then(|| found.join(" "))
    };
    let marks = [
        ("Syntax error", Ending::ParseError, 2),
        ("Parse error", Ending::ParseError, 1),
        ("deadlock detected", Ending::Deadlock, 1),
        ("break due to reaching the maximum cycles", Ending::TimeOut, 1),
        ("Assertion", Ending::Abort, 1),
    ];
    let found = marks.into_iter().find_map(|(mark, ending, lines)| Some((ending, from(mark, lines)?)));
    let no_cycles = returned && !functional && !measured(log).metrics.contains_key("cycles");
    found.or_else(|| no_cycles.then(|| (Ending::Abort, "the simulator returned without running the kernel".into())))
}

pub fn warning(log: &str) -> Option<String> {
    log.lines().find(|line| line.contains("reading undefined register")).map(|line| line.trim().to_owned())
}
