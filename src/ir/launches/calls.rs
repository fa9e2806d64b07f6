//! The effect of a call: on the runtime's state, on memory, or as a launch.

use inkwell::targets::TargetData;
use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::Memory;
use super::runtime::{Registry, Role, parameters, role};
use super::search::{enter, ways_on};
use super::step::Frame;
use super::term::{Object, Shape, Term};
use crate::ir::value::{Opcode, Type, TypeKind, Value};

const DEEPEST_CALL: u32 = 5;
/// For a callee with all that it calls, unless it launches.
const MOST_STEPS: usize = 300;
const MOST_STEPS_TO_LAUNCH: usize = 20_000;

#[derive(Clone, Debug)]
pub(super) struct Configuration<'c> {
    /// Three 32-bit sizes each.
    pub grid: Term<'c>,
    pub block: Term<'c>,
    pub shared: Term<'c>,
}

pub(super) type Typed<'c> = (Option<Type<'c>>, Term<'c>);

#[derive(Clone, Debug)]
pub(super) struct Found<'c> {
    pub handle: Term<'c>,
    pub configuration: Configuration<'c>,
    pub arguments: Option<Vec<Typed<'c>>>,
}

impl Found<'_> {
    /// With the same launch on another path.
    pub fn merge(&mut self, other: &Self) {
        let both =
            self.arguments.take().zip(other.arguments.as_ref()).filter(|(ours, theirs)| ours.len() == theirs.len());
        self.arguments = both.map(|(ours, theirs)| {
            let common = ours.into_iter().zip(theirs);
            common.map(|((kind, one), (_, other))| (kind, one.common(other, &Term::unknown(one.bits)))).collect()
        });
    }
}

/// The state along one path.
#[derive(Clone)]
pub(super) struct Path<'c> {
    pub memory: Memory<'c>,
    /// Configured, and not yet launched.
    pub configuration: Option<Configuration<'c>>,
    /// Those that wait while an argument of theirs is computed by code that launches too.
    pub outer: Vec<Configuration<'c>>,
    pub set_up: Vec<Typed<'c>>,
    /// The types of the slots that hold arguments passed by value.
    pub copies: Vec<(Object<'c>, Type<'c>)>,
    pub steps_left: usize,
}

impl<'c> Path<'c> {
    pub fn new(memory: Memory<'c>) -> Self {
        Self { memory, configuration: None, outer: Vec::new(), set_up: Vec::new(), copies: Vec::new(), steps_left: 0 }
    }
}

pub(super) enum Called<'c> {
    Returned,
    Launched(Box<Found<'c>>),
}

pub(super) struct Calls<'a, 'c> {
    pub layout: &'a TargetData,
    pub registry: &'a Registry<'c>,
    /// They launch with a configuration that their caller has pushed.
    pub stubs: FxHashSet<Value<'c>>,
    /// They launch the kernel that they are given, like the runtime's own templates.
    pub forwarders: FxHashSet<Value<'c>>,
    /// Any function with a part in a launch.
    pub launchers: FxHashSet<Value<'c>>,
}

impl<'c> Calls<'_, 'c> {
    pub fn call(&self, frame: &mut Frame<'_, 'c>, path: &mut Path<'c>, call: Value<'c>) -> Called<'c> {
        let inputs: Vec<Term<'c>> = call.arguments().into_iter().map(|argument| frame.get(argument)).collect();
        let target = call.callee().map_or_else(|| Term::unknown(64), |callee| frame.get(callee));
        let callee = target
            .address()
            .filter(|(object, offset)| *offset == 0 && object.value.is_function())
            .map(|(object, _)| object.value);
        let name = callee.map(Value::name).unwrap_or_default();

        if let Some(role) = callee.and_then(role) {
            // On the way to a launch, the runtime's calls are taken to succeed.
            let is_on_the_way = path.configuration.is_some() && role == Role::SetUpArgument;
            let result = if is_on_the_way { Term::number(0, frame.bits(call)) } else { frame.opaque(call) };
            frame.set(call, result, &mut path.memory);
            if let Some(called) = self.runtime_call(role, frame, path, call, &inputs) {
                return called;
            }
        } else if let Some(result) =
            name.strip_prefix("llvm.").and_then(|name| intrinsic(name, frame, &mut path.memory, call, &inputs))
        {
            frame.set(call, result, &mut path.memory);
            return Called::Returned;
        } else if let Some(called) = callee.and_then(|callee| self.step_through(callee, frame, path, call, &inputs)) {
            return called;
        } else if let Some(configuration) = path.configuration.clone().filter(|_| self.may_be_stub(callee, call)) {
            let arguments = self.operands_as_arguments(frame, path, call, &name, &inputs);
            // HIP calls through the handle, which holds the stub's address.
            let handle = match &*target.shape {
                Shape::Contents(at) if at.address().is_some_and(|(object, _)| object.value.is_declaration()) => {
                    at.clone()
                }
                _ => target,
            };
            return Called::Launched(Box::new(Found { handle, configuration, arguments }));
        }

        // A stub only copies its arguments, but the kernel may write through them.
        let escaping = inputs.iter().enumerate().filter(|(index, _)| call.by_value_type(*index).is_none());
        escaping.for_each(|(_, input)| path.memory.escape(input));
        for (index, input) in inputs.iter().enumerate() {
            let copied = call.by_value_type(index).map(|kind| path.memory.read(input, kind.bytes(self.layout)));
            copied.iter().for_each(|copied| path.memory.escape(copied));
        }
        path.memory.forget_escaped();
        let result =
            callee.map_or_else(|| frame.opaque(call), |_| Term::new(Shape::Call(name, inputs), frame.bits(call)));
        frame.set(call, result, &mut path.memory);
        Called::Returned
    }

    /// Between a configuration and its stub, other calls only compute arguments, and so return something.
    fn may_be_stub(&self, callee: Option<Value<'c>>, call: Value<'c>) -> bool {
        let returns_nothing = call.type_of().kind() == TypeKind::LLVMVoidTypeKind && !call.argument_has(0, "sret");
        let is_assembly =
            call.callee().is_some_and(|callee| callee.kind() == crate::ir::value::Kind::LLVMInlineAsmValueKind);
        callee.map_or(returns_nothing && !is_assembly, |callee| {
            self.registry.is_stub(callee) || self.stubs.contains(&callee)
        })
    }

    /// Without the stub's body, a structure that the calling convention has split cannot be put together again.
    fn operands_as_arguments(
        &self,
        frame: &Frame<'_, 'c>,
        path: &Path<'c>,
        call: Value<'c>,
        stub: &str,
        inputs: &[Term<'c>],
    ) -> Option<Vec<Typed<'c>>> {
        let may_be_piece = |index: usize| !call.argument_has(index, "noundef") && call.by_value_type(index).is_none();
        let may_be_split = (1..inputs.len()).any(|index| may_be_piece(index - 1) && may_be_piece(index));
        let argument = |(index, operand): (usize, Value<'c>)| match call.by_value_type(index) {
            Some(kind) => (Some(kind), frame.load(&inputs[index], kind.bytes(self.layout), &path.memory)),
            None => (Some(operand.type_of()), inputs[index].clone()),
        };
        let is_one_to_one = parameters(stub).map_or(!may_be_split, |all| all.len() == inputs.len());
        is_one_to_one.then(|| call.arguments().into_iter().enumerate().map(argument).collect())
    }

    /// `None`, with nothing changed, unless there is just one way through the callee.
    fn step_through(
        &self,
        callee: Value<'c>,
        caller: &mut Frame<'_, 'c>,
        path: &mut Path<'c>,
        call: Value<'c>,
        inputs: &[Term<'c>],
    ) -> Option<Called<'c>> {
        let launches =
            self.forwarders.contains(&callee) || (path.configuration.is_some() && self.stubs.contains(&callee));
        let is_fixed =
            !callee.is_declaration() && !callee.is_replaceable() && callee.parameters().len() == inputs.len();
        if !is_fixed || caller.depth >= DEEPEST_CALL || (self.launchers.contains(&callee) && !launches) {
            return None;
        }
        let mut trial = path.clone();
        if caller.depth == 0 {
            trial.steps_left = if launches { MOST_STEPS_TO_LAUNCH } else { MOST_STEPS };
        }
        let mut frame =
            Frame { layout: self.layout, values: FxHashMap::default(), beneath: None, depth: caller.depth + 1 };
        for (index, (parameter, input)) in callee.parameters().into_iter().zip(inputs).enumerate() {
            let mut input = Some(input.clone()).filter(|input| input.bits == frame.bits(parameter))?;
            if let Some(kind) = call.by_value_type(index) {
                let (copy, contents) = (
                    Object { value: parameter, depth: frame.depth },
                    frame.load(&input, kind.bytes(self.layout), &trial.memory),
                );
                input = Term::new(Shape::Address(copy, 0), input.bits);
                trial.memory.create(copy);
                trial.memory.write(&input, contents);
                trial.copies.push((copy, kind));
            }
            frame.values.insert(parameter, input);
        }
        let outcome = self.run(&mut frame, &mut trial, callee);
        path.steps_left = trial.steps_left;
        let (called, result) = outcome?;
        // What follows a launch was not stepped through.
        if let Called::Launched(_) = called {
            inputs
                .iter()
                .filter(|_| !self.stubs.contains(&callee) && !is_runtime_template(callee))
                .for_each(|input| trial.memory.escape(input));
            trial.memory.forget_escaped();
        }
        trial.memory.leave_frame(frame.depth);
        *path = trial;
        let mut is_nameable = true;
        result.iter().for_each(|result| result.visit(&mut |part| is_nameable &= *part.shape != Shape::Unknown));
        result.iter().filter(|_| !is_nameable).for_each(|result| path.memory.escape(result));
        let result = result.filter(|result| is_nameable && result.bits == caller.bits(call));
        caller.set(
            call,
            result.unwrap_or_else(|| Term::new(Shape::Call(callee.name(), inputs.to_vec()), caller.bits(call))),
            &mut path.memory,
        );
        Some(called)
    }

    fn run(
        &self,
        frame: &mut Frame<'_, 'c>,
        path: &mut Path<'c>,
        function: Value<'c>,
    ) -> Option<(Called<'c>, Option<Term<'c>>)> {
        let mut block = *function.blocks().first()?;
        loop {
            let instructions = block.instructions();
            path.steps_left = path.steps_left.checked_sub(instructions.len())?;
            for &instruction in &instructions {
                match instruction.opcode()? {
                    Opcode::LLVMRet => {
                        return Some((
                            Called::Returned,
                            instruction.operands().first().map(|&result| frame.get(result)),
                        ));
                    }
                    Opcode::LLVMPHI | Opcode::LLVMBr | Opcode::LLVMSwitch => {}
                    Opcode::LLVMCall | Opcode::LLVMInvoke => match self.call(frame, path, instruction) {
                        Called::Returned => {}
                        launched => return Some((launched, None)),
                    },
                    _ => frame.step(instruction, &mut path.memory),
                }
            }
            let &[next] = &ways_on(frame, *instructions.last()?)[..] else { return None };
            enter(frame, &mut path.memory, next, &[block]);
            block = next;
        }
    }
}

/// Such as `cudaLaunchKernel<T>`, which does nothing but pass its arguments on.
fn is_runtime_template(function: Value<'_>) -> bool {
    let name = crate::symbols::terse_name(&function.name()).unwrap_or_default();
    name.starts_with("cudaLaunch") || name.starts_with("hipLaunch")
}

/// `None` for one that may write anywhere.
fn intrinsic<'c>(
    name: &str,
    frame: &Frame<'_, 'c>,
    memory: &mut Memory<'c>,
    call: Value<'c>,
    inputs: &[Term<'c>],
) -> Option<Term<'c>> {
    const MOST_FILLED: u64 = 64;
    let (family, bits) = (name.split('.').next()?, frame.bits(call));
    let takes_pointer =
        call.arguments().iter().any(|argument| argument.type_of().kind() == TypeKind::LLVMPointerTypeKind);
    match (family, inputs) {
        ("lifetime", [.., address]) => address
            .address()
            .filter(|(_, offset)| *offset == 0)
            .into_iter()
            .for_each(|(object, _)| memory.create(object)),
        ("memcpy" | "memmove", [to, from, bytes, ..]) => memory.write(to, frame.load(from, bytes.constant()?, memory)),
        ("memset", [to, byte, bytes, ..]) if name.starts_with("memset.p") && !name.contains("pattern") => {
            match (byte.constant(), bytes.constant()?) {
                (Some(0), bytes) => memory.write(to, Term::number(0, bytes.checked_mul(8)?)),
                (_, bytes @ ..=MOST_FILLED) => memory.write(to, Term::joined(vec![byte.clone(); bytes as usize])),
                _ => return None,
            }
        }
        ("expect", [value, ..]) => return Some(value.clone()),
        ("dbg" | "assume" | "invariant" | "experimental", _) if bits == 0 || family == "invariant" => {}
        _ if takes_pointer => return None,
        ("smin" | "umin" | "smax" | "umax", _) => {
            return Some(Term::new(Shape::Call(family[1..].to_owned(), inputs.to_vec()), bits));
        }
        _ => return Some(Term::new(Shape::Call(family.to_owned(), inputs.to_vec()), bits)),
    }
    Some(Term::unknown(bits))
}
