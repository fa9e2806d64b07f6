//! This stage finds out what regroom did to each kernel when it was built, and holds that against today's settings.
//!
//! The evidence is the module's record, then the drop-in's cache, and last the kernel's own figures.

use std::collections::BTreeMap;

use super::analyzed::Analyzed;
use super::figures::{Decision, FunctionFigures, Physical, Status};
use crate::diagnostic::Diagnostic;
use crate::front::Session;
use crate::request::KernelRequest;
use crate::rewrite::{Asked, KernelRecord, OpenGoal, Record, Usage};

pub(super) const UNREADABLE_RECORD: &str = "a record of what regroom did is damaged, or is from another version of \
    regroom; its kernels are shown as if they were not rewritten";

/// The records of one module, by kernel. A kernel has several if the linker had several copies of it to choose from.
#[derive(Default)]
pub(super) struct Records {
    by_kernel: BTreeMap<String, Vec<KernelRecord>>,
    pub has_unreadable: bool,
}

impl Records {
    pub fn new(found: Vec<Option<Record>>) -> Self {
        let mut records = Self { has_unreadable: found.iter().any(Option::is_none), ..Self::default() };
        for (kernel, record) in found.into_iter().flatten().flat_map(|record| record.0) {
            records.by_kernel.entry(kernel).or_default().push(record);
        }
        records
    }

    /// Gives the kernel its decision. `kept` looks it up in the cache.
    pub fn decide(
        &self,
        function: &mut FunctionFigures,
        request: &KernelRequest,
        kept: impl FnOnce(&Asked) -> Option<KernelRecord>,
    ) {
        let asked = Asked::of(request);
        let record = self.of(function, asked.as_ref()).cloned().or_else(|| kept(asked.as_ref()?));
        let is_met = asked.as_ref().is_some_and(|asked| is_met(function, asked));
        let status = match &record {
            Some(record) if record.change.is_some() => Status::Rewritten,
            Some(record) if !record.has_failed && Some(&record.asked) == asked.as_ref() => Status::LeftAlone,
            _ if is_met => Status::Met,
            Some(record) if record.has_failed => Status::Failed,
            Some(_) => Status::LeftAlone,
            None if asked.is_some() => Status::Unseen,
            None => return,
        };
        // The machine code tells the second body's spills from the first's, but only the record has its part of the stack.
        if let Some(second) = record.as_ref().and_then(|record| record.change.as_ref()?.second_body)
            && let Physical::Assembled { resources, .. } | Physical::Shipped { resources, .. } = &mut function.physical
        {
            resources.stack_frame = resources.stack_frame.saturating_sub(second.stack);
        }
        if let Some(kernel) = &mut function.kernel {
            kernel.decision = Some(Box::new(Decision { status, asked, entry: request.entry.clone(), record }));
        }
    }

    /// Returns the record that is about this copy of the kernel. The linker keeps the records of those that it drops.
    fn of(&self, function: &FunctionFigures, asked: Option<&Asked>) -> Option<&KernelRecord> {
        let is_possible = |record: &&KernelRecord| {
            record.change.as_ref().is_none_or(|change| {
                let is_over_cap = change.cap.is_some_and(|cap| function.physical_registers() > Some(cap));
                let is_untouched = has_usage(function, change.before) && !has_usage(function, change.after);
                !is_over_cap && !is_untouched
            })
        };
        let likelihood = |record: &&KernelRecord| {
            let is_as_measured = record.change.as_ref().is_some_and(|change| has_usage(function, change.after));
            (is_as_measured, record.change.is_some(), Some(&record.asked) == asked)
        };
        self.by_kernel.get(&function.name)?.iter().filter(is_possible).max_by_key(likelihood)
    }
}

/// Gives the kernels of a module their decisions. Only PTX that regroom has written has a record.
pub(super) fn add(session: &Session, analyzed: &mut Analyzed) {
    let records = Records::new(Record::all_in_ptx(session.input.text()));
    if records.has_unreadable {
        analyzed.warnings.push(Diagnostic::warning(UNREADABLE_RECORD).at(&session.input.name));
    }
    for function in analyzed.functions.iter_mut().filter(|function| function.is_kernel()) {
        let request = session.request.kernel(&function.name, session.processor);
        records.decide(function, &request, |_| None);
    }
}

/// Returns whether something was measured, and the function has each figure that was.
fn has_usage(function: &FunctionFigures, usage: Usage) -> bool {
    let Usage { registers, spills, static_shared } = usage;
    (registers.is_some() || static_shared.is_some())
        && (registers.is_none() || registers == function.physical_registers())
        && (spills.is_none() || spills == function.spill_bytes())
        && (static_shared.is_none() || static_shared == function.static_shared())
}

/// Returns whether the kernel's figures alone show that it is as it is asked to be.
fn is_met(function: &FunctionFigures, asked: &Asked) -> bool {
    let Some(registers) = function.physical_registers() else { return false };
    let has_no_spills = function.spill_bytes() == Some(0);
    let residency = function.residency();
    let meets_goal = match *asked {
        Asked { build: Some(_), .. } => false,
        Asked { max_regs: Some(cap), .. } => registers <= cap,
        Asked { blocks_per_sm: Some(blocks), .. } => {
            !function.omits_dynamic_shared() && residency.is_some_and(|residency| residency.resident >= blocks)
        }
        Asked { goal: Some(OpenGoal::NoSpills), .. } => has_no_spills,
        Asked { goal: Some(OpenGoal::Auto), .. } => {
            has_no_spills && residency.is_some_and(|residency| residency.next_step.is_none())
        }
        Asked { goal: None, .. } => true,
    };
    meets_goal && (!asked.overlay || function.static_shared() == Some(0))
}
