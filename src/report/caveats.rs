//! What is missing from the kernels' figures, and what they must not be mistaken for.

use crate::pipeline::{Analyzed, FunctionFigures};
use crate::target::Target;
use crate::target::nvptx::occupancy::Multiprocessor;

/// Returns a sentence for each caveat that applies.
pub(super) fn caveats(analyzed: &Analyzed) -> Vec<String> {
    let kernels: Vec<&FunctionFigures> = analyzed.functions.iter().filter(|function| function.kernel).collect();
    let mut lines = Vec::new();

    if analyzed.is_debug_build {
        lines.push("These are the figures of a debug build, which ptxas does not optimise.".to_owned());
    }
    if analyzed.target == Target::Nvptx && !kernels.is_empty() {
        match &analyzed.gpu {
            None => lines.push("ptxas and occupancy need a GPU: give --mcpu.".into()),
            Some(gpu) if !is_occupancy_known(gpu) => {
                lines.push(format!("Occupancy is known for the GPUs from sm_70 to sm_121, and not for {gpu}."));
            }
            Some(_) => {}
        }
        if kernels.iter().any(|kernel| kernel.block.is_none()) {
            lines.push("Occupancy needs a block size: give --block.".into());
        }
    }
    if kernels.iter().any(|kernel| kernel.omits_dynamic_shared && kernel.residency.is_some()) {
        lines.push("Dynamic shared memory is used but counted as 0 bytes: give --dynamic-shared.".into());
    }
    if kernels.iter().any(|kernel| has_dynamic_stack(kernel)) {
        lines.push(
            "Scratch marked + is a dynamic stack: recursion, unknown callees or variable arrays need more.".into(),
        );
    }
    lines
}

/// Returns the caveats, one on each line.
pub(super) fn caveats_text(analyzed: &Analyzed) -> String {
    caveats(analyzed).into_iter().map(|caveat| caveat + "\n").collect()
}

fn is_occupancy_known(gpu: &str) -> bool {
    gpu.parse().is_ok_and(|gpu| Multiprocessor::of(gpu).is_some())
}

fn has_dynamic_stack(kernel: &FunctionFigures) -> bool {
    kernel.allocation.is_some_and(|allocation| allocation.has_dynamic_stack == Some(true))
}
