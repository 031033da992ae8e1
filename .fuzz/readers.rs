//! What each fuzz target does with its bytes. It is compiled into the library, whose readers are
//! private. A reader may refuse anything, but must not panic, hang or take all memory.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Instant;

use clap::ValueEnum;
use serde_json::json;

use crate::backend::{self, Loader, onnx, openai, tflite};
use crate::input::conventions::{self, Conventions, Home};
use crate::input::{audio, corpus, fitting::Placement, labels::Labels, mask};
use crate::protocol::{Measure, Reply};
use crate::render::{self, Format, Renderer};
use crate::run::{self, Plan};
use crate::spec::Override;
use crate::task::generate::megatron::{Comparison, Results};
use crate::task::infer::input::truth::{coco::Coco, finder::ItemFinder};
use crate::task::{self, FoundFile, generate, speech};
use crate::value::{Payload, RawTensor, Setup, npy};

fn saved(name: &str, bytes: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());
    let path = FOLDER.join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

pub fn spec(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = Override::parse(text.lines().next().unwrap_or(""));
    let _ = Plan::parse(Path::new("spec.toml"), text.into()).map_err(|fault| fault.to_string());
}

/// Saved reports, Megatron-LM's files, and a worker's events.
pub fn results(bytes: &[u8]) {
    let path = saved("results.json", bytes);
    if let Ok(report) = run::read_report(&path) {
        let renderer = Renderer::new(&report, "fuzzed");
        for format in Format::value_variants() {
            renderer.files(*format).unwrap();
        }
        render::comparison(&report, &report, task::find(&report.task).unwrap()).unwrap();
        let _ = run::merge(&[(&path, report)], false);
    }
    if let Ok(results) = Results::read(&path) {
        let _ = Comparison::of(&results, &results, &[], false, &Default::default());
    }
    let mut reply = Reply::default();
    let data = Payload::new(&()).unwrap();
    let asked = Measure {
        data,
        round: 0,
        warmup: 0,
        timed: 2,
        duration_ms: None,
        output_folder: "".into(),
        turns: false,
        checked_calls: Vec::new(),
        tolerates_errors: false,
    };
    if bytes.split(|&byte| byte == b'\n').all(|line| reply.take(line).is_ok())
        && let Ok(mut measurement) = reply.measurement(&asked)
        && let Some(items) = measurement.output.get_mut("items")
        && let Ok(items) = serde_json::from_value::<Vec<Vec<RawTensor>>>(items.take())
    {
        items.iter().flatten().filter(|raw| raw.path.is_none()).for_each(|raw| drop(raw.read()));
    }
}

/// Arrays, labels, masks, COCO's truth, tables, chats and sound.
pub fn inputs(bytes: &[u8]) {
    let path = saved("input.txt", bytes);
    let _ = npy::read(&path);
    let _ = Labels::read(&path).map(|labels| labels.for_classes(6).is_some());
    let _ = audio::read(&path).map(|sound| audio::mel::log_mel(&sound[..sound.len().min(999)]));
    let _ = mask::read(&path);
    let pictures =
        ["a.jpg", "b.jpg"].map(|name| FoundFile { name: name.into(), path: name.into() });
    let _ = Coco::read(&path, &mut ItemFinder::new(&pictures, &path), false);
    for name in ["input.txt", "input.csv", "input.tsv", "input.jsonl", "input.parquet"] {
        let path = saved(name, bytes);
        let _ = corpus::read_all(&path, corpus::Options::of("text"));
        let _ = corpus::read_entries(&path, corpus::Options::of("messages"), 9);
        let _ = corpus::read_records(&path, None, &mut |_| Ok(ControlFlow::Continue(())));
    }
}

/// The files beside a model, and its metadata, as `{"config.json": {…}, "metadata": {…}}`.
pub fn conventions(bytes: &[u8]) {
    let Ok(json) = serde_json::from_slice::<serde_json::Value>(bytes) else { return };
    let names = [conventions::PICTURE_FILES, conventions::TEXT_FILES, conventions::AUDIO_FILES];
    let files = names.concat().into_iter().filter_map(|name| {
        let path = saved(&name.replace('/', "-"), json.get(name)?.to_string().as_bytes());
        Some((name.into(), path))
    });
    let metadata = serde_json::from_value(json["metadata"].clone()).unwrap_or_default();
    let model = Conventions(vec![Home { files: files.collect(), metadata }]);
    let _ = (model.texts(), model.sound(), model.labels(), model.detr(), model.reduces_labels());
    if let Ok(Some(alphabet)) = model.alphabet() {
        let _ = alphabet.decode(0..9);
    }
    for steps in model.pictures().ok().flatten().map_or(Vec::new(), |recipe| recipe.variants) {
        let _ = [[1, 1], [640, 480], [3, 4000]].map(|size| Placement::of(&steps, size));
    }
}

/// The graphs of TFLite and ONNX files, as `explain` reads and rewrites them.
pub fn graphs(bytes: &[u8]) {
    if let Ok(graph) = tflite::graph::Subgraph::find(bytes, None).and_then(|own| own.describe()) {
        let points: Vec<&str> = graph.points.iter().map(|point| point.name.as_str()).collect();
        let _ = tflite::rewrite::rewrite(bytes, None, &points[points.len() / 2..], &points);
    }
    let path = saved("model.onnx", bytes);
    let _ = onnx::proto::external_files(&path);
    if let Ok(onnx::proto::Model { graph: Some(graph), .. }) = onnx::proto::read(&path) {
        onnx::graph::describe(&graph, vec!["x".into()], vec!["y".into()]);
    }
    let _ = onnx::rewrite::rewrite(bytes, &[("y", onnx::proto::FLOAT)], &["y"]);
}

/// A server's streamed answer.
pub fn streams(mut bytes: &[u8]) {
    let body = json!({ "messages": [], "response_format": { "type": "json_object" } });
    let _ = openai::stream::read(&mut bytes, &openai::body::Body(body), Instant::now());
}

/// GGUF, safetensors, and the weights of an ONNX file.
pub fn weights(bytes: &[u8]) {
    let (task, name) = match bytes {
        [b'G', b'G', ..] => (generate::NAME, "model.gguf"),
        [8, ..] => (speech::NAME, "model.onnx"),
        _ => (speech::NAME, "model_v1.safetensors"),
    };
    let Some(Loader::BuiltIn(load)) = backend::find("candle", task).map(|backend| backend.loader)
    else {
        panic!("fuzzing needs the feature `candle`")
    };
    let files = [("path".into(), saved(name, bytes))].into();
    let (options, input) = Default::default();
    let task = task.into();
    let _ =
        load(&Setup { task, backend: "candle".into(), threads: 1, options, files, input, seed: 0 });
}
