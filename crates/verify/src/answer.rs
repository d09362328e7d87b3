//! Judges the bundle that answers a question: each of its actions, that they match, and what shows
//! that none is left out.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wardkey_evidence::bundle::{
    BundleError, Findings, FoundAction, QuestionBundle, VerifiedAnswer,
};
use wardkey_evidence::event::{VerifiedEvent, Voucher};
use wardkey_evidence::{PublicKey, Timestamp};
use wardkey_policy::action::Action;
use wardkey_policy::record::{Exchange, Notice, Occasion, Proposal, Record, Step};

use crate::bundle::ActionEvidence;
use crate::fault::Fault;
use crate::policies::Policies;
use crate::story::{disclosed_payload, signed_in_as};
use crate::{Completeness, Pins, Question, Report};

type Failure = Box<dyn std::error::Error>;

/// A line of the summary quotes this much of a call's arguments.
const MAX_QUOTED_CHARS: usize = 200;

/// Judges an answer against a key that the auditor trusts, and perhaps the reviewers' passkeys.
pub fn check_answer(bundle: &QuestionBundle, key: &PublicKey, pins: Option<&Pins>) -> Report {
    let check = || {
        let checker = AnswerChecker {
            question: bundle.question.decode()?,
            answer: &bundle.verify(key)?,
            policies: Policies::default(),
            story: BTreeMap::new(),
            unconfirmed: 0,
        };
        checker.judge(&bundle.findings, key, pins)
    };
    match check() {
        Ok(report) => Report {
            checkpoint: Some(bundle.checkpoint.clone()),
            ..report
        },
        Err(failure) => Report::invalid(failure),
    }
}

struct AnswerChecker<'a> {
    question: Question,
    answer: &'a VerifiedAnswer,
    policies: Policies,
    /// A line for each action and model call, by the `seq` of its first event.
    story: BTreeMap<u64, String>,
    /// How many of those do not show that they are of the end user or the session that is asked for.
    unconfirmed: usize,
}

impl<'a> AnswerChecker<'a> {
    fn judge(
        mut self,
        findings: &Findings,
        key: &PublicKey,
        pins: Option<&Pins>,
    ) -> Result<Report, Failure> {
        let mut actions = Vec::new();
        for found in &findings.actions {
            let report = self.judge_action(found, key, pins);
            actions.push(report.map_err(|failure| format!("{}: {failure}", found.id))?);
        }
        for seq in &findings.model_calls {
            self.add_model_call(self.event(seq)?)?;
        }
        let replayed = actions.iter().filter(|action| action.replayed).count();
        let checkpoint = &self.answer.checkpoint;
        let mut report = Report {
            valid: true,
            question: Some(format!("{}{}", counted(actions.len(), "action"), self.question)),
            replayed: replayed == actions.len(),
            proved: vec![
                format!(
                    "Every file and event is unchanged, signed by the key {}, and in the log {} at size {}.",
                    key.id(),
                    checkpoint.origin,
                    checkpoint.size
                ),
                "Each action's events follow each other with none left out, and no call was claimed twice.".to_owned(),
                format!(
                    "The recorded policy, evaluated again, gives the verdicts of {replayed} of {}.",
                    counted(actions.len(), "action")
                ),
            ],
            asserted: vec![
                "The server asserts the times, and whose keys were presented. An agent's host asserts who its end user is. \
                 Each action's own report, which --json prints, says what else rests on somebody's word."
                    .to_owned(),
            ],
            ..Report::default()
        };
        if replayed < actions.len() {
            report.unchecked.push(
                "The other verdicts were not replayed, because their calls are erased or not disclosed.".to_owned(),
            );
        }
        self.note_assertions(findings, &mut report);
        self.judge_completeness(findings, &mut report)?;
        report.unchecked.push(
            "What spans actions needs an audit of the whole ledger: once keys, halts, keys' roles, the order of the \
             times, and that the server named each action's true last event."
                .to_owned(),
        );
        Ok(Report {
            story: self.story.into_values().collect(),
            actions,
            ..report
        })
    }

    fn event(&self, seq: &u64) -> Result<&'a VerifiedEvent, BundleError> {
        self.answer.events.get(seq).ok_or(BundleError::CutShort)
    }

    fn judge_action(
        &mut self,
        found: &FoundAction,
        key: &PublicKey,
        pins: Option<&Pins>,
    ) -> Result<Report, Failure> {
        let events = |seqs: &[u64]| Result::from_iter(seqs.iter().map(|seq| self.event(seq)));
        let evidence = ActionEvidence {
            checkpoint: &self.answer.checkpoint,
            events: events(&found.events)?,
            related: events(&found.related)?,
        };
        let is_foreign = |event: &&&VerifiedEvent| event.body().subject != found.id;
        if let Some(foreign) = evidence.events.iter().find(is_foreign) {
            return Err(BundleError::Foreign(foreign.seq()).into());
        }
        let (report, action) = evidence.judge(key, pins, &mut self.policies)?;
        self.add_action(&found.id, &evidence, &action)?;
        Ok(Report {
            action: Some(found.id.clone()),
            ..report
        })
    }

    /// Checks that an action matches the question, and gives it a line.
    fn add_action(
        &mut self,
        id: &str,
        evidence: &ActionEvidence<'_>,
        action: &Action,
    ) -> Result<(), Failure> {
        let first = evidence.events.first().ok_or(Fault::Unjudged)?;
        let call = disclosed_payload::<Proposal>(first)?.map(|proposal| proposal.call);
        let reviews = Vec::from_iter(
            evidence
                .related
                .iter()
                .chain(&evidence.events)
                .filter_map(review),
        );
        let question = &self.question;
        let tool = &action.subject().tool;
        let is_reviewer =
            |name: &String| reviews.iter().any(|(reviewer, _)| *reviewer == Some(name));
        let matches = question.admits(action.agent(), tool, action.created_at())
            && question.state.is_none_or(|state| state == action.state())
            && question.reviewer.as_ref().is_none_or(is_reviewer);
        let names = call
            .as_ref()
            .map(|call| (&call.session, call.end_user.as_ref()));
        if !(matches && self.has_names(names)) {
            return Err("it does not match the question".into());
        }
        let arguments = call.as_ref().map(|call| match call.arguments.exact() {
            long if long.chars().count() > MAX_QUOTED_CHARS => {
                format!(" {long:.MAX_QUOTED_CHARS$}…")
            }
            short => format!(" {short}"),
        });
        let verdict = &action.judgement().verdict;
        let mut grounds = vec![match verdict.enforced {
            true => verdict.summary(),
            false => format!("{}, which was not enforced", verdict.summary()),
        }];
        grounds.extend(reviews.into_iter().map(|(_, words)| words));
        let line = format!(
            "{id}: {} proposed {tool}{}{}; {}; now {}.",
            action.agent(),
            arguments.unwrap_or_default(),
            for_whom(names),
            grounds.join("; "),
            action.state()
        );
        self.add_line(first, &line)
    }

    fn add_model_call(&mut self, event: &VerifiedEvent) -> Result<(), Failure> {
        let body = event.body();
        let record = Record::of(body)?;
        let is_agents = record.authors().admit(&body.actor)
            && self
                .question
                .agent
                .as_ref()
                .is_none_or(|agent| *agent == body.actor.id);
        let Record::Notice(Notice::ModelCompleted(call)) = record else {
            return Err(Fault::Unrelated.at(event).into());
        };
        let occasion = disclosed_payload::<Exchange>(event)?.and_then(|exchange| exchange.occasion);
        let names = occasion.as_ref().map(
            |Occasion {
                 session, end_user, ..
             }| (session, end_user.as_ref()),
        );
        if !(is_agents && self.question.covers(body.occurred_at) && self.has_names(names)) {
            return Err(format!("event {} does not match the question", event.seq()).into());
        }
        let ending = call
            .ending
            .map_or("reported by its host", |ending| ending.as_str());
        let config = call
            .config
            .map(|version| format!(", under config version {version}"));
        let line = format!(
            "{} asked the model \"{}\"{}; {ending}{}.",
            body.actor.id,
            call.model,
            for_whom(names),
            config.unwrap_or_default()
        );
        self.add_line(event, &line)
    }

    fn add_line(&mut self, event: &VerifiedEvent, line: &str) -> Result<(), Failure> {
        let line = format!("{}  {line}", event.body().occurred_at.readable());
        match self.story.insert(event.seq(), line) {
            Some(_) => Err(format!("event {} is listed twice", event.seq()).into()),
            None => Ok(()),
        }
    }

    /// Whether a disclosed session and end user agree with the question. Counts what they leave open.
    fn has_names(&mut self, names: Option<(&String, Option<&String>)>) -> bool {
        let (session, end_user) = names.unzip();
        let pairs = [
            (self.question.session.as_ref(), session),
            (self.question.end_user.as_ref(), end_user.flatten()),
        ];
        self.unconfirmed += usize::from(
            pairs
                .iter()
                .any(|(wanted, shown)| wanted.is_some() && shown.is_none()),
        );
        pairs.iter().all(|(wanted, shown)| {
            wanted
                .zip(*shown)
                .is_none_or(|(wanted, shown)| wanted == shown)
        })
    }

    fn note_assertions(&self, findings: &Findings, report: &mut Report) {
        if self.unconfirmed > 0 {
            report.asserted.push(format!(
                "The server asserts that {} of these are of that end user or session: the name is not disclosed, or only \
                 another request of the session gave it.",
                self.unconfirmed
            ));
        }
        let Question {
            end_user,
            session,
            word,
            ..
        } = &self.question;
        if end_user.is_some() || session.is_some() || word.is_some() {
            report.unchecked.push(
                "An action that has been erased is not found by its end user, session or values, and so is not here.".to_owned(),
            );
        }
        if word.is_some() {
            report
                .asserted
                .push("The server asserts which actions have that value.".to_owned());
        }
        if !findings.model_calls.is_empty() {
            report
                .asserted
                .push("The server asserts that no model call is left out.".to_owned());
        }
    }

    fn judge_completeness(&self, findings: &Findings, report: &mut Report) -> Result<(), Failure> {
        let stretch = &self.answer.stretch;
        report.completeness = Some(Completeness::Asserted);
        let Some((first, last)) = stretch.first().zip(stretch.last()) else {
            report.asserted.push(format!(
                "The server asserts that no other action up to event {} matches. A bundle made with --complete narrows \
                 that down, or proves it.",
                findings.searched_through
            ));
            return Ok(());
        };
        let time = |event: &VerifiedEvent| -> Timestamp { event.body().occurred_at };
        let Question { since, until, .. } = self.question;
        let begins_early = first.seq() == 1 || since.is_some_and(|since| time(first) < since);
        let is_over = until.is_some_and(|until| until <= time(last));
        if !(begins_early && (is_over || last.seq() == findings.searched_through)) {
            return Err(
                "the events that should show the answer complete do not cover its time".into(),
            );
        }
        report.as_of = (!is_over).then(|| time(last));
        let others = self.others_in_stretch(findings)?;
        let whole = format!(
            "The bundle has every event from {} to {}, which is dated {}.",
            first.seq(),
            last.seq(),
            time(last).readable()
        );
        match others.first() {
            None => {
                report.completeness = Some(Completeness::Proved);
                report
                    .proved
                    .push(format!("{whole} No other action among them could match."));
            }
            Some(_) if self.question.asks_for_more() => {
                report.proved.push(format!(
                    "{whole} By agent, tool and time, only {} among them could match.",
                    counted(others.len(), "other action")
                ));
                report.asserted.push(format!(
                    "The server asserts that {} of that agent, tool and time do not match the rest of the question, or are erased.",
                    counted(others.len(), "other action")
                ));
            }
            Some(id) => return Err(left_out(id)),
        }
        Ok(())
    }

    /// The actions in the stretch that match by agent, tool and time, and are not in the answer. Fails
    /// if the stretch shows that one of them matches in full, or that a listed action lacks an event.
    fn others_in_stretch(&self, findings: &Findings) -> Result<BTreeSet<&'a String>, Failure> {
        let listed = HashMap::<_, _>::from_iter(
            findings
                .actions
                .iter()
                .map(|found| (&found.id, &found.events)),
        );
        let but_reviewer = Question {
            reviewer: None,
            ..self.question.clone()
        };
        let mut others = BTreeSet::new();
        for event in &self.answer.stretch {
            let body = event.body();
            if body.is_loopgrid() {
                continue;
            }
            let Record::Step(_, step) = Record::of(body)? else {
                continue;
            };
            let id = &body.subject;
            match (listed.get(id), step) {
                (Some(events), _) if !events.contains(&event.seq()) => {
                    return Err(
                        format!("event {} of the action {id} is left out", event.seq()).into(),
                    );
                }
                (None, Step::DecisionCreated(subject))
                    if self
                        .question
                        .admits(&body.actor.id, &subject.tool, body.occurred_at) =>
                {
                    others.insert(id);
                }
                (None, Step::HumanApproved(_) | Step::HumanRejected { .. })
                    if others.contains(id)
                        && self.question.reviewer.as_ref() == Some(&body.actor.id)
                        && !but_reviewer.asks_for_more() =>
                {
                    return Err(left_out(id));
                }
                _ => {}
            }
        }
        Ok(others)
    }
}

fn left_out(id: &str) -> Failure {
    format!("the action {id} matches the question, and is left out").into()
}

/// If `event` is an answer to a held call: the reviewer's name, and the answer in words.
fn review<'a>(event: &&'a VerifiedEvent) -> Option<(Option<&'a String>, String)> {
    let actor = &event.body().actor;
    let (did, is_signed, identity) = match Record::of(event.body()).ok()? {
        Record::Step(_, Step::HumanApproved(approval)) => (
            "approved",
            approval.signed.is_some(),
            signed_in_as(&approval),
        ),
        Record::Step(_, Step::HumanRejected { .. }) => ("rejected", false, String::new()),
        Record::Step(_, Step::EndUserAnswered(answer)) => {
            let did = if answer.approved {
                "approved"
            } else {
                "declined"
            };
            return Some((None, format!("{did} by the end user, on the agent's word")));
        }
        _ => return None,
    };
    let how = match actor.vouched_by {
        _ if is_signed => " with their passkey",
        Voucher::Host => ", as named by the host",
        Voucher::Server => "",
    };
    Some((
        Some(&actor.id),
        format!("{did} by {}{identity}{how}", actor.id),
    ))
}

fn for_whom(names: Option<(&String, Option<&String>)>) -> String {
    match names {
        Some((_, Some(end_user))) => format!(" for \"{end_user}\""),
        _ => String::new(),
    }
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
