//! These tests run `regroom tune` against the mock of the GPU driver.

use crate::common::*;
use crate::experiment::{MockExperiment, runs};

/// Only the builds with this text in their PTX are fast.
const FAST_WITH_A_SLAB: (&str, &str) = ("MOCK_SLOW", "regroom_slab");

fn tune(mock: &MockExperiment, variables: &[(&str, &str)], flags: &str) -> Run {
    let (manifest, settings) = (mock.scratch.path("scale.toml"), mock.scratch.path("regroom.toml"));
    let mut command = command(REGROOM, &format!("tune {manifest} -o {settings} {flags}"));
    command.args(["--out", &mock.out]).env("LD_LIBRARY_PATH", mock.scratch.path("")).env_remove("GPGPUSIM_ROOT");
    finish(command.envs(variables.iter().copied()), b"")
}

fn entries(mock: &MockExperiment) -> Vec<toml::Value> {
    let settings: toml::Table = read(mock.scratch.path("regroom.toml")).parse().unwrap();
    settings["kernel"].as_array().unwrap().clone()
}

#[test]
fn a_later_build_repeats_the_fastest_candidate_exactly_needs_ptxas() {
    let mock = MockExperiment::new();
    assert!(tune(&mock, &[FAST_WITH_A_SLAB], "--runner cuda").ok().contains("at 2.000 times the speed"));
    let job = |row: &serde_json::Value| format!("{}/jobs/{}/kernel.ptx", mock.out, row["job"].as_str().unwrap());
    let rows = runs(&mock.out);
    let measured = read(job(rows.iter().find(|row| row["speedup"] == 2.0).unwrap()));

    let ir = cuda_to_ir("tests/cases/experiment/scale.cu", "-O3");
    for flags in ["", "--ptxas none", "--slab dynamic"] {
        let built = Built::new(&ir, &format!("--config {} {flags}", mock.scratch.path("regroom.toml")));
        assert_eq!(between(&built.ptx, ".entry", "\n}"), between(&measured, ".entry", "\n}"), "{flags}");
    }
}

#[test]
fn a_gain_within_the_noise_or_with_wrong_outputs_is_not_kept_needs_ptxas() {
    // Without a variable, the mock's times have a wide spread and are the same for all builds.
    for (variables, code) in [(&[][..], 0), (&[FAST_WITH_A_SLAB, ("MOCK_FAULT", "rounding")][..], 1)] {
        let mock = MockExperiment::new();
        let run = tune(&mock, variables, "--runner cuda");
        assert!(run.code == Some(code) && run.stdout.contains("left alone"), "{run:?}");
        assert_eq!(entries(&mock)[0]["goal"].as_str(), Some("none"));
    }
}

#[test]
fn drift_makes_no_winner_and_hides_no_gain_needs_ptxas() {
    let drifting = |variables: &[(&str, &str)]| {
        let mock = MockExperiment::new();
        let clock = mock.scratch.path("clock");
        let printed = tune(&mock, &[variables, &[("MOCK_DRIFT", &clock)]].concat(), "--runner cuda").ok();
        (printed, runs(&mock.out))
    };
    let figure = |row: &serde_json::Value, key: &str| row[key].as_f64().unwrap();

    // In whichever order the jobs run, one of the two drifts puts a candidate's own time well ahead.
    let mut looks_faster = false;
    for (printed, rows) in [drifting(&[]), drifting(&[("MOCK_HEATS", "1")])] {
        assert!(printed.contains("left alone"), "{printed}");
        for row in &rows[1..] {
            looks_faster |= figure(&rows[0], "median_us") > 1.03 * figure(row, "median_us");
            assert!((figure(row, "speedup") - 1.0).abs() < 0.001, "{row}");
        }
    }
    assert!(looks_faster);

    let (printed, _) = drifting(&[FAST_WITH_A_SLAB]);
    assert!(printed.contains("at 1.100 times the speed"), "{printed}");

    // Here every speed-up is the same, and only the untouched times disagree with each other.
    let (printed, rows) = drifting(&[FAST_WITH_A_SLAB, ("MOCK_JITTER", "1")]);
    let fastest = rows.iter().find(|row| row["variant"] == "shared").unwrap();
    assert!(figure(fastest, "speedup") > 1.3 && figure(fastest, "noise") > 0.35, "{fastest}");
    assert!(printed.contains("left alone"), "{printed}");
}

#[test]
fn the_users_own_settings_are_kept_and_a_second_run_changes_nothing_needs_ptxas() {
    let mock = MockExperiment::new();
    let own =
        "# Ours.\nversion = 1\ngoal = 'auto'\n\n# All the rest.\n[[kernel]]\nmatch = '*'\nbudget = { spills = 0 }\n";
    let path = mock.scratch.write("regroom.toml", own);
    tune(&mock, &[FAST_WITH_A_SLAB], "--runner cuda").ok();
    let first = read(&path);
    assert!(own.split("\n\n").all(|part| first.contains(part)), "{first}");
    // The budget stays in front, where it goes on holding for the tuned kernel.
    let [budget, tuned] = &entries(&mock)[..] else { panic!("{first}") };
    assert!(tuned["build"].is_str() && budget["match"].as_str() == Some("*"));

    assert!(tune(&mock, &[FAST_WITH_A_SLAB], "--runner cuda").stderr.contains("ran 0 jobs"));
    assert_eq!(read(&path), first);
}

#[test]
fn the_users_limits_and_comments_stay_in_either_form_and_the_build_is_made_for_them_needs_ptxas() {
    const SYMBOL: &str = "_Z5scale6SourcePfi";
    let keys = "block = 512, # most threads\n dynamic_shared = '1KiB', overlay = false,\n # the reason\n goal = 'auto'";
    let as_table = |name: &str| {
        format!("[[kernel]]\nmatch = '{name}'\n{} # beside\n", keys.replace(", #", " #").replace(',', "\n"))
    };
    let inline = |name: &str| format!("kernel = [ # list\n  {{ match = '{name}', {keys} }}, # after\n]\n");
    let mock = MockExperiment::new();
    for own in [as_table(SYMBOL), as_table("scale"), inline(SYMBOL), inline("sc*")] {
        let path = mock.scratch.write("regroom.toml", format!("version = 1\n{own}"));
        tune(&mock, &[FAST_WITH_A_SLAB], "--runner cuda").ok();
        let written = read(&path);
        for comment in own.lines().filter_map(|line| line.split_once('#')) {
            assert!(written.contains(&format!("#{}\n", comment.1)), "{written}");
        }
        assert_eq!(entries(&mock).len(), if own.contains(SYMBOL) { 1 } else { 2 }, "{written}");
        let tuned = &entries(&mock)[0];
        assert!(tuned["build"].is_str() && tuned.get("goal").is_none(), "{written}");
        assert_eq!((tuned["block"].as_integer(), tuned["dynamic_shared"].as_str()), (Some(512), Some("1KiB")));
        assert_eq!(tuned["overlay"].as_bool(), Some(false));
    }

    let fastest = runs(&mock.out).into_iter().find(|row| row["speedup"] == 2.0).unwrap();
    let measured = read(format!("{}/jobs/{}/kernel.ptx", mock.out, fastest["job"].as_str().unwrap()));
    assert!(measured.contains(".maxntid 512"));
}

#[test]
fn in_a_subfolder_the_settings_above_go_on_holding_needs_ptxas() {
    let mock = MockExperiment::new();
    let own = "version = 1\n[[kernel]]\nmatch = 'other'\nbudget = { spills = 0 }\n";
    let above = mock.scratch.write("regroom.toml", own);
    std::fs::create_dir(mock.scratch.path("sub")).unwrap();
    let below = mock.scratch.path("sub/regroom.toml");
    for (flag, written) in [("", &above), ("-o regroom.toml", &below)] {
        mock.scratch.write("regroom.toml", own);
        let mut command = command(REGROOM, &format!("tune ../scale.toml --runner cuda {flag}"));
        command.current_dir(mock.scratch.path("sub")).env_remove("REGROOM_CONFIG");
        finish(command.env("LD_LIBRARY_PATH", mock.scratch.path("")), b"").ok();
        assert!(read(written).contains("'other'\nbudget = { spills = 0 }") && read(written).contains("5scale"));
        assert_eq!(std::fs::exists(&below).unwrap(), written == &below);
    }
    assert_eq!(read(above), own);
}

#[test]
fn what_cannot_end_in_a_choice_is_refused_before_anything_runs_needs_ptxas() {
    let mock = MockExperiment::new();
    tune(&mock, &[], "--runner static").fails(3, &["needs a GPU"]);
    tune(&mock, &[], "--runner cuda --ptxas none").fails(3, &["needs ptxas"]);
    mock.scratch.write("regroom.toml", "version = 1\n[[kernel]]\nmatch = '*'\nblock = 1");
    tune(&mock, &[], "--runner cuda").fails(2, &["regroom.toml:2", "`block`"]);
    mock.scratch.write("regroom.toml", b"version = 1 # caf\xe9");
    tune(&mock, &[], "--runner cuda").fails(2, &["UTF-8"]);
    let path = mock.scratch.write("regroom.toml", "version = 1\ngoals = 'auto'");
    tune(&mock, &[], "--runner cuda").fails(2, &["regroom.toml:2:1"]);
    assert_eq!(read(path), "version = 1\ngoals = 'auto'");
}
