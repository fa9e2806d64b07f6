//! This file reads how Triton has specialised a kernel and how it launches it, from the files beside the cubin.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::pipeline::analyze::TritonSpecialization;
use crate::target::BlockSize;

#[derive(Deserialize)]
pub(super) struct Metadata {
    pub name: String,
    hash: Option<String>,
    num_warps: u32,
    num_stages: Option<u32>,
    num_ctas: Option<u32>,
    maxnreg: Option<u32>,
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

    pub fn specialization(&self, cubin: &Path) -> TritonSpecialization {
        let Self { num_warps, num_stages, num_ctas, maxnreg, .. } = *self;
        let hash = self.hash.clone();
        let mut found = TritonSpecialization { hash, num_warps, num_stages, num_ctas, maxnreg, ..Default::default() };
        // Older releases keep the IR only as it is after their first passes.
        if let Some(ir) = ["source", "ttir"].iter().find_map(|kind| read_ir(&cubin.with_extension(kind))) {
            describe(&ir, &mut found);
        }
        found
    }
}

fn read_ir(path: &Path) -> Option<String> {
    const LARGEST_FILE: u64 = 64 << 20;

    path.metadata().ok().filter(|file| file.is_file() && file.len() <= LARGEST_FILE)?;
    std::fs::read_to_string(path).ok()
}

/// Fills in what Triton's IR shows of the arguments that it was made for.
fn describe(ir: &str, found: &mut TritonSpecialization) {
    static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        [
            r"(?m)^#loc.*\n?| loc\((?:[^()]|\([^()]*\))*\)",
            r"tt\.func public @[^(]*\(%(.*)\)",
            r"tt\.make_range .* : tensor<([0-9]+)x",
            r"(?:tensor|tensordesc)<((?:[0-9]+x)+)",
        ]
        .map(|pattern| Regex::new(pattern).expect("valid pattern"))
    });
    let [location, signature, range, shape] = &*PATTERNS;

    let code = location.replace_all(ir, "");
    found.code = Some(hex::encode(&Sha256::digest(code.as_bytes())[..8]));
    if let Some(signature) = signature.captures(&code) {
        let arguments = signature[1].split(", %").filter_map(|argument| argument.split_once(": "));
        found.arguments = arguments.map(|(name, kind)| (name.to_owned(), kind.to_owned())).collect();
    }
    found.ranges = range.captures_iter(&code).filter_map(|range| range[1].parse().ok()).collect();
    for shape in shape.captures_iter(&code) {
        // A dimension of 1 comes from broadcasting, and says nothing of the arguments.
        let sizes: Vec<&str> = shape[1].split_terminator('x').filter(|&size| size != "1").collect();
        if !sizes.is_empty() {
            found.shapes.insert(sizes.join("x"));
        }
    }
}
