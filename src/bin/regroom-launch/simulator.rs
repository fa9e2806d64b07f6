//! This module runs a job in GPGPU-Sim, through the simulator's own `libcudart.so`.
//!
//! The simulator's `cuModuleLoad` and `cuMemAlloc` report success and do nothing, so the code for a GPU cannot drive
//! it. This takes the one path that loads bare PTX, which mixes the driver API, the runtime API and two C++ functions.
//! All signatures are those of GPGPU-Sim 4.2.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use anyhow::{Result, ensure};
use libloading::{Library, Symbol};
use walkdir::{DirEntry, WalkDir};

use crate::device::{self, KernelParams, Unavailable};
use crate::job::{self, Footprint, Job, KernelLaunch, PTX_FILE};
use crate::simulator_log::NEXT_LAUNCH;

const HOST_TO_DEVICE: c_int = 1;
const DEVICE_TO_HOST: c_int = 2;
const INPUT_IS_PTX: c_int = 1;
/// The stand-in for ptxas claims this compute capability, whatever the job's GPU.
const CAPABILITY: c_uint = 70;

/// The mangled name of `GPGPU_Context()`.
const GET_CONTEXT: &str = "_Z13GPGPU_Contextv";
/// The mangled name of `gpgpu_context::gpgpu_ptx_info_load_from_filename(const char *, unsigned)`.
const LOAD_RESOURCES: &str = "_ZN13gpgpu_context33gpgpu_ptx_info_load_from_filenameEPKcj";

type LinkAddFile = unsafe extern "C" fn(
    state: *const c_void,
    input_kind: c_int,
    path: *const c_char,
    option_count: c_uint,
    options: *const c_void,
    option_values: *const c_void,
) -> c_int;
type GetContext = unsafe extern "C" fn() -> *mut c_void;
type LoadResources = unsafe extern "C" fn(context: *mut c_void, path: *const c_char, capability: c_uint);
type RegisterFunction = unsafe extern "C" fn(
    module: usize,
    host_function: *const c_char,
    device_function: *const c_char,
    device_name: *const c_char,
    thread_limit: c_int,
    thread_index: *const c_void,
    block_index: *const c_void,
    block_size: *const c_void,
    grid_size: *const c_void,
);
type Malloc = unsafe extern "C" fn(address: *mut u64, bytes: usize) -> c_int;
type Memcpy = unsafe extern "C" fn(to: *mut u8, from: *const u8, bytes: usize, direction: c_int) -> c_int;
type CopyToSymbol = unsafe extern "C" fn(
    symbol: *const c_char,
    from: *const u8,
    bytes: usize,
    offset: usize,
    direction: c_int,
) -> c_int;
type CopyFromSymbol =
    unsafe extern "C" fn(to: *mut u8, symbol: *const c_char, bytes: usize, offset: usize, direction: c_int) -> c_int;
type LaunchKernel = unsafe extern "C" fn(
    host_function: *const c_char,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    dynamic_shared: c_uint,
    stream: *const c_void,
    arguments: *const *mut c_void,
    extra: *const c_void,
) -> c_int;
type Synchronize = unsafe extern "C" fn() -> c_int;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Runs the job in the current folder, and leaves its outputs in `buffers`. The simulator prints its figures.
///
/// The process must have no other thread yet.
pub fn launch(job: &Job, buffers: &mut [Vec<u8>], functional: bool, footprint: Footprint) -> Result<()> {
    let path = find_library()?;
    let mut kernels = BTreeMap::new();
    for launch in job.sequence() {
        kernels.insert(launch.kernel.as_str(), launch.footprint.unwrap_or(footprint));
    }
    write_stand_in_ptxas(&kernels)?;

    set_up_process(functional);
    let simulator = Simulator { library: device::open(path.as_os_str())? };
    simulator.load_module(&CString::new(PTX_FILE)?)?;
    let mut handles = BTreeMap::new();
    for &name in kernels.keys() {
        handles.insert(name, simulator.register_kernel(name)?);
    }

    let mut addresses = Vec::new();
    for (buffer, bytes) in job.buffers.iter().zip(buffers.iter()) {
        match &buffer.symbol {
            Some(symbol) => {
                simulator.write_variable(symbol, bytes)?;
                // No argument points at a variable.
                addresses.push(0);
            }
            None => addresses.push(simulator.upload(bytes)?),
        }
    }

    for launch in job.sequence() {
        println!("\n{NEXT_LAUNCH}");
        simulator.run(&handles[launch.kernel.as_str()], launch, &KernelParams::new(launch, &addresses)?)?;
    }

    for (index, (buffer, bytes)) in job.buffers.iter().zip(buffers).enumerate() {
        match &buffer.symbol {
            _ if !buffer.output => {}
            Some(symbol) => simulator.read_variable(symbol, bytes)?,
            None => simulator.download(addresses[index], bytes)?,
        }
    }
    Ok(())
}

/// Returns what tells this build of the simulator from any other. Its version stays the same through a user's edits.
pub fn identify() -> Result<String, Unavailable> {
    let path = find_library()?;
    let library =
        std::fs::read(&path).map_err(|error| Unavailable(format!("cannot read {}: {error}", path.display())))?;
    Ok(format!("libcudart.so {}", &job::sha256(&library)[..16]))
}

/// Looks where the simulator's Makefile and its CMake build put the library: `lib/COMPILER/CUDA/PROFILE`.
fn find_library() -> Result<PathBuf, Unavailable> {
    let Some(root) = std::env::var_os("GPGPUSIM_ROOT") else {
        return Err(Unavailable("GPGPUSIM_ROOT is not set".into()));
    };
    let lib = Path::new(&root).join("lib");

    let found = WalkDir::new(&lib).follow_links(true).min_depth(3).max_depth(3);
    let mut builds: Vec<PathBuf> = found.into_iter().flatten().map(DirEntry::into_path).collect();
    // The build that the simulator's setup script chose comes first, and then release builds.
    builds.sort_by_key(|build| (!build.ends_with("release"), build.clone()));
    if let Some(chosen) = std::env::var_os("GPGPUSIM_CONFIG") {
        builds.insert(0, lib.join(chosen));
    }

    for build in builds {
        let library = build.join("libcudart.so");
        if library.exists() {
            return Ok(library);
        }
    }
    Err(Unavailable(format!("there is no libcudart.so under {}; is the simulator built?", lib.display())))
}

/// The simulator runs `ptxas -v` for a kernel's resources, and cannot parse the output of a recent ptxas. It therefore
/// gets a script that prints the job's figures.
fn write_stand_in_ptxas(kernels: &BTreeMap<&str, Footprint>) -> Result<()> {
    let mut report = String::new();
    for (kernel, Footprint { registers, shared_bytes }) in kernels {
        report += &format!("ptxas info    : Compiling entry function '{kernel}' for 'sm_{CAPABILITY}'\n");
        report += &format!("ptxas info    : Used {registers} registers, {shared_bytes} bytes smem\n");
    }
    std::fs::create_dir_all("bin")?;
    std::fs::write("resources.txt", report)?;
    std::fs::write("bin/ptxas", "#!/bin/sh\ncat resources.txt >&2\n")?;
    std::fs::set_permissions("bin/ptxas", std::fs::Permissions::from_mode(0o755))?;
    Ok(())
}

/// Sets the variables that the simulator reads, and readies the C library's `stdout` for it.
fn set_up_process(functional: bool) {
    // The simulator appends the file's name to this variable in place, so the variable needs room to grow.
    let mut jit_path = b"PTX_JIT_PATH=.".to_vec();
    jit_path.resize(256, 0);

    // SAFETY: no other thread exists while the environment is set, and `jit_path` is never freed.
    unsafe {
        libc::putenv(jit_path.leak().as_mut_ptr().cast());
        std::env::set_var("CUDA_INSTALL_PATH", ".");
        std::env::set_var("PTX_SIM_MODE_FUNC", if functional { "1" } else { "0" });
    }

    // Unless its output is flushed at each line, the simulator's last words before an abort are lost.
    // SAFETY: nothing has used the stream yet, and it allocates its own buffer.
    unsafe { libc::setvbuf(stdout, null_mut(), libc::_IOLBF, 0) };
}

struct Simulator {
    library: &'static Library,
}

impl Simulator {
    /// Looks a function up. A library that lacks it is not a simulator that any job could run in.
    ///
    /// # Safety
    ///
    /// `T` must be the function's signature.
    unsafe fn function<T>(&self, name: &str) -> Result<Symbol<'static, T>, Unavailable> {
        // SAFETY: the caller vouches for the type.
        let function = unsafe { self.library.get::<T>(name) };
        function.map_err(|_| Unavailable(format!("the simulator's library has no {name}; is it GPGPU-Sim 4.2?")))
    }

    /// Loads the PTX and the resources of its kernels.
    fn load_module(&self, ptx_file: &CStr) -> Result<()> {
        let path = ptx_file.as_ptr();
        // SAFETY: these are the functions' signatures, and the path outlives the calls.
        unsafe {
            let add_file = self.function::<LinkAddFile>("cuLinkAddFile_v2")?;
            check("cuLinkAddFile_v2", add_file(null(), INPUT_IS_PTX, path, 0, null(), null()))?;

            let get_context = self.function::<GetContext>(GET_CONTEXT)?;
            let load_resources = self.function::<LoadResources>(LOAD_RESOURCES)?;
            load_resources(get_context(), path, CAPABILITY);
        }
        Ok(())
    }

    /// Returns the name as a C string, whose address is the kernel's handle from then on.
    fn register_kernel(&self, name: &str) -> Result<CString> {
        let handle = CString::new(name)?;
        let name = handle.as_ptr();
        let first_module = 1;
        let no_thread_limit = -1;
        // SAFETY: this is the function's signature, and the caller keeps the string until the launches are over.
        unsafe {
            let register = self.function::<RegisterFunction>("__cudaRegisterFunction")?;
            register(first_module, name, name, name, no_thread_limit, null(), null(), null(), null());
        }
        Ok(handle)
    }

    /// The simulator finds a variable by its name, as CUDA did before version 5.
    fn write_variable(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let name = CString::new(name)?;
        // SAFETY: `CopyToSymbol` is the function's signature, and it reads no more than `bytes` holds.
        unsafe {
            let copy = self.function::<CopyToSymbol>("cudaMemcpyToSymbol")?;
            check("cudaMemcpyToSymbol", copy(name.as_ptr(), bytes.as_ptr(), bytes.len(), 0, HOST_TO_DEVICE))
        }
    }

    fn read_variable(&self, name: &str, bytes: &mut [u8]) -> Result<()> {
        let name = CString::new(name)?;
        // SAFETY: `CopyFromSymbol` is the function's signature, and it writes no more than `bytes` holds.
        unsafe {
            let copy = self.function::<CopyFromSymbol>("cudaMemcpyFromSymbol")?;
            check("cudaMemcpyFromSymbol", copy(bytes.as_mut_ptr(), name.as_ptr(), bytes.len(), 0, DEVICE_TO_HOST))
        }
    }

    /// Copies `bytes` into new memory of the simulated device, and returns its address.
    fn upload(&self, bytes: &[u8]) -> Result<u64> {
        let mut address = 0;
        // SAFETY: these are the functions' signatures, and the copy is as long as the host's buffer.
        unsafe {
            let malloc = self.function::<Malloc>("cudaMalloc")?;
            check("cudaMalloc", malloc(&mut address, bytes.len()))?;
            let memcpy = self.function::<Memcpy>("cudaMemcpy")?;
            check("cudaMemcpy", memcpy(address as *mut u8, bytes.as_ptr(), bytes.len(), HOST_TO_DEVICE))?;
        }
        Ok(address)
    }

    fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `Memcpy` is the function's signature, and only the simulator follows `address`. It fills just `bytes`.
        unsafe {
            let memcpy = self.function::<Memcpy>("cudaMemcpy")?;
            check("cudaMemcpy", memcpy(bytes.as_mut_ptr(), address as *const u8, bytes.len(), DEVICE_TO_HOST))
        }
    }

    /// Launches the kernel and waits for it to end.
    fn run(&self, kernel: &CStr, step: &KernelLaunch, arguments: &KernelParams) -> Result<()> {
        let [grid_x, grid_y, grid_z] = step.grid;
        let [block_x, block_y, block_z] = step.block;
        let pointers = arguments.pointers();

        // SAFETY: these are the functions' signatures, and `prepare` checked the arguments against the kernel's.
        unsafe {
            let launch = self.function::<LaunchKernel>("cuLaunchKernel")?;
            let code = launch(
                kernel.as_ptr(),
                grid_x,
                grid_y,
                grid_z,
                block_x,
                block_y,
                block_z,
                step.dynamic_shared,
                null(),
                pointers.as_ptr(),
                null(),
            );
            check("cuLaunchKernel", code)?;

            let synchronize = self.function::<Synchronize>("cudaDeviceSynchronize")?;
            check("cudaDeviceSynchronize", synchronize())
        }
    }
}

fn check(function: &str, code: c_int) -> Result<()> {
    ensure!(code == 0, "{function} failed with CUDA error {code}");
    Ok(())
}
