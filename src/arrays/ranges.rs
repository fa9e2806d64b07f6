//! Proves that accesses are in range, so that they need no bound when they run.
//!
//! The function is run on ranges of integers, along every path. Paths are never merged, so a pointer that steps along with
//! a counter stays in step with it. A register that takes too many values is given up, and the run starts again.
//!
//! The checker does not repeat this. A wrong answer could only matter to a kernel that does index out of range.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::{Base, Frame, Line, Step, number};
use super::model::{Arrays, Site};
use crate::analysis::Analysis;
use crate::code::{Op, VReg};
use crate::ptx::{self, Kind};

/// A register is given up once it has had more values than this at one label. No array that fits has more elements.
const MOST_VALUES: usize = 512;
/// After so many instructions, nothing is taken to be proved.
const MOST_STEPS: usize = 1_000_000;

/// The least and the greatest value of a register, as a signed number. A pointer has its offset in its variable.
type Span = (i64, i64);
type State = BTreeMap<VReg, Span>;

/// Returns the lines of the function's accesses that always lie within their objects.
pub(super) fn lines_in_range(arrays: &Arrays<'_>, member: usize, analysis: &Analysis) -> FxHashSet<usize> {
    let frame = &arrays.frames[member];
    let indexed = arrays.sites.iter().filter(|site| site.member == member && site.offset.is_none());
    let sites: FxHashMap<usize, &Site> = indexed.map(|site| (site.line, site)).collect();
    let Some(labels) = labels(frame).filter(|_| !sites.is_empty()) else { return FxHashSet::default() };

    let followed = followed(frame, analysis, sites.keys().copied());
    let mut run = Run { arrays, frame, analysis, sites, labels, followed, steps: 0 };
    loop {
        match run.all_paths() {
            Ok(in_range) => return in_range,
            Err(Some(restless)) => run.followed.remove(restless.index()),
            Err(None) => return FxHashSet::default(),
        }
    }
}

/// Returns the line that each label stands before, unless two have one name.
fn labels<'a>(frame: &Frame<'a>) -> Option<FxHashMap<&'a str, usize>> {
    let (mut labels, mut line) = (FxHashMap::default(), 0);
    for statement in ptx::statements(frame.function.body()) {
        line += usize::from(statement.kind == Kind::Instruction);
        if statement.kind == Kind::Label && labels.insert(statement.keyword(), line).is_some() {
            return None;
        }
    }
    Some(labels)
}

/// Returns what the addresses of these lines are computed from, and what ends the loops in which that changes.
fn followed(frame: &Frame<'_>, analysis: &Analysis, accesses: impl Iterator<Item = usize>) -> FixedBitSet {
    let innermost = |line: &Line<'_>| analysis.loops.around(line.block).map(|found| found.blocks[0]);
    let mut writers: FxHashMap<VReg, Vec<&Line<'_>>> = FxHashMap::default();
    let mut conditions: FxHashMap<_, Vec<VReg>> = FxHashMap::default();
    for line in &frame.lines {
        for &result in &line.instr.defs {
            writers.entry(result).or_default().push(line);
        }
        if let (Op::Branch, Some(around)) = (&line.instr.op, innermost(line)) {
            conditions.entry(around).or_default().extend(line.instr.guard);
        }
    }

    let mut pending = Vec::new();
    for line in accesses {
        if let Step::Access(access) = &frame.lines[line].step
            && let Base::Register(pointer) = access.base
        {
            pending.push(pointer);
        }
    }
    let mut followed = frame.code.register_set();
    while let Some(register) = pending.pop() {
        let Some(lines) = writers.get(&register).filter(|_| !followed.put(register.index())) else { continue };
        for line in lines.iter().filter(|line| !line.instr.memory().is_accessed) {
            pending.extend(&line.instr.uses);
            let around = innermost(line).filter(|_| lines.len() > 1);
            pending.extend(around.and_then(|around| conditions.remove(&around)).into_iter().flatten());
        }
    }
    followed
}

struct Run<'a> {
    arrays: &'a Arrays<'a>,
    frame: &'a Frame<'a>,
    analysis: &'a Analysis,
    /// The accesses in question, by their lines.
    sites: FxHashMap<usize, &'a Site>,
    labels: FxHashMap<&'a str, usize>,
    followed: FixedBitSet,
    steps: usize,
}

impl Run<'_> {
    /// Returns the lines that are in range. The error has a register that is to be given up, if there is one.
    fn all_paths(&mut self) -> Result<FxHashSet<usize>, Option<VReg>> {
        let mut in_range: FxHashSet<usize> = self.sites.keys().copied().collect();
        let mut seen = FxHashSet::default();
        let mut values: FxHashMap<(usize, VReg), FxHashSet<Span>> = FxHashMap::default();
        let mut pending = vec![(0, State::new())];
        while let Some((start, mut state)) = pending.pop() {
            let Some(first) = self.frame.lines.get(start) else { continue };
            if start == 0 || self.frame.lines[start - 1].block != first.block {
                let live = self.analysis.live_in(first.block);
                state.retain(|register, _| live.contains(register));
            }
            if !seen.insert((start, state.clone())) {
                continue;
            }
            for (&register, &span) in &state {
                let taken = values.entry((start, register)).or_default();
                if taken.insert(span) && taken.len() > MOST_VALUES {
                    return Err(Some(register));
                }
            }
            let next =
                self.one_block(start, &mut state, &mut in_range).filter(|_| self.steps < MOST_STEPS).ok_or(None)?;
            pending.extend(next.into_iter().map(|line| (line, state.clone())));
        }
        Ok(in_range)
    }

    /// Runs to the end of the block, and returns the lines that may come next. `None` stands for a jump that is not known.
    fn one_block(&mut self, start: usize, state: &mut State, in_range: &mut FxHashSet<usize>) -> Option<Vec<usize>> {
        let (lines, mut next) = (&self.frame.lines, Vec::new());
        let own = lines[start..].iter().take_while(|line| line.block == lines[start].block).count();
        self.steps += own;
        for (index, line) in lines.iter().enumerate().skip(start).take(own) {
            if self.sites.get(&index).is_some_and(|site| !self.is_in_range(site, state)) {
                in_range.remove(&index);
            }
            if line.instr.op == Op::Branch {
                let holds = match line.instr.guard {
                    Some(guard) => state.get(&guard).map(|&(value, _)| (value == 1) != line.text.guard.contains('!')),
                    None => Some(true),
                };
                if holds != Some(false) && !line.text.operands.is_empty() {
                    let target =
                        self.labels.get(line.text.operands[0].as_str()).filter(|_| line.text.operands.len() == 1);
                    next.push(*target?);
                }
                if holds == Some(true) {
                    return Some(next);
                }
            }
            if line.instr.defs.iter().any(|result| self.followed.contains(result.index())) {
                let span =
                    self.result(line, state).filter(|_| line.instr.guard.is_none() && line.instr.defs.len() == 1);
                state.retain(|register, _| !line.instr.defs.contains(register));
                state.extend(span.map(|span| (line.instr.defs[0], span)));
            }
        }
        next.push(start + own);
        Some(next)
    }

    fn is_in_range(&self, site: &Site, state: &State) -> bool {
        let access = self.arrays.access(site);
        let Base::Register(pointer) = access.base else { return false };
        // A pointer that may point into several objects has no one range.
        let objects = &self.arrays.objects;
        let is_alone = objects.iter().filter(|object| object.array == objects[site.object].array).count() == 1;
        let range = &objects[site.object].range;
        state.get(&pointer).is_some_and(|&(least, most)| {
            is_alone && range.start <= least + access.offset && most + access.offset + access.bytes as i64 <= range.end
        })
    }

    fn result(&self, line: &Line<'_>, state: &State) -> Option<Span> {
        if let Step::Root { offset, .. } = line.step {
            return Some((offset, offset));
        }
        let parts: Vec<&str> = line.text.opcode.split('.').collect();
        let kind = parts[parts.len() - 1];
        let bits: u32 = kind.strip_prefix(['b', 'u', 's'])?.parse().ok().filter(|bits| (8..=64).contains(bits))?;
        let is_signed = kind.starts_with('s');
        let signed = |position: usize| {
            let operand = line.text.operands.get(position)?;
            match number(operand) {
                // 65535 and -1 are the same 16 bits.
                Some(value) => (bits >= 32 || value < 1 << (bits - 1)).then_some((value, value)),
                None => state.get(&self.frame.register(line, operand)?).copied(),
            }
        };
        // As an unsigned number, anything narrower than 64 bits has a range.
        let any = (bits < 64 && !is_signed).then(|| (0, (1 << bits) - 1));
        let half = 1 << (bits - 1).min(32);
        let (lowest, highest) = if is_signed { (-half, half - 1) } else { (0, 2 * half - 1) };
        let fits = |&(least, most): &Span| lowest <= least && most <= highest;
        let typed = |position: usize| signed(position).filter(fits).or(any);
        let exact = |position: usize| signed(position).filter(|(least, most)| least == most).map(|(value, _)| value);
        let shift = |position: usize| exact(position).filter(|bits| (0..32).contains(bits));
        let times = |(least, most): Span, factor: i64| {
            ((least * factor).min(most * factor), (least * factor).max(most * factor))
        };
        let plus = |one: Span, other: Span| (one.0 + other.0, one.1 + other.1);

        let (span, result_bits) = match parts[..parts.len() - 1] {
            ["mov"] | ["cvta", "local"] | ["cvta", "to", "local"] => (signed(1)?, bits),
            ["cvt", to @ ("u16" | "s16" | "u32" | "s32" | "u64" | "s64")] => (typed(1)?, to[1..].parse().ok()?),
            ["ld", ..] if bits == 8 => (any?, 16),
            ["add"] => (plus(signed(1)?, signed(2)?), bits),
            ["sub"] => (plus(signed(1)?, times(signed(2)?, -1)), bits),
            ["mul", "lo"] => (times(signed(1)?, exact(2)?), bits),
            ["mul", "wide"] => (times(typed(1)?, exact(2).filter(|&factor| factor >= 0)?), 2 * bits),
            ["mad", "lo"] => (plus(times(signed(1)?, exact(2)?), signed(3)?), bits),
            ["shl"] => (times(signed(1)?, 1 << shift(2)?), bits),
            ["shr"] => (typed(1).zip(shift(2)).map(|((least, most), by)| (least >> by, most >> by))?, bits),
            ["and"] => match (exact(1), exact(2)?) {
                (Some(value), mask) => ((value & mask, value & mask), bits),
                (None, mask) => ((mask >= 0).then_some((0, mask))?, bits),
            },
            ["or"] => (typed(1).zip(typed(2)).map(|(one, other)| (one.0.max(other.0), one.1 + other.1))?, bits),
            ["bfe"] if !is_signed => ((0, (1 << shift(3)?) - 1), bits),
            ["rem"] if !is_signed => ((0, exact(2).filter(|&divisor| divisor > 0)? - 1), bits),
            ["min"] => (typed(1).zip(typed(2)).map(|(one, other)| (one.0.min(other.0), one.1.min(other.1)))?, bits),
            ["selp"] => (signed(1).zip(signed(2)).map(|(one, other)| (one.0.min(other.0), one.1.max(other.1)))?, bits),
            ["setp", "eq" | "ne"] => return truth(parts[1], exact(1)?.cmp(&exact(2)?)),
            ["setp", comparison] => {
                let [one, other] = [1, 2].map(|position| exact(position).filter(|&value| is_signed || value >= 0));
                return truth(comparison, one?.cmp(&other?));
            }
            _ => return None,
        };
        // What may have wrapped around is not known.
        let limit = 1 << (result_bits - 1).min(30);
        (-limit <= span.0 && span.1 < limit).then_some(span)
    }
}

fn truth(comparison: &str, order: std::cmp::Ordering) -> Option<Span> {
    let holds = match comparison {
        "eq" => order.is_eq(),
        "ne" => order.is_ne(),
        "lt" | "lo" => order.is_lt(),
        "le" | "ls" => order.is_le(),
        "gt" | "hi" => order.is_gt(),
        "ge" | "hs" => order.is_ge(),
        _ => return None,
    };
    Some((holds.into(), holds.into()))
}
