//! Brings what the assembly says of a kernel up to date: its descriptor, llc's comments, and its metadata.

use std::ops::Range;

use super::edits::Edits;
use super::kernel::Kernel;

/// What a rewritten kernel needs.
#[derive(Clone, Copy)]
pub(super) struct Figures {
    /// The added code uses the SGPRs below this one.
    pub sgprs: u32,
    pub frame_bytes: Option<u32>,
    /// As llc does, this counts the registers of each store.
    pub spilled_vgprs: u32,
}

pub(super) fn update(kernel: &Kernel<'_>, figures: Figures, lines: &[&str], edits: &mut Edits) {
    let function = kernel.function;
    let more_sgprs = figures.sgprs.saturating_sub(kernel.entry.first_unused_sgpr);
    let has_no_scratch = figures.frame_bytes == Some(0);
    for index in function.lines.clone().chain(metadata_of(function.name, lines)) {
        let Some((before, value)) = lines[index].rsplit_once(' ') else { continue };
        let key = before.trim().trim_start_matches("; ");
        let old = value.parse::<u32>().ok();
        let new = match key {
            // Only the assembler knows these now.
            "codeLenInByte =" | "SGPRBlocks:" => {
                edits.replace(index, Vec::new());
                continue;
            }
            ".amdhsa_private_segment_fixed_size" | "ScratchSize:" | ".private_segment_fixed_size:" => {
                figures.frame_bytes
            }
            ".amdhsa_system_sgpr_private_segment_wavefront_offset"
            | ".amdhsa_enable_private_segment"
            | "COMPUTE_PGM_RSRC2:SCRATCH_EN:" => has_no_scratch.then_some(0),
            ".amdhsa_next_free_sgpr" | "TotalNumSgprs:" | "NumSGPRsForWavesPerEU:" | ".sgpr_count:" => {
                old.map(|old| old + more_sgprs)
            }
            ".vgpr_spill_count:" => old.map(|old| old.min(figures.spilled_vgprs)),
            _ if key.starts_with(".set ") && key.contains(".private_seg_size") => figures.frame_bytes,
            _ if key.starts_with(".set ") && key.contains(".numbered_sgpr") => old.map(|old| old.max(figures.sgprs)),
            _ => None,
        };
        if let Some(new) = new.filter(|&new| Some(new) != old) {
            // A symbol's value may be an expression with spaces.
            let before =
                if key.starts_with(".set ") { before.split_inclusive(',').next().unwrap_or(before) } else { before };
            edits.replace(index, vec![format!("{before} {new}")]);
        }
    }
}

/// Returns the lines of a kernel's entry in the metadata.
fn metadata_of(kernel: &str, lines: &[&str]) -> Range<usize> {
    let is_name = |line: &&str| {
        line.strip_prefix("    .name:").is_some_and(|name| name.trim().trim_matches(['\'', '"']) == kernel)
    };
    let Some(name) = lines.iter().rposition(is_name) else { return 0..0 };
    let is_outside = |line: &&str| !line.starts_with("    ");
    let start = lines[..name].iter().rposition(is_outside).unwrap_or(0);
    start..name + lines[name..].iter().position(is_outside).unwrap_or(0)
}
