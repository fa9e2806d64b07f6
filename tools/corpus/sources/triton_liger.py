"""Compiles a Liger kernel to LLVM IR and a cubin with Triton's defaults, with no GPU and no torch.

usage: triton_liger.py SITE OUTDIR WORKDIR KERNEL [SM]

With SM, such as 90, it writes the PTX for that GPU instead.
"""

import ast
import importlib
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

SITE, OUT, WORK = map(Path, sys.argv[1:4])
sys.path[:0] = [str(SITE), str(WORK)]
os.environ["TRITON_CACHE_DIR"] = str(WORK / "tcache")
triton = importlib.import_module("triton")


@dataclass
class Kernel:
    name: str
    module: str
    function: str
    warps: int
    constants: dict[str, object]
    types: dict[str, str] = field(default_factory=dict)


def load(module: str) -> ModuleType:
    """Keeps only the @triton.jit functions and their constants, so that torch is not imported."""
    text = (SITE / "liger_kernel/ops" / f"{module}.py").read_text()
    kept = ["import triton, triton.language as tl", "from triton.language.extra.libdevice import rsqrt, tanh"]
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef) and any("triton.jit" in ast.unparse(d) for d in node.decorator_list):
            kept.append(f"@triton.jit\n{ast.get_source_segment(text, node)}")
        elif isinstance(node, ast.Assign | ast.AnnAssign) and "= tl.constexpr(" in ast.unparse(node):
            kept.append(ast.unparse(node))
    name = f"lk_{Path(module).name}"
    (WORK / f"{name}.py").write_text("\n".join(kept) + "\n")
    importlib.invalidate_caches()
    return importlib.import_module(name)


def build(kernel: Kernel, sm: int | None) -> None:
    function = getattr(load(kernel.module), kernel.function)
    signature = {
        name: "constexpr"
        if name in kernel.constants
        else kernel.types.get(name, "*fp32" if name.endswith("_ptr") else "i32")
        for name in function.arg_names
    }
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, (name, kind) in enumerate(signature.items())
        if kind.startswith("*") or (kind == "i32" and ("stride" in name or name == "n_cols"))
    }
    constants = {name: value for name, value in kernel.constants.items() if name in signature}
    source = triton.compiler.ASTSource(function, signature, constants, aligned)
    target = triton.backends.compiler.GPUTarget("cuda", sm or 80, 32)
    compiled = triton.compile(source, target=target, options={"num_warps": kernel.warps})
    if sm:
        (OUT / f"triton_{kernel.name}_sm{sm}.ptx").write_text(compiled.asm["ptx"])
        return
    (OUT / f"triton_{kernel.name}.ll").write_text(compiled.asm["llir"])
    (OUT / f"triton_{kernel.name}.cubin").write_bytes(compiled.asm["cubin"])


# fmt: off
WIDE_NORM = {"BLOCK_SIZE": 16384, "X_dtype": triton.language.float32, "casting_mode": 0,
             "elementwise_affine": True, "COMPUTE_DW": True, "COMPUTE_DB": True, "has_dS_out": True, "has_shift": True,
             "rows_per_modulation": 1}
WIDE_GATE: dict[str, object] = {"BLOCK_SIZE": 32768, "n_cols": 32768}
KERNELS = [
    Kernel("layernorm_bwd", "layer_norm", "_layer_norm_backward_kernel", 8,
           {"rows_per_program": 32, "BLOCK_SIZE": 4096, "COMPUTE_DW": True, "COMPUTE_DB": True}),
    Kernel("rmsnorm_bwd", "rms_norm", "_rms_norm_backward_kernel", 8,
           {"X_dtype": triton.language.float32, "casting_mode": 0, "elementwise_affine": True, "BLOCK_SIZE": 4096,
            "COMPUTE_DW": True},
           {"offset": "fp32"}),
    Kernel("attn_qk", "fused_neighborhood_attention", "_fused_neighborhood_attention_qk_kernel", 4,
           {"batch_size": 2, "num_heads": 8, "seq_len": 1024, "head_dim": 128, "scale": 0.088, "kernel_size": 7,
            "dilation": 1, "BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "num_stages": 2, "num_warps": 4,
            "q_dim_stride": 1, "k_dim_stride": 1, "qk_seq2_stride": 1}),
    Kernel("mm_int8int2", "experimental/mm_int8int2", "matmul_kernel", 4,
           {"K": 4096, "BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8, "stride_ak": 1,
            "stride_bn": 1, "stride_cn": 1},
           {"a_ptr": "*i8", "b_ptr": "*u8", "c_ptr": "*i32"}),
    # These spill with the warps that Liger gives their widths.
    Kernel("wide_layernorm_bwd", "layer_norm", "_layer_norm_backward_kernel", 16, WIDE_NORM | {"rows_per_program": 4}),
    Kernel("wide_rmsnorm_bwd", "rms_norm", "_rms_norm_backward_kernel", 16, WIDE_NORM, {"offset": "fp32"}),
    Kernel("wide_add_rmsnorm_bwd", "fused_add_rms_norm", "_fused_add_rms_norm_backward_kernel", 16,
           WIDE_NORM | {"rows_per_program": 4}, {"offset": "fp32"}),
    Kernel("wide_modulated_fwd", "modulated_rms_norm", "_modulated_rms_norm_forward_kernel", 16, WIDE_NORM,
           {"eps": "fp32", "offset": "fp32"}),
    Kernel("wide_modulated_bwd", "modulated_rms_norm", "_modulated_rms_norm_backward_kernel", 16,
           WIDE_NORM | {"offset": 0.0}),
    Kernel("wide_geglu_bwd", "geglu", "_geglu_tanh_backward_kernel", 32, WIDE_GATE,
           {"dc": "*fp32", "a": "*fp32", "b": "*fp32"}),
    Kernel("wide_swiglu_bwd", "swiglu", "_swiglu_backward_kernel", 32, WIDE_GATE, {"gate_multiplier": "fp32"}),
]
# fmt: on

build(next(kernel for kernel in KERNELS if kernel.name == sys.argv[4]), int(sys.argv[5]) if sys.argv[5:] else None)
