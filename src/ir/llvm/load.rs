//! Text or bitcode to a module, and back.

use std::borrow::Cow;

use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{InitializationConfig, Target, TargetData, TargetMachine, TargetMachineOptions, TargetTriple};
use inkwell::values::FunctionValue;
use llvm_sys::transforms::pass_builder as passes;

use super::guard::in_child;
use super::value::Value;
use crate::Error;
use crate::ir::unread::{Unread, is_bitcode, rejection};

pub(crate) fn library_version() -> (u32, u32, u32) {
    inkwell::support::get_llvm_version()
}

/// Only for what llc itself has printed, or in a child.
pub(super) fn parse<'c>(context: &'c Context, bytes: &[u8], name: &str) -> Result<Module<'c>, String> {
    let buffer = MemoryBuffer::create_from_memory_range_copy(bytes, &name.replace('\0', ""));
    context.create_module_from_ir(buffer).map_err(|message| message.to_string_lossy().into_owned())
}

/// As llc would read it, and verified. A child tries first.
pub(super) fn load<'c>(context: &'c Context, unread: Unread<'_>) -> Result<Module<'c>, Error> {
    let Unread { bytes, name, triple } = unread;
    let has_layout =
        is_bitcode(bytes) || triple.is_empty() || memchr::memmem::find(bytes, b"target datalayout").is_some();
    let written = bytes;
    let bytes: Cow<'_, [u8]> = if has_layout {
        bytes.into()
    } else {
        // The reader fills in missing alignments from the layout, so it needs the one that llc would use.
        let layout = target_machine(triple, "")?.get_target_data().get_data_layout();
        [format!("target datalayout = \"{}\" ", layout.as_str().to_string_lossy()).as_bytes(), bytes].concat().into()
    };
    let verified = || {
        let outcome = parse(context, &bytes, name)?.verify();
        outcome.map(|()| String::new()).map_err(|fault| format!("the IR is not valid: {}", fault.to_string_lossy()))
    };
    in_child(bytes.len(), verified).and_then(|_| parse(context, &bytes, name)).map_err(|message| {
        // The added layout shares the first line, so a complaint about that line comes from the text as written.
        let shows_layout = !has_layout && message.starts_with(&format!("{name}:1:"));
        let reread = || in_child(written.len(), || parse(context, written, name).map(|_| String::new())).err();
        rejection(name, &shows_layout.then(reread).flatten().unwrap_or(message))
    })
}

pub(super) fn save(module: &Module<'_>, as_bitcode: bool) -> Vec<u8> {
    if !as_bitcode {
        return module.print_to_string().to_bytes().to_vec();
    }
    let mut bytes = module.write_bitcode_to_memory().as_slice().to_vec();
    // inkwell's slice has the zero that ends a buffer; bitcode is whole words.
    bytes.truncate(bytes.len() / 4 * 4);
    bytes
}

pub(super) fn target_machine(triple: &str, cpu: &str) -> Result<TargetMachine, Error> {
    Target::initialize_nvptx(&InitializationConfig::default());
    Target::initialize_amd_gpu(&InitializationConfig::default());
    let unknown = || Error::input(format!("LLVM does not know the target `{triple}`"));
    let triple = TargetTriple::create(Some(triple).filter(|triple| !triple.contains('\0')).ok_or_else(unknown)?);
    let target = Target::from_triple(&triple).map_err(|_| unknown())?;
    target.create_target_machine_from_options(&triple, TargetMachineOptions::new().set_cpu(cpu)).ok_or_else(unknown)
}

pub(super) fn run_passes(module: &Module<'_>, passes: &str, machine: &TargetMachine) -> Result<(), Error> {
    let outcome = module.run_passes(passes, machine, PassBuilderOptions::create());
    outcome.map_err(|message| Error::tool(format!("LLVM cannot run `{passes}`: {message}")))
}

/// inkwell runs passes on whole modules only, and the other functions are to stay as they are.
pub(super) fn run_on(function: Value<'_>, pipeline: &std::ffi::CStr, machine: &TargetMachine) -> Result<(), Error> {
    // SAFETY: `function` is a live definition; the options and the error, if there is one, are each freed once.
    let failed = unsafe {
        let options = passes::LLVMCreatePassBuilderOptions();
        let error = passes::LLVMRunPassesOnFunction(function.raw(), pipeline.as_ptr(), machine.as_mut_ptr(), options);
        passes::LLVMDisposePassBuilderOptions(options);
        (!error.is_null()).then(|| llvm_sys::error::LLVMConsumeError(error))
    };
    failed.map_or(Ok(()), |()| Err(Error::tool(format!("LLVM cannot run `{}`", pipeline.to_string_lossy()))))
}

pub(super) fn layout_of(module: &Module<'_>) -> TargetData {
    TargetData::create(&module.get_data_layout().as_str().to_string_lossy())
}

pub(super) fn attribute(function: FunctionValue<'_>, key: &str) -> Option<String> {
    let attribute = function.get_string_attribute(AttributeLoc::Function, key)?;
    Some(attribute.get_string_value().to_string_lossy().into_owned())
}

pub(super) fn set_attribute(function: FunctionValue<'_>, key: &str, value: &str) {
    function
        .add_attribute(AttributeLoc::Function, function.get_type().get_context().create_string_attribute(key, value));
}
