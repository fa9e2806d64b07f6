//! This file tells which registers an instruction reads and writes, from its text in nvdisasm's listing.
//!
//! The text names only the first register of an operand. How many follow it depends on the opcode and its modifiers.
//! Whatever is not known here gives `None`, and nothing is guessed.

use super::disassembly::{Access, Instruction};

/// Each operand of these is one register, unless it says otherwise itself. The first is the result.
const OF_WORDS: &str = "B2R BMOV BMSK BREV F2FP F2IP FADD FADD32I FFMA FFMA32I FHADD FHFMA FLO FMNMX FMNMX3 FMUL FMUL32I FSEL FSET \
    FSWZADD HADD2 HFMA2 HMNMX2 HMUL2 HSET2 I2FP I2I I2IP IABS IDP LEA LOP3 MUFU P2R POPC PRMT R2UR REDUX CREDUX RPCMOV S2R SGXT \
    SHF SHFL VABSDIFF VABSDIFF4 VHMNMX VIADD VIADDMNMX VIMNMX VIMNMX3 VOTE";
/// These read single registers, and write none.
const READ_WORDS: &str = "BAR FCHK FSETP HSETP2 NANOSLEEP R2P WARPSYNC";
/// A modifier such as `64` or `U64` makes a pair of each operand of these.
const OF_INTEGERS: &str = "IADD IADD3 IMNMX ISETP MOV SEL";
const LOADS: &str = "ATOM ATOMG ATOMS LD LDC LDG LDGMC LDL LDS QSPC";
const STORES: &str = "CCTL LDGSTS RED REDAS REDG ST STAS STG STL STS";
/// These modifiers have a large number that says nothing of registers.
const NO_WIDTHS: &str = "LTC64B LTC128B LTC256B RCP64H RSQ64H";

/// How many registers each operand takes, leaving out predicates and addresses.
struct Shape {
    /// This many operands at the start are written.
    results: usize,
    /// The last width holds for all further operands.
    widths: Vec<u32>,
}

impl Shape {
    fn new(results: usize, widths: &[u32]) -> Self {
        Self { results, widths: widths.to_vec() }
    }
}

/// The code must be for sm_70 or later.
pub(super) fn access_of(instruction: &Instruction) -> Option<Access> {
    let operands: Vec<&str> = instruction.operands().into_iter().filter(|operand| !is_predicate(operand)).collect();
    let mut access = Access::default();
    if operands.iter().all(|operand| register_in(operand).is_none()) {
        return Some(access);
    }

    let shape = shape_of(instruction, &operands)?;
    let last_address = operands.iter().rposition(|operand| operand.contains('['));
    for (position, operand) in operands.iter().enumerate() {
        let Some((first, suffixes)) = register_in(operand) else { continue };
        let is_address = operand.contains('[');
        let has = |suffix: &str| suffixes.split('.').any(|other| other == suffix);
        let width = if has("64") || has("F32x2") {
            2
        } else if has("U32") || has("F32") {
            1
        } else if is_address {
            // Before sm_80 only the modifier says that a global address has 64 bits.
            let is_global = Some(position) == last_address && instruction.modifiers().any(|modifier| modifier == "E");
            1 + u32::from(is_global)
        } else {
            *shape.widths.get(position).or(shape.widths.last())?
        };
        // Registers that go together are aligned, so one that is not shows a wrong width.
        if suffixes.split('.').any(|suffix| bits_in(suffix) > 32 * width) || first % width.min(4) != 0 {
            return None;
        }
        let set = if position < shape.results && !is_address { &mut access.written } else { &mut access.read };
        set.get_mut(first as usize..first.checked_add(width)? as usize)?.fill(true);
    }
    Some(access)
}

/// Returns the predicates `P0` to `P6` that an instruction may write, as bits.
///
/// Those are the ones before its first other operand, and the ones just after that, as a carry is.
pub(super) fn predicates_written(instruction: &Instruction) -> u8 {
    let operands = instruction.operands();
    if instruction.opcode() == "R2P" {
        return u8::MAX;
    }
    let second_other = (0..operands.len()).filter(|&index| !is_predicate(operands[index])).nth(1);
    let written = operands[..second_other.unwrap_or(operands.len())].iter();
    written.filter_map(|operand| predicate_number(operand)).fold(0, |bits, number| bits | 1 << number)
}

/// Returns 3 for `P3`.
pub(super) fn predicate_number(operand: &str) -> Option<u8> {
    operand.strip_prefix('P')?.parse().ok().filter(|&number| number < 7)
}

fn is_predicate(operand: &str) -> bool {
    let name = operand.trim_start_matches('!').trim_start_matches('U');
    name == "PT" || predicate_number(name).is_some()
}

/// Returns the number of the register in an operand such as `-|R4.H0_H0|` or `desc[UR4][R2.64+0x8]`, and its suffixes.
fn register_in(operand: &str) -> Option<(u32, &str)> {
    let without_label = operand.split('`').next()?;
    without_label.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_').find_map(|word| {
        let (name, suffixes) = word.split_once('.').unwrap_or((word, ""));
        Some((name.strip_prefix('R')?.parse().ok()?, suffixes))
    })
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|other| other == word)
}

/// Returns the size that a modifier such as `64`, `F64` or `F16x4` names, or 0 if it names none.
fn bits_in(modifier: &str) -> u32 {
    if is_among(NO_WIDTHS, modifier) {
        return 0;
    }
    let largest = |text: &str| text.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse::<u32>().ok()).max();
    match modifier.split_once('x') {
        Some((element, count)) => largest(element).unwrap_or(1).saturating_mul(largest(count).unwrap_or(1)),
        None => largest(modifier).unwrap_or(0),
    }
}

fn shape_of(instruction: &Instruction, operands: &[&str]) -> Option<Shape> {
    let opcode = instruction.opcode();
    let modifiers: Vec<&str> = instruction.modifiers().collect();
    let has = |modifier: &str| modifiers.contains(&modifier);
    let bits = modifiers.iter().map(|modifier| bits_in(modifier)).max().unwrap_or(0);
    let words = bits.div_ceil(32).max(1);
    let is_narrow = words == 1 && !has("WIDE");
    let pair_if = |is_pair: bool| 1 + u32::from(is_pair);

    Some(match opcode {
        // A funnel shift names both halves of its 64 bits.
        "SHF" if words <= 2 => Shape::new(1, &[1]),
        "IMAD" if words == 1 => Shape::new(1, &[pair_if(has("WIDE")), 1, 1, pair_if(has("WIDE") || has("HI"))]),
        _ if is_among(OF_WORDS, opcode) && is_narrow => Shape::new(1, &[1]),
        _ if is_among(READ_WORDS, opcode) && is_narrow => Shape::new(0, &[1]),
        _ if is_among(OF_INTEGERS, opcode) && words <= 2 && !has("WIDE") => {
            Shape::new((opcode != "ISETP").into(), &[words])
        }
        "DADD" | "DFMA" | "DMUL" | "FADD2" | "FFMA2" | "FMUL2" | "LEPC" if is_narrow => Shape::new(1, &[2]),
        "DSETP" | "BRX" | "JMX" | "CALL" | "RET" if is_narrow => Shape::new(0, &[2]),
        "CS2R" if is_narrow => Shape::new(1, &[pair_if(!has("32"))]),
        "FRND" if words <= 2 => Shape::new(1, &[words]),
        "MATCH" if words <= 2 => Shape::new(1, &[1, words]),
        "F2F" | "F2I" | "I2F" if words <= 2 => Shape::new(1, &conversion(opcode, &modifiers)?),

        // 256 bits are two operands of 128.
        _ if is_among(LOADS, opcode) && words <= 8 => Shape::new(words.div_ceil(4) as usize, &[words.min(4)]),
        _ if is_among(STORES, opcode) && words <= 8 => Shape::new(0, &[words.min(4)]),
        "SYNCS" if has("TRANS64") => Shape::new(1, &[2, 1]),
        "SYNCS" | "ARRIVES" if operands.iter().all(|operand| operand.contains('[')) => Shape::new(0, &[1]),
        "LDSM" | "STSM" => Shape::new((opcode == "LDSM").into(), &[matrices(&modifiers)?]),
        "MOVM" if modifiers == ["16", "MT88"] => Shape::new(1, &[1]),
        "MOVM" if modifiers == ["U4TO8", "M832"] => Shape::new(1, &[2, 1]),
        "LDTM" | "STTM" => Shape::new((opcode == "LDTM").into(), &[tensor_memory(&modifiers)?]),

        "BMMA" | "DMMA" | "HMMA" | "IMMA" | "OMMA" | "QMMA" => Shape::new(1, &product_of_warp(opcode, &modifiers)?),
        "BGMMA" | "HGMMA" | "IGMMA" | "QGMMA" => {
            let [_, columns, _] = matrix_shape(&modifiers)?;
            let sums = if has_sums_of_halves(&modifiers) { columns / 4 } else { columns / 2 };
            // The first factor is in four registers, or else behind the descriptor too.
            let is_in_registers = !operands.get(1)?.contains('[');
            Shape::new(1, &if is_in_registers { vec![sums, 4, 1, sums, 1] } else { vec![sums, 1, sums, 1] })
        }
        _ => return None,
    })
    .filter(|shape| !shape.widths.contains(&0))
}

/// Returns the widths of a conversion's result and input. A type of 32 bits may go unnamed.
fn conversion(opcode: &str, modifiers: &[&str]) -> Option<[u32; 2]> {
    let words = |letters: &[char]| {
        let types = modifiers.iter().filter(|modifier| modifier.starts_with(letters) && bits_in(modifier) > 0);
        types.map(|modifier| bits_in(modifier).div_ceil(32)).collect::<Vec<_>>()
    };
    let (floats, integers) = (words(&['F', 'B']), words(&['S', 'U']));
    let only = |widths: Vec<u32>| widths.into_iter().max().unwrap_or(1);
    match opcode {
        "F2I" => Some([only(integers), only(floats)]),
        "I2F" => Some([only(floats), only(integers)]),
        _ => floats.try_into().ok(),
    }
}

/// Returns the registers that `LDSM` or `STSM` moves.
fn matrices(modifiers: &[&str]) -> Option<u32> {
    let (each, count) = match modifiers.get(1..)? {
        [shape] => (shape, 1),
        [shape, count] => (shape, count.parse::<u8>().ok()?.into()),
        _ => return None,
    };
    match *each {
        "M88" | "MT88" | "M816" | "MT168" => Some(count),
        "MT1616" => Some(2 * count),
        _ => None,
    }
}

/// Returns the registers that `LDTM` or `STTM` moves.
fn tensor_memory(modifiers: &[&str]) -> Option<u32> {
    let (mut each, mut count) = (1, 1);
    for &modifier in modifiers {
        match modifier {
            "16dp128bit" => each = 2,
            "16dp256bit" => each = 4,
            "16dp64bit" | "16dp32bit_t0_t15" | "16dp32bit_t16_t31" | "PACK16BIT" | "EXPAND16BIT" => {}
            _ => count = modifier.strip_prefix('x')?.parse::<u8>().ok()?.into(),
        }
    }
    Some(each * count)
}

/// Returns the three sizes of a product of matrices, which are spelled as `16816` or as `64x128x16`.
fn matrix_shape(modifiers: &[&str]) -> Option<[u32; 3]> {
    let shape = modifiers.iter().find(|modifier| modifier.starts_with(|c: char| c.is_ascii_digit()))?;
    let size = |digits: &str| digits.parse::<u16>().ok().map(u32::from).filter(|&size| size <= 256);
    if shape.contains('x') {
        return shape.split('x').map(size).collect::<Option<Vec<_>>>()?.try_into().ok();
    }
    match shape.strip_prefix("168") {
        Some(depth) => Some([16, 8, size(depth)?]),
        None => Some([8, 8, size(shape.strip_prefix("88")?)?]),
    }
}

/// The first type is that of the sums.
fn has_sums_of_halves(modifiers: &[&str]) -> bool {
    modifiers.iter().find(|&&modifier| matches!(modifier, "F16" | "F32")) == Some(&"F16")
}

/// Returns the widths of the result, both factors, the addend, and what says which elements are there or scales them.
fn product_of_warp(opcode: &str, modifiers: &[&str]) -> Option<Vec<u32>> {
    let has = |modifier: &str| modifiers.contains(&modifier);
    if modifiers.iter().any(|modifier| modifier.starts_with("STEP")) {
        return Some(vec![2]);
    }
    let [rows, columns, depth] = matrix_shape(modifiers)?;
    let (factor_bits, sum_bits) = match opcode {
        "BMMA" => (1, 32),
        "DMMA" => (64, 64),
        "HMMA" if has("TF32") => (32, 32),
        "HMMA" => (16, 32),
        "IMMA" if has("S4") || has("U4") => (4, 32),
        "IMMA" if has("S8") || has("U8") => (8, 32),
        "OMMA" => (4, 32),
        "QMMA" => (8, 32),
        _ => return None,
    };
    let sum_bits = if has_sums_of_halves(modifiers) { 16 } else { sum_bits };
    // A matrix is spread over the 32 threads of a warp, and half of a sparse one is left out.
    let words = |elements: u32, bits: u32| elements * bits / (32 * 32);
    let sums = words(rows * columns, sum_bits);
    let first = words(rows * depth, factor_bits) / (1 + u32::from(has("SP")));
    Some(vec![sums, first, words(depth * columns, factor_bits), sums, 1 + u32::from(has("SP") && has("SF")), 1])
}
