//! Finding `regroom.toml`, and reading it into the settings.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Error;
use crate::request::{Budget, Entry, Settings, toml_file};
use crate::search::{Goal, TunedFor};
use crate::shared::parse_bytes;
use crate::symbols::nearest;
use crate::target::{BlockSize, Processor};

pub(super) const FILE_NAME: &str = "regroom.toml";
pub(super) const VARIABLE: &str = "REGROOM_CONFIG";
const VERSION: u32 = 1;

const TOP_KEYS: [&str; 4] = ["version", "goal", "overlay", "kernel"];
const KERNEL_KEYS: [&str; 12] = [
    "match",
    "gpu",
    "block",
    "usual_block",
    "dynamic_shared",
    "opts_in",
    "max_regs",
    "blocks_per_sm",
    "goal",
    "build",
    "overlay",
    "budget",
];

type Value<'a> = Spanned<DeValue<'a>>;

/// Returns the file that is `named`, or else the one in `$REGROOM_CONFIG`, or else the nearest upwards.
///
/// The name `none` stands for no file.
pub(super) fn locate(named: Option<&Path>) -> Option<PathBuf> {
    let from_variable = std::env::var_os(VARIABLE).filter(|value| !value.is_empty()).map(PathBuf::from);
    let path = named.map(Path::to_owned).or(from_variable).or_else(nearest_file);
    path.filter(|path| path.as_os_str() != "none")
}

pub(super) fn load(named: Option<&Path>) -> Result<Settings, Error> {
    let Some(path) = locate(named) else { return Ok(Settings::default()) };
    log::info!("settings from {}", path.display());
    parse(&path, &toml_file::read_text(&path, "the settings")?)
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Settings, Error> {
    Parser { path, text }.settings()
}

fn nearest_file() -> Option<PathBuf> {
    // In the working directory the bare name keeps messages short.
    if Path::new(FILE_NAME).is_file() {
        return Some(FILE_NAME.into());
    }
    nearest_from(&std::env::current_dir().ok()?)
}

/// Returns the file that a command in the folder `start` finds by itself.
pub(super) fn nearest_from(start: &Path) -> Option<PathBuf> {
    start.ancestors().map(|folder| folder.join(FILE_NAME)).find(|path| path.is_file())
}

struct Parser<'a> {
    path: &'a Path,
    text: &'a str,
}

impl Parser<'_> {
    fn settings(&self) -> Result<Settings, Error> {
        let top = DeTable::parse(self.text)
            .map_err(|error| self.mistake(error.span().unwrap_or_default(), error.message().trim_end()))?
            .into_inner();

        // A later version may have keys that this one does not know, so the version is looked at first.
        if let Some(version) = top.get("version")
            && whole_number(version) != Some(VERSION)
        {
            return Err(self.mistake(version.span(), format!("this regroom reads settings of `version = {VERSION}`")));
        }
        self.check_keys(&top, &TOP_KEYS)?;
        if !top.contains_key("version") {
            return Err(self.mistake(0..0, format!("the settings must start with `version = {VERSION}`")));
        }

        let goal = top.get("goal").map(|goal| self.named_goal(goal)).transpose()?.flatten();
        let overlay = self.switch(&top, "overlay")?;
        let entries = top.get("kernel").map(|kernels| self.entries(kernels, goal)).transpose()?;

        let mut settings = Settings::with_entries(entries.unwrap_or_default())?;
        (settings.file, settings.goal, settings.overlay) = (Some(self.path.to_owned()), goal, overlay);
        Ok(settings)
    }

    fn entries(&self, kernels: &Value<'_>, default_goal: Option<Goal>) -> Result<Vec<Entry>, Error> {
        let Some(tables) = kernels.get_ref().as_array() else {
            return Err(self.mistake(kernels.span(), "each entry starts with `[[kernel]]`, in double brackets"));
        };

        let line_starts: Vec<usize> = self.text.match_indices('\n').map(|(offset, _)| offset + 1).collect();
        let mut entries = Vec::new();
        for table in tables.iter() {
            let line = 1 + line_starts.partition_point(|&start| start <= table.span().start);
            let place = format!("{}:{line}", self.path.display());
            entries.push(self.entry(table, place, default_goal)?);
        }
        Ok(entries)
    }

    fn entry(&self, value: &Value<'_>, place: String, default_goal: Option<Goal>) -> Result<Entry, Error> {
        let Some(table) = value.get_ref().as_table() else {
            return Err(self.mistake(value.span(), "an entry is a table, which starts with `[[kernel]]`"));
        };
        self.check_keys(table, &KERNEL_KEYS)?;
        let Some(pattern) = table.get("match") else {
            return Err(self.mistake(value.span(), "this entry needs a `match`, which names its kernels"));
        };
        let Some(pattern) = pattern.get_ref().as_str().filter(|pattern| !pattern.is_empty()) else {
            return Err(self.mistake(pattern.span(), "`match` is a name or a pattern, in quotes"));
        };

        let largest = table.get("block").map(|block| self.block(block)).transpose()?;
        let usual_block = table.get("usual_block").map(|block| self.usual_block(block, largest)).transpose()?;
        let dynamic_shared = table.get("dynamic_shared").map(|bytes| self.bytes(bytes)).transpose()?;
        let goal = match table.get("build") {
            Some(build) => Some(self.exact_build(
                table,
                build,
                TunedFor { threads: usual_block.or(largest).map(BlockSize::threads), dynamic_shared },
            )?),
            None => self.goal(table, default_goal)?,
        };
        let is_about_budget = |key: &str| matches!(key, "match" | "gpu" | "budget");
        Ok(Entry {
            place,
            pattern: pattern.to_owned(),
            gpus: table.get("gpu").map(|gpus| self.gpus(gpus)).transpose()?.unwrap_or_default(),
            is_budget_alone: table.contains_key("budget") && table.keys().all(|key| is_about_budget(key.get_ref())),
            block: largest,
            usual_block,
            dynamic_shared,
            opts_in: self.switch(table, "opts_in")?.unwrap_or(false),
            goal,
            overlay: self.switch(table, "overlay")?,
            budgets: table.get("budget").map(|budgets| self.budgets(budgets)).transpose()?.unwrap_or_default(),
        })
    }

    fn goal(&self, entry: &DeTable<'_>, default: Option<Goal>) -> Result<Option<Goal>, Error> {
        match (entry.get("max_regs"), entry.get("blocks_per_sm"), entry.get("goal")) {
            (None, None, None) => Ok(default),
            (Some(registers), None, None) => Ok(Some(Goal::MaxRegisters(self.count(registers)?))),
            (None, Some(blocks), None) => Ok(Some(Goal::BlocksPerSm(self.count(blocks)?))),
            (None, None, Some(goal)) => self.named_goal(goal),
            (_, Some(second), None) | (_, _, Some(second)) => {
                Err(self.mistake(second.span(), "an entry takes only one of `max_regs`, `blocks_per_sm` and `goal`"))
            }
        }
    }

    fn switch(&self, table: &DeTable<'_>, key: &str) -> Result<Option<bool>, Error> {
        let Some(value) = table.get(key) else { return Ok(None) };
        let is_on = value.get_ref().as_bool();
        is_on.map(Some).ok_or_else(|| self.mistake(value.span(), format!("`{key}` is true or false")))
    }

    fn exact_build(&self, entry: &DeTable<'_>, build: &Value<'_>, tuned_for: TunedFor) -> Result<Goal, Error> {
        let (Some(cap), None, None) = (entry.get("max_regs"), entry.get("blocks_per_sm"), entry.get("goal")) else {
            return Err(self.mistake(build.span(), "`build` goes with `max_regs`, and with no other goal"));
        };
        let candidate = build.get_ref().as_str().unwrap_or_default().parse();
        Ok(Goal::Exactly {
            cap: self.count(cap)?,
            candidate: candidate.map_err(|error| self.mistake(build.span(), error))?,
            tuned_for,
        })
    }

    fn named_goal(&self, value: &Value<'_>) -> Result<Option<Goal>, Error> {
        match value.get_ref().as_str() {
            Some("none") => Ok(None),
            Some("auto") => Ok(Some(Goal::Auto)),
            Some("no-spills") => Ok(Some(Goal::NoSpills)),
            _ => Err(self.mistake(value.span(), "the goal is \"none\", \"no-spills\" or \"auto\"")),
        }
    }

    fn block(&self, value: &Value<'_>) -> Result<BlockSize, Error> {
        let sizes: Option<Vec<u32>> = match value.get_ref() {
            DeValue::String(text) => return text.parse().map_err(|error| self.mistake(value.span(), error)),
            DeValue::Array(sizes) => sizes.iter().map(whole_number).collect(),
            _ => whole_number(value).map(|size| vec![size]),
        };
        let block = match sizes.as_deref() {
            Some(&[x]) => BlockSize::new(x, 1, 1),
            Some(&[x, y]) => BlockSize::new(x, y, 1),
            Some(&[x, y, z]) => BlockSize::new(x, y, z),
            _ => Err(Error::input("a block is a number of threads, or up to three sizes, as in [32, 8]")),
        };
        block.map_err(|error| self.mistake(value.span(), error))
    }

    fn usual_block(&self, value: &Value<'_>, largest: Option<BlockSize>) -> Result<BlockSize, Error> {
        let usual = self.block(value)?;
        if largest.is_some_and(|largest| usual.threads() > largest.threads()) {
            return Err(self.mistake(value.span(), "`usual_block` has more threads than `block`, which is the largest"));
        }
        Ok(usual)
    }

    fn gpus(&self, value: &Value<'_>) -> Result<Vec<Processor>, Error> {
        const EXPECTED: &str = "`gpu` is a name in quotes, as in \"sm_90\", or a list of such names";

        let names = value.get_ref().as_array().map_or(vec![value], |names| names.iter().collect());
        if names.is_empty() {
            return Err(self.mistake(value.span(), EXPECTED));
        }
        let mut gpus = Vec::new();
        for name in names {
            let Some(text) = name.get_ref().as_str() else { return Err(self.mistake(name.span(), EXPECTED)) };
            gpus.push(text.parse().map_err(|error| self.mistake(name.span(), error))?);
        }
        Ok(gpus)
    }

    fn budgets(&self, value: &Value<'_>) -> Result<Vec<Budget>, Error> {
        let Some(table) = value.get_ref().as_table() else {
            return Err(self.mistake(value.span(), "`budget` is a table, as in { registers = 128 }"));
        };
        self.check_keys(table, &Budget::KEYS)?;

        let mut budgets = Vec::new();
        for (key, limit) in table {
            let written = match (whole_number(limit), limit.get_ref().as_str()) {
                (Some(number), _) => number.to_string(),
                (None, text) => text.unwrap_or_default().to_owned(),
            };
            let Ok(budget) = format!("{key}={written}").parse() else {
                return Err(self.mistake(limit.span(), format!("the budget for `{key}` must be a whole number")));
            };
            budgets.push(budget);
        }
        Ok(budgets)
    }

    fn bytes(&self, value: &Value<'_>) -> Result<u32, Error> {
        let bytes = whole_number(value).or_else(|| parse_bytes(value.get_ref().as_str()?));
        bytes.ok_or_else(|| self.mistake(value.span(), "expected a number of bytes, such as 49152 or \"48KiB\""))
    }

    fn count(&self, value: &Value<'_>) -> Result<u32, Error> {
        let count = whole_number(value).filter(|&count| count > 0);
        count.ok_or_else(|| self.mistake(value.span(), "expected a whole number above 0"))
    }

    /// Reports the first key in the file that is not `known`.
    fn check_keys(&self, table: &DeTable<'_>, known: &[&str]) -> Result<(), Error> {
        let unknown = table.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(()) };
        let name: &str = key.get_ref();

        let advice = if known == TOP_KEYS && KERNEL_KEYS.contains(&name) {
            "it belongs in a `[[kernel]]` entry".to_owned()
        } else if known == KERNEL_KEYS && Budget::KEYS.contains(&name) && name != "blocks" {
            format!("a budget is written `budget = {{ {name} = N }}`")
        } else if let Some(meant) = nearest(name, known.iter().copied()) {
            format!("did you mean `{meant}`?")
        } else {
            format!("the keys here are {}", known.join(", "))
        };
        Err(self.mistake(key.span(), format!("unknown key `{name}`; {advice}")))
    }

    fn mistake(&self, span: Range<usize>, message: impl Display) -> Error {
        toml_file::mistake(self.path, self.text, span.start, message)
    }
}

fn whole_number(value: &Value<'_>) -> Option<u32> {
    let integer = value.get_ref().as_integer()?;
    u32::from_str_radix(integer.as_str(), integer.radix()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Settings, Error> {
        super::parse(Path::new(FILE_NAME), text)
    }

    #[test]
    fn the_first_match_wins_and_may_inherit_the_goal() {
        let settings = parse(
            r#"version = 1
               goal = "auto"
               [[kernel]]
               match = "scale<*"
               block = [32, 8]
               dynamic_shared = "48KiB"
               max_regs = 1_68
               budget = { shared = "64KiB" }
               [[kernel]]
               match = "s*"
               goal = "none"
               [[kernel]]
               match = "tile"
               block = 0x80"#,
        )
        .unwrap();

        let entry = settings.entry_of("_Z5scaleIfEvPT_", None).unwrap();
        assert_eq!(entry.place, "regroom.toml:3");
        assert_eq!((entry.block, entry.dynamic_shared), (BlockSize::new(32, 8, 1).ok(), Some(49152)));
        assert_eq!(entry.budgets[0].to_string(), "shared=65536");
        assert_eq!(entry.goal, Some(Goal::MaxRegisters(168)));
        let request =
            crate::request::Request::of(&crate::request::Options { settings: settings.clone(), ..Default::default() });
        let goal_of = |kernel| request.kernel(kernel, None).goal;
        assert_eq!(goal_of("sum"), None);
        assert_eq!(goal_of("tile"), Some(Goal::Auto));
        assert_eq!(goal_of("other"), Some(Goal::Auto));
    }

    #[test]
    fn an_entry_for_another_gpu_or_with_a_budget_alone_hides_no_later_one() {
        let settings = parse(
            r#"version = 1
               [[kernel]]
               match = "*"
               budget = { spills = 0 }
               [[kernel]]
               match = "k"
               gpu = ["sm_90", "sm_100"]
               max_regs = 96
               budget = { registers = 96 }
               [[kernel]]
               match = "k"
               max_regs = 64
               [[kernel]]
               match = "k"
               gpu = "sm_90"
               max_regs = 32"#,
        )
        .unwrap();
        let unused: Vec<_> = settings.unused_entries("k.ptx", &["k"]).into_iter().map(|found| found.place).collect();
        assert_eq!(unused, [Some("regroom.toml:13".to_owned())]);

        let request = crate::request::Request::of(&crate::request::Options { settings, ..Default::default() });
        for (gpu, cap, budgets) in [("sm_90a", 96, "spills=0 registers=96"), ("sm_80", 64, "spills=0")] {
            let kernel = request.kernel("k", gpu.parse().ok());
            let found: Vec<String> = kernel.budgets.iter().map(|(budget, _)| budget.to_string()).collect();
            assert_eq!((kernel.goal, found.join(" ")), (Some(Goal::MaxRegisters(cap)), budgets.into()));
        }
    }

    #[test]
    fn mistakes_have_a_place_and_a_remedy() {
        for (text, expected) in [
            ("", "1:1: the settings must start with `version = 1`"),
            ("novelty = 1\nversion = 2", "2:11: this regroom reads settings of `version = 1`"),
            ("version = 1\n[[kernels]]", "2:3: unknown key `kernels`; did you mean `kernel`?"),
            ("version = 1\nmax_regs = 64", "2:1: unknown key `max_regs`; it belongs in a `[[kernel]]` entry"),
            ("version = 1\n[kernel]", "2:1: each entry starts with `[[kernel]]`"),
            ("version = 1\n[[kernel]]", "2:1: this entry needs a `match`"),
            ("version = 1\ngoal = 'no_spills'", "2:8: the goal is \"none\", \"no-spills\" or"),
            ("version = 1\ngoal = auto", "2:8: "),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.starts_with(&format!("regroom.toml:{expected}")), "{message}");
        }
        for (line, expected) in [
            ("max-regs = 64", "1: unknown key `max-regs`; did you mean `max_regs`?"),
            ("peak = 64", "1: unknown key `peak`; a budget is written `budget = { peak = N }`"),
            ("zzz = 1", "1: unknown key `zzz`; the keys here are match, gpu, block,"),
            ("gpu = 90", "7: `gpu` is a name in quotes"),
            ("gpu = []", "7: `gpu` is a name in quotes"),
            ("gpu = ['sm_80', 'H100']", "17: `H100` is not a GPU"),
            ("usual_block = 256\nblock = 128", "15: `usual_block` has more threads than `block`"),
            ("max_regs = 0", "12: expected a whole number above 0"),
            ("blocks_per_sm = 2\nmax_regs = 64", "17: an entry takes only one of"),
            ("build = 'cap'", "9: `build` goes with `max_regs`"),
            ("build = 'demote'\nmax_regs = 64", "9: expected a build as `compile` names it"),
            ("block = 2048", "9: a block has 1 to 1024 threads"),
            ("block = [1, 2, 3, 4]", "9: a block is a number of threads"),
            ("dynamic_shared = -1", "18: expected a number of bytes"),
            ("budget = { regsters = 1 }", "12: unknown key `regsters`; did you mean `registers`?"),
            ("budget = { spill = 0 }", "12: unknown key `spill`; did you mean `spills`?"),
            ("budget = { peak = 1.5 }", "19: the budget for `peak` must be a whole number"),
        ] {
            let message = parse(&format!("version = 1\n[[kernel]]\nmatch = 'k'\n{line}")).unwrap_err().to_string();
            assert!(message.starts_with(&format!("regroom.toml:4:{expected}")), "{message}");
        }
    }
}
