//! The rules of docs/architecture.md that the compiler does not enforce.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

use crate::common::read;
use crate::imports::Crate;

/// Returns the files under `path` with their text, leaving out the tests.
fn sources(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        return entries.flat_map(|entry| sources(&entry)).collect();
    }
    let name = path.display().to_string();
    if !name.ends_with(".rs") || name.contains("/tests/") || name.ends_with("/tests.rs") {
        return Vec::new();
    }
    let text = read(path);
    vec![(name, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())]
}

/// Returns the files in these folders of `src` whose text matches `pattern`.
fn files_matching(folders: &[&str], pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let mut found = Vec::new();
    for folder in folders {
        let files = sources(&Path::new("src").join(folder));
        assert!(!files.is_empty(), "there is no `{folder}`");
        found.extend(files.into_iter().filter(|(_, text)| pattern.is_match(text)).map(|(name, _)| name));
    }
    found
}

/// Returns the row of the code map that each module is in, counting from the top.
fn code_map() -> BTreeMap<String, usize> {
    let page = read("docs/architecture.md");
    let table = page.split("| In `src/` |").nth(1).unwrap();
    let mut rows = BTreeMap::new();
    for (row, line) in table.lines().skip(2).take_while(|line| line.starts_with('|')).enumerate() {
        let first_cell = line.split('|').nth(1).unwrap();
        for name in first_cell.split('`').skip(1).step_by(2) {
            rows.insert(name.trim_end_matches(".rs").to_owned(), row);
        }
    }
    rows
}

#[test]
fn imports_point_down_the_code_map() {
    let rows = code_map();
    let mut seen = BTreeSet::new();
    for (from, to) in Crate::read("src/lib.rs".as_ref()).imports() {
        // The fuzzers' checks stand outside the map, and may use anything.
        if from[0] == "fuzzing" {
            continue;
        }
        let row = |module: &String| *rows.get(module).unwrap_or_else(|| panic!("the code map leaves out `{module}`"));
        assert!(row(&from[0]) <= row(&to[0]), "`{}` imports from `{}`", from.join("::"), to.join("::"));
        seen.extend([from[0].clone(), to[0].clone()]);
    }
    assert_eq!(seen, rows.into_keys().collect());
}

#[test]
fn no_imports_run_in_a_circle_inside_a_folder() {
    for root in ["src/lib.rs", "src/bin/regroom-launch/main.rs"] {
        let circles = Crate::read(root.as_ref()).circles();
        assert!(circles.is_empty(), "{circles:#?}");
    }
}

#[test]
fn a_circle_is_found_through_a_reexport_and_through_a_folders_own_file() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "mod siblings; mod parent;"),
        ("siblings/mod.rs", "mod a; mod b; mod c; pub use a::A; pub use c::C;"),
        ("siblings/a.rs", "pub struct A(super::b::B, super::C);"),
        ("siblings/b.rs", "use crate::siblings::{self as folder}; pub struct B(Box<folder::A>);"),
        ("siblings/c.rs", "pub struct C; #[cfg(test)] mod tests { use super::super::A; }"),
        ("parent/mod.rs", "mod child; struct Shared; fn run() { child::run(Shared) }"),
        ("parent/child.rs", "use super::Shared; pub fn run(_: Shared) {}"),
    ];
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    let found: BTreeSet<_> = Crate::read(&folder.path().join("lib.rs")).circles().into_iter().collect();
    let expected = [["parent/child", "parent/mod"], ["siblings/a", "siblings/b"]];
    assert_eq!(found, expected.map(|circle| circle.map(String::from).into()).into());
}

#[test]
fn the_core_does_no_io() {
    let core = ["search", "explain", "demote", "overlay", "pass", "shared", "analysis", "code", "target", "mir", "ptx"];
    assert_eq!(files_matching(&core, r"std::(fs|io|env|process)|println!|toolchain::"), [""; 0]);
}

#[test]
fn analyses_and_planners_see_only_the_instruction_model() {
    let above_the_model = ["search", "explain", "demote", "overlay", "shared", "analysis"];
    // The first reads machine code, which has no model. The second turns the public API's machine function into one.
    let exceptions = ["src/explain/machine.rs", "src/analysis/of_mir.rs"];
    assert_eq!(files_matching(&above_the_model, r"\bmir::|\.opcode\(\)"), exceptions);
}

#[test]
fn only_the_front_knows_the_language() {
    let above = ["cli", "report", "experiment", "pipeline", "judge", "inspect", "rewrite", "request"];
    // The library's `machine_ir` returns MIR, and an input drops the final zero of PTX that was saved from C.
    let exceptions = ["src/pipeline/compile.rs", "src/request/input.rs"];
    assert_eq!(files_matching(&above, r"\bmir::(Module|Function)|Function::(Mir|Ptx)|starts_as_ptx"), exceptions);
}

#[test]
fn what_a_drop_in_may_print_spells_no_option_by_hand() {
    let reached = ["request", "rewrite", "search", "shared", "demote", "overlay", "toolchain"];
    let own_options =
        r#"(?m)^[^/\n]*[ `"]--(block|dynamic-shared|opts-in|function|max-regs|strategy|slab|timeout|llc)\b[^-]"#;
    assert_eq!(files_matching(&reached, own_options), [""; 0]);
    assert!(!files_matching(&["report"], own_options).is_empty());
}

#[test]
fn only_one_folder_uses_llvm() {
    // The examples in comments do not count.
    let users = files_matching(&[""], r"(?m)^[^/\n]*(inkwell|llvm_sys)::");
    assert!(!users.is_empty() && users.iter().all(|file| file.starts_with("src/ir/llvm/")), "{users:#?}");
}

#[test]
fn nothing_forks() {
    assert_eq!(files_matching(&[""], r"\bfork\("), [""; 0]);
}
