//! `regroom analyze --by-pass`.

use serde_json::{Value, json};

use super::analysis_json::by_class;
use super::style::{STRONG, WORSE, paint};
use super::{columns, full_name};
use crate::pipeline::{AfterPass, FunctionFigures};
use crate::target::RegClass;

/// The figures that a pass raised, and by how much.
fn raises(passes: &[AfterPass], index: usize) -> Vec<(&'static str, u32)> {
    let figures = |pass: &AfterPass| {
        [
            ("registers", pass.total_registers()),
            ("peak", pass.highest.units()),
            ("sgprs", pass.highest.count(RegClass::Sgpr)),
        ]
    };
    let pairs = figures(&passes[index.saturating_sub(1)]).into_iter().zip(figures(&passes[index]));
    pairs.filter(|((_, old), (_, new))| new > old).map(|((name, old), (_, new))| (name, new - old)).collect()
}

pub(super) fn passes_text(function: &FunctionFigures, passes: &[AfterPass]) -> String {
    let counted =
        RegClass::ALL.into_iter().filter(|class| passes.iter().any(|pass| pass.registers.contains_key(class)));
    let files = RegClass::FILES.into_iter().filter(|&class| passes.iter().any(|pass| pass.highest.count(class) > 0));
    let (counted, files): (Vec<_>, Vec<_>) = (counted.collect(), files.collect());
    let mut header = vec!["after".to_owned()];
    header.extend(counted.iter().map(|class| class.name().into()));
    header.extend(files.iter().map(|class| format!("live {}s", class.name())).chain(["peak".into()]));
    let row = |pass: &AfterPass| {
        let counts = counted.iter().map(|class| pass.registers.get(class).copied().unwrap_or(0));
        let figures = counts.chain(files.iter().map(|&class| pass.highest.count(class))).chain([pass.highest.units()]);
        [pass.pass.clone()].into_iter().chain(figures.map(|figure| figure.to_string())).collect()
    };
    let mut text = paint(STRONG, format!("{}, pass by pass", full_name(&function.name))) + "\n";
    for (index, line) in columns(header, passes.iter().map(row).collect(), 1).lines().enumerate() {
        let raised = index.checked_sub(1).map(|index| raises(passes, index)).unwrap_or_default();
        let marks: Vec<String> = raised.iter().map(|(name, by)| format!("{name} +{by}")).collect();
        text +=
            &if marks.is_empty() { line.to_owned() } else { paint(WORSE, format!("{line}  ▲ {}", marks.join(", "))) };
        text.push('\n');
    }
    text
}

pub(super) fn passes_json(passes: &[AfterPass]) -> Value {
    let pass = |(index, pass): (usize, &AfterPass)| {
        let mut peak = json!({"units": pass.highest.units()});
        for class in RegClass::FILES.into_iter().filter(|_| pass.registers.is_empty()) {
            peak[format!("{}s", class.name())] = pass.highest.count(class).into();
        }
        let raises: Vec<&str> = raises(passes, index).into_iter().map(|(name, _)| name).collect();
        json!({"pass": pass.pass, "registers": by_class(pass.registers.clone()), "peak": peak, "raises": raises})
    };
    passes.iter().enumerate().map(pass).collect()
}
