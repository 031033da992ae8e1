//! A change cannot weaken its own gate. Start at [`changes`] and [`keep_older`].

use std::collections::HashSet;
use std::rc::Rc;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use crate::report::warnings::name_some;
use crate::run::prepare::Plan;
use crate::spec::Key;

/// The keys of a spec that make its gate, each with whether the run still holds a change to the
/// older value.
/// A `*` stands for each name in a table.
const RULES: [(&[&str], bool); 15] = [
    (&["tolerance"], true),
    (&["parity"], true),
    (&["limit"], true),
    (&["base"], true),
    (&["accept"], true),
    (&["models", "*", "tolerance"], true),
    (&["models", "*", "optional"], true),
    (&["models", "*", "build"], true),
    (&["base", "files"], false),
    (&["baseline"], false),
    (&["golden"], false),
    (&["models", "*", "golden"], false),
    (&["*", "objective"], false),
    (&["inputs", "*", "objective"], false),
    (&["models", "*", "objective"], false),
];

/// A rule or a cell that differs between the two revisions.
pub struct RuleChange {
    pub sentence: String,
    /// Whether no run can show that the older gate still holds.
    pub needs_review: bool,
}

pub fn changes(own: &Plan, older: &Plan) -> Vec<RuleChange> {
    let mut changes = Vec::new();
    let [own_ids, older_ids] =
        [own, older].map(|plan| plan.labels().into_iter().map(|label| &label.id));
    for (ids, others, verb, needs_review) in
        [(&older_ids, &own_ids, "lacks", true), (&own_ids, &older_ids, "adds", false)]
    {
        let others: HashSet<_> = others.clone().collect();
        let ids = ids.clone().filter(|id| !others.contains(id)).collect_vec();
        if !ids.is_empty() {
            let sentence = format!("this revision {verb} {}", name_some(&ids));
            changes.push(RuleChange { sentence, needs_review });
        }
    }
    let [now, before] = [own, older].map(rules);
    for (key, &(_, is_enforced)) in before.iter().chain(&now).unique_by(|(key, _)| *key) {
        let [now, before] = [&now, &before].map(|rules| rules.get(key).map(|(value, _)| value));
        if now != before {
            // A new golden or objective only adds to the gate.
            let is_added = before.is_none() && now.is_some_and(Value::is_object);
            let [now, before] =
                [now, before].map(|value| value.map_or("not set".into(), Value::to_string));
            let sentence = format!("`{key}` was {before}, and is {now}");
            changes.push(RuleChange { sentence, needs_review: !is_enforced && !is_added });
        }
    }
    changes
}

fn rules(plan: &Plan) -> IndexMap<Key, (Value, bool)> {
    let mut root = plan.document.root.clone();
    // By default it is the first model, so a new order can change it.
    root["baseline"] = plan.spec.baseline.as_str().into();
    let mut rules = IndexMap::new();
    for (pattern, is_enforced) in RULES {
        let mut found = vec![(Key::default(), &root)];
        for part in pattern {
            let members = found.iter().flat_map(|(key, value)| {
                let members = value.as_object().into_iter().flatten();
                let named = members.filter(|(name, _)| *part == "*" || name == part);
                named.map(|(name, member)| (key.join(name), member))
            });
            found = members.collect();
        }
        rules.extend(found.into_iter().map(|(key, value)| (key, (value.clone(), is_enforced))));
    }
    rules
}

/// Adds to a plan the older one's limits and parities, and takes from it what it newly accepts.
/// Returns how many parities that added.
pub fn keep_older(own: &mut Plan, older: &Plan) -> usize {
    own.spec.accept.retain(|name| older.spec.accept.contains(name));
    own.own_metrics.retain(|new| older.own_metrics.iter().all(|old| old.name != new.name));
    own.own_metrics.extend(older.own_metrics.iter().cloned());
    // The rules of a cell that has gone have nothing to hold. Its going withholds the pass.
    for gate in older.gates.iter().filter(|gate| !own.spec.limit.contains(&gate.keys)) {
        if own.jobs.iter().any(|job| job.cell.label.matches(&gate.keys.selector)) {
            own.gates.push(gate.clone().of_older_revision());
        }
    }
    let [now, before] = [&own.document.root, &older.document.root];
    let mut added = 0;
    for (index, keys) in older.spec.parity.iter().enumerate() {
        let is_kept = now["tolerance"] == before["tolerance"]
            && now["parity"].as_array().is_some_and(|all| all.contains(&before["parity"][index]));
        let has_models = [&keys.reference, &keys.candidate]
            .iter()
            .all(|name| own.spec.models.contains_key(*name));
        if has_models && !is_kept {
            own.spec.parity.push(keys.clone());
            own.parity_rules.push(Rc::clone(&older.parity_rules[index]));
            added += 1;
        }
    }
    own.link_references();
    added
}
