//! These helpers run regroom and the tools that judge it.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use regex::Regex;
use serde_json::Value;

pub const REGROOM: &str = env!("CARGO_BIN_EXE_regroom");

/// The fixtures stop llc after these passes: the first machine pass, the one that leaves SSA, and the last.
pub const STOPS: [&str; 3] = ["finalize-isel", "phi-node-elimination", "stack-frame-layout"];

/// A run holds what a program left behind. It has no exit code if a signal ended it.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// Asserts that the program succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts that the program failed with `code` and a message that has all of `words`, and returns the message.
    /// A clean failure prints no result and no stack dump.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> String {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "no `{word}` in: {}", self.stderr);
        }
        assert_eq!(self.stdout, "");
        assert!(!self.stderr.contains("Stack dump") && !self.stderr.contains("panicked"), "{}", self.stderr);
        self.stderr
    }
}

/// Runs `command` to its end, with `stdin` as its input.
pub fn finish(command: &mut Command, stdin: &[u8]) -> Run {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}; tools/test installs what tests need"));

    // A second thread writes, because the child may fill its output before it has read all of its input.
    let mut pipe = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(stdin));
        child.wait_with_output().unwrap()
    });
    Run {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// Returns a command that ignores the developer's own choice of tools. `arguments` is split as a shell would split it.
pub fn command(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(shlex::split(arguments).unwrap()).env_remove("REGROOM_LLC").env("REGROOM_CONFIG", "none");

    if is_quick_run() {
        command.env("REGROOM_PTXAS", "none");
    } else {
        // With NVIDIA's tools on the path, a plain `cargo test` finds them too.
        let mut folders = vec![nvidia().join("bin")];
        folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        command.env("PATH", std::env::join_paths(folders).unwrap()).env_remove("REGROOM_PTXAS");
    }
    command
}

/// `tools/test --quick` hides NVIDIA's tools even where they are installed, so that its answer is the same everywhere.
fn is_quick_run() -> bool {
    std::env::var_os("REGROOM_QUICK").is_some()
}

/// Returns the folder into which `tools/test` installs NVIDIA's tools.
pub fn nvidia() -> PathBuf {
    assert!(!is_quick_run(), "a quick run has none of NVIDIA's files; end this test's name in _needs_ptxas");
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("wheels/nvidia/cu13")
}

pub fn run(program: &str, arguments: &str) -> Run {
    finish(&mut command(program, arguments), b"")
}

pub fn pipe(program: &str, arguments: &str, stdin: &str) -> Run {
    finish(&mut command(program, arguments), stdin.as_bytes())
}

pub fn regroom(arguments: &str) -> Run {
    run(REGROOM, arguments)
}

/// Returns the sorted paths in `folder` that end in `extension`. There must be some, or a loop would test nothing.
pub fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<String> {
    let folder = folder.as_ref();
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let mut paths: Vec<String> = paths.filter(|path| path.ends_with(extension)).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{} has no {extension} file", folder.display());
    paths
}

#[track_caller]
pub fn array(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not an array: {value}"))
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_str(&read(path)).unwrap()
}

/// Waits for up to a minute until `holds` returns true.
#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "still not so: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Returns what follows the first `start` in `text`, up to the next `end` if there is one.
#[track_caller]
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let Some((_, rest)) = text.split_once(start) else { panic!("no `{start}` in: {text}") };
    match rest.split_once(end) {
        Some((inside, _)) => inside,
        None => rest,
    }
}

/// A scratch folder goes away with the test.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Writes a file, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Writes a shell script, and returns its path.
    pub fn script(&self, name: &str, body: &str) -> String {
        // A child writes it, because a handle of ours could leak into another test's fork and make the file "busy".
        pipe("tee", &self.path(name), &format!("#!/bin/sh\n{body}\n")).ok();
        std::fs::set_permissions(self.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }
}

pub fn cuda_to_ir(source: &str, flags: &str) -> String {
    let device = "-x cuda --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx87 -nocudainc -nocudalib";
    run("clang-22", &format!("{device} -I examples -S -emit-llvm {flags} {source} -o -")).ok()
}

/// A report holds what `ptxas -v` says about one kernel.
pub struct PtxasReport(pub String);

impl PtxasReport {
    #[track_caller]
    pub fn of(ptx: &str, kernel: &str) -> Self {
        let scratch = Scratch::new();
        let source = scratch.write("k.ptx", ptx);
        let run = run("ptxas", &format!("-arch={} -v -e '{kernel}' {source} -o /dev/null", target_of(ptx)));
        assert_eq!(run.code, Some(0), "{}", run.stderr);

        // In a debug build, ptxas reports on every kernel in spite of `-e`.
        let mut reports = run.stderr.split("Compiling entry function '");
        Self(reports.find(|report| report.starts_with(&format!("{kernel}'"))).unwrap().to_owned())
    }

    /// Returns the sum of the numbers in front of `label`, such as `bytes smem`.
    pub fn figure(&self, label: &str) -> i64 {
        let pattern = Regex::new(&format!(r"(-?\d+) {label}")).unwrap();
        pattern.captures_iter(&self.0).map(|found| found[1].parse::<i64>().unwrap()).sum()
    }
}

/// A build holds what `regroom compile` made of a module.
pub struct Built {
    pub ptx: String,
    pub log: String,
    pub table: Value,
}

impl Built {
    #[track_caller]
    pub fn new(ir: &str, flags: &str) -> Self {
        let scratch = Scratch::new();
        let table = scratch.path("t.json");
        let run = pipe(REGROOM, &format!("compile - -o - --table {table} {flags}"), ir);
        Self { log: run.stderr.clone(), ptx: run.ok(), table: read_json(table) }
    }

    /// Returns the table's entry for a kernel.
    pub fn kernel(&self, name: &str) -> &Value {
        array(&self.table["kernels"]).iter().find(|kernel| kernel["name"] == name).unwrap()
    }

    /// Asserts that ptxas fits the kernel into `registers` without spills, and that the table tells the host the
    /// truth about its shared memory.
    #[track_caller]
    pub fn fits(&self, kernel: &str, registers: i64) -> PtxasReport {
        let report = PtxasReport::of(&self.ptx, kernel);
        assert!(report.figure("registers") <= registers, "{}{}", self.log, report.0);
        assert_eq!(report.figure("bytes spill"), 0, "{}{}", self.log, report.0);
        assert_eq!(self.kernel(kernel)["static_shared"], report.figure("bytes smem"));
        report
    }
}

/// Returns ptxas's binary as nvdisasm prints it, for the GPU that the PTX names.
#[track_caller]
pub fn disassembled(ptx: &str, flags: &str) -> String {
    let scratch = Scratch::new();
    let source = scratch.write("k.ptx", ptx);
    let binary = scratch.path("k.cubin");
    run("ptxas", &format!("-arch={} {flags} {source} -o {binary}", target_of(ptx))).ok();
    run("nvdisasm", &binary).ok()
}

fn target_of(ptx: &str) -> &str {
    between(ptx, ".target ", "\n").split(',').next().unwrap()
}

/// Returns the JSON of the first function that `analyze` reports.
#[track_caller]
pub fn analysed(ir: &str, flags: &str) -> Value {
    pipe(REGROOM, &format!("analyze - --format json {flags}"), ir).json()["functions"][0].take()
}

/// Returns the kernels among the functions of a report of `analyze`.
pub fn kernels_in(report: &Value) -> impl Iterator<Item = &Value> {
    array(&report["functions"]).iter().filter(|function| function["kernel"] == true)
}

/// Runs shell code in `folder`, with our own build first on the path.
pub fn shell(line: &str, folder: &str) -> Run {
    let ours = Path::new(REGROOM).parent().unwrap().display();
    finish(command("bash", "-e").current_dir(folder), format!("PATH={ours}:{ours}/examples:$PATH\n{line}").as_bytes())
}

/// Returns the path of a program in `examples`.
pub fn example(name: &str) -> String {
    let path = Path::new(REGROOM).with_file_name("examples").join(name);
    assert!(path.exists(), "a plain `cargo test` builds the examples, and so does `cargo build --examples`");
    path.display().to_string()
}
