//! The `collcheck` command.

fn main() -> std::process::ExitCode {
    collcheck::cli::main()
}
