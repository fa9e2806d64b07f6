//! What the cost model reads from a kernel's code: how its threads address global memory.
//!
//! All else comes from the machine code. The model itself is in `search/model.rs`.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::dependence::Dependence;
use super::steps::frequency;
use crate::Error;
use crate::analysis::Analysis;
use crate::code::{Code, Instr, Op, Parameter, Special, VReg, Work};

/// Below this the gain is within the model's error.
pub(crate) const WORTHWHILE_GAIN: f64 = 1.03;

/// How the threads of a warp address global memory, as shares of the bytes that they load. The rest is coalesced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Addressing {
    /// All the threads have the same address.
    pub uniform: f64,
    /// Each thread has loaded its address, or something that the address depends on.
    pub gathered: f64,
}

impl Addressing {
    /// Callees come first and the kernel last.
    pub fn of(functions: &[Arc<Code>]) -> Result<Self, Error> {
        let mut callees = FxHashMap::default();
        let mut words = [0.0; 3];
        for (position, code) in functions.iter().enumerate() {
            words = loaded_words(&Analysis::of(Arc::clone(code))?, position + 1 == functions.len(), &callees);
            callees.insert(code.name.as_str(), words);
        }
        let all = words.iter().sum::<f64>().max(1.0);
        Ok(Self { uniform: words[0] / all, gathered: words[2] / all })
    }
}

/// Returns the words of a function's uniform, coalesced and gathered loads, weighted by loop depth.
fn loaded_words(analysis: &Analysis, is_kernel: bool, callees: &FxHashMap<&str, [f64; 3]>) -> [f64; 3] {
    let code = &*analysis.code;
    // A guard does not move an address, and a guarded load also reads its own results.
    let inputs = |instr: &Instr| -> Vec<VReg> {
        let is_input = |input: &VReg| instr.guard.is_none_or(|guard| *input != guard && !instr.defs.contains(input));
        instr.uses.iter().copied().filter(is_input).collect()
    };
    let mut flow = Dependence::default();
    let mut positions = Vec::new();
    for instr in code.instrs() {
        flow.connect(&inputs(instr), &instr.defs);
        let is_argument = !is_kernel && matches!(instr.parameter, Some(Parameter::Loaded(_)));
        if is_argument || matches!(instr.op, Op::ReadSpecial(Special::ThreadIndex(_) | Special::Lane)) {
            positions.extend(&instr.defs);
        }
    }
    let varying = flow.spread(positions);
    let varies = |instr: &Instr| inputs(instr).iter().any(|input| varying.contains(input.index()));
    let own_loads = code.instrs().filter(|instr| instr.work != Work::Arithmetic && varies(instr));
    let loaded = flow.spread(own_loads.flat_map(|instr| instr.defs.iter().copied()).collect());

    let mut total = [0.0; 3];
    for &block in &code.cfg.order {
        let times = frequency(analysis, block) as f64;
        for instr in &code.blocks[block].instrs {
            // ptxas turns many of the accesses to the frame into registers.
            if let Work::Memory { words, loads: true } = instr.work
                && !instr.memory().may_reach_frame
            {
                let is_gather = inputs(instr).iter().any(|input| loaded.contains(input.index()));
                total[if is_gather { 2 } else { usize::from(varies(instr)) }] += times * f64::from(words);
            } else if let Some(callee) = instr.callee().and_then(|callee| callees.get(callee)) {
                total = [0, 1, 2].map(|kind| total[kind] + times * callee[kind]);
            }
        }
    }
    total
}
