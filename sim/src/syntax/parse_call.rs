//! Calls and their attributes.

use std::collections::BTreeMap;

use super::parse::Parser;
use super::{CallStmt, Caller, Expr, Spanned, Term, suggest};
use crate::{Attr, DType, Namespace, Problem, ReduceOp, Result, Span, Verb};

impl Parser<'_> {
    pub fn call(&mut self, verb: Verb, verb_span: Span) -> Result<CallStmt> {
        let subject = verb.spec().subject.map(|kind| self.subject(verb.name(), kind)).transpose()?;
        let (mut attrs, mut at, mut caller) = (BTreeMap::new(), None, None);
        while !self.at_statement_end() {
            let comma = (self.look(0) == ",").then(|| "attributes are separated by spaces".into());
            let name = self.name("an attribute such as `stream=main`").map_err(|p| p.maybe_help(comma))?;
            let word = name.as_str();
            if matches!(word, "at" | "stack" | "step" | "module") {
                let is_twice = match word {
                    "at" => at.replace(self.text_value()?).is_some(),
                    _ => self.caller_attribute(word, caller.get_or_insert_with(Box::default))?,
                };
                if is_twice {
                    return Err(Problem::at(name.span, format!("`{word}` is given twice")));
                }
                continue;
            }
            let Some(attr) = Attr::from_name(word).filter(|&attr| verb.takes(attr)) else {
                let problem = Problem::at(name.span, format!("`{verb}` has no attribute `{word}`"));
                return Err(problem.help(self.attribute_help(verb, word)));
            };
            self.expect("=")?;
            if attrs.insert(attr, self.value(attr)?).is_some() {
                return Err(Problem::at(name.span, format!("`{attr}` is given twice")));
            }
        }
        match verb.spec().required.iter().find(|attr| !attrs.contains_key(attr)) {
            Some(attr) => Err(Problem::at(self.since(verb_span), format!("`{verb}` needs `{attr}`"))
                .help(format!("add `{attr}=...`"))),
            None => Ok(CallStmt { verb, subject, attrs, at, caller }),
        }
    }

    /// Returns whether `caller` had it already.
    fn caller_attribute(&mut self, word: &str, caller: &mut Caller) -> Result<bool> {
        if word == "module" {
            return Ok(caller.module.replace(self.text_value()?).is_some());
        }
        self.expect("=")?;
        let number = if word == "stack" { &mut caller.stack } else { &mut caller.step };
        Ok(number.replace(self.small_number()?).is_some())
    }

    /// The communicator, event, buffer or graph after the word `after`.
    pub fn subject(&mut self, after: &str, kind: Namespace) -> Result<Expr> {
        if !self.at_statement_end() && self.look(1) != "=" {
            return self.expr();
        }
        let (what, example) = match kind {
            Namespace::Comm => ("a communicator", "world"),
            Namespace::Buffer => ("a buffer", "grads"),
            Namespace::Graph => ("a graph", "step"),
            _ => ("an event", "done"),
        };
        Err(self.expected(what).help(format!("for example, `{after} {example}`")))
    }

    fn value(&mut self, attr: Attr) -> Result<Expr> {
        if self.look(1) == "=" {
            return Err(self.expected(&format!("a value for `{attr}`")));
        }
        let named = |name: &str, span| Spanned { node: Term::Name(name.into()), span };
        match attr {
            Attr::Dtype => self
                .word("dtype", ".", DType::ALL, DType::name)
                .map(|word| named(word.node.name(), word.span)),
            Attr::Op => self
                .word("operator", ".", ReduceOp::ALL, ReduceOp::name)
                .map(|word| named(word.node.name(), word.span)),
            _ => self.expr(),
        }
    }

    fn attribute_help(&self, verb: Verb, word: &str) -> String {
        let taken = Attr::ALL.iter().filter(|&&attr| verb.takes(attr)).map(|attr| attr.name());
        if self.look(0) != "=" && Verb::from_name(word).is_some() {
            "put `;` or a new line between two calls".to_owned()
        } else if self.look(0) != "=" && verb == Verb::Sync {
            format!("did you mean `sync stream={word}`?")
        } else if taken.clone().next().is_none() {
            format!("`{verb}` takes no attributes")
        } else {
            suggest::one_of(word, taken)
        }
    }
}
