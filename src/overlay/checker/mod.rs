//! Proves a layout from the instructions alone. It shares no logic with the planner.
//!
//! It sees the module before the rewrite, and after it as that was printed and decoded afresh. The claim of where each
//! array now lies is not trusted: a false one can only make the proof fail. It proves four things.
//!
//! 1. **Shape** ([`shape`]). The code is the same word for word, except that each moved array is spelled as its pool plus
//!    its offset. It lies inside that pool, and is as aligned as it was declared. So the new code is the old with those addresses.
//! 2. **Confinement** ([`trace`]). On every path of every kernel, the address of a moved array reaches nothing but the
//!    address of a load, a store, an atomic or a copy. So all accesses to it are known, and each is as aligned as before.
//! 3. **Lockstep** ([`lockstep`]). All threads of a block which have not ended wait at the same barrier instruction. Where
//!    that cannot be shown, no barrier separates anything.
//! 4. **Separation** ([`order`]). If two arrays overlap, then no access to one can run at the same time as an access to
//!    the other, or between a write and a read of the other, whichever threads make them. A slab that lies in a pool counts
//!    as an array that is read and written everywhere in its window. The checker of demotion holds the slab to that.
//!
//! It relies on two rules that PTX sets: an access stays inside its array, and no plain load races with a store.

mod lockstep;
mod order;
mod shape;
#[cfg(test)]
mod tests;
mod trace;
mod verdict;

pub(crate) use shape::Home;
pub(crate) use verdict::{Guest, check};
