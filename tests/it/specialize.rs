//! Launch bounds, and `--specialize`.

use serde_json::json;

use crate::common::*;

const BOUNDS: &str = "tests/cases/bounds";

/// The values that `function` stores, and its text.
fn stores(module: &str, flags: &str, function: &str) -> (Vec<String>, String) {
    let ir = regroom(&format!("compile {module} --specialize --emit ir -o - {flags}")).ok();
    let body = ir.split(&format!("@{function}(")).nth(1).unwrap().split("\n}").next().unwrap();
    let stored = body
        .lines()
        .filter(|line| line.contains("store "))
        .map(|line| line.split(',').next().unwrap().rsplit(' ').next().unwrap().into());
    (stored.collect(), ir)
}

/// The `!range` of the instruction that defines `value`.
fn range(ir: &str, function: &str, value: &str) -> String {
    let definition = ir
        .split(&format!("@{function}("))
        .nth(1)
        .unwrap()
        .lines()
        .find(|line| line.contains(&format!("{value} = ")))
        .unwrap();
    let node = definition.split("!range ").nth(1).unwrap_or_else(|| panic!("{definition}")).split(',').next().unwrap();
    ir.lines().find_map(|line| line.strip_prefix(&format!("{node} = "))).unwrap().into()
}

#[test]
fn nvptx_bounds_in_both_spellings() {
    for (case, block) in [("annotations", json!([64, 2, 1])), ("attributes", json!([64, 2, 1]))] {
        let module = format!("{BOUNDS}/attr_nvptx_{case}.ll");
        let exact = &regroom(&format!("analyze {module} --format json")).json()["functions"][0];
        assert_eq!((&exact["kernel"], &exact["bounds"]["block"]), (&json!(true), &block));
        let (stored, ir) = stores(&module, "", "exact");
        assert_eq!(stored, ["64", "%t", "2"]);
        assert_eq!(range(&ir, "exact", "%t"), "!{i32 0, i32 64}");
    }
    let (stored, ir) = stores(&format!("{BOUNDS}/attr_nvptx_attributes.ll"), "", "bounded");
    assert_eq!(stored, ["%n", "%t", "%ny"]);
    assert_eq!(range(&ir, "bounded", "%ny"), "!{i32 1, i32 129}");

    let annotated = "define void @k() { ret void }\n!nvvm.annotations = !{!0}\n\
        !0 = !{ptr @k, !\"kernel\", i32 1, !\"maxntidx\", i32 256, !\"maxnreg\", i32 40, !\"minctasm\", i32 3}";
    let attributed = "define ptx_kernel void @k() \"nvvm.maxntid\"=\"256\" \"nvvm.maxnreg\"=\"40\" \"nvvm.minctasm\"=\"3\" { ret void }";
    for ir in [annotated, attributed] {
        let bounds = &pipe(REGROOM, "analyze - --format json", ir).json()["functions"][0]["bounds"];
        assert_eq!(
            ["max_threads", "max_registers", "min_blocks"].map(|key| bounds[key].as_u64().unwrap()),
            [256, 40, 3]
        );
    }
}

#[test]
fn a_given_block_becomes_required_and_the_saving_is_reported() {
    let scratch = Scratch::new();
    let source = "#include \"cuda_lite.h\"\nstatic __device__ __noinline__ int own() { return blockDim.x; }\n\
        __device__ __noinline__ int anyones() { return blockDim.x; }\n\
        extern \"C\" __global__ __launch_bounds__(256) void strided(volatile float *p, int n) {\n\
        for (int r = 0; r < n; r++) for (int k = 0; k < 12; k++) p[k * blockDim.x + threadIdx.x] += r;\n p[0] = own() + anyones(); }";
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
    let ir = "@a = addrspace(3) global [64 x i32] undef\ndefine ptx_kernel void @k() !reqd_work_group_size !0 {\n\
        %n = call i32 @llvm.nvvm.read.ptx.sreg.ntid.y()\n store volatile i32 %n, ptr addrspace(3) @a\n ret void }\n!0 = !{i32 16, i32 8, i32 1}";
    let ptx = pipe(REGROOM, "compile - -o - --specialize", ir).ok();
    assert!(ptx.contains(".reqntid 16, 8, 1") && ptx.contains("[a], 8;"), "{ptx}");
    assert!(pipe(REGROOM, "compile - -o - --shared a=4*threads", ir).ok().contains(".maxntid 16, 8, 1"));
    pipe(REGROOM, "analyze - --block 64", ir).fails(2, &["reqd_work_group_size"]);
}

#[test]
fn amdgpu_kernel_attributes() {
    let v5 = format!("{BOUNDS}/attr_amdgpu_v5.ll");
    let (stored, ir) = stores(&v5, "--mcpu gfx90a", "fixed");
    assert_eq!(stored, ["64", "0", "%dims", "true"]);
    assert_eq!(range(&ir, "fixed", "%dims"), "!{i16 2, i16 4}");
    assert_eq!(range(&ir, "free", "%size"), "!{i16 1, i16 1025}");
    let bounds = &regroom(&format!("analyze {v5} --mcpu gfx90a --format json")).json()["functions"][0]["bounds"];
    assert_eq!(
        (&bounds["block"], &bounds["uniform"], &bounds["max_groups"]),
        (&json!([64, 2, 1]), &json!(true), &json!([100, 1, 1]))
    );

    // Nothing reads the count once the comparison is folded, so here it is stored.
    let scratch = Scratch::new();
    let uneven = read(&v5).replace("i1 %whole,", "i32 %count,").replace("\"uniform-work-group-size\"=\"true\"", "");
    let (_, ir) = stores(&scratch.write("uneven.ll", uneven), "--mcpu gfx1100", "fixed");
    assert_eq!([range(&ir, "fixed", "%count"), range(&ir, "fixed", "%rem")], ["!{i32 1, i32 101}", "!{i16 0, i16 64}"]);
    assert_eq!(stores(&format!("{BOUNDS}/attr_amdgpu_v4.ll"), "--mcpu gfx908", "clamped").0, ["64"]);
}

#[test]
fn an_older_llc_prints_the_bounds_of_a_module_that_was_rewritten() {
    let case = "tests/cases/rewrite/specialize_old_llc.ll";
    assert!(
        regroom(&format!("compile {case} --specialize --block 128 --llc llc-19 -o -")).ok().contains(".reqntid 128")
    );
    let annotated = "define void @k() { ret void }\n!nvvm.annotations = !{!0}\n\
        !0 = !{ptr @k, !\"kernel\", i32 1, !\"maxntidx\", i32 256, !\"maxnreg\", i32 40, !\"minctasm\", i32 3}";
    let expected = pipe("llc-19", "-mtriple=nvptx64-nvidia-cuda -mcpu=sm_80", annotated).ok();
    for change in ["--fix", "--specialize", "--fix --specialize"] {
        assert_eq!(
            pipe(REGROOM, &format!("compile - -o - --mcpu sm_80 --llc llc-19 {change}"), annotated).ok(),
            expected
        );
    }
    let scratch = Scratch::new();
    let forgetful = scratch.script("llc", "llc-22 \"$@\" | grep -v '^.reqntid'");
    regroom(&format!("compile {case} --specialize --block 128 --llc {forgetful} -o -")).fails(3, &["`.reqntid`"]);
}
