//! A user reads their own values in a reply, and nobody else's.

use serde_json::json;

use super::talk::Talk;
use super::{PII, Shop, all_ways};

#[test]
fn only_a_placeholder_that_the_model_wrote_for_what_the_user_typed_is_restored() {
    let shop = Shop::open(PII);
    for way in all_ways() {
        let mut talk = Talk::new(&shop, way, "I am ada@example.com, call 030 1234567");
        talk.model_calls(("search".to_owned(), json!({})), "Ask bob@example.com");
        talk.model_says("Noted.").user_says("Who are we?");
        let read = shop.provider.last().to_string();
        let placeholders = Vec::from_iter(
            read.split('[')
                .filter(|own| own.starts_with("EMAIL_") || own.starts_with("PHONE_")),
        );
        let [ada, phone, bob] = [0, 1, 2].map(|at| format!("[{:.15}", placeholders[at]));

        let got = talk.send(&[talk.reply(&[&format!("{ada} / {phone} / {bob} [1")], &[])]);
        assert_eq!(
            got.text(),
            format!("ada@example.com / 030 1234567 / {bob} [1"),
            "{way:?}"
        );
        talk.user_says("Again");
        let got = talk.send(&[talk.reply(&["ada@example.com"], &[])]);
        assert_eq!(got.text(), ada);
        let read = shop.provider.last().to_string();
        assert!(
            !read.contains("ada@") && !read.contains("1234567"),
            "{read}"
        );
    }
}
