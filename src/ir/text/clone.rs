//! Makes a second copy of a function, in the embedded IR and in its MIR.
//!
//! A `DISubprogram` may describe only one function. So the copy gets its own, and its own copy of every metadata node
//! that may lead to it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::lines::{first_symbol, is_definition, is_end_of_body, not_as_printed};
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

/// Returns the module with the copy in it, and `mir` with its metadata numbered for the copy.
///
/// The copy keeps its linkage, because the alignment of parameters follows from that. It comes before all other
/// functions, because llc declares a function ahead of its callers only for calls that it sees in the IR.
pub(crate) fn clone_function(ir: &str, original: &str, copy: &str, mir: &str) -> Result<(String, String), Error> {
    let mut lines: Vec<String> = ir.lines().map(String::from).collect();
    let opens_original = |line: &String| is_definition(line) && first_symbol(line).is_some_and(|name| name == original);
    let start = lines.iter().position(opens_original).ok_or_else(|| not_as_printed(original))?;
    let end = start + lines[start..].iter().position(|line| is_end_of_body(line)).unwrap_or(0);

    let header = renamed_header(&lines[start], copy);
    let subprogram = header.split_once("!dbg ").and_then(|(_, attachment)| references(attachment).next());
    let mut function = header;
    for line in &lines[start + 1..=end] {
        function.push('\n');
        function += line;
    }

    let nodes: Nodes<'_> = ir.lines().filter_map(parse_node).collect();
    let new_numbers = match subprogram {
        Some(subprogram) => {
            let roots = references(&function).chain(references(mir)).collect();
            number_local_nodes(&nodes, subprogram, roots)
        }
        None => NewNumbers::new(),
    };
    for (old, new) in &new_numbers {
        lines.push(format!("  !{new} = {}", renumber(nodes[old], &new_numbers)));
    }

    let first_function = lines.iter().position(|line| is_definition(line)).unwrap_or(start);
    lines.insert(first_function, renumber(&function, &new_numbers));
    Ok((lines.join("\n") + "\n", renumber(mir, &new_numbers)))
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
fn number_local_nodes(nodes: &Nodes<'_>, subprogram: u32, mut worklist: Vec<u32>) -> NewNumbers {
    let first_free = nodes.last_key_value().map_or(0, |(&last, _)| u64::from(last) + 1);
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
