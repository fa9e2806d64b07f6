//! The stages of `regroom check`.

pub(super) mod amdgpu;

use super::session::Session;
use super::{Input, Options, failure};
use crate::Error;
use crate::finding::Finding;
use crate::ir::{self, Inspected, Mends, Renamed, Renaming};
use crate::shared::{Layout, SharedTable};
use crate::symbols::ModuleInfo;
use crate::target::nvptx::gpu::SHARED_WITHOUT_OPT_IN;
use crate::target::{Target, nvptx};

pub(crate) struct Checked {
    pub findings: Vec<Finding>,
    /// With `--fix`, what was renamed; without, what llc renames by itself.
    pub renamed: Renamed,
    pub mended: Option<Vec<u8>>,
}

impl Checked {
    pub fn is_mended(&self, finding: &Finding) -> bool {
        finding.is_fixable && self.mended.is_some()
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.is_error() && !self.is_mended(finding))
    }
}

/// The mended module is bitcode if `as_bitcode` says so, and else as the input is.
pub(crate) fn check(input: &Input, options: &Options, as_bitcode: Option<bool>) -> Result<Checked, Error> {
    let run = || {
        let session = Session::new(input, options)?;
        if input.is_mir {
            return Err(Error::input(format!(
                "{} is MIR; `check` looks at the IR that llc has yet to compile",
                input.name
            )));
        }
        let cpu = session.processor.map(|processor| processor.to_string()).unwrap_or_default();
        let mend = |renaming, as_bitcode| {
            let libraries = options.libraries.iter().map(|library| library.unread(&session.triple)).collect();
            ir::mend(
                session.unread(),
                session.target,
                &cpu,
                &Mends { libraries, renaming, as_bitcode, ..Mends::default() },
            )
        };
        let linked = (!options.libraries.is_empty()).then(|| mend(Renaming::None, true)).transpose()?;
        let linked = linked.map(|linked| input.with_bytes(linked.bytes));
        let mut findings = findings(&Session::new(linked.as_ref().unwrap_or(input), options)?, true)?;
        ir::locate(&mut findings, &input.bytes);
        let as_bitcode = as_bitcode.unwrap_or(ir::is_bitcode(&input.bytes));
        let mended = mend(if options.fix { Renaming::All } else { Renaming::AsLlc }, as_bitcode || !options.fix)?;
        Ok(Checked { findings, renamed: mended.renamed, mended: options.fix.then_some(mended.bytes) })
    };
    run().map_err(|error| failure::with_version_hint(error, input, None))
}

/// Errors first. llc is asked only if `may_ask_llc`, and only about shared memory that might not fit.
pub(super) fn findings(session: &Session<'_>, may_ask_llc: bool) -> Result<Vec<Finding>, Error> {
    let Inspected { mut findings, mut info, .. } = ir::inspect(session.unread(), session.target)?;
    findings.extend(block_conflicts(session, &mut info)?);
    match session.target {
        Target::Nvptx => findings.extend(ptx_version(session)),
        Target::Amdgpu => {
            let lowering = session.hints.may_be_lowered.then(|| ir::lowered(session.unread())).transpose()?;
            findings.extend(amdgpu::findings(session, lowering.flatten().as_ref())?);
        }
    }
    findings.extend(shared_memory(session, &info, may_ask_llc)?);
    ir::locate(&mut findings, &session.input.bytes);
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

fn block_conflicts(session: &Session<'_>, info: &mut ModuleInfo) -> Result<Vec<Finding>, Error> {
    if let Some(wanted) = &session.options.function
        && !info.functions.iter().any(|function| session.selects(&function.name))
    {
        return Err(Error::input(format!("{} defines no function `{wanted}`", session.input.name)));
    }
    let conflicts = info.kernels().filter(|kernel| session.selects(&kernel.name)).filter_map(|kernel| {
        let conflict = kernel.bounds.reconcile(session.options.block).err()?;
        let advice = "change --block or the kernel's launch bounds; --function picks the kernel that --block is for";
        Some(Finding::error("bounds", format!("`{}` {conflict}", kernel.name), advice).about(&kernel.name))
    });
    Ok(conflicts.collect())
}

fn ptx_version(session: &Session<'_>) -> Option<Finding> {
    let gpu = session.gpu()?;
    let (oldest, shown) = (gpu.oldest_ptx(), |version: u32| format!("{}.{}", version / 10, version % 10));
    let lacks =
        |version| format!("PTX {} does not support {gpu}, which needs {} or later", shown(version), shown(oldest));
    match session.features().filter_map(nvptx::ptx_version).max() {
        Some(given) => (given < oldest).then(|| {
            Finding::error("ptx-version", lacks(given), format!("give llc -mattr=+ptx{oldest}, or no version at all"))
                .stopping_llc()
        }),
        None => {
            let named = session.hints.features.iter().filter_map(|feature| nvptx::ptx_version(feature)).max();
            let advice =
                format!("llc ignores that attribute and writes PTX {}; a tool that obeys it will fail", shown(oldest));
            named
                .filter(|&named| named < oldest)
                .map(|named| Finding::warning("ptx-version", format!("the IR's {}", lacks(named)), advice))
        }
    }
}

fn shared_memory(session: &Session<'_>, info: &ModuleInfo, may_ask_llc: bool) -> Result<Vec<Finding>, Error> {
    let dynamic = u64::from(session.options.dynamic_shared.unwrap_or(0));
    let (static_limit, limit) =
        session.processor.map_or((SHARED_WITHOUT_OPT_IN, None), |processor| processor.shared_limits());
    let excess = |bytes: u64| match limit.filter(|&limit| bytes.saturating_add(dynamic) > limit) {
        _ if bytes > static_limit => {
            Some(format!("{bytes} bytes of static shared memory, over the limit of {static_limit}"))
        }
        Some(limit) => {
            Some(format!("{bytes} static and {dynamic} dynamic bytes of shared memory, over the limit of {limit}"))
        }
        None => None,
    };
    let all_padded = info
        .shared
        .iter()
        .fold(0, |sum: u64, array| sum.saturating_add(array.bytes).saturating_add(array.align.max(16)));
    if excess(all_padded).is_none() {
        return Ok(Vec::new());
    }
    // Only llc knows which uses are dead, and it may fail for another of the findings.
    let options = Options { block: None, function: None, stop_after: None, ..session.options.clone() };
    let machine = (may_ask_llc && session.target == Target::Nvptx)
        .then(|| Session::new(session.input, &options)?.machine(session.input.source(), None));
    let kernels: Vec<(String, u64)> = match machine {
        Some(Ok(machine)) => {
            let (calls, table) = (machine.calls(), SharedTable::new(&[], &machine.info));
            let bytes = |index| Layout::new(&table, &calls, index).static_bytes;
            machine.kernels().map(|(index, kernel)| (kernel.name.clone(), bytes(index))).collect()
        }
        _ => ir::shared_bytes_by_kernel(session.unread())?,
    };
    let advice = "shrink an array in the source or with `compile --shared`, or make it dynamic";
    let finding = |(kernel, bytes): (String, u64)| {
        Some(
            Finding::error("shared", format!("`{kernel}` needs {}", excess(bytes)?), advice)
                .about(kernel)
                .stopping_llc(),
        )
    };
    Ok(kernels.into_iter().filter(|(kernel, _)| session.selects(kernel)).filter_map(finding).collect())
}
