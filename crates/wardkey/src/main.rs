//! The `wardkey` binary: the command line, the config file, the action API and their wiring.

mod api;
mod cli;
mod client;
mod config;
mod server;

/// A request makes many small allocations on one thread and frees them on another.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::run()
}
