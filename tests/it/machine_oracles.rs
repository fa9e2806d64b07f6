//! These helpers hold regroom's reading of machine code against cuobjdump, nvdisasm and ptxas.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::Value;

use crate::common::*;

pub const KERNELS: &str = "tests/cases/binaries/kernels.cu";

/// Runs nvcc on the kernels of the tests, and returns the path of the file that it wrote.
pub fn build(scratch: &Scratch, name: &str, flags: &str) -> String {
    run("nvcc", &format!("-w {flags} {KERNELS} -o {}", scratch.path(name))).ok();
    scratch.path(name)
}

/// Returns the number of the kernels' line that has `mark` in its comment.
pub fn line_marked(mark: &str) -> usize {
    line_marked_in(KERNELS, mark)
}

pub fn line_marked_in(file: &str, mark: &str) -> usize {
    1 + read(file).lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap()
}

pub fn function_in<'a>(report: &'a Value, name: &str) -> &'a Value {
    array(&report["functions"]).iter().find(|function| function["name"] == name).unwrap()
}

/// Asserts that each function has the registers, the stack and the shared bytes of cuobjdump. Returns their number.
pub fn check_against_cuobjdump(file: &str) -> usize {
    let pattern = Regex::new(r"arch = sm_(\d+)|Function (\S+):\s+REG:(\d+) STACK:(\w+) SHARED:(\d+)").unwrap();
    let mut theirs = Vec::new();
    let listing = run("cuobjdump", &format!("-res-usage {file}")).ok();
    let mut gpu = None;
    for found in pattern.captures_iter(&listing) {
        match found.get(1) {
            Some(number) => gpu = Some(number.as_str()),
            None => theirs.push(format!("{gpu:?} {} {} {} {}", &found[2], &found[3], &found[4], &found[5])),
        }
    }

    let report = regroom(&format!("analyze {file} --format json")).json();
    let without_count: BTreeSet<&str> = pattern
        .captures_iter(&listing)
        .filter_map(|found| found.get(2).filter(|_| &found[3] == "0"))
        .map(|name| name.as_str())
        .collect();
    let mut ours = Vec::new();
    for function in array(&report["functions"]) {
        let gpu = gpu.and(function["gpu"].as_str()).map(|gpu| gpu.trim_matches(|c: char| !c.is_ascii_digit()));
        let figures = &function["ptxas"];
        let stack = match &function["binary"] {
            binary if binary["unbounded_stack"] == true => "UNKNOWN".to_owned(),
            // cuobjdump gives a stack only to a linked kernel, where regroom gives the others their own frame.
            binary if binary["relocatable"] == true || function["kernel"] == false => "0".to_owned(),
            _ => figures["stack_frame"].to_string(),
        };
        let name = function["name"].as_str().unwrap();
        // From sm_90 on, cuobjdump prints 0 for a device function, although the cubin records its registers.
        let is_uncounted = function["kernel"] == false && without_count.contains(name) && is_hopper_or_later(function);
        let registers = if is_uncounted { &Value::from(0) } else { &figures["registers"] };
        ours.push(format!("{gpu:?} {name} {registers} {stack} {}", figures["static_shared"]));
    }

    ours.sort();
    theirs.sort();
    assert_eq!(ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs), None, "{file}");
    assert_eq!(ours.len(), theirs.len(), "{file}");
    assert!(!ours.is_empty());
    ours.len()
}

fn is_hopper_or_later(function: &Value) -> bool {
    function["gpu"].as_str().unwrap().trim_matches(|c: char| !c.is_ascii_digit()).parse::<u32>().unwrap() >= 90
}

/// Returns each kernel's spill stores and loads in the log of `ptxas -v`, with those of the callees that follow it.
pub fn spills_in_log(log: &str) -> BTreeMap<String, [u64; 2]> {
    let pattern = Regex::new(r"(\d+) bytes spill stores, (\d+) bytes spill loads").unwrap();
    let mut spills = BTreeMap::new();
    for part in log.split("Compiling entry function '").skip(1) {
        let sum = |group: usize| pattern.captures_iter(part).map(|found| found[group].parse::<u64>().unwrap()).sum();
        spills.insert(part.split('\'').next().unwrap().to_owned(), [sum(1), sum(2)]);
    }
    spills
}

/// Returns the sums of a function's spill stores and loads over its lines.
pub fn spills_by_line(function: &Value) -> [u64; 2] {
    let sites = array(&function["machine"]["spills"]);
    ["store_bytes", "load_bytes"].map(|key| sites.iter().map(|site| site[key].as_u64().unwrap()).sum())
}

/// Asserts that each function's peak is nvdisasm's, and that each place in its report has nvdisasm's innermost line.
///
/// The peaks may differ where there is a call or a guarded write. The tests in `src/sass` account for those.
pub fn check_against_nvdisasm(cubin: &str, report: &Value) {
    let count = Regex::new(r"/\*[0-9a-f]{4,}\*/.*// \|\s*(\d+)").unwrap();
    let may_differ = Regex::new(r" (CALL|RET)\b|@!?U?P\d +[\w.]+ (P\w, )*R\d").unwrap();
    for (name, code) in sections(&run("nvdisasm", &format!("-c -plr -lrm narrow {cubin}")).ok()) {
        let peak = count.captures_iter(code).map(|found| found[1].parse::<u64>().unwrap()).max().unwrap_or(0);
        let ours = &function_in(report, name)["machine"]["peak"];
        assert!(ours["registers"] == peak || may_differ.is_match(code), "{name}");
        let held: u64 = array(&ours["values"]).iter().map(|values| values["registers"].as_u64().unwrap()).sum();
        assert_eq!(held, ours["registers"], "{name}");
    }

    let entry = Regex::new(r#"//## File "[^"]*", line (\d+)|/\*([0-9a-f]{4,})\*/"#).unwrap();
    for (name, code) in sections(&run("nvdisasm", &format!("-c -gi {cubin}")).ok()) {
        // Before an instruction stand the lines of its chain of inlined calls, the innermost first.
        let mut chains = BTreeMap::new();
        let (mut chain, mut is_complete) = (Vec::new(), false);
        for found in entry.captures_iter(code) {
            if let Some(line) = found.get(1) {
                if std::mem::take(&mut is_complete) {
                    chain.clear();
                }
                chain.push(line.as_str().parse::<u64>().unwrap());
            } else {
                // nvdisasm does not print a new chain while the innermost line stays the same.
                let is_fresh = !std::mem::replace(&mut is_complete, true);
                chains.insert(u64::from_str_radix(&found[2], 16).unwrap(), (chain.clone(), is_fresh));
            }
        }
        for place in array(&function_in(report, name)["machine"]["lines"]) {
            // ptxas's own subroutines have the line of their call, which nvdisasm does not give them.
            let offset = place["offset"].as_u64().unwrap();
            let before = &code[..code.find(&format!("/*{offset:04x}*/")).unwrap()];
            if before.rsplit_once("\n$").is_some_and(|(_, callee)| callee.starts_with("__internal")) {
                continue;
            }
            let (chain, is_fresh) = &chains[&offset];
            let own = place["line"].as_u64().unwrap();
            assert_eq!(place["library"]["line"].as_u64().unwrap_or(own), chain[0], "{name}: {place}");
            assert!(!is_fresh || chain.contains(&own), "{name}: {place} is not in {chain:?}");
        }
    }
}

fn sections(listing: &str) -> Vec<(&str, &str)> {
    let sections: Vec<_> =
        listing.split(".section\t.text.").skip(1).map(|code| code.split_once(',').unwrap()).collect();
    assert!(!sections.is_empty());
    sections
}
