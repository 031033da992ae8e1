//! Files that users of format 1 have. They must work for ever, so they are never edited.

use std::fs;

use crate::support::{Project, has, root};

fn released() -> Project {
    let project = Project::new("");
    for entry in fs::read_dir(root("tests/fixtures/format1")).unwrap().map(Result::unwrap) {
        project.write(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
    }
    project
}

#[test]
fn the_fixtures_are_unedited() {
    let digest = "print(hashlib.sha256(b''.join(open(name, 'rb').read() for name in sorted(os.listdir()))).hexdigest())";

    assert_eq!(
        released().python(digest),
        "c5c287c1dda737eb90174119fae118e566e015a56ad820ce59b745b98240c6ed"
    );
}

#[test]
fn a_spec_with_its_workers_goldens_and_template_still_passes_but_for_speeds_with_no_probes() {
    let project = released();

    project
        .runner("spec.toml --platform example --template notes.md.j2")
        .code(3)
        .says(&["7 checks passed, 2 inconclusive", "without probes"]);
    has(&project.read("reports/released.example.notes.md"), &["raw/x/scale=2/threads=1: 2.00 ms"]);
}

#[test]
fn a_report_still_opens_whole() {
    let project = released();

    project
        .runner("render report.json --format json,md,html,csv,junit --template notes.md.j2")
        .code(0);
    project.python(
        "def holds(new, old):
    if isinstance(old, dict): return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list): return len(new) == len(old) and all(map(holds, new, old))
    return new == old
assert holds(json.load(open('reports/released.example.json')), json.load(open('report.json')))",
    );
    project.runner("compare report.json report.json").code(0).says(&["the same outputs"]);
}
