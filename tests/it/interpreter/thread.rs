//! One thread: its calls, its registers, and what each instruction does to them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::memory::{Allocation, Memory, Place, from_generic, to_generic};
use super::program::{Function, Instruction, Module, Operand, Space};
use super::races::{Access, Shared};
use super::value::{Kind, Type, Value, ones};
use super::{float, integer};

/// A function's address is its index above this.
pub const FIRST_FUNCTION: u128 = 0xf00d_0000_0000;
const DEEPEST_CALL: usize = 64;

/// The machine is everything outside a thread that its instructions can see.
pub struct Machine<'a> {
    pub module: &'a Module,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub block_index: [u32; 3],
    pub dynamic_shared: usize,
    pub global: Memory,
    pub constant: Memory,
    pub shared: Shared,
    /// Each variable of the module has its address in its own space here.
    pub addresses: Vec<u64>,
    pub shared_loads: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    AtBarrier(u32),
    AtPartialBarrier {
        name: u32,
        count: usize,
    },
    /// The thread waits for the lanes in this mask, at a shuffle, a vote or a barrier.
    AtWarp(u32),
    Exited,
}

struct Frame<'a> {
    function: &'a Function,
    /// This is the instruction that runs now.
    at: usize,
    registers: Vec<Value>,
    carry: Value,
    /// The function's variables are the allocations of the stack from this one on.
    first_variable: usize,
}

pub struct Thread<'a> {
    /// This is the thread's number in its block, in which x runs fastest.
    pub number: u32,
    pub state: State,
    frames: Vec<Frame<'a>>,
    stack: Memory,
    /// These are its copies that are under way, each with the number of groups that it has committed since.
    copies: Vec<(Place, Value, u64)>,
}

/// Returns the coordinates of the thread or the block with this number.
pub fn position(number: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [number % x, number / x % y, number / x / y]
}

impl<'a> Thread<'a> {
    pub fn new(number: u32, kernel: &'a Function, arguments: &[Vec<Option<u8>>]) -> Result<Self> {
        let mut thread =
            Self { number, state: State::Running, frames: Vec::new(), stack: Memory::default(), copies: Vec::new() };
        thread.enter(kernel, arguments)?;
        Ok(thread)
    }

    fn frame(&self) -> &Frame<'a> {
        self.frames.last().unwrap()
    }

    fn frame_mut(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().unwrap()
    }

    /// Returns nothing at the end of a function that has no `ret` there.
    pub fn instruction(&self) -> Option<&'a Instruction> {
        self.frame().function.code.get(self.frame().at)
    }

    pub fn whereabouts(&self) -> String {
        match self.instruction() {
            Some(Instruction { line, spelling, .. }) => format!("line {line}, `{spelling}`, thread {}", self.number),
            None => format!("the end of `{}`, thread {}", self.frame().function.name, self.number),
        }
    }

    /// Goes on after the instruction that runs now.
    pub fn advance(&mut self) {
        self.state = State::Running;
        self.frame_mut().at += 1;
    }

    pub fn step(&mut self, machine: &mut Machine<'a>) -> Result<()> {
        let Some(instruction) = self.instruction() else { return self.leave(machine) };
        ensure!(instruction.is_known, "unknown instruction");
        if let Some(guard) = &instruction.guard
            && self.number_in(machine, guard, "a guard")? == 0
        {
            self.advance();
            return Ok(());
        }

        match (instruction.name.as_str(), &instruction.operands[..]) {
            ("bra", [target]) => self.jump(target)?,
            ("brx", [index, table]) => {
                let index = self.number_in(machine, index, "a branch's index")?;
                let mut tables = self.frame().function.tables.iter();
                let (_, targets) = tables.find(|(label, _)| Operand::Label(*label) == *table).context("no table")?;
                self.jump(targets.get(index as usize).context("a branch's index is out of bounds")?)?;
            }
            ("call", _) => self.call(machine, instruction)?,
            ("ret", []) => self.leave(machine)?,
            ("exit", []) => self.state = State::Exited,
            ("trap", []) => bail!("the kernel trapped"),
            ("bar", [mask]) if instruction.has("warp") => {
                self.state = State::AtWarp(self.number_in(machine, mask, "a mask")? as u32)
            }
            ("bar" | "barrier", [name, count]) => {
                let (name, count) =
                    (self.number_in(machine, name, "a barrier")?, self.number_in(machine, count, "a count")?);
                self.state = State::AtPartialBarrier { name: name as u32, count: count as usize }
            }
            ("bar" | "barrier", [name]) => {
                self.state = State::AtBarrier(self.number_in(machine, name, "a barrier")? as u32)
            }
            ("shfl" | "vote", [.., mask]) => {
                self.state = State::AtWarp(self.number_in(machine, mask, "a mask")? as u32)
            }
            _ => {
                self.execute(machine, instruction)?;
                self.advance();
            }
        }
        Ok(())
    }

    fn jump(&mut self, target: &Operand) -> Result<()> {
        let &Operand::Label(label) = target else { bail!("a branch's target is not a label") };
        self.frame_mut().at = self.frame().function.labels[label];
        Ok(())
    }

    fn call(&mut self, machine: &Machine<'a>, call: &Instruction) -> Result<()> {
        let (_, callee, arguments) = parts_of_call(call);
        let index = u128::from(self.number_in(machine, callee, "a callee")?).wrapping_sub(FIRST_FUNCTION);
        let callee = machine.module.functions.get(index as usize).context("a callee is not a function")?;
        ensure!(callee.has_body && !callee.is_kernel, "`{}` cannot be called", callee.name);
        ensure!(self.frames.len() < DEEPEST_CALL, "the calls are too deep");
        let arguments: Vec<_> =
            arguments.iter().map(|argument| self.passed(machine, argument)).collect::<Result<_>>()?;
        self.enter(callee, &arguments)
    }

    fn enter(&mut self, function: &'a Function, arguments: &[Vec<Option<u8>>]) -> Result<()> {
        let registers = function.registers.iter().map(|&width| Value { bits: 0, poison: ones(width) }).collect();
        self.frames.push(Frame {
            function,
            at: 0,
            registers,
            carry: Value::POISON,
            first_variable: self.stack.0.len(),
        });
        self.stack.0.extend(function.variables.iter().map(Allocation::poisoned));
        self.receive(&function.parameters, arguments)
    }

    fn leave(&mut self, machine: &Machine) -> Result<()> {
        if self.frames.len() == 1 {
            self.state = State::Exited;
            return Ok(());
        }
        let results = self.frame().function.results.iter();
        let results: Vec<_> = results.map(|result| self.passed(machine, result)).collect::<Result<_>>()?;
        self.stack.0.truncate(self.frame().first_variable);
        self.frames.pop();

        self.receive(parts_of_call(self.instruction().unwrap()).0, &results)?;
        // The carry does not survive a call.
        self.frame_mut().carry = Value::POISON;
        self.advance();
        Ok(())
    }

    /// Returns the bytes of an argument or a result.
    fn passed(&self, machine: &Machine, operand: &Operand) -> Result<Vec<Option<u8>>> {
        if let Operand::FrameVariable(index) = operand {
            return Ok(self.stack.0[self.frame().first_variable + index].bytes.clone());
        }
        let Value { bits, poison } = self.read(machine, operand, Type::U64)?;
        let bytes = bits.to_le_bytes().into_iter().zip(poison.to_le_bytes());
        Ok(bytes.map(|(byte, poison)| (poison == 0).then_some(byte)).collect())
    }

    fn receive(&mut self, receivers: &[Operand], values: &[Vec<Option<u8>>]) -> Result<()> {
        ensure!(receivers.len() == values.len(), "{} values are passed for {}", values.len(), receivers.len());
        for (receiver, bytes) in receivers.iter().zip(values) {
            if let Operand::FrameVariable(index) = receiver {
                let index = self.frame().first_variable + index;
                let Allocation { name, bytes: own, .. } = &mut self.stack.0[index];
                *own = bytes.get(..own.len()).with_context(|| format!("too few bytes for `{name}`"))?.to_vec();
            } else {
                self.write(receiver, Value::from_bytes(bytes))?;
            }
        }
        Ok(())
    }

    /// Runs an instruction after which the next one runs.
    fn execute(&mut self, machine: &mut Machine, instruction: &Instruction) -> Result<()> {
        let of = instruction.types.last().copied().unwrap_or(Type::U64);
        match (instruction.name.as_str(), &instruction.operands[..]) {
            ("fence" | "membar", []) | ("pmevent", [_]) => Ok(()),
            ("cp", _) => self.copy_asynchronously(machine, instruction),
            ("ld", [to, address]) => self.load(machine, instruction, to, address),
            ("st", [address, from]) => self.store(machine, instruction, address, from),
            ("atom", [to, address, with]) => self.update(machine, instruction, to, address, with),
            ("red", [address, with]) => self.update(machine, instruction, &Operand::Sink, address, with),
            ("mov", [to, from]) => self.copy(machine, instruction, to, from),
            ("setp", [to, sources @ ..]) => self.compare(machine, instruction, to, sources),
            ("cvt", [to, from]) => self.write(to, float::convert(instruction, self.read(machine, from, of)?)?),
            ("cvta", [to, from]) => {
                let mut address = self.read(machine, from, of)?;
                let window = to_generic(instruction.space.context("unknown instruction")?, 0).into();
                address.bits =
                    if instruction.has("to") { address.bits.wrapping_sub(window) } else { address.bits + window };
                self.write(to, address)
            }
            ("selp", [to, yes, no, condition]) => {
                let chosen = match self.read(machine, condition, of)? {
                    Value { poison: 1.., .. } => Value::POISON,
                    Value { bits: 0, .. } => self.read(machine, no, of)?,
                    _ => self.read(machine, yes, of)?,
                };
                self.write(to, chosen)
            }
            (_, [to, from @ ..]) if !instruction.types.is_empty() && from.len() <= 4 => {
                let mut sources = [Value::of(0); 4];
                for (source, operand) in sources.iter_mut().zip(from) {
                    *source = self.read(machine, operand, of)?;
                }
                let result = match of.kind {
                    Kind::Float => float::compute(instruction, sources)?,
                    _ => integer::compute(instruction, sources, &mut self.frame_mut().carry)?,
                };
                self.write(to, result)
            }
            _ => bail!("unknown instruction"),
        }
    }

    /// Runs a `mov`, which may also pack or unpack a vector.
    fn copy(&mut self, machine: &Machine, instruction: &Instruction, to: &Operand, from: &Operand) -> Result<()> {
        let of = instruction.types[0];
        let (to, from) = (lanes(to), lanes(from));
        let mut values: Vec<Value> = from.iter().map(|lane| self.read(machine, lane, of)).collect::<Result<_>>()?;
        if instruction.modifiers.is_empty() {
            let mut whole = Value::of(0);
            let width = of.width / from.len() as u32;
            for (lane, value) in values.iter().enumerate() {
                let placed = value.rearranged(|bits| (bits & ones(width)) << (width * lane as u32));
                whole = Value { bits: whole.bits | placed.bits, poison: whole.poison | placed.poison };
            }
            let width = of.width / to.len() as u32;
            values = (0..to.len() as u32)
                .map(|lane| whole.rearranged(|bits| bits >> (width * lane) & ones(width)))
                .collect();
        }
        for (lane, value) in to.iter().zip(values) {
            self.write(lane, value)?;
        }
        Ok(())
    }

    fn compare(&mut self, machine: &Machine, instruction: &Instruction, to: &Operand, from: &[Operand]) -> Result<()> {
        let of = instruction.types[0];
        let (a, b) = (self.read(machine, &from[0], of)?, self.read(machine, &from[1], of)?);
        let third = match from.get(2) {
            Some(third) => self.read(machine, third, of)?,
            None => Value::of(1),
        };
        let holds = match of.kind {
            Kind::Float => float::compare(instruction, a.bits, b.bits)?,
            _ => integer::compare(instruction, a.bits, b.bits)?,
        };
        let combined = |holds: bool| {
            let bits = match u128::from(holds) {
                holds if instruction.has("or") => holds | third.bits,
                holds if instruction.has("xor") => holds ^ third.bits,
                holds => holds & third.bits,
            };
            if a.poison | b.poison | third.poison == 0 { Value::of(bits) } else { Value::POISON }
        };
        self.write_pair(to, combined(holds), combined(!holds))
    }

    fn load(
        &mut self,
        machine: &mut Machine,
        instruction: &Instruction,
        to: &Operand,
        address: &Operand,
    ) -> Result<()> {
        let of = instruction.types[0];
        let (space, whole) = self.locate(machine, instruction, address, lanes(to).len())?;
        if space == Space::Shared {
            machine.shared.claim(whole, self.number, Access::Read)?;
            *machine.shared_loads.entry(machine.shared.memory.0[whole.allocation].name.clone()).or_default() += 1;
        }
        for (index, lane) in lanes(to).iter().enumerate() {
            let place = Place { offset: whole.offset + index * of.bytes(), size: of.bytes(), ..whole };
            let value = self.memory(machine, space).load(place);
            self.write(lane, value.as_type(of))?;
        }
        Ok(())
    }

    fn store(
        &mut self,
        machine: &mut Machine,
        instruction: &Instruction,
        address: &Operand,
        from: &Operand,
    ) -> Result<()> {
        let of = instruction.types[0];
        let (space, whole) = self.locate(machine, instruction, address, lanes(from).len())?;
        ensure!(space != Space::Const, "constant memory is written");
        if space == Space::Shared {
            machine.shared.claim(whole, self.number, Access::Write)?;
        }
        for (index, lane) in lanes(from).iter().enumerate() {
            let value = self.read(machine, lane, of)?.as_type(of);
            if space == Space::Global {
                value.defined("a value stored to global memory")?;
            }
            let place = Place { offset: whole.offset + index * of.bytes(), size: of.bytes(), ..whole };
            self.memory(machine, space).store(place, value);
        }
        Ok(())
    }

    /// Runs a `cp.async`. A copy lands as late as it may, which is when its thread waits for it.
    fn copy_asynchronously(&mut self, machine: &mut Machine, instruction: &Instruction) -> Result<()> {
        let fewest_groups = match &instruction.operands[..] {
            [to, from, size] => {
                let size = self.number_in(machine, size, "a size")? as usize;
                let to = machine.shared.memory.place(self.number_in(machine, to, "an address")?, size)?;
                let from = machine.global.place(self.number_in(machine, from, "an address")?, size)?;
                machine.shared.claim(to, self.number, Access::Write)?;
                machine.shared.set_awaited(to, true);
                self.copies.push((to, machine.global.load(from), 0));
                return Ok(());
            }
            [] if instruction.has("commit_group") => {
                for (_, _, groups) in &mut self.copies {
                    *groups += 1;
                }
                return Ok(());
            }
            [] => 0,
            [left] => self.number_in(machine, left, "a count")? + 1,
            _ => bail!("unknown instruction"),
        };
        for (to, value, _) in self.copies.extract_if(.., |(_, _, groups)| *groups >= fewest_groups) {
            machine.shared.set_awaited(to, false);
            machine.shared.claim(to, self.number, Access::Write)?;
            machine.shared.memory.store(to, value);
        }
        Ok(())
    }

    /// Runs an `atom` or a `red`.
    fn update(
        &mut self,
        machine: &mut Machine,
        instruction: &Instruction,
        to: &Operand,
        address: &Operand,
        with: &Operand,
    ) -> Result<()> {
        let of = instruction.types[0];
        ensure!(of.kind != Kind::Float, "unknown instruction");
        let (space, place) = self.locate(machine, instruction, address, 1)?;
        if space == Space::Shared {
            machine.shared.claim(place, self.number, Access::Atomic)?;
        }
        let with = self.read(machine, with, of)?.defined("an atomic's operand")?;
        let old = self.memory(machine, space).load(place).defined("an atomic's memory")?;
        let new = match instruction.modifiers.last().map(String::as_str) {
            Some("add") => old.wrapping_add(with),
            Some("and") => old & with,
            Some("or") => old | with,
            Some("xor") => old ^ with,
            Some("exch") => with,
            _ => bail!("unknown instruction"),
        };
        self.memory(machine, space).store(place, Value::of(new));
        self.write(to, Value::of(old))
    }

    fn locate(
        &mut self,
        machine: &mut Machine,
        instruction: &Instruction,
        operand: &Operand,
        lanes: usize,
    ) -> Result<(Space, Place)> {
        let declared = if instruction.has("v4") { 4 } else { 1 + usize::from(instruction.has("v2")) };
        ensure!(lanes == declared, "a vector has {lanes} elements instead of {declared}");

        let address = self.number_in(machine, operand, "an address")?;
        let (space, address) = match (instruction.space, self.space_of(machine, operand)) {
            (Some(space), Some(own)) if space != own => bail!("a variable in {own:?} is accessed as {space:?}"),
            // A shared address has 32 bits, so a sum wraps there.
            (Some(Space::Shared), _) => (Space::Shared, address & u64::from(u32::MAX)),
            (Some(space), _) | (None, Some(space)) => (space, address),
            (None, None) => from_generic(address)?,
        };
        Ok((space, self.memory(machine, space).place(address, lanes * instruction.types[0].bytes())?))
    }

    /// Returns the space of the variable that an address names, if it names one.
    fn space_of(&self, machine: &Machine, address: &Operand) -> Option<Space> {
        match address {
            Operand::Sum(base, _) => self.space_of(machine, base),
            Operand::ModuleVariable(index) => Some(machine.module.variables[*index].space),
            Operand::FrameVariable(index) => Some(self.frame().function.variables[*index].space),
            _ => None,
        }
    }

    fn memory<'m>(&'m mut self, machine: &'m mut Machine, space: Space) -> &'m mut Memory {
        match space {
            Space::Global => &mut machine.global,
            Space::Const => &mut machine.constant,
            Space::Shared => &mut machine.shared.memory,
            Space::Local | Space::Param => &mut self.stack,
        }
    }

    /// Returns an operand that must not be poison.
    pub fn number_in(&self, machine: &Machine, operand: &Operand, purpose: &str) -> Result<u64> {
        Ok(self.read(machine, operand, Type::U64)?.defined(purpose)? as u64)
    }

    /// Returns an operand's value. The type only decides the precision of a floating-point literal.
    pub fn read(&self, machine: &Machine, operand: &Operand, of: Type) -> Result<Value> {
        Ok(Value::of(match *operand {
            Operand::Register(register) => return Ok(self.frame().registers[register]),
            Operand::Not(ref predicate) => {
                let value = self.read(machine, predicate, of)?;
                return Ok(Value { bits: value.bits ^ 1, ..value });
            }
            Operand::Sum(ref base, offset) => {
                let value = self.read(machine, base, of)?;
                return Ok(Value { bits: value.bits.wrapping_add(offset as u128), ..value });
            }
            Operand::FrameVariable(index) => self.stack.address_of(self.frame().first_variable + index).into(),
            Operand::Special("%tid", axis) => position(self.number, machine.block)[axis].into(),
            Operand::Special("%ntid", axis) => machine.block[axis].into(),
            Operand::Special("%ctaid", axis) => machine.block_index[axis].into(),
            Operand::Special("%nctaid", axis) => machine.grid[axis].into(),
            Operand::Special("%laneid", _) => (self.number % 32).into(),
            Operand::Special("%smid", _) => 0,
            Operand::Special("%dynamic_smem_size", _) => machine.dynamic_shared as u128,
            _ => machine.constant_in(operand, of)?,
        }))
    }

    pub fn write(&mut self, operand: &Operand, value: Value) -> Result<()> {
        match *operand {
            Operand::Register(register) => {
                let frame = self.frame_mut();
                frame.registers[register] = value.rearranged(|bits| bits & ones(frame.function.registers[register]));
            }
            Operand::Sink => {}
            _ => bail!("{operand:?} cannot be written"),
        }
        Ok(())
    }

    /// Writes `first|second`, or just the first if the operand is not a pair.
    pub fn write_pair(&mut self, operand: &Operand, first: Value, second: Value) -> Result<()> {
        let Operand::Pair(left, right) = operand else { return self.write(operand, first) };
        self.write(left, first)?;
        self.write(right, second)
    }
}

impl Machine<'_> {
    /// Returns an operand that is the same for all threads.
    pub fn constant_in(&self, operand: &Operand, of: Type) -> Result<u128> {
        Ok(match *operand {
            Operand::Integer(number) => number as u128,
            Operand::Single(bits) if of.width == 64 => f64::from(f32::from_bits(bits)).to_bits().into(),
            Operand::Single(bits) => bits.into(),
            Operand::Double(bits) if of.width == 32 => (f64::from_bits(bits) as f32).to_bits().into(),
            Operand::Double(bits) => bits.into(),
            Operand::ModuleVariable(index) => self.addresses[index].into(),
            Operand::Function(index) => FIRST_FUNCTION + index as u128,
            Operand::Generic(ref inner) if let Operand::ModuleVariable(index) = **inner => {
                to_generic(self.module.variables[index].space, self.addresses[index]).into()
            }
            _ => bail!("{operand:?} has no value"),
        })
    }
}

fn lanes(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::List(lanes) => lanes,
        single => std::slice::from_ref(single),
    }
}

/// Returns the results, the callee and the arguments.
fn parts_of_call(call: &Instruction) -> (&[Operand], &Operand, &[Operand]) {
    let (results, rest) = match &call.operands[..] {
        [Operand::List(results), rest @ ..] => (&results[..], rest),
        all => (&[][..], all),
    };
    match rest {
        [callee, Operand::List(arguments), ..] => (results, callee, arguments),
        _ => (results, &rest[0], &[]),
    }
}
