//! Reads JSON that may have been cut short.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Every value that is complete before the text ends or goes wrong; `Null` if there is none.
pub(crate) fn parse_start(text: &[u8]) -> Value {
    let mut value = Value::Null;
    let _ = Fill(&mut value).deserialize(&mut serde_json::Deserializer::from_slice(text));
    value
}

/// The elements of an array; none for any other value.
pub(crate) fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Builds a value in place, so that an error leaves behind what was read.
struct Fill<'a>(&'a mut Value);

impl Fill<'_> {
    fn set<E>(self, value: impl Into<Value>) -> Result<(), E> {
        *self.0 = value.into();
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Fill<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Fill<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.set(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.set(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.set(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.set(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.set(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.set(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let mut elements = Vec::new();
        let outcome = loop {
            let mut element = Value::Null;
            let outcome = access.next_element_seed(Fill(&mut element));
            if !matches!(outcome, Ok(None)) {
                elements.push(element);
            }
            if !matches!(outcome, Ok(Some(()))) {
                break outcome;
            }
        };
        *self.0 = Value::Array(elements);
        outcome.map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let mut members = Map::new();
        let mut fill = || {
            while let Some(key) = access.next_key::<String>()? {
                access.next_value_seed(Fill(members.entry(key).or_insert(Value::Null)))?;
            }
            Ok(())
        };
        let outcome = fill();
        *self.0 = Value::Object(members);
        outcome
    }
}
