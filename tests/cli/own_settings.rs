//! What a language model's own files say of how it generates, and of its tokens.

use std::process::Command;

use serde_json::{Value, json};

use crate::generate::{edit, fixture, model, output, project, refused, tiny};
use crate::support::{Project, cell, failed, has, list, not_run, text};

#[test]
fn a_models_own_penalty_gives_transformers_tokens_unless_the_spec_has_another() {
    let mut case = tiny("llama");
    let penalised = &fixture("prompts.json")["penalty"];
    case["prompt"] = penalised["prompt"].clone();
    case["settings"] = json!({ "max_new_tokens": 24, "ignore_eos": true });
    let project = project(&case, "[golden]\ncheck = ['outputs']");
    let plain = output(&project, "--bless");

    // transformers reads the second only where it finds no first.
    edit(&project, "model/config.json", "repetition_penalty", json!(1.5));
    for file in ["config.json", "generation_config.json"] {
        let report = project.run("", 1);

        assert_eq!(cell(&report, "m")["output"]["generated_tokens"], penalised["generated_tokens"]);
        has(&text(&report["checks"]), &[&format!("penalty was 1.5, from {file}")]);
        has(&project.read("reports/spec.md"), &["Repetition penalty"]);
        edit(&project, "model/config.json", "repetition_penalty", json!(9));
        project.write("model/generation_config.json", r#"{"repetition_penalty": 1.5}"#);
    }
    for setting in ["repetition_penalty=1", "generation_config=false"] {
        let own = output(&project, &format!("--set generate.{setting}"));

        assert_eq!(own["generated_tokens"], plain["generated_tokens"]);
        assert_eq!(own["penalty"], json!({ "value": 1.0 }));
    }
}

#[test]
fn candle_and_the_transformers_worker_refuse_the_same_keys_by_name() {
    let worker = "[models.w]\nbackend = 'worker'\nbuiltin = 'transformers'\nfiles.model = 'model'";
    let project = project(&tiny("llama"), worker);
    // The worker refuses before it uses either package.
    project.write("torch.py", "__version__ = '0'").write("transformers.py", "__version__ = '0'");
    let config = r#"{
        "_from_model_config": true, "do_sample": true, "temperature": 0.7, "top_k": 20, "min_p": 0.1,
        "max_length": 4, "length_penalty": 2, "min_length": 0, "guidance_scale": 1.0,
        "begin_suppress_tokens": [], "token_healing": false, "stop_strings": null,
        "bad_words_ids": [[3]], "cache_implementation": "quantized", "forced_bos_token_id": 0,
        "invented": 1, "min_new_tokens": 2, "no_repeat_ngram_size": 3, "num_beams": 4,
        "repetition_penalty": "1.1", "suppress_tokens": [5]
    }"#;
    project.write("model/generation_config.json", config);

    let report = project.run("", 1);

    let names = "generation_config.json sets `bad_words_ids`, `cache_implementation`, \
        `forced_bos_token_id`, `invented`, `min_new_tokens`, `no_repeat_ngram_size`, `num_beams`, \
        `repetition_penalty`, `suppress_tokens`, which";
    for model in ["m", "w"] {
        failed(&report, model, &[names, "`generation_config = false`"]);
    }
    let way_out = project.run("--set generate.generation_config=false", 1);
    assert_eq!(
        cell(&way_out, "m")["output"]["generated_tokens"],
        tiny("llama")["generated_tokens"]
    );
}

fn gguf_project(input: &str) -> Project {
    Project::new(&format!(
        "task = 'generate'\nrun = {{ processes = 1, warmup = 0, timed = 1 }}\n\
         inputs.x = {{ {input} }}\n{}",
        model("m", "m.gguf", "")
    ))
}

/// `arguments` are those of `gguf_models.byte_level_metadata`.
fn write_gguf(project: &Project, arguments: &str) {
    project.python(&format!(
        "from gguf_models import *\nwrite('m.gguf', 'Q8_0', True, tokenizer=byte_level_metadata({arguments}))"
    ));
}

/// The expected ids are those of `llama-tokenize` on the same files.
#[test]
fn a_gguf_prompt_has_llama_cpps_tokens() {
    let project = gguf_project(r#"prompt = "e\u0301</s>12", max_new_tokens = 1"#);
    let cases = [
        ("qwen2", "", json!([101, 204, 129, 299, 49, 50])),
        ("deepseek-r1-qwen", "", json!([101, 204, 129, 299, 49, 50])),
        (
            "falcon3",
            "'tokenizer.ggml.add_eos_token': True",
            json!([257, 101, 204, 129, 299, 256, 258]),
        ),
    ];
    for (name, keys, expected) in cases {
        write_gguf(&project, &format!("'{name}', {{299: '</s>'}}, {{{keys}}}"));

        assert_eq!(output(&project, "")["prompt_tokens"], expected, "{name}");
    }
}

#[test]
fn a_gguf_answer_ends_where_llama_cpps_does() {
    let project = gguf_project("prompt = 'a', max_new_tokens = 3");
    write_gguf(&project, "");
    let first = output(&project, "")["generated_tokens"][0].clone();
    let cases = [
        (format!("texts={{{first}: '</s>'}}"), 1),
        (format!("texts={{{first}: '<|file_sep|>'}}"), 1),
        (format!("keys={{'tokenizer.ggml.fim_pad_token_id': {first}}}"), 1),
        (format!("texts={{{first}: '<PAD>'}}, keys={{'tokenizer.ggml.fim_pad_token_id': 299}}"), 3),
        (format!("texts={{{first}: '<|end|>', 298: '<|call|>', 299: '<|return|>'}}"), 3),
    ];
    for (arguments, length) in cases {
        write_gguf(&project, &arguments);

        assert_eq!(list(&output(&project, "")["generated_tokens"]).len(), length, "{arguments}");
    }
}

#[test]
fn a_gguf_setting_that_is_not_followed_or_a_vast_header_is_refused() {
    let project = gguf_project("prompt = 'a', max_new_tokens = 1");
    write_gguf(&project, "keys={'llama.attention.causal': False}");
    refused(&project, "", &["m.gguf", "`llama.attention.causal` is false"]);

    let keys = "'general.sampling.temp': 0.7, 'general.sampling.mirostat': 2, \
        'tokenizer.ggml.suppress_tokens': [5]";
    write_gguf(&project, &format!("keys={{{keys}}}"));
    refused(&project, "", &["sets `general.sampling.mirostat`, `tokenizer.ggml.suppress_tokens`,"]);

    // One text, and then one list of bytes.
    for value in ["pack('<IQ', 8, 64 << 20)", "pack('<IIQ', 9, 0, 4_000_000)"] {
        project.python(&format!(
            "from struct import pack
with open('m.gguf', 'wb') as file:
    file.write(b'GGUF' + pack('<IQQQ', 3, 0, 1, 1) + b'k' + {value})
    file.truncate(65 << 20)"
        ));
        refused(&project, "", &["m.gguf", "maximum of 64 MiB"]);
    }
}

#[test]
fn a_gguf_files_penalty_gives_llama_servers_text() {
    if Command::new("llama-server").arg("--version").output().is_err() {
        return not_run("it needs llama-server on the PATH");
    }
    // This answer has no near tie, and is another if the penalty reaches further back.
    let project = gguf_project("prompt = 'a sea', max_new_tokens = 20");
    let server = "[models.s]\nbackend = 'openai'\nfiles.model = 'm.gguf'\n\
        command = ['llama-server', '-m', '${model}', '--port', '${PORT}', '-t', '1', '-c', '256']";
    project.write("spec.toml", project.read("spec.toml") + server);
    // llama-server refuses an answer that is not UTF-8, so no token is a part of a character.
    let texts = "{id: f'w{id}' for id in range(127, 256)}";
    let keys = "{'general.sampling.penalty_repeat': 1.9, 'general.sampling.penalty_last_n': 8}";
    write_gguf(&project, &format!("texts={texts}, keys={keys}"));

    // A request turns the file's penalty off, unless that field is left out.
    let as_in_the_file = "--set models.s.extra_body.repeat_penalty={remove=true}";
    let answers = [as_in_the_file, "--set generate.repetition_penalty=1"].map(|flags| {
        let report = project.run(&format!("--verify {flags}"), 0);
        let [own, served] = ["m", "s"].map(|name| cell(&report, name)["output"].clone());
        assert_eq!(own["generated_text"], served["generated_text"], "{flags}");
        own
    });

    let [penalised, plain]: [Value; 2] = answers;
    assert_ne!(penalised["generated_text"], plain["generated_text"]);
    let penalty = json!({ "value": 1.9, "last_tokens": 8, "file": "the GGUF file" });
    assert_eq!(penalised["penalty"], penalty);
}
