//! What in a module would make llc abort, or the assembler reject the result.

mod calls;
mod names;

use rustc_hash::FxHashMap;

pub(crate) use self::calls::unlinked_library;
use super::guard::with_context;
use super::load::{Unread, is_bitcode, load};
use super::{debug_names, empty_arrays, read_symbols};
use crate::Error;
use crate::finding::Finding;
use crate::mir::quoting::globals_in;
use crate::symbols::ModuleInfo;
use crate::target::Target;

pub(crate) struct Inspected {
    pub findings: Vec<Finding>,
    /// Under the names that llc gives.
    pub info: ModuleInfo,
    /// Whether a symbol that no other module can name is at fault, so that nobody would mind a new name.
    pub has_local_fault: bool,
}

pub(crate) fn inspect(unread: Unread<'_>, target: Target) -> Result<Inspected, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut findings = calls::findings(&module, target);
        findings.extend(read_symbols::bound_findings(&module));
        let mut has_local_fault = false;
        if target == Target::Nvptx {
            findings.extend(empty_arrays::findings(&module));
            has_local_fault = names::findings(&module, &mut findings);
            if debug_names::has_debug_info(&module) {
                findings.extend(debug_names::findings(&module.print_to_string().to_string_lossy()));
            }
        }
        Ok(Inspected { findings, info: read_symbols::read(&module), has_local_fault })
    })
}

/// Gives each finding the line that declares its symbol.
pub(crate) fn locate(findings: &mut [Finding], source: &[u8]) {
    if is_bitcode(source) || findings.iter().all(|finding| finding.symbol.is_none()) {
        return;
    }
    let text = String::from_utf8_lossy(source);
    let mut lines = FxHashMap::default();
    for (line, number) in text.lines().map(str::trim_start).zip(1..) {
        if ["@", "define ", "declare "].iter().any(|start| line.starts_with(start)) {
            lines.extend(globals_in(line).into_iter().next().map(|(_, name)| (name, number)));
        }
    }
    for finding in findings {
        finding.line = finding.symbol.as_deref().and_then(|symbol| lines.get(symbol).copied());
    }
}

/// Whether a module with this name in it is worth inspecting, though llc got as far as the stop.
pub(crate) fn is_suspect(name: &str) -> bool {
    let is_illegal = crate::ptx::names::flaw(name.as_bytes()).is_some() || crate::ptx::names::shadow(name).is_some();
    is_illegal && !name.starts_with("llvm.")
}
