//! Whether the code that llc made is still right under the arrays' new sizes.

use crate::Error;
use crate::ir::{self, Unread};
use crate::pipeline::machine::Machine;
use crate::pipeline::session::Session;
use crate::shared::{SharedTable, State, check_within};
use crate::symbols::SharedVariable;

/// `hidden` has the arrays whose declared sizes llc did not see.
pub(super) fn check(
    session: &Session<'_>,
    machine: &Machine,
    table: &SharedTable,
    hidden: &[SharedVariable],
) -> Result<(), Error> {
    let resized = || table.arrays.iter().filter(|array| !array.added && matches!(array.state, State::Resized(_)));
    if resized().next().is_none() {
        return Ok(());
    }
    let compiled = || ir::accesses(Unread { bytes: machine.module.ir().as_bytes(), ..session.unread() });
    // The user's own IR still has the long copies that llc turns into loops.
    let accesses = if session.input.is_mir { compiled()? } else { ir::accesses(session.unread())? };

    let mut grown = Vec::new();
    for array in resized() {
        let declared = &array.declared;
        check_within(&declared.name, array.bytes(), accesses.furthest.get(&declared.name))?;
        let was_seen = !declared.external && !hidden.iter().any(|other| other.name == declared.name);
        if was_seen && array.bytes() > declared.bytes {
            grown.push(declared);
        }
    }
    let Some(smallest) = grown.into_iter().min_by_key(|array| array.bytes) else { return Ok(()) };
    let widest = match session.input.is_mir {
        true if accesses.declares_block_operations => u64::MAX,
        true => accesses.widest,
        // llc joins neighbouring accesses into wider ones.
        false => accesses.widest.max(compiled()?.widest),
    };
    let (name, advice) = (&smallest.name, "declare it `external`, or give IR and llc 22");
    match smallest.bytes {
        0 => Err(Error::refused(format!("`{name}` was compiled as an empty array, so it cannot grow; {advice}"))),
        bytes if bytes < widest => Err(Error::refused(format!(
            "`{name}` was compiled with {bytes} bytes, so llc may have assumed that the module's wider accesses \
             and copies do not touch it, and it cannot grow; {advice}"
        ))),
        _ => Ok(()),
    }
}
