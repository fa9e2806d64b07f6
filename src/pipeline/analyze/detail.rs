//! This stage lists and explains the chosen functions.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::figures::{Analyzed, Detail};
use super::origins::{Origins, Recompiled};
use crate::analysis::{Analysis, assembly_names};
use crate::code::{self, Printed};
use crate::explain::{Explanation, Labels, Listing};
use crate::ir::DebugInfo;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::machine::Machine;
use crate::pipeline::resume::Resumer;
use crate::pipeline::session::Session;
use crate::pipeline::threads::side_by_side;
use crate::target::Target;
use crate::{Error, ptx};

/// The PTX of each instruction, by its function's index in the module.
type Assembly = FxHashMap<usize, Vec<Printed>>;

/// `chosen` has indices into the analysed functions.
pub(super) fn add(
    session: &Session<'_>,
    machine: &Machine,
    decoded: &Decoded,
    llvm: u32,
    chosen: &[usize],
    analyzed: &mut Analyzed,
) -> Result<(), Error> {
    let indices: Vec<usize> = chosen.iter().map(|&chosen| analyzed.functions[chosen].index).collect();
    let debug = DebugInfo::new(machine.module.ir());
    let (assembly, recompiled) = ask_llc(session, machine, decoded, &indices, debug.has_locations(), analyzed);
    let origins = Origins::new(machine, &recompiled);

    let explain = |&index: &usize| {
        let function = &machine.module.functions[index];
        let analysis = Analysis::of(Arc::clone(&decoded.functions[index]))?;
        let (printed, assembly_names) = match assembly.get(&index) {
            Some(lines) => (lines.clone(), Some(assembly_names(&analysis.code, session.target, llvm))),
            None => (code::mir::printed(function), None),
        };
        let variable = &|at| debug.variable(function.instr(at));
        let listing = Listing::new(&analysis, Labels { printed, origins: origins.of(index), assembly_names, variable });
        let explanation = Explanation::new(&analysis, &listing, session.target);
        Ok(explanation.map(|explanation| Detail { listing, explanation }))
    };
    let details: Vec<Result<_, Error>> = indices.par_iter().map(explain).collect();
    record(session, chosen, details, analyzed)
}

/// Gives each chosen function its detail, and reads the sources that those refer to.
pub(super) fn record(
    session: &Session<'_>,
    chosen: &[usize],
    details: Vec<Result<Option<Detail>, Error>>,
    analyzed: &mut Analyzed,
) -> Result<(), Error> {
    for (&chosen, detail) in chosen.iter().zip(details) {
        analyzed.functions[chosen].detail = detail?;
    }

    let listings = analyzed.functions.iter().filter_map(|function| Some(&function.detail.as_ref()?.listing));
    let locations = listings.flat_map(|listing| &listing.steps).filter_map(|step| step.origin.location.as_deref());
    analyzed.sources.add(locations.flat_map(|location| &location.frames), session.input.folder.as_deref());
    Ok(())
}

/// Runs llc for the functions' PTX and for their origins. The figures stand without either, so a failure only warns.
fn ask_llc(
    session: &Session<'_>,
    machine: &Machine,
    decoded: &Decoded,
    indices: &[usize],
    has_lines: bool,
    analyzed: &mut Analyzed,
) -> (Assembly, Recompiled) {
    let has_assembly = session.target == Target::Nvptx && analyzed.is_final && !machine.module.ir().is_empty();
    // A call is lowered with a view to its callee's linkage, but to nothing beneath that.
    let callees = indices.iter().flat_map(|&index| &decoded.calls.nodes[index].callees);
    let needed = indices.iter().chain(callees).map(|&index| decoded.name(index)).collect();
    let (assembly, recompiled) = side_by_side(
        || if has_assembly { print_assembly(session, machine, indices) } else { Ok(Assembly::default()) },
        || Recompiled::new(session, &needed, has_lines),
    );

    if let Err(error) = &assembly {
        analyzed.warnings.push(format!("warning: showing MIR instead of PTX: {error}"));
    }
    if let Err(error) = &recompiled {
        analyzed.warnings.push(format!("warning: some values cannot be traced back: {error}"));
    }
    (assembly.unwrap_or_default(), recompiled.unwrap_or_default())
}

/// Has llc print each instruction between two labels, which tells exactly which lines are whose.
fn print_assembly(session: &Session<'_>, machine: &Machine, indices: &[usize]) -> Result<Assembly, Error> {
    let wanted: FxHashSet<usize> = indices.iter().copied().collect();
    let mut labelled = machine.clone();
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

    let mut assembly = Assembly::default();
    for marked in ptx::marked(&Resumer::new(session, &mut labelled)?.baseline) {
        assembly.entry(marked.function).or_default().push(Printed::of_assembly(marked.label, marked.text));
    }

    // If llc lost a label, the lines cannot be matched with the instructions, and that function is shown as MIR.
    let functions = &machine.module.functions;
    assembly
        .retain(|&index, lines| functions.get(index).is_some_and(|function| function.code().count() == lines.len()));
    Ok(assembly)
}
