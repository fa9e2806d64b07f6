//! These tests cover `--explain`, `--annotate`, `--by-pass`, budgets and `diff`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::common::*;

pub const HELD: &str = "tests/cases/explain/held.cu";
const CALLS: &str = "tests/cases/explain/calls.cu";
const FULL_DEBUG: &str = "-O2 -g --cuda-noopt-device-debug";
pub const LINES: &str = "-O2 -gline-tables-only";

fn analyze(ir: &str, flags: &str) -> Run {
    pipe(REGROOM, &format!("analyze - --ptxas none {flags}"), ir)
}

fn first_function(ir: &str, flags: &str) -> Value {
    analysed(ir, &format!("--ptxas none {flags}"))
}

/// Returns the values of all the `groups` of an explanation.
fn values_in(groups: &[Value]) -> Vec<&Value> {
    groups.iter().flat_map(|group| array(&group["values"])).collect()
}

#[test]
fn the_line_behind_the_pressure_is_named_first_needs_clang() {
    // llc sinks the polynomial's loads into the loop's preheader, and they lose their line on the way.
    for (source, line, units) in [(HELD, 11, 24), ("examples/polynomial.cu", 10, 48)] {
        for flags in [FULL_DEBUG, LINES] {
            let ir = cuda_to_ir(source, flags);
            let group = &first_function(&ir, "--explain")["explain"]["groups"][0];
            assert_eq!(group["file"], source);
            assert_eq!(group["line"], line);
            assert_eq!(group["units"], units);
            assert_eq!(group["source"], read(source).lines().nth(line - 1).unwrap().trim());
            let text = analyze(&ir, "--explain").ok();
            assert!(text[text.find(source).unwrap()..].starts_with(&format!("{source}:{line}\n")), "{text}");
        }
    }
}

#[test]
fn values_have_their_variables_next_uses_and_inlining_needs_clang() {
    let ir = cuda_to_ir(HELD, FULL_DEBUG);
    let explain = &first_function(&ir, "--explain")["explain"];
    let kept = array(&explain["groups"][0]["values"]);
    for (index, value) in kept.iter().enumerate() {
        assert_eq!(value["variable"], format!("kept[{index}]"));
        assert_eq!(value["bits"], 32);
        assert_eq!(value["passes_through"], true);
        assert_eq!(value["next_use"]["line"], 15);
    }

    let others = values_in(&array(&explain["groups"])[1..]);
    let named = |name: &str| others.iter().find(|value| value["variable"] == name).unwrap();
    assert_eq!(named("sum")["passes_through"], false);
    assert!(array(&explain["wide_indices"]).contains(&named("j")["register"]));
    assert!(!array(&explain["wide_indices"]).contains(&named("out")["register"]));
    assert!(array(&explain["to_demote"])[..24].iter().all(|name| name != &named("sum")["register"]));

    let inlined = &first_function(&cuda_to_ir(CALLS, LINES), "--explain --function inner")["explain"]["groups"][0];
    assert_eq!(inlined["line"], 6);
    assert_eq!(inlined["function"], "fill<16>");
    assert_eq!(inlined["inlined_at"], json!([{"file": CALLS, "line": 12, "function": "inner"}]));
}

#[test]
fn without_lines_values_go_by_their_ir() {
    let ir = read("examples/collatz.ll");
    let explain = &first_function(&ir, "--explain")["explain"];
    let mut named = values_in(array(&explain["groups"]));
    named.retain(|value| value["ir_name"].is_string());
    assert!(named.len() >= 2, "{explain}");
    for value in named {
        assert!(ir.contains(&format!("{} = ", value["ir_name"].as_str().unwrap())), "{value}");
        assert!(value["definition"]["instruction"].as_str().unwrap().contains(value["register"].as_str().unwrap()));
    }
}

/// Checks that the listing is llc's PTX, that the groups add up to the peak, and that each value is where it says.
pub fn check_listing(module: &str, flags: &str) {
    let report = regroom(&format!("analyze {module} --ptxas none --explain --annotate --format json -- {flags}"));
    assert!(!report.stderr.contains("warning: s"), "{module}: {}", report.stderr);
    let ptx = bare_code(&run("llc-22", &format!("{flags} {module} -o -")).ok());

    for function in array(&report.json()["functions"]) {
        let Some(steps) = function["listing"].as_array() else { continue };
        let listed: String = steps.iter().map(|step| bare_code(step["instruction"].as_str().unwrap())).collect();
        assert!(ptx.contains(&listed), "{module}: {listed}");

        let peak = function["peak"]["units"].as_u64().unwrap();
        let values = values_in(array(&function["explain"]["groups"]));
        assert_eq!(steps.iter().filter_map(|step| step["live"].as_u64()).max(), Some(peak));
        assert_eq!(values.iter().map(|value| value["units"].as_u64().unwrap()).sum::<u64>(), peak);

        for value in values {
            for step in [&value["definition"], &value["next_use"]] {
                if step.is_null() {
                    continue;
                }
                let mut words = step["instruction"].as_str().unwrap().split(|c: char| !c.is_alphanumeric() && c != '%');
                assert!(words.any(|word| value["register"] == word), "{module}: {value}");
            }
        }
    }
}

/// Returns PTX without what a listing leaves out or numbers differently: comments, lines, labels and spacing.
fn bare_code(ptx: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\s|\$L__BB\d+_\d+|__local_depot\d+").unwrap());

    let lines = ptx.lines().map(|line| line.split("//").next().unwrap().trim());
    let is_listed = |line: &&str| !line.starts_with(".loc") && !line.starts_with("$L__") && !line.contains("nounroll");
    let code: String = lines.filter(is_listed).collect();
    NOISE.replace_all(&code, "").into_owned()
}

#[test]
fn the_listing_is_llcs_ptx() {
    for module in [files("examples", ".ll"), files("mir-fixtures/sources", ".ll")].concat() {
        check_listing(&module, "-mcpu=sm_80");
    }
    insta::assert_snapshot!(regroom("analyze examples/collatz.ll --ptxas none --annotate --explain").ok());
}

#[test]
fn the_listing_of_a_debug_build_is_llcs_ptx_needs_clang() {
    let scratch = Scratch::new();
    for (source, flags) in [(HELD, FULL_DEBUG), (CALLS, "-O0 -g")] {
        check_listing(&scratch.write("m.ll", cuda_to_ir(source, flags)), "-mcpu=sm_80");
    }
}

/// Checks that one row in `every` is what stopping at its pass gives. Returns the rows of the first function.
pub fn check_by_pass(module: &str, flags: &str, every: usize) -> Value {
    let all = regroom(&format!("analyze {module} {flags} --ptxas none --by-pass --format json")).json();
    let rows = array(&all["functions"][0]["by_pass"]);
    for (index, row) in rows.iter().enumerate().step_by(every) {
        let pass = row["pass"].as_str().unwrap();
        let stopped =
            regroom(&format!("analyze {module} {flags} --ptxas none --stop-after {pass} --format json")).json();
        for (ours, theirs) in array(&all["functions"]).iter().zip(array(&stopped["functions"])) {
            let row = &ours["by_pass"][index];
            assert!(theirs["registers"].is_null() || row["registers"] == theirs["registers"], "{module} {pass}");
            for (figure, count) in row["peak"].as_object().unwrap() {
                assert_eq!(count, &theirs["peak"][figure], "{module} {pass} {figure}");
            }
        }
    }
    json!(rows)
}

#[test]
fn by_pass_equals_stopping_at_each_pass_needs_clang() {
    let scratch = Scratch::new();
    let rows = check_by_pass(&scratch.write("held.ll", cuda_to_ir(HELD, FULL_DEBUG)), "", 1);
    let raising: Vec<&Value> =
        array(&rows).iter().filter(|row| row["raises"] != json!([])).map(|row| &row["pass"]).collect();
    assert!(raising.contains(&&json!("phi-node-elimination")) && !raising.contains(&&json!("register-coalescer")));
}

#[test]
fn by_pass_on_the_fixtures() {
    for module in files("mir-fixtures/sources", ".ll") {
        check_by_pass(&module, "--mcpu sm_80", 16);
    }
    let text = regroom("analyze examples/collatz.ll --by-pass").ok();
    assert!(text.lines().any(|line| line.starts_with("phi-node-elimination") && line.contains("▲ registers +")));
}

#[test]
fn a_kernel_takes_in_its_callees_and_the_worst_comes_first_needs_clang() {
    let ir = cuda_to_ir(CALLS, "-O2");
    let peak = |name: &str| first_function(&ir, &format!("--function '{name}'"))["peak"].take();
    let inner = peak("inner")["units"].as_u64().unwrap();
    // The pointer is live across the call too.
    assert_eq!(peak("space::outer<8>")["with_callees"], inner + 8 + 2);
    assert_eq!(peak("outer")["callees_complete"], true);
    assert_eq!(peak("recursive")["callees_complete"], false);

    let text = analyze(&ir, "").ok();
    let rows: Vec<&str> = text.lines().skip(1).take(5).map(|line| line.split('(').next().unwrap()).collect();
    assert_eq!(rows, ["void space::outer<8>", "void space::outer<2>", "recursive", "inner", "endless"]);
}

#[test]
fn functions_are_chosen_by_either_spelling_or_a_pattern_needs_clang() {
    let ir = cuda_to_ir(CALLS, "-O2");
    for (name, count) in [
        ("_Z5innerPf", 1),
        ("inner(float*)", 1),
        ("outer", 2),
        ("space::outer", 2),
        ("space::outer<2>", 1),
        ("*e?s*", 1),
        ("*", 5),
    ] {
        let report = analyze(&ir, &format!("--format json --function '{name}'")).json();
        assert_eq!(array(&report["functions"]).len(), count, "{name}");
    }

    let rust = "define void @_ZN5crate6kernel17h0123456789abcdefE() { ret void }";
    assert!(analyze(rust, "--function crate::kernel").ok().contains("\ncrate::kernel "));
}

#[test]
fn budgets_name_the_offenders_needs_ptxas() {
    let budget = |flags: &str| regroom(&format!("analyze examples/polynomial.ll --block 128 {flags}"));
    budget("--budget peak=72 --budget registers=64 --budget shared=0 --budget blocks=8").ok();
    for broken in ["peak=71", "registers=63", "shared=1K --dynamic-shared 1025", "blocks=9"] {
        let run = budget(&format!("--format json --budget {broken}"));
        assert!(run.code == Some(1) && run.stderr.contains("over budget: polynomial"), "{run:?}");
        assert_eq!(array(&serde_json::from_str::<Value>(&run.stdout).unwrap()["over_budget"]).len(), 1);
    }
    budget("--budget registers=200 --ptxas none").fails(3, &["needs ptxas"]);
    budget("--budget speed=1").fails(2, &["peak, registers"]);
    regroom("analyze examples/polynomial.ll --budget blocks=1").fails(2, &["--block"]);
}

#[test]
fn a_diff_names_the_line_that_grew_even_if_it_moved_needs_clang() {
    let scratch = Scratch::new();
    let old = scratch.write("old.ll", cuda_to_ir(HELD, LINES));
    let moved = scratch.write("held.cu", format!("\n\n{}", read(HELD)));
    let new = scratch.write("new.ll", cuda_to_ir(&moved, &format!("{LINES} -DWIDTH=64")));
    let diff = |flags: &str| regroom(&format!("diff {old} {new} --block 256 {flags}"));

    let held = &diff("--format json").json()["functions"][0];
    assert_eq!(array(&held["lines"]).len(), 1, "{held}");
    let line = &held["lines"][0];
    assert_eq!(line["line"], 13);
    assert_eq!(line["old_units"], 24);
    assert_eq!(line["new_units"], 64);
    assert!(held["new"]["occupancy"]["blocks_per_sm"].as_u64() < held["old"]["occupancy"]["blocks_per_sm"].as_u64());

    // clang leaves out the part of a path that the working directory has too.
    let folders = Regex::new(r"[\w./-]*/held\.cu").unwrap();
    let relative = |text: String| folders.replace_all(&text.replace(&scratch.path(""), ""), "held.cu").into_owned();
    insta::assert_snapshot!(relative(diff("").ok()));
    insta::assert_snapshot!(relative(diff("--format markdown").ok()));
    assert_eq!(diff("--budget peak=50").code, Some(1));

    assert_eq!(regroom(&format!("diff {old} {old}")).ok(), "1 function: 1 unchanged.\n");
    let other = regroom(&format!("diff {old} examples/saxpy.ll --format json")).json();
    assert_eq!(other["functions"][0]["status"], "added");
    assert_eq!(other["functions"][1]["status"], "removed");
}

#[test]
fn colour_is_for_a_terminal_that_wants_it_needs_script() {
    let line = format!("{REGROOM} analyze examples/saxpy.ll --explain");
    let on_terminal = |no_color: &str| {
        let mut script = command("script", &format!("-qec '{line}' /dev/null"));
        finish(script.env("NO_COLOR", no_color).env("TERM", "xterm"), b"").ok()
    };
    assert!(on_terminal("").contains('\x1b'));
    assert!(!on_terminal("1").contains('\x1b'));
    assert!(!run("sh", &format!("-c '{line}'")).ok().contains('\x1b'));
}
