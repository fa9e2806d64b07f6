//! `regroom llc` in the place of llc.

use crate::common::*;

const ARRAYS: &str = "tests/cases/shared/arrays.ll";

#[test]
fn without_its_own_options_it_is_llc() {
    for arguments in ["--version", "-march=x86-64 -o -", "no-such.ll", "-mcpu sm_80 examples/saxpy.ll -o - -O1"] {
        let ir = "define void @f() { ret void }";
        let (ours, theirs) = (pipe(REGROOM, &format!("llc {arguments}"), ir), pipe("llc-22", arguments, ir));
        assert_eq!((ours.code, ours.stdout), (theirs.code, theirs.stdout));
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
    let (link, input) = (scratch.path("regroom-llc"), scratch.write("k.ll", read(ARRAYS)));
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
#[cfg_attr(not(deferred_llvm), ignore = "LLVM is linked in the usual way on this platform")]
fn llvm_is_loaded_only_when_it_is_needed() {
    let loads_llvm = |arguments: &str| {
        let run = finish(command(REGROOM, arguments).env("LD_DEBUG", "files"), b"");
        assert_eq!(run.code, Some(0), "{}", run.stderr);
        run.stderr.lines().any(|line| line.contains("file=libLLVM") && line.contains(REGROOM))
    };
    assert!(!loads_llvm("llc examples/saxpy.ll -o -") && !loads_llvm("--help"));
    assert!(loads_llvm("check examples/saxpy.ll"));

    // Another library under LLVM's name.
    let (scratch, library) = (Scratch::new(), option_env!("LLVM_LIBRARY").unwrap_or_default());
    let impostor = scratch.path(library.rsplit('/').next().unwrap());
    run("cc", &format!("-shared -x c /dev/null -o {impostor}")).ok();
    finish(command(REGROOM, "check examples/saxpy.ll").env("LD_LIBRARY_PATH", scratch.path("")), b"")
        .fails(3, &["cannot load LLVM 22's library"]);
}
