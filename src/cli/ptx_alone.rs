//! Finds the goals that a build passes by, because a GPU gets only PTX, which its driver assembles at run time.

use std::collections::BTreeSet;

use super::compiler_steps::Steps;
use super::drop_in::Task;
use crate::binary::{Finder, ImageKind};
use crate::diagnostic::Named;
use crate::request::Request;
use crate::target::Processor;
use crate::target::nvptx::gpu::Gpu;
use crate::{Error, ptx};

/// A GPU that would run the PTX for `ptx`, which comes with no machine code.
pub(super) struct Gap {
    gpu: Gpu,
    ptx: Gpu,
}

/// Returns the gaps for the GPUs that the call names, and for those that the settings name.
pub(super) fn gaps(steps: &Steps, task: &Task) -> Vec<Gap> {
    let is_alone = |ptx: &Gpu| !steps.cubins.iter().any(|cubin| cubin.capability() == ptx.capability());
    let mut gaps: Vec<Gap> = steps.ptx.iter().copied().filter(is_alone).map(|ptx| Gap { gpu: ptx, ptx }).collect();

    for &named in task.options.settings.entries.iter().flat_map(|entry| &entry.gpus) {
        let Processor::Nvidia(gpu) = named else { continue };
        // A driver takes machine code of its GPU's major version if it can, and else the newest PTX that it can read.
        let is_readable = |target: &Gpu| target.capability() <= gpu.capability();
        let runs_cubin = steps.cubins.iter().any(|it| is_readable(it) && it.capability() / 10 == gpu.capability() / 10);
        let newest = steps.ptx.iter().copied().filter(is_readable).max_by_key(|ptx| ptx.capability());
        if !runs_cubin && let Some(ptx) = newest.filter(is_alone) {
            gaps.push(Gap { gpu, ptx });
        }
    }
    gaps
}

/// Refuses the outputs of the finished call, if a kernel in them has a goal for the GPU of one of the `gaps`.
pub(super) fn refuse(gaps: &[Gap], steps: &Steps, task: &Task) -> Result<(), Error> {
    let request = Request::new(&task.options, &task.rewriting, &[]);
    let mut capabilities = BTreeSet::new();
    let mut kernels = BTreeSet::new();

    let mut finder = Finder::default();
    for output in &steps.outputs {
        let Some(file) = output.metadata().ok().filter(|found| found.is_file()) else { continue };
        for image in finder.in_file(output, file.len())? {
            let is_in_image = |gap: &&Gap| image.kind == ImageKind::Ptx && image.gpu == Some(gap.ptx.to_string());
            for gap in gaps.iter().filter(is_in_image) {
                for kernel in ptx::kernels(&String::from_utf8_lossy(&image.bytes()?)) {
                    let asked = request.kernel(kernel, Some(Processor::Nvidia(gap.gpu)));
                    if asked.goal.is_some() || asked.overlay {
                        capabilities.insert(gap.gpu.capability());
                        kernels.insert(kernel.to_owned());
                    }
                }
            }
        }
    }

    let (Some(kernel), Some(newest)) = (kernels.first(), capabilities.last()) else { return Ok(()) };
    let gpus: Vec<String> = capabilities.iter().map(|capability| format!("sm_{capability}")).collect();
    let others = if kernels.len() > 1 { format!(" and {} more", kernels.len() - 1) } else { String::new() };
    Err(Error::refused(format!(
        "for {}, this build has only the PTX of {}{others}, which the driver assembles at run time (for machine code, \
         give nvcc `-gencode arch=compute_{newest},code=sm_{newest}`, or put `{newest}-real` in \
         CMAKE_CUDA_ARCHITECTURES)",
        gpus.join(", "),
        Named(kernel),
    )))
}
