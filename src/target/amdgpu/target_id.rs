//! What AMD's machine code is built for: a GPU or a family of them, and the modes that it needs.

use std::fmt;
use std::str::FromStr;

use super::gpu::AmdGpu;
use crate::Error;

/// The generic targets with their GPUs. The first of each has no more registers or LDS than any other.
const FAMILIES: [(&str, &[u32]); 6] = [
    ("gfx9-generic", &[0x900, 0x902, 0x904, 0x906, 0x909, 0x90c]),
    ("gfx9-4-generic", &[0x942, 0x950]),
    ("gfx10-1-generic", &[0x1010, 0x1011, 0x1012, 0x1013]),
    ("gfx10-3-generic", &[0x1030, 0x1031, 0x1032, 0x1033, 0x1034, 0x1035, 0x1036]),
    ("gfx11-generic", &[0x1102, 0x1100, 0x1101, 0x1103, 0x1150, 0x1151, 0x1152, 0x1153]),
    ("gfx12-generic", &[0x1200, 0x1201]),
];

/// A target ID, such as `gfx90a:xnack+` or `gfx11-generic`. Its processor may be one that regroom does not know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TargetId {
    processor: String,
    /// Each mode is on or off. The code runs either way in one that is left out.
    modes: Vec<(String, bool)>,
}

impl TargetId {
    /// Returns the GPU whose limits the code has. That of a generic target is the smallest of its family.
    pub fn gpu(&self) -> Option<AmdGpu> {
        match self.family() {
            Some(members) => format!("gfx{:x}", members[0]).parse().ok(),
            None => self.processor.parse().ok(),
        }
    }

    pub fn is_generic(&self) -> bool {
        self.processor.ends_with("-generic")
    }

    pub fn has_known_modes(&self) -> bool {
        self.modes.iter().all(|(name, _)| name == "xnack" || name == "sramecc")
    }

    /// Returns whether code that is `built` so runs on this target, in some setting of the modes that this leaves open.
    pub fn runs(&self, built: &Self) -> bool {
        let is_member = |members: &[u32]| self.gpu().is_some_and(|gpu| members.contains(&gpu.number()));
        let is_opposed = |(name, is_on): &(String, bool)| built.modes.contains(&(name.clone(), !is_on));
        (self.processor == built.processor || built.family().is_some_and(is_member))
            && !self.modes.iter().any(is_opposed)
    }

    fn family(&self) -> Option<&'static [u32]> {
        FAMILIES.iter().find(|&&(name, _)| name == self.processor).map(|&(_, members)| members)
    }
}

impl From<AmdGpu> for TargetId {
    fn from(gpu: AmdGpu) -> Self {
        Self { processor: gpu.to_string(), modes: Vec::new() }
    }
}

impl FromStr for TargetId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = || {
            let text = text.escape_debug();
            Error::input(format!(
                "`{text}` is no target of AMD's; write it like gfx90a, gfx90a:xnack+ or gfx11-generic"
            ))
        };
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());

        let lowered = text.to_ascii_lowercase();
        let mut parts = lowered.split(':');
        let processor = parts.next().filter(|name| name.starts_with("gfx") && name.split('-').all(is_word));
        let mut id = Self { processor: processor.ok_or_else(malformed)?.to_owned(), modes: Vec::new() };
        for mode in parts {
            let name = mode.strip_suffix(['+', '-']).filter(|name| is_word(name)).ok_or_else(malformed)?;
            id.modes.push((name.to_owned(), mode.ends_with('+')));
        }
        id.modes.sort();
        Ok(id)
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        for (name, is_on) in &self.modes {
            write!(f, ":{name}{}", if *is_on { '+' } else { '-' })?;
        }
        Ok(())
    }
}
