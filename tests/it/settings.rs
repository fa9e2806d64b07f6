//! These tests give the commands a `regroom.toml`.

use serde_json::Value;

use crate::common::*;

const POLYNOMIAL: &str = "examples/polynomial.ll";
const CAPPED: &str = "version = 1\n[[kernel]]\nmatch = 'poly*'\nblock = 128\nmax_regs = 48\n";

fn with_settings(settings: impl AsRef<[u8]>, arguments: &str) -> Run {
    let scratch = Scratch::new();
    regroom(&format!("{arguments} --ptxas none --config {}", scratch.write("regroom.toml", settings)))
}

fn compiled(flags: &str) -> String {
    regroom(&format!("compile {POLYNOMIAL} -o - --ptxas none {flags}")).ok()
}

#[test]
fn an_entry_does_what_the_flags_do_and_the_flags_beat_it() {
    let compile = format!("compile {POLYNOMIAL} -o -");
    let by_flags = compiled("--block 128 --max-regs 48");
    assert!(by_flags.contains(".maxnreg 48"));
    assert_eq!(with_settings(CAPPED, &compile).ok(), by_flags);

    let windows: Vec<u8> =
        format!("\u{feff}{CAPPED}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(with_settings(windows, &format!("{compile} --strategy demote")).ok(), by_flags);

    assert_eq!(with_settings(CAPPED, &format!("{compile} --max-regs 56")).ok(), compiled("--block 128 --max-regs 56"));
    assert_eq!(with_settings(CAPPED, &format!("{compile} --block 64")).ok(), compiled("--block 64 --max-regs 48"));
    regroom(&format!("{compile} --strategy demote")).fails(2, &["--strategy needs a goal"]);
}

#[test]
fn each_kernel_gets_its_own_goal() {
    let scratch = Scratch::new();
    let ir = read(POLYNOMIAL);
    let kernel = format!("define {}\n}}\n", between(&ir, "\ndefine ", "\n}\n"));
    let copies = ["second", "third"].map(|name| kernel.replace("@polynomial", &format!("@{name}"))).concat();
    let module = scratch.write("three.ll", ir.clone() + &copies);

    let settings = format!("{CAPPED}[[kernel]]\nmatch = 'third'\nblock = 64\nmax_regs = 56\n");
    let table = scratch.path("table.json");
    with_settings(settings, &format!("compile {module} -o - --table {table}")).ok();
    let table = read_json(table);
    let caps: Vec<Option<u64>> =
        array(&table["kernels"]).iter().map(|kernel| kernel["max_registers"].as_u64()).collect();
    assert_eq!(caps, [Some(48), None, Some(56)]);
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_nearest_file() {
    let scratch = Scratch::new();
    let with_block = |block: u32| format!("version = 1\n[[kernel]]\nmatch = '*'\nblock = {block}\n");
    scratch.write("regroom.toml", with_block(32));
    let in_variable = scratch.write("variable.toml", with_block(64));
    let in_flag = scratch.write("the flag.toml", with_block(96));
    std::fs::create_dir_all(scratch.path("a/b")).unwrap();

    let block = |variable: &str, flags: &str| -> Value {
        let mut command = command(REGROOM, &format!("analyze - --format json --ptxas none {flags}"));
        command.current_dir(scratch.path("a/b")).env("REGROOM_CONFIG", variable);
        finish(&mut command, read(POLYNOMIAL).as_bytes()).json()["functions"][0]["threads"].take()
    };
    assert_eq!(block("", ""), 32);
    assert_eq!(block(&in_variable, ""), 64);
    assert_eq!(block(&in_variable, &format!("--config '{in_flag}'")), 96);
    assert_eq!(block("none", ""), Value::Null);
    assert_eq!(block(&in_variable, "--config none"), Value::Null);

    regroom(&format!("analyze {POLYNOMIAL} --config missing.toml")).fails(2, &["cannot read", "missing.toml"]);
    regroom(&format!("compile {POLYNOMIAL} --config {in_variable} -o {in_variable}")).fails(2, &["variable.toml"]);
}

#[test]
fn budgets_hold_for_the_kernels_of_their_entry() {
    let settings = "version = 1\n[[kernel]]\nmatch = 'polynomial'\nbudget = { peak = 8 }\n";
    for command in [format!("analyze {POLYNOMIAL}"), format!("diff examples/saxpy.ll {POLYNOMIAL}")] {
        let run = with_settings(settings, &command);
        assert_eq!(run.code, Some(1), "{}", run.stderr);
        assert!(run.stderr.contains("over budget: polynomial has peak"), "{}", run.stderr);
        with_settings(settings, &format!("{command} --budget peak=500")).ok();
    }
    with_settings(settings.replace("peak = 8", "peak = 1"), "analyze examples/saxpy.ll").ok();
    with_settings(settings.replace("peak", "registers"), &format!("analyze {POLYNOMIAL}"))
        .fails(3, &["regroom.toml:2: the budget registers=8 needs ptxas"]);
}

#[test]
fn a_block_that_the_kernel_forbids_is_traced_to_its_entry() {
    let settings = "version = 1\n[[kernel]]\nmatch = 'collatz'\nblock = 128\n";
    let run = with_settings(settings, "analyze examples/collatz.ll");
    assert!(
        run.code == Some(1) && run.stderr.contains("not 128, as") && run.stderr.contains("regroom.toml:2"),
        "{run:?}"
    );
    let run = with_settings(settings, "check examples/collatz.ll");
    assert_eq!(run.code, Some(1));
    assert!(run.stdout.contains("regroom.toml:2"), "{}", run.stdout);
}

#[test]
fn unused_entries_are_reported() {
    let misspelt = "version = 1\n[[kernel]]\nmatch = 'saxpi'\n";
    let shadowed = "version = 1\n[[kernel]]\nmatch = '*'\n[[kernel]]\nmatch = 'saxpy'\n";
    for command in ["analyze", "check", "compile -o -", "diff examples/saxpy.ll"] {
        let command = format!("{command} examples/saxpy.ll");
        let run = with_settings(misspelt, &command);
        assert!(run.stderr.contains(":2: `saxpi` matches no kernel of examples/saxpy.ll; did you mean `saxpy`?"));
        run.ok();
        let log = with_settings(shadowed, &command).stderr;
        assert!(log.contains(":4: `saxpy` matches only kernels") && !log.contains(":2:"), "{log}");
    }
}

#[test]
fn the_stand_in_for_llc_follows_the_settings_and_fails_open() {
    let scratch = Scratch::new();
    let stand_in = |settings: &str, ir: &str| {
        let settings = scratch.write("regroom.toml", settings);
        pipe(REGROOM, &format!("llc -mcpu=sm_80 --regroom-ptxas none --regroom-config {settings}"), ir)
    };
    let plain = |ir: &str| pipe("llc-22", "-mcpu=sm_80", ir).ok();
    let polynomial = read(POLYNOMIAL);
    assert!(stand_in(CAPPED, &polynomial).ok().contains(".maxnreg 48"));

    let saxpy = read("examples/saxpy.ll");
    let unmatched = stand_in(CAPPED, &saxpy);
    assert_eq!(unmatched.stderr, "");
    assert_eq!(unmatched.ok(), plain(&saxpy));

    let without_block = stand_in(&CAPPED.replace("block = 128\n", ""), &polynomial);
    assert!(without_block.stderr.contains("warning") && without_block.stderr.contains("block"), "{without_block:?}");
    assert_eq!(without_block.ok(), plain(&polynomial));

    let host = "target triple = \"x86_64-unknown-linux-gnu\"\ndefine void @f() {\n  ret void\n}\n";
    let settings = scratch.write("regroom.toml", CAPPED);
    let for_host = pipe(REGROOM, &format!("llc --regroom-config {settings}"), host);
    assert_eq!(for_host.stderr, "");
    assert_eq!(for_host.ok(), pipe("llc-22", "", host).ok());
}
