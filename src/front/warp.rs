//! This file reads how NVIDIA Warp launches a module's kernels, from the files beside its PTX or its cubin.
//!
//! Warp builds a module once for each block size. `NAME.sm80.ptx` has that size at the top of `NAME.cu`, and each
//! kernel's dynamic shared memory in `NAME.meta`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::request::{Launched, Launches};
use crate::target::BlockSize;
use crate::{Error, text};

/// Before Warp 1.6, every module's files had this name, and its folder had the module's.
const OLD_STEM: &str = "module_codegen";

/// A file of PTX or a cubin that is named as Warp names them.
pub(super) struct WarpFile<'a> {
    path: &'a Path,
    stem: &'a str,
    folder: &'a str,
}

impl<'a> WarpFile<'a> {
    pub fn at(path: &'a Path) -> Option<Self> {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(&format!(r"^(wp_.+|{OLD_STEM})\.sm[0-9]+[af]?\.(ptx|cubin)$")).expect("valid pattern")
        });
        let stem = NAME.captures(path.file_name()?.to_str()?)?.get(1)?.as_str();
        let folder = path.parent().and_then(|folder| folder.file_name()?.to_str()).unwrap_or_default();
        Some(Self { path, stem, folder })
    }

    /// Returns the module's source and its metadata.
    pub fn files_beside(&self) -> [PathBuf; 2] {
        ["cu", "meta"].map(|kind| self.path.with_file_name(format!("{}.{kind}", self.stem)))
    }

    /// Warp builds in a folder that is named for its process, and renames that folder when all is written.
    pub fn is_unfinished(&self) -> bool {
        static BUILD_FOLDER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^wp_.*_p[0-9]+(_t[0-9]+)?$").expect("valid pattern"));
        self.folder != self.stem && BUILD_FOLDER.is_match(self.folder)
    }

    /// There are none without the metadata, which releases before 1.5 did not write.
    pub fn launches(&self) -> Result<Launches, Error> {
        let [source, metadata] = self.files_beside();
        if !metadata.is_file() {
            return Ok(Launches::new());
        }
        let unreadable =
            |error: &dyn std::fmt::Display| Error::input(format!("cannot read {}: {error}", metadata.display()));
        let bytes = std::fs::read(&metadata).map_err(|error| unreadable(&error))?;
        text::reject_unmarked_utf16(metadata.display(), &bytes)?;
        let entries: BTreeMap<String, serde_json::Value> =
            serde_json::from_slice(&text::normalized(&bytes)).map_err(|error| unreadable(&error))?;

        let block = self.block(&source);
        let mut launches = Launches::new();
        for (key, value) in entries {
            // A kernel with another name is an entry point that some other program launches.
            let is_warps = |kernel: &&str| kernel.contains("_cuda_kernel_");
            let Some(kernel) = key.strip_suffix("_smem_bytes").filter(is_warps) else { continue };
            let bytes = serde_json::from_value(value).map_err(|error| unreadable(&format_args!("`{key}`: {error}")))?;
            launches.insert(kernel.to_owned(), Launched::in_module_for(block, bytes));
        }
        Ok(launches)
    }

    fn block(&self, source: &Path) -> Option<BlockSize> {
        static HASHED: LazyLock<Regex> = LazyLock::new(|| Regex::new("_[0-9a-f]{7}$").expect("valid pattern"));
        static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^\s*#\s*define\s+WP_TILE_BLOCK_DIM\s+([0-9]+)\s*$").expect("valid pattern")
        });
        // Under `strip_hash` all block sizes share one name, so the source may be that of another build.
        if self.stem != OLD_STEM && !HASHED.is_match(self.stem) {
            return None;
        }
        let threads = BLOCK.captures(&text::read_beside(source)?)?[1].parse().ok()?;
        BlockSize::new(threads, 1, 1).ok()
    }
}

/// Returns the symbol of one of Warp's kernels without its hash, which changes with any edit of the kernel.
pub(crate) fn warp_name(symbol: &str) -> Option<String> {
    let (hashed, pass) = symbol.rsplit_once("_cuda_kernel_")?;
    let (name, hash) = hashed.rsplit_once('_')?;
    (hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| format!("{name} {pass}"))
}
