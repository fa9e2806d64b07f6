//! A block's shared memory, which remembers who has touched each byte and so finds races under any schedule.

use anyhow::{Result, bail};

use super::memory::{Allocation, Memory, Place};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

/// A thread, and how many barriers of its block and of its warp it had passed.
#[derive(Clone, Copy)]
struct Moment {
    thread: u32,
    barriers: u32,
    warp_barriers: u32,
}

#[derive(Clone, Default)]
struct History {
    writer: Option<Moment>,
    /// These are the reads and the atomics since the block's last barrier.
    others: Vec<(Moment, Access)>,
    /// An asynchronous copy to the byte has started, and its thread has not waited for it.
    is_awaited: bool,
}

#[derive(Default)]
pub struct Shared {
    pub memory: Memory,
    pub barriers: u32,
    pub warp_barriers: [u32; 32],
    histories: Vec<Vec<History>>,
}

impl Shared {
    pub fn add(&mut self, allocation: Allocation) -> u64 {
        self.histories.push(Vec::new());
        self.memory.add(allocation)
    }

    /// Fails if another thread has made a conflicting access to the place, and no barrier lies between the two.
    pub fn claim(&mut self, place: Place, thread: u32, access: Access) -> Result<()> {
        let now = Moment { thread, barriers: self.barriers, warp_barriers: self.warp_barriers[thread as usize / 32] };
        let is_unordered = |then: &Moment| {
            let met_in_warp = then.thread / 32 == thread / 32 && then.warp_barriers < now.warp_barriers;
            then.thread != thread && then.barriers == now.barriers && !met_in_warp
        };

        let name = &self.memory.0[place.allocation].name;
        let histories = &mut self.histories[place.allocation];
        histories.resize(histories.len().max(place.offset + place.size), History::default());
        for history in &mut histories[place.offset..][..place.size] {
            if history.is_awaited {
                bail!("a race with a copy at {} in `{name}`", place.offset);
            }
            if history.others.first().is_some_and(|(then, _)| then.barriers < now.barriers) {
                history.others.clear();
            }
            let conflicting = history.others.iter().filter(|(_, other)| *other != access).map(|(then, _)| then);
            if let Some(then) = history.writer.iter().chain(conflicting).find(|then| is_unordered(then)) {
                bail!("a race with thread {} at {} in `{name}`", then.thread, place.offset);
            }
            match access {
                Access::Write => history.writer = Some(now),
                Access::Read | Access::Atomic => history.others.push((now, access)),
            }
        }
        Ok(())
    }

    /// Marks the start or the end of a copy to a place that has been claimed.
    pub fn set_awaited(&mut self, place: Place, is_awaited: bool) {
        for history in &mut self.histories[place.allocation][place.offset..][..place.size] {
            history.is_awaited = is_awaited;
        }
    }
}
