//! Names that debug information carries into PTX: in `.file` lines, in comments, and as linkage names.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::rename::Renamed;
use crate::finding::Finding;
use crate::mir::quoting::{quote, split_name};

static FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\b(filename|directory|name|linkageName): ("[^"]*")"#).expect("valid pattern"));

fn is_printed(line: &str) -> bool {
    const NODES: [&str; 5] = ["!DIFile(", "!DISubprogram(", "!DILocalVariable(", "!DILabel(", "!DIGlobalVariable("];
    line.starts_with('!') && NODES.iter().any(|node| line.contains(node))
}

/// ptxas has no escape for a quote, and a line end would end the comment that the name is in.
fn breaks_syntax(key: &str, c: char) -> bool {
    c.is_control() || (c == '"' && matches!(key, "filename" | "directory"))
}

/// A directory is only ever printed with escapes.
fn breaks_older_ptxas(key: &str, c: char) -> bool {
    !c.is_ascii() && matches!(key, "filename" | "name")
}

/// `ir` is a module as LLVM prints it.
pub(super) fn findings(ir: &str) -> Vec<Finding> {
    let fields = ir.lines().filter(|line| is_printed(line)).flat_map(|line| FIELD.captures_iter(line));
    let mut seen = rustc_hash::FxHashSet::default();
    let finding = |field: Captures<'_>| {
        let (key, name) = (&field[1], split_name(&field[2]).0.into_owned());
        let has = |test: fn(&str, char) -> bool| key != "linkageName" && name.chars().any(|c| test(key, c));
        let (subject, advice) =
            (format!("the debug information's {key} `{name}`"), "`regroom check --fix` replaces those characters");
        let finding = match (has(breaks_syntax), has(breaks_older_ptxas)) {
            (true, _) => Finding::error(
                "debug-name",
                format!("{subject} has a quote or a control character, which ptxas rejects"),
                advice,
            ),
            (_, true) => Finding::warning(
                "debug-name",
                format!("{subject} is not ASCII, which ptxas 12 rejects even in comments"),
                advice,
            ),
            _ => return None,
        };
        seen.insert(name).then_some(Finding { is_fixable: true, ..finding })
    };
    fields.filter_map(finding).collect()
}

/// Linkage names follow their symbols, so that a debugger still finds them. Other names change only if `all`.
pub(super) fn mended(ir: &str, renamed: &Renamed, all: bool) -> String {
    let field = |field: &Captures<'_>| {
        let (key, name) = (&field[1], split_name(&field[2]).0);
        let new = match key {
            "linkageName" => renamed.get(&*name).map_or(name.to_string(), String::clone),
            _ => name.replace(|c| all && (breaks_syntax(key, c) || breaks_older_ptxas(key, c)), "_"),
        };
        if new == name { field[0].to_owned() } else { format!("{key}: {}", quote(&new)) }
    };
    let line = |line| if is_printed(line) { FIELD.replace_all(line, field) } else { Cow::Borrowed(line) };
    ir.split_inclusive('\n').map(line).collect()
}

pub(super) fn has_debug_info(module: &inkwell::module::Module<'_>) -> bool {
    module.get_global_metadata_size("llvm.dbg.cu") > 0
}
