//! A copy of a module that is compiled only to learn where machine instructions come from.

use inkwell::context::Context;
use inkwell::debug_info::{AsDIScope, DIFlags, DIFlagsConstants, DWARFEmissionKind, DWARFSourceLanguage};
use inkwell::module::{FlagBehavior, Linkage, Module};
use inkwell::values::FunctionValue;

use super::guard::with_context;
use super::load::{Unread, load, save};
use super::rename;
use super::value::{Kind, Value};
use crate::Error;

pub(crate) struct Witness {
    pub ir: Vec<u8>,
    /// If it was numbered, the instruction that got line `i + 1`.
    pub instructions: Option<Vec<String>>,
}

/// Only the functions that `is_needed` accepts get code: llc's time to print each grows with the whole module.
/// With `number`, each of their instructions gets a line of its own.
pub(crate) fn witness(unread: Unread<'_>, is_needed: &dyn Fn(&str) -> bool, number: bool) -> Result<Witness, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        if unread.triple.starts_with("nvptx") {
            rename::as_llc_does(&module);
        }
        let defined = module.get_functions().filter(|function| function.count_basic_blocks() > 0);
        let has_alias =
            |function: Value<'_>| function.users().iter().any(|user| user.kind() == Kind::LLVMGlobalAliasValueKind);
        let (needed, others): (Vec<_>, Vec<_>) =
            defined.partition(|&function| is_needed(&Value::of(function).name()) || has_alias(Value::of(function)));
        for function in others {
            function.set_linkage(Linkage::AvailableExternally);
            Value::of(function).leave_comdat();
        }
        let instructions = number.then(|| number_lines(context, &module, &needed)).transpose()?;
        Ok(Witness { ir: save(&module, true), instructions })
    })
}

fn number_lines<'c>(
    context: &'c Context,
    module: &Module<'c>,
    functions: &[FunctionValue<'c>],
) -> Result<Vec<String>, Error> {
    let printed = module.print_to_string();
    let printed = printed.to_string_lossy();
    let bodies = printed
        .split("\ndefine ")
        .skip(1)
        .zip(module.get_functions().filter(|function| function.count_basic_blocks() > 0));
    let needed: rustc_hash::FxHashSet<Value<'_>> = functions.iter().copied().map(Value::of).collect();
    let lines =
        bodies.filter(|(_, function)| needed.contains(&Value::of(*function))).flat_map(|(body, _)| body.lines());
    // Cases of a switch and the like go on with a deeper indent.
    let is_instruction = |line: &&str| line.strip_prefix("  ").is_some_and(|rest| !rest.starts_with([' ', ']']));
    let plain = |line: &str| line.trim().split(", !").next().unwrap_or(line).to_owned();
    let instructions: Vec<String> = lines.filter(is_instruction).map(plain).collect();

    if module.get_flag("Debug Info Version").is_none() {
        let version = context.i32_type().const_int(inkwell::debug_info::debug_metadata_version().into(), false);
        module.add_basic_value_flag("Debug Info Version", FlagBehavior::Warning, version);
    }
    let (language, emission) = (DWARFSourceLanguage::C, DWARFEmissionKind::None);
    let (builder, unit) = module
        .create_debug_info_builder(true, language, "ir", "", "", true, "", 0, "", emission, 0, false, false, "", "");
    let (file, flags) = (unit.get_file(), DIFlags::ZERO);
    let signature = builder.create_subroutine_type(file, None, &[], flags);
    let mut line = 0;
    for function in functions {
        let scope = builder.create_function(
            file.as_debug_info_scope(),
            "f",
            None,
            file,
            0,
            signature,
            true,
            true,
            0,
            flags,
            true,
        );
        function.set_subprogram(scope);
        for instruction in function.get_basic_block_iter().flat_map(|block| block.get_instructions()) {
            line += 1;
            let location = builder.create_debug_location(context, line, 0, scope.as_debug_info_scope(), None);
            instruction.set_debug_location(Some(location));
        }
    }
    builder.finalize();
    match line as usize == instructions.len() {
        true => Ok(instructions),
        false => Err(Error::refused("the IR's instructions could not be matched with its text")),
    }
}
