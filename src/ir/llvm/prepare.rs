//! Tells an NVPTX module, before codegen, about the shared arrays whose sizes are settled after it.

use inkwell::module::Module;

use super::context::with_context;
use super::load::{load, save};
use super::shared_arrays::shared_space;
use super::{read_symbols, rename};
use crate::Error;
use crate::ir::plain::{Additions, Prepared, Renaming};
use crate::ir::text::with_sizes;
use crate::ir::unread::{Unread, is_bitcode};
use crate::symbols::{ModuleInfo, SharedVariable};

/// No GPU has this much shared memory.
const PLACEHOLDER_BYTES: u64 = 1 << 20;

/// Shows the module to `decide`, under the names that the assembly will have, and makes the additions that it returns.
pub(crate) fn prepare(
    unread: Unread<'_>,
    decide: impl FnOnce(ModuleInfo) -> Result<Additions, Error>,
) -> Result<Prepared, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let renamed = rename::legalize(&module, Renaming::AsLlc);
        let additions = decide(read_symbols::read(&module))?;

        for array in &additions.arrays {
            let global = module.add_global(context.i8_type().array_type(0), Some(shared_space()), &array.name);
            global.set_alignment(array.align as u32);
        }

        let ir = if !additions.unsized_arrays.is_empty() {
            Some(with_placeholder_sizes(&module, additions.unsized_arrays).into_bytes())
        } else if !additions.arrays.is_empty() {
            Some(save(&module, is_bitcode(unread.bytes)))
        } else {
            None
        };
        Ok(Prepared { ir, renamed })
    })
}

/// Returns the module's text, with each of `arrays` larger than it can ever become.
///
/// LLVM assumes that an access wider than a global cannot touch it, which is wrong for one that grows afterwards.
/// The size is changed in the text, because a new global would come last and so move the array in memory.
fn with_placeholder_sizes(module: &Module<'_>, mut arrays: Vec<SharedVariable>) -> String {
    for array in &mut arrays {
        array.bytes = PLACEHOLDER_BYTES;
    }
    with_sizes(&module.print_to_string().to_string_lossy(), &arrays)
}
