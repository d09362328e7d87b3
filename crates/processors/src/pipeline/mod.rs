//! Which processors run in which phase, and how they compose.

mod config;
mod filters;
mod runner;
mod side_filters;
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
pub use side_filters::{SideFilters, SideText};

/// A pipeline that is ready to run. The default one does nothing.
#[derive(Default)]
pub struct Pipeline {
    phases: BTreeMap<Phase, Vec<Item>>,
    retries: u32,
}

enum Item {
    One(Arc<Stage>),
    Parallel(Vec<Item>),
    /// A condition's source text and compiled form, and the items that run if it holds.
    When(Box<(String, Condition)>, Vec<Item>),
}

impl Item {
    fn any_stage(&self, test: &impl Fn(&Stage) -> bool) -> bool {
        match self {
            Self::One(stage) => test(stage),
            Self::Parallel(items) | Self::When(_, items) => {
                items.iter().any(|item| item.any_stage(test))
            }
        }
    }
}

/// A processor, with the settings that all processors have.
struct Stage {
    name: String,
    kind: String,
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

    /// What runs in `phase`, in order.
    pub fn outline(&self, phase: Phase) -> Vec<Outline> {
        fn of(items: &[Item]) -> Vec<Outline> {
            let outline = |item: &Item| match item {
                Item::One(stage) => Outline::One {
                    name: stage.name.clone(),
                    kind: stage.kind.clone(),
                    fails_open: stage.fails_open,
                },
                Item::Parallel(items) => Outline::Parallel(of(items)),
                Item::When(condition, items) => Outline::When(condition.0.clone(), of(items)),
            };
            items.iter().map(outline).collect()
        }
        of(self.items(phase))
    }

    fn items(&self, phase: Phase) -> &[Item] {
        self.phases.get(&phase).map_or(&[], Vec::as_slice)
    }
}

/// One item of a phase, as people are shown it.
#[derive(Debug)]
#[expect(missing_docs, reason = "they are the config's")]
pub enum Outline {
    One {
        name: String,
        kind: String,
        fails_open: bool,
    },
    Parallel(Vec<Outline>),
    When(String, Vec<Outline>),
}

/// Why a phase did not pass.
#[derive(Debug)]
pub enum Interruption {
    /// The request is blocked.
    Abort(Box<Abort>),
    /// The model must be asked again, with this feedback.
    Retry(String),
}

/// A block, as it is reported to the client.
#[derive(Clone, Debug, Serialize)]
pub struct Abort {
    /// The name of the processor that blocked.
    pub processor: String,
    /// The phase in which the block happened.
    pub phase: Phase,
    /// The reason for the block.
    pub reason: String,
    /// Details of the block, for programs to read.
    pub metadata: Value,
    /// The message to show to a person.
    pub message: String,
    /// How the client is told of the block.
    pub deliver: Delivery,
    /// Whether the processor blocked because it could not do its work, and not because it found
    /// something.
    #[serde(skip)]
    pub is_failure: bool,
}

/// How a client is told of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// The block is sent as an error.
    Error,
    /// The block is sent as if it were the model's reply.
    Text,
}
