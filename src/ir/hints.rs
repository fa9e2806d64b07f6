//! What a module says about the machine that it is for.

use std::collections::BTreeSet;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::guard::{in_child, with_context};
use super::load::{attribute, is_bitcode, parse, rejection};
use super::read_symbols::AMDGPU_KERNEL;
use super::value::Value;
use crate::Error;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Hints {
    pub triple: Option<String>,
    /// In order of appearance, each once.
    pub cpus: Vec<String>,
    pub features: BTreeSet<String>,
    pub has_amdgpu_kernel: bool,
    /// It names the intrinsics that AMDGPU's code generator makes of branches.
    pub may_be_lowered: bool,
    /// It describes its variables for a debugger, and not only its lines.
    pub has_full_debug_info: bool,
}

const LOWERING_MARKS: [&str; 3] = ["llvm.amdgcn.if", "llvm.amdgcn.loop", "llvm.amdgcn.end.cf"];

impl Hints {
    fn new(triple: Option<String>, mut cpus: Vec<String>, features: Vec<String>) -> Self {
        let mut seen = BTreeSet::new();
        cpus.retain(|cpu| !cpu.is_empty() && seen.insert(cpu.clone()));
        let features = features.iter().flat_map(|list| list.split(',')).map(String::from).collect();
        Self { triple: triple.filter(|triple| !triple.is_empty()), cpus, features, ..Self::default() }
    }

    /// Text, MIR included, is only searched: parsing it would cost a good part of llc's own time.
    pub fn read(bytes: &[u8], name: &str) -> Result<Self, Error> {
        if is_bitcode(bytes) {
            let answer = with_context(|context| {
                let hints = || {
                    serde_json::to_string(&Self::of_module(&parse(context, bytes, name)?)).map_err(|e| e.to_string())
                };
                in_child(bytes.len(), hints)
            });
            let hints = answer.and_then(|json| serde_json::from_str(&json).map_err(|error| error.to_string()));
            return hints.map_err(|message| rejection(name, &message));
        }
        let mut hints = Self::new(
            strings_after(bytes, "target triple").next(),
            strings_after(bytes, "\"target-cpu\"").collect(),
            strings_after(bytes, "\"target-features\"").collect(),
        );
        hints.has_full_debug_info = asks_for_full_debug_info(bytes);
        if hints.triple.as_ref().is_none_or(|triple| !triple.starts_with("nvptx")) {
            hints.has_amdgpu_kernel = outside_comments(bytes, "amdgpu_kernel ").next().is_some();
            hints.may_be_lowered = LOWERING_MARKS.iter().any(|mark| outside_comments(bytes, mark).next().is_some());
        }
        Ok(hints)
    }

    fn of_module(module: &inkwell::module::Module<'_>) -> Self {
        let all = |key| module.get_functions().filter_map(|function| attribute(function, key)).collect();
        let triple = module.get_triple().as_str().to_string_lossy().into_owned();
        let mut hints = Self::new(Some(triple), all("target-cpu"), all("target-features"));
        hints.has_amdgpu_kernel =
            module.get_functions().any(|function| function.get_call_conventions() == AMDGPU_KERNEL);
        let mut names = module.get_functions().map(|function| function.get_name().to_string_lossy().into_owned());
        hints.may_be_lowered = names.any(|name| LOWERING_MARKS.iter().any(|mark| name.starts_with(mark)));
        let mut units = module.get_global_metadata("llvm.dbg.cu").into_iter().map(Value::of);
        hints.has_full_debug_info = units.any(|unit| asks_for_full_debug_info(unit.printed().as_bytes()));
        hints
    }
}

fn asks_for_full_debug_info(text: &[u8]) -> bool {
    const FIELD: &str = "emissionKind:";
    let mut kinds = memmem::find_iter(text, FIELD).map(|at| text[at + FIELD.len()..].trim_ascii_start());
    kinds.any(|kind| kind.starts_with(b"FullDebug") || kind.starts_with(b"1"))
}

/// What follows each `mark` that no `;` precedes on its line.
fn outside_comments<'a>(text: &'a [u8], mark: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let is_code =
        move |&at: &usize| memchr::memrchr2(b'\n', b';', &text[..at]).is_none_or(|found| text[found] == b'\n');
    memmem::find_iter(text, mark).filter(is_code).map(move |at| &text[at + mark.len()..])
}

/// The `value` of each `key = "value"`.
fn strings_after<'a>(text: &'a [u8], key: &'a str) -> impl Iterator<Item = String> {
    outside_comments(text, key).filter_map(|rest| {
        let value = rest.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start().strip_prefix(b"\"")?;
        Some(String::from_utf8_lossy(&value[..memchr::memchr(b'"', value)?]).into_owned())
    })
}
