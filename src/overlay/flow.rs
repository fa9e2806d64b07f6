//! Writes out what one thread of a kernel may do as a graph of events, with a copy of each callee for each of its calls.

use std::collections::{BTreeMap, BTreeSet};

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::module::Site;
use super::pointers::{Arrays, Pointers, add_arrays};
use crate::code::{BlockId, Code, Effect, Hiding, Instr, Op, Parameter, Window, reverse_postorder};

/// The limits of a kernel with its callees written out. Real ones are a hundred times smaller.
const MOST_INSTRUCTIONS: usize = 5_000_000;
const MOST_REGISTERS: usize = 50_000_000;
const DEEPEST_CALL: usize = 64;
/// A wait that leaves more groups of copies pending than this is taken to wait for none.
const MOST_GROUPS: u8 = 16;
const ESCAPES: &str = Hiding::Escapes.reason();

/// A block of the kernel, and the number of one of its [stretches](Window).
pub(super) type Stretch = (BlockId, usize);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Event {
    #[default]
    Nothing,
    Barrier,
    StartsCopy,
    CommitsCopies,
    AwaitsCopies(Option<u8>),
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
    pub successors: SmallVec<[usize; 2]>,
}

/// One instruction, in one copy of its function. Runs go by their number, and those of a callee follow that of its call.
pub(super) struct Run<'a> {
    pub code: &'a Code,
    pub instr: &'a Instr,
    /// Each copy has registers of its own, which are numbered from here on.
    pub first_register: usize,
    /// The run that calls this copy, unless it is the kernel.
    pub call: Option<usize>,
    /// Its own node, or else the last one before it.
    pub node: usize,
}

#[derive(Clone, Default)]
pub(super) struct Flow {
    pub nodes: Vec<Node>,
    /// The arrays that cannot be followed, each with the reason.
    pub lost: BTreeMap<usize, &'static str>,
    /// The most alignment that any instruction may rely on in each array.
    pub relied: BTreeMap<usize, u64>,
    /// The functions that are written out.
    pub functions: BTreeSet<usize>,
    /// How many registers their copies have together.
    pub registers: usize,
}

impl Flow {
    pub const ENTRY: usize = 0;
    pub const EXIT: usize = 1;

    /// Returns `None` for a kernel beyond the limits.
    pub fn new<'a>(kernel: usize, code: &'a Code, names: &'a Names<'a>) -> Option<(Self, Vec<Run<'a>>)> {
        let nodes = vec![Node::default(), Node { event: Event::Exit, ..Node::default() }];
        let flow = Self { nodes, ..Self::default() };
        let mut writer = Writer { names, flow, runs: Vec::new(), instructions: 0, callers: Vec::new() };
        let start = writer.function(kernel, code, &FxHashMap::default(), Self::EXIT)?;

        let mut flow = writer.flow;
        flow.nodes[Self::ENTRY].successors.push(start);
        for node in &mut flow.nodes {
            node.successors.sort_unstable();
        }
        flow.nodes.shrink_to_fit();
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
            add_arrays(&mut node.writes, &[array]);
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
        reverse_postorder(self.nodes.len(), |node| self.nodes[node].successors.iter().copied())
    }
}

pub(super) struct Names<'a> {
    pub arrays: &'a FxHashMap<&'a str, usize>,
    /// Gives the index and the code of a function whose calls are followed.
    pub followed: &'a dyn Fn(&str) -> Option<(usize, &'a Code)>,
}

struct Writer<'a> {
    names: &'a Names<'a>,
    flow: Flow,
    runs: Vec<Run<'a>>,
    instructions: usize,
    /// The functions whose calls have led to the one that is being written out.
    callers: Vec<usize>,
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

impl<'a> Writer<'a> {
    /// Returns the first node of a new copy of the function.
    fn function(
        &mut self,
        function: usize,
        code: &'a Code,
        arguments: &FxHashMap<u32, Arrays>,
        returns_to: usize,
    ) -> Option<usize> {
        let first_register = self.flow.registers;
        let instructions = code.blocks.iter().map(|block| 1 + block.instrs.len()).sum::<usize>();
        self.flow.registers += code.register_bound();
        self.instructions += instructions;
        let is_too_deep = self.callers.len() > DEEPEST_CALL || self.callers.contains(&function);
        if self.instructions > MOST_INSTRUCTIONS || self.flow.registers > MOST_REGISTERS || is_too_deep {
            return None;
        }
        self.flow.functions.insert(function);
        self.runs.reserve(instructions);
        let pointers = Pointers::new(code, arguments, self.names.arrays);
        let mut frame = Frame { function, pointers, arguments, passed: FxHashMap::default(), returns_to };
        let call = self.runs.len().checked_sub(1);

        let heads: IndexVec<BlockId, usize> = code.blocks.iter().map(|_| self.add(None, Node::default())).collect();
        for &block in &code.cfg.order {
            let mut last = Some(heads[block]);
            let mut stretch = self.callers.is_empty().then_some((block, 0));
            self.flow.nodes[heads[block]].stretch = stretch;
            for instr in &code.blocks[block].instrs {
                let Some(previous) = last else { break };
                let (run, own_node) = (self.runs.len(), self.flow.nodes.len());
                self.runs.push(Run { code, instr, first_register, call, node: previous });
                last = self.instruction(&mut frame, previous, instr)?;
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
    fn instruction(&mut self, frame: &mut Frame<'_>, previous: usize, instr: &Instr) -> Option<Option<usize>> {
        let (effect, inputs) = (instr.sharing.effect, frame.pointers.inputs(instr));
        for &array in &inputs {
            let relied = self.flow.relied.entry(array).or_default();
            *relied = u64::from(instr.sharing.relied_alignment).max(*relied);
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
                } else if self.repeats(previous, &node) {
                    self.flow.nodes[previous].site = node.site;
                    return Some(Some(previous));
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

    /// Returns whether the two latest nodes follow each other and are the same `access`.
    ///
    /// Of a row of such accesses, only the first and the last can matter, so the others need no nodes.
    fn repeats(&self, previous: usize, access: &Node) -> bool {
        let is_same =
            |node: &Node| node.event == Event::Nothing && node.reads == access.reads && node.writes == access.writes;
        matches!(&self.flow.nodes[previous - 1..], [one, other] if one.successors[..] == [previous] && is_same(one) && is_same(other))
    }

    fn without_event(&mut self, frame: &mut Frame<'_>, effect: Effect, inputs: &Arrays) {
        match effect {
            // Two arrays that share their bytes would compare otherwise than they do now.
            Effect::Compares if inputs.len() > 1 => self.lose(inputs, "its address is compared with another's"),
            Effect::Passes(number) => _ = add_arrays(frame.passed.entry(number).or_default(), inputs),
            Effect::Hides(hiding) => self.lose(inputs, hiding.reason()),
            _ => {}
        }
    }

    /// Returns the node after the call.
    fn call(&mut self, frame: &mut Frame<'_>, previous: usize, instr: &Instr, node: Node) -> Option<usize> {
        self.lose(&frame.pointers.inputs(instr), ESCAPES);
        let passed = std::mem::take(&mut frame.passed);
        let before = self.add(Some(previous), node);

        let Some((callee, code)) = instr.callee().and_then(self.names.followed) else {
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
        self.callers.push(frame.function);
        let start = self.function(callee, code, &passed, after)?;
        self.callers.pop();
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
