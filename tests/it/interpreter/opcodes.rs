//! The instructions that the interpreter knows, each with the modifiers that it knows.

use super::program::{Instruction, Operand, Space};
use super::value::{Kind, Type};

const ACCESS: &str = "v2 v4 volatile nc weak relaxed acquire release cta gpu sys ca cg cs";

/// Only rounding to the nearest is known for arithmetic.
fn modifiers_of(name: &str) -> Option<&'static str> {
    Some(match name {
        "add" | "sub" | "addc" | "subc" => "cc rn ftz",
        "mul" | "mad" | "madc" => "lo hi wide cc rn ftz",
        "fma" | "div" | "rcp" | "sqrt" | "rsqrt" | "ex2" | "lg2" => "rn ftz approx full",
        "min" | "max" | "abs" | "neg" => "ftz",
        "rem" | "and" | "or" | "xor" | "not" | "shl" | "shr" | "popc" | "clz" | "brev" | "bfe" | "bfi" | "prmt" => "",
        "copysign" | "selp" | "exit" | "trap" => "",
        "pmevent" => "mask",
        "bmsk" => "clamp",
        "shf" => "l r wrap clamp",
        "setp" => "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz",
        "cvt" => "rn rni rzi rmi rpi ftz",
        "cvta" => "to",
        "mov" => "v2 v4",
        "ld" | "st" => ACCESS,
        "atom" | "red" => "add exch and or xor relaxed cta gpu sys",
        "bra" | "call" | "ret" => "uni",
        "brx" => "idx uni",
        "bar" | "barrier" => "sync aligned cta warp",
        "cp" => "async ca cg commit_group wait_group wait_all",
        "shfl" => "sync up down bfly idx",
        "vote" => "sync ballot any all",
        "fence" | "membar" => "sc acq_rel cta gl gpu sys",
        _ => return None,
    })
}

pub fn instruction(line: usize, guard: Option<Operand>, spelling: &str, operands: Vec<Operand>) -> Instruction {
    let mut parts = spelling.split('.');
    let name = parts.next().unwrap().to_owned();
    let (mut types, mut space, mut modifiers) = (Vec::new(), None, Vec::new());
    for part in parts {
        if let Some(named) = Type::named(part) {
            types.push(named);
        } else if let Some(named) = Space::named(part) {
            space = Some(named);
        } else {
            modifiers.push(part.to_owned());
        }
    }

    let knows_all = |known: &str| modifiers.iter().all(|modifier| known.split(' ').any(|one| one == modifier));
    let has_half_floats = types.contains(&Type { kind: Kind::Float, width: 16 });
    let is_known = modifiers_of(&name).is_some_and(knows_all) && !has_half_floats;
    Instruction { line, guard, spelling: spelling.to_owned(), name, types, space, modifiers, is_known, operands }
}
