//! These tests cover what `--explain` says of machine code, and the advice that it tries.

use serde_json::{Value, json};

use crate::common::*;
use crate::machine_oracles::*;

#[test]
fn spills_and_peaks_are_those_of_ptxas_and_nvdisasm_needs_ptxas() {
    let scratch = Scratch::new();
    for gpu in ["sm_75", "sm_80", "sm_90", "sm_120"] {
        let cubin = scratch.path("k.cubin");
        let log = run("nvcc", &format!("-w -cubin -lineinfo -arch={gpu} -Xptxas -v {KERNELS} -o {cubin}")).stderr;
        let report = regroom(&format!("analyze {cubin} --explain --format json")).json();

        let expected = spills_in_log(&log);
        assert_ne!(expected["spilling"], [0, 0]);
        for (kernel, spills) in expected {
            assert_eq!(spills_by_line(function_in(&report, &kernel)), spills, "{gpu} {kernel}");
        }
        check_against_nvdisasm(&cubin, &report);
    }
}

#[test]
fn a_reload_has_its_line_its_loop_depth_and_the_line_of_its_value_needs_ptxas() {
    let scratch = Scratch::new();
    let report = regroom(&format!(
        "analyze {} --explain --format json",
        build(&scratch, "k.cubin", "-cubin -lineinfo -arch=sm_80")
    ))
    .json();
    let machine = &function_in(&report, "spilling")["machine"];
    let worst = &machine["spills"][0];
    assert_eq!((&worst["line"], &worst["loop_depth"]), (&json!(line_marked("READS")), &json!(2)), "{worst}");
    assert_eq!(
        (&worst["values"][0]["line"], &worst["values"][0]["opcode"]),
        (&json!(line_marked("LOADS")), &json!("LDG"))
    );

    // The shuffle is in one of CUDA's headers, and goes by the line that calls it.
    let is_shuffle = |place: &&Value| place["line"] == line_marked("SHUFFLES");
    let shuffle = array(&machine["lines"]).iter().find(is_shuffle).unwrap();
    assert!(shuffle["library"]["file"].as_str().unwrap().contains("intrinsics"), "{shuffle}");

    let indexed = &function_in(&report, "indexed")["machine"];
    assert_eq!(indexed["spills"], json!([]));
    assert_eq!(indexed["other_local"][0]["line"], line_marked("FILLS"));
}

#[test]
fn the_loops_of_spills_are_the_same_without_nvdisasm_needs_ptxas() {
    let scratch = Scratch::new();
    let file = build(&scratch, "k.fatbin", "-fatbin -gencode arch=compute_80,code=[sm_80,sm_120]");
    let sites = |command: &mut std::process::Command| {
        let report = finish(command, b"").json();
        let sites = array(&report["functions"]).iter().flat_map(|function| array(&function["machine"]["spills"]));
        let keys = ["loop_depth", "loop", "store_bytes", "load_bytes"];
        sites.map(|site| keys.map(|key| site[key].as_u64())).collect::<Vec<_>>()
    };
    let analyze = || command(REGROOM, &format!("analyze {file} --function spilling --explain --format json"));
    let expected = sites(&mut analyze());
    assert!(expected.iter().any(|site| site[0] == Some(2) && site[1].is_some()), "{expected:?}");
    assert_eq!(sites(analyze().env("REGROOM_NVDISASM", "none")), expected);
}

#[test]
fn what_is_missing_is_named_needs_ptxas() {
    let scratch = Scratch::new();
    let with_lines = build(&scratch, "lines.cubin", "-cubin -lineinfo -arch=sm_80");
    let arguments = format!("analyze {with_lines} --explain --function spilling");
    let text = finish(command(REGROOM, &arguments).env("REGROOM_NVDISASM", "none"), b"").ok();
    assert!(text.contains("need nvdisasm") && text.contains(&format!("kernels.cu:{}", line_marked("READS"))), "{text}");

    let broken = scratch.script("nvdisasm", "echo 'nvdisasm fatal   : too new' >&2; exit 1");
    let run = finish(command(REGROOM, &arguments).env("REGROOM_NVDISASM", broken), b"");
    assert!(run.stderr.contains("no live registers") && run.stderr.contains("too new"), "{}", run.stderr);

    let bare = build(&scratch, "bare.cubin", "-cubin -arch=sm_80");
    let text = regroom(&format!("analyze {bare} --explain --function spilling")).ok();
    assert!(text.contains(", loop depth 2") && text.contains("the loop at 0x") && text.contains("-lineinfo"), "{text}");
}

#[test]
fn the_entry_that_is_advised_builds_what_was_quoted_needs_ptxas() {
    let scratch = Scratch::new();
    let build = |name: &str, kind: &str| {
        run("nvcc", &format!("{kind} -lineinfo -arch=sm_80 tests/cases/spills/ladder.cu -o {}", scratch.path(name)))
            .ok();
        scratch.path(name)
    };
    let arguments = format!("analyze {} --explain", build("k.o", "-c"));
    let report = regroom(&format!("{arguments} --format json")).json();
    let kernel = &report["functions"][0];
    let trial = &kernel["trial"];
    assert_eq!(trial["result"]["blocks_per_sm"], kernel["occupancy"]["next_step"]["blocks_per_sm"], "{trial}");

    let settings = scratch.write("s.toml", format!("version = 1\n{}", trial["settings"].as_str().unwrap()));
    let ptx = regroom(&format!("compile {} --config {settings} -o -", build("k.ptx", "-ptx"))).ok();
    let built = PtxasReport::of(&ptx, "ladder");
    assert_eq!(trial["result"]["registers"], built.figure("registers"));
    assert_eq!(trial["result"]["static_shared"], built.figure("bytes smem"));

    let text = regroom(&arguments).ok();
    let position = |words| text.find(words).unwrap_or_else(|| panic!("no `{words}` in: {text}"));
    assert!(position("Live registers by line") < position("in virtual registers"));
    assert!(position("Tried: a cap of") < position("max_regs = "));
    assert!(!text[position("What would help")..].contains('%'), "{text}");
    assert!(!regroom(&format!("{arguments} --no-trials")).ok().contains("Tried"));
}
