//! Finds the launches of one function.
//!
//! First a data-flow analysis learns what holds on every path. One more pass over the blocks then meets each call that
//! launches by itself, and each `<<<...>>>`. From each `<<<...>>>`, every path is followed on its own as far as the
//! launch, which keeps apart launches that the optimiser has merged.

use rustc_hash::{FxHashMap, FxHashSet};

use super::dataflow::{self, FixedPoint};
use super::frame::StackFrame;
use super::interpreter::Interpreter;
use super::memory::Memory;
use super::path::{Configuration, Outcome, Path, SymbolicLaunch};
use super::runtime::{RuntimeFunction, role};
use super::term::{POINTER_BITS, Term};
use crate::ir::llvm::value::Value;

/// If the paths from one configuration have more blocks than this in all, its arguments are given up as unknown.
const MOST_BLOCKS_ON_PATHS: usize = 4096;

/// A launch with the call that begins it.
pub(super) struct FoundLaunch<'c> {
    pub call: Value<'c>,
    pub launch: SymbolicLaunch<'c>,
}

/// A call that configures a launch, with the state just after it.
struct Configured<'c> {
    call: Value<'c>,
    block: Value<'c>,
    /// The call is at this index among the instructions of its block.
    index: usize,
    memory: Memory<'c>,
    configuration: Configuration<'c>,
}

/// Returns the launches of `function`, in the order of its instructions.
pub(super) fn search<'c>(interpreter: &Interpreter<'_, 'c>, function: Value<'c>) -> Vec<FoundLaunch<'c>> {
    let mut fixed_point = dataflow::analyze(interpreter, function);
    let (direct, configurations) = scan(interpreter, function, &mut fixed_point);

    let mut configured = Vec::new();
    let mut claimed = FxHashSet::default();
    for start in configurations {
        let call = start.call;
        for launch in follow_paths(interpreter, &fixed_point.frame, start, &mut claimed) {
            configured.push(FoundLaunch { call, launch });
        }
    }

    // A launch that a configuration leads to is reported at the configuration, and not a second time.
    let mut launches: Vec<FoundLaunch<'c>> =
        direct.into_iter().filter(|found| !claimed.contains(&found.call)).collect();
    launches.extend(configured);
    let position: FxHashMap<Value<'c>, usize> = function.instructions().into_iter().zip(0..).collect();
    launches.sort_by_key(|found| position[&found.call]);
    launches
}

/// Executes each block once more. Returns the calls that launch, and the calls that configure a launch.
fn scan<'c>(
    interpreter: &Interpreter<'_, 'c>,
    function: Value<'c>,
    fixed_point: &mut FixedPoint<'_, 'c>,
) -> (Vec<FoundLaunch<'c>>, Vec<Configured<'c>>) {
    let mut launches = Vec::new();
    let mut configurations = Vec::new();
    for block in function.blocks() {
        let Some(memory) = fixed_point.entries.get(&block) else { continue };
        let mut path = Path::new(memory.clone());
        for (index, instruction) in block.instructions().into_iter().enumerate() {
            if let Outcome::Launched(launch) = interpreter.execute(instruction, &mut fixed_point.frame, &mut path) {
                launches.push(FoundLaunch { call: instruction, launch: *launch });
            }
            if let Some(configuration) = path.configuration.take() {
                let memory = path.memory.clone();
                configurations.push(Configured { call: instruction, block, index, memory, configuration });
            }
        }
    }
    (launches, configurations)
}

/// One path from a configuration, as far as it has been followed.
#[derive(Clone)]
struct Walk<'a, 'c> {
    frame: StackFrame<'a, 'c>,
    path: Path<'c>,
    block: Value<'c>,
    /// The walk goes on at this index among the instructions of `block`.
    next_index: usize,
    /// These are the blocks of the path, `block` included.
    visited: Vec<Value<'c>>,
}

impl<'c> Walk<'_, 'c> {
    /// Executes the rest of the block. Returns the configured launch and the call that makes it, if it gets there.
    fn finish_block(&mut self, interpreter: &Interpreter<'_, 'c>) -> Option<(Value<'c>, SymbolicLaunch<'c>)> {
        for instruction in self.block.instructions().into_iter().skip(self.next_index) {
            // Computing an argument may take a launch of its own, for which the present configuration waits.
            let configures = instruction.callee().and_then(role) == Some(RuntimeFunction::Configure);
            if configures && let Some(outer) = self.path.configuration.take() {
                self.path.suspended.push(outer);
            }

            let outcome = interpreter.execute(instruction, &mut self.frame, &mut self.path);
            if configures {
                self.frame.assume_success(instruction);
            }

            if let Outcome::Launched(launch) = outcome {
                match self.path.suspended.pop() {
                    Some(outer) => self.path.configuration = Some(outer),
                    None => return Some((instruction, *launch)),
                }
            }
        }
        None
    }

    fn next_blocks(&self) -> Vec<Value<'c>> {
        match self.block.instructions().last() {
            Some(&terminator) => self.frame.next_blocks(terminator),
            None => Vec::new(),
        }
    }

    /// Returns a copy of the walk that has gone on to the start of `next`.
    fn continued_to(&self, next: Value<'c>) -> Self {
        let mut walk = self.clone();
        walk.frame.enter(next, &[self.block], &mut walk.path.memory);
        walk.block = next;
        walk.next_index = 0;
        walk.visited.push(next);
        walk
    }
}

/// Returns one launch for each kernel that a configuration can lead to, and adds the launching calls to `claimed`.
fn follow_paths<'c>(
    interpreter: &Interpreter<'_, 'c>,
    on_every_path: &StackFrame<'_, 'c>,
    start: Configured<'c>,
    claimed: &mut FxHashSet<Value<'c>>,
) -> Vec<SymbolicLaunch<'c>> {
    let Configured { call, block, index, memory, configuration } = start;
    let mut frame = on_every_path.for_one_path();
    frame.assume_success(call);
    let path = Path { configuration: Some(configuration.clone()), ..Path::new(memory) };
    let mut worklist = vec![Walk { frame, path, block, next_index: index + 1, visited: vec![block] }];

    let mut launches: Vec<SymbolicLaunch<'c>> = Vec::new();
    let mut has_met_loop = false;
    for _ in 0..MOST_BLOCKS_ON_PATHS {
        let Some(mut walk) = worklist.pop() else { break };
        if let Some((launching_call, launch)) = walk.finish_block(interpreter) {
            claimed.insert(launching_call);
            match launches.iter_mut().find(|earlier| earlier.handle == launch.handle) {
                Some(earlier) => earlier.merge(&launch),
                None => launches.push(launch),
            }
            continue;
        }
        for next in walk.next_blocks() {
            if walk.visited.contains(&next) {
                has_met_loop = true;
            } else {
                worklist.push(walk.continued_to(next));
            }
        }
    }

    if launches.is_empty() {
        launches.push(SymbolicLaunch { handle: Term::unknown(POINTER_BITS), configuration, arguments: None });
    }
    // The paths that were not followed may pass other arguments.
    if has_met_loop || !worklist.is_empty() {
        for launch in &mut launches {
            launch.arguments = None;
        }
    }
    launches
}
