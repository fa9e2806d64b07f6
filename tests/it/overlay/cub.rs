//! The oracle here is the union that a user of CUB writes by hand.

use super::run_block;
use crate::common::*;

#[test]
fn separate_storages_come_to_the_size_of_the_union_needs_ptxas() {
    let build =
        |flags: &str| run("nvcc", &format!("-arch=sm_80 -ptx {flags} tests/cases/overlay/cub.cu -o /dev/stdout")).ok();
    let (separate, union) = (build(""), build("-DUNION"));
    let overlaid = Built::new(&separate, "--overlay");

    for kernel in ["raking_scan", "warp_scan", "radix_sort", "merge_sort"] {
        let [before, after, by_hand] =
            [&separate, &overlaid.ptx, &union].map(|ptx| PtxasReport::of(ptx, kernel).figure("bytes smem"));
        println!("{kernel}: from {before} to {after} bytes, where the union has {by_hand}");
        assert!(before > by_hand && after.abs_diff(by_hand) < 16, "{}", overlaid.log);

        let [mut expected, output] = run_block(&overlaid.ptx, kernel, 128, 512);
        if kernel.ends_with("sort") {
            expected.sort_unstable();
        } else {
            for index in 1..expected.len() {
                expected[index] = expected[index].wrapping_add(expected[index - 1]);
            }
        }
        assert_eq!(output, expected, "{kernel}");
    }
}
