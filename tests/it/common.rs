//! Running regroom and the tools that judge it.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub const REGROOM: &str = env!("CARGO_BIN_EXE_regroom");
pub const STOPS: [&str; 3] = ["finalize-isel", "phi-node-elimination", "stack-frame-layout"];

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Also that nothing was printed as a result, and no stack dump.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> String {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        words.iter().for_each(|word| assert!(self.stderr.contains(word), "no `{word}` in: {}", self.stderr));
        assert!(self.stdout.is_empty() && !self.stderr.contains("Stack dump") && !self.stderr.contains("panicked"));
        self.stderr
    }
}

pub fn finish(command: &mut Command, stdin: &[u8]) -> Run {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}; tools/test installs what tests need"));
    let mut pipe = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(stdin));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Run { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// `arguments` is split as a shell would.
pub fn command(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(shlex::split(arguments).unwrap()).env_remove("REGROOM_LLC").env_remove("REGROOM_PTXAS");
    // Where tools/test puts NVIDIA's tools, so that a plain `cargo test` finds them too.
    let path = std::env::var_os("PATH").unwrap();
    command.env(
        "PATH",
        std::env::join_paths([nvidia().join("bin")].into_iter().chain(std::env::split_paths(&path))).unwrap(),
    );
    command
}

pub fn nvidia() -> PathBuf {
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

pub fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<String> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let mut paths: Vec<String> = paths.filter(|path| path.ends_with(extension)).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

pub fn array(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not an array: {value}"))
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// A folder that goes away with the test.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// A shell script. A child writes it: a handle of ours could leak into another test's fork and make it "busy".
    pub fn script(&self, name: &str, body: &str) -> String {
        pipe("tee", &self.path(name), &format!("#!/bin/sh\n{body}\n")).ok();
        std::fs::set_permissions(self.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }
}

pub fn cuda_to_ir(source: &str, flags: &str) -> String {
    let device = "-x cuda --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx87 -nocudainc -nocudalib";
    run("clang-22", &format!("{device} -I examples -S -emit-llvm {flags} {source} -o -")).ok()
}

/// What `ptxas -v` says about one kernel.
pub struct PtxasReport(pub String);

impl PtxasReport {
    #[track_caller]
    pub fn of(ptx: &str, kernel: &str) -> Self {
        let target = target_of(ptx);
        let scratch = Scratch::new();
        let run =
            run("ptxas", &format!("-arch={target} -v -e '{kernel}' {} -o /dev/null", scratch.write("k.ptx", ptx)));
        assert_eq!(run.code, Some(0), "{}", run.stderr);
        // In a debug build it reports on every kernel.
        let mut reports = run.stderr.split("Compiling entry function '");
        Self(reports.find(|report| report.starts_with(&format!("{kernel}'"))).unwrap().to_owned())
    }

    /// The sum of the numbers in front of `label`, such as `bytes smem`.
    pub fn figure(&self, label: &str) -> i64 {
        let pattern = regex::Regex::new(&format!(r"(-?\d+) {label}")).unwrap();
        pattern.captures_iter(&self.0).map(|found| found[1].parse::<i64>().unwrap()).sum()
    }
}

/// What `regroom compile` made of a module.
pub struct Built {
    pub ptx: String,
    pub log: String,
    pub table: Value,
}

impl Built {
    #[track_caller]
    pub fn new(ir: &str, flags: &str) -> Self {
        let scratch = Scratch::new();
        let run = pipe(REGROOM, &format!("compile - -o - --table {} {flags}", scratch.path("t.json")), ir);
        Self {
            log: run.stderr.clone(),
            ptx: run.ok(),
            table: serde_json::from_str(&read(scratch.path("t.json"))).unwrap(),
        }
    }

    pub fn kernel(&self, name: &str) -> &Value {
        self.table["kernels"].as_array().unwrap().iter().find(|kernel| kernel["name"] == name).unwrap()
    }

    /// Also that the table tells the host the truth.
    #[track_caller]
    pub fn fits(&self, kernel: &str, registers: i64) -> PtxasReport {
        let report = PtxasReport::of(&self.ptx, kernel);
        assert!(
            report.figure("registers") <= registers && report.figure("bytes spill") == 0,
            "{}{}",
            self.log,
            report.0
        );
        assert_eq!(self.kernel(kernel)["static_shared"], report.figure("bytes smem"));
        report
    }
}

/// ptxas's binary as nvdisasm prints it, for the GPU that the PTX names.
#[track_caller]
pub fn disassembled(ptx: &str, flags: &str) -> String {
    let scratch = Scratch::new();
    let (source, binary) = (scratch.write("k.ptx", ptx), scratch.path("k.cubin"));
    run("ptxas", &format!("-arch={} {flags} {source} -o {binary}", target_of(ptx))).ok();
    run("nvdisasm", &binary).ok()
}

fn target_of(ptx: &str) -> &str {
    ptx.split(".target ").nth(1).unwrap().split([',', '\n']).next().unwrap()
}

/// The JSON of the first function that `analyze` reports.
#[track_caller]
pub fn analysed(ir: &str, flags: &str) -> Value {
    pipe(REGROOM, &format!("analyze - --format json {flags}"), ir).json()["functions"][0].take()
}
