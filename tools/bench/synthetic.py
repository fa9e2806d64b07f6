"""Generates MIR and IR of any size, for measuring how regroom scales."""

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


def function(name: str, body: list[str], is_kernel: bool) -> str:
    """Returns a function in IR. Its body gets `%own`, which points at the thread's data, and gives `%result`."""
    if not is_kernel:
        lines = [f"define float @{name}(ptr %own, i32 %n) noinline {{", "entry:", *body, "ret float %result"]
        return "\n  ".join(lines) + "\n}\n"
    lines = [
        f'define ptx_kernel void @{name}(ptr %p, i32 %n) "nvvm.maxntid"="256" {{',
        "entry:",
        "%thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
        f"%own = getelementptr [{HELD} x float], ptr %p, i32 %thread",
        *body,
        "store float %result, ptr %own",
        "ret void",
    ]
    return "\n  ".join(lines) + "\n}\n"


def holding(values: int) -> list[str]:
    """Returns a body that keeps this many values live across a loop."""
    lines = []
    for held in range(values):
        lines += [f"%a{held} = getelementptr float, ptr %own, i32 {held}", f"%v{held} = load float, ptr %a{held}"]
    lines += [
        "br label %loop",
        "loop:",
        "%i = phi i32 [0, %entry], [%next, %loop]",
        f"%s0 = phi float [1.0, %entry], [%s{values}, %loop]",
        "%at = getelementptr float, ptr %own, i32 %i",
        "%x = load volatile float, ptr %at",
    ]
    lines += [f"%s{k + 1} = call float @llvm.fma.f32(float %s{k}, float %x, float %v{k})" for k in range(values)]
    return [
        *lines,
        "%next = add i32 %i, 1",
        "%more = icmp slt i32 %next, %n",
        "br i1 %more, label %loop, label %done, !llvm.loop !0",
        "done:",
        f"%result = fneg float %s{values}",
    ]


def calling(callee: str) -> list[str]:
    """Returns a body that keeps one value live across a call."""
    return [
        "%kept = load volatile float, ptr %own",
        f"%got = call float @{callee}(ptr %own, i32 %n)",
        "%result = fadd float %kept, %got",
    ]


def ir_module(functions: list[str]) -> str:
    unrolling = '!0 = distinct !{!0, !1}\n!1 = !{!"llvm.loop.unroll.disable"}\n'
    return 'target triple = "nvptx64-nvidia-cuda"\n' + "".join(functions) + unrolling


def separate_kernels(count: int) -> str:
    """Every tenth kernel is short of registers. The others need only be measured."""
    return ir_module([function(f"k{k}", holding(4 if k % 10 else HELD), is_kernel=True) for k in range(count)])


def kernels_with_one_callee(count: int) -> str:
    """The callee is short of registers, so each kernel that is demoted gets a copy of it."""
    kernels = [function(f"k{k}", calling("callee"), is_kernel=True) for k in range(count)]
    return ir_module([function("callee", holding(HELD), is_kernel=False), *kernels])


def chain_of_calls(count: int) -> str:
    links = [function(f"f{k}", calling(f"f{k - 1}"), is_kernel=False) for k in range(1, count)]
    kernel = function("k", calling(f"f{count - 1}"), is_kernel=True)
    return ir_module([function("f0", holding(HELD), is_kernel=False), *links, kernel])


def arrays_in_turn(arrays: int, blocks: int) -> str:
    """Returns a kernel of PTX that uses its arrays one after another, in so many basic blocks with a barrier each."""
    lines = [".version 8.0", ".target sm_80", ".address_size 64", ".entry k(.param .u64 out) {"]
    lines += [f".reg .b32 t, v, %r<{blocks}>; .reg .b64 a; .reg .pred p;"]
    lines += [f".shared .align 4 .b8 array{array}[{1024 + 4 * (array % 7)}];" for array in range(arrays)]
    lines += ["mov.u32 t, %tid.x; mov.u32 v, %ctaid.x; setp.eq.u32 p, v, 0;"]
    for block in range(blocks):
        address = f"%r{block}"
        lines += [f"mov.u32 {address}, array{block * arrays // blocks}; mad.lo.u32 {address}, t, 4, {address};"]
        lines += [f"st.shared.u32 [{address}], v; @p bra next{block}; ld.shared.u32 v, [{address}];"]
        lines += [f"next{block}: bar.sync 0;"]
    lines += ["ld.param.u64 a, [out]; st.global.u32 [a], v; ret; }"]
    return "\n".join(lines) + "\n"
