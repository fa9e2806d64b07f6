//! This file holds the result of `regroom compile`: the code, and what the host must know to launch it.

use crate::ir::Renamed;
use crate::pipeline::analyze::Saving;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::demotion::{Outcome, Outcomes};
use crate::pipeline::diff::{Builds, Rewritten};
use crate::shared::{Array, Layout, SharedTable};
use crate::symbols::{FunctionInfo, ModuleInfo};
use crate::target::BlockSize;
use crate::target::nvptx::occupancy::Claims;

#[derive(Default)]
pub(crate) struct Compiled {
    pub text: String,
    /// An object file or IR is here instead of in `text`.
    pub object: Option<Vec<u8>>,
    pub arrays: Vec<Array>,
    pub kernels: Vec<KernelFigures>,
    pub renamed: Renamed,
    pub savings: Vec<Saving>,
    pub warnings: Vec<String>,
    pub comparison: Option<Builds>,
    /// `text` is llc's own, and is marked as a debug build only because the module has line tables.
    pub is_debug_by_lines: bool,
    /// The rewritten module is kept only if the request was to compare.
    pub(in crate::pipeline) rewritten: Option<Rewritten>,
}

#[derive(Clone, Debug)]
pub(crate) struct KernelFigures {
    pub name: String,
    pub static_shared: u64,
    /// The block that the kernel was compiled for.
    pub block: Option<BlockSize>,
    pub max_threads: Option<u32>,
    pub max_registers: Option<u32>,
    pub dynamic_shared: Option<u32>,
    pub claims: Claims,
    pub demotion: Option<Outcome>,
}

impl KernelFigures {
    /// Returns the figures of each kernel of a module for NVIDIA. `decoded` is the module as it is emitted.
    pub(super) fn of_module(
        info: &ModuleInfo,
        decoded: &Decoded,
        table: &SharedTable,
        outcomes: &Outcomes,
    ) -> Vec<Self> {
        let mut kernels = Vec::new();
        for (index, kernel) in decoded.kernels(info) {
            let demotion = outcomes.by_kernel.get(&kernel.name).cloned();
            // Under the pragma, ptxas adds shared memory of its own.
            let static_shared = match demotion.as_ref().and_then(Outcome::final_figures) {
                Some(figures) => figures.measured.resources.static_shared,
                None => Layout::new(table, &decoded.calls, index).static_bytes,
            };
            let claims = decoded.calls.claims(index);
            kernels.push(Self { demotion, claims, ..Self::new(kernel, table, static_shared) });
        }
        kernels
    }

    /// Where both the table and the kernel's own bounds set a limit, the lower one holds.
    pub(super) fn new(kernel: &FunctionInfo, table: &SharedTable, static_shared: u64) -> Self {
        let limits = table.limits.get(&kernel.name).copied().unwrap_or_default();
        Self {
            name: kernel.name.clone(),
            static_shared,
            block: kernel.block,
            max_threads: [limits.block, kernel.bounds.block()].into_iter().flatten().map(BlockSize::threads).min(),
            max_registers: [limits.registers, kernel.bounds.registers].into_iter().flatten().min(),
            dynamic_shared: kernel.dynamic_shared,
            claims: Claims::default(),
            demotion: None,
        }
    }
}
