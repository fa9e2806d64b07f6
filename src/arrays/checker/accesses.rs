//! Proves what has taken the place of each instruction.
//!
//! Byte `b` of thread `t` lies at `start + (b ÷ width) × width × columns + t × width + b mod width` in its region. That
//! is another place for each byte and thread. An offset that may be out of range is first bounded by that of the spare rows.
//!
//! A shadow is taken to hold `column + pointer × columns` wherever it is read. That is shown wherever either is written.

use rustc_hash::FxHashMap;

use super::alignment::{Aligned, Line, Unit};
use super::pointers::Role;
use super::values::{Sum, Unknown, Values, split_sum};
use crate::arrays::claim::{Claim, Moved};
use crate::arrays::layout::{Region, Slab};
use crate::arrays::model::Holder;
use crate::code::VReg;
use crate::ptx;

pub(super) fn check(
    member: usize,
    aligned: &Aligned,
    roles: &[Role],
    claim: &Claim,
    slab: &Slab<'_>,
) -> Result<(), String> {
    let (values, set_at, shadows) = Default::default();
    let mut walk = Walk { member, aligned, claim, slab, values, set_at, shadows };
    walk.find_shadows()?;
    for line in &aligned.prologue {
        walk.run_new(line, 0)?;
        let result = line.instr.defs[0];
        walk.values.lasting.insert(result, walk.values.of(result));
    }
    // A register may be set further down in the text than it is read, so the walk is repeated until it learns nothing.
    loop {
        let known = walk.values.lasting.len();
        walk.all_units(roles, false)?;
        if walk.values.lasting.len() == known {
            return walk.all_units(roles, true);
        }
    }
}

struct Walk<'a> {
    member: usize,
    aligned: &'a Aligned,
    claim: &'a Claim,
    slab: &'a Slab<'a>,
    values: Values,
    /// For each register that is written once, the unit that does so, and the value that it then gets.
    set_at: FxHashMap<VReg, (usize, Sum)>,
    /// The pointer of each shadow, and the width of its region.
    shadows: FxHashMap<VReg, (VReg, u64)>,
}

/// One new load or store.
struct Piece<'a> {
    base: VReg,
    offset: i64,
    line: &'a Line,
}

impl Walk<'_> {
    /// A shadow is written in each unit that writes its pointer, and nowhere else. Other new registers are written once.
    fn find_shadows(&mut self) -> Result<(), String> {
        let mut writes = FxHashMap::default();
        for Unit { original, added, .. } in &self.aligned.units {
            for &pointer in &original.instr.defs {
                let holder = Holder::Register(self.member, pointer);
                let Some(name) = self.claim.shadows.get(&holder) else { continue };
                let shadow =
                    added.iter().find_map(|line| line.register(name).filter(|own| line.instr.defs.contains(own)));
                let found = shadow.filter(|&shadow| self.aligned.is_new(shadow)).zip(self.claim.pointers.get(&holder));
                let (shadow, &region) = found.ok_or_else(|| original.fault("leaves its shadow behind"))?;
                let earlier = self.shadows.insert(shadow, (pointer, self.claim.regions[region].width));
                if earlier.is_some_and(|(other, _)| other != pointer) {
                    return Err(format!("{name} is the shadow of two pointers"));
                }
                *writes.entry(shadow).or_default() += 1;
            }
        }
        let mut counts =
            self.aligned.new_definitions.iter_enumerated().filter(|&(register, _)| self.aligned.is_new(register));
        match counts.all(|(register, &count)| count <= writes.get(&register).copied().unwrap_or(1)) {
            true => Ok(()),
            false => Err("a new register is written too often".into()),
        }
    }

    /// Returns `slab + width × thread`.
    fn column(&self, width: u64) -> Option<Sum> {
        let named = |name: &str| Sum::of(Unknown::Named(name.to_owned()));
        let mut thread = named("%tid.x");
        if !self.slab.one_dimensional {
            let line = named("%tid.y").plus_product(&named("%tid.z"), &named("%ntid.y"))?;
            thread = thread.plus_product(&line, &named("%ntid.x"))?;
        }
        named(self.slab.name).plus(width as i64, &thread)
    }

    /// Returns what a shadow has to hold now.
    fn due_to(&self, shadow: VReg) -> Option<Sum> {
        let &(pointer, width) = self.shadows.get(&shadow)?;
        self.column(width)?.plus(self.claim.columns as i64, &self.values.of(pointer))
    }

    fn all_units(&mut self, roles: &[Role], checks_addresses: bool) -> Result<(), String> {
        self.values.pass_label();
        for (position, (unit, role)) in (1..).zip(self.aligned.units.iter().zip(roles)) {
            if unit.follows_label {
                self.values.pass_label();
            }
            for &input in unit.added.iter().flat_map(|line| &line.instr.uses) {
                if let Some(value) = self.due_to(input) {
                    self.values.set(input, value);
                }
            }
            match *role {
                Role::Access { region, base, offset } => {
                    self.access(unit, position, region, (base, offset), checks_addresses)?
                }
                Role::Unchanged { is_pure: false } if !unit.is_kept => return Err(unit.original.fault("is missing")),
                _ => self.computation(unit, position, role)?,
            }
            for line in unit.added.iter().filter(|_| checks_addresses) {
                let is_wrong = |&shadow: &VReg| {
                    self.shadows.contains_key(&shadow) && self.due_to(shadow) != Some(self.values.of(shadow))
                };
                if line.instr.defs.iter().any(is_wrong) {
                    return Err(line.fault("does not keep the shadow in step with its pointer"));
                }
            }
        }
        Ok(())
    }

    /// Checks an instruction that is no access to a moved object.
    fn computation(&mut self, unit: &Unit, position: usize, role: &Role) -> Result<(), String> {
        let Unit { original, is_kept, added, .. } = unit;
        let mut added = &added[..];
        let is_read = original.instr.defs.iter().any(|result| self.aligned.read.contains(result.index()));
        self.values.run_original(original);
        let copied = match *role {
            Role::Root(offset) => {
                self.values.set(original.instr.defs[0], Sum::number(offset));
                Some(offset.to_string())
            }
            Role::Cast => Some(original.text.operands[1].clone()),
            _ => None,
        };
        let mut is_done = *is_kept && copied.is_none();
        if let (Some(copied), [first, rest @ ..], false) = (copied, added, is_kept)
            && matches!(first.text.opcode.as_str(), "mov.u32" | "mov.u64")
            && first.text.guard == original.text.guard
            && first.text.operands == [original.text.operands[0].clone(), copied]
        {
            (added, is_done) = (rest, true);
        }
        if is_read && !is_done {
            return Err(original.fault("has a result that is still read, and that is not set as it should be"));
        }

        for &result in original.instr.defs.iter().filter(|&&result| self.aligned.definitions[result] == 1) {
            let value = self.values.of(result);
            if value.as_number().is_some() {
                self.values.lasting.insert(result, value.clone());
            }
            self.set_at.insert(result, (position, value));
        }
        added.iter().try_for_each(|line| self.run_new(line, position))
    }

    /// Such an instruction may only compute an integer in a new register.
    fn run_new(&mut self, line: &Line, position: usize) -> Result<(), String> {
        match (self.values.run_new(line), &line.instr.defs[..]) {
            (true, &[result]) if self.aligned.is_new(result) => {
                if !self.shadows.contains_key(&result) {
                    self.set_at.insert(result, (position, self.values.of(result)));
                }
                Ok(())
            }
            _ => Err(line.fault("does more than compute an address")),
        }
    }

    fn access(
        &mut self,
        unit: &Unit,
        position: usize,
        region: usize,
        (pointer, offset): (Option<VReg>, i64),
        checks_address: bool,
    ) -> Result<(), String> {
        let (original, region) = (&unit.original, self.claim.regions[region]);
        let is_transfer = |line: &Line| line.text.opcode.contains(".shared") || line.text.opcode.starts_with("mov");
        let first_transfer = unit.added.iter().position(is_transfer).unwrap_or(unit.added.len());
        let (computations, transfers) = unit.added.split_at(first_transfer);
        computations.iter().try_for_each(|line| self.run_new(line, position))?;

        let pieces = self.pieces(original, transfers, region.width).filter(|_| !unit.is_kept);
        let pieces = pieces.ok_or_else(|| original.fault("is not replaced by accesses to the same values"))?;
        let bytes = ptx::element_bytes(original.text.opcode.split('.'));
        for (piece, row) in pieces.iter().zip(0..).filter(|_| checks_address) {
            // An address that was computed with its pointer belongs to the value that the pointer got there.
            let (address, start) = match (self.set_at.get(&piece.base), pointer.and_then(|at| self.set_at.get(&at))) {
                (Some((unit, address)), Some((pointers_unit, start))) if unit == pointers_unit => {
                    (address.clone(), start.clone())
                }
                _ => (self.values.of(piece.base), pointer.map(|pointer| self.values.of(pointer)).unwrap_or_default()),
            };
            let first = piece.offset - row * (region.width * self.claim.columns) as i64;
            let offset = start.plus(1, &Sum::number(offset));
            let is_in_range = self.claim.in_range.contains(&(self.member, position - 1));
            if offset.and_then(|offset| self.reaches(&address, first, &offset, bytes, region, is_in_range))
                != Some(true)
            {
                return Err(piece.line.fault("does not reach the thread's own copy of the same bytes"));
            }
        }
        self.values.run_original(original);
        Ok(())
    }

    /// Returns whether `address + more` is the place of the thread's byte at `offset`, for an access of so many `bytes`.
    fn reaches(
        &self,
        address: &Sum,
        more: i64,
        offset: &Sum,
        bytes: u64,
        region: Region,
        is_in_range: bool,
    ) -> Option<bool> {
        let (width, columns, spare) = (region.width as i64, self.claim.columns as i64, region.spare as i64);
        let keeps_alignment = |object: &Moved| object.home.shift % bytes as i64 == 0;
        let mut own =
            self.claim.objects.iter().filter(|object| self.claim.regions[object.home.region].start == region.start);
        let has_spare_rows = region.spare.is_multiple_of(bytes) && region.spare + bytes <= region.end;
        if !(is_in_range || has_spare_rows) || !own.all(keeps_alignment) {
            return Some(false);
        }

        let column = self.column(region.width)?.plus(1, &Sum::number(region.start as i64 - more))?;
        let found = address.plus(-1, &column)?;

        if let Some((offset, found)) = offset.as_number().zip(found.as_number())
            && (0..spare).contains(&offset)
        {
            return Some(found == offset / width * width * columns + offset % width);
        }
        let bounded = if is_in_range { offset.clone() } else { Sum::of(Unknown::Least(offset.clone(), spare)) };
        let mut expected = Sum::default().plus(columns, &bounded)?;
        if bytes < region.width {
            expected = expected.plus(1 - columns, &Sum::of(Unknown::Masked(bounded, width - 1)))?;
        } else if let Some((Unknown::Least(row, _), _)) = found.terms.first_key_value()
            && found != expected
            && Sum::default().plus(width, row).as_ref() == Some(offset)
        {
            expected = Sum::default().plus(width * columns, &Sum::of(Unknown::Least(row.clone(), spare / width)))?;
        }
        Some(found == expected)
    }

    /// Returns the accesses among `lines`, if together they move the values of the `original` in order, a row at a time.
    fn pieces<'l>(&self, original: &Line, lines: &'l [Line], width: u64) -> Option<Vec<Piece<'l>>> {
        let mut parts: Vec<&str> = original.text.opcode.split('.').filter(|&part| part != "local").collect();
        let kind = parts.pop()?;
        parts.retain(|part| !matches!(*part, "v2" | "v4" | "v8"));
        let is_store = match parts[..] {
            [mnemonic] | [mnemonic, "volatile"] => mnemonic == "st",
            _ => return None,
        };
        let values = lanes(&original.text.operands[usize::from(is_store)]);
        let lane_bytes = ptx::element_bytes([kind].into_iter());
        let is_whole = values.len() as u64 * lane_bytes == ptx::element_bytes(original.text.opcode.split('.'));
        if !is_whole || lines.iter().any(|line| line.text.guard != original.text.guard) {
            return None;
        }

        let mut rest = lines.iter();
        let mut pieces = Vec::new();
        // This takes the next line as an access to so many lanes, and returns those.
        let mut piece = |line: &'l Line, count: usize, kind: &str| {
            let shape = if count == 1 { String::new() } else { format!(".v{count}") };
            let (name, offset) = split_sum(line.text.operands.get(usize::from(!is_store))?.trim_matches(['[', ']']))?;
            pieces.push(Piece { base: line.register(name)?, offset, line });
            let is_same = line.text.opcode == format!("{}.shared{shape}.{kind}", parts.join("."));
            is_same.then(|| lanes(&line.text.operands[usize::from(is_store)]))
        };
        for group in values.chunks((width / lane_bytes).max(1) as usize) {
            if lane_bytes <= width {
                (piece(rest.next()?, group.len(), kind)? == group).then_some(())?;
                continue;
            }

            let mut value = group[0];
            if is_store && original.register(value).is_none() {
                let literal =
                    rest.next().filter(|line| self.writes_new(line) && line.text.opcode == format!("mov.{kind}"))?;
                value = (literal.text.operands[1] == value).then_some(&literal.text.operands[0])?;
            }
            let unpack = if is_store { Some(rest.next().filter(|line| self.writes_new(line))?) } else { None };
            let mut words = Vec::new();
            for _ in 0..lane_bytes / width {
                words.extend(piece(rest.next().filter(|line| self.writes_new(line))?, 1, &format!("b{}", 8 * width))?);
            }
            let pack = unpack.or_else(|| rest.next())?;
            let [whole, vector] = [is_store, !is_store].map(|is_second| pack.text.operands.get(usize::from(is_second)));
            (pack.text.opcode == format!("mov.b{}", 8 * lane_bytes) && whole? == value && lanes(vector?) == words)
                .then_some(())?;
        }
        rest.next().is_none().then_some(pieces)
    }

    fn writes_new(&self, line: &Line) -> bool {
        line.text.operands.len() == 2 && line.instr.defs.iter().all(|&result| self.aligned.is_new(result))
    }
}

fn lanes(operand: &str) -> Vec<&str> {
    operand.trim_matches(['{', '}']).split(',').collect()
}
