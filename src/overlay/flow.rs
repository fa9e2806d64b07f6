//! Writes out what one thread of a kernel may do as a graph of events, with a copy of each callee for each of its calls.

use std::collections::BTreeMap;
use std::rc::Rc;

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::module::{Module, Site};
use super::pointers::{Arrays, Effects, Pointers};
use crate::code::ptx::{Effect, effect, relied_alignment};
use crate::code::{BlockId, Code, Instr, Op, Parameter, Window};

/// The limits of a kernel with its callees written out. Real ones are a hundred times smaller.
const MOST_INSTRUCTIONS: usize = 5_000_000;
const DEEPEST_CALL: usize = 64;
/// A wait that leaves more groups of copies pending than this is taken to wait for none.
const MOST_GROUPS: u64 = 16;
const ESCAPES: &str = "its address escapes";

/// A block of the kernel, and the number of one of its [stretches](Window).
pub(super) type Stretch = (BlockId, usize);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Event {
    #[default]
    Nothing,
    Barrier,
    StartsCopy,
    CommitsCopies,
    AwaitsCopies(Option<u64>),
    Exit,
}

#[derive(Clone, Default)]
pub(super) struct Node {
    pub event: Event,
    pub site: Option<Site>,
    /// The stretch that goes on after it, unless it lies in a callee or is a barrier.
    pub stretch: Option<Stretch>,
    pub reads: Arrays,
    /// These include the arrays that a copy is still writing to.
    pub writes: Arrays,
    pub successors: Vec<usize>,
}

/// One instruction, in one copy of its function. Runs go by their number, and those of a callee follow that of its call.
pub(super) struct Run {
    pub site: Site,
    pub effect: Effect,
    /// The run that calls this copy, unless it is the kernel.
    pub call: Option<usize>,
    /// Its own node, or else the last one before it.
    pub node: usize,
}

#[derive(Clone)]
pub(super) struct Flow {
    pub nodes: Vec<Node>,
    /// The arrays that cannot be followed, each with the reason.
    pub lost: BTreeMap<usize, &'static str>,
    /// The most alignment that any instruction may rely on in each array.
    pub relied: BTreeMap<usize, u64>,
}

impl Flow {
    pub const ENTRY: usize = 0;
    pub const EXIT: usize = 1;

    /// Returns `None` for a kernel beyond the limits.
    pub fn new(module: Module<'_>, kernel: usize, names: &Names<'_>) -> Option<(Self, Vec<Run>)> {
        let nodes = vec![Node::default(), Node { event: Event::Exit, ..Node::default() }];
        let flow = Self { nodes, lost: BTreeMap::new(), relied: BTreeMap::new() };
        let mut writer =
            Writer { module, names, flow, runs: Vec::new(), effects: FxHashMap::default(), instructions: 0, depth: 0 };
        let start = writer.function(kernel, &FxHashMap::default(), Self::EXIT)?;

        let mut flow = writer.flow;
        flow.nodes[Self::ENTRY].successors.push(start);
        flow.extend_copies();
        Some((flow, writer.runs))
    }

    /// Makes each copy write to its array at every node up to the wait that covers it.
    fn extend_copies(&mut self) {
        let mut pending = Vec::new();
        for node in self.nodes.iter().filter(|node| node.event == Event::StartsCopy) {
            for &array in &node.writes {
                pending.extend(node.successors.iter().map(|&next| (array, next, 0)));
            }
        }

        // A state is an array, a node, and the number of groups that the thread has closed since the copy.
        let mut seen = FxHashSet::default();
        while let Some(state @ (array, index, mut closed)) = pending.pop() {
            if !seen.insert(state) {
                continue;
            }
            let node = &mut self.nodes[index];
            node.writes.insert(array);
            match node.event {
                Event::CommitsCopies => closed = MOST_GROUPS.min(closed + 1),
                Event::AwaitsCopies(left) if left.is_none_or(|left| closed > left) => continue,
                Event::Exit => {
                    self.lost.insert(array, "a copy to it may never be waited for");
                }
                _ => {}
            }
            pending.extend(node.successors.iter().map(|&next| (array, next, closed)));
        }
    }

    /// Returns the nodes that the entry reaches, in reverse postorder, which is close to the order of the text.
    pub fn order(&self) -> Vec<usize> {
        let successors = self.nodes.iter().map(|node| node.successors.iter().copied().map(BlockId::new).collect());
        crate::code::Cfg::new(successors.collect()).order.into_iter().map(BlockId::index).collect()
    }
}

pub(super) struct Names<'a> {
    pub arrays: FxHashMap<&'a str, usize>,
    /// The functions whose calls are followed.
    pub followed: FxHashMap<&'a str, usize>,
}

struct Writer<'a> {
    module: Module<'a>,
    names: &'a Names<'a>,
    flow: Flow,
    runs: Vec<Run>,
    effects: FxHashMap<usize, Rc<Effects>>,
    instructions: usize,
    depth: usize,
}

/// One call of one function, while it is written out.
struct Frame<'a> {
    function: usize,
    pointers: Pointers<'a>,
    arguments: &'a FxHashMap<u32, Arrays>,
    /// What has been passed for the next call.
    passed: FxHashMap<u32, Arrays>,
    returns_to: usize,
}

impl Writer<'_> {
    /// Returns the first node of a new copy of the function.
    fn function(&mut self, function: usize, arguments: &FxHashMap<u32, Arrays>, returns_to: usize) -> Option<usize> {
        let code = &*self.module.functions[function];
        self.instructions += code.blocks.iter().map(|block| 1 + block.instrs.len()).sum::<usize>();
        if self.instructions > MOST_INSTRUCTIONS || self.depth > DEEPEST_CALL {
            return None;
        }
        let effects_of =
            || Rc::new(code.blocks.iter().map(|block| block.instrs.iter().map(effect).collect()).collect());
        let effects = Rc::clone(self.effects.entry(function).or_insert_with(effects_of));
        let pointers = Pointers::new(code, &effects, arguments, &self.names.arrays);
        let mut frame = Frame { function, pointers, arguments, passed: FxHashMap::default(), returns_to };
        let call = self.runs.len().checked_sub(1);

        let heads: IndexVec<BlockId, usize> = code.blocks.iter().map(|_| self.add(None, Node::default())).collect();
        for &block in &code.cfg.order {
            let mut last = Some(heads[block]);
            let mut stretch = (self.depth == 0).then_some((block, 0));
            self.flow.nodes[heads[block]].stretch = stretch;
            for (instr, &effect) in code.blocks[block].instrs.iter().zip(&effects[block]) {
                let Some(previous) = last else { break };
                let (run, own_node) = (self.runs.len(), self.flow.nodes.len());
                self.runs.push(Run { site: Site { function, at: instr.id }, effect, call, node: previous });
                last = self.instruction(&mut frame, previous, instr, effect)?;
                if self.flow.nodes.len() > own_node {
                    self.runs[run].node = own_node;
                }
                if Window::ends_stretch(instr) {
                    stretch = stretch.map(|(block, number)| (block, number + 1));
                    last = last.map(|last| self.add(Some(last), Node::default()));
                }
                if let Some(last) = last {
                    self.flow.nodes[last].stretch = stretch;
                }
            }
            // Arguments are followed only within the block of their call.
            for (_, arrays) in frame.passed.drain() {
                self.lose(&arrays, ESCAPES);
            }

            let successors = &code.cfg.successors[block];
            if let Some(last) = last {
                self.flow.nodes[last].successors.extend(successors.iter().map(|&next| heads[next]));
                if successors.is_empty() {
                    self.flow.nodes[last].successors.push(returns_to);
                }
            }
        }
        Some(heads[Code::ENTRY])
    }

    /// Adds the instruction's events after `previous`. Returns the node after which the block goes on, if it does.
    fn instruction(
        &mut self,
        frame: &mut Frame<'_>,
        previous: usize,
        instr: &Instr,
        effect: Effect,
    ) -> Option<Option<usize>> {
        let inputs = frame.pointers.inputs(instr);
        for &array in &inputs {
            let relied = self.flow.relied.entry(array).or_default();
            *relied = relied_alignment(instr).max(*relied);
        }
        if let Some(Parameter::Addressed(number)) = instr.parameter
            && let Some(argument) = frame.arguments.get(&number)
        {
            self.lose(argument, ESCAPES);
        }

        let mut node = Node { site: Some(Site { function: frame.function, at: instr.id }), ..Node::default() };
        match effect {
            Effect::Accesses { .. } | Effect::StartsCopy if !inputs.is_empty() => {
                self.lose(&frame.pointers.beside_addresses(instr), ESCAPES);
                if matches!(effect, Effect::Accesses { reads: true, .. }) {
                    node.reads.clone_from(&inputs);
                }
                if !matches!(effect, Effect::Accesses { writes: false, .. }) {
                    node.writes = inputs;
                }
                if effect == Effect::StartsCopy {
                    node.event = Event::StartsCopy;
                }
            }
            Effect::CommitsCopies => node.event = Event::CommitsCopies,
            Effect::AwaitsCopies(left) => node.event = Event::AwaitsCopies(left),
            Effect::Barrier => node.event = Event::Barrier,
            Effect::PartialBarrier => {}
            Effect::Calls => return self.call(frame, previous, instr, node).map(Some),
            Effect::Returns | Effect::EndsThread => {
                self.lose(&inputs, ESCAPES);
                node.successors.push(if effect == Effect::Returns { frame.returns_to } else { Flow::EXIT });
                let index = self.add(Some(previous), node);
                return Some(instr.guard.map(|_| index));
            }
            Effect::Computes if instr.op == Op::Branch => {}
            _ => {
                self.without_event(frame, effect, &inputs);
                return Some(Some(previous));
            }
        }
        Some(Some(self.add(Some(previous), node)))
    }

    fn without_event(&mut self, frame: &mut Frame<'_>, effect: Effect, inputs: &Arrays) {
        match effect {
            // Two arrays that share their bytes would compare otherwise than they do now.
            Effect::Compares if inputs.len() > 1 => self.lose(inputs, "its address is compared with another's"),
            Effect::Passes(number) => frame.passed.entry(number).or_default().extend(inputs),
            Effect::Hides(reason) => self.lose(inputs, reason),
            _ => {}
        }
    }

    /// Returns the node after the call.
    fn call(&mut self, frame: &mut Frame<'_>, previous: usize, instr: &Instr, node: Node) -> Option<usize> {
        self.lose(&frame.pointers.inputs(instr), ESCAPES);
        let passed = std::mem::take(&mut frame.passed);
        let before = self.add(Some(previous), node);

        let Some(&callee) = instr.callee().and_then(|name| self.names.followed.get(name)) else {
            for arrays in passed.values() {
                self.lose(arrays, ESCAPES);
            }
            // The callee may end the thread.
            if !matches!(instr.op, Op::Call { is_system: true, .. }) {
                self.flow.nodes[before].successors.push(Flow::EXIT);
            }
            return Some(before);
        };

        let after = self.add(instr.guard.map(|_| before), Node::default());
        self.depth += 1;
        let start = self.function(callee, &passed, after)?;
        self.depth -= 1;
        self.flow.nodes[before].successors.push(start);
        Some(after)
    }

    fn add(&mut self, previous: Option<usize>, node: Node) -> usize {
        let index = self.flow.nodes.len();
        self.flow.nodes.push(node);
        if let Some(previous) = previous {
            self.flow.nodes[previous].successors.push(index);
        }
        index
    }

    fn lose(&mut self, arrays: &Arrays, reason: &'static str) {
        for &array in arrays {
            self.flow.lost.entry(array).or_insert(reason);
        }
    }
}
