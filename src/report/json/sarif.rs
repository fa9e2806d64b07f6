//! The findings of `regroom analyze` as SARIF 2.1.0, which code-scanning services show beside the source.

use std::path::Path;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::document::pretty;
use super::verdict::{self, VerdictJson};
use crate::explain::{SpillSite, own_frame};
use crate::inspect::{Analyzed, FunctionFigures, Point, Problem};
use crate::ir::Location;
use crate::judge::Cause;
use crate::report::verdict::worded;
use crate::report::violations::{Violations, breach_text, forbidden_text, regression_text, subject, unapplied_text};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');
const MOST_RELATED_LINES: usize = 20;

/// GitHub rejects a run with more results.
const MOST_RESULTS: usize = 25_000;

const RULES: [(&str, &str); 16] = [
    ("over-budget", "A function breaks one of its budgets."),
    ("worse-than-baseline", "A figure of a function is worse than in the baseline."),
    ("spills", "A kernel spills registers to local memory."),
    ("not-applied", "An entry of the settings was not applied to the build, or matches no kernel."),
    ("forbidden-launch", "The profile has a launch that an entry of the settings rules out."),
    ("cannot-build", "ptxas or llc rejects a kernel."),
    ("cannot-link", "A kernel calls a function that has more registers than it may have itself."),
    ("cannot-launch", "A kernel cannot be launched as it is meant to be."),
    ("stack-frame", "A kernel keeps something other than spills in local memory."),
    ("loose-bounds", "A kernel's launch bounds are far above its launch, and keep registers from it."),
    ("floor", "One instruction keeps a kernel from its next step of occupancy."),
    ("step", "Fewer registers would raise a kernel's occupancy."),
    ("unknown-block", "A kernel has no launch bounds, and no block was given."),
    ("callee-spills", "The callees of a kernel on an AMD GPU spill registers to scratch memory."),
    ("sgpr-spills", "A kernel on an AMD GPU keeps scalar registers in the lanes of vector registers."),
    ("left-out", "There are more results than a run may have."),
];

// These types follow the objects of the SARIF standard, which says what their keys mean.

#[derive(Serialize)]
struct SarifLog<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    version: &'static str,
    runs: [SarifRun<'a>; 1],
}

#[derive(Serialize)]
struct SarifRun<'a> {
    tool: SarifTool,
    results: Vec<SarifResult<'a>>,
}

#[derive(Serialize)]
struct SarifTool {
    driver: ToolComponent,
}

#[derive(Serialize)]
struct ToolComponent {
    name: &'static str,
    version: &'static str,
    rules: [ReportingDescriptor; RULES.len()],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ReportingDescriptor {
    id: &'static str,
    short_description: SarifMessage,
}

#[derive(Serialize)]
struct SarifMessage {
    text: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SarifResult<'a> {
    rule_id: &'static str,
    level: &'static str,
    message: SarifMessage,
    locations: [MainLocation<'a>; 1],
    related_locations: Vec<RelatedLocation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partial_fingerprints: Option<Fingerprints>,
    /// A point of a verdict has the keys that it has in JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<VerdictJson<'a>>,
}

#[derive(Serialize)]
struct Fingerprints {
    #[serde(rename = "function/v1")]
    function: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MainLocation<'a> {
    physical_location: PhysicalLocation,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    logical_locations: Vec<LogicalLocation<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RelatedLocation {
    physical_location: PhysicalLocation,
    id: usize,
    message: SarifMessage,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LogicalLocation<'a> {
    decorated_name: &'a str,
    kind: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PhysicalLocation {
    artifact_location: ArtifactLocation,
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<SarifRegion>,
}

#[derive(Serialize)]
struct ArtifactLocation {
    uri: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SarifRegion {
    start_line: u32,
}

/// Paths within `root` are given relative to it, as a repository's are expected to be.
///
/// Advice on kernels that do no harm is included only `with_advice`.
pub(crate) fn analysis_sarif(analyzed: &Analyzed, with_advice: bool, violations: &Violations, root: &Path) -> String {
    let writer = Writer { analyzed, root };
    let mut results = Vec::new();
    for breach in violations.breaches() {
        let level = if breach.is_in_baseline { "note" } else { "error" };
        let message = breach_text(analyzed, breach);
        results.push(writer.result("over-budget", level, breach.index, breach.budget.key(), &message));
    }
    for regression in violations.regressions() {
        let message = regression_text(analyzed, regression);
        results.push(writer.result("worse-than-baseline", "error", regression.function, regression.key, &message));
    }
    for unapplied in violations.unapplied() {
        let message = unapplied_text(analyzed, unapplied);
        let mut result = match unapplied.cause {
            Cause::Kernel(index) | Cause::Stale(index) => {
                writer.result("not-applied", "error", index, "applied", &message)
            }
            _ => writer.without_function("not-applied", &message),
        };
        result.locations[0].physical_location = writer.in_settings(&unapplied.place);
        results.push(result);
    }
    for launch in violations.forbidden() {
        let message = forbidden_text(analyzed, launch);
        let mut result = writer.result("forbidden-launch", "error", launch.index, launch.promise.key(), &message);
        result.locations[0].physical_location = writer.in_settings(&launch.place);
        results.push(result);
    }
    for index in analyzed.ranking() {
        for point in analyzed.functions[index].verdict() {
            let is_wanted = match point.problem {
                Problem::Fault(_) | Problem::Spills { .. } | Problem::CalleeSpills { .. } | Problem::Frame { .. } => {
                    true
                }
                Problem::Nothing => false,
                _ => with_advice,
            };
            if is_wanted {
                results.push(writer.of_point(index, point, violations.is_known_fault(index)));
            }
        }
    }

    results.sort_by_key(|result| {
        let level = ["error", "warning", "note"].iter().position(|&level| level == result.level);
        (level, !result.rule_id.starts_with("cannot-"))
    });
    if results.len() > MOST_RESULTS {
        let left_out = results.drain(MOST_RESULTS - 1..).count();
        let message = format!("{left_out} lesser results are left out; --function or --mcpu picks fewer kernels");
        results.push(SarifResult { level: "note", ..writer.without_function("left-out", &message) });
    }

    let rules =
        RULES.map(|(id, text)| ReportingDescriptor { id, short_description: SarifMessage { text: text.into() } });
    let tool = SarifTool { driver: ToolComponent { name: "regroom", version: env!("CARGO_PKG_VERSION"), rules } };
    pretty(&SarifLog { schema: SCHEMA, version: "2.1.0", runs: [SarifRun { tool, results }] })
}

struct Writer<'a> {
    analyzed: &'a Analyzed,
    root: &'a Path,
}

impl<'a> Writer<'a> {
    fn of_point(&self, index: usize, point: &'a Point, is_in_baseline: bool) -> SarifResult<'a> {
        let kernel = &self.analyzed.functions[index];
        let typed = verdict::point(self.analyzed, kernel, point);
        let level = if is_in_baseline && typed.severity == "error" { "note" } else { typed.severity };
        // A kernel can have several points of one kind, and only their causes tell those apart.
        let key = typed.cause.filter(|_| typed.kind != "spills").unwrap_or(typed.kind);
        let message = worded(self.analyzed, kernel, point).line(&subject(self.analyzed, index));

        let mut result = self.result(typed.kind, level, index, key, &message);
        if point.place.is_some() {
            result.locations[0].physical_location = self.location(kernel, point.place.as_deref());
        }
        SarifResult { properties: Some(typed), ..result }
    }

    /// A finding about spills stands at the line that spills most, and any other at the function's start.
    fn result(
        &self,
        rule_id: &'static str,
        level: &'static str,
        index: usize,
        key: &str,
        message: &str,
    ) -> SarifResult<'a> {
        let function = &self.analyzed.functions[index];
        let mut sites: Vec<&SpillSite> = Vec::new();
        if key == "spills"
            && let Some(view) = &function.machine
        {
            sites.extend(view.spills.iter().filter(|site| site.location.is_some()));
        }
        let place = sites.first().and_then(|site| site.location.as_deref()).or(function.entry().map(Arc::as_ref));

        let related = sites.iter().take(MOST_RELATED_LINES).enumerate().map(|(id, site)| RelatedLocation {
            physical_location: self.location(function, site.location.as_deref()),
            id,
            message: SarifMessage { text: format!("{} bytes stored, {} loaded", site.bytes.stores, site.bytes.loads) },
        });
        let gpu = self.analyzed.gpu_of(function).unwrap_or_default();
        SarifResult {
            rule_id,
            level,
            message: SarifMessage { text: as_plain_text(message) },
            locations: [MainLocation {
                physical_location: self.location(function, place),
                logical_locations: vec![LogicalLocation { decorated_name: &function.name, kind: "function" }],
            }],
            related_locations: related.collect(),
            partial_fingerprints: Some(Fingerprints { function: format!("{key} {gpu} {}", function.name) }),
            properties: None,
        }
    }

    fn without_function(&self, rule_id: &'static str, message: &str) -> SarifResult<'a> {
        let artifact_location = self.artifact(Path::new(&self.analyzed.input));
        let physical_location = PhysicalLocation { artifact_location, region: None };
        SarifResult {
            rule_id,
            level: "error",
            message: SarifMessage { text: as_plain_text(message) },
            locations: [MainLocation { physical_location, logical_locations: Vec::new() }],
            related_locations: Vec::new(),
            partial_fingerprints: None,
            properties: None,
        }
    }

    /// `place` is the file of the settings, with a line after a colon if it is an entry's.
    fn in_settings(&self, place: &str) -> PhysicalLocation {
        let with_line = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
        PhysicalLocation {
            artifact_location: self.artifact(Path::new(with_line.map_or(place, |(file, _)| file))),
            region: with_line.map(|(_, start_line)| SarifRegion { start_line }),
        }
    }

    /// Without a line, the location is the file that was analysed.
    fn location(&self, function: &FunctionFigures, place: Option<&Location>) -> PhysicalLocation {
        let Some(frame) = place.and_then(|place| own_frame(&place.frames)) else {
            let input = if function.module.input.is_empty() { &self.analyzed.input } else { &function.module.input };
            // A member of an archive is no file of its own.
            let archive = input.match_indices('(').map(|(end, _)| &input[..end]).find(|name| Path::new(name).is_file());
            let file = Path::new(archive.unwrap_or(input));
            return PhysicalLocation { artifact_location: self.artifact(file), region: None };
        };
        let region = Some(SarifRegion { start_line: frame.line.max(1) });
        PhysicalLocation { artifact_location: self.artifact(&frame.path), region }
    }

    fn artifact(&self, path: &Path) -> ArtifactLocation {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let path = path.strip_prefix(self.root).unwrap_or(&path);
        let scheme = if path.is_absolute() { "file://" } else { "" };
        ArtifactLocation { uri: format!("{scheme}{}", utf8_percent_encode(&path.to_string_lossy(), ESCAPED_IN_PATH)) }
    }
}

/// In a message, brackets would make a link and braces a placeholder.
fn as_plain_text(message: &str) -> String {
    let mut text = String::new();
    for character in message.chars() {
        match character {
            '[' | ']' | '\\' => text.push('\\'),
            '{' | '}' => text.push(character),
            _ => {}
        }
        text.push(character);
    }
    text
}
