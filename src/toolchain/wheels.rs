//! This module finds NVIDIA's programs in Python's environments, where pip leaves them off `PATH`.
//!
//! No interpreter is started. The environments are told by variables, and by where regroom itself is installed.

use std::env;
use std::path::{Path, PathBuf};

use super::find;

/// Messages name this command where ptxas or nvdisasm is missing.
pub(crate) const INSTALL_TOOLS: &str = "`pip install 'regroom[cuda]'`";

/// The packages that ship NVIDIA's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wheel {
    Nvidia,
    Triton,
}

/// Each package has its programs in this folder. NVIDIA moved them with CUDA 13.
const FOLDERS: [(Wheel, &str); 3] = [
    (Wheel::Nvidia, "nvidia/cu13/bin"),
    (Wheel::Nvidia, "nvidia/cuda_nvcc/bin"),
    (Wheel::Triton, "triton/backends/nvidia/bin"),
];

impl Wheel {
    /// Returns the package that a program belongs to, however it was found.
    pub fn of(program: &Path) -> Option<Self> {
        let folder = program.parent()?;
        FOLDERS.iter().find(|(_, place)| folder.ends_with(place)).map(|&(wheel, _)| wheel)
    }
}

/// Returns the programs with these `names` for each environment, the nearest environment first.
pub(super) fn programs(names: &[&str]) -> Vec<Vec<PathBuf>> {
    let mut found = Vec::new();
    for sites in environments() {
        let mut places = Vec::new();
        for (_, folder) in FOLDERS {
            for site in &sites {
                places.extend(names.iter().map(|name| site.join(folder).join(name)));
            }
        }
        found.push(places.iter().filter_map(|place| find::first_of([place])).collect());
    }
    found
}

/// Returns the folders that packages are installed into, for each environment.
fn environments() -> Vec<Vec<PathBuf>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);

    // An empty entry stands for the working folder, from which nobody has asked to run programs.
    let python_path = env::var_os("PYTHONPATH").unwrap_or_default();
    let mut environments = vec![env::split_paths(&python_path).filter(|site| !site.as_os_str().is_empty()).collect()];

    if let Ok(this_program) = env::current_exe()
        && let Some(prefix) = this_program.ancestors().nth(2)
    {
        // `pip install --target` puts the packages right beside `bin`.
        environments.push([sites_under(prefix), vec![prefix.to_owned()]].concat());
    }
    let mut prefixes = vec![variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")];
    if variable("PYTHONNOUSERSITE").is_none() {
        prefixes.push(variable("PYTHONUSERBASE").or_else(|| Some(variable("HOME")?.join(".local"))));
    }
    environments.extend(prefixes.iter().flatten().map(|prefix| sites_under(prefix)));
    environments
}

/// Fedora has packages with compiled code in `lib64`, and Debian calls the folder `dist-packages`.
fn sites_under(prefix: &Path) -> Vec<PathBuf> {
    let mut sites = Vec::new();
    for libraries in ["lib", "lib64"] {
        for entry in std::fs::read_dir(prefix.join(libraries)).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b"python3") {
                sites.extend(["site-packages", "dist-packages"].map(|name| entry.path().join(name)));
            }
        }
    }
    sites.sort();
    sites
}
