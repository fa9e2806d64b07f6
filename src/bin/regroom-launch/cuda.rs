//! This module wraps the few calls of the CUDA driver that a launch needs.
//!
//! It uses cudarc's `result` layer, which makes one call of the driver for each of ours. The `safe` layer above it
//! allocates from memory pools and records events of its own, which a measurement is better off without. Nothing is
//! ever freed, since the process ends with the job.
//!
//! cudarc panics if it cannot load the driver, or if the driver lacks a function at the time of its first call.
//! [`Gpu::open`] rules out both, and every other call needs a value that comes from a [`Gpu`]. The calls that few jobs
//! need look for their own functions.

use std::ffi::{CString, c_int};

use anyhow::{Context, Result, anyhow, ensure};
use cudarc::driver::result::{self, DriverError, ctx, event, function, module, occupancy, primary_ctx, stream};
use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags, CUfunction_attribute, CUresult};

use crate::device::{self, KernelParams, Unavailable};
use crate::job::KernelLaunch;

/// These are the functions of the driver that every job calls. Drivers for CUDA 11, 12 and 13 have each of them.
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

/// These errors are the machine's and not the job's: it is out of memory, its GPU is missing, busy, faulty or of another
/// kind, its driver is too old or does not fit its kernel module, or MPS fails.
const MACHINE_ERRORS: [u32; 24] =
    [2, 3, 4, 35, 46, 100, 101, 102, 200, 209, 214, 220, 221, 222, 223, 304, 802, 803, 804, 805, 806, 807, 808, 999];

/// The machine's first GPU.
pub struct Gpu {
    pub name: String,
    device: sys::CUdevice,
}

impl Gpu {
    /// Fails with [`Unavailable`] if the machine has no driver or no GPU.
    pub fn open() -> Result<Self> {
        // cudarc tries this name too, after `libcuda.so`. Trying it first gives the loader's own reason for a failure.
        device::open("libcuda.so.1".as_ref())?;
        require(&DRIVER_FUNCTIONS)?;
        initialise_driver()?;

        let device = result::device::get(0).map_err(failed("cuDeviceGet")).map_err(no_usable_gpu)?;
        let name = result::device::get_name(device).map_err(failed("cuDeviceGetName")).map_err(no_usable_gpu)?;
        Ok(Self { name, device })
    }

    /// Makes the primary context current on this thread, and loads a cubin or PTX into it.
    pub fn load(&self, mut image: Vec<u8>) -> Result<CudaModule> {
        // The driver takes PTX as a C string.
        image.push(0);

        // SAFETY: the driver has returned the device and the context, and the image outlives the call.
        unsafe {
            let context = primary_ctx::retain(self.device).map_err(failed("cuDevicePrimaryCtxRetain"));
            ctx::set_current(context.map_err(no_usable_gpu)?).map_err(failed("cuCtxSetCurrent"))?;
            let module = module::load_data(image.as_ptr().cast())
                .map_err(failed("cuModuleLoadData"))
                .context("is the manifest's `gpu` this machine's, and the driver as new as ptxas?")?;
            Ok(CudaModule(module))
        }
    }

    /// Returns memory so large that writing all of it leaves nothing else in L2.
    pub fn allocate_to_evict_l2(&self) -> Result<Allocation> {
        require(&["cuDeviceGetAttribute", "cuMemsetD8_v2"])?;
        // SAFETY: the driver has returned the device.
        let bytes = unsafe {
            result::device::get_attribute(self.device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)
        };
        self.allocate(2 * bytes.map_err(failed("cuDeviceGetAttribute"))?.max(1) as usize)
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

fn require(functions: &[&str]) -> Result<(), Unavailable> {
    for &name in functions {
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
    move |DriverError(code)| {
        let message = format!("{function} failed with CUDA error {}", code as u32);
        if MACHINE_ERRORS.contains(&(code as u32)) { Unavailable(message).into() } else { anyhow!(message) }
    }
}

fn no_usable_gpu(error: anyhow::Error) -> Unavailable {
    Unavailable(format!("no usable GPU: {error}"))
}

pub struct CudaModule(sys::CUmodule);

impl CudaModule {
    pub fn kernel(&self, name: &str) -> Result<CudaFunction> {
        // SAFETY: the module is never unloaded.
        let function = unsafe { module::get_function(self.0, CString::new(name)?) };
        Ok(CudaFunction(function.map_err(failed("cuModuleGetFunction"))?))
    }

    /// Returns the first `bytes` of the variable `name`.
    pub fn variable(&self, name: &str, bytes: usize) -> Result<Allocation> {
        require(&["cuModuleGetGlobal_v2"])?;
        let (mut address, mut size) = (0, 0);
        // SAFETY: the module is never unloaded, and the three pointers outlive the call.
        let code = unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut size, self.0, CString::new(name)?.as_ptr()) };
        code.result().map_err(failed("cuModuleGetGlobal_v2"))?;
        ensure!(bytes <= size, "`{name}` has {size} bytes, and the job has {bytes} for it");
        Ok(Allocation { address, bytes })
    }
}

pub struct CudaFunction(sys::CUfunction);

impl CudaFunction {
    /// Opts in to `bytes` of dynamic shared memory, which a launch with more than 48 KiB needs.
    pub fn allow_dynamic_shared(&self, bytes: u32) -> Result<()> {
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is still loaded, and the driver checks the size.
        unsafe { function::set_function_attribute(self.0, attribute, bytes as c_int) }
            .map_err(failed("cuFuncSetAttribute"))
    }

    pub fn registers(&self) -> Result<i32> {
        // SAFETY: the function is still loaded, and every driver knows this attribute.
        unsafe { function::get_function_attribute(self.0, CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS) }
            .map_err(failed("cuFuncGetAttribute"))
    }

    pub fn blocks_per_sm(&self, launch: &KernelLaunch) -> Result<i32> {
        let threads = launch.block.iter().product::<u32>() as c_int;
        // SAFETY: the function is still loaded, and the call only computes a number.
        unsafe { occupancy::max_active_block_per_multiprocessor(self.0, threads, launch.dynamic_shared as usize) }
            .map_err(failed("cuOccupancyMaxActiveBlocksPerMultiprocessor"))
    }

    /// Queues a launch on the default stream.
    pub fn launch(&self, launch: &KernelLaunch, arguments: &KernelParams) -> Result<()> {
        let mut pointers = arguments.pointers();
        let grid = launch.grid.into();
        let block = launch.block.into();
        // SAFETY: `prepare` checked the arguments against the kernel's signature, and the driver has copied them when
        // it returns. A kernel that misbehaves harms only this job's process.
        unsafe { result::launch_kernel(self.0, grid, block, launch.dynamic_shared, stream::null(), &mut pointers) }
            .map_err(failed("cuLaunchKernel"))
    }
}

/// An allocation is a piece of the GPU's memory. Each copy covers all of it.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub address: u64,
    bytes: usize,
}

impl Allocation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn copy_from_host(&self, source: &[u8]) -> Result<()> {
        assert_eq!(source.len(), self.bytes);
        // SAFETY: the allocation is never freed, and has room for all of `source`.
        unsafe { result::memcpy_htod_sync(self.address, source) }.map_err(failed("cuMemcpyHtoD_v2"))
    }

    pub fn copy_from_device(&self, source: &Self) -> Result<()> {
        assert_eq!(source.bytes, self.bytes);
        // SAFETY: the allocations are never freed, and the two sides have the same length.
        unsafe { result::memcpy_dtod_sync(self.address, source.address, self.bytes) }.map_err(failed("cuMemcpyDtoD_v2"))
    }

    /// Only the allocation from [`Gpu::allocate_to_evict_l2`] may be cleared, since that looks for the function.
    pub fn clear(&self) -> Result<()> {
        // SAFETY: the allocation is never freed, and has that many bytes.
        unsafe { result::memset_d8_sync(self.address, 0, self.bytes) }.map_err(failed("cuMemsetD8_v2"))
    }

    pub fn copy_to_host(&self, destination: &mut [u8]) -> Result<()> {
        assert_eq!(destination.len(), self.bytes);
        // SAFETY: the allocation is never freed, and `destination` has room for all of it.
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
