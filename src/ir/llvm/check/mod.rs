//! Finds what in a module would make llc abort, or the assembler reject the result.

mod bounds;
mod calls;
mod names;

use super::context::with_context;
use super::load::load;
use super::value::{has_debug_info, symbols};
use super::{read_symbols, rename, shared_arrays};
use crate::Error;
use crate::ir::plain::Inspected;
use crate::ir::text::debug_names;
use crate::ir::unread::Unread;
use crate::target::Target;

pub(crate) fn inspect(unread: Unread<'_>, target: Target) -> Result<Inspected, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut findings = calls::findings(&module, target);
        findings.extend(bounds::findings(&module));

        let mut has_local_fault = false;
        if target == Target::Nvptx {
            findings.extend(shared_arrays::findings(&module));

            // A name that llc mends by itself is no fault, so its renaming comes first.
            let renamed_by_llc = rename::as_llc_does(&module);
            findings.extend(names::findings(&module, &renamed_by_llc));
            has_local_fault =
                symbols(&module).into_iter().any(|symbol| symbol.is_local() && rename::fault(symbol).is_some());

            if has_debug_info(&module) {
                findings.extend(debug_names::findings(&module.print_to_string().to_string_lossy()));
            }
        }
        Ok(Inspected { findings, info: read_symbols::read(&module), has_local_fault })
    })
}
