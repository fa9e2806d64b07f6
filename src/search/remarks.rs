//! Words what the user should know about a search's result.

use super::builder::Trial;
use super::goal::Goal;
use super::kernel::Kernel;
use super::launch::{KnownLaunch, Launcher};
use super::limits::Limits;
use crate::target::nvptx::gpu::needs_opt_in;

/// Returns what has held back the candidates.
pub(super) fn on_rewriting<T>(kernel: &Kernel<'_>, trials: &[Trial<T>]) -> Vec<String> {
    let mut notes = Vec::new();
    for trial in trials {
        if trial.measurement().is_some_and(|build| build.may_round_otherwise) {
            let candidate = trial.candidate;
            notes.push(format!(
                "`{candidate}` is ruled out: ptxas fuses or unrolls it otherwise, which could change the rounding"
            ));
        }
    }
    let has_plan = trials.iter().any(|trial| trial.candidate.plan().is_some());
    if kernel.rounding_needs_ptxas && kernel.measured.is_none() && !has_plan {
        notes.push("a plan could change its rounding, and only ptxas can tell".into());
    }
    if let Some(reason) = kernel.against_static.filter(|_| !kernel.launch.has_dynamic_slab) {
        notes.push(format!("no shared memory is added: {reason}"));
    }
    if kernel.launch.usual_block.is_some() && kernel.launch.lacks_dynamic_size() {
        notes.push("it gets no slab, since `dynamic_shared` does not say how much the host may pass".into());
    }
    notes.extend_from_slice(&kernel.caveats);
    notes
}

/// Returns how the host must now launch a kernel whose slab is dynamic.
pub(super) fn for_host<T>(kernel: &Kernel<'_>, winner: &Trial<T>, limits: &Limits) -> Option<String> {
    // Triton's hook passes the size on by itself.
    let slab = limits.dynamic_slab(winner.slab_bytes()).filter(|_| kernel.launch.launcher != Launcher::Triton)?;
    let mut note = format!("launch it with exactly {} bytes of dynamic shared memory, or it traps", slab.end);
    if needs_opt_in(kernel.static_shared, slab.end) {
        note += "; the host must first set cudaFuncAttributeMaxDynamicSharedMemorySize to that";
    }
    Some(note)
}

/// Returns a warning if the user's cap has lowered the kernel's registers for nothing.
pub(super) fn on_idle_cap(kernel: &Kernel<'_>, goal: Goal, limits: &Limits) -> Option<String> {
    let Goal::MaxRegisters(cap) = goal else { return None };
    let before = kernel.launch.occupancy(kernel.registers, kernel.static_shared)?;
    if kernel.registers <= cap || limits.blocks > Some(before.blocks) {
        return None;
    }
    let remedy = match before.next_step {
        Some((blocks, registers)) => format!("{blocks} would take a cap of {registers}"),
        None => format!("they are limited by {}", before.limiter.name()),
    };
    Some(format!(
        "gains no blocks from a cap of {cap}: its blocks of {} threads stay at {} per SM, and {remedy}",
        kernel.launch.threads(),
        before.blocks
    ))
}

/// Returns a warning if the kernel was short of room under `limits` only because its host is not known to opt in.
pub(super) fn on_opting_in<T>(kernel: &Kernel<'_>, goal: Goal, limits: &Limits, trials: &[Trial<T>]) -> Option<String> {
    let is_short = trials.iter().any(|trial| trial.cap == limits.registers && trial.has_overflowed());
    if !is_short || kernel.launch.dynamic_bytes() == 0 {
        return None;
    }
    let opted_in = Kernel { launch: KnownLaunch { opts_in: true, ..kernel.launch }, ..kernel.clone() };
    let rows = Limits::new(&opted_in, goal, limits.registers).rows(kernel);
    if rows <= limits.rows(kernel) {
        return None;
    }
    Some(format!(
        "is short of room for its slab, since no launch may come to need the opt-in to more than 48 KiB. If the host \
         raises its cudaFuncAttributeMaxDynamicSharedMemorySize before every launch, to no more than {}, add the line \
         `opts_in = true` to its entry in regroom.toml",
        kernel.launch.dynamic_bytes()
    ))
}
