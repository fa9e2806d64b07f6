//! This file sets two builds side by side, function by function.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::analyze::{self, Analyzed, FunctionFigures, TritonSpecialization, Wanted, alike};
use super::intake::Intake;
use super::options::Options;
use crate::Error;
use crate::explain::{LineChange, line_changes};
use crate::symbols::terse_name;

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
}

/// The module that compiling has made of the input.
pub(super) struct Rewritten {
    /// This is IR, PTX, or MIR that stopped after `stop`.
    pub module: Vec<u8>,
    pub stop: Option<String>,
    pub ptx: Option<String>,
}

/// Analyses a module as it was taken in, but not specialised, and as it has been rewritten.
pub(super) fn before_and_after(
    intake: &Intake<'_>,
    rewritten: Rewritten,
    enlarged_dynamic_shared: BTreeMap<String, u32>,
) -> Result<Builds, Error> {
    // A kernel that was demoted may no longer be among the worst, and its code is wanted all the same.
    let wanted = Wanted { detail: true, all_detail: true, ..Wanted::default() };
    let session = &intake.session;
    let before = intake.specialization.as_ref().map_or(session, |specialization| &specialization.before);
    let mut old = analyze::module(before, wanted, None)?;
    analyze::lifetimes::add(before, &mut old, false);

    let input = session.input.rewritten_as(rewritten.module);
    let options = if input.is_ptx { session.options.for_its_ptx() } else { session.options.clone() };
    let options = Options { stop_after: rewritten.stop, enlarged_dynamic_shared, ..options };
    let mut after = session.derive(input, &options)?;
    if after.input.is_mir {
        after.ancestor = Some(session.input.clone());
    }
    let new = analyze::module(&after, wanted, rewritten.ptx.as_deref())?;

    let mut builds = Builds { old, new, has_several_gpus: false };
    for side in [&mut builds.old, &mut builds.new] {
        let chosen = wanted.chosen(side);
        analyze::add_machine_views(side, &chosen, Some(session.options), &|_, _, _| {})?;
    }
    Ok(builds)
}

impl Builds {
    /// Refuses two builds that cannot be compared.
    pub(super) fn new(old: Analyzed, new: Analyzed, options: &Options) -> Result<Self, Error> {
        if old.target != new.target {
            return Err(Error::input(format!("{} and {} are for different targets", old.input, new.input)));
        }
        if let Some(name) = &options.function
            && old.functions.is_empty()
            && new.functions.is_empty()
        {
            return Err(Error::input(format!("neither {} nor {} defines a function `{name}`", old.input, new.input)));
        }
        // Two builds for one GPU each are compared whichever those are. That is how a change of GPU is studied.
        let has_several_gpus = old.has_several_gpus() || new.has_several_gpus();
        let mut builds = Self { old, new, has_several_gpus };

        let mut unclear = BTreeSet::new();
        for (old, new) in builds.specializations() {
            if old.len() > 1 || new.len() > 1 {
                unclear.insert(builds.new.functions[new[0]].name.clone());
            }
        }
        for name in unclear {
            builds.new.warnings.push(format!(
                "warning: Triton's cache does not tell some specialisations of `{name}` apart, so they are listed as \
                 removed and added; to compare two, name their folders"
            ));
        }
        Ok(builds)
    }

    /// Returns the GPU that a function's partner must be for, if it matters.
    fn gpu_of<'a>(&self, function: &'a FunctionFigures) -> Option<&'a str> {
        function.module.gpu.as_deref().filter(|_| self.has_several_gpus)
    }

    /// Returns each group of Triton's specialisations that are alike, as indices into the old and the new functions.
    fn specializations(&self) -> Vec<(Vec<usize>, Vec<usize>)> {
        let mut by_kernel = BTreeMap::<_, [(Vec<usize>, Vec<&TritonSpecialization>); 2]>::new();
        for (side, build) in [&self.old, &self.new].into_iter().enumerate() {
            for (index, function) in build.functions.iter().enumerate() {
                if let Some(specialization) = &function.triton {
                    let (indices, all) =
                        &mut by_kernel.entry((self.gpu_of(function), &function.name)).or_default()[side];
                    indices.push(index);
                    all.push(specialization);
                }
            }
        }

        let mut groups = Vec::new();
        for [(old_indices, old), (new_indices, new)] in by_kernel.into_values() {
            for group in alike(&old, &new) {
                let old = group.old.iter().map(|&position| old_indices[position]).collect();
                groups.push((old, group.new.iter().map(|&position| new_indices[position]).collect()));
            }
        }
        groups
    }

    /// Matches the functions of the two builds. Kernels come first, and among them the one that grew most.
    pub fn pairs(&self) -> Vec<Pair<'_>> {
        let mut pairs: Vec<Pair<'_>> = Vec::new();
        for new in &self.new.functions {
            pairs.push(Pair { name: &new.name, old: None, new: Some(new), lines: Vec::new() });
        }
        let mut left: Vec<Option<&FunctionFigures>> = self.old.functions.iter().map(Some).collect();
        for (old, new) in self.specializations() {
            if let (&[old], &[new]) = (&old[..], &new[..]) {
                pairs[new].old = left[old].take();
            }
        }
        let mut unmatched: Vec<&FunctionFigures> = left.into_iter().flatten().collect();

        // Between two of Triton's caches, a name alone says nothing.
        let has_cache = |build: &Analyzed| build.functions.iter().any(|function| function.triton.is_some());
        let are_caches = has_cache(&self.old) && has_cache(&self.new);
        let gpu = |function: &FunctionFigures| {
            (!are_caches || function.triton.is_none()).then(|| self.gpu_of(function).map(String::from))
        };
        // A library can have one symbol in several modules.
        let launch =
            |function: &FunctionFigures| (function.block.map(|block| block.threads()), function.dynamic_shared);
        let member = |function: &FunctionFigures| function.module.input.rsplit(['/', '(']).next().map(String::from);
        let place = |function: &FunctionFigures| {
            Some((gpu(function)?, function.name.clone(), member(function), launch(function)))
        };
        match_by(&mut pairs, &mut unmatched, true, place);
        match_by(&mut pairs, &mut unmatched, true, |function| Some((gpu(function)?, function.name.clone())));
        // A new parameter changes a C++ symbol, and any edit a Rust one, but it is still the same function.
        match_by(&mut pairs, &mut unmatched, false, |function| Some((gpu(function)?, terse_name(&function.name)?)));
        for old in unmatched {
            pairs.push(Pair { name: &old.name, old: Some(old), new: None, lines: Vec::new() });
        }

        for pair in &mut pairs {
            pair.lines = pair.changed_lines().unwrap_or_default();
        }
        pairs.sort_by_key(|pair| {
            let registers = pair.growth(FunctionFigures::physical_registers).unwrap_or(0);
            let peak = pair.growth(|function| Some(function.depth.units)).unwrap_or(0);
            let spills = pair.growth(FunctionFigures::spill_bytes).unwrap_or(0);
            Reverse((pair.is_kernel(), spills, registers, peak))
        });
        pairs
    }
}

/// Gives the new functions without a partner the `unmatched` old ones that have the same `key`.
///
/// If several have one key, they are matched in their order, or else not at all.
fn match_by<'a, K: Hash + Eq>(
    pairs: &mut [Pair<'a>],
    unmatched: &mut Vec<&'a FunctionFigures>,
    in_order: bool,
    key: impl Fn(&FunctionFigures) -> Option<K>,
) {
    /// These are indices into `unmatched` and into `pairs`.
    #[derive(Default)]
    struct Namesakes {
        old: Vec<usize>,
        new: Vec<usize>,
    }

    let mut by_key = FxHashMap::<K, Namesakes>::default();
    for (index, &old) in unmatched.iter().enumerate() {
        if let Some(key) = key(old) {
            by_key.entry(key).or_default().old.push(index);
        }
    }
    for (index, pair) in pairs.iter().enumerate() {
        if pair.old.is_none()
            && let Some(key) = pair.new.and_then(&key)
        {
            by_key.entry(key).or_default().new.push(index);
        }
    }

    let mut left: Vec<Option<&FunctionFigures>> = unmatched.drain(..).map(Some).collect();
    for Namesakes { old, new } in by_key.into_values() {
        if in_order || (old.len() == 1 && new.len() == 1) {
            for (old, new) in old.into_iter().zip(new) {
                pairs[new].old = left[old].take();
            }
        }
    }
    unmatched.extend(left.into_iter().flatten());
}

impl Pair<'_> {
    fn is_kernel(&self) -> bool {
        self.new.or(self.old).is_some_and(|function| function.kernel)
    }

    /// Returns by how much a figure has grown, if both sides have it.
    fn growth(&self, figure: fn(&FunctionFigures) -> Option<u32>) -> Option<i64> {
        Some(i64::from(figure(self.new?)?) - i64::from(figure(self.old?)?))
    }

    fn changed_lines(&self) -> Option<Vec<LineChange>> {
        let old = self.old?.detail.as_ref()?;
        let new = self.new?.detail.as_ref()?;
        Some(line_changes((&old.explanation, &old.listing), (&new.explanation, &new.listing)))
    }
}
