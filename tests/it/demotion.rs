//! `--max-regs`, `--blocks-per-sm` and `--auto`, judged by ptxas.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::common::*;

const POLYNOMIAL: &str = "examples/polynomial.ll";
const SOURCE: &str = "tests/cases/demote/kernels.cu";
static KERNELS: LazyLock<String> = LazyLock::new(|| cuda_to_ir(SOURCE, "-O2"));

struct Built {
    ptx: String,
    log: String,
    table: Value,
}

impl Built {
    #[track_caller]
    fn new(ir: &str, flags: &str) -> Self {
        let scratch = Scratch::new();
        let run = pipe(REGROOM, &format!("compile - -o - --table {} {flags}", scratch.path("t.json")), ir);
        Self {
            log: run.stderr.clone(),
            ptx: run.ok(),
            table: serde_json::from_str(&read(scratch.path("t.json"))).unwrap(),
        }
    }

    fn kernel(&self, name: &str) -> &Value {
        self.table["kernels"].as_array().unwrap().iter().find(|kernel| kernel["name"] == name).unwrap()
    }

    /// Also that the table tells the host the truth.
    #[track_caller]
    fn fits(&self, kernel: &str, registers: i64) -> PtxasReport {
        let report = PtxasReport::of(&self.ptx, kernel);
        assert!(
            report.figure("registers") <= registers && report.figure("bytes spill") == 0,
            "{}{}",
            self.log,
            report.0
        );
        assert_eq!(self.kernel(kernel)["static_shared"], report.figure("bytes smem"));
        report
    }
}

/// The text of the function whose name starts with `name`, without comments and labels.
fn body(ptx: &str, name: &str) -> String {
    let start = Regex::new(&format!(r"(?m)^[^/\n]*\.(entry|func) [^\n]*\b{name}\w*\(\n[^{{;]*\{{"))
        .unwrap()
        .find(ptx)
        .unwrap()
        .start();
    let text = &ptx[start..start + ptx[start..].find("// -- End function").unwrap()];
    Regex::new(r"\s*//.*|\$L__BB\w+|__local_depot\d+").unwrap().replace_all(text, "").into_owned()
}

#[test]
fn forty_eight_values_fit_in_forty_eight_registers() {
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
fn without_ptxas_the_figures_are_called_estimates() {
    let built = Built::new(&read(POLYNOMIAL), "--max-regs 48 --block 128 --ptxas none");
    assert!(built.log.contains("an estimate") && built.kernel("polynomial")["demotion"]["untouched"].is_null());
    built.fits("polynomial", 48);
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
fn the_block_comes_from_the_flag_or_the_bounds() {
    regroom(&format!("compile {POLYNOMIAL} -o - --max-regs 48")).fails(2, &["give --block"]);
    assert!(
        Built::new(&read(POLYNOMIAL), "--max-regs 48 --block 8,4,3 --strategy demote").ptx.contains(".maxntid 8, 4, 3")
    );
    let built = Built::new(&KERNELS, "--function bounded --max-regs 48 --strategy demote");
    assert_eq!(built.fits("bounded", 48).figure("bytes smem") % (4 * 256), 0);
    pipe(REGROOM, "compile - -o - --function bounded --max-regs 48 --block 512", &KERNELS)
        .fails(2, &["at most 256 threads"]);
}

#[test]
fn the_slab_never_costs_the_step() {
    // sm_86 has 100 KiB, so beside 8000 static bytes there is room for only part of what 32 registers would need.
    let built =
        Built::new(&KERNELS, "--mcpu sm_86 --function beside_static --blocks-per-sm 6 --block 256 --strategy demote");
    let report = PtxasReport::of(&built.ptx, "beside_static");
    assert!(report.figure("registers") <= 40 && report.figure("bytes smem") > 8000);
    assert!(
        6 * (report.figure("bytes smem") + 1024) <= 100 * 1024 && built.log.contains("the slab is full"),
        "{}",
        built.log
    );
}

#[test]
fn unreachable_goals_name_the_nearest() {
    let compile =
        |goal: &str| pipe(REGROOM, &format!("compile - -o - --function beside_static --block 64 {goal}"), &KERNELS);
    compile("--max-regs 8").fails(1, &["the nearest is 24"]);
    compile("--blocks-per-sm 30").fails(1, &["the nearest is 18", "shared memory"]);
    compile("--max-regs 48 --mcpu sm_52").fails(2, &["sm_70"]);
    compile("--max-regs 48 --auto").fails(2, &["cannot be used with"]);
}

#[test]
fn dynamic_shared_memory_keeps_its_alignment() {
    let flags = "--function beside_dynamic --block 96 --max-regs 48";
    let built = Built::new(&KERNELS, &format!("{flags} --dynamic-shared 384"));
    let bytes = built.fits("beside_dynamic", 48).figure("bytes smem");
    assert!(bytes > 0 && bytes % 1024 == 0 && built.log.contains("ptxas refused `pragma`"), "{}", built.log);
    assert_eq!(built.kernel("beside_dynamic")["needs_opt_in"], false);
    pipe(REGROOM, &format!("compile - -o - {flags} --dynamic-shared 384 --strategy pragma"), &KERNELS)
        .fails(1, &["ptxas refuses", "dynamic"]);
    pipe(REGROOM, &format!("compile - -o - {flags}"), &KERNELS).fails(2, &["--dynamic-shared"]);
}

#[test]
fn the_host_is_told_to_opt_in() {
    let built = Built::new(&KERNELS, "--function beside_dynamic --block 512 --max-regs 48 --dynamic-shared 40000");
    assert!(built.log.contains("cudaFuncAttributeMaxDynamicSharedMemorySize to 40000"), "{}", built.log);
    assert_eq!(built.kernel("beside_dynamic")["needs_opt_in"], true);
}

#[test]
fn callees_are_demoted_and_other_kernels_keep_theirs() {
    for debug in ["", "-gline-tables-only", "-g --cuda-noopt-device-debug"] {
        let ir = cuda_to_ir(SOURCE, &format!("-O2 {debug}"));
        let (before, built) = (
            Built::new(&ir, "").ptx,
            Built::new(&ir, "--function calls --block 64 --max-regs 56 --strategy demote --ptxas none"),
        );
        assert!(!built.log.contains("warning"), "{}", built.log);
        let copy = body(&built.ptx, "_Z13shared_calleePKf5Range_regroom_64_calls");
        assert!(
            copy.contains("ld.volatile.shared") && body(&built.ptx, "_ZL10own_callee").contains("ld.volatile.shared")
        );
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
fn a_whole_module_at_once_gives_the_same_for_any_number_of_threads() {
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
fn recursive_and_pointed_to_callees_are_left_alone() {
    let built = Built::new(&KERNELS, "--function awkward_calls --block 64 --max-regs 48 --strategy demote");
    assert!(built.log.contains("it is recursive") && built.log.contains("its address is taken"), "{}", built.log);
    assert!(body(&built.ptx, "awkward_calls").contains("ld.volatile.shared"));
    assert!(PtxasReport::of(&built.ptx, "awkward_calls").figure("registers") <= 48);
}

#[test]
fn hopper() {
    let ir = cuda_to_ir(SOURCE, "-O2 --no-cuda-gpu-arch=sm_80 --cuda-gpu-arch=sm_90a");
    let compile = |flags: &str| pipe(REGROOM, &format!("compile - -o - --block 128 {flags}"), &ir);
    compile("--function trades_registers --max-regs 40").fails(1, &["setmaxnreg"]);
    compile("--function tensor --max-regs 24").fails(1, &["the nearest"]);

    let ptx = compile("--function tensor --max-regs 80 --strategy demote").ok();
    let code = body(&ptx, "tensor");
    let accumulators = code.split("m64n64k16.f32.f16.f16 {").nth(1).unwrap().split('}').next().unwrap();
    let accesses: Vec<&str> = code.lines().filter(|line| line.contains(".volatile.shared")).collect();
    let is_touched =
        |register: &str| accesses.iter().any(|line| line.split([' ', '\t', ',', ';']).any(|word| word == register));
    assert!(!accesses.is_empty() && !accumulators.split(',').any(is_touched));
    assert!(PtxasReport::of(&ptx, "tensor").figure("registers") <= 80);
}

#[test]
fn lines_survive() {
    let ir = cuda_to_ir("examples/polynomial.cu", "-O2 -gline-tables-only");
    let lines = |ptx: &str| {
        Regex::new(r"\.loc\t1 \d+")
            .unwrap()
            .find_iter(ptx)
            .map(|found| found.as_str().to_owned())
            .collect::<std::collections::BTreeSet<_>>()
    };
    let (before, after) =
        (lines(&Built::new(&ir, "").ptx), lines(&Built::new(&ir, "--max-regs 48 --block 128 --strategy demote").ptx));
    assert!(before.len() > 5 && after.is_superset(&before));
}

#[test]
fn from_mir_and_through_the_wrapper() {
    let flags = "--mcpu sm_80 --max-regs 48 --block 128 --strategy demote";
    for stop in STOPS {
        let mir = run("llc-22", &format!("-mcpu=sm_80 {POLYNOMIAL} -stop-after={stop} -o -")).ok();
        Built::new(&mir, &format!("{flags} --stop-after {stop}")).fits("polynomial", 48);
    }
    let expected = Built::new(&read(POLYNOMIAL), flags).ptx;
    let own = "--regroom-max-regs=48 --regroom-block=128 --regroom-strategy demote";
    assert_eq!(regroom(&format!("llc -mcpu=sm_80 {own} {POLYNOMIAL} -o -")).ok(), expected);
    let emitted = regroom(&format!("compile {POLYNOMIAL} {flags} --emit mir -o -")).ok();
    assert_eq!(pipe("llc-22", &format!("-mcpu=sm_80 -x mir -start-after={}", STOPS[2]), &emitted).ok(), expected);
    regroom(&format!("compile {POLYNOMIAL} {flags} --llc llc-19 -o -")).fails(3, &["needs llc 22"]);
}

#[test]
fn auto_says_why_it_leaves_a_kernel_alone() {
    let built = Built::new(&read("examples/saxpy.ll"), "--mcpu sm_80 --auto --block 256");
    assert!(built.log.contains("limited by warps") && !built.ptx.contains(".maxnreg"), "{}", built.log);
    assert!(Built::new(&read(POLYNOMIAL), "--auto --block 256").log.contains("the cost model predicts"));
}

#[test]
fn analyze_shows_the_occupancy() {
    let analyze = |flags: &str| {
        regroom(&format!("analyze {POLYNOMIAL} --block 256 --format json {flags}")).json()["functions"][0].clone()
    };
    let (measured, estimated) = (analyze(""), analyze("--ptxas none"));
    let registers = PtxasReport::of(&Built::new(&read(POLYNOMIAL), "").ptx, "polynomial").figure("registers");
    assert_eq!(measured["ptxas"]["registers"], registers);
    assert_eq!(measured["occupancy"]["blocks_per_sm"], 256 / ((registers + 7) / 8 * 8));
    assert_eq!(measured["occupancy"]["limiter"], "registers");
    assert!(estimated["ptxas"].is_null() && estimated["occupancy"]["estimated"] == true);
    assert_eq!(analyze("--dynamic-shared 60000")["occupancy"]["limiter"], "shared memory");
}

#[test]
fn traffic_is_counted_as_nvdisasm_shows_it() {
    for gpu in ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"] {
        for strategy in ["cap", "demote"] {
            let built = Built::new(
                &KERNELS,
                &format!("--mcpu {gpu} --function beside_static --block 512 --max-regs 32 --strategy {strategy}"),
            );
            let scratch = Scratch::new();
            run(
                "ptxas",
                &format!(
                    "-arch={gpu} -e beside_static {} -o {}",
                    scratch.write("k.ptx", &built.ptx),
                    scratch.path("k.cubin")
                ),
            )
            .ok();
            let sass = run("nvdisasm", &format!("-c {}", scratch.path("k.cubin"))).ok();
            let bytes = |opcodes: &str| {
                let accesses = Regex::new(&format!(r"\b(?:{opcodes})(\.\S+)? ")).unwrap();
                let width = |found: regex::Match<'_>| {
                    [(".128", 16), (".64", 8)]
                        .iter()
                        .find(|(mark, _)| found.as_str().contains(mark))
                        .map_or(4, |width| width.1)
                };
                accesses.find_iter(&sass).map(width).sum::<u64>()
            };
            let ours = &built.kernel("beside_static")["demotion"]["chosen"]["ptxas"];
            assert_eq!(
                [&ours["local_traffic"], &ours["shared_traffic"]],
                [bytes("STL|LDL"), bytes("STS|LDS")],
                "{gpu}"
            );
            assert_eq!(ours["other_traffic"], bytes("LDG|STG|LD|ST"), "{gpu}");
            assert!(bytes("STS|LDS") > 0 && (strategy != "cap" || bytes("STL|LDL") > 0));
        }
    }
}

#[test]
fn fused_multiply_adds_stay_fused() {
    let fused = |flags: &str| {
        let (scratch, built) = (Scratch::new(), Built::new(&KERNELS, &format!("--function halves --block 64 {flags}")));
        run(
            "ptxas",
            &format!("-arch=sm_80 -e halves {} -o {}", scratch.write("k.ptx", &built.ptx), scratch.path("k.cubin")),
        )
        .ok();
        let sass = run("nvdisasm", &format!("-c {}", scratch.path("k.cubin"))).ok();
        (sass.matches("HFMA2").count(), sass.matches("HMUL2").count())
    };
    assert_eq!(fused("--max-regs 32 --strategy demote").1, 0);
    assert!(fused("").0 >= 40);
}

#[test]
fn a_weak_callee_is_not_bypassed() {
    let weak = Regex::new(r"define (dso_local [^@]*@_Z13shared_callee)")
        .unwrap()
        .replace(&KERNELS, "define weak $1")
        .into_owned();
    let built = Built::new(&weak, "--function calls --block 64 --max-regs 56 --strategy demote");
    assert!(built.log.contains("it is weak") && !built.ptx.contains("Range_regroom"), "{}", built.log);
}

#[test]
fn early_mir_with_a_byval_callee() {
    let mir = pipe("llc-22", &format!("-mcpu=sm_80 -stop-after={}", STOPS[0]), &KERNELS).ok();
    Built::new(&mir, &format!("--stop-after {} --function calls --block 64 --max-regs 56", STOPS[0])).fits("calls", 56);
}

#[test]
fn a_debug_build_gets_its_own_kernels_figures() {
    let ir = cuda_to_ir(SOURCE, "-O2 -g --cuda-noopt-device-debug");
    let built = Built::new(&ir, "--function beside_static --block 64 --max-regs 255");
    let (ours, theirs) =
        (&built.kernel("beside_static")["demotion"]["untouched"], PtxasReport::of(&built.ptx, "beside_static"));
    assert_eq!([&ours["registers"], &ours["static_shared"]], [theirs.figure("registers"), 8000]);
}
