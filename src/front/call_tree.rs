//! Finds the functions that are rewritten together with a kernel.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::decoded::Decoded;
use crate::code::Code;
use crate::symbols::ModuleInfo;
use crate::{Error, demote};

/// A call tree holds a kernel and those of its callees, direct or not, that may be rewritten.
pub(crate) struct CallTree {
    /// The functions' indices in the module. Callees come before their callers, so the kernel is last.
    pub members: Vec<usize>,
    /// The callees that are left alone. The walk does not go on beneath them.
    pub excluded: Vec<Excluded>,
}

pub(crate) struct Excluded {
    pub name: String,
    pub reason: String,
}

impl CallTree {
    /// Walks the calls depth first from the function at index `kernel`, and lists the members in post-order.
    ///
    /// `obstacle` gives the language's own reason to leave a callee alone.
    pub fn of(info: &ModuleInfo, decoded: &Decoded, kernel: usize, obstacle: impl Fn(usize) -> Option<String>) -> Self {
        let calls = &decoded.calls;
        let mut tree = Self { members: Vec::new(), excluded: Vec::new() };
        let mut seen = BTreeSet::from([kernel]);
        let mut stack = vec![(kernel, calls.nodes[kernel].callees.iter())];
        while let Some((function, callees)) = stack.last_mut() {
            let Some(&callee) = callees.next() else {
                tree.members.push(*function);
                stack.pop();
                continue;
            };
            if !seen.insert(callee) {
                continue;
            }

            match reason_to_exclude(info, decoded, callee).map(String::from).or_else(|| obstacle(callee)) {
                Some(reason) => {
                    let name = decoded.name(callee).to_owned();
                    tree.excluded.push(Excluded { name, reason });
                }
                None => stack.push((callee, calls.nodes[callee].callees.iter())),
            }
        }
        tree
    }

    /// Returns the members in the instruction model.
    pub fn code(&self, decoded: &Decoded) -> Vec<Arc<Code>> {
        self.members.iter().map(|&member| Arc::clone(&decoded.functions[member])).collect()
    }

    /// Estimates the kernel's physical registers, for when ptxas cannot be asked.
    pub fn estimate_registers(&self, info: &ModuleInfo, decoded: &Decoded) -> Result<u32, Error> {
        let functions = self.code(decoded);
        let estimate = demote::estimate_registers(&functions, decoded.remarks.is_some())?;
        let bound = functions.last().and_then(|kernel| info.function(&kernel.name)?.bounds.registers);
        Ok(estimate.min(bound.unwrap_or(u32::MAX)))
    }
}

fn reason_to_exclude(module: &ModuleInfo, decoded: &Decoded, callee: usize) -> Option<&'static str> {
    let node = &decoded.calls.nodes[callee];
    let info = module.function(decoded.name(callee));
    if node.is_recursive {
        Some("it is recursive")
    } else if node.address_taken {
        Some("its address is taken")
    } else if info.is_some_and(|info| info.replaceable) {
        Some("it is weak, so the linker may replace it")
    } else if node.globals.iter().any(|global| module.function(global).is_some()) {
        // A copy comes first in the module, where inline assembly could not see that function yet.
        Some("it names another function other than in a call")
    } else {
        None
    }
}
