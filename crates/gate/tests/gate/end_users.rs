//! Calls that the policy puts to the end user.

use wardkey_gate::{Caller, EndUserReview, GateError, ReviewDecision, Summary};
use wardkey_policy::action::State;
use wardkey_policy::record::Asker;
use wardkey_policy::{Call, Role};

use crate::labels::POLICY;
use crate::remembered::mail;
use crate::shop::{Shop, caller, in_run};

fn adas(body: u32) -> Call {
    Call {
        end_user: Some("ada".to_owned()),
        ..mail(body)
    }
}

fn says(decision: ReviewDecision, to: &Summary) -> EndUserReview {
    EndUserReview {
        decision,
        digest: to.action.subject().digest,
        remember: false,
        end_user: None,
        reason: String::new(),
        asked_by: Asker::Host,
    }
}

impl Shop {
    async fn asking() -> Self {
        let shop = Self::exposed().await;
        shop.activate(&format!("agents.support.ask = 'end_user'{POLICY}"))
            .await;
        shop
    }

    async fn reports(
        &self,
        by: &Caller,
        to: &Summary,
        review: EndUserReview,
    ) -> Result<Summary, GateError> {
        self.gate
            .for_agents()
            .answer(by, to.id.clone(), review)
            .await
    }

    async fn user(&self, decision: ReviewDecision, to: &Summary) -> Result<Summary, GateError> {
        self.reports(&self.agent, to, says(decision, to)).await
    }
}

#[tokio::test]
async fn the_evidence_says_who_approved_and_on_whose_word_until_it_is_erased() {
    let shop = Shop::asking().await;
    let held = shop.refused(adas(1)).await;
    assert!(held.message().contains("you cannot do that for them"));
    for _ in 0..2 {
        let approved = shop.user(ReviewDecision::Approve, &held).await.unwrap();
        assert_eq!(approved.review.unwrap().reviewer.id, "ada");
    }
    shop.start(adas(1)).await;
    shop.refused(adas(2)).await;
    let story = shop.verified(&held.id).await.story.concat();
    assert!(
        story.contains(
            "The end user \"ada\" approved it, on the word of the host of the agent support."
        ),
        "{story}"
    );

    shop.gate
        .for_admins()
        .erase(&shop.admin, held.id.clone())
        .await
        .unwrap();
    assert!(
        shop.verified(&held.id)
            .await
            .story
            .concat()
            .contains("The end user approved it")
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_declined_call_stays_declined_and_a_remembered_one_vouches() {
    let shop = Shop::asking().await;
    let held = shop.refused(adas(1)).await;
    let declined = shop.user(ReviewDecision::Reject, &held).await.unwrap();
    assert!(declined.message().contains("the user declined"));
    assert!(matches!(
        shop.user(ReviewDecision::Approve, &held).await,
        Err(GateError::WrongState(_))
    ));
    assert_eq!(shop.refused(adas(1)).await.id, held.id);

    let held = shop.refused(in_run("next", adas(1))).await;
    let review = EndUserReview {
        remember: true,
        ..says(ReviewDecision::Approve, &held)
    };
    shop.reports(&shop.agent, &held, review).await.unwrap();
    shop.start(adas(2)).await;
    shop.assert_sound().await;
}

#[tokio::test]
async fn nobody_else_answers_in_the_end_users_name() {
    let shop = Shop::asking().await;
    let (held, other) = (shop.refused(adas(1)).await, shop.refused(adas(2)).await);
    let yes = says(ReviewDecision::Approve, &held);
    let stranger = caller(&shop.gate, &shop.admin, "stranger", Role::Agent).await;
    let by_eve = EndUserReview {
        end_user: Some("eve".to_owned()),
        ..yes.clone()
    };
    assert!(matches!(
        shop.reports(&stranger, &held, yes.clone()).await,
        Err(GateError::NotFound(_))
    ));
    assert!(matches!(
        shop.reports(&shop.admin, &held, yes.clone()).await,
        Err(GateError::Forbidden(..))
    ));
    assert!(matches!(
        shop.reports(&shop.agent, &held, by_eve).await,
        Err(GateError::ForeignSession)
    ));
    assert!(matches!(
        shop.reports(&shop.agent, &other, yes).await,
        Err(GateError::CallMismatch)
    ));
    assert_eq!(shop.state(&held.id).await, State::Pending);
}

#[tokio::test]
async fn an_end_users_answer_counts_only_while_the_policy_asks_them() {
    let shop = Shop::asking().await;
    let held = shop.refused(adas(1)).await;
    shop.user(ReviewDecision::Approve, &held).await.unwrap();
    shop.activate(POLICY).await;
    assert_eq!(shop.refused(adas(1)).await.action.state(), State::Pending);
    assert!(matches!(
        shop.user(ReviewDecision::Approve, &held).await,
        Err(GateError::NotAsked(_))
    ));
    shop.review(&held, ReviewDecision::Approve).await.unwrap();
    shop.start(adas(1)).await;
    shop.assert_sound().await;
}
