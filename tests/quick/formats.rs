//! The formats that programs read are well formed for each task, and agree on figures and verdicts.

use serde_json::{Value, json};

use crate::snapshots::{EXAMPLES, SLOWER};
use crate::support::{Project, cell, close, has, list, text};

/// Python's own parsers read each file, and refuse one that is not well formed.
const READ: &str = "import csv, glob, html.parser, xml.etree.ElementTree as tree
class Page(html.parser.HTMLParser):
    open, closed, rows = [], [], []
    def handle_starttag(self, tag, attributes):
        if tag not in ('meta', 'br'): self.open.append(tag)
        if tag == 'tr': self.rows.append([])
        if tag in ('td', 'th'): self.rows[-1].append('')
    def handle_endtag(self, tag):
        assert self.open.pop() == tag, tag
        self.closed.append(tag)
    def handle_data(self, data):
        if {'td', 'th'} & set(self.open): self.rows[-1][-1] += data
page = Page()
page.feed(open('reports/spec.html').read())
assert not page.open, page.open
suite = tree.parse('reports/spec.junit.xml').find('testsuite')
print(json.dumps({
    'html': {'rows': page.rows, 'charts': page.closed.count('svg')},
    'csv': {row['id']: row for row in csv.DictReader(open('reports/spec.csv', newline=''))},
    'junit': {**suite.attrib, 'marks': [mark.tag for case in suite.iter('testcase') for mark in case]},
    'svg': [tree.parse(file).getroot().tag for file in glob.glob('reports/*.svg')],
}))";

#[test]
fn every_format_of_every_task_is_well_formed_and_has_the_figures() {
    for example in EXAMPLES {
        println!("{}", example.task);
        let project = example.project();

        let formats = "--format md,json,html,csv,junit";
        let cores = "--set models.new.options.cores=2";
        let report = project.run(&format!("--no-golden {formats} {cores} {SLOWER}"), 1);
        let files: Value = serde_json::from_str(&project.python(READ)).unwrap();

        json_has_the_figures(&report);
        csv_has_the_figures(&files["csv"], &report);
        junit_counts_cells_and_checks(&files["junit"], &report);
        html_has_the_tables(&files["html"], &project);
        assert!(list(&files["svg"]).len() >= 2);
        assert!(list(&files["svg"]).iter().all(|tag| text(tag).ends_with("}svg")));
    }
}

/// `old` takes 4, 7 and 4 ms in each of two processes; `new` takes 4 ms, shared among its threads.
fn json_has_the_figures(report: &Value) {
    let latency = &cell(report, "old/a/threads=1")["latency_ms"];
    for (figure, expected) in [("mean", 5.0), ("median", 4.0), ("p95", 7.0), ("min", 4.0)] {
        close(&latency[figure], expected);
    }
    for (id, expected) in [("new/a/threads=1", 1.25), ("new/a/threads=2", 2.5)] {
        let comparison = list(&report["comparisons"]).iter().find(|found| found["cell"] == id);
        close(&comparison.unwrap()["speedup"], expected);
    }
    let verdicts: Vec<_> = list(&report["decision"]).iter().map(|row| &row["verdict"]).collect();
    assert_eq!(verdicts, ["fail", "fail", "fail", "skipped", "fail"]);
    assert_eq!(report["verdict"], "fail");
}

fn csv_has_the_figures(rows: &Value, report: &Value) {
    assert_eq!(rows.as_object().unwrap().len(), list(&report["cells"]).len());
    let row = &rows["new/a/threads=1"];
    for (column, expected) in [("mean_ms", 4.0), ("speedup", 1.25), ("peak_rss_bytes", 1048576.0)] {
        close(&json!(text(&row[column]).parse::<f64>().unwrap()), expected);
    }
    assert_eq!([&row["checks"], &rows["new/a/threads=2"]["checks"]], ["fail", "pass"]);
    let broken = &rows["broken/a/threads=1"];
    assert_eq!([&broken["status"], &broken["mean_ms"]], ["failed", ""]);
    has(&text(&broken["reason"]), &["no luck"]);
}

fn junit_counts_cells_and_checks(suite: &Value, report: &Value) {
    let cells = list(&report["cells"]).iter().map(|cell| text(&cell["status"]));
    let checks = list(&report["checks"]).iter().map(|check| text(&check["verdict"]));
    let outcomes: Vec<String> = cells.chain(checks).collect();

    assert_eq!(suite["tests"], outcomes.len().to_string());
    for (total, mark, start) in [
        ("failures", "failure", "fail"),
        ("errors", "error", "inconclusive"),
        ("skipped", "skipped", "skipped"),
    ] {
        let expected = outcomes.iter().filter(|outcome| outcome.starts_with(start)).count();
        assert_eq!(suite[total], expected.to_string(), "{total}");
        assert_eq!(list(&suite["marks"]).iter().filter(|tag| *tag == mark).count(), expected);
    }
}

/// The Markdown is held by a snapshot, so the page must have each row of its tables.
fn html_has_the_tables(page: &Value, project: &Project) {
    let rows: Vec<String> = list(&page["rows"])
        .iter()
        .map(|row| format!("| {} |", list(row).iter().map(text).collect::<Vec<_>>().join(" | ")))
        .collect();
    let markdown = project.read("reports/spec.md").replace('\\', "");
    let expected: Vec<&str> = markdown.lines().filter(|line| line.starts_with("| ")).collect();

    assert!(expected.len() > 10);
    for row in expected {
        assert!(rows.iter().any(|found| found == row), "{row} is not among {rows:#?}");
    }
    assert!(page["charts"].as_u64().unwrap() >= 2);
}

#[test]
fn an_axis_that_is_named_like_a_column_has_a_title_of_its_own() {
    let head = "run.processes = 1\nmatrix.status = [7]";
    let project = Project::scripted(head, &[("a", "options.ms = '{{ status }}'")]);
    project.runner("spec.toml --format csv").code(0);

    let sheet = project.read("reports/spec.csv");
    assert!(sheet.contains("input,matrix.status,threads,status,"), "{sheet}");
}
