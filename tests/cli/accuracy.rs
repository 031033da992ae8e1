//! Accuracy on real models. `scripts/make_accuracy_fixture.py` wrote lm-evaluation-harness's scores.

use serde_json::json;

use crate::generate::{SMOLLM2, fixture, model};
use crate::support::{Project, cell, close, has, list, root, text};

const HEAD: &str = "task = 'generate'\nrun = { processes = 1, warmup = 0, timed = 1 }\n";

#[test]
fn each_choice_is_the_harness_s_with_shots_and_in_a_chat() {
    let expected = fixture("harness.json");
    let inputs = list(&expected["cases"]).iter().enumerate().map(|(at, case)| {
        format!("[inputs.case{at}]\nprompts = 'questions.parquet'\nchoices = 'choices'\ntruth = 'gold'\nshots = {}\nchat = {}\n", case["shots"], case["chat"])
    });
    let project = Project::new(&format!(
        "{HEAD}[generate]\ntemplate = \"{{{{ query }}}}\\nAnswer:\"\nshots_from = 'shots.json'\nmax_new_tokens = 1\n{}{}",
        model("m", SMOLLM2, ""),
        inputs.collect::<String>()
    ));
    project
        .write("expected.json", expected.to_string())
        .write("shots.json", expected["shots"].to_string());
    let answers = project.python(
        "import pyarrow, pyarrow.parquet
expected = json.load(open('expected.json'))
pyarrow.parquet.write_table(pyarrow.Table.from_pylist(expected['questions']), 'questions.parquet')
for case in expected['cases']:
    lengths = [[len(own) for own in row['choices']] for row in expected['questions']]
    chosen = zip(np.argmax(case['scores'], 1), np.argmax(np.divide(case['scores'], lengths), 1))
    print(''.join(hashlib.sha256(b'%d %d' % pair).hexdigest()[:4] for pair in chosen))",
    );
    let report = project.run("", 0);

    for (at, (case, answers)) in list(&expected["cases"]).iter().zip(answers.lines()).enumerate() {
        let cell = cell(&report, &format!("m/case{at}"));
        assert_eq!(cell["output"]["graded"]["answers"], answers, "{at}");
        close(&cell["quality"]["accuracy"]["value"], case["figures"][0].as_f64().unwrap());
        close(&cell["quality"]["accuracy_norm"]["value"], case["figures"][1].as_f64().unwrap());
    }
}

/// Copies of the model: one whose template leaves out what the user said, as a template for
/// another layout of messages does, and one whose first layer is zeros.
const SABOTAGE: &str = "
import glob, shutil, struct
weights = max(glob.glob(os.environ['RUNNER_CACHE'] + '/**/*SmolLM2-135M-Instruct*/**/model.safetensors', recursive=True))
for name in 'templated', 'zeroed':
    shutil.copytree(os.path.dirname(weights), name, copy_function=shutil.copyfile)
config = json.load(open('templated/tokenizer_config.json'))
config['chat_template'] = config['chat_template'].replace(\"message['content']\", \"(message['value'] or '')\")
json.dump(config, open('templated/tokenizer_config.json', 'w'))
with open('zeroed/model.safetensors', 'r+b') as file:
    [size] = struct.unpack('<Q', file.read(8))
    for name, tensor in json.loads(file.read(size)).items():
        if name.startswith('model.layers.0.'):
            start, end = tensor['data_offsets']
            file.seek(8 + size + start)
            file.write(bytes(end - start))
";

#[test]
fn a_wrong_chat_template_and_a_zeroed_layer_fail_accuracy_change() {
    let spec = format!(
        "{HEAD}[inputs.quiz]\nprompts = {}\nchoices = 'choices'\ntruth = 'answer'\nchat = true\nsamples = 100\nmax_new_tokens = 1\n{}",
        json!(root("specs/assets/quiz.jsonl")),
        model("sound", SMOLLM2, "quantize = 'q8_0'"),
    );
    let project = Project::new(&spec);
    project.run("--set inputs.quiz.samples=1", 0);
    project.python(SABOTAGE);
    let broken =
        ["templated", "zeroed"].map(|name| model(name, name, "quantize = 'q8_0'")).concat();
    project.write(
        "spec.toml",
        format!("{spec}{broken}[[limit]]\nmetric = 'accuracy_change'\nmin = -0.02"),
    );
    let report = project.run("", 1);

    assert_eq!(list(&report["checks"]).len(), 2);
    for check in list(&report["checks"]) {
        assert_eq!(check["verdict"], "fail", "{check}");
        has(&text(&check["message"]), &["accuracy_change is -0."]);
    }
    // 134,515,008 parameters, less those of the norms, at 34 bytes for 32.
    assert_eq!(report["decision"][0]["model_bytes"], (134_515_008 - 61 * 576) / 32 * 34);
}
