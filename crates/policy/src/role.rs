//! The roles of keys, and what each role may do.

use wardkey_evidence::event::ActorKind;

crate::worded! {
    /// What a key is for.
    Role {
        /// Proposes, claims and settles its own actions.
        Agent = "agent",
        /// Approves and rejects.
        Reviewer = "reviewer",
        /// Reports what providers and the world did.
        Observer = "observer",
        /// Reads everything, and changes nothing.
        Auditor = "auditor",
        /// Does all but act as an agent.
        Admin = "admin",
    }
}

crate::worded! {
    /// Something that only some roles may do, worded to follow "may not".
    #[expect(missing_docs, reason = "the words say it")]
    Permission {
        Act = "propose, claim or settle a call",
        ReadOwn = "read its own actions",
        ReadAll = "read the workspace's state",
        Review = "review an action",
        Undo = "undo an action",
        ApproveTools = "approve a changed tool",
        TryPipelines = "try a pipeline",
        Cancel = "cancel an action",
        Reconcile = "reconcile an action",
        Observe = "record a receipt or an outcome",
        Halt = "halt an agent or the workspace",
        Audit = "export the ledger or list keys",
        Administer = "administer the workspace",
    }
}

impl Permission {
    /// The roles that have this permission.
    pub fn roles(self) -> &'static [Role] {
        use Role::{Admin, Agent, Auditor, Observer, Reviewer};
        match self {
            Self::Act => &[Agent],
            Self::ReadOwn => Role::ALL,
            Self::ReadAll => &[Reviewer, Observer, Auditor, Admin],
            Self::Review | Self::Undo | Self::ApproveTools | Self::TryPipelines | Self::Halt => {
                &[Reviewer, Admin]
            }
            Self::Cancel => &[Agent, Reviewer, Admin],
            Self::Reconcile => &[Reviewer, Observer, Admin],
            Self::Observe => &[Observer, Admin],
            Self::Audit => &[Auditor, Admin],
            Self::Administer => &[Admin],
        }
    }
}

impl Role {
    /// Whether this role has `permission`.
    pub fn may(self, permission: Permission) -> bool {
        permission.roles().contains(&self)
    }

    /// How events name a holder of this role.
    pub fn actor_kind(self) -> ActorKind {
        match self {
            Self::Agent => ActorKind::Agent,
            Self::Observer => ActorKind::Integration,
            Self::Reviewer | Self::Auditor | Self::Admin => ActorKind::Human,
        }
    }
}
