//! These tests cover what the cost model reads from machine code, and the script that fits it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::common::*;

static UNITS: LazyLock<String> =
    LazyLock::new(|| run("nvcc", "-arch=sm_80 -ptx tests/cases/model/units.cu -o /dev/stdout").ok());

/// Returns the model's log for a kernel under a cap that makes it spill.
fn log_of(kernel: &str) -> String {
    log_with(kernel, "--max-regs 32 --strategy cap")
}

fn log_with(kernel: &str, goal: &str) -> String {
    let arguments = format!("compile - -o - --function {kernel} --block 128 {goal}");
    let mut command = command(REGROOM, &arguments);
    command.env("REGROOM_LOG", "regroom::search::model=debug").env("REGROOM_CACHE", "none");
    finish(&mut command, UNITS.as_bytes()).stderr
}

/// Returns what the model was told of the untouched kernel, and of the build.
fn entries(log: &str) -> [Value; 2] {
    let texts = log.lines().filter_map(|line| Some(&line[line.find("{\"conditions\"")?..]));
    texts.map(|text| serde_json::from_str(text).unwrap()).collect::<Vec<Value>>().try_into().expect(log)
}

#[test]
fn the_units_are_those_that_nvdisasm_names_needs_ptxas() {
    let [_, build] = entries(&log_of("mixed"));
    let capped = Built::new(&UNITS, "--function mixed --block 128 --max-regs 32 --strategy cap");
    let listing = disassembled(&capped.ptx, "-e mixed");
    let count =
        |opcodes: &str| Regex::new(&format!(r"\*/\s+({opcodes})\b")).unwrap().find_iter(&listing).count() as f64;

    let activity = &build["conditions"]["activity"];
    let units = [("doubles", "DFMA|DMUL|DADD"), ("specials", "MUFU"), ("barriers", "BAR"), ("global_loads", "LDG")];
    for (unit, opcodes) in units {
        assert!(count(opcodes) > 0.0 && activity[unit] == count(opcodes), "{unit} in {activity}");
    }
    let report = PtxasReport::of(&capped.ptx, "mixed");
    let reloads = activity["local_loaded_bytes"].as_object().unwrap().values().map(|bytes| bytes.as_f64().unwrap());
    assert_eq!(reloads.sum::<f64>(), report.figure("bytes spill loads") as f64);
    assert_eq!(activity["local_stored_bytes"], report.figure("bytes spill stores") as f64);
    assert_eq!(activity["frame"], report.figure("bytes stack frame"));
}

#[test]
fn a_warp_waits_for_each_load_of_a_chain_and_once_for_a_batch_needs_ptxas() {
    let [mixed, chase] = ["mixed", "chase"].map(|kernel| entries(&log_of(kernel))[0].clone());
    let waits = |entry: &Value| entry["conditions"]["activity"]["global_waits"].as_f64().unwrap();
    assert!(waits(&mixed) < 4.0, "{mixed}");
    assert!((20.0..28.0).contains(&waits(&chase)), "{chase}");
    assert!(mixed["addressing"]["gathered"] == 0.0 && chase["addressing"]["gathered"].as_f64() > Some(0.1));
}

#[test]
fn the_fitting_script_has_the_formula_that_regroom_has_needs_ptxas() {
    let log = log_of("mixed") + &log_of("chase") + &log_with("mixed", "--max-regs 40 --strategy demote");
    assert!(log.contains("\"adds_shared\":true"), "{log}");
    pipe("python3", "tools/bench/fit_model.py check", &log).ok();
    let other = log.replace("\"warps_per_block\":4", "\"warps_per_block\":8");
    pipe("python3", "tools/bench/fit_model.py check", &other).fails(1, &["but regroom gave"]);
}
