//! Runs a `wardkey` command.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::{BINARY, Server};

pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn says(self, status: i32, words: &str) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(
            self.status == status && all.contains(words),
            "expected {status} and \"{words}\", got {}:\n{all}",
            self.status
        );
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// Runs `words`, split at spaces, with nothing in its environment but `env`.
pub(crate) fn wardkey_with(folder: &Path, env: &[(&str, &str)], words: &str) -> Ran {
    let output = Command::new(BINARY)
        .args(words.split(' '))
        .current_dir(folder)
        .env_clear()
        .envs(env.iter().copied())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

pub(crate) fn wardkey(folder: &Path, words: &str) -> Ran {
    wardkey_with(folder, &[], words)
}

impl Server {
    /// Runs a command against this server, as its admin.
    pub(crate) fn wardkey(&self, words: &str) -> Ran {
        let (url, key) = (format!("http://{}", self.address), self.admin().key);
        wardkey_with(
            self.folder.path(),
            &[("WARDKEY_URL", &url), ("WARDKEY_KEY", &key)],
            words,
        )
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }
}
