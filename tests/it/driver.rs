//! These tests cover finding llc, stopping it, and what its failures become.

use crate::common::*;
use crate::oracles::check_untouched;

const SAXPY: &str = "examples/saxpy.ll";

/// Returns an llc that tells its version truly, and runs the shell code `fault` when asked for anything else.
fn broken_llc(scratch: &Scratch, fault: &str) -> String {
    scratch.script("llc", &format!("[ \"$1\" = --version ] && exec llc-22 --version\n{fault}"))
}

#[test]
fn the_report_on_saxpy() {
    insta::assert_snapshot!(regroom(&format!("analyze {SAXPY} --mcpu sm_80 --block 256 --ptxas none")).ok());
    insta::assert_snapshot!(
        regroom(&format!("analyze {SAXPY} --mcpu sm_80 --block 256 --ptxas none --format json")).ok()
    );
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_search_needs_older_llvm() {
    let doctor = |flags: &str, variable: &str| {
        let report = finish(command(REGROOM, &format!("doctor {flags}")).env("REGROOM_LLC", variable), b"").ok();
        report.lines().find(|line| line.starts_with("llc")).unwrap().to_owned()
    };
    assert!(doctor("", "").contains(" 22."));
    assert!(doctor("", "llc-19").contains(" 19."));
    assert!(doctor("--llc llc-22", "llc-19").contains(" 22."));
}

#[test]
fn an_llc_that_is_missing_old_or_something_else() {
    let scratch = Scratch::new();
    let old = scratch.script("old", "echo 'Debian LLVM version 14.0.6'");
    regroom(&format!("analyze {SAXPY} --llc /no/such/llc")).fails(3, &["/no/such/llc", "not a program"]);
    regroom(&format!("analyze {SAXPY} --llc {old}")).fails(3, &["14.0.6", "19 is the oldest"]);
    regroom(&format!("analyze {SAXPY} --llc true")).fails(3, &["is not llc"]);
    assert_eq!(regroom("doctor --llc /no/such/llc").code, Some(3));
}

#[test]
fn an_earlier_stop_is_not_final() {
    assert!(regroom(&format!("analyze {SAXPY} --stop-after finalize-isel")).ok().contains("not final"));
    assert!(!regroom(&format!("analyze {SAXPY}")).ok().contains("not final"));
    assert_eq!(regroom(&format!("analyze {SAXPY} --stop-after machine-cse --format json")).json()["final"], false);
}

#[test]
fn a_pass_that_does_not_run_gets_the_list() {
    regroom(&format!("analyze {SAXPY} --stop-after machine-csee"))
        .fails(2, &["(`machine-cse`?)", "\n  register-coalescer"]);
    regroom(&format!("analyze {SAXPY} --stop-after machine-cse -O0")).fails(2, &["no machine pass `machine-cse`"]);
    regroom(&format!("analyze {SAXPY} --stop-after machine-cse,1")).fails(2, &["runs 1 time"]);
}

#[test]
fn a_crash_is_short_and_can_be_reproduced() {
    let scratch = Scratch::new();
    let ir = "define i32 @f() { %y = call i32 @llvm.nvvm.read.ptx.sreg.clusterid.x()\n ret i32 %y }";
    let crashed = finish(command(REGROOM, "analyze - --mcpu 80").env("TMPDIR", scratch.path("")), ir.as_bytes());
    let message = crashed.fails(3, &["llc crashed", "Cannot select", "on function '@f'"]);
    assert!(message.lines().count() < 8, "{message}");
    let again = pipe("sh", "", message.split_once("to reproduce: ").unwrap().1);
    assert!(again.stderr.contains("Cannot select"));
}

#[test]
fn a_hang_is_cut_off_is_slow() {
    let scratch = Scratch::new();
    let llc = broken_llc(&scratch, "exec sleep 600");
    regroom(&format!("analyze {SAXPY} --llc {llc} --timeout 3")).fails(3, &["timed out after 3 s", "to reproduce"]);
}

#[test]
fn a_failed_run_keeps_the_old_output() {
    let scratch = Scratch::new();
    let output = scratch.write("out.ptx", "old");
    let llc = broken_llc(&scratch, "echo partial; kill -9 $$");
    regroom(&format!("compile {SAXPY} -o {output} --llc {llc}")).fails(3, &["SIGKILL"]);
    regroom(&format!("compile {SAXPY} -o {output} --table /no/such/folder/t.json")).fails(2, &["cannot write"]);
    regroom(&format!("compile {output} -o {output}")).fails(2, &["is the input"]);
    assert_eq!(read(output), "old");
    assert_eq!(std::fs::read_dir(scratch.path("")).unwrap().count(), 2);
}

#[test]
fn bad_input_is_the_users_to_mend() {
    pipe(REGROOM, "analyze -", "define void @f() {\n  nonsense\n}").fails(2, &["<stdin>:2:3"]);
    pipe(REGROOM, "analyze -", "").fails(2, &["is empty"]);
    pipe(REGROOM, "analyze -", "target triple = \"x86_64-linux\"").fails(2, &["x86_64-linux", "NVPTX"]);
    regroom("analyze no-such.ll").fails(2, &["cannot read no-such.ll"]);
    regroom(&format!("analyze {SAXPY} --mcpu sm_99")).fails(2, &["sm_99"]);
    regroom(&format!("analyze {SAXPY} --function saxpi")).fails(2, &["no function `saxpi`", "saxpy"]);
    regroom(&format!("analyze {SAXPY} -- -stop-after=machine-cse")).fails(2, &["-stop-after"]);
}

#[test]
fn with_nothing_to_rewrite_the_bytes_are_llcs() {
    for module in [files("tests/cases/resume", ".ll"), files("examples", ".ll")].concat() {
        check_untouched(&module, "-mcpu=sm_80 -O3");
        let expected = run("llc-22", &format!("-mcpu=sm_80 {module} -o -")).ok();
        assert_eq!(regroom(&format!("compile {module} --mcpu sm_80 -o - --table /dev/null")).ok(), expected);
    }
}

#[test]
fn bitcode_is_told_by_its_content() {
    let scratch = Scratch::new();
    let source = "tests/cases/shared/arrays.ll";
    let bitcode = scratch.path("module.mir");
    run("llvm-as-22", &format!("{source} -o {bitcode}")).ok();
    for job in ["analyze", "compile -o - --shared staging=64"] {
        assert_eq!(
            regroom(&format!("{job} {bitcode} --mcpu 80")).ok(),
            regroom(&format!("{job} {source} --mcpu 80")).ok()
        );
    }
}

#[test]
fn no_output_replaces_any_input() {
    let scratch = Scratch::new();
    let contents = "define void @f() { ret void }";
    let kept = scratch.write("kept.ll", contents);
    let link = scratch.path("link.ll");
    std::os::unix::fs::symlink("kept.ll", &link).unwrap();
    let flags = scratch.write("flags", "-O1");

    for arguments in [
        format!("compile {SAXPY} --link {kept} -o {kept}"),
        format!("compile {SAXPY} --host {kept} -o {link}"),
        format!("compile {SAXPY} --link {link} -o - --table {kept}"),
        format!("analyze {SAXPY} --host {kept} -o {kept}"),
        format!("check {SAXPY} --link {kept} --fix -o {kept}"),
        format!("llc {SAXPY} --regroom-link={kept} -o {kept}"),
        format!("llc {SAXPY} @{flags} --regroom-table={flags} -o -"),
        format!("compile {SAXPY} -o {flags} -- @{flags}"),
    ] {
        regroom(&arguments).fails(2, &["one of the inputs"]);
    }
    regroom(&format!("compile {SAXPY} -o {kept}/")).fails(2, &["cannot write"]);
    let redirected = scratch.script("redirected", &format!("exec {REGROOM} compile - -o {kept} < {kept}"));
    run(&redirected, "").fails(2, &["is the input"]);

    assert_eq!(read(kept), contents);
    assert_eq!(read(flags), "-O1");
}

#[test]
fn a_dangling_link_is_written_through() {
    let scratch = Scratch::new();
    let link = |name: &str, target: &str| std::os::unix::fs::symlink(target, scratch.path(name)).unwrap();
    link("first", "second");
    link("second", "real.ptx");
    link("circle", "circle");

    let first = scratch.path("first");
    let real = scratch.path("real.ptx");
    regroom(&format!("compile {SAXPY} -o {first} --table {real}")).fails(2, &["two outputs"]);
    regroom(&format!("compile {SAXPY} -o {first}")).ok();
    assert!(read(real).contains(".entry") && std::path::Path::new(&first).is_symlink());
    regroom(&format!("compile {SAXPY} -o {}", scratch.path("circle"))).fails(2, &["cannot write"]);
}

#[test]
fn the_log_tells_what_each_stage_decided_and_changes_no_output() {
    let scratch = Scratch::new();
    let module = std::path::absolute("examples/polynomial.ll").unwrap();
    let command = format!("regroom compile {} --block 128 --max-regs 48 --ptxas none -o -", module.display());
    let quiet = shell(&command, &scratch.path(""));
    let logged = shell(&format!("REGROOM_LOG=trace {command}"), &scratch.path(""));

    assert!(quiet.stdout.contains("st.volatile.shared") && logged.stdout == quiet.stdout);
    for stage in ["uniform", "reorder", "recipes", "belady", "spills", "slots"] {
        let mark = format!("regroom::demote::{stage}]");
        assert!(logged.stderr.contains(&mark) && !quiet.stderr.contains(&mark), "{stage}");
    }
}
