//! A gate with a policy and one key of each role.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tempfile::TempDir;
use wardkey_evidence::{Json, Timestamp, json};
use wardkey_gate::{
    ActionId, Answer, Caller, ClaimToken, Gate, GateError, Review, ReviewDecision, Runner, Secret,
    Summary, ToolResult,
};
use wardkey_ledger::{Clock, Clocks, Ledger, Workspace};
use wardkey_policy::action::State;
use wardkey_policy::record::{Output, Status};
use wardkey_policy::{Call, Policy, Role};
use wardkey_query::BundleOptions;
use wardkey_query::GateQueries;
use wardkey_verify::Report;

use crate::audit::audit;
use crate::database;

pub(crate) const POLICY: &str = "
deadlines = { review_seconds = 100, claim_seconds = 50, result_seconds = 10 }
tools.look = { effect = 'read', output = 'trusted' }
tools.pay = { output = 'trusted' }
tools.refund = { output = 'trusted', once = 'args.order' }
tools.ping = { output = 'trusted', repeat = true }
rules = [
    { id = 'small', tools = ['pay', 'refund', 'ping'], when = 'args.amount <= 20', then = 'allow' },
    { id = 'thrice', tools = ['ping'], when = 'args.amount > 20', then = 'review', uses = 3 },
    { id = 'huge', tools = ['*'], when = 'args.amount > 100', then = 'deny' },
]";

pub(crate) struct Shop {
    pub(crate) gate: Gate,
    pub(crate) admin: Caller,
    pub(crate) agent: Caller,
    pub(crate) reviewer: Caller,
    pub(crate) observer: Caller,
    micros: Arc<AtomicI64>,
    /// How far the clock is from the true time.
    error: Arc<AtomicI64>,
    pub(crate) folder: TempDir,
}

pub(crate) fn policy(source: &str) -> Policy {
    Policy::compile(toml::from_str(source).unwrap()).unwrap()
}

pub(crate) fn token() -> ClaimToken {
    ClaimToken::new(wardkey_ledger::new_id("t")).unwrap()
}

/// A call on order A-1 in the session `chat`.
pub(crate) fn call(tool: &str, amount: u32) -> Call {
    let arguments = json::decode(&format!(r#"{{"order":"A-1","amount":{amount}}}"#)).unwrap();
    Call {
        tool: tool.to_owned(),
        arguments,
        session: "chat".to_owned(),
        ..Call::default()
    }
}

pub(crate) fn in_session(session: &str, call: Call) -> Call {
    Call {
        session: session.to_owned(),
        ..call
    }
}

pub(crate) fn in_run(run: &str, call: Call) -> Call {
    Call {
        run: Some(run.to_owned()),
        ..call
    }
}

pub(crate) fn with_id(call_id: &str, call: Call) -> Call {
    Call {
        call_id: Some(call_id.to_owned()),
        ..call
    }
}

pub(crate) fn answer(to: &Summary, decision: ReviewDecision) -> Review {
    Review {
        decision,
        digest: to.action.subject().digest,
        reason: "checked".to_owned(),
        message: None,
        uses: None,
        remember: false,
        reviewer: None,
        assertion: None,
    }
}

pub(crate) fn result(token: &ClaimToken, status: Status) -> ToolResult {
    ToolResult {
        token: token.clone(),
        status,
        harmless: false,
        output: Output {
            result: Some(Json::from("done")),
            result_hash: None,
        },
    }
}

/// The attempt that a held retry would try again.
pub(crate) fn retried(retry: &Summary) -> ActionId {
    let repeat = retry
        .action
        .judgement()
        .facts
        .repeat
        .as_ref()
        .filter(|repeat| repeat.is_retry);
    assert_eq!(retry.action.state(), State::Pending);
    repeat.unwrap().of.parse().unwrap()
}

/// A host's proposal, which does not wait.
pub(crate) async fn propose(
    gate: &Gate,
    agent: &Caller,
    call: Call,
    token: Option<ClaimToken>,
) -> Result<Answer, GateError> {
    gate.for_agents()
        .propose(agent, call, Runner::Host(token), Duration::ZERO, &())
        .await
}

pub(crate) async fn caller(gate: &Gate, admin: &Caller, name: &str, role: Role) -> Caller {
    let (_, secret) = gate
        .for_admins()
        .create_key(admin, name.to_owned(), role)
        .await
        .unwrap();
    gate.authenticate(secret.expose()).await.unwrap()
}

fn open_gate(folder: &TempDir, micros: &Arc<AtomicI64>, error: &Arc<AtomicI64>) -> Gate {
    let clock = |error: Arc<AtomicI64>| {
        let micros = Arc::clone(micros);
        Clock::new(move || {
            Timestamp::from_micros(micros.load(Ordering::SeqCst) + error.load(Ordering::SeqCst))
        })
    };
    let clocks = Clocks {
        wall: clock(Arc::clone(error)),
        steady: clock(Arc::default()),
    };
    Gate::new(Ledger::open(&database::location(folder.path(), Some(clocks))).unwrap())
}

impl Shop {
    pub(crate) async fn open() -> Self {
        let (folder, micros) = (
            tempfile::tempdir().unwrap(),
            Arc::new(AtomicI64::new(1_800_000_000_000_000)),
        );
        let error = Arc::default();
        let gate = open_gate(&folder, &micros, &error);
        gate.for_admins()
            .follow_file(policy(POLICY), None)
            .await
            .unwrap();
        let secret = Secret::generate(Workspace::default())
            .unwrap()
            .expose()
            .to_owned();
        gate.for_admins()
            .enrol_operator(Secret::parse(&secret).unwrap())
            .await
            .unwrap();
        let admin = gate.authenticate(&secret).await.unwrap();
        Self {
            agent: caller(&gate, &admin, "support", Role::Agent).await,
            reviewer: caller(&gate, &admin, "lead", Role::Reviewer).await,
            observer: caller(&gate, &admin, "webhook", Role::Observer).await,
            gate,
            admin,
            micros,
            error,
            folder,
        }
    }

    pub(crate) fn pass_seconds(&self, seconds: i64) {
        self.micros.fetch_add(seconds * 1_000_000, Ordering::SeqCst);
    }

    /// Makes the clock wrong by this many seconds.
    pub(crate) fn set_clock_error(&self, seconds: i64) {
        self.error.store(seconds * 1_000_000, Ordering::SeqCst);
    }

    pub(crate) fn restart(self) -> Self {
        drop(self.gate);
        Self {
            gate: open_gate(&self.folder, &self.micros, &self.error),
            ..self
        }
    }

    pub(crate) async fn activate(&self, source: &str) {
        self.gate
            .for_admins()
            .activate(&self.admin, policy(source))
            .await
            .unwrap();
    }

    /// Proposes without claiming.
    pub(crate) async fn propose(&self, call: Call) -> Summary {
        propose(&self.gate, &self.agent, call, None)
            .await
            .unwrap()
            .summary
    }

    pub(crate) async fn attempt(&self, call: Call, token: &ClaimToken) -> Answer {
        propose(&self.gate, &self.agent, call, Some(token.clone()))
            .await
            .unwrap()
    }

    /// Claims a call that must be granted.
    pub(crate) async fn start(&self, call: Call) -> (ActionId, ClaimToken) {
        let token = token();
        let Answer { summary, permit } = self.attempt(call, &token).await;
        assert!(permit.is_some(), "{summary:?}");
        (summary.id, token)
    }

    /// Claims and settles a call that must be granted.
    pub(crate) async fn run(&self, call: Call, status: Status) -> ActionId {
        let (id, token) = self.start(call).await;
        self.gate
            .for_agents()
            .settle(&self.agent, id, result(&token, status))
            .await
            .unwrap()
            .id
    }

    /// Tries a call that must not be granted.
    pub(crate) async fn refused(&self, call: Call) -> Summary {
        let Answer { summary, permit } = self.attempt(call, &token()).await;
        assert!(permit.is_none(), "{summary:?}");
        summary
    }

    pub(crate) async fn review(
        &self,
        action: &Summary,
        decision: ReviewDecision,
    ) -> Result<Summary, GateError> {
        self.gate
            .for_people()
            .review(&self.reviewer, action.id.clone(), answer(action, decision))
            .await
    }

    pub(crate) async fn approved(&self, call: Call) -> Summary {
        self.review(&self.propose(call).await, ReviewDecision::Approve)
            .await
            .unwrap()
    }

    pub(crate) async fn reconcile(
        &self,
        id: &ActionId,
        happened: bool,
    ) -> Result<Summary, GateError> {
        self.gate
            .for_people()
            .reconcile(
                &self.observer,
                id.clone(),
                happened,
                "asked the provider".to_owned(),
            )
            .await
    }

    pub(crate) async fn read(&self, id: &ActionId) -> Summary {
        self.gate
            .action(&self.admin, id, Duration::ZERO)
            .await
            .unwrap()
    }

    pub(crate) async fn state(&self, id: &ActionId) -> State {
        self.read(id).await.action.state()
    }

    pub(crate) async fn zip(&self, id: &ActionId, payloads: bool) -> Vec<u8> {
        self.gate
            .queries()
            .bundle(
                &self.admin,
                id.clone(),
                BundleOptions {
                    payloads,
                    chain: false,
                },
            )
            .await
            .unwrap()
    }

    /// The offline check of a bundle that must be valid.
    pub(crate) async fn verified(&self, id: &ActionId) -> Report {
        let report = wardkey_verify::check_zip(
            Cursor::new(self.zip(id, true).await),
            &self.gate.public_key(),
            None,
        );
        assert!(report.valid, "{report}");
        report
    }

    pub(crate) async fn export(&self) -> String {
        let (mut export, mut text) = (
            self.gate
                .queries()
                .export(&self.admin, true, None, None)
                .await
                .unwrap(),
            String::new(),
        );
        while let Some(page) = self
            .gate
            .queries()
            .export_page(&self.admin, &mut export)
            .await
            .unwrap()
        {
            text += &page;
        }
        text
    }

    pub(crate) async fn checkpoint(&self) -> String {
        self.gate
            .queries()
            .checkpoint(&self.admin, None)
            .await
            .unwrap()
    }

    /// Whatever the gate has done must pass an audit.
    pub(crate) async fn assert_sound(&self) {
        let kept = self.checkpoint().await;
        let report = audit(&self.export().await, &kept);
        assert!(report.valid, "{report}");
    }
}
