//! Sketches a module for AMDGPU in the instruction model, so that the lifetimes of its arrays are found as for PTX.
//!
//! A sketch keeps the control flow, the calls, the barriers, the accesses and which value is made from which. It computes
//! nothing, and has no text. Every value is a register.

use std::sync::Arc;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::with_context;
use super::lds_offsets::lds_offsets;
use super::load::{load, target_machine};
use super::read_symbols;
use super::value::{Opcode, Value, functions};
use crate::Error;
use crate::code::memory::Address;
use crate::code::ptx::Remarks;
use crate::code::sharing::Sharing;
use crate::code::undefined::mark_undefined;
use crate::code::{Block, BlockId, Cfg, Code, Effect, Extent, Instr, InstrId, Op, Parameter, Sameness, Term, VReg};
use crate::ir::plain::Sketch;
use crate::ir::unread::Unread;

/// These wait for the whole workgroup. The last three are OpenCL's, in a module without its library.
const BARRIERS: [&str; 4] =
    ["llvm.amdgcn.s.barrier", "_Z7barrierj", "_Z18work_group_barrierj", "_Z18work_group_barrierj12memory_scope"];
const THREAD_POSITIONS: [&str; 4] =
    ["llvm.amdgcn.workitem.id", "llvm.amdgcn.mbcnt", "_Z12get_local_id", "_Z13get_global_id"];
const WITHOUT_EFFECT: [&str; 3] = ["llvm.lifetime", "llvm.assume", "llvm.invariant"];
/// Each access is taken to have the size of an address.
const ACCESS_BYTES: u16 = 8;

pub(crate) fn sketch(unread: Unread<'_>, cpu: &str) -> Result<Sketch, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut info = read_symbols::read(&module);
        // Objects for AMDGPU are not linked with each other, so no other module names an array or calls a function.
        for array in &mut info.shared {
            (array.external, array.visible) = (array.bytes == 0, array.bytes == 0);
            info.top_level_arrays.insert(array.name.clone());
        }
        for function in &mut info.functions {
            function.replaceable &= !function.kernel;
            (function.visible, function.has_shared_parameter) = (function.replaceable, false);
        }

        let mut files = FxHashMap::default();
        let defined = functions(&module).filter(|function| info.function(&function.name()).is_some());
        let (functions, remarks) = defined.map(|function| Sketcher::sketch(function, &mut files)).unzip();
        let files = files.into_iter().map(|(file, number)| (number, file)).collect();
        let offsets = lds_offsets(&module, &target_machine(unread.triple, cpu)?)?;
        Ok(Sketch { functions, remarks, info, files, offsets })
    })
}

#[derive(Default)]
struct Sketcher<'c> {
    blocks: IndexVec<BlockId, Block>,
    /// The block of the IR that each block branches to, and whether it may also go on to the next.
    exits: Vec<(Option<Value<'c>>, bool)>,
    /// The instructions of the block that is not yet ended.
    instrs: Vec<Instr>,
    registers: FxHashMap<Value<'c>, VReg>,
    register_count: usize,
    /// How many instructions all blocks have together.
    added: usize,
}

impl<'c> Sketcher<'c> {
    /// `files` has the number of each source file.
    fn sketch(function: Value<'c>, files: &mut FxHashMap<String, u64>) -> (Arc<Code>, Remarks) {
        let mut sketcher = Self::default();
        for (parameter, number) in function.parameters().into_iter().zip(0..) {
            let register = sketcher.register_of(parameter);
            sketcher.add(Effect::Receives(number), Some(register), &[]).parameter = Some(Parameter::Loaded(number));
        }

        let mut lines = FxHashMap::default();
        let mut starts = FxHashMap::default();
        for block in function.blocks() {
            starts.insert(block, sketcher.blocks.next_idx());
            for instruction in block.instructions() {
                if let Some((file, line)) = instruction.source_line() {
                    let next = files.len() as u64;
                    lines.insert(sketcher.added, [*files.entry(file).or_insert(next), line.into()]);
                }
                sketcher.instruction(instruction);
            }
            if !sketcher.instrs.is_empty() || sketcher.blocks.next_idx() == starts[&block] {
                sketcher.end_block(None, false);
            }
        }

        let mut successors = IndexVec::new();
        for (target, falls_through) in sketcher.exits {
            let next = falls_through.then(|| BlockId::new(successors.len() + 1));
            successors.push(target.and_then(|target| starts.get(&target).copied()).into_iter().chain(next).collect());
        }
        let mut code = Code {
            name: function.name(),
            blocks: sketcher.blocks,
            cfg: Cfg::new(successors),
            classes: index_vec![None; sketcher.register_count],
            named: Default::default(),
            printed: Default::default(),
            parts: None,
            declared: None,
            confined: Default::default(),
        };
        mark_undefined(&mut code, &[]);
        let added = code.instrs().filter(|instr| instr.op != Op::Undefine).enumerate();
        let lines = added.filter_map(|(number, instr)| Some((instr.id, *lines.get(&number)?))).collect();
        (Arc::new(code), Remarks { lines, ..Remarks::default() })
    }

    fn instruction(&mut self, instruction: Value<'c>) {
        if let Some(callee) = instruction.callee() {
            return self.call(instruction, callee);
        }
        let inputs = self.inputs(instruction.operands());
        let result = self.register_of(instruction);
        match (instruction.opcode(), &inputs[..]) {
            (Some(Opcode::LLVMLoad), &[address]) => self.access(Some(result), address, None),
            (Some(Opcode::LLVMStore), &[value, address]) => self.access(None, address, Some(value)),
            (Some(Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg), &[address, .., value]) => {
                self.access(Some(result), address, Some(value));
            }
            (Some(Opcode::LLVMICmp), [_, _]) => _ = self.add(Effect::Compares, Some(result), &inputs),
            (Some(Opcode::LLVMRet | Opcode::LLVMUnreachable), _) => {
                self.let_escape(&inputs);
                self.add(Effect::Returns, None, &[]).op = Op::Branch;
            }
            _ => self.compute(result, &inputs),
        }

        // A branch with several targets becomes a row of branches with one each.
        let targets = instruction.targets();
        for (index, &target) in targets.iter().enumerate() {
            let is_last = index + 1 == targets.len();
            let predicate = (!is_last).then(|| self.new_register());
            if predicate.is_some() {
                self.add(Effect::Compares, predicate, &[result]);
            }
            self.add(Effect::Computes, None, predicate.as_slice()).op = Op::Branch;
            self.end_block(Some(target), !is_last);
        }
    }

    fn call(&mut self, call: Value<'c>, callee: Value<'c>) {
        let (name, result) = (callee.name(), self.register_of(call));
        let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let arguments = self.inputs(call.arguments());
        match arguments[..] {
            _ if is_among(&WITHOUT_EFFECT) => {}
            _ if BARRIERS.contains(&name.as_str()) && callee.is_declaration() => {
                self.add(Effect::Barrier, None, &[]).details_mut().barriers.push(Term::Number(0));
            }
            _ if is_among(&THREAD_POSITIONS) => {
                self.add(Effect::Computes, Some(result), &[]).sharing.sameness = Sameness::Unknown;
            }
            [to, ..] if is_among(&["llvm.memset"]) => self.access(None, to, None),
            [to, from, ..] if is_among(&["llvm.memcpy", "llvm.memmove"]) => {
                self.access(Some(result), from, None);
                self.access(None, to, Some(result));
            }
            // What is only declared is an intrinsic or the library's.
            _ if callee.is_function() && callee.is_declaration() => {
                let pointers = call.arguments().into_iter().filter(|argument| argument.type_of().is_pointer());
                let pointers = self.inputs(pointers.collect());
                self.let_escape(&pointers);
                self.compute(result, &arguments);
            }
            _ => {
                for (&argument, number) in arguments.iter().zip(0..) {
                    self.add(Effect::Passes(number), None, &[argument]).parameter = Some(Parameter::Argument(number));
                }
                let callee = callee.is_function().then(|| name.into());
                self.add(Effect::Calls, None, &[]).op = Op::Call { callee, is_system: false };
                self.compute(result, &[]);
            }
        }
    }

    /// Returns a register for each operand that is a value. That of a constant is made from the symbols in it.
    fn inputs(&mut self, operands: Vec<Value<'c>>) -> Vec<VReg> {
        let mut inputs = Vec::new();
        for operand in operands {
            if operand.is_runtime_value() {
                inputs.push(self.register_of(operand));
                continue;
            }
            let register = self.new_register();
            let instr = self.add(Effect::Computes, Some(register), &[]);
            // Metadata can be an operand, and can refer to itself.
            let mut seen = FxHashSet::default();
            let mut pending = vec![operand];
            while let Some(part) = pending.pop() {
                if part.is_symbol() {
                    instr.details_mut().globals.push(part.name().into());
                } else if !part.is_runtime_value() && seen.insert(part) {
                    pending.extend(part.operands());
                }
            }
            inputs.push(register);
        }
        inputs
    }

    /// The analysis merges all the definitions of a register, so one copy for each input will do.
    fn compute(&mut self, result: VReg, inputs: &[VReg]) {
        for input in inputs.chunks(1).chain(inputs.is_empty().then_some(inputs)) {
            self.add(Effect::Computes, Some(result), input);
        }
    }

    /// Adds a load if there is a `result`, an atomic if there is a `value` too, and otherwise a store.
    fn access(&mut self, result: Option<VReg>, address: VReg, value: Option<VReg>) {
        let (effect, sameness) = match (result, value) {
            (Some(_), None) => (Effect::LOADS, Sameness::ByAddress),
            (Some(_), Some(_)) => (Effect::UPDATES, Sameness::Unknown),
            (None, _) => (Effect::STORES, Sameness::Unknown),
        };
        let instr = self.add(effect, result, &[address]);
        instr.uses.extend(value);
        let may_synchronise = effect == Effect::UPDATES;
        instr.sharing = Sharing { effect, sameness, may_synchronise, relied_alignment: ACCESS_BYTES };
        let memory = &mut instr.details_mut().memory;
        memory.addresses.push(Address {
            base: Term::Register(address),
            offset: 0,
            extent: Extent::Bytes(ACCESS_BYTES.into()),
        });
        memory.stored.extend(value.map(Term::Register));
    }

    fn let_escape(&mut self, values: &[VReg]) {
        self.add(Sharing::UNKNOWN.effect, None, values);
    }

    /// Adds an instruction that gives threads the same result if they give it the same inputs.
    fn add(&mut self, effect: Effect, result: Option<VReg>, inputs: &[VReg]) -> &mut Instr {
        self.added += 1;
        let id = InstrId { block: self.blocks.next_idx(), index: self.instrs.len() };
        let mut instr = Instr::new(id, Default::default(), result.into_iter().collect(), inputs.into());
        instr.sharing = Sharing { effect, sameness: Sameness::ByInputs, ..Sharing::UNKNOWN };
        self.instrs.push_mut(instr)
    }

    fn end_block(&mut self, target: Option<Value<'c>>, falls_through: bool) {
        self.blocks.push(Block { number: self.blocks.len() as u32, instrs: std::mem::take(&mut self.instrs) });
        self.exits.push((target, falls_through));
    }

    fn register_of(&mut self, value: Value<'c>) -> VReg {
        if !self.registers.contains_key(&value) {
            let register = self.new_register();
            self.registers.insert(value, register);
        }
        self.registers[&value]
    }

    fn new_register(&mut self) -> VReg {
        self.register_count += 1;
        VReg::new(self.register_count - 1)
    }
}
