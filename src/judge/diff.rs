//! This file sets two builds side by side, function by function.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::pairing::{Alike, Evidence, Identity, groups};
use crate::Error;
use crate::diagnostic::{Diagnostic, Named};
use crate::explain::{LineChange, PeakChange, line_changes};
use crate::front::warp_name;
use crate::inspect::{self, Analyzed, FunctionFigures};
use crate::request::Options;

/// Unless `--function` chooses, the machine code of this many pairs is disassembled.
const MOST_EXPLAINED: usize = 20;

pub(crate) struct Builds {
    pub old: Analyzed,
    pub new: Analyzed,
    /// One of the builds is for several GPUs, so a function is matched only with one for its own.
    pub has_several_gpus: bool,
}

/// A function in both builds, or in one of them.
pub(crate) struct Pair<'a> {
    pub name: &'a str,
    pub old: Option<&'a FunctionFigures>,
    pub new: Option<&'a FunctionFigures>,
    pub lines: Vec<LineChange>,
    /// This is there if the physical registers differ, and both builds have been disassembled.
    pub peak: Option<PeakChange<'a>>,
}

impl Builds {
    /// Returns the indices of the later build's kernels that cannot run, and could not in the earlier one either.
    pub fn known_faults(&self) -> std::collections::BTreeSet<usize> {
        let is_faulty = |function: Option<&FunctionFigures>| function.is_some_and(|kernel| !kernel.faults().is_empty());
        let known = self.pairs().into_iter().filter(|pair| is_faulty(pair.old) && is_faulty(pair.new));
        known.filter_map(|pair| self.new.functions.element_offset(pair.new?)).collect()
    }

    /// Refuses two builds that cannot be compared. `function` is the name that the user has asked for.
    pub fn new(old: Analyzed, new: Analyzed, function: Option<&str>) -> Result<Self, Error> {
        if old.target != new.target {
            return Err(Error::input(format!("{} and {} are for different targets", old.input, new.input)));
        }
        if let Some(name) = function
            && old.functions.is_empty()
            && new.functions.is_empty()
        {
            return Err(Error::input(format!("neither {} nor {} defines a function `{name}`", old.input, new.input)));
        }
        // Two builds for one GPU each are compared whichever those are. That is how a change of GPU is studied.
        let has_several_gpus = old.has_several_gpus() || new.has_several_gpus();
        let mut builds = Self { old, new, has_several_gpus };

        let mut unclear = BTreeSet::new();
        for (evidence, Alike { old, new }) in builds.groups() {
            if evidence == Evidence::Specialization && (old.len() > 1 || new.len() > 1) {
                unclear.insert(builds.new.functions[new[0]].name.clone());
            }
        }
        for name in unclear {
            builds.new.warnings.push(Diagnostic::warning(format!(
                "Triton's cache does not tell some specialisations of {} apart, so they are listed as removed and \
                 added; to compare two, name their folders",
                Named(&name)
            )));
        }
        Ok(builds)
    }

    fn groups<'a>(&'a self) -> Vec<(Evidence, Alike)> {
        let identity = |function: &'a FunctionFigures| {
            // The builds are in two files, so only the member of an archive and the launch can be the same.
            // Warp's files are named by a hash of the whole module.
            let member =
                function.module.input.rsplit(['/', '(']).next().filter(|_| warp_name(&function.name).is_none());
            Identity {
                gpu: function.module.gpu.as_deref().filter(|_| self.has_several_gpus),
                symbol: &function.name,
                place: (member, function.block().map(|block| block.threads()), function.dynamic_shared()),
                triton: function.triton(),
            }
        };
        let [old, new] = [&self.old, &self.new].map(|build| build.functions.iter().map(identity).collect::<Vec<_>>());
        groups(&old, &new)
    }

    /// Returns the index of each new function's partner among the old ones.
    fn partners(&self) -> Vec<Option<usize>> {
        let mut partners = vec![None; self.new.functions.len()];
        let mut is_matched = vec![false; self.old.functions.len()];
        for (evidence, Alike { mut old, mut new }) in self.groups() {
            old.retain(|&index| !is_matched[index]);
            new.retain(|&index| partners[index].is_none());
            // Copies of one symbol are matched in their order. Anything else is matched only where it is clear.
            if matches!(evidence, Evidence::Place | Evidence::Symbol) || (old.len() == 1 && new.len() == 1) {
                for (old, new) in old.into_iter().zip(new) {
                    partners[new] = Some(old);
                    is_matched[old] = true;
                }
            }
        }
        partners
    }

    /// Disassembles the pairs whose physical registers differ most.
    pub fn add_machine_views(&mut self, options: &Options) -> Result<(), Error> {
        let mut changed = Vec::new();
        for (new, old) in self.partners().into_iter().enumerate() {
            let Some(old) = old else { continue };
            let pair = Pair::new(Some(&self.old.functions[old]), &self.new.functions[new]);
            if let Some(growth) = pair.growth(FunctionFigures::physical_registers).filter(|&growth| growth != 0) {
                changed.push((Reverse((pair.is_kernel(), growth > 0, growth.abs())), old, new));
            }
        }
        changed.sort_unstable();
        if options.function.is_none() {
            changed.truncate(MOST_EXPLAINED);
        }
        let (old, new): (Vec<usize>, Vec<usize>) = changed.into_iter().map(|(_, old, new)| (old, new)).unzip();
        inspect::add_machine_views(&mut self.old, &old, Some(options), &|_, _, _| {})?;
        inspect::add_machine_views(&mut self.new, &new, Some(options), &|_, _, _| {})
    }

    /// Matches the functions of the two builds. Kernels come first, and among them the one that grew most.
    pub fn pairs(&self) -> Vec<Pair<'_>> {
        let mut pairs = Vec::new();
        let mut unmatched: Vec<Option<&FunctionFigures>> = self.old.functions.iter().map(Some).collect();
        for (new, old) in self.new.functions.iter().zip(self.partners()) {
            pairs.push(Pair::new(old.and_then(|old| unmatched[old].take()), new));
        }
        for old in unmatched.into_iter().flatten() {
            pairs.push(Pair { name: &old.name, old: Some(old), new: None, lines: Vec::new(), peak: None });
        }

        for pair in &mut pairs {
            pair.lines = pair.changed_lines().unwrap_or_default();
            pair.peak = pair.changed_peak();
        }
        pairs.sort_by_key(|pair| {
            let registers = pair.growth(FunctionFigures::physical_registers).unwrap_or(0);
            let peak = pair.growth(|function| Some(function.depth_units().unwrap_or(0))).unwrap_or(0);
            let spills = pair.growth(FunctionFigures::spill_bytes).unwrap_or(0);
            Reverse((pair.is_kernel(), spills, registers, peak))
        });
        pairs
    }
}

impl<'a> Pair<'a> {
    fn new(old: Option<&'a FunctionFigures>, new: &'a FunctionFigures) -> Self {
        Self { name: &new.name, old, new: Some(new), lines: Vec::new(), peak: None }
    }

    fn is_kernel(&self) -> bool {
        self.new.or(self.old).is_some_and(|function| function.is_kernel())
    }

    /// Returns by how much a figure has grown, if both sides have it.
    fn growth(&self, figure: fn(&FunctionFigures) -> Option<u32>) -> Option<i64> {
        Some(i64::from(figure(self.new?)?) - i64::from(figure(self.old?)?))
    }

    fn changed_peak(&self) -> Option<PeakChange<'a>> {
        PeakChange::new(self.old?.machine.as_ref()?, self.new?.machine.as_ref()?)
    }

    fn changed_lines(&self) -> Option<Vec<LineChange>> {
        let old = self.old?.detail()?;
        let new = self.new?.detail()?;
        Some(line_changes((&old.explanation, &old.listing), (&new.explanation, &new.listing)))
    }
}
