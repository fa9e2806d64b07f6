//! Repeats launch bounds in the spelling that llc 19 and 20 read.
//!
//! LLVM 22's reader turns `!nvvm.annotations` into attributes, which those versions ignore without a word. A module
//! that regroom has rewritten would lose its bounds, though its code may rely on them.

use inkwell::module::Module;

use super::load::attribute;
use crate::Error;

/// This lists each attribute, with the annotation for each of its numbers.
const SPELLINGS: [(&str, &[&str]); 6] = [
    ("nvvm.reqntid", &["reqntidx", "reqntidy", "reqntidz"]),
    ("nvvm.maxntid", &["maxntidx", "maxntidy", "maxntidz"]),
    ("nvvm.cluster_dim", &["cluster_dim_x", "cluster_dim_y", "cluster_dim_z"]),
    ("nvvm.maxnreg", &["maxnreg"]),
    ("nvvm.minctasm", &["minctasm"]),
    ("nvvm.maxclusterrank", &["maxclusterrank"]),
];

pub(super) fn annotate_bounds(module: &Module<'_>) -> Result<(), Error> {
    let context = module.get_context();
    for function in module.get_functions() {
        for (name, keys) in SPELLINGS {
            let numbers = attribute(function, name).unwrap_or_default();
            for (key, number) in keys.iter().zip(numbers.split(',')) {
                let Ok(number) = number.trim().parse() else { continue };
                let node = context.metadata_node(&[
                    function.as_global_value().as_pointer_value().into(),
                    context.metadata_string(key).into(),
                    context.i32_type().const_int(number, false).into(),
                ]);
                let added = module.add_global_metadata("nvvm.annotations", &node);
                added.map_err(|reason| Error::tool(format!("LLVM cannot annotate a kernel: {reason}")))?;
            }
        }
    }
    Ok(())
}
