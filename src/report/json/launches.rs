//! The documents of `regroom launches`, for a host's IR and for a profile.

use serde::Serialize;

use super::document::{LineJson, SCHEMA, pretty};
use crate::ir::{Described, LaunchSite};
use crate::profile::{Profile, ProfiledKernel};
use crate::target::BlockSize;

#[derive(Serialize)]
struct LaunchesJson<'a> {
    schema: u32,
    launches: Vec<LaunchSiteJson<'a>>,
}

#[derive(Serialize)]
struct LaunchSiteJson<'a> {
    caller: &'a str,
    kernel: Option<&'a str>,
    grid: [DescribedJson<'a>; 3],
    block: [DescribedJson<'a>; 3],
    dynamic_shared: DescribedJson<'a>,
    arguments: Option<Vec<ArgumentJson<'a>>>,
    #[serde(flatten)]
    line: LineJson<'a>,
}

#[derive(Serialize)]
struct ArgumentJson<'a> {
    r#type: Option<&'a str>,
    value: DescribedJson<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum DescribedJson<'a> {
    Integer(i64),
    Float(f64),
    Expression(&'a str),
    Unknown,
}

pub(crate) fn launches_json(sites: &[LaunchSite]) -> String {
    let launches = sites.iter().map(|site| LaunchSiteJson {
        caller: &site.caller,
        kernel: site.kernel.as_deref(),
        grid: site.grid.each_ref().map(described),
        block: site.block.each_ref().map(described),
        dynamic_shared: described(&site.dynamic_shared),
        arguments: site.arguments.as_ref().map(|arguments| arguments.iter().map(argument).collect()),
        line: LineJson::new(site.line.as_ref()),
    });
    pretty(&LaunchesJson { schema: SCHEMA, launches: launches.collect() })
}

fn argument(argument: &Described) -> ArgumentJson<'_> {
    ArgumentJson { r#type: argument.type_name.as_deref(), value: described(argument) }
}

/// JSON has no number for an infinity or a NaN, so those are given as text.
fn described(value: &Described) -> DescribedJson<'_> {
    match (value.integer, value.float) {
        (Some(integer), _) => DescribedJson::Integer(integer),
        (None, Some(float)) if float.is_finite() => DescribedJson::Float(float),
        _ if value.is_unknown() => DescribedJson::Unknown,
        _ => DescribedJson::Expression(&value.text),
    }
}

#[derive(Serialize)]
struct ProfileLaunchesJson<'a> {
    schema: u32,
    kernels: Vec<LaunchedKernelJson<'a>>,
    devices: Vec<DeviceJson<'a>>,
}

#[derive(Serialize)]
struct LaunchedKernelJson<'a> {
    name: &'a str,
    symbol: Option<&'a str>,
    launches: u64,
    total_us: f64,
    blocks: Option<Vec<[u32; 3]>>,
    threads_only: bool,
    fewest_grid_blocks: Option<u64>,
    most_grid_blocks: Option<u64>,
    dynamic_shared: Option<u32>,
    total_shared: Option<u32>,
    registers: Option<u32>,
}

#[derive(Serialize)]
struct DeviceJson<'a> {
    name: Option<&'a str>,
    gpu: Option<String>,
    multiprocessors: Option<u32>,
}

pub(crate) fn profile_json(profile: &Profile) -> String {
    let devices = profile.devices.iter().map(|device| DeviceJson {
        name: device.name.as_deref(),
        gpu: device.gpu.map(|gpu| gpu.to_string()),
        multiprocessors: device.multiprocessors,
    });
    let kernels = profile.kernels.iter().map(launched_kernel).collect();
    pretty(&ProfileLaunchesJson { schema: SCHEMA, kernels, devices: devices.collect() })
}

fn launched_kernel(kernel: &ProfiledKernel) -> LaunchedKernelJson<'_> {
    let blocks: Vec<[u32; 3]> = kernel.blocks().into_iter().map(BlockSize::dimensions).collect();
    LaunchedKernelJson {
        name: &kernel.name,
        symbol: kernel.symbol.as_deref(),
        launches: kernel.launches,
        total_us: kernel.total_us,
        blocks: (!blocks.is_empty()).then_some(blocks),
        threads_only: kernel.shapes.iter().any(|shape| shape.is_threads_only),
        fewest_grid_blocks: kernel.grid_blocks.as_ref().map(|blocks| *blocks.start()),
        most_grid_blocks: kernel.grid_blocks.as_ref().map(|blocks| *blocks.end()),
        dynamic_shared: kernel.most_dynamic_shared(),
        total_shared: kernel.most_total_shared(),
        registers: kernel.most_registers(),
    }
}
