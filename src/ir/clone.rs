//! A second copy of a function, in the embedded IR and in its MIR.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::embedded::{definition_line, is_definition};
use crate::Error;
use crate::mir::quoting::{globals_in, spell};

static NODE_REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""[^"]*"|!(\d+)\b"#).expect("valid pattern"));
static COMDAT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" comdat(\([^)]*\))?").expect("valid pattern"));

/// The kinds of metadata that belong to one function, or can lead back to its `DISubprogram`.
const LOCAL_NODES: [&str; 7] =
    ["!DIAssignID", "!DIImportedEntity", "!{", "!DILocation", "!DILexicalBlock", "!DILocalVariable", "!DILabel"];

fn references(text: &str) -> impl Iterator<Item = u32> + '_ {
    NODE_REFERENCE.captures_iter(text).filter_map(|found| found.get(1)?.as_str().parse().ok())
}

/// Returns the module with the copy in it, and `mir` with its metadata numbered for the copy.
///
/// The copy keeps its linkage, because the alignment of parameters follows from that. It comes before all other
/// functions, because llc declares a function ahead of its callers only for calls that it sees in the IR.
pub(crate) fn clone_function(ir: &str, original: &str, copy: &str, mir: &str) -> Result<(String, String), Error> {
    let mut lines: Vec<String> = ir.lines().map(String::from).collect();
    let start = definition_line(&lines, original)?;
    let length = lines[start..].iter().position(|line| line.trim() == "}").unwrap_or(0);
    let mut header = COMDAT.replace(&lines[start], "").into_owned();
    let name = globals_in(&header).into_iter().next().map(|(range, _)| range).unwrap_or_default();
    header.replace_range(name, &format!("@{}", spell(copy)));
    let body = [&[header.clone()][..], &lines[start + 1..=start + length]].concat().join("\n");

    let node = |line: &String| {
        let (number, contents) = line.trim_start().strip_prefix('!')?.split_once(" = ")?;
        Some((number.parse().ok()?, contents.to_owned()))
    };
    let nodes: BTreeMap<u32, String> = lines.iter().filter_map(node).collect();
    let subprogram = header.split_once("!dbg ").and_then(|(_, rest)| references(rest).next());
    let first_free = nodes.keys().next_back().map_or(0, |last| u64::from(*last) + 1);
    let mut renumbered = BTreeMap::new();
    let mut pending: Vec<u32> = references(&body).chain(references(mir)).filter(|_| subprogram.is_some()).collect();
    while let Some(number) = pending.pop() {
        let Some(contents) = nodes.get(&number).filter(|_| !renumbered.contains_key(&number)) else { continue };
        let kind = contents.trim_start_matches("distinct ");
        if Some(number) == subprogram || LOCAL_NODES.iter().any(|local| kind.starts_with(local)) {
            renumbered.insert(number, first_free + renumbered.len() as u64);
            pending.extend(references(contents));
        }
    }
    let renumber = |text: &str| {
        let new = |found: &Captures<'_>| renumbered.get(&found.get(1)?.as_str().parse().ok()?);
        NODE_REFERENCE
            .replace_all(text, |found: &Captures<'_>| new(found).map_or(found[0].to_owned(), |new| format!("!{new}")))
            .into_owned()
    };

    lines.extend(renumbered.iter().map(|(old, new)| format!("  !{new} = {}", renumber(&nodes[old]))));
    lines.insert(lines.iter().position(|line| is_definition(line)).unwrap_or(start), renumber(&body));
    Ok((lines.join("\n") + "\n", renumber(mir)))
}
