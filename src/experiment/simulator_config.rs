//! This module gathers the files that configure GPGPU-Sim for a job.

use std::path::{Path, PathBuf};

use super::job_folder::Files;
use super::manifest::{Manifest, Simulator};
use super::plan::L2;
use crate::Error;

const CONFIG_FILE: &str = "gpgpusim.config";
/// Unless this option is 0, copying a buffer to the device leaves it in L2.
const COPIES_FILL_L2: &str = "-gpgpu_perf_sim_memcpy";
/// The configs that come with the simulator are in this folder of it.
const TESTED_CONFIGS: &str = "configs/tested-cfgs";

pub(super) fn simulator_root() -> Option<PathBuf> {
    let root = std::env::var_os("GPGPUSIM_ROOT")?;
    if root.is_empty() { None } else { Some(root.into()) }
}

/// Returns the config with the manifest's options, and the files beside the config that it names.
pub(super) fn files(simulator: &Simulator, manifest: &Manifest) -> Result<Files, Error> {
    let folder = find_config(&simulator.config, manifest)?;

    // Of two values for an option the later one wins, so ours go at the end.
    let mut config = String::from_utf8_lossy(&read(&folder.join(CONFIG_FILE))?).into_owned();
    config += &format!("\n-gpgpu_ptx_use_cuobjdump 0\n{}", shuffle_timings(&config));
    if manifest.contents.timing.l2 == L2::Cold {
        config += &format!("{COPIES_FILL_L2} 0\n");
    }
    for (option, value) in &simulator.options {
        config += &option_line(option, value)?;
        // At each launch the simulator overwrites this size with the default one, so alone it would have no effect.
        if option.trim_start_matches('-') == "gpgpu_shmem_size" {
            config += &option_line("gpgpu_shmem_sizeDefault", value)?;
        }
    }

    let mut files = Files::new();
    for name in file_names(&folder) {
        let path = folder.join(&name);
        let is_named = config.split_whitespace().any(|word| word == name);
        if is_named && name != CONFIG_FILE && path.is_file() {
            files.insert(name, read(&path)?);
        }
    }
    files.insert(CONFIG_FILE.into(), config.into_bytes());
    Ok(files)
}

/// Tells how a run starts under the config among `files`, whose own options may have made it cold.
pub(super) fn l2(files: &Files) -> L2 {
    let config = String::from_utf8_lossy(&files[CONFIG_FILE]);
    let value =
        config.lines().rev().find_map(|line| line.trim().strip_prefix(COPIES_FILL_L2)?.split_whitespace().next());
    if value == Some("0") { L2::Cold } else { L2::Warm }
}

/// Some configs list five integer timings where the simulator reads a sixth for shuffles, and then a shuffle crashes it.
fn shuffle_timings(config: &str) -> String {
    let mut lines = String::new();
    for (option, sixth) in [("-ptx_opcode_latency_int", 32), ("-ptx_opcode_initiation_int", 4)] {
        let listed = config.lines().rev().find_map(|line| line.strip_prefix(option)).unwrap_or_default().trim();
        if listed.split(',').count() == 5 {
            lines += &format!("{option} {listed},{sixth}\n");
        }
    }
    lines
}

/// Returns the folder of the config `name`, which is relative to the manifest or else one of the simulator's own.
fn find_config(name: &str, manifest: &Manifest) -> Result<PathBuf, Error> {
    let own = manifest.resolve(name);
    if own.join(CONFIG_FILE).is_file() {
        return Ok(own);
    }

    let Some(root) = simulator_root() else {
        return Err(Error::input(format!("there is no config `{name}`; GPGPUSIM_ROOT is not set")));
    };
    let tested_configs = root.join(TESTED_CONFIGS);
    let tested = tested_configs.join(name);
    if tested.join(CONFIG_FILE).is_file() {
        return Ok(tested);
    }
    Err(Error::input(format!(
        "there is no config `{name}`; the simulator has {}",
        file_names(&tested_configs).join(", ")
    )))
}

fn option_line(option: &str, value: &toml::Value) -> Result<String, Error> {
    let value = match value {
        toml::Value::String(text) if text.contains(['"', '#', '\n']) => {
            return Err(Error::input(format!("`{option}` has a character that a config cannot hold")));
        }
        toml::Value::String(text) if text.contains(' ') => format!("\"{text}\""),
        toml::Value::String(text) => text.clone(),
        toml::Value::Boolean(true) => "1".into(),
        toml::Value::Boolean(false) => "0".into(),
        toml::Value::Integer(_) | toml::Value::Float(_) => value.to_string(),
        _ => {
            return Err(Error::input(format!(
                "`{option}` must be a number, a boolean or a string, or a list of those"
            )));
        }
    };
    if option.contains(|c: char| c.is_whitespace() || c == '#') {
        return Err(Error::input(format!("`{option}` is not an option's name")));
    }
    Ok(format!("-{} {value}\n", option.trim_start_matches('-')))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))
}

/// Returns the sorted names in a folder. One that cannot be read counts as empty.
fn file_names(folder: &Path) -> Vec<String> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    let mut names: Vec<String> = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}
