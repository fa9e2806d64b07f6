//! This file picks, from a chain of inlined calls, the line that the user would change.

use crate::ir::Frame;

/// Returns the index of the innermost frame in the user's own code. Failing that, a template library's will do.
pub(crate) fn own_index(frames: &[Frame]) -> usize {
    (0..frames.len()).min_by_key(|&index| owner(&frames[index])).unwrap_or(0)
}

pub(crate) fn own_frame(frames: &[Frame]) -> Option<&Frame> {
    frames.get(own_index(frames))
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    User,
    /// An installed library of algorithms, such as CUB or CUTLASS.
    Library,
    /// The compiler's own headers, and the standard library of the language.
    Language,
}

/// Debug information does not say whose a file is, so this goes by where such files are installed.
fn owner(frame: &Frame) -> Owner {
    const LANGUAGE_FOLDERS: [&str; 7] =
        ["/lib/clang/", "/lib/gcc/", "/include/c++/", "/rustc/", "/triton/language/", "/cuda/std/", "/include/crt/"];
    const LIBRARY_FOLDERS: [&str; 4] = ["/usr/include/", "/usr/local/include/", "/.cargo/registry/", "/cccl/"];
    const TOOLKIT_FOLDERS: [&str; 4] = ["cuda", "nvidia", "targets", "site-packages"];

    let path = frame.path.to_string_lossy();
    if LANGUAGE_FOLDERS.iter().any(|folder| path.contains(folder)) {
        return Owner::Language;
    }
    // ROCm has the language's headers in `hip`, beside libraries such as rocPRIM.
    if path.contains("/include/hip/") {
        return Owner::Language;
    }
    if path.starts_with("/opt/rocm") {
        return Owner::Library;
    }
    if let Some((toolkit, header)) = path.rsplit_once("/include/") {
        // A toolkit is `cuda`, `cuda-13.0` or the like, and a project's `src/cuda/include` is none.
        let is_versioned =
            |folder: &str| folder.strip_prefix("cuda-").is_some_and(|rest| rest.starts_with(char::is_numeric));
        let is_installed = ["/usr/", "/opt/"].iter().any(|root| toolkit.starts_with(root));
        let is_toolkit = |folder: &str| {
            is_versioned(folder) || (TOOLKIT_FOLDERS.contains(&folder) && (folder != "cuda" || is_installed))
        };
        if toolkit.split('/').any(is_toolkit) {
            return if header.contains('/') { Owner::Library } else { Owner::Language };
        }
    }
    if LIBRARY_FOLDERS.iter().any(|folder| path.contains(folder)) { Owner::Library } else { Owner::User }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(paths: &[&str]) -> usize {
        let frames: Vec<Frame> = paths.iter().map(|&path| Frame { path: path.into(), ..Frame::default() }).collect();
        own_index(&frames)
    }

    #[test]
    fn the_users_innermost_line_comes_before_any_header() {
        let shuffle = "/usr/local/cuda-13.0/include/sm_30_intrinsics.hpp";
        let scan = "/usr/local/cuda/include/cub/block/block_scan.cuh";
        assert_eq!(own(&[shuffle, scan, "/home/a/helper.cuh", "/home/a/main.cu"]), 2);
        assert_eq!(own(&[shuffle, scan, scan]), 1);
        assert_eq!(own(&["/env/site-packages/triton/language/standard.py", "/home/a/norm.py"]), 1);
        assert_eq!(own(&["/home/a/src/cuda/include/tile.cuh", "/home/a/main.cu"]), 0);
    }
}
