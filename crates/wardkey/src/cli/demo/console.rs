//! `wardkey demo --serve`: runs a server with a scripted shop at work, to explore in the console.

use std::io::IsTerminal;
use std::path::Path;

use super::agents::Agents;
use super::world;
use crate::cli::output::print;
use crate::cli::serve::stop_signal;
use crate::client::Client;
use crate::server::{self, Server, Settings};

pub(super) fn run(folder: &Path, listen: String) -> anyhow::Result<()> {
    let runtime = server::runtime()?;
    let stop = runtime.block_on(async { stop_signal() })?;
    let world = runtime.block_on(world::start())?;
    let config = folder.join(crate::defaults::DEFAULT_CONFIG);
    let data = folder.join("data");
    std::fs::write(&config, include_str!("shop.toml").replace("WORLD", &world))?;
    let settings = Settings::scratch(config, data, listen);
    let server = runtime.block_on(Server::start(&settings))?;
    let url = format!("http://{}", server.address);
    let link = server.invitation.clone().unwrap_or_default();
    let serving = runtime.spawn(server.run(stop));

    print(
        "A shop's agents are starting work. Its model and its payments are scripted; the rest is real.",
    )?;
    let admin = Client::new(
        &url,
        &std::fs::read_to_string(settings.storage.data.join(server::admin_key::FILE))?,
    )?;
    let mut agents = Agents::new(&url, admin)?;
    agents.begin(&world)?;
    print(&format!(
        "Open this link, make a passkey, and approve something. Ctrl-C ends the demo and removes its data.\n{link}"
    ))?;
    if std::io::stdout().is_terminal() {
        // Where there is no browser to open, the link is enough.
        let _ = open::that_detached(&link);
    }
    loop {
        let outcome = agents.carry_on();
        if serving.is_finished() {
            return Ok(());
        }
        if let Err(error) = outcome {
            print(&format!("An agent was stopped: {error:#}"))?;
        }
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}
