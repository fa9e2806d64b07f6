//! Lets shared arrays that are never live together share their bytes.
//!
//! | Stage | Finds |
//! |---|---|
//! | [`pointers`] | Which arrays each register of a function may point into |
//! | [`flow`] | What a thread of the kernel may do, and in which order, with the callees written out |
//! | [`uniform`] | Whether the threads of a block all go to the same barriers |
//! | [`lifetimes`] | Which arrays the whole block may need between the same two barriers |
//! | [`walker`] | All of the above for one kernel, while that is decoded |
//! | [`hosting`] | Which arrays can lend their bytes to the slab, and when |
//! | [`packing`] | Which arrays go into which pool, and where |
//! | [`advice`] | Where one more barrier would save bytes |
//! | [`checker`] | Whether the result is right, from the written instructions alone |
//!
//! [`plan`] runs all but the last. It works on PTX, where no later step can move an access across a barrier. A pool is one
//! more shared array, and the rewrite only respells the arrays in it as the pool plus an offset.

mod advice;
mod checker;
mod flow;
mod hosting;
mod lifetimes;
mod lists;
mod module;
mod packing;
mod plan;
mod pointers;
mod uniform;
mod walker;

pub(crate) use checker::{Guest, Home, check};
pub(crate) use module::{Module, Outline, Site};
pub(crate) use plan::{KernelPlan, Plan, Wish, plan};
pub(crate) use walker::Walker;
