//! Counts the registers that are live at each instruction.

use index_vec::IndexVec;

use super::liveness::{LiveSet, Liveness};
use crate::code::{BlockId, Code, Instr, VReg};
use crate::target::RegClass;

/// The live registers at one point, by class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    counts: [u32; RegClass::ALL.len()],
    units: u32,
}

impl Pressure {
    /// Returns how many registers of `class` are live.
    pub fn count(self, class: RegClass) -> u32 {
        self.counts[class as usize]
    }

    /// Returns how many 32-bit units are live. Predicates and SGPRs take none.
    pub fn units(self) -> u32 {
        self.units
    }

    /// Returns the most of each class, wherever it is reached.
    pub(crate) fn each_highest(self, other: Self) -> Self {
        let counts = std::array::from_fn(|class| self.counts[class].max(other.counts[class]));
        Self { counts, units: self.units.max(other.units) }
    }

    /// Returns the side of an instruction that needs more units. A class with a file of its own peaks on its own.
    fn higher(self, other: Self) -> Self {
        let mut higher = if other.units > self.units { other } else { self };
        for class in [RegClass::Pred].into_iter().chain(RegClass::FILES) {
            higher.counts[class as usize] = self.count(class).max(other.count(class));
        }
        higher
    }
}

/// A live set that keeps count.
struct Tally<'a> {
    code: &'a Code,
    classes: &'a IndexVec<VReg, Option<RegClass>>,
    live: LiveSet,
    now: Pressure,
}

impl Tally<'_> {
    /// Makes a register live, and returns whether it was dead before.
    fn insert(&mut self, register: VReg) -> bool {
        let is_new = self.live.insert(register);
        if is_new && let Some(class) = self.counted_class(register) {
            self.now.counts[class as usize] += 1;
            self.now.units += class.units();
        }
        is_new
    }

    fn remove(&mut self, register: VReg) {
        if self.live.remove(register)
            && let Some(class) = self.counted_class(register)
        {
            self.now.counts[class as usize] -= 1;
            self.now.units -= class.units();
        }
    }

    /// Half a word changes no count while its other half is live.
    fn counted_class(&self, register: VReg) -> Option<RegClass> {
        match self.code.other_half(register) {
            Some(other) if self.live.contains(other) => None,
            _ => self.classes[register],
        }
    }

    /// Moves from after `instr` to before it, and returns what it needs.
    fn step_back(&mut self, instr: &Instr) -> Pressure {
        // A result takes a register even if nothing reads it.
        for &result in &instr.defs {
            self.insert(result);
        }
        let after = self.now;

        for &result in &instr.defs {
            self.remove(result);
        }
        if !instr.is_phi() {
            for &input in &instr.uses {
                self.insert(input);
            }
        }

        // An early-clobber result may not share a register with an input, so it counts beside them.
        let mut early = Vec::new();
        for &result in &instr.details().early_clobbers {
            if self.insert(result) {
                early.push(result);
            }
        }
        let before = self.now;
        for result in early {
            self.remove(result);
        }
        after.higher(before)
    }
}

/// Returns the pressure at each instruction. A register without a class adds nothing to it.
pub(super) fn measure(
    code: &Code,
    liveness: &Liveness,
    classes: &IndexVec<VReg, Option<RegClass>>,
) -> IndexVec<BlockId, Vec<Pressure>> {
    let mut tally = Tally { code, classes, live: LiveSet::new(code), now: Pressure::default() };
    let mut by_block = IndexVec::with_capacity(code.blocks.len());
    for (id, block) in code.blocks.iter_enumerated() {
        for &register in &liveness.live_out[id] {
            tally.insert(register);
        }
        let mut pressures = vec![Pressure::default(); block.instrs.len()];
        for (index, instr) in block.instrs.iter().enumerate().rev() {
            pressures[index] = tally.step_back(instr);
        }
        by_block.push(pressures);

        // This is cheaper than clearing the whole set, which is as long as the function has registers.
        for &register in &liveness.live_in[id] {
            tally.remove(register);
        }
    }
    by_block
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::analysis::Analysis;
    use crate::code::{self, Code, InstrId, VReg};
    use crate::mir::Module;
    use crate::target::Target;

    #[test]
    fn a_guarded_write_keeps_the_old_value_alive() {
        let body =
            "  bb.0:\n    %0:b32 = SOURCE\n    %1:b1 = SOURCE\n    %0:b32 = MOV_B32_i 1\n    SINK %0\n    Return\n";
        let module = Module::parse(&format!("---\nname: kernel\nbody: |\n{body}")).unwrap();
        let plain = code::mir::decode(&module.functions()[0], Target::Nvptx).unwrap();
        let mut guarded = plain.clone();
        guarded.blocks[Code::ENTRY].instrs[2].guarded_by(VReg::new(1));
        assert_eq!(guarded.blocks[Code::ENTRY].instrs[2].remat_cost(true), None);

        let between_the_writes = InstrId { block: Code::ENTRY, index: 1 };
        let units = |code: Code| Analysis::of(Arc::new(code)).unwrap().pressure(between_the_writes).units();
        assert_eq!(units(plain), 0);
        assert_eq!(units(guarded), 1);
    }
}
