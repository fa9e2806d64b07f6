//! These tests run the oracles on real modules: `REGROOM_CORPUS=DIR tools/test --ignored corpus --nocapture`.

use serde_json::Value;

use crate::common::*;
use crate::oracles::*;
use crate::{amdgpu, check, explain, page};

/// Triton's IR names neither a target nor a GPU.
pub const TARGET: &str = "-march=nvptx64 -mcpu=sm_80";

/// ptxas takes no lower cap on registers than this.
pub const LOWEST_CAP: i64 = 24;

pub fn corpus() -> String {
    std::env::var("REGROOM_CORPUS").expect("REGROOM_CORPUS names the folder that tools/corpus/build.sh filled")
}

pub fn modules() -> Vec<String> {
    files(corpus() + "/ir", ".ll")
}

/// A library has functions but no kernels.
fn is_library(module: &str) -> bool {
    module.contains("/lib_")
}

fn modules_with_kernels() -> Vec<String> {
    modules().into_iter().filter(|module| !is_library(module)).collect()
}

/// Returns the flags that choose `kernel` and describe its launch, with a block only if it has no bound of its own.
fn launch_flags(kernel: &Value) -> String {
    let block = if kernel["threads"].is_null() { "--block 128" } else { "" };
    format!("--mcpu sm_80 --function {} {block} --dynamic-shared 0", kernel["name"])
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn counts() {
    for level in ["-O0", "-O3"] {
        let functions: usize =
            modules().iter().map(|module| check_counts("llc-22", module, &format!("{TARGET} {level}"))).sum();
        println!("{level}: the counts of {functions} functions equal llc's");
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn round_trip_and_liveness() {
    for stop in STOPS {
        let mut instructions = 0;
        for module in modules() {
            let mir = run("llc-22", &format!("-O3 {TARGET} -stop-after={stop} {module} -o -")).ok();
            check_round_trip(&mir);
            instructions += check_liveness("llc-22", &mir);
        }
        println!("{stop}: same bytes, and LLVM's liveness at {instructions} instructions");
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn untouched() {
    for module in modules() {
        check_untouched(&module, &format!("{TARGET} -O3"));
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn static_shared() {
    let kernels: usize = modules_with_kernels().iter().map(|module| check_static_shared(module, TARGET)).sum();
    println!("the static shared memory of {kernels} kernels equals ptxas's");
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn forced_to_three_quarters_of_the_peak() {
    let mut with_ptxas = Outcomes::default();
    let mut without_ptxas = Outcomes::default();
    for module in modules_with_kernels() {
        let report = regroom(&format!("analyze {module} --mcpu sm_80 --ptxas none --format json")).json();
        for kernel in kernels_in(&report) {
            force_demotion(&module, kernel, "ptxas", &mut with_ptxas);
            force_demotion(&module, kernel, "none", &mut without_ptxas);
        }
    }

    for (how, Outcomes { reached, demoted, refused }) in [("with", with_ptxas), ("without", without_ptxas)] {
        println!("{how} ptxas: {reached} kernels reach the cap, {demoted} of them with values in shared memory");
        println!("{how} ptxas: {refused} are refused for a cap below {LOWEST_CAP}");
        assert!(demoted > 0, "no kernel was demoted {how} ptxas, so nothing was tested");
    }
}

/// The outcomes of forced demotion are counted in kernels. The demoted ones are among those that reached the cap.
#[derive(Default)]
struct Outcomes {
    reached: usize,
    demoted: usize,
    refused: usize,
}

/// Caps a kernel at three quarters of its peak. It must reach every cap that ptxas takes, and be refused any other.
fn force_demotion(module: &str, kernel: &Value, ptxas: &str, outcomes: &mut Outcomes) {
    let name = kernel["name"].as_str().unwrap();
    let cap = (kernel["peak"]["units"].as_i64().unwrap() * 3 / 4).max(1);
    let goal = format!("{} --max-regs {cap} --strategy demote --ptxas {ptxas}", launch_flags(kernel));
    let run = regroom(&format!("compile {module} {goal} -o -"));

    // A tiny kernel may already be within a cap that ptxas would not take.
    if cap < LOWEST_CAP && run.code != Some(0) {
        run.fails(1, &[&format!("the nearest is {LOWEST_CAP}")]);
        outcomes.refused += 1;
        return;
    }

    // A module that is left alone stays llc's own, and then its user does as the warning says.
    let is_warned = run.stderr.contains("nothing was rewritten");
    let mut ptx = run.ok();
    if is_warned {
        ptx = ptx.replacen(", debug", "", 1);
    }

    let registers = PtxasReport::of(&ptx, name).figure("registers");
    assert!(registers <= cap, "{name}: {registers} registers, not {cap}");
    outcomes.reached += 1;
    if ptx.contains("__regroom_slab") && ptx.contains("ld.volatile.shared") {
        outcomes.demoted += 1;
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn amdgpu_pressure_and_resources() {
    for gpu in amdgpu::GPUS {
        let mut instructions = 0;
        let mut overcounted = 0;
        let mut functions = 0;
        for module in files(corpus() + "/amdgpu", ".ll") {
            let comparison = amdgpu::compare_pressure(&module, gpu);
            instructions += comparison.instructions;
            overcounted += comparison.overcounted;
            functions += amdgpu::check_resources(&module, gpu);
        }
        println!("{gpu}: {functions} functions, {instructions} instructions, {overcounted} overcounted by llc");
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn listings_and_pages() {
    for module in modules() {
        if !is_library(&module) {
            explain::check_listing(&module, TARGET);
        }
        let page = regroom(&format!("analyze {module} --mcpu sm_80 --ptxas none --format html")).ok();
        println!("{module}: a page of {} bytes", page.len());
        assert!(page.len() < 5_000_000);
        assert!(page::visit(&page)["last"]["live"].is_string());
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn libclc_assembles_once_it_is_mended() {
    let scratch = Scratch::new();
    let module = corpus() + "/ir/lib_libclc.ll";
    assert!(regroom(&format!("check {module}")).stdout.contains("`.str"));
    regroom(&format!("check {module} --fix -o {}", scratch.path("mended.ll"))).ok();
    check::assembled(&read(scratch.path("mended.ll"))).unwrap();
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn launches_under_nvidias_own_headers() {
    let source = "#include <cuda_runtime.h>\n__global__ void k(int *p, float by) {}
        void run(int n) {
          int *p; float by = 2; cudaMalloc(&p, n); k<<<(n + 63) / 64, 64, 8>>>(p, by);
          void *args[] = {&p, &by}; cudaLaunchKernel(k, 1, 128, args);
        }";
    let flags = format!(
        "-x cuda --cuda-host-only --cuda-path={}/cuda12 -fno-discard-value-names -w -S -emit-llvm - -o -",
        corpus()
    );
    for level in ["-O0", "-O2"] {
        let ir = pipe("clang-22", &format!("{flags} {level}"), source).ok();
        let report = pipe(REGROOM, "launches - --format json", &ir).json();
        let brief =
            |launch: &Value| format!("{} {} {}", launch["kernel"], launch["block"][0], launch["arguments"][0]["value"]);
        assert_eq!(
            array(&report["launches"]).iter().map(brief).collect::<Vec<_>>(),
            [r#""_Z1kPif" 64 "p""#, r#""_Z1kPif" 128 "p""#]
        );
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn tritons_ir_has_the_registers_of_tritons_own_binary() {
    let folder = corpus() + "/ir";
    for cubin in files(&folder, ".cubin") {
        let listing = run("nvdisasm", &cubin).ok();
        let theirs: f64 = between(&listing, "SHI_REGISTERS=", "\"").parse().unwrap();
        let ours = analysed(&read(cubin.replace(".cubin", ".ll")), "--mcpu sm_80")["ptxas"]["registers"].take();
        println!("{cubin}: {ours} registers, and {theirs} in Triton's own");
        assert!((ours.as_f64().unwrap() / theirs - 1.0).abs() <= 0.12);
    }

    let layer_norm = read(folder + "/triton_layernorm_bwd.ll");
    assert!(layer_norm.contains("LineTablesOnly"));
    Built::new(&layer_norm, "--mcpu sm_80 --dynamic-shared 32 --max-regs 80").fits("_layer_norm_backward_kernel", 80);
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn other_front_ends_output_as_it_comes() {
    let folder = corpus() + "/as_is";
    let mut functions = 0;
    let mut rewritten = 0;
    for module in [files(&folder, ".ll"), files(&folder, ".bc")].concat() {
        if run("llc-22", &format!("{TARGET} {module} -o /dev/null")).code != Some(0) {
            let reason = regroom(&format!("compile {module} --mcpu sm_80 -o -")).fails(1, &["llc aborts"]);
            println!("llc cannot compile this one, and {reason}");
            continue;
        }
        functions += check_counts("llc-22", &module, TARGET);
        check_untouched(&module, TARGET);

        let report = regroom(&format!("analyze {module} --mcpu sm_80 --ptxas none --format json")).json();
        let worst = kernels_in(&report).max_by_key(|kernel| kernel["estimated_registers"].as_u64());
        let Some(worst) = worst else { continue };
        let ptx = regroom(&format!("compile {module} {} --max-regs 24 --ptxas none -o -", launch_flags(worst))).ok();
        assert!(ptx.contains(".maxnreg 24"), "{module}");
        rewritten += 1;
    }
    println!(
        "the counts of {functions} functions equal llc's, and a kernel of each of {rewritten} modules is rewritten"
    );
}
