//! Reads what a module in bitcode says about the machine that it is for.

use inkwell::module::Module;

use super::context::with_context;
use super::kernels::AMDGPU_KERNEL;
use super::load::{attribute, parse};
use super::value::{Value, functions};
use crate::Error;
use crate::ir::plain::Hints;
use crate::ir::text::hints::{LOWERING_MARKS, asks_for_full_debug_info};

pub(crate) fn hints_of_bitcode(bytes: &[u8], name: &str) -> Result<Hints, Error> {
    with_context(|context| parse(context, bytes, name).map(|module| hints_of_module(&module)))
}

fn hints_of_module(module: &Module<'_>) -> Hints {
    let triple = module.get_triple().as_str().to_string_lossy().into_owned();
    let cpus = attribute_values(module, "target-cpu");
    let mut hints = Hints::new(Some(triple), cpus, &attribute_values(module, "target-features"));

    hints.has_amdgpu_kernel = module.get_functions().any(|function| function.get_call_conventions() == AMDGPU_KERNEL);

    let is_lowering_mark = |name: String| LOWERING_MARKS.iter().any(|mark| name.starts_with(mark));
    hints.may_be_lowered = functions(module).map(Value::name).any(is_lowering_mark);

    let mut compile_units = module.get_global_metadata("llvm.dbg.cu").into_iter().map(Value::of);
    hints.has_full_debug_info = compile_units.any(|unit| asks_for_full_debug_info(unit.printed().as_bytes()));
    hints
}

/// Returns the value of the attribute `key` for each function that has it.
fn attribute_values(module: &Module<'_>, key: &str) -> Vec<String> {
    module.get_functions().filter_map(|function| attribute(function, key)).collect()
}
