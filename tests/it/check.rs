//! These tests run `regroom check`, with llc and ptxas as the judges.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::*;

const NAMES: &str = "tests/cases/names";

/// Returns the PTX if llc prints any and ptxas takes it, and else their complaints.
pub fn assembled(ir: &str) -> Result<String, String> {
    let mut llc = command("llc-22", "-mcpu=sm_80 -mtriple=nvptx64-nvidia-cuda -o -");
    let llc = finish(llc.env("LLVM_DISABLE_SYMBOLIZATION", "1"), ir.as_bytes());

    let scratch = Scratch::new();
    let ptxas = run("ptxas", &format!("-arch=sm_80 -c {} -o /dev/null", scratch.write("k.ptx", &llc.stdout)));
    if llc.code == Some(0) && ptxas.code == Some(0) { Ok(llc.stdout) } else { Err(llc.stderr + &ptxas.stderr) }
}

const NO_FINDINGS: [&str; 0] = [];

/// Returns the codes of the errors that `check` finds, and asserts that its exit code agrees.
fn findings(ir: &str, flags: &str) -> Vec<String> {
    let run = pipe(REGROOM, &format!("check - --format json {flags}"), ir);
    let report: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"));
    let errors = array(&report["findings"]).iter().filter(|finding| finding["severity"] == "error");
    let codes: Vec<String> = errors.map(|finding| finding["code"].as_str().unwrap().into()).collect();
    let expected_code = if codes.is_empty() { 0 } else { 1 };
    assert_eq!(run.code, Some(expected_code));
    codes
}

/// Mends the module, and returns its PTX and the renames.
#[track_caller]
fn fixed(ir: &str) -> (String, Value) {
    let scratch = Scratch::new();
    let mended = pipe(REGROOM, &format!("check - --fix -o - --table {}", scratch.path("t.json")), ir).ok();
    assert_eq!(findings(&mended, ""), NO_FINDINGS, "{ir}");
    let table = read_json(scratch.path("t.json"));
    (assembled(&mended).unwrap_or_else(|why| panic!("{why}\n{ir}")), table["renamed"].clone())
}

fn body<'a>(ptx: &'a str, kernel: &str) -> &'a str {
    between(ptx, &format!(".entry {kernel}("), "ret;")
}

#[test]
fn the_name_cases_needs_ptxas() {
    let case = |name: &str| read(format!("{NAMES}/name_{name}.ll"));
    for (name, kernel) in
        [("dot_kernel", "step.1"), ("percent_kernel", "scop_%for.cond---%for.end"), ("leading_digit", "2d")]
    {
        assert!(assembled(&case(name)).is_err());
        assert_eq!(findings(&case(name), ""), ["name"]);
        let (ptx, renamed) = fixed(&case(name));
        assert!(body(&ptx, renamed[kernel].as_str().unwrap()).contains("], 1;"));
    }

    let (ptx, renamed) = fixed(&case("collision"));
    for (kernel, stored) in [(renamed["a.b"].as_str().unwrap(), 1), (renamed["a-b"].as_str().unwrap(), 2), ("a_$_b", 3)]
    {
        assert!(body(&ptx, kernel).contains(&format!("], {stored};")));
        assert!(body(&assembled(&case("collision")).unwrap(), kernel).contains(&format!("], {stored};")));
    }

    let (ptx, renamed) = fixed(&case("param_shadow"));
    let global = renamed["k_param_0"].as_str().unwrap();
    assert!(ptx.contains(&format!("{global} = 5;")) && body(&ptx, "k").contains(&format!("[{global}]")));
}

#[test]
fn compile_renames_a_visible_symbol_only_on_request() {
    for name in ["dot_kernel", "percent_kernel", "param_shadow"] {
        let path = format!("{NAMES}/name_{name}.ll");
        regroom(&format!("compile {path} -o -")).fails(1, &[&format!("{path}:4: error"), "--fix"]);
        let analyzed = regroom(&format!("analyze {path}"));
        assert!(analyzed.stderr.contains("--fix") && !analyzed.stderr.contains("Stack dump"), "{analyzed:?}");
        let table = regroom(&format!("compile {path} -o /dev/null --table - --fix")).json();
        assert_eq!(table["renamed"].as_object().unwrap().len(), 1);
    }

    let table = regroom(&format!("compile {NAMES}/name_leading_digit.ll -o /dev/null --table -")).json();
    assert_eq!(table["renamed"], json!({"2d": "_$_2d"}));
    assert_eq!(table["kernels"][0]["name"], "_$_2d");

    let device = "define void @\"a-b\"() { ret void }";
    pipe(REGROOM, "compile - -o -", device).fails(1, &["`a-b` has characters", "llc aborts"]);
}

/// Random names are made of these pieces: characters that PTX forbids, and names that llc or ptxas use themselves.
#[rustfmt::skip]
const PIECES: [&str; 28] = [
    "a", "k", "_", "$", ".", "-", "%", " ", "\\22", "\\C3\\A4", "\\FF", "0", "7", "_$_", "$1", "@", "A7", "WARP_SZ",
    "param0", "retval0", "func_retval0", "inlined_at", "function_name", "__local_depot0", "$L__BB0_1", "prototype_0",
    "_param_0", "__regroom_slab_k",
];

fn random_name(rng: &mut fastrand::Rng, earlier: &[String]) -> String {
    // Half of the names extend an earlier one, so that they collide with what llc derives from it.
    let mut name = match rng.choice(earlier) {
        Some(stem) if rng.bool() => stem.clone(),
        _ => String::new(),
    };
    for _ in 0..rng.usize(1..3) {
        name += rng.choice(PIECES).unwrap();
    }
    name
}

/// Returns a module whose five symbols have random names and linkages. With every third seed, most names are plain.
fn module_with_random_names(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut names = Vec::new();
    while names.len() < 5 {
        let is_plain = seed.is_multiple_of(3) && rng.u8(..4) > 0;
        let name = if is_plain { format!("plain{}", names.len()) } else { random_name(&mut rng, &names) };
        if !names.contains(&name) {
            names.push(name);
        }
    }

    let [global, kernel, callee, external, alias] = &names[..] else { unreachable!() };
    let [global_linkage, alias_linkage, callee_linkage, kernel_linkage] =
        std::array::from_fn(|_| *rng.choice(&["internal", "private", ""]).unwrap());
    format!(
        r#"@"{global}" = {global_linkage} addrspace(1) global i32 5
        @"{alias}" = {alias_linkage} alias i32 (i32), ptr @"{callee}"
        declare i32 @"{external}"(i32)
        define {callee_linkage} i32 @"{callee}"(i32 %x) noinline {{
          %v = load volatile i32, ptr addrspace(1) @"{global}"
          ret i32 %v
        }}
        define {kernel_linkage} ptx_kernel void @"{kernel}"(ptr %p) {{
          %v = load volatile i32, ptr addrspace(1) @"{global}"
          %w = call i32 @"{callee}"(i32 %v)
          %x = call i32 @"{external}"(i32 %w)
          store i32 %x, ptr %p
          ret void
        }}"#
    )
}

#[test]
fn random_names_are_mended_and_nothing_else_is_touched_needs_ptxas() {
    let mut with_findings = 0;
    for seed in 0..60 {
        let ir = module_with_random_names(seed);
        if findings(&ir, "").is_empty() {
            assert!(assembled(&ir).is_ok(), "seed {seed}: {ir}");
        } else {
            with_findings += 1;
        }

        // Mending is deterministic.
        let (ptx, renamed) = fixed(&ir);
        assert_eq!(fixed(&ir), (ptx, renamed.clone()));

        let renamed = renamed.as_object().unwrap();
        let new_names: BTreeSet<String> = renamed.values().map(Value::to_string).collect();
        assert_eq!(new_names.len(), renamed.len());
        assert!(!renamed.keys().any(|name| name.starts_with("plain") && name.len() == "plain0".len()));
    }
    assert!((30..60).contains(&with_findings), "{with_findings}");
}

#[test]
fn names_in_debug_information_needs_clang() {
    let scratch = Scratch::new();
    let source = "#include \"cuda_lite.h\"\nextern \"C\" __global__ void größe(int *p) { int é = p[1]; p[0] = é * é; }";
    let ir = cuda_to_ir(&format!("'{}'", scratch.write("q\"ä.cu", source)), "-O1 -g --cuda-noopt-device-debug");
    assert!(findings(&ir, "").contains(&"debug-name".into()));
    assert!(fixed(&ir).0.is_ascii());
}

#[test]
fn a_linkage_name_follows_its_renamed_function() {
    let module = r#"define void @k.1() !dbg !9 { ret void }
        !llvm.dbg.cu = !{!0}
        !llvm.module.flags = !{!2}
        !9 = distinct !DISubprogram(name: "k", linkageName: "k.1", unit: !0, spFlags: DISPFlagDefinition)
        !0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1)
        !1 = !DIFile(filename: "a.c", directory: "")
        !2 = !{i32 2, !"Debug Info Version", i32 3}"#;
    assert!(pipe(REGROOM, "check - --fix -o -", module).ok().contains("linkageName: \"k_$_1\""));
}

/// Returns a kernel that uses `bytes` of shared memory, beside a large array that nothing uses.
fn kernel(bytes: u32, attributes: &str) -> String {
    format!(
        "@a = internal addrspace(3) global [{bytes} x i8] undef
        @unused = addrspace(3) global [40000 x i8] undef
        define ptx_kernel void @k(i32 %i) {attributes} {{
          %p = getelementptr i8, ptr addrspace(3) @a, i32 %i
          store volatile i8 1, ptr addrspace(3) %p
          ret void
        }}"
    )
}

#[test]
fn shared_memory_and_bounds() {
    assert_eq!(findings(&kernel(49152, ""), "--mcpu 80"), NO_FINDINGS);
    assert_eq!(findings(&kernel(49153, ""), "--mcpu 80"), ["shared"]);
    assert_eq!(findings(&kernel(49152, ""), "--mcpu 86 --dynamic-shared 60000"), ["shared"]);
    assert_eq!(findings(&kernel(4, "\"nvvm.maxntid\"=\"128\""), "--block 256"), ["bounds"]);
    assert_eq!(findings(&kernel(4, "\"nvvm.maxntid\"=\"2048\""), ""), ["bounds"]);
}

#[test]
fn two_kinds_of_bound_at_once_do_not_assemble_needs_ptxas() {
    let both = kernel(4, "\"nvvm.maxntid\"=\"128\" \"nvvm.reqntid\"=\"128\"");
    assert!(findings(&both, "") == ["bounds"] && assembled(&both).is_err());
}

#[test]
fn the_ptx_version_that_each_gpu_needs_is_llcs() {
    let gpus = "35 50 52 53 60 70 72 75 80 86 87 88 89 90 90a 100 100a 100f 101 103 110 120 120a 120f 121";
    let empty = "target triple = \"nvptx64\"";
    for gpu in gpus.split(' ') {
        let ptx = pipe("llc-22", &format!("-mcpu=sm_{gpu} -o -"), empty).ok();
        let oldest = between(&ptx, ".version ", "\n").replace('.', "");
        assert_eq!(findings(empty, &format!("--mcpu {gpu} -- -mattr=+ptx{oldest}")), NO_FINDINGS, "{gpu}");
        let older = oldest.parse::<u32>().unwrap() - 1;
        assert_eq!(findings(empty, &format!("--mcpu {gpu} -- -mattr=+ptx{older}")), ["ptx-version"], "{gpu}");
    }
    regroom("analyze examples/saxpy.ll --mcpu 90 -- -mattr=+ptx70")
        .fails(1, &["PTX 7.0 does not support sm_90", "+ptx78"]);
}

#[test]
fn intrinsics_are_findings_just_where_llc_aborts_needs_ptxas() {
    for name in ["sin", "exp", "exp2", "log2", "tanh", "sqrt", "floor"] {
        for (kind, suffix, flags) in [("float", "f32", ""), ("float", "f32", "afn"), ("double", "f64", "afn")] {
            let ir = format!(
                "define {kind} @f({kind} %x) {{
                  %y = call {flags} {kind} @llvm.{name}.{suffix}({kind} %x)
                  ret {kind} %y
                }}"
            );
            assert_eq!(findings(&ir, "--mcpu 80").is_empty(), assembled(&ir).is_ok(), "{ir}");
        }
    }

    let ir = "define double @f(double %x) { %y = call double @llvm.log.f64(double %x)\n ret double %y }";
    pipe(REGROOM, "analyze - --mcpu 80", ir).fails(1, &["`f` calls `llvm.log.f64`", "__nv_log"]);
}
