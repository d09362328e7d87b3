//! Builds the call that takes an action back.

use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use crate::expression::{Expression, Scope};
use crate::{Call, Policy};

/// What the arguments of a compensating call are built from.
pub(crate) const VARIABLES: &[&str] = &["args", "result", "action"];

pub(crate) struct CompiledUndo {
    pub(crate) tool: String,
    pub(crate) args: Vec<(String, Expression)>,
}

impl Policy {
    /// The call that takes back `original`, which `agent` made as the action `id`. It has the
    /// authority and the context that the original was judged with, and a session of its own.
    pub fn compensation(
        &self,
        id: &str,
        agent: &str,
        original: Call,
        result: Option<Json>,
    ) -> Result<Call, String> {
        let undo = self
            .tools
            .get(&original.tool)
            .and_then(|tool| tool.undo.as_ref());
        let undo = undo.ok_or("its tool declares no `undo`")?;
        let variables = [
            ("args", Json::Object(original.arguments)),
            ("result", result.unwrap_or(Json::Null)),
            ("action", Json::from(id)),
        ];
        let scope = Scope::of(
            &variables
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        );
        let argument = |(name, expression): &(String, Expression)| match expression.json(&scope) {
            Ok(value) => Ok((name.clone(), value)),
            Err(fault) => Err(format!(
                "the argument `{name}` of its `undo` cannot be built: {fault}"
            )),
        };
        let granted = self.authorities.get(agent).cloned().unwrap_or_default();
        Ok(Call {
            tool: undo.tool.clone(),
            arguments: undo
                .args
                .iter()
                .map(argument)
                .collect::<Result<Object, _>>()?,
            session: format!("undo/{id}"),
            end_user: original.end_user,
            authority: original.authority.into_iter().chain(granted).collect(),
            context: original.context,
            undoes: Some(id.to_owned()),
            ..Call::default()
        })
    }
}
