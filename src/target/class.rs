//! Register classes.

/// A class of registers: on NVPTX a `.reg` type, on AMDGPU a register file.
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
    /// AMDGPU's vector registers, counted in 32-bit words like the next two.
    Vgpr,
    /// AMDGPU's accumulation registers.
    Agpr,
    /// AMDGPU's scalar registers.
    Sgpr,
}

impl RegClass {
    pub(crate) const ALL: [Self; 10] = [
        Self::Pred,
        Self::B16,
        Self::B32,
        Self::B64,
        Self::B128,
        Self::F32,
        Self::F64,
        Self::Vgpr,
        Self::Agpr,
        Self::Sgpr,
    ];
    /// Those that LLVM itself allocates.
    pub(crate) const FILES: [Self; 3] = [Self::Vgpr, Self::Agpr, Self::Sgpr];

    /// How many 32-bit registers one value takes. Predicates and SGPRs are not a thread's, and take none.
    pub fn units(self) -> u32 {
        match self {
            Self::Pred | Self::Sgpr => 0,
            Self::B16 | Self::B32 | Self::F32 | Self::Vgpr | Self::Agpr => 1,
            Self::B64 | Self::F64 => 2,
            Self::B128 => 4,
        }
    }

    /// Its type on a `.reg` line, without the dot, or the name of its file.
    pub fn name(self) -> &'static str {
        ["pred", "b16", "b32", "b64", "b128", "f32", "f64", "vgpr", "agpr", "sgpr"][self as usize]
    }
}
