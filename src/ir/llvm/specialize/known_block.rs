//! Spreads what is known of a kernel's block to the functions that run beneath it.

use inkwell::module::Module;
use rustc_hash::FxHashMap;

use crate::ir::llvm::kernels::is_kernel;
use crate::ir::llvm::value::{Value, definitions};
use crate::target::BlockSize;

/// What holds for every block that runs a function.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct KnownBlock {
    pub exact: Option<BlockSize>,
    pub most_threads: Option<u32>,
}

/// Maps a function to what is known of its blocks.
pub(super) type KnownBlocks<'c> = FxHashMap<Value<'c>, KnownBlock>;

/// Adds each local function whose callers all know the same, until there are no more.
pub(super) fn spread_to_callees<'c>(module: &Module<'c>, known: &mut KnownBlocks<'c>) {
    let candidates: Vec<Value<'c>> =
        definitions(module).filter(|&function| function.is_local() && !is_kernel(function)).collect();

    let mut has_changed = true;
    while has_changed {
        has_changed = false;
        for &function in &candidates {
            if !known.contains_key(&function)
                && let Some(block) = agreed_by_callers(function, known)
            {
                known.insert(function, block);
                has_changed = true;
            }
        }
    }
}

/// Returns what all callers of `function` know alike. A function whose address is taken may have unknown callers.
fn agreed_by_callers<'c>(function: Value<'c>, known: &KnownBlocks<'c>) -> Option<KnownBlock> {
    let mut agreed = None;
    for user in function.users() {
        if !user.is_call_to(function) || user.arguments().contains(&function) {
            return None;
        }
        let block = *known.get(&user.function()?)?;
        if agreed.is_some_and(|earlier| earlier != block) {
            return None;
        }
        agreed = Some(block);
    }
    agreed
}
