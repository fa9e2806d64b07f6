//! `regroom check`, with llc and ptxas as the judges.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::*;

const NAMES: &str = "tests/cases/names";

/// The PTX, if llc prints any and ptxas takes it.
pub fn assembled(ir: &str) -> Result<String, String> {
    let llc = finish(
        command("llc-22", "-mcpu=sm_80 -mtriple=nvptx64-nvidia-cuda -o -").env("LLVM_DISABLE_SYMBOLIZATION", "1"),
        ir.as_bytes(),
    );
    let scratch = Scratch::new();
    let ptxas = run("ptxas", &format!("-arch=sm_80 -c {} -o /dev/null", scratch.write("k.ptx", &llc.stdout)));
    if llc.code == Some(0) && ptxas.code == Some(0) { Ok(llc.stdout) } else { Err(llc.stderr + &ptxas.stderr) }
}

fn findings(ir: &str, flags: &str) -> Vec<String> {
    let run = pipe(REGROOM, &format!("check - --format json {flags}"), ir);
    let report: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"));
    let errors = array(&report["findings"]).iter().filter(|finding| finding["severity"] == "error");
    let codes: Vec<String> = errors.map(|finding| finding["code"].as_str().unwrap().into()).collect();
    assert_eq!(run.code, Some(i32::from(!codes.is_empty())));
    codes
}

/// The PTX of the mended module, and the renames.
#[track_caller]
fn fixed(ir: &str) -> (String, Value) {
    let scratch = Scratch::new();
    let mended = pipe(REGROOM, &format!("check - --fix -o - --table {}", scratch.path("t.json")), ir).ok();
    assert_eq!(findings(&mended, ""), [""; 0], "{ir}");
    let table: Value = serde_json::from_str(&read(scratch.path("t.json"))).unwrap();
    (assembled(&mended).unwrap_or_else(|why| panic!("{why}\n{ir}")), table["renamed"].clone())
}

fn body<'a>(ptx: &'a str, kernel: &str) -> &'a str {
    ptx.split(&format!(".entry {kernel}(")).nth(1).unwrap().split("ret;").next().unwrap()
}

#[test]
fn the_name_cases() {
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
    for (name, line) in [("dot_kernel", 4), ("percent_kernel", 4), ("param_shadow", 4)] {
        let path = format!("{NAMES}/name_{name}.ll");
        regroom(&format!("compile {path} -o -")).fails(1, &[&format!("{path}:{line}: error"), "--fix"]);
        let analyzed = regroom(&format!("analyze {path}"));
        assert!(analyzed.stderr.contains("--fix") && !analyzed.stderr.contains("Stack dump"), "{analyzed:?}");
        assert_eq!(
            regroom(&format!("compile {path} -o /dev/null --table - --fix")).json()["renamed"]
                .as_object()
                .unwrap()
                .len(),
            1
        );
    }
    let table = regroom(&format!("compile {NAMES}/name_leading_digit.ll -o /dev/null --table -")).json();
    assert_eq!((&table["renamed"], &table["kernels"][0]["name"]), (&json!({"2d": "_$_2d"}), &json!("_$_2d")));
    let device = "define void @\"a-b\"() { ret void }";
    pipe(REGROOM, "compile - -o -", device).fails(1, &["`a-b` has characters", "llc aborts"]);
}

fn random_name(rng: &mut fastrand::Rng, earlier: &[String]) -> String {
    #[rustfmt::skip]
    const PIECES: [&str; 28] = [
        "a", "k", "_", "$", ".", "-", "%", " ", "\\22", "\\C3\\A4", "\\FF", "0", "7", "_$_", "$1", "@", "A7", "WARP_SZ", "param0",
        "retval0", "func_retval0", "inlined_at", "function_name", "__local_depot0", "$L__BB0_1", "prototype_0", "_param_0", "__regroom_slab_k",
    ];
    let mut name = rng.choice(earlier).filter(|_| rng.bool()).cloned().unwrap_or_default();
    (0..rng.usize(1..3)).for_each(|_| name += rng.choice(PIECES).unwrap());
    name
}

#[test]
fn random_names_are_mended_and_nothing_else_is_touched() {
    let mut needed_it = 0;
    for seed in 0..60 {
        let (mut rng, mut names) = (fastrand::Rng::with_seed(seed), Vec::new());
        while names.len() < 5 {
            let name = if seed % 3 == 0 && rng.u8(..4) > 0 {
                format!("plain{}", names.len())
            } else {
                random_name(&mut rng, &names)
            };
            names.extend((!names.contains(&name)).then_some(name));
        }
        let mut linkage = || *rng.choice(&["internal", "private", ""]).unwrap();
        let [global, kernel, callee, external, alias] = &names[..] else { unreachable!() };
        let ir = format!(
            "@\"{global}\" = {} addrspace(1) global i32 5\n@\"{alias}\" = {} alias i32 (i32), ptr @\"{callee}\"\n\
             declare i32 @\"{external}\"(i32)\n\
             define {} i32 @\"{callee}\"(i32 %x) noinline {{ %v = load volatile i32, ptr addrspace(1) @\"{global}\"\n ret i32 %v }}\n\
             define {} ptx_kernel void @\"{kernel}\"(ptr %p) {{ %v = load volatile i32, ptr addrspace(1) @\"{global}\"\n\
             %w = call i32 @\"{callee}\"(i32 %v)\n %x = call i32 @\"{external}\"(i32 %w)\n store i32 %x, ptr %p\n ret void }}",
            linkage(),
            linkage(),
            linkage(),
            linkage(),
        );
        let is_clean = findings(&ir, "").is_empty();
        assert!(!is_clean || assembled(&ir).is_ok(), "seed {seed}: {ir}");
        needed_it += usize::from(!is_clean);
        let (ptx, renamed) = fixed(&ir);
        assert_eq!(fixed(&ir), (ptx, renamed.clone()));
        let renamed = renamed.as_object().unwrap();
        assert_eq!(renamed.values().map(Value::to_string).collect::<BTreeSet<_>>().len(), renamed.len());
        assert!(!renamed.keys().any(|name| name.starts_with("plain") && name.len() == 6));
    }
    assert!((30..60).contains(&needed_it), "{needed_it}");
}

#[test]
fn names_in_debug_information() {
    let scratch = Scratch::new();
    let source = "#include \"cuda_lite.h\"\nextern \"C\" __global__ void größe(int *p) { int é = p[1]; p[0] = é * é; }";
    let ir = cuda_to_ir(&format!("'{}'", scratch.write("q\"ä.cu", source)), "-O1 -g --cuda-noopt-device-debug");
    assert!(findings(&ir, "").contains(&"debug-name".into()));
    assert!(fixed(&ir).0.is_ascii());
    let linked =
        "!9 = distinct !DISubprogram(name: \"k\", linkageName: \"k.1\", unit: !0, spFlags: DISPFlagDefinition)";
    let module = format!(
        "define void @k.1() !dbg !9 {{ ret void }}\n!llvm.dbg.cu = !{{!0}}\n!llvm.module.flags = !{{!2}}\n{linked}\n\
        !0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1)\n!1 = !DIFile(filename: \"a.c\", directory: \"\")\n!2 = !{{i32 2, !\"Debug Info Version\", i32 3}}"
    );
    assert!(pipe(REGROOM, "check - --fix -o -", &module).ok().contains("linkageName: \"k_$_1\""));
}

#[test]
fn shared_memory_and_bounds() {
    let kernel = |bytes: u32, attributes: &str| {
        format!(
            "@a = internal addrspace(3) global [{bytes} x i8] undef\n@unused = addrspace(3) global [40000 x i8] undef\n\
            define ptx_kernel void @k(i32 %i) {attributes} {{ %p = getelementptr i8, ptr addrspace(3) @a, i32 %i\n store volatile i8 1, ptr addrspace(3) %p\n ret void }}"
        )
    };
    assert_eq!(findings(&kernel(49152, ""), "--mcpu 80"), [""; 0]);
    assert_eq!(findings(&kernel(49153, ""), "--mcpu 80"), ["shared"]);
    assert_eq!(findings(&kernel(49152, ""), "--mcpu 86 --dynamic-shared 60000"), ["shared"]);
    assert_eq!(findings(&kernel(4, "\"nvvm.maxntid\"=\"128\""), "--block 256"), ["bounds"]);
    assert_eq!(findings(&kernel(4, "\"nvvm.maxntid\"=\"2048\""), ""), ["bounds"]);
    let both = kernel(4, "\"nvvm.maxntid\"=\"128\" \"nvvm.reqntid\"=\"128\"");
    assert!(findings(&both, "") == ["bounds"] && assembled(&both).is_err());
}

#[test]
fn the_ptx_version_that_each_gpu_needs_is_llcs() {
    let gpus = "35 50 52 53 60 70 72 75 80 86 87 88 89 90 90a 100 100a 100f 101 103 110 120 120a 120f 121";
    let empty = "target triple = \"nvptx64\"";
    for gpu in gpus.split(' ') {
        let ptx = pipe("llc-22", &format!("-mcpu=sm_{gpu} -o -"), empty).ok();
        let oldest = ptx.split(".version ").nth(1).unwrap()[..3].replace('.', "");
        assert_eq!(findings(empty, &format!("--mcpu {gpu} -- -mattr=+ptx{oldest}")), [""; 0], "{gpu}");
        let older = oldest.parse::<u32>().unwrap() - 1;
        assert_eq!(findings(empty, &format!("--mcpu {gpu} -- -mattr=+ptx{older}")), ["ptx-version"], "{gpu}");
    }
    regroom("analyze examples/saxpy.ll --mcpu 90 -- -mattr=+ptx70")
        .fails(1, &["PTX 7.0 does not support sm_90", "+ptx78"]);
}

#[test]
fn intrinsics_are_findings_just_where_llc_aborts() {
    for (name, kind, flags) in ["sin", "exp", "exp2", "log2", "tanh", "sqrt", "floor"]
        .into_iter()
        .flat_map(|name| [(name, "float", ""), (name, "float", "afn"), (name, "double", "afn")])
    {
        let suffix = if kind == "float" { "f32" } else { "f64" };
        let ir = format!(
            "define {kind} @f({kind} %x) {{ %y = call {flags} {kind} @llvm.{name}.{suffix}({kind} %x)\n ret {kind} %y }}"
        );
        assert_eq!(findings(&ir, "--mcpu 80").is_empty(), assembled(&ir).is_ok(), "{ir}");
    }
    let ir = "define double @f(double %x) { %y = call double @llvm.log.f64(double %x)\n ret double %y }";
    pipe(REGROOM, "analyze - --mcpu 80", ir).fails(1, &["`f` calls `llvm.log.f64`", "__nv_log"]);
}
