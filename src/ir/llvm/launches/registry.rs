//! Leads from the handle by which the host names a kernel to the kernel's symbol on the device.
//!
//! In CUDA the handle is the address of the kernel's *stub*, the host function that clang generates to launch it. In
//! HIP it is a variable that holds that address. A module usually registers each handle with the device's name for
//! it. Where it does not, the name is worked out from the stub's own.

use inkwell::module::Module;
use rustc_hash::FxHashMap;

use crate::ir::llvm::value::{Value, variables};
use crate::symbols::demangle;

/// clang names a stub by putting this in front of the kernel's name in the source.
const STUB_PREFIX: &str = "__device_stub__";

pub(super) struct Registry<'c> {
    device_names: FxHashMap<Value<'c>, String>,
}

impl<'c> Registry<'c> {
    pub fn new(module: &Module<'c>) -> Self {
        let mut device_names = FxHashMap::default();
        for fields in registrations(module) {
            let Some((handle, name)) = handle_and_name(&fields) else { continue };
            // The optimiser looks through HIP's handle, so the stub stands for the kernel too.
            if let Some(stub) = handle.constant_contents() {
                device_names.insert(stub, name.clone());
            }
            device_names.insert(handle, name);
        }
        Self { device_names }
    }

    pub fn is_stub(&self, function: Value<'c>) -> bool {
        self.device_names.contains_key(&function) || function.name().contains(STUB_PREFIX)
    }

    /// Returns the device's symbol for the kernel that `handle` names.
    pub fn kernel(&self, handle: Value<'c>) -> Option<String> {
        if let Some(name) = self.device_names.get(&handle) {
            return Some(name.clone());
        }

        let name = handle.name();
        // The device's names are always mangled as on Linux, which Microsoft's mangling does not give away.
        if name.starts_with('?') {
            return None;
        }
        if name.contains(STUB_PREFIX) {
            return without_stub_prefix(&name);
        }

        // HIP's handle has the kernel's own name.
        let is_external_handle = handle.is_variable() && handle.is_declaration();
        let holds_stub = handle.constant_contents().is_some_and(|stub| self.is_stub(stub));
        if is_external_handle || holds_stub { Some(name) } else { None }
    }
}

/// Returns the arguments of each call that registers a kernel, and then the fields of each offloading entry.
fn registrations<'c>(module: &Module<'c>) -> Vec<Vec<Value<'c>>> {
    let mut registrations = Vec::new();
    for name in ["__cudaRegisterFunction", "__hipRegisterFunction"] {
        if let Some(register) = module.get_function(name) {
            registrations.extend(Value::of(register).users().into_iter().map(Value::arguments));
        }
    }
    for variable in variables(module) {
        if variable.name().starts_with(".offloading.entry.")
            && let Some(entry) = variable.constant_contents()
        {
            registrations.push(entry.operands());
        }
    }
    registrations
}

/// In every form of registration, the handle is the first symbol that is followed by a string, which is the name.
fn handle_and_name<'c>(fields: &[Value<'c>]) -> Option<(Value<'c>, String)> {
    for pair in fields.windows(2) {
        if pair[0].is_symbol()
            && let Some(name) = pair[1].constant_contents().and_then(Value::c_string)
        {
            return Some((pair[0], name));
        }
    }
    None
}

/// Turns `__device_stub__fill` into `fill`, and `_Z19__device_stub__filli` into `_Z4filli`.
fn without_stub_prefix(stub: &str) -> Option<String> {
    let (head, tail) = stub.split_once(STUB_PREFIX)?;
    if head.is_empty() {
        return Some(tail.to_owned());
    }

    // The length in front shrinks too. A scope's name may end in digits, so not all of them need be the length.
    let source_name = demangle(stub).map(|name| name.replacen(STUB_PREFIX, "", 1));
    let mut candidates = (1..=3).filter_map(|digits| {
        let (scope, old_length) = head.split_at_checked(head.len().checked_sub(digits)?)?;
        let new_length = old_length.parse::<usize>().ok()?.checked_sub(STUB_PREFIX.len())?;
        Some(format!("{scope}{new_length}{tail}"))
    });
    candidates.find(|candidate| demangle(candidate) == source_name)
}
