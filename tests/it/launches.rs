//! These tests cover `regroom launches`, and what `--host` takes from it.

use serde_json::{Value, json};

use crate::common::*;

const CASES: &str = "tests/cases/launches";
const CUDA: &str = "-x cuda -nocudainc -nocudalib -Xclang -target-sdk-version=11.0";
const OLD_CUDA: &str = "-x cuda -nocudainc -nocudalib";
const HIP: &str = "-x hip -nogpuinc -nogpulib";
const NAMES: &str = "-fno-discard-value-names";
const EMBEDDED: &str = "-Xclang -fcuda-include-gpubinary -Xclang /dev/null";

fn host_ir(clang: &str, source: &str, flags: &str) -> String {
    run(clang, &format!("{flags} --cuda-host-only -w -I {CASES} -S -emit-llvm {source} -o -")).ok()
}

/// A launch holds what the report says of one, with plain function names and only the values of the arguments.
#[derive(Debug)]
struct ReportedLaunch {
    caller: Value,
    kernel: Value,
    grid: Value,
    block: Value,
    shared: Value,
    arguments: Value,
}

impl ReportedLaunch {
    fn new(reported: &Value) -> Self {
        let arguments = match reported["arguments"].as_array() {
            Some(arguments) => arguments.iter().map(|argument| argument["value"].clone()).collect(),
            None => Value::Null,
        };
        Self {
            caller: plain_name(&reported["caller"]).into(),
            kernel: plain_name(&reported["kernel"]).into(),
            grid: reported["grid"].clone(),
            block: reported["block"].clone(),
            shared: reported["dynamic_shared"].clone(),
            arguments,
        }
    }

    /// Returns the fields in their order, so that a test can state a whole launch on one line.
    fn row(&self) -> Value {
        json!([self.caller, self.kernel, self.grid, self.block, self.shared, self.arguments])
    }
}

/// Demangles a symbol, and leaves out its types.
fn plain_name(symbol: &Value) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(symbol.as_str()?).ok()?;
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    Some(symbol.demangle_with_options(&options).unwrap())
}

fn launches(ir: &str) -> Vec<ReportedLaunch> {
    let report = pipe(REGROOM, "launches - --format json", ir).json();
    array(&report["launches"]).iter().map(ReportedLaunch::new).collect()
}

fn rows(launches: &[ReportedLaunch]) -> Vec<Value> {
    launches.iter().map(ReportedLaunch::row).collect()
}

/// Compiles a case with each clang, level and runtime. Returns each build's command line and the launches found in it.
fn builds_of(case: &str) -> Vec<(String, Vec<ReportedLaunch>)> {
    let runtimes = [
        format!("{CUDA} {NAMES}"),
        format!("{OLD_CUDA} {NAMES}"),
        format!("{HIP} {NAMES}"),
        format!("{CUDA} {NAMES} --target=aarch64-linux-gnu"),
        format!("{CUDA} {NAMES} {EMBEDDED}"),
        // Here the names of values come from debug information instead.
        format!("{HIP} -g"),
    ];
    let mut builds = Vec::new();
    for (clang, level) in [("clang-14", "-O0"), ("clang-14", "-O2"), ("clang-22", "-O0"), ("clang-22", "-O2")] {
        for runtime in &runtimes {
            let flags = format!("{runtime} {level}");
            let ir = host_ir(clang, &format!("{CASES}/launch_{case}.cu"), &flags);
            builds.push((format!("{clang} {flags}"), launches(&ir)));
        }
    }
    builds
}

#[test]
fn a_plain_launch_needs_clang() {
    let expected = json!(["host", "scale", [4, 2, 1], [64, 1, 1], 256, ["data", 2.5, "n"]]);
    for (build, found) in builds_of("basic") {
        assert_eq!(rows(&found), std::slice::from_ref(&expected), "{build}");
    }

    // With the stub's name disguised, only the offloading entry can tell the kernel's.
    let basic = format!("{CASES}/launch_basic.cu");
    let new_driver = host_ir("clang-22", &basic, &format!("{CUDA} {NAMES} -O2 --offload-new-driver -fgpu-rdc"));
    assert_eq!(launches(&new_driver.replace("__device_stub__", "x_some_stub_for"))[0].row(), expected);

    // Windows mangles the caller's name in its own way, so that one is not compared.
    for level in ["-O0", "-O2"] {
        let windows = format!("{CUDA} {NAMES} {level} --target=x86_64-pc-windows-msvc {EMBEDDED}");
        let found = launches(&host_ir("clang-22", &basic, &windows))[0].row();
        assert_eq!(array(&found)[1..], array(&expected)[1..]);
    }
}

#[test]
fn merged_launches_stay_apart_needs_clang() {
    let step = |grid, block, value| json!(["choose", "step", [grid, 1, 1], [block, 1, 1], 0, ["p", value]]);
    for (build, found) in builds_of("merged") {
        assert_eq!(rows(&found), [step(1, 32, 1), step(2, 64, 2)], "{build}");
    }
}

#[test]
fn every_shape_needs_clang() {
    let expected = [
        json!(["unwinding", "fill", ["(n + 127) / 128", 1, 1], [128, 1, 1], "4 * n", ["p", 7]]),
        json!(["by_value", "records", [1, 1, 1], [32, 1, 1], 0, ["pair", "*b", 1]]),
        json!(["no_arguments", "nothing", [2, 1, 1], [8, 4, 2], 0, []]),
        json!(["other_unit", "elsewhere", [3, 1, 1], [16, 1, 1], 0, [9]]),
        json!(["indirect", null, [5, 1, 1], [6, 1, 1], 0, ["p", 1]]),
        json!(["by_hand", "fill", [10, 1, 1], [20, 1, 1], 30, ["p", 40]]),
    ];
    // Where the optimiser has retyped the structure, the same 16 bytes are two integers.
    let retyped = format!("{{{}, 3}}", 1 + (u64::from(2.0_f32.to_bits()) << 32));

    for (build, mut found) in builds_of("shapes") {
        let pair = &mut found[1].arguments[0];
        assert!(*pair == "{1, 2.0, 3}" || *pair == retyped, "{build}: {pair}");
        *pair = json!("pair");
        assert_eq!(rows(&found), expected, "{build}");
    }
}

#[test]
fn what_may_have_changed_is_no_constant_needs_clang() {
    for (build, found) in builds_of("flow") {
        let with_block = |threads: i32| found.iter().filter(|launch| launch.block[0] == threads).count();
        assert_eq!([with_block(16), with_block(48), with_block(32)], [2, 1, 0], "{build}: {found:?}");
        assert_eq!(found.len(), 12, "{build}: {found:?}");

        let from = |caller: &str| {
            let launch = found.iter().find(|launch| launch.caller == caller);
            launch.unwrap_or_else(|| panic!("{build}: {found:?}"))
        };
        assert_eq!(from("nested").kernel, "fill", "{build}");
        assert_eq!(from("nested").arguments[0], "p", "{build}");
        assert_eq!(from("fields").arguments, json!([3_000_000_000_u32]), "{build}");
        for caller in ["escaped", "kept", "looped", "aliased"] {
            let launch = from(caller);
            assert!(!launch.block[0].is_number() && launch.block[1] == 1, "{build}: {launch:?}");
        }
        for expected in [
            json!(["allocated", "fill", [1, 1, 1], [64, 1, 1], 0, ["buffer", 3]]),
            json!(["packed", "fill", ["x", "y", 1], [16, 16, 1], 0, ["p", "pick()"]]),
            json!(["scoped", "v2::typed<double>", [1, 1, 1], [8, 1, 1], 0, [0.5]]),
            json!(["wrapped", "fill", [1, 1, 1], [96, 1, 1], 0, ["p", 2]]),
        ] {
            assert_eq!(from(expected[0].as_str().unwrap()).row(), expected, "{build}");
        }
    }
}

const PROGRAM: &str = r#"
#include "launch_runtime.h"
__attribute__((shared)) int tile[1];
extern "C" __global__ void reverse(int *p, float by) {
  int t = __nvvm_read_ptx_sreg_tid_x();
  tile[t] = p[t]; __syncthreads(); p[t] = by * tile[__nvvm_read_ptx_sreg_ntid_x() - 1 - t];
}
void small(int *data) { reverse<<<2, 64, 512>>>(data, 2); }
void large(int *data, int n) { reverse<<<n, BLOCK, 128>>>(data, 0.5f); }
"#;

#[test]
fn compile_takes_the_largest_launch_and_asks_about_an_unknown_one_needs_clang() {
    let scratch = Scratch::new();
    let source = scratch.write("program.cu", PROGRAM);
    let device = scratch.write("device.ll", cuda_to_ir(&source, &format!("-O2 -I {CASES} -DBLOCK=1")));
    let compile = |block: &str, flags: &str| {
        let host =
            scratch.write("host.ll", host_ir("clang-22", &source, &format!("{CUDA} {NAMES} -O1 '-DBLOCK={block}'")));
        regroom(&format!("compile {device} --host {host} --shared tile=4*threads -o /dev/null --table - {flags}"))
    };
    let figures = |run: Run| {
        let table = run.json();
        ["static_shared", "max_threads", "dynamic_shared"].map(|key| table["kernels"][0][key].as_u64().unwrap())
    };

    assert_eq!(figures(compile("dim3(16, 16)", "")), [1024, 256, 512]);
    assert_eq!(figures(compile("n > 9 ? 128 : 32", "")), [512, 128, 512]);
    compile("n", "").fails(2, &["`large` launches it with the block `n, 1, 1`", "--block"]);
    assert_eq!(figures(compile("n", "--block 96")), [384, 96, 512]);

    let exact = |block: &str| compile(block, "--specialize").json()["specialized"][0]["block"].take();
    assert_eq!(exact("64"), json!([64, 1, 1]));
    assert_eq!(exact("128"), Value::Null);

    regroom(&format!("compile examples/saxpy.ll -o - --host {}", scratch.path("host.ll"))).fails(2, &["launches none"]);
    regroom(&format!("launches {device}")).fails(2, &["is device code", "--cuda-host-only"]);
}

#[test]
fn a_draft_is_refused_until_it_is_filled_in_needs_clang() {
    let scratch = Scratch::new();
    let source = scratch.write("program.cu", PROGRAM);
    scratch.write("device.ll", cuda_to_ir(&source, &format!("-O2 -I {CASES} -DBLOCK=1")));
    let host = host_ir("clang-22", &source, &format!("{CUDA} {NAMES} -DBLOCK=32"));
    insta::assert_snapshot!(pipe(REGROOM, "launches -", &host).ok());

    let mut draft = pipe(REGROOM, "launches - --format manifest", &host).ok();
    let prepare = |text: &str| {
        regroom(&format!("experiment run {} --out {}", scratch.write("m.toml", text), scratch.path("out")))
    };
    prepare(&draft).fails(2, &["TODO"]);

    let answers = [
        ("such as sm_80", "80"),
        ("the device's IR or source", "'device.ll'"),
        ("such as f32", "'i32', output = true"),
        ("elements", "64"),
        ("n", "1"),
    ];
    for (hint, answer) in answers {
        draft = draft.replace(&format!("\"TODO: {hint}\""), answer);
    }
    assert!(prepare(&draft).ok().contains("reverse-2"));
}
