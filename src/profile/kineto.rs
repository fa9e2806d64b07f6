//! Reads the traces of PyTorch's profiler, Kineto, one event at a time.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{BufReader, Read};

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::error::Category;

use super::kernels::{self, Device, KernelId, Profile, Shape, ShapeKey, Tally};
use crate::Error;

/// Any program can add events, with any type under any key. So a value's type is checked only in a launch.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event")]
struct Event {
    cat: Value,
    name: Value,
    dur: Value,
    args: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event's arguments")]
struct Arguments {
    device: Value,
    correlation: Value,
    /// Only AMD's kernels have this.
    kind: Option<IgnoredAny>,
    grid: Value,
    block: Value,
    #[serde(rename = "shared memory")]
    shared_memory: Value,
    #[serde(rename = "registers per thread")]
    registers: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a device's properties")]
struct DeviceProperties {
    id: Value,
    name: Option<String>,
    compute_major: Value,
    compute_minor: Value,
    num_sms: Value,
    warp_size: Value,
}

/// On AMD, a launch's shape is in the event of the runtime's call, which can be anywhere in the file.
struct WaitingLaunch {
    correlation: u64,
    duration_us: f64,
    kernel: KernelId,
    /// What the kernel's own event tells, as an index into [`Trace::shapes`].
    shape: u32,
}

#[derive(Default)]
struct Trace {
    tally: Tally,
    has_events: bool,
    properties: Vec<DeviceProperties>,
    used_devices: BTreeSet<u64>,
    has_amd_kernels: bool,
    waiting: Vec<WaitingLaunch>,
    /// The correlation and the shape of each call that launches.
    calls: Vec<(u64, u32)>,
    /// There are millions of launches, so each has only an index into these.
    shapes: Vec<Shape>,
    shape_indices: FxHashMap<ShapeKey, u32>,
}

pub(super) fn read(text: impl Read) -> Result<Profile, Error> {
    let mut trace = Trace::default();
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, text));
    json.deserialize_any(&mut trace).and_then(|()| json.end()).map_err(|error| match error.classify() {
        Category::Io => super::file::unreadable(error.into()),
        Category::Eof => Error::input(format!("the trace is cut short in line {}", error.line())),
        Category::Syntax => Error::input(format!("the trace is not valid JSON: {error}")),
        Category::Data => Error::input(format!("this JSON is not a trace of PyTorch's profiler: {error}")),
    })?;
    if !trace.has_events {
        return Err(Error::input("this JSON is not a trace of PyTorch's profiler: it has no `traceEvents`"));
    }
    trace.finish()
}

impl Trace {
    fn add(&mut self, event: Event) -> Result<(), &'static str> {
        let arguments = event.args.unwrap_or_default();
        match event.cat.as_str() {
            Some("kernel" | "Kernel") => {
                let name = event.name.as_str().ok_or("a kernel has no `name`")?;
                let duration_us = event.dur.as_f64().filter(|&duration| duration >= 0.0);
                self.add_kernel(
                    name,
                    duration_us.ok_or("a kernel's `dur` is not a number of microseconds")?,
                    &arguments,
                );
            }
            Some("cuda_runtime" | "Runtime") => self.add_call(event.name.as_str().unwrap_or_default(), &arguments),
            _ => {}
        }
        Ok(())
    }

    fn add_kernel(&mut self, name: &str, duration_us: f64, arguments: &Arguments) {
        let kernel = self.tally.kernel(name, None);
        self.used_devices.extend(whole(&arguments.device));
        let is_amd = arguments.kind.is_some();
        self.has_amd_kernels |= is_amd;

        let shape = Shape {
            block: triple(&arguments.block).and_then(kernels::block),
            // On AMD, only the call tells whether the grid counts blocks or threads.
            grid_blocks: triple(&arguments.grid).and_then(kernels::grid_blocks).filter(|_| !is_amd),
            total_shared: small(&arguments.shared_memory),
            registers: small(&arguments.registers),
            ..Shape::lasting(duration_us)
        };
        match whole(&arguments.correlation) {
            Some(correlation) if shape.total_shared.is_none() => {
                let shape = self.index_of(shape);
                self.waiting.push(WaitingLaunch { correlation, duration_us, kernel, shape });
            }
            _ => self.tally.add(kernel, shape),
        }
    }

    fn add_call(&mut self, function: &str, arguments: &Arguments) {
        let (Some(correlation), Some(block)) = (whole(&arguments.correlation), triple(&arguments.block)) else {
            return;
        };
        let counts_threads = matches!(function, "hipExtModuleLaunchKernel" | "hipHccModuleLaunchKernel");
        let grid_blocks = match triple(&arguments.grid) {
            Some(threads) if counts_threads => kernels::grid_blocks_of_threads(threads, block),
            grid => grid.and_then(kernels::grid_blocks),
        };
        let dynamic_shared = small(&arguments.shared_memory);
        let shape =
            self.index_of(Shape { block: kernels::block(block), grid_blocks, dynamic_shared, ..Shape::default() });
        self.calls.push((correlation, shape));
    }

    fn index_of(&mut self, shape: Shape) -> u32 {
        /// Beyond so many shapes, the first of several similar grids stands for them all.
        const MOST_EXACT: usize = 1 << 16;
        let key = if self.shapes.len() < MOST_EXACT { shape.key() } else { shape.key().with_rounded_grid() };
        *self.shape_indices.entry(key).or_insert_with(|| {
            self.shapes.push(shape);
            self.shapes.len() as u32 - 1
        })
    }

    fn finish(mut self) -> Result<Profile, Error> {
        self.calls.sort_unstable();
        for launch in self.waiting {
            let own = self.shapes[launch.shape as usize];
            let call = self.calls.binary_search_by_key(&launch.correlation, |&(correlation, _)| correlation);
            let called = call.map_or(own, |index| self.shapes[self.calls[index].1 as usize]);
            let shape = Shape { registers: own.registers, launches: 1, total_us: launch.duration_us, ..called };
            self.tally.add(launch.kernel, shape);
        }

        let all: Vec<(Option<u64>, Device)> =
            self.properties.iter().map(|device| (whole(&device.id), device.described(self.has_amd_kernels))).collect();
        // AMD's kernels number their devices in another way than the list does, which is no matter if all are alike.
        let are_alike = all.iter().all(|(_, device)| *device == all[0].1);
        for (id, device) in all {
            if are_alike || (!self.has_amd_kernels && id.is_some_and(|id| self.used_devices.contains(&id))) {
                self.tally.ran_on(device);
            }
        }
        self.tally.finish("record it with `ProfilerActivity.CUDA` among the activities")
    }
}

impl DeviceProperties {
    fn described(&self, has_amd_kernels: bool) -> Device {
        // AMD's devices have a compute capability too, and an MI250's is that of an H100.
        let is_amd = has_amd_kernels
            || small(&self.warp_size) == Some(64)
            || self.name.as_ref().is_some_and(|name| name.contains("AMD"));
        let capability = small(&self.compute_major).zip(small(&self.compute_minor)).filter(|_| !is_amd);
        let gpu = capability.and_then(|(major, minor)| kernels::gpu(major, minor));
        Device { name: self.name.clone(), gpu, multiprocessors: small(&self.num_sms) }
    }
}

/// A trace that went through a data frame has `128.0` for `128`.
fn whole(value: &Value) -> Option<u64> {
    let of_float = || value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0);
    value.as_u64().or_else(|| Some(of_float()? as u64))
}

fn small(value: &Value) -> Option<u32> {
    whole(value)?.try_into().ok()
}

fn triple(value: &Value) -> Option<[u64; 3]> {
    let [x, y, z] = value.as_array()?.as_slice() else { return None };
    Some([whole(x)?, whole(y)?, whole(z)?])
}

/// A trace is an object with `traceEvents`, or only the array of events.
impl<'de> Visitor<'de> for &mut Trace {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "traceEvents" => map.next_value_seed(&mut *self)?,
                "deviceProperties" => self.properties = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        self.has_events = true;
        while let Some(event) = events.next_element()? {
            self.add(event).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

impl<'de> de::DeserializeSeed<'de> for &mut Trace {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}
