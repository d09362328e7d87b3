//! Compiles the config's `processors` and `pipelines`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use wardkey_policy::{Condition, Finding, Place, remedy};

use super::runner::VARIABLES;
use super::{Delivery, Item, Pipeline, Stage};
use crate::{Catalog, Phase, Settings, SettingsError};

const MAX_RETRIES: u32 = 10;
const MAX_DEPTH: usize = 8;
const MAX_STAGES_IN_A_PIPELINE: usize = 256;

/// A pipeline as its author writes it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PipelineConfig {
    #[schemars(with = "Vec<Written>")]
    input: Vec<Value>,
    #[schemars(with = "Vec<Written>")]
    tool_result: Vec<Value>,
    #[schemars(with = "Vec<Written>")]
    input_step: Vec<Value>,
    #[schemars(with = "Vec<Written>")]
    output_stream: Vec<Value>,
    #[schemars(with = "Vec<Written>")]
    output_step: Vec<Value>,
    #[schemars(with = "Vec<Written>")]
    output_result: Vec<Value>,
    retries: Option<u32>,
}

/// A processor's name, some that run at once, or some that run under a condition.
#[derive(JsonSchema)]
#[schemars(rename = "PipelineItem", untagged, deny_unknown_fields)]
#[expect(
    dead_code,
    reason = "items are read by hand, so that an error can name its place and its remedy"
)]
enum Written {
    Name(String),
    Parallel { parallel: Vec<Written> },
    When { when: String, then: Vec<Written> },
}

/// A config's pipelines.
#[derive(Default)]
pub struct Pipelines {
    by_name: BTreeMap<String, Arc<Pipeline>>,
    unused: Vec<String>,
}

impl Pipelines {
    /// Compiles the config's processors and pipelines, or lists every error.
    pub fn compile(
        catalog: &Catalog,
        processors: &BTreeMap<String, Map<String, Value>>,
        pipelines: &BTreeMap<String, PipelineConfig>,
    ) -> Result<Self, Vec<Finding>> {
        let mut compiler = Compiler::default();
        for (name, table) in processors {
            let stage = match build_stage(catalog, name, table) {
                Ok(stage) => Some(Arc::new(stage)),
                Err(error) => {
                    compiler.errors.push(
                        Place::of("processors")
                            .key(name)
                            .key(&error.key)
                            .error(error.message),
                    );
                    None
                }
            };
            compiler.stages.insert(name, stage);
        }
        let mut by_name = BTreeMap::new();
        for (name, config) in pipelines {
            let pipeline = compiler.pipeline(config, &Place::of("pipelines").key(name));
            by_name.insert(name.clone(), Arc::new(pipeline));
        }
        let unused = compiler.stages.iter().filter(|(_, stage)| {
            stage
                .as_ref()
                .is_some_and(|stage| Arc::strong_count(stage) == 1)
        });
        let unused = unused.map(|(name, _)| (*name).to_owned()).collect();
        if compiler.errors.is_empty() {
            Ok(Self { by_name, unused })
        } else {
            Err(compiler.errors)
        }
    }

    /// Whether the config has no pipelines.
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Each pipeline, with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Pipeline)> {
        self.by_name
            .iter()
            .map(|(name, pipeline)| (name.as_str(), pipeline.as_ref()))
    }

    /// The processors that no pipeline names.
    pub fn unused(&self) -> &[String] {
        &self.unused
    }

    /// The pipeline with this name, or an error that suggests a remedy.
    pub fn get(&self, name: &str) -> Result<&Arc<Pipeline>, String> {
        self.by_name.get(name).ok_or_else(|| {
            let remedy = remedy(
                name,
                self.by_name.keys().map(String::as_str),
                "add it to the server's config file",
            );
            format!("there is no pipeline `{name}`; {remedy}")
        })
    }
}

fn build_stage(
    catalog: &Catalog,
    name: &str,
    table: &Map<String, Value>,
) -> Result<Stage, SettingsError> {
    let mut settings = Settings::new(table.clone());
    let stage = Stage {
        name: name.to_owned(),
        kind: table
            .get("type")
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned(),
        processor: catalog.build(&mut settings)?,
        deliver: settings.choice(
            "on_abort",
            &[("error", Delivery::Error), ("text", Delivery::Text)],
        )?,
        message: settings.get("message")?,
        fails_open: settings.choice("on_failure", &[("block", false), ("allow", true)])?,
        timeout: Duration::from_secs_f64(settings.number(
            "timeout_seconds",
            20.0,
            0.001..=120.0,
        )?),
    };
    settings.finish()?;
    Ok(stage)
}

#[derive(Default)]
struct Compiler<'a> {
    /// The stages by name, with `None` for a stage whose error is already listed.
    stages: BTreeMap<&'a str, Option<Arc<Stage>>>,
    errors: Vec<Finding>,
    /// How many times the pipeline being compiled has named a processor.
    named: usize,
}

impl Compiler<'_> {
    fn pipeline(&mut self, config: &PipelineConfig, place: &Place) -> Pipeline {
        let lists = [
            (Phase::Input, &config.input),
            (Phase::ToolResult, &config.tool_result),
            (Phase::InputStep, &config.input_step),
            (Phase::OutputStream, &config.output_stream),
            (Phase::OutputStep, &config.output_step),
            (Phase::OutputResult, &config.output_result),
        ];
        self.named = 0;
        let phases = lists.map(|(phase, list)| {
            (
                phase,
                self.items(list, phase, &place.key(phase.as_str()), 0),
            )
        });
        if self.named > MAX_STAGES_IN_A_PIPELINE {
            let message = format_args!(
                "a pipeline names at most {MAX_STAGES_IN_A_PIPELINE} processors; merge some"
            );
            self.errors.push(place.error(message));
        }
        let retries = config.retries.unwrap_or(2);
        if retries > MAX_RETRIES {
            self.errors.push(
                place
                    .key("retries")
                    .error(format_args!("use a number from 0 to {MAX_RETRIES}")),
            );
        }
        Pipeline {
            phases: phases.into(),
            retries,
        }
    }

    fn items(&mut self, list: &[Value], phase: Phase, place: &Place, depth: usize) -> Vec<Item> {
        let mut items = Vec::new();
        for (index, value) in list.iter().enumerate() {
            let place = place.index(index);
            match self.item(value, phase, &place, depth) {
                Ok(Some(item)) => items.push(item),
                // The item names a processor whose error is already listed.
                Ok(None) => {}
                Err(fault) => self.errors.push(place.error(fault)),
            }
        }
        items
    }

    fn item(
        &mut self,
        value: &Value,
        phase: Phase,
        place: &Place,
        depth: usize,
    ) -> Result<Option<Item>, String> {
        if depth == MAX_DEPTH {
            return Err(format!("items nest at most {MAX_DEPTH} deep; flatten them"));
        }
        let keys = value.as_object().map(Map::len);
        match (
            value,
            keys,
            value.get("parallel"),
            value.get("when").zip(value.get("then")),
        ) {
            (Value::String(name), ..) => Ok(self.named_stage(name, phase)?.map(Item::One)),
            (_, Some(1), Some(Value::Array(list)), _) => Ok(Some(Item::Parallel(self.items(
                list,
                phase,
                &place.key("parallel"),
                depth + 1,
            )))),
            (_, Some(2), _, Some((Value::String(when), Value::Array(list)))) => {
                let condition = Box::new((when.clone(), Condition::compile(when, VARIABLES)?));
                Ok(Some(Item::When(
                    condition,
                    self.items(list, phase, &place.key("then"), depth + 1),
                )))
            }
            _ => Err(
                "write a processor's name, { parallel = [..] } or { when = \"CEL\", then = [..] }"
                    .to_owned(),
            ),
        }
    }

    fn named_stage(&mut self, name: &str, phase: Phase) -> Result<Option<Arc<Stage>>, String> {
        self.named += 1;
        let stage = self.stages.get(name).ok_or_else(|| {
            let remedy = remedy(
                name,
                self.stages.keys().copied(),
                &format!("declare it as [processors.{name}]"),
            );
            format!("there is no processor `{name}`; {remedy}")
        })?;
        match stage.as_ref().map(|stage| stage.processor.phases()) {
            Some(phases) if !phases.contains(&phase) => {
                let phases = Vec::from_iter(phases.iter().map(|phase| phase.as_str())).join(" or ");
                Err(format!(
                    "`{name}` cannot run in {phase}; move it to {phases}"
                ))
            }
            _ => Ok(stage.clone()),
        }
    }
}
