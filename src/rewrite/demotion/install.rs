//! Puts the winner's rewritten functions into the module.
//!
//! A rewritten callee is right only under the kernel whose slab it uses. So one that anything else can call is
//! copied, and the kernel's calls go to the copy. The original stays as it was.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::demoter::{Searched, Searches};
use super::outcome::Outcome;
use crate::Error;
use crate::analysis::CallGraph;
use crate::diagnostic::{Diagnostic, DiagnosticKind, Named};
use crate::front::{CallTree, CalleeCopy, Decoded, Function, Module, Session};
use crate::shared::SharedTable;
use crate::target::nvptx::gpu::Gpu;

/// What demotion did to each kernel, by the kernel's name.
#[derive(Default)]
pub(in crate::rewrite) struct Outcomes {
    pub by_kernel: BTreeMap<String, Outcome>,
}

impl Outcomes {
    /// Returns whether the module's PTX version has to be one that knows NVIDIA's pragma.
    pub fn has_pragma(&self) -> bool {
        self.by_kernel.values().filter_map(Outcome::chosen).any(|chosen| chosen.candidate.has_pragma())
    }
}

/// Replaces the winners' functions in `module`, and records their caps, blocks and slabs in `table`.
pub(in crate::rewrite) fn install(
    Searches(searches): Searches,
    module: &mut dyn Module,
    table: &mut SharedTable,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Outcomes, Error> {
    let decoded = module.decode()?;
    let mut installer = Installer::new(module, &decoded);
    let mut outcomes = Outcomes::default();
    for (kernel, Searched { tree, mut outcome, winner, warning }) in searches {
        warnings.extend(warning);
        if let Some(winner) = winner {
            let threads = kernel.info.block.map_or(0, |block| block.threads());
            outcome.copies = installer.install(&tree, winner.functions, threads);
            kernel.record(table, &winner.limits, winner.slab_bytes);
        }
        for remark in &outcome.warnings {
            warnings.push(Diagnostic::new(DiagnosticKind::Remark, remark).about(&kernel.info.name));
        }
        outcomes.by_kernel.insert(kernel.info.name, outcome);
    }
    installer.finish()?;
    Ok(outcomes)
}

/// Installs one winner after another. All of them were planned on the module as `decoded` has it.
struct Installer<'a> {
    module: &'a mut dyn Module,
    decoded: &'a Decoded,
    /// How many functions call each function by now, the copies among them.
    caller_counts: Vec<usize>,
    copies: Vec<CalleeCopy>,
    taken_names: FxHashSet<String>,
}

impl<'a> Installer<'a> {
    fn new(module: &'a mut dyn Module, decoded: &'a Decoded) -> Self {
        let mut caller_counts = vec![0; decoded.functions.len()];
        for &callee in decoded.calls.nodes.iter().flat_map(|node| &node.callees) {
            caller_counts[callee] += 1;
        }
        Self { module, decoded, caller_counts, copies: Vec::new(), taken_names: FxHashSet::default() }
    }

    /// Installs `rewritten`, which has an entry for each member of `tree`.
    ///
    /// Returns the callees that were copied, each with the name of its copy.
    fn install(&mut self, tree: &CallTree, rewritten: Vec<Option<Function>>, threads: u32) -> BTreeMap<String, String> {
        let decoded = self.decoded;
        let affected = affected_members(&decoded.calls, tree, &rewritten);
        let copy_names = self.name_copies(tree, &affected, threads);

        for (&member, function) in tree.members.iter().zip(rewritten).rev() {
            if !affected.contains(&member) {
                continue;
            }
            let mut function = function.unwrap_or_else(|| self.module.function(member));
            if !copy_names.is_empty() {
                function.redirect_calls(&copy_names);
            }

            let copy_name = copy_names.get(decoded.name(member));
            for &callee in &decoded.calls.nodes[member].callees {
                match (copy_name.is_some(), copy_names.contains_key(decoded.name(callee))) {
                    (true, false) => self.caller_counts[callee] += 1,
                    (false, true) => self.caller_counts[callee] -= 1,
                    (true, true) | (false, false) => {}
                }
            }
            match copy_name {
                Some(name) => self.copies.push(CalleeCopy { original: member, name: name.clone(), function }),
                None => self.module.replace(member, function),
            }
        }
        copy_names
    }

    fn finish(self) -> Result<(), Error> {
        if self.copies.is_empty() {
            return Ok(());
        }
        self.module.add_copies(self.copies)
    }

    /// Names a copy of each affected callee that is not the kernel's alone. The keys are the names of the originals.
    fn name_copies(&mut self, tree: &CallTree, affected: &BTreeSet<usize>, threads: u32) -> BTreeMap<String, String> {
        let (info, decoded) = (self.module.info(), self.decoded);
        let mut copy_names = BTreeMap::new();
        let Some(&kernel) = tree.members.last() else { return copy_names };

        // Callers are visited first, so each callee sees how many of its callers are the kernel's alone.
        let mut exclusive_callers: BTreeMap<usize, usize> = BTreeMap::new();
        for &member in tree.members.iter().rev().filter(|member| affected.contains(member)) {
            let is_internal = info.function(decoded.name(member)).is_some_and(|info| !info.visible);
            if member == kernel || (is_internal && exclusive_callers.get(&member) == Some(&self.caller_counts[member]))
            {
                for &callee in &decoded.calls.nodes[member].callees {
                    *exclusive_callers.entry(callee).or_default() += 1;
                }
                continue;
            }

            // A linker may merge weak copies of one name, so the name says all that the copy assumes.
            let mut name = format!("{}_regroom_{threads}_{}", decoded.name(member), decoded.name(kernel));
            while info.names.contains(&name) || self.taken_names.contains(&name) {
                name.push('_');
            }
            self.taken_names.insert(name.clone());
            copy_names.insert(decoded.name(member).to_owned(), name);
        }
        copy_names
    }
}

/// Returns the members that were rewritten, and those that call one of them, directly or not.
fn affected_members(calls: &CallGraph, tree: &CallTree, rewritten: &[Option<Function>]) -> BTreeSet<usize> {
    let mut affected = BTreeSet::new();
    for (&member, function) in tree.members.iter().zip(rewritten) {
        if function.is_some() || !calls.nodes[member].callees.is_disjoint(&affected) {
            affected.insert(member);
        }
    }
    affected
}

/// Candidates are built without the copies of callees, so the kernels that have any are assembled once more.
pub(in crate::rewrite) fn confirm_copies(
    session: &Session,
    gpu: Gpu,
    assembly: &str,
    outcomes: &Outcomes,
) -> Result<(), Error> {
    /// This is well under the system's limit on one argument.
    const LONGEST_LIST: usize = 100_000;

    let with_copies = outcomes.by_kernel.values().filter(|outcome| !outcome.copies.is_empty());
    let kernels: Vec<&str> = with_copies.map(|outcome| outcome.kernel.as_str()).collect();
    if kernels.is_empty() {
        return Ok(());
    }
    let Some(ptxas) = session.find_ptxas()? else { return Ok(()) };
    let list = kernels.join(",");
    let cache = session.request.rewriting.cache.as_ref();
    let cache = cache.and_then(|cache| ptxas.part_of(cache, gpu)).map(|cache| cache.within(&["copies", assembly]));
    if cache.as_ref().is_some_and(|cache| cache.load::<()>(&list).is_some()) {
        return Ok(());
    }

    // Each run reads the whole module, so the kernels get one each only to find which is at fault.
    let only = if list.len() <= LONGEST_LIST { Some(list.as_str()) } else { None };
    if ptxas.assemble(assembly, gpu, only)?.is_err() {
        for kernel in kernels {
            if let Err(reason) = ptxas.assemble(assembly, gpu, Some(kernel))? {
                return Err(Error::refused(format!(
                    "ptxas rejects {} with its copied callees: {reason}",
                    Named(kernel)
                )));
            }
        }
    }
    if let Some(cache) = cache {
        cache.store(&list, &());
    }
    Ok(())
}
