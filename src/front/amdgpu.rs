//! Compiles for AMDGPU, where llc cannot be resumed safely. The side table goes into the IR, and llc runs once.

use super::format::{self, Format};
use super::session::Session;
use crate::Error;
use crate::diagnostic::Diagnostic;
use crate::ir::Users;
use crate::request::Emit;
use crate::shared::SharedTable;
use crate::symbols::ModuleInfo;
use crate::toolchain::LlcInput;

/// A module for AMDGPU, compiled in one run.
pub(crate) struct AmdgpuCode {
    pub assembly: String,
    pub object: Option<Vec<u8>>,
    pub warnings: Vec<Diagnostic>,
    /// The module that llc was given, if the request is to compare.
    pub as_input: Option<Session>,
}

impl Session {
    /// Refuses what would take a resumed llc, which is not safe on AMDGPU.
    pub fn refuse_resuming_amdgpu(&self) -> Result<(), Error> {
        if self.format == Format::Mir {
            return Err(Error::refused(format!(
                "{} is AMDGPU MIR, from which llc cannot be resumed safely; it can be analysed, but compile its IR",
                self.input.name
            )));
        }
        if self.request.rewriting.emit == Emit::Mir {
            return Err(Error::refused("llc cannot be resumed safely from AMDGPU MIR, so none is emitted"));
        }
        Ok(())
    }

    /// Writes the table that `decide` returns into the IR. Returns that IR, with the table and the module's symbols.
    pub fn commit_before_codegen(
        &self,
        decide: impl FnOnce(&mut ModuleInfo, &Users) -> Result<SharedTable, Error>,
    ) -> Result<(Vec<u8>, SharedTable, ModuleInfo), Error> {
        self.llc()?;
        self.llvm().commit_before_codegen(decide)
    }

    /// Compiles the input for AMDGPU, or else the IR that its sizes have been `committed` to.
    pub fn compile_amdgpu(&self, committed: Option<&[u8]>) -> Result<AmdgpuCode, Error> {
        let rewriting = &self.request.rewriting;
        let mut source = format::for_llc(&self.input);
        if let Some(bytes) = committed {
            source = LlcInput { bytes, path: None, ..source };
        }
        let output = self.llc()?.run(source, None, None).map_err(explain_too_much_lds)?;
        Ok(AmdgpuCode {
            warnings: Diagnostic::from_tool(&output.warnings).collect(),
            assembly: output.text,
            object: if rewriting.emit == Emit::Object { Some(self.llc()?.object(source)?) } else { None },
            as_input: if rewriting.compare { Some(self.rewritten_as(source.bytes.to_vec())?) } else { None },
        })
    }
}

/// llc calls LDS "local memory", which means something else to those who come from CUDA.
fn explain_too_much_lds(error: Error) -> Error {
    match error.complaint().and_then(|complaint| complaint.excess_of_lds.as_ref()) {
        Some(excess) => Error::refused(format!("too much LDS: {excess}")),
        None => error,
    }
}
