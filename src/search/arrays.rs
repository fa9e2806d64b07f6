//! Chooses the thread's arrays that move to shared memory, and has that built.
//!
//! This comes first. If the build is taken, the rest of the search starts from it, and a slab gets the room that is left.

use super::builder::{Builder, Trial};
use super::candidate::{Candidate, Change};
use super::goal::{self, Goal, Strategy};
use super::kernel::{Kernel, Measurement};
use super::limits::{self, Limits};
use super::ranking::Score;
use crate::arrays::{Array, ArraySet, Index};
use crate::demote::{PTXAS_OVERHEAD, WORTHWHILE_GAIN};
use crate::{Error, ErrorKind};

/// A user who asks for no local memory pays at most this share of the kernel's instructions to be rid of an array.
const MOST_LOSS: f64 = 0.25;
/// Arrays that are expected to gain less than this leave the shared memory to the occupancy steps.
const CLEAR_GAIN: f64 = 0.1;
/// Only arrays whose accesses seem to cost twice as much as all the rest may take blocks, or a busy array's cache.
const DOMINANT_GAIN: f64 = 2.0;

/// What has come of the arrays.
pub(super) struct Start<'a, T> {
    /// The kernel with the arrays that have moved, if any has.
    pub moved: Option<(Kernel<'a>, ArraySet)>,
    /// The build that has shown it, or that was turned down, and the limits that it was made under.
    pub trial: Option<(Trial<T>, Limits)>,
    /// Why each array stays, unless it moves.
    pub reasons: Vec<Option<String>>,
}

pub(super) fn move_first<'a, B: Builder>(
    kernel: &Kernel<'a>,
    goal: Goal,
    strategy: Strategy,
    builder: &mut B,
) -> Result<Start<'a, B::Output>, Error> {
    let mut start = Start { moved: None, trial: None, reasons: vec![None; kernel.arrays.len()] };
    let chosen = match goal {
        Goal::Exactly { candidate, .. } if goal.is_for(&kernel.launch) => named(kernel, goal, candidate, builder)?,
        Goal::Auto | Goal::NoSpills | Goal::Arrays => choose(kernel, goal, strategy, builder, &mut start.reasons)?,
        _ => ArraySet::NONE,
    };
    if !chosen.is_empty() {
        let planned = with_more_shared(kernel, builder.array_bytes(chosen));
        let moved = match goal {
            // A tuned build has been measured, and its one round builds it.
            Goal::Exactly { .. } => Ok(planned),
            _ => start.try_out(kernel, planned, chosen, goal, builder)?,
        };
        match moved {
            Ok(moved) => {
                builder.start_from(chosen)?;
                start.moved = Some((moved, chosen));
            }
            Err(reason) => chosen.iter().for_each(|position| start.reasons[position] = Some(reason.clone())),
        }
    }
    for (_, reason) in start.reasons.iter_mut().enumerate().filter(|&(position, _)| !chosen.contains(position)) {
        reason.get_or_insert_with(|| "its build does not move it".into());
    }
    Ok(start)
}

impl<'a, T> Start<'a, T> {
    /// Builds the `planned` kernel. Returns it with ptxas's figures, or else why the `chosen` arrays had better stay.
    fn try_out(
        &mut self,
        untouched: &Kernel<'a>,
        planned: Kernel<'a>,
        chosen: ArraySet,
        goal: Goal,
        builder: &mut impl Builder<Output = T>,
    ) -> Result<Result<Kernel<'a>, String>, Error> {
        let limits = Limits::new(&planned, goal, goal::free_registers(&planned, goal)?);
        let candidate = Candidate::CAP.with(Change::Arrays(chosen));
        let build = match builder.build(&[candidate], &limits) {
            Ok(mut builds) => builds.swap_remove(0),
            // A move that cannot be proved is no reason to give up the rest of the goal.
            Err(error) if error.kind() == ErrorKind::Refused => return Ok(Err(error.reason)),
            Err(error) => return Err(error),
        };
        let trial = Trial { candidate, cap: limits.registers, build };
        let moved = judge(&trial, untouched, &limits).map_err(String::from).map(|build| Kernel {
            registers: build.registers,
            static_shared: build.static_shared,
            measured: Some(build.clone()),
            ..planned
        });
        // No later round may pick a build that has been turned down, so that counts as made under no cap.
        self.trial = Some((Trial { cap: if moved.is_ok() { trial.cap } else { 0 }, ..trial }, limits));
        Ok(moved)
    }
}

/// Returns why no array of the kernel can move, if none can.
fn obstacle(kernel: &Kernel<'_>) -> Option<String> {
    let launch = &kernel.launch;
    let reason = if launch.threads() == 0 {
        "the block size is not known"
    } else if launch.lacks_dynamic_size() {
        "the size of the dynamic shared memory is not known"
    } else if launch.has_dynamic_slab {
        "arrays move only into a static slab"
    } else if kernel.blocks_at(kernel.registers) == Some(0) {
        "the kernel cannot be launched as it is"
    } else {
        return goal::obstacle(kernel).or(kernel.against_static.map(String::from));
    };
    Some(reason.to_owned())
}

/// Returns the arrays that a tuned build names. It is an error if they cannot move.
fn named(kernel: &Kernel<'_>, goal: Goal, candidate: Candidate, builder: &impl Builder) -> Result<ArraySet, Error> {
    let chosen = candidate.arrays();
    for position in chosen.iter() {
        let reason = match kernel.arrays.get(position) {
            None => Some("the kernel has no such array".to_owned()),
            Some(_) if kernel.measured.is_none() => Some("only ptxas can tell whether that keeps its rounding".into()),
            Some(_) if candidate.is_hosted() => Some("its slab lies in dead arrays".into()),
            Some(_) if candidate.plan().is_some() && kernel.launch.has_larger_blocks() => {
                Some("a second body for larger blocks cannot have both that and a plan".into())
            }
            Some(array) => array.obstacle.clone().or_else(|| obstacle(kernel)),
        };
        if let Some(reason) = reason {
            return Err(Error::refused(format!("its build moves array {}, but {reason}", position + 1)));
        }
    }
    if !chosen.is_empty() && !limits::has_room(kernel, goal, builder.array_bytes(chosen)) {
        return Err(Error::refused(format!("its build moves {chosen}, but its launches leave no room for that")));
    }
    Ok(chosen)
}

/// Takes the arrays that gain most first, for as long as they fit. It says of each other one why it stays.
fn choose(
    kernel: &Kernel<'_>,
    goal: Goal,
    strategy: Strategy,
    builder: &impl Builder,
    reasons: &mut [Option<String>],
) -> Result<ArraySet, Error> {
    let common = match strategy {
        Strategy::Best | Strategy::Demote => obstacle(kernel),
        Strategy::Cap | Strategy::Pragma => Some("this strategy moves no array".into()),
    };
    for (array, reason) in kernel.arrays.iter().zip(&mut *reasons) {
        log::debug!("the kernel has {array:?}");
        let against_goal = match goal {
            Goal::Auto => against_auto(array),
            Goal::NoSpills if array.gain < -MOST_LOSS => Some("moving it would add too many instructions"),
            _ => None,
        };
        *reason = array.obstacle.clone().or(against_goal.map(String::from)).or(common.clone());
    }
    let mut wanted: Vec<usize> = (0..reasons.len()).filter(|&position| reasons[position].is_none()).collect();
    if wanted.is_empty() {
        return Ok(ArraySet::NONE);
    }
    let density = |array: &Array| array.accesses / array.bytes as f64;
    wanted.sort_by(|&one, &other| {
        let [one, other] = [one, other].map(|position| &kernel.arrays[position]);
        gain(other).total_cmp(&gain(one)).then(density(other).total_cmp(&density(one)))
    });

    let kept = builder.kept_arrays()?;
    let (mut chosen, mut gained) = (ArraySet::NONE, 0.0);
    for position in wanted {
        let array = &kernel.arrays[position];
        let bytes = builder.array_bytes(chosen.with(position));
        let reserved = if gain(array) == 0.0 && goal == Goal::NoSpills { room_for_spills(kernel, kept) } else { 0 };
        let against = |bytes| against_room(kernel, goal, bytes, gained + gain(array));
        reasons[position] = match kept.contains(position) {
            true => against(bytes).or_else(|| against(bytes + reserved).map(|_| "the spills need the room".into())),
            false => Some("ptxas keeps it in registers".into()),
        };
        if reasons[position].is_none() {
            (chosen, gained) = (chosen.with(position), gained + gain(array));
        }
    }

    // Shared memory comes out of L1, so an array must not take that from one that is half as busy or more.
    let staying = kept.iter().filter(|&position| !chosen.contains(position));
    let busiest = staying.map(|position| kernel.arrays[position].accesses).fold(0.0, f64::max);
    for position in chosen.iter().filter(|_| goal != Goal::Arrays) {
        let array = &kernel.arrays[position];
        if gain(array) < DOMINANT_GAIN && array.accesses <= 2.0 * busiest {
            reasons[position] = Some("another busy array stays in local memory, and needs the cache".into());
        }
    }
    Ok(chosen.iter().filter(|&position| reasons[position].is_none()).fold(ArraySet::NONE, ArraySet::with))
}

/// Returns the share of the kernel's time that moving the array is expected to save.
fn gain(array: &Array) -> f64 {
    if against_auto(array).is_none() { array.gain } else { 0.0 }
}

fn against_auto(array: &Array) -> Option<&'static str> {
    match array.index {
        Index::Constant | Index::Alike => Some("local memory is as fast where a warp's threads use the same index"),
        Index::Differs => Some("it is seldom accessed at an index that differs by thread"),
        Index::DiffersOften if array.gain <= 0.0 => Some("moving it would add as many instructions as it saves"),
        Index::DiffersOften => None,
    }
}

/// Returns why the arrays cannot have so many `bytes`, for an expected `gain`.
fn against_room(kernel: &Kernel<'_>, goal: Goal, bytes: u64, gain: f64) -> Option<String> {
    let blocks = |kernel: &Kernel<'_>| kernel.blocks_at(kernel.registers).unwrap_or(0);
    let (before, after) = (blocks(kernel), blocks(&with_more_shared(kernel, bytes)));
    let may_lose_blocks = match goal {
        _ if kernel.may_wait_for_grid => false,
        // The kernel is taken to slow down in step with its warps, which is the worst that can happen.
        Goal::Auto => gain >= DOMINANT_GAIN && (1.0 + gain) * f64::from(after) >= WORTHWHILE_GAIN * f64::from(before),
        _ => goal == Goal::Arrays,
    };
    let cost = if after == 0 || kernel.static_shared + bytes > kernel.launch.gpu.static_shared_limit() {
        "which is more than a block can have".to_owned()
    } else if after < before && !may_lose_blocks {
        format!("and leave {after} of {before} blocks per SM")
    } else if goal == Goal::Auto && gain < CLEAR_GAIN && blocks_a_step(kernel, bytes) {
        "which more blocks per SM may put to better use".to_owned()
    } else if limits::has_room(kernel, goal, bytes) {
        return None;
    } else if kernel.launch.is_block_a_bound {
        "which could cost warps at some block within its bounds; state its `block`".to_owned()
    } else {
        "and then some launches would need the opt-in".to_owned()
    };
    Some(format!("it would take {bytes} bytes of static shared memory, {cost}"))
}

/// Returns whether so many more `bytes` would keep the kernel from one of its next two occupancy steps.
fn blocks_a_step(kernel: &Kernel<'_>, bytes: u64) -> bool {
    let next_cap = |&registers: &u32| Some(kernel.launch.occupancy(registers, kernel.static_shared)?.next_step?.1);
    let mut caps = std::iter::successors(next_cap(&kernel.registers), next_cap).take(2);
    caps.any(|cap| with_more_shared(kernel, bytes).blocks_at(cap) < kernel.blocks_at(cap))
}

/// Returns the bytes that a slab needs to end the kernel's spills. Those cost more than an array whose index is alike.
fn room_for_spills(kernel: &Kernel<'_>, kept: ArraySet) -> u64 {
    let Some(untouched) = kernel.measured.as_ref().filter(|_| kernel.spills()) else { return 0 };
    let in_arrays: u64 = kept.iter().map(|position| kernel.arrays[position].bytes).sum();
    let spilled = u64::from(untouched.stack).saturating_sub(in_arrays) + 4 * u64::from(PTXAS_OVERHEAD);
    spilled * u64::from(kernel.launch.threads())
}

fn with_more_shared<'a>(kernel: &Kernel<'a>, bytes: u64) -> Kernel<'a> {
    Kernel { static_shared: kernel.static_shared + bytes, host: None, ..kernel.clone() }
}

/// Returns what ptxas has made of the build, or why the arrays had better stay.
fn judge<'t, T>(trial: &'t Trial<T>, kernel: &Kernel<'_>, limits: &Limits) -> Result<&'t Measurement, &'static str> {
    let (build, untouched) = trial.measurement().zip(kernel.measured.as_ref()).ok_or("ptxas refuses that build")?;
    let far = |build: &Measurement| build.executed.local + build.executed.other;
    match Score::of(trial, kernel, limits) {
        None if build.may_round_otherwise => Err("moving it could change the rounding"),
        None => Err("that build would lose blocks"),
        Some(score) if score.adds_warning => Err("ptxas warns that moving it slows the kernel down"),
        Some(_) if far(build) >= far(untouched) => Err("that build has no less local traffic"),
        Some(_) => Ok(build),
    }
}
