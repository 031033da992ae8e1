//! `runner explain`, on real runtimes, against faults whose place is known.

use serde_json::Value;

use crate::support::{Project, has, list, root, text};

const PARITY: &str = "[[parity]]\nreference = 'a'\ncandidate = 'b'\n";
const ONNX: &str = "backend = 'onnx'\npath = '${ROOT}/specs/assets/shapes.onnx'";
const TFLITE: &str = "backend = 'tflite'\npath = '${ROOT}/specs/assets/shapes.tflite'";
const FAULTY: &str = "backend = 'onnx'\npath = 'faulty.onnx'";

fn classifiers(reference: &str, candidate: &str) -> Project {
    Project::new(&format!(
        "task = 'infer'\n[models.a]\n{reference}\n[models.b]\n{candidate}\n\
         [inputs.x]\nimage = '${{ROOT}}/specs/assets/pictures'\n{PARITY}tolerance.atol = 0.02\n"
    ))
}

fn plant(project: &Project, node: &str, fault: &str) {
    project.python(&format!("import faults\nassert faults.plant(ROOT + '/specs/assets/shapes.onnx', 'faulty.onnx', '{node}', '{fault}')"));
}

fn explain(project: &Project, flags: &str) -> Value {
    project.runner(&format!("explain spec.toml {flags}")).code(0);
    project.valid("reports/spec.explain.json", "explain")
}

#[test]
fn a_planted_fault_is_blamed_across_runtimes_on_either_side() {
    for (node, fault) in [("conv1", "padding"), ("conv8", "negated"), ("conv14", "bias")] {
        for (side, project) in
            [("reference", classifiers(FAULTY, TFLITE)), ("candidate", classifiers(TFLITE, FAULTY))]
        {
            plant(&project, node, fault);
            let pair = &explain(&project, "--set parity.0.tolerance.atol=1e-9")["pairs"][0];

            let blamed = text(&pair["blame"][side]).replace("relu", "conv");
            assert_eq!(blamed, node, "{side}: {}", pair["summary"]);
        }
    }
}

#[test]
fn a_sound_pair_gets_no_blame_and_every_file_is_written() {
    let project = classifiers(ONNX, TFLITE);
    let before = std::fs::read(root("specs/assets/shapes.tflite")).unwrap();
    let found = explain(&project, "");
    let pair = &found["pairs"][0];

    assert!(pair["blame"].is_null() && pair["parity"] == "pass");
    assert!(list(&pair["layers"]).len() >= 20);
    assert!(list(&pair["layers"]).iter().all(|layer| layer["error"].as_f64().unwrap() < 0.06));
    assert_eq!(before, std::fs::read(root("specs/assets/shapes.tflite")).unwrap());
    for (profile, device) in list(&found["profiles"]).iter().zip(["cpu", "xnnpack"]) {
        let operators = list(&profile["operators"]);
        let convolutions = operators
            .iter()
            .filter(|one| ["Conv", "Fully"].iter().any(|word| text(&one["type"]).contains(word)));
        assert_eq!(convolutions.filter(|one| one["device"] == device).count(), 18);
        let total: f64 = operators.iter().map(|one| one["ms"].as_f64().unwrap()).sum();
        assert!(total > 0.0 && total <= profile["call_ms"].as_f64().unwrap());
    }
    assert!(
        list(&found["differences"][0]["families"])
            .iter()
            .any(|one| one["family"] == "convolution" && one["ci95"].is_array())
    );
    has(
        &project.read("reports/spec.explain.md"),
        &["No layer is blamed", "spec.explain.layers-1.svg"],
    );
    has(&project.read("reports/spec.explain.html"), &["Error in % along the graph", "Time in ms"]);
    has(&project.read("reports/spec.explain.trace.json"), &["traceEvents", "\"ph\":\"X\""]);
}

#[test]
fn errors_of_a_quantised_model_are_numpys_and_its_list_suits_the_quantiser() {
    // The reference computation fuses nothing, and a fused softmax rounds in another way.
    let project = Project::new(&format!(
        "task = 'infer'\n[models.a]\n{ONNX}\n[models.b]\n{FAULTY}\noptimization = 'basic'\n\
         [inputs.x]\nnpy = 'x.npy'\n{PARITY}tolerance = {{ atol = 0, rtol = 0 }}"
    ));
    let start = "import faults\nsource = ROOT + '/specs/assets/shapes.onnx'\n\
                 feeds = {'image': 255 * np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}\n";
    project.python(&format!("{start}np.save('x.npy', feeds['image'])\nfaults.quantise(source, 'faulty.onnx', [{{'image': feeds['image'] * 0.6}}])"));
    let pair = &explain(&project, "")["pairs"][0];

    assert!(list(&pair["layers"]).iter().all(|layer| layer["paired_by_name"] == true));
    assert!(
        list(&pair["layers"])
            .iter()
            .any(|layer| layer["clipped"].as_f64() > Some(0.01) && layer["step"].is_number())
    );
    project.python(&format!(
        "{start}import onnx\npair = json.load(open('reports/spec.explain.json'))['pairs'][0]\nlayers = pair['layers'][1:]\n\
         for key, expected in [('error', faults.errors(source, 'faulty.onnx', feeds, layers)),\n\
         ('local_error', faults.local_errors(source, 'faulty.onnx', feeds, layers, layers))]:\n \
         np.testing.assert_allclose([layer[key] for layer in layers], expected, rtol=0.05, atol=2e-3)\n\
         assert set() < set(pair['leave_in_float']) <= {{node.name for node in onnx.load(source).graph.node}}"
    ));
}

#[test]
fn inputs_that_already_differ_are_named_and_no_layer_is() {
    for (reference, candidate) in [(ONNX, ONNX), (TFLITE, TFLITE), (ONNX, TFLITE)] {
        let project = classifiers(reference, &format!("{candidate}\nchannels = 'bgr'"));
        let pair = &explain(&project, "--set parity.0.tolerance.atol=1e-9")["pairs"][0];

        assert!(pair["cause"] == "inputs" && pair["blame"].is_null(), "{}", pair["summary"]);
    }
}

#[test]
fn a_mismatch_that_exposing_removes_is_not_blamed_on_a_layer() {
    // With `y` exposed, the runtime can no longer fold the multiplication into the convolution.
    let project = Project::new(&format!(
        "task = 'infer'\n[models.a]\n{FAULTY}\noptimization = 'none'\n[models.b]\n{FAULTY}\noptimization = 'basic'\n\
         [inputs.x]\nrandom = true\n{PARITY}tolerance = {{ atol = 0, rtol = 0 }}"
    ));
    project.python(
        "import onnx.parser\nonnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: [\"\": 21]> \
         g (float[1, 1, 32, 32] x) => (float[1, 1, 32, 32] z) <float[1, 1, 1, 1] w = {0.3}, float[1, 1, 1] k = {0.7}> \
         { y = Conv(x, w) v = Mul(y, k) z = Neg(v) }'), 'faulty.onnx')",
    );
    let pair = &explain(&project, "")["pairs"][0];

    assert!(pair["cause"] == "fusion" && pair["blame"].is_null(), "{}", pair["summary"]);
}

#[test]
fn a_language_models_damaged_layer_is_blamed() {
    let model =
        "backend = 'candle'\ntokenizer = '${ROOT}/tests/fixtures/llm/tokenizer/tokenizer.json'";
    let project = Project::new(&format!(
        "task = 'generate'\n[models.a]\n{model}\npath = '${{ROOT}}/tests/fixtures/llm/f32'\n[models.b]\n{model}\npath = 'damaged'\n\
         [inputs.x]\nprompt = 'the quick brown fox'\nmax_new_tokens = 8\n{PARITY}tolerance.kl_divergence = 0"
    ));
    project.python(
        "import shutil\nshutil.copytree(ROOT + '/tests/fixtures/llm/f32', 'damaged')\n\
         data = bytearray(open('damaged/model.safetensors', 'rb').read())\nsize = int.from_bytes(data[:8], 'little')\n\
         start, end = json.loads(data[8:8 + size])['model.layers.0.mlp.down_proj.weight']['data_offsets']\n\
         np.frombuffer(data, np.float32, (end - start) // 4, 8 + size + start)[:] *= -1\n\
         open('damaged/model.safetensors', 'wb').write(data)",
    );
    let found = explain(&project, "");
    let layers = list(&found["pairs"][0]["layers"]);

    assert_eq!(found["pairs"][0]["blame"]["reference"], "layers.0");
    assert!(
        layers
            .iter()
            .all(|layer| (layer["local_error"] == 0.0) != (layer["reference"] == "layers.0"))
    );
    assert!(layers.last().unwrap()["error"].as_f64() > Some(0.0));
    assert_eq!(list(&found["profiles"][0]["operators"]).len(), layers.len() - 1);
}

#[test]
fn a_failed_parity_prints_the_command_and_a_worker_gets_a_sentence() {
    let worker = "backend = 'worker'\nbuiltin = 'onnxruntime'\nfiles.model = 'faulty.onnx'";
    let project = classifiers(ONNX, worker);
    plant(&project, "conv8", "negated");
    project
        .runner("spec.toml --verify --set run.seed=3")
        .code(1)
        .complains(&["runner explain spec.toml --set 'run.seed=3'"]);

    project
        .runner("explain spec.toml")
        .code(0)
        .says(&["Failed: the parity of b/x", "b runs in a worker"]);
    let found = project.valid("reports/spec.explain.json", "explain");
    assert_eq!([list(&found["profiles"]).len(), list(&found["unexplained"]).len()], [1, 1]);

    project.write("reports/spec.explain.md", "my notes");
    project.runner("explain spec.toml").code(1).complains(&["is not an explanation"]);
    assert_eq!(project.read("reports/spec.explain.md"), "my notes");
}
