//! Sketches a module for AMDGPU in PTX, so that the lifetimes of its arrays are found as for any other module.
//!
//! A sketch keeps the control flow, the calls, the barriers, the accesses and which value is made from which. It computes
//! nothing, and is never assembled. Every value is a 64-bit register, and arrays, functions and files go by numbers.

use std::fmt::Write;

use inkwell::module::Module;
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::with_context;
use super::kernels::is_kernel;
use super::lds_offsets::lds_offsets;
use super::load::{load, target_machine};
use super::read_symbols;
use super::value::{Opcode, Value, definitions, functions, variables};
use crate::Error;
use crate::ir::plain::Sketch;
use crate::ir::unread::Unread;

/// These wait for the whole workgroup. The last three are OpenCL's, in a module without its library.
const BARRIERS: [&str; 4] =
    ["llvm.amdgcn.s.barrier", "_Z7barrierj", "_Z18work_group_barrierj", "_Z18work_group_barrierj12memory_scope"];
const THREAD_POSITIONS: [&str; 4] =
    ["llvm.amdgcn.workitem.id", "llvm.amdgcn.mbcnt", "_Z12get_local_id", "_Z13get_global_id"];
const WITHOUT_EFFECT: [&str; 3] = ["llvm.lifetime", "llvm.assume", "llvm.invariant"];

pub(crate) fn sketch(unread: Unread<'_>, cpu: &str) -> Result<Sketch, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut sketcher = Sketcher::default();
        sketcher.module(&module);
        let offsets = lds_offsets(&module, &target_machine(unread.triple, cpu)?)?;
        Ok(Sketch { offsets, ..sketcher.sketch })
    })
}

#[derive(Default)]
struct Sketcher<'c> {
    sketch: Sketch,
    /// The name in the sketch of each array, function and basic block, and of each value that has a register.
    names: FxHashMap<Value<'c>, String>,
    files: FxHashMap<String, usize>,
    body: String,
    registers: usize,
}

impl<'c> Sketcher<'c> {
    fn module(&mut self, module: &Module<'c>) {
        let mut text = ".version 8.0\n.target sm_80\n.address_size 64\n".to_owned();
        let by_name: FxHashMap<String, Value<'c>> =
            variables(module).map(|variable| (variable.name(), variable)).collect();
        for array in read_symbols::read(module).shared {
            let Some(&variable) = by_name.get(&array.name) else { continue };
            let (name, align) = (self.name_symbol(variable), array.align);
            text += &match array.bytes {
                0 => format!(".extern .shared .align {align} .b8 {name}[];\n"),
                bytes => format!(".shared .align {align} .b8 {name}[{bytes}];\n"),
            };
        }
        for function in functions(module) {
            self.name_symbol(function);
        }
        for function in definitions(module) {
            text += &self.function(function);
        }
        for (file, number) in self.files.drain() {
            self.sketch.files.insert(number.to_string(), file);
            text += &format!(".file {number} \"{number}\"\n");
        }
        self.sketch.ptx = text;
    }

    fn name_symbol(&mut self, symbol: Value<'c>) -> String {
        let name = format!("symbol{}", self.sketch.symbols.len());
        self.sketch.symbols.insert(name.clone(), symbol.name());
        self.names.insert(symbol, name.clone());
        name
    }

    fn function(&mut self, function: Value<'c>) -> String {
        self.registers = 0;
        let mut parameters = Vec::new();
        for (number, parameter) in function.parameters().into_iter().enumerate() {
            parameters.push(format!(".param .b64 in{number}"));
            let register = self.register_of(parameter);
            self.line(format_args!("ld.param.b64 {register}, [in{number}];"));
        }
        for (number, block) in function.blocks().into_iter().enumerate() {
            self.names.insert(block, format!("block{number}"));
        }
        for (number, block) in function.blocks().into_iter().enumerate() {
            self.line(format_args!("block{number}:"));
            for instruction in block.instructions() {
                self.locate(instruction);
                self.instruction(instruction);
            }
        }

        let kind = match function {
            _ if is_kernel(function) => ".entry",
            _ if function.is_replaceable() => ".weak .func",
            _ => ".func",
        };
        let (name, count, body) = (&self.names[&function], self.registers + 1, std::mem::take(&mut self.body));
        format!(
            "{kind} {name}({})\n{{\n.reg .b64 %r<{count}>;\n.reg .pred %p<{count}>;\n{body}}}\n",
            parameters.join(", ")
        )
    }

    fn locate(&mut self, instruction: Value<'c>) {
        let Some((file, line)) = instruction.source_line() else { return };
        let next = self.files.len() + 1;
        let number = *self.files.entry(file).or_insert(next);
        self.line(format_args!(".loc {number} {line} 0"));
    }

    fn instruction(&mut self, instruction: Value<'c>) {
        if let Some(callee) = instruction.callee() {
            return self.call(instruction, callee);
        }
        let inputs = self.inputs(instruction.operands());
        let result = self.register_of(instruction);
        match (instruction.opcode(), &inputs[..]) {
            (Some(Opcode::LLVMLoad), [address]) => self.line(format_args!("ld.b64 {result}, [{address}];")),
            (Some(Opcode::LLVMStore), [value, address]) => self.line(format_args!("st.b64 [{address}], {value};")),
            (Some(Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg), [address, .., value]) => {
                self.line(format_args!("atom.exch.b64 {result}, [{address}], {value};"));
            }
            (Some(Opcode::LLVMICmp), [left, right]) => {
                let predicate = self.compare(left, right);
                self.line(format_args!("selp.b64 {result}, 1, 0, {predicate};"));
            }
            (Some(Opcode::LLVMRet | Opcode::LLVMUnreachable), _) => {
                self.let_escape(&inputs);
                self.line(format_args!("ret;"));
            }
            _ => self.compute(&result, &inputs),
        }

        let targets: Vec<String> = instruction.targets().iter().map(|target| self.names[target].clone()).collect();
        if let [others @ .., last] = &targets[..] {
            for target in others {
                let predicate = self.compare(&result, "0");
                self.line(format_args!("@{predicate} bra {target};"));
            }
            self.line(format_args!("bra {last};"));
        }
    }

    fn call(&mut self, call: Value<'c>, callee: Value<'c>) {
        let (name, result) = (callee.name(), self.register_of(call));
        let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let arguments = self.inputs(call.arguments());
        match &arguments[..] {
            _ if is_among(&WITHOUT_EFFECT) => {}
            _ if BARRIERS.contains(&name.as_str()) && callee.is_declaration() => self.line(format_args!("bar.sync 0;")),
            _ if is_among(&THREAD_POSITIONS) => self.line(format_args!("cvt.u64.u32 {result}, %tid.x;")),
            [to, ..] if is_among(&["llvm.memset"]) => self.line(format_args!("st.b64 [{to}], 0;")),
            [to, from, ..] if is_among(&["llvm.memcpy", "llvm.memmove"]) => {
                self.line(format_args!("ld.b64 {result}, [{from}];\nst.b64 [{to}], {result};"));
            }
            // Objects for AMDGPU are not linked with each other, so what is only declared is an intrinsic or the library's.
            _ if callee.is_function() && callee.is_declaration() => {
                let pointers = call.arguments().into_iter().filter(|argument| argument.type_of().is_pointer());
                let pointers = self.inputs(pointers.collect());
                self.let_escape(&pointers);
                self.compute(&result, &arguments);
            }
            _ => {
                self.line(format_args!("{{"));
                for (number, argument) in arguments.iter().enumerate() {
                    self.line(format_args!(".param .b64 param{number};\nst.param.b64 [param{number}], {argument};"));
                }
                let target = if callee.is_function() { self.names[&callee].clone() } else { "unknown".to_owned() };
                let list: Vec<String> = (0..arguments.len()).map(|number| format!("param{number}")).collect();
                self.line(format_args!("call {target}, ({});\n}}\nmov.b64 {result}, 0;", list.join(", ")));
            }
        }
    }

    /// Returns a register for each operand that is a value. That of a constant is made from the symbols in it.
    fn inputs(&mut self, operands: Vec<Value<'c>>) -> Vec<String> {
        let mut inputs = Vec::new();
        for operand in operands {
            if operand.is_runtime_value() {
                inputs.push(self.register_of(operand));
                continue;
            }
            let mut symbols = Vec::new();
            // Metadata can be an operand, and can refer to itself.
            let mut seen = FxHashSet::default();
            let mut pending = vec![operand];
            while let Some(part) = pending.pop() {
                if part.is_symbol() {
                    symbols.extend(self.names.get(&part).cloned());
                } else if !part.is_runtime_value() && seen.insert(part) {
                    pending.extend(part.operands());
                }
            }
            let register = self.new_register();
            self.compute(&register, &symbols);
            inputs.push(register);
        }
        inputs
    }

    /// The analysis merges all the definitions of a register, so one copy for each input will do.
    fn compute(&mut self, result: &str, inputs: &[String]) {
        for input in inputs.iter().map(String::as_str).chain(inputs.is_empty().then_some("0")) {
            self.line(format_args!("mov.b64 {result}, {input};"));
        }
    }

    fn compare(&mut self, left: &str, right: &str) -> String {
        let predicate = self.new_register().replace('r', "p");
        self.line(format_args!("setp.eq.b64 {predicate}, {left}, {right};"));
        predicate
    }

    fn let_escape(&mut self, values: &[String]) {
        for value in values {
            self.line(format_args!("st.global.b64 [0], {value};"));
        }
    }

    fn register_of(&mut self, value: Value<'c>) -> String {
        if !self.names.contains_key(&value) {
            let register = self.new_register();
            self.names.insert(value, register);
        }
        self.names[&value].clone()
    }

    fn new_register(&mut self) -> String {
        self.registers += 1;
        format!("%r{}", self.registers)
    }

    fn line(&mut self, text: std::fmt::Arguments<'_>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.body, "{text}");
    }
}
