//! These tests give PTX to `analyze`, `diff` and `compile`. MIR's figures and ptxas are the judges.

use std::sync::LazyLock;

use crate::common::*;

static POLYNOMIAL: LazyLock<String> = LazyLock::new(|| to_ptx(&read("examples/polynomial.ll")));
const DEMOTE: &str = "--max-regs 48 --block 128 --strategy demote";

fn to_ptx(ir: &str) -> String {
    pipe("llc-22", "-mcpu=sm_80 -mattr=+ptx87 -o -", ir).ok()
}

fn kernels(flags: &str) -> String {
    to_ptx(&cuda_to_ir("tests/cases/demote/kernels.cu", flags))
}

/// Returns the polynomial with `statements` in front of its return.
fn polynomial_with(statements: &str) -> String {
    assert_eq!(POLYNOMIAL.matches("\tret;").count(), 1);
    POLYNOMIAL.replace("\tret;", &format!("\t{statements}\n\tret;"))
}

/// Holds the figures of llc's PTX against those of its MIR. Returns, for each function, how their peaks compare.
pub fn check_against_mir(ir: &str, flags: &str) -> Vec<&'static str> {
    let ptx = pipe("llc-22", &format!("{flags} -o -"), ir).ok();
    let of_mir = pipe(REGROOM, &format!("analyze - --ptxas none --format json -- {flags}"), ir).json();
    let of_ptx = pipe(REGROOM, "analyze - --ptxas none --format json", &ptx).json();
    assert_eq!(array(&of_ptx["functions"]).len(), array(&of_mir["functions"]).len());

    let bodies = ptx.split("// -- End function").filter(|text| text.contains("// -- Begin function"));
    let mut causes = Vec::new();
    for ((ours, theirs), body) in array(&of_ptx["functions"]).iter().zip(array(&of_mir["functions"])).zip(bodies) {
        for key in ["name", "kernel", "registers", "declared", "static_shared"] {
            assert_eq!(ours[key], theirs[key], "the {key} of {}", theirs["name"]);
        }
        let [ours, theirs] = [ours, theirs].map(|function| function["peak"]["units"].as_u64().unwrap());
        causes.push(if ours == theirs {
            "equal"
        } else if body.contains("// begin inline asm") {
            // MIR has a piece of assembly as one instruction, and sees neither its own registers nor its guards.
            "inline assembly"
        } else if body.contains("// implicit-def") {
            // PTX cannot say where a register's value stops mattering, nor name one that only a comment has.
            "undefined values"
        } else {
            panic!("the peak is {ours} in PTX and {theirs} in MIR, for no known reason:\n{body}")
        });
    }
    causes
}

#[test]
fn llcs_ptx_prints_back_and_has_the_figures_of_its_mir() {
    let mut causes = Vec::new();
    for module in
        [files("examples", ".ll"), files("mir-fixtures/sources", ".ll"), files("tests/cases/resume", ".ll")].concat()
    {
        let ir = read(&module);
        if ir.contains("amdgcn") {
            continue;
        }
        let ptx = to_ptx(&ir);
        assert!(pipe(REGROOM, "compile - -o -", &ptx).ok() == ptx, "{module}");
        causes.extend(check_against_mir(&ir, "-mcpu=sm_80 -mattr=+ptx87"));
    }
    assert!(causes.iter().filter(|&&cause| cause == "equal").count() > 10, "{causes:?}");
}

#[test]
fn no_llc_is_needed() {
    for job in ["analyze - --explain --annotate", &format!("compile - -o - {DEMOTE}")] {
        let mut command = command(REGROOM, &format!("{job} --ptxas none"));
        let output = finish(command.env("PATH", "/nowhere"), POLYNOMIAL.as_bytes()).ok();
        assert!(output.contains("fma.rn.f32"));
    }
}

#[test]
fn values_are_traced_to_their_lines_and_inlined_calls() {
    let ptx = "
        .version 8.0
        .target sm_80
        .entry k(.param .u64 p) {
            .reg .b64 %rd<3>;
            .loc 1 7 3
            ld.param.u64 %rd0, [p];
            .loc 1 9 5
            .loc 2 20 1, function_name $L__name, inlined_at 1 9 5
            ld.global.v2.u64 {%rd1, %rd2}, [%rd0];
            .loc 1 11 1
            st.global.v2.u64 [%rd0], {%rd2, %rd1};
        }
        .file 1 \"k.cu\"
        .file 2 \"inner.h\"
        .section .debug_str { $L__name: .b8 95,90,51,103,101,116,118,0 }
    ";
    let text = pipe(REGROOM, "analyze - --ptxas none --explain", ptx).ok();
    assert!(text.contains("inner.h:20") && text.contains("get") && text.contains("k.cu:9"), "{text}");
    assert!(text.contains("parameter 0\n") && text.contains("next used at k.cu:11"), "{text}");

    assert_eq!(analysed(&POLYNOMIAL, "--ptxas none --explain")["explain"]["at"]["line"], 16);
}

#[test]
fn a_diff_a_page_and_a_budget() {
    let scratch = Scratch::new();
    let before = scratch.write("before.ptx", &*POLYNOMIAL);
    let after = scratch.path("after.ptx");
    let page = regroom(&format!("compile {before} -o {after} {DEMOTE} --ptxas none --format html")).ok();
    assert!(page.contains("ld.volatile.shared"));

    let diff = regroom(&format!("diff {before} {after} --ptxas none --format json")).json();
    let peak = |side: &str| diff["functions"][0][side]["peak"]["units"].as_u64().unwrap();
    assert!(peak("old") == 72 && peak("new") < 56, "{diff}");
    assert_eq!(regroom(&format!("analyze {before} --ptxas none --budget peak=56")).code, Some(1));
    regroom(&format!("analyze {after} --ptxas none --budget peak=56")).ok();
}

#[test]
fn what_needs_ir_says_so() {
    for job in [
        "analyze - --by-pass",
        "analyze - --stop-after finalize-isel",
        "compile - -o - --fix",
        "compile - -o - --emit mir",
    ] {
        pipe(REGROOM, job, &POLYNOMIAL).fails(2, &["is PTX"]);
    }
    pipe(REGROOM, "analyze - --mcpu sm_70", &POLYNOMIAL).fails(2, &["PTX for sm_80, which sm_70 cannot run"]);
    assert_eq!(pipe(REGROOM, "analyze - --mcpu sm_90 --ptxas none --format json", &POLYNOMIAL).json()["gpu"], "sm_90");
}

#[test]
fn a_damaged_module_gets_its_line_and_column() {
    let line_of_return = POLYNOMIAL.lines().position(|line| line == "\tret;").unwrap() + 1;
    let undeclared = polynomial_with("mov.b32 %r1, %r9999;");
    let half = &POLYNOMIAL[..POLYNOMIAL.len() / 2];
    for job in ["analyze -", "compile - -o -"] {
        pipe(REGROOM, job, &undeclared).fails(2, &[&format!("<stdin>:{line_of_return}:15: `%r9999` is not declared")]);
        pipe(REGROOM, job, half).fails(2, &["<stdin>:", "cut short"]);
        pipe(REGROOM, job, ".version 8.0\n.target texmode_unified\n").fails(2, &["does not start with a GPU"]);
    }
}

#[test]
fn an_unknown_instruction_is_kept_and_its_registers_stay_in_place() {
    let flags = format!("{DEMOTE} --ptxas none");
    let is_spilled = |ptx: &str| ptx.lines().any(|line| line.contains(".volatile.shared") && line.ends_with(" %r30;"));
    assert!(is_spilled(&Built::new(&POLYNOMIAL, &flags).ptx));

    let built = Built::new(&polynomial_with("tomorrow.sync.b32 %r30;"), &flags);
    assert!(built.log.contains("does not know (`tomorrow.sync.b32`)"), "{}", built.log);
    assert!(built.ptx.contains("tomorrow.sync.b32 %r30;") && built.ptx.contains("st.volatile.shared"));
    assert!(!is_spilled(&built.ptx));
}

#[test]
fn what_cannot_be_rewritten_safely_is_left_with_the_reason() {
    for (statements, reason) in [("tomorrow L; L:", "names a label"), (".tomorrow x;", "unknown directive")] {
        let job = format!("compile - -o - {DEMOTE} --dynamic-shared 128 --ptxas none");
        pipe(REGROOM, &job, &polynomial_with(statements)).fails(1, &["`polynomial`", reason]);
    }

    let from_zero = polynomial_with("mov.u32 %r0, %tid.x; st.shared.u8 [%r0], 0;");
    let built = Built::new(&from_zero, &format!("{DEMOTE} --dynamic-shared 128 --ptxas none"));
    assert!(built.log.contains("come from no variable") && !built.ptx.contains("slab"), "{}", built.log);
}

#[test]
fn every_strategy_reaches_the_cap_and_reports_the_build_that_ships_needs_ptxas() {
    for strategy in ["best", "demote", "cap", "pragma"] {
        let built = Built::new(&POLYNOMIAL, &format!("--max-regs 48 --block 8,4,4 --strategy {strategy}"));
        let report = PtxasReport::of(&built.ptx, "polynomial");
        assert_eq!(report.figure("registers"), 48);
        assert_eq!(built.kernel("polynomial")["static_shared"], report.figure("bytes smem"));
        assert!(built.ptx.contains(".maxntid 8, 4, 4\n") && built.ptx.contains(".maxnreg 48\n"));
    }
    // Its own output is input like any other.
    let once = Built::new(&POLYNOMIAL, "--max-regs 56 --block 128 --strategy demote");
    let twice = Built::new(&once.ptx, DEMOTE);
    assert!(twice.ptx.contains("%spill_0") && twice.ptx.contains("slab_polynomial_["), "{}", twice.log);
    assert_eq!(PtxasReport::of(&twice.ptx, "polynomial").figure("registers"), 48);
}

#[test]
fn a_kernel_that_fits_keeps_its_bytes_needs_ptxas() {
    assert!(Built::new(&POLYNOMIAL, "--max-regs 128").ptx == *POLYNOMIAL);
}

#[test]
fn callees_are_copied_and_lines_survive_needs_clang() {
    for debug in ["", "-gline-tables-only"] {
        let ptx = kernels(&format!("-O2 {debug}"));
        let built = Built::new(&ptx, "--function calls --block 64 --max-regs 40 --strategy demote");
        assert!(built.ptx.contains("_Z13shared_calleePKf5Range_regroom_64_calls"));
        let report = PtxasReport::of(&built.ptx, "calls");
        assert_eq!(report.figure("registers"), 40);
        assert_eq!(built.kernel("calls")["static_shared"], report.figure("bytes smem"));
        assert_eq!(PtxasReport::of(&built.ptx, "also_calls").figure("bytes smem"), 0);
        if !debug.is_empty() {
            assert!(disassembled(&built.ptx, "-lineinfo -e calls").contains(".debug_line"));
        }
    }
}

#[test]
fn a_whole_module_with_pointers_recursion_and_dynamic_shared_memory_needs_clang() {
    let built = Built::new(&kernels("-O2"), "--block 64 --dynamic-shared 256 --max-regs 56 --strategy demote");
    assert!(built.log.contains("it is recursive") && built.log.contains("its address is taken"), "{}", built.log);
    for kernel in ["beside_dynamic", "beside_static", "calls", "also_calls", "awkward_calls"] {
        let report = PtxasReport::of(&built.ptx, kernel);
        assert!(report.figure("registers") <= 56);
        assert_eq!(built.kernel(kernel)["static_shared"], report.figure("bytes smem"), "{kernel}");
    }
}

#[test]
fn line_tables_alone_do_not_make_a_debug_build_needs_ptxas() {
    let ptx = to_ptx(&read("examples/polynomial.ll").replace("DebugDirectivesOnly", "LineTablesOnly"));
    assert!(ptx.contains(".target sm_80, debug"));
    let built = Built::new(&ptx, DEMOTE);
    assert!(built.log.contains("`debug` has been taken off"), "{}", built.log);
    built.fits("polynomial", 48);

    // An experiment must not set optimised variants against an untouched debug build.
    let scratch = Scratch::new();
    scratch.write("k.ptx", ptx);
    let manifest = "
        version = 1
        gpu = 'sm_80'
        sweep = { max_regs = [48] }
        [[kernel]]
        name = 'polynomial'
        source = 'k.ptx'
        threads = 128
        block = 128
        args = [{ buffer = 'y' }, { buffer = 'y' }, { buffer = 'y' }, { i32 = 0 }]
        buffers.y = { type = 'f32', count = 8192, output = true }
    ";
    let out = scratch.path("out");
    regroom(&format!("experiment run {} --runner static --out {out}", scratch.write("m.toml", manifest))).ok();
    let results = read_json(out + "/results.json");
    let registers: Vec<_> = array(&results["runs"]).iter().map(|run| run["registers"].as_u64().unwrap()).collect();
    assert_eq!(registers[..2], [64, 48]);
}

#[test]
fn a_debug_build_is_left_alone_needs_clang() {
    let ptx = kernels("-O2 -g --cuda-noopt-device-debug");
    pipe(REGROOM, "compile - -o - --function bounded --max-regs 32 --ptxas none", &ptx)
        .fails(1, &["built for debugging"]);
}

#[test]
fn whatever_ptxas_folds_stays_folded_needs_clang() {
    let ptx = to_ptx(&cuda_to_ir("tests/cases/rewrite/fast_divide.cu", "-O3"));
    let fused =
        |goal: &str| disassembled(&Built::new(&ptx, &format!("--block 128 {goal}")).ptx, "").matches("FFMA").count();
    assert!(fused("") > 0);
    assert_eq!(fused("--max-regs 32 --strategy demote"), fused(""));
}

#[test]
fn shared_arrays_are_sized_wherever_they_are_declared_needs_ptxas() {
    const MODULE: &str = "
        .version 8.0
        .target sm_80
        .address_size 64
        .shared .align 4 .f32 first[8], spare[3], tiny[1];
        .extern .shared .align 16 .b8 rest[];
        .visible .entry k() .maxntid 32 {
            .reg .b32 %r<2>;
            .shared .align 8 .b8 own[64];
            mov.u32 %r1, %tid.x;
            st.volatile.shared.v2.u32 [own+32], {%r1, %r1};
            st.volatile.shared.u32 [first+4], %r1;
            st.volatile.shared.u32 [rest], %r1;
            st.volatile.shared.u32 [tiny], %r1;
            ret;
        }
    ";
    let built = Built::new(MODULE, "--shared own=8*threads --shared first=8 --shared spare=cancel --shared rest=100");
    assert!(built.ptx.contains("own[256]") && !built.ptx.contains("spare") && !built.ptx.contains(".extern"));
    assert_eq!(built.kernel("k")["static_shared"], PtxasReport::of(&built.ptx, "k").figure("bytes smem"));

    for (size, reason) in
        [("own=32", "needs at least 40"), ("first=cancel", "still uses it"), ("tiny=64", "cannot grow")]
    {
        pipe(REGROOM, &format!("compile - -o - --shared {size}"), MODULE).fails(1, &[reason]);
    }
}
