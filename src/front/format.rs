//! Tells IR, MIR and PTX apart by their content, and says what to do with a file that is none of them.

use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use crate::diagnostic::Flag;
use crate::ir::is_bitcode;
use crate::request::Input;
use crate::toolchain::LlcInput;
use crate::{Error, ptx};

pub(super) const EMIT_DEVICE_IR: &str = "`clang --cuda-device-only -S -emit-llvm -O2`";
pub(super) const EMIT_HOST_IR: &str = "`clang --cuda-host-only -S -emit-llvm`";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// This is text or bitcode, and also whatever is not recognised.
    Ir,
    Mir,
    Ptx,
}

impl Format {
    pub fn of(input: &Input) -> Self {
        if ptx::starts_as_ptx(&input.bytes) {
            Self::Ptx
        } else if starts_as_yaml(&input.bytes) {
            Self::Mir
        } else {
            Self::Ir
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ir => "IR",
            Self::Mir => "MIR",
            Self::Ptx => "PTX",
        }
    }
}

/// MIR is YAML, so its first line that is neither blank nor a comment opens a document.
fn starts_as_yaml(bytes: &[u8]) -> bool {
    let mut lines = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(b"#"));
    first.is_some_and(|line| line.starts_with(b"---"))
}

/// Returns whether llc has a part in compiling the input, so that its flags have an effect.
pub(crate) fn meets_llc(input: &Input) -> bool {
    Format::of(input) != Format::Ptx
}

/// Describes IR or MIR as llc is given it.
pub(super) fn for_llc(input: &Input) -> LlcInput<'_> {
    let is_mir = Format::of(input) == Format::Mir;
    // llc takes a file named `.mir` for MIR, whatever is in it.
    let is_misnamed = |path: &Path| !is_mir && path.extension().is_some_and(|extension| extension == "mir");
    let path = input.path.as_deref().filter(|path| !is_misnamed(path));
    LlcInput { bytes: &input.bytes, is_mir, path, user_name: Some(&input.name) }
}

/// Returns the IR: all of the input, or the first document if it is MIR.
pub(super) fn ir_of(input: &Input) -> &[u8] {
    if Format::of(input) == Format::Mir
        && let Some(end) = memmem::find(&input.bytes, b"\n...")
    {
        return &input.bytes[..end];
    }
    &input.bytes
}

/// A file that is neither IR nor MIR.
struct OtherKind {
    what: &'static str,
    advice: String,
}

impl OtherKind {
    fn new(what: &'static str, advice: impl Into<String>) -> Self {
        Self { what, advice: advice.into() }
    }
}

/// Refuses an input that is plainly not IR or MIR. `emit` is the clang command that makes the IR that is wanted.
pub(super) fn refuse_other_kinds(input: &Input, emit: &str) -> Result<(), Error> {
    let name = &input.name;
    if input.bytes.trim_ascii().is_empty() {
        return Err(Error::input(format!("{name} is empty")));
    }
    match other_kind(input, emit) {
        Some(OtherKind { what, advice }) => Err(Error::input(format!("{name} is {what}, not LLVM IR; {advice}"))),
        None => Ok(()),
    }
}

fn starts_as_ir(bytes: &[u8]) -> bool {
    static IR_START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\A(?-u:\s|;[^\n]*\n)*(source_filename|target |module asm|define |declare |attributes |[@%!$^])")
            .expect("valid pattern")
    });
    is_bitcode(bytes) || IR_START.is_match(bytes)
}

/// Returns whether the input is assembly for an AMD GPU. IR and MIR can quote such assembly, and stay what they are.
pub(super) fn is_amd_assembly(input: &Input) -> bool {
    static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m-u)^[ \t]*\.(amdgcn_target|amdhsa_kernel|amdgpu_metadata|hsa_code_object_version)\b")
            .expect("valid pattern")
    });
    Format::of(input) == Format::Ir && !starts_as_ir(&input.bytes) && DIRECTIVE.is_match(&input.bytes)
}

/// Returns whether a file with this start is for LLVM's reader, which will say where it is damaged if it is.
pub(crate) fn may_be_ir(start: &Input) -> bool {
    let has_function = memmem::find(&start.bytes, b"\ndefine ").is_some();
    starts_as_ir(&start.bytes) || start.bytes.starts_with(b"; ") || has_function || Format::of(start) == Format::Mir
}

/// Returns the error for a file with this start, which should have been the host's IR.
pub(crate) fn not_host_ir(start: &Input) -> Error {
    let refusal = refuse_other_kinds(start, EMIT_HOST_IR).err();
    refusal.unwrap_or_else(|| Error::input(format!("{} is not LLVM IR", start.name)))
}

fn other_kind(input: &Input, emit: &str) -> Option<OtherKind> {
    let bytes = &input.bytes[..];
    let start = &bytes[..bytes.len().min(200)];
    if memmem::find(start, b"__CLANG_OFFLOAD_BUNDLE__").is_some() {
        return Some(OtherKind::new("a bundle of host and device code", format!("make one side's IR with {emit}")));
    }
    match Format::of(input) {
        Format::Ptx => Some(OtherKind::new("PTX", "only `analyze`, `diff` and `compile` take that, as their input")),
        Format::Mir => None,
        Format::Ir if starts_as_ir(bytes) => None,
        Format::Ir => by_magic_number(bytes, emit).or_else(|| by_contents(bytes, emit)),
    }
}

fn by_magic_number(bytes: &[u8], emit: &str) -> Option<OtherKind> {
    let kind = match bytes {
        [b'B', b'C', ..] => {
            OtherKind::new("bitcode that was saved as text, as PowerShell's `>` does", "write it again with `-o FILE`")
        }
        // These start an ELF file and a fatbin.
        [0x7F, b'E', b'L', b'F', ..] | [0x50, 0xED, 0x55, 0xBA, ..] => OtherKind::new(
            "a compiled binary",
            format!("`analyze` and `diff` read that; make IR from its source with {emit}"),
        ),
        // These start the files of gzip, zstd and zip.
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [b'P', b'K', 3, 4, ..] => {
            OtherKind::new("compressed", "unpack it first")
        }
        [0x03, 0x02, 0x23, 0x07, ..] => OtherKind::new("SPIR-V", "compile its source for nvptx64 or amdgcn instead"),
        _ if is_pickle(bytes) => {
            OtherKind::new("a pickle", "loading one runs code, so regroom never does; save the kernel's PTX or cubin")
        }
        _ => return None,
    };
    Some(kind)
}

/// A pickle starts with its protocol, and from protocol 4 on with a frame.
pub(super) fn is_pickle(start: &[u8]) -> bool {
    matches!(start, [0x80, 2 | 3, ..] | [0x80, 4 | 5, 0x95, ..])
}

fn by_contents(bytes: &[u8], emit: &str) -> Option<OtherKind> {
    static PTX_STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m-u)^\s*((\.(visible|extern|weak)\s*)?\.(entry|func)\b|\.address_size\b|\.reg\s*\.)")
            .expect("valid pattern")
    });
    static PTX_VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m-u)^\s*\.version\b").expect("valid pattern"));

    let has = |mark: &str| memmem::find(bytes, mark.as_bytes()).is_some();
    let has_any = |marks: &[&str]| marks.iter().any(|mark| has(mark));
    let is_binary = bytes.contains(&0);

    // Damaged IR can hold any of the words below, and the reader says where the damage is.
    if has("\ndefine ") && !is_binary {
        return None;
    }

    let kind = if !is_binary && !PTX_VERSION.is_match(bytes) && PTX_STATEMENT.is_match(bytes) {
        OtherKind::new(
            "PTX without its header",
            "start it with lines such as `.version 8.0`, `.target sm_80` and `.address_size 64`",
        )
    } else if has_any(&[".amdgcn_target", "s_endpgm"]) {
        OtherKind::new(
            "AMDGPU assembly",
            format!("`analyze` and `diff` read that; make IR from its source with {emit}"),
        )
    } else if has(".version") && has(".target") && !is_binary {
        OtherKind::new("PTX with other text before its `.version`", "`cuobjdump -xptx all` writes each module alone")
    } else if has_any(&["tt.func", "llvm.func"]) {
        OtherKind::new("MLIR", "give the LLVM IR that is made from it, which is Triton's `.llir`")
    } else if has_any(&["@triton.jit", "cuda.jit"]) {
        OtherKind::new("Python source", "give the kernel's LLVM IR, as docs/front-ends.md shows")
    } else if has_any(&["__kernel ", "kernel void "]) {
        OtherKind::new("OpenCL source", "make IR with `clang -x cl -target nvptx64-nvidia-nvcl -S -emit-llvm -O2`")
    } else if has_any(&["__global__", "#include", "__device__", "<<<", "__attribute__((global))"]) {
        OtherKind::new("CUDA or HIP source", format!("make IR with {emit}"))
    } else if is_binary {
        OtherKind::new("binary, and not LLVM bitcode", format!("make IR with {emit}"))
    } else {
        return None;
    };
    Some(kind)
}

/// Returns the error for IR whose target is neither NVPTX nor AMDGPU.
pub(super) fn wrong_triple(triple: &str) -> Error {
    let advice = if triple.starts_with("spir") {
        "regroom works on NVPTX and AMDGPU; compile the source for one of those".to_owned()
    } else {
        format!(
            "that is host IR, and regroom works on NVPTX and AMDGPU device IR, which {EMIT_DEVICE_IR} makes; \
             `regroom launches` and {} read host IR",
            Flag("host")
        )
    };
    Error::input(format!("the target is `{triple}`: {advice}"))
}
