//! Puts the winner's rewritten functions into the module.
//!
//! A rewritten callee is right only under the kernel whose slab it uses. So one that anything else can call is
//! copied, and the kernel's calls go to the copy. The original stays as it was.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::call_tree::CallTree;
use super::rewritable::{CalleeCopy, Rewritable};
use crate::Error;
use crate::analysis::CallGraph;
use crate::pipeline::decoded::Decoded;

/// Installs one winner after another. All of them were planned on the module as `decoded` has it.
pub(super) struct Installer<'a, M: Rewritable> {
    module: &'a mut M,
    decoded: &'a Decoded,
    /// How many functions call each function by now, the copies among them.
    caller_counts: Vec<usize>,
    copies: Vec<CalleeCopy<M::Function>>,
    taken_names: FxHashSet<String>,
}

impl<'a, M: Rewritable> Installer<'a, M> {
    pub fn new(module: &'a mut M, decoded: &'a Decoded) -> Self {
        let mut caller_counts = vec![0; decoded.functions.len()];
        for &callee in decoded.calls.nodes.iter().flat_map(|node| &node.callees) {
            caller_counts[callee] += 1;
        }
        Self { module, decoded, caller_counts, copies: Vec::new(), taken_names: FxHashSet::default() }
    }

    /// Installs `rewritten`, which has an entry for each member of `tree`.
    ///
    /// Returns the callees that were copied, each with the name of its copy.
    pub fn install(
        &mut self,
        tree: &CallTree,
        rewritten: Vec<Option<M::Function>>,
        threads: u32,
    ) -> Result<BTreeMap<String, String>, Error> {
        let decoded = self.decoded;
        let affected = affected_members(&decoded.calls, tree, &rewritten);
        let copy_names = self.name_copies(tree, &affected, threads);

        for (&member, function) in tree.members.iter().zip(rewritten).rev() {
            if !affected.contains(&member) {
                continue;
            }
            let mut function = function.unwrap_or_else(|| self.module.function(member).clone());
            if !copy_names.is_empty() {
                self.module.redirect_calls(&mut function, &copy_names)?;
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
        Ok(copy_names)
    }

    pub fn finish(self) -> Result<(), Error> {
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
fn affected_members<F>(calls: &CallGraph, tree: &CallTree, rewritten: &[Option<F>]) -> BTreeSet<usize> {
    let mut affected = BTreeSet::new();
    for (&member, function) in tree.members.iter().zip(rewritten) {
        if function.is_some() || !calls.nodes[member].callees.is_disjoint(&affected) {
            affected.insert(member);
        }
    }
    affected
}
