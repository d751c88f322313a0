//! What a number of generated schedules had in them.

use std::collections::BTreeSet;
use std::fmt;

use collcheck_sim::{IndexMap, Verb, VerbClass};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::rounds::are_mixed;
use crate::{Builder, Feature, Generated, Mix, counts};
use collcheck_sim::flat::{Call, Flat, Item, Shape};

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
        generated.features.iter().for_each(|feature| self.count("features", feature.name()));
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

impl Builder<'_> {
    /// Adds the features that show in the finished calls.
    pub fn note_features(&mut self) {
        let mut shown = [false; Feature::ALL.len()];
        let mut note =
            |found: &[(Feature, bool)]| found.iter().for_each(|&(it, shows)| shown[it as usize] |= shows);
        for rank in self.flat.ranks() {
            let mut items = Vec::from_iter(&self.flat.rank_items[rank]);
            while let Some(item) = items.pop() {
                if let Item::Spawn(_, body) = item {
                    note(&[(Feature::Threads, true)]);
                    items.extend(body);
                    continue;
                }
                let calls = item.calls();
                let is_mixed =
                    |a: &&Call| calls.iter().any(|b| a.comm == b.comm && are_mixed(a.verb, b.verb));
                note(&[(Feature::MixedKernels, calls.iter().any(is_mixed))]);
                if let Item::Group(inner) = item {
                    note(&[
                        (Feature::Groups, true),
                        (Feature::NestedGroups, inner.iter().any(|item| matches!(item, Item::Group(_)))),
                        (Feature::SpanningGroups, calls.iter().any(|call| call.comm != calls[0].comm)),
                    ]);
                }
                calls.iter().for_each(|call| note(&self.features_of(rank, call)));
            }
        }
        self.used.extend(Feature::ALL.iter().filter(|&&feature| shown[feature as usize]));
    }

    fn features_of(&self, rank: usize, call: &Call) -> [(Feature, bool); 28] {
        let comm = call.comm.map(|comm| &self.flat.comms[comm]);
        let members = call.comm.map_or(Vec::new(), |comm| self.flat.members(comm, rank));
        let (verb, communicates) = (call.verb, call.verb.communicates());
        [
            (Feature::Splits, comm.is_some_and(|comm| matches!(comm.shape, Shape::Split { .. }))),
            (Feature::Lists, comm.is_some_and(|comm| matches!(comm.shape, Shape::Lists(_)))),
            (Feature::OneMember, communicates && members.len() == 1 && self.flat.rank_items.len() > 1),
            (Feature::Nonblocking, comm.is_some_and(|comm| comm.nonblocking)),
            (Feature::Init, verb == Verb::Init),
            (Feature::Destroy, verb == Verb::Destroy),
            (Feature::Finalize, verb == Verb::Finalize),
            (Feature::Aborts, verb == Verb::Abort),
            (Feature::Crashes, verb == Verb::Crash),
            (Feature::Shrinks, comm.is_some_and(|comm| matches!(comm.shape, Shape::Shrink { .. }))),
            (Feature::Graphs, verb == Verb::BeginCapture),
            (Feature::NoMixing, !call.mixing),
            (Feature::Windows, verb == Verb::Register),
            (Feature::Revokes, verb == Verb::Revoke),
            (Feature::Grows, comm.is_some_and(|comm| matches!(comm.shape, Shape::Grow { .. }))),
            (Feature::Memory, verb.class() == VerbClass::Memory),
            (Feature::Timeouts, call.timeout_ms.is_some()),
            (Feature::Streams, call.stream.is_some()),
            (Feature::Events, verb == Verb::Record),
            (Feature::HostSyncs, matches!(verb, Verb::Sync | Verb::SyncEvent | Verb::SyncDevice)),
            (Feature::HostBarriers, verb == Verb::HostBarrier),
            (Feature::SelfMessages, verb.is_message() && members[call.target as usize] == rank),
            (Feature::Compute, verb == Verb::Compute),
            (Feature::Copy, verb == Verb::Copy),
            (Feature::PrivateMemory, communicates && !verb.is_one_sided() && call.ranges().next().is_none()),
            (Feature::Tags, call.tag.is_some()),
            (Feature::ZeroCounts, call.counts.contains(&0)),
            (Feature::LargeCounts, call.counts.iter().any(|&count| counts::is_large(count))),
        ]
    }
}
