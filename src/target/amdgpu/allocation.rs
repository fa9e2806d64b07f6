//! Reading from llc's assembly which registers and how much memory each function was given.
//!
//! The figures are in two places. Comments such as `; NumVgprs: 24` follow each function, and a block of metadata at
//! the end has an entry for each kernel. Where a function is printed before its callees, its comments hold expressions
//! such as `max(24, f.num_vgpr)`, whose symbols are defined by `.set` lines further down.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

/// What llc gave one function, its callees included.
///
/// A figure is missing if only the linker can work it out, or if only kernels have it.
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

impl Allocation {
    /// Returns the most words of scratch that a kernel's spills can take.
    ///
    /// A value that is spilled in several places is counted each time, and has one slot.
    pub fn most_spilled_words(self) -> u32 {
        self.vgpr_spills.unwrap_or(0).min(self.scratch.unwrap_or(0) / 4)
    }
}

/// Returns the allocation of each function in `assembly`, by name.
pub(crate) fn allocations(assembly: &str) -> BTreeMap<String, Allocation> {
    let mut symbols = Symbols::new(assembly);
    let (code, metadata) = assembly.split_once("\t.amdgpu_metadata").unwrap_or((assembly, ""));

    let mut kernels = FxHashMap::default();
    for entry in metadata.split("\n  - ") {
        if let Some(name) = metadata_field(entry, "name") {
            kernels.insert(name, entry);
        }
    }

    let mut allocations = BTreeMap::new();
    for function in code.split("; -- Begin function ").skip(1) {
        let (name, rest) = function.split_once('\n').unwrap_or_default();
        let (_, comments) = rest.rsplit_once("; -- End function").unwrap_or_default();
        let entry = kernels.get(name).copied().unwrap_or_default();
        allocations.insert(name.to_owned(), read_allocation(comments, entry, &mut symbols));
    }
    allocations
}

/// Reads one function's figures from the comments after it and from its metadata entry, which only a kernel has.
fn read_allocation<'a>(comments: &'a str, entry: &str, symbols: &mut Symbols<'a>) -> Allocation {
    let mut figure = |keys: &[&str]| symbols.evaluate(comment_field(comments, keys)?, 0);
    let count = |key: &str| metadata_field(entry, key)?.parse().ok();
    Allocation {
        vgprs: figure(&["NumVgprs"]),
        // The metadata is printed last, when the special registers that callees use are known.
        sgprs: figure(&["TotalNumSgprs", "NumSgprs"]).or_else(|| count("sgpr_count")),
        agprs: if comments.contains("; NumAgprs:") { figure(&["NumAgprs"]) } else { Some(0) },
        lds: figure(&["LDSByteSize"]),
        scratch: figure(&["ScratchSize"]),
        occupancy: figure(&["Occupancy"]),
        vgpr_spills: count("vgpr_spill_count"),
        sgpr_spills: count("sgpr_spill_count"),
        has_dynamic_stack: metadata_field(entry, "uses_dynamic_stack").map(|value| value == "true"),
        uses_dynamic_lds: entry.contains(" dynamic_shared_pointer") || entry.contains(" hidden_dynamic_lds_size"),
    }
}

/// Returns the value, without its unit, of the first comment `; KEY: VALUE` that has one of the keys.
fn comment_field<'a>(comments: &'a str, keys: &[&str]) -> Option<&'a str> {
    for line in comments.lines() {
        if let Some(comment) = line.strip_prefix("; ")
            && let Some((key, value)) = comment.split_once(':')
            && keys.contains(&key)
        {
            return value.split(" bytes/").next();
        }
    }
    None
}

/// Returns a field of one kernel's entry in the metadata. The fields of its arguments are indented further.
fn metadata_field<'a>(entry: &'a str, key: &str) -> Option<&'a str> {
    let value = entry.lines().find_map(|line| line.strip_prefix("    .")?.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_matches('\''))
}

/// Evaluation gives up at this depth. No chain of calls is this long, but `.set` lines could form a cycle.
const DEEPEST: u32 = 200;

/// The symbols that `.set` lines define.
struct Symbols<'a> {
    definitions: FxHashMap<&'a str, &'a str>,
    /// The results for the symbols that have been evaluated.
    values: FxHashMap<&'a str, Option<u32>>,
}

impl<'a> Symbols<'a> {
    fn new(assembly: &'a str) -> Self {
        let mut definitions = FxHashMap::default();
        for line in assembly.lines() {
            if let Some(operands) = line.strip_prefix("\t.set ")
                && let [symbol, expression] = split_outside_brackets(operands, ',')[..]
            {
                definitions.insert(symbol, expression);
            }
        }
        Self { definitions, values: FxHashMap::default() }
    }

    /// Evaluates numbers, symbols, sums, brackets and `max(…)`. Anything else gives `None`.
    fn evaluate(&mut self, expression: &'a str, depth: u32) -> Option<u32> {
        let depth = depth + 1;
        if depth >= DEEPEST {
            return None;
        }
        let expression = expression.trim();

        let terms = split_outside_brackets(expression, '+');
        if terms.len() > 1 {
            let mut sum: u32 = 0;
            for term in terms {
                sum = sum.checked_add(self.evaluate(term, depth)?)?;
            }
            return Some(sum);
        }

        // Plain brackets are read as the maximum of one operand.
        if let Some(rest) = expression.strip_prefix("max(").or(expression.strip_prefix('('))
            && let Some(operands) = rest.strip_suffix(')')
        {
            let mut most = 0;
            for operand in split_outside_brackets(operands, ',') {
                most = most.max(self.evaluate(operand, depth)?);
            }
            return Some(most);
        }

        match expression.parse() {
            Ok(number) => Some(number),
            Err(_) => self.value_of(expression, depth),
        }
    }

    fn value_of(&mut self, symbol: &'a str, depth: u32) -> Option<u32> {
        if let Some(&value) = self.values.get(symbol) {
            return value;
        }
        let definition = *self.definitions.get(symbol)?;
        let value = self.evaluate(definition, depth);
        self.values.insert(symbol, value);
        value
    }
}

/// Splits `text` at each separator that is neither in brackets nor in a quoted name.
fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    let mut in_quotes = false;
    for (index, character) in text.char_indices() {
        match character {
            '"' => in_quotes = !in_quotes,
            _ if in_quotes => {}
            '(' => depth += 1,
            ')' => depth -= 1,
            _ if character == separator && depth == 0 => {
                parts.push(&text[start..index]);
                start = index + separator.len_utf8();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}
