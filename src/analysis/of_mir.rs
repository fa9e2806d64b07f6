//! The public way into an analysis, which speaks of a machine function's own registers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::function::Analysis;
use crate::code::{self, InstrId, VReg};
use crate::target::Target;
use crate::{Error, mir};

impl Analysis {
    /// Analyses a machine function.
    ///
    /// It fails if the function has a register class that `target` does not, or is far larger than any real one.
    pub fn new(function: &mir::Function, target: Target) -> Result<Self, Error> {
        let code = Arc::new(code::mir::decode(function, target)?);
        let mut analysis = Self::of(Arc::clone(&code))?;

        // The caller knows nothing of the parts that the decoder has split wide registers into.
        if let Some(parts) = &code.parts {
            for set in analysis.liveness.live_in.iter_mut().chain(&mut analysis.liveness.live_out) {
                let wholes: BTreeSet<VReg> = set.iter().filter_map(|&part| parts.virtual_register(part)).collect();
                *set = wholes.into_iter().collect();
            }
            analysis.classes = code::mir::classes(function, target)?;
        }
        Ok(analysis)
    }

    /// Returns the registers that are live just after an instruction of the analysed `function`, in order.
    ///
    /// It walks the rest of the block.
    pub fn live_after(&self, function: &mir::Function, at: InstrId) -> Vec<VReg> {
        let mut live: BTreeSet<VReg> = self.live_out(at.block).iter().copied().collect();
        for instr in function.block(at.block).instrs()[at.index + 1..].iter().rev() {
            for register in instr.defs() {
                live.remove(&register);
            }
            if !instr.is_phi() {
                live.extend(instr.uses());
            }
        }
        live.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::target::amdgpu;

    /// Returns the words that a block's `liveins:` line names. An entry may end in a mask of its live lanes.
    fn listed_words(block: &mir::Block) -> BTreeSet<String> {
        let mut words = BTreeSet::new();
        for entry in block.live_ins() {
            let Some((class, lanes)) = amdgpu::physical_lanes(entry) else { continue };
            let mask = entry.split_once(":0x").map_or(u64::MAX, |(_, mask)| u64::from_str_radix(mask, 16).unwrap());
            for (bit, lane) in lanes.enumerate() {
                if mask & (1 << bit) != 0 {
                    words.insert(amdgpu::register_name(class, lane / 2));
                }
            }
        }
        words
    }

    /// Just after allocation, llc lists what is live into each block, with lane masks, from its own intervals.
    #[test]
    fn physical_registers_are_live_where_llc_lists_them() {
        let mut compared = 0;
        for (gpu, case) in [("gfx908", "cf_if_else_loop"), ("gfx1100", "cf_if_else_loop"), ("gfx90a", "cf_single_if")] {
            let mut llc = Command::new("llc-22");
            llc.arg(format!("-mcpu={gpu}")).args(["-stop-after=virtregrewriter,2", "-o", "-"]);
            let text = llc.arg(format!("tests/cases/amdgpu/{case}.ll")).output().unwrap().stdout;
            let module = mir::Module::parse(str::from_utf8(&text).unwrap()).unwrap();
            let function = &module.functions()[0];
            let analysis = Analysis::of(Arc::new(code::mir::decode(function, Target::Amdgpu).unwrap())).unwrap();

            for (id, block) in function.blocks().skip(1) {
                let ours: BTreeSet<String> =
                    analysis.live_in(id).iter().map(|&part| analysis.code.register_name(part)).collect();
                assert_eq!(ours, listed_words(block), "{gpu} {id:?}");
                compared += ours.len();
            }
        }
        assert!(compared > 20);
    }
}
