//! The stages of `regroom tune --build --run`, in order.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::contest::{self, Comparison, Gain, Lineup, Phase, Run};
use super::entrants::{Build, Entrant, Survey};
use super::journal::Journal;
use super::project::{Failure, Project};
use super::trial::{HotName, ModuleNote, Trial};
use crate::Error;
use crate::diagnostic::Named;
use crate::profile::Profile;
use crate::request::Settings;
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::fingerprint;
use crate::toolchain::interrupt::{Leftover, Tracked, track};

/// A run counts as hung after this many times as long as the first one took, and then this much more.
const PATIENCE: u32 = 10;
const GRACE: Duration = Duration::from_secs(60);

const NOT_COMPILED: &str = "the build made no machine code through regroom. Check these causes:
  - It does not use regroom. Configure it with -DCMAKE_CUDA_COMPILER_LAUNCHER=\"regroom;wrap\", or put `regroom wrap`
    before the compiler, and build it once from clean.
  - It has no dependency files, as from -MD. Give a command that always compiles, such as `make -B`.
  - It reads another regroom.toml than the one that is found from here. Name that one with -o.
  - It makes only PTX, as with `80-virtual`, or leaves the machine code to the linker, as with -dlto.";

/// Returns the user's settings as text, with these builds for these kernels. `None` stands for the untouched kernel.
type WithBuilds<'a> = &'a dyn Fn(&[(&Entrant, Option<Build>)]) -> Result<String>;

/// Puts the settings back as they were before the winners were written.
pub(crate) type Undo = Box<dyn FnOnce() -> Result<()>>;

pub(crate) struct Tuner<'a> {
    pub project: &'a Project,
    pub settings: &'a Settings,
    pub with_builds: WithBuilds<'a>,
    /// It gets each settings file that the build reads, and may refuse to go on.
    pub check_settings: &'a dyn Fn(Option<&Path>) -> Result<()>,
    /// How often each build is run.
    pub runs: usize,
    /// It gets a line for each step.
    pub progress: &'a dyn Fn(String),
}

/// What tuning has found.
pub(crate) struct Tuned {
    /// The name of the GPU, if the profile tells.
    pub device: Option<String>,
    /// The most time comes first.
    pub kernels: Vec<TunedKernel>,
    /// The hot kernels that were not tuned, each with its name in the profile, its share of the time, and the reason.
    pub passed_over: Vec<(String, f64, String)>,
    /// The time of all kernels in one run of the untouched build.
    pub untouched_us: f64,
    /// What the winners gain together in that time. It is `None` if there is no winner.
    pub in_all: Option<Gain>,
}

pub(crate) struct TunedKernel {
    pub entrant: Entrant,
    pub untouched_us: f64,
    pub winner: Option<Build>,
    /// The gain of the winner, or else of the candidate that came nearest.
    pub gain: Option<Gain>,
    /// Each candidate that has failed, with the way in which it did.
    pub dropped: Vec<(Build, String)>,
}

impl Tuner<'_> {
    /// Tunes the program, and has `keep` write the winners. However it ends, the last build is by the user's settings.
    ///
    /// Returns whether that build has the winners. It has not if it does not read the file that `keep` writes.
    pub fn tune(&self, keep: &dyn Fn(&Tuned) -> Result<Undo>) -> Result<bool> {
        let project = self.project;
        (self.progress)("building the program, and running it to find the kernels that hold the time".into());
        project.build(None)?.map_err(|failure| failure.fatal("before any change"))?;
        let start = Instant::now();
        let profile = project.run(None, None)?.map_err(|failure| failure.fatal("before any change"))?;
        let timeout = start.elapsed() * PATIENCE + GRACE;

        let _restoring = on_interrupt(project.restoration())?;
        let applied = self.measure(&profile, timeout).and_then(|tuned| {
            let undo = keep(&tuned)?;
            self.apply(&tuned, timeout).or_else(|error| undo().and(Err(error)))
        });
        if let Ok(Some(has_winners)) = applied {
            return Ok(has_winners);
        }
        (self.progress)("building the program by your settings".into());
        let restored = project.build(None);
        applied?;
        restored?.map_err(|failure| failure.fatal("by your settings"))?;
        Ok(true)
    }

    /// Builds and runs the program by the settings that now have the winners. Returns whether it has them, if there are any.
    fn apply(&self, tuned: &Tuned, timeout: Duration) -> Result<Option<bool>> {
        const WHEN: &str = "the winners are not kept: with them in the settings";

        if tuned.in_all.is_none() {
            return Ok(None);
        }
        (self.progress)("building and running the program with the winners".into());
        // A trial without a hot kernel changes nothing, and only shows what the build has done.
        let trial = Trial::start(&self.project.folder.join("trial"), &[])?;
        trial.prepare("")?;
        self.project.outdate_objects()?;
        self.project.build(Some(&trial))?.map_err(|failure| failure.fatal(WHEN))?;
        self.project.run(None, Some(timeout))?.map_err(|failure| failure.fatal(WHEN))?;
        let notes = trial.notes()?;
        Ok(Some(tuned.kernels.iter().all(|kernel| is_built_as(&notes, &kernel.entrant, kernel.winner) == Some(true))))
    }

    fn measure(&self, profile: &Profile, timeout: Duration) -> Result<Tuned> {
        let Project { build, run, folder, .. } = self.project;
        let setup = format!("{:?}", (build, run, self.runs, &profile.devices, (self.with_builds)(&[])?));
        let mut journal = Journal::open(&folder.join("journal.json"), fingerprint(&setup), profile)?;
        let trial = Trial::start(&folder.join("trial"), journal.hot())?;

        let notes = self.survey(&trial)?;
        let survey = Survey::new(&notes, &trial, self.settings, device_of(profile)?);
        let mut tuned = Tuned {
            device: profile.devices.first().and_then(|device| device.name.clone()),
            kernels: Vec::new(),
            passed_over: Vec::new(),
            untouched_us: profile.total_us(),
            in_all: None,
        };
        let entrants = self.enter(journal.hot(), profile, &survey, &mut tuned)?;
        if entrants.is_empty() {
            return Ok(tuned);
        }

        let hot_modules: Vec<_> = notes.iter().filter(|note| note.ptx.is_some()).collect();
        let code = format!("{:?}", (hot_modules, &entrants));
        if let count @ 1.. = journal.keep_for(fingerprint(&code), entrants.len()) {
            (self.progress)(format!("going on from an earlier run, which has timed {count} of the builds"));
        }
        let mut bench =
            Bench { tuner: self, trial, entrants: &entrants, timeout, journal, latest: None, outdating: None };
        let candidates: Vec<usize> = entrants.iter().map(|(_, entrant)| entrant.builds.len()).collect();
        let verdict = contest::hold(&candidates, &mut |lineup, phase| bench.compare(lineup, phase))?;

        for ((_, entrant), standing) in entrants.into_iter().zip(verdict.kernels) {
            tuned.kernels.push(TunedKernel {
                untouched_us: standing.untouched_us,
                winner: standing.winner.map(|winner| entrant.builds[winner]),
                gain: standing.gain,
                dropped: standing.dropped.into_iter().map(|(index, cause)| (entrant.builds[index], cause)).collect(),
                entrant,
            });
        }
        Ok(Tuned { untouched_us: verdict.untouched_us, in_all: verdict.in_all, ..tuned })
    }

    /// Has the build compile all its CUDA once more, and returns what the drop-ins have seen.
    fn survey(&self, trial: &Trial) -> Result<Vec<ModuleNote>> {
        (self.progress)("building it again, to collect the code of those kernels".into());
        self.project.outdate_objects()?;
        trial.prepare(&(self.with_builds)(&[])?)?;
        self.project.build(Some(trial))?.map_err(|failure| failure.fatal("before any change"))?;

        let notes = trial.notes()?;
        if notes.is_empty() {
            return Err(Error::input(NOT_COMPILED).into());
        }
        let mut files: Vec<Option<&PathBuf>> =
            notes.iter().filter(|note| note.ptx.is_some()).map(|note| note.settings.as_ref()).collect();
        files.sort();
        files.dedup();
        for file in files {
            (self.check_settings)(file.map(PathBuf::as_path))?;
        }
        Ok(notes)
    }

    /// Returns the hot kernels that have candidates. The others are added to those that `tuned` has passed over.
    fn enter(
        &self,
        hot: &[HotName],
        profile: &Profile,
        survey: &Survey<'_>,
        tuned: &mut Tuned,
    ) -> Result<Vec<(HotName, Entrant)>> {
        let mut entrants: Vec<(HotName, Entrant)> = Vec::new();
        for (number, name) in (1..).zip(hot) {
            let Some(kernel) = profile.kernels.iter().find(|kernel| name.is(kernel)) else { continue };
            (self.progress)(format!("finding candidates for kernel {number} of {}", hot.len()));
            let reason = match survey.enter(kernel)? {
                Ok(entrant) if entrants.iter().all(|(_, earlier)| earlier.symbol != entrant.symbol) => {
                    entrants.push((name.clone(), entrant));
                    continue;
                }
                Ok(entrant) => format!("it is {} under another name", Named(&entrant.symbol)),
                Err(reason) => reason,
            };
            tuned.passed_over.push((kernel.name.clone(), kernel.total_us / profile.total_us(), reason));
        }
        Ok(entrants)
    }
}

/// Has an interrupt deal with the `leftover`, for as long as the result lives.
fn on_interrupt(leftover: Leftover) -> Result<Tracked<()>> {
    Ok(track(|| Ok(()), |()| leftover)?)
}

/// Returns the GPU that ran the program, if the profile tells.
fn device_of(profile: &Profile) -> Result<Option<Gpu>, Error> {
    let gpu = profile.devices.first().and_then(|device| device.gpu);
    if profile.devices.iter().any(|device| device.gpu != gpu) {
        return Err(Error::input("the program runs on GPUs of several kinds; choose one with CUDA_VISIBLE_DEVICES"));
    }
    Ok(gpu)
}

/// Builds and times the lineups that the contest asks for.
struct Bench<'a> {
    tuner: &'a Tuner<'a>,
    trial: Trial,
    entrants: &'a [(HotName, Entrant)],
    timeout: Duration,
    journal: Journal,
    /// The untouched build's latest runs. Those of an earlier session are never used, since the clocks have moved on.
    latest: Option<Vec<Run>>,
    /// This is there if the build reads no dependency files, and compiles only when the settings are newer than its objects.
    outdating: Option<Tracked<()>>,
}

impl Bench<'_> {
    fn compare(&mut self, lineup: &Lineup, phase: Phase) -> Result<Comparison> {
        if let Some(comparison) = self.journal.replay(lineup) {
            return Ok(comparison);
        }
        let kernels = if lineup.len() == 1 { "1 kernel".into() } else { format!("{} kernels", lineup.len()) };
        (self.tuner.progress)(match phase {
            Phase::Round(number, rounds) => format!("round {number} of {rounds}: timing candidates for {kernels}"),
            Phase::Narrowing => format!("narrowing the failure down: trying {kernels}"),
            Phase::Confirming => format!("confirming the best builds of {kernels}"),
        });

        let before = match self.latest.take() {
            Some(latest) => latest,
            None => self.time_untouched()?,
        };
        let during = self.time(lineup)?.map_err(|failure| failure.cause);
        if let Err(cause) = &during {
            (self.tuner.progress)(format!("  {cause}"));
        }
        let after = self.time_untouched()?;
        self.latest = Some(after.clone());

        let comparison = Comparison { lineup: lineup.clone(), before, during, after };
        self.journal.add(&comparison)?;
        Ok(comparison)
    }

    fn time_untouched(&mut self) -> Result<Vec<Run>> {
        self.time(&Lineup::new())?.map_err(|failure| failure.fatal("with the kernels untouched"))
    }

    fn time(&mut self, lineup: &Lineup) -> Result<Result<Vec<Run>, Failure>> {
        if let Err(failure) = self.build(lineup)? {
            return Ok(Err(failure));
        }
        let mut runs = Vec::new();
        for _ in 0..self.tuner.runs {
            let ran = self.tuner.project.run(Some(&self.trial), Some(self.timeout))?;
            self.outdate()?;
            let profile = match ran {
                Ok(profile) => profile,
                Err(failure) => return Ok(Err(failure)),
            };
            let time_of = |(name, _): &(HotName, Entrant)| {
                let kernel = profile.kernels.iter().find(|kernel| name.is(kernel));
                kernel.map_or((0, 0.0), |kernel| (kernel.launches, kernel.total_us))
            };
            runs.push(Run { kernels: self.entrants.iter().map(time_of).collect(), total_us: profile.total_us() });
        }
        Ok(Ok(runs))
    }

    /// Makes sure that no object of a trial looks up to date. The run's command may have made some too.
    fn outdate(&self) -> Result<()> {
        if self.outdating.is_some() { self.tuner.project.outdate_objects() } else { Ok(()) }
    }

    /// Builds the lineup, and makes sure that the program now has just those builds.
    fn build(&mut self, lineup: &Lineup) -> Result<Result<(), Failure>> {
        let project = self.tuner.project;
        let mut wanted = Vec::new();
        for (index, (_, entrant)) in self.entrants.iter().enumerate() {
            wanted.push((entrant, lineup.get(&index).map(|&candidate| entrant.builds[candidate])));
        }
        self.trial.prepare(&(self.tuner.with_builds)(&wanted)?)?;
        let built = project.build(Some(&self.trial))?;
        self.outdate()?;
        if built.is_err() {
            return Ok(built);
        }

        let notes = self.trial.notes()?;
        for (entrant, build) in wanted {
            match is_built_as(&notes, entrant, build) {
                Some(true) => {}
                Some(false) => {
                    let cause = format!("the build did not make {} as it was asked to", Named(&entrant.symbol));
                    return Ok(Err(project.failure_of_build(cause)));
                }
                None if self.outdating.is_none() => {
                    self.outdating = Some(on_interrupt(Leftover::Triggers(project.triggers.clone()))?);
                    self.outdate()?;
                    return self.build(lineup);
                }
                None => return Err(Error::input("the build did not compile it again").about(&entrant.symbol).into()),
            }
        }
        Ok(Ok(()))
    }
}

/// Returns whether every module that has the kernel has this `build` of it, or `None` if no such module was compiled.
fn is_built_as(notes: &[ModuleNote], entrant: &Entrant, build: Option<Build>) -> Option<bool> {
    let gpu = entrant.gpu.to_string();
    let mut with_it = notes.iter().filter(|note| note.gpu == gpu && note.kernels.contains(&entrant.symbol)).peekable();
    with_it.peek()?;
    let expected = build.map(|build| (build.cap, build.candidate.to_string()));
    Some(with_it.all(|note| note.built.get(&entrant.symbol) == expected.as_ref()))
}
