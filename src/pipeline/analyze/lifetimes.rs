//! This stage adds the lifetimes of a kernel's shared arrays, and what overlaying them would give.

use std::collections::BTreeMap;

use super::figures::Analyzed;
use crate::Error;
use crate::ir::Sketch;
use crate::overlay::Wish;
use crate::pipeline::input::Input;
use crate::pipeline::options::Options;
use crate::pipeline::overlay::{self, Overlay};
use crate::pipeline::ptx_input::PtxCode;
use crate::pipeline::session::Session;
use crate::target::Target;

type Overlays = BTreeMap<String, Overlay>;

/// The other figures stand without these, so a failure is only a warning.
pub(in crate::pipeline) fn add(session: &Session<'_>, analyzed: &mut Analyzed, is_detailed: bool) {
    // For NVIDIA the module is compiled or read once more, which a lone array is worth only in a detailed report.
    let fewest = if is_detailed { 1 } else { 2 };
    let mut kernels = analyzed.functions.iter();
    let found = match session.target {
        _ if session.input.is_mir => return,
        Target::Nvptx if session.gpu().is_some() && kernels.any(|kernel| kernel.arrays.len() >= fewest) => {
            on_nvidia(session)
        }
        Target::Amdgpu if !session.starts_at_selection && kernels.any(|kernel| kernel.static_shared > Some(0)) => {
            on_amd(session)
        }
        _ => return,
    };
    let mut overlays = match found {
        Ok(overlays) => overlays,
        Err(error) => return analyzed.warnings.push(format!("warning: no lifetimes of shared arrays: {error}")),
    };

    for function in &mut analyzed.functions {
        function.overlay = overlays.remove(&function.name);
        let Some(overlay) = &mut function.overlay else { continue };
        if overlay.saved_bytes() == 0 && overlay.blocks.is_some() {
            overlay.blocks = function.residency.as_ref().map(|residency| residency.resident);
        }
        // On AMDGPU, llc has a layout of its own, and may keep private arrays in LDS too.
        if let (Target::Amdgpu, Some(bytes)) = (session.target, function.static_shared) {
            overlay.bytes = [bytes, bytes.saturating_sub(overlay.saved_bytes())];
        }
    }
}

fn on_nvidia(session: &Session<'_>) -> Result<Overlays, Error> {
    let (input, options) = if session.input.is_ptx {
        (session.input.clone(), session.options.clone())
    } else {
        let text = session.optimizable(session.straight_run()?.text);
        (Input::from_bytes(session.input.name(), text), session.options.for_its_ptx())
    };
    let parsed = session.derive(input.clone(), &options)?.parse_ptx()?;
    let (decoded, remarks) = parsed.decode()?;
    let code = PtxCode { parsed: &parsed, decoded: &decoded, remarks: &remarks };
    let wish = |kernel: &str| if options.selects(kernel) { Wish::Overlay } else { Wish::Nothing };
    let mut overlaid = overlay::overlay(code, &wish)?;

    match &overlaid.module {
        Some((parsed, decoded, remarks)) => {
            let code = PtxCode { parsed, decoded, remarks };
            overlay::add_occupancy(&options, code, &parsed.module.to_string(), &mut overlaid.kernels)?;
        }
        None => overlay::add_occupancy(&options, code, input.text(), &mut overlaid.kernels)?,
    }
    Ok(overlaid.kernels)
}

fn on_amd(session: &Session<'_>) -> Result<Overlays, Error> {
    let Sketch { ptx, symbols, files, offsets } = session.llvm().sketch()?;
    let parsed = Session::new(&Input::from_bytes(session.input.name(), ptx), &Options::default())?.parse_ptx()?;
    let (decoded, remarks) = parsed.decode()?;
    let overlaid =
        overlay::overlay(PtxCode { parsed: &parsed, decoded: &decoded, remarks: &remarks }, &|_| Wish::Overlay)?;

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
