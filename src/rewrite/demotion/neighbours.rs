//! Finds what the rest of a module says about a kernel's shared memory.

use rustc_hash::FxHashSet;

use crate::analysis::CallGraph;
use crate::front::Decoded;
use crate::shared::{Layout, SharedTable};
use crate::symbols::{ModuleInfo, template_name};

pub(super) struct Neighbours {
    /// The templates of which some instance uses dynamic shared memory.
    dynamic_templates: FxHashSet<String>,
    /// The device functions that name a dynamic array, and that more than one kernel may run.
    shared_callees: FxHashSet<usize>,
}

impl Neighbours {
    /// With `is_relocatable`, the kernels of other modules may call every function that they can see.
    pub fn of(info: &ModuleInfo, decoded: &Decoded, table: &SharedTable, is_relocatable: bool) -> Self {
        let calls = &decoded.calls;
        let names_dynamic = |&function: &usize| {
            let is_dynamic =
                |name: &String| calls.assembly_arrays.iter().any(|array| array.is_external && array.name == *name);
            let globals = &calls.nodes[function].globals;
            table.named(globals).iter().any(|(_, array)| array.is_dynamic()) || globals.iter().any(is_dynamic)
        };

        let mut reached = FxHashSet::default();
        if is_relocatable {
            let is_open = |&function: &usize| {
                let is_visible = info.function(decoded.name(function)).is_some_and(|own| own.visible && !own.kernel);
                is_visible || calls.nodes[function].address_taken
            };
            reached.extend(calls.called_from((0..calls.nodes.len()).filter(is_open)));
        }
        let mut neighbours = Self { dynamic_templates: FxHashSet::default(), shared_callees: FxHashSet::default() };
        for (index, kernel) in decoded.kernels(info) {
            if Layout::new(table, calls, index).uses_dynamic {
                neighbours.dynamic_templates.extend(template_name(&kernel.name));
            }
            for function in calls.reachable(index).into_iter().filter(names_dynamic) {
                if !reached.insert(function) {
                    neighbours.shared_callees.insert(function);
                }
            }
        }
        neighbours
    }

    /// Returns whether some instance of the kernel's template uses dynamic shared memory.
    pub fn has_dynamic_instance(&self, kernel: &str) -> bool {
        !self.dynamic_templates.is_empty()
            && template_name(kernel).is_some_and(|name| self.dynamic_templates.contains(&name))
    }

    /// Returns whether linking would charge another kernel for this one's static shared memory.
    ///
    /// nvlink gives a dynamic array one address in all kernels that reach it through one function, behind the static
    /// shared memory of the largest.
    pub fn would_be_charged(&self, calls: &CallGraph, kernel: usize) -> bool {
        calls.reachable(kernel).iter().any(|function| self.shared_callees.contains(function))
    }
}
