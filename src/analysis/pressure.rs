//! How many registers are live at each instruction.

use index_vec::IndexVec;

use super::{LiveSet, Liveness};
use crate::mir::{BlockId, Function, VReg};
use crate::target::RegClass;

/// The live registers at one point, by class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure([u32; RegClass::ALL.len()]);

impl Pressure {
    /// How many registers of `class` are live.
    pub fn count(self, class: RegClass) -> u32 {
        self.0[class as usize]
    }

    /// The same in 32-bit units, without predicates.
    pub fn units(self) -> u32 {
        RegClass::ALL.iter().map(|&class| self.count(class) * class.units()).sum()
    }

    /// The side of an instruction that needs more units. Predicates are another file, so they peak on their own.
    fn higher(self, other: Self) -> Self {
        let mut higher = if other.units() > self.units() { other } else { self };
        higher.0[RegClass::Pred as usize] = self.count(RegClass::Pred).max(other.count(RegClass::Pred));
        higher
    }
}

pub(super) fn measure(
    function: &Function,
    liveness: &Liveness,
    classes: &IndexVec<VReg, Option<RegClass>>,
) -> IndexVec<BlockId, Vec<Pressure>> {
    let count = |now: &mut Pressure, register: VReg, change: i32| {
        if let Some(class) = classes[register] {
            now.0[class as usize] = now.0[class as usize].wrapping_add_signed(change);
        }
    };
    let mut live = LiveSet::new(function);
    let mut measure_block = |id: BlockId| {
        let mut now = Pressure::default();
        let add = |live: &mut LiveSet, now: &mut Pressure, register| count(now, register, live.insert(register).into());
        liveness.live_out[id].iter().for_each(|&register| add(&mut live, &mut now, register));

        let instrs = function.block(id).instrs();
        let mut pressures = vec![Pressure::default(); instrs.len()];
        for (instr, pressure) in instrs.iter().zip(&mut pressures).rev() {
            instr.defs().for_each(|register| add(&mut live, &mut now, register));
            let after = now;
            instr.defs().for_each(|register| count(&mut now, register, -i32::from(live.remove(register))));
            if !instr.is_phi() {
                instr.uses().for_each(|register| add(&mut live, &mut now, register));
            }
            *pressure = after.higher(now);
        }
        // Cheaper than clearing the whole set, which is as long as the function has registers.
        for &register in &liveness.live_in[id] {
            live.remove(register);
        }
        pressures
    };
    function.blocks().map(|(id, _)| measure_block(id)).collect()
}
