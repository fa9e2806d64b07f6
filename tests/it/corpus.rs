//! The oracles on real modules: `REGROOM_CORPUS=DIR tools/test --ignored corpus --nocapture`.

use crate::common::*;
use crate::oracles::*;

/// Triton's IR names neither a target nor a GPU.
const TARGET: &str = "-march=nvptx64 -mcpu=sm_80";

fn corpus() -> String {
    std::env::var("REGROOM_CORPUS").expect("REGROOM_CORPUS names the folder that tools/corpus/build.sh filled")
}

fn modules() -> Vec<String> {
    files(corpus() + "/ir", ".ll")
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
        let check = |module: &String| {
            let mir = run("llc-22", &format!("-O3 {TARGET} -stop-after={stop} {module} -o -")).ok();
            check_round_trip(&mir);
            check_liveness("llc-22", &mir)
        };
        println!(
            "{stop}: same bytes, and LLVM's liveness at {} instructions",
            modules().iter().map(check).sum::<usize>()
        );
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn untouched() {
    modules().iter().for_each(|module| check_untouched(module, &format!("{TARGET} -O3")));
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn static_shared() {
    let with_kernels = modules().into_iter().filter(|module| !module.contains("/lib_"));
    let kernels: usize = with_kernels.map(|module| check_static_shared(&module, TARGET)).sum();
    println!("the static shared memory of {kernels} kernels equals ptxas's");
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn forced_to_three_quarters_of_the_peak() {
    let (mut rewritten, mut refused) = (0, 0);
    for module in modules().into_iter().filter(|module| !module.contains("/lib_")) {
        let report = regroom(&format!("analyze {module} --mcpu sm_80 --ptxas none --format json")).json();
        for kernel in report["functions"].as_array().unwrap().iter().filter(|function| function["kernel"] == true) {
            let (name, cap) =
                (kernel["name"].as_str().unwrap(), (kernel["peak"]["units"].as_i64().unwrap() * 3 / 4).max(1));
            let block = if kernel["threads"].is_null() { "--block 128" } else { "" };
            for ptxas in ["ptxas", "none"] {
                let flags = format!(
                    "--mcpu sm_80 --function {name} {block} --dynamic-shared 0 --max-regs {cap} --strategy demote --ptxas {ptxas}"
                );
                let run = regroom(&format!("compile {module} {flags} -o -"));
                if run.code == Some(0) {
                    // A module that is left alone stays llc's own, and then its user does as the warning says.
                    let is_warned = run.stderr.contains("nothing was rewritten");
                    let ptx = if is_warned { run.stdout.replacen(", debug", "", 1) } else { run.stdout };
                    let registers = PtxasReport::of(&ptx, name).figure("registers");
                    assert!(registers <= cap, "{name}: {registers} registers, not {cap}");
                    rewritten += 1;
                } else {
                    run.fails(1, &["the nearest is 24"]);
                    refused += 1;
                }
            }
        }
    }
    println!(
        "with and without ptxas: {rewritten} compiles reach the cap, and {refused} are refused for a cap below 24"
    );
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn amdgpu_pressure_and_resources() {
    let folder = corpus();
    for gpu in crate::amdgpu::GPUS {
        let (mut instructions, mut overcounted, mut functions) = (0, 0, 0);
        for module in files(format!("{folder}/amdgpu"), ".ll") {
            let (compared, summed) = crate::amdgpu::compare_pressure(&module, gpu, "machine-scheduler");
            (instructions, overcounted) = (instructions + compared, overcounted + summed);
            functions += crate::amdgpu::check_resources(&module, gpu);
        }
        println!("{gpu}: {functions} functions, {instructions} instructions, {overcounted} overcounted by llc");
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn listings_and_pages() {
    for module in modules() {
        if !module.contains("/lib_") {
            crate::explain::check_listing(&module, TARGET);
        }
        let page = regroom(&format!("analyze {module} --mcpu sm_80 --ptxas none --format html")).ok();
        println!("{module}: a page of {} bytes", page.len());
        assert!(page.len() < 5_000_000 && crate::page::visit(&page)["last"]["live"].is_string());
    }
}

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn libclc_assembles_once_it_is_mended() {
    let (scratch, module) = (Scratch::new(), corpus() + "/ir/lib_libclc.ll");
    assert!(regroom(&format!("check {module}")).stdout.contains("`.str"));
    regroom(&format!("check {module} --fix -o {}", scratch.path("mended.ll"))).ok();
    crate::check::assembled(&read(scratch.path("mended.ll"))).unwrap();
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
        let brief = |launch: &serde_json::Value| {
            format!("{} {} {}", launch["kernel"], launch["block"][0], launch["arguments"][0]["value"])
        };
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
        let theirs = run("nvdisasm", &cubin).ok();
        let theirs: f64 = theirs.split("SHI_REGISTERS=").nth(1).unwrap().split('"').next().unwrap().parse().unwrap();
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
    let (mut functions, mut rewritten) = (0, 0);
    for module in [files(&folder, ".ll"), files(&folder, ".bc")].concat() {
        if run("llc-22", &format!("{TARGET} {module} -o /dev/null")).code != Some(0) {
            let reason = regroom(&format!("compile {module} --mcpu sm_80 -o -")).fails(1, &["llc aborts"]);
            println!("llc cannot compile this one, and {reason}");
            continue;
        }
        functions += check_counts("llc-22", &module, TARGET);
        check_untouched(&module, TARGET);
        let report = regroom(&format!("analyze {module} --mcpu sm_80 --ptxas none --format json")).json();
        let kernels = array(&report["functions"]).iter().filter(|function| function["kernel"] == true);
        let Some(worst) = kernels.max_by_key(|kernel| kernel["estimated_registers"].as_u64()) else { continue };
        let block = if worst["threads"].is_null() { "--block 128" } else { "" };
        let goal = format!("--function {} {block} --dynamic-shared 0 --max-regs 24 --ptxas none", worst["name"]);
        assert!(
            regroom(&format!("compile {module} --mcpu sm_80 {goal} -o -")).ok().contains(".maxnreg 24"),
            "{module}"
        );
        rewritten += 1;
    }
    println!(
        "the counts of {functions} functions equal llc's, and a kernel of each of {rewritten} modules is rewritten"
    );
}
