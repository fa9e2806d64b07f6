//! Where a function's addresses in shared memory come from, and which arrays its inline assembly declares.
//!
//! Most code reaches shared memory through a variable, whose address ptxas chooses. Some code generators instead count
//! from address 0, where the dynamic shared memory of a kernel without static arrays starts. A new array would lie there.

use index_vec::{IndexVec, index_vec};

use super::asm_memory::{AsmBase, asm_accesses, asm_made_generic};
use super::effects::is_one_of;
use super::inline_asm::asm_ptx;
use super::memory::accessed_address;
use crate::mir::{Function, Instr, Operand, OperandKind, VReg};
use crate::ptx::{self, SharedArray};

/// What a value is computed from. One that has several sources counts as the last of them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// Nothing but undefined values, so it is never used as an address.
    Undefined,
    /// Constants and special registers alone.
    Numbers,
    /// A load, a parameter or a call. It can be a variable's address only if one was stored or passed.
    Memory,
    /// The address of a shared variable.
    Variable,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedUse {
    /// Each copy of a piece of inline assembly declares its own.
    pub arrays: Vec<SharedArray>,
    /// The first source among the addresses of its shared accesses; `None` if it has no such access.
    pub weakest_address: Option<Source>,
    /// Whether it stores or passes the address of a shared variable.
    pub passes_address: bool,
}

impl SharedUse {
    pub fn add_address(&mut self, source: Source) {
        if source != Source::Undefined {
            self.weakest_address = Some(self.weakest_address.map_or(source, |weakest| weakest.min(source)));
        }
    }
}

/// What the function's module says that matters here.
pub(crate) struct SharedContext<'a> {
    pub is_variable: &'a dyn Fn(&str) -> bool,
    /// Whether it calls `ldmatrix` or `stmatrix`, whose opcodes have no names.
    pub moves_matrices: bool,
}

pub(crate) fn shared_use(function: &Function, module: &SharedContext<'_>) -> SharedUse {
    let mut found = SharedUse::default();
    let mut is_involved = false;
    for (_, instr) in function.code() {
        if instr.opcode().starts_with("INLINEASM") {
            is_involved = true;
            if instr.text().contains(".shared") {
                found.arrays.extend(ptx::shared_arrays(&asm_ptx(instr).unwrap_or_default()));
            }
        } else if !is_involved {
            let mut globals = instr.operands().filter(|operand| operand.kind() == OperandKind::Global);
            is_involved = is_shared_access(instr, module)
                || globals.any(|global| global.name().is_some_and(|name| (module.is_variable)(&name)));
        }
    }
    if !is_involved {
        return found;
    }

    let is_variable = |name: &str| (module.is_variable)(name) || found.arrays.iter().any(|array| array.name == name);
    let sources = Sources::new(function, &is_variable);
    let (mut addresses, mut passes_address) = (Vec::new(), false);
    for (_, instr) in function.code() {
        if instr.opcode().starts_with("INLINEASM") {
            addresses.extend(sources.of_asm_addresses(instr));
            continue;
        }
        let mut values: Vec<Operand<'_>> = instr.operands().filter(|operand| !operand.is_def()).collect();
        if is_shared_access(instr, module) {
            match accessed_address(instr) {
                Some((address, _)) => {
                    addresses.push(sources.of_operand(address.base));
                    let position = values.iter().rposition(|value| value.text() == address.base.text());
                    values.remove(position.unwrap_or(0));
                }
                None => addresses.push(sources.of_inputs(instr)),
            }
        }
        if instr.memory_operands().contains("store") {
            passes_address |= values.into_iter().any(|value| sources.of_operand(value) == Source::Variable);
        }
    }
    for source in addresses {
        found.add_address(source);
    }
    SharedUse { passes_address, ..found }
}

/// Making a generic address of a shared one counts too, since it is made to be accessed.
fn is_shared_access(instr: &Instr, module: &SharedContext<'_>) -> bool {
    let opcode = instr.opcode();
    let has = |parts: &[&str]| parts.iter().any(|part| opcode.contains(part));
    if is_one_of(instr, &["CP_ASYNC_", "TMA_"]) {
        return !has(&["COMMIT", "WAIT", "PREFETCH", "_PF", "ARRIVE"]);
    }
    if is_one_of(instr, &["MBARRIER_", "INT_NVVM_ST_BULK_"]) {
        return has(&["SHARED"]);
    }
    if module.moves_matrices && is_one_of(instr, &["anonymous_"]) && instr.memory_operands().is_empty() {
        // These start with an address and end with the version of PTX, which sets them apart from shuffles.
        let numbers: Vec<Option<i64>> = instr.operands().filter(|o| !o.is_def()).map(Operand::immediate).collect();
        let last = numbers.iter().flatten().nth(1);
        return matches!(numbers[..], [None, Some(_), ..]) && last.is_some_and(|version| (65..200).contains(version));
    }
    // Address space 7 is the shared memory of the whole cluster, the block's own included.
    let memory = instr.memory_operands();
    is_one_of(instr, &["cvta_shared"]) || memory.contains("addrspace 3") || memory.contains("addrspace 7")
}

/// The source of each register, whichever of its definitions reaches a use.
struct Sources<'a> {
    registers: IndexVec<VReg, Source>,
    is_variable: &'a dyn Fn(&str) -> bool,
}

impl<'a> Sources<'a> {
    fn new(function: &Function, is_variable: &'a dyn Fn(&str) -> bool) -> Self {
        let mut sources = Self { registers: index_vec![Source::Undefined; function.register_bound()], is_variable };
        let mut readers: IndexVec<VReg, Vec<&Instr>> = index_vec![Vec::new(); function.register_bound()];
        let mut pending = Vec::new();
        for (_, instr) in function.code() {
            let loads = !instr.memory_operands().is_empty();
            let own = if instr.opcode() == "IMPLICIT_DEF" {
                Source::Undefined
            } else if loads {
                Source::Memory
            } else {
                sources.of_inputs(instr)
            };
            pending.extend(instr.defs().map(|result| (result, own)));
            if !loads {
                for input in instr.uses() {
                    readers[input].push(instr);
                }
            }
        }
        while let Some((register, source)) = pending.pop() {
            if sources.registers[register] < source {
                sources.registers[register] = source;
                pending
                    .extend(readers[register].iter().flat_map(|reader| reader.defs()).map(|result| (result, source)));
            }
        }
        sources
    }

    fn of_name(&self, name: &str) -> Source {
        if (self.is_variable)(name) { Source::Variable } else { Source::Memory }
    }

    fn of_operand(&self, operand: Operand<'_>) -> Source {
        match operand.kind() {
            OperandKind::Virtual(_) if operand.is_undef() => Source::Undefined,
            OperandKind::Virtual(register) => self.registers[register],
            OperandKind::Global => self.of_name(&operand.name().unwrap_or_default()),
            OperandKind::Symbol => Source::Memory,
            _ => Source::Numbers,
        }
    }

    fn of_inputs(&self, instr: &Instr) -> Source {
        let text = instr.inline_asm().unwrap_or_default().replace("$$", "$");
        let named = ptx::tokens(&text).map(|word| self.of_name(word.text));
        let operands = instr.operands().filter(|operand| !operand.is_def()).map(|operand| self.of_operand(operand));
        operands.chain(named).max().unwrap_or(Source::Numbers)
    }

    /// The source of the address of each shared access in a piece of inline assembly.
    fn of_asm_addresses(&self, instr: &Instr) -> Vec<Source> {
        if !instr.text().contains(".shared") {
            return Vec::new();
        }
        let of_base = |base: &AsmBase| match base {
            AsmBase::Register(register) if instr.uses().any(|input| input == *register) => self.registers[*register],
            AsmBase::None => Source::Numbers,
            // The assembly may have computed it from anything that it was given.
            _ => self.of_inputs(instr),
        };
        let mut sources = Vec::new();
        for access in asm_accesses(instr).into_iter().filter(|access| access.is_shared) {
            sources.extend(access.addresses.iter().map(|address| of_base(&address.base)).max());
        }
        sources.extend(asm_made_generic(instr).iter().map(of_base));
        sources
    }
}
