//! Triton compiles one kernel many times under one name. This file finds the same specialisation in two builds.
//!
//! Triton's own key changes with any edit of the kernel, and its cache does not record the `constexpr` arguments. So
//! the evidence is taken from the strongest to the weakest, and each kind sees only what the earlier ones have left:
//!
//! 1. The same key.
//! 2. The same options and the same code, as when only the folder, a comment or the hook has changed.
//! 3. The same options, types of arguments and sizes of tensors, as when the kernel has been edited.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// What tells one of Triton's builds of a kernel from the others. Reports save it, and baselines read it back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TritonSpecialization {
    /// Triton's key for its cache.
    pub hash: Option<String>,
    pub num_warps: u32,
    pub num_stages: Option<u32>,
    pub num_ctas: Option<u32>,
    pub maxnreg: Option<u32>,
    /// A digest of Triton's first IR, without its source locations. The fields below come from that IR too.
    pub code: Option<String>,
    /// The type of each argument, with what is known of its divisibility.
    pub arguments: BTreeMap<String, String>,
    /// The length of each `tl.arange`, in order.
    pub ranges: Vec<u64>,
    /// The shapes of all tensors, such as `128x64`.
    pub shapes: BTreeSet<String>,
}

impl TritonSpecialization {
    fn options(&self) -> [Option<u32>; 4] {
        [Some(self.num_warps), self.num_stages, self.num_ctas, self.maxnreg]
    }
}

/// Specialisations that cannot be told apart, by their indices. Neither side is empty.
#[derive(Debug, Default, PartialEq)]
pub(in crate::pipeline) struct Alike {
    pub old: Vec<usize>,
    pub new: Vec<usize>,
}

/// Groups the specialisations that two builds have of one kernel. Those without a counterpart are left out.
pub(in crate::pipeline) fn alike(old: &[&TritonSpecialization], new: &[&TritonSpecialization]) -> Vec<Alike> {
    // With one on each side, whatever differs is the change that the user wants to see.
    if old.len() == 1 && new.len() == 1 {
        return vec![Alike { old: vec![0], new: vec![0] }];
    }

    let mut grouper = Grouper { old, new, groups: Vec::new() };
    grouper.add(|one| one.hash.as_ref());
    let is_unedited = !grouper.groups.is_empty();
    grouper.add(|one| Some((one.options(), one.code.as_ref()?)));
    // If a key has survived, the source is the same, and other code can only come from other arguments.
    if is_unedited {
        return grouper.groups;
    }

    // An edit may add an argument or remove one.
    let [old_names, new_names] =
        [old, new].map(|all| all.iter().flat_map(|one| one.arguments.keys()).collect::<BTreeSet<_>>());
    let kept: Vec<&String> = old_names.intersection(&new_names).copied().collect();
    grouper.add(|one| {
        let types: Vec<_> = kept.iter().map(|&name| one.arguments.get(name)).collect();
        one.code.is_some().then_some((one.options(), types, &one.ranges, &one.shapes))
    });
    grouper.groups
}

struct Grouper<'a> {
    old: &'a [&'a TritonSpecialization],
    new: &'a [&'a TritonSpecialization],
    groups: Vec<Alike>,
}

impl<'a> Grouper<'a> {
    /// Groups those that are in no group yet by their `key`.
    fn add<K: Ord>(&mut self, key: impl Fn(&'a TritonSpecialization) -> Option<K>) {
        let mut by_key = BTreeMap::<K, Alike>::new();
        let taken: BTreeSet<usize> = self.groups.iter().flat_map(|group| &group.old).copied().collect();
        for index in (0..self.old.len()).filter(|index| !taken.contains(index)) {
            if let Some(key) = key(self.old[index]) {
                by_key.entry(key).or_default().old.push(index);
            }
        }
        let taken: BTreeSet<usize> = self.groups.iter().flat_map(|group| &group.new).copied().collect();
        for index in (0..self.new.len()).filter(|index| !taken.contains(index)) {
            if let Some(group) = key(self.new[index]).and_then(|key| by_key.get_mut(&key)) {
                group.new.push(index);
            }
        }
        self.groups.extend(by_key.into_values().filter(|group| !group.new.is_empty()));
    }
}
