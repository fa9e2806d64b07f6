"""Runs a kernel of an AMD code object in tinygrad's emulator, which computes each instruction from AMD's own pseudo-code.

This file is only the dispatcher, and it is made to be unforgiving. Waves take turns at every instruction, each has its own
scratch, and all memory starts out as garbage. A load's result arrives as late as the wait counters allow.

It makes up for gaps in the emulator. It gives the pseudo-code of `addtid` its inputs. It runs calls, returns and RDNA's
indexed moves. And it gives each lane its own part of a scratch buffer, as the hardware does by swizzling.
"""

import ctypes
import importlib
import math
import random
import re
import struct
import subprocess
import sys
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

GARBAGE = 0xDEADBEEF
MOST_STEPS = 20_000_000
# No real buffer has this last word in its descriptor.
SCRATCH_BUFFER = [0, 0, 0xFFFFFFFF, 0x5C7A7C11]
LISTED = re.compile(r"^\t(\S+) ?(.*?)\s*// ([0-9A-F]+):", re.MULTILINE)
VECTOR = re.compile(r"([va])(?:(\d+)|\[(\d+):(\d+)\])")

Argument = bytes | bytearray
# A register file, the index of a word in it, and the word.
Write = tuple[Any, int, int]


def load_emulator(checkout: Path) -> Any:
    """Returns tinygrad's module."""
    sys.path.insert(0, str(checkout))
    emulator: Any = importlib.import_module("test.mockgpu.amd.emu")
    parse, compile_access = emulator.parse_pcode, emulator._compile_mem_op

    def compile_with_m0(instruction: Any, context: Any) -> Any:
        m0 = context.rsgpr_dyn(emulator._c(124 if context.wave_size == 64 else 125))
        names = {"laneID": "laneId", "DATA0": "DATA"}
        emulator.parse_pcode = lambda code, given: parse(
            code, {"M0": m0} | {name: given[own] for name, own in names.items() if own in given} | given
        )
        try:
            return compile_access(instruction, context)
        finally:
            emulator.parse_pcode = parse

    for kind, handler in emulator._INST_HANDLERS.items():
        if handler is compile_access:
            emulator._INST_HANDLERS[kind] = compile_with_m0
    return emulator


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def address_of(buffer: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def garbage(size: int) -> bytearray:
    return bytearray(struct.pack("I", GARBAGE) * (size // 4 + 1))


class CodeObject:
    """A linked code object, laid out in memory."""

    def __init__(self, path: Path) -> None:
        file = path.read_bytes()
        segments = re.findall(r"LOAD +(\S+) (\S+) \S+ (\S+) (\S+)", output_of("llvm-readelf-22", "-lW", path))
        numbers = [[int(number, 16) for number in segment] for segment in segments]
        self.image = bytearray(max(address + size for _, address, _, size in numbers) + 64)
        for offset, address, size, _ in numbers:
            self.image[address : address + size] = file[offset : offset + size]
        symbols = re.findall(r"^(\w+) \w (\S+)$", output_of("llvm-nm-22", path), re.MULTILINE)
        self.symbols = {name: int(address, 16) for address, name in symbols}
        self.notes = output_of("llvm-readelf-22", "--notes", path)
        self.gpu = re.findall(r"--(gfx\w+)", self.notes)[0]
        listed = LISTED.findall(output_of("llvm-objdump-22", "-d", path))
        self.listing: dict[int, tuple[str, str]] = {
            int(address, 16): (mnemonic, operands) for mnemonic, operands, address in listed
        }

    def metadata(self, kernel: str) -> str:
        return next(entry for entry in self.notes.split("\n  - ") if re.search(rf"\n    \.name: +{kernel}\n", entry))


@dataclass
class Wave:
    state: Any
    scratch: bytearray
    pointers: list[ctypes.c_uint64]
    under_way: dict[str, deque[list[Write]]] = field(default_factory=lambda: {"vmcnt": deque(), "lgkmcnt": deque()})

    def lanes(self) -> list[int]:
        mask = self.state._read_sgpr(126) | self.state._read_sgpr(127) << 32
        return [lane for lane in range(self.state.wave_size) if mask >> lane & 1]

    def transfer(self, mnemonic: str, pairs: list[int]) -> None:
        """Runs `s_getpc_b64`, `s_setpc_b64` or `s_swappc_b64`."""
        state = self.state
        following = state.pc + 4
        target = state._read_sgpr(pairs[-1]) | state._read_sgpr(pairs[-1] + 1) << 32
        if mnemonic != "s_setpc_b64":
            state._write_sgpr(pairs[0], following)
            state._write_sgpr(pairs[0] + 1, following >> 32)
        state.pc = following if mnemonic == "s_getpc_b64" else target

    def move_indexed(self, mnemonic: str, operands: str) -> None:
        """Runs RDNA's move from or to the VGPR whose number is raised by `m0`."""
        if not re.fullmatch(r"v\d+, v\d+", operands):
            raise RuntimeError(f"only a move between VGPRs can be indexed: {operands}")
        to, source = (int(name[1:]) for name in operands.split(", "))
        index = self.state._read_sgpr(125)
        to, source = (to, source + index) if "movrels" in mnemonic else (to + index, source)
        for lane in self.lanes():
            self.state._write_vgpr(to, lane, self.state._read_vgpr(source, lane))

    def words(self, operand: str) -> tuple[Any, range]:
        """Returns the file of an operand, and where each of its registers starts."""
        found = VECTOR.match(operand)
        assert found, operand
        first, last = int(found[2] or found[3]), int(found[2] or found[4])
        buffer = self.state.accvgpr_buf if found[1] == "a" else self.state.vgpr_buf
        size = self.state.wave_size
        return buffer.as_memoryview(force_zero_copy=True).cast("I"), range(first * size, (last + 1) * size, size)


class Launch:
    """One launch of a kernel. The buffers among its arguments are changed in place."""

    def __init__(self, emulator: Any, code: CodeObject, kernel: str, block: list[int], dynamic_lds: int) -> None:
        self.emulator, self.code, self.kernel, self.block = emulator, code, kernel, block
        start = code.symbols[f"{kernel}.kd"]
        static_lds, self.frame, self.kernarg_bytes, entry = struct.unpack_from("IIIxxxxq", code.image, start)
        self.rsrc2, self.properties = struct.unpack_from("IH", code.image, start + 52)
        self.lds_bytes = static_lds + dynamic_lds
        self.base = address_of(code.image)
        self.entry = self.base + start + entry
        self.is_cdna = code.gpu.startswith("gfx9")
        self.arch, self.wave_size = ("cdna", 64) if self.is_cdna else ("rdna3", 32)
        self.runners: dict[int, Any] = {}

    def run(self, groups: list[int], arguments: list[Argument]) -> None:
        kernarg = self.kernarg(groups, arguments)
        packet = bytearray(struct.pack("4x3H2x3I40x", *self.block, *(g * b for g, b in zip(groups, self.block))))
        inputs: list[list[int] | int] = [SCRATCH_BUFFER, address_of(packet), 0, address_of(kernarg), 0, 0]
        user: list[int] = []
        for bit, value in enumerate(inputs):
            if self.properties >> bit & 1:
                user += value if isinstance(value, list) else [value & 0xFFFFFFFF, value >> 32]
        for y in range(groups[1]):
            for x in range(groups[0]):
                self.run_group(x, y, user)

    def kernarg(self, groups: list[int], arguments: list[Argument]) -> bytearray:
        hidden = {f"hidden_group_size_{axis}": size for axis, size in zip("xyz", self.block)}
        hidden |= {f"hidden_block_count_{axis}": count for axis, count in zip("xyz", groups)}
        hidden["hidden_grid_dims"] = 3
        kernarg, given = bytearray(self.kernarg_bytes + 64), iter(arguments)
        fields = r"\.offset: +(\d+)\n(?:.*\n)*? +\.size: +(\d+)\n(?:.*\n)*? +\.value_kind: +(\w+)"
        for offset, size, kind in re.findall(fields, self.code.metadata(self.kernel)):
            value = hidden.get(kind, 0).to_bytes(int(size), "little") if kind.startswith("hidden") else next(given)
            value = struct.pack("Q", address_of(value)) if isinstance(value, bytearray) else value
            kernarg[int(offset) : int(offset) + len(value)] = value
        return kernarg

    def run_group(self, x: int, y: int, user: list[int]) -> None:
        # The spare bytes catch an access behind the LDS that the kernel has asked for.
        lds = garbage(1 << 17)
        waves = [self.new_wave(first, x, y, user, lds) for first in range(0, math.prod(self.block), self.wave_size)]
        running, steps = list(waves), 0
        while running:
            waiting = []
            while running:
                steps += 1
                if steps > MOST_STEPS:
                    raise RuntimeError(f"a group runs over {MOST_STEPS:,} instructions")
                wave = random.choice(running)
                mnemonic = self.step(wave)
                if mnemonic in ("s_barrier", "s_endpgm"):
                    running.remove(wave)
                    waiting += [wave] if mnemonic == "s_barrier" else []
            running = waiting
        if lds[self.lds_bytes :] != garbage(1 << 17)[self.lds_bytes :]:
            raise RuntimeError("it writes behind its LDS")
        if any(wave.scratch[self.frame * self.wave_size :].strip(b"\xde\xad\xbe\xef") for wave in waves):
            raise RuntimeError("it writes behind its scratch")

    def new_wave(self, first: int, x: int, y: int, user: list[int], lds: bytearray) -> Wave:
        threads = math.prod(self.block)
        shape = (self.entry, first, threads, *self.block, 0, self.rsrc2, self.frame, self.arch, x, y, 0)
        state = self.emulator._init_wave(*shape, user, self.wave_size)
        # The hardware gives a thread only the numbers that the descriptor asks for.
        for lane in range(self.wave_size):
            state._write_vgpr(0, lane, state._read_vgpr(0, lane) & (1 << 10 * (1 + (self.rsrc2 >> 11 & 3))) - 1)
        state._write_sgpr(124 if self.is_cdna else 125, GARBAGE)
        scratch = garbage(self.frame * self.wave_size + 65536)
        files = [buffer._buf.va_addr for buffer in (state.sgpr_buf, state.vgpr_buf, state.accvgpr_buf)]
        pointers = [files[0], files[1], 0, address_of(lds), address_of(scratch), files[2]]
        return Wave(state, scratch, [ctypes.c_uint64(pointer) for pointer in pointers])

    def step(self, wave: Wave) -> str:
        """Runs the wave's next instruction, and returns its mnemonic."""
        pc = wave.state.pc
        mnemonic, operands = self.code.listing[pc - self.base]
        family, _, operation = mnemonic.partition("_")
        if "src_private_base" in operands or "src_shared_base" in operands:
            raise RuntimeError("the emulator has no flat addresses for scratch or LDS")
        if family == "buffer" and operation.startswith(("load", "store")):
            self.access_scratch_buffer(wave, operation, operands)
            wave.state.pc = pc + 8
        elif family == "buffer":
            # The others of this family that llc writes only control caches.
            wave.state.pc = pc + 8
        elif mnemonic in ("v_movrels_b32_e32", "v_movreld_b32_e32"):
            wave.move_indexed(mnemonic, operands)
            wave.state.pc = pc + 4
        elif mnemonic.endswith("pc_b64"):
            wave.transfer(mnemonic, [int(first) for first in re.findall(r"s\[(\d+):", operands)])
        else:
            if pc not in self.runners:
                (program, runtime), _ = self.emulator._decode_at(pc, self.arch)
                self.runners[pc] = (runtime.fxn, program.arg.globals)
            function, used = self.runners[pc]
            function(*[wave.pointers[index] for index in used])

        if mnemonic == "s_waitcnt":
            for counter, count in re.findall(r"(vmcnt|lgkmcnt)\((\d+)\)", operands):
                while len(wave.under_way[counter]) > int(count):
                    for file, index, word in wave.under_way[counter].popleft():
                        file[index] = word
        elif family in ("ds", "buffer", "global", "scratch"):
            is_load = operation.startswith(("load", "read"))
            if is_load or family == "ds" or (self.is_cdna and operation.startswith("store")):
                late = self.withhold(wave, operands) if is_load and "d16" not in operation else []
                wave.under_way["lgkmcnt" if family == "ds" else "vmcnt"].append(late)
        return mnemonic

    def withhold(self, wave: Wave, operands: str) -> list[Write]:
        """Takes a load's result out of its registers again, and returns it."""
        file, starts = wave.words(operands)
        late = [(file, start + lane, file[start + lane]) for lane in wave.lanes() for start in starts]
        for _, index, _ in late:
            file[index] = GARBAGE
        return late

    def access_scratch_buffer(self, wave: Wave, operation: str, operands: str) -> None:
        data, vector, buffer, rest = operands.split(", ")
        scalar, *modifiers = rest.split()
        if (
            wave.state._read_sgpr(int(buffer.rstrip("]").split(":")[1])) != SCRATCH_BUFFER[3]
            or "dword" not in operation
        ):
            raise RuntimeError(f"only whole words of scratch can be a buffer: {operands}")
        offset = sum(int(modifier[7:]) for modifier in modifiers if modifier.startswith("offset:"))
        offset += wave.state._read_sgpr(int(scalar[1:])) // self.wave_size if scalar.startswith("s") else 0
        file, starts = wave.words(data)
        memory = memoryview(wave.scratch).cast("I")
        for lane in wave.lanes():
            own = offset + (wave.state._read_vgpr(int(vector[1:]), lane) if vector != "off" else 0) & 0xFFFFFFFF
            for word, start in enumerate(starts, own // 4):
                if operation.startswith("load"):
                    file[start + lane] = memory[word * self.wave_size + lane]
                else:
                    memory[word * self.wave_size + lane] = file[start + lane]
