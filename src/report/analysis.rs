//! The output of `regroom analyze`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{SCHEMA, columns, display_name, pretty};
use crate::pipeline::{Analyzed, FunctionFigures};
use crate::target::RegClass;

pub(crate) fn analysis_json(analyzed: &Analyzed) -> String {
    pretty(&json!({
        "schema": SCHEMA,
        "gpu": analyzed.gpu.map(|gpu| gpu.to_string()),
        "stop_after": analyzed.stop,
        "final": analyzed.is_final,
        "functions": analyzed.functions.iter().map(function_json).collect::<Vec<_>>(),
    }))
}

fn by_class(counts: impl IntoIterator<Item = (RegClass, u32)>) -> Map<String, Value> {
    counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(class, count)| (class.name().into(), count.into()))
        .collect()
}

fn function_json(function: &FunctionFigures) -> Value {
    let values = RegClass::ALL.into_iter().filter(|&class| class != RegClass::Pred);
    json!({
        "name": function.name,
        "kernel": function.kernel,
        "registers": by_class(function.counts.emitted.clone()),
        "declared": by_class(function.counts.declared.clone()),
        "peak": {
            "units": function.peak.units(),
            "classes": by_class(values.map(|class| (class, function.peak.count(class)))),
            "predicates": function.peak_predicates,
        },
        "static_shared": function.static_shared,
        "threads": function.block.map(|block| block.threads()),
    })
}

pub(crate) fn analysis_text(analyzed: &Analyzed) -> String {
    let used =
        |class: &RegClass| analyzed.functions.iter().any(|function| function.counts.declared.contains_key(class));
    let classes: Vec<RegClass> = RegClass::ALL.into_iter().filter(used).collect();
    let mut header = vec!["function", "kind"];
    header.extend(classes.iter().map(|class| class.name()).chain(["peak", "peak pred", "shared"]));

    let row = |function: &FunctionFigures| {
        let count = |counts: &BTreeMap<RegClass, u32>, class| counts.get(class).copied().unwrap_or(0);
        let mut cells = vec![display_name(&function.name), if function.kernel { "kernel" } else { "device" }.into()];
        cells.extend(classes.iter().map(|class| match count(&function.counts.declared, class) {
            0 => "-".into(),
            declared => format!("{} <{declared}>", count(&function.counts.emitted, class)),
        }));
        cells.extend([function.peak.units(), function.peak_predicates].map(|peak| peak.to_string()));
        cells.push(function.static_shared.map_or("-".into(), |bytes| bytes.to_string()));
        cells
    };
    let mut text =
        columns(header.into_iter().map(String::from).collect(), analyzed.functions.iter().map(row).collect(), 2);
    text += "\nPTX virtual registers: emitted <declared>. Peak: the most 32-bit units live at once. Shared: static bytes.\n";
    if !analyzed.is_final {
        text += &format!("These counts are not final: passes after {} can still change them.\n", analyzed.stop);
    }
    text
}
