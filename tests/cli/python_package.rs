//! The package `runner_bench`, through pytest.

use regex::Regex;

use crate::support::{Project, Ran, root};

pub fn python(project: &Project, arguments: &[&str]) -> Ran {
    let path = format!("{}:{}", root("python").display(), crate::python_packages().display());
    let mut command = project.program("python3");
    command.args(arguments).env("PYTHONPATH", path);
    Ran::of(command.env("RUNNER_PROGRAM", env!("CARGO_BIN_EXE_runner")))
}

#[test]
fn its_own_tests_pass() {
    let project = Project::new("");
    project.write("test_package.py", std::fs::read(root("tests/python/test_package.py")).unwrap());

    python(&project, &["-m", "pytest", "-q"]).code(0);
}

#[test]
fn the_guides_file_passes_and_fails_with_the_table_once_the_answers_differ() {
    let guide = std::fs::read_to_string(root("docs/guides/python.md")).unwrap();
    let file = &Regex::new("(?s)```python\n(.*?)```").unwrap().captures(&guide).unwrap()[1];
    let project = Project::new("");

    python(project.write("test_it.py", file), &["-m", "pytest"]).code(0);

    let wrong = file.replace("x, x)", "x, x) + 1");
    let ran = python(project.write("test_it.py", wrong), &["-m", "pytest"]);
    ran.code(1).says(&["the verdict is `fail`", "Speed-up", "fail parity einsum/data"]);
}
