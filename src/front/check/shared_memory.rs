//! This file finds the kernels that need more shared memory than the GPU allows.

use crate::Error;
use crate::diagnostic::Named;
use crate::finding::Finding;
use crate::front::session::Session;
use crate::shared::{Layout, SharedTable};
use crate::symbols::ModuleInfo;
use crate::target::Target;
use crate::target::nvptx::gpu::SHARED_WITHOUT_OPT_IN;

/// Where each kernel's static shared memory is taken from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sizes {
    FromIr,
    /// Only llc knows which uses are dead. It is run only if the arrays might not fit.
    AskLlc,
}

pub(super) fn findings(session: &Session, info: &ModuleInfo, sizes: Sizes) -> Result<Vec<Finding>, Error> {
    const ADVICE: &str = "shrink an array in the source or with `compile --shared`, or make it dynamic";

    let mut all_padded: u64 = 0;
    for array in &info.shared {
        all_padded = all_padded.saturating_add(array.bytes).saturating_add(array.align.max(16));
    }
    let most_dynamic = info
        .kernels()
        .filter_map(|kernel| session.request.kernel(&kernel.name, session.processor).dynamic_shared)
        .max();
    if excess(session, all_padded, most_dynamic).is_none() {
        return Ok(Vec::new());
    }

    let mut findings = Vec::new();
    for (kernel, bytes) in bytes_by_kernel(session, sizes)? {
        let request = session.request.kernel(&kernel, session.processor);
        if request.is_selected
            && let Some(excess) = excess(session, bytes, request.dynamic_shared)
        {
            let message = format!("{} needs {excess}", Named(&kernel));
            findings.push(Finding::error("shared", message, ADVICE).about(kernel).stopping_llc());
        }
    }
    Ok(findings)
}

/// Says which limit a kernel with so many static `bytes` is over, if it is over any.
fn excess(session: &Session, bytes: u64, dynamic: Option<u32>) -> Option<String> {
    let (static_limit, total_limit) = match session.processor {
        Some(processor) => processor.shared_limits(),
        None => (SHARED_WITHOUT_OPT_IN, None),
    };
    if bytes > static_limit {
        return Some(format!("{bytes} bytes of static shared memory, over the limit of {static_limit}"));
    }

    let limit = total_limit?;
    let dynamic = u64::from(dynamic.unwrap_or(0));
    if bytes.saturating_add(dynamic) > limit {
        return Some(format!("{bytes} static and {dynamic} dynamic bytes of shared memory, over the limit of {limit}"));
    }
    None
}

fn bytes_by_kernel(session: &Session, sizes: Sizes) -> Result<Vec<(String, u64)>, Error> {
    // llc may fail for another of the findings, and then the IR has to do.
    if sizes == Sizes::AskLlc
        && session.target == Target::Nvptx
        && let Ok(kernels) = bytes_after_codegen(session)
    {
        return Ok(kernels);
    }
    session.llvm().shared_bytes_by_kernel()
}

fn bytes_after_codegen(session: &Session) -> Result<Vec<(String, u64)>, Error> {
    let machine = session.machine()?;
    let decoded = machine.decode()?;
    let table = SharedTable::new(&[], &machine.info);

    let bytes = |kernel| Layout::new(&table, &decoded.calls, kernel).static_bytes;
    Ok(decoded.kernels(&machine.info).map(|(index, kernel)| (kernel.name.clone(), bytes(index))).collect())
}
