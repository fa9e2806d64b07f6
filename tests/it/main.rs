//! Tests of the command and of the public API. `tools/test` installs what they need.

mod amdgpu;
mod check;
mod common;
mod corpus;
mod demotion;
mod driver;
mod experiment;
mod explain;
mod faults;
mod fixtures;
mod front_ends;
mod gpu;
mod host_reference;
mod launches;
mod oracles;
mod page;
mod pass_api;
mod properties;
mod random_kernels;
mod release;
mod resume;
mod side_table;
mod simulator;
mod slurm;
mod specialize;
mod wrapper;
