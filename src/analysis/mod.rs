//! Control flow, liveness and register pressure of one machine function.

mod calls;
mod cfg;
mod counts;
mod depth;
mod liveness;
mod loops;
mod parts;
mod pressure;
mod ranges;

use std::borrow::Cow;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;

pub(crate) use calls::CallGraph;
pub(crate) use cfg::Cfg;
pub(crate) use counts::{Counts, assembly_names};
pub(crate) use depth::{CallSites, Depth, depths};
pub(crate) use liveness::{LiveSet, Liveness};
pub(crate) use loops::{Loops, TRIPS};
pub use pressure::Pressure;

use self::parts::{Part, Split, Whole};
use crate::Error;
use crate::mir::{BlockId, Function, InstrId, VReg};
use crate::target::{RegClass, Target};

/// The control flow, live sets and pressure of a function, as it was when this was made.
///
/// A register is live from a definition to each use that it reaches. A PHI's input is live on its edge alone, and
/// neither an `undef` operand nor a debug instruction keeps anything alive.
///
/// On AMDGPU, pressure counts the live 32-bit words, physical ones too once their file is allocated. The live sets
/// have each virtual register of which any lane is live.
#[derive(Clone, Debug)]
pub struct Analysis {
    pub(crate) cfg: Cfg,
    pub(crate) loops: Loops,
    pub(crate) liveness: Liveness,
    classes: IndexVec<VReg, Option<RegClass>>,
    pressure: IndexVec<BlockId, Vec<Pressure>>,
    /// What each register is a part of, if the function was split.
    parts: IndexVec<VReg, Part>,
}

impl Analysis {
    /// Fails if the function has a register class that `target` does not, or is far larger than any real one.
    pub fn new(function: &Function, target: Target) -> Result<Self, Error> {
        let mut analysis = Self::by_parts(function, target)?.1;
        if target.has_subregisters() {
            let parts = std::mem::take(&mut analysis.parts);
            let whole = |part: &VReg| if let Whole::Virtual(whole) = parts[*part].whole { Some(whole) } else { None };
            for set in analysis.liveness.live_in.iter_mut().chain(&mut analysis.liveness.live_out) {
                *set = set.iter().filter_map(whole).collect::<std::collections::BTreeSet<_>>().into_iter().collect();
            }
            analysis.classes = classes(function, target)?;
        }
        Ok(analysis)
    }

    /// The function with no register wider than what lives and dies as one, and the analysis of that.
    pub(crate) fn by_parts(function: &Function, target: Target) -> Result<(Cow<'_, Function>, Self), Error> {
        if !target.has_subregisters() {
            return Ok((
                Cow::Borrowed(function),
                Self::of(function, Cfg::new(function, target), classes(function, target)?, None)?,
            ));
        }
        classes(function, target)?;
        let cfg = Cfg::new(function, target);
        let split = Split::new(function, &cfg, target)?;
        let analysis = Self::of(&split.function, cfg, classes(&split.function, target)?, Some(&split))?;
        Ok((Cow::Owned(split.function), Self { parts: split.parts, ..analysis }))
    }

    /// The registers in `weightless` lose their class, and no longer add to the pressure.
    pub(crate) fn ignoring(mut self, function: &Function, weightless: &FixedBitSet) -> Self {
        weightless.ones().for_each(|register| self.classes[VReg::new(register)] = None);
        self.after_reordering(function)
    }

    /// For the same function with instructions moved within their blocks, which leaves the live sets as they are.
    pub(crate) fn after_reordering(self, function: &Function) -> Self {
        Self { pressure: pressure::measure(function, &self.liveness, &self.classes, |_| None), ..self }
    }

    /// For a function with the same blocks and registers, whose live sets are `liveness`.
    pub(crate) fn after_editing(self, function: &Function, liveness: Liveness) -> Self {
        Self { liveness, ..self }.after_reordering(function)
    }

    fn of(
        function: &Function,
        cfg: Cfg,
        classes: IndexVec<VReg, Option<RegClass>>,
        split: Option<&Split>,
    ) -> Result<Self, Error> {
        let too_deep = || beyond_limit(function, format!("its loops nest more than {} deep", loops::DEEPEST_NEST));
        let loops = Loops::new(&cfg).ok_or_else(too_deep)?;
        let liveness =
            Liveness::new(function, &cfg, |block, part| split.is_none_or(|split| split.may_hold_value(block, part)))?;
        let pressure = pressure::measure(function, &liveness, &classes, |part| split?.parts[part].partner);
        Ok(Self { cfg, loops, liveness, classes, pressure, parts: IndexVec::new() })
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

    /// The most of each class, and the most units, anywhere in the function.
    pub(crate) fn highest(&self) -> Pressure {
        self.pressure.iter().flatten().copied().fold(Pressure::default(), Pressure::each_highest)
    }

    /// The register itself, or for half a word the first half.
    pub(crate) fn word_of(&self, register: VReg) -> VReg {
        self.parts.get(register).and_then(|part| part.partner).map_or(register, |partner| partner.min(register))
    }

    /// As the MIR spells it.
    pub(crate) fn name(&self, register: VReg) -> String {
        self.parts.get(register).map_or_else(|| register.to_string(), Part::name)
    }

    pub(crate) fn pressures(&self) -> impl Iterator<Item = (InstrId, Pressure)> + '_ {
        self.pressure.iter_enumerated().flat_map(|(block, pressures)| {
            pressures.iter().enumerate().map(move |(index, &pressure)| (InstrId { block, index }, pressure))
        })
    }
}

fn beyond_limit(function: &Function, limit: String) -> Error {
    Error::input(format!("`{}` is beyond the limit: {limit}", function.name()))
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
