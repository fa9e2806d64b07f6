//! This stage makes each change to the source that a verdict names in the kernel's PTX or IR, and has it built.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::embedded::source_of;
use super::trials::MOST_TRIALS;
use crate::front::{Intake, Purpose, Session};
use crate::inspect::{Action, AmdRoom, Analyzed, Cure, FunctionFigures, Point, Problem, Recount, Room, Tried};
use crate::ptx::{self, Slice};
use crate::request::Request;
use crate::target::nvptx::gpu::Gpu;
use crate::target::{Target, amdgpu};
use crate::toolchain::{Linkage, Ptxas, Resources};

/// So many splits of `setmaxnreg` are built at most.
const MOST_SPLITS: usize = 6;

pub(super) fn try_all(analyzed: &mut Analyzed, chosen: &[usize], request: &Request) {
    let has_something_to_try = |&index: &usize| {
        let kernel = &analyzed.functions[index];
        let can_be_tried = |point: &Point| {
            point.cures.iter().any(|cure| cure.action.can_be_tried()) || !ways_out(kernel, point).is_empty()
        };
        // The source is the kernel before it was rewritten, so a trial would say nothing of a kernel that has been.
        kernel.source.is_some() && !kernel.is_rewritten() && kernel.verdict().iter().any(can_be_tried)
    };
    let kernels: Vec<usize> = chosen.iter().copied().filter(has_something_to_try).take(MOST_TRIALS).collect();
    let try_kernel = |&index: &usize| {
        let kernel = &analyzed.functions[index];
        let bench = Bench::new(kernel, request)?;
        Some(kernel.verdict().iter().map(|point| bench.try_point(point, analyzed)).collect::<Vec<_>>())
    };
    let results: Vec<_> = kernels.par_iter().map(try_kernel).collect();

    for (index, by_point) in kernels.into_iter().zip(results) {
        let Some((kernel, by_point)) = analyzed.functions[index].kernel.as_mut().zip(by_point) else { continue };
        for (point, tried) in kernel.verdict.iter_mut().zip(by_point) {
            let Some(tried) = tried else { continue };
            point.cures.retain(|cure| !cure.action.can_be_tried());
            point.cures.splice(..0, tried);
            // What was tried comes first, with the fewest spills and then with the most blocks.
            let price = |cure: &Cure| Some((cure.tried?.spill_bytes(), Reverse(cure.blocks)));
            point.cures.sort_by_key(|cure| (cure.tried.is_none(), price(cure)));
        }
        // Loose bounds have done no harm if ptxas takes no more registers without them.
        kernel
            .verdict
            .retain(|point| !(matches!(point.problem, Problem::LooseBounds { .. }) && point.cures.is_empty()));
        if kernel.verdict.is_empty() {
            kernel.verdict.push(Point::NOTHING);
        }
    }
}

fn ways_out(kernel: &FunctionFigures, point: &Point) -> Vec<Action> {
    if !point.problem.is_spills() || !kernel.faults().is_empty() {
        return Vec::new();
    }
    Room::of(kernel).map(Room::ways_out).or_else(|| AmdRoom::of(kernel).map(AmdRoom::ways_out)).unwrap_or_default()
}

/// One function, and what builds it as the user's build does.
struct Bench<'a> {
    function: &'a FunctionFigures,
    request: &'a Request,
    builder: Builder,
}

enum Builder {
    Ptxas(Box<Assembler>),
    Llc(Box<Session>),
}

/// A module as PTX, and its ptxas.
struct Assembler {
    module: ptx::Module,
    ptxas: Ptxas,
    gpu: Gpu,
}

impl<'a> Bench<'a> {
    /// Returns `None` if nothing can be tried. The cures then stand as they were worked out.
    fn new(function: &'a FunctionFigures, request: &'a Request) -> Option<Self> {
        let (input, own_request) = source_of(function, request).ok()?;
        let session = Intake::new(&input, own_request, Purpose::Analyze).ok()?.session;
        let builder = match session.target {
            Target::Amdgpu => Builder::Llc(Box::new(session)),
            Target::Nvptx => {
                let (ptxas, gpu) = session.find_ptxas().ok()?.zip(session.gpu())?;
                let module = ptx::Module::parse(&input.name, session.assembly().ok()??.as_bytes()).ok()?;
                Builder::Ptxas(Box::new(Assembler { module, ptxas, gpu }))
            }
        };
        Some(Self { function, request, builder })
    }

    /// Returns the cures that take the place of those which can be tried, or `None` to keep those.
    fn try_point(&self, point: &Point, analyzed: &Analyzed) -> Option<Vec<Cure>> {
        let ways_out = ways_out(self.function, point);
        if !ways_out.is_empty() {
            let before = match &self.builder {
                // Another release of ptxas may not spill in the first place, and then its trials prove nothing.
                Builder::Ptxas(assembler) => assembler.build(&self.function.name, None)?.spill_bytes(),
                Builder::Llc(_) if self.function.only_callees_spill() => self.function.stack_bytes()?,
                Builder::Llc(_) => self.function.spill_bytes()?,
            };
            if before == 0 {
                return None;
            }
            let helps = |cure: &Cure| cure.tried.is_some_and(|tried| 2 * self.spills_left(tried) <= before);
            return match (self.search(ways_out), &self.builder) {
                // An older llc may not read the changed IR, which says nothing against the cure.
                (None, Builder::Llc(_)) => None,
                (found, _) => Some(Vec::from_iter(found.filter(helps))),
            };
        }

        let mut cures = Vec::new();
        for Cure { action, blocks, .. } in point.cures.iter().filter(|cure| cure.action.can_be_tried()) {
            let tried = match action {
                Action::CalleeCap { callee, cap } => self.try_callee(action, callee, *cap, analyzed),
                // The linker gives the kernel its callee's registers, so the kernel alone would show too few.
                _ if self.function.ptxas().is_some_and(|ptxas| ptxas.awaits_callees) => None,
                _ => self.try_action(action),
            };
            let cure = tried.unwrap_or_else(|| Cure { blocks: *blocks, ..action.clone().into() });
            let is_in_vain = cure.tried.is_some_and(|tried| match point.problem {
                Problem::Step { .. } => tried.spill_bytes() > 0,
                Problem::LooseBounds { cap, .. } => tried.registers() <= cap,
                _ => false,
            });
            if !is_in_vain {
                cures.push(cure);
            }
        }
        Some(cures)
    }

    /// Returns the bytes by which a cure for spills is judged. Those of an AMD kernel's callees show only as scratch.
    fn spills_left(&self, tried: Tried) -> u32 {
        match tried {
            Tried::Llc { scratch, .. } if self.function.only_callees_spill() => scratch,
            _ => tried.spill_bytes(),
        }
    }

    /// Returns the cheapest way out that ends the spills, or else the one that leaves the fewest.
    fn search(&self, mut ways_out: Vec<Action>) -> Option<Cure> {
        let spills = |cure: &Cure| cure.tried.map_or(u32::MAX, |tried| self.spills_left(tried));
        if matches!(ways_out[0], Action::Split(_)) {
            // What one role gains another loses, so the spills fall and then rise again.
            ways_out.truncate(MOST_SPLITS);
            let cures: Vec<Cure> = ways_out.par_iter().filter_map(|action| self.try_action(action)).collect();
            return cures.into_iter().min_by_key(spills);
        }
        let mut best = self.try_action(&ways_out.pop()?)?;
        let mut left = &ways_out[..];
        while spills(&best) == 0 && !left.is_empty() {
            let middle = left.len() / 2;
            match self.try_action(&left[middle]).filter(|cure| spills(cure) == 0) {
                Some(cure) => (best, left) = (cure, &left[..middle]),
                None => left = &left[middle + 1..],
            }
        }
        Some(best)
    }

    fn try_action(&self, action: &Action) -> Option<Cure> {
        let name = &self.function.name;
        match &self.builder {
            Builder::Ptxas(assembler) => {
                let tried = assembler.build(name, Some(action))?;
                let blocks = Room::of(self.function).and_then(|room| room.blocks_at(tried.registers));
                Some(Cure { action: action.clone(), blocks, tried: Some(Tried::Ptxas(tried)) })
            }
            Builder::Llc(session) => {
                let Action::Limits { limits, .. } = *action else { return None };
                let allocated = amdgpu::allocations(&session.assembly_under(name, limits).ok()?).remove(name)?;
                AmdRoom::of(self.function)?.tried(action, allocated)
            }
        }
    }

    fn try_callee(&self, action: &Action, name: &str, cap: u32, analyzed: &Analyzed) -> Option<Cure> {
        let is_callee = |other: &&FunctionFigures| other.name == name && other.module.gpu == self.function.module.gpu;
        let bench = Bench::new(analyzed.functions.iter().find(is_callee)?, self.request)?;
        let Builder::Ptxas(mut assembler) = bench.builder else { return None };
        assembler.ptxas.flags.extend(["-c".to_owned(), format!("-maxrregcount={cap}")]);
        let tried = assembler.build(name, None)?;
        let registers = tried.registers.max(self.function.physical_registers().unwrap_or(cap));
        let blocks = Room::of(self.function).and_then(|room| room.blocks_at(registers));
        Some(Cure { action: action.clone(), blocks, tried: Some(Tried::Ptxas(tried)) })
    }
}

impl Assembler {
    /// Returns ptxas's figures for a function after an `action`, or `None` if it gives none.
    fn build(&self, name: &str, action: Option<&Action>) -> Option<Resources> {
        let original = &self.module.functions[self.module.function_named(name)?];
        let kernel = &action.map_or(Some(original.clone()), |action| changed(original, action))?;
        let slice =
            Slice { kernel, replaced: &|_| None, pointed_to: Vec::new(), declaration: String::new(), resized: None };
        let text = self.module.slice(&slice);
        let assembled = self.ptxas.assemble(&text, self.gpu, kernel.is_kernel().then_some(name)).ok()?.ok()?;
        let linkage = Linkage { callees: ptx::defined_functions(&text), static_shared: 0 };
        Some(assembled.kernel(name, &linkage)?.resources)
    }
}

/// Returns the kernel as the compiler would write it after the `action`.
fn changed(original: &ptx::Function, action: &Action) -> Option<ptx::Function> {
    let mut kernel = original.clone();
    match action {
        Action::Bounds { threads, blocks, .. } => {
            kernel.set_directive(".maxntid", &threads.to_string());
            kernel.set_directive(".minnctapersm", &blocks.to_string());
        }
        Action::Cap(cap) => {
            if let Some((range, _)) = kernel.directive(".minnctapersm") {
                kernel.replace(range, "");
            }
            kernel.set_directive(".maxnreg", &cap.to_string());
        }
        Action::Split(counts) => return with_counts(original, counts),
        Action::RemovePragma => kernel = original.without(ptx::is_spilling_pragma),
        _ => return None,
    }
    Some(kernel)
}

/// Returns `None` if the kernel's own `setmaxnreg` instructions are not those of the `counts`.
fn with_counts(original: &ptx::Function, counts: &[Recount]) -> Option<ptx::Function> {
    let mut edits = Vec::new();
    for mut instruction in ptx::statements(original.body()).filter_map(ptx::Parts::of) {
        if instruction.mnemonic() == "setmaxnreg" {
            let (operand, is_increase) = (instruction.operands.next()?, instruction.opcode.text().contains(".inc"));
            let old = ptx::integer(operand.text())?;
            let count = counts.iter().find(|count| count.is_increase == is_increase && u64::from(count.old) == old)?;
            edits.push((operand.range(), count.new));
        }
    }
    let mut kernel = original.clone();
    for (range, new) in edits.iter().rev() {
        kernel.replace(range.clone(), &new.to_string());
    }
    (!edits.is_empty()).then_some(kernel)
}
