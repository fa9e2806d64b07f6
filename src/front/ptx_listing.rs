//! Lists functions of PTX. Its `.loc` directives say where each instruction came from.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::analysis::{Analysis, assembly_names};
use crate::explain::{Labels, Listing, Origin};
use crate::ir::{Frame, Location};
use crate::ptx::{Locs, SourceNames};
use crate::sass::PtxLines;
use crate::symbols::terse_name;
use crate::target::Target;
use crate::target::nvptx::BUILDER_LLVM;
use crate::{Error, code, ptx};

pub(super) fn list<T: Send>(
    module: &ptx::Module,
    indices: &[usize],
    explain: impl Fn(&Analysis, Listing) -> T + Sync,
) -> Vec<Result<T, Error>> {
    let names = SourceNames::of(module);
    let list_one = |&index: &usize| {
        let (analysis, listing) = listing(&module.functions[index], &names)?;
        Ok(explain(&analysis, listing))
    };
    indices.par_iter().map(list_one).collect()
}

fn listing(function: &ptx::Function, names: &SourceNames<'_>) -> Result<(Analysis, Listing), Error> {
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
    Ok((analysis, listing))
}

/// Returns the source line of each instruction, without decoding the function.
pub(crate) fn ptx_lines(function: &ptx::Function, names: &SourceNames<'_>) -> PtxLines {
    let mut locs = Locs::default();
    let mut statements = Vec::new();
    for statement in ptx::statements(function.body()) {
        if statement.keyword() == ".loc" {
            locs.add(statement.content);
        }
        statements.push((statement, locs.all.len().checked_sub(1)));
    }

    let mut locator = Locator { function, locs: &locs, names, function_names: FxHashMap::default() };
    let locations: Vec<_> = (0..locs.all.len()).map(|index| locator.location(index).map(Arc::new)).collect();
    let mut lines = PtxLines::default();
    for (statement, index) in statements {
        lines.add(statement, index.and_then(|index| locations[index].as_ref()));
    }
    lines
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

        let index = self.locs.all[index].stands_for;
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
