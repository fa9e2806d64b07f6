//! Proves that a kernel whose arrays have moved does what it did, from the text of both.
//!
//! The writer makes a [`Claim`], and the checker shows:
//!
//! 1. [`regions`](check_regions): each thread has bytes of its own in the slab, and each object has its own among those.
//! 2. [`alignment`]: apart from what the next two steps allow, the two texts have the same statements.
//! 3. [`pointers`]: the claimed pointers hold nothing but addresses of moved objects, and nothing else holds one. They are
//!    only added to, copied, passed and accessed, so shifting where they start changes no other value.
//! 4. [`accesses`]: each access reaches the thread's own copy of the very bytes, or the spare rows if it is out of range.
//!    That an access without a bound is in range is left to [`ranges`](super::ranges).
//!
//! The proof takes two things for granted, as the source language does. An access is aligned to its size. And where only
//! some objects of a variable move, a pointer to one object is not used to reach another.

mod accesses;
mod alignment;
mod pointers;
mod values;

use super::claim::{Claim, Moved};
use super::layout::{Region, Slab};
use super::model::Member;
use crate::code::Language;
use crate::ptx::Function;

/// The error says what is wrong. `None` in `written` stands for a function that is unchanged.
pub(super) fn check(
    members: &[Member<'_>],
    written: &[Option<Function>],
    claim: &Claim,
    slab: &Slab<'_>,
) -> Result<(), String> {
    check_regions(claim, slab)?;
    for (index, (member, written)) in members.iter().zip(written).enumerate() {
        let written = written.as_ref().unwrap_or(member.function);
        let code = written.read_back().map_err(|error| error.to_string())?;
        let aligned = alignment::align(*member, Member { function: written, code: &code.into() }, &claim.fates[index])?;
        let roles = pointers::roles(members, index, &aligned, claim)?;
        accesses::check(index, &aligned, &roles, claim, slab)?;
    }
    Ok(())
}

fn check_regions(claim: &Claim, slab: &Slab<'_>) -> Result<(), String> {
    if claim.columns < slab.threads.into() {
        return Err("some threads have no column".into());
    }
    let mut free_from = 0;
    for (index, region) in claim.regions.iter().enumerate() {
        let Region { start, width, spare, end } = *region;
        let is_aligned = [4, 8, 16].contains(&width) && [start, spare, end].iter().all(|at| at.is_multiple_of(width));
        if !is_aligned || start < free_from || end < spare {
            return Err(format!("the region at {start} is misaligned, or overlaps another"));
        }
        free_from = start + end * claim.columns;

        let own = claim.objects.iter().filter(|object| object.home.region == index);
        let mut places: Vec<_> =
            own.map(|Moved { range, home, .. }| (range.start + home.shift, range.end + home.shift)).collect();
        places.push((spare as i64, end as i64));
        places.sort_unstable();
        if places[0].0 < 0
            || places.windows(2).any(|pair| pair[0].1 > pair[1].0)
            || places[places.len() - 1].1 > end as i64
        {
            return Err(format!("the objects of the region at {start} overlap, or lie outside of it"));
        }
    }
    if free_from > slab.bytes { Err("the regions end outside the slab".into()) } else { Ok(()) }
}
