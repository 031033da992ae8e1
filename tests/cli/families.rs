//! Qwen3 and Gemma 3 against `transformers`, and what happens to a model of any other kind.

use serde_json::json;

use crate::generate::{
    agrees, edit, fixture, output, output_on_candles_kernels, project, refused, tiny,
};
use crate::support::{Project, has};

#[test]
fn each_family_gives_transformers_tokens_on_our_kernels_and_on_candles() {
    for (name, case) in fixture("families.json").as_object().unwrap() {
        let project = project(case, "");

        agrees(name, &output(&project, ""), case);
        agrees(name, &output_on_candles_kernels(&project), case);
    }
}

#[test]
fn gemmas_language_model_is_taken_out_of_one_that_also_sees_pictures() {
    let case = &fixture("families.json")["gemma3"];
    let project = project(case, "");
    project.python(
        "inner = json.load(open('model/config.json'))
del inner['architectures']
outer = dict(model_type='gemma3', architectures=['Gemma3ForConditionalGeneration'], text_config=inner, vision_config={})
json.dump(outer, open('model/config.json', 'w'))
saved = open('model/model.safetensors', 'rb').read()
end = 8 + int.from_bytes(saved[:8], 'little')
header = {'language_model.' + name: entry for name, entry in json.loads(saved[8:end]).items() if name[0] != '_'}
size = len(saved) - end
header['vision_tower.weight'] = dict(dtype='F32', shape=[1], data_offsets=[size, size + 4])
header = json.dumps(header).encode()
open('model/model.safetensors', 'wb').write(len(header).to_bytes(8, 'little') + header + saved[end:] + bytes(4))",
    );

    agrees("gemma3", &output(&project, ""), case);
}

#[test]
fn a_key_that_changes_the_answer_or_is_unknown_is_refused() {
    let unknown = project(&tiny("llama"), "");
    edit(&unknown, "model/config.json", "residual_multiplier", json!(0.2));
    refused(&unknown, "", &["residual_multiplier"]);

    let project = project(&tiny("llama"), "");
    edit(&project, "model/config.json", "final_logit_softcapping", json!(30.0));
    refused(
        &project,
        "",
        &["final_logit_softcapping", "builtin = \"transformers\"", "files.model = \"model\""],
    );
}

#[test]
fn a_nan_is_traced_to_its_layer() {
    let project = project(&tiny("llama"), "");
    project.python(
        "saved = bytearray(open('model/model.safetensors', 'rb').read())
end = 8 + int.from_bytes(saved[:8], 'little')
at = end + json.loads(saved[8:end])['model.layers.1.mlp.down_proj.weight']['data_offsets'][0]
saved[at:at + 2] = b'\\xff\\xff'
open('model/model.safetensors', 'wb').write(saved)",
    );

    refused(&project, "", &["NaN", "layer 1 on"]);
}

#[test]
fn an_architecture_that_we_lack_is_refused_before_its_weights_are_downloaded() {
    let project = Project::new(
        "task = 'generate'
models.m = { backend = 'candle', path = 'hf://distilbert/distilgpt2' }
inputs.x.prompt = 'a'",
    );
    let lines = ["builtin = \"transformers\"", "files.model = \"hf://distilbert/distilgpt2\""];

    let ran = crate::support::Ran::of(
        project.command("spec.toml").env("RUNNER_CACHE", project.path("cache")),
    );

    assert!(!ran.code(1).complains(&lines).stderr.contains("safetensors"));
    project.runner("init hf://distilbert/distilgpt2").code(0);
    has(&project.read("runner.toml"), &lines);
}
