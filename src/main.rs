//! The `regroom` command.

#[cfg(deferred_llvm)]
mod deferred_llvm;

fn main() -> std::process::ExitCode {
    regroom::cli::main()
}
