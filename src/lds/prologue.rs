//! Writes the scalar code that finds a wave's columns in the slab, before the kernel's first instruction.
//!
//! No register has the number of a wave within its group. But threads are dealt to waves in the order of
//! `x + width * (y + height * z)`, so the first lane's numbers tell it. At the edge of a grid, OpenCL may launch a group
//! that is narrower than the packet says. The sum then grows faster from wave to wave, which still keeps waves apart.

use super::edits::{OWN_LABEL, PROLOGUE, commented};
use super::kernel::{Kernel, Obstacle};
use super::plan::Slab;

/// The packet has the group's width and height at this byte, in 16 bits each.
const GROUP_SIZE_IN_PACKET: u32 = 4;

pub(super) struct Prologue {
    pub lines: Vec<String>,
    /// It uses the SGPRs below this one.
    pub sgprs: u32,
}

/// `result` is the register that gets the address of the wave's first column.
pub(super) fn prologue(kernel: &Kernel<'_>, slab: Slab, result: &str) -> Result<Prologue, Obstacle> {
    let mut code = Vec::new();
    let mut temporaries = 0;
    if slab.columns == kernel.wave_size {
        code.push(format!("s_mov_b32 {result}, {}", slab.address));
    } else {
        temporaries = first_thread(kernel, slab, &mut code)?;
        let thread = format!("s{}", kernel.entry.first_free_sgpr);
        code.push(format!("s_and_b32 {thread}, {thread}, {}", 1024 - kernel.wave_size));
        code.push(format!("s_lshl_b32 {thread}, {thread}, 2"));
        code.push(format!("s_add_u32 {result}, {thread}, {}", slab.address));
    }
    // On gfx9, an access to LDS must not come right after the write of `m0`.
    code.push("s_nop 0".into());

    let lines = code.into_iter().map(|line| if line.ends_with(':') { line } else { commented(&line, PROLOGUE) });
    Ok(Prologue { lines: lines.collect(), sgprs: kernel.entry.first_free_sgpr + temporaries })
}

/// Puts the number of the wave's first thread into the first free SGPR. Returns how many SGPRs that takes.
fn first_thread(kernel: &Kernel<'_>, slab: Slab, code: &mut Vec<String>) -> Result<u32, Obstacle> {
    let entry = kernel.entry;
    let [x, y, z, sizes, height] = [0, 1, 2, 3, 4].map(|number| format!("s{}", entry.first_free_sgpr + number));
    let required = slab.required.map(|block| block.dimensions());
    code.push(format!("v_readfirstlane_b32 {x}, v0"));
    if matches!(required, Some([_, 1, 1])) {
        return Ok(1);
    }

    if kernel.has_packed_numbers() {
        code.push(format!("s_bfe_u32 {y}, {x}, 0xa000a"));
        code.push(format!("s_bfe_u32 {z}, {x}, 0xa0014"));
        code.push(format!("s_and_b32 {x}, {x}, 0x3ff"));
    } else {
        code.push(format!("v_readfirstlane_b32 {y}, v1"));
        code.push(if entry.dimensions == 3 {
            format!("v_readfirstlane_b32 {z}, v2")
        } else {
            format!("s_mov_b32 {z}, 0")
        });
    }

    // The packet may be in the host's memory. A launch in one dimension never has to read it.
    let label = format!("{OWN_LABEL}{}", kernel.function.lines.start);
    code.push(format!("s_or_b32 {sizes}, {y}, {z}"));
    code.push(format!("s_cbranch_scc0 {label}"));
    match (required, entry.packet) {
        (Some([width, height, _]), _) => code.push(format!("s_mov_b32 {sizes}, {:#x}", height << 16 | width)),
        (None, Some(packet)) => {
            let load = if kernel.gpu.number() >= 0x1100 { "s_load_b32" } else { "s_load_dword" };
            code.push(format!("{load} {sizes}, s[{packet}:{}], {GROUP_SIZE_IN_PACKET}", packet + 1));
            code.push("s_waitcnt lgkmcnt(0)".into());
        }
        (None, None) => return Err(Obstacle::new("llc has not given it the size of its group")),
    }
    code.push(format!("s_lshr_b32 {height}, {sizes}, 16"));
    code.push(format!("s_mul_i32 {z}, {z}, {height}"));
    code.push(format!("s_add_u32 {y}, {y}, {z}"));
    code.push(format!("s_and_b32 {sizes}, {sizes}, 0xffff"));
    code.push(format!("s_mul_i32 {y}, {y}, {sizes}"));
    code.push(format!("s_add_u32 {x}, {x}, {y}"));
    code.push(format!("{label}:"));
    Ok(5)
}
