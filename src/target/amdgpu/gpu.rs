//! AMD GPUs, their limits, and how many waves a SIMD holds.

use std::fmt;
use std::str::FromStr;

use crate::Error;

const KIB: u32 = 1024;

/// A GPU as `-mcpu` names it. Its number is hexadecimal: 0x90a for gfx90a.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AmdGpu(u32);

impl AmdGpu {
    pub fn number(self) -> u32 {
        self.0
    }

    pub fn has_wave32(self) -> bool {
        self.0 >= 0x1000
    }

    /// Under these target features.
    pub fn wave_size<'a>(self, features: impl Iterator<Item = &'a str>) -> u32 {
        let chosen = features.filter_map(|feature| feature.strip_prefix("+wavefrontsize")?.parse().ok()).last();
        if self.has_wave32() { chosen.unwrap_or(32) } else { 64 }
    }

    /// For one work-group.
    pub fn lds_limit(self) -> u32 {
        match self.0 {
            ..0x700 => 32 * KIB,
            0x950 => 160 * KIB,
            0x1250.. => 320 * KIB,
            _ => 64 * KIB,
        }
    }

    /// VGPRs and AGPRs are allocated from one file.
    fn has_unified_file(self) -> bool {
        matches!(self.0, 0x90a | 0x940..=0x950)
    }

    /// What a kernel with these takes of the vector file.
    pub fn vector_registers(self, vgprs: u32, agprs: u32) -> u32 {
        if self.has_unified_file() && agprs > 0 { vgprs.next_multiple_of(4) + agprs } else { vgprs.max(agprs) }
    }
}

/// To LLVM 19 or 22.
fn is_known(number: &u32) -> bool {
    let is_gcn = matches!(number, 0x600..=0x602 | 0x700..=0x705 | 0x801..=0x803 | 0x805 | 0x810);
    let is_gfx9 = matches!(number, 0x900 | 0x902 | 0x904 | 0x906 | 0x908..=0x90a | 0x90c | 0x940..=0x942 | 0x950);
    let is_rdna =
        matches!(number, 0x1010..=0x1013 | 0x1030..=0x1036 | 0x1100..=0x1103 | 0x1150..=0x1153 | 0x1200 | 0x1201);
    is_gcn || is_gfx9 || is_rdna || matches!(number, 0x1250 | 0x1251)
}

impl FromStr for AmdGpu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = text.to_ascii_lowercase().strip_prefix("gfx").map(String::from);
        let number = digits.and_then(|digits| u32::from_str_radix(&digits, 16).ok()).filter(is_known);
        let advice = "write it like gfx90a or gfx1100, and give features such as xnack to llc with -mattr";
        number.map(Self).ok_or_else(|| Error::input(format!("`{text}` is not an AMD GPU that regroom knows; {advice}")))
    }
}

impl fmt::Display for AmdGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gfx{:x}", self.0)
    }
}

/// The SIMDs that share a work-group: a compute unit, or on RDNA usually a pair of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ComputeUnit {
    wave: u32,
    simds: u32,
    waves_per_simd: u32,
    vector_file: u32,
    vector_step: u32,
    /// Each group of several waves takes one.
    barriers: u32,
    /// Like LLVM 22, we do not round a group's share of it up to the granule in which it is allocated.
    lds: u32,
    counts_sgprs: bool,
    /// The most vector registers that one wave can have.
    pub addressable: u32,
}

/// What a kernel takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub vector_registers: u32,
    pub sgprs: u32,
    pub lds: u32,
    /// The fewest and the most threads that a group may have. Occupancy is for the best size among them, as LLVM's is.
    pub threads: (u32, u32),
    /// The kernel's own `amdgpu-waves-per-eu`.
    pub most_waves: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waves {
    pub count: u32,
    pub limiter: &'static str,
    /// If one resource alone is in the way: the waves of the next step, what is used of it, and the most that may be.
    pub next_step: Option<(u32, u32, u32)>,
}

impl ComputeUnit {
    /// `None` for a GPU before gfx9 or one that is not known.
    pub fn of<'a>(gpu: AmdGpu, features: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        let wave = gpu.wave_size(features.clone());
        // The file and its step are for wave64; wave32 has twice as many.
        let (waves_per_simd, file, step) = match gpu.0 {
            _ if gpu.has_unified_file() => (8, 512, 8),
            0x900..=0x90c => (10, 256, 4),
            0x1010..=0x1013 => (20, 512, 4),
            0x1100 | 0x1101 | 0x1151 | 0x1200 | 0x1201 => (16, 768, 12),
            0x1030..=0x1036 | 0x1102..=0x1153 => (16, 512, 8),
            _ => return None,
        };
        let is_half =
            gpu.has_wave32() && features.filter(|feature| feature.ends_with("cumode")).last() == Some("+cumode");
        let pair = if gpu.has_wave32() && !is_half { 2 } else { 1 };
        Some(Self {
            wave,
            simds: if is_half { 2 } else { 4 },
            waves_per_simd,
            vector_file: file * 64 / wave,
            vector_step: step * 64 / wave,
            barriers: 16 * pair,
            lds: gpu.lds_limit() * pair,

            counts_sgprs: !gpu.has_wave32(),
            addressable: if gpu.has_unified_file() { 512 } else { 256 },
        })
    }

    fn by_groups(self, (fewest, most): (u32, u32), lds: u32) -> u32 {
        let by_lds = self.lds.checked_div(lds).unwrap_or(u32::MAX);
        let resident = |waves: u32| {
            let groups =
                (self.waves_per_simd * self.simds / waves).min(if waves > 1 { self.barriers } else { u32::MAX });
            (groups.min(by_lds) * waves).div_ceil(self.simds)
        };
        (fewest.max(1).div_ceil(self.wave)..=most.div_ceil(self.wave)).map(resident).max().unwrap_or(0)
    }

    fn limits(self, usage: Usage) -> [(u32, &'static str); 6] {
        let by_sgprs = match usage.sgprs {
            _ if !self.counts_sgprs => u32::MAX,
            ..=80 => 10,
            81..=88 => 9,
            89..=100 => 8,
            _ => 7,
        };
        [
            (self.waves_per_simd, "wave slots"),
            (self.by_groups(usage.threads, 0), "group size"),
            (usage.most_waves.filter(|&most| most > 0).unwrap_or(u32::MAX), "waves-per-eu"),
            (self.by_groups(usage.threads, usage.lds), "lds"),
            (by_sgprs, "sgprs"),
            (self.vector_file / usage.vector_registers.max(1).next_multiple_of(self.vector_step), "vgprs"),
        ]
    }

    pub fn count(self, usage: Usage) -> u32 {
        self.limits(usage).into_iter().map(|(waves, _)| waves).min().unwrap_or(0)
    }

    pub fn waves(self, usage: Usage) -> Waves {
        let count = self.count(usage);
        let limiter = self.limits(usage).into_iter().find(|&(waves, _)| waves == count).map_or("", |(_, name)| name);
        let with = |amount| match limiter {
            "vgprs" => Some((usage.vector_registers, Usage { vector_registers: amount, ..usage })),
            "sgprs" => Some((usage.sgprs, Usage { sgprs: amount, ..usage })),
            "lds" => Some((usage.lds, Usage { lds: amount, ..usage })),
            _ => None,
        };
        let next_step = with(0).and_then(|(used, _)| {
            let shares = (1..=self.waves_per_simd * self.simds).map(|groups| self.lds / groups);
            let amounts: Vec<u32> =
                if limiter == "lds" { shares.collect() } else { (0..=self.addressable).rev().collect() };
            let mut fewer = amounts.into_iter().filter(|&amount| amount < used);
            fewer.find_map(|most| Some((self.count(with(most)?.1), used, most)).filter(|&(waves, ..)| waves > count))
        });
        Waves { count, limiter, next_step }
    }
}
