//! This module finds what a kernel of the manifest names in a module of PTX, and checks its arguments there.

use toml::Spanned;

use super::manifest::{Arguments, Kernel, Manifest};
use super::{arguments, job};
use crate::Error;
use crate::ptx::{Program, Variable};
use crate::symbols::is_named;

/// A variant of one's own has a binding of its own, since its symbols may be spelled otherwise.
#[derive(Clone)]
pub(super) struct Binding {
    pub call: KernelCall,
    /// These are in the order of [`Kernel::steps`].
    pub steps: Vec<KernelCall>,
    /// These are in the order of [`Kernel::variables`].
    pub variables: Vec<Variable>,
    /// The other variables that the launches use.
    pub unlisted: Vec<Variable>,
}

#[derive(Clone)]
pub(super) struct KernelCall {
    /// The kernel's symbol in the PTX.
    pub entry: String,
    pub arguments: Vec<job::Argument>,
}

impl Binding {
    pub fn new(manifest: &Manifest, kernel: &Kernel, ptx: &str) -> Result<Self, Error> {
        let program = Program::parse(ptx);
        let binder = Binder { manifest, kernel, program: &program };
        let call = binder.call(kernel.entry.as_ref().unwrap_or(&kernel.name), &kernel.source, &kernel.args)?;
        let mut steps = Vec::new();
        for step in kernel.steps().map(Spanned::get_ref) {
            steps.push(binder.call(step.entry.get_ref(), &step.entry, &step.args)?);
        }

        let mut binding = Self { call, steps, variables: Vec::new(), unlisted: Vec::new() };
        binding.unlisted = program.variables_used_by(&binding.entries());
        for (name, listed) in &kernel.variables {
            let variable = binding.take_variable(name).map_err(|error| manifest.mistake(listed, error))?;
            binding.variables.push(variable);
        }
        Ok(binding)
    }

    pub fn calls(&self) -> impl Iterator<Item = &KernelCall> {
        [&self.call].into_iter().chain(&self.steps)
    }

    /// Returns the symbol of each kernel that is launched, once.
    pub fn entries(&self) -> Vec<&str> {
        let mut entries: Vec<&str> = self.calls().map(|call| call.entry.as_str()).collect();
        entries.sort_unstable();
        entries.dedup();
        entries
    }

    /// Takes the one variable that `name` means out of the unlisted ones.
    pub fn take_variable(&mut self, name: &str) -> Result<Variable, Error> {
        let matching: Vec<usize> =
            (0..self.unlisted.len()).filter(|&at| is_named(&self.unlisted[at].name, name)).collect();
        if let [index] = matching[..] {
            return Ok(self.unlisted.remove(index));
        }
        let all: Vec<&str> = self.unlisted.iter().map(|variable| variable.name.as_str()).collect();
        let all = if all.is_empty() { "none".to_owned() } else { all.join(", ") };
        Err(Error::input(format!(
            "`{name}` must name one of the variables that the launched kernels use, which are {all}"
        )))
    }

    /// Returns the names of the variables that hold zeros only because nothing has filled them.
    pub fn unfilled(&self, constants: bool) -> Vec<String> {
        let is_unfilled = |variable: &&Variable| !variable.has_initializer && variable.is_constant == constants;
        self.unlisted.iter().filter(is_unfilled).map(|variable| format!("`{}`", variable.name)).collect()
    }
}

struct Binder<'a> {
    manifest: &'a Manifest,
    kernel: &'a Kernel,
    program: &'a Program,
}

impl Binder<'_> {
    /// Finds the one kernel that `wanted` means. If there is none, the mistake is reported `at` that value.
    fn call<T>(&self, wanted: &str, at: &Spanned<T>, args: &Arguments) -> Result<KernelCall, Error> {
        let matching: Vec<&str> = self.program.kernels().filter(|symbol| is_named(symbol, wanted)).collect();
        let [entry] = matching[..] else {
            let all: Vec<&str> = self.program.kernels().collect();
            let message = format!("`{wanted}` must name one of its kernels, which are {}; set `entry`", all.join(", "));
            return Err(self.manifest.mistake(at, message));
        };
        let parameters = self.program.parameters(entry).unwrap_or_default();
        Ok(KernelCall {
            entry: entry.to_owned(),
            arguments: arguments::encode(self.manifest, self.kernel, args, &parameters)?,
        })
    }
}
