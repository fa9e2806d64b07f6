//! Makes a copy of a module that is compiled only to learn where machine instructions come from.
//!
//! llc carries the debug location of an IR instruction over to the machine instructions that it selects for it. So in
//! a module without debug information, each IR instruction is given a line number of its own to be recognised by.

use inkwell::debug_info::{
    AsDIScope, DIFlags, DIFlagsConstants, DWARFEmissionKind, DWARFSourceLanguage, debug_metadata_version,
};
use inkwell::module::{FlagBehavior, Module};
use rustc_hash::FxHashSet;

use super::context::with_context;
use super::load::{load, save};
use super::rename;
use super::value::{Linkage, Value, definitions};
use crate::Error;
use crate::ir::plain::Extracted;
use crate::ir::unread::Unread;

/// Returns a module in which only the functions that `is_needed` accepts get code, because llc's time to print each
/// function grows with the whole module. With `number_lines`, each of their instructions gets a line of its own.
pub(crate) fn extract_functions(
    unread: Unread<'_>,
    is_needed: &dyn Fn(&str) -> bool,
    number_lines: bool,
) -> Result<Extracted, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        if unread.triple.starts_with("nvptx") {
            rename::as_llc_does(&module);
        }

        let kept = keep_only(&module, |function| is_needed(&function.name()));
        let instructions = if number_lines { Some(number_instructions(&module, &kept)?) } else { None };
        Ok(Extracted { ir: save(&module, true), instructions })
    })
}

/// Has llc generate code only for the functions that are needed, and returns those.
pub(super) fn keep_only<'c>(module: &Module<'c>, is_needed: impl Fn(Value<'c>) -> bool) -> Vec<Value<'c>> {
    let mut kept = Vec::new();
    for function in definitions(module) {
        // An alias must point to a definition.
        if is_needed(function) || function.users().into_iter().any(Value::is_alias) {
            kept.push(function);
        } else {
            function.set_linkage(Linkage::LLVMAvailableExternallyLinkage);
            function.leave_comdat();
        }
    }
    kept
}

/// Gives the instructions of `functions` the lines from 1 on, and returns their texts in that order.
fn number_instructions<'c>(module: &Module<'c>, functions: &[Value<'c>]) -> Result<Vec<String>, Error> {
    let texts = instruction_texts(module, functions);
    let last_line = attach_lines(module, functions);
    if last_line as usize != texts.len() {
        return Err(Error::refused("the IR's instructions could not be matched with its text"));
    }
    Ok(texts)
}

/// Returns the text of each instruction of `functions`, without its metadata.
fn instruction_texts<'c>(module: &Module<'c>, functions: &[Value<'c>]) -> Vec<String> {
    let wanted: FxHashSet<Value<'c>> = functions.iter().copied().collect();
    let printed = module.print_to_string();
    let printed = printed.to_string_lossy();
    let bodies = printed.split("\ndefine ").skip(1);

    let mut texts = Vec::new();
    for (body, function) in bodies.zip(definitions(module)) {
        if wanted.contains(&function) {
            texts.extend(body.lines().filter(|line| starts_instruction(line)).map(without_metadata));
        }
    }
    texts
}

/// An instruction is indented by two spaces. The cases of a switch and the like go on with a deeper indent.
fn starts_instruction(line: &str) -> bool {
    line.strip_prefix("  ").is_some_and(|rest| !rest.starts_with([' ', ']']))
}

fn without_metadata(line: &str) -> String {
    let line = line.trim();
    line.split_once(", !").map_or(line, |(instruction, _)| instruction).to_owned()
}

/// Gives each instruction of `functions` the next line of a made-up file, and returns the last line.
fn attach_lines<'c>(module: &Module<'c>, functions: &[Value<'c>]) -> u32 {
    let context = module.get_context();
    // Without this flag, LLVM's reader strips all debug information.
    if module.get_flag("Debug Info Version").is_none() {
        let version = context.i32_type().const_int(debug_metadata_version().into(), false);
        module.add_basic_value_flag("Debug Info Version", FlagBehavior::Warning, version);
    }

    // llc emits nothing for this compile unit. None of its other fields matter, nor do those of the subprograms.
    let language = DWARFSourceLanguage::C;
    let emission = DWARFEmissionKind::None;
    let (builder, unit) = module
        .create_debug_info_builder(true, language, "ir", "", "", true, "", 0, "", emission, 0, false, false, "", "");
    let file = unit.get_file();
    let scope = file.as_debug_info_scope();
    let signature = builder.create_subroutine_type(file, None, &[], DIFlags::ZERO);

    let mut line = 0;
    for function in functions.iter().filter_map(|function| function.as_function()) {
        let subprogram =
            builder.create_function(scope, "f", None, file, 0, signature, true, true, 0, DIFlags::ZERO, true);
        function.set_subprogram(subprogram);
        for instruction in function.get_basic_block_iter().flat_map(|block| block.get_instructions()) {
            line += 1;
            let location = builder.create_debug_location(context, line, 0, subprogram.as_debug_info_scope(), None);
            instruction.set_debug_location(Some(location));
        }
    }
    builder.finalize();
    line
}
