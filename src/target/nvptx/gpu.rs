//! NVIDIA GPUs and their limits.

use std::fmt;
use std::str::FromStr;

use crate::Error;

const KIB: u64 = 1024;

/// A block gets more shared memory than this only if the host opts in.
pub(crate) const SHARED_WITHOUT_OPT_IN: u64 = 48 * KIB;
/// The most alignment that code relies on in shared memory without declaring it. Swizzled tiles need so much.
pub(crate) const MOST_ALIGNMENT: u64 = KIB;

/// Whether the host must raise the kernel's limit on dynamic shared memory before it launches.
pub(crate) fn needs_opt_in(static_bytes: u64, dynamic_bytes: u32) -> bool {
    dynamic_bytes > 0 && static_bytes + u64::from(dynamic_bytes) > SHARED_WITHOUT_OPT_IN
}

/// A GPU as `-mcpu` names it. It parses from `sm_80`, `SM_80` or `80`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gpu {
    /// The compute capability without its dot: 86 for 8.6.
    capability: u32,
    /// The letter `a` if the code is for this architecture alone, or `f` if it is for this family alone.
    suffix: Option<char>,
}

impl Gpu {
    pub fn capability(self) -> u32 {
        self.capability
    }

    /// Returns the first version of PTX that knows this GPU, numbered as in `+ptx87`.
    pub fn oldest_ptx(self) -> u32 {
        match (self.capability, self.suffix) {
            (107, _) => 94,
            (88 | 110, _) => 90,
            (103 | 121, _) | (_, Some('f')) => 88,
            (120.., _) => 87,
            (100.., _) => 86,
            (90, Some(_)) => 80,
            (89.., _) => 78,
            (87, _) => 74,
            (86, _) => 71,
            (80.., _) => 70,
            (75.., _) => 63,
            (72.., _) => 61,
            (70.., _) => 60,
            (60.., _) => 50,
            (53.., _) => 42,
            (52 | 37, _) => 41,
            (50 | 32, _) => 40,
            _ => 32,
        }
    }

    /// Returns the GPUs that may run a binary for this one: itself, and the later ones of its major version.
    pub fn and_later(self) -> impl Iterator<Item = Self> {
        let last = if self.suffix == Some('a') { self.capability } else { self.capability / 10 * 10 + 9 };
        (self.capability..=last).map(move |capability| Self { capability, ..self })
    }

    /// Returns whether this GPU runs machine code that was built for `other`.
    pub fn runs(self, other: Self) -> bool {
        other.and_later().any(|later| later.capability == self.capability)
    }

    /// Returns the most static shared memory that a kernel may declare.
    pub fn static_shared_limit(self) -> u64 {
        match (self.suffix, self.capability) {
            (Some('a'), 90..120) => 227 * KIB,
            (Some('a'), 120..) => 99 * KIB,
            _ => SHARED_WITHOUT_OPT_IN,
        }
    }
}

impl FromStr for Gpu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let name = lower.trim();
        let model = name.strip_prefix("sm").or(name.strip_prefix("compute")).unwrap_or(name).trim_start_matches('_');
        let (digits, suffix) = match model.strip_suffix(['a', 'f']) {
            Some(digits) => (digits, model.chars().next_back()),
            None => (model, None),
        };
        match digits.parse() {
            Ok(capability @ 20..1000) => Ok(Self { capability, suffix }),
            _ => Err(Error::input(format!("`{text}` is not an NVIDIA GPU; write it like sm_80 or sm_90a"))),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.capability)?;
        if let Some(suffix) = self.suffix {
            write!(f, "{suffix}")?;
        }
        Ok(())
    }
}
