//! The text of `regroom tune --build --run`: what was gained, for each kernel and in all.

use super::hot::percent;
use super::short_names::ShortNames;
use super::text::{columns, printable, shortened};
use crate::tuning::{Entrant, Gain, Tuned};

/// A profiler's name for a kernel can fill a screen.
const WIDEST_NAME: usize = 60;

pub(crate) fn tuning_text(tuned: &Tuned) -> String {
    let names = ShortNames::of(tuned.kernels.iter().map(|kernel| kernel.entrant.symbol.as_str()));
    let mut rows = Vec::new();
    let mut notes = Vec::new();
    for kernel in &tuned.kernels {
        let Entrant { pattern, symbol, .. } = &kernel.entrant;
        let name = if pattern.len() <= WIDEST_NAME { printable(pattern) } else { names.get(symbol) };
        let choice = kernel.winner.map_or("left alone".to_owned(), |build| build.to_string());
        rows.push(row(&name, &choice, kernel.untouched_us, kernel.winner.and(kernel.gain)));
        if let (None, Some(Gain { speedup, noise })) = (kernel.winner, kernel.gain) {
            let noise = percent(noise);
            notes.push(format!("{name}: no clear gain; its best build measured {speedup:.3}, with noise of {noise}"));
        }
        for (build, cause) in &kernel.dropped {
            notes.push(format!("{name}: dropped `{build}`, because {}", printable(cause)));
        }
    }
    for (name, share, reason) in &tuned.passed_over {
        let name = shortened(name, WIDEST_NAME);
        notes.push(format!("{name}, with {} of the time, was not tuned: {}", percent(*share), printable(reason)));
    }

    let mut text = String::new();
    if !rows.is_empty() {
        rows.push(row("all kernels", "", tuned.untouched_us, tuned.in_all));
        let first = tuned.device.as_ref().map_or("kernel".to_owned(), |device| format!("on {}", printable(device)));
        let header = [&first, "build", "before (ms)", "after (ms)", "speed-up", "noise"];
        text = columns(header.map(String::from).into(), rows, 2) + "\n";
    }
    if tuned.in_all.is_some() {
        notes.push("The program's exit status was the only check of its results.".into());
    }
    for note in notes {
        text += &format!("{note}\n");
    }
    text
}

fn row(name: &str, choice: &str, untouched_us: f64, gain: Option<Gain>) -> Vec<String> {
    let milliseconds = |speedup: f64| format!("{:.3}", untouched_us / speedup / 1e3);
    let mut row = vec![name.to_owned(), choice.to_owned(), milliseconds(1.0)];
    row.extend(match gain {
        Some(Gain { speedup, noise }) => [milliseconds(speedup), format!("{speedup:.3}"), percent(noise)],
        None => ["-", "-", "-"].map(String::from),
    });
    row
}
