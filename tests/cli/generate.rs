//! The task `generate` on the `candle` backend. `scripts/make_llm_fixtures.py` wrote what
//! `transformers` generates with the same models.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Project, Ran, cell, close, failed, has, list, not_run, root, text};

const FIXTURES: &str = "tests/fixtures/llm";
pub const SMOLLM2: &str =
    "hf://HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac";
const HEAD: &str = "task = 'generate'\n[run]\nprocesses = 1\nwarmup = 1\ntimed = 1\n";

/// `rounded.json`'s cases differ by over 1e-3, so no float type can pass for another.
const FLOAT_TOLERANCE: f64 = 2e-4;
/// A quantised product rounds its activations to 8 bits too, which the reference does not.
/// The references of `q8_0` and `q4_0` are over 1 apart.
const QUANTISED_TOLERANCE: f64 = 0.15;

pub fn fixture(name: &str) -> Value {
    serde_json::from_slice(&fs::read(root(FIXTURES).join(name)).unwrap()).unwrap()
}

pub fn tiny(name: &str) -> Value {
    fixture("expected.json")[name].take()
}

/// What `transformers` generates once every matrix of an f32 model is rounded to `kind`.
fn rounded(kind: &str) -> Value {
    fixture("rounded.json")[kind].take()
}

pub fn model(name: &str, path: &str, keys: &str) -> String {
    format!("[models.{name}]\nbackend = 'candle'\npath = '{path}'\n{keys}\n")
}

fn input(name: &str, case: &Value) -> String {
    let settings = case["settings"].as_object().unwrap().iter();
    let settings: String = settings.map(|(key, value)| format!("{key} = {value}\n")).collect();
    format!("[inputs.{name}]\nprompt = {}\n{settings}", case["prompt"])
}

pub fn copy(project: &Project, from: &str, to: &str) {
    for entry in fs::read_dir(root(FIXTURES).join(from)).unwrap().map(Result::unwrap) {
        let name = format!("{to}/{}", entry.file_name().display());
        project.write(&name, fs::read(entry.path()).unwrap());
    }
}

/// Makes a project that has a case as the model `m` and the input `x`, with its own copy of
/// `model/` or `model.gguf`, and of `adapter/`. `more` follows the model's keys.
pub fn project(case: &Value, more: &str) -> Project {
    let project = Project::new("");
    let source = text(&case["model"]);
    let path = if source.ends_with(".gguf") {
        project.write("model.gguf", fs::read(root(FIXTURES).join(source)).unwrap());
        "model.gguf"
    } else {
        copy(&project, &source, "model");
        copy(&project, "tokenizer", "model");
        "model"
    };
    if case["config"].is_object() {
        project.write("model/config.json", case["config"].to_string());
    }
    let mut lora = "";
    if let Some(folder) = case["lora"].as_str() {
        copy(&project, folder, "adapter");
        lora = "lora = 'adapter'";
    }
    let model = model("m", path, &format!("{lora}\n{more}"));
    project.write("spec.toml", format!("{HEAD}{model}{}", input("x", case)));
    project
}

pub fn edit(project: &Project, file: &str, key: &str, value: Value) {
    let mut content: Value = serde_json::from_str(&project.read(file)).unwrap();
    content[key] = value;
    project.write(file, content.to_string());
}

#[track_caller]
pub fn output(project: &Project, flags: &str) -> Value {
    cell(&project.run(flags, 0), "m")["output"].clone()
}

/// The output with our kernels switched off, as they are on a CPU that is not x86-64.
#[track_caller]
pub fn output_on_candles_kernels(project: &Project) -> Value {
    Ran::of(project.command("spec.toml").env("RUNNER_KERNELS", "candle")).code(0);
    let report = project.report("spec");
    has(&text(&cell(&report, "m")["notes"]), &["candle's own kernels"]);
    cell(&report, "m")["output"].clone()
}

/// Whether it is found before running or while loading, the run fails and says why.
#[track_caller]
pub fn refused(project: &Project, flags: &str, parts: &[&str]) {
    let ran = project.runner(&format!("spec.toml {flags}")).code(1);
    has(&format!("{}{}", ran.stdout, ran.stderr), parts);
}

fn distance(candidate: &Value, reference: &Value) -> f64 {
    (candidate.as_f64().unwrap() - reference.as_f64().unwrap()).abs()
}

#[track_caller]
pub fn near(what: &str, candidate: &Value, reference: &Value, tolerance: f64) {
    assert!(
        distance(candidate, reference) <= tolerance,
        "{what}: {candidate} is not within {tolerance} of {reference}"
    );
}

#[track_caller]
pub fn agrees(what: &str, output: &Value, case: &Value) {
    agrees_within(what, output, case, 1e-3);
}

#[track_caller]
fn agrees_within(what: &str, output: &Value, case: &Value, tolerance: f64) {
    for field in ["prompt_tokens", "generated_tokens", "generated_text"] {
        assert_eq!(output[field], case[field], "{what}: {field}");
    }
    assert_eq!(list(&output["logprobs"]).len(), list(&case["logprobs"]).len(), "{what}");
    for (candidate, reference) in list(&output["logprobs"]).iter().zip(list(&case["logprobs"])) {
        near(what, candidate, reference, tolerance);
    }
}

/// Eight-bit weights are so near f32 that the tolerance alone would let f32 pass for them.
#[track_caller]
fn agrees_when_quantised(kind: &str, output: &Value) {
    agrees_within(kind, output, &rounded(kind), QUANTISED_TOLERANCE);
    let unrounded = rounded("f32");
    let differs = list(&output["logprobs"])
        .iter()
        .zip(list(&unrounded["logprobs"]))
        .any(|(candidate, reference)| distance(candidate, reference) > 10.0 * FLOAT_TOLERANCE);
    assert!(differs, "{kind} gave the log-probabilities of f32");
}

/// Rounded weights may fork the tokens later on, so only the first is compared.
#[track_caller]
fn starts_alike(what: &str, output: &Value, case: &Value) {
    assert_eq!(output["prompt_tokens"], case["prompt_tokens"], "{what}");
    assert_eq!(output["generated_tokens"][0], case["generated_tokens"][0], "{what}");
    near(what, &output["logprobs"][0], &case["logprobs"][0], 0.25);
}

#[test]
fn every_architecture_rope_kind_adapter_and_format_gives_transformers_tokens() {
    for (name, case) in fixture("expected.json").as_object().unwrap() {
        println!("{name}");
        let report = project(case, "").run("--threads 1,3", 0);
        assert_eq!(list(&report["cells"]).len(), 2);
        for cell in list(&report["cells"]) {
            let compare = if case["loose"] == true { starts_alike } else { agrees };
            compare(&format!("{name}, {}", cell["id"]), &cell["output"], case);
        }
    }
}

#[test]
fn an_adapter_is_not_rounded_away_by_a_quantised_files_own_kind() {
    let mut case = tiny("gguf-q8_0");
    case["lora"] = json!("lora");
    let merged_in_floats = output(&project(&case, "dtype = 'f32'"), "");

    let report = project(&case, "").run("", 0);
    has(&text(&cell(&report, "m")["notes"]), &["from Q8_0 to F16"]);
    starts_alike("the adapter", &cell(&report, "m")["output"], &merged_in_floats);
}

#[test]
fn narrower_weights_stay_close_to_f32() {
    let mut case = tiny("gguf-q8_0");
    case["model"] = json!("llama");

    for keys in ["dtype = 'f32'", "dtype = 'f16'", "dtype = 'bf16'", "quantize = 'q8_0'"] {
        starts_alike(keys, &output(&project(&case, keys), ""), &case);
    }
    // That alone would hold if `dtype` were ignored, so each type must also give its own rounding.
    for dtype in ["f32", "f16", "bf16"] {
        let case = rounded(dtype);
        let project = project(&case, &format!("dtype = '{dtype}'"));

        agrees_within(dtype, &output(&project, ""), &case, FLOAT_TOLERANCE);
        agrees_within(dtype, &output_on_candles_kernels(&project), &case, FLOAT_TOLERANCE);
    }
}

#[test]
fn quantising_gives_transformers_tokens_for_weights_that_gguf_rounded() {
    for kind in ["q8_0", "q4_0"] {
        let project = project(&rounded(kind), &format!("quantize = '{kind}'"));

        agrees_when_quantised(kind, &output(&project, ""));
    }
}

#[test]
fn candles_own_quantised_kernels_give_those_tokens_too() {
    for kind in ["q8_0", "q4_0"] {
        let project = project(&rounded(kind), &format!("quantize = '{kind}'"));

        agrees_when_quantised(kind, &output_on_candles_kernels(&project));
    }
    let case = tiny("gguf-q8_0");
    starts_alike("a GGUF file", &output_on_candles_kernels(&project(&case, "")), &case);
}

#[test]
fn smollm2_gives_transformers_tokens_with_and_without_an_adapter() {
    let cases = fixture("smollm2.json");
    let adapter = format!("lora = '${{ROOT}}/{FIXTURES}/smollm2-lora'");
    let mut spec =
        format!("{HEAD}{}{}", model("base", SMOLLM2, ""), model("lora", SMOLLM2, &adapter));
    for index in 0..5 {
        let [base, lora] = ["base", "lora"].map(|name| &cases[format!("{name}/p{index}")]);
        assert_ne!(base["generated_tokens"], lora["generated_tokens"]);
        spec += &input(&format!("p{index}"), base);
    }

    let project = Project::new(&spec);
    project.runner("spec.toml --verify").code(0);
    let report = project.report("spec");
    for (id, case) in cases.as_object().unwrap() {
        agrees(id, &cell(&report, id)["output"], case);
    }
}

#[test]
fn eight_bit_weights_take_under_half_the_memory_of_f32() {
    let project = Project::new(&format!(
        "{HEAD}{}{}[inputs.x]\nprompt = 'Hello'\nmax_new_tokens = 4",
        model("float", SMOLLM2, "dtype = 'f32'"),
        model("q8", SMOLLM2, "quantize = 'q8_0'")
    ));

    let report = project.run("", 0);
    let [float, q8] =
        ["float", "q8"].map(|id| cell(&report, id)["metrics"]["peak_rss_bytes"].as_f64().unwrap());
    assert!(q8 < float / 2.0, "{q8} against {float}");
}

#[test]
fn max_length_counts_the_prompt_and_the_tighter_limit_wins() {
    let case = tiny("llama");
    let project = project(&case, "");
    let tokens = list(&case["generated_tokens"]);

    for (room, count) in [(5, 5), (100, 24)] {
        let length = list(&case["prompt_tokens"]).len() + room;
        let output = output(&project, &format!("--set inputs.x.max_length={length}"));
        assert_eq!(list(&output["generated_tokens"]), &tokens[..count]);
    }
}

#[test]
fn any_of_the_end_tokens_stops_and_is_counted_unless_they_are_ignored() {
    let case = tiny("llama");
    let project = project(&case, "");
    let tokens = list(&case["generated_tokens"]);
    let end = (3..20).find(|&index| !tokens[..index].contains(&tokens[index])).unwrap();
    let unused = (0..300).find(|id| !tokens.contains(&json!(id))).unwrap();
    let config = json!({ "eos_token_id": [unused, tokens[end]] });
    project.write("model/generation_config.json", config.to_string());

    let stopped = output(&project, "--set inputs.x.ignore_eos=false");
    assert_eq!(list(&stopped["generated_tokens"]), &tokens[..=end]);
    assert_eq!(list(&stopped["logprobs"]).len(), end + 1);
    agrees("ignore_eos", &output(&project, ""), &case);
}

#[test]
fn sampling_repeats_across_calls_and_processes_and_follows_the_seed() {
    let case = tiny("llama");
    let project = project(&case, "");
    let sample = |flags: &str| {
        let flags = format!("--set inputs.x.temperature=1.5 --set inputs.x.top_p=0.95 {flags}");
        output(&project, &flags)["generated_tokens"].take()
    };

    let once = sample("--set run.seed=1 --set run.warmup=0");
    assert_ne!(once, case["generated_tokens"]);
    assert_eq!(sample("--set run.seed=1 --set run.timed=4 --set run.processes=2"), once);
    assert_ne!(sample("--set run.seed=2"), once);
}

#[test]
fn a_sampled_tokens_logprob_is_the_models_own() {
    let case = tiny("llama");
    // So small a nucleus holds the likeliest token alone, whatever the temperature.
    let flags = "--set inputs.x.temperature=2.0 --set inputs.x.top_p=0.000001";

    agrees("top_p", &output(&project(&case, ""), flags), &case);
}

#[test]
fn one_new_token_has_no_decode_rate() {
    let project = project(&tiny("llama"), "");

    for count in [1, 2] {
        let report = project.run(&format!("--set inputs.x.max_new_tokens={count}"), 0);
        let metrics = &cell(&report, "m")["metrics"];
        assert!(metrics["ttft_ms"].is_number() && metrics["tokens_per_s"].is_number());
        assert_eq!(metrics.get("decode_tokens_per_s").is_some(), count > 1, "{metrics}");
        let process = &cell(&report, "m")["processes"][0];
        let [call, first] =
            ["samples_ms", "first_token_ms"].map(|name| process[name][0].as_f64().unwrap() / 1e3);
        close(&metrics["tokens_per_s"], f64::from(count) / call);
        if let Some(rate) = metrics.get("decode_tokens_per_s") {
            close(rate, f64::from(count - 1) / (call - first));
        }
    }
}

#[test]
fn a_width_that_does_not_fit_the_quantisation_is_named() {
    let report = project(&tiny("narrow"), "quantize = 'q8_0'").run("", 0);

    has(&text(&cell(&report, "m")["notes"]), &["80", "q8_0"]);
}

#[test]
fn a_gpu_that_is_absent_skips_an_optional_model_and_fails_any_other() {
    if cfg!(feature = "cuda") {
        return not_run("this build may find a GPU");
    }
    let project = project(&tiny("llama"), "device = 'cuda'\ngpu_layers = 1");

    failed(&project.run("", 1), "m", &["cuda"]);
    let report = project.run("--set models.m.optional=true", 1);
    assert_eq!(cell(&report, "m")["status"], "skipped");
    has(&text(&cell(&report, "m")["reason"]), &["cuda"]);
}

#[test]
fn parity_scores_the_references_tokens_under_the_candidate() {
    let q8 = model("q8", "model", "quantize = 'q8_0'");
    let project =
        project(&tiny("llama"), &format!("{q8}[[parity]]\nreference = 'm'\ncandidate = 'q8'"));

    let report = project.run("", 0);
    let check = &report["checks"][0];
    assert_eq!(check["verdict"], "pass");
    let detail = |name| check["details"][name].as_f64().unwrap_or_else(|| panic!("{check}"));
    assert!((0.8..=1.0).contains(&detail("top1_agreement")), "{check}");
    assert!((1e-6..0.5).contains(&detail("logprob_difference")), "{check}");
    assert!((1e-9..0.05).contains(&detail("kl_divergence")), "{check}");
    let report = project.run("--set tolerance.kl_divergence=1e-9", 1);
    assert_eq!(report["checks"][0]["verdict"], "fail");
}

#[test]
fn a_prompt_that_is_empty_or_longer_than_the_context_is_refused() {
    let mut case = tiny("llama");

    case["prompt"] = json!("");
    project(&case, "").runner("spec.toml").code(2).complains(&["empty"]);
    case["prompt"] = json!("7".repeat(300));
    let project = project(&case, "");
    failed(&project.run("", 1), "m", &["context"]);
    assert_eq!(list(&output(&project, "--set inputs.x.truncate=200")["prompt_tokens"]).len(), 200);
}

#[test]
fn a_missing_shard_is_named_before_anything_runs() {
    let project = project(&tiny("sharded"), "");
    let shard = "model-00002-of-00002.safetensors";
    fs::remove_file(project.path("model").join(shard)).unwrap();

    project.runner("spec.toml").code(1).complains(&[shard]);
}

#[test]
fn weights_cut_short_in_the_header_or_the_data_are_called_truncated() {
    for (case, file) in [("llama", "model/model.safetensors"), ("gguf-llama3", "model.gguf")] {
        let project = project(&tiny(case), "");
        let whole = fs::read(project.path(file)).unwrap();
        for length in [100, whole.len() / 2, whole.len() - 1] {
            refused(project.write(file, &whole[..length]), "", &["truncated"]);
        }
    }
}

#[test]
fn an_adapter_for_another_model_is_refused() {
    let foreign = project(&tiny("llama"), "lora = 'adapter'");
    copy(&foreign, "smollm2-lora", "adapter");
    refused(&foreign, "", &["adapter"]);

    // Here every name matches, and some shapes do not.
    let misshapen = project(&tiny("narrow"), "lora = 'adapter'");
    copy(&misshapen, "lora", "adapter");
    refused(&misshapen, "", &["adapter"]);
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let config = "model/config.json";
    let adapter = "adapter/adapter_config.json";
    let longrope = json!({ "rope_type": "longrope", "factor": 4.0, "rope_theta": 500.0 });

    for (file, key, value, named) in [
        (config, "model_type", json!("mamba"), "mamba"),
        (config, "rope_scaling", longrope.clone(), "longrope"),
        (config, "rope_parameters", longrope, "longrope"),
        (config, "hidden_act", json!("gelu"), "gelu"),
        (adapter, "use_dora", json!(true), "use_dora"),
    ] {
        let project = project(&tiny("lora"), "");
        edit(&project, file, key, value);
        refused(&project, "", &[named]);
    }
}

#[test]
fn two_rope_tables_that_disagree_are_refused() {
    let project = project(&tiny("llama"), "");
    edit(&project, "model/config.json", "rope_parameters", json!({ "rope_type": "default" }));
    edit(&project, "model/config.json", "rope_scaling", json!({ "type": "yarn", "factor": 4 }));

    refused(&project, "", &["keep one"]);
}

#[test]
fn a_saved_head_is_used_although_the_config_says_tied() {
    let case = tiny("sharded");
    let project = project(&case, "");
    edit(&project, "model/config.json", "tie_word_embeddings", json!(true));

    assert_eq!(output(&project, "")["generated_tokens"], case["generated_tokens"]);
}

#[test]
fn a_margin_is_the_lead_over_the_next_best_token() {
    let case = tiny("llama");

    let margins = output(&project(&case, ""), "")["margins"].take();
    let least = list(&margins).iter().filter_map(Value::as_f64).fold(f64::MAX, f64::min);
    near("first", &margins[0], &case["first_margin"], 2e-4);
    near("least", &json!(least), &case["least_margin"], 2e-4);
}

#[test]
fn candles_own_kernels_which_serve_other_cpus_give_the_same_tokens() {
    let case = tiny("llama");
    let project = project(&case, "");

    assert_eq!(output_on_candles_kernels(&project)["generated_tokens"], case["generated_tokens"]);
    let mut speech =
        project.command("${ROOT}/specs/s3-tiny.toml --verify --set matrix.seconds=[3]");
    Ran::of(speech.env("RUNNER_KERNELS", "candle")).code(0);
}

#[test]
fn shards_may_have_any_names_that_the_index_gives() {
    let case = tiny("sharded");
    let project = project(&case, "");
    let index = "model/model.safetensors.index.json";
    project.write(index, project.read(index).replace("-of-00002", "-of-000002"));
    for shard in 1..=2 {
        let name =
            |count: &str| project.path(&format!("model/model-0000{shard}-of-{count}.safetensors"));
        fs::rename(name("00002"), name("000002")).unwrap();
    }

    agrees("renamed shards", &output(&project, ""), &case);
}

#[test]
fn an_adapter_on_the_embedding_equals_the_model_that_numpy_merged() {
    let mut case = tiny("lora");
    case["model"] = "f32".into();
    let project = project(&case, &model("merged", "merged", ""));
    copy(&project, "f32", "merged");
    copy(&project, "tokenizer", "merged");
    edit(&project, "adapter/adapter_config.json", "target_modules", json!(["embed_tokens"]));
    project.python(
        "def save(path, tensors):
    ends = np.cumsum([0] + [4 * t.size for t in tensors.values()]).tolist()
    header = json.dumps({name: dict(dtype='F32', shape=t.shape, data_offsets=ends[i:i + 2]) for i, (name, t) in enumerate(tensors.items())}).encode()
    open(path, 'wb').write(len(header).to_bytes(8, 'little') + header + b''.join(t.astype('f4').tobytes() for t in tensors.values()))
raw = open('model/model.safetensors', 'rb').read()
start = 8 + int.from_bytes(raw[:8], 'little')
weights = {name: np.frombuffer(raw[start:][slice(*t['data_offsets'])], 'f4').reshape(t['shape']) for name, t in json.loads(raw[8:start]).items() if name[0] != '_'}
a, b = (np.random.default_rng(0).normal(0, 0.3, shape) for shape in [(4, 300), (32, 4)])
base, name = weights['model.embed_tokens.weight'], 'base_model.model.model.embed_tokens.'
save('adapter/adapter_model.safetensors', {name + 'lora_embedding_A': a, name + 'lora_embedding_B': b, name + 'base_layer.weight': base})
save('merged/model.safetensors', {**weights, 'lm_head.weight': base, 'model.embed_tokens.weight': base + 1.5 * (b @ a).T})",
    );

    let report = project.run("", 0);
    let [adapted, merged] = ["m", "merged"].map(|name| &cell(&report, name)["output"]);
    agrees("the adapted embedding", adapted, merged);
}

#[test]
fn what_is_converted_is_noted() {
    let converted = project(&tiny("gguf-q8_0"), "dtype = 'f16'");
    has(&text(&cell(&converted.run("", 0), "m")["notes"]), &["converted from Q8_0 to F16"]);
}
