//! Tests of the planner together with the writer and the checker. None of them needs a tool.

mod case;
mod choices;
mod generate;
mod interpret;
mod random;
