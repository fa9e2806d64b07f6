//! A recipe generates a buffer where the job runs, so that a job folder stays small whatever the buffer's size.
//!
//! Stored jobs hold recipes, so a recipe must give the same bytes in every release.

use std::ops::RangeInclusive;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// A buffer without a fill repeats these bytes. As an `f32` or an `f64`, they are a NaN that no arithmetic produces.
/// So are the last two as an `f16` or a `bf16`.
const POISON: [u8; 4] = 0x7ffa_a5a5_u32.to_le_bytes();
const MOST_BYTES: usize = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Element {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Returns the values that an integer type can hold, or `None` for a float.
    fn integer_range(self) -> Option<RangeInclusive<i128>> {
        let values = 1_i128 << (8 * self.bytes());
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some(-values / 2..=values / 2 - 1),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some(0..=values - 1),
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 => None,
        }
    }

    /// Returns the value of an element's `bytes`, or `None` for an integer.
    pub fn float(self, bytes: &[u8]) -> Option<f64> {
        match self {
            Self::F16 => Some(f16::from_le_bytes(bytes.try_into().ok()?).into()),
            Self::Bf16 => Some(bf16::from_le_bytes(bytes.try_into().ok()?).into()),
            Self::F32 => Some(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            Self::F64 => Some(f64::from_le_bytes(bytes.try_into().ok()?)),
            _ => None,
        }
    }

    /// Returns the float of this type that is nearest to `value`, unless a finite value would become infinite.
    pub fn encode_float(self, value: f64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.push(&mut bytes, value);
        (self.float(&bytes)?.is_finite() == value.is_finite()).then_some(bytes)
    }

    /// Appends the element that is nearest to `value`.
    fn push(self, bytes: &mut Vec<u8>, value: f64) {
        match self {
            // `from_f64` rounds differently from one processor to the next, and a job may run on any.
            Self::F16 => bytes.extend(f16::from_f32(value as f32).to_le_bytes()),
            Self::Bf16 => bytes.extend(bf16::from_f32(value as f32).to_le_bytes()),
            Self::F32 => bytes.extend((value as f32).to_le_bytes()),
            Self::F64 => bytes.extend(value.to_le_bytes()),
            _ => self.push_integer(bytes, value.round() as i128),
        }
    }

    fn push_integer(self, bytes: &mut Vec<u8>, value: i128) {
        bytes.extend_from_slice(&value.to_le_bytes()[..self.bytes()]);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fill {
    Random,
    /// The values rise in even steps from `min` to `max`.
    Ramp,
    /// The values are those of the ramp, in random order.
    Permutation,
    Zeros,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recipe {
    #[serde(rename = "type")]
    pub element: Element,
    pub count: usize,
    /// Without a fill, the buffer holds [`POISON`].
    pub fill: Option<Fill>,
    pub min: f64,
    pub max: Option<f64>,
    pub seed: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum RecipeError {
    #[error("it needs a `count` of at least 1 and at most 4 GiB")]
    Count,
    #[error("its values would run from {min} to {max}, which is backwards or does not fit its type")]
    Range { min: f64, max: f64 },
}

impl Recipe {
    /// Returns the buffer's contents.
    pub fn generate(&self) -> Result<Vec<u8>, RecipeError> {
        if !(1..=MOST_BYTES / self.element.bytes()).contains(&self.count) {
            return Err(RecipeError::Count);
        }
        let Some(fill) = self.fill else {
            return Ok(self.poison());
        };

        let max = self.max_for(fill);
        self.check_range(max)?;
        let bytes = match fill {
            Fill::Zeros => vec![0; self.size()],
            Fill::Ramp => self.ramp(max, 0..self.count),
            Fill::Permutation => {
                let mut steps: Vec<usize> = (0..self.count).collect();
                fastrand::Rng::with_seed(self.seed).shuffle(&mut steps);
                self.ramp(max, steps)
            }
            Fill::Random => self.random(max),
        };
        Ok(bytes)
    }

    fn size(&self) -> usize {
        self.count * self.element.bytes()
    }

    fn poison(&self) -> Vec<u8> {
        let pattern = if matches!(self.element, Element::F16 | Element::Bf16) { &POISON[2..] } else { &POISON[..] };
        let mut bytes = pattern.repeat(self.size().div_ceil(pattern.len()));
        bytes.truncate(self.size());
        bytes
    }

    /// Returns the ramp's value at each of `steps`, which count from 0 at `min`.
    fn ramp(&self, max: f64, steps: impl IntoIterator<Item = usize>) -> Vec<u8> {
        let last_step = (self.count - 1).max(1) as f64;
        let mut bytes = Vec::with_capacity(self.size());
        for step in steps {
            self.element.push(&mut bytes, self.min + (max - self.min) * step as f64 / last_step);
        }
        bytes
    }

    fn random(&self, max: f64) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let mut bytes = Vec::with_capacity(self.size());

        if let Some(range) = self.element.integer_range() {
            // As a float, the highest 64-bit integer rounds up to one that its type cannot hold.
            let lowest = (self.min as i128).min(*range.end());
            let highest = (max as i128).min(*range.end());
            for _ in 0..self.count {
                self.element.push_integer(&mut bytes, rng.i128(lowest..=highest));
            }
        } else {
            for _ in 0..self.count {
                self.element.push(&mut bytes, self.min + (max - self.min) * rng.f64());
            }
        }
        bytes
    }

    /// Returns `max`, or the default that `fill` has for it.
    fn max_for(&self, fill: Fill) -> f64 {
        let default = match fill {
            Fill::Zeros => return self.min,
            Fill::Ramp | Fill::Permutation => self.min + (self.count - 1) as f64,
            Fill::Random => match self.element.integer_range() {
                Some(range) => *range.end() as f64,
                None => 1.0,
            },
        };
        self.max.unwrap_or(default)
    }

    fn check_range(&self, max: f64) -> Result<(), RecipeError> {
        let min = self.min;
        let fits_type = match self.element.integer_range() {
            Some(range) => min >= *range.start() as f64 && max <= *range.end() as f64,
            None if self.element.bytes() == 2 => [min, max].iter().all(|&end| self.element.encode_float(end).is_some()),
            None => true,
        };
        if min <= max && (max - min).is_finite() && fits_type {
            return Ok(());
        }
        Err(RecipeError::Range { min, max })
    }
}
