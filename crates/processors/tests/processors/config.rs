//! A wrong config names its cause and its remedy.

use wardkey_processors::Catalog;

use crate::bench::compile;

#[test]
fn every_builtin_type_works_with_no_settings() {
    let error = compile(&Catalog::builtin(), "processors.x.type = '?'")
        .err()
        .unwrap();
    let types = Vec::from_iter(error.split_once("there are: ").unwrap().1.split(", "));
    assert_eq!(types.len(), 18);
    for kind in types {
        assert!(
            compile(
                &Catalog::builtin(),
                &format!("processors.x.type = '{kind}'")
            )
            .is_ok(),
            "{kind}"
        );
    }
}

#[test]
fn mistakes_are_named() {
    let cases = [
        ("processors.x.type = 'pi'", "did you mean `pii`?"),
        ("processors.x.action = 'block'", "`type` is missing"),
        (
            "processors.x = { type = 'pii', acton = 'block' }",
            "no key `acton`; did you mean `action`?",
        ),
        (
            "processors.x = { type = 'pii', action = 'drop' }",
            "one of: redact, block, warn",
        ),
        (
            "processors.x = { type = 'pii', types = 'email' }",
            "put it in brackets",
        ),
        (
            "processors.x = { type = 'pii', types = ['emails'] }",
            "did you mean `email`?",
        ),
        (
            "processors.x = { type = 'topic', threshold = 70 }",
            "from 0 to 1",
        ),
        (
            "processors.x = { type = 'regex', patterns = ['(a'] }",
            "unclosed group",
        ),
        (
            "processors.x = { type = 'regex', patterns = ['a*'] }",
            "matches the empty text",
        ),
        (
            "processors.x = { type = 'regex', patterns = ['[ab]*a[ab]{30}'] }",
            "too large an automaton",
        ),
        (
            "processors.pii.type = 'pii'\npipelines.p.input = ['pi']",
            "did you mean `pii`?",
        ),
        (
            "processors.x.type = 'topic'\npipelines.p.output_stream = ['x']",
            "move it to input or output_step",
        ),
        (
            "pipelines.p.input = [{ parallel = [], then = [] }]",
            "write a processor's name",
        ),
        (
            "pipelines.p.input = [{ when = 'stepp > 1', then = [] }]",
            "did you mean `step`?",
        ),
        ("pipelines.p.retries = 11", "from 0 to 10"),
    ];
    for (config, expected) in cases {
        let error = compile(&Catalog::builtin(), config)
            .err()
            .unwrap_or_default();
        assert!(error.contains(expected), "{config}: {error}");
    }
}
