//! Folds what a kernel's launch bounds say into its code, which llc does not do.

use inkwell::attributes::AttributeLoc;
use inkwell::module::Module;
use inkwell::targets::TargetMachine;
use inkwell::values::FunctionValue;
use rustc_hash::FxHashMap;

use super::accesses::is_shared;
use super::amdgpu;
use super::load::{run_on, set_attribute};
use super::read_symbols::{bounds, is_kernel};
use super::value::{Linkage, Value, definitions};
use crate::Error;
use crate::target::{BlockSize, LaunchBounds, Target};

/// Enough to carry the constants through. instcombine aborts if it is asked to verify its fixed point and has none.
const CLEAN_UP: &std::ffi::CStr =
    c"sccp,instcombine<no-verify-fixpoint>,correlated-propagation,simplifycfg,early-cse,instcombine<no-verify-fixpoint>";

/// The exact block that the user has for a kernel, or why the kernel is to be left alone.
pub(crate) enum Choice {
    Skip,
    Own,
    Exactly(BlockSize),
}

/// The kernels that were specialised, each with its exact block if it has one.
pub(crate) type Specialized = Vec<(String, Option<BlockSize>)>;

pub(super) fn specialize(
    module: &Module<'_>,
    target: Target,
    machine: &TargetMachine,
    choose: &dyn Fn(&str, LaunchBounds) -> Result<Choice, Error>,
) -> Result<Specialized, Error> {
    let (mut known, mut kernels) = (FxHashMap::default(), Vec::new());
    for kernel in module.get_functions().filter(|&function| is_kernel(function) && function.count_basic_blocks() > 0) {
        let (name, mut bounds) = (Value::of(kernel).name(), bounds(kernel));
        match choose(&name, bounds)? {
            Choice::Skip => continue,
            Choice::Own => {}
            Choice::Exactly(block) => bounds.required = Some(block),
        }
        bounds.required.into_iter().for_each(|block| require(kernel, block, target));
        // Code that calls a kernel as a function, as OpenCL allows, runs it in blocks of another size.
        if !Value::of(kernel).users().iter().any(|user| user.callee() == Some(Value::of(kernel))) {
            known.insert(Value::of(kernel), (bounds.required, bounds.block().map(BlockSize::threads)));
            kernels.push((name, bounds.required));
        }
    }
    spread_to_callees(module, &mut known);
    let functions: Vec<_> =
        definitions(module).filter_map(|function| Some((function, *known.get(&function)?))).collect();
    // An array may get a new size later, and LLVM relies on the size of none that the linker could replace.
    let arrays = module.get_globals().map(Value::of).filter(|global| is_shared(*global) && !global.is_declaration());
    let linkages: Vec<_> = arrays.filter_map(|array| Some((array, array.linkage()?))).collect();
    for &(array, _) in &linkages {
        array.set_linkage(Linkage::LLVMWeakAnyLinkage);
    }
    for (function, (exact, most)) in functions {
        let has_changed = match target {
            Target::Nvptx => fold_special_registers(function, exact, most),
            Target::Amdgpu => amdgpu::fold_kernel_attributes(module, function, exact, machine)?,
        };
        if has_changed {
            run_on(function, CLEAN_UP, machine)?;
        }
    }
    for (array, linkage) in linkages {
        array.set_linkage(linkage);
    }
    Ok(kernels)
}

/// A launch with another block must fail, now that the code relies on this one.
fn require(kernel: FunctionValue<'_>, block: BlockSize, target: Target) {
    match target {
        Target::Nvptx => {
            let [x, y, z] = block.dimensions();
            kernel.remove_string_attribute(AttributeLoc::Function, "nvvm.maxntid");
            set_attribute(kernel, "nvvm.reqntid", &format!("{x},{y},{z}"));
        }
        Target::Amdgpu => amdgpu::require(kernel, block),
    }
}

type Known = (Option<BlockSize>, Option<u32>);

/// A local function knows what all its callers know alike.
fn spread_to_callees<'c>(module: &Module<'c>, known: &mut FxHashMap<Value<'c>, Known>) {
    let mut pending: Vec<Value<'c>> = definitions(module).filter(|function| function.is_local()).collect();
    pending.retain(|function| !function.as_function().is_some_and(is_kernel));
    loop {
        let before = pending.len();
        pending.retain(|&function| {
            let of_caller = |user: Value<'c>| {
                let only_calls = user.callee() == Some(function) && !user.arguments().contains(&function);
                known.get(&user.function().filter(|_| only_calls)?).copied()
            };
            let callers: Vec<Option<Known>> = function.users().into_iter().map(of_caller).collect();
            let agreed =
                callers.first().copied().flatten().filter(|&first| callers.iter().all(|other| *other == Some(first)));
            known.extend(agreed.map(|agreed| (function, agreed)));
            agreed.is_none()
        });
        if pending.len() == before {
            return;
        }
    }
}

fn fold_special_registers(function: Value<'_>, exact: Option<BlockSize>, most: Option<u32>) -> bool {
    let mut has_changed = false;
    for call in function.instructions() {
        let name = call.callee().map(Value::name).unwrap_or_default();
        let Some((register, axis)) =
            name.strip_prefix("llvm.nvvm.read.ptx.sreg.").and_then(|rest| rest.split_once('.'))
        else {
            continue;
        };
        let Some(axis) = ["x", "y", "z"].iter().position(|known| *known == axis) else { continue };
        let size = exact.map(|block| block.dimensions()[axis]);
        match (register, size, size.or(most).map(u64::from)) {
            ("ntid", Some(size), _) => call.replace_with_constant(size.into()),
            ("ntid", None, Some(most)) => call.set_bounds("range", 32, [1, most + 1]),
            ("tid", _, Some(1)) => call.replace_with_constant(0),
            ("tid", _, Some(most)) => call.set_bounds("range", 32, [0, most]),
            _ => continue,
        }
        has_changed = true;
    }
    has_changed
}
