//! The `wardkey` binary: the command line, the config file, the action API and their wiring.

mod api;
mod cli;
mod client;
mod config;
mod server;

fn main() -> std::process::ExitCode {
    cli::run()
}
