//! An address with no sha256, whose file may change.

use serde_json::Value;

use crate::server::{Server, response};
use crate::support::{Project, Ran, has, text};

/// `b` has a file from the server, and is held against `a`.
fn unpinned(server: &Server) -> Project {
    let file = format!("files.w = {{ url = '{}/w.bin' }}", server.address);
    let parity = "[[parity]]\nreference = 'a'\ncandidate = 'b'";
    Project::scripted(parity, &[("a", ""), ("b", &file)])
}

fn run(project: &Project, flags: &str) -> Ran {
    let mut command = project.command(&format!("spec.toml --verify {flags}"));
    Ran::of(command.env("RUNNER_CACHE", project.path("cache")).env("NO_PROXY", "127.0.0.1"))
}

fn size(project: &Project) -> Value {
    project.report("spec")["assets"][0]["size"].clone()
}

#[test]
fn a_file_with_a_tag_is_asked_for_by_it_and_fetched_when_it_has_changed() {
    let server = Server::start(|_, earlier| match earlier {
        0 => response("200 OK\r\nETag: \"one\"", "a"),
        1 => response("304 Not Modified", ""),
        _ => response("200 OK\r\nETag: \"two\"", "bb"),
    });
    let project = unpinned(&server);

    for expected in [1, 1, 2] {
        run(&project, "").code(0).complains(&["is not pinned"]);
        assert_eq!(size(&project), expected);
    }
    has(&server.requests()[1].to_lowercase(), &["if-none-match: \"one\""]);
    run(&project, "--offline").code(0);
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn without_a_tag_only_the_same_date_and_length_spare_the_download() {
    const LATER: &str = "200 OK\r\nLast-Modified: Tue, 02 Jan 2024 00:00:00 GMT";
    const EARLIER: &str = "200 OK\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT";
    let answers = [(LATER, "a"), (LATER, "a"), (EARLIER, "b"), ("200 OK", "c"), ("200 OK", "d")];
    let server = Server::start(move |_, at| response(answers[at].0, answers[at].1));
    let project = unpinned(&server);

    let downloads = answers.map(|_| run(&project, "").code(0).stderr.contains("downloading"));
    assert_eq!(downloads, [true, false, true, true, true]);
}

#[test]
fn a_cached_copy_is_in_doubt_if_the_server_cannot_be_asked_and_useless_if_the_file_is_gone() {
    let server = Server::start(|_, earlier| match earlier {
        0 => response("200 OK", "a"),
        1 => response("403 Forbidden", ""),
        _ => response("404 Not Found", ""),
    });
    let project = unpinned(&server);
    run(&project, "").code(0);

    run(&project, "").code(3);
    let warnings = text(&project.report("spec")["warnings"]);
    has(&warnings, &["b/x/threads=1: ", "could not be asked", "403"]);
    assert!(!warnings.contains("a/x/"));
    run(&project, "").code(1).complains(&["cannot download", "404"]);
}

#[test]
fn a_file_that_is_cut_starts_again_and_two_runs_at_once_fetch_it_only_once() {
    let server = Server::start(|_, earlier| match earlier {
        0 => response("200 OK\r\nETag: \"a\"", "12345").strip_suffix(b"45").unwrap().to_vec(),
        1 => response("200 OK\r\nETag: \"a\"", "12345"),
        _ => response("304 Not Modified", ""),
    });
    let project = unpinned(&server);

    std::thread::scope(|scope| {
        scope.spawn(|| run(&project, "--out other").code(0));
        run(&project, "").code(0);
    });

    assert_eq!(size(&project), 5);
    assert!(server.requests()[2].to_lowercase().contains("if-none-match"));
}
