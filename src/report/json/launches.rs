//! The document of `regroom launches`.

use serde::Serialize;

use super::document::{LineJson, SCHEMA, pretty};
use crate::ir::{Described, LaunchSite};

#[derive(Serialize)]
struct LaunchesJson<'a> {
    schema: u32,
    launches: Vec<LaunchSiteJson<'a>>,
}

#[derive(Serialize)]
struct LaunchSiteJson<'a> {
    caller: &'a str,
    kernel: Option<&'a str>,
    grid: [DescribedJson<'a>; 3],
    block: [DescribedJson<'a>; 3],
    dynamic_shared: DescribedJson<'a>,
    arguments: Option<Vec<ArgumentJson<'a>>>,
    #[serde(flatten)]
    line: LineJson<'a>,
}

#[derive(Serialize)]
struct ArgumentJson<'a> {
    r#type: Option<&'a str>,
    value: DescribedJson<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum DescribedJson<'a> {
    Integer(i64),
    Float(f64),
    Expression(&'a str),
    Unknown,
}

pub(crate) fn launches_json(sites: &[LaunchSite]) -> String {
    let launches = sites.iter().map(|site| LaunchSiteJson {
        caller: &site.caller,
        kernel: site.kernel.as_deref(),
        grid: site.grid.each_ref().map(described),
        block: site.block.each_ref().map(described),
        dynamic_shared: described(&site.dynamic_shared),
        arguments: site.arguments.as_ref().map(|arguments| arguments.iter().map(argument).collect()),
        line: LineJson::new(site.line.as_ref()),
    });
    pretty(&LaunchesJson { schema: SCHEMA, launches: launches.collect() })
}

fn argument(argument: &Described) -> ArgumentJson<'_> {
    ArgumentJson { r#type: argument.type_name.as_deref(), value: described(argument) }
}

/// JSON has no number for an infinity or a NaN, so those are given as text.
fn described(value: &Described) -> DescribedJson<'_> {
    match (value.integer, value.float) {
        (Some(integer), _) => DescribedJson::Integer(integer),
        (None, Some(float)) if float.is_finite() => DescribedJson::Float(float),
        _ if value.is_unknown() => DescribedJson::Unknown,
        _ => DescribedJson::Expression(&value.text),
    }
}
