//! Text or bitcode to a module.

use std::sync::LazyLock;

use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::targets::{InitializationConfig, Target, TargetMachine, TargetMachineOptions, TargetTriple};
use inkwell::values::FunctionValue;
use regex::bytes::Regex;

use crate::Error;

pub(crate) fn library_version() -> String {
    let (major, minor, patch) = inkwell::support::get_llvm_version();
    format!("{major}.{minor}.{patch}")
}

pub(super) fn is_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(b"BC\xC0\xDE") || bytes.starts_with(b"\xDE\xC0\x17\x0B")
}

pub(super) fn load<'c>(context: &'c Context, bytes: &[u8], name: &str) -> Result<Module<'c>, Error> {
    let buffer = MemoryBuffer::create_from_memory_range_copy(bytes, name);
    context.create_module_from_ir(buffer).map_err(|message| Error::input(message.to_string().trim_end()))
}

/// As llc would read it when it compiles for `triple`.
pub(super) fn load_for<'c>(context: &'c Context, source: &[u8], name: &str, triple: &str) -> Result<Module<'c>, Error> {
    if is_bitcode(source) || memchr::memmem::find(source, b"target datalayout").is_some() {
        return load(context, source, name);
    }
    // The reader fills in missing alignments from the layout, so it needs the one that llc would use.
    let layout = target_machine(triple, "")?.get_target_data().get_data_layout();
    let layout = format!("target datalayout = \"{}\" ", layout.as_str().to_string_lossy());
    load(context, &[layout.as_bytes(), source].concat(), name)
}

pub(super) fn target_machine(triple: &str, cpu: &str) -> Result<TargetMachine, Error> {
    Target::initialize_nvptx(&InitializationConfig::default());
    Target::initialize_amd_gpu(&InitializationConfig::default());
    let unknown = || Error::input(format!("LLVM does not know the target `{triple}`"));
    let triple = TargetTriple::create(Some(triple).filter(|triple| !triple.contains('\0')).ok_or_else(unknown)?);
    let target = Target::from_triple(&triple).map_err(|_| unknown())?;
    target.create_target_machine_from_options(&triple, TargetMachineOptions::new().set_cpu(cpu)).ok_or_else(unknown)
}

pub(super) fn attribute(function: FunctionValue<'_>, key: &str) -> Option<String> {
    let attribute = function.get_string_attribute(AttributeLoc::Function, key)?;
    Some(attribute.get_string_value().to_string_lossy().into_owned())
}

/// What a module says about the machine that it is for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hints {
    pub triple: Option<String>,
    pub cpu: Option<String>,
    pub features: Option<String>,
}

/// Text, MIR included, is only searched: parsing it would cost a good part of llc's own time.
pub(crate) fn hints(bytes: &[u8], name: &str) -> Result<Hints, Error> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [r"target triple\s*=\s*", r#""target-cpu"="#, r#""target-features"="#]
            .map(|key| Regex::new(&format!(r#"{key}"([^"]+)""#)).expect("valid pattern"))
    });
    if !is_bitcode(bytes) {
        let find = |pattern: &Regex| Some(String::from_utf8_lossy(&pattern.captures(bytes)?[1]).into_owned());
        let [triple, cpu, features] = PATTERNS.each_ref().map(find);
        return Ok(Hints { triple, cpu, features });
    }
    let context = Context::create();
    let module = load(&context, bytes, name)?;
    let find = |key| module.get_functions().find_map(|function| attribute(function, key));
    let triple = module.get_triple().as_str().to_string_lossy().into_owned();
    Ok(Hints {
        triple: Some(triple).filter(|t| !t.is_empty()),
        cpu: find("target-cpu"),
        features: find("target-features"),
    })
}
