//! What a number of generated schedules had in them.

use std::collections::BTreeSet;
use std::fmt;

use collcheck_sim::{IndexMap, Verb};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{Generated, Mix, counts};
use collcheck_sim::flat::Flat;

const WIDTH: usize = 100;

/// For each thing that a mix allows, how many schedules had it.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    sections: IndexMap<&'static str, IndexMap<String, u64>>,
}

impl Coverage {
    pub fn new(mix: &Mix) -> Self {
        fn zeros(names: impl IntoIterator<Item = impl ToString>) -> IndexMap<String, u64> {
            names.into_iter().map(|name| (name.to_string(), 0)).collect()
        }
        let faults = mix.faults.iter().filter(|_| mix.fault_percent > 0).map(|fault| fault.name());
        let sections = [
            ("ranks", zeros(mix.ranks.clone())),
            ("calls", zeros(&mix.calls)),
            ("dtypes", zeros(&mix.dtypes)),
            ("ops", zeros(&mix.ops)),
            ("counts", zeros(counts::CLASSES)),
            ("features", zeros(&mix.features)),
            ("faults", zeros((mix.fault_percent < 100).then_some("none").into_iter().chain(faults))),
        ];
        Self { sections: sections.into_iter().collect() }
    }

    pub fn add(&mut self, generated: &Generated) {
        traits(&generated.flat).iter().for_each(|(section, name)| self.count(section, name));
        generated.features().iter().for_each(|feature| self.count("features", feature.name()));
        self.count("faults", generated.fault.map_or("none", |fault| fault.name()));
    }

    /// Makes `name` show even if it never comes up.
    pub fn expect(&mut self, section: &'static str, name: &str) {
        self.sections.entry(section).or_default().entry(name.to_owned()).or_default();
    }

    /// Counts something that only the caller knows, such as a verdict.
    pub fn count(&mut self, section: &'static str, name: &str) {
        *self.sections.entry(section).or_default().entry(name.to_owned()).or_default() += 1;
    }

    /// With the counts of `later` schedules.
    #[must_use]
    pub fn joined(mut self, later: Self) -> Self {
        for (section, counts) in later.sections {
            let own = self.sections.entry(section).or_default();
            counts.into_iter().for_each(|(name, count)| *own.entry(name).or_default() += count);
        }
        self
    }
}

/// A line or a few for each section. What never came up shows with a 0.
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (section, counts) in &self.sections {
            let mut line = format!("  {section:9}");
            for (k, (name, count)) in counts.iter().enumerate() {
                let entry = format!(" {name}: {count}{}", if k + 1 < counts.len() { "," } else { "" });
                if line.len() + entry.len() > WIDTH {
                    writeln!(f, "{line}")?;
                    line = " ".repeat(11);
                }
                line += &entry;
            }
            writeln!(f, "{line}")?;
        }
        Ok(())
    }
}

impl Serialize for Coverage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (section, counts) in &self.sections {
            let counts = counts.iter().map(|(name, &count)| (name.clone(), count.into()));
            map.serialize_entry(section, &serde_json::Map::from_iter(counts))?;
        }
        map.end()
    }
}

/// One schedule's entries, each with its section.
fn traits(flat: &Flat) -> BTreeSet<(&'static str, String)> {
    let mut traits = BTreeSet::from([("ranks", flat.rank_items.len().to_string())]);
    for call in flat.calls().filter(|call| call.verb.communicates() && !call.verb.is_one_sided()) {
        let verb = if call.verb == Verb::Recv { Verb::Send } else { call.verb };
        traits.extend([("calls", verb.to_string()), ("dtypes", call.dtype.to_string())]);
        traits.extend(verb.reduces().then(|| ("ops", call.op.to_string())));
        let classes = call.counts.iter().flat_map(|&count| counts::classes(count, call.dtype));
        traits.extend(classes.map(|class| ("counts", class.to_owned())));
    }
    traits
}
