//! The `collcheck` command.

#[global_allocator]
static ALLOCATOR: collcheck_os::Allocator = collcheck_os::Allocator;

fn main() -> std::process::ExitCode {
    collcheck::cli::main()
}
