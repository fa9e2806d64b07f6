//! These tests check that Make, Ninja, CMake and ccache keep a build with `regroom wrap` true to its settings.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::common::*;
use crate::drop_ins::{Project, SETTINGS, quiet};

const NO_GOAL: &str = "version = 1\n";
/// Without a CUDA installation, clang needs to be told what launches a kernel.
const TINY: &str = r#"
#ifndef __NVCC__
struct dim3 { unsigned x, y, z; };
extern "C" int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
#endif
extern "C" __attribute__((global)) void tiny(float *p) { *p = 1; }
"#;
const CLANG: &str = "clang++-22 -nocudainc -nocudalib --cuda-gpu-arch=sm_80 -O2 -Werror -Wno-unknown-cuda-version";

impl Project {
    fn with_tiny_kernel() -> Self {
        let project = Self::new();
        project.0.write("tiny.cu", TINY);
        project
    }

    fn folder(&self, name: &str) {
        fs::create_dir_all(self.0.path(name)).unwrap();
    }

    fn has(&self, name: &str) -> bool {
        Path::new(&self.0.path(name)).exists()
    }

    fn date(&self, name: &str, time: SystemTime) {
        File::open(self.0.path(name)).unwrap().set_modified(time).unwrap();
    }

    /// Asks Make whether `target` is out of date by the rules of `depfile`. Any complaint of Make's fails the test.
    #[track_caller]
    fn is_stale(&self, target: &str, depfile: &str) -> bool {
        self.0.write("Ask", format!("include {depfile}\n{target}:\n\ttrue\n"));
        let run = self.run("make", &format!("-q -f Ask {target}"));
        assert_eq!(run.stderr, "");
        run.code == Some(1)
    }

    /// Asserts that by `depfile`, `target` is out of date just when `settings` is newer or gone.
    #[track_caller]
    fn follows(&self, settings: &str, target: &str, depfile: &str) {
        assert!(!self.is_stale(target, depfile));
        let contents = self.take(settings).unwrap();
        assert!(self.is_stale(target, depfile));
        self.0.write(settings, contents);
        self.date(settings, SystemTime::now());
        assert!(self.is_stale(target, depfile));
        self.date(settings, SystemTime::UNIX_EPOCH + Duration::from_secs(1));
        assert!(!self.is_stale(target, depfile));
    }

    /// Runs `line` with a ccache of the project's own. Returns whether that was a hit, and what was printed.
    #[track_caller]
    fn cached(&self, line: &str) -> (bool, String) {
        let with_cache = |program: &str, arguments: &str| {
            let mut command = self.command(program, arguments);
            let run = self.finish(command.env("CCACHE_DIR", self.0.path("ccache")), "");
            assert_eq!(run.code, Some(0), "{run:?}");
            run
        };
        with_cache("ccache", "--zero-stats");
        let printed = with_cache("env", line).stderr;
        (with_cache("ccache", "--print-stats").stdout.contains("_cache_hit\t1"), printed)
    }

    fn registers(&self, binary: &str) -> u32 {
        self.usage(binary, "polynomial")[0].0
    }
}

#[test]
fn every_kind_of_dependency_file_names_the_settings_needs_ptxas() {
    let project = Project::with_tiny_kernel();
    project.0.write("regroom.toml", NO_GOAL);
    project.0.write("inner", "-MF \"in a.d\" -DTEXT=\\\"a\\\"");
    project.0.write("outer", "-MD -optf inner");
    project.0.write("flags", "-MMD -MF flags.d");
    project.0.write("other.cu", TINY);
    project.0.write("host.cpp", "int x;\n");

    let long = "--generate-dependencies-with-compile --dependency-output=long.d --dependency-target-name tiny.o";
    for (call, depfile) in [
        ("nvcc -MMD -MP -c tiny.cu".to_owned(), "tiny.d"),
        (format!("nvcc {long} -c tiny.cu -o tiny.o"), "long.d"),
        ("nvcc --options-file outer -c tiny.cu".to_owned(), r"in\ a.d"),
        ("nvcc -M -MF only.d tiny.cu".to_owned(), "only.d"),
        (format!("{CLANG} -MD -c tiny.cu"), "tiny.d"),
        (format!("{CLANG} @flags -c -- tiny.cu"), "flags.d"),
        (format!("{CLANG} -Wp,-MD,wp.d -c tiny.cu"), "wp.d"),
        (format!("{CLANG} -MD -c other.cu tiny.cu"), "tiny.d"),
    ] {
        quiet(project.regroom(&format!("wrap {call}")));
        project.follows("regroom.toml", "tiny.o", depfile);
        let depfile = depfile.replace('\\', "");
        assert!(project.take(&depfile).is_some() && !project.has(&format!("{depfile}.regroom")));
    }

    for (compiler, for_host) in [("nvcc", "nvcc"), (CLANG, "clang++-22")] {
        let theirs = project.run("env", &format!("{compiler} -M tiny.cu")).ok();
        let ours = project.regroom(&format!("wrap {compiler} -M tiny.cu")).ok();
        assert!(ours.starts_with(theirs.trim_end()));
        project.0.write("printed.d", ours);
        project.follows("regroom.toml", "tiny.o", "printed.d");

        quiet(project.regroom(&format!("wrap {for_host} -MD -c host.cpp")));
        assert!(!read(project.0.path("host.d")).contains("regroom"));
    }
}

#[test]
fn settings_with_an_odd_path_or_a_mistake_are_a_dependency_too_needs_ptxas() {
    let project = Project::with_tiny_kernel();
    let settings = "a b#c$d.toml";
    project.0.write(settings, "mistake");
    let compile = format!("wrap {CLANG} -MD -c tiny.cu --regroom-config");
    project.regroom(&format!("{compile} '{settings}'")).fails(0, &["it runs without regroom"]);
    project.follows(settings, "tiny.o", "tiny.d");

    // Make has no spelling for these.
    project.0.write("a;b=c.toml", NO_GOAL);
    project.regroom(&format!("{compile} 'a;b=c.toml'")).fails(0, &["compiled in every build"]);
    assert!(project.is_stale("tiny.o", "tiny.d"));
    project.folder("os=linux/build");
    project.0.write("os=linux/regroom.toml", NO_GOAL);
    let mut in_build = project.command(REGROOM, &format!("wrap {CLANG} -MD -c ../../tiny.cu"));
    quiet(project.finish(in_build.current_dir(project.0.path("os=linux/build")), ""));
    assert!(read(project.0.path("os=linux/build/tiny.d")).ends_with("\n../regroom.toml:\n"));
}

#[test]
fn a_killed_build_leaves_no_object_that_looks_up_to_date_needs_ptxas() {
    let project = Project::with_tiny_kernel();
    project.0.write("regroom.toml", NO_GOAL);
    let real = nvidia().join("bin/nvcc");
    let body = "[ \"$1\" = --dryrun ] && exit\ntouch compiled\nexec sleep 60";
    project.0.script("nvcc-slow", &format!("'{}' \"$@\"\n{body}", real.display()));

    for signal in [Signal::KILL, Signal::TERM] {
        let mut command = project.command(REGROOM, "wrap ./nvcc-slow -MD -MF tiny.d -c tiny.cu");
        let mut child = command.process_group(0).spawn().unwrap();
        eventually("the object is written", || project.has("compiled"));
        if signal == Signal::KILL {
            kill_process_group(Pid::from_child(&child), signal).unwrap();
        } else {
            // regroom ends only once it has passed the signal on, and the compiler has ended.
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        project.take("compiled");
        assert!(project.has("tiny.o") && project.is_stale("tiny.o", "tiny.d"));
    }

    quiet(project.regroom("wrap nvcc -MD -MF tiny.d -c tiny.cu"));
    project.follows("regroom.toml", "tiny.o", "tiny.d");
}

fn cmake_follows_the_settings(generator: &str) {
    let project = Project::new();
    project.folder("my src");
    project.0.write("my src/tiny.cu", TINY);
    project.0.write("my src/regroom.toml", NO_GOAL);
    project.0.write(
        "my src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(tiny LANGUAGES CUDA)\nadd_library(tiny STATIC tiny.cu)\n",
    );

    // From the environment, the launcher is used for CMake's own checks too.
    let mut configure = project.command("cmake", &format!("-G '{generator}' -S 'my src' -B build"));
    configure.env("CMAKE_CUDA_COMPILER_LAUNCHER", format!("{REGROOM};wrap;--regroom-strict")).env("CUDAARCHS", "80");
    let configured = project.finish(&mut configure, "");
    assert!(configured.stdout.contains("ABI info - done"), "{configured:?}");
    quiet(configured);

    let compiles = |settings: &str| {
        let mut build = project.command("cmake", "--build build");
        let run = project.finish(build.env("REGROOM_CONFIG", settings), "");
        assert_eq!(run.code, Some(0), "{run:?}");
        run.stdout.contains("Building CUDA object")
    };
    assert_eq!([compiles(""), compiles("")], [true, false]);
    project.0.write("my src/regroom.toml", SETTINGS);
    assert_eq!([compiles(""), compiles("")], [true, false]);
    project.take("my src/regroom.toml");
    assert_eq!([compiles("none"), compiles("none")], [true, false]);
}

#[test]
fn cmakes_makefiles_follow_the_settings_needs_ptxas() {
    cmake_follows_the_settings("Unix Makefiles");
}

#[test]
fn ninja_follows_the_settings_needs_ptxas() {
    cmake_follows_the_settings("Ninja");
}

#[test]
fn ccache_hits_and_is_never_stale_needs_ptxas() {
    let project = Project::new();
    project.folder("links");
    symlink(which::which("ccache").unwrap(), project.0.path("links/nvcc")).unwrap();
    let nvcc = "-arch=sm_80 -MD -MF k.d -c polynomial.cu -o k.o";

    for call in
        [format!("ccache nvcc {nvcc}"), format!("ccache {CLANG} --cuda-device-only -MD -c polynomial.cu -o k.o")]
    {
        let call = format!("{REGROOM} wrap {call}");
        for (cap, is_hit) in [(48, false), (56, false), (48, true)] {
            project.0.write("regroom.toml", SETTINGS.replace("48", &cap.to_string()));
            project.take("k.d");
            assert_eq!(project.cached(&call), (is_hit, String::new()), "{call}");
            assert!((cap - 7..=cap).contains(&project.registers("k.o")));
        }
        project.follows("regroom.toml", "k.o", "k.d");
    }

    let through_link = format!("{REGROOM} wrap links/nvcc {nvcc}");
    assert!(project.cached(&through_link).0);
    let (is_hit, printed) = project.cached(&format!("REGROOM_VERBOSE=1 {through_link}"));
    assert!(!is_hit && printed.contains("polynomial"), "{printed}");
}

#[test]
fn settings_that_change_during_a_compilation_are_not_cached_needs_ptxas() {
    let project = Project::with_tiny_kernel();
    project.0.write("regroom.toml", SETTINGS);
    project.0.script("editor", "echo '# edited' >>regroom.toml\nexec \"$@\"");
    let mut command = project.command(REGROOM, "wrap ccache nvcc -c tiny.cu");
    command.env("CCACHE_DIR", project.0.path("ccache")).env("CCACHE_PREFIX", project.0.path("editor"));
    project.finish(&mut command, "").fails(2, &["the settings changed"]);
    assert!(!project.has("tiny.o"));
}

#[test]
fn a_ccache_in_front_of_regroom_stores_nothing_stale_needs_ptxas() {
    let project = Project::new();
    let call = format!("ccache {REGROOM} wrap nvcc -arch=sm_80 -MD -c polynomial.cu -o k.o");
    for (settings, meets_goal) in [(NO_GOAL, false), (SETTINGS, true)] {
        project.0.write("regroom.toml", settings);
        assert_eq!(project.cached(&call), (false, String::new()));
        assert_eq!(project.registers("k.o") <= 48, meets_goal);
    }

    // In this mode, ccache gives regroom no chance to decline.
    let (_, printed) = project.cached(&format!("CCACHE_DEPEND=1 {call}"));
    assert!(printed.contains("write `regroom wrap ccache` instead"), "{printed}");
}

#[test]
fn nvcc_runs_without_sccache_where_there_are_goals_needs_ptxas() {
    let project = Project::new();
    project.0.script("sccache", "touch used\nexec \"$@\"");
    let call = "wrap ./sccache nvcc -arch=sm_80 -cubin polynomial.cu";
    project.0.write("regroom.toml", SETTINGS);
    project.regroom(call).fails(0, &["note: sccache cannot"]);
    quiet(project.regroom(call));
    project.meets_goal("polynomial.cubin", 1);
    assert!(!project.has("used"));
    quiet(project.regroom(&format!("wrap ./sccache {CLANG} --cuda-device-only -c polynomial.cu")));
    assert!(project.take("used").is_some());

    project.0.write("regroom.toml", NO_GOAL);
    quiet(project.regroom(call));
    assert!(project.has("used"));
}

#[test]
fn a_goal_for_a_gpu_with_ptx_alone_is_reported_needs_ptxas() {
    let project = Project::with_tiny_kernel();
    let compile = |entry: &str, arguments: &str| {
        project.0.write("regroom.toml", format!("version = 1\n[[kernel]]\nblock = 128\nmax_regs = 48\n{entry}"));
        project.regroom(&format!("wrap nvcc tiny.cu {arguments}"))
    };
    let mixed = "-fatbin -gencode arch=compute_80,code=compute_80 -gencode arch=compute_86,code=sm_86";

    compile("match = 'tiny'", mixed)
        .fails(0, &["warning: for sm_80, this build has only the PTX of `tiny`", "80-real"]);
    compile("match = 'tiny'\ngpu = 'sm_90'", mixed).fails(0, &["for sm_90,", "code=sm_90"]);
    quiet(compile("match = 'tiny'\ngpu = ['sm_75', 'sm_86', 'sm_89']", mixed));
    quiet(compile("match = 'another'", mixed));
    quiet(compile("match = 'tiny'\ngpu = ['sm_80', 'sm_90']", "-fatbin -arch=sm_80"));
    quiet(compile("match = 'tiny'", "-fatbin -arch=sm_90a"));

    compile("match = 'tiny'", "-c -arch=compute_80 --regroom-strict").fails(1, &["only the PTX"]);
    assert!(!project.has("tiny.o"));
    compile("match = 'tiny'", "-lib -arch=compute_80 -o tiny.a").fails(0, &["only the PTX"]);
}

#[test]
fn settings_are_found_from_the_source_or_else_missed_aloud_needs_ptxas() {
    let project = Project::new();
    project.folder("src/kernels");
    project.0.write("src/kernels/k.cu", "#include \"../../polynomial.cu\"\n");
    let compile = "wrap nvcc -arch=sm_80 -cubin src/kernels/k.cu";

    project.regroom(compile).fails(0, &["warning: there is no regroom.toml", "REGROOM_CONFIG"]);
    project.regroom(&format!("{compile} --regroom-strict")).fails(1, &["there is no regroom.toml"]);
    for own in ["--regroom-config none", "--regroom-overlay"] {
        quiet(project.regroom(&format!("{compile} --regroom-strict {own}")));
    }

    project.0.write("src/regroom.toml", SETTINGS);
    quiet(project.regroom(compile));
    project.meets_goal("k.cubin", 1);
    quiet(project.regroom(&format!("wrap {CLANG} --cuda-device-only -c src/kernels/k.cu -o k.o")));
    project.meets_goal("k.o", 1);
}
