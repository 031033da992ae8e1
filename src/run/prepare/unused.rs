//! Finds what a user wrote that can have no effect. Start at [`Plan::unused`].
//!
//! Which tolerance keys a check reads comes from the task's own type, and not from a list here.

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::SchemaGenerator;
use serde_json::Value;

use super::Plan;
use crate::spec::{Key, Threads, ToleranceKeys, Update};

/// The checks that read one tolerance table.
#[derive(Clone, Copy)]
struct Readers {
    parity: bool,
    /// This is also how `--base` compares.
    golden: bool,
    bands: bool,
}

impl Plan {
    /// A warning for each key and pattern that nothing will use.
    pub fn unused(&self) -> Vec<String> {
        let patterns =
            self.idle_patterns.iter().map(|pattern| format!("{pattern} matches no cell"));
        let keys = self.unused_tolerances().into_iter().chain(self.unused_settings());
        let keys = keys.chain(self.unused_inputs()).chain(self.unused_threads());
        let keys = keys.unique().map(|(key, reason)| format!("`{key}` has no effect: {reason}"));
        patterns.chain(keys).collect()
    }

    fn unused_inputs(&self) -> Vec<(Key, String)> {
        let is_listed = |input: &str| {
            let mut lists = self.spec.models.values().map(|model| model.get("inputs")?.as_array());
            lists.any(|list| list.is_none_or(|names| names.iter().any(|name| name == input)))
        };
        let unlisted = self.spec.inputs.keys().filter(|input| !is_listed(input));
        let reason = "no model has it among its `inputs`";
        unlisted.map(|input| (Key::of(&["inputs", input]), reason.into())).collect()
    }

    fn unused_threads(&self) -> Option<(Key, String)> {
        let Some(Threads::Counts(counts)) = &self.spec.matrix.threads else { return None };
        let labels = self.labels();
        let is_run = |count: &NonZeroUsize| labels.iter().any(|one| one.threads() == count.get());
        let is_unused = labels.iter().all(|label| label.pinned) && !counts.iter().all(is_run);
        let reason = "every model sets its own `threads`";
        is_unused.then(|| (Key::of(&["matrix", "threads"]), reason.into()))
    }

    fn unused_tolerances(&self) -> Vec<(Key, String)> {
        let spec = &self.spec;
        let schema = (self.task.schemas().tolerance)(&mut SchemaGenerator::default()).to_value();
        let golden = spec.golden.is_some() || self.base.is_some();
        let bands = golden || spec.report.update == Update::OnChange;
        let general = Readers { parity: !spec.parity.is_empty(), golden, bands };
        let mut unused = self.unread(&spec.tolerance, &Key::of(&["tolerance"]), general, &schema);
        for (index, parity) in spec.parity.iter().enumerate() {
            let home = Key::of(&["parity"]).join(index);
            let readers = Readers { parity: true, golden: false, bands: false };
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
                    unused.push((
                        home.join(name),
                        format!("`{}` has no tensors or items", spec.task),
                    ));
                }
            }
        }
        for job in self.jobs.iter().unique_by(|job| &job.cell.label.model) {
            if job.cell.label.base_of.is_none() {
                let own = self.base.is_some() || (golden && job.cell.model.golden != Some(false));
                let readers = Readers { parity: false, golden: own, bands: own };
                let home = job.cell.keys.key(&["tolerance"]);
                unused.extend(self.unread(&job.cell.model.tolerance, &home, readers, &schema));
            }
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
    ) -> Vec<(Key, String)> {
        const FOR_GOLDENS: &str = "there, only goldens and --base would read it";
        let mut unread = Vec::new();
        for name in table.band_keys().into_iter().filter(|_| !readers.bands) {
            unread.push((
                home.join(name),
                format!("{FOR_GOLDENS}; to gate on a speed-up, add a [[limit]]"),
            ));
        }
        for name in table.task_keys() {
            let reason = match schema["properties"].get(name).map(|key| key["x-only"].as_str()) {
                None => format!("the task `{}` has no such tolerance", self.spec.task),
                Some(Some("golden")) if !readers.golden => FOR_GOLDENS.into(),
                Some(Some("parity")) if !readers.parity => "only a [[parity]] reads it".into(),
                Some(None) if !readers.golden && !readers.parity => {
                    "no golden reads this table, and no [[parity]] does".into()
                }
                Some(_) => continue,
            };
            unread.push((home.join(name), reason));
        }
        unread
    }

    /// A setting is unused if every cell that inherits it passes it over.
    fn unused_settings(&self) -> Vec<(Key, String)> {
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
        is_used.into_keys().map(|key| (key, "no cell's other keys leave it a use".into())).collect()
    }
}
