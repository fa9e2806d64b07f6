//! Makes the changes to a module that the user asks for, in their order: link, specialise, rename.

use inkwell::context::Context;
use inkwell::module::Module;

use super::context::with_context;
use super::link::link;
use super::load::{load, run_reader, save, target_machine};
use super::specialize::specialize;
use super::value::has_debug_info;
use super::{kernels, rename, shared_arrays};
use crate::Error;
use crate::ir::plain::{Mended, Mends, Renamed, Renaming, Specialized};
use crate::ir::text::debug_names;
use crate::ir::unread::Unread;
use crate::target::Target;

pub(crate) fn mend(unread: Unread<'_>, target: Target, cpu: &str, mends: &Mends<'_>) -> Result<Mended, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let machine = target_machine(unread.triple, cpu)?;
        if module.get_triple().as_str().is_empty() {
            module.set_triple(&machine.get_triple());
        }

        link(context, &module, &mends.libraries, &machine)?;
        let specialized = match mends.specialize {
            Some(choose) => specialize(&module, target, &machine, choose)?,
            None => Specialized::new(),
        };
        let renamed = match target {
            Target::Nvptx => mend_for_ptx(&module, mends)?,
            Target::Amdgpu => Renamed::new(),
        };
        module.verify().map_err(|fault| Error::refused(format!("the mended module is not valid: {fault}")))?;

        let bytes = if target == Target::Nvptx && mends.renaming != Renaming::None && has_debug_info(&module) {
            save_with_debug_names_mended(&module, unread.name, &renamed, mends)?
        } else {
            save(&module, mends.as_bitcode)
        };
        Ok(Mended { bytes, renamed, specialized })
    })
}

fn mend_for_ptx(module: &Module<'_>, mends: &Mends<'_>) -> Result<Renamed, Error> {
    // An array that becomes external is no longer renamed by llc, so this comes before the renaming.
    if mends.renaming == Renaming::All {
        shared_arrays::make_empty_ones_external(module);
    }
    if mends.for_older_llc {
        kernels::annotate_bounds(module)?;
    }
    match mends.renaming {
        Renaming::None => Ok(Renamed::new()),
        renaming => Ok(rename::legalize(module, renaming)),
    }
}

/// The names in debug information are mended in the module's text, which is read again if bitcode is wanted.
fn save_with_debug_names_mended(
    module: &Module<'_>,
    name: &str,
    renamed: &Renamed,
    mends: &Mends<'_>,
) -> Result<Vec<u8>, Error> {
    let text = debug_names::mended(&module.print_to_string().to_string_lossy(), renamed, mends.renaming);
    if !mends.as_bitcode {
        return Ok(text.into_bytes());
    }

    // In the module's own context, the names of its types are taken.
    let context = Context::create();
    let reread =
        run_reader(&context, text.as_bytes(), name).map_err(|complaint| Error::refused(complaint.to_string_lossy()))?;
    Ok(save(&reread, true))
}
