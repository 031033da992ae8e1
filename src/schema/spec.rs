//! The schema of a spec, against which every spec is checked. Start at [`SPEC`].
//!
//! The keys that a model or input takes depend on the task and the backend, so the schema picks
//! among closed tables with `if` and `then`.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::{add_properties, task_names};
use crate::backend;
use crate::spec::{ModelKeys, Spec, Table, placeholder};
use crate::task::{self, AnyTask, MakeSchema};

pub static SPEC: LazyLock<Value> = LazyLock::new(|| {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    Builder { generator: settings.into_generator(), definitions: Table::new() }.root()
});

struct Builder {
    generator: SchemaGenerator,
    /// Each key of a model or input is defined once here, and tables refer to it.
    definitions: Table,
}

impl Builder {
    fn root(mut self) -> Value {
        let mut root = self.generator.root_schema_for::<Spec>().to_value();
        let mut model = ModelKeys::json_schema(&mut self.generator).to_value();
        // A tolerance table takes every task's keys.
        for task in task::ALL {
            let keys = (task.schemas().tolerance)(&mut self.generator).to_value();
            let tables = &mut root["properties"];
            add_properties(&mut tables["tolerance"], &keys);
            add_properties(&mut tables["parity"]["items"]["properties"]["tolerance"], &keys);
            add_properties(&mut tables["base"]["properties"]["tolerance"], &keys);
            add_properties(&mut model["properties"]["tolerance"], &keys);
        }
        root["properties"]["task"]["enum"] = task_names();
        tidy(&mut root);
        let model = self.define("model", model);
        let mut by_task = Vec::new();
        for &task in task::ALL {
            let name = task.info().name;
            let settings = self.define_type(name, task.schemas().settings);
            let tables = self.tables_of_task(task, &model, &settings);
            by_task.push(when("task", name, json!({ "properties": tables })));
            root["properties"][name] = closed(&[&settings]);
            root["properties"][name]["type"] = "object".into();
        }
        root["additionalProperties"] = false.into();
        root["allOf"] = by_task.into();
        root["$defs"] = self.definitions.into();
        root
    }

    /// What the spec's tables take when it is of this task.
    fn tables_of_task(&mut self, task: &dyn AnyTask, any_model: &Value, settings: &Value) -> Value {
        let name = task.info().name;
        let input = self.define_type(name, task.schemas().input_keys);
        let mut backends = Vec::new();
        let mut by_backend = Vec::new();
        for backend in backend::ALL.iter().filter(|backend| backend.can_do(name)) {
            let own = self.define_type(&format!("{name}.{}", backend.name), backend.schema);
            by_backend.push(when("backend", backend.name, closed(&[any_model, &own, settings])));
            backends.push(backend.name);
        }
        let description = format!("one of {}", backends.join(", "));
        let model = json!({
            "properties": { "backend": { "enum": backends, "description": description } },
            "required": ["backend"],
            "allOf": by_backend,
        });
        let mut tables = json!({
            "models": { "additionalProperties": model },
            "inputs": { "additionalProperties": closed(&[&input, settings]) },
        });
        for other in task::ALL.iter().map(|task| task.info().name).filter(|&other| other != name) {
            tables[other] = false.into();
        }
        tables
    }

    fn define_type(&mut self, group: &str, make: MakeSchema) -> Value {
        let schema = make(&mut self.generator).to_value();
        self.define(group, schema)
    }

    /// Moves a table's keys to the definitions, and leaves references in their places.
    fn define(&mut self, group: &str, mut schema: Value) -> Value {
        tidy(&mut schema);
        for (name, key) in schema["properties"].as_object_mut().into_iter().flatten() {
            allow_placeholders(key, name != "backend");
            let reference = json!({
                "$ref": format!("#/$defs/{group}.{name}"),
                "description": key["description"].as_str().unwrap_or(name),
            });
            self.definitions.insert(format!("{group}.{name}"), std::mem::replace(key, reference));
        }
        schema
    }
}

/// A schema that applies `then` to a table whose `key` is `value`.
fn when(key: &str, value: &str, then: Value) -> Value {
    json!({ "if": { "properties": { key: { "const": value } }, "required": [key] }, "then": then })
}

/// A table with the keys of all `parts`, and no others.
fn closed(parts: &[&Value]) -> Value {
    let properties = parts.iter().filter_map(|part| part["properties"].as_object()).flatten();
    let properties: Table = properties.map(|(name, key)| (name.clone(), key.clone())).collect();
    let required = parts.iter().filter_map(|part| part["required"].as_array()).flatten();
    let required: Vec<&Value> = required.collect();
    json!({ "properties": properties, "required": required, "additionalProperties": false })
}

/// Removes what only Rust needs: TOML has no null, and no validator knows `uint`.
fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.shift_remove("format");
    keywords.shift_remove("default");
    for (keyword, null) in
        [("type", json!("null")), ("enum", Value::Null), ("anyOf", json!({ "type": "null" }))]
    {
        if let Some(Value::Array(choices)) = keywords.get_mut(keyword) {
            choices.retain(|choice| *choice != null);
        }
    }
    if let Some(Value::Array(forms)) = keywords.get_mut("anyOf") {
        *forms = forms
            .iter()
            .flat_map(|form| {
                form["anyOf"].as_array().cloned().unwrap_or_else(|| vec![form.clone()])
            })
            .collect();
    }
    inner(schema).into_iter().for_each(tidy);
}

/// Lets `"{{ axis }}"` stand for any value; the typed readers check what it is filled with.
fn allow_placeholders(schema: &mut Value, here: bool) {
    let alternatives = schema.get("anyOf").is_some();
    inner(schema).into_iter().for_each(|part| allow_placeholders(part, !alternatives));
    if here && schema.is_object() {
        let description =
            schema.as_object_mut().and_then(|keywords| keywords.shift_remove("description"));
        let placeholder = json!({ "type": "string", "pattern": placeholder::PATTERN });
        *schema = json!({ "if": placeholder, "else": schema.take() });
        if let Some(description) = description {
            schema["description"] = description;
        }
    }
}

/// The schemas directly within a schema.
fn inner(schema: &mut Value) -> Vec<&mut Value> {
    let parts = schema.as_object_mut().into_iter().flatten().flat_map(|(keyword, value)| {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(keys)) => keys.values_mut().collect(),
            ("anyOf", Value::Array(forms)) => forms.iter_mut().collect(),
            ("items" | "additionalProperties", value) => vec![value],
            _ => Vec::new(),
        }
    });
    parts.collect()
}
