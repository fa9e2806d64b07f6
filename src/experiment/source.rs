//! This module takes a source file of the manifest through its front end, to PTX or IR.

use std::path::PathBuf;

use toml::Spanned;

use super::manifest::{FrontEnd, Kernel, Manifest, OwnVariant};
use crate::front::meets_llc;
use crate::request::{Input, Options};
use crate::target::Processor;
use crate::{Error, toolchain};

/// The source of a kernel, or of a variant of one's own.
pub(super) struct KernelSource<'a> {
    manifest: &'a Manifest,
    kernel: &'a Kernel,
    variant: Option<&'a OwnVariant>,
}

impl<'a> KernelSource<'a> {
    pub fn new(manifest: &'a Manifest, kernel: &'a Kernel, variant: Option<&'a OwnVariant>) -> Self {
        Self { manifest, kernel, variant }
    }

    fn file(&self) -> &'a Spanned<PathBuf> {
        self.variant.and_then(|variant| variant.source.as_ref()).unwrap_or(&self.kernel.source)
    }

    pub fn path(&self) -> PathBuf {
        self.manifest.resolve(self.file().get_ref())
    }

    /// Returns the compiler of CUDA source, and `None` for PTX or IR.
    fn compiler(&self) -> Option<FrontEnd> {
        let named = self.variant.and_then(|variant| variant.compiler).or(self.kernel.compiler);
        let is_cuda = self.path().extension().is_some_and(|extension| extension == "cu");
        is_cuda.then_some(named.unwrap_or(FrontEnd::Clang))
    }

    /// Reports a missing file at its line. So it does flags that no tool would get, which would pass for having no effect.
    pub fn check<T>(&self, table: &Spanned<T>) -> Result<(), Error> {
        let input = Input::read(self.path()).map_err(|error| self.manifest.mistake(self.file(), error))?;
        let compiler = self.compiler();
        let is_nvcc = compiler == Some(FrontEnd::Nvcc);
        let unused = match self.variant {
            None => [
                ("nvcc_flags", &self.kernel.nvcc_flags, !is_nvcc),
                ("clang_flags", &self.kernel.clang_flags, is_nvcc),
                ("llc_flags", &self.kernel.llc_flags, is_nvcc),
            ],
            Some(variant) => [
                ("nvcc_flags", &variant.nvcc_flags, !is_nvcc),
                ("clang_flags", &variant.clang_flags, compiler != Some(FrontEnd::Clang)),
                ("llc_flags", &variant.llc_flags, is_nvcc || !meets_llc(&input)),
            ],
        };
        for (key, flags, is_unused) in unused {
            if is_unused && !flags.is_empty() {
                let message = format!("`{key}` would have no effect on {}; see `compiler`", self.path().display());
                return Err(self.manifest.mistake(table, message));
            }
        }
        Ok(())
    }

    /// Returns the PTX or the IR, and the options that compile it. Of `tools`, only the programs and their limits matter.
    pub fn build(&self, tools: &Options) -> Result<(Input, Options), Error> {
        let Self { manifest, kernel, .. } = *self;
        let nothing_added = OwnVariant::default();
        let added = self.variant.unwrap_or(&nothing_added);
        let path = self.path();
        let name = path.display().to_string();

        let mut llc_flags = [&kernel.llc_flags[..], &added.llc_flags].concat();
        let input = match self.compiler() {
            None => Input::read(&path)?,
            Some(FrontEnd::Clang) => {
                let flags = [&kernel.clang_flags[..], &added.clang_flags].concat();
                let device_code = toolchain::cuda_to_ir(&path, manifest.gpu, &flags, tools.timeout)?;
                llc_flags.insert(0, format!("-mattr={}", device_code.ptx_feature));
                Input::from_bytes(name, device_code.ir)
            }
            Some(FrontEnd::Nvcc) => {
                let flags = [&kernel.nvcc_flags[..], &added.nvcc_flags].concat();
                let ptxas = tools.find_ptxas()?;
                Input::from_bytes(
                    name,
                    toolchain::cuda_to_ptx(&path, manifest.gpu, &flags, ptxas.as_ref(), tools.timeout)?,
                )
            }
        };
        if self.variant.is_some() && !meets_llc(&input) {
            llc_flags.clear();
        }
        Ok((input, Options { gpu: Some(Processor::Nvidia(manifest.gpu)), llc_flags, ..tools.clone() }))
    }
}
