//! What llc's assembly says that each function was given.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

/// Its callees included. A figure is missing if only the linker can work it out, or if only kernels have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Allocation {
    pub vgprs: Option<u32>,
    pub sgprs: Option<u32>,
    pub agprs: Option<u32>,
    pub lds: Option<u32>,
    pub scratch: Option<u32>,
    pub occupancy: Option<u32>,
    /// The registers that a kernel spills, without those of its callees.
    pub vgpr_spills: Option<u32>,
    pub sgpr_spills: Option<u32>,
    /// Whether recursion, an unknown callee or an array of variable size needs more than `scratch`.
    pub has_dynamic_stack: Option<bool>,
    pub uses_dynamic_lds: bool,
}

/// A call chain is never this long, and `.set` could be cyclic.
const DEEPEST: u32 = 200;

/// Where a function is printed before its callees, its figures are expressions over symbols that are set later.
struct Symbols<'a> {
    definitions: FxHashMap<&'a str, &'a str>,
    known: FxHashMap<&'a str, Option<u32>>,
}

fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut in_string) = (0, false);
    let is_separator = |c: char| {
        in_string ^= c == '"';
        depth += if in_string { 0 } else { i32::from(c == '(') - i32::from(c == ')') };
        c == separator && depth == 0 && !in_string
    };
    text.split(is_separator).collect()
}

impl<'a> Symbols<'a> {
    fn evaluate(&mut self, text: &'a str, depth: u32) -> Option<u32> {
        let (text, depth) = (text.trim(), Some(depth + 1).filter(|&depth| depth < DEEPEST)?);
        if let terms @ [_, _, ..] = &split_outside_brackets(text, '+')[..] {
            return terms.iter().try_fold(0_u32, |sum, term| sum.checked_add(self.evaluate(term, depth)?));
        }
        if let Some(list) = ["max(", "("].iter().find_map(|opening| text.strip_prefix(opening)?.strip_suffix(')')) {
            return split_outside_brackets(list, ',')
                .into_iter()
                .try_fold(0, |most, term| Some(self.evaluate(term, depth)?.max(most)));
        }
        text.parse().ok().or_else(|| {
            if !self.known.contains_key(text) {
                let value = self.evaluate(self.definitions.get(text)?, depth);
                self.known.insert(text, value);
            }
            self.known[text]
        })
    }
}

/// By function.
pub(crate) fn allocations(assembly: &str) -> BTreeMap<String, Allocation> {
    let definitions =
        assembly.lines().filter_map(|line| match split_outside_brackets(line.strip_prefix("\t.set ")?, ',')[..] {
            [symbol, value] => Some((symbol, value)),
            _ => None,
        });
    let mut symbols = Symbols { definitions: definitions.collect(), known: FxHashMap::default() };
    let (code, metadata) = assembly.split_once("\t.amdgpu_metadata").unwrap_or((assembly, ""));
    // The metadata is printed last, when the special registers that callees use are known.
    let entries = metadata.split("\n  - ").filter_map(|entry| Some((metadata_field(entry, "name")?, entry)));
    let kernels: FxHashMap<&str, &str> = entries.collect();
    let mut found = BTreeMap::new();
    for function in code.split("; -- Begin function ").skip(1) {
        let (name, rest) = function.split_once('\n').unwrap_or_default();
        let comments = rest.rsplit_once("; -- End function").unwrap_or_default().1;
        let mut figure = |keys: &[&str]| {
            let value = comments.lines().find_map(|line| {
                keys.iter().find_map(|key| line.strip_prefix("; ")?.strip_prefix(key)?.strip_prefix(':'))
            })?;
            symbols.evaluate(value.split(" bytes/").next()?, 0)
        };
        let kernel = kernels.get(name).copied().unwrap_or_default();
        let count = |key: &str| metadata_field(kernel, key)?.parse().ok();
        let allocation = Allocation {
            vgprs: figure(&["NumVgprs"]),
            sgprs: figure(&["TotalNumSgprs", "NumSgprs"]).or_else(|| count("sgpr_count")),
            agprs: if comments.contains("; NumAgprs:") { figure(&["NumAgprs"]) } else { Some(0) },
            lds: figure(&["LDSByteSize"]),
            scratch: figure(&["ScratchSize"]),
            occupancy: figure(&["Occupancy"]),
            vgpr_spills: count("vgpr_spill_count"),
            sgpr_spills: count("sgpr_spill_count"),
            has_dynamic_stack: metadata_field(kernel, "uses_dynamic_stack").map(|value| value == "true"),
            uses_dynamic_lds: [" dynamic_shared_pointer", " hidden_dynamic_lds_size"]
                .iter()
                .any(|kind| kernel.contains(kind)),
        };
        found.insert(name.to_owned(), allocation);
    }
    found
}

/// A field of one kernel's entry in the metadata. The fields of its arguments are indented further.
fn metadata_field<'a>(entry: &'a str, key: &str) -> Option<&'a str> {
    let value = entry.lines().find_map(|line| line.strip_prefix("    .")?.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_matches('\''))
}
