//! Sequences, parallel items, conditions and failures.

use wardkey_processors::{Catalog, Context, Conversation, Phase, Processor, Stop, async_trait};

use crate::bench::{Bench, aborted, talk, texts};

const PROCESSORS: &str = r#"
processors.topic.type = "topic"
processors.harm = { type = "moderation", timeout_seconds = 60 }
processors.pii = { type = "pii", method = "mask" }
processors.brand = { type = "regex", action = "redact", method = "mask", words = ["acme"] }
processors.cheap = { type = "router", models = ["cheap"] }
processors.strong = { type = "router", models = ["strong"] }
processors.end = { type = "wrap_up", max_steps = 1, text = "Finish." }
"#;

fn bench(phases: &str) -> Bench {
    Bench::new(&format!("{PROCESSORS}[pipelines.p]\n{phases}"))
}

#[tokio::test(start_paused = true)]
async fn in_parallel_the_first_abort_cancels_the_rest() {
    let mut bench = bench("input = [{ parallel = ['harm', 'topic'] }, 'pii']");
    bench
        .opinions
        .insert("moderation", (30, r#"{"category":"hate","confidence":1}"#));
    bench
        .opinions
        .insert("topic", (1, r#"{"category":"off_topic","confidence":1}"#));
    assert_eq!(
        aborted(bench.run(Phase::Input, talk(&[("user", "Hm")])).await).processor,
        "topic"
    );
    assert_eq!(bench.outcomes(), ["topic:aborted", "harm:cancelled"]);
}

#[tokio::test]
async fn parallel_changes_merge_and_no_redaction_undoes_another() {
    let bench = bench(
        "input = [{ parallel = ['pii', 'brand'] }]\ninput_step = [{ parallel = ['strong', 'end', 'cheap'] }]",
    );
    assert_eq!(
        bench.input("Acme: a@example.com").await,
        "****: *************"
    );
    assert_eq!(
        bench.outcomes(),
        ["pii:changed", "brand:changed", "brand:changed"]
    );
    let merged = bench
        .run(
            Phase::Input,
            talk(&[("user", "Acme"), ("user", "a@example.com")]),
        )
        .await
        .unwrap();
    assert_eq!(
        (texts(&merged), bench.outcomes().len()),
        (vec!["****", "*************"], 2)
    );
    let merged = bench
        .run(Phase::InputStep, talk(&[("user", "Hi")]))
        .await
        .unwrap();
    assert_eq!(
        (merged.model(), merged.tools().len(), texts(&merged)),
        ("cheap", 0, vec!["Hi", "Finish."])
    );
}

#[tokio::test]
async fn a_condition_chooses_and_one_that_errs_blocks() {
    let bench = bench(
        "input = [{ when = \"text.contains('@') && 'order' in tools && step == 0\", then = ['brand'] }]\n\
         input_step = [{ when = 'int(text) > 1', then = ['cheap'] }]",
    );
    assert_eq!(
        (bench.input("Acme").await, bench.input("@Acme").await),
        ("Acme".to_owned(), "@****".to_owned())
    );
    let abort = aborted(
        bench
            .run(Phase::InputStep, talk(&[("user", "secret")]))
            .await,
    );
    assert!(abort.is_failure && !abort.message.contains("secret"));
}

#[tokio::test]
async fn with_nothing_new_only_the_guards_of_history_run() {
    let (bench, mut asked) = (
        bench("input = ['topic', 'pii']"),
        talk(&[("user", "a@example.com")]),
    );
    asked.mark_new(|_| false);
    bench.runner().run(Phase::Input, &mut asked).await.unwrap();
    assert_eq!(bench.outcomes(), ["pii:changed"]);
}

/// Changes the text, and then never ends.
struct Stuck;

#[async_trait]
impl Processor for Stuck {
    fn phases(&self) -> &[Phase] {
        &[Phase::Input]
    }

    async fn process(&self, conversation: &mut Conversation, _: &Context<'_>) -> Result<(), Stop> {
        conversation.set_text(0, "half done".to_owned());
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_processor_that_times_out_blocks_unless_set_otherwise() {
    let catalog = Catalog::builtin().with("stuck", |_| Ok(Box::new(Stuck)));
    let config = "pipelines.p.input = ['x']\n[processors.x]\ntype = 'stuck'\n";
    let strict = Bench::with(&catalog, config);
    assert!(
        aborted(strict.run(Phase::Input, talk(&[("user", "Hi")])).await)
            .reason
            .contains("more than 20 s")
    );
    let lenient = Bench::with(&catalog, &format!("{config}on_failure = 'allow'"));
    assert_eq!(lenient.input("Hi").await, "Hi");
    assert_eq!(
        [strict.outcomes(), lenient.outcomes()],
        [["x:failed"], ["x:failed_open"]]
    );
}
