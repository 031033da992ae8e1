//! Checks the names by which one part of a spec refers to another.
//!
//! This reads raw values and passes over those of the wrong type, so that its findings
//! appear together with the schema's.

use serde_json::Value;

use super::{Key, Problem, placeholder};

pub fn problems(root: &Value) -> Vec<Problem> {
    let mut check = References { root, problems: Vec::new() };
    check.name(Key::of(&["baseline"]), &root["baseline"], "model");
    check.counts(Key::of(&["run"]), &root["run"]);
    for (name, model) in members(&root["models"]) {
        let key = Key::of(&["models", &name]);
        check.name(key.join("like"), &model["like"], "model");
        check.counts(key.join("run"), &model["run"]);
        for (index, input) in members(&model["inputs"]) {
            check.name(key.join("inputs").join(index), input, "input");
        }
    }
    for (index, selector) in members(&root["matrix"]["exclude"]) {
        check.selector(Key::of(&["matrix", "exclude", &index]), selector);
    }
    for (index, parity) in members(&root["parity"]) {
        check.parity(Key::of(&["parity", &index]), parity);
    }
    for (index, limit) in members(&root["limit"]) {
        check.limit(Key::of(&["limit", &index]), limit);
    }
    let known = super::ReportKeys::PLACEHOLDERS;
    for name in placeholder::names(root["report"]["name"].as_str().unwrap_or(""))
        .filter(|name| !known.contains(name))
    {
        let problem =
            Key::of(&["report", "name"]).problem(format!("a report's name cannot use `{name}`"));
        check.problems.push(problem.suggest(name, known));
    }
    check.axes();
    check.problems
}

struct References<'a> {
    root: &'a Value,
    problems: Vec<Problem>,
}

impl<'a> References<'a> {
    fn names(&self, table: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.root[table].as_object().into_iter().flatten().map(|(name, _)| name.as_str())
    }

    fn free_axes(&self) -> Vec<&'a str> {
        self.names("matrix").filter(|name| !["threads", "exclude"].contains(name)).collect()
    }

    /// `kind` is `model` or `input`.
    fn name(&mut self, key: Key, value: &Value, kind: &str) {
        let table = format!("{kind}s");
        if let Some(name) = value.as_str().filter(|name| self.root[&table].get(name).is_none()) {
            let problem = key.problem(format!(
                "`{key}` names the {kind} `{name}`, which the spec does not have"
            ));
            self.problems.push(problem.suggest(name, self.names(&table)));
        }
    }

    fn counts(&mut self, key: Key, run: &Value) {
        if run.get("timed").is_some() && run.get("duration").is_some() {
            let problem =
                key.join("duration").problem(format!("`{key}` has both `timed` and `duration`"));
            self.problems.push(problem.at_name().help("keep one: a number of calls, or a time"));
        }
    }

    fn parity(&mut self, key: Key, parity: &Value) {
        for side in ["reference", "candidate"] {
            self.name(key.join(side), &parity[side], "model");
        }
        // A search holds a model at other settings against the same at its first.
        let is_same = parity["candidate"].is_string() && parity["candidate"] == parity["reference"];
        if is_same && self.root["choose"].is_null() {
            let problem = key.join("candidate").problem("a model always agrees with itself");
            self.problems.push(problem.help("name two different models"));
        }
    }

    fn limit(&mut self, key: Key, limit: &Value) {
        let mut selector = limit["where"].clone();
        selector.as_object_mut().map(|keys| keys.shift_remove(crate::value::Label::SLICE));
        self.selector(key.join("where"), &selector);
        if limit.is_object() && limit.get("min").or(limit.get("max")).is_none() {
            self.problems.push(key.problem("a limit needs `min`, `max` or both"));
        }
        if limit["min"].as_f64().zip(limit["max"].as_f64()).is_some_and(|(min, max)| min > max) {
            self.problems
                .push(key.join("min").problem("`min` is above `max`, so nothing can pass"));
        }
    }

    fn selector(&mut self, key: Key, selector: &Value) {
        let known = [&["model", "input", "threads"], &self.free_axes()[..]].concat();
        for (name, value) in selector.as_object().into_iter().flatten() {
            if name == "model" || name == "input" {
                self.name(key.join(name), value, name);
            } else if !known.contains(&name.as_str()) {
                let problem = key.join(name).problem(format!("there is no axis `{name}`"));
                self.problems.push(problem.at_name().suggest(name, known.iter().copied()));
            }
        }
    }

    fn axes(&mut self) {
        let axes = self.free_axes();
        let mut unused = axes.clone();
        for table in ["models", "inputs", self.root["task"].as_str().unwrap_or("")] {
            each_string(Key::of(&[table]), &self.root[table], &mut |key, text| {
                for name in placeholder::names(text) {
                    unused.retain(|axis| *axis != name);
                    // There, any other name is a column of the row.
                    let is_template = key.0.last().is_some_and(|last| last == "template")
                        && key.0.len()
                            == if table == "models" || table == "inputs" { 3 } else { 2 };
                    if !is_template && name != "threads" && !axes.contains(&name) {
                        let problem = key.problem(format!("there is no axis `{name}`"));
                        let problem = problem.help(format!("add `{name} = [...]` under [matrix]"));
                        self.problems.push(problem.suggest(name, axes.iter().copied()));
                    }
                }
            });
        }
        for axis in axes {
            let key = Key::of(&["matrix", axis]);
            if axis == "model" || axis == "input" {
                self.problems
                    .push(key.problem(format!("an axis cannot be named `{axis}`")).at_name());
            } else if unused.contains(&axis) {
                let problem = key.problem(format!("nothing uses the axis `{axis}`")).at_name();
                let problem = match strsim::levenshtein(axis, "threads")
                    .min(strsim::levenshtein(axis, "exclude"))
                {
                    ..=2 => problem.suggest(axis, ["threads", "exclude"]),
                    _ => problem.help(format!(
                        "write \"{{{{ {axis} }}}}\" in a model or input, or remove the axis"
                    )),
                };
                self.problems.push(problem);
            }
        }
    }
}

/// A table's entries by name, or a list's by index.
pub fn members(value: &Value) -> Vec<(String, &Value)> {
    match value {
        Value::Object(table) => table.iter().map(|(name, value)| (name.clone(), value)).collect(),
        Value::Array(list) => {
            list.iter().enumerate().map(|(index, value)| (index.to_string(), value)).collect()
        }
        _ => Vec::new(),
    }
}

fn each_string(key: Key, value: &Value, visit: &mut impl FnMut(&Key, &str)) {
    if let Some(text) = value.as_str() {
        visit(&key, text);
    }
    for (name, member) in members(value) {
        each_string(key.join(name), member, visit);
    }
}
