//! Shared arrays at the level of IR: who uses them, and new sizes for them before codegen.

use std::collections::BTreeMap;

use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::values::{AsValueRef, GlobalValue};
use llvm_sys::core as llvm;
use rustc_hash::FxHashSet;

use super::accesses::furthest_access;
use super::guard::with_context;
use super::load::{Unread, is_bitcode, layout_of, load, save, set_attribute};
use super::read_symbols::{self, bounds, is_kernel, shared_space};
use super::value::{Value, definitions};
use crate::Error;
use crate::shared::{SharedTable, State, check_within};
use crate::symbols::ModuleInfo;

/// The kernels that may use each shared array, by the array's name.
pub(crate) type Users = BTreeMap<String, Vec<String>>;

fn users(module: &Module<'_>, info: &ModuleInfo) -> Users {
    let is_indirect = |call: &Value<'_>| {
        call.callee()
            .is_some_and(|callee| !callee.is_symbol() && callee.kind() != super::value::Kind::LLVMInlineAsmValueKind)
    };
    let call_through_pointers: Vec<Value<'_>> =
        definitions(module).filter(|function| function.instructions().iter().any(is_indirect)).collect();
    let kernels_of = |array: Value<'_>| {
        let mut pending: Vec<Value<'_>> = array.instruction_users().into_iter().filter_map(Value::function).collect();
        let mut reached = FxHashSet::default();
        while let Some(function) = pending.pop() {
            if reached.insert(function.name()) && !function.as_function().is_some_and(is_kernel) {
                let (calls, others): (Vec<_>, Vec<_>) =
                    function.users().into_iter().partition(|user| user.callee() == Some(function));
                pending.extend(calls.into_iter().filter_map(Value::function));
                pending.extend(call_through_pointers.iter().filter(|_| !others.is_empty()));
            }
        }
        info.kernels().map(|kernel| kernel.name.clone()).filter(|kernel| reached.contains(kernel)).collect()
    };
    let arrays = module
        .get_globals()
        .filter(|global| global.as_pointer_value().get_type().get_address_space() == shared_space());
    arrays.map(Value::of).map(|array| (array.name(), kernels_of(array))).collect()
}

/// Without padding, so never more than they really need.
pub(crate) fn shared_bytes_by_kernel(unread: Unread<'_>) -> Result<Vec<(String, u64)>, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let info = read_symbols::read(&module);
        let users = users(&module, &info);
        let bytes = |kernel: &String| {
            let used = info
                .shared
                .iter()
                .filter(|array| users.get(&array.name).is_some_and(|kernels| kernels.contains(kernel)));
            used.fold(0, |sum: u64, array| sum.saturating_add(array.bytes))
        };
        Ok(info.kernels().map(|kernel| (kernel.name.clone(), bytes(&kernel.name))).collect())
    })
}

/// For AMDGPU, where LDS is laid out before instruction selection: writes the table that `decide` returns into the IR.
pub(crate) fn commit_before_codegen(
    unread: Unread<'_>,
    decide: impl FnOnce(&mut ModuleInfo, &Users) -> Result<SharedTable, Error>,
) -> Result<(Vec<u8>, SharedTable, ModuleInfo), Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut info = read_symbols::read(&module);
        let users = users(&module, &info);
        let table = decide(&mut info, &users)?;
        for array in &table.arrays {
            let name = &array.declared.name;
            let Some(global) = module.get_globals().find(|&global| Value::of(global).name() == *name) else { continue };
            match array.state {
                State::AsDeclared => {}
                State::Cancelled => cancel(global)?,
                State::Resized(bytes) => {
                    check_within(name, bytes, furthest_access(Value::of(global), &layout_of(&module)).as_ref())?;
                    let too_large =
                        |_| Error::refused(format!("cannot make `{name}` {bytes} bytes: no GPU has that much"));
                    resize(context, &module, global, u32::try_from(bytes).map_err(too_large)?);
                }
            }
        }
        for (kernel, block) in
            table.limits.iter().filter_map(|(name, limits)| Some((module.get_function(name)?, limits.block?)))
        {
            let old = bounds(kernel);
            if old.block().is_none_or(|old| block.threads() < old.threads()) {
                let fewest = old.fewest_threads.unwrap_or(1).min(block.threads());
                set_attribute(kernel, "amdgpu-flat-work-group-size", &format!("{fewest},{}", block.threads()));
            }
        }
        Ok((save(&module, is_bitcode(unread.bytes)), table, info))
    })
}

fn cancel(global: GlobalValue<'_>) -> Result<(), Error> {
    let array = Value::of(global);
    if !array.users().is_empty() {
        let user = array.instruction_users().into_iter().find_map(Value::function);
        let user = user.map_or("a constant".into(), |user| format!("`{}`", user.name()));
        return Err(Error::refused(format!("cannot cancel `{}`: {user} still uses it", array.name())));
    }
    // SAFETY: nothing uses it, and it is not touched again.
    unsafe { global.delete() };
    Ok(())
}

/// A global's type cannot change, so another takes its name and its uses. It is defined, even if the old one was not.
fn resize<'c>(context: &'c Context, module: &Module<'c>, old: GlobalValue<'c>, bytes: u32) {
    let (name, bytes) = (Value::of(old).name(), context.i8_type().array_type(bytes));
    let new = module.add_global(bytes, Some(shared_space()), "");
    new.set_initializer(&bytes.get_undef());
    let is_local = Value::of(old).is_local() || old.is_declaration();
    new.set_linkage(if is_local { Linkage::Internal } else { old.get_linkage() });
    if !is_local {
        new.set_visibility(old.get_visibility());
    }
    new.set_alignment(read_symbols::alignment(old, &layout_of(module)));
    old.as_pointer_value().replace_all_uses_with(new.as_pointer_value());
    // SAFETY: both globals are alive in one module; `entries` has `count` items and is freed once; `old` has no uses
    // left and is not touched after it is deleted.
    unsafe {
        let mut count = 0;
        let entries = llvm::LLVMGlobalCopyAllMetadata(old.as_value_ref(), &mut count);
        for index in 0..count as u32 {
            let (kind, node) = (
                llvm::LLVMValueMetadataEntriesGetKind(entries, index),
                llvm::LLVMValueMetadataEntriesGetMetadata(entries, index),
            );
            llvm::LLVMGlobalSetMetadata(new.as_value_ref(), kind, node);
        }
        llvm::LLVMDisposeValueMetadataEntries(entries);
        old.delete();
    }
    Value::of(new).set_name(&name);
}
