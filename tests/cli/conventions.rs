//! A model is fed and read as its own files say, or refused.

use serde_json::{Value, json};

use crate::support::{Project, ROOT, Ran, cell, close, failed, has, list, root, text};

/// The libraries' own answers are in the fixture; `scripts/conventions/make.py` asked them.
#[test]
fn every_processor_pooling_and_detector_agrees_with_its_library_or_is_refused() {
    let project = Project::new("");
    let arguments = [
        &format!("{ROOT}/scripts/conventions/check.py"),
        &format!("{ROOT}/tests/fixtures/conventions"),
        env!("CARGO_BIN_EXE_runner"),
    ];

    let ran = Ran::of(project.program("python3").args(arguments)).code(0);

    let summary: Value = serde_json::from_str(&ran.stdout).unwrap();
    let docs = std::fs::read_to_string(root("docs/conventions.md")).unwrap();
    let listed = docs.split("These classes are followed:").nth(1).unwrap().split('.').next();
    let mut listed: Vec<&str> = listed.unwrap().split(',').map(str::trim).collect();
    let mut agreeing: Vec<String> =
        list(&summary["processor"]["agrees"]).iter().map(text).collect();
    listed.sort();
    agreeing.sort();
    assert_eq!(agreeing, listed);
    for kind in ["processor", "timm", "encoder", "detector"] {
        let count = |outcome: &str| summary[kind][outcome].as_array().map_or(0, Vec::len);
        has(&docs, &[&format!("| {} | {} | 0 |", count("agrees"), count("refused"))]);
    }
}

const HALVES: &str = r#"{"image_processor_type": "ViTImageProcessor", "size": 8}"#;

/// The models `a/onnx/m.onnx` and `b/m.onnx` give the mean of their 8 by 8 tensor. The picture is white.
fn means(rest: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'
matrix.threads = [1]
models.a = {{ backend = 'onnx', path = 'a/onnx/m.onnx' }}
models.b = {{ backend = 'onnx', path = 'b/m.onnx' }}
inputs.x.image = 'white.png'
{rest}"
    ));
    project
        .write("a/preprocessor_config.json", HALVES)
        .write("a/onnx/.keep", "")
        .write("b/.keep", "");
    project.python(
        "import models
from PIL import Image
Image.new('RGB', (20, 10), 'white').save('white.png')
for path in 'a/onnx/m.onnx', 'b/m.onnx':
    models.save(path, 'g (float[1, 3, 8, 8] x) => (float[1, 3] y) { y = ReduceMean <keepdims = 0> (x, axes) }', dict(axes=np.array([2, 3])))",
    );
    project
}

fn mean_of(report: &Value, model: &str) -> f64 {
    cell(report, model)["output"]["top"][0]["score"].as_f64().unwrap()
}

#[test]
fn the_files_above_an_export_are_followed_and_the_specs_own_settings_win() {
    let project = means("");

    let report = project.run("--verify", 0);

    assert_eq!([mean_of(&report, "a"), mean_of(&report, "b")], [1.0, 255.0]);
    has(&text(&report["assets"]), &["\"a/preprocessor_config.json\""]);
    has(
        &project.read("reports/spec.md"),
        &["(ViTImageProcessor)", "stretch to 8×8; bilinear; mean 127.5", "raw pixels"],
    );
    let by_hand = project.run("--verify --set infer.mean=55 --set infer.std=100", 0);
    assert_eq!(mean_of(&by_hand, "a"), 2.0);
    assert_eq!(mean_of(&project.run("--verify --set infer.preprocess=false", 0), "a"), 255.0);
    failed(&project.run("--verify --set infer.std=255", 1), "a", &["only one of", "set `mean`"]);
}

#[test]
fn a_candidate_with_no_files_follows_its_reference_and_one_with_others_fails() {
    let project = means("parity = [{ reference = 'a', candidate = 'b' }]");
    project.run("--verify", 0);

    project.write("b/preprocessor_config.json", HALVES.replace('}', r#", "image_mean": 0.25}"#));

    assert_eq!(mean_of(&project.run("--verify", 1), "b"), 1.5);
}

#[test]
fn what_the_files_do_not_settle_is_refused_with_a_way_out_that_works() {
    let project = means("");
    let by_hand = "--set infer.fit=stretch --set infer.mean=0 --set infer.std=255";
    for (file, cause) in [
        (HALVES.replace('}', r#", "do_sharpen": true}"#), "`do_sharpen`"),
        (HALVES.replace("ViT", "Owlv2"), "`Owlv2ImageProcessor`"),
        (r#"{"size": 8}"#.into(), "`image_processor_type`"),
        (HALVES.replace("ViT", "Detr"), "becomes 16×8, and the model takes 8×8"),
    ] {
        project.write("a/preprocessor_config.json", file);

        failed(&project.run("--verify --only a", 1), "a", &[cause, "`fit`"]);
        assert_eq!(mean_of(&project.run(&format!("--verify --only a {by_hand}"), 0), "a"), 1.0);
    }
}

#[test]
fn a_changed_file_beside_the_model_fails_against_the_older_revision() {
    let project = means("");
    let commit =
        "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first";
    Ran::of(project.program("sh").args(["-c", commit])).code(0);
    project.run("--verify --only a --base HEAD", 0);

    project.write("a/preprocessor_config.json", HALVES.replace('}', r#", "image_std": 0.25}"#));

    project.run("--verify --only a --base HEAD", 1);
}

#[test]
fn ultralytics_metadata_in_a_tflite_file_is_followed() {
    let project = Project::new(
        "task = 'infer'
models.ours = { backend = 'tflite', path = 'm.tflite' }
models.python = { backend = 'worker', builtin = 'litert', files.model = 'm.tflite' }
inputs.x.image = '${ROOT}/specs/assets/triangle.png'",
    );
    project.python(
        "import shutil, zipfile
shutil.copy(ROOT + '/specs/assets/shapes.tflite', 'm.tflite')
metadata = dict(author='Ultralytics', task='classify', imgsz=[224, 224], names=dict(enumerate('uvwxyz')))
zipfile.ZipFile('m.tflite', 'a').writestr('metadata.json', json.dumps(metadata))",
    );

    let report = project.run("--verify", 0);

    for own in list(&report["cells"]) {
        has(&text(&own["output"]["conventions"]), &["Ultralytics", "crop 224×224", "std 255"]);
        assert!("uvwxyz".contains(&text(&own["output"]["top"][0]["label"])));
    }
}

/// A YOLO of three classes finds one box of each in a picture of 64 by 64, and the truth has them.
fn yolo(change: &str) -> Project {
    let project = Project::new(
        "task = 'infer'
models.m = { backend = 'onnx', path = 'm.onnx', detection = 'yolo' }
inputs.x = { image = 'pictures', truth = 'truth.json' }",
    );
    project.python(&format!(
        "import models
from PIL import Image
boxes = [[4, 4, 12, 20], [30, 8, 20, 12], [8, 40, 16, 16]]
rows = np.zeros((84, 7))
rows[:3] = [[x + w / 2, y + h / 2, w, h, *np.eye(3)[at] * 0.9] for at, (x, y, w, h) in enumerate(boxes)]
picture, exif = Image.new('RGB', (64, 64)), Image.Exif()
image = dict(id=1, file_name='a.png', width=64, height=64)
categories = [dict(id=at + 1, name=name) for at, name in enumerate(['cat', 'dog', 'fox'])]
ids = [1, 2, 3]
{change}
models.constant('m.onnx', output0=rows.T[None])
os.mkdir('pictures')
picture.save('pictures/a.png', exif=exif)
objects = [dict(image_id=image['id'], category_id=id, bbox=box) for id, box in zip(ids, boxes)]
json.dump(dict(images=[image], categories=categories, annotations=objects), open('truth.json', 'w'))"
    ));
    project
}

#[test]
fn cocos_file_as_people_have_it_gives_a_perfect_model_its_map_of_1() {
    for change in [
        "image.update(id='a', file_name='C:\\\\data\\\\val\\\\a.png')",
        "categories = [dict(id=0, name='pets')] + [dict(own, supercategory='pets') for own in categories]",
        "image.update(width=160, height=160); boxes = (np.array(boxes) * 2.5).tolist()",
        // The picture is 128 by 64 once it is turned, and the boxes were drawn before.
        "picture = Image.new('RGB', (64, 128)); exif[274] = 6; image.update(height=128)
boxes = [[y, 128 - 2 * (x + w), h, 2 * w] for x, y, w, h in boxes]",
        // Ultralytics clips a box to the picture.
        "rows[0, :4] = [0, 14, 32, 20]; boxes[0] = [0, 4, 16, 20]",
    ] {
        let report = yolo(change).run("--verify", 0);

        close(&report["cells"][0]["quality"]["map"]["value"], 1.0);
    }
}

#[test]
fn a_truth_whose_boxes_or_classes_could_be_meant_otherwise_is_refused() {
    for (change, cause) in [
        ("image.update(width=100)", "are 100×64, and the picture is 64×64"),
        ("categories.append(dict(id=4, name='owl'))", "3 classes and the truth 4 categories"),
        ("ids = [2, 3, 1]", "may be numbered in two ways"),
    ] {
        failed(&yolo(change).run("--verify", 1), "m", &[cause, "help:"]);
    }
    let project = yolo("ids = [2, 3, 1]");
    let flags = "--verify --set infer.labels=labels.txt";
    failed(
        &project.write("labels.txt", "1 dog\n2 fox\n3 cat").run(flags, 1),
        "m",
        &["from 1 to 3"],
    );
    let report = project.write("labels.txt", "dog\nfox\ncat").run(flags, 0);
    close(&report["cells"][0]["quality"]["map"]["value"], 1.0);
}

#[test]
fn boxes_that_the_report_leaves_out_are_still_checked() {
    let project = Project::new(
        "task = 'infer'
matrix.threads = [1]
infer.detection = { boxes = 'boxes', scores = 'scores' }
models.a = { backend = 'onnx', path = 'a.onnx' }
models.b = { backend = 'onnx', path = 'b.onnx' }
inputs.x.npy = 'items'
parity = [{ reference = 'a', candidate = 'b' }]
golden = { path = 'golden/g.json', check = ['outputs'] }",
    );
    let write = |shift: u32| {
        project.python(&format!(
            "import models
os.makedirs('items', exist_ok=True)
for at in range(70): np.save(f'items/{{at}}.npy', np.zeros((1, 3, 64, 64), 'f4'))
boxes = np.arange(8400)[None, :, None] * 20 + [0, 0, 10, 10]
scores = np.r_[np.linspace(0.9, 0.5, 120), np.full(8280, 1e-5)][None]
models.constant('a.onnx', boxes=boxes, scores=scores)
boxes[0, 119] += {shift}
models.constant('b.onnx', boxes=boxes, scores=scores)"
        ))
    };
    write(0);
    let report = project.run("--verify --bless", 0);
    assert_eq!(list(&cell(&report, "a")["output"]["detections"]).len(), 8000 / 70);
    assert!(project.list("golden/g.tensors").len() <= 1, "only the scores are small enough");

    write(8);

    let failures = project.run("--verify", 1)["checks"].clone();
    let failures = list(&failures).iter().filter(|check| check["verdict"] == "fail");
    assert_eq!(failures.count(), 2);
}

/// The model gives each item's own numbers, which Python saves with `save(name, values)`.
fn echo(width: usize, keys: &str, files: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'\nmodels.m = {{ backend = 'onnx', path = 'm.onnx' }}\n[inputs.x]\nnpy = 'x'\n{keys}"
    ));
    project.python(&format!(
        "import models
models.save('m.onnx', 'g (float[1, {width}] x) => (float[1, {width}] y) {{ y = Identity(x) }}')
def save(name, values):
    os.makedirs('x/' + os.path.dirname(name), exist_ok=True)
    np.save('x/' + name, np.float32(values).reshape(1, -1))
{files}"
    ));
    project
}

fn top1(project: &Project) -> Value {
    project.run("--verify", 0)["cells"][0]["quality"]["top1"]["value"].clone()
}

#[test]
fn one_output_is_scored_on_two_classes_as_a_probability_or_a_logit() {
    for scores in ["0.1, 0.6, 0.7, 0.9", "-2, 0.2, 0.3, 3"] {
        let files = format!(
            "for name, own in zip(['cat/a', 'cat/b', 'dog/a', 'dog/b'], [{scores}]): save(name, own)"
        );

        assert_eq!(top1(&echo(1, "truth = 'folders'", &files)), 0.75);
    }
}

#[test]
fn classes_go_by_wordnet_ids_and_by_the_models_own_names() {
    let files = "save('n02012849/a', [0, 1, 0]); save('n03126707/a', [1, 0, 0])";
    let index = json!({
        "0": ["n03126707", "crane"], "1": ["n02012849", "crane"], "2": ["n01440764", "tench"],
    });
    let project = echo(3, "truth = 'folders'\nlabels = 'index.json'", files);
    assert_eq!(top1(project.write("index.json", index.to_string())), 1.0);

    // In sorted order, both would be wrong.
    let project = echo(2, "truth = 'folders'", "save('cat/a', [0, 1]); save('dog/a', [1, 0])");
    assert_eq!(
        top1(project.write("config.json", r#"{"id2label": {"0": "dog", "1": "cat"}}"#)),
        1.0
    );
}

#[test]
fn a_path_from_another_machine_finds_its_item_unless_it_is_another_file() {
    let project = echo(2, "truth = 'truth.csv'", "save('a', [1, 0]); save('b', [0, 1])");
    let rows = "file,label\n/data/val/a.npy,0\n/data/val/b.npy,1\n";
    assert_eq!(top1(project.write("truth.csv", rows)), 1.0);

    project.write("truth.csv", format!("{rows}/data/train/a.npy,0\n"));
    failed(&project.run("--verify", 1), "m", &["both", "train/a.npy"]);
    project.write("train/a.npy", "").write("truth.csv", "file,label\ntrain/a.npy,1\nb.npy,1\n");
    failed(&project.run("--verify", 1), "m", &["is not among the input's files"]);
}

#[test]
fn inputs_that_only_their_position_pairs_fail_no_model() {
    let project = Project::new(
        "task = 'infer'
models.a = { backend = 'onnx', path = 'a.onnx' }
models.b = { backend = 'onnx', path = 'b.onnx' }
inputs.x.random = true
parity = [{ reference = 'a', candidate = 'b' }]",
    );
    project.python(
        "import models
models.save('a.onnx', 'g (float[4] p, float[4] q) => (float[4] y) { y = Sub(p, q) }')
models.save('b.onnx', 'g (float[4] u, float[4] v) => (float[4] y) { y = Sub(v, u) }')",
    );

    project.runner("spec.toml --verify").code(3).says(&["same_inputs"]);
    project.run("--verify --set models.b.same_inputs.v=p", 0);
    project.run("--verify --set models.b.same_inputs.u=p", 1);
}

#[test]
fn init_takes_columns_a_truth_and_the_models_pooling_and_says_what_it_lacks() {
    let project = Project::new("");
    let expected = project.python("import encoder\nencoder.write()\nprint(encoder.spearman())");
    let init = "init open.onnx --data pairs.csv --column first --column second --truth score";
    project
        .runner(&format!("{init} --name unknown"))
        .code(0)
        .complains(&["no file says how it pools"]);
    project.runner(&format!("{init}s")).code(2).complains(&["no column `scores`"]);
    project.write("1_Pooling/config.json", r#"{"pooling_mode_mean_tokens": true}"#);

    project.runner(init).code(0);

    project.runner("runner.toml --verify --threads 1").code(0);
    let spearman = &project.report("runner")["cells"][0]["quality"]["spearman"]["value"];
    close(spearman, expected.parse().unwrap());
}

#[test]
fn init_gives_whole_numbers_no_tolerance_and_gguf_files_a_parity() {
    let project = Project::new("");
    project.python(
        "import models
for name, winner, size in ('float', 20, 9000), ('int8', 19, 1):
    graph = 'g (float[1, 4] x) => (int64[1, 4] mask, float[1, 4] y) { mask = Identity(ids) y = Identity(x) }'
    models.save(name + '.onnx', graph, dict(ids=np.full((1, 4), winner), ballast=np.zeros(size)))",
    );
    project.runner("init float.onnx int8.onnx --name masks").code(0);
    project.runner("masks.toml --verify --threads 1").code(1).says(&["mask"]);

    let files =
        "${ROOT}/tests/fixtures/llm/llama-q8_0.gguf ${ROOT}/tests/fixtures/llm/llama-f16.gguf";
    project.write("ask.jsonl", "{\"question\": \"Why?\"}\n".repeat(17));
    project.runner(&format!("init {files} --data ask.jsonl")).code(0);
    has(
        &project.read("runner.toml"),
        &["\nreference = \"llama-f16\"", "\nprompts =", "samples = 16"],
    );
    project.runner("plan runner.toml").code(0);
}

#[test]
fn a_golden_fails_once_the_same_numbers_mean_other_classes() {
    let project = echo(2, "[golden]\ncheck = ['outputs']", "save('a', [0, 1])");
    project.write("config.json", r#"{"id2label": {"0": "cat", "1": "dog"}}"#);
    project.run("--verify --bless", 0);
    project.write("config.json", r#"{"label2id": {"cat": 0, "hound": 1}}"#).run("--verify", 0);

    project.write("config.json", r#"{"id2label": {"0": "dog", "1": "cat"}}"#);

    project.runner("spec.toml --verify").code(1).says(&["in another order"]);
}

#[test]
fn a_switch_that_is_null_is_off_as_it_is_in_python() {
    let project = means("");
    project.write("a/preprocessor_config.json", HALVES.replace('}', r#", "do_rescale": null}"#));

    assert_eq!(mean_of(&project.run("--verify", 0), "a"), (255.0 - 0.5) / 0.5);
}

#[test]
fn settings_that_contradict_their_tokenizer_are_refused() {
    let project = Project::new(
        "task = 'infer'\ninputs.x = { text = 'pairs.csv', column = 'first' }\n\
         models.m = { backend = 'onnx', path = 'open.onnx', tokenizer = 'tokenizer.json' }",
    );
    project.python(
        "import encoder\nencoder.write()\nsteps = json.load(open('tokenizer.json'))
steps['normalizer'] = dict(type='BertNormalizer', clean_text=True, handle_chinese_chars=True, lowercase=True)
json.dump(steps, open('tokenizer.json', 'w'))",
    );
    project.write("tokenizer_config.json", r#"{"do_lower_case": true}"#).run("--verify", 0);

    for key in ["do_lower_case", "strip_accents", "tokenize_chinese_chars"] {
        project.write("tokenizer_config.json", json!({ key: false }).to_string());
        failed(&project.run("--verify", 1), "m", &[key, "help:"]);
    }
}
