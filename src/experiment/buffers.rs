//! A buffer of the manifest, as a job describes it.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::job::{self, Element, Fill, Recipe};
use super::manifest::Manifest;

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

impl Buffer {
    /// With its contents, if they come from a file and so must travel with the job.
    pub fn describe(&self, name: &str, manifest: &Manifest) -> Result<(job::Buffer, Option<Vec<u8>>), String> {
        let buffer = |recipe, bytes: &[u8]| job::Buffer { output: self.output, recipe, sha256: job::sha256(bytes) };
        if let Some(file) = &self.file {
            let bytes = self.contents_of(file, manifest)?;
            return Ok((buffer(None, &bytes), Some(bytes)));
        }
        if self.fill.is_none() && !self.output {
            return Err("an input needs a `fill` or a `file`".into());
        }
        // Without a seed, the name tells two random buffers apart.
        let of_name = || name.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
        let recipe = Recipe {
            element: self.element,
            count: self.count.unwrap_or(0),
            fill: self.fill,
            min: self.min.unwrap_or(0.0),
            max: self.max,
            seed: self.seed.unwrap_or_else(of_name),
        };
        Ok((buffer(Some(recipe), &recipe.generate()?), None))
    }

    fn contents_of(&self, file: &Path, manifest: &Manifest) -> Result<Vec<u8>, String> {
        let size = self.element.bytes();
        let bytes =
            self.read(&manifest.resolve(file)).map_err(|error| format!("cannot use {}: {error}", file.display()))?;
        match (self.fill, self.count.unwrap_or(bytes.len() / size)) {
            (Some(_), _) => Err("give `file` or `fill`, not both".into()),
            (None, count) if count > 0 && count.checked_mul(size) == Some(bytes.len()) => Ok(bytes),
            (None, count) => Err(format!(
                "{} has {} bytes of data, which is not {count} elements of {size}",
                file.display(),
                bytes.len()
            )),
        }
    }

    fn read(&self, path: &Path) -> std::io::Result<Vec<u8>> {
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
