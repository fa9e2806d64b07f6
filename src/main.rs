//! The `regroom` command.

fn main() -> std::process::ExitCode {
    regroom::cli::main()
}
