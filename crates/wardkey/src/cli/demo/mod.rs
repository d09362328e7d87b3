//! `wardkey demo`: judges, approves, runs and proves refunds, against a real server in a scratch
//! folder.

mod agents;
mod console;
mod world;

use std::io::{self, Cursor, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use wardkey_evidence::PublicKey;
use wardkey_policy::Role;
use wardkey_policy::action::State;
use wardkey_verify::check_zip;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::output::{Output, print};
use crate::api::action::Action;
use crate::api::keys::Key;
use crate::client::Client;
use crate::server::{self, Server, Settings};

#[derive(clap::Args)]
pub(super) struct Demo {
    /// Keep the bundle, its tampered copy and the public key in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Open the console on a shop whose agents are at work, until you press Ctrl-C
    #[arg(long, conflicts_with = "out")]
    serve: bool,
    /// With --serve, the address to listen on
    #[arg(
        long,
        value_name = "ADDR",
        requires = "serve",
        default_value = "127.0.0.1:0"
    )]
    listen: String,
}

impl Demo {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        ensure!(!out.json, "the demo is for people; leave out --json");
        let folder = tempfile::tempdir()?;
        if self.serve {
            return console::run(folder.path(), self.listen);
        }
        let config = folder.path().join(crate::defaults::DEFAULT_CONFIG);
        let data = folder.path().join("data");
        std::fs::write(&config, super::init::STARTER)?;
        let settings = Settings::scratch(config, data, "127.0.0.1:0".to_owned());

        let runtime = server::runtime()?;
        let server = runtime.block_on(Server::start(&settings))?;
        let url = format!("http://{}", server.address);
        runtime.spawn(server.run(std::future::pending()));
        let admin = Client::new(
            &url,
            &std::fs::read_to_string(settings.storage.data.join(server::admin_key::FILE))?,
        )?;
        print(&format!(
            "A Wardkey server is running at {url}, with the policy that `wardkey init` writes:"
        ))?;
        print(
            "refunds up to 20 are allowed, those above 100 are denied, and each order is refunded once.",
        )?;

        let approved = Shop::new(&admin)?.play_refunds()?;
        self.prove(&admin, &approved)
    }

    fn prove(self, admin: &Client, action: &Action) -> anyhow::Result<()> {
        let pem = admin.text(&["public-key.pem"])?;
        let mut bundle = Vec::new();
        admin
            .download(
                &["actions", &action.id.to_string(), "evidence"],
                &[("payloads", true.to_string())],
            )?
            .read_to_end(&mut bundle)?;
        let key = PublicKey::from_pem(&pem)?;
        let tampered = tamper(&bundle, r#""amount":50"#, r#""amount":5"#)?;

        let steps = [
            (
                "5. An auditor checks that refund's bundle offline",
                &bundle,
                true,
            ),
            (
                "6. Somebody changes its amount from 50 to 5",
                &tampered,
                false,
            ),
        ];
        for (title, zip, should_pass) in steps {
            let report = check_zip(Cursor::new(zip), &key, None);
            let indented = report
                .to_string()
                .lines()
                .filter(|line| !line.is_empty())
                .map(|line| format!("   {line}\n"))
                .collect::<String>();
            print(&format!("\n{title}\n{indented}"))?;
            ensure!(
                report.valid == should_pass,
                "the verifier's answer is wrong"
            );
        }

        let Some(folder) = self.out else {
            return print("\nNext: `wardkey init`, then `wardkey serve`.");
        };
        std::fs::create_dir_all(&folder)?;
        for (name, bytes) in [
            ("bundle.zip", bundle),
            ("tampered.zip", tampered),
            ("key.pem", pem.into_bytes()),
        ] {
            let path = folder.join(name);
            std::fs::File::create_new(&path)
                .and_then(|mut file| file.write_all(&bytes))
                .with_context(|| format!("cannot make {}", path.display()))?;
        }
        print(&format!(
            "\nTry it yourself: wardkey verify {0}/bundle.zip --key {0}/key.pem",
            folder.display()
        ))
    }
}

/// The parties to the demo, and the money that has really moved.
struct Shop {
    agent: Client,
    reviewer: Client,
    observer: Client,
    refunds: Vec<String>,
}

impl Shop {
    fn new(admin: &Client) -> anyhow::Result<Self> {
        let party = |name: &str, role: Role| {
            let made: Key = admin.post(&["keys"], json!({ "name": name, "role": role }))?;
            admin.with_key(&made.key.unwrap_or_default())
        };
        Ok(Self {
            agent: party("support", Role::Agent)?,
            reviewer: party("finance-lead", Role::Reviewer)?,
            observer: party("payments-webhook", Role::Observer)?,
            refunds: Vec::new(),
        })
    }

    /// Plays the demo's four requests for a refund, and returns the action that a person approved.
    fn play_refunds(mut self) -> anyhow::Result<Action> {
        print("\n1. The agent asks to refund 15 on order A-1")?;
        self.refund("chat-1", "A-1", 15, State::Returned)?;

        print("\n2. The agent asks to refund 50 on order A-2")?;
        let held = self.refund("chat-2", "A-2", 50, State::Pending)?;
        let id = held.id.to_string();
        let approval = json!({ "decision": "approve", "digest": held.digest, "reason": "the parcel was lost" });
        self.reviewer
            .post::<Action>(&["actions", &id, "review"], approval)?;
        print("   approved by finance-lead, and the agent asks again")?;
        let approved = self.refund("chat-2", "A-2", 50, State::Returned)?;
        self.observer.post::<Action>(
            &["actions", &id, "receipt"],
            json!({ "provider": "demo-pay", "reference": self.refunds.last() }),
        )?;
        self.observer.post::<Action>(
            &["actions", &id, "outcome"],
            json!({ "status": "succeeded" }),
        )?;

        print("\n3. The agent asks to refund 500 on order A-3")?;
        self.refund("chat-3", "A-3", 500, State::Denied)?;

        print("\n4. In another chat, the agent asks for a duplicate of the first refund")?;
        self.refund("chat-4", "A-1", 15, State::Denied)?;
        print(&format!(
            "   Refunds that really ran: {}",
            self.refunds.join(", ")
        ))?;
        Ok(approved)
    }

    /// Does what an adapter does around a tool: proposes a refund, runs it if it is granted, and
    /// reports the result. Fails unless the action ends in the `expected` state.
    fn refund(
        &mut self,
        session: &str,
        order: &str,
        amount: u32,
        expected: State,
    ) -> anyhow::Result<Action> {
        let claim = wardkey_ledger::random()?;
        let arguments = json!({ "order": order, "amount": amount });
        let proposal =
            json!({ "session": session, "tool": "refund", "arguments": arguments, "claim": claim });
        let mut action: Action = self.agent.post(&["actions"], proposal)?;
        let outcome = if action.granted {
            self.refunds.push(format!("re_{order}"));
            let result = json!({ "claim": claim, "status": "returned", "result": { "refund": self.refunds.last() } });
            action = self
                .agent
                .post(&["actions", &action.id.to_string(), "result"], result)?;
            format!(
                "granted, and the tool ran ({})",
                if action.review.is_some() {
                    "on that approval"
                } else {
                    &action.verdict.reason
                }
            )
        } else {
            let word = if action.state == State::Pending {
                "held"
            } else {
                "refused"
            };
            format!("{word} ({})", action.verdict.reason)
        };
        print(&format!("   {outcome}"))?;
        ensure!(
            action.state == expected,
            "the action is {}, but should be {expected}",
            action.state
        );
        Ok(action)
    }
}

/// Returns a copy of a ZIP with `from` replaced by `to` in its files.
fn tamper(bundle: &[u8], from: &str, to: &str) -> anyhow::Result<Vec<u8>> {
    let mut original = ZipArchive::new(Cursor::new(bundle))?;
    let mut copy = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..original.len() {
        let file = original.by_index(index)?;
        copy.start_file(file.name()?, SimpleFileOptions::default())?;
        copy.write_all(io::read_to_string(file)?.replace(from, to).as_bytes())?;
    }
    Ok(copy.finish()?.into_inner())
}
