//! This stage checks that the code that llc made is still right under the arrays' new sizes.

use super::format::Format;
use super::machine::Machine;
use super::session::Session;
use crate::Error;
use crate::ir::Accesses;
use crate::shared::{Array, SharedTable, State, check_within};
use crate::symbols::SharedVariable;

/// `hidden` has the arrays whose declared sizes llc did not see.
pub(super) fn check(
    session: &Session,
    machine: &Machine,
    table: &SharedTable,
    hidden: &[SharedVariable],
) -> Result<(), Error> {
    let is_resized = |array: &&Array| !array.added && matches!(array.state, State::Resized(_));
    let resized: Vec<&Array> = table.arrays.iter().filter(is_resized).collect();
    if resized.is_empty() {
        return Ok(());
    }

    // The user's own IR is preferred, because it still has the long copies that llc turns into loops.
    let accesses = if session.format == Format::Mir {
        session.llvm().accesses_of_embedded(machine.module.ir(), true)?
    } else {
        session.llvm().accesses()?
    };

    let mut grown = Vec::new();
    for array in resized {
        let declared = &array.declared;
        check_within(&declared.name, array.bytes(), accesses.furthest.get(&declared.name))?;
        let was_seen = !declared.external && !hidden.iter().any(|other| other.name == declared.name);
        if was_seen && array.bytes() > declared.bytes {
            grown.push(declared);
        }
    }
    match grown.into_iter().min_by_key(|array| array.bytes) {
        Some(smallest) => check_can_grow(smallest, widest_access(session, machine, &accesses)?),
        None => Ok(()),
    }
}

/// Returns the most bytes that one access can have had while llc was optimising.
fn widest_access(session: &Session, machine: &Machine, accesses: &Accesses) -> Result<u64, Error> {
    if session.format == Format::Mir {
        // The copies have become loops by now, so their lengths are lost.
        return Ok(if accesses.declares_block_operations { u64::MAX } else { accesses.widest });
    }
    // llc joins neighbouring accesses into wider ones.
    let compiled = session.llvm().accesses_of_embedded(machine.module.ir(), false)?;
    Ok(accesses.widest.max(compiled.widest))
}

/// LLVM assumes that an access does not touch an array that is smaller than the access.
fn check_can_grow(array: &SharedVariable, widest_access: u64) -> Result<(), Error> {
    const ADVICE: &str = "declare it `external`, or give IR and llc 22";
    let SharedVariable { name, bytes, .. } = array;
    if *bytes == 0 {
        return Err(Error::refused(format!("`{name}` was compiled as an empty array, so it cannot grow; {ADVICE}")));
    }
    if *bytes < widest_access {
        return Err(Error::refused(format!(
            "`{name}` was compiled with {bytes} bytes, so llc may have assumed that the module's wider accesses \
             and copies do not touch it, and it cannot grow; {ADVICE}"
        )));
    }
    Ok(())
}
