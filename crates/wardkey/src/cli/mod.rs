//! The command line: parses the arguments, runs the command, and turns its error into an exit code.

mod actions;
mod connect;
mod copies;
mod definitions;
mod demo;
mod draft;
mod erase;
mod events;
mod evidence;
mod halt;
mod import;
mod init;
mod keys;
mod labels;
mod lock;
mod mcp;
mod output;
mod policy;
mod presets;
mod review;
mod rotate;
mod runs;
mod serve;
mod spill_store;
mod tools;
mod undo;
mod witness;

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use wardkey_evidence::visible;
use wardkey_verify::cli::{Verify, print as print_report};

use crate::server::logging::redacted;
use output::Output;

/// A gate between an AI agent and the world, with evidence that anyone can check
#[derive(Parser)]
#[command(
    name = "wardkey",
    version,
    after_help = "Commands that need a server read WARDKEY_URL (default http://127.0.0.1:7341) and WARDKEY_KEY."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a refund be judged, approved, run once and proved. Needs no key or network
    Demo(demo::Demo),
    /// Write a starter policy, import MCP servers, or draft the catalogue from your tools' definitions
    Init(init::Init),
    /// Find a policy's mistakes and run its examples. Exits 0 if it has none, and 2 if it has
    Check(policy::Check),
    /// List the ready-made parts of a policy, or print one
    Presets(presets::Presets),
    /// Run the server
    Serve(serve::Serve),
    /// Serve the server's tools on standard input and output, for a desktop MCP client
    Mcp(mcp::Mcp),
    /// List the MCP servers' tools, and read and approve their changes
    Tools(tools::ToolsCommand),
    /// Print the link that connects an account at an MCP server with OAuth, or list or remove such accounts
    Connect(connect::Connect),
    /// Make, list and revoke keys
    #[command(subcommand)]
    Key(keys::KeyCommand),
    /// Print a link by which a person joins the console once, or list or end such invitations
    Invite(keys::Invite),
    /// List the calls that wait for a person, and approve or reject one
    Review(review::Review),
    /// List actions, or show, cancel, reconcile or erase one
    Actions(actions::ActionsCommand),
    /// List runs, with their end users and what they cost
    Runs(runs::Runs),
    /// Erase all that is held of an end user or a session, for good. Proofs still hold
    Erase(erase::Erase),
    /// Take back an action or a whole run, by calls that pass the gate like any other
    Undo(undo::Undo),
    /// Deny every call of an agent or the workspace, until the halt is lifted
    Halt(halt::Halt),
    /// Remove the labels of a session or a part of memory, once you have checked what it holds
    ClearLabels(labels::ClearLabels),
    /// Show or replace the active policy, or try a draft on past actions
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Make a workspace, with its own keys, policy and chain
    #[command(subcommand)]
    Workspace(keys::WorkspaceCommand),
    /// Save the evidence of one action, of all that match, or the whole ledger
    Export(evidence::Export),
    /// Print the ledger's events as JSON lines, from a position on
    Events(events::Events),
    Verify(Verify),
    /// Check the whole ledger against a checkpoint kept earlier. Exits 0 if it holds, and 2 if not
    Audit(evidence::Audit),
    /// Print the ledger's signed checkpoint, to keep for a later audit
    Checkpoint,
    /// Print the key that checks the ledger's evidence
    PublicKey(evidence::PublicKey),
    /// Change the ledger's signing or payload key, while the server runs
    Rotate(rotate::Rotate),
    /// Lock the data folder's keys with a secret that a command prints, such as a vault's client
    Lock(lock::Lock),
    /// Print the operator's admin key from the data folder, also if that is locked
    AdminKey(crate::server::Storage),
    /// Copy the ledger and its keys to a folder, while the server runs
    Backup(copies::Backup),
    /// Make a ledger from a backup. It is halted until you have seen to what it has forgotten
    Restore(copies::Restore),
    /// Move a SQLite ledger to PostgreSQL, while no server uses it
    Migrate(crate::server::Storage),
    /// Run a witness, which cosigns a log's checkpoints for as long as the log only grows
    Witness(witness::Witness),
    #[command(name = wardkey_sandbox::BRIDGE_COMMAND, hide = true)]
    SandboxBridge {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Print the JSON Schema of the config file, for an editor
    Schema,
    /// Print a script that completes these commands in a shell
    Completions {
        shell: Shell,
    },
}

/// Runs the command that the process's arguments name.
pub(crate) fn run() -> ExitCode {
    let Cli { command, json } = Cli::try_parse().unwrap_or_else(|error| refuse(&error));
    let out = Output { json };
    let done = match command {
        Command::Check(check) => return check.run(out).unwrap_or_else(|error| fail(&error, 2)),
        Command::Serve(settings) => {
            return match serve::run(&settings) {
                Ok(()) => ExitCode::SUCCESS,
                Err(error) => fail(&error, 2),
            };
        }
        Command::SandboxBridge { command } => {
            return run_bridge(&command).unwrap_or_else(|error| fail(&error, 126));
        }
        Command::Verify(verify) => return print_report(&verify.run(), json),
        Command::Audit(audit) => return print_report(&audit.run(), json),
        Command::Demo(demo) => demo.run(out),
        Command::Init(init) => init.run(out),
        Command::Presets(presets) => presets.run(out),
        Command::Mcp(mcp) => mcp.run(),
        Command::Tools(command) => command.run(out),
        Command::Connect(connect) => connect.run(out),
        Command::Undo(undo) => undo.run(out),
        Command::Key(command) => command.run(out),
        Command::Invite(invite) => invite.run(out),
        Command::Review(review) => review.run(out),
        Command::Actions(command) => command.run(out),
        Command::Runs(runs) => runs.run(out),
        Command::Erase(erase) => erase.run(out),
        Command::Events(events) => events.run(),
        Command::Halt(halt) => halt.run(out),
        Command::ClearLabels(clear) => clear.run(out),
        Command::Policy(command) => command.run(out),
        Command::Workspace(command) => command.run(out),
        Command::Export(export) => export.run(out),
        Command::Checkpoint => evidence::print_text("checkpoint", "checkpoint", out),
        Command::PublicKey(command) => command.run(out),
        Command::Rotate(rotate) => rotate.run(out),
        Command::Lock(lock) => lock.run(out),
        Command::AdminKey(storage) => lock::print_admin_key(&storage, out),
        Command::Backup(backup) => backup.run(out),
        Command::Restore(restore) => restore.run(out),
        Command::Migrate(storage) => copies::migrate(&storage, out),
        Command::Witness(witness) => witness.run(out),
        Command::Schema => print_schema(),
        Command::Completions { shell } => print_completions(shell),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&error, 1),
    }
}

/// Prints clap's error with secrets redacted, and exits. A URL with a password may stand where no
/// argument belongs, and clap would quote it.
fn refuse(error: &clap::Error) -> ! {
    match redacted(error.to_string().as_bytes()) {
        Cow::Owned(message) if error.use_stderr() => {
            let _ = io::stderr().write_all(&message);
        }
        _ => error.exit(),
    }
    std::process::exit(error.exit_code())
}

/// Runs a sandbox's command from inside, and exits as it does.
fn run_bridge(command: &[OsString]) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let status = runtime.block_on(wardkey_sandbox::run_bridge(command))?;
    Ok(ExitCode::from(status))
}

fn print_schema() -> anyhow::Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{:#}",
        crate::config::schema().as_value()
    )?)
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    // The script goes to a buffer first, since the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "wardkey", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    // A reader such as `head` that has seen enough needs no message.
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        for line in format!("error: {error:#}").lines() {
            eprintln!("{}", visible(line));
        }
    }
    ExitCode::from(status)
}
