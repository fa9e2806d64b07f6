//! The files that configure GPGPU-Sim for one job.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::manifest::{Manifest, Simulator};

const CONFIG_FILE: &str = "gpgpusim.config";

pub(super) fn simulator_root() -> Option<PathBuf> {
    std::env::var_os("GPGPUSIM_ROOT").filter(|root| !root.is_empty()).map(PathBuf::from)
}

/// The config with the overrides at its end, where they win, and the files beside it that it names.
pub(super) fn files(simulator: &Simulator, manifest: &Manifest) -> Result<BTreeMap<String, Vec<u8>>, String> {
    let tested = simulator_root().map(|root| root.join("configs/tested-cfgs"));
    let folders =
        [Some(manifest.resolve(&simulator.config)), tested.as_ref().map(|tested| tested.join(&simulator.config))];
    let folder = folders.into_iter().flatten().find(|folder| folder.join(CONFIG_FILE).is_file()).ok_or_else(|| {
        let mut known: Vec<String> = tested.iter().flat_map(|tested| entries(tested)).map(|(name, _)| name).collect();
        known.sort();
        let known = if tested.is_some() {
            format!("the simulator has {}", known.join(", "))
        } else {
            "GPGPUSIM_ROOT is not set".into()
        };
        format!("there is no config `{}`; {known}", simulator.config)
    })?;
    let read = |path: PathBuf| std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()));
    let mut config =
        String::from_utf8_lossy(&read(folder.join(CONFIG_FILE))?).into_owned() + "\n-gpgpu_ptx_use_cuobjdump 0\n";
    for (option, value) in &simulator.options {
        let value = match value {
            toml::Value::String(text) if text.contains(['"', '#', '\n']) => {
                return Err(format!("`{option}` has a character that a config cannot hold"));
            }
            toml::Value::String(text) if text.contains(' ') => format!("\"{text}\""),
            toml::Value::String(text) => text.clone(),
            toml::Value::Boolean(on) => u8::from(*on).to_string(),
            toml::Value::Integer(_) | toml::Value::Float(_) => value.to_string(),
            _ => return Err(format!("`{option}` must be a number, a boolean or a string")),
        };
        if option.contains(|c: char| c.is_whitespace() || c == '#') {
            return Err(format!("`{option}` is not an option's name"));
        }
        config += &format!("-{} {value}\n", option.trim_start_matches('-'));
    }
    let named = entries(&folder).filter(|(name, path)| {
        path.is_file() && name != CONFIG_FILE && config.split_whitespace().any(|word| word == name)
    });
    let mut files = named.map(|(name, path)| Ok((name, read(path)?))).collect::<Result<BTreeMap<_, _>, String>>()?;
    files.insert(CONFIG_FILE.into(), config.into_bytes());
    Ok(files)
}

fn entries(folder: &std::path::Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}
