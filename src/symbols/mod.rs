//! What a module declares, and the names by which users know it.

mod info;
mod names;
mod of_ptx;

pub(crate) use self::info::SharedVariable;
pub use self::info::{FunctionInfo, ModuleInfo};
pub(crate) use self::names::{Names, demangle, has_source_name, is_named, is_symbol, terse_name};
