//! These tests cover `--shared` and `--table`.

use serde_json::{Value, json};

use crate::common::*;

const ARRAYS: &str = "tests/cases/shared/arrays.ll";

fn compile(flags: &str) -> Run {
    regroom(&format!("compile {ARRAYS} --mcpu sm_80 -o - {flags}"))
}

/// Returns the PTX and the table.
fn compile_with_table(flags: &str) -> (String, Value) {
    let scratch = Scratch::new();
    let table = scratch.path("table.json");
    let ptx = compile(&format!("--table {table} --shared staging=64 {flags}")).ok();
    (ptx, read_json(table))
}

const RESIZE_AND_CANCEL: &str = "--shared tile=cancel --shared tile=4096 --shared spare=cancel --shared of.callee=2K";
const MAKE_STATIC: &str = "--shared dynamic=1000";
const SIZE_IN_THREADS: &str = "--shared tile=16*threads --function main --block 16,4,2";

#[test]
fn the_tables_static_bytes_are_ptxass_needs_ptxas() {
    for flags in [RESIZE_AND_CANCEL, MAKE_STATIC, SIZE_IN_THREADS] {
        let (ptx, table) = compile_with_table(flags);
        for kernel in array(&table["kernels"]) {
            let report = PtxasReport::of(&ptx, kernel["name"].as_str().unwrap());
            assert_eq!(kernel["static_shared"], report.figure("bytes smem"), "{flags}");
        }
    }
}

#[test]
fn arrays_are_resized_and_cancelled() {
    let (ptx, table) = compile_with_table(RESIZE_AND_CANCEL);
    assert!(ptx.contains(".shared .align 16 .b8 tile[4096];") && ptx.contains("of_$_callee[2048]"));
    assert!(ptx.contains(".extern .shared .align 8 .b8 dynamic[];") && !ptx.contains("spare"));
    assert_eq!(table["schema"], 1);
    assert_eq!(table["globals"][0], json!({"name": "tile", "bytes": 4096, "align": 16, "state": "resized"}));
    assert_eq!(table["globals"][1], json!({"name": "spare", "bytes": 0, "align": 4, "state": "cancelled"}));
    assert_eq!(table["kernels"][0]["static_shared"], 4096 + 2048);
    assert_eq!(table["renamed"], json!({"of.callee": "of_$_callee"}));
}

#[test]
fn a_dynamic_array_becomes_static() {
    let (ptx, table) = compile_with_table(MAKE_STATIC);
    assert!(ptx.contains(".shared .align 8 .b8 dynamic[1000];") && !ptx.contains(".extern"));
    assert_eq!(table["kernels"][0]["static_shared"], 256 + 1000 + 1024);
}

#[test]
fn a_size_in_threads_bounds_the_launch() {
    let (ptx, table) = compile_with_table(SIZE_IN_THREADS);
    assert!(ptx.contains("tile[2048]") && ptx.contains(".maxntid 16, 4, 2"));
    assert_eq!(table["kernels"][0]["max_threads"], 128);
    assert!(compile("--shared staging=4*threads+8").ok().contains("staging[264]"));
    assert!(compile("--shared staging=4*threads --block 32").ok().contains(".maxntid 32 "));
    compile("--shared tile=16*threads").fails(2, &["`main` has no launch bound", "--block"]);
    compile("--shared tile=16*threads --block 128").fails(2, &["`bounded` allows at most 64 threads"]);
}

#[test]
fn an_empty_array_is_not_compiled_as_empty() {
    let ir = read(ARRAYS).replace("[0 x i32]", "[16 x i32]");
    let body = |ptx: String| ptx[ptx.find(".entry bounded").unwrap()..].to_owned();
    assert_eq!(body(compile("--shared staging=64").ok()), body(pipe("llc-22", "-mcpu=sm_80", &ir).ok()));
    let mir = run("llc-22", &format!("-mcpu=sm_80 {ARRAYS} -stop-after={} -o -", STOPS[2])).ok();
    pipe(REGROOM, "compile - -o - --shared staging=64", &mir).fails(1, &["compiled as an empty array"]);
}

#[test]
fn refusals_name_their_cause() {
    compile("--shared tile=cancel").fails(1, &["cannot cancel `tile`", "`main` still uses it"]);
    compile("--shared tile=47").fails(1, &["`main` accesses bytes 32 to 47", "at least 48"]);
    compile("--shared tile=47 -O0").fails(1, &["at least 48"]);
    compile("--shared tile=48").ok();
    compile("--shared of.callee=48897").fails(1, &["`main` needs", "limit of 49152", "of_$_callee 48897"]);
    compile("--shared of.callee=48896").ok();
    compile("--shared tlie=4").fails(2, &["no shared array is named `tlie`", "tile"]);
    compile("--shared tile=big").fails(2, &["`big` is not a size"]);
}

#[test]
fn a_module_that_is_over_the_limit_by_itself() {
    let ir = read(ARRAYS).replace("[256 x i32]", "[20000 x i32]");
    pipe(REGROOM, "compile - -o - --mcpu sm_80", &ir).fails(1, &["`main` needs 80256 bytes"]);
    pipe(REGROOM, "compile - -o - --mcpu sm_90a", &ir).ok();
    pipe(REGROOM, "compile - -o - --mcpu sm_80 --shared of.callee=64", &ir).ok();
}

#[test]
fn uses_outside_the_instructions_count() {
    let cancel = |addition: &str| pipe(REGROOM, "compile - -o - --shared spare=cancel", &(read(ARRAYS) + addition));
    cancel("define void @f() { call void asm sideeffect \"st.shared.u32 [spare], 1;\", \"\"()\n ret void }")
        .fails(1, &["`f` still uses"]);
    let kept = r#"@llvm.used = appending global [1 x ptr] [ptr addrspacecast (ptr addrspace(3) @spare to ptr)],
        section "llvm.metadata""#;
    cancel(kept).fails(1, &["`llvm.used` still refers"]);
}

#[test]
fn asynchronous_copies_and_short_pointers_count_as_accesses() {
    let copy = "define ptx_kernel void @copies(ptr addrspace(1) %p) {
        call void @llvm.nvvm.cp.async.ca.shared.global.4(
          ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @tile, i32 200), ptr addrspace(1) %p)
        ret void }";
    pipe(REGROOM, "compile - -o - --mcpu sm_80 --shared tile=64", &(read(ARRAYS) + copy))
        .fails(1, &["`copies` accesses bytes 200"]);
    compile("--shared tile=47 -O0 -- -nvptx-short-ptr").fails(1, &["at least 48"]);
}
