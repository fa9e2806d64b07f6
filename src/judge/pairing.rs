//! Finds which functions of two builds are the same function. `diff` and baselines both pair them here.
//!
//! Triton compiles one kernel many times under one name. Its own key changes with any edit of the kernel, and its cache
//! records the `constexpr` arguments only under the hook. So for its kernels the evidence is taken from the strongest to
//! the weakest, and each kind sees only what the earlier ones have left:
//!
//! 1. The same key.
//! 2. The same options and the same code, as when only the folder, a comment or the hook has changed.
//! 3. The same options, types of arguments, sizes of tensors and known constants, as when the kernel has been edited.
//! 4. The same but for the constants, which one side may not know.
//!
//! regroom's variant for the autotuner counts as an option.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use crate::front::{TritonSpecialization, warp_name};
use crate::symbols::terse_name;

/// What a function of one build is known by.
pub(super) struct Identity<'a, P> {
    /// Only functions for the same GPU are paired.
    pub gpu: Option<&'a str>,
    pub symbol: &'a str,
    /// A library can have one symbol in several modules, which this tells apart.
    pub place: P,
    pub triton: Option<&'a TritonSpecialization>,
}

/// What the functions of a group have in common, from the strongest evidence to the weakest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Evidence {
    Specialization,
    Place,
    Symbol,
    /// A new parameter changes a C++ symbol, and any edit one of Rust's or Warp's, but it is still the same function.
    SourceName,
}

/// Returns the groups of functions that may be the same, with the strongest evidence first.
///
/// A function is in one group for each kind of evidence that speaks for it.
pub(super) fn groups<P: Ord>(old: &[Identity<'_, P>], new: &[Identity<'_, P>]) -> Vec<(Evidence, Alike)> {
    let mut groups = Vec::new();
    // Where both builds have specialisations of a kernel, its name alone says nothing.
    let mut specialized = FxHashSet::default();
    for (kernel, namesakes) in by_key(old, new, |one| one.triton.map(|_| (one.gpu, one.symbol))) {
        specialized.insert(kernel);
        let [olds, news] = [(old, &namesakes.old), (new, &namesakes.new)]
            .map(|(build, indices)| indices.iter().filter_map(|&index| build[index].triton).collect::<Vec<_>>());
        for group in alike(&olds, &news) {
            let old = group.old.iter().map(|&position| namesakes.old[position]).collect();
            let new = group.new.iter().map(|&position| namesakes.new[position]).collect();
            groups.push((Evidence::Specialization, Alike { old, new }));
        }
    }

    let goes_by_name = |one: &Identity<'_, P>| one.triton.is_none() || !specialized.contains(&(one.gpu, one.symbol));
    let by_place = by_key(old, new, |one| goes_by_name(one).then_some((one.gpu, one.symbol, &one.place)));
    groups.extend(by_place.into_values().map(|group| (Evidence::Place, group)));
    let by_symbol = by_key(old, new, |one| goes_by_name(one).then_some((one.gpu, one.symbol)));
    groups.extend(by_symbol.into_values().map(|group| (Evidence::Symbol, group)));

    let [old_symbols, new_symbols] =
        [old, new].map(|build| build.iter().map(|one| one.symbol).collect::<FxHashSet<_>>());
    let is_renamed = |symbol| !old_symbols.contains(symbol) || !new_symbols.contains(symbol);
    let source_name = |symbol| terse_name(symbol).or_else(|| warp_name(symbol));
    let by_name = by_key(old, new, |one| Some((one.gpu, is_renamed(one.symbol).then(|| source_name(one.symbol))??)));
    groups.extend(by_name.into_values().map(|group| (Evidence::SourceName, group)));
    groups
}

/// Groups the items of both builds that have the same `key`. A key that only one build has makes no group.
fn by_key<'a, T, K: Ord>(old: &'a [T], new: &'a [T], key: impl Fn(&'a T) -> Option<K>) -> BTreeMap<K, Alike> {
    let mut groups = BTreeMap::<K, Alike>::new();
    for (index, item) in old.iter().enumerate() {
        if let Some(key) = key(item) {
            groups.entry(key).or_default().old.push(index);
        }
    }
    for (index, item) in new.iter().enumerate() {
        if let Some(group) = key(item).and_then(|key| groups.get_mut(&key)) {
            group.new.push(index);
        }
    }
    groups.retain(|_, group| !group.new.is_empty());
    groups
}

/// Functions that cannot be told apart, by their indices in each build. Neither side is empty.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Alike {
    pub old: Vec<usize>,
    pub new: Vec<usize>,
}

/// Groups the specialisations that two builds have of one kernel. Those without a counterpart are left out.
fn alike<'a>(old: &[&'a TritonSpecialization], new: &[&'a TritonSpecialization]) -> Vec<Alike> {
    // With one on each side, whatever differs is the change that the user wants to see.
    if old.len() == 1 && new.len() == 1 {
        return vec![Alike { old: vec![0], new: vec![0] }];
    }

    let [old_left, new_left] = [old, new].map(|all| all.iter().copied().map(Some).collect());
    let mut grouper = Grouper { old: old_left, new: new_left, groups: Vec::new() };
    grouper.add(|one| one.hash.as_ref());
    let is_unedited = !grouper.groups.is_empty();
    grouper.add(|one| Some((one.options(), &one.variant, one.code.as_ref()?)));
    // If a key has survived, the source is the same, and other code can only come from other arguments.
    if is_unedited {
        return grouper.groups;
    }

    // An edit may add an argument or remove one.
    let [old_names, new_names] =
        [old, new].map(|all| all.iter().flat_map(|one| one.arguments.keys()).collect::<BTreeSet<_>>());
    let kept: Vec<&String> = old_names.intersection(&new_names).copied().collect();
    let outline = |one: &'a TritonSpecialization| {
        let types: Vec<_> = kept.iter().map(|&name| one.arguments.get(name)).collect();
        one.code.is_some().then_some((one.options(), &one.variant, types, &one.ranges, &one.shapes))
    };
    grouper.add(|one| {
        let constants: Vec<_> = one.constants.iter().map(|(name, value)| (name, value.as_str())).collect();
        outline(one).zip(Some(constants).filter(|constants| !constants.is_empty()))
    });
    grouper.add(outline);
    grouper.groups
}

/// A specialisation is taken out of `old` or `new` once it is in a group.
struct Grouper<'a> {
    old: Vec<Option<&'a TritonSpecialization>>,
    new: Vec<Option<&'a TritonSpecialization>>,
    groups: Vec<Alike>,
}

impl<'a> Grouper<'a> {
    /// Groups those that are in no group yet by their `key`.
    fn add<K: Ord>(&mut self, key: impl Fn(&'a TritonSpecialization) -> Option<K>) {
        for group in by_key(&self.old, &self.new, |&one| key(one?)).into_values() {
            for &index in &group.old {
                self.old[index] = None;
            }
            for &index in &group.new {
                self.new[index] = None;
            }
            self.groups.push(group);
        }
    }
}
