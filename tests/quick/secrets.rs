//! No secret is printed or written down. Each one here has `FAKE` in it.

use std::fs;

use regex::Regex;

use crate::support::{Project, Ran, has, python_worker, root};

/// Fails if a secret is on either stream, or in any file under `reports/`.
#[track_caller]
fn assert_no_leak(project: &Project, ran: &Ran) {
    let mut texts = vec![ran.stdout.clone(), ran.stderr.clone()];
    for entry in walkdir::WalkDir::new(project.path("reports")).into_iter().flatten() {
        texts.extend(fs::read_to_string(entry.path()));
    }
    for text in texts {
        assert!(!text.contains("FAKE"), "a secret is in:\n{text}");
    }
}

#[test]
fn a_variable_with_a_default_is_hidden_whichever_of_the_two_is_taken() {
    let project = Project::new(
        "task = 'infer'\ninputs.x.random = true\n[models.m]\nbackend = 'worker'\n\
         command = ['sh', 'tell.sh', 'a=${DOOR:-none}', 'b=${API_KEY:-FAKE-default}']",
    );
    project.write("tell.sh", "echo \"got ${1#a=} and ${2#b=}, in $2\" >&2; exit 1");

    for key in ["", "FAKE-set"] {
        let mut command = project.command("spec.toml --verbose --format md,json");
        let ran = Ran::of(command.envs([("DOOR", "FAKE-door"), ("API_KEY", key)])).code(1);

        has(&ran.stderr, &["got ${DOOR:-none} and "]);
        assert_no_leak(&project, &ran);
    }
}

#[test]
fn headers_are_hidden_in_commands_keys_and_axes_and_when_a_worker_repeats_them() {
    let options = r#"options.headers = ['X-Api-Key: FAKEone', 'Authorization: Bearer FAKEtwo']
options.table = { Authorization = 'Basic FAKEthree', api_key = '{{ k }}', other = '{{ header }}' }
options.line = 'curl -H "Authorization: Bearer FAKE-four" --password FAKEfive'
options.password = 'FAKE "six" \ FAKE'
options.stderr = 'got FAKEone FAKEtwo FAKEthree FAKE-four FAKEfive FAKEseven FAKEeight and Bearer $UNNAMED'
options.act = 'exit'"#;
    let axes = "matrix = { k = ['FAKEseven'], header = ['api-key: FAKEeight'] }";
    let project = Project::scripted(axes, &[("m", options)]);

    for arguments in [
        "spec.toml --verbose --format md,json,html,csv,junit,comment",
        "spec.toml --verbose --launcher env",
        "explain spec.toml --verbose",
    ] {
        let ran = Ran::of(project.command(arguments).env("UNNAMED", "FAKE-nine")).code(1);
        has(&ran.stderr, &["got <hidden> <hidden>"]);
        assert_no_leak(&project, &ran);
    }
    assert_no_leak(&project, &project.runner("plan spec.toml --json").code(0));
}

#[test]
fn an_error_does_not_quote_a_secret_however_long_or_miswritten() {
    let long = "FAKE".repeat(60);
    for keys in [
        format!("api_key = '{long}'"),
        format!("options.token = '{long}"),
        format!("options = {{ token = {long} }}"),
        format!("env = {{ PLAIN = '{long}', LIST = [1] }}"),
        format!("command2 = ['x', '--token', '{long}']"),
    ] {
        let project = Project::scripted("", &[("m", &keys)]);
        let ran = project.runner("plan spec.toml").code(2).complains(&["spec.toml:"]);
        assert_no_leak(&project, &ran);
    }
    let project = Project::scripted("", &[("m", "")]);
    for flags in ["--set models.m.token=FAKEkey", "--set ..token=FAKEkey", "--tokn --token=FAKEkey"]
    {
        assert_no_leak(&project, &project.runner(&format!("spec.toml {flags}")).code(2));
    }
}

#[test]
fn a_secret_that_a_worker_writes_in_two_pieces_is_hidden_in_the_log() {
    let code = "def load(cell):\n    os.write(2, b'key is FAKE')\n    time.sleep(0.2)\n    \
                os.write(2, b'-1234\\nlast words')\n    return lambda: 1.0";
    let project = python_worker("env.DOOR = 'FAKE-1234'", "random = true", code);

    let ran = project.runner("spec.toml --verify --verbose").code(0);
    has(&ran.stderr, &["stderr: key is <hidden>", "stderr: last words"]);
    assert_no_leak(&project, &ran);
}

#[test]
fn the_older_specs_secret_is_hidden_under_base() {
    let keys = "options = { api_key = 'FAKE-old', stderr = 'refused FAKE-old', act = 'exit' }";
    let project = Project::scripted("run.processes = 1", &[("m", keys)]);
    let commit = "git init -q && git add . && \
                  git -c user.name=t -c user.email=t@example.invalid commit -qm old";
    Ran::of(project.program("sh").args(["-c", commit])).code(0);
    project.write("spec.toml", project.read("spec.toml").replace(keys, ""));

    let ran = project.runner("spec.toml --base HEAD --verbose --format json,comment").code(1);
    has(&project.read("reports/spec.json"), &["refused <hidden>"]);
    assert_no_leak(&project, &ran);
}

#[test]
fn ids_and_our_own_words_stay_readable_where_a_value_spells_them() {
    let keys = "options.api_key = 'ollama'\nenv.UNIT = 'processes'";
    let project = Project::scripted("run.processes = 2", &[("ollama", keys)]);

    let ran = project.runner("plan spec.toml").code(0);
    assert_eq!([ran.stdout, ran.stderr], ["ollama/x/threads=1\n", "1 cell, 2 processes\n"]);
}

#[test]
fn only_the_console_writes_to_the_users_streams() {
    let stream = Regex::new(r"\bstd(out|err)\(\)|\b(e?print(ln)?|dbg)!").unwrap();
    let own_stream = Regex::new(r"\.stderr\(\)").unwrap();
    // A worker's streams, and those of a launcher's far side, are read by the parent.
    let allowed = ["src/console/", "src/worker/", "src/exec/relay.rs"].map(root);
    for entry in walkdir::WalkDir::new(root("src")).into_iter().flatten() {
        let path = entry.path();
        let is_product = path.extension() == Some("rs".as_ref()) && !path.ends_with("tests.rs");
        if is_product && !allowed.iter().any(|allowed| path.starts_with(allowed)) {
            let source = fs::read_to_string(path).unwrap();
            let source = own_stream.replace_all(source.split("#[cfg(test)]").next().unwrap(), "");
            assert!(!stream.is_match(&source), "{path:?} prints around `console`");
        }
    }
}

#[test]
fn a_secret_in_a_list_or_a_table_or_of_digits_is_hidden_too() {
    let options = "options.access_token = ['FAKEone']
options.api_keys = ['FAKEtwo']
options.api_key = { value = 'FAKEthree' }
options.passphrase = 'FAKEfour'
options.headers = [['X-Api-Key', 'FAKEfive']]
options.password = 123456789012
options.stderr = 'got FAKEone FAKEtwo FAKEthree FAKEfour FAKEfive 123456789012'
options.act = 'exit'";
    let project = Project::scripted("", &[("m", options)]);

    let ran = project.runner("spec.toml --verbose").code(1);
    assert_no_leak(&project, &ran);
    assert!(!(ran.stderr + &project.read("reports/spec.json")).contains("123456789012"));
}
