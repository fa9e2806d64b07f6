//! Runs the prologue for each wave of each shape of group, and shows that every wave gets columns of its own.

use crate::gcn::{Function, Instruction};
use crate::lds::edits::PROLOGUE;
use crate::lds::kernel::Kernel;
use crate::lds::plan::Slab;

/// The SGPRs have their numbers, and `m0` and the thread's three VGPRs follow them.
pub(super) const M0: usize = 128;
const V0: usize = M0 + 1;

#[derive(Clone, Copy)]
enum Operand {
    Register(usize),
    Constant(u32),
}

enum Step {
    /// The condition code gets whether the result is not zero. Only a branch right after `s_or_b32` may rely on that.
    Compute {
        result: usize,
        operation: fn(u32, u32) -> u32,
        inputs: [Operand; 2],
    },
    LoadSizes {
        result: usize,
    },
    SkipIfZero {
        to: usize,
    },
    Nothing,
}

/// Returns the register in which the prologue leaves the address of the wave's first column.
pub(super) fn run(old: &Kernel<'_>, new: &Function<'_>, slab: Slab) -> Result<usize, String> {
    let start = new.start().ok_or("the kernel has no start")?;
    let length = new.code[start..].iter().take_while(|instruction| instruction.comment == PROLOGUE).count();
    let code = &new.code[start..start + length];
    let mut steps = Vec::new();
    for index in 0..length {
        steps.push(decode(old, code, index).ok_or_else(|| format!("its prologue has `{}`", code[index].mnemonic))?);
    }

    let free = old.entry.first_free_sgpr as usize..new.field("next_free_sgpr").unwrap_or(0) as usize;
    for step in &steps {
        if let Step::Compute { result, .. } | Step::LoadSizes { result } = *step
            && result != M0
            && !free.contains(&result)
        {
            return Err("its prologue writes a register that is not free".into());
        }
    }
    let [.., Step::Compute { result, .. }, Step::Nothing] = steps[..] else {
        return Err("its prologue does not end in an address and a pause".into());
    };

    for [width, height, depth] in shapes(slab) {
        for first in (0..width * height * depth).step_by(old.wave_size as usize) {
            let numbers = [first % width, first / width % height, first / (width * height)];
            if execute(old, &steps, numbers, height << 16 | width)[result] != Some(slab.address + 4 * first) {
                return Err(format!("thread {first} of {width}×{height}×{depth} does not get its own column"));
            }
        }
    }
    Ok(result)
}

/// A group that is less deep has the first waves of a deeper one, so only the deepest is needed.
fn shapes(slab: Slab) -> Vec<[u32; 3]> {
    if let Some(block) = slab.required {
        return vec![block.dimensions()];
    }
    let of_width =
        |width| (1..=slab.columns / width).map(move |height| [width, height, slab.columns / (width * height)]);
    (1..=slab.columns).flat_map(of_width).collect()
}

/// Returns the registers afterwards. One that has no certain value is `None`.
fn execute(kernel: &Kernel<'_>, steps: &[Step], numbers: [u32; 3], sizes: u32) -> [Option<u32>; V0 + 3] {
    let mut registers = [None; V0 + 3];
    let (given, missing) = numbers.split_at(kernel.entry.dimensions.min(3) as usize);
    if !kernel.has_packed_numbers() {
        for (register, &number) in registers[V0..].iter_mut().zip(given) {
            *register = Some(number);
        }
    } else if missing.iter().all(|&number| number == 0) {
        registers[V0] = Some(numbers[0] | numbers[1] << 10 | numbers[2] << 20);
    }

    let (mut next, mut last) = (0, None);
    while let Some(step) = steps.get(next) {
        next += 1;
        match *step {
            Step::Compute { result, operation, inputs } => {
                let [one, other] = inputs.map(|input| match input {
                    Operand::Register(register) => registers[register],
                    Operand::Constant(value) => Some(value),
                });
                last = one.zip(other).map(|(one, other)| operation(one, other));
                registers[result] = last;
            }
            Step::LoadSizes { result } => registers[result] = Some(sizes),
            Step::SkipIfZero { .. } if last.is_none() => return [None; V0 + 3],
            Step::SkipIfZero { to } if last == Some(0) => next = to,
            Step::SkipIfZero { .. } | Step::Nothing => {}
        }
    }
    registers
}

fn decode(kernel: &Kernel<'_>, code: &[Instruction<'_>], index: usize) -> Option<Step> {
    let operands: Vec<&str> = code[index].operands().collect();
    let operation: fn(u32, u32) -> u32 = match code[index].mnemonic {
        "s_nop" | "s_waitcnt" => return Some(Step::Nothing),
        "s_cbranch_scc0" if code[index.checked_sub(1)?].mnemonic == "s_or_b32" => {
            let to = code.iter().position(|target| target.labels.contains(&operands[0]))?;
            return (to > index).then_some(Step::SkipIfZero { to });
        }
        "s_load_dword" | "s_load_b32" => {
            // HSA's packet has the width and the height in its second word.
            let packet = kernel.entry.packet?;
            let is_awaited = code.get(index + 1)?.arguments == "lgkmcnt(0)";
            let is_sizes = operands[1..] == [&format!("s[{packet}:{}]", packet + 1), "4"];
            return (is_awaited && is_sizes).then_some(Step::LoadSizes { result: register(operands[0])? });
        }
        "s_mov_b32" | "v_readfirstlane_b32" => |value, _| value,
        "s_add_u32" => u32::wrapping_add,
        "s_mul_i32" => u32::wrapping_mul,
        "s_lshl_b32" => u32::wrapping_shl,
        "s_lshr_b32" => u32::wrapping_shr,
        "s_and_b32" => |one, other| one & other,
        "s_or_b32" => |one, other| one | other,
        "s_bfe_u32" => |value, field| value.wrapping_shr(field) & !u32::MAX.unbounded_shl(field >> 16 & 0x7f),
        _ => return None,
    };
    let inputs = [operand(operands.get(1)?)?, operand(operands.get(2).unwrap_or(&"0"))?];
    Some(Step::Compute { result: register(operands[0])?, operation, inputs })
}

pub(super) fn register(name: &str) -> Option<usize> {
    match name.split_at_checked(1)? {
        ("m", "0") => Some(M0),
        ("s", number) => number.parse().ok().filter(|&number| number < M0),
        ("v", number) => number.parse().ok().filter(|&number: &usize| number < 3).map(|number| V0 + number),
        _ => None,
    }
}

fn operand(text: &str) -> Option<Operand> {
    register(text).map(Operand::Register).or_else(|| crate::gcn::number(text).map(Operand::Constant))
}
