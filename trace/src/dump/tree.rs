//! The data of a pickle or a JSON text, flat. A container is a number, so sharing one copies
//! nothing, and no depth of nesting makes anything recurse.

use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Text {
        start: u32,
        end: u32,
    },
    /// A list, tuple or set.
    List(u32),
    /// Keys and values in turn.
    Dict(u32),
    /// A float, bytes or a huge number: nothing that a diagnosis needs.
    Opaque,
}

#[derive(Clone, Copy, Default)]
struct Container {
    start: u32,
    length: u32,
    room: u32,
}

/// Reused from one file to the next.
#[derive(Default)]
pub(crate) struct Tree {
    text: String,
    items: Vec<Value>,
    containers: Vec<Container>,
}

pub(super) fn too_many_values() -> String {
    format!("it holds more than the limit of {} values", limits::VALUES)
}

impl Tree {
    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.items.clear();
        self.containers.clear();
    }

    pub(super) fn containers(&self) -> usize {
        self.containers.len()
    }

    pub(super) fn add_text(&mut self, text: &str) -> Value {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        Value::Text { start, end: self.text.len() as u32 }
    }

    #[inline]
    pub(super) fn add_container(&mut self) -> Result<u32, String> {
        if self.containers.len() >= limits::VALUES {
            return Err(too_many_values());
        }
        self.containers.push(Container::default());
        Ok(self.containers.len() as u32 - 1)
    }

    #[inline]
    pub(super) fn extend(&mut self, id: u32, values: &[Value]) -> Result<(), String> {
        let container = &mut self.containers[id as usize];
        let (start, length) = (container.start as usize, container.length as usize);
        let needed = length + values.len();
        if needed <= container.room as usize {
            self.items[start + length..start + needed].copy_from_slice(values);
        } else {
            // Doubling keeps a list that grows in many steps from being moved at each.
            let (end, room) = (self.items.len(), needed.max(2 * length));
            if end + room > limits::VALUES {
                return Err(too_many_values());
            }
            if length > 0 {
                self.items.extend_from_within(start..start + length);
            }
            self.items.extend_from_slice(values);
            self.items.resize(end + room, Value::None);
            (container.start, container.room) = (end as u32, room as u32);
        }
        container.length = needed as u32;
        Ok(())
    }

    #[inline]
    fn items(&self, id: u32) -> &[Value] {
        let container = self.containers[id as usize];
        &self.items[container.start as usize..][..container.length as usize]
    }

    #[inline]
    pub(super) fn text(&self, value: Value) -> Option<&str> {
        let Value::Text { start, end } = value else { return None };
        Some(&self.text[start as usize..end as usize])
    }

    /// The JSON form has some numbers as strings.
    #[inline]
    pub(super) fn int(&self, value: Value) -> Option<i64> {
        match value {
            Value::Int(int) => Some(int),
            _ => self.text(value)?.parse().ok(),
        }
    }

    #[inline]
    pub(super) fn natural(&self, value: Value) -> Option<u64> {
        self.int(value)?.try_into().ok()
    }

    /// Empty for what is no list.
    #[inline]
    pub(super) fn list(&self, value: Value) -> &[Value] {
        if let Value::List(id) = value { self.items(id) } else { &[] }
    }

    /// Empty for what is no dictionary.
    #[inline]
    pub(super) fn pairs(&self, value: Value) -> &[[Value; 2]] {
        if let Value::Dict(id) = value { self.items(id).as_chunks().0 } else { &[] }
    }

    pub(super) fn get(&self, dict: Value, key: &str) -> Value {
        let pair = self.pairs(dict).iter().rfind(|pair| self.text(pair[0]) == Some(key));
        pair.map_or(Value::None, |pair| pair[1])
    }
}
