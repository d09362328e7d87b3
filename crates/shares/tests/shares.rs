//! What one caller can and cannot take from another.
#![cfg(test)]

use futures_util::FutureExt;
use wardkey_shares::{Holder, Pool, Share, Turns, share_processors};

fn take_all(pool: &Pool, workspace: &str, key: &str) -> Vec<Share> {
    let holder = Holder::new(workspace, key);
    std::iter::from_fn(|| pool.take(&holder, 1)).collect()
}

#[test]
fn a_key_that_is_alone_gets_the_stated_amount_and_gives_it_back() {
    for amount in 1..200 {
        let pool = Pool::new(amount);
        for _ in 0..2 {
            assert_eq!(take_all(&pool, "a", "1").len(), amount);
            assert!(pool.is_idle());
        }
    }
}

#[test]
fn greedy_keys_leave_room_in_their_workspace_and_more_outside_it() {
    let pool = Pool::new(900);
    let greedy = ["1", "2", "3"].map(|key| take_all(&pool, "a", key));
    assert_eq!(greedy.each_ref().map(Vec::len), [900, 225, 56]);
    assert_eq!(take_all(&pool, "a", "quiet").len(), 14);

    let _many = Vec::from_iter((4..100).map(|key| take_all(&pool, "a", &key.to_string())));
    assert_eq!(take_all(&pool, "b", "quiet").len(), 225);
    assert!(pool.has_room_for(225) && !pool.has_room_for(226));
}

#[test]
fn a_key_waits_behind_itself_and_another_does_not() {
    let turns = Turns::new(1, 2, 3);
    let take = |workspace, key| turns.take(&Holder::new(workspace, key)).now_or_never();
    let first = take("a", "1").unwrap();
    assert!(take("a", "1").is_none());
    let _second = take("a", "2").unwrap();
    assert!(take("a", "3").is_none() && take("b", "1").is_some());
    drop(first);
    assert!(turns.try_take(&Holder::new("a", "1")).is_some());
}

#[test]
fn costly_work_leaves_its_thread_to_others_also_when_nested() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .build()
        .unwrap();
    for [outer, inner] in [[1 << 20, 0], [0, 1 << 20], [1 << 20, 1 << 20]] {
        let holder = Holder::new("a", &format!("{outer} {inner}"));
        let work = async {
            let (sender, receiver) = std::sync::mpsc::channel();
            tokio::spawn(async move { sender.send("served") });
            // This blocks, so only another thread can run the task above.
            receiver.recv().unwrap()
        };
        let task = runtime.spawn(async move {
            share_processors(&holder, outer, share_processors(&holder, inner, work)).await
        });
        assert_eq!(runtime.block_on(task).unwrap(), "served");
    }
}

#[test]
fn large_bodies_are_paced_only_while_another_key_is_at_work() {
    let pace = wardkey_shares::Pace::default();
    let [noisy, quiet] = ["noisy", "quiet"].map(|key| Holder::new("shop", key));
    let now = std::time::Instant::now();
    let seconds = |holder, bytes, at| pace.wait(holder, bytes, at).map(|wait| wait.as_secs());
    for _ in 0..100 {
        assert_eq!(seconds(&noisy, 4_000_000, now), Some(0));
    }

    assert_eq!(seconds(&quiet, 100, now), Some(0));
    let waits = Vec::from_iter((0..13).map(|_| seconds(&noisy, 10_000_000, now)));
    assert_eq!(waits[..4], [0, 0, 1, 2].map(Some));
    assert_eq!(waits[11..], [Some(10), None]);
    assert_eq!(seconds(&noisy, 100, now), Some(0));
    assert_eq!(seconds(&quiet, 4_000_000, now), Some(0));

    let later = now + std::time::Duration::from_secs(2);
    assert_eq!(seconds(&noisy, 4_000_000, later), Some(0));
}
