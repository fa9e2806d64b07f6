//! What a module declares, and the names by which users know it.

mod info;
mod matcher;
mod names;
mod of_ptx;
mod patterns;
mod signature;
#[cfg(test)]
mod tests;
mod tokens;
mod wildcard;

pub(crate) use self::info::SharedVariable;
pub use self::info::{FunctionInfo, ModuleInfo};
pub(crate) use self::matcher::{Match, Matcher};
pub(crate) use self::names::{
    bare_name, by_likeness, has_source_name, is_named, is_symbol, last_name, nearest, template_name, unique_name,
};
pub(crate) use self::patterns::Patterns;
pub(crate) use self::signature::Detail;
pub(crate) use crate::demangle::{demangle, full_and_terse_name, terse_name};
