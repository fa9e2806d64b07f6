//! Lists and explains the chosen functions.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::origins::{Origins, Witnesses};
use super::{Analyzed, Sources};
use crate::analysis::{Analysis, CallGraph, assembly_names};
use crate::explain::{Explanation, Listing, Printed};
use crate::ir::DebugInfo;
use crate::mir::VReg;
use crate::pipeline::machine::Machine;
use crate::pipeline::session::Session;
use crate::pipeline::{resume, side_by_side};
use crate::target::Target;
use crate::{Error, ptx};

pub(crate) struct Detail {
    pub listing: Listing,
    pub explanation: Explanation,
}

/// `chosen` indexes the analysed functions.
pub(super) fn add(
    session: &Session<'_>,
    machine: &Machine,
    calls: &CallGraph,
    llvm: u32,
    chosen: &[usize],
    analyzed: &mut Analyzed,
) -> Result<(), Error> {
    let indices: Vec<usize> = chosen.iter().map(|&chosen| analyzed.functions[chosen].index).collect();
    let debug = DebugInfo::new(machine.module.ir());
    let has_assembly = session.target == Target::Nvptx && analyzed.is_final && !machine.module.ir().is_empty();
    let needed = calls
        .called_from(indices.iter().copied())
        .into_iter()
        .map(|index| machine.module.functions[index].name())
        .collect();
    let (printed, witnesses) = side_by_side(
        || has_assembly.then(|| printed(session, machine, &indices)).transpose(),
        || Witnesses::gather(session, &needed, debug.has_locations()),
    );
    let mut or_warn = |lack: &str, error: Error| analyzed.warnings.push(format!("warning: {lack}: {error}"));
    let printed = printed.map_err(|error| or_warn("showing MIR instead of PTX", error)).ok().flatten();
    let witnesses = witnesses.map_err(|error| or_warn("some values cannot be traced back", error)).unwrap_or_default();
    let origins = Origins::new(machine, &witnesses);

    let detail = |&index: &usize| {
        let (function, analysis) = Analysis::by_parts(&machine.module.functions[index], session.target)?;
        let printed = printed.as_ref().and_then(|printed| printed.get(&index).cloned());
        let names = printed.is_some().then(|| assembly_names(&function, &analysis, session.target, llvm));
        let name =
            |register: VReg| names.as_ref().map_or_else(|| analysis.name(register), |n| n[register.index()].clone());
        let mut listing =
            Listing::new(&function, &analysis, printed, origins.of(index), name, |instr| debug.variable(instr));
        listing.name_copies(&function, session.target);
        let explanation = Explanation::new(&function, &analysis, &listing, session.target);
        Ok(explanation.map(|explanation| Detail { listing, explanation }))
    };
    let details: Vec<Result<_, Error>> = indices.par_iter().map(detail).collect();
    for (&chosen, detail) in chosen.iter().zip(details) {
        analyzed.functions[chosen].detail = detail?;
    }
    let listings = analyzed.functions.iter().filter_map(|function| Some(&function.detail.as_ref()?.listing));
    let locations = listings.flat_map(|listing| &listing.steps).filter_map(|step| step.origin.location.as_deref());
    analyzed.sources = Sources::read(locations.flat_map(|location| &location.frames), session.input);
    Ok(())
}

/// Has llc print each instruction between two labels, which tells exactly which lines are whose.
fn printed(
    session: &Session<'_>,
    machine: &Machine,
    indices: &[usize],
) -> Result<FxHashMap<usize, Vec<Printed>>, Error> {
    let mut labelled = machine.clone();
    let wanted: rustc_hash::FxHashSet<usize> = indices.iter().copied().collect();
    for (index, function) in labelled.module.functions.iter_mut().enumerate() {
        if !wanted.contains(&index) {
            *function = function.emptied("Return");
            continue;
        }
        let instrs = function.blocks.iter_mut().flat_map(|block| &mut block.instrs);
        for (step, instr) in instrs.filter(|instr| !instr.is_debug()).enumerate() {
            let [before, after] = ptx::marks(index, step);
            *instr = instr.between_labels(&before, &after);
        }
    }
    let assembly = resume::Resumer::new(session, &mut labelled)?.baseline;
    let mut printed = FxHashMap::<usize, Vec<Printed>>::default();
    for marked in ptx::marked(&assembly) {
        printed.entry(marked.function).or_default().push(Printed { label: marked.label, text: marked.text });
    }
    printed
        .retain(|&index, lines| machine.module.functions.get(index).is_some_and(|f| f.code().count() == lines.len()));
    Ok(printed)
}
