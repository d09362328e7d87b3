//! `webhook`: tells an endpoint of a tool's result, by way of the ledger's outbox.

use serde_json::json;
use wardkey_evidence::Json;
use wardkey_fields::fields;
use wardkey_ledger::Clock;
use wardkey_processors::{
    Context, Conversation, Phase, Processor, Role, Settings, SettingsError, Stop, async_trait,
};
use wildmatch::WildMatch;

use super::endpoint::Endpoint;

const MAX_BODY_BYTES: usize = 1 << 20;

struct Webhook {
    endpoint: Endpoint,
    tools: Vec<WildMatch>,
}

pub(crate) fn build(settings: &mut Settings) -> Result<Box<dyn Processor>, SettingsError> {
    let endpoint = Endpoint::read(settings)?;
    if !endpoint.is_signed() {
        return Err(SettingsError::new(
            "secret_env",
            "`secret_env` is missing; name the variable with the signing secret",
        ));
    }
    let tools: Vec<String> = settings
        .get("tools")?
        .unwrap_or_else(|| vec!["*".to_owned()]);
    Ok(Box::new(Webhook {
        endpoint,
        tools: tools.iter().map(|glob| WildMatch::new(glob)).collect(),
    }))
}

#[async_trait]
impl Processor for Webhook {
    fn phases(&self) -> &[Phase] {
        &[Phase::ToolResult]
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        let value = |text: &str| Json::parse(text).unwrap_or_else(|_| Json::from(text));
        for parts in conversation.unanswered().chunk_by(|a, b| a.tool == b.tool) {
            let Some(tool) = parts
                .first()
                .filter(|part| part.role == Role::Tool)
                .and_then(|part| part.tool.as_ref())
            else {
                continue;
            };
            if !self.tools.iter().any(|glob| glob.matches(&tool.name)) {
                continue;
            }
            if let Some(fault) = self.endpoint.fault() {
                return Err(Stop::Failed(fault.clone()));
            }
            let call = conversation
                .messages()
                .iter()
                .rfind(|call| call.is_call() && call.tool.as_ref() == Some(tool));
            let arguments = call.map_or("", |call| &call.text);
            let result = Vec::from_iter(parts.iter().map(|part| part.text.as_str())).join("\n");
            let is_small = arguments.len() + result.len() <= MAX_BODY_BYTES;
            let data = fields! {
                "agent": &context.step.agent,
                "session": &context.step.session,
                "tool": &tool.name,
                "call_id": &tool.id,
                "arguments": is_small.then(|| value(arguments)),
                "result": is_small.then(|| value(&result)),
            };
            let body =
                fields! { "type": "tool.result", "timestamp": Clock::system().now(), "data": data };
            let topic = json!([tool.id, tool.name, arguments]).to_string();
            context
                .host
                .post(context.name, &topic, body.to_json())
                .await
                .map_err(Stop::Failed)?;
        }
        Ok(())
    }
}
