//! Refuses sizes that the code contradicts or the GPU cannot hold.

use index_vec::{IndexVec, index_vec};

use super::{Array, Layout, SharedTable, State};
use crate::Error;
use crate::analysis::CallGraph;
use crate::mir::{Function, Instr, VReg};
use crate::symbols::ModuleInfo;
use crate::target::nvptx::{Address, accessed_address, address_copy, other_addresses};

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
            check_limit(table, function.name(), &Layout::new(table, calls, index), static_limit)?;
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
        State::Resized(bytes) => match furthest_access(user, name) {
            Some((start, end)) if end > i128::from(bytes) => Err(Error::refused(format!(
                "cannot make `{name}` {bytes} bytes: `{function}` accesses bytes {start} to {}, so it needs at least {end}",
                end - 1
            ))),
            _ => Ok(()),
        },
    }
}

fn check_limit(table: &SharedTable, kernel: &str, layout: &Layout, limit: u64) -> Result<(), Error> {
    if layout.static_bytes <= limit {
        return Ok(());
    }
    let parts: Vec<_> =
        layout.arrays.iter().map(|&(id, _)| format!("{} {}", table.name(id), table.bytes(id))).collect();
    Err(Error::refused(format!(
        "`{kernel}` needs {} bytes of static shared memory, over the GPU's limit of {limit} ({})",
        layout.static_bytes,
        parts.join(", ")
    )))
}

/// The byte range of the access to `array` that ends last, among those at a constant offset.
fn furthest_access(function: &Function, array: &str) -> Option<(i128, i128)> {
    let mut definitions: IndexVec<VReg, Vec<&Instr>> = index_vec![Vec::new(); function.register_bound()];
    for (_, instr) in function.instrs() {
        instr.defs().for_each(|register| definitions[register].push(instr));
    }
    let offset_in_array = |address: Address<'_>| {
        // The bound only keeps a cycle of copies, which has no value, from going on for ever.
        const LONGEST_CHAIN: usize = 64;
        let (mut base, mut offset) = (address.base, i128::from(address.offset));
        for _ in 0..LONGEST_CHAIN {
            let Some(register) = base.register() else {
                return (base.name()? == array).then(|| offset + i128::from(base.symbol_offset()));
            };
            let [definition] = definitions[register][..] else { return None };
            let source = address_copy(definition)?;
            (base, offset) = (source.base, offset + i128::from(source.offset));
        }
        None
    };
    let accesses = function
        .instrs()
        .flat_map(|(_, instr)| other_addresses(instr).map(|address| (address, 1)).chain(accessed_address(instr)));
    let ranges =
        accesses.filter_map(|(address, bytes)| offset_in_array(address).map(|at| (at, at + i128::from(bytes))));
    ranges.max_by_key(|&(_, end)| end)
}
