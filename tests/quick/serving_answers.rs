//! Parity and goldens of servers, whose greedy texts may fork.

use serde_json::Value;

use crate::stand_in::{spec, started};
use crate::support::{Project, cell, has, text};

fn parity(settings: &str, reference: &str, candidate: &str) -> Value {
    let models = started("a", reference) + &started("b", candidate);
    let project =
        Project::new(&spec(settings, &(models + "[[parity]]\nreference = 'a'\ncandidate = 'b'")));
    project.runner("spec.toml");
    project.report("spec")
}

#[test]
fn parity_passes_rounding_and_fails_all_else() {
    for (reference, candidate, verdict, message) in [
        ("", "--dialect llama --per-chunk 3", "pass", "over 24 tokens before any fork"),
        ("", "--shift 0.02", "pass", "difference 0.02"),
        ("--gap 0.01", "--gap 0.01 --turn-at 20", "pass", "1 of 1 answers fork at a near tie"),
        ("--gap 0.01", "--gap 0.01 --turn-at 3", "inconclusive", "too little to tell"),
        ("", "--turn-at 20", "fail", "by a gap of 1.5 nats"),
        ("--gap 0.01", "--turn-at 20", "fail", "by a gap of 1.5 nats"),
        ("--prefix-tie", "--prefix-tie --turn-at 20", "fail", "by a gap of 1.5 nats"),
        ("--gap 0.01", "--gap 0.01 --turn-at 3 --shift 3", "fail", "must be at most 0.1"),
        ("--emoji-at 18", "--emoji-at 18 --turn-at 20", "inconclusive", "nothing can be checked"),
        ("--gap 0.01", "--dialect bare --turn-at 20", "fail", "the texts must be equal"),
        ("", "--shift 0.3", "fail", "must be at most 0.1"),
        ("", "--weights other", "fail", "the texts fork at character"),
        ("", "--template 2", "fail", "the prompt had 7 tokens, not 5"),
        ("", "--dialect bare", "pass", "only text"),
        ("--dialect bare", "--dialect bare --turn-at 23", "fail", "the texts must be equal"),
    ] {
        for settings in ["chat = true", "chat = false"] {
            let check = &parity(settings, reference, candidate)["checks"][0];

            assert_eq!(check["verdict"], verdict, "{candidate}: {}", check["message"]);
            has(&text(&check["message"]), &[message]);
        }
    }
}

#[test]
fn sampled_answers_are_not_called_the_same() {
    let check = &parity("temperature = 0.7", "", "")["checks"][0];

    assert_eq!(check["verdict"], "fail");
    has(&text(&check["message"]), &["set `temperature` to 0"]);
}

#[test]
fn answers_that_change_under_load_are_counted_and_fail_parity_unless_at_a_near_tie() {
    for (flags, verdict) in
        [("--gap 0.01", "pass"), ("--gap 1.5", "fail"), ("--gap 1.5 --reasoning 8", "fail")]
    {
        let candidate = format!("{flags} --turn-under-load --ttft 100");
        let report = parity("concurrency = 4\nchat = true", flags, &candidate);
        let differed =
            |id| cell(&report, id)["processes"][0]["traffic"]["differed"].as_u64().unwrap();

        assert!(differed("a") == 0 && differed("b") > 0);
        assert_eq!(report["checks"][0]["verdict"], verdict);
        assert_eq!(
            text(&report["warnings"]).contains("an answer under load was not"),
            verdict == "fail"
        );
    }
}

#[test]
fn a_golden_of_a_server_allows_a_near_tie_and_no_other_weights() {
    let with = |flags: &str, tolerance: &str| {
        spec("", &(started("m", flags) + "[golden]\ncheck = ['outputs']\n" + tolerance))
    };
    let project = Project::new(&with("--gap 0.01", ""));
    project.run("--bless", 0);
    project.valid("golden/spec.json", "golden");

    for (flags, tolerance, code) in [
        ("--gap 0.01 --turn-at 20 --shift 0.01", "", 0),
        ("--gap 0.01 --shift 0.01", "[tolerance]\nlogprobs = 0.001", 1),
        ("--gap 0.01 --turn-at 20", "[tolerance]\nfork_gap = 0.001", 1),
        ("--weights other", "", 1),
        ("--template 1", "", 1),
    ] {
        project.write("spec.toml", with(flags, tolerance)).run("--verify", code);
    }
}
