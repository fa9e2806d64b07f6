//! What a buffer holds before a launch, and whether two hold the same after it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, Tolerance};

/// As a float of either size it is a NaN that no arithmetic produces.
const POISON: [u8; 4] = 0x7ffa_a5a5_u32.to_le_bytes();
const MOST_BYTES: usize = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Element {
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

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fill {
    Random,
    Ramp,
    Permutation,
    Zeros,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Buffer {
    #[serde(rename = "type")]
    pub element: Element,
    count: Option<usize>,
    fill: Option<Fill>,
    file: Option<PathBuf>,
    seed: Option<u64>,
    min: Option<f64>,
    max: Option<f64>,
    #[serde(default)]
    pub output: bool,
}

impl Element {
    fn bytes(self) -> usize {
        [1, 1, 2, 2, 4, 4, 8, 8, 4, 8][self as usize]
    }

    /// As NumPy names it: `i`, `u` or `f`.
    fn kind(self) -> char {
        b"iuiuiuiuff"[self as usize].into()
    }

    fn range(self) -> (i128, i128) {
        let size = 1_i128 << (8 * self.bytes());
        if self.kind() == 'i' { (-size / 2, size / 2 - 1) } else { (0, size - 1) }
    }

    fn float(self, bytes: &[u8]) -> Option<f64> {
        match self {
            Self::F32 => Some(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            Self::F64 => Some(f64::from_le_bytes(bytes.try_into().ok()?)),
            _ => None,
        }
    }

    fn show(self, bytes: &[u8]) -> String {
        let bits = format!("0x{}", hex::encode(bytes.iter().rev().copied().collect::<Vec<_>>()));
        self.float(bytes).map_or(bits.clone(), |value| format!("{value} ({bits})"))
    }

    /// The first element that differs, and how many do.
    pub fn difference(self, reference: &[u8], found: &[u8], tolerance: Option<Tolerance>) -> Option<String> {
        if reference.len() != found.len() {
            return Some(format!("has {} bytes, not {}", found.len(), reference.len()));
        }
        let is_close = |a: &[u8], b: &[u8]| {
            let (a, b, tolerance) = (self.float(a)?, self.float(b)?, tolerance?);
            Some(a.is_finite() && (a - b).abs() <= tolerance.absolute + tolerance.relative * a.abs())
        };
        let pairs = reference.chunks(self.bytes()).zip(found.chunks(self.bytes())).enumerate();
        let mut differing = pairs.filter(|(_, (a, b))| a != b && is_close(a, b) != Some(true));
        let (index, (expected, got)) = differing.next()?;
        Some(format!(
            "differs in {} elements; [{index}] is {}, not {}",
            differing.count() + 1,
            self.show(got),
            self.show(expected)
        ))
    }
}

/// Whether nothing has written to an output.
pub(super) fn is_poison(bytes: &[u8]) -> bool {
    bytes.iter().zip(POISON.iter().cycle()).all(|(byte, poison)| byte == poison)
}

impl Buffer {
    /// Without a seed, the name tells two random buffers apart.
    pub fn contents(&self, name: &str, manifest: &Manifest) -> Result<Vec<u8>, String> {
        let size = self.element.bytes();
        if let Some(file) = &self.file {
            let bytes = self
                .read(&manifest.resolve(file))
                .map_err(|error| format!("cannot use {}: {error}", file.display()))?;
            return match (self.fill, self.count.unwrap_or(bytes.len() / size)) {
                (Some(_), _) => Err("give `file` or `fill`, not both".into()),
                (None, count) if count > 0 && count.checked_mul(size) == Some(bytes.len()) => Ok(bytes),
                (None, count) => Err(format!(
                    "{} has {} bytes of data, which is not {count} elements of {size}",
                    file.display(),
                    bytes.len()
                )),
            };
        }
        let count = self
            .count
            .filter(|count| (1..=MOST_BYTES / size).contains(count))
            .ok_or("it needs a `count` of at least 1 and at most 4 GiB")?;
        match self.fill {
            None if self.output => Ok(POISON.into_iter().cycle().take(count * size).collect()),
            None => Err("an input needs a `fill` or a `file`".into()),
            Some(fill) => {
                let seed = self.seed.unwrap_or_else(|| {
                    name.bytes().fold(0, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()))
                });
                self.generate(fill, count, fastrand::Rng::with_seed(seed))
            }
        }
    }

    fn generate(&self, fill: Fill, count: usize, mut rng: fastrand::Rng) -> Result<Vec<u8>, String> {
        let (element, min) = (self.element, self.min.unwrap_or(0.0));
        let is_float = element.kind() == 'f';
        let max = match (self.max, fill) {
            (_, Fill::Zeros) => min,
            (Some(max), _) => max,
            (None, Fill::Random) if is_float => 1.0,
            (None, Fill::Random) => element.range().1 as f64,
            (None, _) => min + (count - 1) as f64,
        };
        let (lowest, highest) = element.range();
        if !(min <= max && (max - min).is_finite()) || (!is_float && (min < lowest as f64 || max > highest as f64)) {
            return Err(format!(
                "its values would run from {min} to {max}, which is backwards or does not fit its type"
            ));
        }
        let mut order: Vec<usize> = (0..count).collect();
        if fill == Fill::Permutation {
            rng.shuffle(&mut order);
        }
        let mut bytes = Vec::with_capacity(count * element.bytes());
        for index in order {
            let value = match fill {
                Fill::Zeros => 0.0,
                Fill::Random if is_float => min + (max - min) * rng.f64(),
                _ => min + (max - min) * index as f64 / (count - 1).max(1) as f64,
            };
            let bits = match element {
                Element::F32 => (value as f32).to_bits().into(),
                Element::F64 => value.to_bits().into(),
                _ if fill == Fill::Random => rng.i128((min as i128).min(highest)..=(max as i128).min(highest)),
                _ => value.round() as i128,
            };
            bytes.extend(&bits.to_le_bytes()[..element.bytes()]);
        }
        Ok(bytes)
    }

    fn read(&self, path: &std::path::Path) -> std::io::Result<Vec<u8>> {
        let bytes = std::fs::read(path)?;
        if !bytes.starts_with(b"\x93NUMPY") {
            return Ok(bytes);
        }
        let mut data = &bytes[..];
        let header = npyz::NpyHeader::from_reader(&mut data)?;
        let (found, size) = (header.dtype().descr(), self.element.bytes());
        let wanted = format!("'{}{}{size}'", if size == 1 { '|' } else { '<' }, self.element.kind());
        let problem = if found != wanted {
            format!("its dtype is {found}, and the buffer's type needs {wanted}")
        } else if header.order() == npyz::Order::Fortran && header.shape().len() > 1 {
            "it is in Fortran order; save it in C order".into()
        } else if header.len().checked_mul(size as u64) != Some(data.len() as u64) {
            "its data does not have the length of its shape".into()
        } else {
            return Ok(data.to_vec());
        };
        Err(std::io::Error::other(problem))
    }
}
