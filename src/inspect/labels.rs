//! This stage names Triton's builds of a kernel, as in `ln_bwd[BLOCK=8192, num_warps=4]`.
//!
//! A label always has the constants that are known, the warps and the variant. Builds that agree in those get the
//! first further trait in which they differ, and so on until each stands alone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::analyzed::Analyzed;
use super::figures::FunctionFigures;
use crate::front::TritonSpecialization;

/// Beyond this many characters, a label leaves out the constants that all builds of the kernel share.
const WIDEST_CONSTANTS: usize = 60;
const WIDEST_VALUE: usize = 32;
/// So many characters of its folder name a build that nothing else tells from another.
const FOLDER_PREFIX: usize = 10;

impl FunctionFigures {
    /// Returns what follows the kernel's name in the label of one of Triton's builds. Other functions have nothing.
    pub fn label_suffix(&self) -> &str {
        self.triton().and_then(|triton| triton.label.strip_prefix(&self.name)).unwrap_or_default()
    }

    /// Returns the file that it is in. A label stands for a folder of Triton's cache, so its kernels have the cache.
    pub fn origin(&self) -> &str {
        let input = &self.module.input;
        match Path::new(input).ancestors().nth(2).and_then(Path::to_str) {
            _ if self.triton().is_none() => input,
            Some("") | None => ".",
            Some(cache) => cache,
        }
    }
}

impl Analyzed {
    /// Returns whether the functions come from more than one file, counting a cache of Triton's as one.
    pub fn has_several_origins(&self) -> bool {
        self.functions.windows(2).any(|pair| pair[0].origin() != pair[1].origin())
    }
}

/// Gives each of Triton's kernels its label.
pub(crate) fn add_labels(analyzed: &mut Analyzed) {
    let mut namesakes: BTreeMap<_, Vec<(usize, &TritonSpecialization)>> = BTreeMap::new();
    for (index, function) in analyzed.functions.iter().enumerate() {
        if let Some(triton) = function.triton() {
            namesakes.entry((&function.name, &function.module.gpu)).or_default().push((index, triton));
        }
    }

    let mut labels = Vec::new();
    for ((name, _), members) in namesakes {
        let (indices, builds): (Vec<usize>, Vec<_>) = members.into_iter().unzip();
        let function = |position: usize| &analyzed.functions[indices[position]];
        let mut descriptions = describe(&builds);

        // A cache has a kernel twice if a program has run with the hook and without it.
        let rewritten = (0..indices.len()).filter(|&position| function(position).is_rewritten());
        let rewritten: BTreeSet<_> = rewritten.map(|position| descriptions[position].clone()).collect();
        for (position, parts) in descriptions.iter_mut().enumerate() {
            if !function(position).is_rewritten() && rewritten.contains(parts) {
                parts.push("untouched".into());
            }
        }

        let key = |position: usize| (function(position).origin(), &descriptions[position]);
        let mut counts = BTreeMap::<_, usize>::new();
        for position in 0..indices.len() {
            *counts.entry(key(position)).or_default() += 1;
        }
        for (position, &index) in indices.iter().enumerate() {
            let mut parts = descriptions[position].clone();
            if counts[&key(position)] > 1 {
                parts.push(format!("in {}", folder_of(function(position))));
            }
            labels.push((index, format!("{name}[{}]", parts.join(", "))));
        }
    }
    for (index, label) in labels {
        if let Some(triton) = analyzed.functions[index].kernel.as_mut().and_then(|kernel| kernel.triton.as_mut()) {
            triton.label = label;
        }
    }
}

/// Describes two builds so that it shows how they differ. It returns `None` if nothing shows.
pub(crate) fn contrast(old: &TritonSpecialization, new: &TritonSpecialization) -> Option<[String; 2]> {
    // An edit may change the shapes and the arguments, and a source may be too new to give names. That is no news.
    let is_known = !old.constants.is_empty() && !new.constants.is_empty();
    let is_same = (old.options(), &old.variant, &old.ranges) == (new.options(), &new.variant, &new.ranges)
        && (!is_known || old.constants == new.constants)
        && old.arguments.iter().all(|(name, kind)| new.arguments.get(name).is_none_or(|other| other == kind));
    let [old, new] = describe(&[old, new]).try_into().ok()?;
    (!is_same && old != new).then(|| [old.join(", "), new.join(", ")])
}

fn folder_of(function: &FunctionFigures) -> String {
    let folder = function.module.folder.as_deref().and_then(Path::file_name).unwrap_or(".".as_ref());
    cut(&folder.to_string_lossy(), FOLDER_PREFIX)
}

fn cut(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Returns the parts of each build's label.
fn describe(builds: &[&TritonSpecialization]) -> Vec<Vec<String>> {
    let is_shared =
        |name: &String| builds.iter().all(|build| build.constants.get(name) == builds[0].constants.get(name));
    let shared: BTreeSet<&String> = builds[0].constants.keys().filter(|name| is_shared(name)).collect();
    let mut labels: Vec<Vec<String>> = Vec::new();
    for build in builds {
        let mut parts = constants(build, &shared);
        parts.push(format!("num_warps={}", build.num_warps));
        labels.push(parts);
    }

    let arguments: BTreeSet<&String> = builds.iter().flat_map(|build| build.arguments.keys()).collect();
    let mut remaining: Vec<_> = builds.iter().map(|build| traits(build, &arguments).into_iter()).collect();
    while let Some(traits) = remaining.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, label) in labels.iter().enumerate() {
            alike.entry((label.clone(), &builds[index].variant)).or_default().push(index);
        }
        for group in alike.into_values() {
            if group.iter().any(|&index| traits[index] != traits[group[0]]) {
                for index in group {
                    labels[index].extend(traits[index].clone());
                }
            }
        }
    }
    for (label, build) in labels.iter_mut().zip(builds) {
        label.extend(build.variant.clone());
    }
    labels
}

/// Without any name, the lengths of the ranges stand in for the constants.
fn constants(build: &TritonSpecialization, shared: &BTreeSet<&String>) -> Vec<String> {
    if build.constants.is_empty() {
        return ranges(build).into_iter().collect();
    }
    let mut parts = Vec::new();
    let mut width = 0;
    for (name, value) in &build.constants {
        let part = format!("{name}={}", cut(value.as_str().unwrap_or_default(), WIDEST_VALUE));
        width += part.chars().count() + 2;
        if width <= WIDEST_CONSTANTS || !shared.contains(name) {
            parts.push(part);
        }
    }
    if parts.len() < build.constants.len() {
        parts.push("…".into());
    }
    parts
}

fn ranges(build: &TritonSpecialization) -> Option<String> {
    let mut lengths: Vec<String> = build.ranges.iter().map(u64::to_string).collect();
    if build.ranges.iter().all(|length| *length == build.ranges[0]) {
        lengths.truncate(1);
    }
    (!lengths.is_empty()).then(|| format!("arange {}", cut(&lengths.join(" "), WIDEST_VALUE)))
}

/// Lists what else may tell a build from others, the most telling first. All builds get lists of one length.
fn traits(build: &TritonSpecialization, arguments: &BTreeSet<&String>) -> Vec<Option<String>> {
    let option = |name, value: Option<u32>| Some(format!("{name}={}", value?));
    let mut traits = vec![
        option("num_stages", build.num_stages),
        option("num_ctas", build.num_ctas),
        option("maxnreg", build.maxnreg),
        option("waves_per_eu", build.waves_per_eu),
        option("matrix_instr_nonkdim", build.matrix_instr_nonkdim),
        option("kpack", build.kpack),
        ranges(build),
    ];

    let mut divisibilities = Vec::new();
    for name in arguments {
        let Some(argument) = build.arguments.get(*name) else {
            // Triton makes a constant of an argument that is 1 or `None`, and the IR does not say which it was.
            traits.push(build.code.as_ref().map(|_| format!("{name}: constant")));
            divisibilities.push(None);
            continue;
        };
        let (kind, attributes) = argument.split_once(" {").unwrap_or((argument, ""));
        traits.push(Some(match kind.strip_prefix("!tt.ptr<").and_then(|kind| kind.strip_suffix('>')) {
            Some(element) => format!("{name}: *{element}"),
            None => format!("{name}: {}", cut(kind.trim_start_matches("!tt."), WIDEST_VALUE)),
        }));
        let divisor = attributes.split_once("tt.divisibility = ").and_then(|(_, rest)| rest.split(' ').next());
        divisibilities.push(divisor.map(|divisor| format!("{name}%{divisor}=0")));
    }
    traits.extend(divisibilities);

    let shapes: Vec<&str> = build.shapes.iter().map(String::as_str).collect();
    traits.push((!shapes.is_empty()).then(|| format!("shapes {}", cut(&shapes.join(" "), WIDEST_VALUE))));
    traits
}
