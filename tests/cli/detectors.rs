//! Detectors: their objects, how boxes are matched, and mAP against pycocotools.

use serde_json::json;

use crate::support::{Project, close, has, list, public_data, text};

/// Each model gives the boxes in the JSON file of its name.
fn stored_boxes(models: &[&str], rest: &str) -> Project {
    let models = models.iter().map(|name| {
        format!(
            "[models.{name}]
backend = 'worker'
command = ['python3', '${{ROOT}}/tests/workers/boxes.py']
options.boxes = '{name}.json'\n"
        )
    });
    Project::new(&format!(
        "task = 'infer'
run = {{ processes = 1, timed = 1, warmup = 0 }}
infer.detection = {{ boxes = 'boxes', scores = 'scores', classes = 'classes', format = 'xywh' }}
{}[inputs.x]
{rest}",
        models.collect::<String>()
    ))
}

fn assert_map_is_that_of_pycocotools(files: &str) {
    let project = stored_boxes(&["a"], "image = 'pictures'\ntruth = 'truth.json'");
    let expected = project.python(&format!("import objects\nprint(objects.write(*{files}))"));
    let expected: [f64; 2] = serde_json::from_str(&expected).unwrap();

    let report = project.run("", 0);

    let quality = &report["cells"][0]["quality"];
    close(&quality["map"]["value"], expected[0]);
    close(&quality["map50"]["value"], expected[1]);
    let interval: [f64; 2] = serde_json::from_value(quality["map"]["ci95"].clone()).unwrap();
    assert!(interval[0] < expected[0] && expected[0] < interval[1], "{interval:?}");
}

#[test]
fn map_is_that_of_pycocotools_on_seeded_boxes() {
    for seed in 0..3 {
        assert_map_is_that_of_pycocotools(&format!("objects.seeded({seed})"));
    }
}

#[test]
fn map_is_that_of_pycocotools_on_cocos_own_sample() {
    let Some(folder) = public_data("coco") else { return };
    assert_map_is_that_of_pycocotools(&format!(
        "[json.load(open(f'{}/instances_val2014_{{name}}.json')) for name in ('100', 'fakebbox100_results')]",
        folder.display()
    ));
}

#[test]
fn boxes_match_by_class_and_overlap_in_any_order() {
    let project = stored_boxes(
        &["a", "b"],
        "image = 'a.png'
[[parity]]
reference = 'a'
candidate = 'b'
[golden]
path = 'golden.json'
check = ['outputs']",
    );
    project.python("from PIL import Image\nImage.new('RGB', (100, 100)).save('a.png')");
    let car = json!([10, 10, 20, 20, 0.9, 1]);
    let bus = json!([50, 50, 30, 30, 0.8, 2]);
    let faint = json!([5, 70, 9, 9, 0.31, 1]);
    let reference = json!([[car, bus, faint]]).to_string();
    project.write("a.json", &reference).write("b.json", &reference);
    project.run("--bless", 0);
    let cases = [
        (json!([faint, bus, car]), "pass"),
        (json!([car, [51, 50, 30, 30, 0.75, 2]]), "pass"),
        (json!([car, [60, 50, 30, 30, 0.8, 2], faint]), "fail"),
        (json!([car, [50, 50, 30, 30, 0.8, 3], faint]), "fail"),
        (json!([car, [50, 50, 30, 30, 0.1, 2], faint]), "fail"),
        (json!([car, car, bus, faint]), "fail"),
        (json!([]), "fail"),
    ];
    for (boxes, verdict) in cases {
        project.write("b.json", json!([boxes]).to_string());

        let report = project.run("", i32::from(verdict == "fail"));

        let of_b =
            list(&report["checks"]).iter().filter(|own| text(&own["cell"]).starts_with("b/"));
        let verdicts: Vec<_> = of_b.map(|check| text(&check["verdict"])).collect();
        assert_eq!(verdicts, [verdict; 2], "{boxes}");
    }
}

#[test]
fn yolos_boxes_are_suppressed_and_put_back_into_the_picture() {
    let project = Project::new(
        "task = 'infer'
[models.m]
backend = 'onnx'
path = 'm.onnx'
[inputs.x]
image = 'a.png'
fit = 'letterbox'
detection = 'yolo'
labels = 'labels.txt'",
    );
    project.write("labels.txt", "cat\ndog\n");
    project.python(
        r#"import onnx
from PIL import Image
Image.new('RGB', (128, 64)).save('a.png')
rows = np.zeros((84, 6), 'float32')
rows[:3] = [[32, 32, 16, 8, 0, 0.875], [33, 32, 16, 8, 0, 0.75], [8, 24, 8, 8, 0.5, 0]]
graph = 'g (float[1, 3, 64, 64] images) => (float[1, 6, 84] output0) { output0 = Identity(rows) }'
model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)
model.graph.initializer.append(onnx.numpy_helper.from_array(rows.T[None], 'rows'))
onnx.save(model, 'm.onnx')"#,
    );

    let report = project.run("--verify", 0);

    // The picture was halved, and then lowered by 16 pixels.
    let expected = json!([
        { "label": "dog", "index": 1, "score": 0.875, "box": [48.0, 24.0, 80.0, 40.0] },
        { "label": "cat", "index": 0, "score": 0.5, "box": [8.0, 8.0, 24.0, 24.0] },
    ]);
    assert_eq!(report["cells"][0]["output"]["detections"], expected);
}

#[test]
fn corals_traffic_model_agrees_with_itself_reordered_and_not_with_a_box_moved() {
    let Some(coral) = public_data("coral") else { return };
    let project = Project::new(&format!(
        "task = 'infer'
[models.ours]
backend = 'tflite'
path = '{0}/traffic_model.tflite'
[models.python]
backend = 'worker'
command = ['python3', 'w.py']
files.model = '{0}/traffic_model.tflite'
options.shift = 0
like = 'ours'
[inputs.frames]
image = '{0}/traffic_frames'
[[parity]]
reference = 'ours'
candidate = 'python'",
        coral.display()
    ));
    project.write(
        "w.py",
        "import runner_worker
from ai_edge_litert.interpreter import Interpreter
def load(cell):
    model = Interpreter(cell.files['model'])
    model.allocate_tensors()
    def call():
        for own in model.get_input_details():
            model.set_tensor(own['index'], cell.tensors()[own['name']])
        model.invoke()
        outputs = {own['name']: model.get_tensor(own['index']) for own in model.get_output_details()}
        boxes, = [array for array in outputs.values() if array.ndim == 3]
        boxes[0, 0] += cell.options['shift']
        return {name: array[:, ::-1] if array.ndim in (2, 3) else array for name, array in outputs.items()}
    return call
runner_worker.serve(load)",
    );

    let report = project.run("--verify", 0);

    assert!(report["cells"][0]["output"]["detections"][0]["score"].as_f64().unwrap() > 0.4);
    has(&project.read("reports/spec.md"), &["Objects", "Left, top, right, bottom"]);
    let moved = project.runner("spec.toml --verify --set models.python.options.shift=0.05");
    moved.code(1).says(&["the reference's class"]);
}

/// Models `a` and `b` give the arrays that two Python expressions name, whatever the picture.
fn constant_pair(keys: &str, arrays: &str, [a, b]: [&str; 2]) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'
run = {{ processes = 1, timed = 1, warmup = 0 }}
models.a = {{ backend = 'onnx', path = 'a.onnx' }}
models.b = {{ backend = 'onnx', path = 'b.onnx' }}
parity = [{{ reference = 'a', candidate = 'b' }}]
inputs.x = {{ image = '${{ROOT}}/specs/assets/triangle.png', {keys} }}"
    ));
    project.python(&format!(
        "import models\n{arrays}\nmodels.constant('a.onnx', {a})\nmodels.constant('b.onnx', {b})"
    ));
    project
}

#[test]
fn a_nan_or_a_keypoint_among_yolos_numbers_never_passes() {
    let arrays = "y = np.full((1, 7, 2000), 0.001); y[0, :4] = 20; y[0, 4, 0] = 0.9\nz = y.copy()";
    for (change, code) in [("", 0), ("z[0, 6, 5] = np.nan", 1), ("z[0, 0, 5] = np.nan", 1)] {
        let arrays = format!("{arrays}\n{change}");
        constant_pair("detection = 'yolo'", &arrays, ["out=y", "out=z"]).run("", code);
    }

    let pose = format!("{arrays}\ny[0, 5:] = 40");
    let report = constant_pair("detection = 'yolo'", &pose, ["out=y"; 2]).run("", 1);
    has(&text(&report["cells"][0]["reason"]), &["poses or masks"]);
}

#[test]
fn empty_slots_and_a_row_of_scores_for_each_class_give_the_same_objects() {
    let arrays = "b = np.zeros((1, 9, 4)); b[0, 0] = [10, 10, 30, 30]
s = np.zeros((1, 9, 2)); s[0, 0, 1] = 0.9";
    let keys = "detection = { boxes = 'boxes', scores = 'scores' }";
    let alone = "boxes=b[:, :1], scores=s[:, :1]";

    for padded in ["boxes=b, scores=s", "boxes=b, scores=s.transpose(0, 2, 1)"] {
        constant_pair(keys, arrays, [alone, padded]).run("", 0);
    }
}
