//! Corpora of prompts, sweeps of a prompt's length, and the settings of sampling.

use serde_json::{Value, json};

use crate::generate::{agrees, copy, fixture, model, output, refused, tiny};
use crate::support::{Project, cell, close, has, list};

fn project(input: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'generate'
run = {{ processes = 1, warmup = 0, timed = 1 }}
generate = {{ max_new_tokens = 24, ignore_eos = true }}
{}[inputs.x]
{input}",
        model("m", "model", "")
    ));
    copy(&project, "llama", "model");
    copy(&project, "tokenizer", "model");
    project
}

#[test]
fn each_prompt_of_a_corpus_is_answered_as_if_alone_and_each_is_checked() {
    let project = project("prompts = 'p.jsonl'\n[golden]\ncheck = ['outputs']");
    let case = tiny("llama");
    let write = |texts: [&Value; 3]| {
        project
            .write("p.jsonl", texts.map(|text| json!({ "prompt": text }).to_string()).join("\n"));
    };
    write([&json!("the fox"), &case["prompt"], &json!("a dog")]);

    let report = project.run("--bless", 0);

    let measured = cell(&report, "m");
    agrees("the second", &measured["output"]["others"][0], &case);
    let seconds = measured["latency_ms"]["mean"].as_f64().unwrap() / 1e3;
    close(&measured["metrics"]["tokens_per_s"], 3.0 * 24.0 / seconds);
    write([&json!("the fox"), &case["prompt"], &json!("a cat")]);
    project.runner("spec.toml").code(1).says(&["1 of 3 answers differ", "prompt 3"]);
}

#[test]
fn a_chat_keeps_its_roles_and_loses_its_last_answer_in_any_format() {
    let project = project("prompts = 'plain.jsonl'");
    let case = &fixture("prompts.json")["chat"];
    project.python(&format!(
        "import pyarrow, pyarrow.parquet
chat = {} + [dict(role='assistant', content='they rest')]
names = dict(user='human', assistant='gpt', system='system')
shared = [{{'from': names[turn['role']], 'value': turn['content']}} for turn in chat]
json.dump(dict(messages=chat), open('plain.jsonl', 'w'))
json.dump(dict(messages=shared), open('sharegpt.jsonl', 'w'))
pyarrow.parquet.write_table(pyarrow.table(dict(id=[1], messages=[chat], tools=[None])), 'chat.parquet')
pyarrow.parquet.write_table(pyarrow.table(dict(messages=[chat], tools=[[dict(name='f')]])), 'tools.parquet')",
        case["messages"]
    ));

    for file in ["plain.jsonl", "sharegpt.jsonl", "chat.parquet"] {
        let output = output(&project, &format!("--set inputs.x.prompts={file}"));

        assert_eq!(output["prompt_tokens"], case["ids"], "{file}");
    }
    refused(&project, "--set inputs.x.prompts=tools.parquet", &["row 1", "it has `tools`"]);
    project.write("bad.jsonl", "{\"messages\": [{\"content\": \"no role\"}]}");
    refused(&project, "--set inputs.x.prompts=bad.jsonl", &["bad.jsonl", "row 1", "`role`"]);
}

#[test]
fn a_python_worker_that_knows_one_prompt_answers_a_corpus_with_its_resets_off_the_clock() {
    let project =
        project("prompts = 'p.txt'\n[models.w]\nbackend = 'worker'\ncommand = ['python3', 'w.py']");
    project.write("p.txt", (1..=20).map(|length| "a".repeat(length) + "\n").collect::<String>());
    project.write(
        "w.py",
        "import time, runner_worker
now = [0]
time.perf_counter_ns = lambda: now[0]
class Model:
    def __init__(self, cell):
        self.cell = cell
    def reset(self):
        now[0] += 500_000_000
    def call(self):
        now[0] += 2_000_000
        self.cell.first_token()
        now[0] += 1_000_000
        return dict(generated_tokens=[len(self.cell.prompt()), 0])
runner_worker.serve(Model)",
    );

    refused(&project, "--only w", &["p.txt", "more than 16 prompts", "`samples`"]);
    let report = project.run("--only w --set generate.samples=16", 0);

    let worker = cell(&report, "w");
    assert_eq!(worker["output"]["others"][14]["generated_tokens"], json!([16, 0]));
    close(&worker["metrics"]["ttft_ms"], 2.0);
    close(&worker["metrics"]["decode_tokens_per_s"], 1000.0);
    close(&worker["latency_ms"]["mean"], 16.0 * 3.0);
    let chat = json!({ "messages": fixture("prompts.json")["chat"]["messages"] });
    project.write("chat.jsonl", chat.to_string());
    refused(&project, "--only w --set inputs.x.prompts=chat.jsonl", &["cell.messages()"]);
}

#[test]
fn a_sweep_has_prompts_of_exactly_each_length_and_draws_both_rates() {
    let project = project("prompt_tokens = '{{ length }}'\n[matrix]\nlength = [1, 20, 200]");

    let report = project.run("", 0);

    for cell in list(&report["cells"]) {
        assert_eq!(cell["axes"]["length"], list(&cell["output"]["prompt_tokens"]).len());
    }
    has(&project.read("reports/spec.prefill.svg"), &["Prefill in tokens/s by length"]);
    has(&project.read("reports/spec.decoding.svg"), &["Decoding in tokens/s by length"]);
}

#[test]
fn a_repetition_penalty_gives_transformers_tokens() {
    let case = &fixture("prompts.json")["penalty"];
    let project = project(&format!("prompt = {}\nrepetition_penalty = 1.5", case["prompt"]));

    assert_eq!(output(&project, "")["generated_tokens"], case["generated_tokens"]);
}

#[test]
fn sampling_among_the_best_one_is_greedy() {
    let case = tiny("llama");
    let project = project(&format!("prompt = {}\ntemperature = 5", case["prompt"]));

    assert_ne!(output(&project, "")["generated_tokens"], case["generated_tokens"]);
    assert_eq!(
        output(&project, "--set inputs.x.top_k=1")["generated_tokens"],
        case["generated_tokens"]
    );
}
