//! These tests put `regroom llc` in the place of llc.

use crate::common::*;

const ARRAYS: &str = "tests/cases/shared/arrays.ll";

#[test]
fn without_its_own_options_it_is_llc() {
    for arguments in ["--version", "-march=x86-64 -o -", "no-such.ll", "-mcpu sm_80 examples/saxpy.ll -o - -O1"] {
        let ir = "define void @f() { ret void }";
        let ours = pipe(REGROOM, &format!("llc {arguments}"), ir);
        let theirs = pipe("llc-22", arguments, ir);
        assert_eq!(ours.code, theirs.code);
        assert_eq!(ours.stdout, theirs.stdout);
    }
}

#[test]
fn every_spelling_means_the_same() {
    let scratch = Scratch::new();
    let expected = regroom(&format!("compile {ARRAYS} --mcpu sm_80 -O1 --shared tile=512 -o -")).ok();
    let response = scratch.write("flags", "-O1 '-mcpu=sm_80'\n--regroom-shared=tile=512");
    for arguments in [
        format!("-mcpu=sm_80 -O1 --regroom-shared tile=512 {ARRAYS} -o -"),
        format!("--regroom-shared=tile=512 --mcpu sm_80 -O 1 -filetype asm -o=- -relocation-model static {ARRAYS}"),
        format!("@{response} {ARRAYS} -o -"),
        "-O1 -mcpu=sm_80 -regroom-shared tile=512".to_owned(),
    ] {
        assert_eq!(pipe(REGROOM, &format!("llc {arguments}"), &read(ARRAYS)).ok(), expected, "{arguments}");
    }
}

#[test]
fn through_a_link_with_llcs_default_output() {
    let scratch = Scratch::new();
    let input = scratch.write("k.ll", read(ARRAYS));
    let link = scratch.path("regroom-llc");
    std::os::unix::fs::symlink(REGROOM, &link).unwrap();
    run(&link, &format!("-mcpu=sm_80 {input} --regroom-shared tile=512")).ok();
    assert!(read(scratch.path("k.s")).contains("tile[512]"));
}

#[test]
fn mistakes() {
    regroom(&format!("llc {ARRAYS} --regroom-sharde tile=4")).fails(2, &["--regroom-shared"]);
    regroom(&format!("llc {ARRAYS} --regroom-shared tile=64 -filetype=obj")).fails(2, &["-filetype=asm"]);
    regroom(&format!("llc {ARRAYS} {ARRAYS} --regroom-shared tile=64")).fails(2, &["one input"]);
}

#[test]
fn response_files_are_read_as_llc_reads_them() {
    let scratch = Scratch::new();
    scratch.write("k.ll", read(ARRAYS));
    scratch.write("inner", "-mcpu=sm_86");
    std::fs::create_dir(scratch.path("sub")).unwrap();
    scratch.write("sub/inner", "-mcpu=sm_75");

    let mut accepted = 0;
    for (contents, output) in [
        (b"-mcpu=sm_80\r\n-o\r\ncrlf.s\r\n".to_vec(), "crlf.s"),
        ("\u{feff}-mcpu=sm_80 -o marked.s".into(), "marked.s"),
        (crate::front_ends::utf16("-mcpu=sm_80 -o wide.s"), "wide.s"),
        (b"@inner -o nested.s".to_vec(), "nested.s"),
        (b"-o #hash.s -mcpu=sm_80".to_vec(), "#hash.s"),
        (br#"-o 'it\'s "a"'\ name.s "" -mcpu=sm_80"#.to_vec(), "it's \"a\" name.s"),
        (b"-mcpu=sm_80 -o \"unclosed.s".to_vec(), "unclosed.s"),
        (b"# a comment\n-o comment.s".to_vec(), "comment.s"),
    ] {
        scratch.write("sub/flags", contents);
        let theirs = written_with_response_file(&scratch, "llc-22", "", output);
        let ours = written_with_response_file(&scratch, REGROOM, "llc --regroom-table=/dev/null", output);
        assert_eq!(ours, theirs, "{output}");
        if theirs.is_some() {
            accepted += 1;
        }
    }
    // llc knows no comments in a response file, so it refuses the last one.
    assert_eq!(accepted, 7);

    let looped = scratch.write("looped", format!("@{}", scratch.path("looped")));
    regroom(&format!("llc @{looped}")).fails(2, &["includes itself"]);
}

/// Runs `program` on `k.ll` with the flags in `sub/flags`. Returns its `output`, which is removed, unless it failed.
fn written_with_response_file(scratch: &Scratch, program: &str, arguments: &str, output: &str) -> Option<String> {
    let mut command = command(program, &format!("{arguments} @sub/flags k.ll"));
    let run = finish(command.current_dir(scratch.path("")), b"");

    let text = std::fs::read_to_string(scratch.path(output)).ok();
    let was_written = std::fs::remove_file(scratch.path(output)).is_ok();
    assert_eq!(was_written, run.code == Some(0), "{output}: {run:?}");
    text
}

#[test]
fn the_output_of_mir_is_named_as_llc_names_it() {
    let scratch = Scratch::new();
    let mir = scratch.write("m.mir", run("llc-22", &format!("{ARRAYS} -stop-after={} -o -", STOPS[2])).ok());
    run("llc-22", &format!("{mir} -start-after={}", STOPS[2])).ok();
    std::fs::remove_file(scratch.path("m.s")).unwrap();
    regroom(&format!("llc {mir} --regroom-shared tile=512")).ok();
    assert!(read(scratch.path("m.s")).contains("tile[512]"));
}

#[test]
fn an_llc_that_leads_back_to_regroom_is_passed_over() {
    let scratch = Scratch::new();
    let script = scratch.script("llc-22", &format!("exec {REGROOM} llc \"$@\""));
    let path = format!("{}:{}", scratch.path(""), std::env::var("PATH").unwrap());
    let limited = |arguments: &str| command("timeout", &format!("60 {REGROOM} {arguments}"));
    for own in ["", "--regroom-shared tile=512"] {
        let arguments = format!("llc {ARRAYS} -o - {own}");
        assert_eq!(finish(limited(&arguments).env("PATH", &path), b"").ok(), regroom(&arguments).ok());
        finish(limited(&arguments).env("REGROOM_LLC", &script), b"").fails(3, &["leads back to regroom"]);
    }
}
