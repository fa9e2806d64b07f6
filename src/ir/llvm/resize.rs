//! Writes the side table into a module before codegen. AMDGPU needs that, because it lays out LDS before instruction
//! selection.

use inkwell::module::{Linkage, Module};
use inkwell::values::GlobalValue;

use super::accesses::furthest_access;
use super::context::with_context;
use super::kernels::{bounds, set_limits};
use super::load::{layout_of, load, save};
use super::read_symbols;
use super::shared_arrays::{alignment, shared_space};
use super::users::users;
use super::value::Value;
use crate::Error;
use crate::diagnostic::Named;
use crate::ir::plain::Users;
use crate::ir::unread::{Unread, is_bitcode};
use crate::shared::{SharedTable, State, check_within};
use crate::symbols::ModuleInfo;
use crate::target::NewLimits;

/// Writes the table that `decide` returns into the IR. Returns the new IR, that table, and the module's symbols.
pub(crate) fn commit_before_codegen(
    unread: Unread<'_>,
    decide: impl FnOnce(&mut ModuleInfo, &Users) -> Result<SharedTable, Error>,
) -> Result<(Vec<u8>, SharedTable, ModuleInfo), Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut info = read_symbols::read(&module);
        let users = users(&module, &info);
        let table = decide(&mut info, &users)?;

        write_sizes(&module, &table)?;
        write_limits(&module, &table);
        Ok((save(&module, is_bitcode(unread.bytes)), table, info))
    })
}

fn write_sizes(module: &Module<'_>, table: &SharedTable) -> Result<(), Error> {
    for array in &table.arrays {
        let name = &array.declared.name;
        let Some(global) = module.get_globals().find(|&global| Value::of(global).name() == *name) else { continue };
        match array.state {
            State::AsDeclared => {}
            State::Cancelled => cancel(global)?,
            State::Resized(bytes) => {
                let furthest = furthest_access(Value::of(global), &layout_of(module));
                check_within(name, bytes, furthest.as_ref())?;
                let Ok(bytes) = u32::try_from(bytes) else {
                    return Err(Error::refused(format!("cannot make `{name}` {bytes} bytes: no GPU has that much")));
                };
                resize(module, global, bytes);
            }
        }
    }
    Ok(())
}

/// Bounds the block of each kernel for which the table allows fewer threads than the kernel itself does.
pub(super) fn write_limits(module: &Module<'_>, table: &SharedTable) {
    for (name, limits) in &table.limits {
        let Some(kernel) = module.get_function(name) else { continue };
        let Some(block) = limits.block else { continue };

        let most = block.threads();
        if bounds(kernel).block().is_none_or(|old| most < old.threads()) {
            set_limits(kernel, NewLimits { threads: Some(most), ..NewLimits::default() });
        }
    }
}

fn cancel(global: GlobalValue<'_>) -> Result<(), Error> {
    let array = Value::of(global);
    if array.is_used() {
        let user = match array.instruction_users().into_iter().find_map(Value::function) {
            Some(function) => Named(&function.name()).to_string(),
            None => "a constant".to_owned(),
        };
        return Err(Error::refused(format!("cannot cancel `{}`: {user} still uses it", array.name())));
    }

    // SAFETY: nothing uses the global, and it is not touched again.
    unsafe { global.delete() };
    Ok(())
}

/// A global's type cannot change, so another takes its name and its uses. It is defined, even if the old one was not.
fn resize<'c>(module: &Module<'c>, old: GlobalValue<'c>, bytes: u32) {
    let contents = module.get_context().i8_type().array_type(bytes);
    let new = module.add_global(contents, Some(shared_space()), "");
    new.set_initializer(&contents.get_undef());
    if Value::of(old).is_local() || old.is_declaration() {
        new.set_linkage(Linkage::Internal);
    } else {
        new.set_linkage(old.get_linkage());
        new.set_visibility(old.get_visibility());
    }
    new.set_alignment(alignment(old, &layout_of(module)));

    old.as_pointer_value().replace_all_uses_with(new.as_pointer_value());
    Value::of(new).copy_metadata_from(Value::of(old));

    let name = Value::of(old).name();
    // SAFETY: the old global has no uses left, and is not touched again.
    unsafe { old.delete() };
    Value::of(new).set_name(&name);
}
