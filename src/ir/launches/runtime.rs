//! The CUDA and HIP runtimes' part in a launch, and how a host's handle leads to a kernel's name.

use inkwell::module::Module;
use rustc_hash::FxHashMap;

use crate::ir::value::{Kind, Value};
use crate::symbols::demangle;

const STUB: &str = "__device_stub__";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// `(grid, block, shared, stream)`: the `<<<...>>>`.
    Configure,
    /// `(&grid, &block, &shared, &stream)`.
    Pop,
    /// `(address, size, offset)`, before CUDA 9.2.
    SetUpArgument,
    /// `(kernel)`, with what was configured and set up.
    LaunchConfigured,
    /// `(kernel, grid, block, arguments, shared, ...)`.
    Launch,
    /// `(&{grid, block, shared, ...}, kernel, arguments)`.
    LaunchExtended,
    /// `(function, six sizes, shared, stream, arguments, ...)`.
    LaunchFromModule,
    /// `(..., &{kernel, grid, block, shared, arguments})`.
    GraphNode,
}

pub(super) fn role(callee: Value<'_>) -> Option<Role> {
    let name = callee.is_function().then(|| callee.name())?;
    let name = name.trim_start_matches("__").trim_end_matches("_ptsz").trim_end_matches("_spt");
    Some(match ["cuda", "hip", "cu"].iter().find_map(|vendor| Some((*vendor, name.strip_prefix(vendor)?)))? {
        (_, "PushCallConfiguration" | "ConfigureCall") => Role::Configure,
        (_, "PopCallConfiguration") => Role::Pop,
        (_, "SetupArgument") => Role::SetUpArgument,
        ("cuda", "Launch") | ("hip", "LaunchByPtr") => Role::LaunchConfigured,
        ("cu", "LaunchKernel" | "LaunchCooperativeKernel") | ("hip", "ModuleLaunchKernel") => Role::LaunchFromModule,
        (_, "LaunchKernel" | "LaunchCooperativeKernel" | "ExtLaunchKernel") => Role::Launch,
        (_, "LaunchKernelExC") => Role::LaunchExtended,
        ("cuda", "GraphAddKernelNode") => Role::GraphNode,
        _ => return None,
    })
}

/// From the handles that the module registers to their device names.
pub(super) struct Registry<'c>(FxHashMap<Value<'c>, String>);

impl<'c> Registry<'c> {
    pub fn new(module: &Module<'c>) -> Self {
        let text = |value: &Value<'_>| value.constant_contents()?.c_string();
        let registers = ["__cudaRegisterFunction", "__hipRegisterFunction"].map(|name| module.get_function(name));
        let calls =
            registers.into_iter().flatten().flat_map(|register| Value::of(register).users()).map(Value::arguments);
        let entries =
            module.get_globals().map(Value::of).filter(|global| global.name().starts_with(".offloading.entry."));
        let entries = entries.filter_map(Value::constant_contents).map(Value::operands);
        let mut names = FxHashMap::default();
        for fields in calls.chain(entries) {
            let pair =
                fields.windows(2).find_map(|pair| Some((pair[0], text(&pair[1])?)).filter(|_| pair[0].is_symbol()));
            // HIP's handle is a variable that holds the stub's address, and the optimiser looks through it.
            names.extend(pair.iter().filter_map(|(handle, name)| Some((handle.constant_contents()?, name.clone()))));
            names.extend(pair);
        }
        Self(names)
    }

    pub fn is_stub(&self, function: Value<'c>) -> bool {
        self.0.contains_key(&function) || function.name().contains(STUB)
    }

    pub fn kernel(&self, handle: Value<'c>) -> Option<String> {
        if let Some(name) = self.0.get(&handle) {
            return Some(name.clone());
        }
        // The device's names are always mangled as on Linux, which Microsoft's mangling does not give away.
        let name = Some(handle.name()).filter(|name| !name.starts_with('?'))?;
        match name.split_once(STUB) {
            None => (handle.kind() == Kind::LLVMGlobalVariableValueKind && handle.is_declaration()
                || handle.constant_contents().is_some_and(|stub| self.is_stub(stub)))
            .then_some(name),
            Some(("", plain)) => Some(plain.to_owned()),
            // The length in front shrinks too. A scope's name may end in digits, so not all of them need be the length.
            Some((head, tail)) => {
                let source_name = demangle(&name).map(|name| name.replacen(STUB, "", 1));
                let mut candidates = (1..=3).filter_map(|digits| {
                    let (scope, length) = head.split_at_checked(head.len().checked_sub(digits)?)?;
                    Some(format!("{scope}{}{tail}", length.parse::<usize>().ok()?.checked_sub(STUB.len())?))
                });
                candidates.find(|candidate| demangle(candidate) == source_name)
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Scalar {
    /// `None` where it depends on the platform.
    pub bits: Option<u32>,
    pub is_unsigned: bool,
    pub is_float: bool,
}

fn scalar(name: &str) -> Option<Scalar> {
    let bits = match name.trim_start_matches("unsigned ").trim_start_matches("signed ") {
        "bool" | "char" => Some(8),
        "short" => Some(16),
        "int" | "float" => Some(32),
        "long long" | "double" => Some(64),
        other if other == "long" || other.ends_with('*') => None,
        _ => return None,
    };
    Some(Scalar { bits, is_unsigned: name.starts_with("unsigned "), is_float: matches!(name, "float" | "double") })
}

/// What a mangled name says of each parameter; `None` for one that may be a structure.
pub(super) fn parameters(symbol: &str) -> Option<Vec<Option<Scalar>>> {
    let signature = demangle(symbol)?;
    let list = signature.strip_suffix(')')?;
    let (mut depth, mut end, mut found) = (0, list.len(), Vec::new());
    for (at, c) in list.char_indices().rev() {
        depth += i32::from(matches!(c, ')' | '>')) - i32::from(matches!(c, '(' | '<'));
        if depth < 0 || (depth == 0 && c == ',') {
            found.splice(..0, (at + 1 < end).then(|| scalar(list[at + 1..end].trim())));
            end = at;
        }
        if depth < 0 {
            return Some(found);
        }
    }
    None
}
