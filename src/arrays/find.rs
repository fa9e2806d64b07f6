//! Finds the arrays of a kernel and its callees, and the registers that point into each.
//!
//! An address is followed from where it is taken, through sums, copies, selections and the arguments of calls. Objects
//! that share a pointer become one array.

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use super::frame::{Base, FARTHEST, Frame, Line, Step};
use super::model::{Array, Arrays, Holder, Index, Member, Object, Site};
use super::set::ArraySet;
use crate::code::{Code, InstrId, Op, Parameter};

impl<'a> Arrays<'a> {
    pub(super) fn find(members: &[Member<'a>]) -> Self {
        let has_frame = members.iter().flat_map(|member| member.code.instrs()).any(|instr| instr.op == Op::SetUpFrame);
        let members = if has_frame { members } else { &[] };
        let read = |member: &Member<'a>| Frame::read(member.function, member.code, true);
        let (mut found, mut ties) = Self::follow(members.iter().map(read).collect());

        // An access that leaves its object shows that the frame is not made of the objects that it seems to be.
        let strays: Vec<usize> = found.strays().map(|object| found.objects[object].member).collect();
        if !strays.is_empty() {
            let read = |(index, member): (usize, &Member<'a>)| {
                Frame::read(member.function, member.code, !strays.contains(&index))
            };
            (found, ties) = Self::follow(members.iter().enumerate().map(read).collect());
        }
        found.list(&ties);
        found
    }

    /// Spreads each address to all that may hold it. Returns which objects have a pointer in common.
    fn follow(frames: Vec<Frame<'a>>) -> (Self, UnionFind<usize>) {
        let mut found = Self {
            objects: frames.iter().enumerate().flat_map(|(member, frame)| objects_of(member, frame)).collect(),
            frames,
            pointers: FxHashMap::default(),
            constants: FxHashMap::default(),
            sites: Vec::new(),
            all: Vec::new(),
            examples: Vec::new(),
        };
        let (flows, mut pending) = found.flows();
        let mut ties = UnionFind::new(found.objects.len());
        let definitions: Vec<_> = found.frames.iter().map(|frame| frame.code.definition_counts()).collect();
        while let Some((holder, object, offset)) = pending.pop() {
            if let Some(&earlier) = found.pointers.get(&holder) {
                ties.union(earlier, object);
                continue;
            }
            found.pointers.insert(holder, object);
            let is_set_once =
                matches!(holder, Holder::Register(member, register) if definitions[member][register] == 1);
            let offset = offset.filter(|offset| is_set_once && offset.abs() < FARTHEST);
            found.constants.extend(offset.map(|offset| (holder, offset)));
            for &(next, bytes) in flows.get(&holder).into_iter().flatten() {
                pending.push((next, object, offset.zip(bytes).map(|(offset, bytes)| offset + bytes)));
            }
        }
        found.sites = found.find_sites();
        (found, ties)
    }

    /// Returns where each holder's value goes, with the bytes that are added if those are known, and then the roots.
    fn flows(&self) -> (Flows, Vec<(Holder, usize, Option<i64>)>) {
        let (mut flows, mut roots) = (Flows::default(), Vec::new());
        for (member, frame) in self.frames.iter().enumerate() {
            let register = |register| Holder::Register(member, register);
            let mut connect = |from, to, bytes| flows.entry(from).or_default().push((to, bytes));
            for line in &frame.lines {
                match (&line.step, line.instr.parameter) {
                    (&Step::Root { result, variable, offset }, _) => {
                        roots.push((register(result), self.object_at(member, variable, offset), Some(offset)));
                    }
                    (&Step::Offset { result, from, bytes }, _) => {
                        connect(register(from), register(result), line.instr.guard.is_none().then_some(bytes));
                    }
                    (Step::Sum { result, terms, .. }, _) => {
                        terms.iter().for_each(|&term| connect(register(term), register(*result), None));
                    }
                    (Step::Select { result, choices }, _) => {
                        choices.iter().for_each(|&choice| connect(register(choice), register(*result), None));
                    }
                    (&Step::Receive { result }, Some(Parameter::Loaded(number))) => {
                        connect(Holder::Parameter(member, number), register(result), None);
                    }
                    _ => {}
                }
            }
            for call in self.calls(member) {
                for (number, store) in call.arguments {
                    if let (Some(callee), &Step::Pass { value }) = (call.callee, &store.step) {
                        connect(register(value), Holder::Parameter(callee, number), None);
                    }
                }
            }
        }
        (flows, roots)
    }

    fn find_sites(&self) -> Vec<Site> {
        let mut sites = Vec::new();
        for (member, frame) in self.frames.iter().enumerate() {
            for (line, Line { step, .. }) in frame.lines.iter().enumerate() {
                let Step::Access(access) = step else { continue };
                let (object, start) = match access.base {
                    Base::Variable(variable) => (Some(self.object_at(member, variable, access.offset)), Some(0)),
                    Base::Register(base) => {
                        (self.pointee(member, base), self.constants.get(&Holder::Register(member, base)).copied())
                    }
                };
                let offset = start.map(|start| start + access.offset);
                let Some(object) = object else { continue };
                let range = &self.objects[object].range;
                let is_in_range = offset.is_some_and(|at| range.start <= at && at + access.bytes as i64 <= range.end);
                sites.push(Site { member, line, object, offset, is_in_range });
            }
        }
        sites
    }

    /// Returns the objects that are accessed at a constant offset outside of them.
    fn strays(&self) -> impl Iterator<Item = usize> {
        self.sites.iter().filter(|site| site.offset.is_some() && !site.is_in_range).map(|site| site.object)
    }

    /// Makes an array of each set of tied objects that is accessed, or whose address is put to another use.
    fn list(&mut self, ties: &UnionFind<usize>) {
        let obstacles = self.obstacles();
        let mut is_used = vec![false; self.objects.len()];
        for object in self.sites.iter().map(|site| site.object).chain(obstacles.iter().map(|&(object, _)| object)) {
            is_used[ties.find(object)] = true;
        }

        // The kernel's own arrays come first.
        let mut order: Vec<usize> = (0..self.objects.len()).filter(|&object| is_used[ties.find(object)]).collect();
        order.sort_by_key(|&object| std::cmp::Reverse(self.objects[object].member));
        let mut positions = FxHashMap::default();
        for object in order {
            let Object { member, ref range, .. } = self.objects[object];
            let position = *positions.entry(ties.find(object)).or_insert(self.all.len());
            if position == self.all.len() {
                self.examples.push((member, InstrId { block: Code::ENTRY, index: 0 }));
                self.all.push(Array {
                    function: self.frames[member].code.name.clone(),
                    offset: range.start as u64,
                    bytes: 0,
                    index: Index::Constant,
                    accesses: 0.0,
                    gain: 0.0,
                    obstacle: (position >= ArraySet::CAPACITY).then(|| "the kernel has too many arrays".into()),
                    source: None,
                });
            }
            self.all[position].bytes += (range.end - range.start) as u64;
            self.objects[object].array = Some(position);
        }
        for (object, reason) in obstacles {
            if let Some(array) = self.objects[object].array {
                self.all[array].obstacle.get_or_insert(reason);
            }
        }
    }
}

type Flows = FxHashMap<Holder, Vec<(Holder, Option<i64>)>>;

/// Returns the objects of each variable, in the order of their offsets.
fn objects_of(member: usize, frame: &Frame<'_>) -> Vec<Object> {
    let mut objects = Vec::new();
    for (variable, declared) in frame.variables.iter().enumerate() {
        let mut bounds = vec![0];
        for line in frame.lines.iter().filter(|_| frame.depot.as_ref().is_some_and(|(depot, _)| *depot == variable)) {
            if let Step::Root { variable: own, offset, .. } = line.step
                && own == variable
            {
                bounds.push(offset);
            }
        }
        bounds.sort_unstable();
        bounds.dedup();
        bounds.push(declared.bytes.min(FARTHEST as u64) as i64);
        objects.extend(bounds.windows(2).map(|pair| Object { member, variable, range: pair[0]..pair[1], array: None }));
    }
    objects
}
