//! Refuses sizes that the code contradicts or the GPU cannot hold.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::layout::Layout;
use super::table::{Array, SharedTable, State};
use crate::Error;
use crate::analysis::CallGraph;
use crate::code::{Code, Extent, Op, SoleDefinitions, Term};
use crate::diagnostic::Named;
use crate::symbols::ModuleInfo;

/// An access to an array at a constant offset.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub function: String,
    pub bytes: Range<i128>,
}

/// `with_bare_addresses` names the kernels that had such addresses before any edit. An edit may spill a variable's address,
/// after which nothing would show where it came from.
pub(crate) fn verify(
    table: &SharedTable,
    module: &ModuleInfo,
    functions: &[Arc<Code>],
    calls: &CallGraph,
    with_bare_addresses: &BTreeSet<String>,
    static_limit: u64,
) -> Result<(), Error> {
    for (index, function) in functions.iter().enumerate() {
        for (_, array) in table.named(&calls.nodes[index].globals) {
            check_use(array, function)?;
        }
        if module.function(&function.name).is_some_and(|info| info.kernel) {
            let layout = Layout::new(table, calls, index);
            check_limit(&function.name, &layout, static_limit)?;
            if with_bare_addresses.contains(&function.name) {
                check_unmoved(table, &function.name, &layout)?;
            }
        }
    }
    Ok(())
}

fn check_use(array: &Array, user: &Code) -> Result<(), Error> {
    let name = &array.declared.name;
    let function = Named(&user.name);
    match array.state {
        State::AsDeclared => Ok(()),
        State::Cancelled if array.added => {
            Err(Error::refused(format!("{function} uses `{name}`, which a pass has cancelled or never given a size")))
        }
        State::Cancelled => Err(Error::refused(format!("cannot cancel `{name}`: {function} still uses it"))),
        State::Resized(bytes) => check_within(name, bytes, furthest_access(user, name).as_ref()),
    }
}

/// Refuses a size of `bytes` for `array` if its furthest access ends beyond that.
pub(crate) fn check_within(array: &str, bytes: u64, furthest: Option<&Access>) -> Result<(), Error> {
    match furthest {
        Some(Access { function, bytes: Range { start, end } }) if *end > i128::from(bytes) => {
            Err(Error::refused(format!(
                "cannot make `{array}` {bytes} bytes: {function} accesses bytes {start} to {}, so it needs at least {end}",
                end - 1,
                function = Named(function)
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
        "{kernel} needs {} bytes of static shared memory, over the GPU's limit of {limit} ({})",
        layout.static_bytes,
        parts.join(", "),
        kernel = Named(kernel)
    )))
}

/// Refuses a new array or a new size in a kernel that relies on where its shared memory lies.
fn check_unmoved(table: &SharedTable, kernel: &str, layout: &Layout) -> Result<(), Error> {
    for (_, array) in table.named(layout.arrays.iter().map(|placed| &placed.name)) {
        if array.bytes() != array.declared.bytes {
            return Err(Error::refused(format!(
                "cannot size `{}`: {kernel} has shared addresses that may come from no variable, and then its data would move",
                array.declared.name,
                kernel = Named(kernel)
            )));
        }
    }
    Ok(())
}

/// Returns the access to `array` that ends last, among those at a constant offset.
fn furthest_access(code: &Code, array: &str) -> Option<Access> {
    let definitions = code.sole_definitions();
    let mut accesses = Vec::new();
    for address in code.instrs().flat_map(|instr| &instr.memory().addresses) {
        let Some(base) = offset_in(array, &address.base, &definitions) else { continue };
        let bytes = match address.extent {
            Extent::Bytes(bytes) => bytes,
            Extent::In(register) => definitions.constant(register).unwrap_or(1),
        };
        let start = base + i128::from(address.offset);
        accesses.push(start..start + i128::from(bytes));
    }
    let bytes = accesses.into_iter().max_by_key(|range| range.end)?;
    Some(Access { function: code.name.clone(), bytes })
}

/// Follows an address back to `array`, and returns how far into the array it points, if that is a constant.
fn offset_in<'a>(array: &str, mut address: &'a Term, definitions: &SoleDefinitions<'a>) -> Option<i128> {
    // The bound only keeps a cycle of copies, which has no value, from going on for ever.
    const LONGEST_CHAIN: usize = 64;

    let mut offset = 0;
    for _ in 0..=LONGEST_CHAIN {
        let register = match address {
            Term::Global(name, bytes) if **name == *array => return Some(offset + i128::from(*bytes)),
            Term::Register(register) => *register,
            _ => return None,
        };
        match &definitions.of(register)?.op {
            Op::Copy(source) | Op::Cast(source) => address = source,
            Op::Offset(base, bytes) => {
                address = base;
                offset += i128::from(*bytes);
            }
            _ => return None,
        }
    }
    None
}
