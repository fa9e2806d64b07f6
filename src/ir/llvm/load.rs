//! Reads a module from text or bitcode, and writes it back.
//!
//! LLVM's reader aborts or runs wild on some corrupt input. So the user's bytes come here only once llc has read them
//! in another process, which `front/llvm.rs` sees to.

use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::support::LLVMString;
use inkwell::targets::{InitializationConfig, Target, TargetData, TargetMachine, TargetMachineOptions, TargetTriple};
use inkwell::values::FunctionValue;
use llvm_sys::transforms::pass_builder as passes;

use super::value::Value;
use crate::Error;
use crate::ir::unread::{Unread, is_bitcode, rejection};

/// Returns the major, minor and patch version of the library. Only a build without the library fails.
pub(crate) fn library_version() -> Result<(u32, u32, u32), Error> {
    Ok(inkwell::support::get_llvm_version())
}

/// Reads a module as it is written, without verifying it.
pub(super) fn parse<'c>(context: &'c Context, bytes: &[u8], name: &str) -> Result<Module<'c>, Error> {
    run_reader(context, bytes, name).map_err(|complaint| rejection(name, &complaint.to_string_lossy()))
}

/// Does as [`parse`], but gives LLVM's complaint in full and does not blame the user.
pub(super) fn run_reader<'c>(context: &'c Context, bytes: &[u8], name: &str) -> Result<Module<'c>, LLVMString> {
    let buffer = MemoryBuffer::create_from_memory_range_copy(bytes, &name.replace('\0', ""));
    context.create_module_from_ir(buffer)
}

/// Reads a module as llc would, and verifies it.
pub(super) fn load<'c>(context: &'c Context, unread: Unread<'_>) -> Result<Module<'c>, Error> {
    let Unread { bytes, name, triple } = unread;
    let lacks_layout =
        !is_bitcode(bytes) && !triple.is_empty() && memchr::memmem::find(bytes, b"target datalayout").is_none();

    let module = if lacks_layout {
        // The reader fills in missing alignments from the layout, so it needs the one that llc would use.
        let layout = target_machine(triple, "")?.get_target_data().get_data_layout();
        let directive = format!("target datalayout = \"{}\" ", layout.as_str().to_string_lossy());
        // The directive shares the first line, so a complaint is better taken from the text as it is written.
        parse(context, &[directive.as_bytes(), bytes].concat(), name)
            .map_err(|error| parse(context, bytes, name).err().unwrap_or(error))?
    } else {
        parse(context, bytes, name)?
    };

    if let Err(fault) = module.verify() {
        return Err(rejection(name, &format!("the IR is not valid: {}", fault.to_string_lossy())));
    }
    Ok(module)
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
    if triple.contains('\0') {
        return Err(unknown());
    }
    let triple = TargetTriple::create(triple);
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
        if !error.is_null() {
            llvm_sys::error::LLVMConsumeError(error);
        }
        !error.is_null()
    };
    if failed {
        return Err(Error::tool(format!("LLVM cannot run `{}`", pipeline.to_string_lossy())));
    }
    Ok(())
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
