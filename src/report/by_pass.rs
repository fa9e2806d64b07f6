//! The text of `regroom analyze --by-pass`: a function's figures after each machine pass.

use super::short_names::ShortNames;
use super::text::{STRONG, WORSE, columns, paint};
use crate::inspect::{AfterPass, FunctionFigures};
use crate::target::RegClass;

/// A figure that a pass raised.
pub(super) struct Increase {
    pub figure: &'static str,
    by: u32,
}

/// Returns the figures that are higher after the pass at `index` than after the pass before it.
pub(super) fn increases(passes: &[AfterPass], index: usize) -> Vec<Increase> {
    let [.., before, after] = &passes[..=index] else { return Vec::new() };
    let figures = [
        ("registers", before.total_registers(), after.total_registers()),
        ("peak", before.highest.units(), after.highest.units()),
        ("sgprs", before.highest.count(RegClass::Sgpr), after.highest.count(RegClass::Sgpr)),
    ];

    let mut increases = Vec::new();
    for (figure, old, new) in figures {
        if new > old {
            increases.push(Increase { figure, by: new - old });
        }
    }
    increases
}

pub(super) fn passes_text(function: &FunctionFigures, passes: &[AfterPass], names: &ShortNames<'_>) -> String {
    let title = paint(STRONG, format!("{}, pass by pass", names.get(&function.name)));
    let table = table(passes);
    let mut lines = table.lines();
    let header = lines.next().unwrap_or_default();

    let mut text = format!("{title}\n{header}\n");
    for (index, line) in lines.enumerate() {
        let marks: Vec<String> =
            increases(passes, index).iter().map(|Increase { figure, by }| format!("{figure} +{by}")).collect();
        if marks.is_empty() {
            text += line;
        } else {
            text += &paint(WORSE, format!("{line}  ▲ {}", marks.join(", ")));
        }
        text.push('\n');
    }
    text
}

/// Returns a row for each pass, with the virtual registers on NVPTX, and the live registers of each file on AMDGPU.
fn table(passes: &[AfterPass]) -> String {
    let is_counted = |class: &RegClass| passes.iter().any(|pass| pass.registers.contains_key(class));
    let is_live = |class: &RegClass| passes.iter().any(|pass| pass.highest.count(*class) > 0);
    let classes: Vec<RegClass> = RegClass::ALL.into_iter().filter(is_counted).collect();
    let files: Vec<RegClass> = RegClass::FILES.into_iter().filter(is_live).collect();

    let mut header = vec!["after".to_owned()];
    header.extend(classes.iter().map(|class| class.name().to_owned()));
    header.extend(files.iter().map(|file| format!("live {}s", file.name())));
    header.push("peak".into());

    let mut rows = Vec::new();
    for pass in passes {
        let mut row = vec![pass.pass.clone()];
        row.extend(classes.iter().map(|class| pass.registers.get(class).copied().unwrap_or(0).to_string()));
        row.extend(files.iter().map(|&file| pass.highest.count(file).to_string()));
        row.push(pass.highest.units().to_string());
        rows.push(row);
    }
    columns(header, rows, 1)
}
