//! The cache is a store on disk for results that cost runs of ptxas.
//!
//! An entry is one file, named by the hash of its key. It is written beside its place and renamed into it, so other
//! processes see all of it or none, and no lock is needed. It starts with a checksum of its name and its value, so a
//! damaged entry is a miss. Nothing here can fail a build: a store that cannot be read or written is merely empty.
//!
//! The entries are spread over shards, each of which has an equal part of the bound. A write then lists only its own
//! shard, from which it removes the files that were used longest ago. What a killed writer left goes the same way.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::shared::parse_bytes;

/// This variable names the folder, or is `none`.
const FOLDER_VARIABLE: &str = "REGROOM_CACHE";
const SIZE_VARIABLE: &str = "REGROOM_CACHE_SIZE";
const DEFAULT_BYTES: u64 = 1 << 30;

/// The version of the format is the name of a subfolder. No file outside it is ever removed.
const VERSION: &str = "regroom-v1";
const SHARDS: u8 = 64;
/// A file takes up whole blocks of the disk, and most entries are smaller than one.
const BLOCK_BYTES: u64 = 4096;
const CHECKSUM_BYTES: usize = 32;

#[derive(Clone, Debug)]
pub(crate) struct Cache {
    folder: PathBuf,
    most_bytes_per_shard: u64,
    /// This is part of every key. It starts as the build of regroom, since another may decide otherwise.
    scope: [u8; CHECKSUM_BYTES],
}

impl Cache {
    pub fn new(folder: &Path, most_bytes: u64) -> Self {
        Self {
            folder: folder.join(VERSION),
            most_bytes_per_shard: most_bytes / u64::from(SHARDS),
            scope: hash([this_build().as_bytes()]),
        }
    }

    /// Returns the user's cache, or `None` if it is switched off or has no home. `warn` is told of a size that makes no sense.
    pub fn from_environment(warn: impl FnOnce(&str)) -> Option<Self> {
        let folder = folder(variable)?;
        let mut most_bytes = DEFAULT_BYTES;
        if let Some(size) = variable(SIZE_VARIABLE) {
            match size.to_str().and_then(parse_bytes) {
                Some(bytes) => most_bytes = bytes,
                None => warn(&format!(
                    "{SIZE_VARIABLE} is `{}`, which is not a size such as 500M or 1.5G; the cache keeps to {}G",
                    size.display(),
                    DEFAULT_BYTES >> 30
                )),
            }
        }
        Some(Self::new(&folder, most_bytes))
    }

    /// Returns the file on which an object depends if it was built without settings.
    ///
    /// No dependency can name a file that is yet to be written. By this one, `regroom tune` has such objects built again.
    pub fn stamp_for_no_settings() -> Option<PathBuf> {
        let folder = std::path::absolute(folder(variable)?.join(VERSION)).ok()?;
        let stamp = folder.join("no-settings");
        // A new stamp must not look newer than the object that is being built.
        if let Ok(file) = fs::create_dir_all(folder).and_then(|()| File::create_new(&stamp)) {
            let _ = file.set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1));
        }
        stamp.is_file().then_some(stamp)
    }

    /// Returns the part of the store whose entries all depend on `facts`.
    pub fn within(&self, facts: &[&str]) -> Self {
        let scope = hash([&self.scope[..]].into_iter().chain(facts.iter().map(|fact| fact.as_bytes())));
        Self { scope, ..self.clone() }
    }

    /// Returns what [`Self::store`] was given. A value of another type is a miss.
    pub fn load<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let (shard, name) = self.place(key);
        let mut file = File::open(shard.join(&name)).ok()?;
        let mut contents = Vec::new();
        (&mut file).take(self.most_bytes_per_shard).read_to_end(&mut contents).ok()?;

        let (stored_checksum, value) = contents.split_at_checked(CHECKSUM_BYTES)?;
        if stored_checksum != hash([name.as_bytes(), value]) {
            return None;
        }
        // The time says which entries are still in use. A store that is read-only serves its entries all the same.
        let _ = file.set_modified(SystemTime::now());
        serde_json::from_slice(value).ok()
    }

    pub fn store(&self, key: &str, value: &impl Serialize) {
        let Ok(value) = serde_json::to_vec(value) else { return };
        if on_disk((CHECKSUM_BYTES + value.len()) as u64) > self.most_bytes_per_shard {
            return;
        }
        let (shard, name) = self.place(key);
        if let Err(error) = write_entry(&shard, &name, &value).and_then(|()| trim(&shard, self.most_bytes_per_shard)) {
            log::debug!("cannot write to the cache in {}: {error}", shard.display());
        }
    }

    /// Rewrites every entry, and gives it a valid checksum.
    #[cfg(test)]
    pub fn edit_entries(&self, edit: impl Fn(&str) -> String) {
        for shard in fs::read_dir(&self.folder).unwrap().flatten() {
            for entry in fs::read_dir(shard.path()).unwrap().flatten().collect::<Vec<_>>() {
                let value = String::from_utf8(fs::read(entry.path()).unwrap().split_off(CHECKSUM_BYTES)).unwrap();
                write_entry(&shard.path(), entry.file_name().to_str().unwrap(), edit(&value).as_bytes()).unwrap();
            }
        }
    }

    /// Returns the shard's folder and the entry's name in it.
    fn place(&self, key: &str) -> (PathBuf, String) {
        let digest = hash([&self.scope[..], key.as_bytes()]);
        (self.folder.join(format!("{:02x}", digest[0] % SHARDS)), hex::encode(digest))
    }
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn folder(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    if let Some(folder) = variable(FOLDER_VARIABLE) {
        return if folder == "none" { None } else { Some(folder.into()) };
    }
    // The XDG specification has a relative path ignored.
    if let Some(caches) = variable("XDG_CACHE_HOME")
        && Path::new(&caches).is_absolute()
    {
        return Some(Path::new(&caches).join("regroom"));
    }
    Some(Path::new(&variable("HOME")?).join(".cache/regroom"))
}

/// Tells builds of regroom apart, even those of one version, without reading the program.
pub(crate) fn this_build() -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!("{version} {}", stamp(Path::new("/proc/self/exe")).unwrap_or_default())
}

/// Returns the size and the time of a file, which change when it is replaced.
pub(super) fn stamp(path: &Path) -> Option<String> {
    let file = fs::metadata(path).ok()?;
    Some(format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()))
}

/// Returns a short text that stands for a long one.
pub(crate) fn fingerprint(text: &str) -> String {
    hex::encode(hash([text.as_bytes()]))
}

/// Each part is hashed with its length, so that moving a boundary between parts changes the result.
fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

fn on_disk(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

fn write_entry(shard: &Path, name: &str, value: &[u8]) -> io::Result<()> {
    fs::create_dir_all(shard)?;
    // Temporary files are private by default. This one follows the umask, as any other file does.
    let mut file = tempfile::Builder::new().make_in(shard, |path| File::create_new(path))?;
    file.write_all(&hash([name.as_bytes(), value]))?;
    file.write_all(value)?;
    file.persist(shard.join(name))?;
    Ok(())
}

/// Keeps as many of the shard's most recently used files as fit in `most_bytes`.
fn trim(shard: &Path, most_bytes: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(shard)?.flatten() {
        // Another process may have removed the file since it was listed.
        let Ok(metadata) = entry.metadata() else { continue };
        files.push((metadata.modified()?, on_disk(metadata.len()), entry.path()));
    }
    files.sort_unstable();

    let mut newer_bytes = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        newer_bytes += bytes;
        if newer_bytes > most_bytes {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn path_of(cache: &Cache, key: &str) -> PathBuf {
        let (shard, name) = cache.place(key);
        shard.join(name)
    }

    fn set_age(path: &Path, seconds: u64) {
        File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
    }

    #[test]
    fn a_value_is_found_by_its_own_key_and_scope_alone() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path(), DEFAULT_BYTES);
        cache.within(&["ab", "c"]).store("key", &"value");
        assert_eq!(cache.within(&["ab", "c"]).load::<String>("key").unwrap(), "value");
        assert_eq!(cache.within(&["ab", "c"]).load::<String>("other"), None);
        assert_eq!(cache.within(&["a", "bc"]).load::<String>("key"), None);
    }

    #[test]
    fn a_damaged_entry_is_a_miss_and_can_be_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path(), DEFAULT_BYTES);
        cache.store("key", &"value");
        cache.store("other", &"value");
        let path = path_of(&cache, "key");
        let whole = fs::read(&path).unwrap();

        let mut damaged: Vec<Vec<u8>> = (0..whole.len()).map(|length| whole[..length].to_vec()).collect();
        damaged.push([&whole[..whole.len() - 2], b"!\""].concat());
        damaged.push(fs::read(path_of(&cache, "other")).unwrap());
        for contents in damaged {
            fs::write(&path, contents).unwrap();
            assert_eq!(cache.load::<String>("key"), None);
        }
        cache.store("key", &"new");
        assert_eq!(cache.load::<String>("key").unwrap(), "new");
    }

    #[test]
    fn a_store_that_cannot_be_written_is_empty() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache::new(file.path(), DEFAULT_BYTES);
        cache.store("key", &"value");
        assert_eq!(cache.load::<String>("key"), None);
    }

    #[test]
    fn what_was_used_longest_ago_makes_room() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path(), u64::from(SHARDS) * 2 * BLOCK_BYTES);
        let shard = cache.place("0").0;
        let numbers = (0u32..).map(|number| number.to_string());
        let keys: Vec<String> = numbers.filter(|key| cache.place(key).0 == shard).take(3).collect();

        cache.store(&keys[0], &"used again");
        cache.store(&keys[1], &"never used");
        let abandoned = shard.join(".tmp-of-a-killed-writer");
        fs::write(&abandoned, b"half").unwrap();
        set_age(&path_of(&cache, &keys[0]), 300);
        set_age(&path_of(&cache, &keys[1]), 200);
        set_age(&abandoned, 100);

        assert!(cache.load::<String>(&keys[0]).is_some());
        cache.store(&keys[2], &"new");
        cache.store(&keys[1], &"x".repeat(2 * BLOCK_BYTES as usize));
        let are_kept: Vec<bool> = keys.iter().map(|key| cache.load::<String>(key).is_some()).collect();
        assert_eq!(are_kept, [true, false, true]);
        assert!(!abandoned.exists());
    }

    #[test]
    fn writers_at_once_never_show_half_an_entry() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path(), DEFAULT_BYTES);
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let cache = &cache;
                scope.spawn(move || {
                    for _ in 0..25 {
                        cache.store("key", &vec![writer; 10_000]);
                        let value: Vec<u8> = cache.load("key").expect("some writer's entry is in place");
                        assert!(value == [value[0]; 10_000]);
                    }
                });
            }
        });
    }

    #[test]
    fn the_environment_chooses_the_folder() {
        let with = |variables: &[(&str, &str)]| {
            folder(|name| variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.into()))
        };
        assert_eq!(with(&[("HOME", "/h"), ("XDG_CACHE_HOME", "x")]), Some("/h/.cache/regroom".into()));
        assert_eq!(with(&[("HOME", "/h"), ("XDG_CACHE_HOME", "/x")]), Some("/x/regroom".into()));
        assert_eq!(with(&[("HOME", "/h"), ("REGROOM_CACHE", "c")]), Some("c".into()));
        assert_eq!(with(&[("HOME", "/h"), ("REGROOM_CACHE", "none")]), None);
        assert_eq!(with(&[]), None);
    }
}
