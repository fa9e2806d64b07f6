//! The changes to an NVPTX module before codegen.

use super::embedded::with_sizes;
use super::guard::with_context;
use super::load::{Unread, is_bitcode, load, save};
use super::read_symbols::{self, shared_space};
use super::rename::{self, Renamed};
use crate::Error;
use crate::symbols::{ModuleInfo, SharedVariable};

/// More than any GPU has.
const PLACEHOLDER_BYTES: u64 = 1 << 20;

/// What codegen must know about the sizes to come.
pub(crate) struct Additions {
    /// Arrays to declare.
    pub arrays: Vec<SharedVariable>,
    /// The user's arrays whose size is not final.
    pub unsized_arrays: Vec<SharedVariable>,
}

pub(crate) struct Prepared {
    /// `None` if there was nothing to add.
    pub ir: Option<Vec<u8>>,
    pub renamed: Renamed,
}

/// Shows the module to `decide`, under the names that the assembly will have, and makes the additions that it returns.
pub(crate) fn prepare(
    unread: Unread<'_>,
    decide: impl FnOnce(ModuleInfo) -> Result<Additions, Error>,
) -> Result<Prepared, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let renamed = rename::legalize(&module, rename::Renaming::AsLlc);
        let additions = decide(read_symbols::read(&module))?;
        for array in &additions.arrays {
            let global = module.add_global(context.i8_type().array_type(0), Some(shared_space()), &array.name);
            global.set_alignment(array.align as u32);
        }
        if additions.unsized_arrays.is_empty() {
            let ir = (!additions.arrays.is_empty()).then(|| save(&module, is_bitcode(unread.bytes)));
            return Ok(Prepared { ir, renamed });
        }
        // LLVM assumes that an access wider than a global cannot touch it, which is wrong for one that grows afterwards.
        // The size is changed in the text, because a new global would come last and so move the array in memory.
        let placeholder = |array| SharedVariable { bytes: PLACEHOLDER_BYTES, ..array };
        let placeholders: Vec<SharedVariable> = additions.unsized_arrays.into_iter().map(placeholder).collect();
        let text = with_sizes(&module.print_to_string().to_string_lossy(), &placeholders);
        Ok(Prepared { ir: Some(text.into_bytes()), renamed })
    })
}
