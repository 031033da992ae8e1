//! A number that survives JSON even when it is not finite.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// Written as a JSON number, or as `"NaN"`, `"Infinity"` or `"-Infinity"`.
#[derive(Clone, Copy, Debug)]
pub struct Real(pub f64);

/// Sameness, not agreement: NaN is the same as NaN. Checks never use this.
impl PartialEq for Real {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || (self.0.is_nan() && other.0.is_nan())
    }
}

impl fmt::Display for Real {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            f64::INFINITY => f.write_str("Infinity"),
            f64::NEG_INFINITY => f.write_str("-Infinity"),
            // Most values were once `f32`, which needs half the digits to be told apart.
            value if f64::from(value as f32) == value && value.fract() != 0.0 => {
                write!(f, "{:?}", value as f32)
            }
            value if value.fract() == 0.0 && value.abs() < 1e15 => write!(f, "{value}"),
            value => write!(f, "{value:?}"),
        }
    }
}

impl From<Real> for Value {
    fn from(real: Real) -> Self {
        if real.0.is_finite() { real.0.into() } else { real.to_string().into() }
    }
}

impl Serialize for Real {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::from(*self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Real {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let number = match value.as_str() {
            Some("NaN") => Some(f64::NAN),
            Some("Infinity") => Some(f64::INFINITY),
            Some("-Infinity") => Some(f64::NEG_INFINITY),
            _ => value.as_f64(),
        };
        number
            .map(Self)
            .ok_or_else(|| D::Error::custom(format!("expected a number, found {value}")))
    }
}

impl JsonSchema for Real {
    fn schema_name() -> Cow<'static, str> {
        "Real".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "number" }, { "enum": ["NaN", "Infinity", "-Infinity"] }] })
    }
}
