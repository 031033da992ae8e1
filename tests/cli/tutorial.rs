//! The tutorial, followed as a reader would follow it.

use std::fs;

use itertools::Itertools;
use regex::Regex;

use crate::support::{Project, Ran, root};

/// What a line of the tutorial stands for: any figure for a figure, and any text for `…`.
/// A whole number is a count or an exit code when it stands alone or before "of".
fn pattern(line: &str) -> Regex {
    let figure = Regex::new(r"^\(?[\d.]+(–[\d.]+\)|×)?$").unwrap();
    let words = line.split_whitespace().collect_vec();
    let mut parts = words.iter().enumerate().map(|(at, word)| {
        let is_exact = words.len() == 1 || words.get(at + 1) == Some(&"of");
        if figure.is_match(word) && !is_exact {
            ".+".into()
        } else {
            regex::escape(word).replace('…', ".*")
        }
    });
    Regex::new(&format!("(?m)^ *{}$", parts.join(" +"))).unwrap()
}

#[test]
fn every_step_prints_what_the_tutorial_shows() {
    let page = fs::read_to_string(root("docs/tutorial.md")).unwrap();
    let file = Regex::new(r"(?s)Save [^`]* as `([^`]+)`.*?```\w+\n(.*?)```").unwrap();
    let session = Regex::new(r"(?s)```console\n(.*?)```").unwrap();
    let project = Project::new("");
    project.script("runner", &format!("#!/bin/sh\nexec '{}' \"$@\"", env!("CARGO_BIN_EXE_runner")));
    project.write("gitconfig", "[user]\nname = reader\nemail = reader@example.com");
    for (_, [name, content]) in file.captures_iter(&page).map(|found| found.extract()) {
        project.write(name, content);
    }

    let sessions = session.captures_iter(&page).collect_vec();
    assert_eq!(sessions.len(), 5);
    for session in sessions {
        let (commands, shown): (Vec<_>, Vec<_>) =
            session[1].lines().partition(|line| line.starts_with("$ "));
        let commands = commands.iter().map(|line| &line[2..]).join("\n");
        let script = format!("exec 2>&1\nPATH=$PWD:$PATH\n{commands}");
        let mut shell = project.program("sh");
        shell.args(["-c", &script]).env("GIT_CONFIG_GLOBAL", project.path("gitconfig"));
        let printed = Ran::of(&mut shell).stdout;

        for line in shown {
            assert!(pattern(line).is_match(&printed), "no `{line}` in:\n{printed}");
        }
    }
}
