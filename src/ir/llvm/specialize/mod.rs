//! Folds what a kernel's launch bounds say into its code, which llc does not do.
//!
//! Each chosen kernel is first made to require its block. What is known of the block then spreads to the local
//! functions beneath it. Last, reads of the block's size and of a thread's index become constants or get ranges, and
//! a few of LLVM's passes carry those through each function that changed.

mod amdgpu;
mod known_block;
mod nvptx;

use std::ffi::CStr;

use inkwell::module::Module;
use inkwell::targets::TargetMachine;

use self::known_block::{KnownBlock, KnownBlocks, spread_to_callees};
use super::kernels::{bounds, is_kernel};
use super::load::run_on;
use super::shared_arrays::shared_arrays;
use super::value::{Linkage, Value, definitions};
use crate::Error;
use crate::ir::plain::{Choice, Chooser, Specialized};
use crate::target::{BlockSize, Target};

/// These passes carry the constants through. instcombine aborts if it is asked to verify its fixed point and has none.
const CLEAN_UP: &CStr =
    c"sccp,instcombine<no-verify-fixpoint>,correlated-propagation,simplifycfg,early-cse,instcombine<no-verify-fixpoint>";

pub(super) fn specialize(
    module: &Module<'_>,
    target: Target,
    machine: &TargetMachine,
    choose: Chooser<'_>,
) -> Result<Specialized, Error> {
    let kernels = fix_blocks(module, target, choose)?;
    let specialized = kernels.iter().map(|(kernel, block)| (kernel.name(), block.exact)).collect();

    let mut known: KnownBlocks<'_> = kernels.into_iter().collect();
    spread_to_callees(module, &mut known);

    let linkages = weaken_shared_arrays(module);
    fold_blocks(module, target, machine, &known)?;
    for (array, linkage) in linkages {
        array.set_linkage(linkage);
    }
    Ok(specialized)
}

/// Makes each chosen kernel require its exact block, if it has one. Returns the kernels whose code may rely on theirs.
fn fix_blocks<'c>(
    module: &Module<'c>,
    target: Target,
    choose: Chooser<'_>,
) -> Result<Vec<(Value<'c>, KnownBlock)>, Error> {
    let mut kernels = Vec::new();
    for function in module.get_functions() {
        let kernel = Value::of(function);
        if !is_kernel(kernel) || kernel.is_declaration() {
            continue;
        }

        let mut bounds = bounds(function);
        match choose(&kernel.name(), bounds)? {
            Choice::Skip => continue,
            Choice::Own => {}
            Choice::Exactly(block) => bounds.required = Some(block),
        }

        // A launch with another block must fail, now that the code relies on this one.
        if let Some(block) = bounds.required {
            match target {
                Target::Nvptx => nvptx::require(function, block),
                Target::Amdgpu => amdgpu::require(function, block),
            }
        }

        // Code that calls a kernel as a function, as OpenCL allows, runs it in blocks of another size.
        let is_called = kernel.users().iter().any(|user| user.is_call_to(kernel));
        if !is_called {
            let most_threads = bounds.block().map(BlockSize::threads);
            kernels.push((kernel, KnownBlock { exact: bounds.required, most_threads }));
        }
    }
    Ok(kernels)
}

/// Makes the defined shared arrays weak, and returns the linkage that each had.
///
/// An array may get a new size later, and LLVM relies on the size of none that the linker could replace.
fn weaken_shared_arrays<'c>(module: &Module<'c>) -> Vec<(Value<'c>, Linkage)> {
    let mut linkages = Vec::new();
    for array in shared_arrays(module).map(Value::of) {
        if !array.is_declaration()
            && let Some(linkage) = array.linkage()
        {
            linkages.push((array, linkage));
            array.set_linkage(Linkage::LLVMWeakAnyLinkage);
        }
    }
    linkages
}

fn fold_blocks<'c>(
    module: &Module<'c>,
    target: Target,
    machine: &TargetMachine,
    known: &KnownBlocks<'c>,
) -> Result<(), Error> {
    // The list is taken first, because the passes may add and remove declarations.
    let functions: Vec<Value<'c>> = definitions(module).collect();
    for function in functions {
        let Some(&block) = known.get(&function) else { continue };
        let has_changed = match target {
            Target::Nvptx => nvptx::fold_special_registers(function, block),
            Target::Amdgpu => amdgpu::fold_kernel_attributes(module, function, block.exact, machine)?,
        };
        if has_changed {
            run_on(function, CLEAN_UP, machine)?;
        }
    }
    Ok(())
}
