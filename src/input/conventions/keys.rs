//! A file's keys, which are taken one by one so that none is dropped unseen.

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub struct FileKeys(Map<String, Value>);

impl FileKeys {
    /// A null counts as no key, as it does for the libraries that write these files.
    pub fn new(keys: &Map<String, Value>) -> Self {
        let mut keys = keys.clone();
        keys.retain(|_, value| !value.is_null());
        Self(keys)
    }

    pub fn of(json: &Value) -> Result<Self> {
        json.as_object().map(Self::new).context("it is no table of keys")
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.0.shift_remove(key).map(serde_json::from_value).transpose();
        value.with_context(|| format!("`{key}`"))
    }

    pub fn take_or<T: DeserializeOwned>(&mut self, key: &str, default: T) -> Result<T> {
        Ok(self.take(key)?.unwrap_or(default))
    }

    /// Drops keys that change nothing that the model is given.
    pub fn pass_over(&mut self, keys: &[&str]) {
        self.0.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Drops a key that has the one value which runner follows.
    pub fn pass_over_if(&mut self, key: &str, value: impl Into<Value>) {
        if self.0.get(key) == Some(&value.into()) {
            self.0.shift_remove(key);
        }
    }

    /// Fails if any key is left.
    pub fn finish(self) -> Result<()> {
        if !self.0.is_empty() {
            bail!("runner does not follow its `{}`", self.0.keys().join("`, `"));
        }
        Ok(())
    }
}
