//! A saved hang.

use crate::render::Document;
use crate::{Error, Favour, Schedule};

/// One hang, with its schedule and all that [`Schedule::replay`] needs to run into it.
#[derive(Clone, Debug, PartialEq)]
pub struct Witness(pub(crate) collcheck_verify::Witness);

impl Witness {
    /// The versioned JSON form.
    pub fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// Reads what [`to_json`](Self::to_json) or `check --witness` wrote.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        Self::read("<witness>", text)
    }

    pub(crate) fn read(name: &str, text: &str) -> Result<Self, Error> {
        let document = Document::new(name, text);
        let witness = collcheck_verify::Witness::from_json(&document.source);
        witness.map(Self).map_err(|problem| Error::new(&document, *problem))
    }

    /// The favours that the run goes without.
    pub fn without(&self) -> &[Favour] {
        &self.0.without
    }

    /// The schedule that hangs.
    pub fn schedule(&self) -> Result<Schedule, Error> {
        Schedule::read("<the witness's schedule>", &self.0.schedule)
    }
}
