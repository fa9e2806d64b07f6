//! This stage adds the lifetimes of a kernel's shared arrays, and what overlaying them would give.

use std::collections::BTreeMap;

use super::analyzed::Analyzed;
use crate::Error;
use crate::diagnostic::Diagnostic;
use crate::front::{Module, Reading, Session};
use crate::ir::Sketch;
use crate::overlay::Wish;
use crate::rewrite::{self, Overlay};
use crate::target::Target;

type Overlays = BTreeMap<String, Overlay>;

/// The other figures stand without these, so a failure is only a warning.
pub(super) fn add(reading: &Reading<'_>, analyzed: &mut Analyzed, is_detailed: bool) {
    let session = reading.session;
    // For NVIDIA the module is compiled or read once more, which a lone array is worth only in a detailed report.
    let fewest = if is_detailed { 1 } else { 2 };
    let mut kernels = analyzed.functions.iter().filter_map(|function| function.kernel.as_ref());
    let found = match session.target {
        Target::Nvptx if session.gpu().is_some() && kernels.any(|kernel| kernel.arrays.len() >= fewest) => {
            on_nvidia(reading)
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

fn on_nvidia(reading: &Reading<'_>) -> Result<Overlays, Error> {
    let Some(module) = reading.assembly()? else { return Ok(Overlays::new()) };
    let wish = |kernel: &str| if module.kernels()[kernel].is_selected { Wish::Overlay } else { Wish::Nothing };
    let mut overlaid = rewrite::overlay(&module, &wish)?;
    rewrite::add_occupancy(overlaid.module.as_ref().unwrap_or(&module), &mut overlaid.kernels)?;
    Ok(overlaid.kernels)
}

fn on_amd(session: &Session) -> Result<Overlays, Error> {
    let Some((module, Sketch { symbols, files, offsets, .. })) = session.sketch()? else { return Ok(Overlays::new()) };
    let overlaid = rewrite::overlay(&module, &|_| Wish::Overlay)?;

    let symbol = |name: &str| symbols.get(name).cloned().unwrap_or_default();
    let mut overlays = Overlays::new();
    for (kernel, mut overlay) in overlaid.kernels {
        let kernel = symbol(&kernel);
        for array in &mut overlay.arrays {
            array.name = symbol(&array.name);
            array.offset = [Some(kernel.clone()), None]
                .into_iter()
                .find_map(|user| offsets.get(&(user, array.name.clone())).copied());
        }
        if let Some(advice) = &mut overlay.advice {
            advice.array = symbol(&advice.array);
        }
        let of_arrays = overlay.arrays.iter_mut().flat_map(|array| &mut array.lines);
        for (file, _) in of_arrays.chain(overlay.advice.iter_mut().map(|advice| &mut advice.line)).flatten() {
            *file = files.get(file).cloned().unwrap_or_default();
        }
        overlays.insert(kernel, overlay);
    }
    Ok(overlays)
}
