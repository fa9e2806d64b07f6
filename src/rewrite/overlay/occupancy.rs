//! Finds the blocks per SM of overlaid kernels. Overlay changes what ptxas may reorder, and so the registers.

use std::collections::BTreeMap;

use super::figures::Overlay;
use crate::Error;
use crate::front::{CallTree, Module, PtxModule};
use crate::search::{DynamicUse, KnownLaunch};
use crate::shared::{Layout, SharedTable};
use crate::symbols::FunctionInfo;
use crate::target::nvptx::gpu::Gpu;
use crate::target::nvptx::occupancy::Claims;
use crate::toolchain::Linkage;

/// Fills in the blocks of those `overlays` that save bytes or could. `module` is the one that would ship.
///
/// Without ptxas, the registers are estimates.
pub(crate) fn add_occupancy(module: &PtxModule, overlays: &mut BTreeMap<String, Overlay>) -> Result<(), Error> {
    let (info, gpu, decoded) = (module.info(), module.gpu(), &*module.decode()?);
    if KnownLaunch::on(gpu).is_err() {
        return Ok(());
    }
    let may_gain = |name: &str| overlays.get(name).is_some_and(Overlay::may_gain);
    let kernels: Vec<_> = decoded
        .kernels(info)
        .filter(|(_, kernel)| kernel.usual_block.or(kernel.block).is_some() && may_gain(&kernel.name))
        .collect();
    let only = match kernels[..] {
        [] => return Ok(()),
        [(_, only)] => Some(only.name.as_str()),
        _ => None,
    };
    let assembled = match module.session().find_ptxas()? {
        Some(ptxas) => Some(ptxas.assemble(&module.optimizable(), gpu, only)?),
        None => None,
    };

    let table = SharedTable::new(&[], info);
    for (index, kernel) in kernels {
        let layout = Layout::new(&table, &decoded.calls, index);
        let Some(overlay) = overlays.get_mut(&kernel.name) else { continue };
        let claims = decoded.calls.claims(index);
        let (registers, static_shared, claims) = match &assembled {
            None => {
                let tree = CallTree::of(info, decoded, index, |_| None);
                (tree.estimate_registers(info, decoded)?, layout.static_bytes, claims)
            }
            Some(assembled) => {
                let linkage =
                    Linkage { callees: decoded.calls.reachable_names(index), static_shared: layout.static_bytes };
                let Some(measured) = assembled.as_ref().ok().and_then(|all| all.kernel(&kernel.name, &linkage)) else {
                    continue;
                };
                (measured.resources.registers, measured.resources.static_shared, measured.resources.claims(claims))
            }
        };
        overlay.add_blocks(gpu, kernel, layout.uses_dynamic, claims, registers, static_shared);
    }
    Ok(())
}

impl Overlay {
    /// Returns whether it saves bytes, or would with one more barrier.
    pub fn may_gain(&self) -> bool {
        self.saved_bytes() > 0 || self.advice.is_some()
    }

    /// Fills in the blocks of a kernel that takes this much once it is overlaid.
    pub fn add_blocks(
        &mut self,
        gpu: Gpu,
        kernel: &FunctionInfo,
        uses_dynamic: bool,
        claims: Claims,
        registers: u32,
        static_shared: u64,
    ) {
        let Ok(on_gpu) = KnownLaunch::on(gpu) else { return };
        let dynamic_use = if uses_dynamic { DynamicUse::Own } else { DynamicUse::None };
        let launch = KnownLaunch {
            block: kernel.block,
            usual_block: kernel.usual_block,
            dynamic_shared: kernel.dynamic_shared,
            dynamic_use,
            claims,
            ..on_gpu
        };
        self.blocks = launch.blocks(registers, static_shared);
        if let Some(advice) = &mut self.advice {
            advice.blocks = launch.blocks(registers, static_shared.saturating_sub(advice.bytes));
        }
    }
}
