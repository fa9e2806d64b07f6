//! Names for the functions that LLVM only numbers. Their MIR has an empty name, which llc cannot read back.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{NoExpand, Regex};

use super::quoting::globals_in;

static EMPTY_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^name: +''").expect("valid pattern"));
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"&__unnamed_\d+_param_").expect("valid pattern"));

/// Names every numbered global of `mir`. Functions take `assembly_names` in order, as far as those go.
///
/// Variables are named too: llc would otherwise count them from `__unnamed_1` again, and collide with a function.
pub(crate) fn name_all(mir: &str, assembly_names: &[String]) -> String {
    let numbered = |line: &str| -> Vec<(std::ops::Range<usize>, u32)> {
        let ranges = globals_in(line).into_iter().map(|(range, _)| range);
        ranges.filter_map(|range| Some((range.clone(), line[range.start + 1..range.end].parse().ok()?))).collect()
    };
    let taken: HashSet<&String> = assembly_names.iter().collect();
    let mut spare = (1..).map(|count| format!("__unnamed_{count}")).filter(|name| !taken.contains(name));
    let mut spare_name = || spare.next().unwrap_or_default();

    let mut names = HashMap::new();
    let mut functions = Vec::new();
    for line in mir.lines().filter(|line| line.starts_with("  define ")) {
        let name_start = globals_in(line).first().map(|(range, _)| range.start);
        if let Some((_, number)) = numbered(line).into_iter().find(|(range, _)| Some(range.start) == name_start) {
            let name = assembly_names.get(functions.len()).cloned().unwrap_or_else(&mut spare_name);
            names.insert(number, name.clone());
            functions.push(name);
        }
    }

    let mut functions = functions.iter();
    let mut current = None;
    let mut named = String::with_capacity(mir.len());
    for line in mir.split_inclusive('\n') {
        let mut line = line.to_owned();
        if line.starts_with("name:") {
            current = EMPTY_NAME.is_match(&line).then(|| functions.next()).flatten();
            line = current.map_or(line, |name| format!("name:            {name}\n"));
        }
        for (range, number) in numbered(&line).into_iter().rev() {
            line.replace_range(range.start + 1..range.end, names.entry(number).or_insert_with(&mut spare_name));
        }
        match current {
            Some(name) => named += &PARAMETER.replace_all(&line, NoExpand(&format!("&{name}_param_"))),
            None => named += &line,
        }
    }
    named
}
