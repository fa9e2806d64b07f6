//! Turns each offset into an address in the thread's column, with as few instructions as it takes.
//!
//! | The access | Its address |
//! |---|---|
//! | Has a constant offset | Is the column, plus a number. |
//! | Is sure to be in range | Is the pointer's *shadow*, plus a number. A shadow is set wherever its pointer is. |
//! | May be out of range | Is computed from the bounded offset. That is done where the pointer is set, if it is set once and always used alike. |

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Writer;
use crate::arrays::frame::{Access, Base, Step, number};
use crate::arrays::layout::{Home, Region};
use crate::arrays::model::{Holder, Site};
use crate::code::VReg;
use crate::target::RegClass;

impl Writer<'_> {
    pub fn replace_accesses(&mut self) {
        let (arrays, layout) = (self.arrays, self.layout);
        let own = arrays.sites.iter().filter(|site| site.member == self.member);
        let sites: Vec<(&Site, Home)> = own.filter_map(|site| Some((site, layout.homes[site.object]?))).collect();
        let mut writers: FxHashMap<VReg, Vec<usize>> = FxHashMap::default();
        for (index, line) in self.frame.lines.iter().enumerate() {
            line.instr.defs.iter().for_each(|&result| writers.entry(result).or_default().push(index));
        }

        // These are the offsets that each pointer is used with, whether for less than an element, and whether in range.
        let mut forms: FxHashMap<VReg, FxHashSet<(i64, bool, bool)>> = FxHashMap::default();
        let mut shadowed = Vec::new();
        for &(site, home) in sites.iter().filter(|(site, _)| site.offset.is_none()) {
            let access = arrays.access(site);
            let Base::Register(pointer) = access.base else { continue };
            let is_narrow = access.bytes < layout.regions[home.region].width;
            forms.entry(pointer).or_default().insert((access.offset, is_narrow, site.is_in_range));
            shadowed.extend((site.is_in_range && !is_narrow).then_some(pointer));
        }
        self.add_shadows(shadowed, &writers);

        let mut addresses: FxHashMap<VReg, String> = FxHashMap::default();
        for (site, home) in sites {
            let (access, region) = (arrays.access(site), layout.regions[home.region]);
            let columns = layout.columns as i64;
            let (address, offset) = match (access.base, site.offset) {
                (Base::Register(pointer), None) if site.is_in_range && access.bytes >= region.width => {
                    (self.shadows[&pointer].clone(), access.offset * columns)
                }
                (Base::Register(pointer), None) if forms[&pointer].len() == 1 && writers[&pointer].len() == 1 => {
                    let address = || self.address(writers[&pointer][0], pointer, site, region);
                    (addresses.entry(pointer).or_insert_with(address).clone(), 0)
                }
                (Base::Register(pointer), _) if site.offset.is_none() || !site.is_in_range => {
                    (self.address(site.line, pointer, site, region), 0)
                }
                (_, offset) => {
                    let offset = offset.unwrap_or(0) + home.shift;
                    let within = offset % region.width as i64;
                    (self.column(region.width), (offset - within) * columns + within)
                }
            };
            self.add_pieces(site.line, access, &address, region.start as i64 + offset, region.width);
        }
    }

    /// Returns the offset in its region of a pointer that always has the same.
    fn constant(&self, pointer: VReg) -> Option<i64> {
        let home = self.layout.homes[self.arrays.pointee(self.member, pointer)?]?;
        Some(self.arrays.constants.get(&Holder::Register(self.member, pointer))? + home.shift)
    }

    /// Gives each of the `pending` pointers a register that always holds `column + pointer × columns`.
    fn add_shadows(&mut self, mut pending: Vec<VReg>, writers: &FxHashMap<VReg, Vec<usize>>) {
        let frame = self.frame;
        let is_wide = |register: VReg| frame.code.classes[register] == Some(RegClass::B64);
        let source = |line: usize| match frame.lines[line].step {
            Step::Offset { result, from, bytes } if is_wide(result) && is_wide(from) => {
                frame.lines[line].instr.guard.is_none().then_some((from, bytes))
            }
            _ => None,
        };
        let mut lines = BTreeMap::new();
        while let Some(pointer) = pending.pop() {
            if !self.shadows.contains_key(&pointer) {
                let shadow = self.register(4);
                self.shadows.insert(pointer, shadow);
                lines.extend(writers[&pointer].iter().map(|&line| (line, pointer)));
                let sources = writers[&pointer].iter().filter_map(|&line| source(line));
                pending.extend(sources.map(|(from, _)| from).filter(|&from| self.constant(from).is_none()));
            }
        }

        let columns = self.layout.columns as i64;
        for (line, pointer) in lines {
            let home = self.arrays.pointee(self.member, pointer).and_then(|object| self.layout.homes[object]);
            let column = self.column(home.map_or(0, |home| self.layout.regions[home.region].width));
            let (opcode, inputs) = match (source(line), self.index_of(line, pointer)) {
                (Some((from, bytes)), _) => match self.constant(from) {
                    Some(start) => plus(&column, (start + bytes) * columns),
                    None => plus(&self.shadows[&from], bytes * columns),
                },
                (None, Some((index, stride, start))) => {
                    let (opcode, inputs) = plus(&column, start * columns);
                    let first = if start == 0 { column } else { self.define(line, opcode, &inputs) };
                    ("mad.lo.s32", format!("{}, {}, {first}", self.low_word(line, index), stride * columns))
                }
                (None, None) => ("mad.lo.s32", format!("{}, {columns}, {column}", self.low_word(line, pointer))),
            };
            self.units[line].added.push(format!("{opcode} \t{}, {inputs};", self.shadows[&pointer]));
        }
    }

    /// Adds to this `line` what turns the pointer into the address of the `site`, less the region's start.
    fn address(&mut self, line: usize, pointer: VReg, site: &Site, region: Region) -> String {
        let access: &Access = self.arrays.access(site);
        let (columns, width, column) = (self.layout.columns, region.width, self.column(region.width));
        if let Some((index, stride, start)) = self.index_of(line, pointer)
            && let start = start + access.offset
            && access.bytes >= width
            && (stride | start) % width as i64 == 0
        {
            let mut row = self.low_word(line, index);
            if (stride, start) != (width as i64, 0) {
                row = self.define(
                    line,
                    "mad.lo.s32",
                    &format!("{row}, {}, {}", stride / width as i64, start / width as i64),
                );
            }
            let row = self.define(line, "min.u32", &format!("{row}, {}", region.spare / width));
            return self.define(line, "mad.lo.s32", &format!("{row}, {}, {column}", width * columns));
        }

        let mut offset = self.low_word(line, pointer);
        if access.offset != 0 {
            offset = self.define(line, "add.s32", &format!("{offset}, {}", access.offset));
        }
        if !site.is_in_range {
            offset = self.define(line, "min.u32", &format!("{offset}, {}", region.spare));
        }
        let address = self.define(line, "mad.lo.s32", &format!("{offset}, {columns}, {column}"));
        if access.bytes >= width {
            return address;
        }
        // The bytes of one element lie side by side, and not a column apart.
        let within = self.define(line, "and.b32", &format!("{offset}, {}", width - 1));
        self.define(line, "mad.lo.s32", &format!("{within}, -{}, {address}", columns - 1))
    }

    /// If this `line` sets `pointer` to `start + index × stride`, and the index is still at hand, returns those three.
    fn index_of(&self, line: usize, pointer: VReg) -> Option<(VReg, i64, i64)> {
        let (frame, sum) = (self.frame, &self.frame.lines[line]);
        let Step::Sum { result, ref terms, .. } = sum.step else { return None };
        let (&[one, other], "add.s64" | "add.u64") = (&terms[..], sum.text.opcode.as_str()) else { return None };
        let (base, scaled) = if self.arrays.pointee(self.member, one).is_some() { (one, other) } else { (other, one) };
        let start = self.constant(base).filter(|_| result == pointer && sum.instr.guard.is_none())?;

        let earlier = frame.lines[..line].iter().rev().take_while(|earlier| earlier.block == sum.block);
        let product = earlier.clone().find(|earlier| earlier.instr.defs.contains(&scaled))?;
        let ([_, index, factor], None) = (&product.text.operands[..], product.instr.guard) else { return None };
        let stride = match product.text.opcode.as_str() {
            "mul.wide.u32" | "mul.wide.s32" | "mul.lo.s64" | "mul.lo.u64" => {
                number(factor).filter(|&factor| factor > 0)?
            }
            "shl.b64" => 1 << number(factor).filter(|bits| (0..16).contains(bits))?,
            _ => return None,
        };
        let index = frame.register(product, index).filter(|&index| !frame.code.confined.contains(index.index()))?;
        let mut since = earlier.take_while(|earlier| earlier.instr.id != product.instr.id);
        (index != scaled && !since.any(|line| line.instr.defs.contains(&index))).then_some((index, stride, start))
    }
}

/// Returns the opcode and the inputs that add `bytes` to a 32-bit register.
fn plus(register: &str, bytes: i64) -> (&'static str, String) {
    if bytes == 0 { ("mov.b32", register.to_owned()) } else { ("add.s32", format!("{register}, {bytes}")) }
}
