"""Generates MIR of any size, for measuring how regroom scales."""

HELD = 48


def kernel(name: str, instructions: int, blocks: int) -> str:
    """Returns a kernel that holds 48 values throughout. Every other block is a loop, and each feeds the next."""
    # llc's verifier needs blocks times registers of memory, and passes over a function with this mark.
    lines = ["---", f"name: {name}", "tracksRegLiveness: true", "failedISel: true", "body: |", "  bb.0:"]
    lines.append(f"    %0:b64 = LD_i64 0, 0, 101, 3, 64, -1, &{name}_param_0, 0")
    lines += [f"    %{held}:b32 = LD_i32 8, 0, 1, 3, 32, -1, %0, {4 * held}" for held in range(1, HELD + 1)]
    last = HELD
    for block in range(1, blocks + 1):
        lines.append(f"  bb.{block}:")
        for _ in range(instructions // blocks - 2):
            last += 1
            lines.append(f"    %{last}:b32 = MAD_LO_S32rrr %{last - 1}, %{1 + last % HELD}, %{1 + last * 7 % HELD}")
        lines.append(f"    ST_i32 %{last}, 8, 0, 1, 32, %0, 0")
        if block % 2 == 1:
            lines.append(f"    %{last + 1}:b1 = SETP_i32ri %{last}, 0, 0")
            lines.append(f"    %{last + 2}:b32 = LD_i32 8, 0, 1, 3, 32, -1, %0, 0")
            lines.append(f"    CBranch %{last + 1}, %bb.{block}")
            last += 2
    lines += [f"  bb.{blocks + 1}:", "    Return", "...", ""]
    return "\n".join(lines)


def module(functions: int, instructions: int, blocks: int, has_block: bool) -> str:
    names = [f"k{index}" for index in range(functions)]
    bound = '"nvvm.maxntid"="128" ' if has_block else ""
    definitions = [f"  define ptx_kernel void @{name}(i64 %p) {bound}{{\n    ret void\n  }}\n" for name in names]
    header = '--- |\n  target triple = "nvptx64-nvidia-cuda"\n' + "".join(definitions) + "...\n"
    return header + "".join(kernel(name, instructions, blocks) for name in names)
