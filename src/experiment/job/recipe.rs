//! Buffers that are generated where the job runs, so that a job folder stays small whatever their size.

use serde::{Deserialize, Serialize};

/// As a float of either size it is a NaN that no arithmetic produces.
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
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> usize {
        [1, 1, 2, 2, 4, 4, 8, 8, 4, 8][self as usize]
    }

    /// As NumPy names it: `i`, `u` or `f`.
    pub fn kind(self) -> char {
        b"iuiuiuiuff"[self as usize].into()
    }

    fn range(self) -> (i128, i128) {
        let size = 1_i128 << (8 * self.bytes());
        if self.kind() == 'i' { (-size / 2, size / 2 - 1) } else { (0, size - 1) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fill {
    Random,
    Ramp,
    Permutation,
    Zeros,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recipe {
    #[serde(rename = "type")]
    pub element: Element,
    pub count: usize,
    /// `None` is the poison value.
    pub fill: Option<Fill>,
    pub min: f64,
    pub max: Option<f64>,
    pub seed: u64,
}

impl Recipe {
    pub fn generate(&self) -> Result<Vec<u8>, String> {
        let Self { element, count, min, .. } = *self;
        if !(1..=MOST_BYTES / element.bytes()).contains(&count) {
            return Err("it needs a `count` of at least 1 and at most 4 GiB".into());
        }
        let Some(fill) = self.fill else {
            let mut bytes = POISON.repeat((count * element.bytes()).div_ceil(POISON.len()));
            bytes.truncate(count * element.bytes());
            return Ok(bytes);
        };
        let (max, highest, is_float) = (self.max(fill)?, element.range().1, element.kind() == 'f');
        let integers = (min as i128).min(highest)..=(max as i128).min(highest);
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let mut shuffled: Vec<usize> = if fill == Fill::Permutation { (0..count).collect() } else { Vec::new() };
        rng.shuffle(&mut shuffled);
        let mut bytes = Vec::with_capacity(count * element.bytes());
        for index in (0..count).map(|index| shuffled.get(index).copied().unwrap_or(index)) {
            let value = match fill {
                Fill::Zeros => 0.0,
                Fill::Random if is_float => min + (max - min) * rng.f64(),
                _ => min + (max - min) * index as f64 / (count - 1).max(1) as f64,
            };
            let bits = match element {
                Element::F32 => (value as f32).to_bits().into(),
                Element::F64 => value.to_bits().into(),
                _ if fill == Fill::Random => rng.i128(integers.clone()),
                _ => value.round() as i128,
            };
            bytes.extend_from_slice(&bits.to_le_bytes()[..element.bytes()]);
        }
        Ok(bytes)
    }

    fn max(&self, fill: Fill) -> Result<f64, String> {
        let (min, is_float, (lowest, highest)) = (self.min, self.element.kind() == 'f', self.element.range());
        let max = match (self.max, fill) {
            (_, Fill::Zeros) => min,
            (Some(max), _) => max,
            (None, Fill::Random) if is_float => 1.0,
            (None, Fill::Random) => highest as f64,
            (None, _) => min + (self.count - 1) as f64,
        };
        let fits = is_float || (min >= lowest as f64 && max <= highest as f64);
        if min <= max && (max - min).is_finite() && fits {
            return Ok(max);
        }
        Err(format!("its values would run from {min} to {max}, which is backwards or does not fit its type"))
    }
}
