//! Judges one action's bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek};

use wardkey_evidence::bundle::{Archive, Bundle, BundleError};
use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_evidence::event::{ActorKind, VerifiedEvent, Voucher};
use wardkey_evidence::{Hash, PublicKey};
use wardkey_policy::action::{Action, EvidenceKind, Violation};
use wardkey_policy::record::{Approval, Notice, Record, Step};

use crate::action_replay::ActionReplay;
use crate::fault::Fault;
use crate::policies::Policies;
use crate::reviewers::Reviewers;
use crate::{Pins, Report, signers, story};

/// Judges a bundle's ZIP against a key that the auditor trusts. The key inside the ZIP counts only
/// if it is the trusted key or a successor of it.
pub fn check_zip(zip: impl Read + Seek, key: &PublicKey, pins: Option<&Pins>) -> Report {
    let check = || {
        let mut archive = Archive::open(zip)?;
        let keys = archive.succession()?;
        signers::confirm(&keys, key)?;
        let desktop_files = archive.desktop_files().to_vec();
        let bundle = Bundle::from_archive(archive, keys.last())?;
        let mut report = check_bundle(&bundle, keys.last(), pins);
        report.note_desktop_files(&desktop_files);
        Ok::<_, BundleError>(report)
    };
    check().unwrap_or_else(Report::of_archive_fault)
}

/// Judges a bundle against a key that the auditor trusts, and perhaps the reviewers' passkeys.
pub fn check_bundle(bundle: &Bundle, key: &PublicKey, pins: Option<&Pins>) -> Report {
    let report = match bundle.verify(key) {
        Ok(verified) => {
            let evidence = ActionEvidence {
                checkpoint: &verified.checkpoint,
                events: verified.events.iter().collect(),
                related: verified.related.iter().collect(),
            };
            match evidence.judge(key, pins, &mut Policies::default()) {
                Ok((report, _)) => report,
                Err(failure) => Report::invalid(failure),
            }
        }
        Err(error) => Report::invalid(error),
    };
    let checkpoint = report.valid.then(|| bundle.checkpoint.clone());
    Report {
        action: Some(bundle.action.clone()),
        checkpoint,
        ..report
    }
}

/// One action's events, whose signatures and inclusion are checked.
pub(crate) struct ActionEvidence<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) events: Vec<&'a VerifiedEvent>,
    pub(crate) related: Vec<&'a VerifiedEvent>,
}

impl ActionEvidence<'_> {
    /// Gives the action's report and where it stands, or why its evidence is invalid. `policies`
    /// may have those of other actions in the same log, so that none is compiled twice.
    pub(crate) fn judge(
        &self,
        key: &PublicKey,
        pins: Option<&Pins>,
        policies: &mut Policies,
    ) -> Result<(Report, Action), String> {
        let checker = BundleChecker {
            reviewers: Reviewers::new(pins),
            policies,
            reused: BTreeSet::new(),
            approvals: BTreeMap::new(),
            replayed: None,
            story: BTreeMap::new(),
            asserted: Vec::new(),
        };
        checker.judge(self, key)
    }
}

/// What has been learned from a bundle so far.
struct BundleChecker<'a> {
    reviewers: Reviewers<'a>,
    policies: &'a mut Policies,
    /// The `seq` of each approval that the action says it reuses.
    reused: BTreeSet<u64>,
    /// Other actions' approvals, by `seq`.
    approvals: BTreeMap<u64, Approval>,
    replayed: Option<ActionReplay>,
    /// The story's line for each event, by `seq`.
    story: BTreeMap<u64, String>,

    asserted: Vec<String>,
}

impl BundleChecker<'_> {
    fn judge(
        mut self,
        bundle: &ActionEvidence<'_>,
        key: &PublicKey,
    ) -> Result<(Report, Action), String> {
        let session = match bundle.events.first().map(|first| Record::of(first.body())) {
            Some(Ok(Record::Step(_, Step::DecisionCreated(subject)))) => Some(subject.session),
            _ => None,
        };
        let reused = |event: &&VerifiedEvent| match Record::of(event.body()) {
            Ok(Record::Step(_, Step::ApprovalReused(reuse))) => Some(reuse.seq),
            _ => None,
        };
        self.reused = bundle.events.iter().filter_map(reused).collect();
        let mut related = bundle.related.clone();
        related.sort_by_key(|event| event.seq());
        for event in related {
            self.apply_related_event(event, session)
                .map_err(|fault| fault.at(event))?;
        }
        for event in &bundle.events {
            self.apply_action_event(event)
                .map_err(|fault| fault.at(event))?;
        }
        let action = self.replayed.as_ref().and_then(ActionReplay::action);
        let action = action.ok_or("an event was left out: the action has no verdict")?;
        let report = Report {
            valid: true,
            state: Some(action.state()),
            replayed: self.is_replayed(),
            proved: self.proved(bundle, action, key),
            unchecked: self.unchecked(action),
            story: self.story.into_values().collect(),
            asserted: self
                .asserted
                .into_iter()
                .chain(self.reviewers.asserted())
                .collect(),
            ..Report::default()
        };
        Ok((report, action.clone()))
    }

    fn apply_related_event(
        &mut self,
        event: &VerifiedEvent,
        session: Option<Hash>,
    ) -> Result<(), Fault> {
        let record = Record::of(event.body())?;
        if !record.authors().admit(&event.body().actor) {
            return Err(Violation::WrongActor.into());
        }
        match &record {
            Record::Notice(Notice::PolicyActivated(id)) => return self.policies.add(*id, event),
            Record::Notice(Notice::ModelCompleted(completion))
                if Some(completion.session) == session => {}
            Record::Step(_, Step::HumanApproved(approval))
                if self.reused.contains(&event.seq()) =>
            {
                self.reviewers.check(event, approval)?;
                self.approvals.insert(event.seq(), approval.clone());
            }
            Record::Notice(Notice::PasskeyEnrolled(enrolment)) => {
                self.reviewers.enrol(event, enrolment)?
            }
            Record::Notice(_) | Record::Step(..) => return Err(Fault::Unrelated),
        }
        self.add_to_report(event, &record)
    }

    fn apply_action_event(&mut self, event: &VerifiedEvent) -> Result<(), Fault> {
        let record = Record::of(event.body())?;
        let Record::Step(link, step) = &record else {
            return Err(Fault::Unrelated);
        };
        if let Step::ApprovalReused(reuse) = step
            && (reuse.seq >= event.seq() || self.approvals.get(&reuse.seq) != Some(&reuse.approval))
        {
            return Err(Fault::UnknownApproval);
        }
        if let Step::HumanApproved(approval) = step {
            self.reviewers.check(event, approval)?;
        }
        match &mut self.replayed {
            Some(replayed) => {
                replayed.follow(event, *link, step, self.policies)?;
            }
            None => self.replayed = Some(ActionReplay::start(event, *link, step)?),
        }
        self.add_to_report(event, &record)
    }

    fn add_to_report(&mut self, event: &VerifiedEvent, record: &Record) -> Result<(), Fault> {
        self.story.insert(event.seq(), story::line(event, record)?);
        let actor = &event.body().actor;
        let assertion = match record {
            Record::Step(_, Step::HumanApproved(Approval { signed: Some(_), .. })) => return Ok(()),
            Record::Step(_, Step::HumanApproved(_) | Step::HumanRejected { .. }) => match actor.vouched_by {
                Voucher::Host => format!("The host that holds a reviewer key asserts that the reviewer was {}.", actor.id),
                Voucher::Server => format!("The server asserts that the review came with {}'s key.", actor.id),
            },
            Record::Step(_, Step::EndUserAnswered(answer)) => {
                format!("That the end user answered is the word of {} that holds {}'s key.", story::asker(answer.asked_by), actor.id)
            }
            Record::Step(_, Step::DecisionCreated(_)) => {
                "The server asserts the times, and whose keys were presented. The agent's host asserts the call's context, \
                 and any authority that the policy does not set."
                    .to_owned()
            }
            Record::Step(_, Step::ToolResult { .. } | Step::ToolExecuted {} | Step::DispatchLost {})
                if actor.kind == ActorKind::System =>
            {
                "The server asserts that it ran the tool, and what came of that.".to_owned()
            }
            Record::Step(_, Step::ToolResult { .. }) => "The agent's host asserts the tool's result.".to_owned(),
            Record::Step(_, Step::ToolExecuted {} | Step::OutcomeObserved { .. } | Step::ActionReconciled { .. }) => {
                format!("{} asserts what happened outside Wardkey.", actor.id)
            }
            Record::Notice(Notice::ModelCompleted(completion)) if completion.ending.is_some() => {
                "The server asserts what the model answered.".to_owned()
            }
            Record::Notice(Notice::ModelCompleted(_)) => "The agent's host asserts what the model answered.".to_owned(),
            Record::Step(..) | Record::Notice(_) => return Ok(()),
        };
        if !self.asserted.contains(&assertion) {
            self.asserted.push(assertion);
        }
        Ok(())
    }

    fn is_replayed(&self) -> bool {
        self.replayed
            .as_ref()
            .is_some_and(|replayed| replayed.unreplayed == 0)
    }

    fn proved(&self, bundle: &ActionEvidence<'_>, action: &Action, key: &PublicKey) -> Vec<String> {
        let mut proved = vec![
            format!(
                "Every file and event is unchanged and signed by the key {}.",
                key.id()
            ),
            format!(
                "The action's {} events follow each other with none left out, in the log {} at size {}.",
                bundle.events.len(),
                bundle.checkpoint.origin,
                bundle.checkpoint.size
            ),
        ];
        if self.is_replayed() {
            proved.push(
                "The recorded policy, evaluated again on the disclosed call, gives each recorded verdict."
                    .to_owned(),
            );
        }
        let is_reviewed = action.evidence_kinds().0.contains(&EvidenceKind::Review);
        let verdict = &action.judgement().verdict;
        let claim = match action.claim() {
            None => "The call was not claimed.",
            Some(_) if !verdict.enforced => {
                "The call was claimed once, in observe mode: its verdict was recorded but not enforced."
            }
            Some(_) if is_reviewed => {
                "The call was claimed once, after an approval of exactly that call and before it lapsed."
            }
            Some(_) => "The call was claimed once, after a verdict that allowed exactly that call.",
        };
        proved.push(claim.to_owned());
        proved.extend(self.reviewers.proved());
        proved
    }

    fn unchecked(&self, action: &Action) -> Vec<String> {
        let mut unchecked = Vec::new();
        if !self.is_replayed() {
            let why = if action.is_erased() {
                "the call was erased"
            } else {
                "this bundle does not disclose the call and the policy"
            };
            unchecked.push(format!("The verdict was not replayed, because {why}."));
        }
        if action.is_disputed() {
            unchecked.push(
                "The reports conflict: the call was said to have had no effect, and also to have succeeded."
                    .to_owned(),
            );
        }
        if !self.reused.is_empty() {
            unchecked.push(
                "The approval was given to an identical call, under that call's verdict. No passkey signs when it lapses, \
                 and only an audit counts its uses."
                    .to_owned(),
            );
        }
        let missing = Vec::from_iter(action.evidence_kinds().1.iter().map(|kind| kind.as_str()));
        if !missing.is_empty() {
            unchecked.push(format!(
                "The action still lacks this evidence: {}.",
                missing.join(", ")
            ));
        }
        unchecked.push(
            "What spans actions needs an audit of the whole ledger: once keys, halts, keys' roles, which policy was active, \
             and that the server named the action's true last event."
                .to_owned(),
        );
        unchecked
    }
}
