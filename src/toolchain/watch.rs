//! Tells a tool that hangs from one that has much to do, and finds all the processes that it has started.
//!
//! The time on the clock cannot tell them apart, since a build may run hundreds of compilers on a few cores. So a tool hangs
//! if it neither uses a processor nor waits for one, or if it uses far more of one than its input can explain.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// The time between two looks at the tool.
pub(super) const INTERVAL: Duration = Duration::from_secs(1);
/// Looks are counted instead of seconds, so that suspending the whole build does not use these up.
const MOST_IDLE_LOOKS: u32 = 30;

/// ptxas takes seconds for a megabyte of real PTX. These leave room for the kernels on which it is a hundred times slower.
const LEAST_WORK: Duration = Duration::from_secs(120);
const WORK_PER_MEGABYTE: Duration = Duration::from_secs(600);

/// Linux gives processor time to programs in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

pub(super) struct Watch {
    most_idle_looks: u32,
    most_work: Duration,
    last_look: Instant,
    /// This goes up when the tool is idle and down when it is busy, so a loop that mostly sleeps counts as idle.
    idle_looks: u32,
    work: Duration,
}

impl Watch {
    /// Makes the watch for a run of ptxas on so many bytes.
    pub fn for_input(bytes: usize) -> Self {
        Self {
            most_idle_looks: MOST_IDLE_LOOKS,
            most_work: LEAST_WORK + WORK_PER_MEGABYTE.mul_f64(bytes as f64 / 1e6),
            last_look: Instant::now(),
            idle_looks: 0,
            work: Duration::ZERO,
        }
    }

    /// Looks at the tool if it is time to, and returns whether it hangs.
    pub fn sees_hang(&mut self, tool: u32) -> bool {
        if self.last_look.elapsed() >= INTERVAL {
            self.note(&family(tool));
            self.last_look = Instant::now();
        }
        self.symptom().is_some()
    }

    fn note(&mut self, family: &[Process]) {
        // Without /proc, the tool is taken to have worked all the time.
        let work = if family.is_empty() { self.work + INTERVAL } else { family.iter().map(|member| member.work).sum() };
        if work > self.work + TICK || family.iter().any(|member| member.is_runnable) {
            self.idle_looks = self.idle_looks.saturating_sub(1);
        } else {
            self.idle_looks += 1;
        }
        self.work = work;
    }

    /// Says how the hang showed, if there was one.
    pub fn symptom(&self) -> Option<String> {
        if self.idle_looks >= self.most_idle_looks {
            Some(format!("it did nothing for {} s", (INTERVAL * self.most_idle_looks).as_secs()))
        } else if self.work > self.most_work {
            Some(format!("it was not done after {} s of processor time", self.most_work.as_secs()))
        } else {
            None
        }
    }
}

/// Kills the tool, and all that it has started. A wrapper such as `timeout` takes its child out of the tool's group.
pub(super) fn kill_family(tool: u32) {
    for member in family(tool).iter().filter_map(|member| Pid::from_raw(member.id.cast_signed())) {
        let _ = kill_process(member, Signal::KILL);
    }
}

/// Asks a command and all that it has started to end, and kills those that have not after a while.
pub(super) fn end_family(leader: Pid) {
    const PATIENCE: Duration = Duration::from_secs(10);

    let mut members: Vec<u32> = family(leader.as_raw_pid().cast_unsigned()).iter().map(|member| member.id).collect();
    let send = |signal, members: &[u32]| {
        let _ = kill_process_group(leader, signal);
        for member in members.iter().filter_map(|member| Pid::from_raw(member.cast_signed())) {
            let _ = kill_process(member, signal);
        }
    };
    send(Signal::TERM, &members);
    let start = Instant::now();
    while !members.is_empty() && start.elapsed() < PATIENCE {
        std::thread::sleep(TICK);
        members.retain(|&id| Process::read(id).is_some_and(|member| !member.has_ended));
    }
    send(Signal::KILL, &members);
}

struct Process {
    id: u32,
    parent: u32,
    group: u32,
    is_runnable: bool,
    has_ended: bool,
    /// Its processor time, and that of the children which it has waited for.
    work: Duration,
}

impl Process {
    fn read(id: u32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        // The program's name comes in parentheses before these fields, and may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
        let work = (11..=14).map(|index| Some(TICK * number(index)?)).sum::<Option<Duration>>()?;
        Some(Self {
            id,
            parent: number(1)?,
            group: number(2)?,
            is_runnable: fields[0] == "R",
            has_ended: fields[0] == "Z",
            work,
        })
    }
}

/// Returns the processes of the group that `leader` leads, and their descendants.
fn family(leader: u32) -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut others: Vec<Process> =
        entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)).collect();

    // A /proc that was mounted for another namespace has other processes under the same numbers.
    if !others.iter().any(|process| process.id == leader && process.parent == std::process::id()) {
        return Vec::new();
    }
    let mut family: Vec<Process> = Vec::new();
    loop {
        let known: BTreeSet<u32> = family.iter().map(|member| member.id).collect();
        family.extend(others.extract_if(.., |process| process.group == leader || known.contains(&process.parent)));
        if family.len() == known.len() {
            return family;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::toolchain::process;

    /// Runs a script under a watch with little patience, and returns what that saw.
    fn symptom_of(script: &str, most_work: Duration) -> Option<String> {
        let mut watch = Watch { most_idle_looks: 2, most_work, ..Watch::for_input(0) };
        let finished = process::run_watched(Command::new("sh").args(["-c", script]), &mut watch).unwrap();
        assert_eq!(finished.status.is_none(), watch.symptom().is_some());
        watch.symptom()
    }

    #[test]
    fn a_tool_that_sleeps_or_spins_is_stopped() {
        for script in ["sleep 600", "exec >&- 2>&-; sleep 600", "sleep 600 &", "kill -STOP $$"] {
            assert_eq!(symptom_of(script, LEAST_WORK).unwrap(), "it did nothing for 2 s", "{script}");
        }
        assert!(symptom_of("while :; do :; done", 10 * TICK).unwrap().contains("processor time"));
    }

    #[test]
    fn a_tool_that_works_is_left_to_it_even_in_a_group_of_its_own() {
        assert_eq!(symptom_of("timeout 4 sh -c 'while :; do :; done'; true", LEAST_WORK), None);
    }

    #[test]
    fn a_larger_input_may_take_longer() {
        let after_an_hour = |bytes: usize| {
            let mut watch = Watch::for_input(bytes);
            watch.note(&[Process {
                id: 2,
                parent: 1,
                group: 2,
                is_runnable: true,
                has_ended: false,
                work: Duration::from_secs(3600),
            }]);
            watch.symptom()
        };
        assert!(after_an_hour(10_000).is_some());
        assert_eq!(after_an_hour(10_000_000), None);
    }
}
