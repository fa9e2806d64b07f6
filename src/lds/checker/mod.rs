//! Proves a rewritten kernel from its text, which is parsed afresh. It is not shown the plan.
//!
//! `pairing` shows that the code is the old one, with each word of the frame at one new place of its own. `prologue`
//! runs the added code for every shape of group, and `waits` follows every path from each access that has changed.

mod pairing;
mod prologue;
mod waits;

use super::kernel::{Kernel, Obstacle};
use super::plan::Slab;
use crate::gcn::{Flow, Function};

/// `new` is the function that has been made of the `old` kernel.
pub(crate) fn check(old: &Kernel<'_>, new: &Function<'_>, slab: Slab) -> Result<(), Obstacle> {
    prove(old, new, slab).map_err(|fault| Obstacle(format!("regroom's checker rejects its rewrite, because {fault}")))
}

fn prove(old: &Kernel<'_>, new: &Function<'_>, slab: Slab) -> Result<(), String> {
    if !slab.columns.is_multiple_of(old.wave_size) {
        return Err("the slab does not have whole waves".into());
    }
    check_descriptor(old.function, new, slab)?;
    let flow = Flow::new(&new.code).map_err(|error| error.to_string())?;
    let address = prologue::run(old, new, slab)?;
    let successors = pairing::pair(old, new, &flow, slab, address)?;
    waits::check(old, new, &flow, &successors)
}

fn check_descriptor(old: &Function<'_>, new: &Function<'_>, slab: Slab) -> Result<(), String> {
    let has_no_scratch = new.field("private_segment_fixed_size") == Some(0);
    for (&name, &(_, value)) in &old.descriptor {
        let may_differ = match name {
            "private_segment_fixed_size" => true,
            "next_free_sgpr" => new.field(name) >= old.field(name),
            "system_sgpr_private_segment_wavefront_offset" | "enable_private_segment" => has_no_scratch,
            _ => false,
        };
        if !may_differ && new.descriptor.get(name).is_none_or(|&(_, own)| own != value) {
            return Err(format!("`.amdhsa_{name}` has changed"));
        }
    }
    let end = slab.address + slab.bytes();
    if new.field("group_segment_fixed_size").is_none_or(|reserved| reserved < end) || end > 1 << 16 {
        return Err("the slab lies outside the kernel's LDS".into());
    }
    Ok(())
}
