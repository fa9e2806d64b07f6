//! Reads the CSV of Nsight Compute.
//!
//! | Layout | A row is | Its unit is |
//! |---|---|---|
//! | Details | One metric of one launch | In the row |
//! | `--page raw` | One launch, with a column for each metric | In the second row |
//! | `--print-summary` | One metric of all launches with one shape | In the row |

use super::kernels::{self, Device, Profile, Shape, Tally};
use super::table::{Header, Row, Table};
use crate::Error;
use crate::symbols::Detail;

/// A figure in `Kbyte` has two decimals, and regroom may move it to a multiple of 16.
const ROUNDED_BYTES: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Metric {
    Duration,
    Threads,
    BlockAxis(usize),
    GridBlocks,
    Registers,
    StaticShared,
    DynamicShared,
    Multiprocessors,
    DeviceName,
}

/// Each metric has a name, and most have a label, which is what the details show unless the user asks for names.
const METRICS: [(&str, Option<&str>, Metric); 12] = [
    ("gpu__time_duration.sum", Some("Duration"), Metric::Duration),
    ("launch__block_size", Some("Block Size"), Metric::Threads),
    ("launch__block_dim_x", None, Metric::BlockAxis(0)),
    ("launch__block_dim_y", None, Metric::BlockAxis(1)),
    ("launch__block_dim_z", None, Metric::BlockAxis(2)),
    ("launch__grid_size", Some("Grid Size"), Metric::GridBlocks),
    ("launch__registers_per_thread", Some("Registers Per Thread"), Metric::Registers),
    ("launch__shared_mem_per_block_static", Some("Static Shared Memory Per Block"), Metric::StaticShared),
    ("launch__shared_mem_per_block_dynamic", Some("Dynamic Shared Memory Per Block"), Metric::DynamicShared),
    ("launch__sm_count", Some("# SMs"), Metric::Multiprocessors),
    ("device__attribute_multiprocessor_count", None, Metric::Multiprocessors),
    ("device__attribute_display_name", None, Metric::DeviceName),
];

impl Metric {
    /// `printed` is a name, a label, or both, as in `Duration (gpu__time_duration.sum)`.
    fn called(printed: &str) -> Option<Self> {
        let printed = printed.rsplit_once(" (").map_or(printed, |(_, name)| name.trim_end_matches(')'));
        METRICS
            .iter()
            .find(|(name, label, _)| name.eq_ignore_ascii_case(printed) || *label == Some(printed))
            .map(|&(.., metric)| metric)
    }
}

/// What the rows of one launch have told so far. In a summary, it stands for several launches.
#[derive(Default)]
struct Launch {
    /// The cells that all its rows have in common.
    identity: Vec<String>,
    output: u64,
    line: u64,
    name: String,
    count: u64,
    duration_us: Option<f64>,
    block: [u64; 3],
    threads: Option<u64>,
    grid_blocks: Option<u64>,
    registers: Option<u32>,
    static_shared: Option<u32>,
    dynamic_shared: Option<u32>,
    is_dynamic_shared_rounded: bool,
    device: Device,
}

impl Launch {
    fn starting_at(row: Row, identity: &[usize]) -> Result<Self, Error> {
        let column = |key| row.header().column(&[key]);
        let capability = column("cc").and_then(|column| {
            let text = row.text(column);
            // A spreadsheet saves 9.0 as 9.
            let (major, minor) = text.split_once(['.', ',']).unwrap_or((text, "0"));
            kernels::gpu(major.parse().ok()?, minor.parse().ok()?)
        });
        Ok(Self {
            identity: identity.iter().map(|&column| row.text(column).to_owned()).collect(),
            output: row.output(),
            line: row.line(),
            name: row.name(column("kernelname").expect("the header was recognised"))?.to_owned(),
            count: row.whole(column("invocations"))?.unwrap_or(1),
            block: row.triple(column("blocksize"))?.unwrap_or_default(),
            grid_blocks: row.triple(column("gridsize"))?.and_then(kernels::grid_blocks),
            device: Device { gpu: capability, ..Device::default() },
            ..Self::default()
        })
    }

    fn has_row(&self, row: Row, identity: &[usize]) -> bool {
        self.output == row.output() && identity.iter().map(|&column| row.text(column)).eq(&self.identity)
    }

    fn record(&mut self, metric: Metric, row: Row, column: usize, unit: &str) -> Result<(), Error> {
        if row.is_missing(column) {
            return Ok(());
        }
        match metric {
            Metric::Duration => self.duration_us = Some(row.read(column, |cell| cell.microseconds(unit))?),
            Metric::Threads => self.threads = row.whole(Some(column))?,
            Metric::BlockAxis(axis) => self.block[axis] = row.whole(Some(column))?.unwrap_or(0),
            Metric::GridBlocks => self.grid_blocks = self.grid_blocks.or(row.whole(Some(column))?),
            Metric::Registers => self.registers = row.whole(Some(column))?,
            Metric::StaticShared => self.static_shared = row.read(column, |cell| cell.bytes(unit))?,
            Metric::DynamicShared => {
                self.dynamic_shared = row.read(column, |cell| cell.bytes(unit))?;
                self.is_dynamic_shared_rounded = unit.starts_with(['K', 'k']);
            }
            Metric::Multiprocessors => self.device.multiprocessors = row.whole(Some(column))?,
            Metric::DeviceName => self.device.name = Some(row.text(column).to_owned()),
        }
        Ok(())
    }

    fn add_to(self, tally: &mut Tally) -> Result<(), Error> {
        let Some(duration_us) = self.duration_us else {
            return Err(Error::input(format!(
                "line {}: the launch has no time; the file is cut short, or ncu needs `--metrics gpu__time_duration.sum`",
                self.line
            )));
        };
        let shaped = kernels::block(self.block);
        let block = shaped.or_else(|| kernels::block([self.threads?, 1, 1]));
        let shape = Shape {
            block,
            is_threads_only: block != shaped,
            grid_blocks: self.grid_blocks,
            dynamic_shared: self.dynamic_shared,
            total_shared: kernels::total_shared(self.static_shared, self.dynamic_shared),
            registers: self.registers,
            launches: self.count,
            total_us: duration_us * self.count as f64,
        };
        let kernel = tally.kernel(&self.name, None);
        tally.add(kernel, shape);
        tally.ran_on(self.device);
        if self.is_dynamic_shared_rounded {
            tally.shared_error = ROUNDED_BYTES;
        }
        Ok(())
    }
}

pub(super) fn has_written(header: &Header) -> bool {
    let has_metrics =
        header.has("metricname") || (header.has("id") && header.titles().iter().any(|title| title.contains("__")));
    header.has("kernelname") && has_metrics
}

pub(super) fn read(mut table: Table) -> Result<Profile, Error> {
    let mut tally = Tally::with_detail(Detail::Shortened);
    match table.header.column(&["metricname"]) {
        Some(metric_name) => read_metric_rows(&mut table, metric_name, &mut tally)?,
        None => read_launch_rows(&mut table, &mut tally)?,
    }
    tally.finish("run `ncu --csv` on a program that launches some")
}

fn read_metric_rows(table: &mut Table, metric_name: usize, tally: &mut Tally) -> Result<(), Error> {
    let header = &table.header;
    let (Some(unit), Some(value)) = (header.column(&["metricunit"]), header.column(&["metricvalue", "average"])) else {
        return Err(Error::input("the header is cut short: it has no `Metric Unit` or no `Metric Value`"));
    };
    let range = header.column(&["minimum"]).zip(header.column(&["maximum"]));
    let keys = ["id", "processid", "hostname", "kernelname", "blocksize", "gridsize", "device", "invocations"];
    let identity: Vec<usize> = keys.iter().filter_map(|key| header.column(&[key])).collect();

    let mut current: Option<Launch> = None;
    while let Some(row) = table.next_row()? {
        // A metric's row lacks the columns for advice.
        row.require_cells(value + 1)?;
        if let Some(finished) = current.take_if(|launch| !launch.has_row(row, &identity)) {
            finished.add_to(tally)?;
        }
        let launch = match &mut current {
            Some(launch) => launch,
            None => current.insert(Launch::starting_at(row, &identity)?),
        };
        let Some(metric) = Metric::called(row.text(metric_name)) else { continue };

        let column = match range {
            Some((least, most)) if row.text(least) != row.text(most) => match metric {
                Metric::Duration => value,
                // The average of several blocks is no block.
                Metric::Threads | Metric::BlockAxis(_) => continue,
                _ => most,
            },
            _ => value,
        };
        launch.record(metric, row, column, row.text(unit))?;
    }
    current.map_or(Ok(()), |last| last.add_to(tally))
}

fn read_launch_rows(table: &mut Table, tally: &mut Tally) -> Result<(), Error> {
    let id = table.header.column(&["id"]).expect("the header was recognised");
    let mut metrics = Vec::new();
    for (column, title) in table.header.titles().iter().enumerate() {
        if let Some(metric) = Metric::called(title).filter(|_| title.contains("__")) {
            metrics.push((metric, column, String::new()));
        }
    }

    while let Some(row) = table.next_row()? {
        row.require_all_cells()?;
        if row.text(id).is_empty() {
            for (_, column, unit) in &mut metrics {
                row.text(*column).clone_into(unit);
            }
            continue;
        }
        let mut launch = Launch::starting_at(row, &[])?;
        for (metric, column, unit) in &metrics {
            launch.record(*metric, row, *column, unit)?;
        }
        launch.add_to(tally)?;
    }
    Ok(())
}
