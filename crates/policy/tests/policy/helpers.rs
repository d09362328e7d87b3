//! The helpers for paths, hosts, commands, patches and scripts.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use wardkey_evidence::json;
use wardkey_policy::Condition;

fn holds(condition: &Condition, x: impl Into<Value>) -> bool {
    condition
        .holds(&json::decode(&json!({ "x": x.into() }).to_string()).unwrap())
        .unwrap()
}

#[track_caller]
fn assert_accepts_only(source: &str, accepted: &[&str], refused: &[&str]) {
    let condition = Condition::compile(source, &["x"]).unwrap();
    for text in accepted {
        assert!(holds(&condition, *text), "{text}");
    }
    for text in refused {
        assert!(!holds(&condition, *text), "{text}");
    }
}

#[test]
fn a_path_is_under_a_folder_once_it_is_normalised() {
    assert_accepts_only(
        "x.isUnder(['src', '/srv/app/'])",
        &[
            "src",
            "./src//a.rs",
            "src/a/../b.rs",
            "/srv/app/a",
            "/srv/other/../app/a",
        ],
        &[
            "",
            "src2/a",
            "src/../a",
            "../src/a",
            "/src/a",
            "srv/app/a",
            "/srv/app/..",
            "/srv/apple",
            "src\\..\\a",
            "src/a\0",
        ],
    );
    assert_accepts_only(
        "x.isUnder('.')",
        &["a", "."],
        &[
            "/a",
            "a/../..",
            "~/a",
            "C:/a",
            "file:///a",
            "\u{feff}/a",
            " /a",
            "\"/a\"",
        ],
    );
}

#[test]
fn a_list_fits_if_it_has_items_and_all_of_them_fit() {
    let condition = Condition::compile("x.isUnder('src')", &["x"]).unwrap();
    assert!(holds(&condition, json!(["src/a", "src/b"])));
    for other in [
        json!(["src/a", "b"]),
        json!(["src/a", 1]),
        json!([]),
        json!(null),
        json!({ "src": 1 }),
    ] {
        assert!(!holds(&condition, other));
    }
}

#[test]
fn an_address_is_on_a_host_only_if_every_parser_would_agree() {
    assert_accepts_only(
        "x.isOnHost(['example.com', '*.corp.example'])",
        &[
            "https://example.com",
            "HTTP://Example.com.:8080/a?b@c",
            "https://a.b.corp.example/",
            "ada@example.com",
        ],
        &[
            "example.com",
            "ftp://example.com",
            "https://corp.example",
            "https://notcorp.example",
            "https://a.example.com",
            "https://example.com.evil.example",
            "https://example.com@evil.example",
            "https://example.com:x@evil.example",
            "https://evil.example\\.corp.example",
            "https://evil.example#.corp.example",
            "https://example.com/ https://evil.example",
            "eve@evil.example,ada@example.com",
        ],
    );
}

#[test]
fn a_command_fits_only_if_the_shell_would_run_nothing_else() {
    assert_accepts_only(
        "x.isCommand(['npm test', 'ls [-l -a] *', 'git log [--oneline --format -n -# --] *', 'sed -n #,#p *', 'git commit [-m] *'])",
        &[
            "npm test",
            " npm  'test' 2>&1",
            "ls -la src/*.rs && npm test; ls | ls\nls",
            "git log --oneline -5 -n3 --format=%s HEAD~2 -- a",
            "sed -n '1,200p' a.rs",
            "git commit -m \"Fix \\\"it\\\" (at last); & more\"",
        ],
        &[
            "",
            ";",
            "npm test extra",
            "npm testx",
            "npm test; rm -rf src",
            "npm test\nrm a",
            "npm test & rm a",
            "npm test > a",
            "npm test 2>&1x",
            "A=1 npm test",
            "ls $(rm a)",
            "ls `rm a`",
            "ls \"$(rm a)\"",
            "ls <(rm a)",
            "ls $'\\x2dR'",
            "ls {-R,a}",
            "ls *",
            "ls ''*",
            "ls ~",
            "ls -R",
            "ls +c",
            "ls '-R'",
            "ls \\-lR",
            "ls 'a",
            "ls a\\\nb",
            "ls # '\nrm a # '",
            "git -c a=b log",
            "git log --output=a",
            "git log -- --output=a",
            "sed -n '1,2p;e rm a' a",
        ],
    );
    assert_accepts_only(
        "x.shellWords() == ['a b', 'c']",
        &["'a b' c", "a\\ b \"c\""],
        &["a b c"],
    );
    assert_accepts_only("x.shellWords() == []", &["a; b", "a $b", "A=1 b"], &["a"]);
}

#[test]
fn every_path_of_a_patch_is_found() {
    let patch = |lines: &str| {
        format!("*** Begin Patch\n*** Update File: src/a\n@@\n-a\n+*** b\n{lines}*** End Patch\n")
    };
    assert_accepts_only(
        "x.patchPaths().isUnder('src')",
        &[
            &patch(""),
            &patch("*** Move to: src/b\n*** End of File\n").replace('\n', "\r\n"),
        ],
        &[
            &patch("*** Move to: b\n"),
            &patch("  *** Delete File: b\n"),
            &patch("*** Add File:b\n"),
            &patch("*** Add File: src/..:/b\n"),
            &patch("*** Copy to: b\n"),
            "*** Update File: src/a",
        ],
    );
}

#[test]
fn a_script_is_read_only_if_it_can_make_no_other_call() {
    assert_accepts_only(
        "x.scriptCalls() != [] && x.scriptCalls().all(c, c.tool == 'run' && c.args == {'cmd': 'ls'} || c.args == {'input': 'a\\né'})",
        &[
            r#"text((await tools.run({"cmd":"ls"})).output)"#,
            "// @exec: {}\nconst r = await tools.run({ cmd: 'ls', })\ntext(JSON.stringify(r) + r?.lines[0])",
            "const all = await Promise.all([tools.run({cmd: `ls`}), tools.run({cmd: 'ls'})]); for (const r of all) { text(r.output); }",
            r#"const patch = "a\n\u00e9"; const { done } = await tools.patch(patch); text(done);"#,
        ],
        &[
            "text('no call')",
            "tools.run({cmd: 'ls'}); tools.run({cmd: 'rm'})",
            "tools.run({cmd: 'ls' + '; rm a'})",
            "tools.run({cmd: 'ls', cmd: 'ls'})",
            "tools.run({cmd: 'ls', __proto__: {shell: 'sh'}})",
            "tools.run({cmd: 'ls'}); tools['run']({cmd: 'rm'})",
            "tools.run({cmd: 'ls'}); const run = tools.run; run({cmd: 'rm'})",
            "tools.run({cmd: 'ls'}); text(`${tools.run({cmd: 'rm'})}`)",
            "tools.run({cmd: 'ls'}); eval('1')",
            "const r = tools.run({cmd: 'ls'}); r.then('1')",
            "const r = tools.run({cmd: 'ls'}); text(r.constructor)",
            "const r = tools.run({cmd: 'ls'}); JSON.stringify(r, r.then)",
            "const r = tools.run({cmd: 'ls'}); const f = r.then\n('1')",
            "const r = tools.run({cmd: 'ls'}); const f = r.then\n`1`",
            "const r = tools.run({cmd: 'ls'}); const text = r.then; text('1')",
            "tools.run({cmd: 'ls'}) // a\u{2028}tools.run({cmd: 'rm'})",
            r"let p = 'a\né'; p = 'rm'; tools.patch(p)",
            r"const p = 'a\né' + 'rm'; tools.patch(p)",
            r"const p = 'a\né'.length; tools.patch(p)",
        ],
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    /// Whatever is read as plain words, a real shell splits in the same way.
    #[test]
    fn words_are_those_that_a_shell_finds(text in r#"([ab=:,é-]|[ '"\\]){1,10}"#) {
        let script = format!("printf '%s\\0' x {text}");
        let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
        let words = Vec::from_iter(String::from_utf8(printed).unwrap().split_terminator('\0').map(str::to_owned));
        let condition = Condition::compile("x.text.shellWords() in [[], x.words]", &["x"]).unwrap();
        let x = json!({ "text": format!("x {text}"), "words": words });
        prop_assert!(holds(&condition, x));
    }
}
