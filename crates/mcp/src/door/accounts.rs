//! Sends a tool call over its end user's own account, where its server asks for that.

use super::RequestContext;
use super::guarded::Refusal;
use crate::Gateway;
use crate::accounts::{Bearer, User};
use crate::tools::{Runner, Tool};

impl Gateway {
    /// `tool`, whose name is `name`, with the connection that the request's end user must use. One who has not
    /// connected their account is given a link, before any reviewer is asked.
    pub(super) async fn with_users_account(
        &self,
        context: &RequestContext,
        name: &str,
        mut tool: Tool,
    ) -> Result<Tool, Refusal> {
        let running = self.running();
        let Some((server, _)) = running.owner(name) else {
            return Ok(tool);
        };
        let authorizer = server
            .authorizer
            .as_ref()
            .filter(|authorizer| authorizer.config.per_user);
        let (
            Some(authorizer),
            Runner::Upstream {
                connection,
                end_user,
                ..
            },
        ) = (authorizer, &mut tool.runner)
        else {
            return Ok(tool);
        };
        let Some(user) = context.turn.end_user() else {
            return Err(Refusal::not_made(format_args!(
                "`{}` runs each call with its end user's own account, and the request names no end user; its host must send x-wardkey-end-user",
                server.name
            )));
        };
        let holder = User {
            agent: context.agent().to_owned(),
            name: user.to_owned(),
        };
        let failed = |why| Refusal::not_made(self.secrets.scrub(why));
        let bearer =
            Bearer::new(authorizer, context.caller.workspace(), Some(holder)).map_err(failed)?;
        let Some(own) = server.connection_of(bearer.clone()).await.map_err(failed)? else {
            let link = self.link_for(&bearer).await?;
            return Err(Refusal::Explained(
                format!(
                    "The call was not made: the user has not connected their account at `{}`. Give this link to the user and to \
                     nobody else, and make the call again once they have used it: {link}",
                    server.name
                ),
                None,
            ));
        };
        (*connection, *end_user) = (own, Some(user.to_owned()));
        Ok(tool)
    }
}
