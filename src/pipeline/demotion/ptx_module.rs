//! Lets demotion rewrite a module that is given as PTX.

use std::collections::BTreeMap;

use super::rewritable::{CalleeCopy, Rewritable, Slab, Variant};
use crate::code::ptx::Remarks;
use crate::pipeline::decoded::Decoded;
use crate::pipeline::ptx_input::Parsed;
use crate::ptx::Function;
use crate::shared::KernelLimits;
use crate::symbols::ModuleInfo;
use crate::target::LaunchBounds;
use crate::{Error, ptx};

pub(in crate::pipeline) struct PtxModule<'a> {
    parsed: &'a mut Parsed,
    decoded: &'a Decoded,
    remarks: &'a [Remarks],
    /// ptxas is to build it for a debugger.
    is_debug_build: bool,
}

impl<'a> PtxModule<'a> {
    pub fn new(parsed: &'a mut Parsed, decoded: &'a Decoded, remarks: &'a [Remarks], is_debug_build: bool) -> Self {
        Self { parsed, decoded, remarks, is_debug_build }
    }
}

impl Rewritable for PtxModule<'_> {
    type Function = Function;

    fn info(&self) -> &ModuleInfo {
        &self.parsed.info
    }

    fn function(&self, index: usize) -> &Function {
        &self.parsed.module.functions[index]
    }

    fn obstacle(&self, index: usize) -> Option<String> {
        let function = self.function(index);
        let reason = if self.is_debug_build {
            "it is built for debugging, and a debugger would look for its variables in their old registers"
        } else if !function.is_kernel() && function.has_static_variable() {
            "it declares a variable, which a copy of it would not share"
        } else {
            return self.remarks[index].obstacle.clone();
        };
        Some(reason.to_owned())
    }

    fn uses_setmaxnreg(&self, index: usize) -> bool {
        self.remarks[index].uses_setmaxnreg
    }

    fn reads_size(&self, index: usize, register: &str) -> bool {
        !ptx::with_word(&self.function(index).text, &[register]).is_empty()
    }

    fn starting_with(&self, kernel: &Function, statement: &str) -> Result<Function, Error> {
        let mut kernel = kernel.clone();
        kernel.prepend(statement);
        Ok(kernel)
    }

    fn assembly(&self, variant: &Variant<'_, Function>) -> Result<String, Error> {
        let Parsed { module, info, .. } = &*self.parsed;
        let mut kernel =
            variant.replaced.get(&variant.kernel).copied().unwrap_or(self.function(variant.kernel)).clone();
        if let Some(info) = info.function(&kernel.name) {
            tighten_bounds(&mut kernel, info.bounds, variant.limits);
        }
        let replacement =
            |index| if index == variant.kernel { Some(&kernel) } else { variant.replaced.get(&index).copied() };

        let declared = &variant.table.arrays[variant.slab_array.0].declared;
        let host = variant.table.hosts.get(&kernel.name);
        let slab = match variant.slab {
            _ if host.is_some() => String::new(),
            Slab::Static(0) => String::new(),
            Slab::Static(bytes) => ptx::array_declaration(&declared.name, bytes, declared.align),
            Slab::Dynamic { .. } => {
                ptx::dynamic_array_declaration(&declared.name, variant.table.alignment_if_dynamic(variant.slab_array))
            }
        };

        // ptxas compiles a function for any caller if its address is taken anywhere, so a table stands for those places.
        let nodes = &self.decoded.calls.nodes;
        let pointed_to = variant.reached.iter().filter(|&&function| nodes[function].address_taken);
        let pointed_to: Vec<&str> = pointed_to.map(|&function| self.decoded.name(function)).collect();
        let roots = [&[kernel.name.as_str()], &pointed_to[..]].concat();
        let mut slice = module.slice(&roots, replacement, &slab);
        if let (Some(host), Slab::Static(growth)) = (host, variant.slab) {
            let declarator = |bytes| format!(" {}[{bytes}];", host.pool);
            slice = slice.replacen(&declarator(host.bytes), &declarator(host.bytes + growth), 1);
        }
        if !pointed_to.is_empty() {
            slice += &format!(".global .u64 __regroom$taken[] = {{{}}};\n", pointed_to.join(", "));
        }
        Ok(if self.is_debug_build { slice } else { ptx::without_debug_target(slice) })
    }

    fn redirect_calls(&self, function: &mut Function, copy_names: &BTreeMap<String, String>) -> Result<(), Error> {
        *function = function.with_callees(|callee| copy_names.get(callee).map(String::as_str));
        Ok(())
    }

    fn replace(&mut self, index: usize, function: Function) {
        self.parsed.module.functions[index] = function;
    }

    fn add_copies(&mut self, copies: Vec<CalleeCopy<Function>>) -> Result<(), Error> {
        for CalleeCopy { name, function, .. } in copies {
            self.parsed.module.add_copy(&function.name, function.private_copy(&name));
            self.parsed.info.add_copy(&function.name, &name);
        }
        Ok(())
    }
}

/// Writes into the kernel's header those of `limits` that are tighter than its own `bounds`.
pub(in crate::pipeline) fn tighten_bounds(kernel: &mut Function, bounds: LaunchBounds, limits: KernelLimits) {
    if let Some(block) = limits.block
        && bounds.printed_block().is_none_or(|old| block.threads() < old.threads())
    {
        kernel.set_directive(".maxntid", &block.to_string().replace(',', ", "));
    }
    if let Some(registers) = limits.registers
        && bounds.registers.is_none_or(|old| registers < old)
    {
        kernel.set_directive(".maxnreg", &registers.to_string());
    }
}
