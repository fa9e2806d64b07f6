//! This file works out the changes to a kernel's source that set its registers: launch bounds, caps, and `setmaxnreg`.

use super::figures::{FunctionFigures, KernelFigures};
use super::point::{Action, Cure, Recount, Restraint};
use crate::explain::Role;
use crate::target::BlockSize;
use crate::target::nvptx::occupancy::{
    FEWEST_REGISTERS, Footprint, MOST_REGISTERS, Multiprocessor, REGISTER_STEP, WARP,
};

/// `setmaxnreg` counts for so many threads at once.
const WARPGROUP: u32 = 4 * WARP;
/// It takes no higher count.
const HIGHEST_COUNT: u32 = 256;

/// A kernel on an NVIDIA GPU whose limits are known.
#[derive(Clone, Copy)]
pub(crate) struct Room<'a> {
    function: &'a FunctionFigures,
    kernel: &'a KernelFigures,
    sm: Multiprocessor,
}

impl<'a> Room<'a> {
    pub fn of(function: &'a FunctionFigures) -> Option<Self> {
        let sm = Multiprocessor::of(function.module.gpu.as_deref()?.parse().ok()?)?;
        Some(Self { function, kernel: function.kernel.as_ref()?, sm })
    }

    /// Returns the threads that new bounds must allow.
    pub(super) fn threads(self) -> Option<u32> {
        self.kernel.largest_launch.or(self.kernel.bounds.block()).map(BlockSize::threads)
    }

    /// Returns the blocks per SM that the kernel would have with so many registers.
    pub fn blocks_at(self, registers: u32) -> Option<u32> {
        let (threads, shared) = (self.kernel.block?.threads(), self.function.shared_bytes()?);
        Some(self.sm.resident_blocks(Footprint { threads, registers, shared, claims: self.function.claims() }).0)
    }

    pub fn cure(self, action: Action) -> Cure {
        Cure { blocks: action.cap().and_then(|cap| self.blocks_at(cap)), ..action.into() }
    }

    /// Returns the change that sets the kernel's cap to what `blocks` of its largest launch allow.
    pub(super) fn for_blocks(self, blocks: u32) -> Option<Action> {
        let (threads, bounds) = (self.threads()?, self.kernel.bounds);
        let cap = self.sm.registers_for(threads, blocks)?;
        // CUDA does not take launch bounds beside a cap, and Triton has none.
        let takes_bounds = bounds.required.is_none() && bounds.registers.is_none();
        Some(if takes_bounds { Action::Bounds { threads, blocks, cap } } else { Action::Cap(cap) })
    }

    /// Returns the change that allows at least so many registers, and leaves the most blocks.
    pub(super) fn for_at_least(self, registers: u32) -> Option<Action> {
        self.caps_from(registers).into_iter().next()
    }

    /// Returns the change that allows at most so many registers, and as many as it can.
    pub(super) fn for_at_most(self, registers: u32) -> Action {
        let fits = |action: &Action| action.cap() == Some(registers);
        self.caps_from(FEWEST_REGISTERS).into_iter().find(fits).unwrap_or(Action::Cap(registers))
    }

    /// Returns a change for each cap from `lowest` up that is the highest for its number of blocks.
    fn caps_from(self, lowest: u32) -> Vec<Action> {
        let Some(threads) = self.threads() else {
            let steps = (lowest.next_multiple_of(REGISTER_STEP)..MOST_REGISTERS).step_by(REGISTER_STEP as usize);
            return steps.chain([MOST_REGISTERS]).map(Action::Cap).collect();
        };
        // Bounds that ask for more blocks than the other resources allow would only waste registers.
        let shared = self.function.shared_bytes().unwrap_or(0);
        let at_best = Footprint { threads, registers: FEWEST_REGISTERS, shared, claims: self.function.claims() };
        let counts = (1..=self.sm.resident_blocks(at_best).0.max(1)).rev();
        let mut actions: Vec<Action> = counts.filter_map(|blocks| self.for_blocks(blocks)).collect();
        actions.retain(|action| action.cap() >= Some(lowest));
        actions.dedup_by_key(|action| action.cap());
        actions
    }

    /// Returns the kernel's cap, if it has all the registers that this allows.
    pub(super) fn reached_cap(self) -> Option<u32> {
        let (cap, registers) = (self.kernel.register_cap?, self.function.physical_registers()?);
        // ptxas often ends a few registers short of a cap that it spills for.
        (registers + REGISTER_STEP > cap).then_some(cap)
    }

    pub(super) fn restraint(self) -> Restraint {
        if let Some(role) = self.spilling_role() {
            let spare = |other: &&Role| other.registers.saturating_sub(other.most_live.unwrap_or(0));
            let others = self.roles().iter().filter(|other| other.spill_bytes == 0);
            return Restraint::Role { role: role.clone(), roomiest: others.max_by_key(spare).cloned() };
        }
        let Some(cap) = self.reached_cap() else {
            return self.kernel.register_cap.map_or(Restraint::Unknown, Restraint::Unused);
        };
        let bounds = self.kernel.bounds;
        let for_one_block = bounds.block().and_then(|block| self.sm.registers_for(block.threads(), 1));
        match bounds.maximum.map(BlockSize::threads) {
            _ if cap == MOST_REGISTERS || (bounds.required.is_some() && for_one_block == Some(cap)) => {
                Restraint::Hardware(cap)
            }
            Some(threads) if bounds.registers != Some(cap) => {
                Restraint::Bounds { threads, blocks: bounds.fewest_blocks, cap }
            }
            _ => Restraint::Cap(cap),
        }
    }

    /// Returns the changes that may end the kernel's spills, the cheapest first.
    pub fn ways_out(self) -> Vec<Action> {
        if self.function.claims().sets_registers {
            return self.splits().unwrap_or_default();
        }
        let lowest = self.reached_cap().map(|cap| cap + 1).or(self.function.physical_registers());
        lowest.filter(|&lowest| lowest <= MOST_REGISTERS).map(|lowest| self.caps_from(lowest)).unwrap_or_default()
    }

    /// Returns the first way out with a register for each word that is spilled. Only ptxas can tell whether fewer do.
    pub(super) fn likely_way_out(self) -> Option<Action> {
        let ptxas = self.function.ptxas()?;
        let spilled = ptxas.stack_frame.min(ptxas.spill_stores).div_ceil(4);
        let gain = |action: &Action| match action {
            Action::Split(counts) => counts.iter().map(|count| count.new.saturating_sub(count.old)).sum(),
            _ => action.cap().unwrap_or(0).saturating_sub(ptxas.registers),
        };
        self.ways_out().into_iter().find(|action| gain(action) >= spilled)
    }

    fn roles(self) -> &'a [Role] {
        self.function.machine.as_ref().map_or(&[], |view| &view.causes.roles)
    }

    fn spilling_role(self) -> Option<&'a Role> {
        self.roles().iter().filter(|role| role.spill_bytes > 0).max_by_key(|role| role.spill_bytes)
    }

    /// Returns the splits that give the role which spills most more registers, and take them from one that does not spill.
    fn splits(self) -> Option<Vec<Action>> {
        let (roles, needy) = (self.roles(), self.spilling_role()?);
        // Where warpgroups pass from role to role, the code does not show which counts are held at the same time.
        if !roles.iter().all(|role| role.is_final) {
            return None;
        }
        let launched = self.function.physical_registers()?.next_multiple_of(REGISTER_STEP);
        let warpgroups = self.threads()?.div_ceil(WARPGROUP);
        let casts = casts(roles, launched, warpgroups);
        let is_allowed = |role: &Role, count: u32| {
            let range = if role.is_increase { launched..=HIGHEST_COUNT } else { FEWEST_REGISTERS..=launched };
            range.contains(&count) && count >= role.most_live.unwrap_or(0).min(role.registers)
        };

        let mut splits = Vec::new();
        let steps = || (0..HIGHEST_COUNT).step_by(REGISTER_STEP as usize);
        for gain in steps().skip(1).take_while(|gain| is_allowed(needy, needy.registers + gain)) {
            let with_loss = |(loss, donor): (u32, &Role)| {
                let recount = |role: &Role| {
                    let gain = if std::ptr::eq(role, needy) { gain } else { 0 };
                    let loss = if std::ptr::eq(role, donor) { loss } else { 0 };
                    let new = (role.registers + gain).checked_sub(loss).filter(|&new| is_allowed(role, new))?;
                    Some(Recount { is_increase: role.is_increase, old: role.registers, new })
                };
                let counts: Vec<Recount> = roles.iter().map(recount).collect::<Option<_>>()?;
                let new: Vec<u32> = counts.iter().map(|count| count.new).collect();
                (!casts.is_empty() && casts.iter().all(|cast| fits(cast, &new, launched))).then_some(counts)
            };
            let may_give = |loss: u32| roles.iter().filter(move |role| loss == 0 || role.spill_bytes == 0);
            let mut losses = steps().flat_map(|loss| may_give(loss).map(move |donor| (loss, donor)));
            splits.extend(losses.find_map(with_loss).map(Action::Split));
        }
        Some(splits)
    }
}

/// Returns the numbers of warpgroups that the `roles` may have, each at least one. The others keep their registers.
///
/// The code does not show which it is. A split that takes more registers than the block has would hang, so a new split
/// must fit wherever the old one does.
fn casts(roles: &[Role], launched: u32, warpgroups: u32) -> Vec<Vec<u32>> {
    let mut casts = vec![Vec::new()];
    for _ in roles {
        let extend = |cast: Vec<u32>| {
            let left = warpgroups - cast.iter().sum::<u32>();
            (1..=left).map(move |count| [&cast[..], &[count]].concat())
        };
        casts = casts.into_iter().flat_map(extend).collect();
    }
    let old: Vec<u32> = roles.iter().map(|role| role.registers).collect();
    casts.retain(|cast| fits(cast, &old, launched));
    casts
}

/// Returns whether the warpgroups of a `cast` take no more registers with these `counts` than they were launched with.
fn fits(cast: &[u32], counts: &[u32], launched: u32) -> bool {
    let taken: u32 = cast.iter().zip(counts).map(|(warpgroups, count)| warpgroups * count).sum();
    taken <= launched * cast.iter().sum::<u32>()
}
