//! What a call of nvcc or clang is going to do, as the compiler itself lists it in a dry run.
//!
//! That covers every spelling of an option, response files and variables such as `NVCC_APPEND_FLAGS`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::bytes::Regex;

use super::ptxas_args::read_regular_file;
use super::response_files;
use crate::Error;
use crate::target::nvptx::gpu::Gpu;

/// Options files that are nested deeper than this are taken to include themselves.
const DEEPEST_NESTING: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FrontEnd {
    Nvcc,
    Clang,
}

#[derive(Default)]
pub(super) struct Steps {
    /// The call's arguments, with the words of its response files in their place.
    pub arguments: Vec<OsString>,
    pub cuda_sources: BTreeSet<PathBuf>,
    pub has_other_sources: bool,
    /// Where the dependencies of the CUDA sources are written. `-` is standard output.
    pub depfiles: BTreeSet<PathBuf>,
    /// The objects, fat binaries and programs that are written. Some may be temporary, but not the last.
    pub outputs: Vec<PathBuf>,
    /// The ptxas that clang runs, if it runs one.
    pub ptxas: Option<OsString>,
    /// Whether a cubin or a fat binary is made.
    pub makes_device_code: bool,
    /// The GPUs for which the fat binary gets machine code, and those for which it gets PTX.
    pub cubins: Vec<Gpu>,
    pub ptx: Vec<Gpu>,
}

impl FrontEnd {
    /// Tells the compiler by its name, or by that of the file that it leads to, as `c++` may lead to clang.
    pub fn of(compiler: &OsStr) -> Result<Self, Error> {
        let file = which::which(compiler).ok().and_then(|path| path.canonicalize().ok());
        for path in [Path::new(compiler)].into_iter().chain(file.as_deref()) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name == "nvcc" || name.starts_with("nvcc-") {
                return Ok(Self::Nvcc);
            }
            if name.contains("clang") {
                return Ok(Self::Clang);
            }
        }
        Err(Error::refused(format!("`{}` is neither nvcc nor clang", compiler.display())))
    }
}

impl Steps {
    /// If the compiler rejects the arguments, there are no steps, and its real run will say why.
    pub fn of(front_end: FrontEnd, compiler: &OsStr, arguments: &[OsString]) -> Result<Self> {
        let (dry_run, expanded) = match front_end {
            FrontEnd::Nvcc => ("--dryrun", with_options_files(arguments, 0)?),
            FrontEnd::Clang => ("-###", with_response_files(arguments)?),
        };
        // The compiler may be a link to ccache, which has no business with a dry run.
        let listing = Command::new(compiler).arg(dry_run).args(arguments).env("CCACHE_DISABLE", "1").output();
        let listing = listing.map_err(|error| Error::tool(format!("cannot run `{}`: {error}", compiler.display())))?;

        let mut steps = Self { arguments: expanded, ..Self::default() };
        if listing.status.success() {
            let lines = listing.stderr.split(|&byte| byte == b'\n');
            match front_end {
                FrontEnd::Nvcc => steps.read_nvcc(lines),
                FrontEnd::Clang => steps.read_clang(lines),
            }
        }
        // The user's own dry run writes nothing.
        if steps.has_argument(&["--dryrun", "-dryrun", "-###"]) {
            steps.depfiles.clear();
            steps.outputs.clear();
        }
        Ok(steps)
    }

    pub fn has_argument(&self, names: &[&str]) -> bool {
        self.arguments.iter().any(|argument| names.iter().any(|name| argument == name))
    }

    fn read_nvcc<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]>) {
        // A source's dependencies are filtered from what the steps before have preprocessed.
        let mut is_cuda = false;
        for line in lines.filter_map(|line| line.strip_prefix(b"#$ ")) {
            if let Some(rest) = line.strip_prefix(b"-- Filter Dependencies --") {
                if is_cuda {
                    self.depfiles.insert(OsStr::from_bytes(rest.strip_prefix(b" > ").unwrap_or(b"-")).into());
                }
                continue;
            }

            let words = split(line);
            let has = |wanted: &str| words.iter().any(|word| word == wanted);
            if has("-E") {
                is_cuda = has("-D__CUDACC__");
                self.has_other_sources |= !is_cuda;
                if is_cuda && let Some(source) = words.iter().take_while(|&word| word != "-o" && word != ">").last() {
                    self.cuda_sources.insert(source.into());
                }
            } else {
                self.makes_device_code |= has("ptxas");
                self.outputs.extend(value_of(&words, "-o").map(PathBuf::from));
                // `-lib` ends in a run of `ar`, whose name nvcc gets from the host compiler.
                if let [_, operation, archive, ..] = words.as_slice()
                    && operation == "cr"
                {
                    self.outputs.push(archive.into());
                }
                self.read_fatbinary(&words);
            }
        }
    }

    fn read_clang<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]>) {
        let jobs: Vec<Vec<OsString>> = lines.filter(|line| line.starts_with(b" \"")).map(split).collect();
        // A source has a job for each GPU and then one for the host, whose dependencies are those that stay.
        let mut depfiles = BTreeMap::new();
        for words in &jobs {
            if let [_, first, .., x, language, source] = words.as_slice()
                && first == "-cc1"
                && x == "-x"
            {
                if language == "cuda" {
                    self.cuda_sources.insert(source.into());
                    depfiles.insert(source, value_of(words, "-dependency-file"));
                } else {
                    self.has_other_sources |= value_of(words, "-dependency-file").is_some();
                }
            }
            if let [program, first, ..] = words.as_slice()
                && (first == "-m64" || first == "-m32")
                && value_of(words, "--gpu-name").is_some()
                && let Some(cubin) = value_of(words, "--output-file")
            {
                self.ptxas = Some(program.clone());
                self.makes_device_code = true;
                self.outputs.push(cubin.into());
            }
            self.outputs.extend(value_of(words, "-o").filter(|&output| output != "-").map(PathBuf::from));
        }
        self.depfiles = depfiles.into_values().flatten().map(PathBuf::from).collect();
    }

    fn read_fatbinary(&mut self, words: &[OsString]) {
        static IMAGE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^--image3=kind=(elf|ptx),sm=(\w+),").expect("valid pattern"));

        for word in words {
            if let Some(file) = word.as_bytes().strip_prefix(b"--create=") {
                self.outputs.push(OsStr::from_bytes(file).into());
            }
            if let Some(image) = IMAGE.captures(word.as_bytes()) {
                self.makes_device_code = true;
                let gpus = if &image[1] == b"elf" { &mut self.cubins } else { &mut self.ptx };
                gpus.extend(format!("sm_{}", String::from_utf8_lossy(&image[2])).parse::<Gpu>().ok());
            }
        }
    }
}

fn split(line: &[u8]) -> Vec<OsString> {
    shlex::bytes::split(line).unwrap_or_default().into_iter().map(OsString::from_vec).collect()
}

fn value_of<'a>(words: &'a [OsString], option: &str) -> Option<&'a OsString> {
    words.iter().skip_while(|&word| word != option).nth(1)
}

/// Takes an option with a value out of nvcc's `arguments`. Returns its values, and the other arguments.
pub(super) fn take_option(arguments: &[OsString], names: &[&str]) -> (Vec<OsString>, Vec<OsString>) {
    let (mut values, mut others) = (Vec::new(), Vec::new());
    let mut remaining = arguments.iter();
    while let Some(argument) = remaining.next() {
        match option_value(argument, names, &mut remaining) {
            Some(value) => values.push(value.to_owned()),
            None => others.push(argument.clone()),
        }
    }
    (values, others)
}

/// Returns the value if `argument` is one of these options of nvcc. It follows `=`, or is the next of the `remaining`.
fn option_value<'a>(
    argument: &'a OsStr,
    names: &[&str],
    remaining: &mut impl Iterator<Item = &'a OsString>,
) -> Option<&'a OsStr> {
    let mut parts = argument.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts.next()?;
    if !names.iter().any(|known| known.as_bytes() == name) {
        return None;
    }
    parts.next().map(OsStr::from_bytes).or_else(|| remaining.next().map(OsString::as_os_str))
}

fn with_options_files(arguments: &[OsString], depth: usize) -> Result<Vec<OsString>> {
    let mut expanded = Vec::new();
    let mut remaining = arguments.iter();
    while let Some(argument) = remaining.next() {
        let Some(names) = option_value(argument, &["--options-file", "-optf"], &mut remaining) else {
            expanded.push(argument.clone());
            continue;
        };
        for name in names.as_bytes().split(|&byte| byte == b',') {
            let path = Path::new(OsStr::from_bytes(name));
            if depth == DEEPEST_NESTING {
                bail!("the options file {} includes itself", path.display());
            }
            // nvcc has its own words for a file that is missing.
            if path.exists() {
                let words = response_files::words(&read_regular_file(path)?, b"\"");
                expanded.extend(with_options_files(&words, depth + 1)?);
            }
        }
    }
    Ok(expanded)
}

/// A pipe is refused, since the dry run would leave nothing in it for the real one.
fn with_response_files(arguments: &[OsString]) -> Result<Vec<OsString>> {
    for argument in arguments {
        if let Some(name) = argument.as_bytes().strip_prefix(b"@")
            && Path::new(OsStr::from_bytes(name)).metadata().is_ok_and(|found| !found.is_file())
        {
            bail!("the response file `{}` is not a regular file", argument.display());
        }
    }
    Ok(response_files::expand(arguments)?.arguments)
}
