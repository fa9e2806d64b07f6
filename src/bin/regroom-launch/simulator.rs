//! This module runs a job in GPGPU-Sim, through the simulator's own `libcudart.so`.
//!
//! The simulator's `cuModuleLoad` and `cuMemAlloc` report success and do nothing, so the code for a GPU cannot drive
//! it. This takes the one path that loads bare PTX, which mixes the driver API, the runtime API and two C++ functions.
//! All signatures are those of GPGPU-Sim 4.2.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use anyhow::{Result, ensure};
use libloading::Library;

use crate::device::{self, Arguments, Unavailable};
use crate::job::{Job, PTX_FILE};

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
pub fn launch(job: &Job, buffers: &mut [Vec<u8>], functional: bool, registers: u32, shared_bytes: u64) -> Result<()> {
    let path = find_library()?;
    write_stand_in_ptxas(&job.kernel, registers, shared_bytes)?;
    let kernel = CString::new(job.kernel.as_str())?;

    set_up_process(functional);
    let simulator = Simulator { library: device::open(path.as_os_str())? };
    let ptx_file = CString::new(PTX_FILE)?;
    simulator.load_kernel(&ptx_file, &kernel)?;

    let mut addresses = Vec::new();
    for bytes in buffers.iter() {
        addresses.push(simulator.upload(bytes)?);
    }
    simulator.run(&kernel, job, &Arguments::new(job, &addresses)?)?;

    for (index, bytes) in buffers.iter_mut().enumerate() {
        if job.buffers[index].output {
            simulator.download(addresses[index], bytes)?;
        }
    }
    Ok(())
}

/// Looks where the simulator's Makefile and its CMake build put the library: `lib/COMPILER/CUDA/PROFILE`.
fn find_library() -> Result<PathBuf, Unavailable> {
    let Some(root) = std::env::var_os("GPGPUSIM_ROOT") else {
        return Err(Unavailable("GPGPUSIM_ROOT is not set".into()));
    };
    let lib = Path::new(&root).join("lib");

    let mut builds = Vec::new();
    for compiler in entries(&lib) {
        for cuda in entries(&compiler) {
            builds.extend(entries(&cuda));
        }
    }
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

/// Lists a folder. One that cannot be read counts as empty.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// The simulator runs `ptxas -v` for a kernel's resources, and cannot parse the output of a recent ptxas. It therefore
/// gets a script that prints the job's figures.
fn write_stand_in_ptxas(kernel: &str, registers: u32, shared_bytes: u64) -> Result<()> {
    let report = format!(
        "ptxas info    : Compiling entry function '{kernel}' for 'sm_{CAPABILITY}'\n\
         ptxas info    : Used {registers} registers, {shared_bytes} bytes smem\n"
    );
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
    /// Loads the PTX and the kernel's resources. From then on, the address of `kernel` is the kernel's handle.
    fn load_kernel(&self, ptx_file: &CStr, kernel: &CStr) -> Result<()> {
        let path = ptx_file.as_ptr();
        let name = kernel.as_ptr();

        // SAFETY: these are the functions' signatures, and both strings live until the launch is over.
        unsafe {
            let add_file = self.library.get::<LinkAddFile>("cuLinkAddFile_v2")?;
            check("cuLinkAddFile_v2", add_file(null(), INPUT_IS_PTX, path, 0, null(), null()))?;

            let get_context = self.library.get::<GetContext>(GET_CONTEXT)?;
            let load_resources = self.library.get::<LoadResources>(LOAD_RESOURCES)?;
            load_resources(get_context(), path, CAPABILITY);

            let register = self.library.get::<RegisterFunction>("__cudaRegisterFunction")?;
            let first_module = 1;
            let no_thread_limit = -1;
            register(first_module, name, name, name, no_thread_limit, null(), null(), null(), null());
        }
        Ok(())
    }

    /// Copies `bytes` into new memory of the simulated device, and returns its address.
    fn upload(&self, bytes: &[u8]) -> Result<u64> {
        let mut address = 0;
        // SAFETY: these are the functions' signatures, and the copy is as long as the host's buffer.
        unsafe {
            let malloc = self.library.get::<Malloc>("cudaMalloc")?;
            check("cudaMalloc", malloc(&mut address, bytes.len()))?;
            let memcpy = self.library.get::<Memcpy>("cudaMemcpy")?;
            check("cudaMemcpy", memcpy(address as *mut u8, bytes.as_ptr(), bytes.len(), HOST_TO_DEVICE))?;
        }
        Ok(address)
    }

    fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: this is the function's signature, and the copy is as long as the host's buffer.
        unsafe {
            let memcpy = self.library.get::<Memcpy>("cudaMemcpy")?;
            check("cudaMemcpy", memcpy(bytes.as_mut_ptr(), address as *const u8, bytes.len(), DEVICE_TO_HOST))
        }
    }

    /// Launches the kernel and waits for it to end.
    fn run(&self, kernel: &CStr, job: &Job, arguments: &Arguments) -> Result<()> {
        let [grid_x, grid_y, grid_z] = job.grid;
        let [block_x, block_y, block_z] = job.block;
        let pointers = arguments.pointers();

        // SAFETY: these are the functions' signatures, and `prepare` checked the arguments against the kernel's.
        unsafe {
            let launch = self.library.get::<LaunchKernel>("cuLaunchKernel")?;
            let code = launch(
                kernel.as_ptr(),
                grid_x,
                grid_y,
                grid_z,
                block_x,
                block_y,
                block_z,
                job.dynamic_shared,
                null(),
                pointers.as_ptr(),
                null(),
            );
            check("cuLaunchKernel", code)?;

            let synchronize = self.library.get::<Synchronize>("cudaDeviceSynchronize")?;
            check("cudaDeviceSynchronize", synchronize())
        }
    }
}

fn check(function: &str, code: c_int) -> Result<()> {
    ensure!(code == 0, "{function} failed with CUDA error {code}");
    Ok(())
}
