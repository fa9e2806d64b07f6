//! Streams the rows of a profiler's CSV, passes over what else the tool has printed, and notices a row that is cut short.

use std::io::{self, Read};

use csv::{ReaderBuilder, StringRecord};

use super::file::unreadable;
use super::quantity::{self, Problem, Quantity};
use crate::Error;

pub(super) struct Header {
    delimiter: u8,
    /// Each title as it is printed.
    titles: Vec<String>,
    /// Each title without its unit, in lower case, and with letters and digits alone.
    keys: Vec<String>,
}

impl Header {
    /// Returns `None` if `line` cannot be the header of a table of kernels.
    pub fn of(line: &str) -> Option<Self> {
        let delimiter = [',', ';', '\t', '|'].into_iter().max_by_key(|&delimiter| line.matches(delimiter).count())?;
        let titles: Vec<String> = line.split(delimiter).map(|title| unquoted(title).to_owned()).collect();
        let key = |title: &String| {
            let name = title.split('(').next().unwrap_or_default();
            name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
        };
        (titles.len() > 2).then(|| Self { delimiter: delimiter as u8, keys: titles.iter().map(key).collect(), titles })
    }

    /// Returns the column with the first of these `keys` that there is.
    pub fn column(&self, keys: &[&str]) -> Option<usize> {
        keys.iter().find_map(|key| self.keys.iter().position(|known| known == key))
    }

    pub fn has(&self, key: &str) -> bool {
        self.column(&[key]).is_some()
    }

    /// Returns the three columns whose keys are `stem` with `x`, `y` and `z`.
    pub fn axes(&self, stem: &str) -> Option<[usize; 3]> {
        let [x, y, z] = ['x', 'y', 'z'].map(|axis| self.column(&[&format!("{stem}{axis}")]));
        Some([x?, y?, z?])
    }

    pub fn titles(&self) -> &[String] {
        &self.titles
    }

    /// Returns the `ns` of `Duration (ns)`.
    pub fn unit(&self, column: usize) -> Option<&str> {
        self.titles[column].split_once('(')?.1.strip_suffix(')')
    }
}

fn unquoted(cell: &str) -> &str {
    cell.trim().trim_matches('"').trim()
}

/// Passes text on, and remembers how it has ended so far.
struct Watched {
    text: Box<dyn Read>,
    last_byte: u8,
    is_in_quotes: bool,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        self.is_in_quotes ^= memchr::memchr_iter(b'"', &buffer[..length]).count() % 2 == 1;
        self.last_byte = buffer[..length].last().copied().unwrap_or(self.last_byte);
        Ok(length)
    }
}

pub(super) struct Table {
    pub header: Header,
    lines_before: u64,
    reader: csv::Reader<Watched>,
    previous: StringRecord,
    current: StringRecord,
    /// The reader is one row ahead, so that it knows the last. This is empty at the end.
    ahead: StringRecord,
    /// The header comes again where several outputs were joined. This counts them.
    headers: u64,
    /// `nsys stats` prints several reports after one another, and this is inside another.
    is_in_other_table: bool,
}

impl Table {
    /// `text` starts with the header.
    pub fn new(header: Header, lines_before: u64, text: Box<dyn Read>) -> Result<Self, Error> {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(header.delimiter);
        let reader = builder.from_reader(Watched { text, last_byte: 0, is_in_quotes: false });
        let [previous, current, ahead] = Default::default();
        let mut table =
            Self { header, lines_before, reader, previous, current, ahead, headers: 0, is_in_other_table: false };
        table.advance()?;
        Ok(table)
    }

    fn advance(&mut self) -> Result<(), Error> {
        std::mem::swap(&mut self.previous, &mut self.current);
        std::mem::swap(&mut self.current, &mut self.ahead);
        self.reader.read_record(&mut self.ahead).map(drop).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => unreadable(error),
            other => Error::input(format!("cannot read the table: {other:?}")),
        })
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, Error> {
        while !self.ahead.is_empty() {
            self.advance()?;
            let cells = || self.current.iter().map(str::trim);
            let has_figures = cells().any(|cell| cell.starts_with(|first: char| first.is_ascii_digit()));
            if self.ahead.is_empty() && !self.is_in_other_table {
                self.check_last_row(has_figures)?;
            }

            if cells().map(unquoted).eq(self.header.titles.iter().map(String::as_str)) {
                self.headers += 1;
                self.is_in_other_table = false;
            } else if !has_figures
                && self.current.len() > 2
                && cells().any(|cell| cell.ends_with("s)") || cell.ends_with("B)"))
            {
                self.is_in_other_table = true;
            } else if !self.is_in_other_table && !self.is_remark(has_figures) {
                return Ok(Some(Row { table: self }));
            }
        }
        Ok(None)
    }

    /// Returns whether the row is empty, or is a line of text such as `==PROF== Disconnected`.
    fn is_remark(&self, has_figures: bool) -> bool {
        !has_figures && self.current.iter().skip(1).all(|cell| cell.trim().is_empty())
    }

    /// Every profiler ends its last line. An editor may not, so a row that is plainly whole is taken without its end.
    fn check_last_row(&self, has_figures: bool) -> Result<(), Error> {
        let Watched { last_byte, is_in_quotes, .. } = *self.reader.get_ref();
        let row = Row { table: self };
        if is_in_quotes {
            return Err(row.error("the file is cut short, or a quote is not closed"));
        }
        if matches!(last_byte, b'\n' | b'\r') || (self.is_remark(has_figures) && self.current.len() == 1) {
            return Ok(());
        }
        if self.current.len() < self.header.titles.len() && self.current.len() != self.previous.len() {
            return Err(row.error("the file is cut short"));
        }

        // A number that has lost digits is shorter than the one above it. The first row has only the one before it.
        let [cell, above] = [&self.current, &self.previous].map(|row| row.iter().next_back().unwrap_or_default());
        let is_number = |cell: &str| cell.parse::<f64>().is_ok();
        let like = if is_number(above) { above } else { self.current.iter().nth_back(1).unwrap_or_default() };
        let is_as_above = cell == above || (is_number(cell) && cell.len() >= like.len());
        let follows_value = cell.is_empty() && self.current.len() < self.header.titles.len();
        if matches!(last_byte, b'"' | b')' | b']') || is_as_above || follows_value {
            return Ok(());
        }
        Err(row.error("the file seems to be cut short; if this line is whole, end it with a line break"))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    table: &'a Table,
}

impl<'a> Row<'a> {
    pub fn header(self) -> &'a Header {
        &self.table.header
    }

    /// Returns which of several joined outputs this row is in.
    pub fn output(self) -> u64 {
        self.table.headers
    }

    pub fn line(self) -> u64 {
        self.table.lines_before + self.table.current.position().map_or(0, csv::Position::line)
    }

    pub fn error(self, problem: &str) -> Error {
        Error::input(format!("line {}: {problem}", self.line()))
    }

    /// Fails unless the row has at least `fewest` cells, and no more than the header. Its figures could otherwise be in
    /// the wrong columns.
    pub fn require_cells(self, fewest: usize) -> Result<(), Error> {
        let (cells, titles) = (self.table.current.len(), self.header().titles.len());
        if cells < fewest {
            return Err(self.error(&format!("the row is cut short after {cells} of {titles} cells")));
        }
        if self.table.current.iter().skip(titles).any(|cell| !cell.trim().is_empty()) {
            return Err(self.error(&format!("the row has {cells} cells, but the header has {titles}")));
        }
        Ok(())
    }

    /// Fails unless the row has a cell for each title.
    pub fn require_all_cells(self) -> Result<(), Error> {
        self.require_cells(self.header().titles.iter().rposition(|title| !title.is_empty()).map_or(0, |last| last + 1))
    }

    pub fn text(self, column: usize) -> &'a str {
        self.table.current.get(column).unwrap_or_default().trim()
    }

    pub fn name(self, column: usize) -> Result<&'a str, Error> {
        Some(self.text(column)).filter(|name| !name.is_empty()).ok_or_else(|| self.error("the kernel has no name"))
    }

    fn quantity(self, column: usize) -> Quantity<'a> {
        // Nsight Compute can print a metric's instances after its value, in parentheses.
        let text = self.text(column).split(" (").next().unwrap_or_default();
        Quantity { text, has_semicolons: self.header().delimiter == b';' }
    }

    pub fn is_missing(self, column: usize) -> bool {
        self.quantity(column).is_missing()
    }

    /// Reads a cell with one of the methods of [`Quantity`], and says where it is if that fails.
    pub fn read<T>(self, column: usize, read: impl FnOnce(Quantity<'a>) -> Result<T, Problem>) -> Result<T, Error> {
        read(self.quantity(column)).map_err(|problem| {
            let cell: String = self.text(column).chars().take(40).collect();
            let title = &self.header().titles[column];
            self.error(&format!("`{}` under `{}` {problem}", cell.escape_debug(), title.escape_debug()))
        })
    }

    /// Returns `None` if there is no such column, or nothing in it.
    pub fn whole<T: TryFrom<u64>>(self, column: Option<usize>) -> Result<Option<T>, Error> {
        let narrowed = |cell: Quantity| T::try_from(cell.whole()?).map_err(|_| "is too large".into());
        column.filter(|&column| !self.is_missing(column)).map(|column| self.read(column, narrowed)).transpose()
    }

    /// Reads sizes that have a column each.
    pub fn axes(self, columns: Option<[usize; 3]>) -> Result<Option<[u64; 3]>, Error> {
        let Some([x, y, z]) = columns.filter(|&[x, ..]| !self.is_missing(x)) else { return Ok(None) };
        Ok(Some([self.read(x, Quantity::whole)?, self.read(y, Quantity::whole)?, self.read(z, Quantity::whole)?]))
    }

    /// Reads sizes that share a column.
    pub fn triple(self, column: Option<usize>) -> Result<Option<[u64; 3]>, Error> {
        let sizes = |cell: Quantity| quantity::triple(cell.text).ok_or("is not three sizes".into());
        column.filter(|&column| !self.is_missing(column)).map(|column| self.read(column, sizes)).transpose()
    }
}
