//! Applies a planner's edits to the text of a PTX function. What the edits leave alone keeps its bytes.
//!
//! The statements that are not instructions, such as braces, declarations and labels, stay in their order. So do the
//! instructions that cannot move, and each of those keeps its place among them. An instruction that can move has only
//! names that mean the same everywhere, so it does not matter in which scope it ends up. To that end, registers that
//! are declared after the first instruction are declared at the top instead, where the decoder took them to be.

use std::ops::Range;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::body::ItemKind;
use super::decode::Decoded;
use super::emit::Emitter;
use super::opcodes::Opcodes;
use crate::Error;
use crate::code::edits::{Edit, Edits, Language};
use crate::code::function::Code;
use crate::mir::{BlockId, InstrId};
use crate::ptx::{self, Additions, Position};

impl Language for ptx::Function {
    fn write(&self, edits: &Edits) -> Result<Self, Error> {
        let decoded = Decoded::new(self)?;
        let mut writer = Writer::new(self, &decoded);
        for item in decoded.items.iter().filter(|item| item.kind == ItemKind::Hoisted) {
            writer.copy(item.range.clone());
        }
        let mut emitter = Emitter::new(&decoded.code, self);
        let mut prologue = emitter.prologue(edits);
        for (block, list) in edits.blocks.iter_enumerated() {
            writer.block(block, std::mem::take(&mut prologue), list, &mut emitter);
        }

        let ends = [decoded.sites.last().map(|site| site.range.end), decoded.items.last().map(|item| item.range.end)];
        let body = self.body().range();
        writer.copy(ends.into_iter().flatten().max().unwrap_or(body.start)..body.end);

        let mut written = self.with_body(&(emitter.declarations(&edits.added) + &writer.text));
        written.additions = Some(Additions {
            is_inserted: writer.is_inserted,
            register_prefix: emitter.prefix,
            first_register: decoded.code.register_bound(),
        });
        Ok(written)
    }

    fn read_back(&self) -> Result<Code, Error> {
        let unreadable = |reason: String| Error::refused(format!("cannot read `{}` back: {reason}", self.name));
        if !self.is_well_formed() {
            return Err(unreadable("it is not one function".into()));
        }
        let mut code =
            Decoded::as_written(self, &mut Opcodes::default()).map_err(|error| unreadable(error.to_string()))?.code;
        let instrs = code.blocks.iter_mut().flat_map(|block| &mut block.instrs);
        for (instr, &is_inserted) in instrs.zip(self.additions.iter().flat_map(|additions| &additions.is_inserted)) {
            instr.is_inserted = is_inserted;
        }
        Ok(code)
    }
}

struct Writer<'a> {
    original: &'a str,
    decoded: &'a Decoded<'a>,
    sites: IndexVec<BlockId, Vec<Option<usize>>>,
    text: String,
    is_inserted: Vec<bool>,
    /// Where in the original the text ends, if it ends with a piece of the original.
    copied_to: Option<usize>,
    /// The items of the present block that have not been written yet.
    items: Range<usize>,
    /// The `.loc` that is in force, and the latest for each position.
    loc: Option<usize>,
    latest_locs: FxHashMap<Position, usize>,
}

impl<'a> Writer<'a> {
    fn new(function: &'a ptx::Function, decoded: &'a Decoded<'a>) -> Self {
        Self {
            original: &function.text,
            decoded,
            sites: decoded.site_indices(),
            text: String::new(),
            is_inserted: Vec::new(),
            copied_to: Some(function.body().range().start),
            items: 0..0,
            loc: None,
            latest_locs: FxHashMap::default(),
        }
    }

    fn site_of(&self, at: InstrId) -> Option<usize> {
        self.sites[at.block][at.index]
    }

    fn block(&mut self, block: BlockId, prologue: Vec<String>, edits: &[Edit], emitter: &mut Emitter<'_>) {
        let decoded = self.decoded;
        let extent = &decoded.extents[block];
        self.items = extent.items.clone();
        self.items_before(extent.instrs.start, |_| true);
        self.insert(prologue);

        let fixed = edits.iter().filter_map(|edit| match edit {
            Edit::Keep(at) | Edit::Respell(at, _) if !decoded.code.instr(*at).purity.is_movable => self.site_of(*at),
            _ => None,
        });
        let mut fixed: Vec<usize> = fixed.collect();
        fixed.reverse();
        for (position, edit) in edits.iter().enumerate() {
            // No item may overtake an instruction that cannot move.
            let limit = |site: usize, fixed: &[usize]| fixed.last().map_or(site, |&next| site.min(next));
            match edit {
                Edit::Keep(at) | Edit::Respell(at, _) => {
                    let Some(site) = self.site_of(*at) else { continue };
                    self.items_before(limit(site, &fixed), |_| true);
                    self.set_loc(decoded.sites[site].loc);
                    match edit {
                        Edit::Respell(_, text) => self.add_line(text),
                        _ => self.copy(decoded.sites[site].range.clone()),
                    }
                    self.is_inserted.push(false);
                    fixed.pop_if(|next| *next == site);
                    self.items_before(limit(site + 1, &fixed), |kind| kind == ItemKind::CloseBrace);
                }
                Edit::Rematerialize(at) => {
                    self.set_loc(self.site_of(*at).and_then(|site| decoded.sites[site].loc));
                    self.insert(vec![decoded.code.instr(*at).text.to_string()]);
                }
                Edit::Spill(transfer) => self.insert(emitter.spill(transfer)),
                Edit::Reload(transfer) => {
                    self.take_next_loc(&edits[position..]);
                    self.insert(emitter.reload(transfer));
                }
                Edit::Insert(text) => {
                    self.take_next_loc(&edits[position..]);
                    self.add_line(text);
                    self.is_inserted.extend(ptx::instructions(text).iter().map(|_| true));
                }
            }
        }
        self.items_before(extent.instrs.end, |_| true);
    }

    /// New code takes the source line of the instruction that it stands before.
    fn take_next_loc(&mut self, rest: &[Edit]) {
        if let Some(site) = rest.iter().find_map(|edit| self.site_of(edit.original()?)) {
            self.set_loc(self.decoded.sites[site].loc);
        }
    }

    /// Writes the items that come before the instruction at `site`, for as long as `is_wanted` accepts them.
    fn items_before(&mut self, site: usize, is_wanted: impl Fn(ItemKind<'_>) -> bool) {
        for item in &self.decoded.items[self.items.clone()] {
            if item.before > site || !is_wanted(item.kind) {
                return;
            }
            self.items.start += 1;
            if item.kind == ItemKind::Hoisted {
                continue;
            }
            if let ItemKind::Loc(loc) = item.kind {
                if self.loc == Some(loc) {
                    continue;
                }
                self.restate_callers(loc);
                self.note_loc(loc);
            }
            self.copy(item.range.clone());
        }
    }

    fn set_loc(&mut self, loc: Option<usize>) {
        if let Some(loc) = loc
            && self.loc != Some(loc)
        {
            self.restate_callers(loc);
            self.restate(loc);
        }
    }

    /// `inlined_at` means the latest `.loc` with that position, which may be another one now that code has moved.
    fn restate_callers(&mut self, loc: usize) {
        let locs = &self.decoded.locs;
        let is_stale = |&caller: &usize| self.latest_locs.get(&locs.all[caller].position) != Some(&caller);
        let stale: Vec<usize> = locs.chain(loc).skip(1).take_while(is_stale).collect();
        for caller in stale.into_iter().rev() {
            self.restate(caller);
        }
    }

    fn restate(&mut self, loc: usize) {
        self.add_line(self.decoded.locs.all[loc].text);
        self.note_loc(loc);
    }

    fn note_loc(&mut self, loc: usize) {
        self.loc = Some(loc);
        self.latest_locs.insert(self.decoded.locs.all[loc].position, loc);
    }

    fn insert(&mut self, instructions: Vec<String>) {
        for instruction in instructions {
            self.add_line(&instruction);
            self.is_inserted.push(true);
        }
    }

    fn add_line(&mut self, statement: &str) {
        self.text += "\n\t";
        self.text += statement;
        self.copied_to = None;
    }

    fn copy(&mut self, range: Range<usize>) {
        let piece = &self.original[range.clone()];
        // The text so far may end in a comment.
        if self.copied_to != Some(range.start) && !piece.starts_with('\n') {
            self.text.push('\n');
        }
        self.text += piece;
        self.copied_to = Some(range.end);
    }
}
