//! This file gives machine instructions the source lines of the PTX that they were made from.
//!
//! Under `-lineinfo` a cubin has a copy of its PTX, and a table that leads from each instruction to a line of that. The
//! copy lacks the `.loc` directives, so its instructions are found again in the real PTX by their text.

use std::sync::Arc;

use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::damaged;
use super::lines::LineTable;
use crate::Error;
use crate::ir::Location;
use crate::ptx::{self, Kind, Statement};

/// The source lines of one function's instructions, by their text. Those with one text are in order.
#[derive(Default)]
pub(crate) struct PtxLines(FxHashMap<String, Vec<Option<Arc<Location>>>>);

impl PtxLines {
    /// Adds the function's next statement, if it is an instruction.
    pub fn add(&mut self, statement: Statement<'_>, location: Option<&Arc<Location>>) {
        if statement.kind == Kind::Instruction {
            self.0.entry(statement.content.compact()).or_default().push(location.cloned());
        }
    }
}

impl LineTable {
    /// Replaces the lines that differ from those which `lines_of` has for a function of the PTX.
    pub fn mend(&mut self, cubin: &[u8], lines_of: &dyn Fn(&str) -> Option<PtxLines>) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        // A linked cubin has several copies, under other names.
        let file = object::File::parse(cubin).map_err(damaged)?;
        let Some(copy) = file.section_by_name(".nv_debug_ptx_txt") else { return Ok(()) };
        let copy = String::from_utf8_lossy(copy.data().map_err(damaged)?).replace('\0', "\n");
        let of_ptx = Self::from_section(cubin, Self::OF_PTX, &|section| self.has(section))?;

        let ends: Vec<usize> = memchr::memchr_iter(b'\n', copy.as_bytes()).collect();
        let line_at = |offset: usize| 1 + ends.partition_point(|&end| end < offset) as u32;
        let used = of_ptx.line_numbers();
        let mut told = FxHashMap::default();
        for function in ptx::functions(&copy) {
            let body = function.body.range();
            if used.range(line_at(body.start)..=line_at(body.end)).next().is_none() {
                continue;
            }
            let Some(PtxLines(mut known)) = lines_of(function.name()) else { continue };
            let mut copied: FxHashMap<String, Vec<u32>> = FxHashMap::default();
            for statement in ptx::statements(function.body).filter(|statement| statement.kind == Kind::Instruction) {
                copied.entry(statement.content.compact()).or_default().push(line_at(statement.range().start));
            }
            // A rewrite may have come between the two, and then only what it has left alone can be paired.
            for (text, lines) in copied {
                if let Some(locations) = known.remove(&text).filter(|locations| locations.len() == lines.len()) {
                    told.extend(lines.into_iter().zip(locations));
                }
            }
        }
        self.replace(&of_ptx, &told);
        Ok(())
    }
}
