//! Charts, every format, users' templates, `render` and `compare`.

use std::process::Command;

use serde_json::json;

use crate::support::{Project, Ran, has, list, not_run};

const ALL: &str = "--format md,json,html,csv,junit";
const HOSTILE: &str = "=1+1 a|b `c`\n<script>alert(1)</script> {{ 7*7 }} ../$(id) \"q\", ]]>";

fn two_models() -> Project {
    let head =
        "run.processes = 3\nmatrix.threads = [1, 2]\n[[parity]]\nreference = 'a'\ncandidate = 'b'";
    Project::scripted(head, &[("a", "options = { ms = 4, scaling = 1 }"), ("b", "options.ms = 1")])
}

/// The hostile text is the spec's name and description, a model's name, and a cell's error.
fn hostile() -> Project {
    let quoted = json!(HOSTILE).to_string();
    let failing = format!(
        "options.line = {}",
        json!(json!({ "event": "error", "message": HOSTILE }).to_string())
    );
    let project = Project::scripted(
        &format!("name = {quoted}\ndescription = {quoted}\nrun.processes = 2"),
        &[(&quoted, ""), ("broken", &failing)],
    );
    project
        .write("hostile", HOSTILE)
        .runner(&format!("spec.toml {ALL} --save-outputs saved"))
        .code(1);
    project
}

#[test]
fn csv_and_junit_hold_the_reports_figures_and_verdicts() {
    let project = two_models();

    project.run(&format!("{ALL} --set models.b.options.values=[9,9]"), 1);
    let read = project.python(
        "import csv, xml.etree.ElementTree as tree
for row in csv.DictReader(open('reports/spec.csv')):
    print(row['id'], row['threads'], float(row['mean_ms']), float(row['fps']), round(float(row['speedup'] or 0), 6), row['checks'])
suite = tree.parse('reports/spec.junit.xml').find('testsuite')
print(suite.get('tests'), len(suite.findall('testcase')), suite.get('failures'), len(suite.findall('*/failure')))",
    );
    assert_eq!(
        read.lines().map(str::trim_end).collect::<Vec<_>>(),
        [
            "a/x/threads=1 1 4.0 250.0 0.0",
            "a/x/threads=2 2 2.0 500.0 0.0",
            "b/x/threads=1 1 1.0 1000.0 4.0 fail",
            "b/x/threads=2 2 1.0 1000.0 2.0 fail",
            "6 6 2 2"
        ]
    );
}

#[test]
fn junit_is_not_green_when_no_cell_ran() {
    let project = Project::scripted("", &[("m", "optional = true\nfiles.w = 'absent'")]);

    project.run(ALL, 1);
    has(&project.read("reports/spec.junit.xml"), &["errors=\"1\"", "<error", "<skipped"]);
}

#[test]
fn a_charts_marks_stand_at_their_figures() {
    let project = two_models();

    project.run("", 0);
    has(&project.read("reports/spec.md"), &["](spec.throughput.svg)", "](spec.latency.svg)"]);
    let heights = project.python(
        "import xml.etree.ElementTree as tree
tree.parse('reports/spec.latency.svg')
chart = tree.parse('reports/spec.throughput.svg')
tick = {text.text: float(text.get('y')) - 4 for text in chart.findall('{*}text')}
print([round(1000 * (float(dot.get('cy')) - tick['0']) / (tick['1000'] - tick['0'])) for dot in chart.findall('{*}circle')[2:]])",
    );
    assert_eq!(heights, "[250, 500, 1000, 1000]");
}

#[test]
fn users_text_stays_text_in_every_format_and_file_name() {
    let project = hostile();

    assert_eq!(project.list(""), ["hostile", "reports", "saved", "spec.toml"]);
    assert_eq!(project.list("reports").len(), 8);
    project.python(
        "import csv, glob, html.parser, urllib.parse, xml.etree.ElementTree as tree
from markdown_it import MarkdownIt
text = open('hostile').read()
one = lambda ending: glob.glob('reports/*' + ending)[0]
class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.cells, self.links = [], [], []
        self.feed(source.replace('<br>', '\\n'))
    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ('src', 'href')]
    def handle_data(self, data):
        self.cells += [data] * (self.tags[-1:] == ['td'])
page, markdown = Page(open(one('.html')).read()), Page(MarkdownIt('commonmark').enable('table').render(open(one('.md')).read()))
assert all('script' not in parsed.tags and text in parsed.cells for parsed in (page, markdown))
assert page.links == [] and len(markdown.links) == 2
assert all(os.path.exists('reports/' + urllib.parse.unquote(link)) for link in markdown.links)
rows = list(csv.DictReader(open(one('.csv'), newline='')))
assert [rows[0]['model'], rows[1]['reason']] == [\"'\" + text] * 2, rows
assert tree.parse(one('.xml')).find('.//failure').get('message') == text
assert not any(tree.parse(chart).findall('.//{*}script') for chart in glob.glob('reports/*.svg'))
assert json.load(open(one('.json')))['cells'][0]['model'] == text",
    );
}

#[test]
fn chromium_shows_the_page_with_its_charts_and_runs_nothing() {
    if Command::new("chromium").arg("--version").output().is_err() {
        return not_run("chromium is not on the PATH");
    }
    let project = hostile();
    let page = project.list("reports").into_iter().find(|name| name.ends_with(".html")).unwrap();
    project.write("page.html", project.read(&format!("reports/{page}")));
    let mut chromium = project.program("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]);
    chromium.arg(format!("--user-data-dir={}", project.path("profile").display()));
    // Chromium refuses to start as root with its sandbox on.
    chromium.args((project.python("print(os.geteuid())") == "0").then_some("--no-sandbox"));

    let shown = Ran::of(chromium.arg(project.path("page.html"))).code(0).says(&[
        "Samples over time",
        "&lt;script&gt;alert(1)",
        "{{ 7*7 }}",
    ]);
    assert_eq!(["<svg", "<script"].map(|tag| shown.stdout.matches(tag).count()), [3, 0]);
}

#[test]
fn render_gives_the_bytes_that_the_run_did() {
    let project = two_models();
    project.write("own.txt.j2", "{{ headline }}\n");
    let flags = format!("{ALL} --template own.txt.j2");
    project.run(
        &format!("{flags} --set models.a.options.samples=[0.1,0.30000000000000004,7e-5] --timed 3"),
        0,
    );
    project.run(&format!("{flags} --only a"), 0);

    for stem in ["spec", "spec.partial"] {
        project.runner(&format!("render reports/{stem}.json --out again-{stem} {flags}")).code(0);
        let files = project.list(&format!("again-{stem}"));
        assert_eq!(files.len(), 9);
        for file in files {
            assert_eq!(
                project.read(&format!("again-{stem}/{file}")),
                project.read(&format!("reports/{file}")),
                "{file}"
            );
        }
    }
}

#[test]
fn a_saved_report_that_is_damaged_or_newer_is_refused_by_every_command() {
    let project = two_models();
    let report = project.run("", 0);
    let (whole, mut hollow) = (report.to_string(), report.clone());
    hollow["cells"][0]["processes"][0]["samples_ms"] = json!([]);
    let cases = [
        (&whole[..99], "truncated"),
        (&whole.replace("\"format\":1", "\"format\":2"), "upgrade"),
        (&hollow.to_string(), "a/x/threads=1"),
        ("[]", "not a report"),
    ];

    for (content, cause) in cases {
        for command in ["render", "merge", "compare reports/spec.json"] {
            project
                .write("bad.json", content)
                .runner(&format!("{command} bad.json"))
                .code(2)
                .complains(&["bad.json", cause]);
        }
    }
    project.write(
        "windows.json",
        format!("\u{feff}{}", project.read("reports/spec.json").replace('\n', "\r\n")),
    );
    project.runner("compare windows.json reports/spec.json").code(0).says(&["the same outputs"]);
}

#[test]
fn a_templates_fault_names_its_line_and_costs_no_measurement() {
    let project = two_models();

    project
        .write("t.md.j2", "fine\n{% for %}")
        .runner("spec.toml --template t.md.j2")
        .code(2)
        .complains(&["t.md.j2:2", "{% for %}"]);
    project
        .write("json.j2", "")
        .runner("spec.toml --template json.j2")
        .code(2)
        .complains(&["also writes"]);
    assert!(project.list("reports").is_empty());
    project
        .write("t.md.j2", "fine\n\n{{ headlin }}")
        .runner("spec.toml --template t.md.j2")
        .code(2)
        .complains(&["t.md.j2:3", "undefined"]);
    assert_eq!(list(&project.report("spec")["cells"]).len(), 4);
    project.write("t.md.j2", "\u{feff}{% for cell in report.cells[:1] %}\r\n{{ cell.metrics.fps | number }} {{ 'a|b' }}\r\n{% endfor %}");
    project.runner("render reports/spec.json --template t.md.j2").code(0);
    assert_eq!(project.read("reports/spec.t.md"), "250 a\\|b\n");
}

#[test]
fn compare_tells_of_speed_outputs_verdicts_versions_and_machine() {
    let project = two_models();
    let mut old = project.run("--set models.b.options.versions.lib='1.0'", 0);
    project.write("old.json", old.to_string());
    project.run("--set models.b.options={ms=2,values=[5,5],versions={lib='2.0'}}", 1);

    project.runner("compare old.json reports/spec.json").code(0).says(&[
        "Of 4 cells: 2 slower, 2 with no clear difference; outputs changed in 2.",
        "| b/x/threads=1 | 1.00 | 2.00 | 2.00× slower (2.00–2.00) |",
        "| the run | pass | fail |",
        "| b/x/threads=2: y | float64",
        "| lib | 1.0 | 2.0 |",
    ]);
    assert!(!project.runner("compare old.json old.json").code(0).stdout.contains("unlike"));
    old["machine"]["cpu"] = "Abacus".into();
    project
        .write("other.json", old.to_string())
        .runner("compare old.json other.json")
        .code(0)
        .says(&["unlike machines", "Abacus"]);
}

#[test]
fn a_report_named_by_platform_is_rewritten_only_on_a_change() {
    let head =
        "run.processes = 2\nreport = { name = 'bench.{{ platform }}', update = 'on-change' }";
    let project = Project::scripted(
        head,
        &[(
            "m",
            "files.w = 'w'\noptions = { log = 'log', each_ms = [1, 1, 1.1, 1.1, 1.12, 1.12, 1.12, 1.12, 1.12, 1.12, 1.12, 1.12, 1.12, 1.12], each_rss = [100, 100, 104, 104, 100, 100, 106, 106, 106, 106, 106, 106, 106, 106], each_values = [[1], [1], [1], [1], [1], [1], [1], [1], [2], [2], [2], [2], [2], [2]] }",
        )],
    );
    let is_rewritten = |weights: &str| {
        !project
            .write("w", weights)
            .runner("spec.toml --platform box")
            .code(0)
            .stderr
            .contains("alone")
    };

    // New; within tolerance; slower; larger; another output; another file; the same again.
    assert_eq!(
        ["a", "a", "a", "a", "a", "b", "b"].map(is_rewritten),
        [true, false, true, true, true, true, false]
    );
    assert_eq!(project.report("bench.box")["name"], "spec");
    project.runner("spec.toml --set report.name={{platfrom}}").code(2).complains(&["`platform`"]);
}

#[test]
fn a_report_whose_keys_were_reordered_means_the_same() {
    let project = two_models();
    project.run("", 0);
    project.python("json.dump(json.load(open('reports/spec.json'), object_pairs_hook=lambda pairs: dict(pairs[::-1])), open('reordered.json', 'w'))");

    project
        .runner("compare reports/spec.json reordered.json")
        .code(0)
        .says(&["4 with no clear difference; the same outputs"]);
}
