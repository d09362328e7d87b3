//! Sends a tool call over its end user's own account, where its server asks for that.

use wardkey_ledger::Workspace;

use crate::Gateway;
use crate::accounts::{Bearer, User};
use crate::tools::{Runner, Tool};

/// Why a call cannot go over its end user's account.
pub(crate) struct NoAccount {
    pub(crate) why: String,
    /// The account, if connecting it could help.
    pub(crate) account: Option<Box<Bearer>>,
}

impl Gateway {
    /// `tool`, whose name is `name`, with the connection that a call for `user` must use.
    pub(crate) async fn for_user(
        &self,
        workspace: &Workspace,
        name: &str,
        mut tool: Tool,
        user: Option<User>,
    ) -> Result<Tool, NoAccount> {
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
        let hopeless = |why| NoAccount {
            why: self.secrets.scrub(why),
            account: None,
        };
        let user = user.ok_or_else(|| {
            hopeless(format!(
                "`{}` runs each call with its end user's own account, and the request names no end user; its host must send x-wardkey-end-user",
                server.name
            ))
        })?;
        *end_user = Some(user.name.clone());
        let bearer = Bearer::new(authorizer, workspace, Some(user)).map_err(hopeless)?;
        // A link replaces the account, so the model gets none for a fault that may pass.
        let own = server.connection_of(bearer.clone()).await;
        *connection = own.map_err(hopeless)?.ok_or_else(|| NoAccount {
            why: format!(
                "the user has not connected their account at `{}`",
                server.name
            ),
            account: Some(Box::new(bearer)),
        })?;
        Ok(tool)
    }
}
