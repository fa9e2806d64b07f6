//! The rules of docs/architecture.md that the compiler does not enforce.

use std::path::Path;

use regex::Regex;

use crate::common::*;

fn sources(path: &Path) -> Vec<(String, String)> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_)
            if path.extension().is_some_and(|extension| extension == "rs")
                && !path.to_str().unwrap().contains("/tests/") =>
        {
            vec![(path.display().to_string(), read(path).split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())]
        }
        Err(_) => Vec::new(),
    }
}

/// The code map's rows from top to bottom, each with its modules.
fn layers() -> Vec<Vec<String>> {
    let page = read("docs/architecture.md");
    let rows = page.split("| In `src/` |").nth(1).unwrap().lines().skip(2).take_while(|line| line.starts_with('|'));
    rows.map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(String::from).collect()).collect()
}

#[test]
fn imports_point_down_the_code_map() {
    let (layers, import) = (layers(), Regex::new(r"crate::(\w+|\{[^;]*\})").unwrap());
    let mut seen = 0;
    for (depth, modules) in layers.iter().enumerate() {
        let above: Vec<&str> = layers[..depth].iter().flatten().map(|name| name.trim_end_matches(".rs")).collect();
        for (file, text) in modules.iter().flat_map(|module| sources(&Path::new("src").join(module))) {
            let code: String = text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect();
            for found in import.captures_iter(&code) {
                let mut words = found[1].split(|c: char| !c.is_alphanumeric() && c != '_');
                assert!(!words.any(|word| above.contains(&word)), "{file}: {}", &found[0]);
            }
            seen += 1;
        }
    }
    let outside = ["lib.rs", "main.rs", "fuzzing.rs", "bin"];
    let outside = outside.iter().flat_map(|name| sources(&Path::new("src").join(name))).count();
    assert_eq!(seen + outside, sources("src".as_ref()).len(), "the code map leaves a module out");
}

#[test]
fn the_core_does_no_io_and_only_ir_uses_llvm() {
    let core = ["explain", "demote", "pass", "shared", "analysis", "target", "mir", "ptx"];
    let (io, llvm) =
        (Regex::new(r"std::(fs|io|env|process)|println!").unwrap(), Regex::new("(inkwell|llvm_sys)::").unwrap());
    for (file, text) in sources("src".as_ref()) {
        let module = file.split('/').nth(1).unwrap();
        assert!(!(core.contains(&module) && io.is_match(&text)), "{file}");
        assert!(module == "ir" || !llvm.is_match(&text), "{file}");
    }
}
