//! Compiles for AMDGPU, where llc cannot be resumed safely. The side table goes into the IR, and llc runs from the start.

use std::collections::BTreeMap;

use super::format::{self, Format};
use super::session::Session;
use crate::Error;
use crate::diagnostic::Diagnostic;
use crate::ir::{LdsSlab, Users};
use crate::request::Emit;
use crate::shared::SharedTable;
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::amdgpu::AmdGpu;
use crate::toolchain::{LlcInput, Output, Rejection};

/// Older releases lose the comments on some spills.
const FIRST_LLC_FOR_LDS: u32 = 22;

/// A module for AMDGPU, compiled in one run.
pub(crate) struct AmdgpuCode {
    pub assembly: String,
    pub object: Option<Vec<u8>>,
    pub warnings: Vec<Diagnostic>,
    /// The module that llc was given, if the request is to compare.
    pub as_input: Option<Session>,
}

impl Session {
    /// Returns what llc compiles a function for. The function's own attribute overrides `-mcpu`.
    pub fn amd_gpu_and_features<'a>(&'a self, function: &'a FunctionInfo) -> (Option<AmdGpu>, Vec<&'a str>) {
        let gpu = function.cpu.as_ref().and_then(|cpu| cpu.parse().ok()).or(self.amd_gpu());
        (gpu, function.features.split(',').chain(self.features()).collect())
    }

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

    /// Returns whether the module has `llvm.amdgcn.groupstaticsize`. Bitcode spells the names of its symbols out too.
    pub fn asks_for_static_lds(&self) -> bool {
        memchr::memmem::find(&self.input.bytes, b"llvm.amdgcn.groupstaticsize").is_some()
    }

    /// Adds the `slabs` to the IR that the sizes have been `committed` to. Returns that, and the address of each slab.
    pub fn declare_lds_slabs(
        &self,
        committed: &[u8],
        table: &SharedTable,
        slabs: &[LdsSlab],
    ) -> Result<(Vec<u8>, BTreeMap<String, u32>), Error> {
        self.llvm().declare_lds_slabs(committed, table, slabs)
    }

    /// Returns the assembly of IR that regroom has made of the input, and llc's remarks on each function's frame.
    pub fn compile_with_frames(&self, ir: &[u8]) -> Result<(String, String), Error> {
        let llc = self.llc()?;
        if llc.major < FIRST_LLC_FOR_LDS {
            let (path, version) = (llc.path.display(), &llc.version);
            return Err(Error::tool(format!(
                "moving spills to LDS needs llc {FIRST_LLC_FOR_LDS}, and `{path}` is {version}"
            )));
        }
        llc.assembly_and_frames(LlcInput::own_ir(ir))
    }

    pub fn assemble(&self, assembly: &str, is_wave32: bool) -> Result<Result<Vec<u8>, Rejection>, Error> {
        self.llc()?.assemble(assembly, is_wave32)
    }

    /// Returns the session of `ir`, whose figures are to be read from `assembly` and not from what llc makes of it.
    pub fn compiled_as(&self, ir: Vec<u8>, assembly: &str) -> Result<Self, Error> {
        let session = self.rewritten_as(ir)?;
        session.straight.get_or_init(|| Ok(Output { text: assembly.to_owned(), warnings: String::new() }));
        Ok(session)
    }
}

/// llc calls LDS "local memory", which means something else to those who come from CUDA.
fn explain_too_much_lds(error: Error) -> Error {
    match error.complaint().and_then(|complaint| complaint.excess_of_lds.as_ref()) {
        Some(excess) => Error::refused(format!("too much LDS: {excess}")),
        None => error,
    }
}
