//! The reasons why the page lacks a part of a function.

use serde::Serialize;

use crate::explain::SpillsKnown;
use crate::inspect::{Analyzed, FunctionFigures};
use crate::target::Target;
use crate::toolchain::{INSTALL_OBJDUMP, INSTALL_TOOLS};

#[derive(Default, Serialize)]
pub(super) struct Gaps {
    reasons: Vec<String>,
    /// A page of this function alone would show more.
    is_partial: bool,
}

impl Gaps {
    /// `lacks_room` says that the function has been explained, and that the page cannot hold all of that.
    pub fn of(analyzed: &Analyzed, function: &FunctionFigures, lacks_room: bool) -> Self {
        let mut gaps = Self::default();
        gaps.add_spills(analyzed, function);

        if analyzed.target == Target::Amdgpu && function.is_from_binary() {
            gaps.say("AMD's machine code has no live registers on this page; its IR has them.");
            return gaps;
        }

        let has_machine_code = function.module.cubin.is_some() && function.ptxas().is_some();
        let view = function.machine.as_ref().filter(|view| !view.is_brief);
        if view.is_some_and(|view| view.registers.is_none()) {
            gaps.reasons.push(match analyzed.lacks_disassembler {
                true => format!("The live registers need nvdisasm: {INSTALL_TOOLS}."),
                false => "It has no live registers, since nvdisasm could not read its code.".to_owned(),
            });
        } else if !has_machine_code && analyzed.target == Target::Nvptx && function.is_kernel() {
            gaps.say("It has no machine code to show, since ptxas has not assembled it.");
        }

        let is_passed_over = view.is_none() && function.detail().is_none();
        if function.shipped().is_some() && function.source.is_none() {
            gaps.say("The binary lacks the PTX that this code was assembled from, so it has no virtual registers.");
        } else if function.virtual_figures.is_none() && !is_passed_over {
            gaps.say("It has no virtual registers, since its PTX could not be read.");
        }
        if is_passed_over && !analyzed.is_selection {
            let first = if analyzed.coverage.is_some() { "hottest" } else { "worst" };
            gaps.reasons.push(format!("Only the {first} functions have their live registers on this page."));
            gaps.is_partial = true;
        } else if lacks_room {
            gaps.say("This page has no room for all of its code.");
            gaps.is_partial = true;
        }
        gaps
    }

    fn add_spills(&mut self, analyzed: &Analyzed, function: &FunctionFigures) {
        match (function.spill_bytes(), &function.machine) {
            (None, _) if function.shipped().is_some() => {
                self.say("Its spills cannot be told from local arrays: ptxas marks them only since CUDA 12.6.");
            }
            (None | Some(0), _) => {}
            (Some(_), None) if analyzed.target == Target::Amdgpu && !function.is_from_binary() => {
                self.say("Its spills have places in the assembly or the code object, and not in the IR.");
            }
            (Some(_), Some(view)) if view.spills_known == SpillsKnown::No && analyzed.lacks_disassembler => {
                self.say(&format!("The places of its spills need llvm-objdump: {INSTALL_OBJDUMP}."));
            }
            (Some(_), Some(view)) if analyzed.target == Target::Amdgpu && view.spills.is_empty() => {
                self.say("None of its spills was found among its accesses to scratch.");
            }
            (Some(_), None) => self.say("The places of its spills were not looked for."),
            (Some(_), Some(view)) if view.spills.is_empty() => {
                self.say("Its spills have no places, since ptxas has not marked them in the machine code.");
            }
            (Some(_), Some(view)) => {
                if view.spills_known == SpillsKnown::ByAddress {
                    self.say(
                        "Its spills are not marked. They are told by their addresses, and may take in parts of arrays.",
                    );
                }
                if view.entry.is_none() && view.spills.iter().all(|site| site.location.is_none()) {
                    self.say(
                        "Its spills have no source lines: it was built without `-lineinfo` or `-gline-tables-only`.",
                    );
                }
            }
        }
    }

    fn say(&mut self, reason: &str) {
        self.reasons.push(reason.to_owned());
    }
}
