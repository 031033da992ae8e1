//! Parity and goldens of servers, whose greedy texts may fork.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::stand_in::{spec, started, under_load};
use crate::support::{Project, cell, failed, has, text};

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
fn answers_that_change_under_load_fail_the_cell_unless_at_a_near_tie() {
    let run = |flags: &str| {
        parity(
            "concurrency = 4\nchat = true",
            flags,
            &format!("{flags} --turn-under-load --ttft 100"),
        )
    };

    let report = run("--gap 0.01");
    let differed = |id| cell(&report, id)["processes"][0]["traffic"]["differed"].as_u64().unwrap();
    assert!(differed("a") == 0 && differed("b") > 0);
    assert_eq!(report["checks"][0]["verdict"], "pass");
    for flags in ["--gap 1.5", "--gap 1.5 --reasoning 8"] {
        failed(&run(flags), "b", &["an answer under load was not"]);
    }
    assert!(text(&run("--dialect bare")["checks"][0]["doubts"]).contains("wrong-under-load"));
}

#[test]
fn a_load_of_sampled_requests_is_checked_too() {
    let models = started("a", "--ttft 40") + &started("b", "--turn-under-load --ttft 40");
    let report = Project::new(&spec("concurrency = 4\ntemperature = 0.7", &models)).run("", 1);

    assert_eq!(cell(&report, "a")["status"], "ok");
    failed(&report, "b", &["an answer under load was not"]);
}

#[test]
fn a_call_must_meet_its_tool() {
    let parameters = json!({ "properties": { "a": { "type": "integer" } } });
    let mut row = with_tools();
    row["tools"][0]["function"] = json!({ "name": "f", "strict": true, "parameters": parameters });
    for wrong in [r#"{"a":"1"}"#, r#"{"a":1"#] {
        let report =
            replay(&[row.clone()], r#"--json {"a":1}"#, &format!("--json {wrong}")).run("", 1);
        assert_eq!(cell(&report, "a")["status"], "ok");
        failed(&report, "b", &["breaks its `response_format` or `tools`"]);
    }
    row["tool_choice"] = json!({ "function": { "name": "other" } });
    failed(&replay(&[row], "", "").run("", 1), "a", &["it may not call f({})"]);
}

#[test]
fn longer_answers_put_a_speed_up_in_doubt_and_filler_is_no_first_token() {
    let models =
        started("a", "--filler --ttft 60") + &started("b", "") + "extra_body.max_tokens = 60";
    let project = Project::new(&spec("", &models));
    project
        .runner("spec.toml")
        .says(&["in doubt (unlike-work)"])
        .complains(&["60 tokens on average"]);

    let first = &cell(&project.report("spec"), "a")["processes"][0]["first_token_ms"][0].clone();
    assert!(first.as_f64().unwrap() >= 60.0, "{first}");
}

fn replay(rows: &[Value], reference: &str, candidate: &str) -> Project {
    let models = started("a", reference) + &started("b", candidate);
    let project = Project::new(&format!(
        "task = 'generate'\nrun = {{ processes = 1, warmup = 0, timed = 4 }}\n\
         inputs.x.requests = 'r.jsonl'\n{models}[[parity]]\nreference = 'a'\ncandidate = 'b'"
    ));
    project.write("r.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    project
}

fn with_tools() -> Value {
    json!({
        "messages": [
            { "role": "user", "content": [{ "type": "image_url", "image_url": { "url": "data:," } }] },
            { "role": "tool", "tool_call_id": "1", "content": "rain" },
        ],
        "tools": [{ "type": "function", "function": { "name": "forecast" } }],
        "max_tokens": 7,
        "temperature": 0.6,
    })
}

#[test]
fn requests_are_sent_as_they_are_and_tool_calls_are_compared_once_parsed() {
    let reference = r#"--log log --json {"a":1,"b":2}"#;
    let batch_row = json!({ "url": "/v1/chat/completions", "body": with_tools() });
    let project = replay(&[with_tools(), batch_row], reference, r#"--json {"b":2,"a":1}"#);

    has(&text(&project.run("", 0)["checks"][0]["message"]), &["2 tool calls"]);
    let sent = under_load(&project);
    // After the timed ones come those that stand in for them at a temperature of 0.
    assert_eq!(sent.len(), 4 + 8);
    for (line, (name, value)) in
        sent[..4].iter().cartesian_product(with_tools().as_object().unwrap())
    {
        assert_eq!(&line["body"][name], value);
    }
    let other = replay(&[with_tools()], reference, r#"--json {"a":1,"b":3}"#);
    other.runner("spec.toml").code(1).says(&[r#"it calls forecast({"a":1,"b":3})"#]);
}

#[test]
fn a_parity_on_only_some_of_the_requests_must_be_asked_for() {
    let project = replay(&vec![with_tools(); 17], "", "");

    failed(&project.run("--verify", 1), "a", &["there are 17 requests", "set `samples`"]);
    project.run("--verify --set inputs.x.samples=2", 0);
}

#[test]
fn an_answer_must_meet_its_response_format() {
    let schema = json!({ "properties": { "a": { "type": "integer" } } });
    let format = json!({ "type": "json_schema", "json_schema": { "schema": schema } });
    let row =
        [json!({ "messages": [{ "role": "user", "content": "a" }], "response_format": format })];

    for wrong in [r#"{"a":"1"}"#, r#"{"a":1"#] {
        let report = replay(&row, r#"--json {"a":1}"#, &format!("--json {wrong}")).run("", 1);
        assert_eq!(cell(&report, "a")["status"], "ok");
        failed(&report, "b", &["breaks its `response_format`"]);
    }
}

#[test]
fn a_row_that_would_be_sent_in_part_is_refused_by_its_place() {
    let plain = json!({ "messages": [{ "role": "user", "content": "a" }] });
    let with = |name: &str, value: Value| {
        let mut row = plain.clone();
        row[name] = value;
        row
    };
    let messages = &with_tools()["messages"];
    for (key, row, cause) in [
        ("requests", json!({ "text": "a" }), "line 2: a request needs"),
        ("requests", with("n", json!(2)), "line 2: `n` asks"),
        ("prompts", json!({ "question": "a" }), "line 2: there is no column"),
        ("prompts", with("tools", with_tools()["tools"].clone()), "row 2: it has `tools`"),
        ("prompts", with("messages", json!([messages[0]])), "row 2: its chat has a picture"),
        ("prompts", with("messages", json!([messages[1]])), "row 2: its chat has a tool's"),
    ] {
        let project = replay(&[plain.clone(), row], "", "");
        project.write("spec.toml", project.read("spec.toml").replace("requests", key));

        failed(&project.run("", 1), "a", &["r.jsonl", cause]);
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
