//! The [`Interpreter`] executes instructions on terms, and decides what to make of each call.
//!
//! A call into the runtime and an intrinsic have known effects. A callee with only one way through it is executed as
//! if it were inlined, so the result is the same with and without optimisation. A call to a stub that cannot be
//! executed is a launch, if one has been configured. Any other call may do anything to what it can reach.

use inkwell::targets::TargetData;
use rustc_hash::FxHashSet;

use super::frame::StackFrame;
use super::memory::Memory;
use super::path::{Outcome, Path, SymbolicArgument, SymbolicLaunch};
use super::registry::Registry;
use super::runtime::{RuntimeCall, RuntimeFunction, role};
use super::signature::parameters;
use super::term::{Object, POINTER_BITS, Shape, Term};
use crate::ir::llvm::value::{Opcode, TypeKind, Value};
use crate::symbols::terse_name;

const DEEPEST_CALL: u32 = 5;
/// A callee may take this many instructions, with all that it calls.
const MOST_STEPS: usize = 300;
/// A callee that is known to launch may take this many instead.
const MOST_STEPS_TO_LAUNCH: usize = 20_000;
/// A longer `memset` is followed only if it writes zeros.
const MOST_FILLED_BYTES: u64 = 64;

pub(super) struct Interpreter<'a, 'c> {
    pub layout: &'a TargetData,
    pub registry: &'a Registry<'c>,
    /// These functions launch with a configuration that their caller has pushed.
    pub stubs: FxHashSet<Value<'c>>,
    /// These functions launch the kernel that they are given, like the runtime's own templates.
    pub forwarders: FxHashSet<Value<'c>>,
    /// These are all the functions with a part in a launch.
    pub launchers: FxHashSet<Value<'c>>,
}

/// A call instruction, with what is known of its operands.
struct Call<'c> {
    instruction: Value<'c>,
    /// The address that is called.
    target: Term<'c>,
    /// The function at that address, if it is known.
    callee: Option<Value<'c>>,
    inputs: Vec<Term<'c>>,
}

impl<'c> Call<'c> {
    fn new(instruction: Value<'c>, frame: &StackFrame<'_, 'c>) -> Self {
        let target = instruction.callee().map_or_else(|| Term::unknown(POINTER_BITS), |callee| frame.get(callee));
        let callee = target.start_of_object().map(|object| object.value).filter(|value| value.is_function());
        let inputs = instruction.arguments().into_iter().map(|argument| frame.get(argument)).collect();
        Self { instruction, target, callee, inputs }
    }

    /// Returns the term for the result when the callee is not seen through.
    fn opaque_result(&self, frame: &StackFrame<'_, 'c>) -> Term<'c> {
        match self.callee {
            Some(callee) => Term::new(Shape::Call(callee.name(), self.inputs.clone()), frame.bits(self.instruction)),
            None => frame.opaque(self.instruction),
        }
    }
}

/// How the execution of a callee ended.
enum Exit<'c> {
    Returned(Option<Term<'c>>),
    Launched(Box<SymbolicLaunch<'c>>),
}

impl<'a, 'c> Interpreter<'a, 'c> {
    /// Executes one instruction. Phis and terminators are left to whoever chooses the path.
    pub fn execute(&self, instruction: Value<'c>, frame: &mut StackFrame<'_, 'c>, path: &mut Path<'c>) -> Outcome<'c> {
        match instruction.opcode() {
            Some(Opcode::LLVMCall | Opcode::LLVMInvoke) => {
                return self.execute_call(&Call::new(instruction, frame), frame, path);
            }
            Some(Opcode::LLVMPHI | Opcode::LLVMBr | Opcode::LLVMSwitch | Opcode::LLVMRet) => {}
            _ => frame.step(instruction, &mut path.memory),
        }
        Outcome::Continued
    }

    fn execute_call(&self, call: &Call<'c>, frame: &mut StackFrame<'_, 'c>, path: &mut Path<'c>) -> Outcome<'c> {
        if let Some(callee) = call.callee {
            if let Some(role) = role(callee) {
                return call_runtime(role, call, frame, path);
            }
            if let Some(result) = call_intrinsic(call, frame, &mut path.memory) {
                frame.set(call.instruction, result, &mut path.memory);
                return Outcome::Continued;
            }
            if let Some(outcome) = self.step_into(callee, call, frame, path) {
                return outcome;
            }
        }

        if let Some(configuration) = &path.configuration
            && self.may_call_stub(call)
        {
            return Outcome::launched(SymbolicLaunch {
                handle: handle_of(&call.target),
                configuration: configuration.clone(),
                arguments: stub_arguments(call, frame, path),
            });
        }
        call_unknown(call, frame, path)
    }

    fn may_call_stub(&self, call: &Call<'c>) -> bool {
        if let Some(callee) = call.callee {
            return self.registry.is_stub(callee) || self.stubs.contains(&callee);
        }
        // Between a configuration and its stub, other calls only compute arguments, and so return something.
        let instruction = call.instruction;
        let is_void = instruction.type_of().kind() == TypeKind::LLVMVoidTypeKind;
        let returns_nothing = is_void && !instruction.argument_has(0, "sret");
        returns_nothing && !instruction.callee().is_some_and(Value::is_inline_assembly)
    }

    /// Executes the body of `callee`, if there is just one way through it. Otherwise only the steps are used up.
    fn step_into(
        &self,
        callee: Value<'c>,
        call: &Call<'c>,
        frame: &mut StackFrame<'_, 'c>,
        path: &mut Path<'c>,
    ) -> Option<Outcome<'c>> {
        let has_final_body = !callee.is_declaration() && !callee.is_replaceable();
        if !has_final_body || callee.parameters().len() != call.inputs.len() || frame.depth >= DEEPEST_CALL {
            return None;
        }
        // Any other function that launches has those launches reported as its own.
        let is_stub = self.stubs.contains(&callee);
        let launches_for_caller = self.forwarders.contains(&callee) || (is_stub && path.configuration.is_some());
        if self.launchers.contains(&callee) && !launches_for_caller {
            return None;
        }

        // The callee runs on a copy of the path, which is dropped if it does not reach an end.
        let mut trial = path.clone();
        if frame.depth == 0 {
            trial.steps_left = if launches_for_caller { MOST_STEPS_TO_LAUNCH } else { MOST_STEPS };
        }
        let mut callee_frame = self.bind_parameters(callee, call, frame.depth + 1, &mut trial)?;
        let exit = self.run(callee, &mut callee_frame, &mut trial);
        path.steps_left = trial.steps_left;
        let exit = exit?;
        *path = trial;

        // What follows a launch in the callee was not executed, and may have written to what the callee was given.
        if let Exit::Launched(_) = exit {
            if !is_stub && !is_runtime_template(callee) {
                for input in &call.inputs {
                    path.memory.escape(input);
                }
            }
            path.memory.forget_escaped();
        }
        path.memory.leave_frame(callee_frame.depth);
        Some(return_to_caller(exit, call, frame, path))
    }

    /// Returns the frame in which `callee` starts, unless an argument does not have its parameter's width.
    fn bind_parameters(
        &self,
        callee: Value<'c>,
        call: &Call<'c>,
        depth: u32,
        path: &mut Path<'c>,
    ) -> Option<StackFrame<'a, 'c>> {
        let mut frame = StackFrame::new(self.layout, depth);
        for (index, (parameter, input)) in callee.parameters().into_iter().zip(&call.inputs).enumerate() {
            if input.bits != frame.bits(parameter) {
                return None;
            }
            let Some(ty) = call.instruction.by_value_type(index) else {
                frame.values.insert(parameter, input.clone());
                continue;
            };

            // A `byval` parameter points to the callee's own copy of the argument.
            let contents = frame.load(input, ty.bytes(self.layout), &path.memory);
            let copy = Object { value: parameter, depth };
            let address = Term::new(Shape::Address(copy, 0), input.bits);
            path.memory.create(copy);
            path.memory.write(&address, &contents);
            path.by_value_copies.push((copy, ty));
            frame.values.insert(parameter, address);
        }
        Some(frame)
    }

    /// Executes `function` until it returns or launches. Gives up at a branch that could go either way.
    fn run(&self, function: Value<'c>, frame: &mut StackFrame<'_, 'c>, path: &mut Path<'c>) -> Option<Exit<'c>> {
        let mut block = *function.blocks().first()?;
        loop {
            let instructions = block.instructions();
            path.steps_left = path.steps_left.checked_sub(instructions.len())?;
            for &instruction in &instructions {
                if let Outcome::Launched(launch) = self.execute(instruction, frame, path) {
                    return Some(Exit::Launched(launch));
                }
            }

            let terminator = *instructions.last()?;
            if terminator.has_opcode(Opcode::LLVMRet) {
                return Some(Exit::Returned(terminator.operands().first().map(|&result| frame.get(result))));
            }
            let [next] = frame.next_blocks(terminator)[..] else { return None };
            frame.enter(next, &[block], &mut path.memory);
            block = next;
        }
    }
}

/// Sets the result of a call whose callee has been executed.
fn return_to_caller<'c>(
    exit: Exit<'c>,
    call: &Call<'c>,
    frame: &mut StackFrame<'_, 'c>,
    path: &mut Path<'c>,
) -> Outcome<'c> {
    let mut result = call.opaque_result(frame);
    if let Exit::Returned(Some(returned)) = &exit {
        // The call itself tells a reader more than an expression with unknown parts does.
        if returned.subterms().iter().any(|part| *part.shape() == Shape::Unknown) {
            path.memory.escape(returned);
        } else if returned.bits == result.bits {
            result = returned.clone();
        }
    }
    frame.set(call.instruction, result, &mut path.memory);

    match exit {
        Exit::Returned(_) => Outcome::Continued,
        Exit::Launched(launch) => Outcome::Launched(launch),
    }
}

fn call_runtime<'c>(
    role: RuntimeFunction,
    call: &Call<'c>,
    frame: &mut StackFrame<'_, 'c>,
    path: &mut Path<'c>,
) -> Outcome<'c> {
    // On the way to a launch, the runtime's calls are taken to succeed.
    let is_on_the_way = role == RuntimeFunction::SetUpArgument && path.configuration.is_some();
    let result = if is_on_the_way { Term::zero(frame.bits(call.instruction)) } else { frame.opaque(call.instruction) };
    frame.set(call.instruction, result, &mut path.memory);

    match RuntimeCall::new(call.instruction, frame, path).execute(role) {
        Some(outcome) => outcome,
        None => call_unknown(call, frame, path),
    }
}

/// Returns the result of a call of an intrinsic. Returns `None`, with nothing changed, if the callee is no intrinsic or
/// may write anywhere.
fn call_intrinsic<'c>(call: &Call<'c>, frame: &StackFrame<'_, 'c>, memory: &mut Memory<'c>) -> Option<Term<'c>> {
    let name = call.callee?.name();
    let stem = name.strip_prefix("llvm.")?.split('.').next()?;
    let bits = frame.bits(call.instruction);

    match (stem, &call.inputs[..]) {
        // Both the start and the end of a slot's lifetime leave it undefined.
        ("lifetime", [.., address]) => {
            if let Some(object) = address.start_of_object() {
                memory.create(object);
            }
        }
        ("memcpy" | "memmove", [destination, source, length, ..]) => {
            let contents = frame.load(source, length.constant()?, memory);
            memory.write(destination, &contents);
        }
        ("memset", [destination, byte, length, ..])
            if name.starts_with("llvm.memset.p") && !name.contains("pattern") =>
        {
            memory.write(destination, &repeated(byte, length.constant()?)?);
        }
        ("expect", [value, ..]) => return Some(value.clone()),
        // These only tell the optimiser or the debugger something.
        ("invariant", _) => {}
        ("dbg" | "assume" | "experimental", _) if bits == 0 => {}
        _ => return pure_result(stem, call, bits),
    }
    Some(Term::unknown(bits))
}

/// Returns the result of an intrinsic that is given no pointer, and so cannot touch the stack.
fn pure_result<'c>(stem: &str, call: &Call<'c>, bits: u64) -> Option<Term<'c>> {
    if call.instruction.arguments().iter().any(|argument| argument.type_of().is_pointer()) {
        return None;
    }
    let name_in_source = match stem {
        "smin" | "umin" => "min",
        "smax" | "umax" => "max",
        other => other,
    };
    Some(Term::new(Shape::Call(name_in_source.to_owned(), call.inputs.clone()), bits))
}

fn repeated<'c>(byte: &Term<'c>, count: u64) -> Option<Term<'c>> {
    if byte.is_zero() {
        Some(Term::zero(count.checked_mul(8)?))
    } else if count <= MOST_FILLED_BYTES {
        Some(Term::joined(vec![byte.clone(); count as usize]))
    } else {
        None
    }
}

/// Executes a call that may keep every pointer that it is given, and may write to all that has escaped.
fn call_unknown<'c>(call: &Call<'c>, frame: &mut StackFrame<'_, 'c>, path: &mut Path<'c>) -> Outcome<'c> {
    for (index, input) in call.inputs.iter().enumerate() {
        let given = match call.instruction.by_value_type(index) {
            // The callee sees only a copy, but may follow the pointers in that.
            Some(ty) => path.memory.read(input, ty.bytes(frame.layout)),
            None => input.clone(),
        };
        path.memory.escape(&given);
    }
    path.memory.forget_escaped();
    frame.set(call.instruction, call.opaque_result(frame), &mut path.memory);
    Outcome::Continued
}

/// Returns the kernel's handle for a call to its stub. HIP calls through the handle, which holds the stub's address.
fn handle_of<'c>(target: &Term<'c>) -> Term<'c> {
    let is_from_external_variable = target.read_from().is_some_and(|object| object.value.is_declaration());
    match target.shape() {
        Shape::Contents(variable) if is_from_external_variable => variable.clone(),
        _ => target.clone(),
    }
}

/// Takes the operands of a call to a stub for the kernel's arguments.
///
/// Without the stub's body, a structure that the calling convention has split cannot be put together again. So this
/// returns `None` unless each operand is known to be one whole argument.
fn stub_arguments<'c>(
    call: &Call<'c>,
    frame: &StackFrame<'_, 'c>,
    path: &Path<'c>,
) -> Option<Vec<SymbolicArgument<'c>>> {
    let is_one_to_one = match call.callee.and_then(|stub| parameters(&stub.name())) {
        Some(parameters) => parameters.len() == call.inputs.len(),
        None => !may_pass_split_structure(call),
    };
    if !is_one_to_one {
        return None;
    }

    let mut arguments = Vec::new();
    for (index, (operand, input)) in call.instruction.arguments().into_iter().zip(&call.inputs).enumerate() {
        arguments.push(match call.instruction.by_value_type(index) {
            Some(ty) => {
                SymbolicArgument { ty: Some(ty), term: frame.load(input, ty.bytes(frame.layout), &path.memory) }
            }
            None => SymbolicArgument { ty: Some(operand.type_of()), term: input.clone() },
        });
    }
    Some(arguments)
}

/// clang marks a scalar argument `noundef`, but not a piece of a structure. A split structure gives two pieces in a row.
fn may_pass_split_structure(call: &Call<'_>) -> bool {
    let may_be_piece = |index: usize| {
        !call.instruction.argument_has(index, "noundef") && call.instruction.by_value_type(index).is_none()
    };
    (1..call.inputs.len()).any(|index| may_be_piece(index - 1) && may_be_piece(index))
}

/// Returns whether the function is one like `cudaLaunchKernel<T>`, which does nothing but pass its arguments on.
fn is_runtime_template(function: Value<'_>) -> bool {
    let name = terse_name(&function.name()).unwrap_or_default();
    name.starts_with("cudaLaunch") || name.starts_with("hipLaunch")
}
