//! Finds the registers whose values ptxas spills, by assembling the kernel once more with a line table.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::analysis::assembly_names;
use crate::code::Code;
use crate::target::Target;
use crate::target::nvptx::BUILDER_LLVM;
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::Ptxas;
use crate::{Error, ptx, sass};

/// Returns a set for each of `functions`, of which the kernel is last. `assembly` is their PTX, with the cap.
pub(super) fn spilled_registers(
    ptxas: &Ptxas,
    gpu: Gpu,
    assembly: &str,
    functions: &[Arc<Code>],
) -> Result<Vec<FixedBitSet>, Error> {
    let mut with_lines = ptxas.clone();
    with_lines.flags.push("-lineinfo".into());
    let kernel = functions.last().map(|kernel| kernel.name.as_str());
    // ptxas will refuse the candidate too, and its reason is reported there.
    let Ok(assembled) = with_lines.assemble(assembly, gpu, kernel)? else { return Ok(Vec::new()) };
    let lines = sass::spilled_lines(&assembled.binary).map_err(|_| ptxas.unreadable())?;
    let results = ptx::results_on_lines(assembly, &lines);

    let mut all = Vec::new();
    for code in functions {
        let mut spilled = code.register_set();
        for (register, name) in assembly_names(code, Target::Nvptx, BUILDER_LLVM).iter_enumerated() {
            if results.contains(&(code.name.as_str(), name.as_str())) {
                log::debug!("{}: ptxas spills {name}", code.name);
                spilled.insert(register.index());
            }
        }
        all.push(spilled);
    }
    Ok(all)
}
