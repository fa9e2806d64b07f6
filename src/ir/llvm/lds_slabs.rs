//! Declares the slabs of an AMDGPU module, each behind its kernel's own arrays.
//!
//! llc would sort a slab in among those arrays, and so move them. LLVM's pass that lays them out is therefore run first,
//! as it is in link-time optimisation. llc then keeps every address, and puts dynamic arrays behind the slab.

use std::collections::BTreeMap;

use inkwell::attributes::AttributeLoc;
use inkwell::module::{Linkage, Module};
use inkwell::values::FunctionValue;

use super::context::with_context;
use super::kernels::set_limits;
use super::load::{attribute, load, run_passes, save, set_attribute, target_machine};
use super::resize::write_limits;
use super::shared_arrays::shared_space;
use super::value::Value;
use crate::Error;
use crate::ir::plain::LdsSlab;
use crate::ir::unread::{Unread, is_bitcode};
use crate::shared::SharedTable;
use crate::target::NewLimits;

/// Returns the IR with the `slabs` at the sizes that `table` gives them, and the address of each kernel's slab.
pub(crate) fn declare_lds_slabs(
    unread: Unread<'_>,
    cpu: &str,
    table: &SharedTable,
    slabs: &[LdsSlab],
) -> Result<(Vec<u8>, BTreeMap<String, u32>), Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        write_limits(&module, table);
        run_passes(&module, "amdgpu-lower-module-lds", &target_machine(unread.triple, cpu)?)?;

        let mut addresses = BTreeMap::new();
        for slab in slabs {
            let Some(kernel) = module.get_function(&slab.kernel) else { continue };
            set_limits(kernel, NewLimits { waves: slab.fewest_waves, ..NewLimits::default() });
            if slab.needs_shape_of_group {
                for key in ["amdgpu-no-workitem-id-y", "amdgpu-no-workitem-id-z", "amdgpu-no-dispatch-ptr"] {
                    kernel.remove_string_attribute(AttributeLoc::Function, key);
                }
            }
            if let Ok(bytes @ 1..) = u32::try_from(table.bytes(slab.array)) {
                addresses.insert(slab.kernel.clone(), append(&module, kernel, table.name(slab.array), bytes));
            }
        }
        Ok((save(&module, is_bitcode(unread.bytes)), addresses))
    })
}

/// Adds an array to the end of a kernel's LDS, and returns its address.
///
/// The kernel's attribute reserves the bytes. No instruction names the array, since llc would then promote other
/// variables to registers than it does without a slab, and may spill more.
fn append<'c>(module: &Module<'c>, kernel: FunctionValue<'c>, name: &str, bytes: u32) -> u32 {
    let context = module.get_context();
    let place = |variable: Value<'c>, address: u32| {
        variable.set_range("absolute_symbol", context.i32_type(), address.into()..u64::from(address) + 1);
    };
    let taken = attribute(kernel, "amdgpu-lds-size").and_then(|sizes| sizes.split(',').next()?.parse::<u32>().ok());
    let address = taken.unwrap_or(0).next_multiple_of(4);
    let mut end = address + bytes;

    let contents = context.i8_type().array_type(bytes);
    let slab = module.add_global(contents, Some(shared_space()), name);
    slab.set_initializer(&contents.get_poison());
    slab.set_linkage(Linkage::Internal);
    slab.set_alignment(4);
    place(Value::of(slab), address);

    // The pass has made this variable if a callee uses dynamic LDS.
    if let Some(dynamic) = module.get_global(&format!("llvm.amdgcn.{}.dynlds", Value::of(kernel).name())) {
        end = end.next_multiple_of(dynamic.get_alignment().max(1));
        place(Value::of(dynamic), end);
    }
    set_first_number(kernel, "amdgpu-lds-size", end);
    address
}

/// Sets the least of a range such as `"2,4"`, and keeps its most.
fn set_first_number(kernel: FunctionValue<'_>, key: &str, number: u32) {
    let old = attribute(kernel, key).unwrap_or_default();
    let rest = old.find(',').map_or("", |comma| &old[comma..]);
    set_attribute(kernel, key, &format!("{number}{rest}"));
}
