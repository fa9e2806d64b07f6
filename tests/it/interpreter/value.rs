//! PTX's types, and values whose bits may be poison.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
}

/// A predicate is an unsigned number of one bit, and the untyped `.b32` is the same as `.u32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    pub width: u32,
}

impl Type {
    pub const U64: Self = Self { kind: Kind::Unsigned, width: 64 };

    /// Reads a name such as `s32`.
    pub fn named(name: &str) -> Option<Self> {
        let (kind, width) = match name.split_at_checked(1)? {
            ("p", "red") => return Some(Self { kind: Kind::Unsigned, width: 1 }),
            ("b" | "u", width) => (Kind::Unsigned, width),
            ("s", width) => (Kind::Signed, width),
            ("f", width) => (Kind::Float, width),
            _ => return None,
        };
        let width = width.parse().ok()?;
        [8, 16, 32, 64, 128].contains(&width).then_some(Self { kind, width })
    }

    pub fn bytes(self) -> usize {
        self.width as usize / 8
    }

    /// Returns the number that the low bits stand for.
    pub fn number(self, bits: u128) -> i128 {
        let unused = 128 - self.width;
        match self.kind {
            Kind::Signed => ((bits << unused) as i128) >> unused,
            _ => (bits & ones(self.width)) as i128,
        }
    }
}

pub fn ones(width: u32) -> u128 {
    u128::MAX >> (128 - width)
}

/// Poison is kept for each bit, because compilers pack defined values together with undefined ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    pub bits: u128,
    pub poison: u128,
}

impl Value {
    pub const POISON: Self = Self { bits: 0, poison: u128::MAX };

    pub fn of(bits: u128) -> Self {
        Self { bits, poison: 0 }
    }

    /// Reads up to 16 bytes, the lowest first. A byte that is `None` is poison.
    pub fn from_bytes(bytes: &[Option<u8>]) -> Self {
        let mut value = Self::of(0);
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                Some(byte) => value.bits |= u128::from(*byte) << (8 * index),
                None => value.poison |= 0xff << (8 * index),
            }
        }
        value
    }

    /// Applies an operation that only moves, drops or repeats bits.
    pub fn rearranged(self, rearrange: impl Fn(u128) -> u128) -> Self {
        Self { bits: rearrange(self.bits), poison: rearrange(self.poison) }
    }

    /// Keeps the bits of the type, and extends them by its sign.
    pub fn as_type(self, of: Type) -> Self {
        self.rearranged(|bits| of.number(bits) as u128)
    }

    /// Returns the bits, or fails with a message that says what they were needed for.
    pub fn defined(self, purpose: &str) -> Result<u128> {
        ensure!(self.poison == 0, "{purpose} is poison");
        Ok(self.bits)
    }
}
