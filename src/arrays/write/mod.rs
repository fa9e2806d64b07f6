//! Writes the functions with their arrays in the slab.
//!
//! ```text
//! mul.wide.u32  bytes, index, 4;                min.u32        row, index, ROWS;
//! add.s64       pointer, array, bytes;    ─►    mad.lo.s32     address, row, ROW_BYTES, column;
//! ld.local.b32  value, [pointer];               ld.shared.b32  value, [address];
//! ```

mod addresses;

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::claim::{Claim, Fate, Moved};
use super::frame::{Access, Base, Frame, Step};
use super::layout::{Layout, Slab};
use super::model::{Arrays, Holder};
use crate::code::VReg;
use crate::ptx::{self, Additions, Function, Instruction, Kind};
use crate::target::RegClass;

/// Returns each member as it is rewritten, unless it is unchanged, and what the checker is told of that.
pub(super) fn write(arrays: &Arrays<'_>, layout: &Layout, slab: &Slab<'_>) -> (Vec<Option<Function>>, Claim) {
    let mut claim = Claim { regions: layout.regions.clone(), columns: layout.columns, ..Claim::default() };
    for (object, home) in arrays.objects.iter().zip(&layout.homes) {
        let variable = arrays.frames[object.member].variables[object.variable].name.clone();
        claim.objects.extend(home.map(|home| Moved {
            member: object.member,
            variable,
            range: object.range.clone(),
            home,
        }));
    }
    for (&holder, &object) in &arrays.pointers {
        claim.pointers.extend(layout.homes[object].map(|home| (holder, home.region)));
    }

    claim.in_range.extend(arrays.sites.iter().filter(|site| site.is_in_range).map(|site| (site.member, site.line)));

    let mut functions = Vec::new();
    for (member, frame) in arrays.frames.iter().enumerate() {
        let writer = Writer::run(arrays, layout, member);
        let is_changed = writer.is_changed();
        let shadows =
            writer.shadows.iter().map(|(&pointer, shadow)| (Holder::Register(member, pointer), shadow.clone()));
        claim.shadows.extend(shadows);
        claim.fates.push(writer.units.iter().map(Unit::fate).collect());
        claim.frame_pointers.push(frame.depot.iter().flat_map(|(_, pointers)| pointers.clone()).collect());
        functions.push(is_changed.then(|| writer.finish(slab)));
    }
    (functions, claim)
}

/// Returns how many more instructions a thread runs with this layout.
pub(super) fn added_instructions(arrays: &Arrays<'_>, layout: &Layout) -> f64 {
    let mut added = 0.0;
    for (member, frame) in arrays.frames.iter().enumerate() {
        for (unit, line) in Writer::run(arrays, layout, member).units.iter().zip(&frame.lines) {
            added += line.frequency * ((usize::from(unit.is_kept) + unit.fate().added) as f64 - 1.0);
        }
    }
    added
}

/// What becomes of one instruction.
#[derive(Default)]
struct Unit {
    is_kept: bool,
    /// What sets the pointer in place of a root or a cast.
    copy: Option<String>,
    /// The instructions that follow it or take its place, and the old registers that they read.
    added: Vec<String>,
    reads: Vec<VReg>,
}

impl Unit {
    fn fate(&self) -> Fate {
        Fate { is_kept: self.is_kept, added: self.copy.iter().chain(&self.added).count() }
    }
}

struct Writer<'a> {
    arrays: &'a Arrays<'a>,
    layout: &'a Layout,
    member: usize,
    frame: &'a Frame<'a>,
    units: Vec<Unit>,
    /// The name of each new register starts with this, and nothing else in the function does.
    prefix: String,
    /// How many new registers there are of 32 and of 64 bits.
    counts: [usize; 2],
    /// For each width, the register that points at the thread's element of the slab's first row.
    columns: BTreeMap<u64, String>,
    shadows: FxHashMap<VReg, String>,
}

impl<'a> Writer<'a> {
    fn run(arrays: &'a Arrays<'a>, layout: &'a Layout, member: usize) -> Self {
        let frame = &arrays.frames[member];
        let units = frame.lines.iter().map(|_| Unit { is_kept: true, ..Unit::default() }).collect();
        let prefix = frame.function.unused_name("%array");
        let (columns, shadows) = Default::default();
        let mut writer = Self { arrays, layout, member, frame, units, prefix, counts: [0; 2], columns, shadows };
        writer.replace_roots_and_casts();
        writer.replace_accesses();
        if writer.is_changed() {
            writer.drop_what_is_dead();
        }
        writer
    }

    fn is_changed(&self) -> bool {
        self.units.iter().any(|unit| !unit.is_kept)
    }

    fn register(&mut self, bytes: u64) -> String {
        let (kind, count) = if bytes == 4 { ("", &mut self.counts[0]) } else { ("_wide", &mut self.counts[1]) };
        *count += 1;
        format!("{}{kind}{}", self.prefix, *count - 1)
    }

    fn column(&mut self, width: u64) -> String {
        if !self.columns.contains_key(&width) {
            let register = self.register(4);
            self.columns.insert(width, register);
        }
        self.columns[&width].clone()
    }

    /// Adds an instruction with a new 32-bit result to the unit of this `line`, and returns that result.
    fn define(&mut self, line: usize, opcode: &str, inputs: &str) -> String {
        let result = self.register(4);
        self.units[line].added.push(format!("{opcode} \t{result}, {inputs};"));
        result
    }

    /// Returns the low 32 bits of an old register.
    fn low_word(&mut self, line: usize, register: VReg) -> String {
        self.units[line].reads.push(register);
        let name = self.frame.code.register_name(register);
        if self.frame.code.classes[register] == Some(RegClass::B32) {
            name
        } else {
            self.define(line, "cvt.u32.u64", &name)
        }
    }

    /// Has each pointer count from the start of its region. An offset is in no address space, so a cast becomes a copy.
    fn replace_roots_and_casts(&mut self) {
        for (unit, line) in self.units.iter_mut().zip(&self.frame.lines) {
            let Instruction { guard, opcode, operands } = &line.text;
            let (result, object) = match line.step {
                Step::Root { result, variable, offset } => {
                    (result, Some(self.arrays.object_at(self.member, variable, offset)))
                }
                Step::Offset { result, .. } if opcode.starts_with("cvta") => {
                    (result, self.arrays.pointee(self.member, result))
                }
                _ => continue,
            };
            let Some(home) = object.and_then(|object| self.layout.homes[object]) else { continue };
            let value = match line.step {
                Step::Root { offset, .. } => (offset + home.shift).to_string(),
                _ => operands[1].clone(),
            };
            let bits = if self.frame.code.classes[result] == Some(RegClass::B32) { 32 } else { 64 };
            (unit.is_kept, unit.copy) = (false, Some(format!("{guard}mov.u{bits} \t{}, {value};", operands[0])));
        }
    }

    /// Replaces the access by pieces of at most `width` bytes, of which the first is at `[address+offset]`.
    fn add_pieces(&mut self, line: usize, access: &Access, address: &str, offset: i64, width: u64) {
        let original = &self.frame.lines[line];
        let guard = &original.text.guard;
        let lane_bytes = access.bytes / access.lanes.len() as u64;
        let mut rows = (offset..).step_by((width * self.layout.columns) as usize);
        let mut piece = |lanes: &[String], kind: &str| {
            let volatile = if access.is_volatile { ".volatile" } else { "" };
            let place = format!("[{address}+{}]", rows.next().unwrap_or_default());
            let (shape, value) = match lanes {
                [lane] => (String::new(), lane.clone()),
                _ => (format!(".v{}", lanes.len()), format!("{{{}}}", lanes.join(", "))),
            };
            match access.is_store {
                true => format!("{guard}st{volatile}.shared{shape}.{kind} \t{place}, {value};"),
                false => format!("{guard}ld{volatile}.shared{shape}.{kind} \t{value}, {place};"),
            }
        };

        let mut lines = Vec::new();
        if lane_bytes <= width {
            lines.extend(access.lanes.chunks((width / lane_bytes) as usize).map(|lanes| piece(lanes, &access.kind)));
        }
        for lane in access.lanes.iter().filter(|_| lane_bytes > width) {
            let parts: Vec<String> = (0..lane_bytes / width).map(|_| self.register(width)).collect();
            let (pack, vector) = (format!("{guard}mov.b{}", 8 * lane_bytes), format!("{{{}}}", parts.join(", ")));
            if access.is_store && self.frame.register(original, lane).is_some() {
                lines.push(format!("{pack} \t{vector}, {lane};"));
            } else if access.is_store {
                let literal = self.register(lane_bytes);
                lines.push(format!("{guard}mov.{} \t{literal}, {lane};", access.kind));
                lines.push(format!("{pack} \t{vector}, {literal};"));
            }
            lines.extend(parts.chunks(1).map(|part| piece(part, &format!("b{}", 8 * width))));
            if !access.is_store {
                lines.push(format!("{pack} \t{lane}, {vector};"));
            }
        }

        let unit = &mut self.units[line];
        let is_base = |input: &VReg| match access.base {
            Base::Register(base) => base == *input,
            Base::Variable(_) => self.frame.depot.iter().any(|(_, pointers)| pointers.contains(input)),
        };
        unit.is_kept = false;
        unit.added.extend(lines);
        unit.reads.extend(original.instr.uses.iter().filter(|input| !is_base(input)));
    }

    /// Drops what only served to compute pointers that nothing needs any more. ptxas would too, but a simulator would not.
    fn drop_what_is_dead(&mut self) {
        let lines = &self.frame.lines;
        let mut writers: FxHashMap<VReg, Vec<usize>> = FxHashMap::default();
        for (index, line) in lines.iter().enumerate() {
            let is_pure = line.instr.purity.is_movable
                || matches!(line.step, Step::SetsUp | Step::Root { .. } | Step::Offset { .. });
            if let (&[result], true) = (&line.instr.defs[..], is_pure && line.instr.guard.is_none()) {
                writers.entry(result).or_default().push(index);
            }
        }
        // This takes the registers with all that they are computed from, and returns the lines that do so.
        let sources = |mut pending: Vec<VReg>, follows: &dyn Fn(usize) -> bool| {
            let (mut seen, mut found) = (FxHashSet::default(), FxHashSet::default());
            while let Some(register) = pending.pop() {
                for &index in writers.get(&register).filter(|_| seen.insert(register)).into_iter().flatten() {
                    found.insert(index);
                    pending.extend(lines[index].instr.uses.iter().filter(|_| follows(index)));
                }
            }
            found
        };

        let replaced = lines.iter().zip(&self.units).filter(|(_, unit)| !unit.is_kept);
        let frame_pointers = self.frame.depot.iter().flat_map(|(_, pointers)| pointers.clone());
        let suspects =
            sources(replaced.flat_map(|(line, _)| line.instr.registers()).chain(frame_pointers).collect(), &|_| true);
        let reads_inputs = |index: usize| self.units[index].is_kept || matches!(lines[index].step, Step::Offset { .. });
        let mut needed = Vec::new();
        for (index, unit) in self.units.iter().enumerate() {
            needed.extend(lines[index].instr.uses.iter().filter(|_| reads_inputs(index) && !suspects.contains(&index)));
            needed.extend(&unit.reads);
        }
        let live = sources(needed, &reads_inputs);
        for &index in suspects.difference(&live) {
            (self.units[index].is_kept, self.units[index].copy) = (false, None);
        }
    }

    /// Returns the declarations of the new registers, and the instructions that set the columns.
    fn prologue(&mut self, slab: &Slab<'_>) -> Vec<String> {
        let mut lines = Vec::new();
        let columns = std::mem::take(&mut self.columns);
        if !columns.is_empty() {
            let mut define = |opcode: &str, inputs: &str| {
                let result = self.register(4);
                lines.push(format!("{opcode} \t{result}, {inputs};"));
                result
            };
            let mut thread = define("mov.u32", if slab.one_dimensional { "%tid.x" } else { "%tid.z" });
            for axis in ["y", "x"].into_iter().filter(|_| !slab.one_dimensional) {
                let size = define("mov.u32", &format!("%ntid.{axis}"));
                let position = define("mov.u32", &format!("%tid.{axis}"));
                thread = define("mad.lo.s32", &format!("{thread}, {size}, {position}"));
            }
            let start = define("mov.u32", slab.name);
            lines.extend(
                columns.iter().map(|(width, column)| format!("mad.lo.s32 \t{column}, {thread}, {width}, {start};")),
            );
        }

        let kinds = [("b32", ""), ("b64", "_wide")].into_iter().zip(self.counts).filter(|&(_, count)| count > 0);
        let declarations =
            kinds.map(|((class, kind), count)| format!(".reg .{class} \t{}{kind}<{count}>;", self.prefix));
        declarations.chain(lines).collect()
    }

    fn finish(mut self, slab: &Slab<'_>) -> Function {
        let (frame, function) = (self.frame, self.frame.function);
        let kept = frame.lines.iter().zip(&self.units).filter(|(_, unit)| unit.is_kept);
        let named: FxHashSet<&str> = kept
            .flat_map(|(line, _)| frame.variables_named(line))
            .map(|at| frame.variables[at].name.as_str())
            .collect();
        let mut prologue = Some(self.prologue(slab).join("\n\t"));

        let body = function.body();
        let mut units = self.units.iter();
        let mut text = String::new();
        let mut copied = body.range().start;
        for statement in ptx::statements(body) {
            let range = statement.range();
            text += &function.text[copied..range.start];
            copied = range.end;
            if matches!(statement.kind, Kind::Instruction | Kind::Label | Kind::OpenBrace) {
                text += &prologue.take().map(|prologue| prologue + "\n\t").unwrap_or_default();
            }

            let mut lines = vec![&function.text[range]];
            let variables = ptx::local_variables(statement);
            let is_unused = !variables.is_empty() && variables.iter().all(|own| !named.contains(own.name.as_str()));
            if let Some(unit) = (statement.kind == Kind::Instruction).then(|| units.next()).flatten() {
                lines.truncate(usize::from(unit.is_kept));
                lines.extend(unit.copy.iter().chain(&unit.added).map(String::as_str));
            } else if is_unused && !slab.keeps_variables {
                lines.clear();
            }
            if lines.is_empty() && text.ends_with("\n\t") && function.text[copied..].starts_with('\n') {
                text.truncate(text.len() - 2);
            }
            text += &lines.join("\n\t");
        }
        text += &function.text[copied..body.range().end];

        let mut written = function.with_body(&text);
        let first_register = frame.code.register_bound();
        written.additions = Some(Additions { is_inserted: Vec::new(), register_prefix: self.prefix, first_register });
        written
    }
}
