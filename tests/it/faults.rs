//! Corrupt input, limits, and a machine that misbehaves.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::common::*;

const SAXPY: &str = "examples/saxpy.ll";

fn entries(scratch: &Scratch) -> Vec<String> {
    let mut names: Vec<_> = std::fs::read_dir(scratch.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn damaged_files_are_refused_by_name_and_the_old_output_stays() {
    let (scratch, temporary) = (Scratch::new(), Scratch::new());
    let (source, bitcode) =
        (scratch.write("g.ll", cuda_to_ir(crate::explain::HELD, "-O1 -g -DWIDTH=2")), scratch.path("g.bc"));
    run("llvm-as-22", &format!("{source} -o {bitcode}")).ok();
    let mut rng = fastrand::Rng::with_seed(3);
    for original in [&source, &bitcode, "mir-fixtures/calls.22.stack-frame-layout.mir"] {
        let (whole, mut refused) = (std::fs::read(original).unwrap(), 0);
        for round in 0..24 {
            let (mut bytes, at) = (whole.clone(), rng.usize(40..whole.len() - 40));
            match round % 3 {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << rng.u32(..8),
                _ => rng.fill(&mut bytes[at..at + 8]),
            }
            let (damaged, output) = (scratch.write("damaged", bytes), scratch.write("out", "old"));
            let job = ["compile", "analyze", "check --fix"][round / 3 % if original.ends_with("mir") { 2 } else { 3 }];
            let run = finish(
                command(REGROOM, &format!("{job} {damaged} --ptxas none -o {output}"))
                    .env("TMPDIR", temporary.path("")),
                b"",
            );
            // Some damage leaves a valid module, of which `check` may not think well.
            if !matches!(run.code, Some(0 | 1)) {
                run.fails(2, &[&damaged]);
                assert_eq!(read(output), "old");
                refused += 1;
            }
        }
        assert!(refused > 8 && entries(&temporary).is_empty(), "{original}: {refused}");
    }
}

#[test]
fn what_would_abort_llvms_reader() {
    let broken = "define void @f() { %x = add i32 %x, 1\n ret void }\n!llvm.module.flags = !{!0}\n!0 = !{i32 2, !\"Debug Info Version\", i32 3}";
    let nested = format!("@g = external global {}i8{}", "[1 x ".repeat(200_000), "]".repeat(200_000));
    for job in ["analyze -", "compile - -o -", "check -", "launches -", "analyze examples/saxpy.ll --link /dev/stdin"] {
        pipe(REGROOM, job, broken).fails(2, &["stdin"]);
        pipe(REGROOM, job, &nested).fails(2, &["stdin", "nested too deeply"]);
    }
}

#[test]
fn limits_are_stated() {
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("huge.ll")).unwrap().set_len(3 << 30).unwrap();
    regroom(&format!("analyze {}", scratch.path("huge.ll"))).fails(2, &["huge.ll", "1 GiB"]);

    let (opening, closing) = (
        (0..300).map(|block| format!("  bb.{block}:\n")),
        (0..300).map(|block| format!("  bb.{}:\n    CBranch undef %0:b1, %bb.{}\n", 300 + block, 299 - block)),
    );
    let nest: String = opening.chain(closing).collect();
    pipe(REGROOM, "analyze -", &format!("---\nname: f\nbody: |\n{nest}")).fails(2, &["`f`", "256 deep"]);

    let numbers = format!("{:?}", Vec::from_iter(24..224));
    let manifest = format!(
        "version = 1\ngpu = 80\nsweep = {{ max_regs = {numbers}, blocks = {numbers} }}\n[[kernel]]\nname = 'k'\nsource = 'k.ll'\nthreads = 1\nblock = 1\nargs = []"
    );
    regroom(&format!("experiment run {} --out {}", scratch.write("m.toml", manifest), scratch.path("out")))
        .fails(2, &["m.toml:", "limit of 10000"]);
}

#[test]
fn a_full_disk_and_a_closed_pipe() {
    let scratch = Scratch::new();
    let output = scratch.write("out.ptx", "old");
    let shell = |line: String| run("bash", &format!("-c '{line}'"));
    shell(format!("ulimit -f 2; {REGROOM} compile examples/polynomial.ll -o {output}"))
        .fails(2, &["cannot write", "out.ptx"]);
    shell(format!("{REGROOM} compile {SAXPY} -o - --table {output} >/dev/full")).fails(2, &["No space left"]);
    assert_eq!((read(&output), entries(&scratch)), ("old".into(), vec!["out.ptx".into()]));
    let closed =
        shell(format!("set -o pipefail; {REGROOM} analyze examples/polynomial.ll --annotate --ptxas none | true"));
    assert_eq!((closed.code, &*closed.stderr), (Some(0), ""));
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "still not so: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn an_interrupt_or_a_timeout_leaves_nothing_behind() {
    for ending in ["INT", "TERM", "timeout"] {
        let (tools, scratch) = (Scratch::new(), Scratch::new());
        let noted = tools.path("pid");
        let ptxas = tools.script("ptxas", &format!("sleep 600 &\necho $! >{noted}.new; mv {noted}.new {noted}; wait"));
        let limit = if ending == "timeout" { "--timeout 5" } else { "" };
        let flags = format!(
            "compile examples/polynomial.ll --block 128 --auto --ptxas {ptxas} {limit} -o {}",
            scratch.path("out.ptx")
        );
        // A shell starts background jobs, as this test may be one, with SIGINT ignored.
        let mut regroom = command("env", &format!("--default-signal=INT {REGROOM} {flags}"));
        let mut child = regroom.env("TMPDIR", scratch.path("")).stderr(Stdio::null()).spawn().unwrap();
        eventually("ptxas runs", || std::path::Path::new(&noted).exists());
        if ending != "timeout" {
            assert_eq!(entries(&scratch).len(), 1);
            run("sh", &format!("-c 'kill -{ending} {}'", child.id())).ok();
        }
        let status = child.wait().unwrap();
        assert!(if ending == "timeout" { status.code() == Some(3) } else { status.signal().is_some() }, "{status}");
        let is_gone = || {
            !std::fs::read_to_string(format!("/proc/{}/stat", read(&noted).trim()))
                .is_ok_and(|state| !state.contains(") Z"))
        };
        eventually("the tool's own child is gone", is_gone);
        assert_eq!(entries(&scratch), [""; 0], "{ending}");
    }
}

/// Kernels are built on the pool, and parsing a module of several functions needs the pool too.
#[test]
fn an_experiment_does_not_starve_a_pool_of_one_thread() {
    let scratch = Scratch::new();
    let kernel = |name| format!("define ptx_kernel void @{name}(ptr %x) {{\n  ret void\n}}\n");
    let output = "args = [{ buffer = 'x' }]\nbuffers.x = { type = 'u8', count = 1, output = true }";
    let entry = |name| format!("[[kernel]]\nname = '{name}'\nsource = 'm.ll'\ngrid = 1\nblock = 32\n{output}\n");
    scratch.write("m.ll", ["a", "b"].map(kernel).concat());
    let manifest = scratch.write("m.toml", format!("version = 1\ngpu = 'sm_80'\n{}", ["a", "b"].map(entry).concat()));
    let job = format!("300 {REGROOM} experiment run {manifest} --runner static --out {}", scratch.path("out"));
    finish(command("timeout", &job).env("RAYON_NUM_THREADS", "1"), b"").ok();
}

#[test]
fn output_is_the_same_for_any_number_of_threads_and_runs_share_a_folder() {
    let scratch = Scratch::new();
    let module = scratch.write("m.ll", cuda_to_ir("tests/cases/demote/kernels.cu", "-O2 -gline-tables-only"));
    let outputs = |threads: &str| {
        let jobs = [
            "analyze --explain --format json",
            "analyze --format html",
            "compile --auto --dynamic-shared 0 --table /dev/stderr -o -",
        ];
        jobs.map(|job| {
            let run = finish(
                command(REGROOM, &format!("{job} {module} --block 128 --ptxas none")).env("RAYON_NUM_THREADS", threads),
                b"",
            );
            (run.stderr.clone(), run.ok())
        })
    };
    assert!(outputs("1") == outputs("7"));

    let experiment = |name: &'static str| {
        let source = std::path::absolute("examples/collatz.ll").unwrap();
        let kernel = format!(
            "name = '{name}'\nentry = 'collatz'\nsource = {source:?}\ngrid = 1\nblock = 32\nargs = [{{ buffer = 'x' }}]"
        );
        let manifest = format!(
            "version = 1\ngpu = 80\n[[kernel]]\n{kernel}\nbuffers.x = {{ type = 'i32', count = 32, output = true }}"
        );
        let line = format!("experiment run {} --out {}", scratch.write(name, manifest), scratch.path("out"));
        std::thread::spawn(move || assert!(regroom(&line).ok().contains(name)))
    };
    ["first", "second", "third"].map(experiment).into_iter().for_each(|thread| thread.join().unwrap());
}
