//! This stage gives each kernel its share of a profile's time, and its occupancy as the program really launched it.

use std::collections::{BTreeMap, BTreeSet};

use super::analyzed::{Analyzed, Coverage, Unmatched};
use super::figures::{DynamicShared, FunctionFigures, Heat, OccupancyModel};
use super::{amd, nvidia};
use crate::Error;
use crate::diagnostic::{Diagnostic, Named};
use crate::profile::{Profile, ProfiledKernel, Shape};
use crate::request::{KernelRequest, Request};
use crate::symbols::{Match, Matcher};
use crate::target::Processor;
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::Multiprocessor;

/// NVIDIA's profilers report no fewer registers than this, however few a kernel has.
const FEWEST_REPORTED_REGISTERS: u32 = 16;

/// `name` is what messages call the profile.
pub(crate) fn add_profile(
    analyzed: &mut Analyzed,
    name: &str,
    profile: &Profile,
    request: &Request,
) -> Result<(), Error> {
    let mut gpus: Vec<Gpu> = profile.devices.iter().filter_map(|device| device.gpu).collect();
    gpus.sort_by_key(|gpu| gpu.capability());
    gpus.dedup();
    let counts: BTreeSet<Option<u32>> = profile.devices.iter().map(|device| device.multiprocessors).collect();
    let mut coverage = Coverage {
        total_us: profile.total_us(),
        gpu: if let [gpu] = gpus[..] { Some(gpu) } else { None },
        multiprocessors: if counts.len() == 1 { counts.first().copied().flatten() } else { None },
        missing: Vec::new(),
        ambiguous: Vec::new(),
    };

    let by_symbol = match_names(analyzed, profile, &mut coverage);
    if by_symbol.is_empty() {
        return Err(no_match(analyzed, &coverage).within(name));
    }
    let code = code_that_ran(analyzed, &gpus).map_err(|error| error.within(name))?;

    let mut of_other_build = Vec::new();
    for (symbol, profiled) in &by_symbol {
        let Some(builds) = code.get(symbol) else {
            if !analyzed.unselected.contains(symbol) {
                coverage.missing.push(Unmatched::new(profiled, Vec::new()));
            }
            continue;
        };
        for copies in builds {
            let Some(index) = one_copy(analyzed, copies, profiled) else {
                coverage.ambiguous.push(Unmatched::new(profiled, vec![symbol.clone()]));
                continue;
            };
            let gpu = analyzed.processor_of(&analyzed.functions[index]);
            let kernel = &mut analyzed.functions[index];
            if !has_profiled_registers(kernel, profiled) {
                of_other_build.push(index);
            }
            add_heat(kernel, profiled, request.kernel(symbol, gpu), gpu, &coverage);
        }
    }

    coverage.missing.sort_by(|one, other| other.total_us.total_cmp(&one.total_us));
    analyzed.coverage = Some(coverage);
    let warning = other_build_warning(analyzed, &of_other_build);
    analyzed.warnings.extend(warning.map(|warning| warning.at(name)));
    Ok(())
}

/// Returns the profile's kernels by their symbols, and notes the others in `coverage`.
fn match_names(analyzed: &Analyzed, profile: &Profile, coverage: &mut Coverage) -> BTreeMap<String, ProfiledKernel> {
    let matcher = Matcher::new(analyzed.kernel_symbols());
    let mut by_symbol: BTreeMap<String, ProfiledKernel> = BTreeMap::new();
    for profiled in &profile.kernels {
        match profiled.find_in(&matcher) {
            Match::One(symbol) => match by_symbol.get_mut(symbol) {
                // A profile that was put together from several runs can spell one kernel in two ways.
                Some(known) => {
                    known.launches = known.launches.saturating_add(profiled.launches);
                    known.total_us += profiled.total_us;
                    known.shapes.extend(&profiled.shapes);
                    known.shapes.sort_by(|one, other| other.total_us.total_cmp(&one.total_us));
                }
                None => _ = by_symbol.insert(symbol.to_owned(), profiled.clone()),
            },
            Match::Ambiguous(symbols) => {
                coverage.ambiguous.push(Unmatched::new(profiled, symbols.into_iter().map(String::from).collect()));
            }
            Match::None => coverage.missing.push(Unmatched::new(profiled, Vec::new())),
        }
    }
    by_symbol
}

fn no_match(analyzed: &Analyzed, coverage: &Coverage) -> Error {
    let input = &analyzed.input;
    let name = |kernel: &Unmatched| kernel.name.replace(char::is_control, "?");
    Error::input(match (coverage.ambiguous.first(), coverage.missing.first()) {
        (Some(kernel), _) => format!(
            "none of its names stands for just one kernel of {input}: `{}` is ambiguous, and may be {}; have the \
             profiler write full or mangled names",
            name(kernel),
            kernel.symbols.join(" or ")
        ),
        (None, Some(kernel)) => format!("none of its kernels is in {input}; the hottest is `{}`", name(kernel)),
        (None, None) => "it has no kernels".to_owned(),
    })
}

/// Returns each symbol's builds that the profiled `gpus` run, with the indices of each build's copies.
fn code_that_ran(analyzed: &mut Analyzed, gpus: &[Gpu]) -> Result<BTreeMap<String, Vec<Vec<usize>>>, Error> {
    let mut all: BTreeMap<&str, BTreeMap<Option<&str>, Vec<usize>>> = BTreeMap::new();
    for (index, kernel) in analyzed.functions.iter().enumerate().filter(|(_, function)| function.is_kernel()) {
        all.entry(&kernel.name).or_default().entry(analyzed.gpu_of(kernel)).or_default().push(index);
    }
    let built_for: BTreeSet<&str> = all.values().flat_map(|builds| builds.keys().flatten().copied()).collect();
    let runs = |gpu: Gpu, built: &str| built.parse().is_ok_and(|built| gpu.runs(built));
    let is_any_run = gpus.iter().any(|&gpu| built_for.iter().any(|built| runs(gpu, built)));

    let input = &analyzed.input;
    let listed = Vec::from_iter(built_for.iter().copied()).join(", ");
    let warning = match (gpus.first(), built_for.len()) {
        (Some(gpu), 2..) if !is_any_run => {
            return Err(Error::input(format!(
                "it is from {gpu}, which runs none of the machine code in {input} (for {listed}); `--mcpu {gpu}` \
                 analyses the PTX that the driver took, if there is any"
            )));
        }
        (Some(gpu), 1) if !is_any_run => Some(format!(
            "the profile is from {gpu}, and these figures are for {listed}, which that GPU does not run; \
                 `--mcpu {gpu}` assembles the PTX for it"
        )),
        (None, 2..) => Some(format!(
            "the profile does not name its GPU, so the code for each of {listed} is shown with all the time; --mcpu \
             picks one"
        )),
        _ => None,
    };

    let mut code = BTreeMap::new();
    for (symbol, mut builds) in all {
        if is_any_run {
            // The driver takes the newest code that the GPU runs, and `sm_90a` before `sm_90`.
            let newest = |&gpu: &Gpu| builds.keys().flatten().copied().filter(|built| runs(gpu, built)).max();
            let taken: BTreeSet<&str> = gpus.iter().filter_map(newest).collect();
            builds.retain(|built, _| built.is_none_or(|built| taken.contains(built)));
        }
        if !builds.is_empty() {
            code.insert(symbol.to_owned(), builds.into_values().collect());
        }
    }
    analyzed.warnings.extend(warning.map(Diagnostic::warning));
    Ok(code)
}

/// Returns the copy of a kernel that gets the time, or `None` if the copies differ and nothing tells which one ran.
fn one_copy(analyzed: &Analyzed, copies: &[usize], profiled: &ProfiledKernel) -> Option<usize> {
    let mut fitting = copies.to_vec();
    fitting.retain(|&index| has_profiled_registers(&analyzed.functions[index], profiled));
    let copies = if fitting.is_empty() { copies } else { &fitting };

    // An object's figures are not final, so the linked program's count before them.
    let is_final = |&&index: &&usize| !analyzed.functions[index].shipped().is_some_and(|code| code.is_relocatable);
    let linked: Vec<usize> = copies.iter().filter(is_final).copied().collect();
    let copies = if linked.is_empty() { copies } else { &linked };

    let figures = |index: usize| {
        let copy = &analyzed.functions[index];
        (copy.physical_registers(), copy.spill_bytes(), copy.static_shared())
    };
    copies.iter().all(|&index| figures(index) == figures(copies[0])).then_some(copies[0])
}

/// Returns false only if both the profile and ptxas tell the registers, and they differ.
fn has_profiled_registers(kernel: &FunctionFigures, profiled: &ProfiledKernel) -> bool {
    let Some(own) = kernel.ptxas().filter(|own| !own.awaits_callees) else { return true };
    let reported = |registers: u32| registers.max(FEWEST_REPORTED_REGISTERS);
    let mut told = profiled.shapes.iter().filter_map(|shape| shape.registers).peekable();
    told.peek().is_none() || told.any(|registers| reported(registers) == reported(own.registers))
}

fn other_build_warning(analyzed: &Analyzed, kernels: &[usize]) -> Option<Diagnostic> {
    let kernel = &analyzed.functions[analyzed.ranking().into_iter().find(|index| kernels.contains(index))?];
    let others = match kernels.len() - 1 {
        0 => String::new(),
        count => format!(", and {count} more kernels differ too"),
    };
    Some(Diagnostic::warning(format!(
        "it is of another build: {} has {} registers in it, and {} in {}{others}",
        Named(&kernel.name),
        kernel.heat()?.profiled.most_registers()?,
        kernel.physical_registers()?,
        analyzed.input
    )))
}

fn add_heat(
    function: &mut FunctionFigures,
    profiled: &ProfiledKernel,
    asked: KernelRequest,
    built_for: Option<Processor>,
    coverage: &Coverage,
) {
    let dynamic_of = |shape: &Shape| {
        let beyond_static = || Some(u64::from(shape.total_shared?).saturating_sub(function.static_shared()?) as u32);
        // AMD's tools round the total up.
        shape.dynamic_shared.or_else(|| beyond_static().filter(|_| function.allocation().is_none()))
    };
    let dynamic_shared = profiled.usual_shape().and_then(dynamic_of);
    let most_dynamic_shared = profiled.shapes.iter().filter_map(dynamic_of).max();
    // A total tells the dynamic bytes only if the static ones are those of the build that ran.
    let is_static_known =
        function.ptxas().is_some_and(|own| !own.awaits_callees) && has_profiled_registers(function, profiled);
    let surely_dynamic_shared = if is_static_known { most_dynamic_shared } else { profiled.most_dynamic_shared() };

    // A GPU also runs code for the earlier ones of its family, within its own limits.
    let runs_on = match (coverage.gpu, built_for) {
        (Some(gpu), Some(Processor::Nvidia(built))) if gpu.runs(built) => Some(gpu),
        (_, Some(Processor::Nvidia(built))) => Some(built),
        _ => None,
    };
    let is_profiled_gpu = runs_on.is_some() && coverage.gpu.is_none_or(|gpu| Some(gpu) == runs_on);

    let promised_dynamic_shared = function.dynamic_shared();
    let Some(kernel) = &mut function.kernel else { return };
    let block = profiled.usual_block();
    // A profile promises nothing, so a build gets its block only as the usual one, and never its dynamic bytes.
    let is_new = |block: &_| kernel.bounds.required.is_none() && asked.stated_block() != Some(*block);
    let usual_block = if block.is_some() { block.filter(is_new) } else { asked.usual_block };
    kernel.heat = Some(Box::new(Heat {
        share: coverage.share_of(profiled.total_us),
        grid_blocks: median_grid(profiled),
        is_for_profiled_gpu: is_profiled_gpu,
        multiprocessors: coverage.multiprocessors.filter(|_| is_profiled_gpu),
        most_dynamic_shared,
        surely_dynamic_shared,
        request: KernelRequest { usual_block, dynamic_shared: promised_dynamic_shared, ..asked },
        profiled: profiled.clone(),
    }));

    kernel.block = block.or(kernel.block);
    let launched = profiled.shapes.iter().filter_map(|shape| shape.block);
    kernel.largest_launch = launched.chain(kernel.largest_launch).max_by_key(|block| block.threads());
    if let Some(bytes) = dynamic_shared {
        kernel.dynamic_shared = DynamicShared::Bytes(bytes);
    }
    match kernel.model {
        Some(OccupancyModel::Nvidia(claims)) => {
            nvidia::add_residency(function, runs_on.and_then(Multiprocessor::of), claims, true);
        }
        Some(OccupancyModel::Amd(unit, usage)) => {
            let dynamic = if let DynamicShared::Bytes(bytes) = kernel.dynamic_shared { bytes } else { 0 };
            let block = block.or(kernel.heat.as_ref().and_then(|heat| heat.request.stated_block()));
            kernel.residency = Some(amd::residency(unit, usage, block.or(kernel.bounds.required), dynamic));
        }
        None => {}
    }
}

/// Returns the blocks of the grid at which half of the time with the usual block is spent in grids no smaller.
fn median_grid(profiled: &ProfiledKernel) -> Option<u64> {
    let block = profiled.usual_block();
    let shapes = profiled.shapes.iter().filter(|shape| shape.block == block);
    let mut grids: Vec<(u64, f64)> = shapes.filter_map(|shape| Some((shape.grid_blocks?, shape.total_us))).collect();
    grids.sort_by_key(|&(blocks, _)| std::cmp::Reverse(blocks));

    let mut left = grids.iter().map(|(_, time)| time).sum::<f64>() / 2.0;
    for (blocks, time) in grids {
        left -= time;
        if left <= 0.0 {
            return Some(blocks);
        }
    }
    None
}
