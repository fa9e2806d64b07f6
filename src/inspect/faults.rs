//! This stage finds the kernels that cannot be built, linked or launched, beyond those that ptxas has rejected.
//!
//! A fault fails the run, so none rests on an estimate, or on a bound that may be far above every launch.

use rustc_hash::{FxHashMap, FxHashSet};

use super::analyzed::{Analyzed, Unlinked};
use super::figures::FunctionFigures;
use super::point::{Fault, Stage};
use crate::target::Processor;
use crate::target::nvptx::occupancy::{Multiprocessor, threads_for};

pub(crate) fn add_faults(analyzed: &mut Analyzed) {
    let mut definitions = Definitions::default();
    for function in &analyzed.unlinked {
        // Of several weak definitions, nvlink keeps the one with the fewest registers.
        let known = definitions.entry((function.gpu.clone(), function.name.clone())).or_insert(function);
        if function.hungriest.1 < known.hungriest.1 {
            *known = function;
        }
    }

    for function in &mut analyzed.functions {
        let gpu = function.module.gpu.as_deref().or(analyzed.gpu.as_deref()).and_then(Processor::of_code);
        let mut faults = function.faults().to_vec();
        if let Some(gpu) = gpu
            && !faults.iter().any(|fault| fault.stage() == Stage::Build)
        {
            faults.extend(of_build(function, gpu));
        }
        let callee = hungriest_callee(function, &definitions);
        if let Some((cap, (callee, registers))) =
            function.kernel.as_ref().and_then(|kernel| kernel.register_cap).zip(callee)
            && *registers > cap
        {
            faults.push(Fault::Callee { callee: callee.clone(), registers: *registers, cap });
        }
        // A profile from a GPU that does not run this code tells nothing of this code's launches.
        let is_foreign = function.heat().is_some_and(|heat| !heat.is_for_profiled_gpu);
        if let Some(gpu) = gpu.filter(|_| faults.is_empty() && !is_foreign) {
            faults.extend(of_launch(function, gpu, callee.map_or(0, |&(_, registers)| registers)));
        }
        faults.sort_by_key(Fault::stage);
        if let Some(kernel) = &mut function.kernel {
            kernel.faults = faults;
        }
    }
}

/// The device functions that are yet to be linked, by their GPU and their name.
type Definitions<'a> = FxHashMap<(Option<String>, String), &'a Unlinked>;

/// Finds what ptxas or llc would reject if it were asked, or what it leaves to the linker.
fn of_build(function: &FunctionFigures, gpu: Processor) -> Option<Fault> {
    let (kernel, claims) = (function.kernel.as_ref()?, function.claims());
    let (bytes, most) = (kernel.static_shared?, gpu.shared_limits().0);
    let is_linked = function.shipped().is_some_and(|shipped| !shipped.is_relocatable);
    if bytes > most && !is_linked {
        return Some(Fault::StaticShared { bytes, most });
    }
    let cap = kernel.register_cap.filter(|_| function.ptxas().is_none() && !claims.sets_registers)?;
    (cap < claims.floor).then_some(Fault::BelowFloor { cap, floor: claims.floor })
}

/// Returns the function with the most registers among those that the linker will add from other objects.
fn hungriest_callee<'a>(function: &FunctionFigures, definitions: &Definitions<'a>) -> Option<&'a (String, u32)> {
    let kernel = function.kernel.as_ref()?;
    let mut pending: Vec<&str> = kernel.outside_callees.iter().map(String::as_str).collect();
    let mut seen = FxHashSet::default();
    let mut reached = Vec::new();
    while let Some(name) = pending.pop() {
        if seen.insert(name)
            && let Some(callee) = definitions.get(&(function.module.gpu.clone(), name.to_owned()))
        {
            reached.push(&callee.hungriest);
            pending.extend(callee.outside_callees.iter().map(String::as_str));
        }
    }
    reached.into_iter().max_by_key(|(_, registers)| registers)
}

/// Once it is linked, the kernel has at least the `callee_registers`.
fn of_launch(function: &FunctionFigures, gpu: Processor, callee_registers: u32) -> Vec<Fault> {
    let mut faults = Vec::new();
    if let Some((bytes, most)) = function.shared_bytes().zip(gpu.shared_limits().1)
        && bytes > most
    {
        faults.push(Fault::SharedMemory { bytes, most });
    }
    if matches!(gpu, Processor::Nvidia(gpu) if Multiprocessor::of(gpu).is_some())
        && let Some(block) = function.kernel.as_ref().and_then(|kernel| kernel.largest_launch)
        && let Some(registers) = function.physical_registers().map(|own| own.max(callee_registers))
        && block.threads() > threads_for(registers)
    {
        faults.push(Fault::Registers { threads: block.threads(), registers });
    }
    faults
}
