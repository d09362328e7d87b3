//! Passes a tool's reply through the agent's `tool_result` processors, and restores their
//! placeholders in later arguments. A client sends no history, so the values behind the
//! placeholders are kept with the session.

use wardkey_fields::{Fields, Malformed, Parsed, fields};
use wardkey_gate::{ActionId, GateError};
use wardkey_policy::Call;
use wardkey_processors::{ToolUse, Vault};

use super::RequestContext;
use crate::Gateway;
use crate::rpc::{Error, Reply};

/// The keys that processors do not see, since they hold protocol keywords or bytes. Inside a block,
/// `data` holds bytes too.
const OPAQUE: &[&str] = &[
    "type",
    "role",
    "mimeType",
    "annotations",
    "resultType",
    "cacheScope",
    "blob",
];
/// The keys that hold nested messages, blocks or resources.
const NESTING: &[&str] = &["content", "contents", "messages", "resource"];

impl Gateway {
    /// The reply as the agent may see it, or why it may not.
    pub(crate) async fn screen(
        &self,
        context: &RequestContext,
        id: &ActionId,
        call: &Call,
        mut reply: Reply,
    ) -> Result<Reply, String> {
        if !self
            .runtime
            .screens_results(&context.policy, context.agent())
        {
            return Ok(reply);
        }
        let unreadable = |Malformed(cause)| format!("it could not be checked ({cause})");
        let mut texts = Vec::new();
        let mut collect = |text: String| {
            texts.push(text.clone());
            text
        };
        each_text(&mut reply, &mut collect).map_err(unreadable)?;
        let asked = (
            ToolUse {
                id: id.to_string(),
                name: call.tool.clone(),
            },
            call.arguments.canonical(),
        );
        let (texts, vault) = self
            .runtime
            .screen_result(&context.caller, &context.turn, asked, texts)
            .await
            .map_err(|failure| failure.message)?;
        if !vault.is_empty() {
            let kept = self
                .runtime
                .keep_placeholders(&context.caller, &context.turn, &vault);
            kept.await.map_err(|error| error.for_caller())?;
        }
        let mut texts = texts.into_iter();
        each_text(&mut reply, &mut |_| texts.next().unwrap_or_default()).map_err(unreadable)?;
        Ok(reply)
    }

    /// The JSON of some arguments, with the values in place of the placeholders that this session
    /// was given.
    pub(crate) async fn restore(
        &self,
        context: &RequestContext,
        arguments: String,
    ) -> Result<String, GateError> {
        if !self
            .runtime
            .screens_results(&context.policy, context.agent())
        {
            return Ok(arguments);
        }
        let named = Vault::candidates(&arguments);
        if named.len() > Vault::MAX_IN_A_CALL {
            return Err(GateError::TooLarge(format!(
                "the arguments hold over {} placeholders; send fewer",
                Vault::MAX_IN_A_CALL
            )));
        }
        let sessions = vec![context.turn.session().to_owned()];
        let kept = self
            .runtime
            .kept_placeholders(&context.caller, sessions, Vec::from_iter(named));
        Ok(kept.await?.restore_json(arguments))
    }
}

/// Replaces each text that a model may come to read, always in the same order.
fn each_text(reply: &mut Reply, change: &mut impl FnMut(String) -> String) -> Parsed<()> {
    let (Ok(fields) | Err(Error(fields))) = reply;
    in_block(fields, 0, change)
}

/// Replaces each text in `block` and in what it nests: a result holds messages, a message a block,
/// and a block a resource. Any other object is read as its JSON.
fn in_block(
    block: &mut Fields,
    depth: usize,
    change: &mut impl FnMut(String) -> String,
) -> Parsed<()> {
    for key in block.keys() {
        let is_opaque = OPAQUE.contains(&key.as_str()) || key == "data" && depth > 0;
        let Some(json) = block.raw(&key).filter(|_| !is_opaque).map(str::to_owned) else {
            continue;
        };
        match (
            json.as_bytes().first(),
            depth < 3 && NESTING.contains(&key.as_str()),
        ) {
            (Some(b'"'), _) => block.set(&key, change(block.text(&key)?)),
            (Some(b'['), true) => {
                let mut blocks: Vec<Fields> = block.or_empty(&key)?;
                for inner in &mut blocks {
                    in_block(inner, depth + 1, change)?;
                }
                block.set(&key, blocks);
            }
            (Some(b'{'), true) => {
                let mut inner: Fields = block.or_empty(&key)?;
                in_block(&mut inner, depth + 1, change)?;
                block.set(&key, inner);
            }
            (Some(b'[' | b'{'), false) => {
                // A processor may put plain words in place of the JSON.
                let changed = change(json);
                if block.set_json(&key, changed.clone()).is_err() {
                    block.set(&key, fields! { "text": changed });
                }
            }
            _ => {}
        }
    }
    Ok(())
}
