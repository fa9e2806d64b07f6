//! `regroom doctor`, which shows the tools that were found.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::args::ToolFlags;
use super::{exit, terminal};
use crate::Error;
use crate::target::nvptx::BUILDER_LLVM;
use crate::toolchain::{INSTALL_OBJDUMP, INSTALL_TOOLS, Llc, Objdump, Wheel};

pub(super) fn run(tools: &ToolFlags) -> Result<ExitCode> {
    let llc = describe_llc(tools);
    let ptxas = describe_ptxas(tools);
    // A build without LLVM's library compiles no IR, so it does not miss llc.
    let needs_llc = crate::ir::library_version().is_ok();
    let is_usable = (llc.is_ok() || !needs_llc) && ptxas.is_ok();

    let unusable = |error: Error| format!("unusable: {error}");
    let mut text = format!("regroom  {}\n", env!("CARGO_PKG_VERSION"));
    text += &format!("libLLVM  {}\n", describe_library());
    let llc = match llc {
        Ok(description) => description,
        Err(error) if needs_llc => unusable(error),
        Err(_) => "none; this build needs none".into(),
    };
    text += &format!("llc      {llc}\n");
    text += &format!("ptxas    {}\n", ptxas.unwrap_or_else(unusable));
    text += &format!("nvdisasm {}\n", describe_nvdisasm(tools).unwrap_or_else(unusable));
    text += &format!("objdump  {}\n", describe_objdump().unwrap_or_else(unusable));
    terminal::print(text)?;

    Ok(if is_usable { ExitCode::SUCCESS } else { ExitCode::from(exit::TOOL_FAILED) })
}

/// Describes LLVM's library. Having none is no error, since whoever built regroom chose that.
fn describe_library() -> String {
    match crate::ir::library_version() {
        Ok((major, minor, patch)) => format!("{major}.{minor}.{patch}"),
        Err(_) => "none; this regroom was built without the Cargo feature `llvm`, so it cannot read LLVM IR".into(),
    }
}

fn describe_llc(tools: &ToolFlags) -> Result<String, Error> {
    let llc = Llc::unchecked(tools.llc.as_deref(), &[], tools.timeout)?.checked()?;
    let mut text = format!("{} at {}", llc.version, llc.path.display());
    if llc.major != BUILDER_LLVM {
        text += &format!(" (it can analyse; rewriting needs {BUILDER_LLVM})");
    }
    Ok(text)
}

/// Describes the ptxas that would be used. Having none is no error, since regroom works without it.
fn describe_ptxas(tools: &ToolFlags) -> Result<String, Error> {
    let Some(ptxas) = tools.options().find_ptxas()? else {
        return Ok(format!("not found; physical registers will be estimates ({INSTALL_TOOLS} has it)"));
    };
    Ok(format!("{} {}", ptxas.version()?, place(&ptxas.path)))
}

/// Describes the nvdisasm that would be used. Only `--explain` and `diff` miss it.
fn describe_nvdisasm(tools: &ToolFlags) -> Result<String, Error> {
    let Some(nvdisasm) = tools.options().find_nvdisasm()? else {
        return Ok(format!("not found; --explain will lack live physical registers ({INSTALL_TOOLS} has it)"));
    };
    let mut text = place(&nvdisasm.path);
    for other in &nvdisasm.others {
        text += &format!("\n         and for the cubins that it refuses, {}", place(other));
    }
    Ok(text)
}

/// Describes the llvm-objdump that would be used. Only AMD's code objects need it.
fn describe_objdump() -> Result<String, Error> {
    Ok(match Objdump::find(None)? {
        Some(objdump) => place(&objdump.path),
        None => format!("not found; AMD's code objects will lack the lines of their spills ({INSTALL_OBJDUMP})"),
    })
}

fn place(program: &Path) -> String {
    let origin = match Wheel::of(program) {
        Some(Wheel::Nvidia) => " (from NVIDIA's wheel)",
        Some(Wheel::Triton) => " (from Triton)",
        None => "",
    };
    format!("at {}{origin}", program.display())
}
