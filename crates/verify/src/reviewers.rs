//! Checks the approvals that passkeys signed, and that they are the passkeys that the auditor
//! knows.

use std::collections::{BTreeSet, HashMap};
use std::str::FromStr;

use wardkey_evidence::Hash;
use wardkey_evidence::event::{Actor, VerifiedEvent};
use wardkey_evidence::passkey::Passkey;
use wardkey_policy::record::{Approval, Consent, Enrolment};

use crate::fault::Fault;

/// The passkeys that an auditor trusts: the fingerprint of each, and its holder's name.
#[derive(Clone, Debug)]
pub struct Pins(BTreeSet<(Hash, String)>);

/// Reads one pin from each line, as `FINGERPRINT NAME`. A line that starts with `#` is a comment.
impl FromStr for Pins {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let pin = |(number, line): (usize, &str)| {
            let (fingerprint, name) = line.split_once(char::is_whitespace).unwrap_or_default();
            let fault = |_| {
                format!(
                    "line {number} is not a passkey's fingerprint, of 64 hex digits, and then its holder's name"
                )
            };
            Ok((
                fingerprint.to_ascii_lowercase().parse().map_err(fault)?,
                name.trim().to_owned(),
            ))
        };
        lines
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(pin)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[derive(Default)]
pub(crate) struct Reviewers<'a> {
    pins: Option<&'a Pins>,
    /// Each enrolled passkey and its holder, by the `seq` of the enrolment.
    enrolled: HashMap<u64, (Actor, Passkey)>,
    approvals: u64,
    signed: u64,
}

impl<'a> Reviewers<'a> {
    pub(crate) fn new(pins: Option<&'a Pins>) -> Self {
        Self {
            pins,
            ..Self::default()
        }
    }

    pub(crate) fn enrol(
        &mut self,
        event: &VerifiedEvent,
        Enrolment { passkey, ceremony }: &Enrolment,
    ) -> Result<(), Fault> {
        let actor = &event.body().actor;
        passkey.check_creation(
            ceremony,
            &Enrolment::challenge(actor.key.as_deref().unwrap_or_default()),
        )?;
        self.enrolled
            .insert(event.seq(), (actor.clone(), passkey.clone()));
        Ok(())
    }

    /// Checks the passkey's signature on an approval. With pins, an approval that no pinned passkey
    /// signed fails, because the operator could have made it.
    pub(crate) fn check(
        &mut self,
        event: &VerifiedEvent,
        approval: &Approval,
    ) -> Result<(), Fault> {
        let body = event.body();
        let &Approval {
            digest,
            session,
            uses,
            remember,
            ..
        } = approval;
        self.approvals += 1;
        let Some(signed) = &approval.signed else {
            if self.pins.is_some() {
                return Err(Fault::Unsigned);
            }
            return Ok(());
        };
        let enrolled = self
            .enrolled
            .get(&signed.enrolment)
            .filter(|(holder, _)| *holder == body.actor && signed.enrolment < event.seq());
        let (holder, passkey) = enrolled.ok_or(Fault::UnknownPasskey)?;
        passkey.check(
            &signed.assertion,
            &Consent {
                action: &body.subject,
                digest,
                session,
                verdict: signed.verdict,
                uses,
                remember,
            }
            .challenge(),
        )?;
        let pin = (passkey.fingerprint(), holder.id.clone());
        if self.pins.is_some_and(|pins| !pins.0.contains(&pin)) {
            return Err(Fault::Unpinned {
                fingerprint: pin.0,
                name: pin.1,
            });
        }
        self.signed += 1;
        Ok(())
    }

    pub(crate) fn proved(&self) -> Option<String> {
        let whose = if self.pins.is_some() {
            "that you pinned for its reviewer"
        } else {
            "of its reviewer's account"
        };
        let which = match (self.signed, self.approvals) {
            (0, 0) if self.pins.is_some() => {
                return Some("No reviewer approved anything here.".to_owned());
            }
            (0, _) => return None,
            (1, 1) => "The approval is".to_owned(),
            (signed, all) => {
                format!(
                    "Of the {all} approvals, {signed} {}",
                    if signed == 1 { "is" } else { "are each" }
                )
            }
        };
        Some(format!(
            "{which} signed, for exactly its call and verdict, by the passkey {whose}."
        ))
    }

    pub(crate) fn asserted(&self) -> Option<String> {
        (self.signed > 0 && self.pins.is_none()).then(|| {
            "The server asserts whose each passkey is. Pin them with --reviewers to check that."
                .to_owned()
        })
    }
}
