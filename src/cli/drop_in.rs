//! What `regroom ptxas` and `regroom wrap` have in common: their flags, and failing open.
//!
//! They run inside someone's build, which worked before regroom was there. So what goes wrong in regroom is a warning,
//! and the real tool gets its input untouched.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use anyhow::Result;
use clap::Args;
use clap::builder::FalseyValueParser;

use super::args::{ConfigFlag, GoalFlags, LaunchFlags};
use super::{compiler_cache, settings_file, terminal};
use crate::Error;
use crate::request::{Options, Rewriting};
use crate::search::Launcher;
use crate::tuning::Trial;

/// `regroom wrap` puts into this variable the hash of the settings under which a compiler cache will store the object.
pub(super) const SETTINGS_HASH: &str = "REGROOM_SETTINGS_HASH";

/// This never fails open, since ccache would store the object under settings that it was not built with.
#[derive(Debug, thiserror::Error)]
#[error("the settings changed while this file was compiled; build again")]
struct SettingsChanged;

#[derive(Args)]
pub(super) struct DropIn {
    #[command(flatten)]
    launch: LaunchFlags,
    #[command(flatten)]
    pub config: ConfigFlag,
    /// Fail where a kernel cannot be handled, instead of leaving it as it is with a warning
    #[arg(long, env = "REGROOM_STRICT", value_parser = FalseyValueParser::new())]
    strict: bool,
    /// Say what was done to each kernel
    #[arg(long, env = "REGROOM_VERBOSE", value_parser = FalseyValueParser::new())]
    pub verbose: bool,
    /// Triton makes exactly the launch that is given; its hook passes this
    #[arg(long, hide = true)]
    for_triton: bool,
    /// This has no effect but on the hash that ccache takes of a compiler's arguments; `regroom wrap` passes it
    #[arg(long, hide = true)]
    cache_key: Option<String>,
    #[command(flatten)]
    goals: GoalFlags,
}

/// What the flags and the settings ask for.
#[derive(Clone)]
pub(super) struct Task {
    pub options: Options,
    pub rewriting: Rewriting,
}

impl DropIn {
    /// Returns `None` if no kernel can have a goal. In a trial of `regroom tune`, any can.
    pub fn task(&self) -> Result<Option<Task>> {
        let settings = self.config.load();
        if let Some(expected) = std::env::var_os(SETTINGS_HASH)
            && expected != *compiler_cache::settings_hash(self.config.path().as_deref())
        {
            return Err(SettingsChanged.into());
        }
        let mut options = Options { settings: settings?, ..Options::default() };
        self.launch.apply(&mut options);

        let launcher = if self.for_triton { Launcher::Triton } else { Launcher::Program };
        let rewriting = Rewriting { fail_open: !self.strict, launcher, is_in_build: true, ..self.goals.rewriting() };
        if rewriting.is_empty()
            && !options.settings.has_goals()
            && !options.settings.has_overlays()
            && Trial::from_environment().is_none()
        {
            return Ok(None);
        }
        Ok(Some(Task { options, rewriting }))
    }

    pub fn has_goal_in_flags(&self) -> bool {
        !self.goals.rewriting().is_empty()
    }

    /// Returns whether the user has named the settings, or `none`.
    pub fn has_named_settings(&self) -> bool {
        self.config.config.is_some() || std::env::var_os(settings_file::VARIABLE).is_some_and(|name| !name.is_empty())
    }

    /// A host that knows nothing of the slab would launch with the old size, and the kernel would trap.
    pub fn refuse_dynamic_slab(&self) -> Result<(), Error> {
        if self.goals.rewriting().dynamic_slab {
            return Err(Error::input(
                "a dynamic slab changes the launch, so it needs `regroom ptxas --regroom-emit-ptx` with \
                 --regroom-table, or `regroom compile`",
            ));
        }
        Ok(())
    }

    /// Does `work`. If it fails or panics, there is a warning that ends in `consequence`, and the result is `None`.
    /// With the strict switch, that is an error instead.
    pub fn fail_open<T>(&self, consequence: &str, work: impl FnOnce() -> Result<Option<T>>) -> Result<Option<T>> {
        match catch_panic(work) {
            Err(error) if !self.strict && !error.is::<SettingsChanged>() => {
                terminal::diagnose(format!("regroom: warning: {error:#}; {consequence}"));
                Ok(None)
            }
            outcome => outcome,
        }
    }
}

/// Where the process first panicked.
static PANIC_PLACE: OnceLock<String> = OnceLock::new();

/// Keeps a panic from printing. In a build's log it would read as a crash of the compiler, where it is only a warning.
pub(super) fn silence_panics() {
    panic::set_hook(Box::new(|panic| {
        if let Some(place) = panic.location() {
            PANIC_PLACE.get_or_init(|| format!(" at {place}"));
        }
    }));
}

fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // Whatever `work` leaves half done is dropped with it, and the real tool starts from the caller's own files.
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let place = PANIC_PLACE.get().map_or("", String::as_str);
        Err(Error::tool(format!("a bug in regroom{place}: {message}")).into())
    })
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;

    #[test]
    fn a_panic_in_any_thread_fails_open_unless_strict() {
        let matches = DropIn::augment_args(clap::Command::new("test")).get_matches_from(["test"]);
        let lenient = DropIn { strict: false, ..DropIn::from_arg_matches(&matches).unwrap() };
        let work = || Ok(Some(rayon::join(|| 1, || -> u32 { panic!("planted {}", matches.args_present()) })));
        assert_eq!(lenient.fail_open("as expected by this test", work).unwrap(), None);

        let strict = DropIn { strict: true, ..lenient };
        let message = strict.fail_open("", work).unwrap_err().to_string();
        assert!(message.starts_with("a bug in regroom: planted"), "{message}");
    }
}
