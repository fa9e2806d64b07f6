//! This file collects what is wrong with a module under the session's GPU, flags and launch.

use super::shared_memory::{self, Sizes};
use super::{amdgpu, intrinsics};
use crate::Error;
use crate::diagnostic::Named;
use crate::finding::Finding;
use crate::front::session::Session;
use crate::ir::{self, Inspected};
use crate::request::StatedBy;
use crate::symbols::ModuleInfo;
use crate::target::{Target, nvptx};

/// Returns the findings, errors first.
pub(crate) fn findings(session: &Session) -> Result<Vec<Finding>, Error> {
    findings_with(session, Sizes::FromIr)
}

pub(super) fn findings_with(session: &Session, sizes: Sizes) -> Result<Vec<Finding>, Error> {
    let Inspected { mut findings, info, .. } = session.llvm().inspect()?;
    findings.extend(block_conflicts(session, &info)?);
    match session.target {
        Target::Nvptx => findings.extend(ptx_version(session)),
        Target::Amdgpu => {
            let lowering = session.lowering()?;
            findings.extend(amdgpu::findings(session, lowering.as_ref())?);
            // A lowered module has been through instruction selection once.
            if lowering.is_none() {
                findings.extend(intrinsics::findings(session)?);
            }
        }
    }
    findings.extend(shared_memory::findings(session, &info, sizes)?);

    ir::locate(&mut findings, &session.input.bytes);
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

/// Finds the kernels whose launch bounds forbid the block that the user gave.
fn block_conflicts(session: &Session, info: &ModuleInfo) -> Result<Vec<Finding>, Error> {
    const ADVICE: &str =
        "change --block or the kernel's launch bounds; --function picks the kernel that --block is for";
    if let Some(wanted) = &session.request.options.function
        && !info.functions.iter().any(|function| session.request.selects(&function.name))
    {
        return Err(Error::input(format!("{} defines no function `{wanted}`", session.input.name)));
    }

    let mut findings = Vec::new();
    for kernel in info.kernels().filter(|kernel| session.request.selects(&kernel.name)) {
        let request = session.request.kernel(&kernel.name, session.processor);
        if let Err(conflict) = kernel.bounds.reconcile(request.stated_block()) {
            let message = format!("{} {conflict}", Named(&kernel.name));
            let advice = match &request.block {
                Some((_, StatedBy::Entry(place))) => {
                    format!("change the block at {place}, or the kernel's launch bounds")
                }
                _ => ADVICE.to_owned(),
            };
            findings.push(Finding::error("bounds", message, advice).about(&kernel.name));
        }
    }
    Ok(findings)
}

/// Finds a version of PTX, in llc's flags or else in the IR, that is too old for the GPU.
fn ptx_version(session: &Session) -> Option<Finding> {
    let gpu = session.gpu()?;
    let oldest = gpu.oldest_ptx();
    let shown = |version: u32| format!("{}.{}", version / 10, version % 10);
    let too_old =
        |version| format!("PTX {} does not support {gpu}, which needs {} or later", shown(version), shown(oldest));

    if let Some(given) = session.features().filter_map(nvptx::ptx_version).max() {
        if given >= oldest {
            return None;
        }
        let advice = format!("give llc -mattr=+ptx{oldest}, or no version at all");
        return Some(Finding::error("ptx-version", too_old(given), advice).stopping_llc());
    }

    let named = session.hints.features.iter().filter_map(|feature| nvptx::ptx_version(feature)).max()?;
    if named >= oldest {
        return None;
    }
    let advice = format!("llc ignores that attribute and writes PTX {}; a tool that obeys it will fail", shown(oldest));
    Some(Finding::warning("ptx-version", format!("the IR's {}", too_old(named)), advice))
}
