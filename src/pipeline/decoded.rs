//! This file holds a module in the instruction model, which is all that the later stages see of MIR or PTX.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::analysis::CallGraph;
use crate::code::Code;
use crate::symbols::{FunctionInfo, ModuleInfo};

/// A module's functions in the instruction model, in the same order, and the calls between them.
pub(super) struct Decoded {
    pub functions: Vec<Arc<Code>>,
    pub calls: CallGraph,
    pub is_ptx: bool,
}

impl Decoded {
    pub fn new(functions: Vec<Arc<Code>>, info: &ModuleInfo) -> Self {
        let calls = CallGraph::new(&functions, info);
        Self { functions, calls, is_ptx: false }
    }

    pub fn name(&self, function: usize) -> &str {
        &self.functions[function].name
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|function| function.name.as_str())
    }

    /// Returns the names of the kernels that have a shared address which may be a bare number.
    pub fn with_bare_addresses(&self, info: &ModuleInfo) -> BTreeSet<String> {
        let has_one = |index| self.calls.may_have_bare_address(index, &self.calls.reachable(index));
        self.kernels(info).filter(|&(index, _)| has_one(index)).map(|(_, kernel)| kernel.name.clone()).collect()
    }

    /// Returns each kernel with its index in the module.
    pub fn kernels<'a>(&self, info: &'a ModuleInfo) -> impl Iterator<Item = (usize, &'a FunctionInfo)> {
        let functions = self.names().enumerate().filter_map(|(index, name)| Some((index, info.function(name)?)));
        functions.filter(|(_, function)| function.kernel)
    }
}
