//! JSON, read into the same tree as a pickle.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::tree::{Tree, Value, too_many_values};
use crate::limits;

pub(super) fn read(bytes: &[u8], tree: &mut Tree) -> Result<Value, String> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let root = (&mut Builder { tree, stack: Vec::new() }).deserialize(&mut reader);
    root.and_then(|root| reader.end().map(|()| root)).map_err(|error| match error.is_eof() {
        true => format!("it is cut short, at byte {}", bytes.len()),
        false => format!("it is bad JSON: {error}"),
    })
}

struct Builder<'a> {
    tree: &'a mut Tree,
    stack: Vec<Value>,
}

impl Builder<'_> {
    fn push<E: Error>(&mut self, value: Value) -> Result<(), E> {
        self.stack.push(value);
        if self.stack.len() > limits::VALUES { Err(E::custom(too_many_values())) } else { Ok(()) }
    }

    fn collect<E: Error>(&mut self, start: usize) -> Result<u32, E> {
        let id = self.tree.add_container().map_err(E::custom)?;
        self.tree.extend(id, &self.stack[start..]).map_err(E::custom)?;
        self.stack.truncate(start);
        Ok(id)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::None)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Int(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.try_into().map_or(Value::Opaque, Value::Int))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Value, E> {
        Ok(Value::Opaque)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(self.tree.add_text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let start = self.stack.len();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.push(item)?;
        }
        self.collect(start).map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Value, A::Error> {
        let start = self.stack.len();
        while let Some(key) = pairs.next_key_seed(&mut *self)? {
            self.push(key)?;
            let value = pairs.next_value_seed(&mut *self)?;
            self.push(value)?;
        }
        self.collect(start).map(Value::Dict)
    }
}
