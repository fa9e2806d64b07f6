//! The simulator runs PTX, in which ptxas's spills do not exist. This module finds a place in the PTX for each of them.
//!
//! ptxas's line table gives each machine instruction its line of PTX. That alone would not do, because ptxas hoists
//! instructions out of loops, sinks them into branches, and copies loops. So a spill is placed in four steps:
//!
//! 1. On both sides, the blocks that always run equally often form a *class*.
//! 2. Each class of the machine code finds its *home*: the class of the PTX that most of its instructions come from,
//!    not counting those that have left their loop.
//! 3. A spill goes into that home. A reload comes as many instructions before its reader as in the machine code, and
//!    the reader waits for it. A store comes as far behind the maker of its value, and waits for that.
//! 4. A spill in one of four copies of a loop's body has a *weight* of a quarter. Of such spills every fourth is kept,
//!    so each trip of the PTX's loop runs the spills of an average trip.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::analysis::{Equivalence, Loops};
use crate::code::ptx::decode_module;
use crate::code::{BlockId, Code, Op};
use crate::ptx::simulator::{Access, AccessKind};
use crate::sass::{self, Role, Spill, Step};
use crate::{Error, ptx};

/// Frequencies that differ by less than this factor are the same.
const SAME_FREQUENCY: f64 = 1.5;
/// ptxas repeats a block at most this often, other than by unrolling. A line that runs more has sunk into a loop.
const MOST_DUPLICATES: f64 = 4.0;
/// A class takes its frequency from its own lines if so many of them can tell it, and else from its loop.
const FEWEST_WITNESSES: usize = 3;
/// An instruction that ptxas cannot move past a branch counts as so many others in the choice of a home.
const VOTES_OF_FIXED: usize = 8;

/// The accesses that stand for the spills of some kernels.
#[derive(Default)]
pub(super) struct Placement {
    /// The accesses of each function of the PTX.
    pub accesses: BTreeMap<String, Vec<Access>>,
    /// The number of spill instructions, and their bytes weighted by their loops.
    all: (usize, f64),
    /// The same for those that may run more or less often in the PTX than in the machine code.
    unsure: (usize, f64),
}

impl Placement {
    /// `binary` has been assembled with `-lineinfo` from `text`, which has a line for each instruction.
    pub fn new(text: &str, binary: &[u8], kernels: &[&str]) -> Result<Self, Error> {
        let mut placement = Self::default();
        let mut source = None;
        for kernel in kernels {
            for (name, steps) in sass::steps(binary, kernel)? {
                if !steps.iter().any(|step| matches!(step.role, Role::Spill(_))) {
                    continue;
                }
                let source = match &source {
                    Some(source) => source,
                    None => source.insert(Source::read(text)?),
                };
                placement.add(&Placer::new(source, &name, &steps));
            }
        }
        Ok(placement)
    }

    /// Returns the share of the spills' traffic whose place is unsure.
    pub fn unsure_share(&self) -> f64 {
        if self.unsure.0 == 0 { 0.0 } else { self.unsure.1 / self.all.1 }
    }

    pub fn note(&self) -> Option<String> {
        (self.unsure.0 > 0).then(|| {
            let percent = (100.0 * self.unsure_share()).ceil();
            format!(
                "{} of ptxas's {} spill instructions, with about {percent}% of their traffic, have no sure place in the PTX",
                self.unsure.0, self.all.0
            )
        })
    }

    fn add(&mut self, placer: &Placer<'_>) {
        let mut placed = Vec::new();
        for (index, step) in placer.steps.iter().enumerate() {
            let Role::Spill(spill) = step.role else { continue };
            if placer.is_on_slow_path(index) {
                continue;
            }
            // A callee of two kernels has one body in the PTX, which gets the spills of the first.
            let found = placer.place(index, spill).filter(|found| !self.accesses.contains_key(placer.function(found)));
            let traffic = step.frequency * f64::from(spill.bytes);
            self.all = (self.all.0 + 1, self.all.1 + traffic);
            if found.as_ref().is_none_or(|found| !found.is_sure) {
                log::debug!("{}: the spill at {:#x} has no sure place", placer.name, 16 * index);
                self.unsure = (self.unsure.0 + 1, self.unsure.1 + traffic);
            }
            placed.extend(found);
        }

        placer.keep_stores_first(&mut placed);
        let count = placed.len();
        let mut placed = thinned(placed);
        if placed.len() < count {
            placer.load_only_what_is_stored(&mut placed);
        }
        for kept in placed {
            self.accesses.entry(placer.function(&kept).to_owned()).or_default().push(placer.access(&kept));
        }
    }
}

/// The instructions of the PTX, in one list for all its functions.
struct Source {
    functions: Vec<String>,
    instructions: Vec<SourceInstruction>,
    by_line: BTreeMap<u32, usize>,
    classes: Vec<Class>,
}

struct SourceInstruction {
    /// Its number in its function, and its place among the members of its class.
    number: usize,
    rank: usize,
    class: usize,
    is_guarded: bool,
    is_branch: bool,
    /// It works on 64-bit integers, and so becomes two machine instructions.
    is_wide: bool,
    /// The registers that it writes, as far as the whole function can name them.
    results: Vec<String>,
}

struct Class {
    scope: Scope,
    /// Its instructions, in the order in which they run.
    members: Vec<usize>,
    /// The ranks at which a loop lies between two members.
    gaps: Vec<usize>,
}

impl Class {
    /// Returns the ranks that no loop parts from this one.
    fn stretch(&self, rank: usize) -> Range<usize> {
        let next = self.gaps.partition_point(|&gap| gap <= rank);
        self.gaps[..next].last().copied().unwrap_or(0)..self.gaps.get(next).copied().unwrap_or(self.members.len())
    }
}

/// A function, and the header of a loop in it, or `None` for the code outside its loops.
type Scope = (usize, Option<BlockId>);

impl Source {
    fn read(text: &str) -> Result<Self, Error> {
        let (functions, _) = decode_module(&ptx::Module::parse("the PTX", text.as_bytes())?)?;
        let lines = ptx::instruction_lines(text);
        let mut source =
            Self { functions: Vec::new(), instructions: Vec::new(), by_line: BTreeMap::new(), classes: Vec::new() };
        for code in &functions {
            source.add(code, lines.get(code.name.as_str()).map_or(&[], Vec::as_slice))?;
        }
        Ok(source)
    }

    fn add(&mut self, code: &Code, lines: &[u32]) -> Result<(), Error> {
        let loops = Loops::new(code)?;
        let may_stop = |block: BlockId| {
            let last = code.blocks[block].instrs.last();
            last.is_some_and(|last| last.op == Op::Branch && !last.text.contains("bra") && !last.text.contains("brx"))
        };
        let equivalence = Equivalence::new(&code.cfg, &loops, may_stop);

        let first = self.instructions.len();
        let mut classes = BTreeMap::new();
        let mut of_block = Vec::new();
        for (block, contents) in code.blocks.iter_enumerated() {
            let class = *classes.entry(equivalence.class_of[block]).or_insert_with(|| {
                let scope = (self.functions.len(), loops.around(block).map(|around| around.blocks[0]));
                self.classes.push(Class { scope, members: Vec::new(), gaps: Vec::new() });
                self.classes.len() - 1
            });
            let start = self.instructions.len();
            for instr in contents.instrs.iter().filter(|instr| instr.op != Op::Undefine) {
                let is_named = |index: usize| code.printed.contains(index) && !code.confined.contains(index);
                let results = instr.defs.iter().filter(|result| is_named(result.index()));
                self.instructions.push(SourceInstruction {
                    number: self.instructions.len() - first,
                    rank: 0,
                    class,
                    is_guarded: instr.guard.is_some(),
                    is_branch: instr.op == Op::Branch,
                    is_wide: [".b64", ".s64", ".u64"].iter().any(|kind| instr.text.contains(kind)),
                    results: results.map(|&result| code.register_name(result)).collect(),
                });
            }
            of_block.push(start..self.instructions.len());
        }

        let mut headers_so_far = 0;
        let mut headers_at_last_member = BTreeMap::new();
        for &block in &code.cfg.order {
            headers_so_far += usize::from(loops.headed_by(block).is_some());
            for index in of_block[block.index()].clone() {
                let instruction = &mut self.instructions[index];
                let class = &mut self.classes[instruction.class];
                instruction.rank = class.members.len();
                if headers_at_last_member.insert(instruction.class, headers_so_far) != Some(headers_so_far) {
                    class.gaps.push(instruction.rank);
                }
                class.members.push(index);
                self.by_line.extend(lines.get(instruction.number).map(|&line| (line, index)));
            }
        }
        self.functions.push(code.name.clone());
        Ok(())
    }

    fn scope(&self, instruction: usize) -> Scope {
        self.classes[self.instructions[instruction].class].scope
    }
}

/// A spill with its place in the PTX.
struct Placed {
    step: usize,
    spill: Spill,
    class: usize,
    /// It comes before the member of the class that has this rank.
    rank: usize,
    is_guarded: bool,
    /// How often it runs for each time that the class does.
    weight: f64,
    is_sure: bool,
}

/// Places the spills of one function of the machine code.
struct Placer<'a> {
    source: &'a Source,
    name: &'a str,
    steps: &'a [Step],
    /// The instruction of the PTX that each step comes from.
    origins: Vec<Option<usize>>,
    /// How often all the machine code's copies of an instruction run together, if they are of a kind that tells.
    totals: BTreeMap<usize, f64>,
    /// How often each scope and each class of the PTX runs, on the scale of the steps' frequencies.
    scope_frequencies: BTreeMap<Scope, f64>,
    class_frequencies: BTreeMap<usize, f64>,
    /// For each class of the machine code, those of its steps that come from a home of it.
    at_home: BTreeMap<usize, Vec<usize>>,
}

impl<'a> Placer<'a> {
    fn new(source: &'a Source, name: &'a str, steps: &'a [Step]) -> Self {
        let origins = steps.iter().map(|step| source.by_line.get(&step.line?).copied()).collect();
        let mut placer = Self {
            source,
            name,
            steps,
            origins,
            totals: BTreeMap::new(),
            scope_frequencies: BTreeMap::new(),
            class_frequencies: BTreeMap::new(),
            at_home: BTreeMap::new(),
        };
        placer.find_frequencies();
        placer.find_homes();
        placer
    }

    /// Returns each step that has an origin, with its index and that origin.
    fn traced(&self) -> impl Iterator<Item = (usize, &'a Step, usize)> {
        self.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step, self.origins[index]?)))
    }

    /// Returns the total of each instruction that has steps which `counts`.
    ///
    /// One instruction may become many, such as a division. The rarest opcode among them comes once in each copy.
    fn totals_of(&self, counts: impl Fn(Role) -> bool) -> BTreeMap<usize, f64> {
        let mut by_opcode: BTreeMap<(usize, u32), f64> = BTreeMap::new();
        for (_, step, origin) in self.traced().filter(|(_, step, _)| counts(step.role)) {
            let is_half = step.role == Role::Integer && self.source.instructions[origin].is_wide;
            *by_opcode.entry((origin, step.opcode)).or_default() += step.frequency / if is_half { 2.0 } else { 1.0 };
        }
        let mut totals: BTreeMap<usize, f64> = BTreeMap::new();
        for ((origin, _), total) in by_opcode {
            totals.entry(origin).and_modify(|least| *least = least.min(total)).or_insert(total);
        }
        totals
    }

    fn find_frequencies(&mut self) {
        // A loop runs at least as often as the branch that repeats it, so what runs less has been hoisted.
        let mut least: BTreeMap<Scope, f64> = BTreeMap::new();
        for (_, step, origin) in self.traced() {
            if step.role == (Role::Branch { repeats_loop: true }) && self.source.instructions[origin].is_branch {
                let frequency = least.entry(self.source.scope(origin)).or_default();
                *frequency = frequency.max(step.frequency);
            }
        }

        // Integers stand in only where a loop has no payload.
        let payload = self.totals_of(|role| matches!(role, Role::Payload | Role::Effect));
        for totals in [payload, self.totals_of(|role| role == Role::Integer)] {
            let mut by_scope: BTreeMap<Scope, Vec<f64>> = BTreeMap::new();
            for (instruction, total) in totals {
                let scope = self.source.scope(instruction);
                if !self.scope_frequencies.contains_key(&scope) && total >= least.get(&scope).copied().unwrap_or(0.0) {
                    by_scope.entry(scope).or_default().push(total);
                    self.totals.insert(instruction, total);
                }
            }
            self.scope_frequencies.extend(by_scope.into_iter().map(|(scope, totals)| (scope, median(totals))));
        }
        for (scope, frequency) in least {
            self.scope_frequencies.entry(scope).or_insert(frequency);
        }
        if let Some(own) = self.source.functions.iter().position(|function| function == self.name) {
            self.scope_frequencies.insert((own, None), 1.0);
        }

        for (index, class) in self.source.classes.iter().enumerate() {
            let Some(&of_scope) = self.scope_frequencies.get(&class.scope) else { continue };
            let witnesses = class.members.iter().filter(|&&member| self.runs_with_its_loop(member));
            let totals: Vec<f64> = witnesses.map(|member| self.totals[member]).collect();
            self.class_frequencies
                .insert(index, if totals.len() < FEWEST_WITNESSES { of_scope } else { median(totals) });
        }
    }

    fn runs_with_its_loop(&self, instruction: usize) -> bool {
        let of_scope = self.scope_frequencies.get(&self.source.scope(instruction));
        let Some((total, of_scope)) = self.totals.get(&instruction).zip(of_scope) else { return false };
        (of_scope / SAME_FREQUENCY..=of_scope * MOST_DUPLICATES).contains(total)
    }

    /// Tells whether a step is still in the loop that its origin is in, or in a copy of that loop's body.
    fn has_stayed(&self, step: &Step, origin: usize) -> bool {
        let Some(&of_scope) = self.scope_frequencies.get(&self.source.scope(origin)) else { return false };
        let is_copy =
            matches!(step.role, Role::Payload | Role::Effect | Role::Integer) && self.runs_with_its_loop(origin);
        step.frequency < of_scope * SAME_FREQUENCY && (is_copy || of_scope < step.frequency * SAME_FREQUENCY)
    }

    /// A class has a home in each scope that it has code from, since ptxas may inline a callee or unroll a loop in full.
    fn find_homes(&mut self) {
        let mut votes: BTreeMap<(usize, Scope), BTreeMap<usize, usize>> = BTreeMap::new();
        for (_, step, origin) in self.traced().filter(|&(_, step, origin)| self.has_stayed(step, origin)) {
            let instruction = &self.source.instructions[origin];
            let count = match step.role {
                Role::Branch { .. } if instruction.is_branch => VOTES_OF_FIXED,
                _ if step.guard.is_some() && !instruction.is_guarded => continue,
                Role::Effect => VOTES_OF_FIXED,
                _ => 1,
            };
            let of_scope = votes.entry((step.position.class, self.source.scope(origin))).or_default();
            *of_scope.entry(instruction.class).or_default() += count;
        }

        let mut homes = BTreeSet::new();
        for ((class, _), votes) in votes {
            homes.extend(votes.into_iter().max_by_key(|&(_, count)| count).map(|(home, _)| (class, home)));
        }
        let mut at_home: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (index, step, origin) in self.traced() {
            if homes.contains(&(step.position.class, self.source.instructions[origin].class)) {
                at_home.entry(step.position.class).or_default().push(index);
            }
        }
        self.at_home = at_home;
    }

    /// The simulator runs no slow path, and neither do ordinary numbers on a GPU.
    fn is_on_slow_path(&self, index: usize) -> bool {
        let position = self.steps[index].position;
        position.above.is_some()
            && position.class == position.block
            && self.block_of(index).any(|other| self.steps[other].role == Role::SlowPath)
    }

    fn block_of(&self, index: usize) -> impl Iterator<Item = usize> {
        let start = self.steps[index].position.block;
        (start..self.steps.len()).take_while(move |&other| self.steps[other].position.block == start)
    }

    /// Returns `None` if nothing near the spill can be traced to the PTX.
    fn place(&self, index: usize, spill: Spill) -> Option<Placed> {
        let step = &self.steps[index];
        let placed = |origin: usize, rank: usize, is_sure: bool| {
            let class = self.source.instructions[origin].class;
            let weight = step.frequency / self.class_frequencies.get(&class)?;
            Some(Placed { step: index, spill, class, rank, is_guarded: false, weight, is_sure })
        };

        if let Some(origin) = self.under_same_guard(index) {
            let SourceInstruction { rank, is_guarded, .. } = self.source.instructions[origin];
            return Some(Placed { is_guarded, ..placed(origin, rank, true)? });
        }

        // A class without a home has only what ptxas has added or moved, and runs at most as often as the one above.
        let mut position = step.position;
        let neighbours = loop {
            match self.at_home.get(&position.class) {
                Some(neighbours) => break neighbours,
                None => position = self.steps[position.above?].position,
            }
        };
        let is_sure = position.class == step.position.class && step.guard.is_none();

        let is_apart = |other: usize| self.steps[other].position.block != step.position.block;
        let partner = spill.partner.filter(|partner| !is_apart(*partner) && neighbours.binary_search(partner).is_ok());
        let nearest = || neighbours.iter().copied().min_by_key(|&other| (is_apart(other), other.abs_diff(index)));
        let anchor = partner.or_else(nearest)?;
        let between = &self.steps[anchor.min(index) + 1..anchor.max(index)];
        let distance = between.iter().filter(|other| !matches!(other.role, Role::Spill(_))).count();

        let origin = self.origins[anchor]?;
        let SourceInstruction { rank, class, .. } = self.source.instructions[origin];
        let stretch = self.source.classes[class].stretch(rank);
        let moved = if index < anchor { rank.saturating_sub(distance) } else { rank + 1 + distance };
        placed(origin, moved.clamp(stretch.start, stretch.end - 1), is_sure)
    }

    /// Returns the origin of the nearest step that has the guard of the one at `index`, if that is conditional in the
    /// PTX too. ptxas turns a short branch into guards.
    fn under_same_guard(&self, index: usize) -> Option<usize> {
        let step = &self.steps[index];
        step.guard?;
        let at_home = self.at_home.get(&step.position.class).map_or(&[][..], Vec::as_slice);
        let is_match = |&other: &usize| {
            let Some(origin) = self.origins[other] else { return false };
            let is_conditional = self.source.instructions[origin].is_guarded || at_home.binary_search(&other).is_err();
            self.steps[other].guard == step.guard && is_conditional && self.has_stayed(&self.steps[other], origin)
        };
        let nearest = self.block_of(index).filter(is_match).min_by_key(|other| other.abs_diff(index))?;
        self.origins[nearest]
    }

    /// Moves a store up if the order of the PTX has put it behind its reload, which would then miss in every cache.
    fn keep_stores_first(&self, placed: &mut [Placed]) {
        let mut last_store: BTreeMap<(bool, u32), usize> = BTreeMap::new();
        for index in 0..placed.len() {
            let Placed { spill, class, rank, weight, .. } = placed[index];
            for word in (spill.slot..spill.slot + spill.bytes).step_by(4) {
                if spill.is_store {
                    last_store.insert((spill.is_shared, word), index);
                } else if let Some(&store) = last_store.get(&(spill.is_shared, word))
                    && placed[store].class == class
                    && !placed[store].is_guarded
                    && weight * SAME_FREQUENCY > 1.0
                {
                    placed[store].rank = placed[store].rank.min(rank);
                }
            }
        }
    }

    /// Thinning can keep a reload and drop its store. That reload takes a slot that is stored, so as not to miss either.
    fn load_only_what_is_stored(&self, placed: &mut [Placed]) {
        placed.sort_by_key(|spill| self.source.classes[spill.class].members[spill.rank]);
        let mut stored: Vec<Spill> = Vec::new();
        for (turn, Placed { spill, .. }) in placed.iter_mut().filter(|placed| !placed.spill.is_shared).enumerate() {
            let is_stored = |word| stored.iter().any(|store| (store.slot..store.slot + store.bytes).contains(&word));
            if spill.is_store {
                stored.push(*spill);
            } else if !(spill.slot..spill.slot + spill.bytes).step_by(4).all(is_stored) {
                let others: Vec<&Spill> = stored.iter().filter(|store| store.bytes >= spill.bytes).collect();
                if !others.is_empty() {
                    spill.slot = others[turn % others.len()].slot;
                }
            }
        }
    }

    fn function(&self, placed: &Placed) -> &'a str {
        &self.source.functions[self.source.classes[placed.class].scope.0]
    }

    fn access(&self, placed: &Placed) -> Access {
        let Placed { spill, class, rank, is_guarded, .. } = *placed;
        let class = &self.source.classes[class];
        let origin = spill.partner.and_then(|partner| self.origins[partner]);
        let partner = origin.filter(|&origin| self.source.scope(origin).0 == class.scope.0);
        let partner = partner.map(|origin| &self.source.instructions[origin]);
        let kind = if spill.is_store {
            AccessKind::Store { value: partner.map(|maker| maker.results.clone()).unwrap_or_default() }
        } else {
            AccessKind::Load { reader: partner.map(|reader| reader.number) }
        };
        let before = self.source.instructions[class.members[rank]].number;
        Access { before, is_guarded, is_shared: spill.is_shared, bytes: spill.bytes, slot: spill.slot, kind }
    }
}

/// Returns so many of the spills that each class moves the bytes that their weights add up to, for each kind.
fn thinned(mut placed: Vec<Placed>) -> Vec<Placed> {
    placed.sort_by_key(|spill| (spill.class, spill.rank, spill.step));
    let mut owed: BTreeMap<(usize, bool, bool), f64> = BTreeMap::new();
    placed.retain(|Placed { spill, class, weight, .. }| {
        let owed = owed.entry((*class, spill.is_store, spill.is_shared)).or_default();
        let bytes = f64::from(spill.bytes);
        *owed += weight * bytes;
        let is_kept = *owed >= bytes / 2.0;
        if is_kept {
            *owed -= bytes;
        }
        is_kept
    });
    placed
}

/// `values` must not be empty.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
