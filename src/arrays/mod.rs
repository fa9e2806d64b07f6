//! Moves a thread's arrays from local memory into the slab, where each thread gets a column.
//!
//! | Stage | Decides |
//! |---|---|
//! | [`frame`] | What each instruction does with an address in its function's frame |
//! | [`find`] | Which arrays there are, and which registers point into each |
//! | [`obstacles`] | Why one has to stay |
//! | [`indices`] | Whether the threads of a warp use different indices, which is when moving pays |
//! | [`ranges`] | Which accesses are sure to be in range, and so need no bound |
//! | [`layout`] | Where each byte of each thread lies in the slab |
//! | [`write`] | The instructions that take the place of each access |
//! | [`checker`] | Whether the result is right, from the two texts alone |
//!
//! A pointer into an array that moves keeps its arithmetic, but counts from 0. So it is an offset, which is turned into
//! an address in the thread's column. All this is done on PTX, which is where a frame has its final layout.

mod checker;
mod claim;
mod find;
mod frame;
mod indices;
mod layout;
mod model;
mod obstacles;
mod ranges;
mod set;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use layout::Slab;
pub(crate) use model::{Array, Arrays, Index, Member};
pub(crate) use set::ArraySet;

use crate::Error;
use crate::ptx::Function;

impl<'a> Arrays<'a> {
    /// Callees come first and the kernel last. Nothing but these functions calls any of them.
    pub fn of(members: &[Member<'a>]) -> Result<Self, Error> {
        let mut arrays = Self::find(members);
        indices::add_to(&mut arrays)?;
        let seldom_used: Vec<_> =
            obstacles::slow_paths(&arrays).filter_map(|object| arrays.objects[object].array).collect();
        for position in seldom_used {
            arrays.all[position].accesses = 0.0;
        }
        let instructions: f64 = arrays.frames.iter().flat_map(|frame| &frame.lines).map(|line| line.frequency).sum();
        for position in 0..arrays.all.len() {
            if arrays.all[position].obstacle.is_none() {
                let layout = layout::Layout::new(&arrays, ArraySet::NONE.with(position), 1);
                let saved = arrays.all[position].gain - write::added_instructions(&arrays, &layout);
                arrays.all[position].gain = saved / instructions;
            }
        }
        Ok(arrays)
    }

    /// Returns the bytes of shared memory that the `chosen` arrays take for so many `threads`.
    pub fn shared_bytes(&self, chosen: ArraySet, threads: u32) -> u64 {
        layout::Layout::new(self, chosen, threads).bytes
    }

    /// Moves the `chosen` arrays to the start of the slab, and proves that. `None` stands for an unchanged function.
    pub fn moved(&self, chosen: ArraySet, slab: &Slab<'_>) -> Result<Vec<Option<Function>>, Error> {
        let (functions, claim) = write::write(self, &layout::Layout::new(self, chosen, slab.threads), slab);
        checker::check(&self.members(), &functions, &claim, slab).map_err(|fault| {
            Error::refused(format!("the move failed its check, which is a bug in regroom: {fault}"))
        })?;
        Ok(functions.into_iter().map(|function| function.map(Function::into_original)).collect())
    }
}
