//! This file holds a module in the instruction model, which is all that the later stages see of MIR or PTX.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use crate::Error;
use crate::analysis::CallGraph;
use crate::code::Code;
use crate::code::ptx::Remarks;
use crate::symbols::{FunctionInfo, ModuleInfo};

/// A module's functions in the instruction model, in the same order, and the calls between them.
pub(crate) struct Decoded {
    pub functions: Vec<Arc<Code>>,
    pub calls: CallGraph,
    /// PTX has these for each function, and MIR has none.
    pub(super) remarks: Option<Vec<Remarks>>,
}

/// What is left of the functions of a PTX module, once each has been decoded and dropped.
pub(crate) struct Scanned {
    pub calls: CallGraph,
    pub remarks: Vec<Remarks>,
}

impl Decoded {
    pub(super) fn new(functions: Vec<Arc<Code>>, info: &ModuleInfo, remarks: Option<Vec<Remarks>>) -> Self {
        let calls = CallGraph::new(&functions, info);
        Self { functions, calls, remarks }
    }

    /// Returns what `cell` holds, after filling it if it is empty. No thread waits for another, which decodes on the pool.
    pub(super) fn once(
        cell: &OnceLock<Arc<Self>>,
        decode: impl FnOnce() -> Result<Self, Error>,
    ) -> Result<Arc<Self>, Error> {
        if let Some(decoded) = cell.get() {
            return Ok(Arc::clone(decoded));
        }
        let decoded = Arc::new(decode()?);
        Ok(Arc::clone(cell.get_or_init(|| decoded)))
    }

    pub fn remarks(&self) -> &[Remarks] {
        self.remarks.as_deref().unwrap_or_default()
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
