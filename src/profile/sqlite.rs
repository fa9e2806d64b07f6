//! Reads the SQLite export of Nsight Systems.

use std::collections::BTreeSet;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row};
use rustc_hash::FxHashMap;

use super::kernels::{self, Device, KernelId, Profile, Shape, Tally};
use crate::Error;

pub(super) const HOW_TO_RECORD: &str = "record it with `nsys profile --trace=cuda --cuda-graph-trace=node`";
const LAUNCHES: &str = "CUPTI_ACTIVITY_KIND_KERNEL";

/// What can go wrong inside a query.
enum Failure {
    Sqlite(rusqlite::Error),
    Content(String),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

pub(super) fn read(path: &Path) -> Result<Profile, Error> {
    match tally(path) {
        Ok(tally) => tally.finish(HOW_TO_RECORD),
        Err(Failure::Content(reason)) => Err(Error::input(reason)),
        Err(Failure::Sqlite(error)) => Err(match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Error::input("the database is cut short or damaged")
            }
            _ => Error::input(format!("cannot read the database: {error}")),
        }),
    }
}

fn tally(path: &Path) -> Result<Tally, Failure> {
    // SQLite takes no locks on an immutable file, and makes no journal beside it.
    let uri = format!("file:{}?immutable=1", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC));
    let database = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;

    // SQLite notices missing pages, but fills a last page that is cut short with zeros.
    let page_size: u32 = database.pragma_query_value(None, "page_size", |row| row.get(0))?;
    if path.metadata().is_ok_and(|metadata| !metadata.len().is_multiple_of(page_size.into())) {
        return Err(Failure::Content("the database is cut short".into()));
    }

    let mut tally = Tally::default();
    let present = columns(&database, LAUNCHES)?;
    if present.is_empty() {
        if columns(&database, "StringIds")?.is_empty() {
            return Err(Failure::Content("this database is not an export of Nsight Systems".into()));
        }
        return Ok(tally);
    }

    let wanted = "demangledName shortName mangledName start end blockX blockY blockZ gridX gridY gridZ \
        staticSharedMemory dynamicSharedMemory registersPerThread deviceId";
    let mut query = database.prepare(&select(wanted, &present, LAUNCHES))?;
    let mut rows = query.query([])?;
    let mut by_names: FxHashMap<[Option<i64>; 3], KernelId> = FxHashMap::default();
    let mut devices = BTreeSet::new();
    while let Some(row) = rows.next()? {
        let names = [row.get(0)?, row.get(1)?, row.get(2)?];
        let kernel = match by_names.get(&names) {
            Some(&kernel) => kernel,
            None => *by_names.entry(names).or_insert(kernel(&database, names, &mut tally)?),
        };
        tally.add(kernel, shape(row)?);
        devices.insert(row.get::<_, Option<i64>>(14)?);
    }
    add_devices(&database, &devices, &mut tally)?;
    Ok(tally)
}

/// Returns none if there is no such table. A view does not count, since it could run forever.
fn columns(database: &Connection, table: &str) -> rusqlite::Result<Vec<String>> {
    let query = "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name = ?";
    database.prepare(query)?.query_map([table], |row| row.get(0))?.collect()
}

/// The columns vary with the version of Nsight Systems. One that is missing reads as null.
fn select(wanted: &str, present: &[String], table: &str) -> String {
    let column = |name| if present.iter().any(|column| column == name) { format!("\"{name}\"") } else { "NULL".into() };
    format!("SELECT {} FROM {table}", wanted.split_whitespace().map(column).collect::<Vec<_>>().join(", "))
}

fn kernel(database: &Connection, names: [Option<i64>; 3], tally: &mut Tally) -> Result<KernelId, Failure> {
    let string = |id: Option<i64>| {
        let text = |row: &Row| Ok(String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?).into_owned());
        database.query_row("SELECT value FROM StringIds WHERE id = ?", [id], text).optional()
    };
    let [demangled, short, mangled] = names;
    let symbol = string(mangled)?.filter(|symbol| !symbol.is_empty());
    let Some(name) = string(demangled)?.or(string(short)?).or(symbol.clone()) else {
        return Err(Failure::Content("a kernel's name is missing from the table `StringIds`".into()));
    };
    Ok(tally.kernel(&name, symbol.as_deref()))
}

fn shape(row: &Row) -> Result<Shape, Failure> {
    let (start, end): (Option<i64>, Option<i64>) = (row.get(3)?, row.get(4)?);
    let Some(nanoseconds @ 0..) = start.zip(end).and_then(|(start, end)| end.checked_sub(start)) else {
        return Err(Failure::Content("a launch has no time, or ends before it starts".into()));
    };
    let size = |column| row.get::<_, Option<u32>>(column);
    let triple = |first: usize| -> rusqlite::Result<[u64; 3]> {
        Ok([size(first)?, size(first + 1)?, size(first + 2)?].map(|size| size.unwrap_or(0).into()))
    };
    let (static_shared, dynamic_shared) = (size(11)?, size(12)?);
    Ok(Shape {
        block: kernels::block(triple(5)?),
        grid_blocks: kernels::grid_blocks(triple(8)?),
        dynamic_shared,
        total_shared: kernels::total_shared(static_shared, dynamic_shared),
        registers: size(13)?,
        ..Shape::lasting(nanoseconds as f64 / 1e3)
    })
}

fn add_devices(database: &Connection, used: &BTreeSet<Option<i64>>, tally: &mut Tally) -> rusqlite::Result<()> {
    const GPUS: &str = "TARGET_INFO_GPU";
    const CUDA_DEVICES: &str = "TARGET_INFO_CUDA_DEVICE";
    let present = columns(database, GPUS)?;
    if present.is_empty() {
        return Ok(());
    }

    // A launch has CUDA's number for its device, which `CUDA_VISIBLE_DEVICES` can make another than the system's.
    let mut gpu_ids = BTreeSet::new();
    let of_cuda = columns(database, CUDA_DEVICES)?;
    if !of_cuda.is_empty() {
        let mut query = database.prepare(&select("cudaId gpuId", &of_cuda, CUDA_DEVICES))?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            if used.contains(&row.get(0)?) {
                gpu_ids.insert(row.get::<_, Option<i64>>(1)?);
            }
        }
    }
    let gpu_ids = if gpu_ids.is_empty() { used } else { &gpu_ids };

    let mut query = database.prepare(&select("id name computeMajor computeMinor smCount", &present, GPUS))?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        if gpu_ids.contains(&row.get(0)?) {
            let capability = row.get::<_, Option<u32>>(2)?.zip(row.get(3)?);
            let gpu = capability.and_then(|(major, minor)| kernels::gpu(major, minor));
            tally.ran_on(Device { name: row.get(1)?, gpu, multiprocessors: row.get(4)? });
        }
    }
    Ok(())
}
