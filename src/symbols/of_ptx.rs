//! Reads the symbols of a PTX module.

use rustc_hash::FxHashSet;

use super::info::{FunctionInfo, ModuleInfo, SharedVariable};
use crate::Error;
use crate::ptx::{self, SharedArray};
use crate::target::{BlockSize, LaunchBounds};

impl ModuleInfo {
    pub(crate) fn of_ptx(module: &ptx::Module) -> Result<Self, Error> {
        let mut shared = Vec::new();
        let mut undefined = Vec::new();
        // An initialiser or an alias takes the address of each function that it names.
        let mut mentioned = FxHashSet::default();
        for declaration in module.declarations() {
            let keyword = declaration.words().next().unwrap_or_default();
            if declaration.words().take_while(|&word| word != "=").any(ptx::is_function_keyword) {
                let names = ptx::declared_names(declaration.words());
                undefined
                    .extend(names.into_iter().filter(|name| module.function_named(name).is_none()).map(String::from));
                continue;
            }
            mentioned.extend(declaration.words().filter(|word| ptx::is_identifier(word)));
            let is_visible = [".visible", ".weak", ".extern"].iter().any(|linkage| keyword.starts_with(linkage));
            shared.extend(ptx::shared_arrays(declaration.text()).iter().map(|array| variable(array, is_visible)));
        }

        let top_level_arrays = shared.iter().map(|array| array.name.clone()).collect();
        let mut functions = Vec::new();
        for function in &module.functions {
            shared.extend(function.arrays.iter().map(|array| variable(array, false)));
            functions.push(function_info(function, mentioned.contains(function.name.as_str()))?);
        }
        let names = module.names().map(String::from).chain(shared.iter().map(|array| array.name.clone())).collect();
        let mut info = Self::new(functions, shared, names);
        info.undefined = undefined;
        info.top_level_arrays = top_level_arrays;
        Ok(info)
    }
}

fn variable(array: &SharedArray, visible: bool) -> SharedVariable {
    let SharedArray { name, bytes, align, is_external } = array.clone();
    SharedVariable { name, bytes, align, external: is_external, visible }
}

fn function_info(function: &ptx::Function, address_taken: bool) -> Result<FunctionInfo, Error> {
    let is_weak = function.has_linkage("weak");
    let mut qualifiers = function.header().words().filter(|word| word.starts_with('.')).flat_map(ptx::qualifiers);
    Ok(FunctionInfo {
        name: function.name.clone(),
        kernel: function.is_kernel(),
        visible: is_weak || function.has_linkage("visible"),
        replaceable: is_weak,
        address_taken,
        has_shared_parameter: function.header().text().contains(".shared")
            && qualifiers.any(|qualifier| qualifier == "shared"),
        bounds: bounds(function)?,
        block: None,
        usual_block: None,
        dynamic_shared: None,
        cpu: None,
        features: String::new(),
    })
}

fn bounds(function: &ptx::Function) -> Result<LaunchBounds, Error> {
    let number = |name: &str| u32::try_from(*function.directive(name)?.1.first()?).ok();
    let mut bounds = LaunchBounds {
        // A bound beyond what any GPU allows bounds nothing.
        maximum: function.directive(".maxntid").and_then(|(_, numbers)| block(&numbers)),
        registers: number(".maxnreg"),
        fewest_blocks: number(".minnctapersm").or(number(".maxnctapersm")),
        ..LaunchBounds::default()
    };
    if let Some((range, numbers)) = function.directive(".reqntid") {
        let no_block = || function.error(range.start, "no GPU can launch a block of this size");
        bounds.required = Some(block(&numbers).ok_or_else(no_block)?);
        bounds.is_in_assembly = true;
    }
    Ok(bounds)
}

fn block(numbers: &[u64]) -> Option<BlockSize> {
    let size = |axis: usize| u32::try_from(numbers.get(axis).copied().unwrap_or(1)).ok();
    if !(1..=3).contains(&numbers.len()) {
        return None;
    }
    BlockSize::new(size(0)?, size(1)?, size(2)?).ok()
}
