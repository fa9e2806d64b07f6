//! Proves a kernel with two bodies from its text, given the demoted kernel that the demotion's checker has proved.
//!
//! That proof takes the block's size for one thing alone: that each thread owns its slots. So it is enough to show:
//!
//! 1. A block reaches the first body only if the slab has a column for each of its threads, and that body is unchanged.
//! 2. The second body has the statements of its model. Its labels are its own, so no branch leads from one body to the other.
//! 3. Each row of the slab has become a slot of its own in an array of local memory, which nothing else can name.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::scopes::{is_for_whole_kernel, space_of, with_depths};
use crate::code::{Language, Op};
use crate::ptx::{self, Function, Kind, Parts, Statement};

/// In these patterns, a word in capitals stands for a name or a number, and for the same one wherever it comes.
const BEFORE_FIRST: &str = "{ .reg .b32 THREADS, SIZE; .reg .pred LARGER; mov.u32 THREADS, %ntid.x; mov.u32 SIZE, %ntid.y; \
    mul.lo.u32 THREADS, THREADS, SIZE; mov.u32 SIZE, %ntid.z; mul.lo.u32 THREADS, THREADS, SIZE; \
    setp.gt.u32 LARGER, THREADS, COLUMNS; @LARGER bra.uni ENTRY; }";
const BEFORE_SECOND: &str = "ret; ENTRY: { .local .align 16 .b8 SLOTS[BYTES]; .reg .b64 FRAME; pmevent.mask 0; \
    mov.u64 FRAME, SLOTS; cvta.local.u64 FRAME, FRAME;";

/// The error says what is wrong.
pub(super) fn check(first: &Function, demoted: &Function, written: &Function, threads: u32) -> Result<(), String> {
    if !written.is_well_formed() || written.header().text() != demoted.header().text() {
        return Err("it is not one function with the same header".into());
    }
    let in_common = |function| {
        let own = with_depths(function).filter(|&(statement, depth)| depth == 0 && is_for_whole_kernel(statement));
        own.map(|(statement, _)| statement.content.text())
    };
    if !in_common(first).eq(in_common(demoted)) {
        return Err("the two bodies do not have the same variables".into());
    }
    let mut proof = Proof {
        rest: Vec::from_iter(ptx::statements(written.body())).into_iter(),
        old_words: ptx::tokens(&first.text).chain(ptx::tokens(&demoted.text)).map(|token| token.text).collect(),
        bound: FxHashMap::default(),
        labels: FxHashMap::default(),
        new_names: FxHashSet::default(),
        slots: BTreeMap::new(),
    };

    proof.expect(BEFORE_FIRST)?;
    if ptx::integer(proof.bound["COLUMNS"]).is_none_or(|columns| columns > threads.into()) {
        return Err(format!("blocks of more than {threads} threads reach the slab"));
    }
    for statement in ptx::statements(first.body()) {
        let found = proof.next()?;
        if found.kind != statement.kind || !found.content.words().eq(statement.content.words()) {
            return Err(differs(found));
        }
    }
    proof.expect(BEFORE_SECOND)?;
    proof.second_body(demoted)?;
    proof.expect("}")?;
    match proof.rest.next() {
        Some(extra) => Err(differs(extra)),
        None => proof.check_slots(),
    }
}

struct Proof<'a> {
    /// The statements of the written kernel that have not been looked at yet.
    rest: std::vec::IntoIter<Statement<'a>>,
    old_words: FxHashSet<&'a str>,
    /// What each word in capitals stands for.
    bound: FxHashMap<&'static str, &'a str>,
    /// What the second body calls each label that the first has outside all scopes.
    labels: FxHashMap<&'a str, Option<&'a str>>,
    new_names: FxHashSet<&'a str>,
    /// The slot of each row, and its widest access.
    slots: BTreeMap<i64, (u64, u64)>,
}

impl<'a> Proof<'a> {
    fn next(&mut self) -> Result<Statement<'a>, String> {
        self.rest.next().ok_or_else(|| "it ends too early".into())
    }

    /// Takes the statements that fit `pattern`.
    fn expect(&mut self, pattern: &'static str) -> Result<(), String> {
        for expected in ptx::statements(ptx::Span::whole(pattern)) {
            let found = self.next()?;
            let mut fits =
                found.kind == expected.kind && found.content.words().count() == expected.content.words().count();
            for (wanted, word) in expected.content.words().zip(found.content.words()) {
                fits &= match self.bound.get(wanted) {
                    _ if !wanted.bytes().all(|byte| byte.is_ascii_uppercase()) => word == wanted,
                    Some(&earlier) => word == earlier,
                    None => {
                        self.bound.insert(wanted, word);
                        ptx::integer(word).is_some() || self.is_new(word)
                    }
                };
            }
            if !fits {
                return Err(differs(found));
            }
        }
        Ok(())
    }

    /// Returns whether this is the first time that the kernel has this name.
    fn is_new(&mut self, name: &'a str) -> bool {
        !self.old_words.contains(name) && self.new_names.insert(name)
    }

    fn second_body(&mut self, demoted: &'a Function) -> Result<(), String> {
        let code = demoted.read_back().map_err(|error| error.to_string())?;
        let mut instrs = code.instrs();
        for (statement, depth) in with_depths(demoted) {
            if depth == 0 && statement.kind == Kind::Label {
                self.labels.insert(statement.keyword(), None);
            }
        }

        let mut used = FxHashSet::default();
        for (statement, depth) in with_depths(demoted) {
            if depth == 0 && is_for_whole_kernel(statement) {
                // The second body stands behind all declarations, where such a name would mean another variable.
                if ptx::declared_names(statement.content.words()).iter().any(|name| used.contains(name)) {
                    return Err(format!("`{}` is used before it is declared", statement.content.text()));
                }
                continue;
            }
            if space_of(statement).is_some_and(|space| space != "local") {
                return Err(format!("each body would have its own `{}`", statement.content.text()));
            }
            used.extend(statement.content.words());

            let found = self.next()?;
            let instr = Parts::of(statement).and_then(|_| instrs.next()).filter(|instr| instr.is_inserted);
            let is_same = match instr.map(|instr| &instr.op) {
                Some(&(Op::LoadShared { offset, .. } | Op::StoreShared { offset, .. })) => {
                    self.is_moved_access(statement, found, offset)
                }
                _ => self.is_copy(statement, found),
            };
            if !is_same {
                return Err(differs(found));
            }
        }
        Ok(())
    }

    fn is_copy(&mut self, original: Statement<'a>, copy: Statement<'a>) -> bool {
        if original.kind != copy.kind || original.content.words().count() != copy.content.words().count() {
            return false;
        }
        let is_list = original.keyword() == ".branchtargets";
        let parts = Parts::of(original).filter(|parts| matches!(parts.mnemonic(), "bra" | "brx" | "call"));
        let has_labels = original.kind == Kind::Label || is_list || parts.is_some();
        let opcode_end = parts.map_or(0, |parts| parts.opcode.range().end);

        for (token, word) in original.content.tokens().zip(copy.content.words()) {
            let label = self.labels.get(token.text).filter(|_| has_labels && token.offset >= opcode_end);
            let is_same = match label.copied() {
                Some(Some(new_name)) => word == new_name,
                Some(None) => {
                    self.labels.insert(token.text, Some(word));
                    self.is_new(word)
                }
                // A range such as `L<4>` stands for labels that it does not spell.
                None => word == token.text && !(is_list && word == "<"),
            };
            if !is_same {
                return false;
            }
        }
        true
    }

    /// Returns whether `moved` does to the slot of this `row` what `original` does to the thread's element of it.
    fn is_moved_access(&mut self, original: Statement<'a>, moved: Statement<'a>, row: i64) -> bool {
        let Some((original, moved)) = Parts::of(original).zip(Parts::of(moved)) else { return false };
        let (original, moved) = (ptx::Instruction::from(original), ptx::Instruction::from(moved));
        if (&moved.guard, &moved.opcode, moved.operands.len())
            != (&original.guard, &original.opcode.replace(".shared", ""), original.operands.len())
        {
            return false;
        }

        let frame = format!("[{}+", self.bound["FRAME"]);
        let bytes = ptx::element_bytes(moved.opcode.split('.'));
        original.operands.iter().zip(&moved.operands).all(|(before, after)| {
            if !before.starts_with('[') {
                return before == after;
            }
            let offset = after.strip_prefix(&frame).and_then(|rest| ptx::integer(rest.strip_suffix(']')?));
            offset.is_some_and(|offset| {
                let (slot, widest) = self.slots.entry(row).or_insert((offset, bytes));
                *widest = bytes.max(*widest);
                *slot == offset
            })
        })
    }

    fn check_slots(&self) -> Result<(), String> {
        let mut slots = Vec::from_iter(self.slots.values());
        slots.sort();
        let size = ptx::integer(self.bound["BYTES"]).unwrap_or(0);
        let mut free_from = 0;
        for &(offset, bytes) in slots {
            if offset < free_from || !offset.is_multiple_of(bytes) || offset + bytes > size {
                return Err(format!("the slot at {offset} is misaligned, overlaps another, or lies outside the array"));
            }
            free_from = offset + bytes;
        }
        Ok(())
    }
}

fn differs(statement: Statement<'_>) -> String {
    format!("`{}` is not what belongs there", statement.content.text())
}
