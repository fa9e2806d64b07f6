//! Proves a rewrite from the instructions alone. It shares no logic with the planner.
//!
//! It sees the rewritten function as it was printed and decoded afresh. Two claims come with it, the order of each block
//! and which instructions were inserted. Neither is trusted: a false one can only make the proof fail.
//!
//! It proves four things about each function.
//!
//! 1. **Order** ([`order`]). After reordering, each instruction reads the same definitions, and those with side effects
//!    follow each other as before. The reordered function is the original for the rest of the proof.
//! 2. **Shape** ([`trace`]). The blocks and edges are the original's. The original instructions are there in their
//!    order, except for some without side effects. Every other instruction is one of a few known forms, and stands
//!    outside call sequences and before the branches.
//! 3. **Ownership** ([`address`]). Every inserted access is at `slab + row + width × thread`, where `thread` is the
//!    thread's number in its block. Each row lies inside the slab, and any two rows of a kernel and its callees are
//!    the same or disjoint. So a slot belongs to one thread, and threads can be reasoned about one at a time.
//! 4. **Values** ([`flow`]). On every path, each operand of an original instruction receives the value that it
//!    received in the original.

mod address;
mod flow;
mod order;
mod rejection;
mod sequence;
#[cfg(test)]
mod tests;
mod trace;
mod verdict;

pub(crate) use address::SlabBounds;
pub(crate) use verdict::{Versions, check};
