//! Refuses sizes that the code contradicts or the GPU cannot hold.

use std::ops::Range;

use super::{Array, Layout, SharedTable, State};
use crate::Error;
use crate::analysis::CallGraph;
use crate::mir::{Function, Operand, VReg};
use crate::symbols::ModuleInfo;
use crate::target::nvptx::{self, AsmBase, Extent};

/// An access to an array at a constant offset.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub function: String,
    pub bytes: Range<i128>,
}

pub(crate) fn verify(
    table: &SharedTable,
    module: &ModuleInfo,
    functions: &[Function],
    calls: &CallGraph,
    static_limit: u64,
) -> Result<(), Error> {
    for (index, function) in functions.iter().enumerate() {
        for (_, array) in table.named(&calls.nodes[index].globals) {
            check_use(array, function)?;
        }
        if module.function(function.name()).is_some_and(|info| info.kernel) {
            let layout = Layout::new(table, calls, index);
            check_limit(function.name(), &layout, static_limit)?;
            check_unmoved(table, function.name(), &layout)?;
        }
    }
    Ok(())
}

fn check_use(array: &Array, user: &Function) -> Result<(), Error> {
    let (name, function) = (&array.declared.name, user.name());
    match array.state {
        State::AsDeclared => Ok(()),
        State::Cancelled if array.added => {
            Err(Error::refused(format!("`{function}` uses `{name}`, which a pass has cancelled or never given a size")))
        }
        State::Cancelled => Err(Error::refused(format!("cannot cancel `{name}`: `{function}` still uses it"))),
        State::Resized(bytes) => check_within(name, bytes, furthest_access(user, name).as_ref()),
    }
}

/// Refuses a size of `bytes` for `array` if its furthest access ends beyond that.
pub(crate) fn check_within(array: &str, bytes: u64, furthest: Option<&Access>) -> Result<(), Error> {
    match furthest {
        Some(Access { function, bytes: Range { start, end } }) if *end > i128::from(bytes) => {
            Err(Error::refused(format!(
                "cannot make `{array}` {bytes} bytes: `{function}` accesses bytes {start} to {}, so it needs at least {end}",
                end - 1
            )))
        }
        _ => Ok(()),
    }
}

fn check_limit(kernel: &str, layout: &Layout, limit: u64) -> Result<(), Error> {
    if layout.static_bytes <= limit {
        return Ok(());
    }
    let parts: Vec<_> = layout.arrays.iter().map(|array| format!("{} {}", array.name, array.bytes)).collect();
    Err(Error::refused(format!(
        "`{kernel}` needs {} bytes of static shared memory, over the GPU's limit of {limit} ({})",
        layout.static_bytes,
        parts.join(", ")
    )))
}

/// Refuses a new array or a new size in a kernel that relies on where its shared memory lies.
fn check_unmoved(table: &SharedTable, kernel: &str, layout: &Layout) -> Result<(), Error> {
    if !layout.has_fixed_addresses {
        return Ok(());
    }
    for (_, array) in table.named(layout.arrays.iter().map(|placed| &placed.name)) {
        if array.bytes() != array.declared.bytes {
            return Err(Error::refused(format!(
                "cannot size `{}`: `{kernel}` has shared addresses that come from no variable, and its data would move",
                array.declared.name
            )));
        }
    }
    Ok(())
}

/// The access to `array` that ends last, among those at a constant offset.
fn furthest_access(function: &Function, array: &str) -> Option<Access> {
    let definitions = function.sole_definitions();
    let offset_of_global = |global: Operand<'_>| (global.name()? == array).then(|| i128::from(global.symbol_offset()));
    let offset_in = |mut register: VReg| {
        // The bound only keeps a cycle of copies, which has no value, from going on for ever.
        const LONGEST_CHAIN: usize = 64;
        let mut offset = 0;
        for _ in 0..LONGEST_CHAIN {
            let source = nvptx::address_copy(definitions[register]?)?;
            offset += i128::from(source.offset);
            let Some(earlier) = source.base.register() else { return Some(offset + offset_of_global(source.base)?) };
            register = earlier;
        }
        None
    };

    // Each access has the offset of its base if that is in the array, a further offset, and its bytes.
    let mut accesses = Vec::new();
    for (_, instr) in function.instrs() {
        let others = nvptx::other_addresses(instr).map(|address| (address, 1));
        for (address, bytes) in others.chain(nvptx::accessed_address(instr)) {
            let base = address.base.register().map_or_else(|| offset_of_global(address.base), offset_in);
            accesses.push((base, address.offset, bytes));
        }
        for address in nvptx::asm_accesses(instr).into_iter().flat_map(|access| access.addresses) {
            let base = match address.base {
                AsmBase::Register(register) => offset_in(register),
                AsmBase::Name(name) if name == array => Some(0),
                _ => None,
            };
            let bytes = match address.extent {
                Extent::Bytes(bytes) => bytes,
                Extent::In(register) => definitions[register].and_then(nvptx::constant).unwrap_or(1),
            };
            accesses.push((base, address.offset, bytes));
        }
    }
    let ranges = accesses.into_iter().filter_map(|(base, offset, bytes)| {
        let start = base? + i128::from(offset);
        Some(start..start + i128::from(bytes))
    });
    Some(Access { function: function.name().to_owned(), bytes: ranges.max_by_key(|range| range.end)? })
}
