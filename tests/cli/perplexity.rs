//! Perplexity and KL divergence over a corpus, against `transformers`.

use serde_json::Value;

use crate::generate::{copy, fixture, model, near, refused};
use crate::support::{Project, cell, close, has, text};

/// `base` and `tuned` on 150 documents, which are also there as one text.
fn project(rest: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'generate'
accept = ['guessing']   # the weights are random
run = {{ processes = 1, warmup = 0, timed = 1 }}
inputs.x = {{ corpus = 'c.jsonl', context = 128, max_new_tokens = 2 }}
{}{}{rest}",
        model("base", "model", ""),
        model("tuned", "model", "lora = 'adapter'"),
    ));
    copy(&project, "llama", "model");
    copy(&project, "tokenizer", "model");
    copy(&project, "lora", "adapter");
    project.python(
        r"import pyarrow.parquet
texts = pyarrow.parquet.read_table(ROOT + '/specs/assets/corpus.parquet')['text'].to_pylist()[:150]
open('c.jsonl', 'w').writelines(json.dumps(dict(text=text)) + '\n' for text in texts)
open('c.txt', 'w', encoding='utf-16', newline='\r\n').write('\n\n'.join(texts))",
    );
    project
}

fn quality<'a>(report: &'a Value, model: &str, metric: &str) -> &'a Value {
    &cell(report, model)["quality"][metric]["value"]
}

#[test]
fn perplexity_and_divergence_are_those_of_transformers_from_documents_or_one_text() {
    let project = project("");
    let expected = fixture("perplexity.json");
    for flags in ["", "--set inputs.x.corpus=c.txt"] {
        let report = project.run(flags, 0);

        for model in ["base", "tuned"] {
            let allowed = 1e-5 * expected[model].as_f64().unwrap();
            near(model, quality(&report, model, "perplexity"), &expected[model], allowed);
            assert_eq!(cell(&report, model)["quality"]["perplexity"]["items"], expected["windows"]);
        }
        for metric in ["kl_divergence", "top1_agreement"] {
            near(metric, quality(&report, "tuned", metric), &expected[metric], 2e-4);
        }
        has(&project.read("reports/spec.md"), &["| Perplexity | Change |"]);
    }
}

#[test]
fn limits_gate_on_perplexity_its_change_and_the_divergence() {
    let project = project("[[limit]]\nmetric = 'kl_divergence'\nmax = 0.01");
    let limited = |metric: &str, max: f64, windows: u32| {
        project.runner(&format!(
            "spec.toml --set limit.0.metric={metric} --set limit.0.max={max} --set inputs.x.windows={windows}"
        ))
    };

    limited("kl_divergence", 0.01, 40).code(1).says(&["1 check failed"]);
    limited("kl_divergence", 100.0, 40).code(0).says(&["1 check passed"]);
    limited("kl_divergence", 100.0, 5).code(3).says(&["30 items or more"]);
    limited("perplexity", 10.0, 40).code(1);
    limited("perplexity_change", 1e6, 40).code(0);
    project.write("spec.toml", project.read("spec.toml").replace("max = 0.01", "min = 0"));
    project.runner("spec.toml --set inputs.x.windows=40").code(2).complains(&["cannot fail"]);
}

#[test]
fn perplexities_in_two_vocabularies_are_not_compared() {
    let project = project("[[limit]]\nmetric = 'perplexity_change'\nmax = 1e6");
    project.python(
        "tokenizer = json.load(open('model/tokenizer.json'))
del tokenizer['model']['merges'][5:]
json.dump(tokenizer, open('other.json', 'w'))",
    );

    let report =
        project.run("--set models.tuned.tokenizer=other.json --set inputs.x.windows=40", 1);

    has(&text(&report["warnings"]), &["their tokens differ"]);
}

#[test]
fn a_worker_that_can_only_score_is_given_the_tokens_of_a_model_like_it() {
    let project = project("[models.w]\nbackend = 'worker'\ncommand = ['python3', 'w.py']");
    let worker = "import math, runner_worker, tokenizers
class Uniform:
    def __init__(self, cell):
        self.ids = list(tokenizers.Tokenizer.from_file('model/tokenizer.json').compile().encode(cell.prompt()).ids)[:64]
    def call(self):
        return dict(prompt_tokens=self.ids, generated_tokens=[1])
    def score(self, prompt_tokens, tokens):
        return [-math.log(300)] * len(tokens)
runner_worker.serve(Uniform)";
    project.write("w.py", worker);

    let report = project.run("--set inputs.x.windows=4", 0);

    close(quality(&report, "w", "perplexity"), 300.0);
    has(&text(&report["warnings"]), &["whole distributions"]);
    refused(&project, "--only w", &["cannot tokenise", "`tokenize`"]);
    project.write("w.py", worker.replace("def score", "def other"));
    refused(&project, "--set inputs.x.windows=4", &["cannot score"]);
}

#[test]
fn a_corpus_too_short_or_a_window_too_long_is_refused() {
    let project = project("");
    project.write("short.txt", "the quick brown fox");

    refused(&project, "--set inputs.x.corpus=short.txt", &["one window takes 128"]);
    refused(&project, "--set inputs.x.context=300", &["context is only 256", "lower `context`"]);
}
