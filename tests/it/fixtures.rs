//! The parser and the analysis on `mir-fixtures/`.

use std::fmt::Write;

use regroom::Target;
use regroom::analysis::Analysis;
use regroom::mir::{Module, VReg};

use crate::common::*;
use crate::oracles::*;

const FLAGS: &str = "-mcpu=sm_80 -mattr=+ptx83";

/// Each instruction as the parser understood it, with its pressure.
fn describe(module: &Module) -> String {
    let list = |registers: &mut dyn Iterator<Item = VReg>| registers.map(|r| format!(" {r}")).collect::<String>();
    let mut text = String::new();
    for function in module.functions() {
        let analysis = Analysis::new(function, Target::Nvptx).unwrap();
        writeln!(text, "{}", function.name()).unwrap();
        for (at, instr) in function.instrs() {
            if at.index == 0 {
                let successors: Vec<_> =
                    analysis.successors(at.block).iter().map(|&s| function.block(s).number()).collect();
                let (number, depth) = (function.block(at.block).number(), analysis.loop_depth(at.block));
                let live = list(&mut analysis.live_in(at.block).iter().copied());
                writeln!(text, "  bb.{number} depth {depth} to {successors:?} live{live}").unwrap();
            }
            let (units, mark) = (analysis.pressure(at).units(), if analysis.peak() == Some(at) { "*" } else { " " });
            writeln!(
                text,
                "    {units:2}{mark}{} {}{}",
                list(&mut instr.defs()),
                instr.opcode(),
                list(&mut instr.uses())
            )
            .unwrap();
        }
    }
    text
}

#[test]
fn snapshots() {
    // The stop between these two is left to the oracles.
    for path in files("mir-fixtures", ".mir").iter().filter(|path| !path.contains(STOPS[1])) {
        let name = path.trim_start_matches("mir-fixtures/").trim_end_matches(".mir");
        insta::assert_snapshot!(name, describe(&Module::parse(&read(path)).unwrap()), path);
    }
}

#[test]
fn printing_gives_the_same_bytes() {
    files("mir-fixtures", ".mir").iter().for_each(|path| check_round_trip(&read(path)));
}

#[test]
fn liveness_is_llvms() {
    for path in files("mir-fixtures", ".mir") {
        assert!(check_liveness(if path.contains(".19.") { "llc-19" } else { "llc-22" }, &read(path)) > 0);
    }
}

#[test]
fn counts_are_llcs() {
    let sources = [("mir-fixtures/sources", ".ll"), ("examples", ".ll"), ("tests/cases/resume", ".ll")];
    for source in sources.into_iter().flat_map(|(folder, extension)| files(folder, extension)) {
        let llc_19_reads_it = run("llc-19", &format!("{FLAGS} {source} -o /dev/null")).code == Some(0);
        assert!(
            llc_19_reads_it || ["debug", "polynomial", "div_full"].iter().any(|name| source.contains(name)),
            "{source}"
        );
        for llc in ["llc-22", "llc-19"].into_iter().take(1 + usize::from(llc_19_reads_it)) {
            for level in ["-O0", "-O3"] {
                assert!(check_counts(llc, &source, &format!("{FLAGS} {level}")) > 0);
            }
        }
    }
}

#[test]
fn mir_gives_the_figures_of_its_source() {
    for path in files("mir-fixtures", ".stack-frame-layout.mir") {
        let [name, version, ..] = path.trim_start_matches("mir-fixtures/").split('.').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let common = "--format json --ptxas none --mcpu sm_80";
        let from_ir =
            regroom(&format!("analyze mir-fixtures/sources/{name}.ll {common} --llc llc-{version} -- -mattr=+ptx83"));
        assert_eq!(regroom(&format!("analyze {path} {common}")).json(), from_ir.json());
    }
}

#[test]
fn every_pass_can_be_parsed() {
    for llc in ["llc-22", "llc-19"] {
        let source = "mir-fixtures/sources/calls.ll";
        let listing = regroom(&format!("analyze {source} --llc {llc} --stop-after none")).fails(2, &["finalize-isel"]);
        let stops: Vec<&str> = listing.lines().skip(1).map(str::trim).collect();
        assert_eq!(stops.last(), Some(&STOPS[2]));
        stops
            .iter()
            .for_each(|stop| check_round_trip(&run(llc, &format!("{FLAGS} {source} -stop-after={stop} -o -")).ok()));
    }
}

#[test]
fn successors_that_llc_leaves_out_are_inferred() {
    for source in files("mir-fixtures/sources", ".ll") {
        let mir = |flag| run("llc-22", &format!("{FLAGS} {source} -O0 {flag} -stop-after={} -o -", STOPS[2])).ok();
        assert_eq!(
            describe(&Module::parse(&mir("-simplify-mir")).unwrap()),
            describe(&Module::parse(&mir("")).unwrap())
        );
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
    assert!(
        [mir.trim_end(), &mir.replace('\n', "\r\n"), &mir.replace('\n', "\r")]
            .into_iter()
            .all(|text| compile(text) == compile(&mir))
    );
}

#[test]
fn a_file_cut_short_is_refused() {
    let whole = read("mir-fixtures/loops.22.stack-frame-layout.mir");
    for end in [whole.rfind("    Return").unwrap(), whole.rfind("---\n").unwrap()] {
        pipe(REGROOM, "analyze -", &whole[..end]).fails(2, &["cut short"]);
    }
}
