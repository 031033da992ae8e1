//! A hostile machine, and input past each maximum of `docs/safeguards.md`.

use std::fs;

use crate::support::{Project, Ran, capped, in_shell, not_run};

/// Runs a script that may mount things, in a namespace of its own.
fn with_mounts(project: &Project, script: &str) -> Option<Ran> {
    let unshare = |script: &str| {
        project
            .program("unshare")
            .args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_runner")])
            .output()
    };
    if !unshare("mkdir -p disk && mount -t tmpfs none disk")
        .is_ok_and(|output| output.status.success())
    {
        not_run("`unshare -rm` cannot mount here");
        return None;
    }
    Some(Ran::of(project.program("unshare").args([
        "-rm",
        "sh",
        "-c",
        script,
        env!("CARGO_BIN_EXE_runner"),
    ])))
}

#[test]
fn a_full_disk_leaves_the_old_report_whole_and_the_run_can_be_resumed() {
    // The disk has room for the journal, but not for a report with this description.
    let head = format!("description = '{}'\nrun.processes = 1", "long ".repeat(60_000));
    let project = Project::scripted(&head, &[("m", "options.log = 'log'")]);
    let script = "mount -t tmpfs -o size=200k none disk && \"$0\" spec.toml --set description=short --out disk && cksum disk/* > before
\"$0\" spec.toml --out disk; echo exit $?; cksum disk/* > after; ls -A disk | wc -l > count
mount -o remount,size=9m disk && \"$0\" spec.toml --out disk --resume";

    let Some(ran) = with_mounts(&project, script) else { return };
    ran.code(0).says(&["exit 1"]).complains(&["cannot write disk/spec.", "No space left"]);
    assert_eq!(project.read("before"), project.read("after"));
    assert_eq!((project.read("count").trim(), project.read("log").lines().count()), ("5", 2));
}

#[test]
fn a_full_disk_leaves_the_old_golden_whole_and_the_blessing_can_be_resumed() {
    let project = Project::scripted(
        "run.processes = 1\ngolden = { path = 'disk/g.json', check = ['outputs'] }",
        &[("m", "options.log = 'log'")],
    );
    let script = "mount -t tmpfs -o size=4k none disk && \"$0\" spec.toml --bless && cp disk/g.json before
\"$0\" spec.toml --bless --set models.m.options.values=[3,4]; echo exit $?; ls -A disk > left; cp log measured; cmp before disk/g.json || exit
mount -o remount,size=9m disk && \"$0\" spec.toml --bless --set models.m.options.values=[3,4] --resume";

    let Some(ran) = with_mounts(&project, script) else { return };
    ran.code(0).says(&["exit 1", "No space left"]);
    assert_eq!(project.read("left"), "g.json\n");
    assert_eq!(project.read("log"), project.read("measured"));
}

#[test]
fn an_output_folder_that_cannot_be_written_stops_the_run_before_it_measures() {
    let project = Project::scripted("", &[("m", "options.log = 'log'")]);

    project
        .runner("spec.toml --out spec.toml/below")
        .code(1)
        .complains(&["cannot write in", "--out"]);
    if let Some(ran) =
        with_mounts(&project, "mount -t tmpfs -o ro none disk && \"$0\" spec.toml --out disk")
    {
        ran.code(1).complains(&["Read-only", "--out"]);
    }
    assert!(!project.path("log").exists());
}

#[test]
fn a_closed_or_full_stdout_costs_neither_the_report_nor_the_verdict() {
    let project = Project::scripted("run.processes = 1", &[("m", "")]);

    for (redirection, code) in
        [(">&- 2>&- <&-", 0), ("| true", 0), ("2>/dev/full", 0), (">/dev/full", 1)]
    {
        let _ = fs::remove_dir_all(project.path("reports"));
        in_shell(&project, &format!("{{ \"$0\" spec.toml; echo $? > code; }} {redirection}"));
        assert_eq!(project.read("code").trim(), code.to_string(), "{redirection}");
        assert_eq!(project.report("spec")["verdict"], "unchecked");
    }
}

#[test]
fn a_spec_past_a_limit_is_refused_at_once() {
    let axis = format!("{:?}", (0..300).collect::<Vec<_>>());
    let cases = [
        (format!("#{}", " ".repeat(9 << 20)), String::new(), "over the limit"),
        (
            String::new(),
            format!("options.a = {}{}", "[".repeat(100_000), "]".repeat(100_000)),
            "recurs",
        ),
        (String::new(), format!("options{} = 1", ".a".repeat(100_000)), "recurs"),
        (
            format!("matrix = {{ a = {axis}, b = {axis}, c = {axis} }}"),
            "options.a = '{{ a }}{{ b }}{{ c }}'".into(),
            "100000 cells",
        ),
        (
            format!("matrix = {{ a = {axis}, b = {axis} }}"),
            format!("options.a = '{{{{ a }}}}{{{{ b }}}}{}'", "x".repeat(1 << 20)),
            "expands to",
        ),
        (
            format!("matrix.a = ['{}']", "x".repeat(1 << 20)),
            format!("options.a = '{}'", "{{ a }}".repeat(9999)),
            "expands to",
        ),
        ("run.timed = 1000001".into(), String::new(), "1000000"),
        ("matrix.threads = [4097]".into(), String::new(), "4096"),
    ];
    for (head, keys, limit) in cases {
        capped(&Project::scripted(&head, &[("m", &keys)]), "plan spec.toml")
            .code(2)
            .complains(&[limit]);
    }
    capped(&Project::new(""), "plan /dev/zero").code(2).complains(&["over the limit"]);
}

#[test]
fn a_template_past_a_limit_is_refused() {
    let project = Project::scripted("run.processes = 1", &[("m", "")]);
    project.run("", 0);
    let cases = [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "steps"),
        (
            "{% set line = 'x' * 9999999 %}{% for a in range(99999) %}{{ line | safe }}{% endfor %}",
            "steps",
        ),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        (
            "{% set text = namespace(all='x') %}{% for a in range(99) %}{% set text.all = text.all ~ text.all %}{% endfor %}",
            "steps",
        ),
        ("{% include '/etc/passwd' %}", "not found"),
    ];
    for (template, limit) in cases {
        capped(project.write("t.j2", template), "render reports/spec.json --template t.j2")
            .code(2)
            .complains(&["t.j2", limit]);
    }
}
