//! This stage adds the lifetimes of a kernel's shared arrays, and what overlaying them would give.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::analyzed::Analyzed;
use crate::Error;
use crate::analysis::CallGraph;
use crate::demote::estimate_from_peak;
use crate::diagnostic::Diagnostic;
use crate::front::{Module, PtxModule, Reading, Scanned, Session};
use crate::ir::Sketch;
use crate::overlay::{Outline, Walker, Wish};
use crate::rewrite::{self, Overlay};
use crate::shared::{Layout, SharedTable};
use crate::target::Target;

type Overlays = BTreeMap<String, Overlay>;

/// On NVIDIA, lifetimes are found if some kernel has this many arrays. A lone one is worth it only in a detailed report.
fn fewest_arrays(is_detailed: bool) -> usize {
    if is_detailed { 1 } else { 2 }
}

/// Returns a walker for the kernels of assembly while they are measured, unless no kernel can have enough arrays.
pub(super) fn early_walker<'a>(reading: &'a Reading<'_>, is_detailed: bool) -> Option<Walker<'a>> {
    let (module, _) = reading.as_assembly()?;
    (module.most_arrays() >= fewest_arrays(is_detailed)).then(|| walker(module))
}

fn walker(module: &PtxModule) -> Walker<'_> {
    Walker::new(module.info(), |index| module.decode_function(index).ok())
}

/// The other figures stand without these, so a failure is only a warning.
pub(super) fn add(reading: &Reading<'_>, early: Option<&Walker<'_>>, analyzed: &mut Analyzed, is_detailed: bool) {
    let (session, fewest) = (reading.session, fewest_arrays(is_detailed));
    let mut kernels = analyzed.functions.iter().filter_map(|function| function.kernel.as_ref());
    let found = match session.target {
        Target::Nvptx if session.gpu().is_some() && kernels.any(|kernel| kernel.arrays.len() >= fewest) => {
            on_nvidia(reading, early, analyzed)
        }
        Target::Amdgpu if kernels.any(|kernel| kernel.static_shared > Some(0)) => on_amd(session),
        _ => return,
    };
    let mut overlays = match found {
        Ok(overlays) => overlays,
        Err(error) => {
            return analyzed.warnings.push(Diagnostic::warning(format!("no lifetimes of shared arrays: {error}")));
        }
    };

    for function in &mut analyzed.functions {
        let Some(kernel) = &mut function.kernel else { continue };
        kernel.overlay = overlays.remove(&function.name).map(Box::new);
        let Some(overlay) = &mut kernel.overlay else { continue };
        if overlay.saved_bytes() == 0 && overlay.blocks.is_some() {
            overlay.blocks = kernel.residency.as_ref().map(|residency| residency.resident);
        }
        // On AMDGPU, llc has a layout of its own, and may keep private arrays in LDS too.
        if let (Target::Amdgpu, Some(bytes)) = (session.target, kernel.static_shared) {
            overlay.bytes = [bytes, bytes.saturating_sub(overlay.saved_bytes())];
        }
    }
}

fn on_nvidia(reading: &Reading<'_>, early: Option<&Walker<'_>>, analyzed: &Analyzed) -> Result<Overlays, Error> {
    if let Some((module, Some(scanned))) = reading.as_assembly() {
        let peaks = analyzed.functions.iter().filter_map(|function| Some((function.index, function.depth_units()?)));
        return of_assembly(module, scanned, early.unwrap_or(&walker(module)), &peaks.collect());
    }
    let Some(module) = reading.session.compiled()? else { return Ok(Overlays::new()) };
    let walker = walker(&module);
    let (_, scanned) = module.scan(|index, code| {
        walker.foresee(index, &code);
        Ok(())
    })?;
    of_assembly(&module, &scanned, &walker, &BTreeMap::new())
}

/// `peaks` has the most live units of those kernels that have been measured, by their index.
fn of_assembly(
    module: &PtxModule,
    Scanned { calls, remarks }: &Scanned,
    walker: &Walker<'_>,
    peaks: &BTreeMap<usize, u32>,
) -> Result<Overlays, Error> {
    let wish = |kernel: &str| if module.kernels()[kernel].is_selected { Wish::Overlay } else { Wish::Nothing };
    let from_written_text = || {
        let mut overlaid = rewrite::overlay(module, &wish)?;
        rewrite::add_occupancy(overlaid.module.as_ref().unwrap_or(module), &mut overlaid.kernels)?;
        Ok(overlaid.kernels)
    };
    if !module.has_plain_arrays() {
        return from_written_text();
    }

    let (info, table) = (module.info(), SharedTable::new(&[], module.info()));
    let outline = Outline { remarks, calls, info, mentioned: &module.arrays_in_data() };
    let mut overlays = Overlay::forecast(outline, walker, &wish, &module.source_files())?;
    for (index, kernel) in info.functions.iter().enumerate().filter(|(_, kernel)| kernel.block.is_some()) {
        let Some(overlay) = overlays.get_mut(&kernel.name).filter(|overlay| overlay.may_gain()) else { continue };
        // Overlay can change the registers that ptxas takes, though not the estimate of them.
        if module.session().find_ptxas()?.is_some() {
            return from_written_text();
        }
        let registers = match peaks.get(&index) {
            Some(&peak) if calls.nodes[index].callees.is_empty() => {
                estimate_from_peak(peak).min(kernel.bounds.registers.unwrap_or(u32::MAX))
            }
            _ => module.estimate_registers(calls, index)?,
        };
        let uses_dynamic = Layout::new(&table, calls, index).uses_dynamic;
        overlay.add_blocks(module.gpu(), kernel, uses_dynamic, calls.claims(index), registers, overlay.bytes[1]);
    }
    Ok(overlays)
}

fn on_amd(session: &Session) -> Result<Overlays, Error> {
    let Some(Sketch { functions, remarks, info, files, offsets }) = session.sketch()? else {
        return Ok(Overlays::new());
    };
    let calls = CallGraph::new(&functions, &info);
    let outline = Outline { remarks: &remarks, calls: &calls, info: &info, mentioned: &FxHashSet::default() };
    let walker = Walker::new(&info, |index| Some(Arc::clone(&functions[index])));

    let mut overlays = Overlay::forecast(outline, &walker, &|_| Wish::Overlay, &files)?;
    for (kernel, overlay) in &mut overlays {
        for array in &mut overlay.arrays {
            let mut users = [Some(kernel.clone()), None].into_iter();
            array.offset = users.find_map(|user| offsets.get(&(user, array.name.clone())).copied());
        }
    }
    Ok(overlays)
}
