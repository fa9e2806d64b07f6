//! What a module declares, and the names by which users know it.

mod info;
mod names;
mod of_ptx;
mod patterns;

pub(crate) use self::info::SharedVariable;
pub use self::info::{FunctionInfo, ModuleInfo};
pub(crate) use self::names::{
    bare_name, demangle, full_and_terse_name, has_source_name, is_named, is_symbol, last_name, template_name,
    terse_name,
};
pub(crate) use self::patterns::Patterns;
