//! The JSON of one function's code, values and source lines.
//!
//! To keep the page small, arrays stand in for objects where there is one for each instruction, place or value.
//! `data.js` reads them by position.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::explain;
use crate::inspect::{Detail, Sources};
use crate::ir::Frame;
use crate::report::names::{file_name, inlined_name, place};
use crate::report::values::bits;

/// The page holds this many source lines on either side of each line that it points to.
const CONTEXT_LINES: u32 = 8;

#[derive(Serialize)]
pub(super) struct DetailData<'a> {
    language: &'static str,
    peak: u32,
    steps: Vec<StepRow<'a>>,
    places: Vec<PlaceRow>,
    frames: Vec<FrameRow>,
    files: Vec<FileData<'a>>,
    values: Vec<ValueRow<'a>>,
}

/// An instruction's text, the live units, the side on which they are live, its loop depth, its place and its label.
#[derive(Serialize)]
struct StepRow<'a>(String, u32, u32, u32, Option<usize>, Option<&'a str>);

/// A place's name, and the indices of its frames: the line itself, then each call that it was inlined at.
#[derive(Serialize)]
struct PlaceRow(String, Vec<usize>);

/// The index of a frame's file, its line, and its function.
#[derive(Serialize)]
struct FrameRow(usize, u32, String);

/// A value's register, units and bits, the ends of its ranges, its other name, and the steps that write and read it.
#[derive(Serialize)]
struct ValueRow<'a>(&'a str, u32, u32, Vec<u32>, Option<&'a str>, &'a [u32], &'a [u32]);

#[derive(Serialize)]
struct FileData<'a> {
    name: String,
    path: &'a str,
    lines: BTreeMap<u32, &'a str>,
}

pub(super) fn detail_data<'a>(detail: &'a Detail, sources: &'a Sources) -> DetailData<'a> {
    let Detail { listing, explanation } = detail;

    let mut places = Places::default();
    let mut steps = Vec::new();
    for step in &listing.steps {
        let place = step.origin.location.as_ref().map(|location| places.number(&location.frames));
        let text = step.printed.text.replace('\n', " ");
        // The side is 0 if the units are live before the instruction, and 1 if after it.
        let side = step.point % 2;
        steps.push(StepRow(text, step.units, side, step.loop_depth, place, step.printed.label.as_deref()));
    }

    let values = listing.values.iter().filter(|value| value.class.units() > 0);
    DetailData {
        language: if listing.is_assembly { "PTX" } else { "MIR" },
        peak: explanation.step,
        steps,
        places: places.entries,
        frames: places.frames,
        files: places.files.iter().map(|file| file_data(file, sources)).collect(),
        values: values.map(|value| value_row(value, detail)).collect(),
    }
}

/// The source lines that instructions come from, each listed once, and the files that they are in.
#[derive(Default)]
struct Places<'a> {
    entries: Vec<PlaceRow>,
    numbers: FxHashMap<&'a [Frame], usize>,
    frames: Vec<FrameRow>,
    frame_numbers: FxHashMap<&'a Frame, usize>,
    files: Vec<SourceFile<'a>>,
}

struct SourceFile<'a> {
    /// The first frame that was seen in the file, by which its text is looked up.
    frame: &'a Frame,
    /// The numbers of the lines to show.
    lines: BTreeSet<u32>,
}

impl<'a> Places<'a> {
    /// Returns the index of a place among the entries, and adds it if it is new.
    fn number(&mut self, frames: &'a [Frame]) -> usize {
        if let Some(&number) = self.numbers.get(frames) {
            return number;
        }

        let chain: Vec<usize> = frames.iter().map(|frame| self.frame_number(frame)).collect();
        let number = self.entries.len();
        self.entries.push(PlaceRow(place(frames), chain));
        self.numbers.insert(frames, number);
        number
    }

    fn frame_number(&mut self, frame: &'a Frame) -> usize {
        if let Some(&number) = self.frame_numbers.get(frame) {
            return number;
        }

        let file = self.file_number(frame);
        let first_line = frame.line.saturating_sub(CONTEXT_LINES).max(1);
        let last_line = frame.line.saturating_add(CONTEXT_LINES);
        self.files[file].lines.extend(first_line..=last_line);

        let number = self.frames.len();
        self.frames.push(FrameRow(file, frame.line, inlined_name(frame)));
        self.frame_numbers.insert(frame, number);
        number
    }

    fn file_number(&mut self, frame: &'a Frame) -> usize {
        if let Some(number) = self.files.iter().position(|file| file.frame.path == frame.path) {
            return number;
        }
        self.files.push(SourceFile { frame, lines: BTreeSet::new() });
        self.files.len() - 1
    }
}

fn file_data<'a>(file: &SourceFile<'a>, sources: &'a Sources) -> FileData<'a> {
    let all_lines = sources.lines(file.frame).unwrap_or_default();
    let mut lines = BTreeMap::new();
    for &number in &file.lines {
        if let Some(text) = all_lines.get(number as usize - 1) {
            lines.insert(number, text.as_str());
        }
    }
    FileData { name: file_name(file.frame), path: &file.frame.file, lines }
}

fn value_row<'a>(value: &'a explain::Value, detail: &'a Detail) -> ValueRow<'a> {
    let definition = detail.listing.definition(value, detail.explanation.step);
    let ir = definition.and_then(|step| detail.listing.step(step).origin.ir.as_deref());
    let ir_name = ir.and_then(|ir| ir.split_once(" = ")).map(|(name, _)| name);
    let alias = value.variable.as_deref().or(ir_name);
    let ranges: Vec<u32> = value.ranges.iter().flat_map(|range| [range.start, range.end]).collect();
    ValueRow(&value.name, value.class.units(), bits(value.class), ranges, alias, &value.defs, &value.uses)
}
