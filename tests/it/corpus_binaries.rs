//! These tests run on the real libraries and PTX of `tools/corpus/build-ptx.sh`: `REGROOM_CORPUS=DIR tools/test --ignored corpus_binaries`.

use crate::common::*;
use crate::corpus::corpus;
use crate::machine_oracles::*;

#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn the_libraries_have_the_figures_of_cuobjdump() {
    for library in
        ["libs/nvidia/cu13/lib/libcurand.so.10", "libs/nvidia/cu13/lib/libcublas.so.13", "llama/lib/libggml-cuda.so"]
    {
        println!("{library}: {} functions are equal", check_against_cuobjdump(&format!("{}/{library}", corpus())));
    }
}

/// Each module is assembled as it is and under a cap of 40, so that many kernels spill.
#[test]
#[ignore = "needs REGROOM_CORPUS"]
fn spills_by_line_are_ptxass_and_peaks_are_nvdisasms() {
    let scratch = Scratch::new();
    let cubin = scratch.path("k.cubin");
    let (mut kernels, mut spilling) = (0, 0);
    for module in files(corpus() + "/ptx", ".ptx") {
        let ptx = read(&module);
        let gpu = between(&ptx, ".target ", "\n").split(',').next().unwrap();
        for cap in ["", "--override-directive-values -maxrregcount 40"] {
            let assembled = run("ptxas", &format!("-arch={gpu} -v -lineinfo {cap} {module} -o {cubin}"));
            // Some instructions need more registers than the cap allows.
            if assembled.code != Some(0) && !cap.is_empty() {
                continue;
            }
            let report = regroom(&format!("analyze {cubin} --explain --format json")).json();
            for (kernel, spills) in spills_in_log(&assembled.stderr) {
                assert_eq!(spills_by_line(function_in(&report, &kernel)), spills, "{module} {cap}: {kernel}");
                kernels += 1;
                spilling += usize::from(spills != [0, 0]);
            }
            check_against_nvdisasm(&cubin, &report);
        }
    }
    println!("{kernels} builds of kernels agree, of which {spilling} spill");
}
