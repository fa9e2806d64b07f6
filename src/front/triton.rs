//! This file reads how Triton has specialised a kernel and how it launches it, from the files beside its machine code.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::triton_constants;
use crate::request::Launched;
use crate::target::BlockSize;
use crate::{Error, text};

/// The extensions of Triton's first IR. Older releases keep it only as it is after their first passes.
const IR_FILES: [&str; 2] = ["source", "ttir"];
/// The extensions of the files that have a kernel's allocated registers.
const CODE_FILES: [&str; 3] = ["cubin", "hsaco", "amdgcn"];

/// What tells one of Triton's builds of a kernel from the others. Reports save it, and baselines read it back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TritonSpecialization {
    /// What reports call the build. It depends on the builds beside it, so it is set once all are known.
    pub label: String,
    /// The constants that are known for certain, as texts, in the order of the kernel's parameters.
    pub constants: Map<String, Value>,
    /// Which of regroom's builds for the autotuner this is.
    pub variant: Option<String>,
    /// Triton's key for its cache.
    pub hash: Option<String>,
    pub num_warps: u32,
    pub num_stages: Option<u32>,
    pub num_ctas: Option<u32>,
    pub maxnreg: Option<u32>,
    /// These three are options for AMD's GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves_per_eu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix_instr_nonkdim: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kpack: Option<u32>,
    /// A digest of Triton's first IR, without its source locations. The fields below come from that IR too.
    pub code: Option<String>,
    /// The type of each argument, with what is known of its divisibility.
    pub arguments: BTreeMap<String, String>,
    /// The length of each `tl.arange`, in order.
    pub ranges: Vec<u64>,
    /// The shapes of all tensors, such as `128x64`.
    pub shapes: BTreeSet<String>,
}

impl TritonSpecialization {
    pub fn options(&self) -> [Option<u32>; 7] {
        let Self { num_warps, num_stages, num_ctas, maxnreg, waves_per_eu, matrix_instr_nonkdim, kpack, .. } = *self;
        [Some(num_warps), num_stages, num_ctas, maxnreg, waves_per_eu, matrix_instr_nonkdim, kpack]
    }
}

#[derive(Deserialize)]
pub(crate) struct Metadata {
    pub name: String,
    hash: Option<String>,
    num_warps: u32,
    num_stages: Option<u32>,
    num_ctas: Option<u32>,
    maxnreg: Option<u32>,
    waves_per_eu: Option<u32>,
    matrix_instr_nonkdim: Option<u32>,
    kpack: Option<u32>,
    warp_size: Option<u32>,
    /// The bytes of dynamic shared memory.
    shared: u32,
    enable_fp_fusion: Option<bool>,
    ptx_options: Option<String>,
    triton_version: Option<String>,
    /// This is a `HookRecord`, unless a later regroom wrote it.
    #[serde(default)]
    regroom: Value,
}

/// What regroom's hook adds to the metadata of each kernel that it sees.
#[derive(Deserialize)]
struct HookRecord {
    version: u32,
    constants: Map<String, Value>,
    variant: Option<String>,
}

impl Metadata {
    /// Returns `None` if there is no file beside `binary`, or if the one there is not Triton's.
    pub fn beside(binary: &Path) -> Result<Option<Self>, Error> {
        let path = binary.with_extension("json");
        let is_code = binary.extension().is_some_and(|extension| CODE_FILES.iter().any(|&kind| extension == kind));
        if !is_code || !path.is_file() {
            return Ok(None);
        }
        let unreadable =
            |error: &dyn std::fmt::Display| Error::input(format!("cannot read {}: {error}", path.display()));
        let bytes = std::fs::read(&path).map_err(|error| unreadable(&error))?;
        if memchr::memmem::find(&bytes, b"\"num_warps\"").is_none() {
            return Ok(None);
        }
        serde_json::from_slice(&text::normalized(&bytes)).map_err(|error| unreadable(&error))
    }

    /// Returns the flags that Triton has given ptxas. A cubin records only some of them, and an older one none.
    pub fn ptxas_flags(&self) -> String {
        let version = self.triton_version.iter().flat_map(|version| version.split('.'));
        let release: Vec<u32> = version.map_while(|part| part.parse().ok()).collect();

        let mut flags = vec!["-lineinfo"];
        if self.enable_fp_fusion == Some(false) {
            flags.push("--fmad=false");
        }
        if release[..] >= [3, 7][..] {
            flags.push("--regAllocOptLevel=2");
        }
        flags.extend(self.ptx_options.as_deref());
        flags.join(" ")
    }

    pub fn launch(&self) -> Option<Launched> {
        let block = BlockSize::new(self.num_warps.checked_mul(self.warp_size.unwrap_or(32))?, 1, 1).ok()?;
        Some(Launched::exactly(block, self.shared))
    }

    pub fn specialization(&self, binary: &Path) -> TritonSpecialization {
        let Self { num_warps, num_stages, num_ctas, maxnreg, .. } = *self;
        let hash = self.hash.clone();
        let mut found = TritonSpecialization { hash, num_warps, num_stages, num_ctas, maxnreg, ..Default::default() };
        (found.waves_per_eu, found.matrix_instr_nonkdim, found.kpack) =
            (self.waves_per_eu, self.matrix_instr_nonkdim, self.kpack);
        let record = HookRecord::deserialize(&self.regroom).ok();
        let record = record.filter(|record| record.version == 1 && record.constants.values().all(Value::is_string));

        if let Some(HookRecord { constants, variant, .. }) = record {
            (found.constants, found.variant) = (constants, variant);
        }

        for file in IR_FILES.map(|kind| binary.with_extension(kind)) {
            let Some(ir) = text::read_beside(&file) else { continue };
            describe(&ir, &mut found);
            if found.constants.is_empty() {
                for (name, value) in triton_constants::recover(&ir, &file).unwrap_or_default() {
                    found.constants.insert(name, value.to_string().into());
                }
            }
            break;
        }
        found
    }
}

/// Metadata that cannot be read counts too, and is complained of when it is needed.
pub(super) fn is_tritons(binary: &Path) -> bool {
    !matches!(Metadata::beside(binary), Ok(None))
}

/// Returns the files that Triton may have written along with a `binary`.
pub(super) fn files_of_entry(binary: &Path) -> Vec<PathBuf> {
    let kinds = ["json", "source", "ttir", "ttgir", "glir", "llir", "ptx", "sass", "amdgcn"];
    let mut files = kinds.map(|kind| binary.with_extension(kind)).to_vec();
    files.push(binary.with_file_name(format!("__grp__{}.json", binary.file_stem().unwrap_or_default().display())));
    files
}

/// Returns the files that may be read for a `binary` of Triton's.
pub(super) fn files_beside(binary: &Path) -> Vec<PathBuf> {
    let mut files = IR_FILES.map(|kind| binary.with_extension(kind)).to_vec();
    files.extend(files.iter().find_map(|ir| triton_constants::source_file(ir)));
    files.extend(["json", "ptx", "amdgcn"].map(|kind| binary.with_extension(kind)));
    files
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
