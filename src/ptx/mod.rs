//! PTX as text: one reader, and the queries and edits that are built on it.
//!
//! `token` splits text into words, `reader` groups those into statements and items, and `instruction` takes an
//! instruction apart. They borrow from the text and know where each piece lies, so an edit can leave every other byte
//! alone. `module` checks the user's PTX and keeps it byte for byte. `program` is an owned copy for the rewrites that
//! print a module afresh.

mod compare;
mod debug_sections;
mod declaration;
mod edit_module;
mod function;
mod header;
mod instruction;
mod local_slab;
mod marks;
mod module;
mod module_assembly;
pub(crate) mod names;
mod outline;
mod place;
mod program;
mod reader;
mod shared_arrays;
mod signature;
pub(crate) mod simulator;
mod source_lines;
mod token;
mod variables;

pub(crate) use compare::first_difference;
pub(crate) use debug_sections::DebugRepair;
pub(crate) use declaration::{declared_names, element_bytes, is_function_keyword, is_identifier, qualifiers};
pub(crate) use edit_module::{Slice, array_declaration, dynamic_array_declaration};
pub(crate) use function::{Additions, Function, SPILLING_PRAGMA, is_spilling_pragma};
pub(crate) use header::{
    is_debug_build, target, version, with_declarations, with_version_at_least, without_debug_target,
};
pub(crate) use instruction::{Instruction, Parts, instructions};
pub(crate) use marks::{marked, marks};
pub(crate) use module::{Module, check_declaration, starts_as_ptx};
pub(crate) use module_assembly::ModuleAssembly;
pub(crate) use outline::{
    WATCHING, called_intrinsic, defined_functions, instruction_lines, kernels, restore_image_parameters,
    results_on_lines, that_may_wait_for_grid, with_directive, with_instruction, with_own_lines, with_spilling_pragma,
    with_word,
};
pub(crate) use place::Fault;
pub(crate) use program::Program;
pub(crate) use reader::{Kind, Statement, functions, statements};
pub(crate) use shared_arrays::{SharedArray, declared_by, declared_shared_bytes, local_variables, shared_arrays};
pub(crate) use signature::Parameter;
pub(crate) use source_lines::{Locs, Position, SourceNames};
pub(crate) use token::{Span, Token, Tokens, integer, tokens};
pub(crate) use variables::Variable;
