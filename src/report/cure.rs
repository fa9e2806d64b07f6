//! Words one cure of a verdict, with what came of trying it.

use super::amd_verdict::{lds_phrase, limits_phrase};
use super::machine::values_phrase;
use super::names::full_name;
use super::text::counted;
use crate::inspect::{Action, Cure, FunctionFigures, Tried};
use crate::search::Goal;
use crate::target::BlockSize;

/// Returns one or two sentences, of which the first starts with a verb.
pub(super) fn cure_sentence(kernel: &FunctionFigures, cure: &Cure) -> String {
    let change = change_phrase(kernel, &cure.action);
    let price = blocks_phrase(kernel, cure);
    match cure.tried {
        Some(Tried::Llc { vgpr_spills, scratch, .. }) if matches!(cure.action, Action::SpillsToLds { .. }) => {
            let spills = if vgpr_spills == 0 { "no spill".to_owned() } else { counted(vgpr_spills, "spilled word") };
            format!("{change}. Tried: that leaves {spills} and {} of scratch{price}.", counted(scratch, "byte"))
        }
        None if matches!(cure.action, Action::SpillsToLds { .. }) => format!("{change}. This was not tried."),
        Some(Tried::Llc { registers, vgpr_spills, scratch }) => {
            let spills = match vgpr_spills {
                0 if scratch > 0 => format!("no spill of its own, with {} of scratch", counted(scratch, "byte")),
                0 => "no spill".to_owned(),
                _ => counted(vgpr_spills, "spilled VGPR"),
            };
            format!("{change}. Tried: llc gives {registers} registers and {spills}{price}.")
        }
        Some(Tried::Ptxas(tried)) => {
            let spills = match tried.spill_bytes() {
                0 if kernel.spill_bytes() == Some(0) && kernel.stack_bytes() > Some(tried.stack_frame) => {
                    format!("{} bytes of stack", tried.stack_frame)
                }
                0 => "no spill".to_owned(),
                bytes => format!("{bytes} bytes of spills"),
            };
            format!("{change}. Tried: ptxas gives {} registers and {spills}{price}.", tried.registers)
        }
        None if matches!(cure.action, Action::Limits { .. }) => {
            let estimate =
                if kernel.faults().is_empty() { format!(" That should help{price}.") } else { String::new() };
            format!("{change}.{estimate} This was not tried.")
        }
        None if cure.action.can_be_tried() => format!("{change}{price}. This was not tried."),
        None => format!("{change}."),
    }
}

fn blocks_phrase(kernel: &FunctionFigures, cure: &Cure) -> String {
    let Some(after) = cure.blocks else { return String::new() };
    let (noun, place) = if kernel.allocation().is_some() { ("wave", "SIMD") } else { ("block", "SM") };
    let amount = |count: u32| format!("{} per {place}", counted(count, noun));
    match kernel.residency().map(|residency| residency.resident) {
        Some(before) if after < before => {
            format!(", at the price of {} ({after} in place of {before})", amount(before - after))
        }
        Some(before) if after == before => format!(", and it keeps its {}", amount(before)),
        _ => format!(", for {}", amount(after)),
    }
}

fn change_phrase(function: &FunctionFigures, action: &Action) -> String {
    let bounds = function.bounds();
    let is_tritons = function.triton().is_some();
    match *action {
        Action::Bounds { threads, blocks, cap } => {
            let rules_out_launches = bounds.maximum.map(BlockSize::threads).is_none_or(|most| threads < most);
            let condition = if rules_out_launches { ", if no launch has a larger block" } else { "" };
            format!("Write `__launch_bounds__({threads}, {blocks})`, which is a cap of {cap} registers{condition}")
        }
        Action::Limits { limits, cap } => limits_phrase(function, limits, cap),
        Action::SpillsToLds { bytes, words } => lds_phrase(function, bytes, words),
        Action::Cap(cap) if is_tritons => format!("Launch it with `maxnreg={cap}`"),
        Action::Cap(cap) if bounds.required.is_some() => {
            format!("Give it a cap of {cap} registers, with `__maxnreg__({cap})` or Triton's `maxnreg={cap}`")
        }
        Action::Cap(cap) => format!("Give it a cap of {cap} registers, with `__maxnreg__({cap})`"),
        Action::Split(ref counts) => {
            let new: Vec<String> = counts.iter().map(|count| count.new.to_string()).collect();
            let old: Vec<String> = counts.iter().map(|count| count.old.to_string()).collect();
            format!("Give `setmaxnreg` {} in place of {}", new.join(" and "), old.join(" and "))
        }
        Action::RemovePragma => "Remove the pragma `enable_smem_spilling`".to_owned(),
        Action::CalleeCap { ref callee, cap } => {
            format!("Compile the file that defines {} with `-maxrregcount={cap}`", full_name(callee))
        }
        Action::Block(threads) if bounds.required.map(BlockSize::threads) == Some(threads) => {
            format!("Launch it with {threads} threads")
        }
        Action::Block(threads) if bounds.fewest_threads == Some(threads) => {
            format!("Launch it with at least {threads} threads")
        }
        Action::Block(threads) => format!("Launch it with a block of at most {threads} threads"),
        Action::StateBlock => "Give `--block`, or give it `__launch_bounds__`".to_owned(),
        Action::LessShared(bytes) if is_tritons => {
            format!("Use smaller blocks or a lower `num_stages`, so that it takes at most {bytes} bytes")
        }
        Action::LessShared(bytes) => {
            format!("Use smaller tiles, so that its shared memory takes at most {bytes} bytes")
        }
        Action::DynamicShared => "Make the arrays dynamic shared memory, and have the host opt in with \
                                  `cudaFuncAttributeMaxDynamicSharedMemorySize`"
            .to_owned(),
        Action::Overlay => "Build it with regroom's `--overlay`, so that its arrays share their bytes".to_owned(),
        Action::NarrowerInstruction => {
            format!("Use a narrower `{}`, since nothing else lowers the floor", function.claims().floor_instruction())
        }
        Action::Goal(Goal::NoSpills) if !function.faults().is_empty() => {
            "Build it with regroom's `--no-spills`, which takes the pragma out and does its work".to_owned()
        }
        Action::Goal(Goal::NoSpills) => "Build it with regroom's `--no-spills`".to_owned(),
        Action::Goal(Goal::MaxRegisters(cap)) => format!("Build it with regroom's `--max-regs {cap}`"),
        Action::Goal(_) => "Build it with regroom's `--auto`, which makes a change only if that should pay".to_owned(),
        Action::Tune => "Leave it, since the step is not expected to pay; `regroom tune` can measure it".to_owned(),
        Action::FewerValues => {
            match function.machine.as_ref().and_then(|view| view.spilled_values().into_iter().next()) {
                Some(most) => format!("Hold fewer {}, or hold them for less long", values_phrase(&most)),
                None => "Hold fewer values at once".to_owned(),
            }
        }
        Action::ConstantIndices => {
            "Index the array with constants alone, as an unrolled loop does, or keep it in shared memory".to_owned()
        }
        Action::GridConstant => "Declare the parameter `const __grid_constant__`, if nothing writes it".to_owned(),
        Action::Inline => "Mark the callee `__forceinline__`, unless it recurses".to_owned(),
        Action::RemovePrintf => "Leave printf out of release builds".to_owned(),
        Action::FastTrigonometry => "Leave it, or use `sinpi` and `cospi`, which have no slow path".to_owned(),
    }
}
