//! Sub-registers and overlapping physical registers, reduced to plain virtual registers.
//!
//! Each 32-bit word becomes a register of its own, a *part*, or two if its halves are ever named apart. A physical
//! file is treated as one very wide register. All other analysis then runs unchanged on the split function.

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};

use super::Cfg;
use crate::Error;
use crate::mir::{BlockId, Function, Instr, Operand, OperandKind, VReg};
use crate::target::amdgpu::{self, Lanes};
use crate::target::{RegClass, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Whole {
    Virtual(VReg),
    File(RegClass),
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub whole: Whole,
    word: u32,
    /// All the parts of `whole`.
    siblings: Range<usize>,
    /// The other half of the same word. The word is in use while either is live.
    pub partner: Option<VReg>,
}

impl Part {
    pub fn name(&self) -> String {
        let words = self.siblings.len() / (1 + usize::from(self.partner.is_some()));
        match self.whole {
            Whole::Virtual(register) if words == 1 => register.to_string(),
            Whole::Virtual(register) => format!("{register}.sub{}", self.word),
            Whole::File(class) => amdgpu::register_name(class, self.word),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Split {
    /// The same instructions with the same text, whose operands are parts.
    pub function: Function,
    pub parts: IndexVec<VReg, Part>,
    /// Only the first parts are in these sets: those that can be read without having been written.
    written_on_exit: IndexVec<BlockId, FixedBitSet>,
}

#[derive(Clone, Default)]
struct Shape {
    halves: u32,
    has_halves: bool,
    written_piecemeal: bool,
    first_part: u32,
}

impl Shape {
    fn parts(&self, lanes: Lanes) -> Range<u32> {
        let step = if self.has_halves { 1 } else { 2 };
        self.first_part + lanes.start / step..self.first_part + lanes.end.div_ceil(step)
    }
}

impl Split {
    pub fn new(original: &Function, cfg: &Cfg, target: Target) -> Result<Self, Error> {
        let allocated = allocated_files(original);
        let physical = |text: &str| {
            let (class, lanes) = amdgpu::physical_lanes(text).filter(|(class, _)| allocated.contains(class))?;
            Some((Whole::File(class), lanes))
        };
        let named = |operand: Operand<'_>| match operand.kind() {
            OperandKind::Virtual(register) => {
                Some((Whole::Virtual(register), amdgpu::lanes(operand.text(), original.class_name(register)?)?))
            }
            OperandKind::Physical => physical(operand.text()),
            _ => None,
        };

        let mut shapes = BTreeMap::<Whole, Shape>::new();
        for operand in original.instrs().flat_map(|(_, instr)| instr.operands()) {
            let Some((whole, lanes)) = named(operand) else {
                let (name, text) = (original.name(), operand.text());
                operand.register().map_or(Ok(()), |_| Err(Error::input(format!("`{name}` has no lanes `{text}`"))))?;
                continue;
            };
            let shape = shapes.entry(whole).or_default();
            let declared = operand.register().and_then(|register| amdgpu::lanes("", original.class_name(register)?));
            shape.halves = shape.halves.max(declared.unwrap_or(lanes.clone()).end.next_multiple_of(2));
            shape.has_halves |= lanes.len() == 1;
            shape.written_piecemeal |= operand.register().is_none() || (operand.is_def() && operand.is_subregister());
        }
        let mut function = original.clone();
        let (parts, piecemeal) = number_parts(&mut shapes, &mut function, target);

        for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs) {
            let written: Vec<_> =
                instr.operands().filter(|o| o.is_def() && !o.is_implicit()).filter_map(named).collect();
            *instr = instr.with_parts(|operand| {
                // A bundle's header repeats the operands of what it holds.
                let (whole, lanes) = named(operand).filter(|_| instr.opcode() != "BUNDLE")?;
                // An implicit definition of the tuple around a written register writes nothing more.
                let surrounds = |(other, inner): &(Whole, Lanes)| *other == whole && lanes.contains(&inner.start);
                let is_formal = operand.is_def() && operand.is_implicit() && written.iter().any(surrounds);
                (!is_formal).then(|| shapes[&whole].parts(lanes))
            });
        }

        let mut on_entry = FixedBitSet::with_capacity(piecemeal);
        for (whole, lanes) in original.block(BlockId::new(0)).live_ins().filter_map(physical) {
            let Some(shape) = shapes.get(&whole) else { continue };
            on_entry.extend(shape.parts(lanes.start..lanes.end.min(shape.halves)).map(|part| part as usize));
        }
        let written_on_exit = index_vec![FixedBitSet::with_capacity(piecemeal); function.blocks.len()];
        let mut split = Self { function, parts, written_on_exit };
        split.drop_unwritten_reads(cfg, &on_entry);
        Ok(split)
    }

    /// Whether any path to the end of `block` has written `part`.
    pub fn may_hold_value(&self, block: BlockId, part: VReg) -> bool {
        let written = &self.written_on_exit[block];
        part.index() >= written.len() || written.contains(part.index())
    }

    /// An instruction may name a whole tuple of which only some lanes were ever written. The others are not live.
    fn drop_unwritten_reads(&mut self, cfg: &Cfg, on_entry: &FixedBitSet) {
        let written_before = |on_exit: &IndexVec<BlockId, FixedBitSet>, block: BlockId| {
            let mut written = on_entry.clone();
            if block.index() > 0 {
                written.clear();
            }
            cfg.predecessors[block].iter().for_each(|&from| written.union_with(&on_exit[from]));
            written
        };
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &cfg.order {
                let mut written = written_before(&self.written_on_exit, block);
                self.function.block(block).instrs().iter().for_each(|instr| write(instr, &self.parts, &mut written));
                changed |= written != self.written_on_exit[block];
                self.written_on_exit[block] = written;
            }
        }
        for (block, contents) in self.function.blocks.iter_mut_enumerated() {
            let mut written = written_before(&self.written_on_exit, block);
            for instr in &mut contents.instrs {
                instr.mark_undef(|part| part.index() < written.len() && !written.contains(part.index()));
                write(instr, &self.parts, &mut written);
            }
        }
    }
}

fn write(instr: &Instr, parts: &IndexVec<VReg, Part>, written: &mut FixedBitSet) {
    let tracked = written.len();
    // `undef %7.sub0 = ...` leaves the other lanes without a value.
    for operand in instr.operands().filter(|operand| operand.is_def() && operand.is_undef()) {
        let part = operand.register().filter(|part| part.index() < tracked).map(|part| &parts[part]);
        if let Some(part) = part.filter(|part| matches!(part.whole, Whole::Virtual(_))) {
            written.remove_range(part.siblings.clone());
        }
    }
    written.extend(instr.defs().map(VReg::index).filter(|&part| part < tracked));
}

/// Before its turn in allocation, a file's physical registers only carry arguments, and LLVM does not count them.
fn allocated_files(function: &Function) -> Vec<RegClass> {
    let operands = || function.instrs().flat_map(|(_, instr)| instr.operands());
    if operands().all(|operand| operand.register().is_none()) {
        return RegClass::FILES.into();
    }
    let renamable = operands().filter(|operand| operand.is_renamable());
    let files: Vec<_> = renamable.filter_map(|operand| Some(amdgpu::physical_lanes(operand.text())?.0)).collect();
    RegClass::FILES.into_iter().filter(|class| files.contains(class)).collect()
}

/// Makes the parts the function's registers. Returns them, and how many of them, the first, are written piecemeal.
fn number_parts(
    shapes: &mut BTreeMap<Whole, Shape>,
    function: &mut Function,
    target: Target,
) -> (IndexVec<VReg, Part>, usize) {
    let mut order: Vec<(&Whole, &mut Shape)> = shapes.iter_mut().collect();
    order.sort_by_key(|(_, shape)| !shape.written_piecemeal);
    let (mut parts, mut classes, mut piecemeal) = (IndexVec::<VReg, Part>::new(), Vec::new(), 0);
    for (&whole, shape) in order {
        shape.first_part = parts.len() as u32;
        let siblings = parts.len()..shape.parts(0..shape.halves).end as usize;
        for offset in 0..siblings.len() {
            let partner = shape.has_halves.then(|| VReg::new(siblings.start + (offset ^ 1)));
            let word = (offset >> usize::from(shape.has_halves)) as u32;
            parts.push(Part { whole, word, siblings: siblings.clone(), partner });
            classes.push(match whole {
                Whole::Virtual(register) => function.class_name(register).and_then(|name| target.class_named(name)),
                Whole::File(class) => Some(class),
            });
        }
        piecemeal = if shape.written_piecemeal { parts.len() } else { piecemeal };
    }
    function.class_names = RegClass::FILES.map(|class| class.name().into()).into();
    let index = |class| RegClass::FILES.iter().position(|&file| Some(file) == class).map(|index| index as u16);
    function.classes = classes.into_iter().map(index).collect();
    (parts, piecemeal)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::analysis::Analysis;
    use crate::mir::Module;

    /// Just after allocation, llc lists what is live into each block, with lane masks, from its own intervals.
    #[test]
    fn physical_registers_are_live_where_llc_lists_them() {
        let mut compared = 0;
        for (gpu, case) in [("gfx908", "cf_if_else_loop"), ("gfx1100", "cf_if_else_loop"), ("gfx90a", "cf_single_if")] {
            let arguments = [
                &format!("-mcpu={gpu}"),
                "-stop-after=virtregrewriter,2",
                "-o",
                "-",
                &format!("tests/cases/amdgpu/{case}.ll"),
            ];
            let mir = std::process::Command::new("llc-22").args(arguments).output().unwrap().stdout;
            let module = Module::parse(str::from_utf8(&mir).unwrap()).unwrap();
            let (function, analysis) = Analysis::by_parts(&module.functions()[0], Target::Amdgpu).unwrap();
            for (id, block) in function.blocks().skip(1) {
                let mut listed = BTreeSet::new();
                for entry in block.live_ins() {
                    let Some((class, lanes)) = amdgpu::physical_lanes(entry) else { continue };
                    let mask =
                        entry.split_once(":0x").map_or(u64::MAX, |(_, mask)| u64::from_str_radix(mask, 16).unwrap());
                    let live = lanes.clone().filter(|lane| mask >> (lane - lanes.start) & 1 == 1);
                    listed.extend(live.map(|lane| amdgpu::register_name(class, lane / 2)));
                }
                compared += listed.len();
                assert_eq!(
                    analysis.live_in(id).iter().map(|&part| analysis.name(part)).collect::<BTreeSet<_>>(),
                    listed,
                    "{gpu} {id:?}"
                );
            }
        }
        assert!(compared > 20);
    }
}
