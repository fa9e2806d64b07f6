//! A launch in GPGPU-Sim, through its own `libcudart.so`.
//!
//! Its `cuModuleLoad` and `cuMemAlloc` report success and do nothing, so this takes the one path that loads bare PTX.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use anyhow::Result;

use crate::device::{self, Measured, Unavailable, call};
use crate::job::{Job, PTX_FILE};

const HOST_TO_DEVICE: c_int = 1;
const DEVICE_TO_HOST: c_int = 2;
const INPUT_IS_PTX: c_int = 1;
/// `GPGPU_Context()` and `gpgpu_context::gpgpu_ptx_info_load_from_filename(const char *, unsigned)`.
const CONTEXT: &str = "_Z13GPGPU_Contextv";
const LOAD_RESOURCES: &str = "_ZN13gpgpu_context33gpgpu_ptx_info_load_from_filenameEPKcj";

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Where its Makefile or its CMake build puts the library.
fn find_library() -> Result<PathBuf> {
    let root = std::env::var_os("GPGPUSIM_ROOT").ok_or_else(|| Unavailable("GPGPUSIM_ROOT is not set".into()))?;
    let lib = PathBuf::from(root).join("lib");
    let configured = std::env::var_os("GPGPUSIM_CONFIG").map(|config| lib.join(config));
    let children = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut builds: Vec<PathBuf> = children(lib.clone()).flat_map(children).flat_map(children).collect();
    builds.sort_by_key(|build| (!build.ends_with("release"), build.clone()));
    let found = configured.into_iter().chain(builds).map(|build| build.join("libcudart.so")).find(|path| path.exists());
    Ok(found.ok_or_else(|| {
        Unavailable(format!("there is no libcudart.so under {}; is the simulator built?", lib.display()))
    })?)
}

/// It runs `ptxas -v` for a kernel's resources and cannot parse a recent one's output, so it gets a stand-in.
fn write_ptxas(job: &Job, registers: u32, shared_bytes: u64) -> Result<()> {
    let kernel = &job.kernel;
    let report = format!(
        "ptxas info    : Compiling entry function '{kernel}' for 'sm_70'\nptxas info    : Used {registers} registers, {shared_bytes} bytes smem\n"
    );
    std::fs::create_dir_all("bin")?;
    std::fs::write("resources.txt", report)?;
    std::fs::write("bin/ptxas", "#!/bin/sh\ncat resources.txt >&2\n")?;
    Ok(std::fs::set_permissions("bin/ptxas", std::fs::Permissions::from_mode(0o755))?)
}

/// The figures are in its log.
pub fn launch(
    job: &Job,
    buffers: &mut [Vec<u8>],
    functional: bool,
    registers: u32,
    shared_bytes: u64,
) -> Result<Measured> {
    let path = find_library()?;
    write_ptxas(job, registers, shared_bytes)?;
    let (name, file) = (CString::new(&*job.kernel)?, CString::new(PTX_FILE)?);
    let (name, file) = (name.as_ptr(), file.as_ptr());
    // The simulator appends the file's name to this variable, in place.
    let mut variable = b"PTX_JIT_PATH=.".to_vec();
    variable.resize(256, 0);

    // SAFETY: no other thread exists while the environment is set, and `variable` is never freed. The signatures are
    // those of GPGPU-Sim 4.2, and each copy is as long as its host buffer.
    unsafe {
        libc::putenv(variable.leak().as_mut_ptr().cast());
        std::env::set_var("CUDA_INSTALL_PATH", ".");
        std::env::set_var("PTX_SIM_MODE_FUNC", if functional { "1" } else { "0" });
        // Otherwise its last words before an abort are lost.
        libc::setvbuf(stdout, null_mut(), libc::_IOLBF, 0);

        let library = device::open(path.as_os_str())?;
        call!(library, "cuLinkAddFile_v2", null() => *const c_void, INPUT_IS_PTX => c_int, file => *const c_char,
            0 => c_uint, null() => *const c_void, null() => *const c_void)?;
        let context = library.get::<unsafe extern "C" fn() -> *mut c_void>(CONTEXT)?();
        library.get::<unsafe extern "C" fn(*mut c_void, *const c_char, c_uint)>(LOAD_RESOURCES)?(context, file, 70);
        type Register =
            unsafe extern "C" fn(usize, *const c_char, *const c_char, *const c_char, c_int, usize, usize, usize, usize);
        library.get::<Register>("__cudaRegisterFunction")?(1, name, name, name, -1, 0, 0, 0, 0);

        let mut addresses = vec![0_u64; buffers.len()];
        for (address, buffer) in addresses.iter_mut().zip(&*buffers) {
            call!(library, "cudaMalloc", address => *mut u64, buffer.len() => usize)?;
            call!(library, "cudaMemcpy", *address => u64, buffer.as_ptr() => *const u8, buffer.len() => usize, HOST_TO_DEVICE => c_int)?;
        }
        device::launch(library, name.cast(), job, &addresses)?;
        call!(library, "cudaDeviceSynchronize")?;
        for (index, buffer) in buffers.iter_mut().enumerate().filter(|(index, _)| job.buffers[*index].output) {
            call!(library, "cudaMemcpy", buffer.as_mut_ptr() => *mut u8, addresses[index] => u64, buffer.len() => usize, DEVICE_TO_HOST => c_int)?;
        }
    }
    Ok(Measured::default())
}
