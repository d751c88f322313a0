//! The JSON form of a schedule, and the reading of every versioned JSON file.
//!
//! Statements are objects. An expression is a number, an array, or a string in the language's own
//! syntax, so that a call list can write `"count": 8` and `"peer": "(rank + 1) % ranks"`.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Ast, Block, Spanned, Term, parse_expr};
use crate::{Problem, Result, Source, limits};

const FORMAT: u64 = 1;
/// A block costs up to five levels of JSON, in an `if`.
const MOST_DEPTH: usize = 6 * limits::NESTING;

/// A collcheck schedule: one program that every rank runs.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "collcheck schedule")]
struct File<'a> {
    /// Where editors find this schema. It is not read.
    #[serde(rename = "$schema", default, skip_serializing_if = "Option::is_none")]
    schema: Option<String>,
    /// The version of this format.
    #[schemars(extend("const" = FORMAT))]
    format: u64,
    /// The top-level statements.
    schedule: Cow<'a, Block>,
}

pub fn to_json(ast: &Ast) -> String {
    write(&File { schema: None, format: FORMAT, schedule: Cow::Borrowed(&ast.body) })
}

/// The tree has no spans and is not validated: print and parse it for both.
pub fn from_json(source: &Source) -> Result<Ast> {
    let file: File = read(source, "schedule", FORMAT)?;
    Ok(Ast { body: file.schedule.into_owned() })
}

pub fn schema() -> String {
    write(&schemars::schema_for!(File))
}

pub fn write(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("our types have only string keys") + "\n"
}

/// Reads a file whose `format` field must be `format`. The version is looked at first, so that a
/// newer file is refused for being newer and not for its new fields.
pub fn read<T: DeserializeOwned>(source: &Source, what: &str, format: u64) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object")]
    struct Version {
        format: u64,
    }

    crate::check_file_size(source.text().len())?;
    if depth(source.text()) > MOST_DEPTH {
        return Err(Problem::new(format!("the JSON nests deeper than the limit of {MOST_DEPTH}")));
    }
    let found = deserialize::<Version>(source, what)?.format;
    if found != format {
        let message = format!("this {what} has format {found}, and this collcheck reads format {format}");
        return Err(Problem::new(message).maybe_help((found > format).then(|| "upgrade collcheck".into())));
    }
    deserialize(source, what)
}

fn deserialize<T: DeserializeOwned>(source: &Source, what: &str) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_str(source.text());
    reader.disable_recursion_limit();
    let value = T::deserialize(&mut reader).and_then(|value| reader.end().map(|()| value));
    value.map_err(|error| {
        let mut problem = Problem::new(format!("not a JSON {what}: {error}"));
        problem.span = source.span_at(error.line(), error.column());
        problem
    })
}

/// serde_json's own bound on recursion is fixed, and lower than the language's.
fn depth(json: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0usize, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (true, b'\\') => drop(bytes.next()),
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

impl<T: Serialize> Serialize for Spanned<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.node.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}

impl<T: JsonSchema> JsonSchema for Spanned<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl Serialize for Term {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Int(value) => value.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            _ => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Term {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(TermVisitor)
    }
}

struct TermVisitor;

impl<'de> Visitor<'de> for TermVisitor {
    type Value = Term;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a 64-bit integer, an array, or an expression in a string")
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> std::result::Result<Term, E> {
        Ok(Term::Int(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> std::result::Result<Term, E> {
        let signed = i64::try_from(value).map(Term::Int);
        signed.map_err(|_| E::invalid_value(de::Unexpected::Unsigned(value), &self))
    }

    /// To JSON Schema, and to many writers, `8.0` is an integer.
    fn visit_f64<E: de::Error>(self, value: f64) -> std::result::Result<Term, E> {
        let is_exact = value.fract() == 0.0 && value.abs() < 2f64.powi(53);
        is_exact
            .then_some(Term::Int(value as i64))
            .ok_or_else(|| E::invalid_value(de::Unexpected::Float(value), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Term, E> {
        parse_expr(text).map(|expr| expr.node).map_err(|problem| E::custom(problem.message))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> std::result::Result<Term, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Term::List)
    }
}

impl JsonSchema for Term {
    fn schema_name() -> Cow<'static, str> {
        "Expr".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A number, a list, or an expression, name or range in the language's syntax.",
            "type": ["integer", "array", "string"],
            "items": generator.subschema_for::<Self>(),
        })
    }
}
