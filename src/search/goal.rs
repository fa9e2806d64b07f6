//! Turns the user's goal into a register cap, or into the reason why the kernel is left alone.

use super::candidate::Candidate;
use super::kernel::Kernel;
use super::launch::{DynamicUse, KnownLaunch};
use crate::Error;
use crate::diagnostic::Flag;
use crate::target::nvptx::occupancy::{FEWEST_REGISTERS, Limiter, MOST_REGISTERS, Occupancy};

const SETMAXNREG: &str =
    "it uses `setmaxnreg`, whose counts assume the registers that it is launched with; a lower cap could hang it";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    MaxRegisters(u32),
    BlocksPerSm(u32),
    /// The kernel climbs so many occupancy steps, whatever that costs. It is left alone if it has fewer to climb.
    Steps(u8),
    /// A kernel that spills heavily gives up blocks, whatever that costs: at 1 until a slab can end its spills, and at 2
    /// until its registers alone can.
    StepsDown(u8),
    /// The kernel's arrays move to shared memory as far as its launches allow, whatever that costs.
    Arrays,
    /// The kernel takes one occupancy step after another, while the cost model says that each pays.
    Auto,
    /// The kernel keeps its blocks per SM, and spills as little as the idle shared memory allows.
    NoSpills,
    /// The kernel gets this very build, as `regroom tune` has chosen it.
    Exactly {
        cap: u32,
        candidate: Candidate,
        tuned_for: TunedFor,
    },
}

impl Goal {
    /// Tuning also tries these on a kernel that has a stack frame. Where it has no arrays and few spills, they add nothing.
    pub const FOR_A_FRAME: [Self; 4] = [Self::Auto, Self::Arrays, Self::StepsDown(1), Self::StepsDown(2)];

    pub fn may_move_arrays(self) -> bool {
        match self {
            Self::Exactly { candidate, .. } => !candidate.arrays().is_empty(),
            _ => matches!(self, Self::Auto | Self::NoSpills | Self::Arrays),
        }
    }

    /// Returns whether the goal applies to this launch. A tuned build applies only to its own.
    pub(super) fn is_for(self, launch: &KnownLaunch) -> bool {
        !matches!(self, Self::Exactly { tuned_for, .. } if tuned_for.difference(launch).is_some())
    }
}

/// The launch that a tuned build's entry names. The build says nothing about any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TunedFor {
    pub threads: Option<u32>,
    pub dynamic_shared: Option<u32>,
}

impl TunedFor {
    /// Returns how `launch` differs from this one, if it does.
    fn difference(self, launch: &KnownLaunch) -> Option<String> {
        if let Some(threads) = self.threads.filter(|&threads| threads != launch.threads()) {
            return Some(format!("{threads} threads, and it has {}", launch.threads()));
        }
        let bytes = self.dynamic_shared.filter(|&bytes| u64::from(bytes) < launch.dynamic_bytes())?;
        Some(format!("up to {bytes} bytes of dynamic shared memory, and it has {}", launch.dynamic_bytes()))
    }
}

/// A strategy says which kinds of candidate may be tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Strategy {
    /// All the kinds below are tried, and also a plan together with the pragma.
    #[default]
    Best,
    /// Only regroom's plans are tried.
    Demote,
    /// Only NVIDIA's pragma is tried.
    Pragma,
    /// Only the cap is tried.
    Cap,
}

pub(super) enum Decision {
    Search { cap: u32, strategy: Strategy },
    LeaveAlone(String),
}

/// Returns the cap under which a kernel that meets its `goal` may lose its spills, or `None` if it has none.
///
/// The error says why that cannot be tried.
pub(super) fn cap_for_spills(kernel: &Kernel<'_>, goal: Goal) -> Result<Option<u32>, Error> {
    // A tuned build or a step that does not apply gives no leave to try others.
    if !kernel.spills() || matches!(goal, Goal::Exactly { .. } | Goal::Steps(_) | Goal::StepsDown(_) | Goal::Arrays) {
        return Ok(None);
    }
    if let Some(reason) = obstacle(kernel) {
        return Err(Error::refused(reason));
    }
    free_registers(kernel, goal).map(Some)
}

/// Returns the most registers that the kernel can have without losing a block.
pub(super) fn free_registers(kernel: &Kernel<'_>, goal: Goal) -> Result<u32, Error> {
    let blocks = occupancy(kernel, kernel.registers)?.blocks;
    let Some(for_blocks) = kernel.launch.sm.registers_for(kernel.launch.threads(), blocks).filter(|_| blocks > 0)
    else {
        return Err(Error::refused("it has too many registers to be launched with this block"));
    };
    let asked = if let Goal::MaxRegisters(cap) = goal { cap } else { MOST_REGISTERS };
    let cap = for_blocks.min(asked).min(kernel.register_bound.unwrap_or(MOST_REGISTERS));
    Ok(cap.max(kernel.registers))
}

pub(super) fn obstacle(kernel: &Kernel<'_>) -> Option<String> {
    if kernel.launch.claims.sets_registers {
        return Some(SETMAXNREG.to_owned());
    }
    kernel.obstacle.as_ref().map(|obstacle| format!("it cannot be rewritten safely: {obstacle}"))
}

/// Returns the cap to search under, or why there is nothing to do. The error says why the goal cannot be pursued.
pub(super) fn decide(kernel: &Kernel<'_>, goal: Goal, strategy: Strategy) -> Result<Decision, Error> {
    let decision = decide_at(kernel, kernel.registers, goal, strategy)?;

    // An estimate that meets the goal narrowly proves nothing. A cap makes sure, and costs nothing if it was right.
    let rests_on_estimate = kernel.measured.is_none() && matches!(decision, Decision::LeaveAlone(_));
    if rests_on_estimate && matches!(goal, Goal::MaxRegisters(_) | Goal::BlocksPerSm(_)) {
        let at_worst = (kernel.registers * 3 / 2).min(kernel.register_bound.unwrap_or(MOST_REGISTERS));
        return decide_at(kernel, at_worst, goal, Strategy::Cap);
    }
    Ok(decision)
}

/// Decides as if the kernel had `registers`.
fn decide_at(kernel: &Kernel<'_>, registers: u32, goal: Goal, strategy: Strategy) -> Result<Decision, Error> {
    let decision = match goal {
        Goal::MaxRegisters(cap) => for_max_registers(kernel, registers, cap, strategy)?,
        Goal::BlocksPerSm(blocks) => for_blocks(kernel, registers, blocks, strategy)?,
        Goal::Auto if kernel.measured.is_none() => {
            Decision::LeaveAlone("only ptxas can tell whether a step would add spills".into())
        }
        Goal::Auto => for_steps(kernel, registers, 1, strategy)?,
        Goal::Steps(steps) => for_steps(kernel, registers, steps, strategy)?,
        Goal::NoSpills if kernel.measured.is_none() => {
            return Err(Error::tool("only ptxas can tell whether it spills"));
        }
        Goal::NoSpills | Goal::StepsDown(_) => Decision::LeaveAlone("it keeps its blocks per SM".into()),
        Goal::Arrays => Decision::LeaveAlone("no array of it moves".into()),
        Goal::Exactly { cap, candidate, tuned_for } => match tuned_for.difference(&kernel.launch) {
            Some(difference) => Decision::LeaveAlone(format!("its build was tuned for {difference}")),
            None => for_one_build(kernel, cap.min(MOST_REGISTERS), candidate)?,
        },
    };
    let Decision::Search { cap, .. } = decision else { return Ok(decision) };
    if cap < kernel.launch.claims.floor {
        return Err(Error::refused(format!("{cap} registers cannot be reached: {}", floor_reason(kernel))));
    }

    if let Some(reason) = kernel.against_static
        && matches!(decision, Decision::Search { strategy: Strategy::Pragma, .. })
    {
        return Err(Error::refused(format!("the pragma cannot be used: {reason}")));
    }
    let Some(reason) = obstacle(kernel) else { return Ok(decision) };
    if goal == Goal::Auto { Ok(Decision::LeaveAlone(reason)) } else { Err(Error::refused(reason)) }
}

fn for_max_registers(kernel: &Kernel<'_>, registers: u32, cap: u32, strategy: Strategy) -> Result<Decision, Error> {
    if registers <= cap {
        return Ok(Decision::LeaveAlone(format!("it is already within {cap} registers")));
    }

    // A usual block often comes from a profile, which promises nothing of dynamic shared memory either.
    let is_cap_alone = kernel.launch.usual_block.is_some() && kernel.launch.lacks_dynamic_size();
    let strategy = if is_cap_alone && strategy == Strategy::Best { Strategy::Cap } else { strategy };

    // The cap alone adds no shared memory, so it needs to know nothing of the launch.
    let adds_shared_memory = strategy != Strategy::Cap;
    if adds_shared_memory && kernel.launch.lacks_dynamic_size() {
        return Err(unknown_dynamic_size(kernel));
    }
    if cap < FEWEST_REGISTERS {
        return Err(Error::refused(format!(
            "{cap} registers cannot be reached; the nearest is {FEWEST_REGISTERS}, the fewest that ptxas caps at"
        )));
    }
    if adds_shared_memory && kernel.launch.threads() == 0 {
        return Err(unknown_block());
    }
    Ok(Decision::Search { cap, strategy })
}

fn for_one_build(kernel: &Kernel<'_>, cap: u32, candidate: Candidate) -> Result<Decision, Error> {
    let most = kernel.launch.allowance(kernel.registers, kernel.static_shared, false).registers;
    if cap > most {
        return Err(Error::refused(format!(
            "its build has {cap} registers, and its block launches with at most {most}"
        )));
    }
    if candidate.is_hosted() && kernel.host.is_none() {
        return Err(Error::refused(
            "its build keeps the slab in dead arrays, which takes an overlay, ptxas and such arrays",
        ));
    }
    let strategy = match candidate.plan() {
        _ if candidate.has_pragma() => Strategy::Pragma,
        Some(_) => Strategy::Demote,
        None if !candidate.arrays().is_empty() => Strategy::Demote,
        None => Strategy::Cap,
    };
    for_max_registers(kernel, u32::MAX, cap, strategy)
}

fn for_blocks(kernel: &Kernel<'_>, registers: u32, blocks: u32, strategy: Strategy) -> Result<Decision, Error> {
    let now = occupancy(kernel, registers)?;
    if now.blocks >= blocks {
        return Ok(Decision::LeaveAlone(format!("it already has {} blocks per SM", now.blocks)));
    }

    let at_best = occupancy(kernel, FEWEST_REGISTERS)?;
    match kernel.launch.sm.registers_for(kernel.launch.threads(), blocks) {
        Some(cap) if at_best.blocks >= blocks => Ok(Decision::Search { cap, strategy }),
        _ => Err(Error::refused(format!(
            "{blocks} blocks per SM cannot be reached; the nearest is {}, limited by {}",
            at_best.blocks,
            at_best.limiter.name()
        ))),
    }
}

fn for_steps(kernel: &Kernel<'_>, registers: u32, steps: u8, strategy: Strategy) -> Result<Decision, Error> {
    let mut cap = registers;
    for _ in 0..steps {
        let now = occupancy(kernel, cap)?;
        let Some((_, next)) = now.next_step else {
            let claims = kernel.launch.claims;
            if now.limiter == Limiter::Registers && !claims.allows_cap(FEWEST_REGISTERS) {
                return Ok(Decision::LeaveAlone(obstacle(kernel).unwrap_or_else(|| floor_reason(kernel))));
            }
            let (blocks, limiter) = (now.blocks, now.limiter.name());
            let which =
                if cap == registers { format!("its {blocks}") } else { format!("at {cap} registers, its {blocks}") };
            return Ok(Decision::LeaveAlone(format!(
                "{which} blocks per SM are limited by {limiter}, and fewer registers would not help"
            )));
        };
        cap = next;
    }
    Ok(Decision::Search { cap, strategy })
}

/// Returns the kernel's occupancy at `registers`. The error names what the user has yet to say about the launch.
fn occupancy(kernel: &Kernel<'_>, registers: u32) -> Result<Occupancy, Error> {
    if kernel.launch.lacks_dynamic_size() {
        return Err(unknown_dynamic_size(kernel));
    }
    kernel.launch.occupancy(registers, kernel.static_shared).ok_or_else(unknown_block)
}

fn floor_reason(kernel: &Kernel<'_>) -> String {
    let claims = kernel.launch.claims;
    format!("one of its `{}` instructions alone needs {} registers", claims.floor_instruction(), claims.floor)
}

fn unknown_dynamic_size(kernel: &Kernel<'_>) -> Error {
    let user = if kernel.launch.dynamic_use == DynamicUse::Own { "it" } else { "another instance of its template" };
    Error::input(format!(
        "{user} uses dynamic shared memory, which limits the slab; give the most bytes that the host passes with \
         {}, or as `dynamic_shared` in regroom.toml",
        Flag("dynamic-shared")
    ))
}

fn unknown_block() -> Error {
    Error::input(format!(
        "the block size is not known: the kernel has no launch bounds, so give {}, or `block` in regroom.toml; \
         `usual_block` will do if you cannot promise a largest block",
        Flag("block")
    ))
}
