//! The types of processor that a config may name, and their settings.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use wardkey_policy::remedy;

use crate::Processor;

/// Makes a processor from its table in the config. Any key that it does not ask for is an error.
pub type Build = fn(&mut Settings) -> Result<Box<dyn Processor>, SettingsError>;

/// The types of processor, by name.
#[derive(Clone)]
pub struct Catalog(BTreeMap<&'static str, Build>);

impl Catalog {
    pub(crate) fn of(types: &[(&'static str, Build)]) -> Self {
        Self(types.iter().copied().collect())
    }

    /// Adds a type, or replaces one.
    #[must_use]
    pub fn with(mut self, name: &'static str, build: Build) -> Self {
        self.0.insert(name, build);
        self
    }

    /// The names of the catalog's types, in order.
    pub fn types(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    pub(crate) fn build(
        &self,
        settings: &mut Settings,
    ) -> Result<Box<dyn Processor>, SettingsError> {
        let name: String = settings.required("type")?;
        let build = self.0.get(name.as_str()).ok_or_else(|| {
            let remedy = nearest_or_all(&name, &Vec::from_iter(self.types()));
            SettingsError::new("type", format_args!("there is no type `{name}`; {remedy}"))
        })?;
        build(settings)
    }
}

/// One processor's table in the config.
pub struct Settings {
    values: Map<String, Value>,
    asked: Vec<&'static str>,
}

/// What is wrong with one key of a processor's table.
#[derive(Debug)]
pub struct SettingsError {
    /// The key that is wrong.
    pub key: String,
    /// The cause and the remedy.
    pub message: String,
}

impl SettingsError {
    /// An error at `key`.
    pub fn new(key: &str, message: impl Display) -> Self {
        Self {
            key: key.to_owned(),
            message: message.to_string(),
        }
    }
}

impl Settings {
    /// Wraps a table.
    pub fn new(values: Map<String, Value>) -> Self {
        Self {
            values,
            asked: Vec::new(),
        }
    }

    /// Reads a key that may be left out.
    pub fn get<T: DeserializeOwned>(
        &mut self,
        key: &'static str,
    ) -> Result<Option<T>, SettingsError> {
        self.asked.push(key);
        let value = self
            .values
            .remove(key)
            .map(serde_json::from_value)
            .transpose();
        value.map_err(|error| {
            let hint = if error.to_string().contains("a sequence") {
                "; put it in brackets"
            } else {
                ""
            };
            SettingsError::new(key, format_args!("`{key}`: {error}{hint}"))
        })
    }

    /// Reads a key that must be present.
    pub fn required<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<T, SettingsError> {
        self.get(key)?.ok_or_else(|| {
            SettingsError::new(
                key,
                format_args!("`{key}` is missing; add it to this table"),
            )
        })
    }

    /// Reads a number that has a default and must lie in `range`.
    pub fn number<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        key: &'static str,
        default: T,
        range: RangeInclusive<T>,
    ) -> Result<T, SettingsError> {
        let number = self.get(key)?.unwrap_or(default);
        if !range.contains(&number) {
            return Err(SettingsError::new(
                key,
                format_args!(
                    "give `{key}` a number from {} to {}",
                    range.start(),
                    range.end()
                ),
            ));
        }
        Ok(number)
    }

    /// Reads a word that must be one of `choices`, and returns its meaning. The first choice is the
    /// default.
    pub fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<T, SettingsError> {
        let word = self.get::<String>(key)?;
        let chosen = choices
            .iter()
            .find(|(name, _)| word.as_ref().is_none_or(|word| word == name));
        chosen.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words = Vec::from_iter(choices.iter().map(|(name, _)| *name));
            SettingsError::new(
                key,
                format_args!("give `{key}` one of: {}", words.join(", ")),
            )
        })
    }

    /// Gives another default to a key that other code reads, such as `on_abort`.
    pub fn prefer(&mut self, key: &'static str, value: impl Into<Value>) {
        self.values.entry(key).or_insert_with(|| value.into());
    }

    /// Fails if the table has a key that was never read.
    pub(crate) fn finish(self) -> Result<(), SettingsError> {
        let Some(key) = self.values.keys().next() else {
            return Ok(());
        };
        let remedy = nearest_or_all(key, &self.asked);
        Err(SettingsError::new(
            key,
            format_args!("this type has no key `{key}`; {remedy}"),
        ))
    }
}

pub(crate) fn nearest_or_all(word: &str, known: &[&str]) -> String {
    remedy(
        word,
        known.iter().copied(),
        &format!("there are: {}", known.join(", ")),
    )
}
