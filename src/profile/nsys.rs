//! Reads the CSV of `nsys stats`. A trace has a row for each launch, and a summary has one for each kernel or shape.

use super::kernels::{self, Device, Profile, Shape, Tally};
use super::quantity::Quantity;
use super::table::{Header, Row, Table};
use crate::Error;

struct Columns {
    name: usize,
    time: usize,
    /// Only a summary has this.
    instances: Option<usize>,
    /// The summaries of all GPU work have this.
    category: Option<usize>,
    /// `cuda_gpu_trace` has a column for each size, and the other reports have one for all three.
    grid_axes: Option<[usize; 3]>,
    block_axes: Option<[usize; 3]>,
    grid: Option<usize>,
    block: Option<usize>,
    registers: Option<usize>,
    static_shared: Option<usize>,
    dynamic_shared: Option<usize>,
    device: Option<usize>,
}

impl Columns {
    fn of(header: &Header) -> Option<Self> {
        let (instances, category) = (header.column(&["instances"]), header.column(&["category"]));
        let grid_axes = header.axes("grd");
        // The summaries of the host's calls count `Num Calls`, and their traces have no grid.
        let time = match (instances, grid_axes) {
            (Some(_), _) => "totaltime",
            (None, Some(_)) => "duration",
            (None, None) => "kerneldur",
        };
        Some(Self {
            name: header.column(if category.is_some() { &["operation"] } else { &["name", "kernelname"] })?,
            time: header.column(&[time])?,
            instances,
            category,
            grid_axes,
            block_axes: header.axes("blk"),
            grid: header.column(&["gridxyz"]),
            block: header.column(&["blockxyz"]),
            registers: header.column(&["regtrd"]),
            static_shared: header.column(&["stcsmem"]),
            dynamic_shared: header.column(&["dymsmem"]),
            device: header.column(&["device"]),
        })
    }

    fn is_kernel(&self, row: Row) -> bool {
        let is_copy = self.grid_axes.is_some_and(|[x, ..]| row.is_missing(x)) && row.text(self.name).starts_with('[');
        !is_copy && self.category.is_none_or(|category| row.text(category) == "CUDA_KERNEL")
    }

    fn shape(&self, row: Row) -> Result<Shape, Error> {
        // Old versions print no units, and mean nanoseconds and bytes.
        let bytes = |column: Option<usize>| match column {
            Some(column) if !row.is_missing(column) => {
                row.read(column, |cell| cell.bytes(row.header().unit(column).unwrap_or("B")))
            }
            _ => Ok(None),
        };
        let dynamic_shared = bytes(self.dynamic_shared)?;
        Ok(Shape {
            block: row.axes(self.block_axes)?.or(row.triple(self.block)?).and_then(kernels::block),
            is_threads_only: false,
            grid_blocks: row.axes(self.grid_axes)?.or(row.triple(self.grid)?).and_then(kernels::grid_blocks),
            dynamic_shared,
            total_shared: kernels::total_shared(bytes(self.static_shared)?, dynamic_shared),
            registers: row.whole(self.registers)?,
            launches: self.instances.map_or(Ok(1), |column| row.read(column, Quantity::whole))?,
            total_us: row.read(self.time, |cell| cell.microseconds(row.header().unit(self.time).unwrap_or("ns")))?,
        })
    }
}

pub(super) fn has_written(header: &Header) -> bool {
    // The summary of MPI's calls has the same columns, and this one more.
    Columns::of(header).is_some() && !header.has("source")
}

pub(super) fn read(mut table: Table) -> Result<Profile, Error> {
    let columns = Columns::of(&table.header).expect("the header was recognised");
    let mut tally = Tally::default();
    while let Some(row) = table.next_row()? {
        row.require_all_cells()?;
        if !columns.is_kernel(row) {
            continue;
        }
        let kernel = tally.kernel(row.name(columns.name)?, None);
        tally.add(kernel, columns.shape(row)?);
        if let Some(device) = columns.device.map(|column| row.text(column)) {
            // A device is printed as `Tesla T4 (0)`.
            let name = device.rsplit_once(" (").map_or(device, |(name, _)| name);
            tally.ran_on(Device { name: Some(name.to_owned()).filter(|name| !name.is_empty()), ..Device::default() });
        }
    }
    tally.finish(super::sqlite::HOW_TO_RECORD)
}
