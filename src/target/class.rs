//! Register classes.

/// A class of virtual registers, named after its `.reg` type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RegClass {
    /// Predicates.
    Pred,
    /// 16 bits.
    B16,
    /// 32 bits. With llc 22, floats too.
    B32,
    /// 64 bits. With llc 22, doubles too.
    B64,
    /// 128 bits.
    B128,
    /// Floats, with llc 19.
    F32,
    /// Doubles, with llc 19.
    F64,
}

impl RegClass {
    pub(crate) const ALL: [Self; 7] = [Self::Pred, Self::B16, Self::B32, Self::B64, Self::B128, Self::F32, Self::F64];

    /// How many 32-bit registers one value takes. Predicates have a file of their own and take none.
    pub fn units(self) -> u32 {
        match self {
            Self::Pred => 0,
            Self::B16 | Self::B32 | Self::F32 => 1,
            Self::B64 | Self::F64 => 2,
            Self::B128 => 4,
        }
    }

    /// Its type on a `.reg` line, without the dot.
    pub fn name(self) -> &'static str {
        ["pred", "b16", "b32", "b64", "b128", "f32", "f64"][self as usize]
    }
}
