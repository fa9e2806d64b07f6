//! Runs the whole search against a scripted builder, so that no test needs a tool.

mod arrays;
mod auto;
mod fake;
mod goal;
mod hosting;
mod model;
mod order;
mod ranking;
mod spills;
