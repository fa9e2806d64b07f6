//! Checks and mends the names that debug information carries into PTX: in `.file` lines, in comments, and as linkage
//! names.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use rustc_hash::FxHashSet;

use crate::finding::Finding;
use crate::ir::plain::{Renamed, Renaming};
use crate::mir::quoting::{quote, split_name};

static FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\b(filename|directory|name|linkageName): ("[^"]*")"#).expect("valid pattern"));

/// Returns whether the line is a metadata node whose names llc prints.
fn reaches_ptx(line: &str) -> bool {
    const NODES: [&str; 5] = ["!DIFile(", "!DISubprogram(", "!DILocalVariable(", "!DILabel(", "!DIGlobalVariable("];
    line.starts_with('!') && NODES.iter().any(|node| line.contains(node))
}

/// ptxas has no escape for a quote, and a line end would end the comment that the name is in.
fn breaks_syntax(key: &str, c: char) -> bool {
    c.is_control() || (c == '"' && matches!(key, "filename" | "directory"))
}

/// ptxas 12 takes only ASCII. A directory does no harm, because it is only ever printed with escapes.
fn breaks_older_ptxas(key: &str, c: char) -> bool {
    !c.is_ascii() && matches!(key, "filename" | "name")
}

/// Returns one finding for each name that ptxas would reject. `ir` is a module as LLVM prints it.
pub(in crate::ir) fn findings(ir: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut reported = FxHashSet::default();
    for line in ir.lines().filter(|line| reaches_ptx(line)) {
        for field in FIELD.captures_iter(line) {
            let (name, _) = split_name(&field[2]);
            if let Some(finding) = finding(&field[1], &name)
                && reported.insert(name.into_owned())
            {
                findings.push(finding);
            }
        }
    }
    findings
}

fn finding(key: &str, name: &str) -> Option<Finding> {
    const ADVICE: &str = "`regroom check --fix` replaces those characters";
    // A linkage name is a symbol's, and is checked as such.
    if key == "linkageName" {
        return None;
    }

    let subject = format!("the debug information's {key} `{name}`");
    let finding = if name.contains(|c| breaks_syntax(key, c)) {
        let message = format!("{subject} has a quote or a control character, which ptxas rejects");
        Finding::error("debug-name", message, ADVICE)
    } else if name.contains(|c| breaks_older_ptxas(key, c)) {
        let message = format!("{subject} is not ASCII, which ptxas 12 rejects even in comments");
        Finding::warning("debug-name", message, ADVICE)
    } else {
        return None;
    };
    Some(Finding { is_fixable: true, ..finding })
}

/// Returns the module with linkage names that follow their renamed symbols, so that a debugger still finds them.
/// Other names change only under [`Renaming::All`].
pub(in crate::ir) fn mended(ir: &str, renamed: &Renamed, renaming: Renaming) -> String {
    let mut text = String::new();
    for line in ir.split_inclusive('\n') {
        if reaches_ptx(line) {
            text += &FIELD.replace_all(line, |field: &Captures<'_>| mended_field(field, renamed, renaming));
        } else {
            text += line;
        }
    }
    text
}

fn mended_field(field: &Captures<'_>, renamed: &Renamed, renaming: Renaming) -> String {
    let key = &field[1];
    let (old, _) = split_name(&field[2]);
    let new = if key == "linkageName" {
        renamed.get(&*old).cloned()
    } else if renaming == Renaming::All {
        Some(old.replace(|c| breaks_syntax(key, c) || breaks_older_ptxas(key, c), "_"))
    } else {
        None
    };

    match new {
        Some(new) if new != old => format!("{key}: {}", quote(&new)),
        _ => field[0].to_owned(),
    }
}
