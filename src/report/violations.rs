//! What fails a run: kernels that cannot run, broken budgets, figures that are worse than the baseline's, and entries that do not hold.

use super::decisions::{decision_text, gpus_phrase};
use super::names::full_name;
use super::text::printable;
use super::verdict;
use crate::inspect::{Analyzed, Fault, Severity};
use crate::judge::{Breach, Cause, Comparison, ForbiddenLaunch, Promise, Regression, Unapplied};

/// Each part is `None` if it was not asked for.
#[derive(Default)]
pub(crate) struct Violations {
    pub breaches: Option<Vec<Breach>>,
    pub comparison: Option<Comparison>,
    pub unapplied: Option<Vec<Unapplied>>,
    pub forbidden: Option<Vec<ForbiddenLaunch>>,
}

impl Violations {
    pub(super) fn breaches(&self) -> &[Breach] {
        self.breaches.as_deref().unwrap_or_default()
    }

    pub(super) fn regressions(&self) -> &[Regression] {
        self.comparison.as_ref().map_or(&[], |comparison| &comparison.regressions)
    }

    pub(super) fn unapplied(&self) -> &[Unapplied] {
        self.unapplied.as_deref().unwrap_or_default()
    }

    pub(super) fn forbidden(&self) -> &[ForbiddenLaunch] {
        self.forbidden.as_deref().unwrap_or_default()
    }

    pub(super) fn is_known_fault(&self, index: usize) -> bool {
        self.comparison.as_ref().is_some_and(|comparison| comparison.known_faults.contains(&index))
    }

    fn is_new_fault(&self, analyzed: &Analyzed, index: usize) -> bool {
        !analyzed.functions[index].faults().is_empty() && !self.is_known_fault(index)
    }

    /// Returns a line for each fault of the first few kernels that cannot run.
    fn fault_lines(&self, analyzed: &Analyzed) -> Vec<String> {
        const MOST_KERNELS: usize = 10;

        let kernels: Vec<usize> =
            (0..analyzed.functions.len()).filter(|&index| self.is_new_fault(analyzed, index)).collect();
        let mut lines = Vec::new();
        for &index in kernels.iter().take(MOST_KERNELS) {
            let points = verdict::of(analyzed, &analyzed.functions[index]);
            let faults = points.iter().filter(|point| point.severity == Severity::Fault);
            lines.extend(faults.map(|fault| fault.line(&subject(analyzed, index))));
        }
        if kernels.len() > MOST_KERNELS {
            lines
                .push(format!("… and {} more kernels cannot run; the report marks them", kernels.len() - MOST_KERNELS));
        }
        let forbids_block = |fault: &Fault| matches!(fault, Fault::ForbiddenBlock(_));
        if analyzed.kernel_symbols().count() > 1
            && kernels.iter().any(|&index| analyzed.functions[index].faults().iter().any(forbids_block))
        {
            lines.push(
                "note: --function picks the kernels that --block is for, and --usual-block rules out none".into(),
            );
        }
        lines
    }

    pub fn fails(&self, analyzed: &Analyzed) -> bool {
        (0..analyzed.functions.len()).any(|index| self.is_new_fault(analyzed, index))
            || !self.regressions().is_empty()
            || !self.forbidden().is_empty()
            || !self.unapplied().is_empty()
            || self.breaches().iter().any(|breach| !breach.is_in_baseline)
    }

    /// Returns a line for each reason to fail, and then what did not count.
    pub fn lines(&self, analyzed: &Analyzed) -> Vec<String> {
        let (old, new): (Vec<&Breach>, _) = self.breaches().iter().partition(|breach| breach.is_in_baseline);
        let mut lines = self.fault_lines(analyzed);
        lines.extend(new.into_iter().map(|breach| breach_text(analyzed, breach)));
        lines.extend(self.regressions().iter().map(|regression| regression_text(analyzed, regression)));
        lines.extend(self.unapplied().iter().map(|unapplied| unapplied_text(analyzed, unapplied)));
        lines.extend(self.forbidden().iter().map(|launch| forbidden_text(analyzed, launch)));
        if !old.is_empty() {
            lines.push(format!("note: budgets that are broken, but no more than in the baseline: {}", old.len()));
        }
        if let Some(count @ 1..) = self.comparison.as_ref().map(|comparison| comparison.known_faults.len()) {
            lines.push(format!("note: kernels that cannot run, and could not before: {count}"));
        }
        if let Some(Comparison { new_functions: count @ 1.., .. }) = self.comparison {
            lines.push(format!("note: functions that are not in the baseline, and that only budgets judge: {count}"));
        }
        lines
    }
}

/// Names a function, with its GPU and its file where a binary or several inputs leave those open.
pub(super) fn subject(analyzed: &Analyzed, index: usize) -> String {
    let function = &analyzed.functions[index];
    let mut text = full_name(&function.name) + &printable(function.label_suffix());
    if let Some(gpu) = &function.module.gpu
        && (function.is_from_binary() || analyzed.gpu.is_none())
    {
        text += &format!(" on {gpu}");
    }
    let is_plain = match function.triton() {
        Some(_) => !analyzed.has_several_origins(),
        None => function.origin().is_empty() || function.origin() == analyzed.input,
    };
    if !is_plain {
        text += &format!(" in {}", printable(function.origin()));
    }
    text
}

pub(super) fn breach_text(analyzed: &Analyzed, breach: &Breach) -> String {
    let Breach { index, budget, found, has_callees, .. } = breach;
    let side = if budget.is_floor() { "under" } else { "over" };
    let callees = if *has_callees { " with its callees" } else { "" };
    format!("over budget: {} has {} {found}{callees}, {side} {}", subject(analyzed, *index), budget.key(), budget.limit)
}

pub(super) fn regression_text(analyzed: &Analyzed, regression: &Regression) -> String {
    let Regression { function, key, before, found } = regression;
    format!("worse than the baseline: {} has {key} {found}, and had {before}", subject(analyzed, *function))
}

pub(super) fn unapplied_text(analyzed: &Analyzed, unapplied: &Unapplied) -> String {
    let (input, pattern) = (&analyzed.input, unapplied.pattern.as_deref().unwrap_or_default());
    let cause = match &unapplied.cause {
        Cause::Kernel(index) => {
            format!("{}: {}", subject(analyzed, *index), decision_text(&analyzed.functions[*index]))
        }
        Cause::Stale(index) => {
            let (kernel, built) = (subject(analyzed, *index), decision_text(&analyzed.functions[*index]));
            format!("{kernel} has no goal now, and was {built}")
        }
        Cause::Hidden => format!("`{pattern}` matches only kernels that an earlier entry has taken"),
        Cause::NoMatch { nearest: Some(name) } => {
            format!("`{pattern}` matches no kernel of {input}; did you mean `{name}`?")
        }
        Cause::NoMatch { nearest: None } => format!("`{pattern}` matches no kernel of {input}"),
        Cause::PtxAlone(gpu) => format!(
            "`{pattern}` is for {gpu}, for which {input} has PTX alone; the driver assembles that without regroom, so \
             build machine code for {gpu}"
        ),
        Cause::NoCode(gpu) => {
            format!(
                "`{pattern}` is for {gpu}, and {input} has no code built for that, only for {}",
                gpus_phrase(analyzed)
            )
        }
        Cause::NeverRan => {
            format!("it has a goal for all kernels, and there is no sign that regroom saw any of {input}")
        }
    };
    printable(&format!("not applied: {}: {cause}", unapplied.place))
}

pub(super) fn forbidden_text(analyzed: &Analyzed, launch: &ForbiddenLaunch) -> String {
    let ForbiddenLaunch { index, place, promise, found, limit } = launch;
    let unit = match promise {
        Promise::Block => "threads",
        Promise::DynamicShared => "bytes of dynamic shared memory",
    };
    format!(
        "forbidden launch: {}: the profile launches {} with {found} {unit}, and its entry's `{}` allows {limit}",
        printable(place),
        subject(analyzed, *index),
        promise.key()
    )
}
