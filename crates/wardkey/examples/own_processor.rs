//! Wardkey with one more type of processor, which keeps a competitor's name out of the conversation.
//!
//! ```toml
//! [processors.rival]
//! type = "rival"
//! name = "Acme"
//!
//! [pipelines.default]
//! input = ["rival"]
//! output_step = ["rival"]
//! ```
//!
//! `cargo run --example own_processor -- serve` runs it. In a crate of your own, depend on `wardkey` and
//! `serde_json`.

use serde_json::json;
use wardkey::{
    Context, Conversation, Phase, Processor, Settings, SettingsError, Stop, async_trait,
};

struct Rival {
    name: String,
}

fn build(settings: &mut Settings) -> Result<Box<dyn Processor>, SettingsError> {
    Ok(Box::new(Rival {
        name: settings.required::<String>("name")?.to_lowercase(),
    }))
}

#[async_trait]
impl Processor for Rival {
    fn phases(&self) -> &[Phase] {
        &[Phase::Input, Phase::OutputStep]
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        if !conversation.new_text().to_lowercase().contains(&self.name) {
            return Ok(());
        }
        if context.phase == Phase::Input {
            context.emit("rival_named", json!({ "step": context.step.number }));
            return Ok(());
        }
        Err(Stop::Retry(
            "Answer again, and name no other shop.".to_owned(),
        ))
    }
}

fn main() -> std::process::ExitCode {
    wardkey::run(wardkey::catalog().with("rival", build))
}
