//! Made-up debug locations, through which machine instructions lead back to the IR of a module that has none.

use inkwell::context::Context;
use inkwell::debug_info::{AsDIScope, DIFlags, DIFlagsConstants, DWARFEmissionKind, DWARFSourceLanguage};
use inkwell::module::FlagBehavior;

use super::load::load_for;
use crate::Error;

pub(crate) struct Numbered {
    pub ir: String,
    /// The instruction that got line `i + 1`.
    pub instructions: Vec<String>,
}

pub(crate) fn number_lines(source: &[u8], name: &str, triple: &str) -> Result<Numbered, Error> {
    let context = Context::create();
    let module = load_for(&context, source, name, triple)?;
    let printed = module.to_string();
    // Cases of a switch and the like go on with a deeper indent.
    let is_instruction = |line: &&str| line.strip_prefix("  ").is_some_and(|rest| !rest.starts_with([' ', ']']));
    let plain = |line: &str| line.trim().split(", !").next().unwrap_or(line).to_owned();
    let instructions: Vec<String> = printed.lines().filter(is_instruction).map(plain).collect();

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
    for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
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
            let location = builder.create_debug_location(&context, line, 0, scope.as_debug_info_scope(), None);
            instruction.set_debug_location(Some(location));
        }
    }
    builder.finalize();
    match line as usize == instructions.len() {
        true => Ok(Numbered { ir: module.to_string(), instructions }),
        false => Err(Error::refused("the IR's instructions could not be matched with its text")),
    }
}
