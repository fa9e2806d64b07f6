//! Random PTX kernels run in the interpreter.

use super::execute;
use crate::common::*;
use crate::random_ptx;

#[test]
fn the_kernels_are_valid_and_use_no_undefined_value() {
    for seed in 0..8 {
        let random_ptx::Kernel { ptx, flags, launch } = random_ptx::kernel(seed);
        execute(&ptx, &launch, &format!("seed {seed} {flags}"));
        PtxasReport::of(&ptx.replace('\r', ""), "k");
    }
}
