//! Makes a copy of a module in which one AMD kernel has other limits, to learn what llc would make of those.

use super::context::with_context;
use super::extract::keep_only;
use super::kernels::{is_kernel, set_limits};
use super::load::{load, save};
use super::users::functions_reaching;
use super::value::{Value, definitions};
use crate::Error;
use crate::ir::unread::{Unread, is_bitcode};
use crate::target::NewLimits;

/// Returns the module with the `limits` on `kernel`. Its other kernels get no code.
pub(crate) fn with_limits(unread: Unread<'_>, kernel: &str, limits: NewLimits) -> Result<Vec<u8>, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let others: Vec<String> = definitions(&module)
            .filter(|&other| is_kernel(other))
            .map(Value::name)
            .filter(|name| name != kernel)
            .collect();

        // The optimiser passes a kernel's limits on to the local functions that no other kernel calls.
        let is_own_callee = |function: Value<'_>| {
            let callers = functions_reaching(function, &[]);
            callers.contains(kernel) && !others.iter().any(|other| callers.contains(other))
        };
        for function in definitions(&module) {
            if (function.name() == kernel || (function.is_local() && is_own_callee(function)))
                && let Some(function) = function.as_function()
            {
                set_limits(function, limits);
            }
        }
        keep_only(&module, |function| !is_kernel(function) || function.name() == kernel);
        Ok(save(&module, is_bitcode(unread.bytes)))
    })
}
