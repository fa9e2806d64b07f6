//! NVIDIA's pragma, which lets ptxas spill to shared memory: how a candidate gets it, and how a kernel loses its own.

use std::collections::BTreeMap;

use super::selected::{SelectedKernel, Undemoted};
use crate::front::{Function, Variant};
use crate::toolchain::{Failure, Ptxas, is_mishap};
use crate::{Error, ptx};

pub(crate) const PRAGMA: &str = ".pragma \"enable_smem_spilling\";";
/// The first PTX version that knows the pragma.
pub(crate) const PRAGMA_VERSION: (u32, u32) = (8, 7);

/// Returns the kernel without its own pragma, if it has that.
pub(super) fn without_pragma(kernel: &ptx::Function) -> Option<ptx::Function> {
    let without = kernel.text.contains(ptx::SPILLING_PRAGMA).then(|| kernel.without(ptx::is_spilling_pragma))?;
    (without.text != kernel.text).then_some(without)
}

/// If ptxas refuses the kernel only because of its own pragma, returns the kernel without that, and ptxas's reason.
pub(super) fn if_refused(
    original: &Undemoted<'_>,
    kernel: &SelectedKernel,
    ptxas: &Ptxas,
) -> Result<Option<(Function, String)>, Error> {
    let Undemoted { module, decoded, .. } = original;
    let Some(without) = module.ptx_function(kernel.index).and_then(without_pragma).map(Function::from) else {
        return Ok(None);
    };
    let reached = decoded.calls.reachable(kernel.index);
    let assemble = |replaced| {
        let assembly = module.cut(&Variant { replaced, ..original.untouched(kernel, &reached) })?;
        ptxas.assemble(&assembly, module.gpu(), Some(&kernel.info.name))
    };
    match assemble(BTreeMap::new())? {
        Err(Failure::Rejected(reason)) if !is_mishap(&reason) => {
            let is_cause = assemble([(kernel.index, &without)].into())?.is_ok();
            Ok(is_cause.then_some((without, reason)))
        }
        _ => Ok(None),
    }
}
