//! These tests put regroom in the place of ptxas, by itself and inside nvcc, clang and CMake.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::common::*;

const GOAL: &str = "--regroom-max-regs 48 --regroom-block=128";
const SETTINGS: &str = "version = 1\n[[kernel]]\nmatch = 'polynomial'\nblock = 128\nmax_regs = 48\n";

/// A project is a working folder with `k.ptx`, and with its own cache and temporary folder.
struct Project(Scratch);

impl Project {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch.write("k.ptx", run("llc-22", "-mcpu=sm_80 -mattr=+ptx87 examples/polynomial.ll -o -").ok());
        for name in ["polynomial.cu", "cuda_lite.h"] {
            scratch.write(name, read(Path::new("examples").join(name)));
        }
        std::fs::create_dir(scratch.path("tmp")).unwrap();
        Self(scratch)
    }

    fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = command(program, arguments);
        command.current_dir(self.0.path("")).env("TMPDIR", self.0.path("tmp"));
        command.env("REGROOM_CACHE", self.0.path("cache"));
        for variable in ["REGROOM_CONFIG", "REGROOM_STRICT", "REGROOM_VERBOSE", "REGROOM_CACHE_SIZE"] {
            command.env_remove(variable);
        }
        command
    }

    /// Runs a command, and asserts that it leaves no temporary file. ptxas's timings are taken out of what it printed.
    #[track_caller]
    fn finish(&self, command: &mut Command, stdin: &str) -> Run {
        let mut run = finish(command, stdin.as_bytes());
        assert_eq!(std::fs::read_dir(self.0.path("tmp")).unwrap().count(), 0, "{command:?}");
        run.stderr = Regex::new("Compile time = .*").unwrap().replace_all(&run.stderr, "").into_owned();
        run
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &str) -> Run {
        self.finish(&mut self.command(program, arguments), "")
    }

    #[track_caller]
    fn regroom(&self, arguments: &str) -> Run {
        self.run(REGROOM, arguments)
    }

    /// Returns a file's contents if it exists, and removes it.
    fn take(&self, name: &str) -> Option<Vec<u8>> {
        let contents = std::fs::read(self.0.path(name)).ok()?;
        std::fs::remove_file(self.0.path(name)).unwrap();
        Some(contents)
    }
}

/// Asserts that the run succeeded without a word.
#[track_caller]
fn quiet(run: Run) {
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""));
}

#[test]
fn where_no_kernel_has_a_goal_it_is_ptxas() {
    let project = Project::new();
    project.0.write("bad.ptx", read(project.0.path("k.ptx")).replacen("fma.rn", "fmaa.rn", 1));
    project.0.write("other.toml", SETTINGS.replace("polynomial", "another"));
    let elsewhere = format!("{GOAL} --regroom-function another --regroom-strict");

    for arguments in ["--version", "--help", "-arch sm_80 -v k.ptx", "-arch=sm_80 bad.ptx", "--what k.ptx", "no.ptx"] {
        let theirs = project.run("ptxas", arguments);
        let binary = project.take("elf.o");
        for own in ["", "--regroom-config other.toml", &elsewhere] {
            let ours = project.regroom(&format!("ptxas {own} {arguments}"));
            assert_eq!((ours.code, &ours.stdout, &ours.stderr), (theirs.code, &theirs.stdout, &theirs.stderr));
            assert_eq!(project.take("elf.o"), binary, "{own} {arguments}");
        }
    }
    quiet(project.regroom(&format!("ptxas {GOAL} -arch=compute_80 k.ptx")));
    assert!(!Path::new(&project.0.path("cache")).exists());
}

#[test]
fn what_cannot_be_handled_goes_to_ptxas_untouched_unless_strict() {
    let project = Project::new();
    let ptx = read(project.0.path("k.ptx"));
    project.0.write("broken.toml", "version = 1\ngaol = 'auto'");

    for (own, arguments, reason) in [
        ("--regroom-config broken.toml", "-", "broken.toml:2:1"),
        (GOAL, "-g -", "debug build"),
        (GOAL, "--override-directive-values -maxrregcount 128 k.ptx", "--override-directive-values"),
    ] {
        project.finish(&mut project.command("ptxas", &format!("-arch=sm_80 {arguments}")), &ptx).ok();
        // The bytes of a debug build differ from run to run, so the machine code is compared.
        let code = project.run("nvdisasm", "-c elf.o").ok();
        project.take("elf.o");

        let mut command = project.command(REGROOM, &format!("ptxas {own} -arch=sm_80 {arguments}"));
        let lenient = project.finish(&mut command, &ptx).fails(0, &["regroom: warning: ", reason]);
        assert_eq!(lenient.matches("regroom: ").count(), 1, "{lenient}");
        assert!(project.run("nvdisasm", "-c elf.o").ok() == code, "{lenient}");
        project.take("elf.o");

        let strict = project.finish(command.env("REGROOM_STRICT", "1"), &ptx);
        assert!(matches!(strict.code, Some(1..=3)) && strict.stderr.contains(reason), "{strict:?}");
        assert_eq!(project.take("elf.o"), None);
    }

    project.0.write("bad.ptx", ptx.replacen("fma.rn", "fmaa.rn", 1));
    project.regroom(&format!("ptxas {GOAL} -arch=sm_80 bad.ptx")).fails(255, &["\nptxas bad.ptx, line "]);
    project.regroom("ptxas --regroom-max-reg 48 k.ptx").fails(2, &["--regroom-max-regs"]);
}

#[test]
fn a_call_that_assembles_nothing_is_the_compilers_own() {
    let project = Project::new();
    project.0.write("regroom.toml", SETTINGS);
    project.0.write("host.cpp", "int main() {}\n");
    project.0.write("wrong.cu", "#error no\n");
    for (compiler, arguments) in [
        ("nvcc", "--version"),
        ("nvcc", "-M polynomial.cu"),
        ("nvcc", "-c wrong.cu"),
        ("nvcc", "--what"),
        ("clang++-22", "--version"),
        ("clang++-22", "-Werror -c host.cpp"),
        ("clang++-22", "-Werror host.o"),
        ("clang++-22", "-Werror -E -x c++ -"),
        ("clang++-22", "-c missing.cu"),
    ] {
        let theirs = project.finish(&mut project.command(compiler, arguments), "int x;");
        let ours = project.finish(&mut project.command(REGROOM, &format!("wrap {compiler} {arguments}")), "int x;");
        assert_eq!((ours.code, ours.stdout, ours.stderr), (theirs.code, theirs.stdout, theirs.stderr), "{arguments}");
    }

    project.regroom("wrap sh -c 'exit 7'").fails(7, &["warning: `sh` is neither nvcc nor clang"]);
    assert_eq!(project.regroom("wrap --regroom-config none sh -c 'exit 7'").fails(7, &[]), "");
    project.regroom("wrap nvcc --ptxas-prefix=env --regroom-strict").fails(1, &["already has"]);
    project.regroom("wrap --auto nvcc").fails(2, &["--regroom-OPTION"]);
    project.regroom("wrap ./no-nvcc").fails(3, &["cannot run"]);
}
