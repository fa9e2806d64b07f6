//! These tests run the parser and the analysis on `mir-fixtures/`.

use std::fmt::Write;

use regroom::Target;
use regroom::analysis::Analysis;
use regroom::mir::{Function, Module, VReg};

use crate::common::*;
use crate::oracles::*;

/// The fixtures were made with these flags.
pub const FLAGS: &str = "-mcpu=sm_80 -mattr=+ptx83";

/// Returns each instruction as the parser understood it, with its pressure. A star marks the peak.
fn describe(mir: &str) -> String {
    Module::parse(mir).unwrap().functions().iter().map(describe_function).collect()
}

fn describe_function(function: &Function) -> String {
    let analysis = Analysis::new(function, Target::Nvptx).unwrap();
    let mut text = format!("{}\n", function.name());
    for (at, instr) in function.instrs() {
        if at.index == 0 {
            let number = function.block(at.block).number();
            let depth = analysis.loop_depth(at.block);
            let successors: Vec<_> =
                analysis.successors(at.block).iter().map(|&block| function.block(block).number()).collect();
            let live = list(analysis.live_in(at.block).iter().copied());
            writeln!(text, "  bb.{number} depth {depth} to {successors:?} live{live}").unwrap();
        }
        let units = analysis.pressure(at).units();
        let mark = if analysis.peak() == Some(at) { "*" } else { " " };
        writeln!(text, "    {units:2}{mark}{} {}{}", list(instr.defs()), instr.opcode(), list(instr.uses())).unwrap();
    }
    text
}

fn list(registers: impl Iterator<Item = VReg>) -> String {
    registers.map(|register| format!(" {register}")).collect()
}

/// Returns the modules on which the counts of every llc are checked.
pub fn counted_sources() -> Vec<String> {
    [files("mir-fixtures/sources", ".ll"), files("examples", ".ll"), files("tests/cases/resume", ".ll")].concat()
}

/// Returns the fixtures that end in `suffix` and that the llc of this major version made.
fn fixtures_of(version: u32, suffix: &str) -> Vec<String> {
    let mut paths = files("mir-fixtures", suffix);
    paths.retain(|path| path.contains(&format!(".{version}.")));
    assert!(!paths.is_empty());
    paths
}

#[test]
fn snapshots() {
    for path in &files("mir-fixtures", ".mir") {
        // The middle stop is left to the oracles.
        if path.contains(STOPS[1]) {
            continue;
        }
        let name = path.trim_start_matches("mir-fixtures/").trim_end_matches(".mir");
        insta::assert_snapshot!(name, describe(&read(path)), path);
    }
}

#[test]
fn printing_gives_the_same_bytes() {
    for path in files("mir-fixtures", ".mir") {
        check_round_trip(&read(path));
    }
}

#[test]
fn liveness_is_llvms() {
    for path in fixtures_of(22, ".mir") {
        assert!(check_liveness("llc-22", &read(path)) > 0);
    }
}

#[test]
fn llc_19_agrees_on_its_fixtures_needs_older_llvm() {
    for path in fixtures_of(19, ".mir") {
        assert!(check_liveness("llc-19", &read(path)) > 0);
    }
    check_mir_gives_the_figures_of_its_source(19);
}

#[test]
fn counts_are_llcs() {
    for source in counted_sources() {
        for level in ["-O0", "-O3"] {
            assert!(check_counts("llc-22", &source, &format!("{FLAGS} {level}")) > 0);
        }
    }
}

#[test]
fn mir_gives_the_figures_of_its_source() {
    check_mir_gives_the_figures_of_its_source(22);
}

fn check_mir_gives_the_figures_of_its_source(version: u32) {
    let flags = "--format json --ptxas none --mcpu sm_80";
    for path in fixtures_of(version, ".stack-frame-layout.mir") {
        let source = format!("mir-fixtures/sources/{}.ll", between(&path, "/", "."));
        let from_ir = regroom(&format!("analyze {source} {flags} --llc llc-{version} -- -mattr=+ptx83"));
        assert_eq!(regroom(&format!("analyze {path} {flags}")).json(), from_ir.json());
    }
}

#[test]
fn every_pass_can_be_parsed() {
    check_every_pass_can_be_parsed("llc-22");
}

pub fn check_every_pass_can_be_parsed(llc: &str) {
    let source = "mir-fixtures/sources/calls.ll";
    // The refusal of an unknown pass lists the known ones.
    let listing = regroom(&format!("analyze {source} --llc {llc} --stop-after none")).fails(2, &["finalize-isel"]);
    let stops: Vec<&str> = listing.lines().skip(1).map(str::trim).collect();
    assert_eq!(stops.last(), Some(&STOPS[2]));

    for stop in stops {
        check_round_trip(&run(llc, &format!("{FLAGS} {source} -stop-after={stop} -o -")).ok());
    }
}

#[test]
fn successors_that_llc_leaves_out_are_inferred() {
    for source in files("mir-fixtures/sources", ".ll") {
        let mir = |flag| run("llc-22", &format!("{FLAGS} {source} -O0 {flag} -stop-after={} -o -", STOPS[2])).ok();
        assert_eq!(describe(&mir("-simplify-mir")), describe(&mir("")));
    }
}

#[test]
fn errors_name_the_file_line_and_column() {
    let good = "---\nname: f\nbody: |\n  bb.0:\n    %0:b32 = MOV_B32_i 1\n    GOTO %bb.0\n";
    let scratch = Scratch::new();
    for (from, to, expected) in [
        ("%bb.0", "%bb.7", "6:10: there is no `bb.7`"),
        (":b32", "", "5:5: %0 has no register class"),
        (" = ", " ", "5:5: expected `,` or `=` after `%0`"),
        ("MOV_B32_i 1", "", "5:13: expected an opcode"),
        ("_i 1", "_i &\"open", "5:25: this string is never closed"),
        ("_i 1", "_i 1,", "5:26: expected an operand"),
        ("%0:", "%99999999:", "5:5: register numbers must be below"),
        ("  bb.0:\n", "", "4:5: expected a label"),
        ("name: f\n", "", "2:1: the function has no `name:`"),
    ] {
        let path = scratch.write("bad.mir", good.replace(from, to));
        regroom(&format!("analyze {path}")).fails(2, &[&format!("{path}:{expected}")]);
    }
    regroom(&format!("analyze {}", scratch.write("good.mir", good))).ok();
}

#[test]
fn line_ends() {
    let mir = read("mir-fixtures/loops.22.stack-frame-layout.mir");
    let compile = |text: &str| pipe(REGROOM, "compile - -o - --mcpu sm_80", text).ok();
    let expected = compile(&mir);
    for text in [mir.trim_end(), &mir.replace('\n', "\r\n"), &mir.replace('\n', "\r")] {
        assert_eq!(compile(text), expected);
    }
}

#[test]
fn a_file_cut_short_is_refused() {
    let whole = read("mir-fixtures/loops.22.stack-frame-layout.mir");
    for end in [whole.rfind("    Return").unwrap(), whole.rfind("---\n").unwrap()] {
        pipe(REGROOM, "analyze -", &whole[..end]).fails(2, &["cut short"]);
    }
}
