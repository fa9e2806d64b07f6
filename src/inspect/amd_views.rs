//! This stage finds where an AMD kernel's machine code accesses scratch, by line and loop.
//!
//! Assembly has all that this takes. A code object has the lines, and llvm-objdump lists its instructions.

use std::sync::Arc;

use super::figures::{FunctionFigures, Physical};
use crate::Error;
use crate::binary::{Image, ImageKind};
use crate::diagnostic::Named;
use crate::explain::{MachineView, SpillSite, SpillsKnown};
use crate::gcn::{self, Assembly, Instruction, Site, Sites};
use crate::hsaco;
use crate::ir::{Frame, Location};
use crate::sass::Spills;
use crate::toolchain::Objdump;

/// Returns whether a kernel's instructions have anything to show. A brief view is only of the spills.
pub(super) fn needs_code(kernel: &FunctionFigures, is_brief: bool) -> bool {
    let has_scratch = kernel.stack_bytes() > Some(0) || kernel.is_stack_unbounded();
    has_scratch && (!is_brief || kernel.spill_bytes() != Some(0))
}

/// Returns a view for each of the `kernels` of one image, and adds to `failures` why some lack their accesses.
pub(super) fn explain(
    image: &Image,
    kernels: &[&FunctionFigures],
    objdump: Option<&Objdump>,
    is_brief: bool,
    failures: &mut Vec<String>,
) -> Result<Vec<MachineView>, Error> {
    if image.kind == ImageKind::AmdAssembly {
        let text = image.text()?;
        let assembly = Assembly::parse(&text);
        let lines = gcn::SourceLines::new(&assembly);
        return Ok(kernels
            .iter()
            .map(|kernel| of_assembly(&assembly, &lines, image.place(), kernel, failures))
            .collect());
    }

    let bytes = image.bytes()?;
    let wanted = kernels.iter().filter(|kernel| needs_code(kernel, is_brief));
    let wanted: Vec<&str> = wanted.map(|kernel| kernel.name.as_str()).collect();
    let listing = match objdump.filter(|_| !wanted.is_empty()).map(|objdump| objdump.disassemble(&bytes, &wanted)) {
        Some(Err(error)) => {
            failures.push(error.to_string());
            None
        }
        listing => listing.transpose()?,
    };
    let functions = listing.as_deref().map(gcn::parse_disassembly);

    hsaco::with_source_lines(&bytes, |lines| {
        let mut views = Vec::new();
        for kernel in kernels {
            let mut view = MachineView { entry: lines.entry(&kernel.name).map(Arc::new), ..MachineView::default() };
            match functions.as_ref().map(|functions| functions.get(kernel.name.as_str())) {
                _ if !needs_code(kernel, is_brief) => {}
                None => view.spills_known = SpillsKnown::No,
                Some(Some(function)) if !function.has_unknown_words() => {
                    let place = |site: &Site| {
                        let offset = function.offsets[site.index];
                        (
                            lines.location(&kernel.name, offset),
                            offset,
                            site.loop_start.map(|start| function.offsets[start]),
                        )
                    };
                    add_sites(&mut view, kernel, &function.code, place, failures);
                }
                Some(_) => {
                    view.spills_known = SpillsKnown::No;
                    let gpu = kernel.module.gpu.as_deref().unwrap_or_default();
                    failures.push(format!("llvm-objdump cannot read all of the code for {gpu}; a newer one may"));
                }
            }
            views.push(view);
        }
        views
    })
}

fn of_assembly<'a>(
    assembly: &Assembly<'a>,
    lines: &gcn::SourceLines<'a>,
    file: &str,
    kernel: &FunctionFigures,
    failures: &mut Vec<String>,
) -> MachineView {
    let mut view = MachineView::default();
    let Some(function) = assembly.function(&kernel.name) else {
        if needs_code(kernel, false) {
            view.spills_known = SpillsKnown::No;
            failures.push(format!("{file} has no label and `.type` for {}", Named(&kernel.name)));
        }
        return view;
    };
    view.entry = (0..function.code.len()).find_map(|index| lines.location(function, index)).map(Arc::new);

    // Assembly has no offsets, so its own lines stand in for them. They also name a loop that has no source line.
    let line = |index: usize| function.code[index].line as u32 + 1;
    let in_assembly = |line| Location {
        frames: vec![Frame { file: file.to_owned(), line, function: String::new(), path: file.into() }],
        column: 0,
    };
    let place = |site: &Site| {
        let loop_start = site.loop_start.map(line);
        (lines.location(function, site.index).or(loop_start.map(in_assembly)), line(site.index), loop_start)
    };
    if needs_code(kernel, false) {
        add_sites(&mut view, kernel, &function.code, place, failures);
    }
    view
}

/// `place` returns an access's line, its offset, and the offset of its loop.
fn add_sites(
    view: &mut MachineView,
    kernel: &FunctionFigures,
    code: &[Instruction<'_>],
    place: impl Fn(&Site) -> (Option<Location>, u32, Option<u32>),
    failures: &mut Vec<String>,
) {
    let wave_size = if let Physical::Allocated { wave_size, .. } = kernel.physical { wave_size } else { None };
    let Sites { accesses, are_spills_by_address, has_calls } =
        match gcn::scratch_sites(code, wave_size.unwrap_or(64), kernel.allocation().and_then(|own| own.vgpr_spills)) {
            Ok(sites) => sites,
            Err(error) => {
                view.spills_known = SpillsKnown::No;
                failures.push(format!("in {}, {error}", Named(&kernel.name)));
                return;
            }
        };

    let (mut spills, mut others) = (Vec::new(), Vec::new());
    for site in accesses {
        let (location, first_offset, loop_start) = place(&site);
        let mut bytes = Spills::default();
        bytes.add(site.is_store, site.bytes);
        let (location, loop_depth) = (location.map(Arc::new), site.loop_depth);
        let list = if site.is_spill { &mut spills } else { &mut others };
        list.push(SpillSite {
            location,
            callee: None,
            first_offset,
            loop_depth,
            loop_start,
            bytes,
            values: Vec::new(),
        });
    }
    view.set_sites(spills, others);
    view.omits_callees = has_calls;
    if are_spills_by_address {
        view.spills_known = SpillsKnown::ByAddress;
    }
}
