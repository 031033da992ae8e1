//! Classifiers as scikit-learn's converters write them: with maps of scores, and string labels.

use serde_json::{Value, json};

use crate::support::{Project, cell, has, list, text};

const TREES: &str = "['ash', 'elm', 'oak']";

/// Each of the models `a` and `b` is given by the arguments of `models.classifier`.
fn pair(reference: &str, candidate: &str) -> Project {
    let project = Project::new(
        "task = 'infer'\ninputs.x.npy = 'x.npy'\n\
         models.a = { backend = 'onnx', path = 'a.onnx' }\nmodels.b = { backend = 'onnx', path = 'b.onnx' }\n\
         [[parity]]\nreference = 'a'\ncandidate = 'b'\n",
    );
    project.python(&format!(
        "import models\nmodels.classifier('a.onnx', {reference})\nmodels.classifier('b.onnx', {candidate})\n\
         np.save('x.npy', np.array([[1, 3, 2, 0]], 'f4'))"
    ));
    project
}

#[test]
fn maps_and_labels_are_pythons_as_a_row_of_scores_and_an_index() {
    let project = Project::new(
        "task = 'infer'\ninputs.x.npy = 'x.npy'\n\
         models.m = { backend = 'onnx', path = '${ROOT}/tests/fixtures/files/zipmap-string-labels/m.onnx' }",
    );
    let expected = project.python(
        "import onnxruntime\nx = np.random.default_rng(0).normal(size=(9, 4)).astype('f4')\nnp.save('x.npy', x)\n\
         session = onnxruntime.InferenceSession(ROOT + '/tests/fixtures/files/zipmap-string-labels/m.onnx')\n\
         labels, maps = session.run(None, {'x': x})\nkeys = ['ash', 'elm', 'oak']\n\
         arrays = np.array([keys.index(one) for one in labels], 'i8'), np.array([[one[key] for key in keys] for one in maps], 'f4')\n\
         print(json.dumps([[list(one.shape), hashlib.sha256(one).hexdigest()] for one in arrays]))",
    );

    let report = project.run("--verify", 0);
    let tensors = &list(&cell(&report, "m")["output"]["tensors"])[..2];
    let found: Value = tensors.iter().map(|one| json!([one["shape"], one["sha256"]])).collect();
    assert_eq!(found, serde_json::from_str::<Value>(&expected).unwrap());
    assert!(!text(&report["warnings"]).contains("uncompared-output"));
}

#[test]
fn parity_passes_only_where_each_class_has_the_same_score() {
    for (reference, candidate, fault) in [
        (TREES, &*format!("{TREES}, columns=[2, 0, 1]"), None),
        (TREES, &format!("{TREES}, has_map=False"), None),
        ("[0, 1, 2]", "[0, 1, 2], has_map=False", None),
        (TREES, &format!("{TREES}, change=0.5"), Some("probability")),
        // The best class is the same, and so is every score in the graph's order.
        (TREES, "['oak', 'elm', 'ash']", Some("probability")),
        (TREES, "['ash', 'elm', 'yew']", Some("class_keys")),
        ("[0, 1, 2]", "[0, 1, 3]", Some("class_keys")),
        (
            &format!("{TREES}, has_map=False"),
            "['oak', 'elm', 'ash'], has_map=False",
            Some("class_keys"),
        ),
    ] {
        let report = pair(reference, candidate).run("--verify", fault.is_some().into());

        has(&text(&report["checks"][0]["message"]), fault.as_slice());
    }
}

#[test]
fn no_tolerance_and_no_golden_passes_other_classes() {
    let project = pair(TREES, "['ash', 'elm', 'yew']");
    for tolerance in ["rtol=0.9", "atol=5", "cosine=0.1", "top_k=1"] {
        project.run(&format!("--verify --set parity.0.tolerance.{tolerance}"), 1);
    }

    project.write(
        "spec.toml",
        "task = 'infer'\ninputs.x.npy = 'x.npy'\nmodels.a = { backend = 'onnx', path = 'a.onnx' }\n\
         [golden]\ncheck = ['outputs']",
    );
    project.runner("spec.toml --verify --bless").code(0);
    project.runner("spec.toml --verify").code(0).says(&["1 check passed"]);
    std::fs::rename(project.path("b.onnx"), project.path("a.onnx")).unwrap();
    project.runner("spec.toml --verify").code(1).says(&["class_keys"]);
}

#[test]
fn top1_is_that_of_the_stated_label_and_not_of_the_best_score() {
    // As with an SVM, the best score is that of another class. Two labels of three are right.
    for (classes, truths) in
        [("[1, 2, 3]", "1 2 2"), ("[-1, 1, 1]", "-1 1.0 -1"), ("[0, 1, 1]", "False True False")]
    {
        let project = Project::new(
            "task = 'infer'\ninputs.x = { npy = 'x', truth = 'truth.csv' }\n\
             models.m = { backend = 'onnx', path = 'm.onnx' }",
        );
        project.python(&format!(
            "import models
models.save('m.onnx', '''g (float[1, 3] x) => (int64[1] label, float[1, 3] scores) {{
    best = ArgMax <axis = 1, keepdims = 0> (x)
    label = Gather(classes, best)
    scores = Neg(x) }}''', dict(classes=np.array({classes})))
os.mkdir('x')
for at in range(3): np.save(f'x/{{at}}.npy', np.eye(3, dtype='f4')[at][None])
rows = [f'{{at}}.npy,{{truth}}' for at, truth in enumerate('{truths}'.split())]
open('truth.csv', 'w').write('\\n'.join(['file,label', *rows]))"
        ));

        let report = project.run("--verify", 0);

        assert_eq!(cell(&report, "m")["quality"]["top1"]["value"], 2.0 / 3.0, "{classes}");
    }
}
