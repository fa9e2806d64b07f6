//! The parts of checking a module that need only its names or its text.

use super::lines::lines_of_symbols;
use crate::diagnostic::Flag;
use crate::finding::Finding;
use crate::ir::unread::is_bitcode;
use crate::ptx::names;

/// Gives each finding the line that declares its symbol, or the one on which that symbol calls its callee.
pub(crate) fn locate(findings: &mut [Finding], source: &[u8]) {
    if is_bitcode(source) || findings.iter().all(|finding| finding.symbol.is_none()) {
        return;
    }

    let text = String::from_utf8_lossy(source);
    let declares = |line: &str| ["@", "define ", "declare "].iter().any(|start| line.trim_start().starts_with(start));
    let index_of_symbol = lines_of_symbols(&text, declares);
    for finding in findings {
        let mut index = finding.symbol.as_deref().and_then(|symbol| index_of_symbol.get(symbol)).copied();
        if let Some((start, callee)) = index.zip(finding.callee.as_ref()) {
            let call = format!("@{callee}(");
            let mut body = text.lines().skip(start).take_while(|line| *line != "}");
            index = Some(start + body.position(|line| line.contains(&call)).unwrap_or(0));
        }
        finding.line = index.map(|index| index + 1);
    }
}

/// Returns whether a module with this name in it is worth inspecting, though llc got as far as the stop.
pub(crate) fn is_suspect(name: &str) -> bool {
    let is_illegal = names::flaw(name.as_bytes()).is_some() || names::shadow(name).is_some();
    is_illegal && !name.starts_with("llvm.")
}

/// Returns one finding for all the undefined functions that a vendor's device library would define.
pub(crate) fn unlinked_library<'a>(undefined: impl Iterator<Item = &'a str>) -> Option<Finding> {
    let mut missing = undefined.filter_map(|name| Some((name, library_of(name)?)));
    let (name, library) = missing.next()?;
    let subject = match missing.count() {
        0 => format!("`{name}` is"),
        others => format!("`{name}` and {others} more like it are"),
    };
    let message = format!("{subject} called but not defined, so the result cannot be loaded");
    Some(Finding::error("unresolved", message, format!("give {} {library}", Flag("link"))).about(name))
}

fn library_of(function: &str) -> Option<&'static str> {
    if function.starts_with("__nv_") {
        Some("libdevice.10.bc, from the CUDA toolkit's nvvm/libdevice")
    } else if function.starts_with("__ocml_") || function.starts_with("__ockl_") {
        Some("ocml.bc and the like, from ROCm's amdgcn/bitcode")
    } else {
        None
    }
}
