//! `hf://` sources, against a stand-in for the hub, and beside the hub's own client.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::assets::{ABC, given, needing, with_own_cache};
use crate::server::{Server, response};
use crate::support::{Project, Ran, cell, has, list, root};

const COMMIT: &str = "c0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ff";
/// What `git hash-object` gives for `{}`.
const BRACES: &str = "9e26dfeeb6e641a33dae4961196235bdb965b21b";

fn file(path: &str, sha256: Option<&str>) -> Value {
    let lfs = sha256.map(|sha256| json!({ "oid": sha256, "size": 3, "pointerSize": 130 }));
    let size = if lfs.is_some() { 3 } else { 2 };
    json!({ "type": "file", "path": path, "oid": BRACES, "size": size, "lfs": lfs })
}

/// A repository with `config.json`, and with `sub/w 1.bin` on the second page of its list.
fn repository(path: &str, sha256: &str) -> Vec<u8> {
    let download = |hash: &str, body| {
        response(&format!("200 OK\r\nX-Repo-Commit: {COMMIT}\r\nETag: \"{hash}\""), body)
    };
    if path.starts_with("/api/models/owner/repo/revision/") {
        response("200 OK", json!({ "sha": COMMIT, "siblings": [] }).to_string())
    } else if path.ends_with("cursor=2") {
        response("200 OK", json!([file("sub/w 1.bin", Some(sha256))]).to_string())
    } else if path.starts_with(&format!("/api/models/owner/repo/tree/{COMMIT}?")) {
        let folder = json!({ "type": "directory", "path": "sub" });
        let head = "200 OK\r\nLink: </tree?recursive=true&cursor=2>; rel=\"next\"";
        response(head, json!([folder, file("config.json", None)]).to_string())
    } else if path.ends_with("/sub/w%201.bin") {
        download(ABC, "abc")
    } else if path.ends_with("/config.json") {
        download(BRACES, "{}")
    } else {
        response("404 Not Found", "")
    }
}

fn hub() -> Server {
    Server::start(|path, _| repository(path, ABC))
}

fn weights() -> Project {
    needing("'hf://owner/repo/sub/w 1.bin'")
}

fn on(server: &Server, project: &Project, flags: &str) -> Command {
    let mut command = with_own_cache(project, flags);
    command.env("HF_ENDPOINT", &server.address);
    command
}

/// Has `huggingface_hub` fetch a file into the project's `hf` folder, and returns its real path.
fn fetch_as_python_does(server: &Server, project: &Project, name: &str) -> String {
    project.python(&format!(
        "os.environ.update(HF_HOME=os.path.abspath('hf'), HF_ENDPOINT='{}', NO_PROXY='127.0.0.1')
os.environ.update(HF_HUB_DISABLE_TELEMETRY='1', HF_HUB_OFFLINE='0')
from huggingface_hub import hf_hub_download
print(os.path.realpath(hf_hub_download('owner/repo', '{name}', cache_dir='hf/hub')))",
        server.address
    ))
}

fn downloads(server: &Server) -> usize {
    let is_download = |head: &&String| head.starts_with("GET") && head.contains("/resolve/");
    server.requests().iter().filter(is_download).count()
}

#[test]
fn a_file_on_any_page_is_fetched_at_one_commit_and_then_works_offline() {
    let (server, project) = (hub(), needing("'hf://models/owner/repo@v1/sub/w 1.bin'"));

    Ran::of(&mut on(&server, &project, "")).code(0);
    has(&server.requests()[3], &[&format!("/owner/repo/resolve/{COMMIT}/")]);
    Ran::of(&mut on(&server, &project, "--offline")).code(0);
    Ran::of(on(&server, &project, "").env("HF_HUB_OFFLINE", "True")).code(0);
    assert_eq!(project.read(&given(&project)), "abc");
    assert_eq!(server.requests().len(), 4);

    let other = |source| format!("--set models.m.files.weights={source}");
    Ran::of(&mut on(&server, &project, &other("hf://owner/repo@v1/sub/w.bin")))
        .code(1)
        .complains(&["the nearest name is sub/w 1.bin"]);
    Ran::of(&mut on(&server, &project, &other("hf://owner")))
        .code(1)
        .complains(&["hf://owner/repo[@revision][/file]"]);
}

#[test]
fn the_token_comes_from_where_the_hubs_client_looks_and_reaches_no_report() {
    let cases = [
        (&[][..], Some("from-login")),
        (&[("HF_TOKEN_PATH", "elsewhere")], Some("from-path")),
        (&[("HF_TOKEN", ""), ("HUGGING_FACE_HUB_TOKEN", "from-old")], Some("from-old")),
        (&[("HF_TOKEN", " from-new\n"), ("HUGGING_FACE_HUB_TOKEN", "from-old")], Some("from-new")),
        (&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], None),
    ];
    for (variables, expected) in cases {
        let (server, project) = (hub(), weights());
        project.write("hf/token", "from-login\r\n").write("elsewhere", "from-path");

        Ran::of(on(&server, &project, "").envs(variables.iter().copied())).code(0);
        for head in server.requests() {
            assert_eq!(head.lines().find_map(|line| Some(line.split_once("Bearer ")?.1)), expected);
        }
        assert!(!project.read("reports/spec.json").contains("from-"));
    }
}

#[test]
fn what_the_hubs_client_downloaded_is_used_offline_where_it_lies() {
    let (server, project) = (hub(), weights());
    let blob = fetch_as_python_does(&server, &project, "sub/w 1.bin");
    let requests = server.requests().len();

    Ran::of(&mut on(&server, &project, "--offline")).code(0);
    assert_eq!(fs::canonicalize(given(&project)).unwrap().to_str(), Some(&*blob));
    assert_eq!(project.report("spec")["assets"][0]["sha256"], ABC);
    assert_eq!(server.requests().len(), requests);

    let absent = "--offline --set models.m.files.weights=hf://owner/repo/config.json";
    Ran::of(&mut on(&server, &project, absent)).code(1).complains(&["not in the cache"]);
}

#[test]
fn a_file_that_was_edited_in_the_hubs_cache_is_not_taken_for_the_repositorys() {
    for (name, original) in [("config.json", "{}"), ("sub/w 1.bin", "abc")] {
        let (server, project) = (hub(), needing(&format!("'hf://owner/repo/{name}'")));
        let blob = fetch_as_python_does(&server, &project, name);
        Ran::of(&mut on(&server, &project, "--offline")).code(0);
        fs::write(&blob, "edited").unwrap();

        Ran::of(&mut on(&server, &project, "--offline")).code(1).complains(&["damaged"]);
        Ran::of(&mut on(&server, &project, "")).code(0);
        assert_eq!(project.read(&given(&project)), original);
        assert_eq!(project.read(&blob), "edited");
    }
}

#[test]
fn the_hubs_client_does_not_download_again_what_runner_did() {
    let (server, project) = (hub(), weights());
    let mut command = on(&server, &project, "");
    Ran::of(command.env_remove("RUNNER_CACHE").env("XDG_CACHE_HOME", project.path("xdg"))).code(0);

    let blob = fetch_as_python_does(&server, &project, "sub/w 1.bin");
    assert_eq!(fs::canonicalize(given(&project)).unwrap().to_str(), Some(&*blob));
    assert_eq!(downloads(&server), 1);
}

#[test]
fn a_cache_of_the_first_release_still_works_offline() {
    let (server, project) = (hub(), weights());
    let entry = json!({ "rfilename": "sub/w 1.bin", "lfs": { "sha256": ABC } });
    let listing = json!({ "id": "owner/repo", "sha": COMMIT, "siblings": [entry] });
    project.write("cache/hub/owner/repo/main.json", listing.to_string());
    project.write(&format!("cache/hub/owner/repo/{COMMIT}/sub/w 1.bin"), "abc");

    Ran::of(&mut on(&server, &project, "--offline")).code(0);
    Ran::of(&mut on(&server, &project, "")).code(0);
    assert_eq!(downloads(&server), 0);
}

#[test]
fn a_refusal_gives_the_hubs_reason_and_only_a_passing_fault_falls_back_on_the_cache() {
    const BAD_TOKEN: &str =
        "401 Unauthorized\r\nX-Error-Message: Invalid credentials in Authorization header";
    let refusals = [
        ("404 Not Found\r\nX-Error-Code: RevisionNotFound", 1, "check the revision"),
        ("401 Unauthorized\r\nX-Error-Code: RepoNotFound", 1, "a private hf:// repository"),
        ("401 Unauthorized", 1, "cannot look up"),
        (BAD_TOKEN, 0, "using the cached commit"),
        ("403 Forbidden\r\nX-Error-Message: Access is restricted.", 0, "Access is restricted."),
        ("503 Service Unavailable\r\nRetry-After: 0", 0, "using the cached commit"),
    ];
    for (refusal, code, words) in refusals {
        let server = Server::start(move |path, earlier| match earlier {
            0..4 => repository(path, ABC),
            _ => response(refusal, ""),
        });
        let project = weights();

        Ran::of(&mut on(&server, &project, "")).code(0);
        Ran::of(&mut on(&server, &project, "")).code(code).complains(&[words]);
    }
    let gated = Server::start(|_, _| response("401 Unauthorized\r\nX-Error-Code: GatedRepo", ""));
    Ran::of(&mut on(&gated, &weights(), "")).code(1).complains(&["terms", "hf auth login"]);
}

#[test]
fn a_rate_limit_is_waited_out() {
    let server = Server::start(|path, earlier| match earlier {
        0 => response("429 Too Many Requests\r\nRateLimit: \"api\";r=0;t=1", ""),
        _ => repository(path, ABC),
    });

    let start = Instant::now();
    Ran::of(&mut on(&server, &weights(), "")).code(0).complains(&["waiting 2 s"]);
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn a_dropped_connection_a_cut_answer_and_a_408_are_tried_again() {
    let cut = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{";
    let server = Server::start(move |path, earlier| match earlier {
        0 => Vec::new(),
        1..=4 => response("408 Request Timeout\r\nRetry-After: 0", ""),
        6 | 9 => cut.to_vec(),
        _ => repository(path, ABC),
    });
    let project = needing("'hf://owner/repo/config.json'");

    Ran::of(&mut on(&server, &project, "")).code(0);
    assert_eq!(project.read(&given(&project)), "{}");
    assert_eq!(downloads(&server), 2);
}

#[test]
fn a_file_that_the_hub_will_not_send_is_left_to_its_own_client() {
    let refusing = Server::start(|path, _| match path.contains("/resolve/") {
        true => response("400 Bad Request", ""),
        false => repository(path, ABC),
    });
    let project = weights();

    let command = format!("hf download owner/repo 'sub/w 1.bin' --revision {COMMIT}");
    Ran::of(&mut on(&refusing, &project, "")).code(1).complains(&[&command]);
    fetch_as_python_does(&hub(), &project, "sub/w 1.bin");
    Ran::of(&mut on(&refusing, &project, "")).code(0);
}

#[test]
fn the_token_follows_a_redirect_within_the_hub_and_not_to_another_port() {
    let storage = Server::start(|_, _| response("200 OK", "abc"));
    let away = format!("302 Found\r\nLocation: {}/signed", storage.address);
    let server = Server::start(move |path, _| match path {
        "/moved?to=a" => response(&away, ""),
        _ if path.contains("/resolve/") => response("307 Moved\r\nLocation: /moved?to=a", ""),
        _ => repository(path, ABC),
    });

    Ran::of(on(&server, &weights(), "").env("HF_TOKEN", "made-up")).code(0);
    has(&server.requests()[4], &["/moved", "Bearer made-up"]);
    assert!(!storage.requests()[0].contains("made-up"));
}

#[test]
fn a_login_that_has_expired_is_renewed_by_the_hubs_client() {
    let server = Server::start(|path, _| match path {
        "/oauth/token" => response("200 OK", r#"{"access_token": "new", "expires_in": 999999}"#),
        _ => repository(path, ABC),
    });
    let project = weights();
    let stored =
        "[other]\nhf_token = x\n\n[me]\nhf_token = old\nrefresh_token = r\nexpires_at = 9\n";
    project.write("hf/token", "old").write("hf/stored_tokens", stored);
    project.script("hf.sh", "#!/bin/sh\nexec python3 -m huggingface_hub.cli.hf \"$@\"");
    let path = project.python("os.mkdir('bin'), os.rename('hf.sh', 'bin/hf')\nprint(os.path.abspath('bin') + ':' + os.environ['PATH'])");

    let mut command = on(&server, &project, "");
    let ran = Ran::of(command.env("PATH", path).env("HF_HUB_DISABLE_TELEMETRY", "1")).code(0);
    has(server.requests().last().unwrap(), &["/resolve/", "Bearer new"]);
    assert!(!ran.stdout.lines().any(|line| line == "new"));
}

#[test]
fn a_model_folder_that_may_be_only_partly_cached_is_in_doubt() {
    let project = Project::new(
        "task = 'tokenize'\n\
         inputs.x.corpus = 'spec.toml'\n\
         models.m = { backend = 'tokenizers', path = 'hf://owner/repo' }",
    );
    let tokenizer = fs::read(root("tests/fixtures/llm/tokenizer/tokenizer.json")).unwrap();
    project.write("hf/hub/models--owner--repo/refs/main", COMMIT);
    project
        .write(&format!("hf/hub/models--owner--repo/snapshots/{COMMIT}/tokenizer.json"), tokenizer);

    Ran::of(&mut with_own_cache(&project, "--offline --verify")).code(0);
    assert_eq!(project.report("spec")["doubts"][0]["name"], "stale-file");
}

#[test]
fn a_masked_hash_is_not_taken_for_the_files() {
    let server = Server::start(|path, _| repository(path, &"*".repeat(64)));
    let project = weights();

    Ran::of(&mut on(&server, &project, "")).code(0);
    assert_eq!(project.report("spec")["assets"][0]["sha256"], ABC);
}

#[test]
fn a_list_whose_pages_never_end_is_refused() {
    let server = Server::start(|path, _| repository(&path.replace("cursor=2", ""), ABC));

    Ran::of(&mut on(&server, &weights(), "")).code(1).complains(&["go in a circle"]);
}

#[test]
fn only_the_shards_that_samples_needs_are_downloaded() {
    // What `git hash-object` gives for a shard.
    const SHARD: &str = "5e17c8ebf88f627649dc536657bf39af78cbc3c8";
    let server = Server::start(|path, _| {
        let shard = |name| json!({ "type": "file", "path": name, "oid": SHARD, "size": 42 });
        let shards = ["0.jsonl", "1.jsonl", "2.jsonl", "3.jsonl"].map(shard);
        let body = match path {
            _ if path.contains("/revision/") => json!({ "sha": COMMIT }).to_string(),
            _ if path.contains("/tree/") => json!(shards).to_string(),
            _ => ["one", "", "two"].map(|text| format!("{}\n", json!({ "text": text }))).concat(),
        };
        response("200 OK", body)
    });
    let project = Project::new(
        "task = 'tokenize'\n\
         inputs.x.corpus = 'hf://datasets/owner/texts'\n\
         models.m = { backend = 'tiktoken', encoding = 'o200k_base' }",
    );

    for (samples, shards) in [(2, 1), (3, 2), (8, 4)] {
        let flags = format!("--verify --set tokenize.samples={samples}");
        Ran::of(&mut on(&server, &project, &flags)).code(0);
        let report = project.report("spec");
        assert_eq!(cell(&report, "m")["output"]["documents"], samples);
        assert_eq!([downloads(&server), list(&report["assets"]).len()], [shards; 2]);
    }
}

#[test]
fn a_small_file_that_is_not_the_listed_one_is_refused_and_not_kept() {
    let server =
        Server::start(|path, earlier| match path.ends_with("/config.json") && earlier < 4 {
            true => response("200 OK", "<html>Log in to the proxy</html>"),
            false => repository(path, ABC),
        });
    let project = needing("'hf://owner/repo/config.json'");

    Ran::of(&mut on(&server, &project, "")).code(1).complains(&["not the file that the hub lists"]);
    Ran::of(&mut on(&server, &project, "")).code(0);
    assert_eq!(fs::read_to_string(given(&project)).unwrap(), "{}");
}
