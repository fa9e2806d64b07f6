//! This module wraps the few calls of the CUDA driver that a launch needs.
//!
//! It uses cudarc's `result` layer, which makes one call of the driver for each of ours. The `safe` layer above it
//! allocates from memory pools and records events of its own, which a measurement is better off without. Nothing is
//! ever freed, since the process ends with the job.
//!
//! cudarc panics if it cannot load the driver, or if the driver lacks a function at the time of its first call.
//! [`Gpu::open`] rules out both, and every other call needs a value that comes from a [`Gpu`].

use std::ffi::{CString, c_int};

use anyhow::{Context, Result, anyhow};
use cudarc::driver::result::{self, DriverError, ctx, event, function, module, occupancy, primary_ctx, stream};
use cudarc::driver::sys::{self, CUevent_flags, CUfunction_attribute, CUresult};

use crate::device::{self, Arguments, Unavailable};
use crate::job::Job;

/// These are all the functions of the driver that this file calls. Drivers for CUDA 11, 12 and 13 have each of them.
const DRIVER_FUNCTIONS: [&str; 19] = [
    "cuInit",
    "cuDeviceGet",
    "cuDeviceGetName",
    "cuDevicePrimaryCtxRetain",
    "cuCtxSetCurrent",
    "cuModuleLoadData",
    "cuModuleGetFunction",
    "cuFuncSetAttribute",
    "cuFuncGetAttribute",
    "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    "cuMemAlloc_v2",
    "cuMemcpyHtoD_v2",
    "cuMemcpyDtoD_v2",
    "cuMemcpyDtoH_v2",
    "cuEventCreate",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuEventElapsedTime",
    "cuLaunchKernel",
];

/// The machine's first GPU, whose primary context is current on the thread that opened it.
pub struct Gpu {
    pub name: String,
}

impl Gpu {
    /// Fails with [`Unavailable`] if the machine has no driver or no GPU.
    pub fn open() -> Result<Self> {
        load_driver()?;
        initialise_driver()?;

        let device = result::device::get(0).map_err(failed("cuDeviceGet")).map_err(no_usable_gpu)?;
        let name = result::device::get_name(device).map_err(failed("cuDeviceGetName"))?;

        // SAFETY: the driver has just returned the device, and then the context.
        unsafe {
            let context = primary_ctx::retain(device).map_err(failed("cuDevicePrimaryCtxRetain"));
            ctx::set_current(context.map_err(no_usable_gpu)?).map_err(failed("cuCtxSetCurrent"))?;
        }
        Ok(Self { name })
    }

    /// Loads a cubin or PTX, and finds the kernel `name` in it.
    pub fn load_kernel(&self, mut image: Vec<u8>, name: &str) -> Result<Kernel> {
        let name = CString::new(name)?;
        // The driver takes PTX as a C string.
        image.push(0);

        // SAFETY: the image outlives the call, and the driver has returned the module by the time that it is used.
        unsafe {
            let module = module::load_data(image.as_ptr().cast())
                .map_err(failed("cuModuleLoadData"))
                .context("is the manifest's `gpu` this machine's, and the driver as new as ptxas?")?;
            Ok(Kernel(module::get_function(module, name).map_err(failed("cuModuleGetFunction"))?))
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        // SAFETY: the memory starts undefined, but any bytes that are copied from it are valid as `u8`.
        let address = unsafe { result::malloc_sync(bytes) }.map_err(failed("cuMemAlloc_v2"))?;
        Ok(Allocation { address, bytes })
    }

    pub fn create_event(&self) -> Result<Event> {
        Ok(Event(event::create(CUevent_flags::CU_EVENT_DEFAULT).map_err(failed("cuEventCreate"))?))
    }
}

fn load_driver() -> Result<(), Unavailable> {
    // cudarc tries this name too, after `libcuda.so`. Trying it first gives the loader's own reason for a failure.
    device::open("libcuda.so.1".as_ref())?;

    for name in DRIVER_FUNCTIONS {
        // SAFETY: the library is the user's own driver, and the function is only looked up.
        if unsafe { sys::culib().get::<unsafe extern "C" fn()>(name) }.is_err() {
            return Err(Unavailable(format!("the CUDA driver has no {name}; is it for CUDA 11 or later?")));
        }
    }
    Ok(())
}

fn initialise_driver() -> Result<(), Unavailable> {
    match result::init() {
        Ok(()) => Ok(()),
        // The CUDA toolkit has a `libcuda.so` that is only for linking against, and cudarc prefers that name.
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => Err(Unavailable(
            "the libcuda.so that was found is the CUDA toolkit's stub; take its folder out of LD_LIBRARY_PATH".into(),
        )),
        Err(error) => Err(no_usable_gpu(failed("cuInit")(error))),
    }
}

/// Describes an error of the driver's `function`. cudarc's own description does not say which call failed.
fn failed(function: &'static str) -> impl Fn(DriverError) -> anyhow::Error {
    move |DriverError(code)| anyhow!("{function} failed with CUDA error {}", code as u32)
}

fn no_usable_gpu(error: anyhow::Error) -> Unavailable {
    Unavailable(format!("no usable GPU: {error}"))
}

pub struct Kernel(sys::CUfunction);

impl Kernel {
    /// Opts in to `bytes` of dynamic shared memory, which a launch with more than 48 KiB needs.
    pub fn allow_dynamic_shared(&self, bytes: u32) -> Result<()> {
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function's module is never unloaded.
        unsafe { function::set_function_attribute(self.0, attribute, bytes as c_int) }
            .map_err(failed("cuFuncSetAttribute"))
    }

    pub fn registers(&self) -> Result<i32> {
        // SAFETY: the function's module is never unloaded.
        unsafe { function::get_function_attribute(self.0, CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS) }
            .map_err(failed("cuFuncGetAttribute"))
    }

    pub fn blocks_per_sm(&self, job: &Job) -> Result<i32> {
        let threads = job.block.iter().product::<u32>() as c_int;
        // SAFETY: the function's module is never unloaded.
        unsafe { occupancy::max_active_block_per_multiprocessor(self.0, threads, job.dynamic_shared as usize) }
            .map_err(failed("cuOccupancyMaxActiveBlocksPerMultiprocessor"))
    }

    /// Queues a launch on the default stream.
    pub fn launch(&self, job: &Job, arguments: &Arguments) -> Result<()> {
        let mut pointers = arguments.pointers();
        let grid = job.grid.into();
        let block = job.block.into();
        // SAFETY: `prepare` checked the arguments against the kernel's signature, and the driver has copied them when
        // it returns. A kernel that misbehaves harms only this job's process.
        unsafe { result::launch_kernel(self.0, grid, block, job.dynamic_shared, stream::null(), &mut pointers) }
            .map_err(failed("cuLaunchKernel"))
    }
}

/// An allocation is a piece of the GPU's memory. Each copy covers all of it.
pub struct Allocation {
    pub address: u64,
    bytes: usize,
}

impl Allocation {
    pub fn copy_from_host(&self, source: &[u8]) -> Result<()> {
        assert_eq!(source.len(), self.bytes);
        // SAFETY: the allocation is never freed, and the two sides have the same length.
        unsafe { result::memcpy_htod_sync(self.address, source) }.map_err(failed("cuMemcpyHtoD_v2"))
    }

    pub fn copy_from_device(&self, source: &Self) -> Result<()> {
        assert_eq!(source.bytes, self.bytes);
        // SAFETY: the allocations are never freed, and the two sides have the same length.
        unsafe { result::memcpy_dtod_sync(self.address, source.address, self.bytes) }.map_err(failed("cuMemcpyDtoD_v2"))
    }

    pub fn copy_to_host(&self, destination: &mut [u8]) -> Result<()> {
        assert_eq!(destination.len(), self.bytes);
        // SAFETY: the allocation is never freed, and the two sides have the same length.
        unsafe { result::memcpy_dtoh_sync(destination, self.address) }.map_err(failed("cuMemcpyDtoH_v2"))
    }
}

pub struct Event(sys::CUevent);

impl Event {
    /// Has the GPU note the time at which it reaches this point of the default stream.
    pub fn record(&self) -> Result<()> {
        // SAFETY: the event is never destroyed.
        unsafe { event::record(self.0, stream::null()) }.map_err(failed("cuEventRecord"))
    }

    /// Waits for the GPU to reach this event, and returns how long after `start` it did.
    pub fn milliseconds_since(&self, start: &Self) -> Result<f32> {
        // SAFETY: the events are never destroyed.
        unsafe {
            event::synchronize(self.0).map_err(failed("cuEventSynchronize"))?;
            event::elapsed(start.0, self.0).map_err(failed("cuEventElapsedTime"))
        }
    }
}
