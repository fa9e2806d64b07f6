//! This file mends a cubin's line table from the code that the cubin was made from.
//!
//! ptxas leaves out line 0, so code without a line seems to be on the line before it. It also believes the lines that
//! LLVM counts up inside inline assembly. The PTX tells both, and a listing of MIR even has the lines that llc dropped.

use std::cell::LazyCell;

use super::figures::{FunctionFigures, MadeFrom};
use crate::explain::Listing;
use crate::request::Input;
use crate::sass::{LineTable, PtxLines};
use crate::{Error, front, ptx};

/// All `functions` are from `cubin`. Without their source the table stays as it is.
pub(super) fn mend_lines(lines: &mut LineTable, cubin: &[u8], functions: &[&FunctionFigures]) -> Result<(), Error> {
    let module = LazyCell::new(|| ptx_of(functions.first()?.source.as_deref()?));
    let names = LazyCell::new(|| module.as_ref().map(ptx::SourceNames::of));
    lines.mend(cubin, &|name| {
        let detail = functions.iter().find(|function| function.name == name).and_then(|function| function.detail());
        if let Some(detail) = detail.filter(|detail| detail.listing.is_assembly) {
            return Some(of_listing(&detail.listing));
        }
        let function = module.as_ref()?.functions.iter().find(|function| function.name == name)?;
        Some(front::ptx_lines(function, names.as_ref()?))
    })
}

/// What cannot be read as PTX mends nothing. Whoever needs it for more says what is wrong with it.
fn ptx_of(source: &MadeFrom) -> Option<ptx::Module> {
    let parse = |bytes: &[u8]| ptx::Module::parse("", bytes).ok();
    match source {
        MadeFrom::Given(input) => parse(&input.bytes),
        MadeFrom::Embedded { ptx, .. } => parse(ptx.text().ok()?.as_ref()),
        MadeFrom::Beside { path, .. } => parse(&Input::read(path).ok()?.bytes),
    }
}

fn of_listing(listing: &Listing) -> PtxLines {
    let mut lines = PtxLines::default();
    for step in &listing.steps {
        for statement in ptx::statements(ptx::Span::whole(&step.printed.text)) {
            lines.add(statement, step.origin.location.as_ref());
        }
    }
    lines
}
