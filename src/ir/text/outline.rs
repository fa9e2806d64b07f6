//! Spares LLVM the bodies of an embedded module, which are most of its text, when only its symbols are wanted.

use rustc_hash::FxHashSet;

use super::lines::{is_definition, is_end_of_body};
use crate::mir::quoting::globals_in;
use crate::symbols::ModuleInfo;

/// Returns the module with every body replaced by `unreachable`. The lines keep their numbers, for LLVM's messages.
pub(in crate::ir) fn without_bodies(ir: &str) -> String {
    // The module starts on the second line of the MIR file.
    let mut outline = String::from("\n");
    let mut lines = ir.split_inclusive('\n');
    while let Some(line) = lines.next() {
        outline += line;
        if is_definition(line) {
            for _ in lines.by_ref().take_while(|line| !is_end_of_body(line)) {
                outline.push('\n');
            }
            outline += "unreachable }\n";
        }
    }
    outline
}

/// Completes the symbols of an outline with what only the bodies tell: which are called, and whose address is taken.
pub(in crate::ir) fn add_uses(info: &mut ModuleInfo, ir: &str) {
    let mut called = FxHashSet::default();
    let mut address_taken = FxHashSet::default();
    for line in ir.lines() {
        if !line.contains('@') || line.trim_start().starts_with("declare ") {
            continue;
        }
        for (range, name) in globals_in(line) {
            if line[range.end..].starts_with('(') {
                called.insert(name);
            } else {
                address_taken.insert(name);
            }
        }
    }

    info.undefined.retain(|name| called.contains(name.as_str()));
    for function in &mut info.functions {
        function.address_taken = address_taken.contains(function.name.as_str());
    }
}
