//! These tests give regroom corrupt input, input beyond its limits, and a machine that misbehaves.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::common::*;

const SAXPY: &str = "examples/saxpy.ll";

/// Returns the sorted names of the files in the folder.
fn entries(scratch: &Scratch) -> Vec<String> {
    let folder = std::fs::read_dir(scratch.path("")).unwrap();
    let mut names: Vec<_> = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn damaged_files_are_refused_by_name_and_the_old_output_stays_needs_clang() {
    let scratch = Scratch::new();
    let source = scratch.write("g.ll", cuda_to_ir(crate::explain::HELD, "-O1 -g -DWIDTH=2"));
    let bitcode = scratch.path("g.bc");
    run("llvm-as-22", &format!("{source} -o {bitcode}")).ok();

    let mut rng = fastrand::Rng::with_seed(3);
    check_damage(&mut rng, &source, &["compile", "analyze", "check --fix"]);
    check_damage(&mut rng, &bitcode, &["compile", "analyze", "check --fix"]);
    check_damage(&mut rng, "mir-fixtures/calls.22.stack-frame-layout.mir", &["compile", "analyze"]);
}

/// Cuts the file short, flips a bit or overwrites a word, and gives each kind of damage to each job in turn.
fn check_damage(rng: &mut fastrand::Rng, original: &str, jobs: &[&str]) {
    let scratch = Scratch::new();
    let temporary = Scratch::new();
    let whole = std::fs::read(original).unwrap();

    let mut refused = 0;
    for round in 0..24 {
        let mut bytes = whole.clone();
        let at = rng.usize(40..whole.len() - 40);
        match round % 3 {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << rng.u32(..8),
            _ => rng.fill(&mut bytes[at..at + 8]),
        }

        let damaged = scratch.write("damaged", bytes);
        let output = scratch.write("out", "old");
        let job = jobs[round / 3 % jobs.len()];
        let mut regroom = command(REGROOM, &format!("{job} {damaged} --ptxas none -o {output}"));
        let run = finish(regroom.env("TMPDIR", temporary.path("")), b"");

        // Some damage leaves a valid module, of which `check` may not think well.
        if !matches!(run.code, Some(0 | 1)) {
            run.fails(2, &[&damaged]);
            assert_eq!(read(output), "old");
            refused += 1;
        }
    }
    assert!(refused > 8, "{original}: {refused}");
    assert!(entries(&temporary).is_empty(), "{original}");
}

#[test]
fn what_would_abort_llvms_reader() {
    let broken = r#"define void @f() {
          %x = add i32 %x, 1
          ret void
        }
        !llvm.module.flags = !{!0}
        !0 = !{i32 2, !"Debug Info Version", i32 3}"#;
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

    let headers = (0..300).map(|block| format!("  bb.{block}:\n"));
    let latches =
        (0..300).map(|block| format!("  bb.{}:\n    CBranch undef %0:b1, %bb.{}\n", 300 + block, 299 - block));
    let nest: String = headers.chain(latches).collect();
    pipe(REGROOM, "analyze -", &format!("---\nname: f\nbody: |\n{nest}")).fails(2, &["`f`", "256 deep"]);

    let numbers = format!("{:?}", Vec::from_iter(24..224));
    let manifest = format!(
        "version = 1
        gpu = 80
        sweep = {{ max_regs = {numbers}, blocks = {numbers} }}
        [[kernel]]
        name = 'k'
        source = 'k.ll'
        threads = 1
        block = 1
        args = []"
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
    assert_eq!(read(&output), "old");
    assert_eq!(entries(&scratch), ["out.ptx"]);

    let closed =
        shell(format!("set -o pipefail; {REGROOM} analyze examples/polynomial.ll --annotate --ptxas none | true"));
    assert_eq!(closed.code, Some(0));
    assert_eq!(closed.stderr, "");
}

/// A process that has ended may linger as a zombie until something waits for it.
pub fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|state| !state.contains(") Z"))
}

#[test]
fn an_interrupt_or_a_timeout_leaves_nothing_behind_is_slow() {
    for ending in ["INT", "TERM", "timeout"] {
        // This ptxas starts a child of its own, notes the child's id, and hangs.
        let tools = Scratch::new();
        let noted = tools.path("pid");
        let ptxas = tools.script("ptxas", &format!("sleep 600 &\necho $! >{noted}.new; mv {noted}.new {noted}; wait"));

        let scratch = Scratch::new();
        let output = scratch.path("out.ptx");
        let limit = if ending == "timeout" { "--timeout 5" } else { "" };
        let flags = format!("compile examples/polynomial.ll --block 128 --auto --ptxas {ptxas} {limit} -o {output}");
        // A shell starts background jobs, as this test may be one, with SIGINT ignored.
        let mut regroom = command("env", &format!("--default-signal=INT {REGROOM} {flags}"));
        let mut child = regroom.env("TMPDIR", scratch.path("")).stderr(Stdio::null()).spawn().unwrap();
        eventually("ptxas runs", || std::path::Path::new(&noted).exists());

        if ending == "timeout" {
            assert_eq!(child.wait().unwrap().code(), Some(3));
        } else {
            assert_eq!(entries(&scratch).len(), 1);
            run("sh", &format!("-c 'kill -{ending} {}'", child.id())).ok();
            let status = child.wait().unwrap();
            assert!(status.signal().is_some(), "{status}");
        }
        eventually("the tool's own child is gone", || !is_running(read(&noted).trim()));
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
fn output_is_the_same_for_any_number_of_threads_needs_clang() {
    let scratch = Scratch::new();
    let module = scratch.write("m.ll", cuda_to_ir("tests/cases/demote/kernels.cu", "-O2 -gline-tables-only"));
    for job in [
        "analyze --explain --format json",
        "analyze --format html",
        "compile --auto --dynamic-shared 0 --table /dev/stderr -o -",
    ] {
        let arguments = format!("{job} {module} --block 128 --ptxas none");
        let with_threads = |threads| finish(command(REGROOM, &arguments).env("RAYON_NUM_THREADS", threads), b"");
        let serial = with_threads("1");
        let parallel = with_threads("7");
        assert!(serial.stderr == parallel.stderr, "{job}");
        assert!(serial.ok() == parallel.ok(), "{job}");
    }
}

#[test]
fn experiments_that_run_at_once_share_a_folder() {
    let scratch = Scratch::new();
    let source = std::path::absolute("examples/collatz.ll").unwrap();
    std::thread::scope(|scope| {
        for name in ["first", "second", "third"] {
            let manifest = format!(
                "version = 1
                gpu = 80
                [[kernel]]
                name = '{name}'
                entry = 'collatz'
                source = {source:?}
                grid = 1
                block = 32
                args = [{{ buffer = 'x' }}]
                buffers.x = {{ type = 'i32', count = 32, output = true }}"
            );
            let arguments = format!("experiment run {} --out {}", scratch.write(name, manifest), scratch.path("out"));
            scope.spawn(move || assert!(regroom(&arguments).ok().contains(name)));
        }
    });
}
