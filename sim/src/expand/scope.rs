//! What each name means at a point of the text.

use rustc_hash::FxHashMap;

use crate::code::{Int, Value, Varies};
use crate::syntax::suggest;
use crate::{Namespace, Problem, Result, Span};

#[derive(Clone, Debug)]
pub(super) enum Meaning {
    Value(Value),
    /// A buffer, a first element and a length.
    Window(Box<[Int; 3]>),
}

type Hidden = Option<Box<(Meaning, Varies)>>;

/// Numbers and lists share the names of [`Namespace::Int`].
#[derive(Default)]
pub(super) struct Scope<'a> {
    meanings: FxHashMap<(Namespace, &'a str), (Meaning, Varies)>,
    /// Each definition, with the meaning that it hides.
    defined: Vec<((Namespace, &'a str), Hidden)>,
}

impl<'a> Scope<'a> {
    pub fn define(&mut self, space: Namespace, name: &'a str, meaning: Meaning, varies: Varies) {
        let key = (if space == Namespace::List { Namespace::Int } else { space }, name);
        let hidden = self.meanings.insert(key, (meaning, varies));
        self.defined.push((key, hidden.map(Box::new)));
    }

    pub fn define_int(&mut self, space: Namespace, name: &'a str, value: Int, varies: Varies) {
        self.define(space, name, Meaning::Value(Value::Int(value)), varies);
    }

    pub fn mark(&self) -> usize {
        self.defined.len()
    }

    /// Forgets what was defined since `mark`.
    pub fn leave(&mut self, mark: usize) {
        for (key, hidden) in self.defined.drain(mark..).rev() {
            match hidden {
                Some(meaning) => self.meanings.insert(key, *meaning),
                None => self.meanings.remove(&key),
            };
        }
    }

    pub fn get(&self, space: Namespace, name: &'a str) -> Option<&(Meaning, Varies)> {
        self.meanings.get(&(space, name))
    }

    pub fn find(&self, space: Namespace, name: &'a str, span: Span) -> Result<&(Meaning, Varies)> {
        self.get(space, name).ok_or_else(|| {
            let known = self.defined.iter().filter(|(key, _)| key.0 == space).map(|(key, _)| key.1);
            let mut others = [Namespace::Int, Namespace::Comm, Namespace::Buffer].into_iter();
            let help = match others.find(|&other| self.get(other, name).is_some()) {
                Some(Namespace::Comm) if space == Namespace::Int => {
                    format!("`{name}` is a communicator: did you mean `{name}.rank` or `{name}.size`?")
                }
                Some(other) => format!("`{name}` is a {}", noun(other).0),
                None => suggest::did_you_mean(name, known)
                    .unwrap_or_else(|| format!("declare it above with `{} {name} ...`", noun(space).1)),
            };
            Problem::at(span, format!("unknown {} `{name}`", noun(space).0)).help(help)
        })
    }
}

/// What it is called, and the word that declares it.
pub(super) fn noun(space: Namespace) -> (&'static str, &'static str) {
    match space {
        Namespace::Int | Namespace::List => ("variable", "let"),
        Namespace::Comm => ("communicator", "comm"),
        other => (other.name(), other.name()),
    }
}
