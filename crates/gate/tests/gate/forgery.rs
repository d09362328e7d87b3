//! Evidence that is validly signed, and still invalid.

use std::io::Cursor;

use wardkey_evidence::bundle::{Archive, Bundle};
use wardkey_evidence::event::{Actor, Payload, Voucher};
use wardkey_evidence::{Hash, SigningKey};
use wardkey_gate::ActionId;
use wardkey_policy::provenance::{Basis, Origin};
use wardkey_policy::record::{Record, Status, Step};
use wardkey_policy::{Cause, Decision, Facts, Source};

use crate::audit::audit;
use crate::forger::{Forger, assert_invalid};
use crate::labels;
use crate::shop::{POLICY, Shop, call, in_session};

async fn approved_refund() -> (Shop, ActionId) {
    let shop = Shop::open().await;
    shop.approved(call("refund", 50)).await;
    let id = shop.run(call("refund", 50), Status::Returned).await;
    (shop, id)
}

fn allow(forger: &mut Forger) {
    let verdict = &mut forger.last("policy_evaluated").judgement().verdict;
    (verdict.decision, verdict.cause, verdict.rules) =
        (Decision::Allow, Cause::Rule, vec!["small".to_owned()]);
}

fn rewrite_payload(forger: &mut Forger, event_type: &str, from: &str, to: &str) {
    let payload = forger.last(event_type).payload.as_mut().unwrap();
    assert!(payload.as_str().contains(from));
    *payload = Payload::from_canonical(payload.as_str().replace(from, to));
}

#[tokio::test]
async fn the_forger_reproduces_an_honest_ledger() {
    let (shop, id) = approved_refund().await;
    let forger = Forger::of(&shop).await;
    let forged = forger.sign();
    assert!(forged.verify(&id).replayed && forged.audit(Some(&shop.checkpoint().await)).replayed);
}

#[tokio::test]
async fn a_signed_story_that_breaks_a_rule_is_invalid() {
    type Forgery = fn(&mut Forger);
    let forgeries: [(Forgery, &str); 13] = [
        (
            |forger| drop(forger.remove("human_approved")),
            "(tool_requested): it may not follow the events before it: the action is pending",
        ),
        (
            |forger| drop(forger.remove("policy_evaluated")),
            "not proposed and judged",
        ),
        (
            |forger| drop(forger.remove("policy_activated")),
            "whose activation is missing",
        ),
        (
            |forger| forger.move_before("tool_requested", "human_approved"),
            "the action is pending",
        ),
        (
            |forger| {
                forger
                    .events
                    .push(forger.events[forger.position("tool_requested")].clone())
            },
            "the action is returned",
        ),
        (
            |forger| {
                forger.last("human_approved").body.actor =
                    forger.last("tool_requested").body.actor.clone()
            },
            "may not take that step",
        ),
        (
            |forger| forger.last("human_approved").body.actor = Actor::server(),
            "may not take that step",
        ),
        (
            |forger| {
                let actor = &mut forger.last("human_approved").body.actor;
                (actor.id, actor.vouched_by) = ("support".to_owned(), Voucher::Host);
            },
            "the reviewer is the proposer",
        ),
        (
            |forger| rewrite_payload(forger, "decision_created", "\"amount\":50", "\"amount\":51"),
            "not the one that its digest binds",
        ),
        (
            |forger| rewrite_payload(forger, "policy_activated", "<= 20", "<= 99"),
            "not the one that it names",
        ),
        (
            |forger| {
                forger.remove("human_approved");
                allow(forger);
            },
            "records the verdict `allow`, but the recorded policy gives `review`",
        ),
        (
            |forger| {
                forger.remove("human_approved");
                forger.last("policy_evaluated").judgement().verdict.enforced = false;
            },
            "not those that the recorded policy gives",
        ),
        (
            |forger| {
                forger.remove("tool_result");
                let claim = &mut forger.last("tool_requested").body;
                claim.occurred_at = claim.occurred_at.plus_seconds(50);
            },
            "ignores the action's deadline",
        ),
    ];
    let (shop, id) = approved_refund().await;
    for (forge, words) in forgeries {
        let mut forger = Forger::of(&shop).await;
        forge(&mut forger);
        assert_invalid(&forger.sign().verify(&id), words);
        assert_invalid(&forger.sign().audit(None), words);
    }
}

#[tokio::test]
async fn an_approval_of_another_call_does_not_count() {
    let (shop, id) = approved_refund().await;
    let other = shop.propose(call("pay", 51)).await.action.subject().digest;
    let mut forger = Forger::of(&shop).await;
    let Step::HumanApproved(approval) = forger.last("human_approved").step() else {
        panic!()
    };
    approval.digest = other;
    assert_invalid(&forger.sign().verify(&id), "another call");
}

#[tokio::test]
async fn a_bundle_with_an_event_left_out_is_invalid() {
    let (shop, id) = approved_refund().await;
    let forger = Forger::of(&shop).await;
    let forged = forger.sign();
    for left_out in 0..5 {
        let mut bundle = forged.bundle(&id);
        bundle.events.remove(left_out);
        assert_invalid(&forged.check(&bundle), "left out");
    }
    let mut bundle = forged.bundle(&id);
    bundle.events.swap(2, 3);
    assert_invalid(&forged.check(&bundle), "left out");
}

#[tokio::test]
async fn a_bundle_must_be_in_its_checkpoint_and_under_the_auditors_key() {
    let (shop, id) = approved_refund().await;
    let forger = Forger::of(&shop).await;
    let forged = forger.sign();
    let mut bundle = forged.bundle(&id);
    bundle.inclusion.last_entry().unwrap().get_mut()[0] = Hash::ZERO;
    assert_invalid(&forged.check(&bundle), "not in the signed checkpoint");

    let mut bundle = forged.bundle(&id);
    bundle.events[4].payload = bundle.events[2].payload.clone();
    assert_invalid(&forged.check(&bundle), "not the one that was signed");

    let (own_key, honest) = (SigningKey::from_seed(&[7; 32]), forged.bundle(&id));
    let resigned = Cursor::new(honest.to_zip("", &own_key).unwrap());
    assert_invalid(
        &wardkey_verify::check_zip(resigned, &shop.gate.public_key(), None),
        "not signed by the key",
    );
}

#[tokio::test]
async fn no_damage_to_a_bundle_panics_or_changes_what_it_says() {
    let (shop, id) = approved_refund().await;
    let (zip, key) = (shop.zip(&id, true).await, &shop.gate.public_key());
    let read = |zip: &[u8]| {
        Some(format!(
            "{:?}",
            Bundle::from_archive(Archive::open(Cursor::new(zip)).ok()?, key).ok()?
        ))
    };
    let honest = read(&zip).unwrap();
    for at in (0..zip.len()).step_by(23) {
        let mut damaged = zip.clone();
        damaged[at] ^= 0x55;
        assert!(
            read(&damaged).is_none_or(|bundle| bundle == honest),
            "byte {at}"
        );
        assert!(read(&zip[..at]).is_none());
    }
}

#[tokio::test]
async fn an_audit_shows_a_cut_tail_and_a_rewritten_past() {
    let (shop, _) = approved_refund().await;
    let kept = shop.checkpoint().await;
    shop.run(call("pay", 5), Status::Returned).await;
    let mut forger = Forger::of(&shop).await;
    assert!(forger.sign().audit(Some(&kept)).valid);

    rewrite_payload(&mut forger, "human_approved", "checked", "never saw it");
    assert_invalid(&forger.sign().audit(Some(&kept)), "the past was rewritten");
    forger.events.truncate(forger.position("human_approved"));
    assert_invalid(&forger.sign().audit(Some(&kept)), "its tail was cut");

    let export = shop.export().await;
    for left_out in 0..export.lines().count() {
        let rest = export
            .lines()
            .enumerate()
            .filter(|(number, _)| *number != left_out)
            .map(|(_, line)| line);
        assert!(
            !audit(&Vec::from_iter(rest).join("\n"), &kept).valid,
            "line {left_out}"
        );
    }
    assert_invalid(
        &audit(&export, &Shop::open().await.checkpoint().await),
        "belongs to another ledger",
    );
}

#[tokio::test]
async fn an_audit_shows_a_once_key_spent_twice() {
    let shop = Shop::open().await;
    let first = shop.run(call("refund", 5), Status::Failed).await;
    shop.reconcile(&first, false).await.unwrap();
    let second = shop
        .run(in_session("another", call("refund", 5)), Status::Returned)
        .await;
    let mut forger = Forger::of(&shop).await;
    forger.remove("action_reconciled");
    for name in [None, Some(Hash::ZERO)] {
        let once = &mut forger.last("policy_evaluated").judgement().once;
        *once = name.or(*once);
        assert!(forger.sign().verify(&second).valid);
        assert_invalid(&forger.sign().audit(None), "that the ledger contradicts");
    }
}

#[tokio::test]
async fn an_audit_shows_a_claim_past_a_halt_a_new_policy_or_a_revocation() {
    let (shop, _) = approved_refund().await;
    shop.gate
        .for_people()
        .halt(&shop.admin, None, String::new())
        .await
        .unwrap();
    shop.activate(&POLICY.replace("> 100", "> 40")).await;
    shop.gate
        .for_admins()
        .revoke_key(&shop.admin, shop.agent.key().id.clone())
        .await
        .unwrap();
    for (moved, words) in [
        ("halt_started", "contradicts"),
        ("policy_activated", "not the active one"),
        ("key_revoked", "key was not valid"),
    ] {
        let mut forger = Forger::of(&shop).await;
        forger.move_before(moved, "tool_requested");
        assert_invalid(&forger.sign().audit(None), words);
    }
}

#[tokio::test]
async fn an_approval_cannot_be_stretched_to_more_uses() {
    let shop = Shop::open().await;
    shop.approved(call("ping", 50)).await;
    shop.run(call("ping", 50), Status::Returned).await;
    shop.run(call("ping", 50), Status::Returned).await;
    let id = shop.run(call("ping", 50), Status::Returned).await;
    let mut forger = Forger::of(&shop).await;
    let mut forge = |number, uses| {
        let Record::Step(_, Step::ApprovalReused(reuse)) =
            &mut forger.last("approval_reused").record
        else {
            panic!()
        };
        (reuse.number, reuse.approval.uses) = (number, uses);
        (forger.sign().verify(&id), forger.sign().audit(None))
    };
    assert_invalid(&forge(4, 3).0, "more uses");
    assert_invalid(&forge(4, 4).0, "missing, differs or is used up");
    assert_invalid(&forge(2, 3).1, "missing, differs or is used up");

    let held = shop.propose(call("ping", 50)).await;
    shop.gate
        .cancel(&shop.reviewer, held.id, String::new())
        .await
        .unwrap();
    let mut forger = Forger::of(&shop).await;
    let withdrawal = forger.events.split_off(forger.position("decision_created"));
    let before_last_use = forger.position("decision_created");
    forger
        .events
        .splice(before_last_use..before_last_use, withdrawal);
    assert_invalid(&forger.sign().audit(None), "missing, differs or is used up");
}

#[tokio::test]
async fn a_write_cannot_be_passed_off_as_vouched_for_or_unlabelled() {
    let shop = Shop::open().await;
    shop.activate(labels::POLICY).await;
    let read = shop.run(labels::call("read", "{}"), Status::Returned).await;
    let held = shop.refused(labels::send("eve")).await.id;
    let mut forger = Forger::of(&shop).await;
    let verdict = &mut forger.last("policy_evaluated").judgement().verdict;
    (verdict.decision, verdict.cause, verdict.rules) =
        (Decision::Allow, Cause::Rule, vec!["all".to_owned()]);
    assert_invalid(&forger.sign().verify(&held), "review");

    let source = Some(Source::Action {
        id: read.to_string(),
        tool: "find".to_owned(),
    });
    let vouched = Origin {
        target: true,
        basis: Basis::Result,
        clearance: None,
        source,
    };
    let facts = forger.last("policy_evaluated").judgement().facts.clone();
    for facts in [
        Facts {
            origins: vec![vouched],
            ..facts
        },
        Facts::default(),
    ] {
        forger.last("policy_evaluated").judgement().facts = facts;
        assert!(forger.sign().verify(&held).valid);
        assert_invalid(&forger.sign().audit(None), "that the ledger contradicts");
    }
}

#[tokio::test]
async fn an_audit_names_the_one_event_of_a_batch_whose_signature_is_anothers() {
    let (shop, _) = approved_refund().await;
    let (export, kept) = (shop.export().await, shop.checkpoint().await);
    let signatures = Vec::from_iter(
        export
            .split("\"signature\":\"")
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap()),
    );
    for (seq, [own, next]) in (1..).zip(signatures.array_windows()) {
        assert_invalid(
            &audit(&export.replace(own, next), &kept),
            &format!("event {seq}: it is not signed"),
        );
    }
    assert!(signatures.len() > 5);
}
