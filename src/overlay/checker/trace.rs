//! Lists every step that a thread of a kernel can take, and follows each moved array's address to its accesses.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;
use crate::code::{Code, Effect, Instr, InstrId, Op, Parameter, Term, VReg, Window};
use crate::overlay::module::Module;

/// No wait is taken to cover a copy if it may leave this many groups pending.
const MOST_GROUPS: u64 = 64;
const MOST_STEPS: usize = 20_000_000;

/// One instruction, in one chain of calls. Chains and steps go by their index.
pub(super) struct TraceNode<'a> {
    pub chain: usize,
    at: InstrId,
    /// The end of a block is a step without an instruction.
    pub instr: Option<&'a Instr>,
    pub effect: Effect,
    pub next: Vec<usize>,
    pub may_end: bool,
    /// The chain that a call opens, if its callee is followed.
    pub opens: Option<usize>,
}

#[derive(Default)]
pub(super) struct Trace<'a> {
    /// The first is the kernel's first.
    pub steps: Vec<TraceNode<'a>>,
    pub chains: Vec<Chain>,
    /// The functions that run without being followed.
    pub unfollowed: BTreeSet<usize>,
    /// The steps that read each register, each name and each parameter.
    readers: FxHashMap<Holder<'a>, Vec<usize>>,
    /// The step at each place of each chain.
    numbers: FxHashMap<(usize, InstrId), usize>,
}

/// Something that can hold a value, in a chain of calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder<'a> {
    Name(&'a str),
    Register(usize, VReg),
    Parameter(usize, u32),
}

/// The steps at which an array may be read, and those at which it may be written.
#[derive(Default)]
pub(super) struct ArrayAccesses {
    pub reads: BTreeSet<usize>,
    pub writes: BTreeSet<usize>,
    /// The most alignment that a step may rely on.
    pub alignment: u64,
}

pub(super) struct Chain {
    pub function: usize,
    /// The chain of the caller, and the instruction after the call.
    returns_to: Option<(usize, InstrId)>,
}

impl<'a> Trace<'a> {
    pub fn new(module: Module<'a>, kernel: usize, functions: &FxHashMap<&str, usize>) -> Result<Self, Error> {
        let mut trace = Self::default();
        let mut chains = vec![Chain { function: kernel, returns_to: None }];
        let start = |chain| (chain, InstrId { block: Code::ENTRY, index: 0 });
        let mut places = vec![start(0)];
        let mut numbers = FxHashMap::from_iter([(start(0), 0)]);

        while let Some(&(chain, at)) = places.get(trace.steps.len()) {
            if places.len() > MOST_STEPS {
                return Err(Error::refused("the kernel is too large to prove"));
            }
            let Chain { function, returns_to } = chains[chain];
            let code = &*module.functions[function];
            let instr = code.blocks[at.block].instrs.get(at.index);
            let successors = &code.cfg.successors[at.block];
            let at_end = if successors.is_empty() { Effect::Returns } else { Effect::Computes };
            let effect = instr.map_or(at_end, |instr| instr.sharing.effect);
            let mut step = TraceNode { chain, at, instr, effect, next: Vec::new(), may_end: false, opens: None };

            let following = (chain, InstrId { index: at.index + 1, ..at });
            let mut next = Vec::new();
            let mut goes_on = true;
            match (effect, instr) {
                (Effect::Returns, _) => {
                    next.extend(returns_to);
                    (step.may_end, goes_on) = (returns_to.is_none(), false);
                }
                (Effect::EndsThread, _) => (step.may_end, goes_on) = (true, false),
                (Effect::Calls, Some(call)) => match call.callee().and_then(|name| functions.get(name)) {
                    Some(&callee) if is_followed(module, callee) => {
                        step.opens = Some(chains.len());
                        next.push(start(chains.len()));
                        chains.push(Chain { function: callee, returns_to: Some(following) });
                        goes_on = false;
                    }
                    callee => {
                        trace.unfollowed.extend(callee);
                        step.may_end = !matches!(call.op, Op::Call { is_system: true, .. });
                    }
                },
                (_, None) => next.extend(successors.iter().map(|&block| (chain, InstrId { block, index: 0 }))),
                _ => {}
            }
            if instr.is_some_and(|instr| goes_on || instr.guard.is_some()) {
                next.push(following);
            }

            for place in next {
                let number = *numbers.entry(place).or_insert(places.len());
                if number == places.len() {
                    places.push(place);
                }
                step.next.push(number);
            }
            trace.add(step);
        }
        Ok(Self { chains, numbers, ..trace })
    }

    fn add(&mut self, step: TraceNode<'a>) {
        if let Some(instr) = step.instr {
            let mut read: Vec<Holder<'a>> =
                instr.uses.iter().map(|&input| Holder::Register(step.chain, input)).collect();
            read.extend(instr.names().map(Holder::Name));
            if let Some(Parameter::Loaded(number) | Parameter::Addressed(number)) = instr.parameter {
                read.push(Holder::Parameter(step.chain, number));
            }
            for holder in read {
                self.readers.entry(holder).or_default().push(self.steps.len());
            }
        }
        self.steps.push(step);
    }

    /// Returns, for each step, the steps that lead straight to it.
    pub fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut previous = vec![Vec::new(); self.steps.len()];
        for (index, step) in self.steps.iter().enumerate() {
            for &next in &step.next {
                previous[next].push(index);
            }
        }
        previous
    }

    pub fn readers_of(&self, holder: Holder<'a>) -> &[usize] {
        self.readers.get(&holder).map_or(&[], Vec::as_slice)
    }

    /// Returns the steps of the kernel itself that directly follow an open place of the window.
    pub fn within(&self, kernel: &Code, window: &Window) -> BTreeSet<usize> {
        let open: Vec<Vec<bool>> = kernel.blocks.indices().map(|block| window.places(kernel, block)).collect();
        let is_within = |step: &TraceNode<'_>| step.chain == 0 && open[step.at.block.index()][step.at.index];
        (0..self.steps.len()).filter(|&index| is_within(&self.steps[index])).collect()
    }

    /// Returns the accesses to `array` and the steps that compare its address, unless that address gets out of sight.
    pub fn follow(&self, array: &'a str) -> Result<(ArrayAccesses, BTreeSet<usize>), Error> {
        let (mut accesses, mut compared) = (ArrayAccesses::default(), BTreeSet::new());
        let mut copies = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = vec![Holder::Name(array)];
        while let Some(holder) = pending.pop() {
            if !seen.insert(holder) {
                continue;
            }
            for &index in self.readers_of(holder) {
                let TraceNode { chain, instr: Some(instr), effect, .. } = self.steps[index] else { continue };
                accesses.alignment = accesses.alignment.max(instr.sharing.relied_alignment.into());
                let escapes =
                    || Err(Error::refused(format!("the address of `{array}` gets out of sight at `{instr}`")));
                match (effect, holder) {
                    (Effect::Receives(_), _) | (Effect::Computes, Holder::Name(_) | Holder::Register(..)) => {
                        pending.extend(instr.defs.iter().map(|&result| Holder::Register(chain, result)));
                    }
                    (_, Holder::Parameter(..)) => return escapes(),
                    (Effect::Compares, _) => {
                        compared.insert(index);
                    }
                    (Effect::Passes(number), _) => match self.call_after(index).and_then(|call| call.opens) {
                        Some(opened) => pending.push(Holder::Parameter(opened, number)),
                        None => return escapes(),
                    },
                    (Effect::Accesses { .. } | Effect::StartsCopy, _) if is_stored(instr, holder) => return escapes(),
                    (Effect::Accesses { reads, writes }, _) => {
                        accesses.reads.extend(reads.then_some(index));
                        accesses.writes.extend(writes.then_some(index));
                    }
                    (Effect::StartsCopy, _) => copies.push((index, 0)),
                    (Effect::Barrier | Effect::PartialBarrier, _) => {}
                    _ => return escapes(),
                }
            }
        }
        accesses.writes.extend(
            self.while_copying(copies)
                .ok_or_else(|| Error::refused(format!("a copy to `{array}` may outlast its thread")))?,
        );
        Ok((accesses, compared))
    }

    /// Returns the call that the arguments at `step` are for, if it comes in the same block.
    pub fn call_after(&self, step: usize) -> Option<&TraceNode<'a>> {
        let TraceNode { chain, at, .. } = self.steps[step];
        self.rest_of_block(chain, at).map(|later| &self.steps[later]).find(|later| later.effect == Effect::Calls)
    }

    /// Returns the steps that follow the call of `chain` in its block, up to the next call.
    pub fn after_return(&self, chain: usize) -> impl Iterator<Item = usize> {
        let rest = self.chains[chain].returns_to.into_iter().flat_map(|(caller, at)| self.rest_of_block(caller, at));
        rest.take_while(|&step| self.steps[step].effect != Effect::Calls)
    }

    fn rest_of_block(&self, chain: usize, from: InstrId) -> impl Iterator<Item = usize> {
        (from.index..).map_while(move |index| self.numbers.get(&(chain, InstrId { index, ..from })).copied())
    }

    /// Returns the steps at which one of the copies may be under way. Each comes with the groups committed since it.
    fn while_copying(&self, mut pending: Vec<(usize, u64)>) -> Option<BTreeSet<usize>> {
        let mut seen = BTreeSet::new();
        while let Some((index, groups)) = pending.pop() {
            let step = &self.steps[index];
            let is_done = match step.effect {
                Effect::AwaitsCopies(Some(left)) => u64::from(left) < groups,
                effect => effect == Effect::AwaitsCopies(None),
            };
            if seen.insert((index, groups)) && !is_done {
                if step.may_end {
                    return None;
                }
                let groups = (groups + u64::from(step.effect == Effect::CommitsCopies)).min(MOST_GROUPS);
                pending.extend(step.next.iter().map(|&next| (next, groups)));
            }
        }
        Some(seen.into_iter().map(|(index, _)| index).collect())
    }
}

fn is_followed(module: Module<'_>, function: usize) -> bool {
    !module.calls.nodes[function].is_recursive
        && !module.info.functions[function].replaceable
        && module.remarks[function].obstacle.is_none()
}

/// Tells whether a store or an atomic has `holder` for data.
fn is_stored(instr: &Instr, holder: Holder<'_>) -> bool {
    let is_it = |term: &Term| match (term, holder) {
        (Term::Register(one), Holder::Register(_, other)) => *one == other,
        (Term::Global(one, _), Holder::Name(other)) => **one == *other,
        _ => false,
    };
    let memory = instr.memory();
    let is_old_result = matches!(holder, Holder::Register(_, register) if instr.defs.contains(&register));
    memory.stored.iter().any(is_it) || !(is_old_result || memory.addresses.iter().any(|address| is_it(&address.base)))
}
