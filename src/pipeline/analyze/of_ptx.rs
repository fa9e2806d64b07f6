//! This file analyses a module that is given as PTX. Its `.loc` directives say where each instruction came from.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::figures::{Analyzed, Detail, FunctionFigures};
use super::measure::{own_figures, with_callees};
use super::sources::Sources;
use super::wanted::Wanted;
use super::{detail, nvidia};
use crate::analysis::{Analysis, CallGraph, CallSites, Node, Scanner, assembly_names};
use crate::code::ptx::{Decoder, Remarks};
use crate::explain::{Explanation, Labels, Listing, Origin};
use crate::ir::{Frame, Location};
use crate::pipeline::ptx_input::{Parsed, warn_of_unknown_opcodes};
use crate::pipeline::session::Session;
use crate::ptx::{Locs, SourceNames};
use crate::symbols::terse_name;
use crate::target::Target;
use crate::target::nvptx::BUILDER_LLVM;
use crate::{Error, code, ptx};

pub(super) fn module(session: &Session<'_>, wanted: Wanted) -> Result<Analyzed, Error> {
    let name = &session.input.name;
    let parsed = session.parse_ptx()?;
    let selection = wanted.selection(session, parsed.names())?;
    let Measured { functions, calls, remarks } = measure(name, &parsed, &selection)?;
    let verdict = nvidia::assemble_input(session, parsed.gpu)?;

    let mut analyzed = Analyzed {
        input: name.clone(),
        target: Target::Nvptx,
        gpu: Some(parsed.gpu.to_string()),
        stop: None,
        is_final: true,
        is_debug_build: false,
        is_selection: session.options.function.is_some(),
        functions,
        sources: Sources::default(),
        savings: Vec::new(),
        warnings: Vec::from_iter(warn_of_unknown_opcodes(name, &remarks)),
    };
    let estimates = nvidia::estimates_from_peaks(session, &parsed.info, &analyzed.functions, &verdict);
    nvidia::add_figures(session, &parsed.info, &calls, verdict, &estimates, &mut analyzed);

    if wanted.detail {
        let chosen = wanted.chosen(&analyzed);
        let names = SourceNames::of(&parsed.module);
        let indices: Vec<usize> = chosen.iter().map(|&chosen| analyzed.functions[chosen].index).collect();
        let explain = |&index: &usize| explain(&parsed.module.functions[index], &names);
        detail::record(session, &chosen, indices.par_iter().map(explain).collect(), &mut analyzed)?;
    }
    Ok(analyzed)
}

struct Measured {
    functions: Vec<FunctionFigures>,
    calls: CallGraph,
    remarks: Vec<Remarks>,
}

/// Each function is decoded, measured and forgotten in turn, since its model is several times as large as its text.
fn measure(name: &str, parsed: &Parsed, selection: &[usize]) -> Result<Measured, Error> {
    let scanner = Scanner::new(parsed.names(), &parsed.info);
    let measure_one = |decoder: &mut Decoder, (index, function)| {
        let (code, remarks) = decoder.decode(function)?;
        let node = scanner.scan(&code);
        let analysis = Analysis::of(Arc::new(code)).map_err(|error| error.within(name))?;
        let figures = own_figures(&parsed.info, Target::Nvptx, index, &analysis, BUILDER_LLVM);
        Ok(((figures, CallSites::new(&analysis, |callee| scanner.index_of(callee))), node, remarks))
    };
    let functions = parsed.module.functions.par_iter().enumerate();
    let results: Vec<Result<_, Error>> = functions.map_init(Decoder::default, measure_one).collect();

    let (measured, nodes, remarks): (_, Vec<Node>, _) = results.into_iter().collect::<Result<_, _>>()?;
    let calls = CallGraph::of_nodes(nodes, &parsed.info);
    Ok(Measured { functions: with_callees(measured, &calls, selection), calls, remarks })
}

fn explain(function: &ptx::Function, names: &SourceNames<'_>) -> Result<Option<Detail>, Error> {
    let listed = code::ptx::listed(function)?;
    let analysis = Analysis::of(Arc::new(listed.code))?;

    // Many instructions share a directive, which is then read once.
    let mut locator = Locator { function, locs: &listed.locs, names, function_names: FxHashMap::default() };
    let mut locations = FxHashMap::default();
    let mut origins = Vec::new();
    for &index in &listed.loc_indices {
        let location = locations.entry(index).or_insert_with(|| locator.location(index?).map(Arc::new));
        origins.push(Origin { location: location.clone(), ir: None });
    }

    let assembly_names = Some(assembly_names(&analysis.code, Target::Nvptx, BUILDER_LLVM));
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
