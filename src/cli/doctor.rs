//! `regroom doctor`.

use std::process::ExitCode;

use anyhow::Result;

use super::args::Tools;
use super::{TOOL_FAILED, output};
use crate::pipeline::Options;
use crate::target::nvptx::BUILDER_LLVM;
use crate::toolchain::Llc;

pub(super) fn run(tools: &Tools) -> Result<ExitCode> {
    let llc = Llc::unchecked(tools.llc.as_deref(), &[], tools.timeout).and_then(Llc::checked);
    let llc_line = match &llc {
        Ok(llc) if llc.major == BUILDER_LLVM => format!("{} at {}", llc.version, llc.path.display()),
        Ok(llc) => {
            format!("{} at {} (it can analyse; rewriting needs {BUILDER_LLVM})", llc.version, llc.path.display())
        }
        Err(error) => format!("unusable: {error}"),
    };
    let ptxas = Options::from(tools).find_ptxas();
    let ptxas = ptxas.and_then(|found| found.map(|ptxas| Ok((ptxas.version()?, ptxas))).transpose());
    let ptxas_line = match &ptxas {
        Ok(Some((version, ptxas))) => format!("{version} at {}", ptxas.path.display()),
        Ok(None) => "not found; physical registers will be estimates (`pip install nvidia-cuda-nvcc` has it)".into(),
        Err(error) => format!("unusable: {error}"),
    };
    let (version, (major, minor, patch)) = (env!("CARGO_PKG_VERSION"), crate::ir::library_version());
    output::print(format!(
        "regroom  {version}\nlibLLVM  {major}.{minor}.{patch}\nllc      {llc_line}\nptxas    {ptxas_line}\n"
    ))?;
    Ok(if llc.is_ok() && ptxas.is_ok() { ExitCode::SUCCESS } else { ExitCode::from(TOOL_FAILED) })
}
