//! A choice among the arrays of one kernel.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// It holds positions in the kernel's list of arrays. Users see them counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ArraySet(u64);

impl ArraySet {
    pub const NONE: Self = Self(0);
    /// Only so many arrays of a kernel can be chosen.
    pub const CAPACITY: usize = u64::BITS as usize;

    pub fn with(self, position: usize) -> Self {
        Self(self.0 | 1 << position)
    }

    pub fn contains(self, position: usize) -> bool {
        position < Self::CAPACITY && self.0 >> position & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..Self::CAPACITY).filter(move |&position| self.contains(position))
    }
}

/// Writes `array 1` or `arrays 1, 3`.
impl fmt::Display for ArraySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: Vec<String> = self.iter().map(|position| (position + 1).to_string()).collect();
        write!(f, "array{} {}", if numbers.len() == 1 { "" } else { "s" }, numbers.join(", "))
    }
}

impl FromStr for ArraySet {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers = text.strip_prefix("arrays ").or_else(|| text.strip_prefix("array ")).ok_or(())?;
        let mut set = Self::NONE;
        for number in numbers.split(',') {
            match number.trim().parse() {
                Ok(number @ 1..=Self::CAPACITY) => set = set.with(number - 1),
                _ => return Err(()),
            }
        }
        Ok(set)
    }
}
