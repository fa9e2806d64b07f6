//! What regroom assumes about ptxas and the GPU, held against NVIDIA's own tools.

mod occupancy;
mod rounding;
pub mod tools;
