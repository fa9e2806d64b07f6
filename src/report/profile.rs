//! What `regroom launches` prints of a profile: its kernels by time, and how they were launched.

use std::ops::RangeInclusive;

use super::text::{STRONG, columns, counted, or_dash, paint, printable};
use crate::profile::{Device, Profile, ProfiledKernel};
use crate::symbols::demangle;

const MOST_BLOCKS_SHOWN: usize = 3;

pub(crate) fn profile_text(profile: &Profile) -> String {
    let total_us = profile.total_us();
    let header = ["Share", "Time", "Launches", "Block", "Grid", "Registers", "Shared", "Dynamic"];
    let rows: Vec<Vec<String>> = profile.kernels.iter().map(|kernel| row(kernel, total_us)).collect();
    // A column that the profile has nothing for is left out.
    let told = |cells: Vec<String>| {
        let is_told = |column: usize| rows.iter().any(|row| row[column] != "-");
        cells.into_iter().enumerate().filter(|&(column, _)| is_told(column)).map(|(_, cell)| cell).collect()
    };
    let figures = columns(told(header.map(String::from).into()), rows.iter().cloned().map(told).collect(), 0);

    // A name can be thousands of characters long, so it comes last and stays out of the layout.
    let mut lines = figures.lines();
    let mut text = format!("{}\n", paint(STRONG, format!("{}  Kernel", lines.next().unwrap_or_default())));
    for (line, kernel) in lines.zip(&profile.kernels) {
        let name = demangle(&kernel.name).unwrap_or_else(|| kernel.name.clone());
        text += &format!("{line}  {}\n", printable(&name));
    }
    text + "\n" + &summary(profile)
}

fn row(kernel: &ProfiledKernel, total_us: f64) -> Vec<String> {
    let blocks = kernel.blocks();
    let mut shown: Vec<String> = blocks.iter().take(MOST_BLOCKS_SHOWN).map(ToString::to_string).collect();
    if blocks.len() > MOST_BLOCKS_SHOWN {
        shown.push(format!("+{}", blocks.len() - MOST_BLOCKS_SHOWN));
    }
    vec![
        or_dash((total_us > 0.0).then(|| format!("{:.1}%", 100.0 * kernel.total_us / total_us))),
        time(kernel.total_us),
        kernel.launches.to_string(),
        or_dash((!shown.is_empty()).then(|| shown.join(" "))),
        or_dash(kernel.grid_blocks.clone().map(range)),
        or_dash(kernel.most_registers()),
        or_dash(kernel.most_total_shared()),
        or_dash(kernel.most_dynamic_shared()),
    ]
}

fn range(range: RangeInclusive<u64>) -> String {
    let (least, most) = range.into_inner();
    if least == most { least.to_string() } else { format!("{least}-{most}") }
}

fn time(microseconds: f64) -> String {
    match microseconds {
        ..1e3 => format!("{microseconds:.2} us"),
        ..1e6 => format!("{:.2} ms", microseconds / 1e3),
        _ => format!("{:.2} s", microseconds / 1e6),
    }
}

fn summary(profile: &Profile) -> String {
    let kernels = counted(profile.kernels.len() as u32, "kernel");
    let launches = profile.kernels.iter().fold(0_u64, |sum, kernel| sum.saturating_add(kernel.launches));
    let plural = if launches == 1 { "" } else { "es" };
    let mut text = format!("{kernels} took {} in {launches} launch{plural}", time(profile.total_us()));
    if !profile.devices.is_empty() {
        text += &format!(" on {}", profile.devices.iter().map(device).collect::<Vec<_>>().join(" and "));
    }
    text + ".\n"
}

fn device(device: &Device) -> String {
    let count = device.multiprocessors.map(|count| counted(count, "multiprocessor"));
    let facts = [device.name.as_deref().map(printable), device.gpu.map(|gpu| gpu.to_string()), count];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
