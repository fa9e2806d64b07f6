//! Writes a plan's loads and stores, through the builder that every pass uses.

use super::slots::{Assignment, Rows, Slot, Width};
use super::{Job, Planned};
use crate::Error;
use crate::mir::{BlockId, Function, VReg};
use crate::pass::{Builder, FunctionEditor};
use crate::shared::SharedTable;
use crate::target::RegClass;

/// `None` if no value has a slot.
pub(super) fn apply(
    plan: &Planned<'_>,
    assignment: &Assignment,
    rows: Rows,
    job: &Job<'_>,
    table: &SharedTable,
) -> Result<Option<Function>, Error> {
    if assignment.is_empty() {
        return Ok(None);
    }
    let mut editor = FunctionEditor::new(plan.function, plan.analysis);
    let mut entry = editor.at_start(BlockId::new(0));
    let thread = if job.one_dimensional { entry.special_register("TID_x") } else { entry.thread_index() };
    let mut columns = [thread; 2];
    for width in
        [Width::Narrow, Width::Wide].into_iter().filter(|&width| assignment.values().any(|slot| slot.width == width))
    {
        columns[width as usize] = entry.shared_address(table, job.slab, thread, width.bytes() as u16)?;
    }

    for access in &plan.accesses.list {
        let Some(slot) = assignment.get(&access.value) else { continue };
        let at_end = access.before.index == plan.function.block(access.before.block).instrs().len();
        let mut builder = if at_end { editor.at_end(access.before.block) } else { editor.before(access.before)? };
        let offsets: Vec<u32> = slot.rows.iter().map(|&row| rows.offset(slot.width, row, job.threads)).collect();
        let transfer = if access.is_store { store } else { load };
        transfer(&mut builder, access.value, slot, columns[slot.width as usize], &offsets)?;
    }
    Ok(editor.finish())
}

fn store(builder: &mut Builder<'_, '_>, value: VReg, _: &Slot, column: VReg, offsets: &[u32]) -> Result<(), Error> {
    let parts = if offsets.len() == 1 { vec![value] } else { builder.split(value)?.to_vec() };
    parts.iter().zip(offsets).try_for_each(|(&part, &offset)| builder.store_shared(part, column, offset))
}

fn load(builder: &mut Builder<'_, '_>, value: VReg, slot: &Slot, column: VReg, offsets: &[u32]) -> Result<(), Error> {
    let &[low, high] = offsets else { return builder.load_shared_into(value, column, offsets[0]) };
    let half = if slot.width == Width::Wide { RegClass::B64 } else { RegClass::B32 };
    let halves = [builder.load_shared(half, column, low)?, builder.load_shared(half, column, high)?];
    builder.join_into(value, halves)
}
