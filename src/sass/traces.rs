//! This file reads what ties a cubin to an earlier run of regroom: a variable's bytes, and a digest of a kernel's code.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use sha2::{Digest, Sha256};

use super::cubin::Function;
use super::word;

/// Returns the name and the initial bytes of each global variable whose name has `stem` in it.
///
/// nvlink may put a prefix before the name of a variable that is private to its object.
pub(crate) fn variables_named<'a>(cubin: &'a [u8], stem: &str) -> Vec<(&'a str, &'a [u8])> {
    let Ok(file) = object::File::parse(cubin) else { return Vec::new() };
    let Some(section) = file.section_by_name(".nv.global.init") else { return Vec::new() };
    let data = section.data().unwrap_or_default();

    let mut variables = Vec::new();
    for symbol in file.symbols() {
        if symbol.section_index() == Some(section.index())
            && symbol.kind() != SymbolKind::Section
            && let Ok(name) = symbol.name()
            && name.contains(stem)
        {
            let bytes = data.get(symbol.address() as usize..).and_then(|rest| rest.get(..symbol.size() as usize));
            variables.push((name, bytes.unwrap_or_default()));
        }
    }
    variables
}

/// Returns a digest of the function's code. `cubin` is the file that it was read from.
///
/// nvlink writes addresses into the code, so a digest that `survives_linking` takes only the start of each
/// instruction, which has its opcode and its first registers.
pub(crate) fn code_digest(cubin: &[u8], function: &Function, survives_linking: bool) -> String {
    const OPCODE_AND_REGISTERS: usize = 4;

    let mut hasher = Sha256::new();
    for instruction in function.code(cubin).as_chunks::<{ word::BYTES }>().0 {
        hasher.update(if survives_linking { &instruction[..OPCODE_AND_REGISTERS] } else { instruction });
    }
    hex::encode(hasher.finalize())
}
