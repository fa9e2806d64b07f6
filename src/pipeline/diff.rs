//! Two builds, function by function.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::analyze::analyze_as;
use super::compile::Rewritten;
use super::intake::Taken;
use super::session::Session;
use super::{Analyzed, Compiled, FunctionFigures, Input, Options, Wanted, analyze};
use crate::Error;
use crate::explain::{LineChange, line_changes};
use crate::symbols::terse_name;

pub(crate) struct Builds {
    pub old: Analyzed,
    pub new: Analyzed,
}

/// At least one side is there.
pub(crate) struct Pair<'a> {
    pub name: &'a str,
    pub old: Option<&'a FunctionFigures>,
    pub new: Option<&'a FunctionFigures>,
    pub lines: Vec<LineChange>,
}

pub(crate) fn diff(old: &Input, new: &Input, options: &Options) -> Result<Builds, Error> {
    let wanted = Wanted { detail: true, all_detail: true, may_select_none: true, ..Wanted::default() };
    let builds = Builds { old: analyze(old, options, wanted)?, new: analyze(new, options, wanted)? };
    if builds.old.target != builds.new.target {
        return Err(Error::input(format!("{} and {} are for different targets", old.name, new.name)));
    }
    match &options.function {
        Some(name) if builds.old.functions.is_empty() && builds.new.functions.is_empty() => {
            Err(Error::input(format!("neither {} nor {} defines a function `{name}`", old.name, new.name)))
        }
        _ => Ok(builds),
    }
}

pub(super) fn before_and_after(taken: &Taken, compiled: &Compiled) -> Result<Builds, Error> {
    let wanted = Wanted { detail: true, ..Wanted::default() };
    let before = taken.specialized.as_ref().map_or(&taken.input, |(unspecialized, _)| unspecialized);
    let old = analyze_as(&Session::new(before, &taken.options)?, wanted, None)?;
    let Rewritten { module, stop, ptx } = compiled.rewritten.clone().unwrap_or_default();
    let (after, options) =
        (taken.input.with_bytes(module), Options { stop_after: Some(stop), ..taken.options.clone() });
    let mut session = Session::new(&after, &options)?;
    session.ancestor = after.is_mir.then_some(&taken.input);
    let new = analyze_as(&session, wanted, ptx.as_deref())?;
    Ok(Builds { old, new })
}

impl Builds {
    /// Kernels first, and the most grown first.
    pub fn pairs(&self) -> Vec<Pair<'_>> {
        let mut unmatched: FxHashMap<&str, &FunctionFigures> =
            self.old.functions.iter().map(|f| (&*f.name, f)).collect();
        let mut sides: Vec<_> =
            self.new.functions.iter().map(|new| (unmatched.remove(&*new.name), Some(new))).collect();

        // A new parameter changes a C++ symbol, and any edit a Rust one, but it is still the same function.
        let mut strays = FxHashMap::<String, (Vec<&FunctionFigures>, Vec<usize>)>::default();
        for old in unmatched.values() {
            terse_name(&old.name).into_iter().for_each(|stem| strays.entry(stem).or_default().0.push(old));
        }
        for (index, new) in self.new.functions.iter().enumerate().filter(|(index, _)| sides[*index].0.is_none()) {
            terse_name(&new.name).into_iter().for_each(|stem| strays.entry(stem).or_default().1.push(index));
        }
        for (olds, news) in strays.values() {
            if let (&[old], &[index]) = (&olds[..], &news[..]) {
                sides[index].0 = unmatched.remove(&*old.name);
            }
        }
        sides.extend(
            self.old.functions.iter().filter(|old| unmatched.contains_key(&*old.name)).map(|old| (Some(old), None)),
        );

        let mut pairs: Vec<Pair<'_>> = sides.into_iter().filter_map(|(old, new)| Pair::new(old, new)).collect();
        pairs.sort_by_key(|pair| {
            let growth = |figure: fn(&FunctionFigures) -> Option<u32>| {
                Some(i64::from(figure(pair.new?)?) - i64::from(figure(pair.old?)?)).filter(|&growth| growth != 0)
            };
            let is_kernel = pair.new.or(pair.old).is_some_and(|function| function.kernel);
            let growths = [growth(FunctionFigures::physical_registers), growth(|function| Some(function.depth.units))];
            Reverse((is_kernel, growths.map(|growth| growth.unwrap_or(0))))
        });
        pairs
    }
}

impl<'a> Pair<'a> {
    fn new(old: Option<&'a FunctionFigures>, new: Option<&'a FunctionFigures>) -> Option<Self> {
        let explained = |side: Option<&'a FunctionFigures>| side?.detail.as_ref().map(|d| (&d.explanation, &d.listing));
        let lines = explained(old).zip(explained(new)).map(|(old, new)| line_changes(old, new)).unwrap_or_default();
        Some(Self { name: &new.or(old)?.name, old, new, lines })
    }
}
