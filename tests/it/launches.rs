//! `regroom launches`, and what `--host` takes from it.

use serde_json::{Value, json};

use crate::common::*;

const CASES: &str = "tests/cases/launches";
const CUDA: &str = "-x cuda -nocudainc -nocudalib -Xclang -target-sdk-version=11.0";
const OLD_CUDA: &str = "-x cuda -nocudainc -nocudalib";
const HIP: &str = "-x hip -nogpuinc -nogpulib";
const NAMES: &str = "-fno-discard-value-names";

fn host_ir(clang: &str, source: &str, flags: &str) -> String {
    run(clang, &format!("{flags} --cuda-host-only -w -I {CASES} -S -emit-llvm {source} -o -")).ok()
}

/// Each as `caller kernel grid block shared arguments`.
fn launches(ir: &str) -> Vec<Value> {
    let plain = |symbol: &Value| {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let symbol = symbol.as_str().and_then(|name| cpp_demangle::Symbol::new(name).ok());
        symbol.map(|symbol| symbol.demangle_with_options(&options).unwrap())
    };
    let brief = |launch: &Value| {
        let arguments =
            launch["arguments"].as_array().map(|all| all.iter().map(|argument| &argument["value"]).collect::<Vec<_>>());
        json!([
            plain(&launch["caller"]),
            plain(&launch["kernel"]),
            launch["grid"],
            launch["block"],
            launch["dynamic_shared"],
            arguments
        ])
    };
    array(&pipe(REGROOM, "launches - --format json", ir).json()["launches"]).iter().map(brief).collect()
}

fn each_build(case: &str, check: impl Fn(Vec<Value>, &str)) {
    let arm = format!("{CUDA} --target=aarch64-linux-gnu");
    let embedded = format!("{CUDA} -Xclang -fcuda-include-gpubinary -Xclang /dev/null");
    let by_debug_info = format!("{HIP} -g");
    for (clang, level) in [("clang-14", "-O0"), ("clang-14", "-O2"), ("clang-22", "-O0"), ("clang-22", "-O2")] {
        for runtime in [CUDA, OLD_CUDA, HIP, &arm, &embedded, &by_debug_info] {
            let flags = format!("{runtime} {level} {}", if runtime.ends_with("-g") { "" } else { NAMES });
            check(launches(&host_ir(clang, &format!("{CASES}/launch_{case}.cu"), &flags)), &format!("{clang} {flags}"));
        }
    }
}

#[test]
fn a_plain_launch() {
    let expected = json!(["host", "scale", [4, 2, 1], [64, 1, 1], 256, ["data", 2.5, "n"]]);
    each_build("basic", |found, build| assert_eq!(found, std::slice::from_ref(&expected), "{build}"));
    let basic = format!("{CASES}/launch_basic.cu");
    let new_driver = host_ir("clang-22", &basic, &format!("{CUDA} {NAMES} -O2 --offload-new-driver -fgpu-rdc"));
    // With the stub's name disguised, only the offloading entry can tell the kernel's.
    assert_eq!(launches(&new_driver.replace("__device_stub__", "x_some_stub_for"))[0], expected);
    for level in ["-O0", "-O2"] {
        let windows = format!(
            "{CUDA} {NAMES} {level} --target=x86_64-pc-windows-msvc -Xclang -fcuda-include-gpubinary -Xclang /dev/null"
        );
        assert_eq!(array(&launches(&host_ir("clang-22", &basic, &windows))[0])[1..], array(&expected)[1..]);
    }
}

#[test]
fn merged_launches_stay_apart() {
    let step = |grid, block, value| json!(["choose", "step", [grid, 1, 1], [block, 1, 1], 0, ["p", value]]);
    each_build("merged", |found, build| assert_eq!(found, [step(1, 32, 1), step(2, 64, 2)], "{build}"));
}

#[test]
fn every_shape() {
    each_build("shapes", |mut found, build| {
        // Where the optimiser has retyped the structure, the same 16 bytes are two integers.
        let pair = &mut found[1][5][0];
        assert!(
            *pair == "{1, 2.0, 3}" || *pair == format!("{{{}, 3}}", 1 + (u64::from(2.0_f32.to_bits()) << 32)),
            "{build}: {pair}"
        );
        *pair = json!("pair");
        let expected = [
            json!(["unwinding", "fill", ["(n + 127) / 128", 1, 1], [128, 1, 1], "4 * n", ["p", 7]]),
            json!(["by_value", "records", [1, 1, 1], [32, 1, 1], 0, ["pair", "*b", 1]]),
            json!(["no_arguments", "nothing", [2, 1, 1], [8, 4, 2], 0, []]),
            json!(["other_unit", "elsewhere", [3, 1, 1], [16, 1, 1], 0, [9]]),
            json!(["indirect", null, [5, 1, 1], [6, 1, 1], 0, ["p", 1]]),
            json!(["by_hand", "fill", [10, 1, 1], [20, 1, 1], 30, ["p", 40]]),
        ];
        assert_eq!(found, expected, "{build}");
    });
}

#[test]
fn what_may_have_changed_is_no_constant() {
    each_build("flow", |found, build| {
        let of = |caller: &str| {
            &array(found.iter().find(|launch| launch[0] == caller).unwrap_or_else(|| panic!("{build}: {found:?}")))[1..]
        };
        let blocks = |threads: i32| found.iter().filter(|launch| launch[3][0] == threads).count();
        assert_eq!([blocks(16), blocks(48), blocks(32)], [2, 1, 0], "{build}: {found:?}");
        assert_eq!(found.len(), 12, "{build}: {found:?}");
        assert_eq!(
            (&of("nested")[0], &of("nested")[4][0], &of("fields")[4]),
            (&json!("fill"), &json!("p"), &json!([3_000_000_000_u32])),
            "{build}"
        );
        assert_eq!(json!(of("allocated")), json!(["fill", [1, 1, 1], [64, 1, 1], 0, ["buffer", 3]]), "{build}");
        for caller in ["escaped", "kept", "looped", "aliased"] {
            assert!(!of(caller)[2][0].is_number() && of(caller)[2][1] == 1, "{build}: {:?}", of(caller));
        }
        assert_eq!(json!(of("packed")), json!(["fill", ["x", "y", 1], [16, 16, 1], 0, ["p", "pick()"]]), "{build}");
        assert_eq!(json!(of("scoped")), json!(["v2::typed<double>", [1, 1, 1], [8, 1, 1], 0, [0.5]]), "{build}");
        assert_eq!(json!(of("wrapped")), json!(["fill", [1, 1, 1], [96, 1, 1], 0, ["p", 2]]), "{build}");
    });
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
fn compile_takes_the_largest_launch_and_asks_about_an_unknown_one() {
    let scratch = Scratch::new();
    let source = scratch.write("program.cu", PROGRAM);
    let device = scratch.write("device.ll", cuda_to_ir(&source, &format!("-O2 -I {CASES} -DBLOCK=1")));
    let compile = |block: &str, flags: &str| {
        let host =
            scratch.write("host.ll", host_ir("clang-22", &source, &format!("{CUDA} {NAMES} -O1 '-DBLOCK={block}'")));
        regroom(&format!("compile {device} --host {host} --shared tile=4*threads -o /dev/null --table - {flags}"))
    };
    let figures = |run: Run| {
        ["static_shared", "max_threads", "dynamic_shared"].map({
            let table = run.json();
            move |key| table["kernels"][0][key].as_u64().unwrap()
        })
    };
    assert_eq!(figures(compile("dim3(16, 16)", "")), [1024, 256, 512]);
    assert_eq!(figures(compile("n > 9 ? 128 : 32", "")), [512, 128, 512]);
    compile("n", "").fails(2, &["`_Z5largePii` launches it with the block `n, 1, 1`", "--block"]);
    assert_eq!(figures(compile("n", "--block 96")), [384, 96, 512]);
    let exact = |block: &str| compile(block, "--specialize").json()["specialized"][0]["block"].take();
    assert_eq!([exact("64"), exact("128")], [json!([64, 1, 1]), Value::Null]);
    regroom(&format!("compile examples/saxpy.ll -o - --host {}", scratch.path("host.ll"))).fails(2, &["launches none"]);
    regroom(&format!("launches {device}")).fails(2, &["is device code", "--cuda-host-only"]);
}

#[test]
fn a_draft_is_refused_until_it_is_filled_in() {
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
    answers.iter().for_each(|(hint, answer)| draft = draft.replace(&format!("\"TODO: {hint}\""), answer));
    assert!(prepare(&draft).ok().contains("reverse-2"));
}
