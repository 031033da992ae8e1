//! A task's own data, as the modules that know no task carry it. Start at [`Output`].
//!
//! To them it is JSON. The task asks for its type, which is parsed at most once.

use std::any::Any;
use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// What the parent prepared for a worker.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Payload(Value);

impl Payload {
    pub fn new(payload: &impl Serialize) -> Result<Self> {
        Ok(Self(serde_json::to_value(payload)?))
    }

    /// Reads it as its task's type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.0).context("the request's data is not for its task")
    }
}

/// A model's output as reports hold it, with its bulk in [`super::Blobs`]. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Output(Rc<Parsed>);

#[derive(Debug)]
struct Parsed {
    /// As a tree, the outputs of 10,000 items would take ten times the memory.
    json: String,
    typed: OnceCell<Box<dyn Any>>,
}

impl Output {
    pub fn new<T: Serialize + 'static>(output: T) -> Result<Self> {
        let json = serde_json::to_string(&output)?;
        let typed: Box<dyn Any> = Box::new(output);
        Ok(Self(Rc::new(Parsed { json, typed: typed.into() })))
    }

    /// Reads it as its task's type. That fails only for an output from a damaged file.
    pub fn get<T: DeserializeOwned + 'static>(&self) -> Result<&T> {
        if self.0.typed.get().is_none() {
            let typed: T = serde_path_to_error::deserialize(self.tree())?;
            self.0.typed.get_or_init(|| Box::new(typed));
        }
        self.0.typed.get().and_then(|typed| typed.downcast_ref()).context("it is another task's")
    }

    fn tree(&self) -> Value {
        serde_json::from_str(&self.0.json).unwrap_or_default()
    }
}

impl PartialEq for Output {
    fn eq(&self, other: &Self) -> bool {
        // An older report may have its keys in another order.
        let [own, others] = [self, other].map(|output| &output.0.json);
        own == others || (own.len() == others.len() && self.tree() == other.tree())
    }
}

impl Serialize for Output {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut json = serde_json::Deserializer::from_str(&self.0.json);
        serde_transcode::transcode(&mut json, serializer)
    }
}

impl<'de> Deserialize<'de> for Output {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?.to_string();
        Ok(Self(Rc::new(Parsed { json, typed: OnceCell::new() })))
    }
}

/// The module `schema` puts the tasks' forms in its place.
impl JsonSchema for Output {
    fn schema_name() -> Cow<'static, str> {
        "Output".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}
