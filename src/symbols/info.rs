//! What a module declares, as plain values that outlive LLVM's own.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ptx::ModuleAssembly;
use crate::target::{BlockSize, LaunchBounds};

/// A read-only view of the module that is being compiled.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(Default))]
pub struct ModuleInfo {
    pub(crate) functions: Vec<FunctionInfo>,
    pub(crate) shared: Vec<SharedVariable>,
    /// The names of every function, variable and alias.
    pub(crate) names: FxHashSet<String>,
    /// The functions that the module only declares.
    pub(crate) undefined: Vec<String>,
    /// The PTX in its `module asm`.
    pub(crate) assembly: ModuleAssembly,
    /// The shared variables that are known to be declared outside any function, as they are in PTX.
    pub(crate) top_level_arrays: FxHashSet<String>,
    /// The index of each function in `functions`.
    function_by_name: FxHashMap<String, usize>,
}

impl ModuleInfo {
    pub(crate) fn new(functions: Vec<FunctionInfo>, shared: Vec<SharedVariable>, names: FxHashSet<String>) -> Self {
        let function_by_name =
            functions.iter().enumerate().map(|(index, function)| (function.name.clone(), index)).collect();
        Self {
            functions,
            shared,
            names,
            undefined: Vec::new(),
            assembly: ModuleAssembly::default(),
            top_level_arrays: FxHashSet::default(),
            function_by_name,
        }
    }

    /// Records a function that is like `original` in all but its name.
    pub(crate) fn add_copy(&mut self, original: &str, copy: &str) {
        let Some(original) = self.function(original).cloned() else { return };
        self.names.insert(copy.to_owned());
        self.function_by_name.insert(copy.to_owned(), self.functions.len());
        self.functions.push(FunctionInfo { name: copy.to_owned(), ..original });
    }

    /// Returns the kernels, in the order of the module.
    pub fn kernels(&self) -> impl Iterator<Item = &FunctionInfo> {
        self.functions.iter().filter(|function| function.kernel)
    }

    /// Returns the function of that name, if the module defines one.
    pub fn function(&self, name: &str) -> Option<&FunctionInfo> {
        self.function_by_name.get(name).map(|&index| &self.functions[index])
    }
}

/// A function that the module defines.
#[derive(Clone, Debug)]
pub struct FunctionInfo {
    pub(crate) name: String,
    pub(crate) kernel: bool,
    /// Whether another module can name the function.
    pub(crate) visible: bool,
    /// Whether the linker may put another definition in its place.
    pub(crate) replaceable: bool,
    /// Whether the IR names the function other than to call it.
    pub(crate) address_taken: bool,
    /// Whether a parameter points to dynamic shared memory, as a kernel's `local` ones do in OpenCL.
    pub(crate) has_shared_parameter: bool,
    pub(crate) bounds: LaunchBounds,
    pub(crate) block: Option<BlockSize>,
    /// The block that the user calls usual, if `block` allows it.
    pub(crate) usual_block: Option<BlockSize>,
    /// The most dynamic shared memory that it is launched with, in bytes.
    pub(crate) dynamic_shared: Option<u32>,
    pub(crate) cpu: Option<String>,
    pub(crate) features: String,
}

impl FunctionInfo {
    /// Returns its name as the assembly spells it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns whether the host launches it.
    pub fn is_kernel(&self) -> bool {
        self.kernel
    }

    /// Returns the largest block to compile it for: the one that the user gave, or else its launch bound.
    pub fn block(&self) -> Option<BlockSize> {
        self.block
    }
}

/// A global in the shared address space.
#[derive(Clone, Debug)]
pub(crate) struct SharedVariable {
    pub name: String,
    pub bytes: u64,
    pub align: u64,
    /// Whether the module leaves it undefined. If it has no size either, the launch gives it one.
    pub external: bool,
    /// Whether another module can name the variable.
    pub visible: bool,
}
