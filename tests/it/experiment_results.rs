//! These tests pin what a result means: when it is trusted, whose it is, and that those of the first release still open.

use crate::common::*;
use crate::experiment::{CASES, LAUNCHER, MockExperiment, NO_FAULT, runs};

const CUDA: &str = "--runner cuda --ptxas none";

#[test]
fn outputs_without_a_number_are_unchecked_and_those_of_one_value_are_noted_needs_clang() {
    for (fill, status, note) in [
        ("nan", "unchecked", "all of `out` is NaN or infinite"),
        ("-inf", "unchecked", "all of `out` is NaN or infinite"),
        ("1.5", "ok", "all of `out` holds one value"),
    ] {
        let mock = MockExperiment::new();
        let run = mock.run(CUDA, ("MOCK_FILL", fill));
        assert!(run.stdout.contains(note) && mock.row("shared")["status"] == status, "{}", run.stdout);
    }
    assert!(!MockExperiment::new().run(CUDA, NO_FAULT).ok().contains("one value"));
}

#[test]
fn outputs_of_16_bit_floats_are_compared_as_numbers_needs_clang() {
    // The mock writes `f32`s. Its fault turns one 2.5, which is the words 0 and 0x4020, into 10 and 0x4020.
    const OUT: &str = "type = \"f32\", count = 256, output = true }";
    for (name, tight, loose) in [("f16", 5e-7, 7e-7), ("bf16", 9e-40, 1e-39)] {
        for (tolerance, status) in [(tight, "differs"), (loose, "ok")] {
            let mock = MockExperiment::new();
            mock.edit(
                OUT,
                &format!("type = '{name}', count = 512, output = true }}\ntolerance.absolute = {tolerance:e}"),
            );
            let run = mock.run(CUDA, ("MOCK_FAULT", "rounding"));
            assert_eq!(mock.row("shared")["status"], status, "{}", run.stdout);
            assert_eq!(run.stdout.contains("(0x000a), not 0 (0x0000)"), status == "differs");
        }

        // Both halves of this `f32` are NaNs.
        let mock = MockExperiment::new();
        mock.edit(OUT, &format!("type = '{name}', count = 512, output = true }}"));
        assert!(mock.run(CUDA, ("MOCK_FILL", "nan(0x7ffffffffffff)")).stdout.contains("all of `out` is NaN"));
    }
}

#[test]
fn a_fault_of_the_machine_is_not_stored_and_one_of_the_job_is_needs_clang() {
    let mock = MockExperiment::new();
    for code in ["209", "222", "803"] {
        mock.run(CUDA, ("MOCK_LOAD", code)).fails(3, &[&format!("CUDA error {code}")]);
    }
    assert!(mock.run(CUDA, ("MOCK_LOAD", "218")).stderr.contains("; 0 already"));
    assert_eq!(mock.row("untouched")["status"], "abort");
}

#[test]
fn each_gpu_has_results_of_its_own_needs_clang() {
    let mock = MockExperiment::new();
    mock.edit("max_regs = [48]", "max_regs = [48], variants = ['shared']");
    let device = || read_json(format!("{}/results.json", mock.out))["settings"]["device"].clone();
    for (name, ran) in [("A", "ran 2"), ("B", "ran 2"), ("B", "ran 0"), ("A", "ran 0")] {
        assert!(mock.run(CUDA, ("MOCK_NAME", name)).stderr.contains(ran));
        assert_eq!(device(), name);
    }
    assert!(mock.run(CUDA, ("MOCK_NO_GPU", "100")).stderr.contains("ran 0"));

    // The launcher makes the same choice by itself, and two GPUs' times are never compared.
    let mut launcher = command(LAUNCHER, "");
    launcher.arg(mock.job_file("shared", "")).env("LD_LIBRARY_PATH", mock.scratch.path("")).env("MOCK_NAME", "C");
    finish(&mut launcher, b"").ok();
    finish(command(REGROOM, "experiment report").arg(&mock.out), b"").ok();
    assert_eq!(mock.row("shared")["status"], "unfair");
    assert_eq!(device(), "A; C");
}

#[test]
fn l2_is_warm_unless_it_is_to_be_cold_needs_clang() {
    let mock = MockExperiment::new();
    let clears = || read(mock.job_file("untouched", "log.txt")).matches("clears 2000\nlaunches").count();
    assert!(mock.run(CUDA, NO_FAULT).ok().contains("L2 at the first launch: warm") && clears() == 0);
    mock.edit("warm_up = 2", "l2 = 'cold', warm_up = 2");
    assert!(mock.run(CUDA, NO_FAULT).ok().contains("L2 at the first launch: cold") && clears() == 7);
    assert_eq!(mock.row("shared")["l2"], "cold");
}

#[test]
fn local_slots_are_not_free_and_progress_comes_as_lines_needs_clang() {
    let mock = MockExperiment::new();
    let run = mock.run("--runner cuda", NO_FAULT);
    assert!(run.stderr.contains("1 of 1 kernels built\n0 of 5 jobs ended\n1 of 5"), "{}", run.stderr);
    let slots = mock.row("shared")["static_shared"].as_u64().unwrap() / 64;
    assert!(slots > 0 && mock.row("local")["local_bytes"].as_u64() >= Some(slots));
    assert_eq!(mock.row("untouched")["local_bytes"], 0);
}

#[test]
fn a_job_runs_where_files_cannot_be_locked_needs_clang() {
    let mock = MockExperiment::new();
    let source = mock.scratch.write("no_locks.c", "#include <errno.h>\nint flock() { return errno = ENOLCK, -1; }");
    run("cc", &format!("-shared -fPIC {source} -o {source}.so")).ok();
    mock.run(CUDA, ("LD_PRELOAD", &format!("{source}.so"))).ok();
}

/// The first release wrote `released/out` from `released/scale.toml`, on the mock driver and without ptxas.
#[test]
fn a_folder_and_a_manifest_of_the_first_release_open_unchanged_needs_clang() {
    let released = format!("{CASES}/released");
    let mock = MockExperiment::new();
    finish(command("cp", &format!("-r {released}/out")).arg(&mock.out), b"").ok();
    let stored_files = || shell("cat plan.json jobs/*/*.json", &mock.out).ok();
    let before = stored_files();

    let mut launcher = command(LAUNCHER, "");
    finish(launcher.arg(&mock.out).env("LD_LIBRARY_PATH", mock.scratch.path("")), b"").ok();
    finish(command(REGROOM, "experiment report").arg(&mock.out), b"").ok();
    assert_eq!(stored_files(), before);

    let (old, new) =
        (read_json(format!("{released}/out/results.json")), read_json(format!("{}/results.json", mock.out)));
    assert!(["schema", "runner", "settings", "means"].iter().all(|key| old[key] == new[key]));
    assert_eq!(array(&old["runs"]).len(), 2);
    for (old, new) in array(&old["runs"]).iter().zip(array(&new["runs"])) {
        assert!(old.as_object().unwrap().iter().all(|(key, value)| new[key] == *value), "{old} {new}");
    }
    let (old, new) = (read(format!("{released}/out/results.csv")), read(format!("{}/results.csv", mock.out)));
    assert!(old.lines().zip(new.lines()).all(|(old, new)| new.starts_with(old)));

    // Its manifest still describes the same job, which is now written in the current version.
    let mut description = read_json(mock.job_file("untouched", "job.json"));
    description["schema"] = 2.into();
    let mut again = command(REGROOM, &format!("experiment run {released}/scale.toml {CUDA} --out"));
    finish(again.arg(&mock.out).env("LD_LIBRARY_PATH", mock.scratch.path("")), b"").ok();
    assert_eq!(read_json(mock.job_file("untouched", "job.json")), description);
    assert!(runs(&mock.out).iter().all(|run| run["speedup"] == 1.0));
}

#[test]
fn a_result_of_the_first_release_gets_its_machine_and_the_contents_of_its_outputs() {
    let mock = MockExperiment::new();
    finish(command("cp", &format!("-r {CASES}/released/out")).arg(&mock.out), b"").ok();
    let (job, output) = (mock.job_file("untouched", ""), mock.job_file("untouched", "1.out"));

    // Such a result does not say what its output holds, so only the file can show that it is all NaN.
    std::fs::write(&output, f32::NAN.to_le_bytes().repeat(256)).unwrap();
    let mut result = read_json(format!("{job}/result.json"));
    result["outputs"]["1"]["sha256"] = finish(command("sha256sum", "").arg(&output), b"").ok()[..64].into();
    std::fs::write(format!("{job}/result.json"), result.to_string()).unwrap();
    finish(command(REGROOM, "experiment report").arg(&mock.out), b"");
    assert_eq!(mock.row("untouched")["notes"], "all of `out` is NaN or infinite");

    // Nor does it name its machine, but another GPU must not take it for its own.
    let mut launcher = command(LAUNCHER, "");
    finish(launcher.arg(&job).env("LD_LIBRARY_PATH", mock.scratch.path("")).env("MOCK_NAME", "B"), b"").ok();
    assert_eq!(read_json(format!("{job}/result.json"))["machine"], "B");
}

/// `stored/sequence` is the untouched job of `program.toml` with a cold L2, which uses the keys that version 2 added.
#[test]
fn a_stored_job_of_version_2_runs() {
    let mock = MockExperiment::new();
    finish(command("cp", &format!("-r {CASES}/stored/sequence")).arg(&mock.out), b"").ok();
    finish(command(LAUNCHER, "").arg(&mock.out).env("LD_LIBRARY_PATH", mock.scratch.path("")), b"").ok();

    let log = read(format!("{}/log.txt", mock.out));
    let launches: Vec<&str> = log.lines().filter_map(|line| line.strip_prefix("launches ")).collect();
    assert_eq!(launches, ["add with 2 blocks of 128", "mix with 4 blocks of 64", "vote with 8 blocks of 32"]);
    assert!(log.contains("clears 2000"), "{log}");
    // The mock's kernels have added the variable `total` to `out` twice.
    assert_eq!(std::fs::read(format!("{}/1.out", mock.out)).unwrap()[4..8], (1_u32 + 5 + 5).to_le_bytes());
}
