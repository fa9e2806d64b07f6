//! Makes a second copy of a function, in the embedded IR and in its MIR.
//!
//! A `DISubprogram` may describe only one function. So the copy gets its own, and its own copy of every metadata node
//! that may lead to it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use rustc_hash::FxHashMap;

use super::lines::{is_definition, is_end_of_body, lines_of_symbols, not_as_printed};
use crate::Error;
use crate::mir::quoting::{globals_in, spell};

/// The first alternative passes over quoted strings, in which `!1` is no reference.
static NODE_REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""[^"]*"|!(\d+)\b"#).expect("valid pattern"));
static COMDAT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" comdat(\([^)]*\))?").expect("valid pattern"));

/// These kinds of metadata belong to one function, or can lead back to its `DISubprogram`.
const LOCAL_NODES: [&str; 7] =
    ["!DIAssignID", "!DIImportedEntity", "!{", "!DILocation", "!DILexicalBlock", "!DILocalVariable", "!DILabel"];

/// The text of each metadata node, by its number.
type Nodes<'a> = BTreeMap<u32, &'a str>;

/// Maps the number of a node to the number of its copy.
type NewNumbers = BTreeMap<u32, u64>;

/// Adds copies to a module. It reads the module once, however many there are.
pub(crate) struct Cloner<'a> {
    lines: Vec<&'a str>,
    /// The line that opens each function, by the function's name.
    definitions: FxHashMap<Cow<'a, str>, usize>,
    nodes: Nodes<'a>,
    copies: Vec<String>,
    copied_nodes: Vec<String>,
}

impl<'a> Cloner<'a> {
    pub fn new(ir: &'a str) -> Self {
        let definitions = lines_of_symbols(ir, is_definition);
        let nodes = ir.lines().filter_map(parse_node).collect();
        Self { lines: ir.lines().collect(), definitions, nodes, copies: Vec::new(), copied_nodes: Vec::new() }
    }

    /// Copies the function `original`, and returns `mir` with its metadata numbered for the copy.
    ///
    /// The copy keeps its linkage, because the alignment of parameters follows from that.
    pub fn add(&mut self, original: &str, copy: &str, mir: &str) -> Result<String, Error> {
        let start = *self.definitions.get(original).ok_or_else(|| not_as_printed(original))?;
        let end = start + self.lines[start..].iter().position(|line| is_end_of_body(line)).unwrap_or(0);

        let header = renamed_header(self.lines[start], copy);
        let subprogram = header.split_once("!dbg ").and_then(|(_, attachment)| references(attachment).next());
        let mut function = header;
        for line in &self.lines[start + 1..=end] {
            function.push('\n');
            function += line;
        }

        let mut new_numbers = NewNumbers::new();
        if let Some(subprogram) = subprogram {
            let roots = references(&function).chain(references(mir)).collect();
            let after_originals = self.nodes.last_key_value().map_or(0, |(&last, _)| u64::from(last) + 1);
            let first_free = after_originals + self.copied_nodes.len() as u64;
            new_numbers = number_local_nodes(&self.nodes, subprogram, roots, first_free);
        }
        for (old, new) in &new_numbers {
            self.copied_nodes.push(format!("  !{new} = {}", renumber(self.nodes[old], &new_numbers)));
        }
        self.copies.push(renumber(&function, &new_numbers));
        Ok(renumber(mir, &new_numbers))
    }

    /// Returns the module. The copies come before all other functions, and the last of them first, because llc
    /// declares a function ahead of its callers only for calls that it sees in the IR.
    pub fn finish(self) -> String {
        let (before, after) = self.lines.split_at(self.definitions.values().copied().min().unwrap_or(0));
        let mut lines = before.to_vec();
        lines.extend(self.copies.iter().rev().map(String::as_str));
        lines.extend(after);
        lines.extend(self.copied_nodes.iter().map(String::as_str));
        lines.join("\n") + "\n"
    }
}

/// Returns a `define` line with another name and no comdat.
fn renamed_header(line: &str, name: &str) -> String {
    let mut header = COMDAT.replace(line, "").into_owned();
    let old_name = globals_in(&header).into_iter().next().map(|(range, _)| range).unwrap_or_default();
    header.replace_range(old_name, &format!("@{}", spell(name)));
    header
}

fn parse_node(line: &str) -> Option<(u32, &str)> {
    let (number, contents) = line.trim_start().strip_prefix('!')?.split_once(" = ")?;
    Some((number.parse().ok()?, contents))
}

fn referenced_number(found: &Captures<'_>) -> Option<u32> {
    found.get(1)?.as_str().parse().ok()
}

/// Returns the numbers of the metadata nodes that `text` refers to.
fn references(text: &str) -> impl Iterator<Item = u32> + '_ {
    NODE_REFERENCE.captures_iter(text).filter_map(|found| referenced_number(&found))
}

/// Gives a fresh number to each of the function's own nodes that can be reached from those in `worklist`.
fn number_local_nodes(nodes: &Nodes<'_>, subprogram: u32, mut worklist: Vec<u32>, first_free: u64) -> NewNumbers {
    let mut new_numbers = NewNumbers::new();
    while let Some(number) = worklist.pop() {
        let Some(contents) = nodes.get(&number) else { continue };
        let kind = contents.trim_start_matches("distinct ");
        let is_local = number == subprogram || LOCAL_NODES.iter().any(|local| kind.starts_with(local));
        if is_local && !new_numbers.contains_key(&number) {
            new_numbers.insert(number, first_free + new_numbers.len() as u64);
            worklist.extend(references(contents));
        }
    }
    new_numbers
}

fn renumber(text: &str, new_numbers: &NewNumbers) -> String {
    let replacement = |found: &Captures<'_>| match referenced_number(found).and_then(|old| new_numbers.get(&old)) {
        Some(new) => format!("!{new}"),
        None => found[0].to_owned(),
    };
    NODE_REFERENCE.replace_all(text, replacement).into_owned()
}
