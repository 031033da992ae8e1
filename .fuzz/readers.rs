//! What each fuzz target does with its bytes. It is compiled into the library, whose readers are
//! private. A reader may refuse anything, but must not panic, hang or take all memory.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::backend::{self, Loader};
use crate::input::{audio, corpus, labels::Labels};
use crate::protocol::{Measure, Reply};
use crate::render::{self, Format, Renderer};
use crate::run::{self, Plan};
use crate::spec::Override;
use crate::task::generate::megatron::{Comparison, Results};
use crate::task::{self, generate, speech};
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
        for format in [Format::Md, Format::Html, Format::Csv, Format::Junit] {
            renderer.files(format).unwrap();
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

/// Arrays, labels, text corpora and sound.
pub fn inputs(bytes: &[u8]) {
    let path = saved("input.txt", bytes);
    let _ = npy::read(&path);
    let _ = Labels::read(&path).map(|labels| labels.for_classes(6).is_some());
    let _ = audio::read(&path).map(|sound| audio::mel::log_mel(&sound[..sound.len().min(999)]));
    for path in [path, saved("input.csv", bytes), saved("input.jsonl", bytes)] {
        let _ = corpus::read_all(&path, corpus::Options::of("text"));
    }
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
