//! The changes to a module before codegen.

use std::collections::BTreeMap;

use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::values::{AsValueRef, FunctionValue, GlobalValue};
use llvm_sys::core as llvm;

use super::load::{is_bitcode, load_for};
use super::read_symbols::{self, is_local, name_of, shared_space};
use crate::Error;
use crate::symbols::{ModuleInfo, SharedVariable};

/// More than any GPU has.
const PLACEHOLDER_BYTES: u32 = 1 << 20;

/// What codegen must know about the sizes to come.
#[derive(Default)]
pub(crate) struct Additions {
    /// Arrays to declare.
    pub arrays: Vec<SharedVariable>,
    /// The user's arrays whose size is not final.
    pub unsized_arrays: Vec<String>,
}

impl Additions {
    pub fn is_empty(&self) -> bool {
        self.arrays.is_empty() && self.unsized_arrays.is_empty()
    }
}

pub(crate) struct Prepared {
    /// In the format of the input.
    pub ir: Vec<u8>,
    pub additions: Additions,
    /// From the IR's name to the assembly's.
    pub renamed: BTreeMap<String, String>,
}

/// Shows the module to `decide`, under the names that the assembly will have, and makes the additions that it returns.
pub(crate) fn prepare(
    source: &[u8],
    name: &str,
    triple: &str,
    decide: impl FnOnce(ModuleInfo) -> Result<Additions, Error>,
) -> Result<Prepared, Error> {
    let context = Context::create();
    let module = load_for(&context, source, name, triple)?;
    let renamed = rename_as_llc_does(&module);
    let additions = decide(read_symbols::read(&module))?;
    for array in &additions.arrays {
        let global = module.add_global(context.i8_type().array_type(0), Some(shared_space()), &array.name);
        global.set_alignment(array.align as u32);
    }
    for global in additions.unsized_arrays.iter().filter_map(|name| module.get_global(name)) {
        hide_size(&context, &module, global);
    }
    let ir = if is_bitcode(source) {
        module.write_bitcode_to_memory().as_slice().to_vec()
    } else {
        module.print_to_string().to_bytes().to_vec()
    };
    Ok(Prepared { ir, additions, renamed })
}

/// llc renames local symbols that PTX cannot spell. Doing it first, in its order, tells us the names.
fn rename_as_llc_does(module: &Module<'_>) -> BTreeMap<String, String> {
    let globals = module.get_globals().chain(module.get_functions().map(FunctionValue::as_global_value));
    let spell = |byte: u8| match byte {
        b'_' | b'$' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => "_$_".to_owned(),
    };
    let mut renamed = BTreeMap::new();
    for global in globals.filter(|&global| is_local(global)) {
        let (old, new) = (name_of(global), global.get_name().to_bytes().iter().copied().map(spell).collect::<String>());
        if old != new {
            global.set_name(&new);
            renamed.insert(old, name_of(global));
        }
    }
    renamed
}

/// LLVM assumes that an access wider than a global cannot touch it, which is wrong for one that grows afterwards.
fn hide_size<'c>(context: &'c Context, module: &Module<'c>, old: GlobalValue<'c>) {
    let layout = inkwell::targets::TargetData::create(&module.get_data_layout().as_str().to_string_lossy());
    let (name, bytes) = (name_of(old), context.i8_type().array_type(PLACEHOLDER_BYTES));
    let new = module.add_global(bytes, Some(shared_space()), "");
    new.set_initializer(&bytes.get_undef());
    new.set_linkage(if is_local(old) { Linkage::Internal } else { old.get_linkage() });
    new.set_visibility(old.get_visibility());
    new.set_alignment(match old.get_alignment() {
        0 => layout.get_preferred_alignment(&old.get_value_type()),
        align => align,
    });
    old.as_pointer_value().replace_all_uses_with(new.as_pointer_value());
    // SAFETY: both globals are alive in one module; `entries` has `count` items and is freed once; `old` has no uses
    // left and is not touched after it is deleted.
    unsafe {
        let mut count = 0;
        let entries = llvm::LLVMGlobalCopyAllMetadata(old.as_value_ref(), &mut count);
        for index in 0..count as u32 {
            let kind = llvm::LLVMValueMetadataEntriesGetKind(entries, index);
            llvm::LLVMGlobalSetMetadata(
                new.as_value_ref(),
                kind,
                llvm::LLVMValueMetadataEntriesGetMetadata(entries, index),
            );
        }
        llvm::LLVMDisposeValueMetadataEntries(entries);
        old.delete();
    }
    new.set_name(&name);
}
