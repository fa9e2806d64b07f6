//! This file holds the result of `regroom compile`: the code, and what the host must know to launch it.

use super::demotion::{Outcome, Outcomes};
use super::overlay::Overlay;
use super::spills_to_lds::SpillsInLds;
use crate::diagnostic::Diagnostic;
use crate::front::{Decoded, Session};
use crate::ir::Renamed;
use crate::request::{KernelRequest, Kernels};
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
    pub kernels: Vec<CompiledKernel>,
    pub renamed: Renamed,
    pub warnings: Vec<Diagnostic>,
    /// `text` is llc's own, and is marked as a debug build only because the module has line tables.
    pub is_debug_by_lines: bool,
    /// The rewritten module as an input, if the request was to compare it with the original.
    pub as_input: Option<Session>,
}

impl Compiled {
    /// Returns the `requests` of the kernels that now have a slab in their dynamic shared memory, with its new size.
    pub(super) fn with_dynamic_slabs(&self, requests: &Kernels) -> Kernels {
        let mut enlarged = Kernels::new();
        for kernel in &self.kernels {
            if let Some(slab) = kernel.demotion.as_ref().and_then(Outcome::dynamic_slab) {
                let request = KernelRequest { dynamic_shared: Some(slab.end), ..requests[&kernel.name].clone() };
                enlarged.insert(kernel.name.clone(), request);
            }
        }
        enlarged
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CompiledKernel {
    pub name: String,
    pub static_shared: u64,
    /// The block that the kernel was compiled for.
    pub block: Option<BlockSize>,
    pub max_threads: Option<u32>,
    pub max_registers: Option<u32>,
    /// The bytes that it is to be launched with, which include a slab that lies there.
    pub dynamic_shared: Option<u32>,
    pub claims: Claims,
    pub demotion: Option<Outcome>,
    pub overlay: Option<Overlay>,
    pub spills_in_lds: Option<SpillsInLds>,
}

impl CompiledKernel {
    /// Returns the figures of each kernel of a module for NVIDIA. `decoded` is the module as it is emitted.
    pub(super) fn of_module(
        info: &ModuleInfo,
        decoded: &Decoded,
        table: &SharedTable,
        outcomes: &Outcomes,
    ) -> Vec<Self> {
        // Each kernel was measured alone, and ptxas pads them all once the module has a dynamic array.
        let dynamic_slab = table.dynamic_arrays().find(|array| array.added);
        let padding = dynamic_slab.map_or(1, |slab| slab.declared.align);

        let mut kernels = Vec::new();
        for (index, kernel) in decoded.kernels(info) {
            let demotion = outcomes.by_kernel.get(&kernel.name).cloned();
            // Under the pragma, ptxas adds shared memory of its own.
            let static_shared = match demotion.as_ref().and_then(Outcome::final_figures) {
                Some(figures) => figures.measured.resources.static_shared.next_multiple_of(padding),
                None => Layout::new(table, &decoded.calls, index).static_bytes,
            };
            let claims = decoded.calls.claims(index);
            let slab = demotion.as_ref().and_then(Outcome::dynamic_slab);
            let dynamic_shared = slab.map(|slab| slab.end).or(kernel.dynamic_shared);
            kernels.push(Self { demotion, claims, dynamic_shared, ..Self::new(kernel, table, static_shared) });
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
            overlay: None,
            spills_in_lds: None,
        }
    }
}
