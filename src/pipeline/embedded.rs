//! This stage gives a binary's kernels their virtual figures, from the PTX that they were assembled from.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::front::{Intake, Purpose};
use crate::inspect::{self, Analyzed, FunctionFigures, MadeFrom, Wanted};
use crate::request::{Input, KernelRequest, Options, Request};
use crate::target::Processor;
use crate::toolchain::tritons_ptxas;
use crate::{Error, ptx};

/// The PTX explains and the machine code decides, so a failure here only warns.
pub(super) fn add_virtual_figures(analyzed: &mut Analyzed, chosen: &[usize], request: &Request) {
    let shipped: Vec<usize> =
        chosen.iter().copied().filter(|&index| analyzed.functions[index].shipped().is_some()).collect();
    for group in by_source(analyzed, &shipped) {
        match analyze_source(analyzed, &group, request) {
            Ok(mut of_ptx) => {
                for &index in &group {
                    let function = &mut analyzed.functions[index];
                    if let Some(found) = of_ptx.functions.iter_mut().find(|found| found.name == function.name) {
                        function.take_virtual_figures(found);
                    }
                }
                analyzed.sources.extend(of_ptx.sources);
            }
            Err(error) => analyzed.warnings.push(Diagnostic::warning(format!("no figures from the PTX: {error}"))),
        }
    }
}

fn analyze_source(analyzed: &Analyzed, group: &[usize], request: &Request) -> Result<Analyzed, Error> {
    let (input, request) = source_of(&analyzed.functions[group[0]], request)?;
    let select = |&index: &usize| {
        (analyzed.functions[index].name.clone(), KernelRequest { is_selected: true, ..KernelRequest::default() })
    };
    let intake = Intake::new(&input, request.only(group.iter().map(select).collect()), Purpose::Analyze)?;
    let wanted =
        Wanted { detail: true, all_detail: true, skips_ptxas: true, skips_lifetimes: true, ..Wanted::default() };
    inspect::module(&intake.session, wanted)
}

/// Groups the functions that have one source, in the order given. Those without a source are left out.
pub(super) fn by_source(analyzed: &Analyzed, indices: &[usize]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut positions = BTreeMap::new();
    for &index in indices {
        let Some(source) = &analyzed.functions[index].source else { continue };
        let position = *positions.entry(Arc::as_ptr(source)).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(index);
    }
    groups
}

/// Returns the module that a function came from, and the request under which that is built as it was.
pub(super) fn source_of(function: &FunctionFigures, request: &Request) -> Result<(Input, Request), Error> {
    let (input, flags) = match function.source.as_deref() {
        None => return Err(Error::input(format!("{} has no PTX", function.module.input))),
        Some(MadeFrom::Given(input)) => return Ok((input.clone(), request.clone())),
        Some(MadeFrom::Beside { path, flags }) => (Input::read(path)?, flags),
        Some(MadeFrom::Embedded { ptx, flags }) => {
            let mut input = Input::from_bytes(format!("the PTX in {}", ptx.place()), ptx.text()?);
            input.folder.clone_from(&function.module.folder);
            (input, flags)
        }
    };
    // The binary has settled which functions are meant, and their GPU.
    let gpu = function.module.gpu.as_deref().and_then(|gpu| gpu.parse().ok()).map(Processor::Nvidia);
    let mut options =
        Options { gpu, function: None, llc_flags: Vec::new(), ..request.options.after_recorded_flags(flags) };
    if function.triton().is_some() && options.ptxas.is_none() {
        options.ptxas = ptx::version(input.text()).and_then(tritons_ptxas);
    }
    Ok((input, Request::of(&options)))
}
