//! What a module declares, as plain values that outlive LLVM's own.

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use crate::target::{BlockSize, LaunchBounds};

/// A read-only view of the module that is being compiled.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(Default))]
pub struct ModuleInfo {
    pub(crate) functions: Vec<FunctionInfo>,
    pub(crate) shared: Vec<SharedVariable>,
    /// Of every function, variable and alias.
    pub(crate) names: FxHashSet<String>,
    /// The functions that it only declares.
    pub(crate) undefined: Vec<String>,
    function_by_name: FxHashMap<String, usize>,
}

impl ModuleInfo {
    pub(crate) fn new(functions: Vec<FunctionInfo>, shared: Vec<SharedVariable>, names: FxHashSet<String>) -> Self {
        let function_by_name = functions.iter().map(|function| function.name.clone()).zip(0..).collect();
        Self { functions, shared, names, undefined: Vec::new(), function_by_name }
    }

    pub(crate) fn add_copy(&mut self, original: &str, copy: &str) {
        let Some(original) = self.function(original).cloned() else { return };
        self.names.insert(copy.to_owned());
        self.function_by_name.insert(copy.to_owned(), self.functions.len());
        self.functions.push(FunctionInfo { name: copy.to_owned(), ..original });
    }

    /// The kernels, in the order of the module.
    pub fn kernels(&self) -> impl Iterator<Item = &FunctionInfo> {
        self.functions.iter().filter(|function| function.kernel)
    }

    /// A function that the module defines.
    pub fn function(&self, name: &str) -> Option<&FunctionInfo> {
        self.function_by_name.get(name).map(|&index| &self.functions[index])
    }
}

/// A function that the module defines.
#[derive(Clone, Debug)]
pub struct FunctionInfo {
    pub(crate) name: String,
    pub(crate) kernel: bool,
    /// Another module can name it.
    pub(crate) visible: bool,
    /// The linker may put another definition in its place.
    pub(crate) replaceable: bool,
    /// The IR names it other than to call it.
    pub(crate) address_taken: bool,
    pub(crate) bounds: LaunchBounds,
    pub(crate) block: Option<BlockSize>,
    /// The most that it is launched with.
    pub(crate) dynamic_shared: Option<u32>,
    pub(crate) cpu: Option<String>,
    pub(crate) features: String,
}

impl FunctionInfo {
    /// Its name as the assembly spells it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the host launches it.
    pub fn is_kernel(&self) -> bool {
        self.kernel
    }

    /// The largest block to compile it for: the one that the user gave, or else its launch bound.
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
    /// It has no definition here. With no size either, the launch gives it one.
    pub external: bool,
    pub visible: bool,
}

/// The source-level spelling of a C++ or Rust symbol.
pub(crate) fn demangle(name: &str) -> Option<String> {
    // Rust's old mangling is valid C++ mangling too, so it goes first, and only with its hash.
    let is_rust = name.starts_with("_R") || (name.ends_with('E') && name.rfind("17h") == name.len().checked_sub(20));
    if let Some(symbol) = rustc_demangle::try_demangle(name).ok().filter(|_| is_rust) {
        return Some(format!("{symbol:#}"));
    }
    name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok())?
}

/// The same without parameters and return type.
pub(crate) fn terse_name(symbol: &str) -> Option<String> {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let full = demangle(symbol)?;
    if full.contains('(') {
        cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
    } else {
        Some(full)
    }
}

/// Whether `wanted` is the function's symbol or its source name, or a pattern with `*` and `?` that fits either.
///
/// The source name may go without its parameters, and then also without its template arguments and its scope.
pub(crate) fn is_named(symbol: &str, wanted: &str) -> bool {
    // With parameters, a star is a pointer.
    let pattern = (!wanted.contains('(')).then(|| WildMatch::new(wanted));
    let fits = |name: &str| name == wanted || pattern.as_ref().is_some_and(|pattern| pattern.matches(name));
    let is_source_name = |full: String| {
        let name = terse_name(symbol).unwrap_or_else(|| full.clone());
        let plain = name.split('<').next().unwrap_or(&name);
        [&full, &name, plain, plain.rsplit("::").next().unwrap_or(plain)].into_iter().any(fits)
    };
    fits(symbol) || is_symbol(symbol, wanted) || demangle(symbol).is_some_and(is_source_name)
}

/// Whether `name` is `symbol`, before or after llc has made it legal in PTX.
pub(crate) fn is_symbol(symbol: &str, name: &str) -> bool {
    symbol == name || symbol == crate::ptx::names::escaped(name.as_bytes())
}
