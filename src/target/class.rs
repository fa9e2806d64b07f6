//! The register classes of both targets, with their names and sizes.

/// A class of registers: on NVPTX a `.reg` type, on AMDGPU a register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RegClass {
    /// Predicates.
    Pred,
    /// Values of 16 bits.
    B16,
    /// Values of 32 bits. llc 22 keeps floats here too.
    B32,
    /// Values of 64 bits. llc 22 keeps doubles here too.
    B64,
    /// Values of 128 bits.
    B128,
    /// Floats, which have a class of their own in llc 19.
    F32,
    /// Doubles, which have a class of their own in llc 19.
    F64,
    /// AMDGPU's vector registers. Each of its three files is counted in 32-bit words.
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

    /// AMDGPU's register files, which LLVM itself allocates.
    pub(crate) const FILES: [Self; 3] = [Self::Vgpr, Self::Agpr, Self::Sgpr];

    /// Returns how many 32-bit registers one value takes. Predicates and SGPRs are not a thread's, and take none.
    pub fn units(self) -> u32 {
        match self {
            Self::Pred | Self::Sgpr => 0,
            Self::B16 | Self::B32 | Self::F32 | Self::Vgpr | Self::Agpr => 1,
            Self::B64 | Self::F64 => 2,
            Self::B128 => 4,
        }
    }

    /// Returns the class's type on a `.reg` line, without the dot, or the name of its register file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pred => "pred",
            Self::B16 => "b16",
            Self::B32 => "b32",
            Self::B64 => "b64",
            Self::B128 => "b128",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Vgpr => "vgpr",
            Self::Agpr => "agpr",
            Self::Sgpr => "sgpr",
        }
    }
}
