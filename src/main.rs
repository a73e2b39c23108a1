//! The `shardgate` binary.

/// The system's allocator keeps freed buffers for each thread apart, which would undo the memory budget.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    shardgate::cli::main()
}
