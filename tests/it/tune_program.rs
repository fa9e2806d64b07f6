//! These tests have `regroom tune` drive real builds. A script stands in for the program and its GPU.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use regex::Regex;
use serde_json::{Value, json};

use crate::common::*;

const SETTINGS: &str =
    "# The project's own words.\nversion = 1\n\n[[kernel]]\nmatch = '*'\nbudget = { registers = 64 }\n";
const RUN: &str = "--run 'python3 program.py build/libkernels.a $REGROOM_PROFILE' --profiler none";

struct Project(Scratch);

impl Project {
    fn new() -> Self {
        let scratch = Scratch::new();
        for name in ["CMakeLists.txt", "hot.cu", "cold.cu", "program.py"] {
            scratch.write(name, read(Path::new("tests/cases/tuning").join(name)));
        }
        Self(scratch)
    }

    /// A shell starts background jobs, as a test may be one, with SIGINT ignored.
    fn command(&self, line: &str) -> Command {
        let mut command = command("env", &format!("--default-signal=INT {line}"));
        command.current_dir(self.0.path("")).env("REGROOM_CACHE", self.0.path("cache")).env_remove("REGROOM_CONFIG");
        command
    }

    fn run(&self, line: &str) -> Run {
        finish(&mut self.command(line), b"")
    }

    fn has(&self, name: &str) -> bool {
        Path::new(&self.0.path(name)).exists()
    }

    /// Returns each kernel's registers and shared bytes in each run so far.
    fn runs(&self) -> Vec<Value> {
        read(self.0.path("runs.log")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Returns the same for the binary as it is now.
    fn built(&self) -> Value {
        self.run("python3 program.py build/libkernels.a /dev/null");
        self.runs().pop().unwrap()
    }

    /// Starts tuning, and sends it a signal while a trial runs, after so many more runs.
    fn stop(&self, tune: &str, runs: usize, signal: i32) {
        self.0.write("stop-after", (self.runs().len() + runs).to_string());
        let mut child = self.command(tune).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while std::fs::remove_file(self.0.path("stopped")).is_err() {
            assert_eq!(child.try_wait().unwrap(), None, "tune ended before it was stopped");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        run("sh", &format!("-c 'kill -{signal} {}'", child.id())).ok();
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
    }
}

#[test]
fn a_cmake_project_is_tuned_through_noise_drift_a_failure_and_two_interruptions_needs_ptxas() {
    let project = Project::new();
    let settings = project.0.write("regroom.toml", SETTINGS);
    project.run(&format!("cmake -B build -DCMAKE_CUDA_COMPILER_LAUNCHER='{REGROOM};wrap'")).ok();
    project.run("cmake --build build").ok();
    let untouched = project.built();
    let tune = format!("{REGROOM} tune --build 'cmake --build build' {RUN} --runs 2");

    // Nothing can be done on SIGKILL, so it is the user's next build that must undo the trial.
    project.stop(&tune, 0, libc::SIGKILL);
    assert_ne!(project.built(), untouched);
    project.run("cmake --build build").ok();
    assert_eq!(project.built(), untouched);

    project.stop(&tune, 8, libc::SIGINT);
    assert_eq!((project.built(), read(&settings)), (untouched.clone(), SETTINGS.into()));

    let earlier_runs = project.runs().len();
    let finished = project.run(&tune);
    let (log, report) = (finished.stderr.clone(), finished.ok());
    println!("{log}{report}");
    assert!(log.contains("going on from an earlier run, which has timed 1 of the builds"));
    assert!(!log.contains("round 1 of") && log.contains("round 2 of 8") && log.contains("round 8 of 8"));

    // Two builds that have candidates never follow each other.
    let mut builds = project.runs().split_off(earlier_runs);
    builds.dedup();
    assert!(builds.windows(2).all(|pair| pair.contains(&untouched)));

    let speedup =
        |name: &str| -> f64 { between(&report, name, "\n").split_whitespace().nth_back(1).unwrap().parse().unwrap() };
    for (name, planted) in [("gains", 400.0 / 320.0), ("fragile", 300.0 / 270.0), ("all kernels", 1001.0 / 891.0)] {
        assert!((speedup(name) - planted).abs() < 0.02, "{name}");
    }
    assert!(report.contains("fragile: dropped `40 registers, cap`, because the program ended with exit status: 7"));
    assert_eq!(report.matches("dropped").count(), 1);
    assert!(report.contains("level: no clear gain") && report.contains("exit status was the only check"));
    assert!(between(&report, "ampere_sgemm", "\n").contains("made no machine code of it through regroom"));

    // The entries are for the code that the sm_86 ran, and they bound nothing.
    let text = read(&settings);
    assert!(text.starts_with(SETTINGS), "{text}");
    let entries = serde_json::to_value(&text.parse::<toml::Table>().unwrap()["kernel"]).unwrap();
    let fragile =
        json!({"match": "fragile", "gpu": "sm_80", "usual_block": [32, 4, 1], "max_regs": 48, "build": "cap"});
    assert_eq!((array(&entries).len(), &entries[2], &entries[1]["match"]), (3, &fragile, &json!("gains<44>")));

    let tuned = project.built();
    assert!(tuned["gains"][0] == 40 && tuned["gains"][1] != 0 && tuned["fragile"] == json!([48, 0]));
    assert_eq!(tuned["level"], untouched["level"]);
    assert!(!project.run("cmake --build build").ok().contains("Building") && !project.has(".regroom-tune"));
    project.run(&format!("{REGROOM} analyze build/libkernels.a --require-applied")).ok();
}

/// This build reads no dependency file. It has `regroom ptxas` assemble PTX whenever the settings are newer.
fn with_makefile() -> Project {
    let project = Project::new();
    project.run("nvcc -arch=sm_80 -ptx hot.cu").ok();
    let cold = ".entry _Z5clearPf() { ret; }";
    project.0.write("hot.ptx", read(project.0.path("hot.ptx")) + cold);
    let rule = format!("mkdir -p build; {REGROOM} ptxas -arch=sm_80 hot.ptx -o $@");
    project.0.write("Makefile", format!("build/libkernels.a: hot.ptx regroom.toml\n\t{rule}\n"));
    project
}

#[test]
fn under_nsys_a_kernel_that_is_passed_dynamic_bytes_gets_no_slab_and_a_losing_goal_goes_needs_ptxas() {
    let project = with_makefile();
    let settings =
        project.0.write("regroom.toml", "version = 1\n[[kernel]]\nmatch = 'level'\nusual_block = 128\nmax_regs = 48\n");
    let program = read(project.0.path("program.py"));
    project.0.write("program.py", program.replace("built[kernel][1]}", "built[kernel][1] + 64 * (kernel != 'level')}"));
    // regroom tells a profile by its content, so this nsys may export a trace.
    std::fs::create_dir(project.0.path("bin")).unwrap();
    let nsys =
        r#"while [ "$1" != sh ]; do case $1 in --output=*) export TRACE="${1#*=}.sqlite";; esac; shift; done; "$@""#;
    project.0.script("bin/nsys", nsys);

    let run = "--run 'python3 program.py build/libkernels.a $TRACE' --runs 1";
    project.run(&format!("sh -c 'PATH=$PWD/bin:$PATH; exec \"$@\"' sh {REGROOM} tune --build make {run}")).ok();
    assert!(project.runs().iter().all(|run| run["gains"][1] == 0 && run["fragile"][1] == 0));
    assert!(project.runs().iter().skip(1).any(|run| run["level"][1] != 0));

    let entries = serde_json::to_value(&read(settings).parse::<toml::Table>().unwrap()["kernel"]).unwrap();
    assert_eq!((&entries[0]["match"], &entries[0]["build"]), (&json!("fragile"), &json!("cap")));
    assert_eq!(entries[1], json!({"match": "level", "gpu": "sm_80", "usual_block": 128, "goal": "none"}));
    assert_eq!(entries[2], json!({"match": "level", "usual_block": 128, "max_regs": 48}));
    assert_eq!(project.built()["level"][1], 0);
}

#[test]
fn what_cannot_be_tuned_gets_its_cause_needs_ptxas() {
    let project = with_makefile();
    let settings = project.0.write("regroom.toml", "version = 1\n[[kernel]]\nmatch = 'level'\nblock = 64\n");
    let before = read(&settings);
    let tune = |arguments: &str| project.run(&format!("{REGROOM} tune {arguments}"));

    tune(&format!("--build 'echo no rule; exit 2' {RUN}")).fails(3, &["the build ended with", "no rule"]);
    tune("--build make --run 'exit 5' --profiler none").fails(3, &["before any change", "status: 5"]);
    tune("--build make --run true --profiler none").fails(3, &["wrote no profile", "$REGROOM_PROFILE"]);
    tune(&format!("--build true {RUN}")).fails(2, &["made no machine code through regroom", "regroom;wrap"]);
    tune(&format!("--build make {RUN}")).fails(2, &["regroom.toml:2", "128 threads", "`block`"]);
    project.0.write("other.toml", "version = 1");
    tune(&format!("--build 'REGROOM_CONFIG=other.toml make' {RUN}")).fails(2, &["the build reads", "give -o"]);
    tune("--build make").fails(2, &["--run"]);
    tune("kernels.toml --build make --run true").fails(2, &["cannot be used with"]);
    assert_eq!(read(&settings), before);

    project.0.write("regroom.toml", "version = 1");
    let makefile = read(project.0.path("Makefile"));
    project.0.write("Makefile", makefile.replace("-arch", "--regroom-auto -arch"));
    assert!(tune(&format!("--build make {RUN}")).ok().contains("move it into regroom.toml"));

    // Another file has a small kernel under each of the same symbols.
    let small = Regex::new(r"(?s)(\.entry \w+)\(.*?\n\}").unwrap();
    project.0.write("small.ptx", &*small.replace_all(&read(project.0.path("hot.ptx")), "$1() { ret; }"));
    project.0.write("Makefile", format!("{makefile}\t{REGROOM} ptxas -arch=sm_80 small.ptx -o small.cubin\n"));
    assert_eq!(tune(&format!("--build make {RUN}")).ok().matches("different kernels of this name").count(), 3);
}

#[test]
fn a_run_that_builds_first_times_the_candidates_and_winners_that_then_fail_are_not_kept_needs_ptxas() {
    let project = with_makefile();
    let settings = project.0.write("regroom.toml", "version = 1\n");
    let program = read(project.0.path("program.py"));
    // Only `fragile` is hot, and its dynamic bytes leave it three candidates.
    let program = program.replace("in launches:", "in launches[1:2]:").replace("built[kernel][1]}", "64}");
    project.0.write("program.py", program);
    let run = "make && python3 program.py build/libkernels.a $REGROOM_PROFILE.json && ! grep -q cap regroom.toml";

    let run = project.run(&format!("{REGROOM} tune --build make --run '{run}' --profiler none --runs 1"));
    assert!(run.code == Some(3) && run.stderr.contains("the winners are not kept"), "{run:?}");
    assert!(between(&run.stdout, "fragile", "\n").contains("48 registers, cap"), "{run:?}");
    assert_eq!((read(settings), &project.built()), ("version = 1\n".into(), &project.runs()[0]));
}
