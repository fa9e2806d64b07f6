//! Files that are not what regroom reads, each with what to do instead.

use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use super::Input;
use crate::Error;
use crate::ir::is_bitcode;

const EMIT_DEVICE_IR: &str = "`clang --cuda-device-only -S -emit-llvm -O2`";

/// `wanted` is the clang command that makes the right kind of IR.
pub(super) fn refuse_other_kinds(input: &Input, wants_host: bool) -> Result<(), Error> {
    static IR_START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\A(?-u:\s|;[^\n]*\n)*(source_filename|target |module asm|define |declare |attributes |[@%!$^])")
            .expect("valid pattern")
    });
    let bytes = &input.bytes[..];
    let has = |mark: &str| memmem::find(bytes, mark.as_bytes()).is_some();
    let emit = if wants_host { "`clang --cuda-host-only -S -emit-llvm`" } else { EMIT_DEVICE_IR };
    let (kind, advice) = match bytes {
        _ if bytes.trim_ascii().is_empty() => return Err(Error::input(format!("{} is empty", input.name))),
        _ if memmem::find(&bytes[..bytes.len().min(200)], b"__CLANG_OFFLOAD_BUNDLE__").is_some() => {
            ("a bundle of host and device code", format!("make one side's IR with {emit}"))
        }
        _ if is_bitcode(bytes) || input.is_mir || IR_START.is_match(bytes) => return Ok(()),
        [b'B', b'C', ..] => {
            ("bitcode that was saved as text, as PowerShell's `>` does", "write it again with `-o FILE`".into())
        }
        [0x7F, b'E', b'L', b'F', ..] | [0x50, 0xED, 0x55, 0xBA, ..] => {
            ("a compiled binary", format!("make IR from its source with {emit}"))
        }
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [b'P', b'K', 3, 4, ..] => {
            ("compressed", "unpack it first".into())
        }
        [0x03, 0x02, 0x23, 0x07, ..] => ("SPIR-V", "compile its source for nvptx64 or amdgcn instead".into()),
        // Damaged IR can hold any of the words below, and the reader says where the damage is.
        _ if has("\ndefine ") && !bytes.contains(&0) => return Ok(()),
        _ if has(".version") && has(".target") => {
            ("PTX", format!("regroom starts one step earlier: make IR with {emit}, or ask `ptxas -v` about this file"))
        }
        _ if has(".amdgcn_target") || has("s_endpgm") => {
            ("AMDGPU assembly", format!("regroom starts one step earlier: make IR with {emit}"))
        }
        _ if has("tt.func") || has("llvm.func") => {
            ("MLIR", "give the LLVM IR that is made from it, which is Triton's `.llir`".into())
        }
        _ if has("@triton.jit") || has("cuda.jit") => {
            ("Python source", "give the kernel's LLVM IR, as docs/front-ends.md shows".into())
        }
        _ if has("__kernel ") || has("kernel void ") => {
            ("OpenCL source", "make IR with `clang -x cl -target nvptx64-nvidia-nvcl -S -emit-llvm -O2`".into())
        }
        _ if has("__global__")
            || has("#include")
            || has("__device__")
            || has("<<<")
            || has("__attribute__((global))") =>
        {
            ("CUDA or HIP source", format!("make IR with {emit}"))
        }
        _ if bytes.contains(&0) => ("binary, and not LLVM bitcode", format!("make IR with {emit}")),
        _ => return Ok(()),
    };
    Err(Error::input(format!("{} is {kind}, not LLVM IR; {advice}", input.name)))
}

pub(super) fn wrong_triple(triple: &str) -> Error {
    let what = match triple.split('-').next().unwrap_or_default() {
        portable if portable.starts_with("spir") => {
            "regroom works on NVPTX and AMDGPU; compile the source for one of those".into()
        }
        _ => format!(
            "that is host IR, and regroom works on NVPTX and AMDGPU device IR, which {EMIT_DEVICE_IR} makes; `regroom launches` and --host read host IR"
        ),
    };
    Error::input(format!("the target is `{triple}`: {what}"))
}
