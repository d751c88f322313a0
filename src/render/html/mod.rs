//! One page that needs nothing else: no script, no font, no request. The template escapes all text.

mod arrows;
mod columns;
pub(crate) mod diagnosis;
mod layout;
mod listing;
mod prose;
mod stacks;
mod strip;

use askama::Template;
use collcheck_sim::text::count;
use collcheck_verify::picture::Scene;

use super::{Document, clipped, text};
use crate::{Finding, Origin, Report, Verdict};
use layout::Timeline;
use listing::{Link, Listing, Sources};
use prose::Prose;
use stacks::Stacks;

/// Past this, the page goes without its last timelines.
const MOST_BYTES: usize = 1_900_000;

/// What a page says, whether of a schedule or of a real job.
pub(crate) struct Page<'a> {
    pub title: &'a str,
    pub verdict: String,
    pub tone: Tone,
    pub claim: String,
    pub remarks: Vec<String>,
    pub cards: Vec<Card>,
    pub schedule: Option<&'a Document>,
}

/// How every page starts, by which an earlier one is known.
pub(crate) const START: &str = r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#;

#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Good,
    Doubtful,
    Bad,
    Unknown,
}

/// A finding, or a timeline for its own sake.
#[derive(Default)]
pub(crate) struct Card {
    pub kind: Option<String>,
    pub message: String,
    pub scene: Option<Scene>,
    /// Each waits for the next. The scene's arrows carry their numbers.
    pub waits: Vec<String>,
    pub spots: Vec<Spot>,
    pub stacks: Option<Stacks>,
    pub notes: Vec<String>,
    pub help: Option<String>,
}

/// A line that shows a fault.
pub(crate) struct Spot {
    pub line: Option<usize>,
    pub origin: Option<Origin>,
    pub label: String,
}

#[derive(Template)]
#[template(path = "page.html")]
struct View<'a> {
    title: String,
    verdict: &'a str,
    tone: &'static str,
    claim: Prose,
    remarks: Vec<Prose>,
    cards: Vec<CardView<'a>>,
    listings: Vec<Listing>,
}

struct CardView<'a> {
    kind: Option<&'a str>,
    message: Prose,
    timeline: Option<Timeline>,
    waits: Vec<Prose>,
    spots: Vec<(Option<Link>, Prose)>,
    stacks: Option<&'a Stacks>,
    notes: Vec<Prose>,
    help: Option<Prose>,
}

impl Page<'_> {
    pub fn render(mut self) -> String {
        let mut left_out = (0, 0);
        loop {
            let text = self.view(left_out).render().expect("writing to a string");
            let drawn = self.cards.iter().filter(|card| card.scene.is_some()).count();
            let cards = self.cards.len();
            let last = self.cards.iter_mut().rev().find(|card| card.scene.is_some());
            match last {
                _ if text.len() <= MOST_BYTES => return text,
                Some(card) if drawn > 1 => (card.scene, left_out.0) = (None, left_out.0 + 1),
                _ if cards > 1 => {
                    left_out.1 += self.cards.len() / 2;
                    self.cards.truncate(self.cards.len().div_ceil(2));
                }
                Some(card) => (card.scene, left_out.0) = (None, left_out.0 + 1),
                None => return text,
            }
        }
    }

    fn view(&self, (timelines, findings): (u64, usize)) -> View<'_> {
        let all = |texts: &[String]| texts.iter().map(|text| Prose::new(text)).collect::<Vec<_>>();
        let mut sources = Sources::new(self.schedule);
        let mut cards = Vec::new();
        for card in &self.cards {
            let spot = |it: &Spot| (sources.link(it.line, it.origin.as_ref(), true), Prose::new(&it.label));
            cards.push(CardView {
                kind: card.kind.as_deref(),
                message: Prose::new(&card.message),
                spots: card.spots.iter().map(spot).collect(),
                timeline: card.scene.as_ref().map(|scene| Timeline::new(scene, &mut sources)),
                waits: all(&card.waits),
                stacks: card.stacks.as_ref(),
                notes: all(&card.notes),
                help: card.help.as_deref().map(Prose::new),
            });
        }
        let cuts =
            [(timelines, "timeline"), (findings as u64, "finding")].into_iter().filter(|cut| cut.0 > 0);
        let cuts =
            cuts.map(|(n, noun)| Prose::new(&format!("{} left out, to keep the page small", count(n, noun))));
        View {
            title: clipped(self.title, 300),
            verdict: &self.verdict,
            tone: ["good", "doubtful", "bad", "unknown"][self.tone as usize],
            claim: Prose::new(&self.claim),
            remarks: all(&self.remarks).into_iter().chain(cuts).collect(),
            cards,
            listings: sources.listings(),
        }
    }
}

fn card(finding: &Finding, scene: Option<Scene>) -> Card {
    let wait = |(wait, next): (&crate::Wait, usize)| {
        let next = if next > finding.cycle.len() { "the first" } else { "the next" };
        format!("rank {}'s {} {} {next}", wait.rank, wait.call, wait.reason)
    };
    let spot = |place: &crate::Place| Spot {
        line: Some(place.line),
        origin: place.origin.clone(),
        label: text::label(place),
    };
    let story = finding.story.iter().enumerate();
    let story = story.map(|(k, event)| format!("{}{event}", if k == 0 { "how it happens: " } else { "" }));
    Card {
        kind: Some(finding.kind.name().to_owned()),
        message: text::title(finding),
        scene,
        waits: finding.cycle.iter().zip(2..).map(wait).collect(),
        spots: finding.places.iter().map(spot).collect(),
        stacks: Stacks::of(finding),
        notes: story.chain(finding.notes.iter().cloned()).collect(),
        help: Some(finding.help.clone()),
    }
}

/// `scenes` are those of the first findings, or the one of a schedule without any.
pub(crate) fn report(title: &str, report: &Report, scenes: Vec<Scene>) -> String {
    let (verdict, summary) = (report.verdict().to_string(), text::verdict(report));
    // The crashes that were tried stand ahead of the verdict's line.
    let start = format!("{verdict}: ");
    let claim = summary.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or_default().to_owned();
    let lines = summary.lines().filter(|line| !line.is_empty() && !line.starts_with(&start));
    let lines = lines.map(|line| line.trim().to_owned());
    let omitted = Some(report.judgement.omitted_findings as u64).filter(|&n| n > 0);
    let remarks = lines.chain(omitted.map(|n| format!("{} not shown", count(n, "more finding")))).collect();

    let mut scenes = scenes.into_iter();
    let mut cards: Vec<_> = report.findings().iter().map(|finding| card(finding, scenes.next())).collect();
    let message = "What each rank calls, with matching calls one above the other".to_owned();
    cards.extend(scenes.next().map(|scene| Card { message, scene: Some(scene), ..Card::default() }));
    cards.extend(report.warnings.iter().map(|warning| {
        let line = warning.span.map(|span| report.document.source.line(span));
        Card {
            kind: Some("warning".to_owned()),
            message: warning.message.clone(),
            spots: vec![Spot { line, origin: None, label: warning.context.clone().unwrap_or_default() }],
            help: warning.help.clone(),
            ..Card::default()
        }
    }));
    let tone = match report.verdict() {
        Verdict::Safe => Tone::Good,
        Verdict::MayHang => Tone::Doubtful,
        Verdict::Inconclusive => Tone::Unknown,
        _ => Tone::Bad,
    };
    Page { title, verdict, tone, claim, remarks, cards, schedule: Some(&report.document) }.render()
}
