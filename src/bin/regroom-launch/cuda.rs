//! Launches on a GPU, through the driver API.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use anyhow::{Result, ensure};

use crate::device::{self, Measured, Unavailable, call};
use crate::job::{CUBIN_FILE, Job, PTX_FILE};

type Handle = *mut c_void;

const ATTRIBUTE_REGISTERS: c_int = 4;
const ATTRIBUTE_MAX_DYNAMIC_SHARED: c_int = 8;

pub fn launch(job: &Job, buffers: &mut [Vec<u8>], warm_up: u32, repeats: u32) -> Result<Measured> {
    ensure!(repeats > 0, "a job needs at least one timed launch");
    let library = device::open("libcuda.so.1".as_ref())?;
    // The binary is what ptxas's figures describe. The driver's own compiler may allocate otherwise.
    let mut image = std::fs::read(CUBIN_FILE).or_else(|_| std::fs::read(PTX_FILE))?;
    image.push(0);
    let name = CString::new(&*job.kernel)?;
    let [mut context, mut module, mut function, mut start, mut stop]: [Handle; 5] = [null_mut(); 5];
    let (mut gpu, mut gpu_name, mut registers, mut blocks, mut times) = (0, [0_u8; 256], 0, 0, Vec::new());
    let (threads, dynamic) = (job.block.iter().product::<u32>() as c_int, job.dynamic_shared);

    // SAFETY: these are the driver API's signatures. Every pointer outlives its call, and each copy is as long as its
    // host buffer.
    unsafe {
        let unavailable = |error: anyhow::Error| Unavailable(format!("no usable GPU: {error}"));
        call!(library, "cuInit", 0 => c_uint).map_err(unavailable)?;
        call!(library, "cuDeviceGet", &mut gpu => *mut c_int, 0 => c_int).map_err(unavailable)?;
        call!(library, "cuDeviceGetName", gpu_name.as_mut_ptr() => *mut u8, 255 => c_int, gpu => c_int)?;
        call!(library, "cuDevicePrimaryCtxRetain", &mut context => *mut Handle, gpu => c_int).map_err(unavailable)?;
        call!(library, "cuCtxSetCurrent", context => Handle)?;
        call!(library, "cuModuleLoadData", &mut module => *mut Handle, image.as_ptr() => *const u8).map_err(
            |error| error.context("is the manifest's `gpu` this machine's, and the driver as new as ptxas?"),
        )?;
        call!(library, "cuModuleGetFunction", &mut function => *mut Handle, module => Handle, name.as_ptr() => *const c_char)?;
        call!(library, "cuFuncSetAttribute", function => Handle, ATTRIBUTE_MAX_DYNAMIC_SHARED => c_int, dynamic as c_int => c_int)?;
        call!(library, "cuFuncGetAttribute", &mut registers => *mut c_int, ATTRIBUTE_REGISTERS => c_int, function => Handle)?;
        call!(library, "cuOccupancyMaxActiveBlocksPerMultiprocessor", &mut blocks => *mut c_int, function => Handle, threads => c_int, dynamic as usize => usize)?;
        for event in [&mut start, &mut stop] {
            call!(library, "cuEventCreate", event => *mut Handle, 0 => c_uint)?;
        }
        let (mut addresses, mut originals) = (vec![0_u64; buffers.len()], vec![0_u64; buffers.len()]);
        for ((address, original), buffer) in addresses.iter_mut().zip(&mut originals).zip(&*buffers) {
            let no_room = |error: anyhow::Error| Unavailable(format!("the GPU must hold each buffer twice: {error}"));
            call!(library, "cuMemAlloc_v2", address => *mut u64, buffer.len() => usize).map_err(no_room)?;
            call!(library, "cuMemAlloc_v2", original => *mut u64, buffer.len() => usize).map_err(no_room)?;
            call!(library, "cuMemcpyHtoD_v2", *original => u64, buffer.as_ptr() => *const u8, buffer.len() => usize)?;
        }

        for run in 0..u64::from(warm_up) + u64::from(repeats) {
            // A kernel may work in place, so every launch starts from the same data. The copies also keep the GPU busy
            // while the launch is queued, so that the host's delay stays out of the time.
            for ((&address, &original), buffer) in addresses.iter().zip(&originals).zip(&*buffers) {
                call!(library, "cuMemcpyDtoD_v2", address => u64, original => u64, buffer.len() => usize)?;
            }
            let mut milliseconds = 0_f32;
            call!(library, "cuEventRecord", start => Handle, null_mut() => Handle)?;
            device::launch(library, function, job, &addresses)?;
            call!(library, "cuEventRecord", stop => Handle, null_mut() => Handle)?;
            call!(library, "cuEventSynchronize", stop => Handle)?;
            call!(library, "cuEventElapsedTime", &mut milliseconds => *mut f32, start => Handle, stop => Handle)?;
            times.extend((run >= warm_up.into()).then_some(f64::from(milliseconds) * 1000.0));
        }
        for (index, buffer) in buffers.iter_mut().enumerate().filter(|(index, _)| job.buffers[*index].output) {
            call!(library, "cuMemcpyDtoH_v2", buffer.as_mut_ptr() => *mut u8, addresses[index] => u64, buffer.len() => usize)?;
        }
    }

    times.sort_by(f64::total_cmp);
    let quantile = |share: f64| {
        let rank = share * (times.len() - 1) as f64;
        times[rank as usize] * (1.0 - rank.fract()) + times[rank.ceil() as usize] * rank.fract()
    };
    let metrics = [
        ("median_us", quantile(0.5)),
        ("interquartile_us", quantile(0.75) - quantile(0.25)),
        ("min_us", quantile(0.0)),
        ("max_us", quantile(1.0)),
        ("registers", registers.into()),
        ("blocks_per_sm", blocks.into()),
    ];
    let device = CStr::from_bytes_until_nul(&gpu_name)?.to_string_lossy().into_owned();
    let metrics = metrics.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Ok(Measured { device, metrics, ..Measured::default() })
}
