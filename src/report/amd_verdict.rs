//! Words the spills of a kernel on an AMD GPU, and the limits that would end them.

use super::text::counted;
use crate::inspect::{AmdRestraint, FunctionFigures, Holder, Restraint};
use crate::target::{BlockSize, MOST_THREADS, NewLimits};

/// Returns the rest of a sentence whose subject is the kernel.
pub(super) fn spills_predicate(function: &FunctionFigures, restraint: &Restraint) -> String {
    let allocation = function.allocation().unwrap_or_default();
    let mut text = format!("spills {}", counted(allocation.vgpr_spills.unwrap_or(0), "VGPR"));
    if function.only_callees_spill() {
        text = format!("spills in its callees, with {} of scratch", counted(allocation.scratch.unwrap_or(0), "byte"));
    } else if allocation.scratch == Some(0) && allocation.agprs > Some(0) {
        text += " to AGPRs";
    }
    if let Restraint::Amd(restraint) = *restraint {
        text += &restraint_clause(function, restraint);
    }
    text
}

fn restraint_clause(function: &FunctionFigures, AmdRestraint { holder, cap }: AmdRestraint) -> String {
    let by_group = |size: &str, threads: u32| {
        let launch = largest_launch(function).filter(|&launched| launched < threads);
        let launch = launch.map(|launched| format!(", though it is launched with {launched}")).unwrap_or_default();
        format!(", since {size} of {threads} threads holds it to {cap} registers{launch}")
    };
    match holder {
        Holder::DefaultGroupSize => by_group("the default group size", MOST_THREADS),
        Holder::GroupSize(threads) => by_group("its group size", threads),
        Holder::WavesPerEu(waves) => {
            format!(", since its `amdgpu-waves-per-eu` of {waves} holds it to {cap} registers")
        }
        Holder::NumVgpr => format!(", since its `amdgpu-num-vgpr` holds it to {cap} registers"),
        Holder::Unrecorded(waves) => format!(
            ", and stays within the {cap} registers that {waves} waves allow; most likely `amdgpu-waves-per-eu` asks for \
             those, which machine code does not record"
        ),
        Holder::Hardware => format!(", and has all the {cap} VGPRs that a thread can have"),
        Holder::Nothing => {
            let registers = function.physical_registers().unwrap_or(0);
            format!(", though it has only {registers} of the {cap} registers that its group size allows")
        }
    }
}

fn largest_launch(function: &FunctionFigures) -> Option<u32> {
    function.kernel.as_ref()?.largest_launch.map(BlockSize::threads)
}

/// Words the move of spills to `bytes` of LDS, which hold so many `words` for each thread.
pub(super) fn lds_phrase(function: &FunctionFigures, bytes: u32, words: u32) -> String {
    let spilled = function.allocation().unwrap_or_default().most_spilled_words();
    let held = if words >= spilled { "them".to_owned() } else { format!("{words} of them") };
    let waves = counted(function.residency().map_or(0, |residency| residency.resident), "wave");
    let what = if function.is_from_binary() { "its IR" } else { "it" };
    format!(
        "Build {what} with regroom's `--no-spills`: each group can have {bytes} bytes of idle LDS at {waves} per SIMD, \
         which would hold {held}"
    )
}

/// Returns a sentence that starts with a verb, without its full stop.
pub(super) fn limits_phrase(function: &FunctionFigures, limits: NewLimits, cap: u32) -> String {
    let mut changes = Vec::new();
    if let Some(threads) = limits.threads {
        changes.push(format!(
            "bound its group to {threads} threads with `__launch_bounds__({threads})` or `amdgpu_flat_work_group_size`"
        ));
    }
    match limits.waves {
        Some(waves) if function.triton().is_some() => changes.push(format!("launch it with `waves_per_eu={waves}`")),
        Some(waves) => changes.push(format!(
            "ask for {} with `amdgpu_waves_per_eu({waves})` or the second argument of `__launch_bounds__`",
            counted(waves, "wave")
        )),
        None => {}
    }
    if limits.removes_num_vgpr {
        changes.push("remove `amdgpu_num_vgpr`".to_owned());
    }

    let most = function.bounds().maximum.map_or(MOST_THREADS, BlockSize::threads);
    let condition = match limits.threads {
        Some(threads) if largest_launch(function) > Some(threads) => ", and launch it with no more threads",
        Some(threads) if threads < most && function.bounds().required.is_none() => ", if no launch has a larger group",
        _ => "",
    };
    let mut text = format!("{}, which allows {cap} registers{condition}", changes.join(", and "));
    text[..1].make_ascii_uppercase();
    text
}
