//! Finds the kernels that may use each shared array, directly or through the functions that they call.

use inkwell::module::Module;
use rustc_hash::FxHashSet;

use super::context::with_context;
use super::kernels::is_kernel;
use super::load::load;
use super::read_symbols;
use super::shared_arrays::shared_arrays;
use super::value::{Value, definitions};
use crate::Error;
use crate::ir::plain::Users;
use crate::ir::unread::Unread;
use crate::symbols::ModuleInfo;

/// Returns each kernel with the bytes of the arrays that it may use. Padding is left out, so these are lower bounds.
pub(crate) fn shared_bytes_by_kernel(unread: Unread<'_>) -> Result<Vec<(String, u64)>, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let info = read_symbols::read(&module);
        let users = users(&module, &info);

        let mut totals = Vec::new();
        for kernel in info.kernels() {
            let mut bytes = 0_u64;
            for array in &info.shared {
                if users.get(&array.name).is_some_and(|kernels| kernels.contains(&kernel.name)) {
                    bytes = bytes.saturating_add(array.bytes);
                }
            }
            totals.push((kernel.name.clone(), bytes));
        }
        Ok(totals)
    })
}

pub(super) fn users(module: &Module<'_>, info: &ModuleInfo) -> Users {
    let indirect_callers: Vec<Value<'_>> =
        definitions(module).filter(|function| function.instructions().into_iter().any(is_indirect_call)).collect();

    let mut users = Users::new();
    for array in shared_arrays(module).map(Value::of) {
        let reaching = functions_reaching(array, &indirect_callers);
        let kernels = info.kernels().filter(|kernel| reaching.contains(&kernel.name));
        users.insert(array.name(), kernels.map(|kernel| kernel.name.clone()).collect());
    }
    users
}

fn is_indirect_call(instruction: Value<'_>) -> bool {
    instruction.callee().is_some_and(|callee| !callee.is_symbol() && !callee.is_inline_assembly())
}

/// Returns the names of the functions that use `array`, and of all their callers up to the kernels.
pub(super) fn functions_reaching<'c>(array: Value<'c>, indirect_callers: &[Value<'c>]) -> FxHashSet<String> {
    let mut reached = FxHashSet::default();
    let mut worklist: Vec<Value<'c>> = array.instruction_users().into_iter().filter_map(Value::function).collect();
    while let Some(function) = worklist.pop() {
        if !reached.insert(function.name()) || is_kernel(function) {
            continue;
        }
        let (calls, other_uses): (Vec<_>, Vec<_>) =
            function.users().into_iter().partition(|user| user.is_call_to(function));
        worklist.extend(calls.into_iter().filter_map(Value::function));

        // A function whose address is taken may be the target of any indirect call.
        if !other_uses.is_empty() {
            worklist.extend(indirect_callers);
        }
    }
    reached
}
