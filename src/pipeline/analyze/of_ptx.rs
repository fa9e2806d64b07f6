//! This file analyses a module that is given as PTX. Its `.loc` directives say where each instruction came from.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::figures::{Analyzed, Detail};
use super::measure::measure;
use super::sources::Sources;
use super::wanted::Wanted;
use super::{detail, nvidia};
use crate::analysis::{Analysis, assembly_names};
use crate::code::Code;
use crate::explain::{Explanation, Labels, Listing, Origin};
use crate::ir::{Frame, Location};
use crate::pipeline::ptx_input::warn_of_unknown_opcodes;
use crate::pipeline::session::Session;
use crate::pipeline::threads::side_by_side;
use crate::ptx::{Locs, SourceNames};
use crate::symbols::terse_name;
use crate::target::Target;
use crate::target::nvptx::BUILDER_LLVM;
use crate::{Error, code, ptx};

pub(super) fn module(session: &Session<'_>, wanted: Wanted) -> Result<Analyzed, Error> {
    let name = &session.input.name;
    let parsed = session.parse_ptx()?;
    let (decoded, remarks) = parsed.decode()?;
    let selection = wanted.selection(session, decoded.names())?;

    let (verdict, functions) = side_by_side(
        || nvidia::assemble_input(session, parsed.gpu),
        || measure(&parsed.info, Target::Nvptx, &decoded, &selection, BUILDER_LLVM),
    );
    let verdict = verdict?;
    let mut analyzed = Analyzed {
        input: name.clone(),
        target: Target::Nvptx,
        gpu: Some(parsed.gpu.to_string()),
        stop: None,
        is_final: true,
        is_debug_build: false,
        is_selection: session.options.function.is_some(),
        functions: functions.map_err(|error| error.within(name))?,
        sources: Sources::default(),
        savings: Vec::new(),
        warnings: Vec::from_iter(warn_of_unknown_opcodes(name, &remarks)),
    };
    let estimates = nvidia::estimates_from_peaks(session, &parsed.info, &analyzed.functions, &verdict);
    nvidia::add_figures(session, &parsed.info, &decoded, verdict, &estimates, &mut analyzed);

    if wanted.detail {
        let chosen = wanted.chosen(&analyzed);
        let names = SourceNames::of(&parsed.module);
        let indices: Vec<usize> = chosen.iter().map(|&chosen| analyzed.functions[chosen].index).collect();
        let explain = |&index: &usize| explain(&parsed.module.functions[index], &decoded.functions[index], &names);
        detail::record(session, &chosen, indices.par_iter().map(explain).collect(), &mut analyzed)?;
    }

    // Freeing the module takes a tenth of the whole time, and the command is about to end anyway.
    rayon::spawn(move || drop((parsed, decoded)));
    Ok(analyzed)
}

fn explain(function: &ptx::Function, code: &Arc<Code>, names: &SourceNames<'_>) -> Result<Option<Detail>, Error> {
    let analysis = Analysis::of(Arc::clone(code))?;
    let listed = code::ptx::listed(function)?;

    // Many instructions share a directive, which is then read once.
    let mut locator = Locator { function, locs: &listed.locs, names, function_names: FxHashMap::default() };
    let mut locations = FxHashMap::default();
    let mut origins = Vec::new();
    for &index in &listed.loc_indices {
        let location = locations.entry(index).or_insert_with(|| locator.location(index?).map(Arc::new));
        origins.push(Origin { location: location.clone(), ir: None });
    }

    let assembly_names = Some(assembly_names(code, Target::Nvptx, BUILDER_LLVM));
    let listing =
        Listing::new(&analysis, Labels { printed: listed.printed, origins, assembly_names, variable: &|_| None });
    let explanation = Explanation::new(&analysis, &listing, Target::Nvptx);
    Ok(explanation.map(|explanation| Detail { listing, explanation }))
}

struct Locator<'a> {
    function: &'a ptx::Function,
    locs: &'a Locs<'a>,
    names: &'a SourceNames<'a>,
    /// Demangling is slow, and a function is inlined many times.
    function_names: FxHashMap<Option<(&'a str, u64)>, String>,
}

impl Locator<'_> {
    /// Line 0 marks code that belongs to no one line, and gives `None`.
    fn location(&mut self, index: usize) -> Option<Location> {
        /// Real chains of inlined calls are a few dozen long.
        const MOST_FRAMES: usize = 256;

        let [_, line, column] = self.locs.all[index].position;
        if line == 0 {
            return None;
        }
        let mut frames = Vec::new();
        for index in self.locs.chain(index).take(MOST_FRAMES) {
            let loc = self.locs.all[index];
            let [file, line, _] = loc.position;
            let file = self.names.files.get(&file)?;
            let function = self.function_names.entry(loc.function).or_insert_with(|| {
                let symbol = loc.function.and_then(|inlined| self.names.function(inlined));
                let symbol = symbol.unwrap_or_else(|| self.function.name.clone());
                terse_name(&symbol).unwrap_or(symbol)
            });
            frames.push(Frame {
                file: file.clone(),
                line: line.try_into().ok()?,
                function: function.clone(),
                path: file.into(),
            });
        }
        Some(Location { frames, column: column.try_into().ok()? })
    }
}
