//! Tells a profile's kind from its content, and hands it to the reader for that kind.

use std::io::{BufReader, Cursor, Read};
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::file::{Opened, read_line};
use super::kernels::Profile;
use super::table::{Header, Table};
use super::{kineto, ncu, nsys, rocprof, simulator, sqlite};
use crate::toolchain::Exporter;
use crate::{Error, text};

/// This ends the message about a file that is no profile.
pub(crate) const KINDS: &str = "regroom reads PyTorch's traces, the reports of Nsight Systems and Nsight Compute with \
    their exports, rocprof's CSV of kernels, and GPGPU-Sim's log; docs/profiles.md shows how to record each";

/// Reads the profile at `path`, or on standard input if the path is `-`. It is an error if no kernel ran.
pub(crate) fn read(path: &Path) -> Result<Profile, Error> {
    let file = Opened::at(path)?;
    let name = file.name.clone();
    read_if_profile(file)?.ok_or_else(|| Error::input(format!("{name} is not a profile; {KINDS}")))
}

/// Returns `None` for a file of another kind.
pub(crate) fn read_if_profile(file: Opened) -> Result<Option<Profile>, Error> {
    let name = file.name.clone();
    if text::normalized(&file.start).trim_ascii().is_empty() && file.start.len() < 1 << 16 {
        return Err(Error::input(format!("{name} is empty")));
    }
    text::reject_unmarked_utf16(&name, &file.start)?;
    by_kind(file).map_err(|error| error.within(name))
}

/// Returns whether a profiler has printed some of this text. The rest is then the program's output, whatever it is like.
pub(crate) fn has_profilers_lines(start: &[u8]) -> bool {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^(==PROF== |"ID","Process ID",|[ *]*GPGPU-Sim[ :])"#).expect("the pattern is valid")
    });
    LINE.is_match(start)
}

fn by_kind(file: Opened) -> Result<Option<Profile>, Error> {
    let file = file.unpacked()?;
    if let Some(exporter) = Exporter::of_report(&file.start) {
        return exported(file, exporter);
    }
    // NVIDIA does not document how a report starts, so its name counts if nothing else is recognised.
    let named_as_report = file.path.clone().and_then(|path| Some((Exporter::of_extension(&path)?, path)));
    match (of_open_format(file)?, named_as_report) {
        (None, Some((exporter, path))) => exported(Opened::at(&path)?, exporter),
        (profile, _) => Ok(profile),
    }
}

fn exported(report: Opened, exporter: Exporter) -> Result<Option<Profile>, Error> {
    let name = report.name.clone();
    let export = report.with_path(|path| exporter.export(path, &name))?;
    let profile = of_open_format(Opened::at(&export.path)?)?;
    profile.ok_or_else(|| Error::input("the report has no kernels")).map(Some)
}

fn of_open_format(file: Opened) -> Result<Option<Profile>, Error> {
    if file.start.starts_with(b"SQLite format 3") {
        return file.with_path(sqlite::read).map(Some);
    }
    of_text(file.decoded()?)
}

fn of_text(file: Opened) -> Result<Option<Profile>, Error> {
    static JSON: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\A\s*(\{\s*(["}]|\z)|\[\s*([{\]]|\z))"#).expect("the pattern is valid"));

    // A program may print a stray zero, but text does not have many.
    if memchr::memchr_iter(0, &file.start).count() > 64 {
        return Ok(None);
    }
    // The program may have printed JSON of its own before the profiler's table.
    let is_header = |line: &str| Header::of(line).is_some_and(|header| reader_of(&header).is_some());
    let has_table = || has_profilers_lines(&file.start) || String::from_utf8_lossy(&file.start).lines().any(is_header);
    if JSON.is_match(&file.start) && !has_table() {
        return kineto::read(file.into_reader()).map(Some);
    }

    let mut text = BufReader::with_capacity(1 << 16, file.into_reader());
    let mut bytes = Vec::new();
    let mut lines_before = 0;
    let mut problem = None;
    while read_line(&mut text, &mut bytes)? {
        let line = String::from_utf8_lossy(&bytes);
        if simulator::has_written(&line) {
            return simulator::read(Cursor::new(&bytes).chain(text)).map(Some);
        }
        if let Some(header) = Header::of(&line)
            && let Some(read) = reader_of(&header)
        {
            return read(Table::new(header, lines_before, Box::new(Cursor::new(bytes).chain(text)))?).map(Some);
        }
        problem = problem_without_table(&line).or(problem);
        lines_before += u64::from(bytes.ends_with(b"\n"));
    }
    problem.map_or(Ok(None), |problem| Err(Error::input(problem)))
}

type Reader = fn(Table) -> Result<Profile, Error>;

fn reader_of(header: &Header) -> Option<Reader> {
    if ncu::has_written(header) {
        Some(ncu::read)
    } else if nsys::has_written(header) {
        Some(nsys::read)
    } else if rocprof::has_written(header) {
        Some(rocprof::read)
    } else {
        None
    }
}

/// If a profiler has printed `line`, this returns what is wrong with a file in which no table of kernels follows.
fn problem_without_table(line: &str) -> Option<&'static str> {
    let line = line.trim_start();
    if line.starts_with("==PROF==") || line.starts_with("==WARNING== No kernels") {
        Some("this output of Nsight Compute has no kernels in CSV; run `ncu --csv` on a program that launches some")
    } else if line.starts_with("Time (%)") || (line.starts_with("Processing [") && line.contains("] with [")) {
        Some(
            "this output of Nsight Systems has no kernels in CSV; give the .nsys-rep itself, or run \
             `nsys stats --report cuda_gpu_trace --format csv`",
        )
    } else {
        None
    }
}
