//! This stage sums a kernel up in a few points: what is wrong, where, and what to change.
//!
//! A cure in the source is only worked out here. `pipeline/cures.rs` has ptxas or llc try it.

use std::sync::Arc;

use super::amd_room::AmdRoom;
use super::analyzed::Analyzed;
use super::figures::{FunctionFigures, NextStep};
use super::point::{Action, Cure, Fault, Point, Problem, Restraint, Tried};
use super::room::Room;
use crate::ir::Location;
use crate::sass::FrameCause;
use crate::search::Goal;
use crate::target::nvptx::occupancy::{Limiter, MOST_REGISTERS, threads_for};
use crate::target::{BlockSize, ForbiddenBlock, Processor, Target};

/// Gives a verdict to the kernels that cannot run and, with `for_all`, to the others too.
pub(crate) fn add_verdicts(analyzed: &mut Analyzed, for_all: bool) {
    for index in 0..analyzed.functions.len() {
        let function = &analyzed.functions[index];
        if !function.is_kernel() || (function.faults().is_empty() && !for_all) {
            continue;
        }
        let gpu = analyzed.processor_of(function);
        let judge = Judge { function, room: Room::of(function), amd_room: AmdRoom::of(function), gpu };
        let verdict = judge.verdict(analyzed.target);
        if let Some(kernel) = &mut analyzed.functions[index].kernel {
            kernel.verdict = verdict;
        }
    }
}

struct Judge<'a> {
    function: &'a FunctionFigures,
    room: Option<Room<'a>>,
    amd_room: Option<AmdRoom<'a>>,
    gpu: Option<Processor>,
}

impl Judge<'_> {
    fn verdict(&self, target: Target) -> Vec<Point> {
        let function = self.function;
        let mut points: Vec<Point> = function.faults().iter().map(|fault| self.of_fault(fault)).collect();
        match target {
            Target::Nvptx => points.extend(self.of_spills()),
            Target::Amdgpu => points.extend([self.of_vgpr_spills(), self.of_sgpr_spills()].into_iter().flatten()),
        }
        points.extend(self.of_frame());
        if function.faults().is_empty() && function.spill_bytes().unwrap_or(0) == 0 && !function.has_amd_spills() {
            points.extend(self.of_loose_bounds());
            points.extend(self.of_occupancy());
        }
        if function.block().is_none() && target == Target::Nvptx && function.faults().is_empty() {
            points.push(self.point(Problem::UnknownBlock, None, [Action::StateBlock]));
        }
        if points.is_empty() {
            points.push(Point::NOTHING);
        }
        points.sort_by_key(Point::severity);
        points
    }

    fn point(&self, problem: Problem, place: Option<&Arc<Location>>, cures: impl IntoIterator<Item = Action>) -> Point {
        let cure = |action: Action| match (self.room, self.amd_room) {
            (Some(room), _) => room.cure(action),
            (_, Some(room)) => room.cure(action),
            _ => action.into(),
        };
        Point { problem, place: place.cloned(), cures: cures.into_iter().map(cure).collect() }
    }

    fn of_fault(&self, fault: &Fault) -> Point {
        let function = self.function;
        let at_least = |registers| self.room?.for_at_least(registers);
        let can_overlay = |excess: u64| {
            let saves_enough = function.overlay().is_some_and(|overlay| overlay.saved_bytes() >= excess);
            saves_enough && matches!(self.gpu, Some(Processor::Nvidia(_)))
        };
        let actions = match *fault {
            Fault::StaticShared { bytes, most } => {
                let fits_with_opt_in = self.gpu.and_then(|gpu| gpu.shared_limits().1).is_some_and(|all| bytes <= all);
                let overlay = can_overlay(bytes - most).then_some(Action::Overlay);
                vec![overlay, Some(Action::LessShared(most)), fits_with_opt_in.then_some(Action::DynamicShared)]
            }
            Fault::SharedMemory { bytes, most } => {
                vec![can_overlay(bytes - most).then_some(Action::Overlay), Some(Action::LessShared(most))]
            }
            Fault::RefusedPragma(_) => vec![Some(Action::RemovePragma)],
            Fault::BelowFloor { floor, .. } => vec![at_least(floor), Some(Action::NarrowerInstruction)],
            Fault::Callee { ref callee, registers, cap } => {
                vec![Some(Action::CalleeCap { callee: callee.clone(), cap }), at_least(registers)]
            }
            Fault::Registers { registers, .. } => {
                let cap = self.room.and_then(|room| room.for_blocks(1));
                // A cap on the kernel does nothing about the registers of a callee in another object.
                let are_its_own = function.physical_registers() == Some(registers);
                let is_allowed =
                    |action: &Action| are_its_own && action.cap().is_some_and(|cap| function.claims().allows_cap(cap));
                vec![Some(Action::Block(threads_for(registers))), cap.filter(is_allowed)]
            }
            Fault::ForbiddenBlock(ForbiddenBlock::TooLarge { most, threads, .. }) => {
                let wider = self.room.filter(|_| !function.claims().sets_registers).and_then(|room| room.for_blocks(1));
                let wider = wider.filter(|action| matches!(action, Action::Bounds { .. }));
                vec![Some(Action::Block(most)), wider.or_else(|| self.amd_room?.widened_to(threads))]
            }
            Fault::ForbiddenBlock(ForbiddenBlock::NotRequired { required, .. }) => {
                vec![Some(Action::Block(required.threads()))]
            }
            Fault::ForbiddenBlock(ForbiddenBlock::TooSmall { fewest, .. }) => vec![Some(Action::Block(fewest))],
        };
        let mut point = self.point(Problem::Fault(fault.clone()), function.entry(), actions.into_iter().flatten());
        if matches!(fault, Fault::RefusedPragma(_)) {
            point.cures.splice(..0, self.goal_cure(Goal::NoSpills));
        }
        point
    }

    /// Returns what regroom's own trial has come to, or else the `goal` that it would try.
    fn goal_cure(&self, goal: Goal) -> Option<Cure> {
        let function = self.function;
        let is_meant = |tried: Goal| tried == goal || (tried, goal) == (Goal::Auto, Goal::NoSpills);
        let Some(trial) = function.trial().filter(|trial| is_meant(trial.goal)) else {
            let can_rewrite = self.room.is_some() && !function.is_rewritten() && !function.claims().sets_registers;
            // A step may as well be a loss, so it is advised only once the cost model has seen it.
            let goal = if matches!(goal, Goal::MaxRegisters(_)) { Goal::Auto } else { goal };
            return can_rewrite.then(|| Action::Goal(goal).into());
        };
        let outcome = trial.result.outcome()?;
        if outcome.objection.is_some() {
            return Some(Action::Tune.into());
        }
        let is_changed = outcome.chosen().is_some() || !function.faults().is_empty();
        let figures = outcome.final_figures().filter(|_| is_changed)?;
        let tried = Some(Tried::Ptxas(figures.measured.resources));
        Some(Cure { action: Action::Goal(trial.goal), blocks: figures.blocks, tried })
    }

    fn of_spills(&self) -> Option<Point> {
        let function = self.function;
        let bytes = function.spill_bytes().filter(|&bytes| bytes > 0)?;
        let restraint = self.room.map_or(Restraint::Unknown, Room::restraint);
        let place = match &restraint {
            Restraint::Role { role, .. } => role.location.as_ref(),
            _ => self.worst_spill_site(),
        };
        let (place, can_run) = (place.cloned(), function.faults().is_empty());

        // The bounds of a kernel that regroom has rewritten are regroom's, and not those of its source.
        let way_out = self.room.filter(|_| can_run && !function.is_rewritten()).and_then(Room::likely_way_out);
        let mut point = self.point(Problem::Spills { bytes, restraint }, place.as_ref(), way_out);
        if can_run {
            point.cures.extend(self.goal_cure(Goal::NoSpills));
        }
        point.cures.push(Action::FewerValues.into());
        Some(point)
    }

    fn worst_spill_site(&self) -> Option<&Arc<Location>> {
        self.function.machine.as_ref()?.spills.iter().find_map(|site| site.location.as_ref())
    }

    fn of_vgpr_spills(&self) -> Option<Point> {
        let function = self.function;
        let restraint = self.amd_room.map_or(Restraint::Unknown, |room| Restraint::Amd(room.restraint()));
        let problem = match function.spill_bytes()? {
            0 if function.only_callees_spill() => Problem::CalleeSpills { scratch: function.stack_bytes()?, restraint },
            0 => return None,
            bytes => Problem::Spills { bytes, restraint },
        };
        let peak = || {
            let detail = function.detail()?;
            detail.listing.step(detail.explanation.step).origin.location.as_ref()
        };

        let way_out = self.amd_room.filter(|_| function.faults().is_empty()).and_then(AmdRoom::likely_way_out);
        let mut point = self.point(problem, self.worst_spill_site().or_else(peak), way_out);
        point.cures.extend(self.amd_room.and_then(AmdRoom::move_to_lds));
        point.cures.push(Action::FewerValues.into());
        Some(point)
    }

    fn of_sgpr_spills(&self) -> Option<Point> {
        let count = self.function.allocation()?.sgpr_spills.filter(|&count| count > 0)?;
        Some(self.point(Problem::SgprSpills(count), None, []))
    }

    fn of_frame(&self) -> Vec<Point> {
        let function = self.function;
        let Some(bytes @ 1..) = function.stack_bytes() else { return Vec::new() };
        let causes = function.machine.as_ref().map_or(&[][..], |view| &view.causes.of_frame);
        if causes.is_empty() && function.spill_bytes() == Some(0) && !function.only_callees_spill() {
            return vec![self.point(Problem::Frame { bytes, cause: None }, None, [])];
        }

        let mut points = Vec::new();
        for (cause, place) in causes {
            let action = match cause {
                FrameCause::IndexedArray => Some(Action::ConstantIndices),
                FrameCause::CopiedParameter { .. } => Some(Action::GridConstant),
                FrameCause::Call => Some(Action::Inline),
                FrameCause::AddressTaken => None,
                FrameCause::Printf => Some(Action::RemovePrintf),
                FrameCause::SlowPath => Some(Action::FastTrigonometry),
            };
            // ptxas gives the copying of a parameter the line of whatever is next to it.
            let place = if action == Some(Action::GridConstant) { function.entry() } else { place.as_ref() };
            let mut point = self.point(Problem::Frame { bytes, cause: Some(*cause) }, place, action);
            if *cause == FrameCause::IndexedArray && function.array_trial().is_some_and(|trial| trial.is_taken_by_auto)
            {
                point.cures.splice(..0, self.goal_cure(Goal::Auto));
            }
            points.push(point);
        }
        points
    }

    /// Bounds far above the launch do harm only if they keep registers from the kernel.
    fn of_loose_bounds(&self) -> Option<Point> {
        let (room, kernel) = self.room.zip(self.function.kernel.as_ref())?;
        let most = kernel.bounds.maximum.map(BlockSize::threads)?;
        let launched = kernel.largest_launch.map(BlockSize::threads).filter(|&launched| 2 * launched <= most)?;
        let is_by_bounds = kernel.bounds.registers.is_none() && !self.function.is_rewritten();
        let cap = room.reached_cap().filter(|&cap| cap < MOST_REGISTERS && is_by_bounds)?;
        let problem = Problem::LooseBounds { most, launched, cap };
        Some(self.point(problem, self.function.entry(), [room.for_at_least(cap + 1)?]))
    }

    fn of_occupancy(&self) -> Option<Point> {
        let function = self.function;
        let residency = function.residency().filter(|_| function.has_blocks_to_spare() != Some(false))?;
        let view = function.machine.as_ref();
        let Some(NextStep { resident, used, most }) = residency.next_step else {
            let claims = function.claims();
            let is_held = claims.floor > 0 && !claims.sets_registers && residency.limiter == Limiter::Registers.name();
            let place = view.and_then(|view| view.causes.of_floor.as_ref());
            return is_held.then(|| self.point(Problem::Floor(claims.floor), place, [Action::NarrowerInstruction]));
        };

        let heaviest = view.and_then(|view| view.registers.as_ref()?.held_at_peak.first()?.location.as_ref());
        let by_regroom = self.goal_cure(Goal::MaxRegisters(most));
        // Bounds alone are worth naming only where a trial has shown that the step pays.
        let pays = by_regroom.as_ref().is_some_and(|cure| cure.tried.is_some());
        let by_bounds = self.room.filter(|_| pays).map(|room| room.for_at_most(most));
        let mut point = self.point(Problem::Step { used, most, resident }, heaviest, by_bounds);
        point.cures.extend(by_regroom);
        Some(point)
    }
}
