//! Finds what a user wrote that can have no effect. Start at [`Plan::check_used`].
//!
//! Which tolerance keys a check reads comes from the task's own type, and not from a list here.

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::SchemaGenerator;
use serde_json::Value;

use super::Plan;
use crate::spec::{GoldenCheck, Invalid, Key, Problem, Threads, ToleranceKeys, Update};
use crate::value::Remark;

/// The kinds of check that read one tolerance table.
#[derive(Clone, Copy, Default)]
struct Readers {
    parity: bool,
    /// Whether the table is a parity's own, which nothing else could ever read.
    is_of_one_parity: bool,
    /// A golden's outputs, or the older revision's, which are compared in the same way.
    outputs: bool,
    throughput: bool,
    memory: bool,
}

impl Plan {
    /// Refuses each gate that nothing reads, since its author believes that it holds.
    pub fn check_used(&self, has_base_flag: bool) -> Result<(), Invalid> {
        let has_base = has_base_flag || self.spec.base.is_some();
        let problems = [
            self.unused_tolerances(has_base),
            self.unused_settings(),
            self.idle_excludes(),
            self.idle_golden(),
        ];
        let problems = problems.concat();
        if problems.is_empty() { Ok(()) } else { Err(self.document.invalid(problems)) }
    }

    /// What is left out of the run, and can make no figure or verdict wrong.
    pub fn remarks(&self) -> Vec<Remark> {
        let is_listed = |input: &str| {
            let mut lists = self.spec.models.values().map(|model| model.get("inputs")?.as_array());
            lists.any(|list| list.is_none_or(|names| names.iter().any(|name| name == input)))
        };
        let unlisted = self.spec.inputs.keys().filter(|input| !is_listed(input));
        let mut remarks =
            unlisted.map(|input| Remark::InputNotRun { input: input.clone() }).collect_vec();
        if let Some(Threads::Counts(counts)) = &self.spec.matrix.threads {
            let labels = self.labels();
            let is_run =
                |count: &NonZeroUsize| labels.iter().any(|one| one.threads() == count.get());
            if labels.iter().all(|label| label.pinned) && !counts.iter().all(is_run) {
                remarks.push(Remark::ThreadsAllPinned);
            }
        }
        remarks
    }

    /// A selector may rightly miss where a flag, or the machine's cores, chose an axis's values.
    fn idle_excludes(&self) -> Vec<Problem> {
        let matrix = &self.spec.matrix;
        let varies = |axis: &String| {
            self.document.is_from_flag(&Key::of(&["matrix", axis]))
                || (axis == "threads" && matches!(matrix.threads, Some(Threads::Rule(_))))
        };
        let idle = self.idle_excludes.iter().filter(|&&at| !matrix.exclude[at].keys().any(varies));
        let problems = idle.map(|at| {
            let key = Key::of(&["matrix", "exclude"]).join(at);
            key.problem(format!("`{key}` matches no cell")).help("correct its values, or remove it")
        });
        problems.collect()
    }

    fn idle_golden(&self) -> Vec<Problem> {
        let is_held = self.jobs.iter().any(|job| job.cell.model.golden != Some(false));
        if self.spec.golden.is_none() || is_held {
            return Vec::new();
        }
        vec![no_effect(&Key::of(&["golden"]), "every model has `golden = false`").help("remove it")]
    }

    fn unused_tolerances(&self, has_base: bool) -> Vec<Problem> {
        let spec = &self.spec;
        let schema = (self.task.schemas().tolerance)(&mut SchemaGenerator::default()).to_value();
        let of_goldens = spec.golden.as_ref().map_or(&[][..], |golden| &golden.check);
        let of_model = |has_goldens: bool| Readers {
            parity: false,
            is_of_one_parity: false,
            outputs: has_base || (has_goldens && of_goldens.contains(&GoldenCheck::Outputs)),
            throughput: has_base || (has_goldens && of_goldens.contains(&GoldenCheck::Speed)),
            memory: has_goldens && of_goldens.contains(&GoldenCheck::Memory),
        };
        let mut general = Readers { parity: !spec.parity.is_empty(), ..of_model(true) };
        if spec.report.update == Update::OnChange {
            general = Readers { throughput: true, memory: true, ..general };
        }
        let mut unused = self.unread(&spec.tolerance, &Key::of(&["tolerance"]), general, &schema);
        for (index, parity) in spec.parity.iter().enumerate() {
            let home = Key::of(&["parity"]).join(index);
            let readers = Readers { parity: true, is_of_one_parity: true, ..Readers::default() };
            unused.extend(self.unread(
                &parity.tolerance,
                &home.join("tolerance"),
                readers,
                &schema,
            ));
            let written = [
                ("outputs", !parity.outputs.is_empty()),
                ("min_pass_rate", parity.min_pass_rate.is_some()),
            ];
            for (name, is_written) in written {
                if is_written && schema["properties"].get("outputs").is_none() {
                    let reason = format!("`{}` has no tensors or items", spec.task);
                    unused.push(no_effect(&home.join(name), &reason).help("remove it"));
                }
            }
        }
        if let Some(keys) = &spec.base {
            let is_read = self.jobs.iter().any(|job| job.base_terms.answers.is_some());
            let readers = Readers { parity: true, throughput: true, ..Readers::default() };
            let home = Key::of(&["base"]);
            unused.extend(self.unread(&keys.tolerance, &home.join("tolerance"), readers, &schema));
            if keys.is_parity() && !is_read {
                let reason = "no answer is compared, so no tolerance for answers is read";
                unused.push(home.join("answers").problem(reason).help("remove one of the two"));
            }
            if keys.min_pass_rate.is_some() && schema["properties"].get("outputs").is_none() {
                let reason = format!("`{}` has no tensors or items", spec.task);
                unused.push(no_effect(&home.join("min_pass_rate"), &reason).help("remove it"));
            }
        }
        for job in self.jobs.iter().unique_by(|job| &job.cell.label.model) {
            let readers = of_model(job.cell.model.golden != Some(false));
            let home = job.cell.keys.key(&["tolerance"]);
            unused.extend(self.unread(&job.cell.model.tolerance, &home, readers, &schema));
        }
        unused
    }

    /// The keys of one table that none of its readers reads.
    fn unread(
        &self,
        table: &ToleranceKeys,
        home: &Key,
        readers: Readers,
        schema: &Value,
    ) -> Vec<Problem> {
        let or_base = if readers.is_of_one_parity {
            ""
        } else {
            "; if the spec is for --base, say so with an empty [base] table"
        };
        let mut unread = Vec::new();
        if table.has_throughput() && !readers.throughput {
            let reason = "there, only a speed golden or --base would read it";
            let help = format!("to gate on a speed-up, add a [[limit]]{or_base}");
            unread.push(no_effect(&home.join("throughput"), reason).help(help));
        }
        if table.has_memory() && !readers.memory {
            let reason = "there, only a memory golden would read it";
            let help = "to gate on memory, add a [[limit]] on `peak_rss_bytes`";
            unread.push(no_effect(&home.join("memory"), reason).help(help));
        }
        for name in table.task_keys() {
            let key = home.join(name);
            let problem = match schema["properties"].get(name).map(|key| key["x-only"].as_str()) {
                None => {
                    let reason = format!("the task `{}` has no such tolerance", self.spec.task);
                    no_effect(&key, &reason).help("remove it")
                }
                Some(Some("golden")) if !readers.outputs => {
                    no_effect(&key, "there, only a golden or --base would read it").help(format!(
                        "put it under [tolerance], in a spec with a [golden] table{or_base}"
                    ))
                }
                Some(Some("parity")) if !readers.parity => {
                    no_effect(&key, "only a [[parity]] reads it")
                        .help("move it to the `tolerance` of a [[parity]]")
                }
                Some(None) if !readers.outputs && !readers.parity => {
                    no_effect(&key, "no golden reads this table, and no [[parity]] does")
                        .help(format!("move it to the `tolerance` of a [[parity]]{or_base}"))
                }
                Some(_) => continue,
            };
            unread.push(problem);
        }
        unread
    }

    /// A setting is unused if every cell that inherits it passes it over.
    fn unused_settings(&self) -> Vec<Problem> {
        let mut is_used: IndexMap<Key, bool> = IndexMap::new();
        let names =
            self.jobs.iter().flat_map(|job| job.case.idle_settings()).unique().collect_vec();
        for (job, name) in self.jobs.iter().cartesian_product(names) {
            if job.cell.keys.table().contains_key(name) {
                let used = is_used.entry(job.cell.keys.key(&[name])).or_default();
                *used |= !job.case.idle_settings().contains(&name);
            }
        }
        is_used.retain(|_, used| !*used);
        let reason = "no cell that gets it has an input or a backend that reads it";
        is_used.keys().map(|key| no_effect(key, reason).help("remove it")).collect()
    }
}

fn no_effect(key: &Key, reason: &str) -> Problem {
    key.problem(format!("`{key}` has no effect: {reason}")).at_name()
}
