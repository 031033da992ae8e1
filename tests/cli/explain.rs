//! `runner explain`, on real runtimes, against faults whose place is known.

use serde_json::Value;

use crate::support::{Project, ROOT, has, in_shell, list, root, text};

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
    assert!(list(&pair["layers"]).len() >= 20 && list(&pair["outliers"]).is_empty());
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
fn a_model_is_explained_against_its_older_self_by_the_command_that_a_failure_prints() {
    let project = classifiers(ONNX, "backend = 'onnx'\npath = 'faulty.onnx'");
    project.write("spec.toml", project.read("spec.toml").replace(PARITY, "[base]\n"));
    plant(&project, "conv8", "negated");
    let commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm old";
    let model = format!("{ROOT}/specs/assets/shapes.onnx");
    let script =
        format!("mv faulty.onnx later; cp {model} faulty.onnx; {commit}; mv later faulty.onnx");
    in_shell(&project, &script).code(0);

    let ran = project.runner("spec.toml --verify --base HEAD --set models.b.env.TOKEN=FAKE'key");
    let ran = ran.code(1).complains(&["runner explain spec.toml --base HEAD", "TOKEN=<hidden>"]);
    assert!(!ran.stderr.contains("FAKE"));

    project.runner("explain spec.toml --base HEAD --only b").code(0).says(&["b@base", "conv8"]);
}

#[test]
fn a_worker_gets_a_sentence_and_no_suggestion() {
    let worker = "backend = 'worker'\nbuiltin = 'onnxruntime'\nfiles.model = 'faulty.onnx'";
    let project = classifiers(ONNX, worker);
    plant(&project, "conv8", "negated");
    assert!(!project.runner("spec.toml --verify").code(1).stderr.contains("runner explain"));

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

/// Two of `models.chain`, as the code writes them into `a.onnx` and `b.onnx`.
fn chains(code: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'\nmodels.a = {{ backend = 'onnx', path = 'a.onnx' }}\n\
         models.b = {{ backend = 'onnx', path = 'b.onnx' }}\ninputs.x.random = true\n{PARITY}"
    ));
    project.python(&format!("from models import chain\n{code}"));
    project
}

#[test]
fn names_that_have_moved_to_other_tensors_do_not_move_the_blame() {
    for (shift, faulty) in [(1, 0), (2, 4), (0, 4)] {
        let project = chains(&format!(
            "chain('a.onnx')\nchain('b.onnx', shift={shift}, scaled=({faulty}, -1))"
        ));
        let pair = &explain(&project, "")["pairs"][0];

        assert_eq!(pair["cause"], "layer", "{}", pair["summary"]);
        assert_eq!(pair["blame"]["reference"], format!("t{faulty}"));
        assert_eq!(pair["blame"]["candidate"], format!("t{}", faulty + shift));
        assert_eq!(pair["blame"]["paired_by_name"], shift == 0);
    }
}

#[test]
fn a_fault_that_later_layers_damp_is_named_although_parity_passes() {
    let project =
        chains("chain('a.onnx', damping=1e-6)\nchain('b.onnx', damping=1e-6, scaled=(3, 1.25))");
    let pair = &explain(&project, "")["pairs"][0];

    assert!(pair["parity"] == "pass" && pair["blame"].is_null());
    assert_eq!(list(&pair["outliers"]).len(), 1);
    has(&text(&pair["summary"]), &["t3 (MatMul) is off by 25", "far above"]);
}

#[test]
fn external_data_behind_links_is_traced_as_in_the_hubs_cache() {
    let project = chains(
        "chain('a.onnx')\nos.mkdir('blobs')\nos.mkdir('snapshot')\n\
         chain('snapshot/b.onnx', scaled=(3, 2), save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=100)\n\
         for at, name in enumerate(os.listdir('snapshot')):\n \
         os.rename(f'snapshot/{name}', f'blobs/{at}')\n os.symlink(f'../blobs/{at}', f'snapshot/{name}')",
    );
    let pair = &explain(&project, "--set models.b.path=snapshot/b.onnx")["pairs"][0];

    assert_eq!(project.list("blobs").len(), 9);
    assert_eq!(pair["blame"]["reference"], "t3", "{}", pair["summary"]);
}

#[test]
fn a_quantised_model_that_is_mostly_left_in_float_is_said_to_be() {
    let project = chains(
        "import onnx\nfrom onnxruntime.quantization import quantize_dynamic\nchain('a.onnx')\nmodel = onnx.load('a.onnx')\n\
         for node in model.graph.node:\n node.name = node.output[0]\n\
         quantize_dynamic(model, 'b.onnx', nodes_to_quantize=['t1', 't4'])",
    );
    project.runner("explain spec.toml").code(0).says(&["b/x/threads=1 is quantised", "6 of its 8"]);

    let found = project.valid("reports/spec.explain.json", "explain");
    assert!(found["profiles"][0]["in_float"].is_null());
}

#[test]
fn the_body_of_a_tflite_loop_is_counted_once() {
    let project = Project::new(
        "task = 'infer'\nmodels.m = { backend = 'tflite', path = 'm.tflite' }\ninputs.x.random = true",
    );
    project.python("import loops\nloops.write('m.tflite', 50)");
    let found = explain(&project, "");
    let operators = list(&found["profiles"][0]["operators"]);

    assert_eq!(operators.len(), 2, "{}", found["unexplained"]);
    assert!(operators[0]["type"] == "WHILE" && operators[1]["device"] == "xnnpack");
}
