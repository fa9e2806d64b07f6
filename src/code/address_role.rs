//! What an instruction makes of an address in shared memory that is among its inputs.

use crate::ptx;

/// A mask with these bits can only align an address. No SM has shared memory beyond them.
const WHOLE_KIBIBYTES: i64 = 0x3fc00;

/// In inline assembly, the last role that any of its instructions has is that of the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AddressRole {
    /// Its result is no address, as a product is not.
    #[default]
    Loses,
    /// Its result is an address if any input is, as a sum is.
    Carries,
    /// Its result is an address if its first input is one and its second is not.
    Subtracts,
    /// It turns a generic address into a shared one.
    Converts,
    /// Its result is an address only if all inputs are, as a selection is.
    Chooses,
}

impl AddressRole {
    /// Returns the role of an opcode of PTX. `number` is the integer among its operands, if it has one.
    pub(super) fn of(opcode: &str, number: Option<i64>) -> Self {
        match opcode.split('.').next().unwrap_or_default() {
            "cvta" if opcode.starts_with("cvta.to.shared") => Self::Converts,
            "mov" | "cvt" | "cvta" | "mapa" | "shfl" | "add" | "mad" | "or" | "xor" | "bfi" => Self::Carries,
            "and" if number.is_some_and(Self::only_aligns) => Self::Carries,
            "sub" => Self::Subtracts,
            "selp" | "slct" | "min" | "max" => Self::Chooses,
            _ => Self::Loses,
        }
    }

    pub(super) fn only_aligns(mask: i64) -> bool {
        mask & WHOLE_KIBIBYTES == WHOLE_KIBIBYTES
    }

    pub(super) fn of_assembly(instructions: &[ptx::Instruction]) -> Self {
        let mut role = Self::Loses;
        for instruction in instructions {
            let is_guarded_move = !instruction.guard.is_empty() && instruction.opcode.starts_with("mov");
            role = role.max(match Self::of(&instruction.opcode, None) {
                _ if is_guarded_move => Self::Chooses,
                // Which of the assembly's inputs is subtracted is not known.
                Self::Subtracts => Self::Loses,
                own => own,
            });
        }
        role
    }
}
