//! Which 16-bit lanes of which register an operand names.

use std::ops::Range;

use crate::target::class::RegClass;

/// A range of lanes. They are counted in halves of a 32-bit register, as LLVM's lane masks are.
pub(crate) type Lanes = Range<u32>;

/// `vcc` can be allocated like any pair of SGPRs, and has this number in the encoding.
const VCC: u32 = 106;
/// No register file is this large, so a higher number in the input is not a register.
const MOST_REGISTERS: u32 = 1024;

/// Returns the register file of the class that MIR calls `name`.
///
/// A class that may be either a VGPR or an AGPR counts as the first, as it does for LLVM's scheduler.
pub(crate) fn class_named(name: &str) -> Option<RegClass> {
    Some(match name.split('_').next()? {
        "vgpr" | "vreg" | "av" | "vs" | "vregorlds" => RegClass::Vgpr,
        "agpr" | "areg" => RegClass::Agpr,
        "sgpr" | "sreg" | "ttmp" | "ccr" | "gfx" | "pseudo" | "m0" => RegClass::Sgpr,
        _ => return None,
    })
}

/// Returns the lanes of a virtual register such as `%7.sub2_sub3:vreg_128`, whose class is `class`.
pub(crate) fn lanes(operand: &str, class: &str) -> Option<Lanes> {
    // The number in the name of a class is its width.
    let bits = class.split('_').find_map(|word| word.parse::<u32>().ok()).unwrap_or(32);
    let whole = 0..bits.div_ceil(32).min(MOST_REGISTERS) * 2;

    let register = operand.split([':', '(']).next()?;
    let Some((_, subregister)) = register.split_once('.') else { return Some(whole) };
    let part = parse_lanes(subregister, "sub")?;
    (part.end <= whole.end).then_some(part)
}

/// Returns the file and the lanes of a physical register such as `$sgpr4_sgpr5`.
///
/// The result is `None` for `$exec` and the like, which are never allocated.
pub(crate) fn physical_lanes(operand: &str) -> Option<(RegClass, Lanes)> {
    let name = operand.strip_prefix('$')?.split([':', '(']).next()?;
    match name {
        "vcc" => Some((RegClass::Sgpr, 2 * VCC..2 * VCC + 4)),
        "vcc_lo" => Some((RegClass::Sgpr, 2 * VCC..2 * VCC + 2)),
        "vcc_hi" => Some((RegClass::Sgpr, 2 * VCC + 2..2 * VCC + 4)),
        _ => RegClass::FILES.into_iter().find_map(|class| Some((class, parse_lanes(name, class.name())?))),
    }
}

/// Returns the name that MIR gives a physical register of 32 bits.
pub(crate) fn register_name(class: RegClass, number: u32) -> String {
    match (class, number.checked_sub(VCC)) {
        (RegClass::Sgpr, Some(0)) => "$vcc_lo".into(),
        (RegClass::Sgpr, Some(1)) => "$vcc_hi".into(),
        _ => format!("${}{number}", class.name()),
    }
}

/// Parses a name such as `sub2_sub3`, `sub2_hi16` or `hi16`, where `prefix` is `sub`.
fn parse_lanes(name: &str, prefix: &str) -> Option<Lanes> {
    let mut lanes: Option<Lanes> = None;
    for word in name.split('_') {
        let start = lanes.map(|lanes| lanes.start);
        let low_half = start.unwrap_or(0);
        lanes = Some(match word {
            "lo16" => low_half..low_half + 1,
            "hi16" => low_half + 1..low_half + 2,
            _ => {
                let number: u32 = word.strip_prefix(prefix)?.parse().ok()?;
                if number >= MOST_REGISTERS {
                    return None;
                }
                start.unwrap_or(2 * number)..2 * number + 2
            }
        });
    }
    lanes.filter(|lanes| !lanes.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_of_operands() {
        assert_eq!(lanes("%7:areg_512_align2(tied-def 0)", "areg_512_align2"), Some(0..32));
        assert_eq!(lanes("%7.sub2_sub3(p4)", "sgpr_128"), Some(4..8));
        assert_eq!(lanes("%7.sub1_hi16", "vreg_64"), Some(3..4));
        assert_eq!(lanes("%7.lo16", "vgpr_32"), Some(0..1));
        assert_eq!(lanes("%7.sub2", "vreg_64"), None);
        assert_eq!(physical_lanes("$agpr4_agpr5_agpr6"), Some((RegClass::Agpr, 8..14)));
        assert_eq!(physical_lanes("$vgpr1_hi16"), Some((RegClass::Vgpr, 3..4)));
        assert_eq!(physical_lanes("$exec_lo"), None);
        assert_eq!(physical_lanes("$sgpr_null"), None);
    }
}
