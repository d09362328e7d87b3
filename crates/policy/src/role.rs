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
        /// Tries and activates policies, and does nothing else.
        Deployer = "deployer",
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
        ReadActions = "read agents' actions and runs",
        ReadPolicy = "read or try a policy",
        ActivatePolicy = "activate a policy",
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
        use Role::{Admin, Agent, Auditor, Deployer, Observer, Reviewer};
        match self {
            Self::Act => &[Agent],
            Self::ReadOwn => &[Agent, Reviewer, Observer, Auditor, Admin],
            Self::ReadActions | Self::ReadAll => &[Reviewer, Observer, Auditor, Admin],
            Self::ReadPolicy => &[Reviewer, Observer, Auditor, Deployer, Admin],
            Self::ActivatePolicy => &[Deployer, Admin],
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

    /// Whether a key that is limited to some agents has this permission, for those agents.
    pub fn is_by_agent(self) -> bool {
        use Permission::{Cancel, Halt, Observe, ReadActions, ReadOwn, Reconcile, Review};
        matches!(
            self,
            ReadOwn | ReadActions | Review | Cancel | Reconcile | Observe | Halt
        )
    }
}

impl Role {
    /// Whether this role has `permission`.
    pub fn may(self, permission: Permission) -> bool {
        permission.roles().contains(&self)
    }

    /// Whether a person's account can have this role.
    pub fn is_for_people(self) -> bool {
        !matches!(self, Self::Agent | Self::Deployer)
    }

    /// How events name a holder of this role.
    pub fn actor_kind(self) -> ActorKind {
        match self {
            Self::Agent => ActorKind::Agent,
            Self::Observer | Self::Deployer => ActorKind::Integration,
            Self::Reviewer | Self::Auditor | Self::Admin => ActorKind::Human,
        }
    }
}
