//! Reads the CSV of rocprof and rocprofv3, which has a row for each launch.

use super::kernels::{self, Profile, Shape, Tally};
use super::quantity::Quantity;
use super::table::{Header, Table};
use crate::Error;

const THREADS: [&str; 2] = ["wgr", "workgroupsize"];
const START: [&str; 2] = ["beginns", "starttimestamp"];

pub(super) fn has_written(header: &Header) -> bool {
    header.has("kernelname") && (header.column(&THREADS).is_some() || header.column(&START).is_some())
}

pub(super) fn read(mut table: Table) -> Result<Profile, Error> {
    let header = &table.header;
    let name = header.column(&["kernelname"]).expect("the header was recognised");
    let (Some(start), Some(end)) = (header.column(&START), header.column(&["endns", "endtimestamp"])) else {
        return Err(Error::input("this CSV of rocprof has no times; record it with `--timestamp on`"));
    };
    let (block_axes, grid_axes) = (header.axes("workgroupsize"), header.axes("gridsize"));
    let (block_threads, grid_threads) = (header.column(&THREADS), header.column(&["grd", "gridsize"]));
    let shared = header.column(&["lds", "ldsperworkgroup", "ldsblocksize", "groupsegmentsize"]);
    // With counters, rocprofv3 repeats a launch for each.
    let has_counters = header.has("countername");

    let mut tally = Tally::default();
    let mut previous_times = None;
    while let Some(row) = table.next_row()? {
        row.require_all_cells()?;
        let times = (row.read(start, Quantity::whole)?, row.read(end, Quantity::whole)?);
        if previous_times.replace(times) == Some(times) && has_counters {
            continue;
        }
        let nanoseconds = times.1.checked_sub(times.0).ok_or_else(|| row.error("the launch ends before it starts"))?;

        let in_x = |threads: Option<u64>| threads.map(|threads| [threads, 1, 1]);
        let block = row.axes(block_axes)?.or(in_x(row.whole(block_threads)?));
        let grid = row.axes(grid_axes)?.or(in_x(row.whole(grid_threads)?));
        let shape = Shape {
            block: block.and_then(kernels::block),
            is_threads_only: block.is_some() && block_axes.is_none(),
            grid_blocks: grid.zip(block).and_then(|(grid, block)| kernels::grid_blocks_of_threads(grid, block)),
            total_shared: row.whole(shared)?,
            ..Shape::lasting(nanoseconds as f64 / 1e3)
        };
        let kernel = tally.kernel(row.name(name)?, None);
        tally.add(kernel, shape);
    }
    tally.finish("record it with `rocprofv3 --kernel-trace --output-format csv`")
}
