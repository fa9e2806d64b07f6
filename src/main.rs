//! The `regroom` command.

fn main() -> std::process::ExitCode {
    // With `REGROOM_LOG=debug`, the search and each stage of the planner say what they decided.
    env_logger::Builder::from_env("REGROOM_LOG").format_timestamp(None).init();
    regroom::cli::main()
}
