//! Which processors run in which phase, and how they compose.

mod config;
mod filters;
mod runner;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use wardkey_policy::Condition;

use crate::{Phase, Processor};

pub use config::{PipelineConfig, Pipelines};
pub use filters::Filters;
pub use runner::Runner;

/// A pipeline that is ready to run. The default one does nothing.
#[derive(Default)]
pub struct Pipeline {
    phases: BTreeMap<Phase, Vec<Item>>,
    retries: u32,
}

enum Item {
    One(Arc<Stage>),
    Parallel(Vec<Item>),
    When(Box<Condition>, Vec<Item>),
}

/// A processor, with the settings that every one has.
struct Stage {
    name: String,
    processor: Box<dyn Processor>,
    deliver: Delivery,
    message: Option<String>,
    fails_open: bool,
    timeout: Duration,
}

impl Pipeline {
    /// Whether any processor is listed in `phase`.
    pub fn has(&self, phase: Phase) -> bool {
        !self.items(phase).is_empty()
    }

    /// Whether running `phase` again on an old message may not give what it gave the first time, so
    /// that the result must be remembered.
    pub fn needs_memory(&self, phase: Phase) -> bool {
        fn any_needs(items: &[Item]) -> bool {
            items.iter().any(|item| match item {
                Item::One(stage) => !stage.processor.guards_history(),
                Item::Parallel(items) => any_needs(items),
                Item::When(..) => true,
            })
        }
        any_needs(self.items(phase))
    }

    fn items(&self, phase: Phase) -> &[Item] {
        self.phases.get(&phase).map_or(&[], Vec::as_slice)
    }
}

/// Why a phase did not pass.
#[derive(Debug)]
pub enum Interruption {
    /// The request is blocked.
    Abort(Box<Abort>),
    /// The model must be asked again, with this feedback.
    Retry(String),
}

/// A block, as its client is told of it.
#[derive(Clone, Debug, Serialize)]
pub struct Abort {
    /// Who blocked.
    pub processor: String,
    /// When.
    pub phase: Phase,
    /// Why.
    pub reason: String,
    /// The same, for programs.
    pub metadata: Value,
    /// What a person should read.
    pub message: String,
    /// How it should be told.
    pub deliver: Delivery,
    /// Whether nothing was found, but the processor could not do its work.
    #[serde(skip)]
    pub is_failure: bool,
}

/// How a client is told of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// As an error.
    Error,
    /// As the model's reply.
    Text,
}
