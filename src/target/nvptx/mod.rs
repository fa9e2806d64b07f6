//! NVPTX: its GPUs, its register classes, and what each version of llc writes for it.

pub(crate) mod gpu;
pub(crate) mod occupancy;
pub(crate) mod rates;
#[cfg(test)]
pub(crate) mod tests;

use super::class::RegClass;

/// This is the last pass before the assembly printer, at every optimisation level.
pub(crate) const LAST_PASS: &str = "stack-frame-layout";

/// New instructions are written in the opcodes of this version of LLVM.
pub(crate) const BUILDER_LLVM: u32 = 22;

pub(crate) const FIRST_LLVM_TO_SKIP_UNUSED_REGISTERS: u32 = 22;

/// This supported version of LLVM names its classes `int32regs` and so on.
pub(crate) const OLD_CLASSES_LLVM: u32 = 19;

/// The widest load or store that LLVM reasons about has eight 32-bit lanes.
pub(crate) const WIDEST_ACCESS_BYTES: u64 = 32;

/// This is the newest version of PTX that llc 22 writes, numbered as in `+ptx87`.
pub(crate) const NEWEST_PTX: u32 = 90;

/// This lists every version of PTX from the first that knows sm_70, with the first llc that writes it.
#[rustfmt::skip]
pub(crate) const PTX_VERSIONS: [(u32, u32); 25] = [
    (60, 19), (61, 19), (62, 19), (63, 19), (64, 19), (65, 19), (70, 19), (71, 19), (72, 19), (73, 19), (74, 19),
    (75, 19), (76, 19), (77, 19), (78, 19), (80, 19), (81, 19), (82, 19), (83, 19), (84, 19), (85, 19), (86, 20),
    (87, 20), (88, 21), (NEWEST_PTX, 22),
];

pub(crate) fn ptx_version(feature: &str) -> Option<u32> {
    feature.strip_prefix("+ptx")?.parse().ok()
}

pub(crate) fn class_named(name: &str) -> Option<RegClass> {
    Some(match name {
        "b1" | "int1regs" => RegClass::Pred,
        "b16" | "int16regs" => RegClass::B16,
        "b32" | "int32regs" => RegClass::B32,
        "b64" | "int64regs" => RegClass::B64,
        "b128" | "int128regs" => RegClass::B128,
        "float32regs" => RegClass::F32,
        "float64regs" => RegClass::F64,
        _ => return None,
    })
}

/// Returns whether a class has the name that LLVM gave it before version 21.
pub(crate) fn is_old_class_name(name: &str) -> bool {
    name.ends_with("regs")
}

/// Returns what PTX puts before the number of a virtual register.
pub(crate) fn register_prefix(class: RegClass) -> &'static str {
    match class {
        RegClass::Pred => "%p",
        RegClass::B16 => "%rs",
        RegClass::B64 => "%rd",
        RegClass::B128 => "%rq",
        RegClass::F32 => "%f",
        RegClass::F64 => "%fd",
        _ => "%r",
    }
}
