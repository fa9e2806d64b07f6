//! This file takes apart one instruction of sm_70 or later, as far as control flow and counters need.
//!
//! The opcodes are named as nvdisasm names them.

pub(super) const BYTES: usize = 16;

pub(super) const MOV: u32 = 0x002;
pub(super) const R2P: u32 = 0x004;
pub(super) const CS2R: u32 = 0x005;
pub(super) const VOTE: u32 = 0x006;
pub(super) const FSETP: u32 = 0x00b;
pub(super) const ISETP: u32 = 0x00c;
pub(super) const IADD3: u32 = 0x010;
pub(super) const LEA: u32 = 0x011;
pub(super) const LOP3: u32 = 0x012;
pub(super) const PRMT: u32 = 0x016;
pub(super) const SHF: u32 = 0x019;
pub(super) const PLOP3: u32 = 0x01c;
pub(super) const FMUL: u32 = 0x020;
pub(super) const FFMA: u32 = 0x023;
pub(super) const IMAD: u32 = 0x024;
pub(super) const IMAD_WIDE: u32 = 0x025;
pub(super) const DMUL: u32 = 0x028;
pub(super) const DADD: u32 = 0x029;
pub(super) const DSETP: u32 = 0x02a;
pub(super) const DFMA: u32 = 0x02b;
pub(super) const HFMA2: u32 = 0x031;
pub(super) const HMUL2: u32 = 0x032;
pub(super) const HSETP2: u32 = 0x034;
/// From sm_100 on, this opcode is `IADD` if its second input is a number.
pub(super) const HFMA2_MMA: u32 = 0x035;
pub(super) const VIADD: u32 = 0x036;
/// This bit makes an arithmetic opcode that of the uniform datapath, as `UIADD3` is to `IADD3`.
pub(super) const UNIFORM: u32 = 0x080;
pub(super) const ULDC: u32 = 0x0b9;
pub(super) const NOP: u32 = 0x118;
pub(super) const CALL_REL: u32 = 0x144;
pub(super) const BRA: u32 = 0x147;
pub(super) const BRX: u32 = 0x149;
pub(super) const EXIT: u32 = 0x14d;
pub(super) const RET: u32 = 0x150;
pub(super) const LDCU: u32 = 0x1ac;

/// `IMAD.WIDE` and the arithmetic of doubles write two registers.
pub(super) const WRITE_TWO: [u32; 4] = [IMAD_WIDE, DMUL, DADD, DFMA];

/// The register that reads as zero.
pub(super) const RZ: u32 = 255;
/// `PT`, the predicate that always holds.
pub(super) const TRUE: u32 = 7;

#[derive(Clone, Copy)]
pub(super) struct Word(pub u128);

/// Where an instruction has its second and third input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Registers,
    ThirdIsNumber,
    SecondIsNumber,
    SecondIsUniform,
    Other,
}

/// A predicate that an instruction depends on.
#[derive(Clone, Copy)]
pub(super) struct Condition {
    pub predicate: u32,
    pub is_uniform: bool,
    pub is_negated: bool,
}

impl Condition {
    pub fn always_holds(self) -> bool {
        self.predicate == TRUE && !self.is_negated
    }
}

impl Word {
    pub fn all(code: &[u8]) -> Vec<Self> {
        code.as_chunks().0.iter().map(|&bytes| Self(u128::from_le_bytes(bytes))).collect()
    }

    /// Returns `width` bits, which are at most 32, from bit `start` on.
    pub fn bits(self, start: u32, width: u32) -> u32 {
        (self.0 >> start & ((1 << width) - 1)) as u32
    }

    pub fn has(self, bit: u32) -> bool {
        self.bits(bit, 1) == 1
    }

    pub fn opcode(self) -> u32 {
        self.bits(0, 9)
    }

    /// Tells whether it is arithmetic of the uniform datapath.
    pub fn is_uniform(self) -> bool {
        (UNIFORM..2 * UNIFORM).contains(&self.opcode())
    }

    pub fn form(self) -> Form {
        match self.bits(9, 3) {
            1 => Form::Registers,
            2 => Form::ThirdIsNumber,
            4 => Form::SecondIsNumber,
            6 => Form::SecondIsUniform,
            _ => Form::Other,
        }
    }

    /// Returns its third input, unless that is a number, a constant or a uniform register.
    pub fn third_register(self) -> Option<u32> {
        matches!(self.bits(9, 3), 1 | 4 | 5 | 6).then(|| self.bits(64, 8))
    }

    pub fn guard(self) -> Condition {
        Condition { predicate: self.bits(12, 3), is_uniform: false, is_negated: self.has(15) }
    }

    /// Returns all that must hold for a branch, a call, a return or an exit to be taken.
    ///
    /// It is `None` for a branch that depends on whether the warp has diverged.
    pub fn conditions(self) -> Option<Vec<Condition>> {
        let mut conditions = vec![self.guard()];
        conditions.push(Condition { predicate: self.bits(87, 3), is_uniform: false, is_negated: self.has(90) });
        if self.opcode() == BRA && self.form() == Form::ThirdIsNumber {
            conditions.push(Condition { predicate: self.bits(24, 3), is_uniform: true, is_negated: self.has(27) });
        } else if self.opcode() == BRA && self.has(33) {
            return None;
        }
        conditions.retain(|condition| !condition.always_holds());
        Some(conditions)
    }

    /// Returns the index of the instruction that the branch or the call at `index` goes to.
    pub fn target(self, index: usize, architecture: u32) -> Option<usize> {
        let high = (self.0 << (128 - 82)).cast_signed() >> (128 - 48);
        let words_of_four = if architecture >= 90 { high << 8 | i128::from(self.bits(16, 8)) } else { high };
        usize::try_from(index as i128 + 1 + words_of_four / 4).ok()
    }

    /// Returns the register that it writes, if any, and whether that is a uniform one.
    pub fn result(self) -> Option<(u32, bool)> {
        let register = self.bits(16, 8);
        match self.opcode() {
            // These compare, wait, branch or store.
            R2P | FSETP | ISETP | PLOP3 | DSETP | HSETP2 | 0x08c | 0x09c => None,
            NOP | 0x11a | 0x11d | 0x140..=0x15f | 0x185..=0x188 | 0x18e | 0x192 | 0x1ae | 0x1af => None,
            0x080..=0x0ca | LDCU | 0x1c2..=0x1c4 => Some((register, true)),
            _ => Some((register, false)),
        }
    }
}
