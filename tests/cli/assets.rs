//! Finding, downloading and caching files.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::server::{Server, response};
use crate::support::{Project, Ran, cell, has, text};

/// Of `abc`, from FIPS 180-2.
pub const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

pub fn needing(source: &str) -> Project {
    Project::scripted(
        "[run]\nprocesses = 1",
        &[("m", &format!("files.weights = {source}\noptions.log = 'log'"))],
    )
}

fn pinned(server: &Server) -> Project {
    needing(&format!("{{ url = '{}/w.bin?signature=secret', sha256 = '{ABC}' }}", server.address))
}

pub fn with_own_cache(project: &Project, flags: &str) -> Command {
    let mut command = project.command(&format!("spec.toml {flags}"));
    command.env("RUNNER_CACHE", project.path("cache")).env("NO_PROXY", "127.0.0.1");
    command.env("HF_HOME", project.path("hf"));
    for inherited in ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_HUB_OFFLINE"] {
        command.env_remove(inherited);
    }
    command
}

/// The path that the last worker was given.
pub fn given(project: &Project) -> String {
    let seen: Value = serde_json::from_str(project.read("log").lines().last().unwrap()).unwrap();
    text(&seen["request"]["files"]["weights"])
}

fn cached_files(project: &Project) -> Vec<String> {
    let entries = walkdir::WalkDir::new(project.path("cache"))
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    entries
        .map(|entry| entry.file_name().display().to_string())
        .filter(|name| !name.ends_with(".lock"))
        .collect()
}

#[test]
fn all_missing_files_are_listed_before_anything_runs() {
    let project = Project::new(
        "task = 'infer'\n[models.a]\nbackend = 'tflite'\npath = 'a.tflite'\nlabels = 'b.txt'\nhint = 'ask the trainer'\n[inputs.x]\nimage = 'c.png'",
    );

    project.runner("spec.toml").code(1).complains(&[
        "spec.toml:4:8",
        "a.tflite does not exist",
        "ask the trainer",
        "b.txt does not",
        "c.png does not",
    ]);
    assert_eq!(project.list(""), ["spec.toml"]);
}

#[test]
fn paths_start_from_the_spec_but_in_set_from_the_working_folder() {
    let project = needing("'${FOLDER:-data}/w.bin'");
    project
        .write("sub/spec.toml", project.read("spec.toml"))
        .write("sub/data/w.bin", "abc")
        .write("data/w.bin", "other");

    project.runner("sub/spec.toml").code(0);
    assert_eq!(
        project.report("spec")["assets"],
        json!([{ "path": "${FOLDER:-data}/w.bin", "size": 3, "sha256": ABC }])
    );
    project.runner("sub/spec.toml --set models.m.files.weights=data/w.bin").code(0);
    assert_eq!(project.report("spec")["assets"][0]["size"], 5);
    Ran::of(
        project
            .command("sub/spec.toml --set models.m.files.weights=~/w.bin")
            .env("HOME", project.path("data")),
    )
    .code(0);
    project
        .runner("sub/spec.toml --set models.m.files.weights=${NOT_SET}/w")
        .code(1)
        .complains(&["`NOT_SET` is not set"]);
}

#[test]
fn a_download_is_cached_and_a_damaged_copy_is_fetched_again() {
    let server = Server::start(|_, _| response("200 OK", "abc"));
    let project = pinned(&server);

    Ran::of(&mut with_own_cache(&project, "--offline")).code(1).complains(&["--offline forbids"]);
    Ran::of(&mut with_own_cache(&project, "")).code(0);
    Ran::of(&mut with_own_cache(&project, "--offline")).code(0);
    assert_eq!(server.requests().len(), 1);
    assert!(!project.read("reports/spec.json").contains("secret"));

    std::fs::write(given(&project), "abd").unwrap();
    Ran::of(&mut with_own_cache(&project, "--offline")).code(1).complains(&["damaged"]);
    Ran::of(&mut with_own_cache(&project, "")).code(0);
    assert_eq!(project.read(&given(&project)), "abc");
}

#[test]
fn an_unpinned_download_warns_with_the_value_to_pin() {
    let server = Server::start(|_, _| response("200 OK", "abc"));
    let project = needing(&format!("{{ url = '{}/w.bin' }}", server.address));

    Ran::of(&mut with_own_cache(&project, "")).code(0).complains(&[&format!("sha256 = \"{ABC}\"")]);
}

#[test]
fn a_bad_download_says_why_and_leaves_nothing_in_the_cache() {
    let answers = [
        (response("200 OK", "abd"), "not the pinned"),
        (response("404 Not Found", ""), "404"),
        (response("429 Too Many Requests\r\nRetry-After: 0", ""), "429"),
        (response("302 Found\r\nLocation: /w.bin", ""), "redirect"),
    ];
    for (answer, cause) in answers {
        let project = pinned(&Server::start(move |_, _| answer.clone()));

        Ran::of(&mut with_own_cache(&project, "")).code(1).complains(&["w.bin", cause]);
        assert_eq!(cached_files(&project), [""; 0]);
    }
}

#[test]
fn a_download_that_was_cut_goes_on_from_there_in_this_run_or_the_next() {
    let cut = |head: &str, body: &str| format!("HTTP/1.1 {head}\r\n\r\n{body}").into_bytes();
    let server = Server::start(move |_, earlier| match earlier {
        0 => cut("200 OK\r\nContent-Length: 3", "a"),
        1 => cut("206 Partial Content\r\nContent-Length: 2", "b"),
        2 => cut("206 Partial Content\r\nContent-Length: 1", ""),
        _ => response("206 Partial Content", "c"),
    });
    let project = pinned(&server);

    Ran::of(&mut with_own_cache(&project, "")).code(1).complains(&["stopped after 2 bytes"]);
    Ran::of(&mut with_own_cache(&project, "--offline")).code(1);
    Ran::of(&mut with_own_cache(&project, "")).code(0);
    assert_eq!(project.read(&given(&project)), "abc");
    for (request, offset) in server.requests()[1..].iter().zip([1, 2, 2]) {
        has(request, &[&format!("bytes={offset}-")]);
    }
}

#[test]
fn a_wrong_piece_or_a_server_without_ranges_starts_the_download_again() {
    let whole = response("200 OK", "abc");
    let second_answers = [
        whole.clone(),
        response("206 Partial Content", "c"),
        response("416 Range Not Satisfiable", ""),
    ];
    for second in second_answers {
        let cut = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nxy".to_vec();
        let answers = [cut, second, whole.clone()];
        let project = pinned(&Server::start(move |_, earlier| answers[earlier].clone()));

        Ran::of(&mut with_own_cache(&project, "")).code(0);
        assert_eq!(project.read(&given(&project)), "abc");
    }
}

#[test]
fn a_busy_server_is_asked_again_and_a_redirect_is_followed() {
    let server = Server::start(|path, earlier| match (path, earlier) {
        (_, 0) => response("429 Too Many Requests\r\nRetry-After: 0", ""),
        ("/elsewhere", _) => response("200 OK", "abc"),
        _ => response("302 Found\r\nLocation: /elsewhere", ""),
    });
    let project = pinned(&server);

    Ran::of(&mut with_own_cache(&project, "")).code(0);
    assert_eq!(project.read(&given(&project)), "abc");
}

#[test]
fn runs_that_share_a_cache_and_an_output_folder_download_once_and_all_finish() {
    let server = Server::start(|_, _| {
        std::thread::sleep(std::time::Duration::from_millis(300));
        response("200 OK", "abc")
    });
    let project = pinned(&server);

    let runs = [(); 3].map(|()| {
        with_own_cache(&project, "").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    });
    assert!(runs.into_iter().all(|mut run| run.wait().unwrap().success()));
    assert_eq!(server.requests().len(), 1);
    assert_eq!(project.report("spec")["verdict"], "unchecked");
    assert_eq!(
        project.list("reports"),
        [".runner", "spec.json", "spec.latency.svg", "spec.md", "spec.throughput.svg"]
    );
}

#[test]
fn local_copies_are_used_first_and_must_have_the_pinned_hash() {
    let server = Server::start(|_, _| response("404 Not Found", ""));
    let project = pinned(&server);
    project.write("store/a/w.bin", "an impostor").write("store/b/w.bin", "abc");

    Ran::of(with_own_cache(&project, "").env("RUNNER_ASSETS", "nowhere:store")).code(0);
    assert!(given(&project).ends_with("store/b/w.bin"));
    Ran::of(&mut with_own_cache(&project, "--set models.m.files.weights.path=store/b/w.bin"))
        .code(0);
    Ran::of(&mut with_own_cache(&project, "--set models.m.files.weights.path=store/a/w.bin"))
        .code(1)
        .complains(&["not the pinned"]);
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn a_runtime_that_cannot_be_fetched_says_how_to_get_it_by_hand() {
    let project = Project::new(
        "task = 'infer'\n[models.a]\nbackend = 'tflite'\npath = '${ROOT}/specs/assets/shapes.tflite'\n[inputs.x]\nrandom = true",
    );
    let by_hand = ["ai_edge_litert/libLiteRt.so", "RUNNER_TFLITE_LIBRARY"];

    Ran::of(with_own_cache(&project, "--offline").env("PATH", ""))
        .code(1)
        .complains(&by_hand)
        .complains(&["--offline"]);
    Ran::of(with_own_cache(&project, "").env("PATH", ""))
        .code(1)
        .complains(&by_hand)
        .complains(&["pip is not installed"]);
    let library = crate::python_packages().join("ai_edge_litert/libLiteRt.so");
    Ran::of(with_own_cache(&project, "--offline --verify").env("RUNNER_TFLITE_LIBRARY", library))
        .code(0);
}

#[test]
fn pythons_runtime_is_used_only_if_it_is_the_pinned_file_and_pips_settings_do_not_stop_a_fetch() {
    let project = Project::new(
        "task = 'infer'\n\
         inputs.x.random = true\n\
         models.a = { backend = 'tflite', path = '${ROOT}/specs/assets/tiny.tflite' }",
    );
    Ran::of(&mut with_own_cache(&project, "--offline --verify")).code(0);
    assert_eq!(cached_files(&project), [""; 0]);

    project.write("packages/ai_edge_litert/libLiteRt.so", "another version");
    project.write("constraints.txt", "ai-edge-litert<1");
    let mut command = with_own_cache(&project, "--verify");
    command.env("PYTHONPATH", project.path("packages"));
    command.env("PIP_REQUIRE_VIRTUALENV", "1").env("PIP_CONSTRAINT", "constraints.txt");
    Ran::of(&mut command).code(0);
}

#[test]
fn a_run_in_which_every_model_is_skipped_does_not_pass() {
    let project =
        Project::scripted("", &[("m", "optional = true\nfiles.w = 'absent'\nhint = 'make it'")]);

    let report = project.run("", 1);
    assert_eq!(cell(&report, "m")["status"], "skipped");
    has(&text(&cell(&report, "m")["reason"]), &["absent does not exist", "make it"]);
}

#[test]
fn one_local_copy_never_stands_for_two_revisions() {
    let project = needing("'hf://owner/repo@v1/w.bin'");
    project.write("store/repo/w.bin", "abc");
    let run = |flags| Ran::of(with_own_cache(&project, flags).env("RUNNER_ASSETS", "store"));

    run("--offline").code(0).complains(&["revision unchecked"]);
    run("--offline --set models.m.files.other=hf://owner/repo@refs/pr/3/w.bin")
        .code(1)
        .complains(&["both hf://owner/repo@v1 and hf://owner/repo@refs%2Fpr%2F3"]);
}

#[test]
fn an_onnx_models_external_data_is_downloaded_with_it() {
    let project = Project::new("");
    project.python("import models\nmodels.linear('made.onnx', save_as_external_data=True, location='m.data', size_threshold=0)");
    let files = ["made.onnx", "m.data"].map(|name| std::fs::read(project.path(name)).unwrap());
    let server =
        Server::start(move |path, _| response("200 OK", &files[usize::from(path == "/a/m.data")]));
    project.write("spec.toml", format!("task = 'infer'\ninputs.x = {{ random = true, shape = [1, 3] }}\n[models.m]\nbackend = 'onnx'\npath.url = '{}/a/m.onnx'", server.address));

    assert_eq!(project.run("--verify", 0)["assets"][1]["size"], 48);
}

#[test]
fn a_local_file_of_one_model_does_not_stand_for_anothers_address() {
    let project = Project::scripted(
        "",
        &[("a", "files.w = 'assets/w.bin'"), ("b", "files.w = 'http://127.0.0.1:9/int8/w.bin'")],
    );
    project.write("assets/w.bin", "abc");

    let ran = Ran::of(with_own_cache(&project, "--offline").env("RUNNER_ASSETS", "assets"));
    ran.code(1).complains(&["would stand for both"]);
}

#[test]
fn a_model_that_is_pinned_anew_gets_its_external_data_anew() {
    let project = Project::new("");
    let folder = project.path("served");
    let server = Server::start(move |path, _| {
        response("200 OK", std::fs::read(folder.join(&path[1..])).unwrap())
    });
    for (change, code) in [(0, 0), (100, 1)] {
        let sha256 = project.python(&format!(
            "import models, onnx, shutil
shutil.rmtree('served', ignore_errors=True); os.mkdir('served')
models.linear('a.onnx')
models.linear('served/m.onnx', {change}, save_as_external_data=True, location='m.data', size_threshold=0)
open('served/m.onnx', 'ab').write(onnx.ModelProto(doc_string='{change}').SerializeToString())
print(hashlib.sha256(open('served/m.onnx', 'rb').read()).hexdigest())"
        ));
        let address = server.address.replace("//", "//me:hunter22@");
        let spec = format!(
            "task = 'infer'\ninputs.x = {{ random = true, shape = [1, 3] }}
parity = [{{ reference = 'a', candidate = 'b' }}]
models.a = {{ backend = 'onnx', path = 'a.onnx' }}
models.b = {{ backend = 'onnx', path = {{ url = '{address}/m.onnx', sha256 = '{sha256}' }} }}"
        );
        let ran =
            Ran::of(&mut with_own_cache(project.write("spec.toml", spec), "--verify")).code(code);

        assert!(ran.stderr.contains("m.data") && !ran.stderr.contains("hunter22"));
    }
}
