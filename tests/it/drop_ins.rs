//! These tests put regroom in the place of ptxas, by itself and inside nvcc, clang and CMake.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::common::*;

const GOAL: &str = "--regroom-max-regs 48 --regroom-block=128";
pub const SETTINGS: &str = "version = 1\n[[kernel]]\nmatch = 'polynomial'\nblock = 128\nmax_regs = 48\n";

/// A project is a working folder with `k.ptx`, and with its own cache and temporary folder.
pub struct Project(pub Scratch);

impl Project {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        scratch.write("k.ptx", run("llc-22", "-mcpu=sm_80 -mattr=+ptx87 examples/polynomial.ll -o -").ok());
        for name in ["polynomial.cu", "cuda_lite.h"] {
            scratch.write(name, read(Path::new("examples").join(name)));
        }
        std::fs::create_dir(scratch.path("tmp")).unwrap();
        Self(scratch)
    }

    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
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
    pub fn finish(&self, command: &mut Command, stdin: &str) -> Run {
        let mut run = finish(command, stdin.as_bytes());
        assert_eq!(std::fs::read_dir(self.0.path("tmp")).unwrap().count(), 0, "{command:?}");
        run.stderr = Regex::new("Compile time = .*").unwrap().replace_all(&run.stderr, "").into_owned();
        run
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &str) -> Run {
        self.finish(&mut self.command(program, arguments), "")
    }

    #[track_caller]
    pub fn regroom(&self, arguments: &str) -> Run {
        self.run(REGROOM, arguments)
    }

    /// Returns a file's contents if it exists, and removes it.
    pub fn take(&self, name: &str) -> Option<Vec<u8>> {
        let contents = std::fs::read(self.0.path(name)).ok()?;
        std::fs::remove_file(self.0.path(name)).unwrap();
        Some(contents)
    }

    /// Returns the registers and the stack bytes that cuobjdump finds for each build of `kernel` in a binary.
    #[track_caller]
    pub fn usage(&self, binary: &str, kernel: &str) -> Vec<(u32, u32)> {
        let listing = self.run("cuobjdump", &format!("-res-usage {binary}")).ok();
        let pattern = Regex::new(&format!(r"Function {kernel}:\s+REG:(\d+) STACK:(\d+)")).unwrap();
        pattern.captures_iter(&listing).map(|found| (found[1].parse().unwrap(), found[2].parse().unwrap())).collect()
    }

    /// Asserts that `binary` has so many builds of the kernel, each of which meets the goal with next to no local
    /// memory. The cap alone needs hundreds of bytes.
    #[track_caller]
    pub fn meets_goal(&self, binary: &str, builds: usize) {
        let usage = self.usage(binary, "polynomial");
        assert_eq!(usage.len(), builds);
        assert!(usage.iter().all(|&(registers, stack)| registers <= 48 && stack <= 8), "{usage:?}");
    }

    /// Makes a ptxas that runs `before` and then the real one, and returns the option that names it.
    fn ptxas_that(&self, before: &str) -> String {
        let real = nvidia().join("bin/ptxas");
        let script = self.0.script("real-ptxas", &format!("{before}\nexec '{}' \"$@\"", real.display()));
        format!("--regroom-ptxas {script}")
    }
}

/// Asserts that the run succeeded without a word.
#[track_caller]
pub fn quiet(run: Run) {
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""));
}

#[test]
fn where_no_kernel_has_a_goal_it_is_ptxas_needs_ptxas() {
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
fn every_spelling_gives_ptxass_own_answer_on_the_rewritten_ptx_needs_ptxas() {
    let project = Project::new();
    let original = read(project.0.path("k.ptx"));
    quiet(project.regroom(&format!("ptxas {GOAL} -arch=sm_80 k.ptx --regroom-emit-ptx new.ptx")));
    assert_eq!(project.take("elf.o"), None);
    let expected = project.run("ptxas", "-v -arch=sm_80 new.ptx");
    project.meets_goal("elf.o", 1);
    let binary = project.take("elf.o");

    project.0.write("it's a.ptx", original.replace('\n', "\r\n"));
    project.0.write("outer", "-optf inner\r\n\"it's a.ptx\"\r\n");
    project.0.write("inner", "-v\t--gpu-name sm_80");
    project.0.write("regroom.toml", SETTINGS);
    symlink(REGROOM, project.0.path("regroom-ptxas")).unwrap();

    let mut from_string = project.command(REGROOM, "ptxas -v -arch=sm_80 -ias");
    from_string.arg(&original);
    let odd_name = OsStr::from_bytes(b"\xe4 \"k\".ptx");
    std::fs::write(Path::new(&project.0.path("")).join(odd_name), &original).unwrap();
    let mut from_odd_name = project.command(REGROOM, "ptxas -v -arch=sm_80");
    from_odd_name.arg(odd_name);

    for (mut command, output) in [
        (project.command(REGROOM, "ptxas k.ptx --verbose --gpu-name=sm_80 --output-file k.cubin"), "k.cubin"),
        (project.command(project.0.path("regroom-ptxas"), "-arch sm_80 -v -o=k.cubin -"), "k.cubin"),
        (project.command(REGROOM, "ptxas --options-file=outer"), "elf.o"),
        (from_string, "elf.o"),
        (from_odd_name, "elf.o"),
    ] {
        let run = project.finish(&mut command, &original);
        assert_eq!((run.code, &run.stderr), (Some(0), &expected.stderr), "{command:?}");
        assert!(project.take(output) == binary, "{command:?}");
    }

    project.regroom("ptxas -arch=sm_80 k.ptx --regroom-emit-ptx ./k.ptx").fails(2, &["is the input"]);
    assert_eq!(read(project.0.path("k.ptx")), original);
}

#[test]
fn several_inputs_chosen_entries_and_the_default_gpu_needs_ptxas() {
    let project = Project::new();
    // ptxas reads its inputs as one module, in which the numbers of source files would collide.
    let without_lines = |name: &str| {
        let ptx = run("llc-22", &format!("-mcpu=sm_75 -mattr=+ptx87 examples/{name}.ll -o -")).ok();
        Regex::new(r"(?m)^\s*\.(file|loc|section)\b.*").unwrap().replace_all(&ptx, "").into_owned()
    };
    let ptx = without_lines("polynomial");
    project.0.write("a.ptx", &ptx);
    project.0.write("b.ptx", ptx.replace("polynomial", "second"));
    project.0.write("c.ptx", without_lines("saxpy"));

    project.regroom(&format!("ptxas {GOAL} a.ptx b.ptx c.ptx")).fails(0, &["gains no blocks", "[sm_75]"]);
    // The default is sm_75, whose shared memory is too small to spare the kernel a stack.
    assert_eq!(project.usage("elf.o", "polynomial")[0].0, 48);
    assert_eq!(project.usage("elf.o", "second"), project.usage("elf.o", "polynomial"));
    assert_eq!(project.usage("elf.o", "saxpy").len(), 1);

    // The second kernel has no block, so it would fail if it were looked at.
    let second = ptx[ptx.find(".visible .entry").unwrap()..].replace("polynomial", "second");
    project.0.write("both.ptx", format!("{ptx}{}", second.replace("$L__BB0", "$L__BB1")));
    project.0.write("regroom.toml", SETTINGS);
    let strict = "ptxas --regroom-strict --regroom-max-regs 48 -arch=sm_80 both.ptx";
    quiet(project.regroom(&format!("{strict} -e polynomial")));
    project.meets_goal("elf.o", 1);
    assert!(project.regroom(strict).stderr.contains("second"));

    // A block that one kernel's bounds forbid costs only that kernel its goal.
    let bounded = second.replace("$L__BB0", "$L__BB1").replacen(")\n{", ")\n.maxntid 64\n{", 1);
    project.0.write("both.ptx", format!("{ptx}{bounded}"));
    project.regroom(&format!("ptxas {GOAL} -arch=sm_80 both.ptx")).fails(0, &["warning: `second`", "64", "[sm_80]"]);
    project.meets_goal("elf.o", 1);
    assert!(project.usage("elf.o", "second")[0].0 > 48);
}

#[test]
fn candidates_are_measured_with_the_callers_flags_and_only_once_needs_ptxas() {
    let project = Project::new();
    let logging = project.ptxas_that("echo \"$*\" >> runs");
    let build = format!("ptxas {GOAL} {logging} -arch sm_86 -c -O2 -Werror -w --regAllocOptLevel 2 k.ptx -o k.cubin");
    let assembling_runs = || -> Vec<String> {
        let runs = String::from_utf8(project.take("runs").unwrap()).unwrap();
        runs.lines().filter(|run| run.contains("sm_86")).map(str::to_owned).collect()
    };

    quiet(project.regroom(&build));
    project.meets_goal("k.cubin", 1);
    let binary = project.take("k.cubin");
    let runs = assembling_runs();
    let (last, measuring) = runs.split_last().unwrap();
    assert!(last.starts_with("-arch sm_86 -c -O2 -Werror -w --regAllocOptLevel 2 "), "{last}");
    assert!(measuring.len() >= 2);
    assert!(measuring.iter().all(|run| run.contains(" -c -O2 --regAllocOptLevel 2 ")), "{measuring:?}");

    quiet(project.regroom(&build));
    assert_eq!(assembling_runs().len(), 1);
    assert!(project.take("k.cubin") == binary);

    quiet(project.finish(project.command(REGROOM, &build).env("REGROOM_CACHE", "none"), ""));
    assert!(assembling_runs().len() > 2);
    assert!(project.take("k.cubin") == binary);
}

#[test]
fn what_cannot_be_handled_goes_to_ptxas_untouched_unless_strict_needs_ptxas() {
    let project = Project::new();
    let ptx = read(project.0.path("k.ptx"));
    let dynamic = ptx.replace(".visible .entry", ".extern .shared .align 4 .b8 tile[];\n.visible .entry");
    project.0.write("dynamic.ptx", dynamic.replace("\tret;", "\tst.shared.b32 [tile], 1;\n\tret;"));
    project.0.write("broken.toml", "version = 1\ngaol = 'auto'");
    // Only the last run has the caller's -Werror, and only the rewritten PTX is in a file of regroom's.
    let rejecting = project.ptxas_that(
        r#"for word; do case "$*:$word" in *-Werror*:*regroom-*.ptx) echo "ptxas $word; error : No" >&2; exit 255;; esac; done"#,
    );

    for (own, arguments, reason) in [
        ("--regroom-max-regs 48", "k.ptx", "block"),
        (GOAL, "dynamic.ptx", "dynamic"),
        ("--regroom-config broken.toml", "-", "broken.toml:2:1"),
        (GOAL, "-g -", "debug build"),
        (GOAL, "--override-directive-values -maxrregcount 128 k.ptx", "--override-directive-values"),
        (&format!("{GOAL} {rejecting}"), "-Werror k.ptx", "(ptxas k.ptx; error : No)"),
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
fn it_never_takes_itself_for_the_real_ptxas_needs_ptxas() {
    let project = Project::new();
    project.0.write("regroom.toml", SETTINGS);
    quiet(project.regroom("ptxas -arch=sm_80 k.ptx"));
    let binary = project.take("elf.o");

    for folder in ["link", "script"] {
        std::fs::create_dir(project.0.path(folder)).unwrap();
    }
    symlink(REGROOM, project.0.path("link/ptxas")).unwrap();
    project.0.script("script/ptxas", &format!("exec '{REGROOM}' ptxas \"$@\""));
    let impostors = format!("{}:{}", project.0.path("link"), project.0.path("script"));

    let mut command = project.command(project.0.path("script/ptxas"), "-arch=sm_80 k.ptx");
    command.env("PATH", format!("{impostors}:{}", nvidia().join("bin").display()));
    quiet(project.finish(&mut command, ""));
    assert!(project.take("elf.o") == binary);

    let link = project.0.path("link/ptxas");
    project.regroom(&format!("ptxas --regroom-ptxas {link} k.ptx")).fails(3, &["leads back to regroom"]);
}

#[test]
fn nvcc_keeps_its_ptx_needs_ptxas() {
    let project = Project::new();
    project.0.write("flags", "-gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_90a,code=sm_90a");
    let arguments = "--options-file flags --threads 2 -c polynomial.cu -o k.o";
    quiet(project.run("nvcc", arguments));
    assert!(project.usage("k.o", "polynomial").iter().all(|&(registers, _)| registers > 48));
    let ptx = || project.run("cuobjdump", "-ptx k.o").ok();
    let expected = ptx();

    // nvcc hands regroom's options to a shell.
    let settings = OsStr::from_bytes(b"it's \"$HOME\", `\xe4` \\.toml");
    std::fs::write(Path::new(&project.0.path("")).join(settings), SETTINGS).unwrap();
    let mut command = project.command(REGROOM, &format!("wrap nvcc {arguments} --regroom-config"));
    quiet(project.finish(command.arg(settings), ""));
    project.meets_goal("k.o", 2);
    assert!(ptx() == expected);
}

#[test]
fn nvcc_links_relocatable_code_and_keeps_its_files_needs_ptxas() {
    let project = Project::new();
    project.0.write("regroom.toml", SETTINGS);
    quiet(project.regroom("wrap nvcc -arch=sm_80 -rdc=true -keep -c polynomial.cu"));
    assert!(!read(project.0.path("polynomial.ptx")).contains(".maxnreg"));
    quiet(project.regroom("wrap nvcc -arch=sm_80 -dlink polynomial.o -o linked.o"));
    project.meets_goal("linked.o", 1);

    let lto = "wrap nvcc -arch=sm_80 -dlto -dc polynomial.cu --dryrun";
    project.regroom(lto).fails(0, &["regroom: warning: with `-dlto`"]);
    project.regroom(&format!("{lto} --regroom-strict")).fails(1, &["-dlto"]);
}

#[test]
fn a_kernel_that_calls_into_another_object_still_links_needs_ptxas() {
    let project = Project::new();
    project.0.write("regroom.toml", SETTINGS);
    let source = read(project.0.path("polynomial.cu"));
    let caller =
        source.replace("  float c[TERMS];", "  if (batches < 0) big(coefficients, x, y, thread);\n  float c[TERMS];");
    project.0.write("caller.cu", format!("__device__ void big(const float *, const float *, float *, int);\n{caller}"));
    project.0.write("big.cu", source.replace("extern \"C\" __global__ void polynomial", "__device__ void big"));

    // Under a cap, nvlink would refuse the callee's registers.
    let build = "wrap nvcc -arch=sm_80 -rdc=true -cubin";
    project.regroom(&format!("{build} caller.cu")).fails(0, &["`polynomial` is left alone", "another module"]);
    quiet(project.regroom(&format!("{build} big.cu")));
    quiet(project.run("nvlink", "-arch=sm_80 caller.cubin big.cubin -o linked.cubin"));
    assert!(project.usage("linked.cubin", "polynomial")[0].0 > 48);
}

#[test]
fn clang_uses_its_own_ptxas_through_regroom_needs_ptxas() {
    let project = Project::new();
    project.ptxas_that("touch used");
    let cuda = "-nocudainc -nocudalib --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-gpu-arch=sm_90";
    project.0.write("flags", format!("{cuda} -O2 -Werror -Wno-unknown-cuda-version --ptxas-path=./real-ptxas"));

    quiet(project.regroom(&format!("wrap {GOAL} clang++-22 @flags -c -- polynomial.cu")));
    assert!(project.take("used").is_some());
    for cubin in files(project.0.path(""), ".o").iter() {
        project.meets_goal(cubin, 1);
    }
}

#[test]
fn a_call_that_assembles_nothing_is_the_compilers_own_needs_ptxas() {
    let project = Project::new();
    project.0.write("regroom.toml", SETTINGS);
    project.0.write("host.cpp", "int main() {}\n");
    project.0.write("wrong.cu", "#error no\n");
    for (compiler, arguments) in [
        ("nvcc", "--version"),
        ("nvcc", "-M host.cpp"),
        ("nvcc", "-E polynomial.cu"),
        ("nvcc", "-MD -c wrong.cu"),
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

#[test]
fn as_cmakes_compiler_launcher_needs_ptxas() {
    let project = Project::new();
    let example = Path::new("examples/launcher").canonicalize().unwrap();

    let launcher = format!("-DCMAKE_CUDA_COMPILER_LAUNCHER='{REGROOM};wrap'");
    project.run("cmake", &format!("-S '{}' -B build {launcher}", example.display())).ok();
    quiet(project.run("cmake", "--build build -j2"));
    project.meets_goal("build/libpolynomial.a", 1);
}

#[test]
fn advice_names_the_kernel_as_its_source_does_and_an_option_that_the_command_takes_needs_ptxas() {
    let project = Project::new();
    let mangled = |text: String| text.replace("polynomial", "_Z10polynomialPf");
    project.0.write("k.ptx", mangled(read(project.0.path("k.ptx"))));
    project.0.write("k.ll", mangled(read("examples/polynomial.ll")));

    let advice = Regex::new(r"`polynomial`.*: the block size is not known.* give (--[a-z-]+),").unwrap();
    for command in [
        "compile k.ptx -o out --max-regs 48",
        "ptxas -arch sm_80 k.ptx -o out --regroom-max-regs 48",
        "llc -mcpu=sm_80 k.ll -o out --regroom-max-regs 48",
    ] {
        let message = project.regroom(command).stderr;
        let option = &advice.captures(&message).unwrap_or_else(|| panic!("{command}: {message}"))[1];
        let advised = project.regroom(&format!("{command} {option} 128"));
        assert!(!advised.stderr.contains("not known"), "{}", advised.stderr);
        advised.ok();
    }
}
