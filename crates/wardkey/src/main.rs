//! The `wardkey` binary.

/// The allocator is mimalloc, because a request makes many small allocations on one thread and
/// frees them on another.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    wardkey::run(wardkey::catalog())
}
