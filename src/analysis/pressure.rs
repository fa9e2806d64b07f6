//! How many registers are live at each instruction.

use index_vec::IndexVec;

use super::{LiveSet, Liveness};
use crate::mir::{BlockId, Function, Instr, VReg};
use crate::target::RegClass;

/// The live registers at one point, by class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    counts: [u32; RegClass::ALL.len()],
    units: u32,
}

impl Pressure {
    /// How many registers of `class` are live.
    pub fn count(self, class: RegClass) -> u32 {
        self.counts[class as usize]
    }

    /// The same in 32-bit units, without predicates and SGPRs.
    pub fn units(self) -> u32 {
        self.units
    }

    /// The most of each class, wherever it is reached.
    pub(crate) fn each_highest(self, other: Self) -> Self {
        let counts = std::array::from_fn(|class| self.counts[class].max(other.counts[class]));
        Self { counts, units: self.units.max(other.units) }
    }

    /// The side of an instruction that needs more units. A class with a file of its own peaks on its own.
    fn higher(self, other: Self) -> Self {
        let mut higher = if other.units > self.units { other } else { self };
        for class in [RegClass::Pred].into_iter().chain(RegClass::FILES) {
            higher.counts[class as usize] = self.count(class).max(other.count(class));
        }
        higher
    }
}

/// A live set that keeps count.
struct Tally<'a, P> {
    live: LiveSet,
    now: Pressure,
    classes: &'a IndexVec<VReg, Option<RegClass>>,
    partner: P,
}

impl<P: Fn(VReg) -> Option<VReg>> Tally<'_, P> {
    /// Returns whether that changed the set.
    fn set(&mut self, register: VReg, is_live: bool) -> bool {
        let changed = if is_live { self.live.insert(register) } else { self.live.remove(register) };
        let shares_word = || (self.partner)(register).is_some_and(|other| self.live.contains(other));
        if let Some(class) = self.classes[register].filter(|_| changed && !shares_word()) {
            let change = if is_live { 1 } else { -1 };
            self.now.counts[class as usize] = self.now.counts[class as usize].wrapping_add_signed(change);
            self.now.units = self.now.units.wrapping_add_signed(change * class.units() as i32);
        }
        changed
    }

    /// Moves from after `instr` to before it, and returns what it needs.
    fn step_back(&mut self, instr: &Instr) -> Pressure {
        instr.defs().for_each(|register| _ = self.set(register, true));
        let after = self.now;
        instr.defs().for_each(|register| _ = self.set(register, false));
        if !instr.is_phi() {
            instr.uses().for_each(|register| _ = self.set(register, true));
        }
        let early: Vec<VReg> = early_results(instr, self.classes).filter(|&result| self.set(result, true)).collect();
        let before = self.now;
        early.into_iter().for_each(|register| _ = self.set(register, false));
        after.higher(before)
    }
}

/// Results that may not share a register with an input. That binds only where LLVM allocates the registers.
pub(super) fn early_results<'a>(
    instr: &'a Instr,
    classes: &'a IndexVec<VReg, Option<RegClass>>,
) -> impl Iterator<Item = VReg> + 'a {
    let early = instr.operands().filter(|operand| operand.is_early_clobber()).filter_map(|operand| operand.register());
    early.filter(|&register| classes[register].is_some_and(|class| RegClass::FILES.contains(&class)))
}

/// `partner` gives the other half of a 16-bit part's word.
pub(super) fn measure(
    function: &Function,
    liveness: &Liveness,
    classes: &IndexVec<VReg, Option<RegClass>>,
    partner: impl Fn(VReg) -> Option<VReg>,
) -> IndexVec<BlockId, Vec<Pressure>> {
    let mut tally = Tally { live: LiveSet::new(function), now: Pressure::default(), classes, partner };
    let mut measure_block = |id: BlockId| {
        liveness.live_out[id].iter().for_each(|&register| _ = tally.set(register, true));
        let instrs = function.block(id).instrs().iter();
        let mut pressures: Vec<Pressure> = instrs.rev().map(|instr| tally.step_back(instr)).collect();
        pressures.reverse();
        // Cheaper than clearing the whole set, which is as long as the function has registers.
        liveness.live_in[id].iter().for_each(|&register| _ = tally.set(register, false));
        pressures
    };
    function.blocks().map(|(id, _)| measure_block(id)).collect()
}
