//! This file sets two builds side by side, function by function.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::analyze::{self, Analyzed, FunctionFigures, Wanted};
use super::intake::Intake;
use super::options::Options;
use crate::Error;
use crate::explain::{LineChange, line_changes};
use crate::symbols::terse_name;

/// This is what `regroom diff` needs to know about each side.
pub(super) const WANTED: Wanted = Wanted { detail: true, all_detail: true, by_pass: false, may_select_none: true };

pub(crate) struct Builds {
    pub old: Analyzed,
    pub new: Analyzed,
}

/// A function in both builds, or in one of them.
pub(crate) struct Pair<'a> {
    pub name: &'a str,
    pub old: Option<&'a FunctionFigures>,
    pub new: Option<&'a FunctionFigures>,
    pub lines: Vec<LineChange>,
}

/// The module that compiling has made of the input.
pub(super) struct Rewritten {
    /// This is IR, PTX, or MIR that stopped after `stop`.
    pub module: Vec<u8>,
    pub stop: Option<String>,
    pub ptx: Option<String>,
}

/// Analyses a module as it was taken in, but not specialised, and as it has been rewritten.
pub(super) fn before_and_after(intake: &Intake<'_>, rewritten: Rewritten) -> Result<Builds, Error> {
    let wanted = Wanted { detail: true, ..Wanted::default() };
    let session = &intake.session;
    let before = intake.specialization.as_ref().map_or(session, |specialization| &specialization.before);
    let old = analyze::module(before, wanted, None)?;

    let options = Options { stop_after: rewritten.stop, ..session.options.clone() };
    let mut after = session.derive(session.input.rewritten_as(rewritten.module), &options)?;
    if after.input.is_mir {
        after.ancestor = Some(session.input.clone());
    }
    let new = analyze::module(&after, wanted, rewritten.ptx.as_deref())?;
    Ok(Builds { old, new })
}

impl Builds {
    /// Refuses two builds that cannot be compared.
    pub(super) fn new(old: Analyzed, new: Analyzed, options: &Options) -> Result<Self, Error> {
        if old.target != new.target {
            return Err(Error::input(format!("{} and {} are for different targets", old.input, new.input)));
        }
        if let Some(name) = &options.function
            && old.functions.is_empty()
            && new.functions.is_empty()
        {
            return Err(Error::input(format!("neither {} nor {} defines a function `{name}`", old.input, new.input)));
        }
        Ok(Self { old, new })
    }

    /// Matches the functions of the two builds. Kernels come first, and among them the one that grew most.
    pub fn pairs(&self) -> Vec<Pair<'_>> {
        let mut unmatched: FxHashMap<&str, &FunctionFigures> =
            self.old.functions.iter().map(|old| (old.name.as_str(), old)).collect();

        let mut pairs = Vec::new();
        for new in &self.new.functions {
            let old = unmatched.remove(new.name.as_str());
            pairs.push(Pair { name: &new.name, old, new: Some(new), lines: Vec::new() });
        }
        match_by_terse_name(&mut pairs, &mut unmatched);
        for old in &self.old.functions {
            if unmatched.contains_key(old.name.as_str()) {
                pairs.push(Pair { name: &old.name, old: Some(old), new: None, lines: Vec::new() });
            }
        }

        for pair in &mut pairs {
            pair.lines = pair.changed_lines().unwrap_or_default();
        }
        pairs.sort_by_key(|pair| {
            let registers = pair.growth(FunctionFigures::physical_registers).unwrap_or(0);
            let peak = pair.growth(|function| Some(function.depth.units)).unwrap_or(0);
            Reverse((pair.is_kernel(), registers, peak))
        });
        pairs
    }
}

/// A new parameter changes a C++ symbol, and any edit a Rust one, but it is still the same function.
///
/// So two functions without a partner are matched if they alone have their terse name.
fn match_by_terse_name<'a>(pairs: &mut [Pair<'a>], unmatched: &mut FxHashMap<&'a str, &'a FunctionFigures>) {
    #[derive(Default)]
    struct Namesakes<'a> {
        old: Vec<&'a FunctionFigures>,
        /// These are indices into `pairs`.
        new: Vec<usize>,
    }

    let mut by_terse_name = FxHashMap::<String, Namesakes<'a>>::default();
    for &old in unmatched.values() {
        if let Some(terse) = terse_name(&old.name) {
            by_terse_name.entry(terse).or_default().old.push(old);
        }
    }
    for (index, pair) in pairs.iter().enumerate() {
        if pair.old.is_none()
            && let Some(terse) = terse_name(pair.name)
        {
            by_terse_name.entry(terse).or_default().new.push(index);
        }
    }

    for namesakes in by_terse_name.values() {
        if let [old] = namesakes.old[..]
            && let [index] = namesakes.new[..]
        {
            pairs[index].old = unmatched.remove(old.name.as_str());
        }
    }
}

impl Pair<'_> {
    fn is_kernel(&self) -> bool {
        self.new.or(self.old).is_some_and(|function| function.kernel)
    }

    /// Returns by how much a figure has grown, if both sides have it.
    fn growth(&self, figure: fn(&FunctionFigures) -> Option<u32>) -> Option<i64> {
        Some(i64::from(figure(self.new?)?) - i64::from(figure(self.old?)?))
    }

    fn changed_lines(&self) -> Option<Vec<LineChange>> {
        let old = self.old?.detail.as_ref()?;
        let new = self.new?.detail.as_ref()?;
        Some(line_changes((&old.explanation, &old.listing), (&new.explanation, &new.listing)))
    }
}
