//! Ordinary files that are easy to misread. Each folder of `tests/fixtures/files` has a README with
//! what an independent reference gives.

use serde_json::{Value, json};

use crate::support::{Project, Ran, capped, cell, failed, has, list, root, text};

fn case(name: &str) -> Project {
    let project = Project::new("");
    Ran::of(
        project
            .program("cp")
            .arg("-r")
            .arg(root(&format!("tests/fixtures/files/{name}/.")))
            .arg("."),
    )
    .code(0);
    project
}

fn warnings(report: &Value) -> String {
    text(&report["warnings"])
}

fn corpus(name: &str) -> Project {
    Project::new(&format!(
        "task = 'tokenize'\nmodels.m = {{ backend = 'tiktoken', encoding = 'gpt2' }}\ninputs.x.corpus = '{name}'"
    ))
}

/// Checks the report's counts against Python's tiktoken on a list of texts.
#[track_caller]
fn has_documents(project: &Project, report: &Value, texts: &str) {
    let code = format!(
        "texts = [t.encode('utf-16', 'surrogatepass').decode('utf-16', 'replace') for t in {texts}]\nprint([len(texts), len(''.join(texts).encode())])"
    );
    let output = &cell(report, "m")["output"];
    assert_eq!(format!("[{}, {}]", output["documents"], output["bytes"]), project.python(&code));
}

#[test]
fn twins_agree_across_renaming_channel_order_and_quantised_types() {
    for name in ["channels-last-1d-random", "channels-last-output", "int16-picture"] {
        case(name).run("--verify", 0);
    }
    has(
        &warnings(&case("inputs-renamed").run("--verify", 0)),
        &["by position", "`args_0` gets the data of `query`"],
    );
}

#[test]
fn arrays_named_for_the_reference_feed_a_candidate_that_names_them_otherwise() {
    let project = Project::new(
        "task = 'infer'\nmodels.a = { backend = 'onnx', path = 'a.onnx' }\nmodels.b = { backend = 'onnx', path = 'b.onnx' }\n\
         parity = [{ reference = 'a', candidate = 'b' }]\ninputs.table.npy = { p = 'p.npy', q = 'q.npy' }\n\
         inputs.archive.npy = 'both.npz'\ninputs.random.random = true",
    );
    project.python(
        "import models
models.save('a.onnx', 'g (float[2] p, float[2] q) => (float[2] y) { y = Sub(p, q) }')
models.save('b.onnx', 'g (float[2] in_q, float[2] x_p) => (float[2] y) { y = Sub(x_p, in_q) }')
np.save('p.npy', [5.0, 9.0]); np.save('q.npy', [1.0, 2.0]); np.savez_compressed('both.npz', q=[1.0, 2.0], p=[5.0, 9.0])",
    );

    let report = project.run("--verify", 0);
    for id in ["a/table", "b/table", "a/archive", "b/archive"] {
        assert_eq!(cell(&report, id)["output"]["top"][0]["score"], 7.0, "{id}");
    }
    project.python("np.savez('both.npz', p=[5.0, 9.0], r=[1.0, 2.0])");
    failed(&project.run("--verify", 1), "a/archive", &["no array for the input `q`", "`p`, `r`"]);
}

#[test]
fn a_shape_that_hides_its_channel_order_fails_with_advice_until_layouts_are_set() {
    let project = Project::new(
        "task = 'infer'\nmodels.a = { backend = 'onnx', path = 'a.onnx' }\nmodels.b = { backend = 'onnx', path = 'b.onnx' }\n\
         parity = [{ reference = 'a', candidate = 'b' }]\ninputs.x.random = true",
    );
    project.python(
        "import models
for name, axis in [('a', 1), ('b', 2)]:
    models.save(name + '.onnx', 'g (float[1, 4, 4] x) => (float[1, 4, 4] y) { y = Softmax<axis = %d>(x) }' % axis)",
    );

    project.runner("spec.toml --verify").code(1).says(&["set each one's `layout`"]);
    project.run("--verify --set models.a.layout=nchw --set models.b.layout=nhwc", 0);
}

#[test]
fn a_signature_is_chosen_by_its_key_and_is_otherwise_serving_default() {
    let project = case("several-signatures");
    let choose = |key: &str| {
        format!("--verify --set models.before.signature={key} --set models.after.signature={key}")
    };

    has(&text(&cell(&project.run("--verify", 1), "after")["notes"]), &["`serving_default` ran"]);
    project.run(&choose("reset"), 0);
    let report = project.run(&choose("serving_default"), 1);
    assert_eq!(
        [&cell(&report, "after")["status"], &report["checks"][0]["verdict"]],
        ["ok", "fail"]
    );
    failed(
        &project.run(&choose("serve"), 1),
        "after",
        &["no signature `serve`", "`serving_default`"],
    );
}

#[test]
fn the_litert_worker_and_explain_take_serving_default_too() {
    let project = case("several-signatures");
    let worker = "[models.python]\nbackend = 'worker'\nbuiltin = 'litert'\nfiles.model = 'after.tflite'\n\
                  [[parity]]\nreference = 'after'\ncandidate = 'python'\n";

    project.runner("explain spec.toml").code(0).says(&["The blame goes to"]);
    let found = project.valid("reports/spec.explain.json", "explain");
    assert_eq!(list(&found["profiles"]).len(), 2, "{}", found["unexplained"]);

    project.write("spec.toml", project.read("spec.toml") + worker);
    let verdicts = |flags: &str, code| {
        let report = project.run(&format!("--verify {flags}"), code);
        list(&report["checks"]).iter().map(|check| text(&check["verdict"])).collect::<Vec<_>>()
    };
    assert_eq!(verdicts("", 1), ["fail", "pass"]);
    assert_eq!(verdicts("--set models.python.options.signature=reset", 1), ["fail", "fail"]);
    let report = project.run("--verify --set models.python.options.signature=serve", 1);
    failed(&report, "python", &["no signature `serve`", "`serving_default`"]);
}

#[test]
fn json_is_read_as_python_writes_it_in_lines_or_as_an_array() {
    let records = r"[{'text': 'cut \ud83d', 'n': float('nan')}, {'text': float('nan')}, {'text': 'NaN \\ud83d 😀'}]";
    for code in ["json.dumps(records, indent=1)", r"'\n'.join(map(json.dumps, records))"] {
        let project = corpus("c.json");
        project.python(&format!("records = {records}\nopen('c.json', 'w').write({code})"));

        has_documents(&project, &project.run("--verify", 0), r"['cut \ud83d', 'NaN \\ud83d 😀']");
    }
}

#[test]
fn a_file_that_is_not_read_is_named_for_what_it_is() {
    let project = corpus("c.arrow");
    project.python(
        "import pyarrow as pa
table = pa.table({'text': ['a']})
with pa.ipc.new_stream('c.arrow', table.schema) as stream: stream.write(table)",
    );
    failed(&project.run("--verify", 1), "m", &["an Arrow file", "Parquet"]);

    let model = "--set models.m={backend='tokenizers',path='${ROOT}/tests/fixtures/files/sentencepiece.model'}";
    let report = project.write("c.arrow", "text").run(&format!("--verify {model}"), 1);
    failed(&report, "m", &["a SentencePiece model", "tokenizer.json"]);
}

#[test]
fn a_csv_row_or_npy_header_past_its_limit_is_refused_under_a_memory_cap() {
    let project = corpus("c.csv.gz");
    project.python("import gzip\nopen('c.csv.gz', 'wb').write(gzip.compress(b'text\\n') + gzip.compress(b'a' * (1 << 24)) * 320)");
    capped(&project, "spec.toml").code(1).complains(&["over the limit of 1 GiB"]);

    let project = Project::scripted("", &[("m", "")]);
    project.write("x.npy", b"\x93NUMPY\x02\x00\xFF\xFF\xFF\xFF{'descr'");
    capped(&project, "spec.toml --set 'inputs.x={npy=\"x.npy\"}'")
        .code(1)
        .complains(&["header is over the limit"]);
}

#[test]
fn labels_may_be_json_or_csv_and_numbered_ones_must_reach_the_last_class() {
    let project =
        Project::scripted("run.processes = 1", &[("m", "options.values = [0.1, 0.2, 0.7]")]);
    let run = |name: &str, labels: &str| {
        project.write(name, labels).run(&format!("--set infer.labels={name}"), 0)
    };

    for (name, labels) in [
        ("l.json", r#"["a", "b", "c"]"#),
        ("l.json", r#"{"2": "c", "0": "a", "1": "b"}"#),
        ("l.json", r#"{"c": 2, "a": 0, "b": 1}"#),
        ("l.json", r#"{"0": ["n1", "a"], "1": ["n2", "b"], "2": ["n3", "c"]}"#),
        ("l.json", r#"{"model_type": "vit", "id2label": {"0": "a", "1": "b", "2": "c"}}"#),
        ("l.csv", "index,mid,display_name\r\n0,/m/0,\"a, b\"\r\n1,/m/1,b\r\n2,/m/2,c\r\n"),
        ("l.csv", "c;2\nb;1\na;0"),
        ("l.csv", "label\na\nb\nc"),
        ("l.csv", "a\nb\nc"),
    ] {
        assert_eq!(cell(&run(name, labels), "m")["output"]["top"][0]["label"], "c", "{labels}");
    }
    has(&warnings(&run("l.txt", "0 a\n2 c")), &["only 2 of the model's 3"]);
    let report = run("l.txt", "0 b\n1 c");
    has(&warnings(&report), &["3 classes", "2 labels"]);
    assert!(
        list(&cell(&report, "m")["output"]["top"]).iter().all(|class| class["label"].is_null())
    );
}

#[test]
fn a_detectors_slots_are_not_named_as_classes() {
    assert_eq!(
        cell(&case("detector-labels").run("--verify", 0), "detector")["output"]["top"],
        json!([])
    );
}

#[test]
fn an_adapter_on_the_head_gives_pefts_tokens() {
    let report = case("lora-on-head").run("--verify", 0);

    let expected = [&[104; 10][..], &[163, 116]].concat();
    assert_eq!(cell(&report, "m")["output"]["generated_tokens"], json!(expected));
}

#[test]
fn an_added_token_gains_no_space() {
    let project = case("added-token-gains-a-space");
    let expected =
        project.python("print(hashlib.sha256(np.uint32([2, 3, 31, 4]).tobytes()).hexdigest())");

    assert_eq!(cell(&project.run("--verify", 0), "m")["output"]["sha256"], expected);
}
