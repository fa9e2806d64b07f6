//! Control flow, liveness and register pressure of one machine function.

mod calls;
mod cfg;
mod counts;
mod liveness;
mod loops;
mod pressure;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;

pub(crate) use calls::CallGraph;
pub(crate) use cfg::Cfg;
pub(crate) use counts::Counts;
pub(crate) use liveness::{LiveSet, Liveness};
pub(crate) use loops::Loops;
pub use pressure::Pressure;

use crate::Error;
use crate::mir::{BlockId, Function, InstrId, VReg};
use crate::target::{RegClass, Target};

/// The control flow, live sets and pressure of a function, as it was when this was made.
///
/// A register is live from a definition to each use that it reaches. A PHI's input is live on its edge alone, and
/// neither an `undef` operand nor a debug instruction keeps anything alive.
#[derive(Clone, Debug)]
pub struct Analysis {
    pub(crate) cfg: Cfg,
    pub(crate) loops: Loops,
    pub(crate) liveness: Liveness,
    classes: IndexVec<VReg, Option<RegClass>>,
    pressure: IndexVec<BlockId, Vec<Pressure>>,
}

impl Analysis {
    /// Fails if the function has a register class that `target` does not.
    pub fn new(function: &Function, target: Target) -> Result<Self, Error> {
        Self::ignoring(function, target, &FixedBitSet::new())
    }

    /// The registers in `weightless` get no class, and add nothing to the pressure.
    pub(crate) fn ignoring(function: &Function, target: Target, weightless: &FixedBitSet) -> Result<Self, Error> {
        let mut classes = classes(function, target)?;
        weightless.ones().for_each(|register| classes[VReg::new(register)] = None);
        let cfg = Cfg::new(function, target);
        let liveness = Liveness::new(function, &cfg);
        let pressure = pressure::measure(function, &liveness, &classes);
        Ok(Self { loops: Loops::new(&cfg), cfg, liveness, classes, pressure })
    }

    /// The blocks that `block` can branch or fall through to.
    pub fn successors(&self, block: BlockId) -> &[BlockId] {
        &self.cfg.successors[block]
    }

    /// The blocks that can branch or fall through to `block`.
    pub fn predecessors(&self, block: BlockId) -> &[BlockId] {
        &self.cfg.predecessors[block]
    }

    /// How many loops `block` is in, irreducible ones included.
    pub fn loop_depth(&self, block: BlockId) -> u32 {
        self.loops.depth(block)
    }

    /// The registers live on entry to `block`, in order. Its own PHIs' results are not among them.
    pub fn live_in(&self, block: BlockId) -> &[VReg] {
        &self.liveness.live_in[block]
    }

    /// The registers live at the end of `block`, in order.
    pub fn live_out(&self, block: BlockId) -> &[VReg] {
        &self.liveness.live_out[block]
    }

    /// The registers live just after an instruction of the analysed `function`, in order. It walks the block.
    pub fn live_after(&self, function: &Function, at: InstrId) -> Vec<VReg> {
        let mut live = LiveSet::new(function);
        live.reset(self.live_out(at.block));
        function.block(at.block).instrs()[at.index + 1..].iter().rev().for_each(|instr| live.step_back(instr));
        live.iter().collect()
    }

    /// What an instruction needs: the registers live before it, or those live after it and its results, if more.
    pub fn pressure(&self, at: InstrId) -> Pressure {
        self.pressure[at.block][at.index]
    }

    /// The first instruction at which the most 32-bit units are live; `None` in a function without instructions.
    pub fn peak(&self) -> Option<InstrId> {
        self.pressures().min_by_key(|(_, pressure)| std::cmp::Reverse(pressure.units())).map(|(at, _)| at)
    }

    /// The class of a register, if the function has that register.
    pub fn class(&self, register: VReg) -> Option<RegClass> {
        *self.classes.get(register)?
    }

    pub(crate) fn pressures(&self) -> impl Iterator<Item = (InstrId, Pressure)> + '_ {
        self.pressure.iter_enumerated().flat_map(|(block, pressures)| {
            pressures.iter().enumerate().map(move |(index, &pressure)| (InstrId { block, index }, pressure))
        })
    }
}

fn classes(function: &Function, target: Target) -> Result<IndexVec<VReg, Option<RegClass>>, Error> {
    let (names, indices) = (&function.class_names, &function.classes);
    let class = |name: &str| {
        let unknown = || Error::input(format!("`{}` has the unknown register class `{name}`", function.name()));
        target.class_named(name).ok_or_else(unknown)
    };
    let known = names.iter().map(|name| class(name)).collect::<Result<Vec<_>, _>>()?;
    Ok(indices.iter().map(|index| index.map(|index| known[usize::from(index)])).collect())
}
