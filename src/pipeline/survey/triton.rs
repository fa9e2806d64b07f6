//! This file reads how Triton launches a kernel, from the metadata that its cache keeps beside the cubin.

use std::path::Path;

use serde::Deserialize;

use crate::Error;
use crate::target::BlockSize;

#[derive(Deserialize)]
pub(super) struct Metadata {
    pub name: String,
    num_warps: u32,
    /// The bytes of dynamic shared memory.
    pub shared: u32,
}

impl Metadata {
    /// Returns `None` if there is no file beside `cubin`, or if the one there is not Triton's.
    pub fn beside(cubin: &Path) -> Result<Option<Self>, Error> {
        let path = cubin.with_extension("json");
        if cubin.extension().is_none_or(|extension| extension != "cubin") || !path.is_file() {
            return Ok(None);
        }
        let unreadable =
            |error: &dyn std::fmt::Display| Error::input(format!("cannot read {}: {error}", path.display()));
        let bytes = std::fs::read(&path).map_err(|error| unreadable(&error))?;
        if memchr::memmem::find(&bytes, b"\"num_warps\"").is_none() {
            return Ok(None);
        }
        serde_json::from_slice(&crate::text::normalized(&bytes)).map_err(|error| unreadable(&error))
    }

    pub fn block(&self) -> Option<BlockSize> {
        BlockSize::new(self.num_warps.checked_mul(32)?, 1, 1).ok()
    }
}
