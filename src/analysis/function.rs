//! All that is known of one function's control flow and registers.

use std::cmp::Reverse;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;

use super::liveness::Liveness;
use super::loops::Loops;
use super::pressure::{self, Pressure};
use crate::Error;
use crate::code::{BlockId, Code, InstrId, VReg};
use crate::target::RegClass;

/// The control flow, live sets and pressure of a function, as it was when this was made.
///
/// A register is live from a definition to each use that it reaches. A PHI's input is live on its edge alone, and
/// neither an `undef` operand nor a debug instruction keeps anything alive.
///
/// On AMDGPU, pressure counts the live 32-bit words, physical ones too once their file is allocated. The live sets
/// have each virtual register of which any lane is live.
#[derive(Clone, Debug)]
pub struct Analysis {
    pub(crate) code: Arc<Code>,
    pub(crate) loops: Loops,
    pub(crate) liveness: Liveness,
    /// These are the function's own classes, except that an ignored register has none.
    pub(super) classes: IndexVec<VReg, Option<RegClass>>,
    pressure: IndexVec<BlockId, Vec<Pressure>>,
}

impl Analysis {
    /// Analyses a decoded function. It fails on one that is far larger than any real one.
    pub(crate) fn of(code: Arc<Code>) -> Result<Self, Error> {
        let loops = Loops::new(&code)?;
        let liveness = Liveness::new(&code)?;
        let classes = code.classes.clone();
        let pressure = pressure::measure(&code, &liveness, &classes);
        Ok(Self { code, loops, liveness, classes, pressure })
    }

    /// Takes their class from the registers in `weightless`, so that they no longer add to the pressure.
    pub(crate) fn ignore(&mut self, weightless: &FixedBitSet) {
        for register in weightless.ones() {
            self.classes[VReg::new(register)] = None;
        }
        self.measure_again();
    }

    /// Moves on to a version of the function whose blocks have the same instructions in another order.
    pub(crate) fn follow_reordering(&mut self, code: Code) {
        self.code = Arc::new(code);
        self.measure_again();
    }

    /// Moves on to a version of the function that has the same blocks and registers, but other live sets.
    pub(crate) fn follow_edit(&mut self, code: Code, liveness: Liveness) {
        self.code = Arc::new(code);
        self.liveness = liveness;
        self.measure_again();
    }

    fn measure_again(&mut self) {
        self.pressure = pressure::measure(&self.code, &self.liveness, &self.classes);
    }

    /// Returns the blocks that `block` can branch or fall through to.
    pub fn successors(&self, block: BlockId) -> &[BlockId] {
        &self.code.cfg.successors[block]
    }

    /// Returns the blocks that can branch or fall through to `block`.
    pub fn predecessors(&self, block: BlockId) -> &[BlockId] {
        &self.code.cfg.predecessors[block]
    }

    /// Returns how many loops `block` is in, irreducible ones included.
    pub fn loop_depth(&self, block: BlockId) -> u32 {
        self.loops.depth(block)
    }

    /// Returns the registers that are live on entry to `block`, in order. Its own PHIs' results are not among them.
    pub fn live_in(&self, block: BlockId) -> &[VReg] {
        &self.liveness.live_in[block]
    }

    /// Returns the registers that are live at the end of `block`, in order.
    pub fn live_out(&self, block: BlockId) -> &[VReg] {
        &self.liveness.live_out[block]
    }

    /// Returns what an instruction needs: the registers live before it, or those live after it and its results, if more.
    pub fn pressure(&self, at: InstrId) -> Pressure {
        self.pressure[at.block][at.index]
    }

    /// Returns the first instruction at which the most 32-bit units are live, unless the function has no instructions.
    pub fn peak(&self) -> Option<InstrId> {
        let places = self
            .pressure
            .iter_enumerated()
            .flat_map(|(block, pressures)| (0..pressures.len()).map(move |index| InstrId { block, index }));
        places.min_by_key(|&at| Reverse(self.pressure(at).units()))
    }

    /// Returns the class of a register, if the function has that register.
    pub fn class(&self, register: VReg) -> Option<RegClass> {
        *self.classes.get(register)?
    }

    /// Returns the most of each class, and the most units, anywhere in the function.
    pub(crate) fn highest(&self) -> Pressure {
        self.pressure.iter().flatten().copied().fold(Pressure::default(), Pressure::each_highest)
    }
}
