//! GGUF files as the `gguf` package writes them: each kind of weight, split files, and SentencePiece.

use serde_json::Value;

use crate::generate::{model, output, refused};
use crate::support::{Project, Ran, cell, has, list, text};

const HEAD: &str = "task = 'generate'
run = { processes = 1, warmup = 0, timed = 1 }
inputs.x = { prompt = 'the quick brown fox', max_new_tokens = 24, ignore_eos = true }
";
const TOKENIZER: &str = "tokenizer = '${ROOT}/tests/fixtures/llm/tokenizer/tokenizer.json'";

/// `m` has weights of the kind that a Python expression gives, and `floats` the same values.
fn against_floats(kind: &str) -> Project {
    let project = Project::new(&format!(
        "{HEAD}{}{}[[parity]]
reference = 'floats'
candidate = 'm'
tolerance = {{ top1_agreement = 0.85, logprob_difference = 0.02, kl_divergence = 3e-4 }}",
        model("floats", "floats.gguf", TOKENIZER),
        model("m", "m.gguf", TOKENIZER),
    ));
    project.python(&format!(
        "from gguf_models import write\nwrite('m.gguf', {kind})\nwrite('floats.gguf', {kind}, True)"
    ));
    project
}

#[test]
fn each_kind_predicts_as_the_weights_that_the_gguf_package_dequantises() {
    for kind in ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL"] {
        let project = against_floats(&format!("'{kind}'"));

        let report = project.run("--verify", 0);

        has(&text(&cell(&report, "m")["notes"]), &["100 % of the weights ran on", kind]);
        Ran::of(project.command("spec.toml --verify").env("RUNNER_KERNELS", "candle")).code(0);
    }
}

#[test]
fn a_kind_with_no_tuned_kernel_runs_with_a_doubt_that_gives_its_share() {
    let project =
        against_floats("lambda name: dict(ffn_up='Q2_K', attn_v='Q3_K').get(name[6:], 'Q4_K')");

    let report = project.run("--processes 1 --warmup 0 --timed 1", 0);

    if cfg!(target_arch = "x86_64") {
        // They are two of seven matrices of 256 rows, beside an output matrix of 300.
        let share = "24 % of the weights ran on candle's own kernels";
        has(&text(&report["warnings"]), &[share, "Q3_K and Q2_K", "llama-cpp"]);
    }
}

#[test]
fn any_other_kind_is_refused_by_name_with_the_lines_that_run_it() {
    let project = Project::new(&format!("{HEAD}{}", model("m", "m.gguf", TOKENIZER)));
    project.python("import gguf_models\ngguf_models.write('m.gguf', 'IQ4_XS')");

    refused(&project, "", &["IQ4_XS", "builtin = \"llama-cpp\"", "files.model = \"m.gguf\""]);
}

#[test]
fn a_split_model_equals_the_whole_one_and_a_missing_part_is_named() {
    let project = Project::new(&format!("{HEAD}{}", model("m", "whole.gguf", TOKENIZER)));
    project.python(
        "from gguf_models import write
write('whole.gguf', 'Q4_K')
write('m.gguf', 'Q4_K', split_max_tensors=5)",
    );
    let part = |number| format!("m-0000{number}-of-00003.gguf");
    let naming = |file: &str| format!("--set models.m.path={file}");

    assert_eq!(output(&project, &naming(&part(1))), output(&project, ""));

    let report = project.run(&naming(&part(1)), 0);
    assert_eq!(list(&report["assets"]).len(), 4, "three parts and the tokenizer");
    refused(&project, &naming(&part(2)), &["later part", &part(1)]);
    std::fs::copy(project.path(&part(1)), project.path("renamed.gguf")).unwrap();
    refused(&project, &naming("renamed.gguf"), &["one of 3 parts"]);
    std::fs::remove_file(project.path(&part(3))).unwrap();
    refused(&project, &naming(&part(1)), &[&part(3)]);
}

#[test]
fn a_sentencepiece_vocabulary_gives_sentencepieces_ids() {
    let project = Project::new(&format!(
        "task = 'generate'\ninputs.x = {{ prompts = 'texts.json', max_new_tokens = 1 }}\n{}",
        model("m", "m.gguf", "")
    ));
    for adds_a_space in ["True", "False"] {
        let expected = project.python(&format!(
            r"import gguf_models, sentencepiece
lines = ['the quick brown fox jumps over the lazy dog', 'then the other foxes rest there'] * 20
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(lines), model_prefix='s', vocab_size=300, model_type='bpe', byte_fallback=True, minloglevel=2,
    normalization_rule_name='identity', remove_extra_whitespaces=False, add_dummy_prefix={adds_a_space})
model = sentencepiece.SentencePieceProcessor('s.model')
gguf_models.write('m.gguf', 'Q8_0', tokenizer=gguf_models.sentencepiece_metadata(model, {adds_a_space}))
texts = ['the other fox', ' over  there\nthen', 'café 😀 brothers', 'theretheotherthe']
json.dump(texts, open('texts.json', 'w'))
print(model.encode(texts, add_bos=True))"
        ));

        let first = output(&project, "--verify");

        let answers = [&first].into_iter().chain(list(&first["others"]));
        let actual: Value = answers.map(|answer| answer["prompt_tokens"].clone()).collect();
        assert_eq!(actual, serde_json::from_str::<Value>(&expected).unwrap());
    }
}
