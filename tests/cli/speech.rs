//! The task `speech-tokens`. `scripts/make_speech_fixtures.py` wrote what `s3tokenizer` gives for
//! the models in `specs/assets/s3`.

use std::collections::HashSet;
use std::fs;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{Project, cell, failed, has, list, public_data, root, text};

const FIXTURES: &str = "tests/fixtures/speech";
const HEAD: &str = "task = 'speech-tokens'\n";
const VARIANTS: [&str; 4] = ["v1", "v1_25hz", "v2_25hz", "v3_25hz"];
const DURATIONS: [&str; 7] = ["5", "15", "25", "30", "35", "56", "60"];
const MISS_RATE: f64 = 0.005;

/// Cuts its own windows for ONNX Runtime. `shift` moves the later ones; `keep` cuts the tokens.
const WORKER: &str = "
import numpy as np, onnxruntime, runner_worker

def load(cell):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, mel = onnxruntime.InferenceSession(cell.files['model'], options), cell.mel()
    window, overlap = (round(100 * cell.input[name]) for name in ('window', 'overlap'))
    def call():
        if cell.options.get('fail'):
            raise ValueError('out of order')
        tokens = []
        for start in range(0, mel.shape[1], window - overlap):
            first = start and start - cell.options.get('shift', 0)
            part = mel[None, :, first:][:, :, :min(window, mel.shape[1] - start)]
            feed = {'feats': part, 'feats_length': np.int32([part.shape[2]])}
            ids, edge = session.run(None, feed)[0].ravel().tolist(), start and overlap // 8
            tokens[start // 4 + edge:] = ids[edge:]
        return tokens[:cell.options.get('keep')]
    return call

runner_worker.serve(load)
";

/// `save` writes a tiny model's weights, and any more, under their names in the package.
const SAFETENSORS: &str = "
import onnx

def save(variant, path, **more):
    places = json.load(open(ROOT + '/tests/fixtures/speech/weights.json'))[variant]
    graph = onnx.load(f'{ROOT}/specs/assets/s3/speech_tokenizer_{variant}.onnx').graph
    constants = [node.attribute[0].t for node in graph.node if node.op_type == 'Constant']
    for stored in [*graph.initializer, *(tensor for tensor in constants if tensor.name)]:
        (name, transposed), values = places[stored.name], onnx.numpy_helper.to_array(stored)
        more[name] = values.T if transposed else values
    header, data = {}, b''
    for name, values in more.items():
        span = [len(data), len(data) + values.nbytes]
        header[name] = {'dtype': 'F32', 'shape': values.shape, 'data_offsets': span}
        data += values.tobytes()
    header = json.dumps(header).encode()
    open(path, 'wb').write(len(header).to_bytes(8, 'little') + header + data)
";

static TOKENS: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_slice(&fs::read(root(FIXTURES).join("tokens.json")).unwrap()).unwrap()
});

fn tiny(variant: &str) -> String {
    format!("${{ROOT}}/specs/assets/s3/speech_tokenizer_{variant}.onnx")
}

fn model(name: &str, backend: &str, path: &str, keys: &str) -> String {
    format!("[models.{name}]\nbackend = '{backend}'\npath = '{path}'\n{keys}\n")
}

fn worker(name: &str, options: &str) -> String {
    format!(
        "[models.{name}]\nbackend = 'worker'\ncommand = ['python3', 'worker.py']\nfiles.model = '{}'\noptions = {{ {options} }}\n",
        tiny("v2_25hz")
    )
}

fn parity(reference: &str, candidate: &str) -> String {
    format!("[[parity]]\nreference = '{reference}'\ncandidate = '{candidate}'\n")
}

/// The input that holds a fixture's recording.
fn key(recording: &str) -> String {
    format!("r{}", recording.replace('.', "_"))
}

fn input(recording: &str, path: &str) -> String {
    format!("[inputs.{}]\naudio = '{path}'\n", key(recording))
}

/// Every variant on both backends, each named `<backend>-<variant>`.
fn every_model(keys: &str) -> String {
    let both = |variant| {
        ["onnx", "candle"].map(|on| model(&format!("{on}-{variant}"), on, &tiny(variant), keys))
    };
    VARIANTS.map(both).as_flattened().concat()
}

/// `rest`, with an input for each of these recordings of `tests/reference/sounds.py`.
fn project(rest: &str, recordings: &[&str]) -> Project {
    let inputs = recordings.iter().map(|name| input(name, &format!("{name}.wav")));
    let project = Project::new(&format!("{HEAD}{rest}{}", inputs.collect::<String>()));
    project.write("worker.py", WORKER);
    project.python(&format!(
        "import sounds\nfor name in {recordings:?}: sounds.record(name + '.wav', name)"
    ));
    project
}

#[track_caller]
fn tokens(report: &Value, start: &str) -> Vec<u64> {
    let cell = cell(report, start);
    assert_eq!(cell["status"], "ok", "{start}: {}", cell["reason"]);
    list(&cell["output"]["tokens"]).iter().map(|id| id.as_u64().unwrap()).collect()
}

#[track_caller]
fn agrees(report: &Value, start: &str, variant: &str, case: &str) {
    let expected = text(&TOKENS[variant][case]);
    let expected: Vec<u64> = expected.split(' ').map(|id| id.parse().unwrap()).collect();
    let actual = tokens(report, start);
    assert_eq!(actual.len(), expected.len(), "{start}");
    let misses: Vec<usize> = (0..actual.len()).filter(|&at| actual[at] != expected[at]).collect();
    assert!((misses.len() as f64) < MISS_RATE * actual.len() as f64, "{start}: {misses:?}");
}

/// Checks the cells of [`every_model`] against the fixtures named `prefix` and a recording.
#[track_caller]
fn all_agree(report: &Value, prefix: &str, recordings: &[&str]) {
    for variant in VARIANTS {
        for backend in ["onnx", "candle"] {
            for name in recordings {
                let start = format!("{backend}-{variant}/{}", key(name));
                agrees(report, &start, variant, &format!("{prefix}{name}"));
            }
        }
    }
}

/// Compares the mels that `--save-outputs saved` kept with the package's.
#[track_caller]
fn mels_agree(project: &Project, recordings: &[&str]) {
    let folders: Vec<String> = recordings.iter().map(|name| key(name)).collect();
    project.python(&format!(
        "
import glob
expected, off = np.load(ROOT + '/{FIXTURES}/mels.npz'), {{}}
for name, folder in zip({recordings:?}, {folders:?}):
    mel = np.load(glob.glob(f'saved/spec/*/{{folder}}/**/inputs/mel.npy', recursive=True)[0])
    assert mel.shape == tuple(expected[name + '.shape']), (name, mel.shape)
    off[name] = np.abs(mel.ravel()[::int(expected[name + '.step'])] - expected[name]).max()
assert all(difference <= 1e-4 for difference in off.values()), off"
    ));
}

/// The parity check of the first cell of `candidate`, which must have this verdict.
#[track_caller]
fn check<'a>(report: &'a Value, candidate: &str, verdict: &str) -> &'a Value {
    let id = &cell(report, candidate)["id"];
    let found = list(&report["checks"]).iter().find(|check| check["cell"] == *id);
    let found = found.unwrap_or_else(|| panic!("no check of {id}: {}", report["checks"]));
    assert_eq!([&found["kind"], &found["verdict"]], ["parity", verdict], "{found}");
    found
}

#[test]
fn the_tiny_spec_passes_all_28_pairs_on_varied_tokens() {
    let project = Project::new("");
    project.runner("${ROOT}/specs/s3-tiny.toml --warmup 0 --timed 1 --processes 1").code(0);

    let report = project.report("s3-tiny");
    assert_eq!(list(&report["checks"]).len(), 28);
    for check in list(&report["checks"]) {
        assert_eq!([&check["kind"], &check["verdict"]], ["parity", "pass"], "{check}");
        assert!(check["actual"].as_f64().unwrap() < MISS_RATE, "{check}");
    }
    for cell in list(&report["cells"]) {
        let seconds = cell["axes"]["seconds"].as_f64().unwrap();
        let distinct: HashSet<u64> = tokens(&report, &text(&cell["id"])).into_iter().collect();
        assert!(distinct.len() > if seconds < 30.0 { 15 } else { 50 }, "{}", cell["id"]);
        let rate = 1000.0 * seconds / cell["latency_ms"]["mean"].as_f64().unwrap();
        let reported = cell["metrics"]["audio_s_per_s"].as_f64().unwrap();
        assert!((reported / rate - 1.0).abs() < 0.01, "{}: {reported}", cell["id"]);
    }
    let sizes = fs::read_dir(root("specs/assets/s3")).unwrap();
    assert!(sizes.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 4_000_000);
}

#[test]
fn the_seven_durations_give_s3tokenizers_mel_and_tokens() {
    let project = project(&every_model(""), &DURATIONS);

    all_agree(&project.run("--verify --save-outputs saved", 0), "", &DURATIONS);
    mels_agree(&project, &DURATIONS);
}

#[test]
fn real_speech_gives_s3tokenizers_mel_and_tokens() {
    let Some(folder) = public_data("audio") else { return };
    let files = ["jfk.flac", "BAC009S0764W0121.wav"];
    let inputs = files.map(|name| input(name, folder.join(name).to_str().unwrap())).concat();
    let project = project(&format!("{}{inputs}", every_model("")), &[]);

    let report = project.run("--verify --save-outputs saved", 0);
    all_agree(&report, "", &files);
    mels_agree(&project, &files);
    for variant in VARIANTS {
        let ids = files.map(|name| tokens(&report, &format!("candle-{variant}/{}", key(name))));
        assert!(ids.concat().into_iter().collect::<HashSet<_>>().len() > 50, "{variant}");
    }
}

#[test]
fn every_format_rate_depth_and_channel_count_gives_s3tokenizers_mel() {
    let files = fs::read_dir(root(FIXTURES).join("audio")).unwrap();
    let files: Vec<_> =
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    let files: Vec<&str> = files.iter().map(String::as_str).collect();
    assert_eq!(files.len(), 8);
    let inputs =
        files.iter().map(|name| input(name, &format!("${{ROOT}}/{FIXTURES}/audio/{name}")));
    let spec = model("m", "candle", &tiny("v2_25hz"), "") + &inputs.collect::<String>();
    let project = project(&spec, &[]);

    project.run("--verify --save-outputs saved", 0);
    mels_agree(&project, &files);
}

#[test]
fn the_mel_is_clamped_by_the_whole_recording_and_the_tone_is_seeded() {
    let spec = model("m", "candle", &tiny("v2_25hz"), "") + "[inputs.t]\nsynthetic_seconds = 30\n";
    let project = project(&spec, &["fading"]);

    let first = tokens(&project.run("--verify --save-outputs saved", 0), "m/t");
    mels_agree(&project, &["fading"]);
    project.python(&format!(
        "
import glob
mel = np.load(glob.glob('saved/spec/m/t/**/inputs/mel.npy', recursive=True)[0])
np.testing.assert_allclose(mel.mean(axis=1), np.load(ROOT + '/{FIXTURES}/mels.npz')['tone'], atol=0.02)"
    ));
    assert_eq!(tokens(&project.run("--verify", 0), "m/t"), first);
    assert_ne!(tokens(&project.run("--verify --set run.seed=1", 0), "m/t"), first);
}

#[test]
fn one_frame_silence_and_a_frame_over_the_window_give_s3tokenizers_tokens() {
    let edges = ["0.0125625", "silence", "30.01"];
    let project = project(&every_model(""), &edges);

    all_agree(&project.run("--verify --save-outputs saved", 0), "", &edges);
    mels_agree(&project, &edges);
}

#[test]
fn a_last_window_inside_the_overlap_loses_no_audio() {
    let lengths = ["52.4", "55"];

    all_agree(&project(&every_model(""), &lengths).run("--verify", 0), "", &lengths);
}

#[test]
fn dropping_the_tail_leaves_out_the_partial_window_and_an_overlap_of_long_audio_only() {
    let project = project(&every_model("tail = 'drop'"), &["5", "30", "35", "56", "60"]);

    let report = project.run("--verify", 0);
    all_agree(&report, "", &["5", "30"]);
    all_agree(&report, "drop ", &["35", "56", "60"]);
}

#[test]
fn every_duration_from_29_to_90_seconds_gives_the_right_number_of_tokens() {
    let seams = [2999, 3001, 5199, 5201, 5240, 5399, 5401, 5599, 5601, 7801, 7840, 8199, 8201];
    let frames = (29..=90).map(|seconds| 100 * seconds).chain(seams);
    let seconds: Vec<f64> = frames.map(|frames: u32| f64::from(frames) / 100.0).collect();
    let spec = format!(
        "[matrix]\nseconds = {seconds:?}\n{}{}[inputs.t]\nsynthetic_seconds = '{{{{ seconds }}}}'\n",
        model("fifty", "candle", &tiny("v1"), ""),
        model("half", "onnx", &tiny("v2_25hz"), ""),
    );

    let report = project(&spec, &[]).run("--verify", 0);
    assert_eq!(list(&report["cells"]).len(), 2 * seconds.len());
    for cell in list(&report["cells"]) {
        let frames = (100.0 * cell["axes"]["seconds"].as_f64().unwrap()).round() as usize;
        let expected = frames.div_ceil(if cell["model"] == "fifty" { 2 } else { 4 });
        assert_eq!(list(&cell["output"]["tokens"]).len(), expected, "{}", cell["id"]);
    }
}

#[test]
fn an_hour_of_audio_takes_under_a_gigabyte() {
    let spec = model("m", "candle", &tiny("v2_25hz"), "") + &input("hour", "hour.wav");
    let project = project(&spec, &[]);
    project.python(
        "
import sounds, wave
minute = np.round(sounds.babble(60) * 32767).astype('<i2').tobytes()
with wave.open('hour.wav', 'wb') as file:
    file.setparams((1, 2, 16000, 0, 'NONE', ''))
    for _ in range(60):
        file.writeframes(minute)",
    );

    // The parent decodes the file, so its memory counts as well as the worker's.
    let largest = project.python(&format!(
        "
import resource, subprocess
subprocess.run([{:?}, 'spec.toml', '--verify'], check=True, stdout=sys.stderr)
print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)",
        env!("CARGO_BIN_EXE_runner")
    ));
    assert!(largest.parse::<u64>().unwrap() < 1_000_000_000, "{largest}");
    assert_eq!(tokens(&project.report("spec"), "m").len(), 90_000);
}

#[test]
fn audio_that_is_empty_too_short_cut_off_or_not_audio_fails_its_cells_and_names_the_file() {
    let bad = [
        "empty.wav",
        "hollow.wav",
        "10ms.wav",
        "200.wav",
        "cut.wav",
        "cut.flac",
        "cut.mp3",
        "joined.mp3",
        "cut.ogg",
        "words.mp3",
    ];
    let models = ["onnx", "candle"].map(|on| model(on, on, &tiny("v1"), "")).concat();
    let inputs = bad.map(|name| input(name, name)).concat();
    let project = project(&format!("{models}{}{inputs}", parity("onnx", "candle")), &["5"]);
    project.python(
        "
import sounds
for name, count in [('hollow', 0), ('10ms', 160), ('200', 200)]:
    sounds.write(name + '.wav', sounds.babble(1)[:count])",
    );
    let flac = fs::read(root(FIXTURES).join("audio/s16-48000-stereo.flac")).unwrap();
    let mp3 = fs::read(root(FIXTURES).join("audio/44100-stereo.mp3")).unwrap();
    let ogg = fs::read(root(FIXTURES).join("audio/22050-stereo.ogg")).unwrap();
    project
        .write("cut.ogg", &ogg[..ogg.len() * 9 / 10])
        .write("joined.mp3", mp3.repeat(2))
        .write("cut.mp3", &mp3[..mp3.len() / 2])
        .write("empty.wav", "")
        .write("cut.wav", &fs::read(project.path("5.wav")).unwrap()[..80_000])
        .write("cut.flac", &flac[..flac.len() / 2])
        .write("words.mp3", "These words are not audio.\n".repeat(100));

    let report = project.run("--verify", 1);
    for name in bad {
        failed(&report, &format!("onnx/{}", key(name)), &[name]);
        failed(&report, &format!("candle/{}", key(name)), &[name]);
        check(&report, &format!("candle/{}", key(name)), "fail");
    }
    check(&report, "candle/r5", "pass");
}

#[test]
fn safetensors_and_a_variant_set_in_the_spec_give_the_same_tokens() {
    let models = VARIANTS.map(|variant| {
        let (named, set) = (format!("s3_{variant}.safetensors"), format!("variant = '{variant}'"));
        model(&format!("named-{variant}"), "candle", &named, "")
            + &model(&format!("set-{variant}"), "candle", &format!("{variant}/m.safetensors"), &set)
            + &model(&format!("graph-{variant}"), "candle", &format!("{variant}/m.onnx"), &set)
    });
    let project = project(&models.concat(), &["15"]);
    for variant in VARIANTS {
        let graph = root(&format!("specs/assets/s3/speech_tokenizer_{variant}.onnx"));
        project.write(&format!("{variant}/m.onnx"), fs::read(graph).unwrap());
    }
    project.python(&format!(
        "{SAFETENSORS}
for variant in {VARIANTS:?}:
    save(variant, f's3_{{variant}}.safetensors')
    save(variant, f'{{variant}}/m.safetensors')"
    ));

    let report = project.run("--verify --threads 3", 0);
    for variant in VARIANTS {
        for kind in ["named", "set", "graph"] {
            agrees(&report, &format!("{kind}-{variant}"), variant, "15");
        }
    }
}

#[test]
fn a_weight_that_candle_cannot_place_or_find_is_named() {
    let files = ["block_v1.onnx", "loose_v1.onnx", "extra_v1.safetensors", "lacking_v1.onnx"];
    let models = files.map(|file| model(file.split('_').next().unwrap(), "candle", file, ""));
    let project = project(&models.concat(), &["5"]);
    project.python(&format!(
        "{SAFETENSORS}
source, ones = ROOT + '/specs/assets/s3/speech_tokenizer_v1.onnx', np.ones(64, 'f4')
for file, name in [('block', '/blocks.0/attn/surplus/Mul'), ('loose', '/surplus/Mul')]:
    model = onnx.load(source)
    model.graph.initializer.append(onnx.numpy_helper.from_array(ones, 'surplus'))
    model.graph.node.append(onnx.helper.make_node('Mul', ['feats', 'surplus'], ['more'], name))
    onnx.save(model, file + '_v1.onnx')
save('v1', 'extra_v1.safetensors', **{{'encoder.surplus.weight': ones}})

model = onnx.load(source)
node = next(node for node in model.graph.node if node.name == '/blocks.0/attn/value/Add')
model.graph.initializer.remove(next(t for t in model.graph.initializer if t.name in node.input))
model.graph.node.remove(node)
onnx.save(model, 'lacking_v1.onnx')"
    ));

    let report = project.run("--verify", 1);
    for name in ["block", "loose", "extra"] {
        failed(&report, name, &["surplus"]);
    }
    failed(&report, "lacking", &["value"]);
}

#[test]
fn one_changed_weight_fails_with_the_miss_rate_and_the_first_difference() {
    let pairs = VARIANTS.map(|variant| {
        let (whole, changed) = (format!("whole-{variant}"), format!("changed-{variant}"));
        model(&whole, "onnx", &tiny(variant), "")
            + &model(&changed, "candle", &format!("changed_{variant}.onnx"), "")
            + &parity(&whole, &changed)
    });
    let project = project(&pairs.concat(), &["15"]);
    project.python(&format!(
        "
import onnx
for variant in {VARIANTS:?}:
    model = onnx.load(f'{{ROOT}}/specs/assets/s3/speech_tokenizer_{{variant}}.onnx')
    node = next(node for node in model.graph.node if node.name == '/blocks.0/attn/value/MatMul')
    stored = next(tensor for tensor in model.graph.initializer if tensor.name in node.input)
    values = onnx.numpy_helper.to_array(stored).copy()
    values[5, 0] += 1
    stored.raw_data = values.tobytes()
    onnx.save(model, f'changed_{{variant}}.onnx')"
    ));

    let report = project.run("--verify", 1);
    for variant in VARIANTS {
        let [a, b] = ["whole", "changed"].map(|side| tokens(&report, &format!("{side}-{variant}")));
        let misses: Vec<usize> = (0..a.len()).filter(|&at| a[at] != b[at]).collect();
        let check = check(&report, &format!("changed-{variant}"), "fail");
        let rate = misses.len() as f64 / a.len() as f64;
        assert!((check["actual"].as_f64().unwrap() - rate).abs() < 1e-5, "{check}");
        assert_eq!(check["details"]["first_difference"], misses[0]);
    }
    project.run("--verify --set tolerance.token_miss_rate=0.9", 0);
}

#[test]
fn a_worker_that_cuts_the_same_windows_passes_and_a_shift_of_one_frame_fails() {
    let spec = [
        model("candle", "candle", &tiny("v2_25hz"), ""),
        worker("same", "") + &parity("candle", "same"),
        worker("shifted", "shift = 1") + &parity("candle", "shifted"),
        input("narrow", "35.wav") + "window = 10\noverlap = 2\n",
    ];

    let report = project(&spec.concat(), &["35"]).run("--verify", 1);
    for input in ["r35", "rnarrow"] {
        check(&report, &format!("same/{input}"), "pass");
        check(&report, &format!("shifted/{input}"), "fail");
    }
    assert_ne!(tokens(&report, "candle/r35"), tokens(&report, "candle/rnarrow"));
}

#[test]
fn lengths_may_differ_only_as_the_tails_explain_and_an_empty_or_failed_side_fails() {
    let spec = [
        model("keep", "candle", &tiny("v2_25hz"), ""),
        model("drop", "onnx", &tiny("v2_25hz"), "tail = 'drop'"),
        worker("short", "keep = 874"),
        worker("unsaid", "keep = 650"),
        worker("excess", "keep = 600") + "tail = 'drop'\n",
        worker("empty", "keep = 0"),
        worker("broken", "fail = true"),
        ["drop", "short", "unsaid", "excess", "empty", "broken"]
            .map(|name| parity("keep", name))
            .concat(),
        parity("broken", "keep"),
    ];

    let report = project(&spec.concat(), &["35"]).run("--verify", 1);
    for (name, verdict, length) in [
        ("drop", "pass", 650),
        ("short", "fail", 874),
        ("unsaid", "fail", 650),
        ("excess", "fail", 600),
    ] {
        let check = check(&report, name, verdict);
        assert_eq!(check["details"]["lengths"], json!([875, length]));
        has(&text(&check["message"]), &["875", &length.to_string()]);
    }
    failed(&report, "broken", &["out of order"]);
    for name in ["empty", "broken", "keep"] {
        check(&report, name, "fail");
    }
}

#[test]
fn a_wav_whose_sizes_are_a_little_off_gives_the_clean_ones_tokens() {
    let faults = ["short", "long", "header"];
    let inputs = faults.map(|name| input(name, &format!("{name}.wav"))).concat();
    let project = project(&(model("m", "onnx", &tiny("v1"), "") + &inputs), &["5"]);
    project.python(
        "clean = open('5.wav', 'rb').read()
for name, at, size in [('short', 4, len(clean) - 16), ('long', 4, len(clean)), ('header', 40, len(clean))]:
    open(name + '.wav', 'wb').write(clean[:at] + size.to_bytes(4, 'little') + clean[at + 4:])",
    );

    let report = project.run("--verify", 0);
    for name in faults {
        agrees(&report, &format!("m/{}", key(name)), "v1", "5");
    }
}

#[test]
fn a_silent_first_channel_gives_way_to_the_first_that_is_heard_and_rf64_is_named() {
    let project = project(&model("m", "onnx", &tiny("v1"), ""), &["5"]);
    project.python(
        "import wave
with wave.open('5.wav') as file:
    sound = np.frombuffer(file.readframes(file.getnframes()), '<i2')
with wave.open('5.wav', 'wb') as file:
    file.setparams((3, 2, 16000, 0, 'NONE', ''))
    file.writeframes(np.stack([0 * sound, sound, sound[::-1]], axis=1).tobytes())",
    );
    agrees(&project.run("--verify", 0), "m", "v1", "5");

    project.write("5.wav", b"RF64\xFF\xFF\xFF\xFFWAVEds64");
    project.runner("spec.toml --verify").code(1).complains(&["RF64 audio", "ffmpeg"]);
}
