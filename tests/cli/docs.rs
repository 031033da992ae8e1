//! The docs' commands and specs run, their links lead somewhere, and the map of modules is true.

use std::fs;
use std::path::PathBuf;

use regex::Regex;

use crate::support::{Project, Ran, in_shell, root};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = glob::glob(root("docs/**/*.md").to_str().unwrap()).unwrap().flatten();
    docs.chain(["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(root))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks(language: &str) -> Vec<String> {
    let fence = Regex::new(&format!("(?s)```{language}\n(.*?)```")).unwrap();
    let found: Vec<String> = pages()
        .iter()
        // The tutorial has a test of its own.
        .filter(|(path, _)| !path.ends_with("tutorial.md"))
        .flat_map(|(_, text)| fence.captures_iter(text))
        .map(|block| block[1].into())
        .collect();
    assert!(!found.is_empty());
    found
}

fn checkout() -> Project {
    let project = Project::new("");
    Ran::of(
        project
            .program("cp")
            .arg("-r")
            .args(["specs", "golden", "reports", "docs"].map(root))
            .arg("."),
    )
    .code(0);
    project
}

#[test]
fn every_command_runs() {
    let project = checkout();
    // A spec is run for its outputs only, and briefly; cargo's part is what built this test.
    let runner = env!("CARGO_BIN_EXE_runner");
    let brief = "*llm.toml) set -- \"$@\" --verify --set generate.max_new_tokens=8 --set inputs.manual.context=32;; *.toml) set -- \"$@\" --verify;;";
    project
        .script("runner", &format!("#!/bin/sh\ncase $1 in {brief} esac\nexec '{runner}' \"$@\""));
    project.script("cargo", "#!/bin/sh\n[ $1 != run ] || { shift 3; exec runner \"$@\"; }");
    project.script("srun", "#!/bin/sh\nshift 4\nexec \"$@\"");
    project.script("ssh", "#!/bin/sh\nshift 3\nexec sh -c \"$*\"");

    for commands in blocks("sh") {
        Ran::of(project.program("sh").args(["-exc", &format!("PATH=$PWD:$PATH\n{commands}")]))
            .code(0);
    }
}

#[test]
fn every_spec_worker_and_template_runs() {
    let project = checkout();
    let base = "task = 'infer'\ninputs.x = { random = true, shape = [1, 224, 224, 3] }\n";
    let model = |name: &str| {
        format!(
            "\n[models.{name}]\nbackend = 'tflite'\npath = 'assets/shapes.tflite'\nthreads = 2\n"
        )
    };

    // The real one has tests of its own.
    project.script(
        "llama-server",
        "#!/bin/sh\nexec python3 \"$ROOT/tests/workers/stand_in.py\" $1 $2",
    );

    for block in blocks("toml") {
        // A fragment gets the task, input and models that it leaves to the reader.
        let named = ["cpu", "onnx", "tflite", "int8"].into_iter().filter(|name| {
            block.contains(&format!("\"{name}\"")) && !block.contains("[models.") || *name == "cpu"
        });
        let whole = if block.contains("task =") {
            block.clone()
        } else {
            format!("{base}{block}{}", named.map(model).collect::<String>())
        };
        project.write("specs/doc.toml", whole);
        let flags = if block.contains("[choose]") {
            "--timed 2 --processes 3 --set accept=['speeding-up','slowing-down']"
        } else if block.contains("llama-server") {
            "--processes 1 --timed 16 --set inputs.questions.objective.ttft_ms=60000 \
             --set inputs.questions.objective.attainment=0.5 --set accept=['slow-client','not-streamed']"
        } else if block.contains("build =") {
            let commit = "git init -q && git add specs && \
                          git -c user.name=t -c user.email=t@example.com commit -qm c";
            in_shell(&project, commit).code(0);
            "--verify --base HEAD"
        } else {
            "--verify --no-golden"
        };
        let mut command = project.command(&format!("specs/doc.toml {flags}"));
        let path = project.python("import os\nprint(os.getcwd() + ':' + os.environ['PATH'])");
        Ran::of(command.env("GGUF", root("LICENSE")).env("PATH", path.trim())).code(0);
    }
    let workers = blocks("python").into_iter().filter(|block| block.contains("runner_worker"));
    for (worker, template) in workers.zip(blocks("jinja")) {
        project.write("worker.py", worker).write("notes.md.j2", template);
        project.write(
            "spec.toml",
            format!("{base}[models.m]\nbackend = 'worker'\ncommand = ['python3', 'worker.py']"),
        );
        project.run("--processes 1 --template notes.md.j2", 0);
        assert!(project.read("reports/spec.notes.md").contains("- m/x/threads=1: "));
    }
}

#[test]
fn the_readmes_spec_gives_the_table_that_stands_under_it() {
    let readme = fs::read_to_string(root("README.md")).unwrap();
    let spec = &Regex::new("(?s)```toml\n(.*?)```").unwrap().captures(&readme).unwrap()[1];
    let project = checkout();
    project
        .write("specs/doc.toml", spec)
        .runner("specs/doc.toml --processes 2 --set accept=['speeding-up','slowing-down']")
        .code(0);

    // Speed and memory are the machine's.
    let table = |text: &str| -> Vec<String> {
        let rows = text.lines().skip_while(|line| !line.starts_with("| Model | Verdict |")).take(4);
        let cells = rows.flat_map(|row| row.split('|').enumerate());
        cells.filter(|(column, _)| ![3, 7].contains(column)).map(|(_, cell)| cell.into()).collect()
    };
    let given = table(&project.read("reports/doc.md"));
    assert!(!given.is_empty());
    assert_eq!(table(&readme), given);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]+))?\)").unwrap();
    for (path, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() {
                path.clone()
            } else {
                path.with_file_name("").join(&found[1])
            };
            let content =
                fs::read_to_string(&target).unwrap_or_else(|_| panic!("{path:?}: {}", &found[0]));
            let mut anchors = content.lines().filter(|line| line.starts_with('#')).map(|line| {
                line.to_lowercase()
                    .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "")
                    .trim()
                    .replace(' ', "-")
            });
            assert!(
                found.get(2).is_none_or(|wanted| anchors.any(|anchor| anchor == wanted.as_str())),
                "{path:?}: {}",
                &found[0]
            );
        }
    }
}

#[test]
fn imports_follow_the_table_of_modules() {
    let map = fs::read_to_string(root("ARCHITECTURE.md")).unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)` \|.*\|(.*)\|$").unwrap();
    let import = Regex::new(r"crate::(\w+|\{[^}]*\})").unwrap();
    let mut above = Vec::new();
    for (_, [module, also]) in row.captures_iter(&map).map(|row| row.extract()) {
        above.push(module);
        let allowed = |name: &str| {
            above.contains(&name)
                && (also.contains("all above")
                    || also.contains(name)
                    || [module, "files", "machine", "value", "stats", "score", "text", "console"]
                        .contains(&name))
        };
        let sources = walkdir::WalkDir::new(root(&format!("src/{module}")))
            .into_iter()
            .flatten()
            .map(walkdir::DirEntry::into_path);
        for path in sources.chain([root(&format!("src/{module}.rs"))]).filter(|path| path.is_file())
        {
            for found in import.captures_iter(&fs::read_to_string(&path).unwrap()) {
                let mut names =
                    found[1].split([',', '{', '}']).map(str::trim).filter(|name| !name.is_empty());
                assert!(names.all(allowed), "{path:?} uses {}", &found[0]);
            }
        }
    }
    assert_eq!(above.len() + 2, fs::read_dir(root("src")).unwrap().count());
}

#[test]
fn no_file_of_the_larger_tasks_imports_itself_by_way_of_others() {
    assert_no_circle("infer");
    assert_no_circle("generate");
}

fn assert_no_circle(task: &str) {
    let top = root(&format!("src/task/{task}"));
    let import =
        Regex::new(&format!(r"\b(super|crate::task::{task})::([\w:]+|\{{[^}}]*\}})")).unwrap();
    let files = walkdir::WalkDir::new(&top).into_iter().flatten().map(walkdir::DirEntry::into_path);
    let mut left = Vec::new();
    for file in files
        .filter(|path| path.is_file() && !path.ends_with("mod.rs") && !path.ends_with("tests.rs"))
    {
        let mut used = Vec::new();
        for found in import.captures_iter(&fs::read_to_string(&file).unwrap()) {
            let start = if &found[1] == "super" { file.parent().unwrap() } else { &top };
            for path in found[2].trim_matches(['{', '}']).split(", ") {
                // The path's first part that is no folder must be a file, and so no `mod.rs`.
                let mut place = start.to_owned();
                let mut parts = path.split("::");
                while place.is_dir() && !place.with_extension("rs").is_file() {
                    place.push(parts.next().unwrap());
                }
                assert!(place.set_extension("rs") && place.is_file(), "{file:?} uses {path}");
                used.push(place);
            }
        }
        left.push((file, used));
    }
    while !left.is_empty() {
        let names: Vec<PathBuf> = left.iter().map(|(file, _)| file.clone()).collect();
        left.retain(|(_, used)| used.iter().any(|other| names.contains(other)));
        assert!(left.len() < names.len(), "there is a circle among {names:?}");
    }
}
