//! The other programs, as `scripts/bench` installs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

fn installed(path: &str) -> PathBuf {
    assert!(
        root().join(path).exists(),
        "{path} is missing; run scripts/bench, which installs it"
    );
    root().join(path)
}

/// A command of the Python environment that has TensorZero and LoopGrid's verifier.
pub(crate) fn python(name: &str) -> Command {
    Command::new(installed(&format!("target/peers/bin/{name}")))
}

/// The times that `peers/mastra.js` prints for `input`.
pub(crate) fn mastra(benchmark: &str, input: &str) -> Vec<Duration> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let script = root().join("crates/wardkey/benches/peers/mastra.js");
    let printed = output(
        Command::new(installed("node_modules/.bin/node"))
            .arg(script)
            .arg(benchmark)
            .arg(file.path()),
    );
    printed
        .split_whitespace()
        .map(|millis| Duration::from_secs_f64(millis.parse::<f64>().unwrap() / 1e3))
        .collect()
}

pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [printed, complaints] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{printed}{complaints}");
    printed
}
