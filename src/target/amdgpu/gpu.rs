//! AMD GPUs, their limits, and how many waves a SIMD holds.
//!
//! Each resource alone allows some number of waves on a SIMD, and the least of those numbers is the occupancy. Registers
//! belong to a wave, so they limit waves directly. LDS and barriers belong to a work-group, whose waves are spread over
//! the SIMDs of a compute unit, so they limit whole groups.

use std::fmt;
use std::str::FromStr;

use super::allocation::Allocation;
use crate::Error;
use crate::target::launch::{LaunchBounds, MOST_THREADS};

const KIB: u32 = 1024;
/// The number that a resource allows if it never runs out.
const UNLIMITED: u32 = u32::MAX;

/// A GPU as `-mcpu` names it. Its number is hexadecimal: 0x90a for gfx90a.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AmdGpu(u32);

impl AmdGpu {
    /// Returns every GPU that is known, in the order of their numbers.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..0x2000).filter(|&number| is_known(number)).map(Self)
    }

    pub fn number(self) -> u32 {
        self.0
    }

    /// Whether waves can have 32 threads, as they can from RDNA on.
    pub fn has_wave32(self) -> bool {
        self.0 >= 0x1000
    }

    /// Returns the number of threads in a wave under these target features, of which the last one counts.
    pub fn wave_size<'a>(self, features: impl Iterator<Item = &'a str>) -> u32 {
        let chosen = features.filter_map(|feature| feature.strip_prefix("+wavefrontsize")?.parse().ok()).last();
        if self.has_wave32() { chosen.unwrap_or(32) } else { 64 }
    }

    /// Returns the most bytes of LDS that one work-group can have.
    pub fn lds_limit(self) -> u32 {
        match self.0 {
            ..0x700 => 32 * KIB,
            0x950 => 160 * KIB,
            0x1250.. => 320 * KIB,
            _ => 64 * KIB,
        }
    }

    /// Returns the bytes in which the hardware hands LDS to a work-group, as AMD's ISA manuals give them.
    ///
    /// From gfx1030 on, that is twice the unit in which a kernel's descriptor encodes the size.
    pub fn lds_granule(self) -> u32 {
        match self.0 {
            ..0x700 => 256,
            0x950 => 1280,
            0x1250.. => 2 * KIB,
            0x1030.. => KIB,
            _ => 512,
        }
    }

    /// Whether VGPRs and AGPRs are allocated from one file.
    fn has_unified_file(self) -> bool {
        matches!(self.0, 0x90a | 0x940..=0x950)
    }

    /// Returns what a kernel with this many VGPRs and AGPRs takes of the vector file.
    pub fn vector_registers(self, vgprs: u32, agprs: u32) -> u32 {
        if self.has_unified_file() && agprs > 0 {
            vgprs.div_ceil(4).saturating_mul(4).saturating_add(agprs)
        } else {
            vgprs.max(agprs)
        }
    }
}

/// Whether LLVM 19 or LLVM 22 knows the GPU with this number.
fn is_known(number: u32) -> bool {
    let is_gcn = matches!(number, 0x600..=0x602 | 0x700..=0x705 | 0x801..=0x803 | 0x805 | 0x810);
    let is_gfx9 = matches!(number, 0x900 | 0x902 | 0x904 | 0x906 | 0x908..=0x90a | 0x90c | 0x940..=0x942 | 0x950);
    let is_rdna =
        matches!(number, 0x1010..=0x1013 | 0x1030..=0x1036 | 0x1100..=0x1103 | 0x1150..=0x1153 | 0x1200 | 0x1201);
    is_gcn || is_gfx9 || is_rdna || matches!(number, 0x1250 | 0x1251)
}

impl FromStr for AmdGpu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if let Some(digits) = text.to_ascii_lowercase().strip_prefix("gfx")
            && let Ok(number) = u32::from_str_radix(digits, 16)
            && is_known(number)
        {
            return Ok(Self(number));
        }
        let advice = "write it like gfx90a or gfx1100, and give features such as xnack to llc with -mattr";
        Err(Error::input(format!("`{text}` is not an AMD GPU that regroom knows; {advice}")))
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
    pub gpu: AmdGpu,
    pub wave_size: u32,
    simds: u32,
    waves_per_simd: u32,
    /// The vector registers of one SIMD, for each thread of a wave.
    vector_file: u32,
    /// A wave gets its vector registers in steps of this.
    vector_step: u32,
    /// The number of barriers. Each group of several waves takes one.
    barriers: u32,
    /// The bytes of LDS.
    lds: u32,
    /// A group gets its LDS in steps of this. LLVM 22 leaves that out of its occupancy.
    lds_granule: u32,
    /// Whether SGPRs can run out. On RDNA every wave has a full set.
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
    /// The limit that the kernel sets itself with `amdgpu-waves-per-eu`.
    pub most_waves: Option<u32>,
}

impl Usage {
    /// Returns what a kernel uses as llc sees it, which knows only its bounds.
    pub fn of(gpu: AmdGpu, bounds: LaunchBounds, allocation: Allocation) -> Option<Self> {
        Some(Self {
            vector_registers: gpu.vector_registers(allocation.vgprs?, allocation.agprs?),
            sgprs: allocation.sgprs?,
            lds: allocation.lds?,
            threads: (bounds.fewest_threads.unwrap_or(1), bounds.maximum.map_or(MOST_THREADS, |block| block.threads())),
            most_waves: bounds.most_waves,
        })
    }
}

/// How many waves of a kernel a SIMD holds, and what keeps it from holding more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waves {
    pub count: u32,
    pub limiter: &'static str,
    /// If one resource alone is in the way: the waves of the next step, what is used of it, and the most that may be.
    pub next_step: Option<(u32, u32, u32)>,
}

/// What can keep a SIMD from holding another wave.
#[derive(Clone, Copy)]
enum Limiter {
    WaveSlots,
    GroupSize,
    WavesPerEu,
    Lds,
    Sgprs,
    Vgprs,
}

impl Limiter {
    fn name(self) -> &'static str {
        match self {
            Self::WaveSlots => "wave slots",
            Self::GroupSize => "group size",
            Self::WavesPerEu => "waves-per-eu",
            Self::Lds => "lds",
            Self::Sgprs => "sgprs",
            Self::Vgprs => "vgprs",
        }
    }
}

impl ComputeUnit {
    /// Returns a GPU's limits under these target features, or `None` for a GPU before gfx9 or one that is not known.
    pub fn of<'a>(gpu: AmdGpu, features: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        let wave_size = gpu.wave_size(features.clone());

        // The file and its step are for wave64; wave32 has twice as many.
        let (waves_per_simd, file, step) = match gpu.0 {
            _ if gpu.has_unified_file() => (8, 512, 8),
            0x900..=0x90c => (10, 256, 4),
            0x1010..=0x1013 => (20, 512, 4),
            0x1100 | 0x1101 | 0x1151 | 0x1200 | 0x1201 => (16, 768, 12),
            0x1030..=0x1036 | 0x1102..=0x1153 => (16, 512, 8),
            _ => return None,
        };

        // RDNA spreads a group over a pair of compute units with two SIMDs each, unless it is in CU mode.
        let is_rdna = gpu.has_wave32();
        let is_cu_mode = is_rdna && features.filter(|feature| feature.ends_with("cumode")).last() == Some("+cumode");
        let compute_units = if is_rdna && !is_cu_mode { 2 } else { 1 };
        Some(Self {
            gpu,
            wave_size,
            simds: if is_cu_mode { 2 } else { 4 },
            waves_per_simd,
            vector_file: file * 64 / wave_size,
            vector_step: step * 64 / wave_size,
            barriers: 16 * compute_units,
            lds: gpu.lds_limit() * compute_units,
            lds_granule: gpu.lds_granule(),
            counts_sgprs: !is_rdna,
            addressable: if gpu.has_unified_file() { 512 } else { 256 },
        })
    }

    /// Returns how many waves a SIMD holds.
    pub fn count(self, usage: Usage) -> u32 {
        let (_, count) = self.tightest_limit(usage);
        count
    }

    /// Returns the waves that a SIMD must hold for one group of so many threads to run.
    pub fn waves_for_group(self, threads: u32) -> u32 {
        threads.div_ceil(self.largest_group(1))
    }

    /// Returns the threads of the largest group that puts no more than so many waves on a SIMD.
    pub fn largest_group(self, waves: u32) -> u32 {
        waves * self.simds * self.wave_size
    }

    /// Returns the most vector registers with which a SIMD holds so many waves.
    pub fn registers_for(self, waves: u32) -> u32 {
        (self.vector_file / waves.max(1) / self.vector_step * self.vector_step).min(self.addressable)
    }

    /// Returns the waves that a SIMD's vector registers allow, and its slots hold.
    pub fn waves_with(self, registers: u32) -> u32 {
        (self.vector_file / self.vector_step / registers.max(1).div_ceil(self.vector_step)).min(self.waves_per_simd)
    }

    /// Returns how many waves a SIMD holds, with the limiter and the next step.
    pub fn waves(self, usage: Usage) -> Waves {
        let (limiter, count) = self.tightest_limit(usage);

        let register_counts = (0..=self.addressable).rev();
        let next_step = match limiter {
            Limiter::Vgprs => self.next_step(usage, |usage| &mut usage.vector_registers, register_counts),
            Limiter::Sgprs => self.next_step(usage, |usage| &mut usage.sgprs, register_counts),
            Limiter::Lds => {
                let shares = (1..=self.wave_slots()).map(|groups| self.lds_granules() / groups * self.lds_granule);
                self.next_step(usage, |usage| &mut usage.lds, shares)
            }
            Limiter::WaveSlots | Limiter::GroupSize | Limiter::WavesPerEu => None,
        };
        Waves { count, limiter: limiter.name(), next_step }
    }

    /// Returns how many whole groups of the largest size are resident.
    pub fn groups(self, usage: Usage) -> u32 {
        let (waves, waves_per_group) =
            (self.count(usage) * self.simds, usage.threads.1.div_ceil(self.wave_size).max(1));
        let by_lds = self.groups_by_lds(usage.lds);
        by_lds.min(waves / waves_per_group).min(if waves_per_group > 1 { self.barriers } else { UNLIMITED })
    }

    /// Tries falling `amounts` of the resource that `field` picks, until one gives more waves than `usage` has.
    fn next_step(
        self,
        mut usage: Usage,
        field: fn(&mut Usage) -> &mut u32,
        amounts: impl Iterator<Item = u32>,
    ) -> Option<(u32, u32, u32)> {
        let waves_now = self.count(usage);
        let used = *field(&mut usage);
        for amount in amounts.filter(|&amount| amount < used) {
            *field(&mut usage) = amount;
            let waves = self.count(usage);
            if waves > waves_now {
                return Some((waves, used, amount));
            }
        }
        None
    }

    /// Returns the resource that allows the fewest waves, and how many. Of several that allow as few, it is the first.
    fn tightest_limit(self, usage: Usage) -> (Limiter, u32) {
        let by_attribute = match usage.most_waves {
            None | Some(0) => UNLIMITED,
            Some(most) => most,
        };

        let mut limiter = Limiter::WaveSlots;
        let mut count = self.waves_per_simd;
        for (resource, allowed) in [
            (Limiter::GroupSize, self.waves_by_groups(usage.threads, 0)),
            (Limiter::WavesPerEu, by_attribute),
            (Limiter::Lds, self.waves_by_groups(usage.threads, usage.lds)),
            (Limiter::Sgprs, self.waves_by_sgprs(usage.sgprs)),
            (Limiter::Vgprs, self.waves_with(usage.vector_registers)),
        ] {
            if allowed < count {
                count = allowed;
                limiter = resource;
            }
        }
        (limiter, count)
    }

    /// Returns the waves per SIMD that whole groups with `lds` bytes each give, at the best of their possible sizes.
    fn waves_by_groups(self, (fewest_threads, most_threads): (u32, u32), lds: u32) -> u32 {
        let groups_by_lds = self.groups_by_lds(lds);
        let smallest_group = fewest_threads.max(1).div_ceil(self.wave_size);
        let largest_group = most_threads.div_ceil(self.wave_size);

        let mut best = 0;
        for waves_per_group in smallest_group..=largest_group {
            let mut groups = groups_by_lds.min(self.wave_slots() / waves_per_group);
            if waves_per_group > 1 {
                groups = groups.min(self.barriers);
            }
            best = best.max((groups * waves_per_group).div_ceil(self.simds));
        }
        best
    }

    fn waves_by_sgprs(self, sgprs: u32) -> u32 {
        if !self.counts_sgprs {
            return UNLIMITED;
        }
        match sgprs {
            ..=80 => 10,
            81..=88 => 9,
            89..=100 => 8,
            _ => 7,
        }
    }

    fn groups_by_lds(self, lds: u32) -> u32 {
        self.lds_granules().checked_div(lds.div_ceil(self.lds_granule)).unwrap_or(UNLIMITED)
    }

    fn lds_granules(self) -> u32 {
        self.lds / self.lds_granule
    }

    /// Returns how many waves all the SIMDs hold together.
    fn wave_slots(self) -> u32 {
        self.waves_per_simd * self.simds
    }
}
