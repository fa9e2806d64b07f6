//! `regroom doctor`, which shows the tools that were found.

use std::process::ExitCode;

use anyhow::Result;

use super::args::Tools;
use super::{exit, terminal};
use crate::Error;
use crate::target::nvptx::BUILDER_LLVM;
use crate::toolchain::Llc;

pub(super) fn run(tools: &Tools) -> Result<ExitCode> {
    let llc = describe_llc(tools);
    let ptxas = describe_ptxas(tools);
    let is_usable = llc.is_ok() && ptxas.is_ok();

    let unusable = |error: Error| format!("unusable: {error}");
    let (major, minor, patch) = crate::ir::library_version();
    let mut text = format!("regroom  {}\n", env!("CARGO_PKG_VERSION"));
    text += &format!("libLLVM  {major}.{minor}.{patch}\n");
    text += &format!("llc      {}\n", llc.unwrap_or_else(unusable));
    text += &format!("ptxas    {}\n", ptxas.unwrap_or_else(unusable));
    terminal::print(text)?;

    Ok(if is_usable { ExitCode::SUCCESS } else { ExitCode::from(exit::TOOL_FAILED) })
}

fn describe_llc(tools: &Tools) -> Result<String, Error> {
    let llc = Llc::unchecked(tools.llc.as_deref(), &[], tools.timeout)?.checked()?;
    let mut text = format!("{} at {}", llc.version, llc.path.display());
    if llc.major != BUILDER_LLVM {
        text += &format!(" (it can analyse; rewriting needs {BUILDER_LLVM})");
    }
    Ok(text)
}

/// Describes the ptxas that would be used. Having none is no error, since regroom works without it.
fn describe_ptxas(tools: &Tools) -> Result<String, Error> {
    let Some(ptxas) = tools.options().find_ptxas()? else {
        return Ok("not found; physical registers will be estimates (`pip install nvidia-cuda-nvcc` has it)".into());
    };
    Ok(format!("{} at {}", ptxas.version()?, ptxas.path.display()))
}
