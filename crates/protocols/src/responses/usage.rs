//! What a response has used. Its searches and images are billed apart from its tokens.

use wardkey_fields::Fields;

use crate::usage::{count, nonempty_text, openai};
use crate::{Counts, Usage};

/// The image model that is assumed if the tool names none.
const IMAGE_MODEL: &str = "gpt-image-1";

pub(super) fn read(response: &Fields) -> Option<Usage> {
    let mut usage = openai(response, "input_tokens", "output_tokens")?;
    if !response
        .raw("output")
        .is_some_and(|json| json.contains("_call\""))
    {
        return Some(usage);
    }
    let output: Vec<Fields> = response.or_empty("output").unwrap_or_default();
    let of_type = |name: &'static str| {
        output
            .iter()
            .filter(move |item| item.text("type").is_ok_and(|type_name| type_name == name))
    };
    // Opening a page that a search has found is free.
    let is_search = |call: &&Fields| {
        let action = call.or_empty::<Fields>("action").unwrap_or_default();
        nonempty_text(&action, "type").is_none_or(|action| action == "search")
    };
    if let Some(counts) = usage.parts.first_mut() {
        let stated = count(response, &["tool_usage", "web_search", "num_requests"]);
        counts.web_searches = if stated > 0 {
            stated
        } else {
            of_type("web_search_call").filter(is_search).count() as u64
        };
        counts.file_searches = of_type("file_search_call").count() as u64;
    }
    usage.parts.extend(images(response));
    for call in of_type("image_generation_call") {
        if let Ok(Some(used)) = call.get::<Fields>("svg_usage") {
            usage.parts.push(Counts {
                model: nonempty_text(&used, "model"),
                input: count(&used, &["input_tokens"]),
                output: count(&used, &["output_tokens"]),
                ..Counts::default()
            });
        }
    }
    Some(usage)
}

/// The tokens that the image generation tool has used, if it made any output.
fn images(response: &Fields) -> Option<Counts> {
    let used: Fields = response
        .get::<Fields>("tool_usage")
        .ok()??
        .get("image_gen")
        .ok()??;
    let tools: Vec<Fields> = response.or_empty("tools").unwrap_or_default();
    let tool = tools
        .iter()
        .find(|tool| tool.raw("type") == Some("\"image_generation\""));
    let counts = Counts {
        model: tool
            .and_then(|tool| nonempty_text(tool, "model"))
            .or_else(|| Some(IMAGE_MODEL.to_owned())),
        input: count(&used, &["input_tokens"]),
        output: count(&used, &["output_tokens"]),
        input_image: count(&used, &["input_tokens_details", "image_tokens"]),
        output_image: count(&used, &["output_tokens_details", "image_tokens"]),
        ..Counts::default()
    };
    (counts.output > 0).then_some(counts)
}
