//! Accounts, signed approvals and quorums.

use std::io::Cursor;

use wardkey_evidence::Hash;
use wardkey_evidence::passkey::Assertion;
use wardkey_gate::{Caller, GateError, Review, ReviewDecision, Summary};
use wardkey_policy::Role;
use wardkey_policy::action::State;
use wardkey_policy::record::{Approval, Notice, Record, Status, Step};
use wardkey_query::GateQueries;
use wardkey_verify::{Pins, Report};

use crate::device::Device;
use crate::forger::{Forger, assert_invalid};
use crate::remembered::mail;
use crate::shop::{Shop, answer, call, in_session};

const ORIGIN: &str = "http://localhost:8080";

struct Person {
    caller: Caller,
    device: Device,
    handle: String,
    token: String,
}

impl Person {
    async fn join(shop: &Shop, name: &str) -> Self {
        let link = shop
            .gate
            .for_people()
            .invite(&shop.admin, name.to_owned(), Role::Reviewer)
            .await
            .unwrap();
        let (invitation, device) = (
            shop.gate
                .for_people()
                .invitation(link.expose())
                .await
                .unwrap(),
            Device::new(ORIGIN),
        );
        let enrolment = device.create(&invitation.challenge());
        let token = shop
            .gate
            .for_people()
            .accept_invitation(link.expose(), "another".to_owned(), enrolment)
            .await
            .unwrap();
        let caller = shop
            .gate
            .for_people()
            .signed_in(token.expose())
            .await
            .unwrap();
        assert_eq!(caller.key().name, name);
        Self {
            caller,
            device,
            handle: invitation.handle,
            token: token.expose().to_owned(),
        }
    }

    async fn approve(&self, shop: &Shop, action: &Summary) -> Result<Summary, GateError> {
        self.submit(
            shop,
            action,
            self.device.sign(&challenge(shop, action, 1).await),
        )
        .await
    }

    async fn submit(
        &self,
        shop: &Shop,
        action: &Summary,
        assertion: Assertion,
    ) -> Result<Summary, GateError> {
        let review = Review {
            assertion: Some(assertion),
            ..answer(action, ReviewDecision::Approve)
        };
        shop.gate
            .for_people()
            .review(&self.caller, action.id.clone(), review)
            .await
    }

    fn pins(&self) -> Pins {
        format!(
            "{} {}",
            self.device.passkey().fingerprint(),
            self.caller.key().name
        )
        .parse()
        .unwrap()
    }
}

async fn challenge(shop: &Shop, action: &Summary, uses: u32) -> Hash {
    shop.gate
        .queries()
        .case(&shop.admin, action.id.clone())
        .await
        .unwrap()
        .challenge(uses, None)
        .unwrap()
}

async fn pinned(shop: &Shop, action: &Summary, pins: &Pins) -> Report {
    let zip = Cursor::new(shop.zip(&action.id, false).await);
    wardkey_verify::check_zip(zip, &shop.gate.public_key(), Some(pins))
}

fn approval(forger: &mut Forger) -> &mut Approval {
    let Step::HumanApproved(approval) = forger.last("human_approved").step() else {
        panic!("no approval")
    };
    approval
}

fn holding(terms: &str) -> String {
    format!(
        "groups.finance = ['ann', 'bo', 'lead']
        tools.pay.output = 'trusted'
        rules = [{{ id = 'held', tools = ['pay'], then = 'review', {terms} }}]"
    )
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, GateError>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "expected \"{words}\" in: {error}");
}

#[tokio::test]
async fn a_passkey_approves_only_what_it_signed() {
    let shop = Shop::open().await;
    let (mut ann, bo) = (
        Person::join(&shop, "ann").await,
        Person::join(&shop, "bo").await,
    );
    let (held, twin) = (
        shop.propose(call("pay", 50)).await,
        shop.propose(in_session("b", call("pay", 50))).await,
    );
    let own = challenge(&shop, &held, 1).await;
    for (assertion, words) in [
        (
            ann.device.sign(&challenge(&shop, &twin, 1).await),
            "another challenge",
        ),
        (
            ann.device.sign(&challenge(&shop, &held, 2).await),
            "another challenge",
        ),
        (bo.device.sign(&own), "signature is not valid"),
        (
            Device::new("https://localhost.example").sign(&own),
            "another site",
        ),
    ] {
        assert_refused(ann.submit(&shop, &held, assertion).await, words);
    }
    let verified = std::mem::replace(&mut ann.device.flags, 0x01);
    assert_refused(ann.approve(&shop, &held).await, "did not verify its user");
    assert_eq!(shop.state(&held.id).await, State::Pending);

    ann.device.flags = verified;
    ann.approve(&shop, &held).await.unwrap();
    assert_eq!(shop.run(call("pay", 50), Status::Returned).await, held.id);
    assert_eq!(shop.state(&twin.id).await, State::Pending);
    shop.gate
        .for_admins()
        .revoke_key(&shop.admin, ann.caller.key().id.clone())
        .await
        .unwrap();
    let report = pinned(&shop, &held, &ann.pins()).await;
    assert!(
        report.valid && report.to_string().contains("that you pinned"),
        "{report}"
    );
    assert_invalid(&pinned(&shop, &held, &bo.pins()).await, "not pinned");
    shop.assert_sound().await;
}

#[tokio::test]
async fn an_operator_cannot_make_or_move_an_approval_of_a_pinned_reviewer() {
    let shop = Shop::open().await;
    let ann = Person::join(&shop, "ann").await;
    ann.approve(&shop, &shop.propose(call("pay", 50)).await)
        .await
        .unwrap();
    let earlier = approval(&mut Forger::of(&shop).await)
        .signed
        .clone()
        .unwrap();
    let held = shop.propose(call("pay", 60)).await;
    ann.approve(&shop, &held).await.unwrap();
    let check = |forger: &Forger| {
        let forged = forger.sign();
        let bundle = forged.bundle(&held.id);
        wardkey_verify::check_bundle(&bundle, forged.key.public(), Some(&ann.pins()))
    };
    let honest = check(&Forger::of(&shop).await);
    assert!(honest.valid, "{honest}");

    let mut unsigned = Forger::of(&shop).await;
    approval(&mut unsigned).signed = None;
    assert_invalid(&check(&unsigned), "no passkey signed it");

    let mut moved = Forger::of(&shop).await;
    approval(&mut moved).signed.as_mut().unwrap().assertion = earlier.assertion;
    assert_invalid(&check(&moved), "another challenge");

    let (mut swapped, own) = (Forger::of(&shop).await, Device::new(ORIGIN));
    let Record::Notice(Notice::PasskeyEnrolled(enrolment)) =
        &mut swapped.last("passkey_enrolled").record
    else {
        panic!("no enrolment")
    };
    enrolment.passkey = own.passkey();
    approval(&mut swapped).signed.as_mut().unwrap().assertion =
        own.sign(&challenge(&shop, &held, 1).await);
    assert_invalid(&check(&swapped), "not pinned");
}

#[tokio::test]
async fn a_bundle_cannot_borrow_the_approval_of_another_action() {
    let shop = Shop::open().await;
    let (ann, other) = (
        Person::join(&shop, "ann").await,
        shop.propose(call("pay", 50)).await,
    );
    ann.approve(&shop, &other).await.unwrap();
    let unreviewed = shop.propose(call("pay", 5)).await;
    let report = pinned(&shop, &unreviewed, &ann.pins()).await;
    assert!(
        report.valid && report.to_string().contains("No reviewer approved"),
        "{report}"
    );

    let forger = Forger::of(&shop).await;
    let forged = forger.sign();
    let (mut bundle, mut lender) = (forged.bundle(&unreviewed.id), forged.bundle(&other.id));
    let borrowed = lender.events.pop().unwrap();
    bundle
        .inclusion
        .extend(lender.inclusion.remove_entry(&borrowed.event.seq));
    bundle.related.push(borrowed);
    assert_invalid(&forged.check(&bundle), "does not belong to this action");
}

#[tokio::test]
async fn an_approval_ends_with_the_key_that_gave_it() {
    let shop = Shop::open().await;
    let reusable = shop.approved(call("ping", 50)).await;
    assert_eq!(
        shop.run(call("ping", 50), Status::Returned).await,
        reusable.id
    );
    shop.gate
        .for_admins()
        .revoke_key(&shop.admin, shop.reviewer.key().id.clone())
        .await
        .unwrap();
    assert_eq!(
        shop.refused(call("ping", 50)).await.action.state(),
        State::Cancelled
    );
    assert_eq!(
        shop.refused(call("ping", 50)).await.action.state(),
        State::Pending
    );

    shop.activate(&holding("reviewers = 2")).await;
    let (thief, bo) = (
        Person::join(&shop, "ann").await,
        Person::join(&shop, "bo").await,
    );
    let held = shop.propose(call("pay", 50)).await;
    thief.approve(&shop, &held).await.unwrap();
    shop.gate
        .for_admins()
        .revoke_key(&shop.admin, thief.caller.key().id.clone())
        .await
        .unwrap();
    bo.approve(&shop, &held).await.unwrap();
    assert_eq!(
        shop.refused(call("pay", 50)).await.action.state(),
        State::Cancelled
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_quorum_needs_different_members_with_keys_of_their_own() {
    let shop = Shop::open().await;
    shop.activate(&holding("reviewers = 2, group = 'finance'"))
        .await;
    let (ann, again) = (
        Person::join(&shop, "ann").await,
        Person::join(&shop, "ann").await,
    );
    let (held, outsider) = (
        shop.propose(call("pay", 50)).await,
        Person::join(&shop, "eve").await,
    );

    assert_refused(outsider.approve(&shop, &held).await, "other reviewers");
    ann.approve(&shop, &held).await.unwrap();
    again.approve(&shop, &held).await.unwrap();
    let vouched = Review {
        reviewer: Some("bo".to_owned()),
        ..answer(&held, ReviewDecision::Approve)
    };
    assert_refused(
        shop.gate
            .for_people()
            .review(&shop.reviewer, held.id.clone(), vouched)
            .await,
        "a key of their own",
    );
    assert_eq!(
        shop.refused(call("pay", 50)).await.action.state(),
        State::Pending
    );

    shop.review(&held, ReviewDecision::Approve).await.unwrap();
    assert_eq!(shop.run(call("pay", 50), Status::Returned).await, held.id);
    shop.verified(&held.id).await;
    shop.assert_sound().await;

    let mut forger = Forger::of(&shop).await;
    forger.remove("human_approved");
    assert_invalid(&forger.sign().verify(&held.id), "the action is pending");
}

#[tokio::test]
async fn a_stricter_policy_holds_an_approved_action_again() {
    let shop = Shop::open().await;
    let (ann, bo) = (
        Person::join(&shop, "ann").await,
        Person::join(&shop, "bo").await,
    );
    let held = shop.approved(call("pay", 50)).await;

    shop.activate(&holding("passkey = true")).await;
    assert_eq!(
        shop.refused(call("pay", 50)).await.action.state(),
        State::Pending
    );
    assert_refused(
        shop.review(&held, ReviewDecision::Approve).await,
        "a passkey signs",
    );
    assert_eq!(
        ann.approve(&shop, &held).await.unwrap().action.state(),
        State::Allowed
    );

    shop.activate(&holding("passkey = true, reviewers = 2"))
        .await;
    assert_eq!(
        shop.refused(call("pay", 50)).await.action.state(),
        State::Pending
    );
    bo.approve(&shop, &held).await.unwrap();
    assert_eq!(shop.run(call("pay", 50), Status::Returned).await, held.id);
    shop.verified(&held.id).await;
    shop.assert_sound().await;
}

#[tokio::test]
async fn an_invitation_and_a_challenge_work_once_and_for_a_time() {
    let shop = Shop::open().await;
    let (gate, device) = (&shop.gate, Device::new(ORIGIN));
    assert!(
        gate.for_people()
            .invite(&shop.reviewer, "bo".to_owned(), Role::Admin)
            .await
            .is_err()
    );
    let (used, late) = (
        gate.for_people().invite_operator().await.unwrap(),
        gate.for_people().invite_operator().await.unwrap(),
    );
    let enrolment = device.create(
        &gate
            .for_people()
            .invitation(used.expose())
            .await
            .unwrap()
            .challenge(),
    );
    let accept = |link| {
        gate.for_people()
            .accept_invitation(link, "root".to_owned(), enrolment.clone())
    };
    assert_refused(accept(late.expose()).await, "another challenge");
    accept(used.expose()).await.unwrap();
    assert_refused(accept(used.expose()).await, "has been used");

    let ann = Person::join(&shop, "ann").await;
    assert!(
        gate.authenticate(&ann.token).await.is_err()
            && gate.for_people().signed_in(late.expose()).await.is_err()
    );
    let ((begin_sign_in, challenge), (slow, slow_challenge)) = (
        gate.for_people().begin_sign_in().await.unwrap(),
        gate.for_people().begin_sign_in().await.unwrap(),
    );
    assert_refused(
        gate.for_people()
            .sign_in(&ann.handle, begin_sign_in.clone(), &device.sign(&challenge))
            .await,
        "not valid",
    );
    let assertion = ann.device.sign(&challenge);
    let token = gate
        .for_people()
        .sign_in(&ann.handle, begin_sign_in.clone(), &assertion)
        .await
        .unwrap();
    assert_refused(
        gate.for_people()
            .sign_in(&ann.handle, begin_sign_in, &assertion)
            .await,
        "another challenge",
    );
    gate.for_people()
        .sign_out(&ann.caller, token.expose())
        .await
        .unwrap();
    assert!(
        gate.for_people().signed_in(token.expose()).await.is_err()
            && gate.for_people().signed_in(&ann.token).await.is_ok()
    );

    shop.pass_seconds(5 * 60);
    assert_refused(
        gate.for_people()
            .sign_in(&ann.handle, slow, &ann.device.sign(&slow_challenge))
            .await,
        "another challenge",
    );
    shop.pass_seconds(12 * 60 * 60);
    assert!(
        gate.for_people().signed_in(&ann.token).await.is_err()
            && gate.for_people().invitation(late.expose()).await.is_ok()
    );
    shop.pass_seconds(7 * 24 * 60 * 60);
    assert_refused(
        gate.for_people().invitation(late.expose()).await,
        "has expired",
    );
}

#[tokio::test]
async fn a_passkey_signs_the_choice_to_remember() {
    let shop = Shop::exposed().await;
    let ada = Person::join(&shop, "ada").await;
    let held = shop.refused(mail(1)).await;
    let remember = async |assertion| {
        let review = Review {
            remember: true,
            assertion: Some(assertion),
            ..answer(&held, ReviewDecision::Approve)
        };
        shop.gate
            .for_people()
            .review(&ada.caller, held.id.clone(), review)
            .await
    };
    let plain = ada.device.sign(&challenge(&shop, &held, 1).await);
    assert!(matches!(remember(plain).await, Err(GateError::Passkey(_))));

    let case = shop
        .gate
        .queries()
        .case(&shop.admin, held.id.clone())
        .await
        .unwrap();
    let offered = case.challenge(1, case.offer_to_remember()).unwrap();
    remember(ada.device.sign(&offered)).await.unwrap();
    assert!(pinned(&shop, &held, &ada.pins()).await.valid);

    let mut forger = Forger::of(&shop).await;
    approval(&mut forger).remember = None;
    assert_invalid(&forger.sign().verify(&held.id), "passkey");
}
