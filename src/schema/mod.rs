//! The JSON Schemas in `schema/`, made from the types. A test keeps the files in step.
//!
//! The shared types know no task, so each task's forms are put into their schemas here.

mod spec;

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::task::{self, MakeSchema, TaskSchemas};
use crate::{explain, files, golden, protocol, report};
pub use spec::SPEC;

/// Each schema's file name and content.
pub fn schemas() -> Vec<(&'static str, String)> {
    let report = SchemaGenerator::root_schema_for::<report::Report>;
    let schemas = [
        ("golden.schema.json", with_tasks(golden::outputs_schema, "Output", |task| task.golden)),
        ("golden-platform.schema.json", golden::platform_schema().to_value()),
        ("spec.schema.json", SPEC.clone()),
        ("report.schema.json", with_tasks(report, "Output", |task| task.output)),
        ("request.schema.json", request()),
        ("explain.schema.json", schemars::schema_for!(explain::Explanation).to_value()),
        ("event.schema.json", schemars::schema_for!(protocol::Event).to_value()),
    ];
    schemas.map(|(name, schema)| (name, files::to_json(&schema).unwrap_or_default())).into()
}

/// A root schema in which `task` is one of the tasks, and `definition` is any task's `form`.
fn with_tasks(root: MakeSchema, definition: &str, form: fn(TaskSchemas) -> MakeSchema) -> Value {
    let mut generator = SchemaGenerator::default();
    let forms: Vec<Schema> =
        task::ALL.iter().map(|task| form(task.schemas())(&mut generator)).collect();
    let mut schema = root(&mut generator).to_value();
    schema["$defs"][definition] = json!({ "anyOf": forms });
    schema["properties"]["task"]["enum"] = task_names();
    schema
}

fn request() -> Value {
    let root = SchemaGenerator::root_schema_for::<protocol::Request>;
    let mut schema = with_tasks(root, "Payload", |task| task.payload);
    for task in task::ALL {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        for arguments in (task.schemas().questions)(&mut settings.into_generator()) {
            add_properties(&mut schema, arguments.as_value());
        }
    }
    schema
}

fn task_names() -> Value {
    task::ALL.iter().map(|task| task.info().name).collect()
}

/// Gives `schema` the properties of `other` too.
fn add_properties(schema: &mut Value, other: &Value) {
    for (name, property) in other["properties"].as_object().into_iter().flatten() {
        schema["properties"][name] = property.clone();
    }
}

/// The keys that a type reads from a table.
pub fn key_names(make: MakeSchema) -> Vec<String> {
    let schema = make(&mut SchemaGenerator::default()).to_value();
    schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
}
