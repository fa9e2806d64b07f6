//! A launch: its blocks run one after another, and each block's threads take turns and meet at barriers and shuffles.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::memory::{Allocation, Memory, Place};
use super::program::{Function, Module, Space};
use super::races::Shared;
use super::thread::{Machine, State, Thread, position};
use super::value::{Type, Value};

/// A thread that takes more turns than this is taken to loop for ever.
const MOST_ROUNDS: u32 = 200_000;
const LONGEST_TURN: u32 = 8;
/// Under a shuffled schedule, a warp may take a turn of this many instructions.
const LONGEST_LEAD: u32 = 200;
const BUFFER_ALIGNMENT: u64 = 256;

#[derive(Clone)]
pub enum Argument {
    Bytes(Vec<u8>),
    /// This is the address of the buffer with this index.
    Buffer(usize),
}

#[derive(Clone)]
pub struct Launch {
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    pub arguments: Vec<Argument>,
    pub buffers: Vec<Vec<u8>>,
}

#[derive(Debug)]
pub struct Outcome {
    pub buffers: Vec<Vec<u8>>,
    /// Each shared array that was read has the number of loads from it here.
    pub shared_loads: BTreeMap<String, u64>,
}

pub fn run(module: &Module, launch: &Launch, schedule: u64) -> Result<Outcome> {
    let kernel = module.functions.iter().find(|function| function.is_kernel && function.name == launch.kernel);
    let kernel = kernel.with_context(|| format!("there is no kernel `{}`", launch.kernel))?;
    check_bounds(kernel, launch.block)?;

    let mut machine = load(module, launch)?;
    let bytes_of = |argument: &Argument| match argument {
        Argument::Bytes(bytes) => defined(bytes),
        Argument::Buffer(index) => defined(&machine.global.address_of(*index).to_le_bytes()),
    };
    let arguments: Vec<_> = launch.arguments.iter().map(bytes_of).collect();

    for block in 0..launch.grid.iter().product() {
        machine.block_index = position(block, launch.grid);
        renew_shared_memory(&mut machine, launch.dynamic_shared);
        let threads = (0..launch.block.iter().product()).map(|number| Thread::new(number, kernel, &arguments));
        let mut threads: Vec<Thread> = threads.collect::<Result<_>>()?;
        run_block(&mut machine, &mut threads, schedule).with_context(|| format!("block {block}"))?;
    }

    // Poison is never stored to global memory, so every byte is there.
    let buffers = machine.global.0[..launch.buffers.len()].iter();
    let buffers = buffers.map(|buffer| buffer.bytes.iter().map(|byte| byte.unwrap()).collect()).collect();
    Ok(Outcome { buffers, shared_loads: machine.shared_loads })
}

fn defined(bytes: &[u8]) -> Vec<Option<u8>> {
    bytes.iter().copied().map(Some).collect()
}

fn check_bounds(kernel: &Function, block: [u32; 3]) -> Result<()> {
    // `.maxntid` bounds only the number of threads, whatever their shape.
    if let Some(most) = kernel.max_threads {
        ensure!(block.iter().product::<u32>() <= most.iter().product(), "{block:?} is beyond .maxntid {most:?}");
    }
    if let Some(required) = kernel.required_threads {
        ensure!(block == required, "{block:?} is not .reqntid {required:?}");
    }
    Ok(())
}

/// Returns a machine with the launch's buffers, and with the module's global and constant variables.
fn load<'a>(module: &'a Module, launch: &Launch) -> Result<Machine<'a>> {
    let mut machine = Machine {
        module,
        grid: launch.grid,
        block: launch.block,
        block_index: [0; 3],
        dynamic_shared: launch.dynamic_shared,
        global: Memory::default(),
        constant: Memory::default(),
        shared: Shared::default(),
        addresses: vec![0; module.variables.len()],
        shared_loads: BTreeMap::new(),
    };
    for (index, buffer) in launch.buffers.iter().enumerate() {
        machine.global.add(Allocation::new(&format!("buffer {index}"), BUFFER_ALIGNMENT, defined(buffer)));
    }

    for (index, variable) in module.variables.iter().enumerate() {
        let initial = variable.initial.iter().map(|value| machine.constant_in(value, variable.element));
        let initial: Vec<u128> = initial.collect::<Result<_>>()?;
        let memory = match variable.space {
            Space::Global => &mut machine.global,
            Space::Const => &mut machine.constant,
            _ => continue,
        };
        let size = variable.element.bytes();
        let zeros = vec![Some(0); variable.bytes.unwrap_or(size * initial.len())];
        machine.addresses[index] = memory.add(Allocation::new(&variable.name, variable.alignment, zeros));
        for (element, bits) in initial.into_iter().enumerate() {
            memory.store(Place { allocation: memory.0.len() - 1, offset: element * size, size }, Value::of(bits));
        }
    }
    Ok(machine)
}

fn renew_shared_memory(machine: &mut Machine, dynamic_bytes: usize) {
    machine.shared = Shared::default();
    let dynamic = machine.shared.add(Allocation::new("dynamic shared memory", 1024, vec![None; dynamic_bytes]));
    for (index, variable) in machine.module.variables.iter().enumerate() {
        if variable.space == Space::Shared {
            machine.addresses[index] = match variable.bytes {
                Some(_) => machine.shared.add(Allocation::poisoned(variable)),
                None => dynamic,
            };
        }
    }
}

fn run_block<'a>(machine: &mut Machine<'a>, threads: &mut [Thread<'a>], schedule: u64) -> Result<()> {
    let mut turns = fastrand::Rng::with_seed(schedule);
    for _ in 0..MOST_ROUNDS {
        let mut warps: Vec<&mut [Thread]> = threads.chunks_mut(32).collect();
        if schedule > 0 {
            turns.shuffle(&mut warps);
        }
        for warp in warps {
            let lead = if schedule > 0 && turns.bool() { turns.u32(..LONGEST_LEAD) } else { 0 };
            for thread in &mut *warp {
                for _ in 0..lead + turns.u32(1..=LONGEST_TURN) {
                    if thread.state == State::Running {
                        thread.step(machine).with_context(|| thread.whereabouts())?;
                    }
                }
            }
            meet_in_warp(machine, warp)?;
        }
        meet_in_part(threads);
        if threads.iter().any(|thread| thread.state == State::Running) {
            continue;
        }

        // A barrier does not wait for threads that have exited.
        let mut waiting: Vec<_> = threads.iter_mut().filter(|thread| thread.state != State::Exited).collect();
        let Some(first) = waiting.first() else { return Ok(()) };
        let all_meet = matches!(first.state, State::AtBarrier(_)) && waiting.iter().all(|one| one.state == first.state);
        ensure!(all_meet, "a deadlock at {}", first.whereabouts());
        machine.shared.barriers += 1;
        for thread in &mut waiting {
            thread.advance();
        }
    }
    bail!("the kernel does not end")
}

/// Completes each barrier that has a count, if so many threads have arrived.
fn meet_in_part(threads: &mut [Thread]) {
    for first in 0..threads.len() {
        let state @ State::AtPartialBarrier { count, .. } = threads[first].state else { continue };
        let arrived: Vec<&mut Thread> = threads.iter_mut().filter(|thread| thread.state == state).collect();
        if arrived.len() == count {
            for thread in arrived {
                thread.advance();
            }
        }
    }
}

/// Completes each shuffle, vote or barrier at which all the lanes of its mask have arrived, apart from those that have exited.
fn meet_in_warp(machine: &mut Machine, warp: &mut [Thread]) -> Result<()> {
    for leader in 0..warp.len() {
        let State::AtWarp(mask) = warp[leader].state else { continue };
        ensure!(mask >> leader & 1 == 1, "a lane is not in its own mask at {}", warp[leader].whereabouts());
        let takes_part = |&lane: &usize| mask >> lane & 1 == 1 && warp[lane].state != State::Exited;
        let lanes: Vec<usize> = (0..warp.len()).filter(takes_part).collect();
        let spelling = |lane: usize| &warp[lane].instruction().unwrap().spelling;
        if !lanes.iter().all(|&lane| warp[lane].state == State::AtWarp(mask) && spelling(lane) == spelling(leader)) {
            continue;
        }

        if warp[leader].instruction().unwrap().has("warp") {
            if mask == u32::MAX {
                machine.shared.warp_barriers[warp[leader].number as usize / 32] += 1;
            }
            for lane in lanes {
                warp[lane].advance();
            }
            continue;
        }

        let mut offered = [None; 32];
        for &lane in &lanes {
            offered[lane] =
                Some(warp[lane].read(machine, &warp[lane].instruction().unwrap().operands[1], Type::U64)?);
        }
        for lane in lanes {
            exchange(machine, &mut warp[lane], &offered).with_context(|| warp[lane].whereabouts())?;
            warp[lane].advance();
        }
    }
    Ok(())
}

/// Writes one lane's result of a shuffle or a vote. A lane that takes no part has offered nothing.
fn exchange(machine: &Machine, thread: &mut Thread, offered: &[Option<Value>; 32]) -> Result<()> {
    let instruction = thread.instruction().unwrap();
    let [to, _, distance, bounds, _] = &instruction.operands[..] else {
        let (mut ballot, mut voters) = (0, 0);
        for (lane, vote) in offered.iter().enumerate() {
            if let Some(vote) = vote {
                ballot |= vote.defined("a vote")? << lane;
                voters |= 1 << lane;
            }
        }
        let holds = if instruction.has("all") { ballot == voters } else { ballot != 0 };
        return thread
            .write(&instruction.operands[0], Value::of(if instruction.has("ballot") { ballot } else { holds.into() }));
    };

    let lane = thread.number as i32 % 32;
    let distance = thread.number_in(machine, distance, "a shuffle's lane")? as i32 & 31;
    let bounds = thread.number_in(machine, bounds, "a shuffle's bounds")? as i32;
    let segment = bounds >> 8 & 31;
    let limit = lane & segment | bounds & 31 & !segment;
    let source = match instruction.modifiers.last().unwrap().as_str() {
        "up" => lane - distance,
        "down" => lane + distance,
        "bfly" => lane ^ distance,
        _ => lane & segment | distance & !segment,
    };
    let is_inside = if instruction.has("up") { source >= limit } else { source <= limit };
    let value = offered[if is_inside { source } else { lane } as usize].unwrap_or(Value::POISON);
    thread.write_pair(to, value, Value::of(is_inside.into()))
}
