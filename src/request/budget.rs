//! A budget is a limit on one figure, which a function must keep.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::shared::parse_bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Figure {
    Peak,
    Registers,
    Spills,
    Stack,
    Shared,
    Blocks,
    Sgprs,
    SgprSpills,
}

impl Figure {
    pub const ALL: [Self; 8] = [
        Self::Peak,
        Self::Registers,
        Self::Spills,
        Self::Stack,
        Self::Shared,
        Self::Blocks,
        Self::Sgprs,
        Self::SgprSpills,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::Peak => "peak",
            Self::Registers => "registers",
            Self::Spills => "spills",
            Self::Stack => "stack",
            Self::Shared => "shared",
            Self::Blocks => "blocks",
            Self::Sgprs => "sgprs",
            Self::SgprSpills => "sgpr_spills",
        }
    }

    pub fn is_worse(self, found: u64, than: u64) -> bool {
        if self == Self::Blocks { found < than } else { found > than }
    }

    /// Finds a figure by its key, or by what it is called on AMDGPU.
    fn named(key: &str) -> Option<Self> {
        match key.to_ascii_lowercase().as_str() {
            "peak" => Some(Self::Peak),
            "registers" | "vgprs" => Some(Self::Registers),
            "spills" => Some(Self::Spills),
            "stack" | "scratch" => Some(Self::Stack),
            "shared" | "lds" => Some(Self::Shared),
            "blocks" | "waves" => Some(Self::Blocks),
            "sgprs" => Some(Self::Sgprs),
            "sgpr_spills" => Some(Self::SgprSpills),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub figure: Figure,
    pub limit: u64,
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| {
            let keys = Figure::ALL.map(Figure::key).join(", ");
            Error::input(format!("write KEY=NUMBER, with one of {keys}"))
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key(), self.limit)
    }
}

impl Budget {
    /// Every key, followed by the names that the figures have on AMDGPU.
    pub const KEYS: [&str; 12] = [
        "peak",
        "registers",
        "spills",
        "stack",
        "shared",
        "blocks",
        "sgprs",
        "sgpr_spills",
        "vgprs",
        "scratch",
        "lds",
        "waves",
    ];

    fn parse(text: &str) -> Option<Self> {
        let (key, limit) = text.split_once('=')?;
        let figure = Figure::named(key.trim())?;
        let limit = match limit.trim().parse() {
            Ok(number) => number,
            Err(_) if matches!(figure, Figure::Spills | Figure::Stack | Figure::Shared) => parse_bytes(limit)?,
            Err(_) => return None,
        };
        Some(Self { figure, limit })
    }

    pub fn key(self) -> &'static str {
        self.figure.key()
    }

    /// Returns whether the figure must reach the limit, instead of staying within it.
    pub fn is_floor(self) -> bool {
        self.figure == Figure::Blocks
    }

    pub fn is_kept_by(self, found: u64) -> bool {
        !self.figure.is_worse(found, self.limit)
    }

    /// A device function has a peak, and none of the other figures.
    pub fn is_for_kernels_only(self) -> bool {
        self.figure != Figure::Peak
    }
}
