//! The JSON Schemas in `schema/`, made from the types. A test keeps the files in step.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::spec::{ModelKeys, Spec, Table, placeholder};
use crate::{backend, golden, protocol, report, task};

/// Each schema's file name and content.
pub fn schemas() -> Vec<(&'static str, String)> {
    let of = |schema: Schema| schema.to_value();
    let [golden, platform] = golden::schemas().map(of);
    let schemas = [
        ("golden.schema.json", golden),
        ("golden-platform.schema.json", platform),
        ("spec.schema.json", spec()),
        ("report.schema.json", of(schemars::schema_for!(report::Report))),
        ("request.schema.json", of(schemars::schema_for!(protocol::Request))),
        ("event.schema.json", of(schemars::schema_for!(protocol::Event))),
    ];
    schemas.map(|(name, schema)| (name, crate::files::to_json(&schema).unwrap_or_default())).into()
}

/// The keys that a model or input takes depend on the task and the backend, so the spec's
/// schema picks among closed tables with `if` and `then`.
fn spec() -> Value {
    let generator = &mut SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let mut root = generator.root_schema_for::<Spec>().to_value();
    tidy(&mut root);
    let mut definitions = Table::new();
    let mut define = |group: &str, mut schema: Value| {
        tidy(&mut schema);
        // Each key is defined once, and tables refer to it.
        for (name, key) in schema["properties"].as_object_mut().into_iter().flatten() {
            allow_placeholders(key, name != "backend");
            let reference = json!({ "$ref": format!("#/$defs/{group}.{name}"), "description": key["description"].as_str().unwrap_or(name) });
            definitions.insert(format!("{group}.{name}"), std::mem::replace(key, reference));
        }
        schema
    };
    let when = |key: &str, value: &str, then: Value| json!({ "if": { "properties": { key: { "const": value } }, "required": [key] }, "then": then });
    let common = define("model", ModelKeys::json_schema(generator).to_value());
    let mut by_task = Vec::new();
    for name in task::ALL {
        let (task, generator): (_, &mut SchemaGenerator) = (name.to_string(), generator);
        let [input, settings] =
            task::get(name).schemas(generator).map(|schema| define(&task, schema.to_value()));
        let backends = || backend::ALL.iter().filter(|backend| backend.tasks.contains(&name));
        let by_backend = backends().map(|backend| {
            let own =
                define(&format!("{task}.{}", backend.name), (backend.schema)(generator).to_value());
            when("backend", backend.name, closed(&[&common, &own, &settings]))
        });
        let by_backend: Vec<Value> = by_backend.collect();
        let names: Vec<&str> = backends().map(|backend| backend.name).collect();
        let backend =
            json!({ "enum": names, "description": format!("one of {}", names.join(", ")) });
        let model = json!({ "properties": { "backend": backend }, "required": ["backend"], "allOf": by_backend });
        let mut tables = json!({ "models": { "additionalProperties": model }, "inputs": { "additionalProperties": closed(&[&input, &settings]) } });
        for other in task::ALL.into_iter().filter(|&other| other != name) {
            tables[other.to_string()] = false.into();
        }
        by_task.push(when("task", &task, json!({ "properties": tables })));
        root["properties"][&task] = closed(&[&settings]);
        root["properties"][&task]["type"] = "object".into();
    }
    root["additionalProperties"] = false.into();
    root["allOf"] = by_task.into();
    root["$defs"] = definitions.into();
    root
}

/// A table with the keys of all `parts`, and no others.
fn closed(parts: &[&Value]) -> Value {
    let properties = parts.iter().filter_map(|part| part["properties"].as_object()).flatten();
    let properties: Table = properties.map(|(name, key)| (name.clone(), key.clone())).collect();
    let required = parts.iter().filter_map(|part| part["required"].as_array()).flatten();
    json!({ "properties": properties, "required": required.collect::<Vec<_>>(), "additionalProperties": false })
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
        *schema = json!({ "if": { "type": "string", "pattern": placeholder::PATTERN }, "else": schema.take() });
        schema.as_object_mut().into_iter().for_each(|keywords| {
            keywords.extend(description.clone().map(|text| ("description".into(), text)))
        });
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
