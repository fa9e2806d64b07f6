//! These tests cover launch bounds and `--specialize`.

use serde_json::json;

use crate::common::*;

const BOUNDS: &str = "tests/cases/bounds";

/// Older front ends give a kernel's bounds as annotations, as here.
const ANNOTATED: &str = r#"define void @k() { ret void }
    !nvvm.annotations = !{!0}
    !0 = !{ptr @k, !"kernel", i32 1, !"maxntidx", i32 256, !"maxnreg", i32 40, !"minctasm", i32 3}"#;

/// Returns the module's IR after specialisation.
fn specialised(module: &str, flags: &str) -> String {
    regroom(&format!("compile {module} --specialize --emit ir -o - {flags}")).ok()
}

fn body<'a>(ir: &'a str, function: &str) -> &'a str {
    between(ir, &format!("@{function}("), "\n}")
}

/// Returns the values that `function` stores.
fn stored<'a>(ir: &'a str, function: &str) -> Vec<&'a str> {
    let stores = body(ir, function).lines().filter(|line| line.contains("store "));
    stores.map(|line| between(line, "store ", ",").rsplit(' ').next().unwrap()).collect()
}

/// Returns the `!range` of the instruction that defines `value`.
fn range<'a>(ir: &'a str, function: &str, value: &str) -> &'a str {
    let definition = between(body(ir, function), &format!("{value} = "), "\n");
    let node = between(definition, "!range ", ",");
    between(ir, &format!("\n{node} = "), "\n")
}

#[test]
fn nvptx_bounds_in_both_spellings() {
    for spelling in ["annotations", "attributes"] {
        let module = format!("{BOUNDS}/attr_nvptx_{spelling}.ll");
        let exact = &regroom(&format!("analyze {module} --format json")).json()["functions"][0];
        assert_eq!(exact["kernel"], true);
        assert_eq!(exact["bounds"]["block"], json!([64, 2, 1]));

        let ir = specialised(&module, "");
        assert_eq!(stored(&ir, "exact"), ["64", "%t", "2"]);
        assert_eq!(range(&ir, "exact", "%t"), "!{i32 0, i32 64}");
    }

    let ir = specialised(&format!("{BOUNDS}/attr_nvptx_attributes.ll"), "");
    assert_eq!(stored(&ir, "bounded"), ["%n", "%t", "%ny"]);
    assert_eq!(range(&ir, "bounded", "%ny"), "!{i32 1, i32 129}");

    let attributed =
        r#"define ptx_kernel void @k() "nvvm.maxntid"="256" "nvvm.maxnreg"="40" "nvvm.minctasm"="3" { ret void }"#;
    for ir in [ANNOTATED, attributed] {
        let bounds = &analysed(ir, "")["bounds"];
        assert_eq!(bounds["max_threads"], 256);
        assert_eq!(bounds["max_registers"], 40);
        assert_eq!(bounds["min_blocks"], 3);
    }
}

#[test]
fn a_given_block_becomes_required_and_the_saving_is_reported_needs_clang() {
    let scratch = Scratch::new();
    let source = r#"#include "cuda_lite.h"
        static __device__ __noinline__ int own() { return blockDim.x; }
        __device__ __noinline__ int anyones() { return blockDim.x; }
        extern "C" __global__ __launch_bounds__(256) void strided(volatile float *p, int n) {
          for (int r = 0; r < n; r++) for (int k = 0; k < 12; k++) p[k * blockDim.x + threadIdx.x] += r;
          p[0] = own() + anyones();
        }"#;
    let module = scratch.write("m.ll", cuda_to_ir(&scratch.write("m.cu", source), "-O2"));
    let saving = &regroom(&format!("analyze {module} --specialize --block 128 --format json")).json()["specialized"][0];
    for figure in ["peak", "physical_registers"] {
        assert!(saving[figure]["after"].as_u64() < saving[figure]["before"].as_u64(), "{saving}");
    }

    let compiled = regroom(&format!("compile {module} --specialize --block 128 -o -"));
    assert!(compiled.stderr.contains("strided is specialised for a block of 128"));
    let ptx = compiled.ok();
    assert!(ptx.contains(".reqntid 128, 1, 1") && !ptx.contains(".maxntid"));
    assert_eq!(ptx.matches("%ntid.x").count(), 1, "only the visible callee may still read it");
    assert_eq!(PtxasReport::of(&ptx, "strided").figure("registers"), saving["physical_registers"]["after"]);
    regroom(&format!("compile {module} --specialize --block 512 -o -")).fails(2, &["at most 256"]);
}

#[test]
fn opencls_required_size_reaches_the_ptx_when_code_relies_on_it() {
    let ir = "@a = addrspace(3) global [64 x i32] undef
        define ptx_kernel void @k() !reqd_work_group_size !0 {
          %n = call i32 @llvm.nvvm.read.ptx.sreg.ntid.y()
          store volatile i32 %n, ptr addrspace(3) @a
          ret void
        }
        !0 = !{i32 16, i32 8, i32 1}";
    let ptx = pipe(REGROOM, "compile - -o - --specialize", ir).ok();
    assert!(ptx.contains(".reqntid 16, 8, 1") && ptx.contains("[a], 8;"), "{ptx}");
    assert!(pipe(REGROOM, "compile - -o - --shared a=4*threads", ir).ok().contains(".maxntid 16, 8, 1"));
    let run = pipe(REGROOM, "analyze - --block 64", ir);
    assert!(run.code == Some(1) && run.stderr.contains("(reqd_work_group_size), not 64"), "{run:?}");
}

#[test]
fn amdgpu_kernel_attributes() {
    let v5 = format!("{BOUNDS}/attr_amdgpu_v5.ll");
    let ir = specialised(&v5, "--mcpu gfx90a");
    assert_eq!(stored(&ir, "fixed"), ["64", "0", "%dims", "true"]);
    assert_eq!(range(&ir, "fixed", "%dims"), "!{i16 2, i16 4}");
    assert_eq!(range(&ir, "free", "%size"), "!{i16 1, i16 1025}");

    let bounds = &regroom(&format!("analyze {v5} --mcpu gfx90a --format json")).json()["functions"][0]["bounds"];
    assert_eq!(bounds["block"], json!([64, 2, 1]));
    assert_eq!(bounds["uniform"], true);
    assert_eq!(bounds["max_groups"], json!([100, 1, 1]));

    // Nothing reads the count once the comparison is folded, so here it is stored.
    let scratch = Scratch::new();
    let uneven = read(&v5).replace("i1 %whole,", "i32 %count,").replace("\"uniform-work-group-size\"=\"true\"", "");
    let ir = specialised(&scratch.write("uneven.ll", uneven), "--mcpu gfx1100");
    assert_eq!(range(&ir, "fixed", "%count"), "!{i32 1, i32 101}");
    assert_eq!(range(&ir, "fixed", "%rem"), "!{i16 0, i16 64}");

    let ir = specialised(&format!("{BOUNDS}/attr_amdgpu_v4.ll"), "--mcpu gfx908");
    assert_eq!(stored(&ir, "clamped"), ["64"]);
}

const SPECIALISE: &str = "compile tests/cases/rewrite/specialize_old_llc.ll --specialize --block 128 -o -";

/// Checks that an llc before 22 still prints the bounds of a module that LLVM 22's library has rewritten.
pub fn check_bounds_survive(llc: &str) {
    assert!(regroom(&format!("{SPECIALISE} --llc {llc}")).ok().contains(".reqntid 128"));

    let expected = pipe(llc, "-mtriple=nvptx64-nvidia-cuda -mcpu=sm_80", ANNOTATED).ok();
    for change in ["--fix", "--specialize", "--fix --specialize"] {
        let ptx = pipe(REGROOM, &format!("compile - -o - --mcpu sm_80 --llc {llc} {change}"), ANNOTATED).ok();
        assert_eq!(ptx, expected);
    }
}

#[test]
fn an_llc_that_drops_a_bound_is_caught() {
    let scratch = Scratch::new();
    let forgetful = scratch.script("llc", "llc-22 \"$@\" | grep -v '^.reqntid'");
    regroom(&format!("{SPECIALISE} --llc {forgetful}")).fails(3, &["`.reqntid`"]);
}
