//! `wardkey verify` alone, for auditors: no server, database or network code is built into it.

use std::process::ExitCode;

use clap::Parser;
use wardkey_verify::cli::{self, Verify};

#[derive(Parser)]
#[command(name = "wardkey-verify", version)]
struct Command {
    #[command(flatten)]
    verify: Verify,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    let command = Command::parse();
    cli::print(&command.verify.run(), command.json)
}
