//! These tests run `--max-regs`, `--blocks-per-sm` and `--auto`, with ptxas as the judge.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::common::*;

const POLYNOMIAL: &str = "examples/polynomial.ll";
const SOURCE: &str = "tests/cases/demote/kernels.cu";
static KERNELS: LazyLock<String> = LazyLock::new(|| cuda_to_ir(SOURCE, "-O2"));

/// Returns the text of the function whose name starts with `name`, without comments and labels.
fn body(ptx: &str, name: &str) -> String {
    let header = Regex::new(&format!(r"(?m)^[^/\n]*\.(entry|func) [^\n]*\b{name}\w*\(\n[^{{;]*\{{")).unwrap();
    let start = header.find(ptx).unwrap().start();
    let (text, _) = ptx[start..].split_once("// -- End function").unwrap();
    Regex::new(r"\s*//.*|\$L__BB\w+|__local_depot\d+").unwrap().replace_all(text, "").into_owned()
}

#[test]
fn forty_eight_values_fit_in_forty_eight_registers_needs_ptxas() {
    let ir = read(POLYNOMIAL);
    assert!(PtxasReport::of(&Built::new(&ir, "").ptx, "polynomial").figure("registers") > 56);
    for strategy in ["best", "demote"] {
        let built = Built::new(&ir, &format!("--max-regs 48 --block 128 --strategy {strategy}"));
        built.fits("polynomial", 48);
        assert!(built.ptx.contains(".maxntid 128") && built.ptx.contains(".maxnreg 48"));
        assert_eq!(built.kernel("polynomial")["max_threads"], 128);
    }
}

#[test]
fn without_ptxas_the_figures_are_called_estimates_needs_ptxas() {
    let built = Built::new(&read(POLYNOMIAL), "--max-regs 48 --block 128 --ptxas none");
    assert!(built.log.contains("an estimate") && built.kernel("polynomial")["demotion"]["untouched"].is_null());
    built.fits("polynomial", 48);
}

#[test]
fn without_ptxas_a_narrow_miss_gets_a_cap_alone() {
    let narrowly = Built::new(&read(POLYNOMIAL), "--max-regs 72 --ptxas none").ptx;
    assert!(narrowly.contains(".maxnreg 72") && !narrowly.contains(".shared"));
}

#[test]
fn a_kernel_that_fits_is_left_as_llc_prints_it() {
    let expected = run("llc-22", &format!("-mcpu=sm_80 {POLYNOMIAL} -o -")).ok();
    for goal in ["--max-regs 128", "--blocks-per-sm 2 --block 128", "--max-regs 128 --ptxas none"] {
        let built = Built::new(&read(POLYNOMIAL), &format!("--mcpu sm_80 {goal}"));
        assert!(built.ptx == expected && built.log.contains("already"));
    }
}

#[test]
fn the_block_comes_from_the_flag() {
    regroom(&format!("compile {POLYNOMIAL} -o - --max-regs 48")).fails(2, &["give --block"]);
    let built = Built::new(&read(POLYNOMIAL), "--max-regs 48 --block 8,4,3 --strategy demote");
    assert!(built.ptx.contains(".maxntid 8, 4, 3") && built.ptx.contains("ld.volatile.shared"));
}

#[test]
fn the_block_comes_from_the_bounds_needs_clang() {
    let built = Built::new(&KERNELS, "--function bounded --max-regs 48 --strategy demote");
    assert_eq!(built.fits("bounded", 48).figure("bytes smem") % (4 * 256), 0);
    pipe(REGROOM, "compile - -o - --function bounded --max-regs 48 --block 512", &KERNELS)
        .fails(2, &["at most 256 threads"]);
}

#[test]
fn the_slab_never_costs_the_step_needs_clang() {
    // sm_86 has 100 KiB, so beside 8000 static bytes there is room for only part of what 32 registers would need.
    let built =
        Built::new(&KERNELS, "--mcpu sm_86 --function beside_static --blocks-per-sm 6 --block 256 --strategy demote");
    let report = PtxasReport::of(&built.ptx, "beside_static");
    assert!(report.figure("registers") <= 40 && report.figure("bytes smem") > 8000);
    assert!(6 * (report.figure("bytes smem") + 1024) <= 100 * 1024, "{}", built.log);
    assert!(built.log.contains("the slab is full"), "{}", built.log);
}

#[test]
fn unreachable_goals_name_the_nearest_needs_clang() {
    let compile =
        |goal: &str| pipe(REGROOM, &format!("compile - -o - --function beside_static --block 64 {goal}"), &KERNELS);
    compile("--max-regs 8").fails(1, &["the nearest is 24"]);
    compile("--blocks-per-sm 30").fails(1, &["the nearest is 18", "shared memory"]);
    compile("--max-regs 48 --mcpu sm_52").fails(2, &["sm_70"]);
    compile("--max-regs 48 --auto").fails(2, &["cannot be used with"]);
}

#[test]
fn dynamic_shared_memory_keeps_its_alignment_needs_clang() {
    let flags = "--function beside_dynamic --block 96 --max-regs 48";
    let built = Built::new(&KERNELS, &format!("{flags} --dynamic-shared 384"));
    let bytes = built.fits("beside_dynamic", 48).figure("bytes smem");
    assert!(bytes > 0 && bytes % 1024 == 0 && !built.log.contains("pragma"), "{}", built.log);
    assert_eq!(built.kernel("beside_dynamic")["needs_opt_in"], false);
    pipe(REGROOM, &format!("compile - -o - {flags} --dynamic-shared 384 --strategy pragma"), &KERNELS)
        .fails(1, &["ptxas refuses", "dynamic"]);
    pipe(REGROOM, &format!("compile - -o - {flags}"), &KERNELS).fails(2, &["--dynamic-shared"]);
}

#[test]
fn only_a_host_that_opts_in_comes_to_need_that_needs_clang() {
    for (flag, opts_in) in [("", false), ("--opts-in", true)] {
        let goal = "--function beside_dynamic --block 512 --max-regs 48 --dynamic-shared 40000";
        let built = Built::new(&KERNELS, &format!("{goal} {flag}"));
        assert_eq!(built.log.contains("`opts_in = true`"), !opts_in, "{}", built.log);
        assert_eq!(built.kernel("beside_dynamic")["needs_opt_in"], opts_in);
    }
}

#[test]
fn callees_are_demoted_and_other_kernels_keep_theirs_needs_clang() {
    for debug in ["", "-gline-tables-only", "-g --cuda-noopt-device-debug"] {
        let ir = cuda_to_ir(SOURCE, &format!("-O2 {debug}"));
        let before = Built::new(&ir, "").ptx;
        let built = Built::new(&ir, "--function calls --block 64 --max-regs 56 --strategy demote --ptxas none");
        assert!(!built.log.contains("warning"), "{}", built.log);

        // The callee that another kernel shares is copied, and the kernel's own is demoted in place.
        let copy = body(&built.ptx, "_Z13shared_calleePKf5Range_regroom_64_calls");
        assert!(copy.contains("ld.volatile.shared"));
        assert!(body(&built.ptx, "_ZL10own_callee").contains("ld.volatile.shared"));
        assert_eq!(copy.contains(".loc\t"), !debug.is_empty());
        assert!(!built.ptx.contains("own_calleePKfi_regroom"));

        assert_eq!(PtxasReport::of(&built.ptx, "also_calls").figure("bytes smem"), 0);
        assert_eq!(built.kernel("calls")["static_shared"], PtxasReport::of(&built.ptx, "calls").figure("bytes smem"));
        if debug.is_empty() {
            assert_eq!(body(&built.ptx, "also_calls"), body(&before, "also_calls"));
            // The two callees never run together, so their frames overlap.
            assert!(built.fits("calls", 56).figure("bytes smem") < 4 * 64 * 16);
        }
    }
}

#[test]
fn a_whole_module_at_once_gives_the_same_for_any_number_of_threads_needs_clang() {
    let flags = "compile - -o - --block 64 --max-regs 56 --dynamic-shared 256 --strategy demote";
    let with_threads =
        |threads| finish(command(REGROOM, flags).env("RAYON_NUM_THREADS", threads), KERNELS.as_bytes()).ok();
    let ptx = with_threads("1");
    assert!(ptx == with_threads("4"));
    for kernel in ["beside_dynamic", "beside_static", "calls", "also_calls", "awkward_calls", "bounded"] {
        assert!(PtxasReport::of(&ptx, kernel).figure("registers") <= 56);
    }
}

#[test]
fn recursive_and_pointed_to_callees_are_left_alone_needs_clang() {
    let built = Built::new(&KERNELS, "--function awkward_calls --block 64 --max-regs 48 --strategy demote");
    assert!(built.log.contains("it is recursive") && built.log.contains("its address is taken"), "{}", built.log);
    assert!(body(&built.ptx, "awkward_calls").contains("ld.volatile.shared"));
    assert!(PtxasReport::of(&built.ptx, "awkward_calls").figure("registers") <= 48);
}

#[test]
fn hopper_needs_clang() {
    let ir = cuda_to_ir(SOURCE, "-O2 --no-cuda-gpu-arch=sm_80 --cuda-gpu-arch=sm_90a");
    let compile = |flags: &str| pipe(REGROOM, &format!("compile - -o - --block 128 {flags}"), &ir);
    compile("--function trades_registers --max-regs 40").fails(1, &["setmaxnreg"]);
    let by_intrinsic = Regex::new(r#"call void asm sideeffect "setmaxnreg.*"#).unwrap();
    let by_intrinsic = by_intrinsic.replace(&ir, "call void @llvm.nvvm.setmaxnreg.inc.sync.aligned.u32(i32 232)");
    assert_ne!(by_intrinsic, ir);
    pipe(REGROOM, "compile - -o - --block 128 --function trades_registers --max-regs 40", &by_intrinsic)
        .fails(1, &["a lower cap could hang it"]);
    compile("--function tensor --max-regs 24").fails(1, &["`wgmma` instructions alone needs 58"]);

    let ptx = compile("--function tensor --max-regs 80 --strategy demote").ok();
    let code = body(&ptx, "tensor");
    let accumulators = between(&code, "m64n64k16.f32.f16.f16 {", "}");
    let accesses: Vec<&str> = code.lines().filter(|line| line.contains(".volatile.shared")).collect();
    let is_touched =
        |register: &str| accesses.iter().any(|line| line.split([' ', '\t', ',', ';']).any(|word| word == register));
    assert!(!accesses.is_empty() && !accumulators.split(',').any(is_touched));
    assert!(PtxasReport::of(&ptx, "tensor").figure("registers") <= 80);
}

#[test]
fn lines_survive_needs_clang() {
    let ir = cuda_to_ir("examples/polynomial.cu", "-O2 -gline-tables-only");
    let before = source_lines(&Built::new(&ir, "").ptx);
    let after = source_lines(&Built::new(&ir, "--max-regs 48 --block 128 --strategy demote").ptx);
    assert!(before.len() > 5 && after.is_superset(&before));
}

fn source_lines(ptx: &str) -> BTreeSet<String> {
    let directive = Regex::new(r"\.loc\t1 \d+").unwrap();
    directive.find_iter(ptx).map(|found| found.as_str().to_owned()).collect()
}

const DEMOTE_TO_48: &str = "--mcpu sm_80 --max-regs 48 --block 128 --strategy demote";

#[test]
fn from_mir_at_any_stop_needs_ptxas() {
    for stop in STOPS {
        let mir = run("llc-22", &format!("-mcpu=sm_80 {POLYNOMIAL} -stop-after={stop} -o -")).ok();
        Built::new(&mir, &format!("{DEMOTE_TO_48} --stop-after {stop}")).fits("polynomial", 48);
    }
}

#[test]
fn the_wrapper_and_emitted_mir_give_the_same_ptx() {
    let expected = Built::new(&read(POLYNOMIAL), DEMOTE_TO_48).ptx;
    let own = "--regroom-max-regs=48 --regroom-block=128 --regroom-strategy demote";
    assert_eq!(regroom(&format!("llc -mcpu=sm_80 {own} {POLYNOMIAL} -o -")).ok(), expected);

    let emitted = regroom(&format!("compile {POLYNOMIAL} {DEMOTE_TO_48} --emit mir -o -")).ok();
    let (without_record, _) = expected.split_once("\n// What regroom did").unwrap();
    assert_eq!(pipe("llc-22", &format!("-mcpu=sm_80 -x mir -start-after={}", STOPS[2]), &emitted).ok(), without_record);
}

#[test]
fn llc_19_cannot_demote_needs_older_llvm() {
    regroom(&format!("compile {POLYNOMIAL} {DEMOTE_TO_48} --llc llc-19 -o -")).fails(3, &["needs llc 22"]);
}

#[test]
fn auto_says_why_it_leaves_a_kernel_alone_needs_ptxas() {
    let built = Built::new(&read("examples/saxpy.ll"), "--mcpu sm_80 --auto --block 256");
    assert!(built.log.contains("limited by warps") && !built.ptx.contains(".maxnreg"), "{}", built.log);
    assert!(Built::new(&read(POLYNOMIAL), "--auto --block 256").log.contains("the cost model predicts"));
}

#[test]
fn analyze_shows_the_occupancy_needs_ptxas() {
    let analyze = |flags: &str| {
        regroom(&format!("analyze {POLYNOMIAL} --block 256 --format json {flags}")).json()["functions"][0].clone()
    };
    let measured = analyze("");
    let estimated = analyze("--ptxas none");
    let registers = PtxasReport::of(&Built::new(&read(POLYNOMIAL), "").ptx, "polynomial").figure("registers");
    assert_eq!(measured["ptxas"]["registers"], registers);
    assert_eq!(measured["occupancy"]["blocks_per_sm"], 256 / ((registers + 7) / 8 * 8));
    assert_eq!(measured["occupancy"]["limiter"], "registers");
    assert!(estimated["ptxas"].is_null() && estimated["occupancy"]["estimated"] == true);
    assert_eq!(analyze("--dynamic-shared 60000")["occupancy"]["limiter"], "shared memory");
}

#[test]
fn traffic_is_counted_as_nvdisasm_shows_it_needs_clang() {
    for gpu in ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"] {
        for strategy in ["cap", "demote"] {
            let flags =
                format!("--mcpu {gpu} --function beside_static --block 512 --max-regs 32 --strategy {strategy}");
            let built = Built::new(&KERNELS, &flags);
            let sass = disassembled(&built.ptx, "-e beside_static");
            let local = bytes_moved(&sass, "STL|LDL");
            let shared = bytes_moved(&sass, "STS|LDS");

            let ours = &built.kernel("beside_static")["demotion"]["chosen"]["ptxas"];
            assert_eq!(ours["local_traffic"], local, "{gpu}");
            assert_eq!(ours["shared_traffic"], shared, "{gpu}");
            assert_eq!(ours["other_traffic"], bytes_moved(&sass, "LDG|STG|LD|ST"), "{gpu}");
            assert!(shared > 0);
            if strategy == "cap" {
                assert!(local > 0);
            }
        }
    }
}

/// Adds up the widths of the instructions in `sass` whose opcodes match the pattern.
fn bytes_moved(sass: &str, opcodes: &str) -> u64 {
    let accesses = Regex::new(&format!(r"\b(?:{opcodes})(\.\S+)? ")).unwrap();
    let width = |access: &str| match access {
        _ if access.contains(".128") => 16,
        _ if access.contains(".64") => 8,
        _ => 4,
    };
    accesses.find_iter(sass).map(|found| width(found.as_str())).sum()
}

#[test]
fn fused_multiply_adds_stay_fused_needs_clang() {
    let sass = |goal: &str| {
        let built = Built::new(&KERNELS, &format!("--function halves --block 64 {goal}"));
        disassembled(&built.ptx, "-e halves")
    };
    assert!(sass("").matches("HFMA2").count() >= 40);
    assert!(!sass("--max-regs 32 --strategy demote").contains("HMUL2"));
}

#[test]
fn a_weak_callee_is_not_bypassed_needs_clang() {
    let definition = Regex::new(r"define (dso_local [^@]*@_Z13shared_callee)").unwrap();
    let weak = definition.replace(&KERNELS, "define weak $1");
    let built = Built::new(&weak, "--function calls --block 64 --max-regs 56 --strategy demote");
    assert!(built.log.contains("it is weak") && !built.ptx.contains("Range_regroom"), "{}", built.log);
}

#[test]
fn early_mir_with_a_byval_callee_needs_clang() {
    let mir = pipe("llc-22", &format!("-mcpu=sm_80 -stop-after={}", STOPS[0]), &KERNELS).ok();
    Built::new(&mir, &format!("--stop-after {} --function calls --block 64 --max-regs 56", STOPS[0])).fits("calls", 56);
}

#[test]
fn a_debug_build_gets_its_own_kernels_figures_needs_clang() {
    let ir = cuda_to_ir(SOURCE, "-O2 -g --cuda-noopt-device-debug");
    let built = Built::new(&ir, "--function beside_static --block 64 --max-regs 255");
    let ours = &built.kernel("beside_static")["demotion"]["untouched"];
    assert_eq!(ours["registers"], PtxasReport::of(&built.ptx, "beside_static").figure("registers"));
    assert_eq!(ours["static_shared"], 8000);
}

#[test]
fn whatever_ptxas_folds_stays_folded_needs_clang() {
    let source = read("tests/cases/rewrite/fast_divide.cu");
    // The case's own producer and consumer come first. Each round puts another pair in their place.
    let quotient = "__nvvm_div_approx_f(a[k * 4096 + i], b[k * 4096 + i])";
    let sum = "q[k] + y";
    let in_assembly = r#"({ float d; asm("div.full.f32 %0, %1, %2;" : "=f"(d) : "f"(x), "f"(b[k * 4096 + i])); d; })"#;
    let constant = r#"({ float d; asm volatile("div.full.f32 %0, 1.0, %1;" : "=f"(d) : "f"(3.f + k)); d; })"#;
    let flipped = "__builtin_bit_cast(float, __builtin_bit_cast(unsigned, q[k]) ^ 0x80000000) + y";
    let selected = r#"({ float d; asm("{ .reg .pred p; setp.eq.u32 p, 0, 0; selp.f32 %0, %1, 0.0, p; }"
        : "=f"(d) : "f"(q[k])); d; }) + y"#;
    let counted = r#"({ int n; asm volatile("add.u32 %0, WARP_SZ, %1;" : "=r"(n) : "r"(k)); (float)(n + 1); })"#;

    for (producer, consumer) in [
        (quotient, sum),
        (quotient, selected),
        (counted, "__nvvm_sin_approx_f(q[k])"),
        (quotient, flipped),
        (quotient, "__nvvm_mul_rn_f(q[k], 0.5f)"),
        (in_assembly, sum),
        ("__nvvm_rcp_approx_ftz_f(a[k * 4096 + i])", "__nvvm_div_approx_ftz_f(y, q[k])"),
        ("__nvvm_ex2_approx_ftz_f(a[k * 4096 + i])", "__nvvm_rcp_approx_ftz_f(q[k])"),
        (constant, "__nvvm_div_approx_ftz_f(y, q[k])"),
    ] {
        let scratch = Scratch::new();
        let ir = cuda_to_ir(&scratch.write("k.cu", source.replace(quotient, producer).replace(sum, consumer)), "-O3");
        let folded = |goal: &str| {
            let sass = disassembled(&Built::new(&ir, &format!("--block 128 {goal}")).ptx, "");
            ["FFMA", "MUFU", "FMUL.D2"].map(|opcode| sass.matches(opcode).count())
        };
        let untouched = folded("");
        for strategy in ["--strategy demote", "--ptxas none"] {
            assert_eq!(folded(&format!("--max-regs 32 {strategy}")), untouched, "{producer}; {consumer}");
        }
    }
}

#[test]
fn unoptimised_code_is_demoted_too_needs_clang() {
    let built = Built::new(&read(POLYNOMIAL), "-O 0 --block 128 --max-regs 48 --strategy demote");
    assert!(built.ptx.contains("ld.volatile.shared"));
    built.fits("polynomial", 48);
    let built = Built::new(&KERNELS, "-O 0 --function calls --block 64 --max-regs 56 --strategy demote");
    assert!(PtxasReport::of(&built.ptx, "calls").figure("registers") <= 56);
}

#[test]
fn auto_gives_a_kernel_that_does_not_fit_just_what_it_needs_needs_clang() {
    let scratch = Scratch::new();
    let source = read("examples/polynomial.cu").replace("TERMS = 48", "TERMS = 56").replace("TERMS 48", "TERMS 56");
    let built = Built::new(&cuda_to_ir(&scratch.write("k.cu", source), "-O2"), "--auto --block 1024");
    let kernel = built.kernel("polynomial");
    assert_eq!(kernel["demotion"]["untouched"]["blocks_per_sm"], 0);
    assert_eq!(kernel["max_registers"], 64);
    assert!(built.log.contains("too many registers to be launched") && !built.log.contains("inf"), "{}", built.log);
}

#[test]
fn a_kernel_that_calls_libdevice_is_demoted_needs_clang() {
    let scratch = Scratch::new();
    let source = read("tests/cases/rewrite/dynamic_from_zero.cu")
        .replace("*tile = from[i];", "")
        .replace("*tile + r", "__nv_expf(__nv_sqrtf(from[i] + r))");
    let declarations = "extern \"C\" __attribute__((device)) float __nv_sqrtf(float), __nv_expf(float);\n";
    let ir = cuda_to_ir(&scratch.write("k.cu", declarations.to_owned() + &source), "-O3");
    let libdevice = nvidia().join("nvvm/libdevice/libdevice.10.bc");
    let built = Built::new(&ir, &format!("--link {} --block 128 --max-regs 40 --strategy demote", libdevice.display()));
    assert!(built.fits("from_zero", 40).figure("bytes smem") > 0);
}

#[test]
fn a_candidate_is_built_without_its_neighbours_and_has_the_figures_that_it_has_among_them_needs_ptxas() {
    let loads = (0..48).map(|value| format!("%v{value} = load volatile i32, ptr %p\n"));
    let stores = (0..48).map(|value| format!("store volatile i32 %v{value}, ptr %p\n"));
    let ir = read("tests/cases/demote/neighbours.ll").replace("  CROWD\n", &loads.chain(stores).collect::<String>());

    let scratch = Scratch::new();
    let candidate = scratch.path("candidate.ptx");
    let ptxas =
        scratch.script("ptxas", &format!("cp \"$5\" {candidate}\nexec {}/bin/ptxas \"$@\"", nvidia().display()));
    let flags = format!("--mcpu sm_80 --function second --max-regs 40 --strategy cap --ptxas {ptxas}");

    let numbered = Regex::new(r"\.L_x_\d+|__unnamed_\d+").unwrap();
    for module in [ir.clone(), Built::new(&ir, "--mcpu sm_80").ptx] {
        let built = Built::new(&module, &flags);
        let candidate = read(&candidate);
        assert!(!candidate.contains("first"), "{candidate}");
        assert_eq!(built.kernel("second")["static_shared"], 96);

        // The kernel's binary includes its callees.
        let [alone, among] = [&candidate, &built.ptx].map(|ptx| {
            let code = disassembled(ptx, "-e second");
            let instructions = code.lines().filter(|line| line.ends_with(" ;")).collect::<Vec<_>>().join("\n");
            numbered.replace_all(&instructions, "").into_owned()
        });
        assert!(alone.contains("STL"), "{alone}");
        assert_eq!(alone, among);
    }
}
