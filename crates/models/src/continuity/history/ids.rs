//! Keeps the ids of stored responses and items unique.
//!
//! Some providers count their ids from zero, and a cache gives many users the same reply. A
//! reference to such an id would lead into another person's conversation, so an id that is taken
//! gets a suffix.

use std::collections::HashMap;
use std::sync::Arc;

use wardkey_fields::{Fields, Parsed};
use wardkey_gate::{Caller, Gate};
use wardkey_runtime::Failure;

use super::{id, key};
use crate::Result;
use crate::continuity::marks;

/// The ids of one reply.
pub(crate) struct Ids {
    gate: Arc<Gate>,
    caller: Caller,
    /// Each id that has been looked up, with its replacement if the id was taken.
    seen: HashMap<String, Option<String>>,
}

impl Ids {
    /// Starts a reply for `caller`, with no id looked up yet.
    pub(crate) fn new(gate: Arc<Gate>, caller: Caller) -> Self {
        Self {
            gate,
            caller,
            seen: HashMap::new(),
        }
    }

    /// Gives a whole response, or a frame of a stream, the ids that its client is to have.
    pub(crate) async fn make_unique(&mut self, frame: &mut Fields) -> Result<()> {
        let mut new = Vec::new();
        let mut note = |id: &str| {
            if !self.seen.contains_key(id) {
                new.push(id.to_owned());
            }
            None
        };
        each_id(frame, &mut note).map_err(Failure::unreadable)?;
        if !new.is_empty() {
            let read =
                self.gate
                    .for_agents()
                    .read_memory_inline_if(true, &self.caller, move |memory| {
                        let stand_in = |id: String| {
                            let other = if memory.has(&key(&id))? {
                                Some(marks::renamed(&id)?)
                            } else {
                                None
                            };
                            Ok((id, other))
                        };
                        new.into_iter()
                            .map(stand_in)
                            .collect::<std::result::Result<Vec<_>, _>>()
                    });
            self.seen.extend(read.await?);
        }
        self.apply(frame)
    }

    /// Replaces the ids that are known to be taken.
    pub(crate) fn apply(&self, frame: &mut Fields) -> Result<()> {
        if self.seen.values().any(Option::is_some) {
            each_id(frame, &mut |id| self.seen.get(id)?.clone()).map_err(Failure::unreadable)?;
            if let Some(other) = frame
                .text("item_id")
                .ok()
                .and_then(|id| self.seen.get(&id)?.as_ref())
            {
                frame.set("item_id", other);
            }
        }
        Ok(())
    }
}

/// Calls `replace` on the id of the response and of each item in `holder`. Returns whether any id
/// was replaced.
fn each_id(holder: &mut Fields, replace: &mut impl FnMut(&str) -> Option<String>) -> Parsed<bool> {
    let mut is_changed = false;
    if let Some(other) = id(holder).and_then(|id| replace(&id)) {
        holder.set("id", other);
        is_changed = true;
    }
    for key in ["response", "item"] {
        if let Ok(Some(mut inner)) = holder.get::<Fields>(key)
            && each_id(&mut inner, replace)?
        {
            holder.set(key, inner);
            is_changed = true;
        }
    }
    // An item's own `output` is a tool's, and holds no items.
    if !holder.has("type")
        && let Some(mut items) = holder.get::<Vec<Fields>>("output")?
    {
        let mut has_changed_item = false;
        for item in &mut items {
            if let Some(other) = id(item).and_then(|id| replace(&id)) {
                item.set("id", other);
                has_changed_item = true;
            }
        }
        if has_changed_item {
            holder.set("output", items);
            is_changed = true;
        }
    }
    Ok(is_changed)
}
