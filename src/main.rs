//! The `collcheck` command.

#[global_allocator]
static ALLOCATOR: collcheck_backend_nccl::Allocator = collcheck_backend_nccl::Allocator;

fn main() -> std::process::ExitCode {
    collcheck::cli::main()
}
