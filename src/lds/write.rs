//! Turns a plan into edits of the kernel's instructions.

use super::edits::{ADDED, Edits, commented};
use super::figures::{self, Figures};
use super::kernel::{Kernel, Obstacle};
use super::plan::{Place, Plan, Slab};
use super::prologue::prologue;
use super::waits::{Waits, waits};
use crate::gcn::{Counter, Instruction, ScratchAccess, VectorRegisters};

/// `lines` are those of the assembly that the kernel was read from.
pub(crate) fn write(
    kernel: &Kernel<'_>,
    plan: &Plan,
    slab: Slab,
    lines: &[&str],
    edits: &mut Edits,
) -> Result<(), Obstacle> {
    let code = &kernel.function.code;
    let borrowed = kernel.shares_m0().then(|| BorrowedM0::new(kernel)).transpose()?;
    let result = borrowed.map_or("m0".into(), |borrowed| format!("s{}", borrowed.address));
    let prologue = prologue(kernel, slab, &result)?;

    let mut places = vec![None; code.len()];
    for (spill, &place) in kernel.spills.iter().zip(&plan.places) {
        for access in spill.accesses.iter().map(|&access| &kernel.accesses[access]) {
            let within = access.start().unwrap_or_default() - spill.bytes.start;
            places[access.index] = match place {
                Place::Slab(row) => Some((access, Place::Slab(row + within / 4))),
                Place::Scratch(start) => Some((access, Place::Scratch(start + within))),
            };
        }
    }
    let is_in_slab = |&(_, place): &(&ScratchAccess, Place)| matches!(place, Place::Slab(_));
    let moved: Vec<_> = places.iter().map(|place| place.filter(is_in_slab).map(|(access, _)| access)).collect();
    let waits = waits(kernel, &moved);

    for (index, instruction) in code.iter().enumerate() {
        let line = lines[instruction.line];
        let mut new = if index == kernel.entry.start { prologue.lines.clone() } else { Vec::new() };
        new.extend(wait_before(waits[index]));
        match (places[index], instruction.clause_length()) {
            (Some((access, Place::Slab(row))), _) => {
                let block = kernel.flow.block_around(index);
                let is_moved = |neighbour: usize| block.contains(&neighbour) && moved[neighbour].is_some();
                new.extend(
                    borrowed.filter(|_| !is_moved(index.wrapping_sub(1))).into_iter().flat_map(BorrowedM0::take),
                );
                new.extend(slab_accesses(kernel, access, row, slab));
                new.extend(borrowed.filter(|_| !is_moved(index + 1)).into_iter().flat_map(BorrowedM0::give_back));
            }
            (Some((access, Place::Scratch(start))), _) if Some(start) != access.start() => {
                new.push(line.replacen(&format!("offset:{}", access.offset), &format!("offset:{start}"), 1));
            }
            // A clause must be of one kind of instruction. It is only a hint, so it can go.
            (_, Some(length)) if (index + 1..=index + length).any(|member| is_changed(member, &moved, &waits)) => {}
            _ => new.push(with_count(line, instruction, waits[index].lowered)),
        }
        if new != [line] {
            edits.replace(instruction.line, new);
        }
    }

    let kept_stores = places.iter().flatten().filter(|place| !is_in_slab(place) && place.0.is_store);
    let figures = Figures {
        sgprs: prologue.sgprs.max(borrowed.map_or(0, |borrowed| borrowed.saved + 1)),
        frame_bytes: plan.frame_bytes,
        spilled_vgprs: kept_stores.map(|(access, _)| access.registers.0.len() as u32).sum(),
    };
    figures::update(kernel, figures, lines, edits);
    Ok(())
}

fn is_changed(index: usize, moved: &[Option<&ScratchAccess>], waits: &[Waits]) -> bool {
    index < moved.len() && (moved[index].is_some() || wait_before(waits[index]).is_some())
}

fn wait_before(waits: Waits) -> Option<String> {
    let counts = [(Counter::VectorMemory, waits.vector_memory), (Counter::Lds, waits.lds)];
    let counts: String =
        counts.iter().filter_map(|&(counter, count)| Some(format!(" {}({})", counter.name(), count?))).collect();
    (!counts.is_empty()).then(|| commented(&format!("s_waitcnt{counts}"), ADDED))
}

fn with_count(line: &str, instruction: &Instruction<'_>, lowered: Option<u32>) -> String {
    match (lowered, instruction.arguments.split_once("vmcnt(").and_then(|(_, rest)| rest.split_once(')'))) {
        (Some(new), Some((old, _))) => line.replacen(&format!("vmcnt({old})"), &format!("vmcnt({new})"), 1),
        _ => line.to_owned(),
    }
}

fn slab_accesses(kernel: &Kernel<'_>, access: &ScratchAccess, first_row: u32, slab: Slab) -> Vec<String> {
    let verb = match (kernel.gpu.number() >= 0x1100, access.is_store) {
        (true, true) => "store",
        (true, false) => "load",
        (false, true) => "write",
        (false, false) => "read",
    };
    let line = |(register, row): (usize, u32)| {
        let (register, offset) = (VectorRegisters::name_of(register), row * slab.row_bytes());
        commented(&format!("ds_{verb}_addtid_b32 {register} offset:{offset}"), ADDED)
    };
    access.registers.0.clone().zip(first_row..).map(line).collect()
}

/// The two SGPRs with which `m0` is borrowed from code that has its own use for it.
#[derive(Clone, Copy)]
struct BorrowedM0 {
    address: u32,
    saved: u32,
}

impl BorrowedM0 {
    fn new(kernel: &Kernel<'_>) -> Result<Self, Obstacle> {
        let address = kernel.entry.first_unused_sgpr.max(kernel.entry.first_free_sgpr);
        let addressable = if kernel.gpu.has_wave32() { 106 } else { 102 };
        if address + 2 > addressable {
            return Err(Obstacle::new("it has its own use for `m0`, and no two SGPRs are free to borrow that with"));
        }
        Ok(Self { address, saved: address + 1 })
    }

    // On gfx9, whatever reads `m0` as an address must not come right after its write.
    fn take(self) -> [String; 3] {
        let Self { address, saved } = self;
        [format!("s_mov_b32 s{saved}, m0"), format!("s_mov_b32 m0, s{address}"), "s_nop 0".into()]
            .map(|line| commented(&line, ADDED))
    }

    fn give_back(self) -> [String; 2] {
        [format!("s_mov_b32 m0, s{}", self.saved), "s_nop 0".into()].map(|line| commented(&line, ADDED))
    }
}
