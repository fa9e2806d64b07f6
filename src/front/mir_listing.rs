//! Lists functions of MIR as the PTX that llc prints for them, with the place that each instruction came from.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::decoded::Decoded;
use super::machine::Machine;
use super::mir_origins::{Origins, Recompiled};
use super::resume::Resumer;
use super::session::{Session, side_by_side};
use crate::analysis::{Analysis, assembly_names};
use crate::code::{self, Printed};
use crate::diagnostic::Diagnostic;
use crate::explain::{Labels, Listing};
use crate::ir::DebugInfo;
use crate::target::Target;
use crate::{Error, ptx};

/// The PTX of each instruction, by its function's index in the module.
type PrintedLines = FxHashMap<usize, Vec<Printed>>;

pub(super) struct Lister<'a> {
    pub session: &'a Session,
    pub machine: &'a Machine,
    pub decoded: &'a Decoded,
    pub llvm: u32,
}

impl Lister<'_> {
    /// Only code that `is_final` can be shown as PTX.
    pub fn list<T: Send>(
        &self,
        indices: &[usize],
        is_final: bool,
        explain: impl Fn(&Analysis, Listing) -> T + Sync,
        warnings: &mut Vec<Diagnostic>,
    ) -> Vec<Result<T, Error>> {
        let Self { session, machine, decoded, llvm } = *self;
        let debug = DebugInfo::new(machine.module.ir());
        let has_assembly = session.target == Target::Nvptx && is_final && !machine.module.ir().is_empty();
        // A call is lowered with a view to its callee's linkage, but to nothing beneath that.
        let callees = indices.iter().flat_map(|&index| &decoded.calls.nodes[index].callees);
        let needed = indices.iter().chain(callees).map(|&index| decoded.name(index)).collect();
        let (assembly, recompiled) = side_by_side(
            || if has_assembly { print_assembly(session, machine, indices) } else { Ok(PrintedLines::default()) },
            || Recompiled::new(session, &needed, debug.has_locations()),
        );

        // The figures stand without either, so a failure only warns.
        if let Err(error) = &assembly {
            warnings.push(Diagnostic::warning(format!("showing MIR instead of PTX: {error}")));
        }
        if let Err(error) = &recompiled {
            warnings.push(Diagnostic::warning(format!("some values cannot be traced back: {error}")));
        }
        let (assembly, recompiled) = (assembly.unwrap_or_default(), recompiled.unwrap_or_default());
        let origins = Origins::new(machine, &recompiled);

        let list_one = |&index: &usize| {
            let function = &machine.module.functions[index];
            let analysis = Analysis::of(Arc::clone(&decoded.functions[index]))?;
            let (printed, assembly_names) = match assembly.get(&index) {
                Some(lines) => (lines.clone(), Some(assembly_names(&analysis.code, session.target, llvm))),
                None => (code::mir::printed(function), None),
            };
            let variable = &|at| debug.variable(function.instr(at));
            let labels = Labels { printed, origins: origins.of(index), assembly_names, variable };
            Ok(explain(&analysis, Listing::new(&analysis, labels)))
        };
        indices.par_iter().map(list_one).collect()
    }
}

/// Has llc print each instruction between two labels, which tells exactly which lines are whose.
fn print_assembly(session: &Session, machine: &Machine, indices: &[usize]) -> Result<PrintedLines, Error> {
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

    let mut assembly = PrintedLines::default();
    for marked in ptx::marked(&Resumer::new(session, &mut labelled)?.baseline) {
        assembly.entry(marked.function).or_default().push(Printed::of_assembly(marked.label, marked.text));
    }

    // If llc lost a label, the lines cannot be matched with the instructions, and that function is shown as MIR.
    let functions = &machine.module.functions;
    assembly
        .retain(|&index, lines| functions.get(index).is_some_and(|function| function.code().count() == lines.len()));
    Ok(assembly)
}
