//! `runner check`, on Megatron-LM's kind of file.

use serde_json::{Value, json};

use crate::support::{Project, Ran, public_data};

fn golden() -> Value {
    json!({
        "0": { "generated_text": "héllo NaN", "generated_tokens": [1, 2], "logprobs": [-0.5, -2.0], "latency": 1 },
        "1": { "generated_text": "b" },
        "throughput": [5, 90, 100, 300],
        "mem-max-allocated-bytes": 1000,
        "lifetime_prefill_token_count": 88,
    })
}

fn check(golden: impl ToString, current: impl ToString, flags: &str) -> Ran {
    let project = Project::new("");
    project.write("a.json", golden.to_string()).write("b.json", current.to_string());
    project.runner(&format!("check --golden a.json --current b.json {flags}"))
}

/// The golden with the value at a pointer replaced; null removes it.
fn changed(pointer: &str, value: Value) -> Value {
    let (mut file, (parent, name)) = (golden(), pointer.rsplit_once('/').unwrap());
    let table = file.pointer_mut(parent).unwrap().as_object_mut().unwrap();
    if value.is_null() {
        table.remove(name)
    } else {
        table.insert(name.into(), value)
    };
    file
}

#[test]
fn each_boundary_holds_on_both_sides() {
    let memory = "/mem-max-allocated-bytes";
    let cases = [
        ("/throughput", json!(90), json!(89.99)),
        ("/throughput", json!([1, 119.99]), json!([100, 120])),
        ("/throughput", json!([1, 95, 105]), json!([100])),
        ("/throughput", json!(100), Value::Null),
        ("/throughput", json!(["NaN", 100]), json!([1, 100, 100, "NaN"])),
        (memory, json!(950), json!(949)),
        (memory, json!([1050]), json!([1051])),
        (memory, json!([9999, 1000]), json!([1000, 9999])),
        (memory, json!(1000), Value::Null),
        ("/0/logprobs", json!([-0.501, -1.999]), json!([-0.5011, -2])),
        ("/0/logprobs", json!([-0.5, -2]), json!([-0.5])),
        ("/0/logprobs", json!([-0.5, -2]), Value::Null),
        ("/0/generated_tokens", json!([1, 2]), json!([1, 2, 3])),
        ("/0/generated_text", json!("hé"), json!("")),
        ("/0/generated_text", json!("héllo NaN and more"), json!("héllo NaM")),
        ("/0/latency", json!(99), json!(99)),
    ];
    for (pointer, passing, failing) in cases {
        check(golden(), changed(pointer, passing.clone()), "").code(0);
        check(golden(), changed(pointer, failing.clone()), "").code(i32::from(passing != failing));
    }
    check(changed(memory, json!(0)), changed(memory, json!(0)), "").code(1).says(&["above 0"]);
    check(golden(), changed("/throughput", json!(150)), "").code(1).says(&["bless again"]);
}

#[test]
fn a_lost_request_fails_unless_a_subset_is_allowed() {
    check(golden(), changed("/1", Value::Null), "").code(1).says(&["lacks request 1", "--subset"]);
    check(golden(), changed("/1", Value::Null), "--subset").code(0).complains(&["lacks request 1"]);
    check(golden(), changed("/1", Value::Null), "--subset --strict").code(1);
    check(golden(), changed("/2", json!({ "generated_text": "c" })), "")
        .code(1)
        .says(&["no request 2"]);
    check(golden(), json!({ "throughput": 100, "mem-max-allocated-bytes": 1000 }), "")
        .code(1)
        .says(&["0 of 2"]);
    check(golden(), "{}", "").code(1);
    check(changed("/1", json!({ "latency": 1 })), golden(), "")
        .code(1)
        .says(&["request 1", "no field"]);
    check(golden(), changed("/lifetime_prefill_token_count", json!(89)), "--strict")
        .code(0)
        .complains(&["expected 88, got 89"]);
}

#[test]
fn pythons_json_a_string_of_json_and_a_bare_request_are_read() {
    let request =
        r#"{"id": "0", "generated_text": "a \"NaN\" Infinity", "logprobs": [-Infinity, -1]}"#;

    check(request, json!(format!("{{\"0\": {request}}}")), "").code(0).says(&["2 checks passed"]);
    check(request, request.replace("-Infinity", "-1e300"), "").code(1);
    check(request.replace("-Infinity", "NaN"), request.replace("-Infinity", "NaN"), "").code(1);
    check(request, format!("\u{FEFF}{request}\r\n"), "").code(0);
}

#[test]
fn metrics_tolerances_and_formats_can_be_chosen() {
    let slow = || changed("/throughput", json!(50));
    check(golden(), slow(), "--metrics generated_tokens,generated_text").code(0);
    check(golden(), slow(), "--metrics throughput").code(1);
    check(golden(), changed("/0/logprobs", json!([0, 0])), "--metrics throughput").code(0);
    check(changed("/throughput", Value::Null), golden(), "--metrics throughput")
        .code(1)
        .says(&["none to compare"]);
    check(golden(), slow(), "--set tolerance.throughput.slower=0.5").code(0);
    check(golden(), slow(), "--metrics througput").code(2);
    check(golden(), slow(), "--set tolerance.logprob=1")
        .code(2)
        .complains(&["did you mean `logprobs`?"]);
    check(golden(), slow(), "--set run.timed=1").code(2);

    let project = Project::new("");
    project.write("a.json", golden().to_string()).write("b.json", slow().to_string());
    project.runner("check --golden a.json --current b.json --out reports").code(1);
    assert_eq!(project.report("check")["verdict"], "fail");
}

#[test]
fn a_file_of_another_kind_exits_2_with_the_reason() {
    let others = [
        ("", "is empty"),
        ("[1]", "not an object"),
        ("\"text\"", "holds no JSON"),
        (r#"{"0": {"generated_text": "a"#, "truncated"),
        (r#"{"lm loss": {"start_step": 1, "values": {"1": 10.8}}}"#, "no request"),
        (r#"{"0": {"logprobs": "high"}}"#, "request 0: logprobs"),
        (r#"{"throughput": "fast"}"#, "`throughput`"),
    ];
    for (content, cause) in others {
        check(content, golden(), "").code(2).complains(&["a.json", cause]);
        check(golden(), content, "").code(2).complains(&["b.json", cause]);
    }
    check("{}", "{}", "").code(2);
}

#[test]
fn megatrons_own_files_pass_against_themselves_and_fail_with_one_change() {
    let Some(data) = public_data("megatron") else { return };
    for path in glob::glob(&format!("{}/*.json", data.display())).unwrap().flatten() {
        let original = std::fs::read_to_string(path).unwrap();
        check(&original, &original, "--strict").code(0);

        let file: Value = serde_json::from_str(&original).unwrap();
        let request = file
            .as_object()
            .unwrap()
            .iter()
            .rfind(|(_, value)| value.is_object())
            .map_or(String::new(), |(id, _)| format!("/{id}"));
        for field in ["generated_tokens/3", "logprobs/3", "generated_text"] {
            let mut file = file.clone();
            let Some(slot) = file.pointer_mut(&format!("{request}/{field}")) else { continue };
            *slot = match &slot {
                Value::String(text) => json!(
                    text.chars().take(text.chars().count() - 1).chain(['§']).collect::<String>()
                ),
                number => number
                    .as_i64()
                    .map_or(json!(number.as_f64().unwrap() + 0.002), |id| json!(id + 1)),
            };
            check(&original, file, "").code(1).says(&[field.trim_end_matches("/3")]);
        }
    }
}

#[test]
fn routing_is_compared_at_the_goldens_tokens_with_experts_in_any_order() {
    let golden = json!({ "0": { "routing_indices": [[[1, 2]], [[3, 4]]], "routing_indices_token_indices": [0, 2] } });
    let current = |routing: Value| json!({ "0": { "routing_indices": routing } });

    check(&golden, &golden, "").code(0);
    check(&golden, current(json!([[[2, 1]], [[9, 9]], [[4, 3]]])), "").code(0);
    check(&golden, current(json!([[[1, 2]], [[3, 4]], [[3, 5]]])), "")
        .code(1)
        .says(&["token 2 in layer 0"]);
    check(&golden, current(json!([[[1, 2]], [[3, 4]]])), "")
        .code(1)
        .says(&["no routing for token 2"]);
    check(&golden, current(json!([[[1, 2], [1, 2]], [], [[3, 4]]])), "").code(1);
}

#[test]
fn a_model_config_chooses_the_fields_and_none_of_them_is_passed_over() {
    let with_top = |logprob: f64| {
        let mut file = changed("/0/top_n_logprobs", json!([{ "a": -1, "b": logprob }]));
        file["1"]["logprobs"] = json!([-1.0]);
        file
    };
    let mut current = with_top(-2.5);
    current["throughput"] = json!(1);
    current["lifetime_prefill_token_count"] = json!(89);
    let project = Project::new("");
    project.write("a.json", with_top(-2.0).to_string()).write("b.json", current.to_string());

    for (metrics, code) in [
        ("\n  - \"generated_tokens\"\n  - logprobs  # gated", 0),
        ("[logprobs, throughput]", 1),
        ("[logprobs, top_n_logprobs]", 1),
        ("[logprobs, lifetime_prefill_token_count]", 1),
        ("[logprobs, memory_phase_leak]", 1),
        ("", 2),
        ("[logprobs", 2),
    ] {
        project.write("c.yaml", format!("MODEL_ARGS:\n  --bf16: true\nMETRICS: {metrics}\n"));
        project.runner("check --golden a.json --current b.json --model-config c.yaml").code(code);
    }
}
