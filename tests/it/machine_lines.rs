//! These tests cover the lines on which `--explain` and `diff` put the values in the machine code.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};

use crate::common::*;
use crate::machine_oracles::*;

const CASES: &str = "tests/cases/binaries";

fn cubin_of(scratch: &Scratch, source: &str, name: &str, flags: &str) -> String {
    run("nvcc", &format!("-w -cubin {flags} {source} -o {}", scratch.path(name))).ok();
    scratch.path(name)
}

fn explained(arguments: &str) -> Value {
    regroom(&format!("analyze {arguments} --explain --no-trials --format json")).json()
}

/// Returns the registers that the values of a line take at the peak.
fn held_of(function: &Value, line: impl Into<Value>) -> u64 {
    let line = line.into();
    let values = array(&function["machine"]["peak"]["values"]).iter().filter(|values| values["line"] == line);
    values.map(|values| values["registers"].as_u64().unwrap()).sum()
}

/// Returns the numbers under every key `line`.
fn lines_named(value: &Value) -> BTreeSet<u64> {
    match value {
        Value::Array(items) => items.iter().flat_map(lines_named).collect(),
        Value::Object(keys) => keys.values().flat_map(lines_named).chain(value["line"].as_u64()).collect(),
        _ => BTreeSet::new(),
    }
}

#[test]
fn loads_whose_line_llc_has_dropped_get_it_back_needs_ptxas() {
    let report = explained("examples/polynomial.ll");
    assert_eq!(held_of(&report["functions"][0], 10), 48);

    // The PTX says only that they have no line.
    let scratch = Scratch::new();
    let ptx = scratch.write("k.ptx", regroom("compile examples/polynomial.ll -o -").ok());
    assert_eq!(held_of(&explained(&ptx)["functions"][0], Value::Null), 48);
}

#[test]
fn line_0_in_a_fat_binarys_ptx_is_not_the_line_before_it_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = read(format!("{CASES}/masked_load.ptx")).replace("\tld.global.v2.b32", ".loc 1 0 9\nld.global.v2.b32");
    let ptx = scratch.write("k.ptx", ptx);
    run("nvcc", &format!("-fatbin -lineinfo -arch=sm_80 {ptx} -o {}", scratch.path("k.fatbin"))).ok();
    assert_eq!(held_of(&explained(&scratch.path("k.fatbin"))["functions"][0], Value::Null), 2);
}

#[test]
fn masked_loads_are_on_the_line_of_the_load_needs_ptxas() {
    let scratch = Scratch::new();
    std::fs::create_dir_all(scratch.path("cache/KEY")).unwrap();
    let ptx = scratch.write("cache/KEY/kernel.ptx", read(format!("{CASES}/masked_load.ptx")));
    run("ptxas", &format!("-arch=sm_80 -lineinfo {ptx} -o {}", scratch.path("cache/KEY/kernel.cubin"))).ok();
    let metadata = json!({"name": "kernel", "hash": "KEY", "num_warps": 4, "num_stages": 3, "shared": 0});
    scratch.write("cache/KEY/kernel.json", metadata.to_string());

    for input in [scratch.path("cache"), ptx] {
        let report = explained(&input);
        assert_eq!(held_of(&report["functions"][0], 8), 8, "{input}");
        assert_eq!(lines_named(&report), BTreeSet::from([6, 7, 8, 9]), "{input}");
    }
}

#[test]
fn values_that_pass_through_a_division_keep_their_line_needs_ptxas() {
    let (scratch, source) = (Scratch::new(), format!("{CASES}/division.cu"));
    let report = explained(&cubin_of(&scratch, &source, "k.cubin", "-lineinfo -arch=sm_80"));
    let kernel = &report["functions"][0];
    assert_eq!(held_of(kernel, line_marked_in(&source, "LOADS")), 40);

    // The peak is in ptxas's subroutine, which counts as the division's line and loop.
    let peak = &kernel["machine"]["peak"];
    assert_eq!((&peak["line"], &peak["loop_depth"]), (&json!(line_marked_in(&source, "DIVIDES")), &json!(1)));
}

#[test]
fn values_keep_their_line_across_every_kind_of_call_needs_ptxas() {
    let (scratch, source) = (Scratch::new(), format!("{CASES}/calls.cu"));
    for flags in ["-arch=sm_75", "-arch=sm_120 -rdc=true"] {
        let report = explained(&cubin_of(&scratch, &source, "k.cubin", &format!("-lineinfo {flags}")));
        assert_eq!(kernels_in(&report).count(), 8);
        for kernel in kernels_in(&report) {
            // The line also makes the addresses that other lines use again.
            let held = held_of(kernel, line_marked_in(&source, "LOADS"));
            assert!((24..=28).contains(&held), "{flags}: {} holds {held}", kernel["name"]);
        }
    }
}

#[test]
fn nvdisasm_need_follow_the_registers_only_of_unknown_instructions_needs_ptxas() {
    let scratch = Scratch::new();
    let source = scratch.write(
        "k.cu",
        r#"extern "C" __global__ void plain(float *x) { x[threadIdx.x] *= 2; }
        extern "C" __global__ void textured(float *x, cudaTextureObject_t t) { *x = tex2D<float>(t, x[1], x[2]); }"#,
    );
    let cubin = cubin_of(&scratch, &source, "k.cubin", "-arch=sm_80");
    let report = explained(&cubin);
    assert!(function_in(&report, "textured")["machine"]["peak"].is_object());

    let refusal = "case \"$*\" in *-plr*) echo 'Disassembling Std Elf to Old format' >&2; exit 1;; esac";
    let refusing = scratch.script("nvdisasm", &format!("{refusal}\nexec {}/bin/nvdisasm \"$@\"", nvidia().display()));
    let analyze = |flags: &str| {
        finish(command(REGROOM, &format!("analyze {cubin} --explain {flags}")).env("REGROOM_NVDISASM", &refusing), b"")
    };
    let run = analyze("--format json");
    assert!(run.stderr.contains("the registers of `TEX") && run.stderr.contains("own major version"), "{}", run.stderr);
    let refused = run.json();
    assert_eq!(function_in(&refused, "plain")["machine"], function_in(&report, "plain")["machine"]);
    assert_eq!(function_in(&refused, "textured")["machine"]["peak"], Value::Null);
    assert!(!analyze("").ok().contains("pip install"));
}

/// Returns the line and the two counts of each change at the peak, and checks that those add up to the peak's.
fn changes_at_peak(old: &str, new: &str) -> Vec<(Value, i64, i64)> {
    let report = regroom(&format!("diff {old} {new} --format json")).json();
    let change = &report["functions"][0]["machine_peak"];
    let number = |value: &Value| value.as_i64().unwrap();
    let counts = |one: &Value| (one["line"].clone(), number(&one["old_registers"]), number(&one["new_registers"]));
    let changes: Vec<_> = array(&change["values"]).iter().map(counts).collect();
    let growth: i64 = changes.iter().map(|(_, old, new)| new - old).sum();
    assert_eq!(growth, number(&change["new"]["registers"]) - number(&change["old"]["registers"]));
    changes
}

#[test]
fn a_diff_names_the_values_that_took_more_physical_registers_needs_ptxas() {
    let scratch = Scratch::new();
    let with_terms = |terms: u32, flags: &str| {
        build(
            &scratch,
            &format!("{terms}{flags}.cubin"),
            &format!("-cubin -arch=sm_80 -DCAP=128 -DTERMS={terms} {flags}"),
        )
    };
    let [old, new] = [40, 56].map(|terms| with_terms(terms, "-lineinfo"));
    assert_eq!(changes_at_peak(&old, &new)[0], (json!(line_marked("LOADS")), 40, 56));

    // A path loses its folders only if it is long.
    let expected = format!("values loaded from global memory at kernels.cu:{}", line_marked("LOADS"));
    let diff = |flags: &str| {
        let text = regroom(&format!("diff {old} {new} {flags}")).ok();
        Regex::new(r"\S*/kernels\.cu").unwrap().replace_all(&text, "kernels.cu").into_owned()
    };
    let text = diff("");
    assert!(text.contains(&format!("+16  {expected}: 40 → 56")) && text.contains("// LOADS"), "{text}");
    let markdown = diff("--format markdown");
    assert!(markdown.contains(&format!("| +16 | `{expected}` |")), "{markdown}");

    // Where one build has no lines, the values go by their opcode.
    assert_eq!(changes_at_peak(&with_terms(40, ""), &new)[0], (Value::Null, 40, 56));

    let without = finish(command(REGROOM, &format!("diff {old} {new}")).env("REGROOM_NVDISASM", "none"), b"").ok();
    assert!(without.contains("takes nvdisasm") && !without.contains("live physical"), "{without}");
}

#[test]
fn a_diff_tells_new_values_from_those_whose_line_has_moved_needs_ptxas() {
    let (scratch, source) = (Scratch::new(), format!("{CASES}/division.cu"));
    // The new loads take the number of the line of the old ones.
    let loads = "  for (int k = 0; k < 40; k++) c[k] =";
    let more = "  float d[12]; for (int k = 0; k < 12; k++) d[k] = x[k * 77 + i];\n";
    let sum = "    for (int k = 0; k < 12; k++) sum = sum * at + d[k];\n    y[r";
    let edited =
        read(&source).replace(&format!("#pragma unroll\n{loads}"), &format!("\n{more}#pragma unroll\n{loads}"));
    let edited = scratch.write("edited.cu", edited.replace("    y[r", sum));
    let old = cubin_of(&scratch, &source, "old.cubin", "-lineinfo -arch=sm_80");
    let new = cubin_of(&scratch, &edited, "new.cubin", "-lineinfo -arch=sm_80");

    let changes = changes_at_peak(&old, &new);
    assert_eq!(changes[0], (json!(line_marked_in(&source, "LOADS")), 0, 12));
    assert!(changes[1..].iter().all(|(_, old, new)| old.abs_diff(*new) <= 2), "{changes:?}");
}
