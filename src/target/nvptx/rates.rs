//! How fast the parts of an SM are. `docs/cost-model.md` names the source of each figure.

use serde::Serialize;

use super::gpu::Gpu;

const KIB: f64 = 1024.0;

/// The figures of one SM, while all the GPU's other SMs are as busy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Rates {
    /// The cycles for which a warp's instruction holds the SM's units of its kind.
    pub float_cycles: f64,
    pub double_cycles: f64,
    pub matrix_cycles: f64,
    /// The bytes that L1 and shared memory divide between them.
    pub unified_bytes: f64,
    /// The SM's part of L2. Where L2 is split in two, an SM has its part of one half.
    pub l2_bytes: f64,
    pub l1: Level,
    pub l2: Level,
    pub dram: Level,
}

/// A level of the memory hierarchy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Level {
    /// The cycles that a load takes.
    pub latency: f64,
    pub bytes_per_cycle: f64,
}

impl Rates {
    /// A GPU for which no measurements are published has the memory of its nearest relative.
    pub fn of(gpu: Gpu) -> Self {
        let capability = gpu.capability();
        let (latencies, bytes_per_cycle, l2_kibibytes) = match capability {
            // V100
            ..80 => ([28.0, 212.0, 434.0], [128.0, 22.0, 7.2], 77.0),
            // A100
            80 => ([33.0, 205.0, 552.0], [128.0, 35.0, 11.8], 190.0),
            // A40
            81..=88 => ([33.0, 250.0, 556.0], [64.0, 17.0, 4.6], 73.0),
            // GH200
            90 | 100 | 103 | 107 => ([32.0, 280.0, 685.0], [128.0, 38.0, 14.5], 194.0),
            // L40
            _ => ([34.0, 274.0, 625.0], [64.0, 15.0, 2.3], 692.0),
        };
        let [l1, l2, dram] =
            [0, 1, 2].map(|level| Level { latency: latencies[level], bytes_per_cycle: bytes_per_cycle[level] });

        let float_cycles = if capability <= 80 { 0.5 } else { 0.25 };
        let floats_per_double = match capability {
            70 | 80 | 90 | 100 => 2.0,
            ..80 => 32.0,
            _ => 64.0,
        };
        let matrix_cycles = match capability {
            // Volta makes a product in steps, each of which is an instruction.
            ..75 => 0.5,
            75 | 80 | 87 | 90 | 100..120 => 2.0,
            _ => 4.0,
        };
        let unified_kibibytes = match capability {
            75 => 96.0,
            80 | 87 => 192.0,
            90..120 => 256.0,
            _ => 128.0,
        };
        Self {
            float_cycles,
            double_cycles: float_cycles * floats_per_double,
            matrix_cycles,
            unified_bytes: unified_kibibytes * KIB,
            l2_bytes: l2_kibibytes * KIB,
            l1,
            l2,
            dram,
        }
    }
}
