//! A scene in pixels: a band for each rank, a line for each of its lanes, and a box for each call.

use collcheck_sim::text::{count, ranks};
use collcheck_sim::{IndexSet, WorldRank};
use collcheck_verify::picture::{Mark, MarkId, Piece, Row, Scene, State};

use super::arrows::{self, Curve, Rect};
use super::columns::Columns;
use super::listing::Sources;
use super::strip::{self, Cell};
use crate::render::clipped;

const BOX_HEIGHT: i32 = 40;
const LANE_GAP: i32 = 12;
const COLUMN_GAP: i32 = 14;
/// Above and below a band's lanes, and where arrows need the room.
const MARGIN: i32 = 12;
const ARROW_MARGIN: i32 = 32;
const GAP_WIDTH: i32 = 62;
const MOST_LABEL: usize = 28;

pub(super) struct Timeline {
    pub width: i32,
    pub height: i32,
    pub bands: Vec<Band>,
    pub boxes: Vec<Call>,
    pub gaps: Vec<(Rect, String)>,
    pub groups: Vec<Rect>,
    pub curves: Vec<Curve>,
    /// Where what is over ends, if a run is shown.
    pub frontier: Option<i32>,
    /// What the arrows span, which is scrolled into view.
    pub focus: Option<Rect>,
    /// The class and the meaning of each state that occurs.
    pub legend: Vec<(&'static str, &'static str)>,
    pub cells: Vec<Cell>,
    pub tally: Vec<(&'static str, usize)>,
    pub omitted: Option<String>,
}

pub(super) struct Band {
    pub y: i32,
    pub height: i32,
    pub rank: u32,
    pub also: String,
    pub all: String,
    pub fate: &'static str,
    /// Each with the middle of its line.
    pub lanes: Vec<(String, i32)>,
}

pub(super) struct Call {
    pub rect: Rect,
    pub class: &'static str,
    pub is_named: bool,
    pub label: String,
    pub caption: String,
    pub title: String,
    pub anchor: Option<String>,
}

fn words(state: State) -> (&'static str, &'static str) {
    match state {
        State::Written => ("written", "call"),
        State::Done => ("done", "finished"),
        State::Waiting => ("waiting", "waiting"),
        State::Queued => ("queued", "queued, not started"),
        State::Unreached => ("unreached", "not reached"),
        State::Unknown => ("unrecorded", "not recorded"),
        State::Missing => ("missing", "never made"),
    }
}

fn marks(row: &Row) -> impl Iterator<Item = &Mark> {
    row.pieces.iter().filter_map(|piece| if let Piece::Mark(mark) = piece { Some(&**mark) } else { None })
}

impl Call {
    fn new(rank: u32, mark: &Mark, sources: &mut Sources<'_>) -> Self {
        let link = sources.link(mark.line, mark.origin.as_ref(), false);
        let caption =
            link.iter().map(|link| link.text.as_str()).chain([&*mark.caption]).filter(|it| !it.is_empty());
        let (class, meaning) = words(mark.state);
        let mut title = vec![format!("rank {rank}, {}: {meaning}", mark.lane)];
        title.extend(mark.detail.lines().take(8).map(str::to_owned).chain(mark.role.clone()));
        title.extend(link.iter().map(|link| format!("{}: {}", link.text, link.code)));
        let (label, caption) =
            (clipped(&mark.label, 80), clipped(&caption.collect::<Vec<_>>().join(" · "), 80));
        // The page's fonts: 12 pixels of fixed width for the label, and 11 for the caption.
        let width = |text: &str, tenths: i32| text.chars().count().min(MOST_LABEL) as i32 * tenths / 10 + 22;
        Self {
            rect: Rect {
                width: width(&label, 73).max(width(&caption, 56)).max(72),
                height: BOX_HEIGHT,
                ..Rect::default()
            },
            class,
            is_named: mark.role.is_some(),
            title: title.iter().map(|line| clipped(line, 200)).collect::<Vec<_>>().join("\n"),
            anchor: link.map(|link| link.anchor),
            label,
            caption,
        }
    }
}

impl Timeline {
    pub fn new(scene: &Scene, sources: &mut Sources<'_>) -> Self {
        let columns = Columns::new(&scene.rows);
        let mut widths = vec![GAP_WIDTH; columns.count];
        let mut calls = Vec::new();
        for (row, columns) in scene.rows.iter().zip(&columns.of) {
            for (piece, &column) in row.pieces.iter().zip(columns) {
                let Piece::Mark(mark) = piece else { continue };
                let call = Call::new(row.rank, mark, sources);
                widths[column] = widths[column].max(call.rect.width);
                calls.push(call);
            }
        }
        let states: IndexSet<_> = scene.rows.iter().flat_map(marks).map(|mark| mark.state).collect();
        let all =
            [State::Done, State::Waiting, State::Queued, State::Unreached, State::Missing, State::Unknown];
        let legend: Vec<_> = all.into_iter().filter(|state| states.contains(state)).map(words).collect();
        let (mut lefts, mut x, mut frontier) = (Vec::new(), COLUMN_GAP, None);
        for (column, width) in widths.iter().enumerate() {
            if column == columns.frontier && column > 0 {
                (frontier, x) = (Some(x), x + COLUMN_GAP);
            }
            lefts.push((x, *width));
            x += width + COLUMN_GAP;
        }
        let mut timeline = Self {
            width: x,
            height: 0,
            bands: Vec::new(),
            boxes: Vec::new(),
            gaps: Vec::new(),
            groups: Vec::new(),
            curves: Vec::new(),
            frontier,
            focus: None,
            legend,
            cells: strip::cells(&scene.fates),
            tally: strip::tally(&scene.fates),
            omitted: (scene.omitted_ranks > 0).then(|| count(scene.omitted_ranks as u64, "more rank")),
        };
        let (mut calls, mut rects) = (calls.into_iter(), Vec::new());
        for (k, row) in scene.rows.iter().enumerate() {
            let has_arrow = scene.arrows.iter().any(|arrow| arrow.from.row == k || arrow.to.row == k);
            let spans = columns.of[k].iter().map(|&column| lefts[column]);
            rects.push(timeline.add(row, if has_arrow { ARROW_MARGIN } else { MARGIN }, spans, &mut calls));
        }
        let lowest = scene.arrows.iter().map(|arrow| arrow.from.row).max().filter(|&row| row > 0);
        let rect = |id: MarkId| rects[id.row][id.piece];
        timeline.focus =
            scene.arrows.iter().map(|arrow| rect(arrow.from).with(rect(arrow.to))).reduce(Rect::with);
        for arrow in &scene.arrows {
            let bends_down = Some(arrow.from.row) == lowest;
            timeline.curves.push(arrows::curve(rect(arrow.from), rect(arrow.to), arrow.tie, bends_down));
        }
        timeline
    }

    /// Adds a band, given the left edge and the width of each piece. Returns where the pieces are.
    fn add(
        &mut self,
        row: &Row,
        margin: i32,
        spans: impl Iterator<Item = (i32, i32)>,
        calls: &mut impl Iterator<Item = Call>,
    ) -> Vec<Rect> {
        let mut lanes: IndexSet<&str> = marks(row).map(|mark| mark.lane.as_str()).collect();
        lanes.sort_by_cached_key(|&lane| (lane.starts_with("stream"), lane != "stream main", lane));
        let pitch = BOX_HEIGHT + if margin == MARGIN { LANE_GAP } else { 2 * LANE_GAP + 6 };
        let top = self.height + margin;
        let inner = (lanes.len().max(1) as i32 - 1) * pitch + BOX_HEIGHT;
        let (mut rects, mut group) = (Vec::new(), None);
        for (piece, (x, width)) in row.pieces.iter().zip(spans) {
            let whole = Rect { x, y: top, width, height: inner };
            rects.push(match piece {
                Piece::Gap { calls, .. } => {
                    self.gaps.push((whole, count(*calls as u64, "call")));
                    group = None;
                    whole
                }
                Piece::Mark(mark) => {
                    let lane = lanes.get_index_of(mark.lane.as_str()).unwrap_or(0) as i32;
                    let rect = Rect { y: top + lane * pitch, height: BOX_HEIGHT, ..whole };
                    self.boxes.extend(calls.next().map(|call| Call { rect, ..call }));
                    match (self.groups.last_mut(), mark.group) {
                        (Some(last), Some(_)) if mark.group == group => *last = last.with(rect),
                        (_, Some(_)) => self.groups.push(rect),
                        _ => {}
                    }
                    group = mark.group;
                    rect
                }
            });
        }
        let also: Vec<_> = row.also.iter().copied().map(WorldRank).collect();
        let lane =
            |(k, name): (usize, &&str)| (clipped(name, 80), margin + k as i32 * pitch + BOX_HEIGHT / 2);
        self.bands.push(Band {
            y: self.height,
            height: inner + 2 * margin,
            rank: row.rank,
            also: match ranks(&also) {
                _ if also.is_empty() => String::new(),
                list if list.len() <= 22 => format!("also {list}"),
                _ => format!("and {} like it", also.len()),
            },
            all: if also.is_empty() { String::new() } else { format!("also {}", ranks(&also)) },
            fate: strip::word(row.fate),
            lanes: lanes.iter().enumerate().map(lane).collect(),
        });
        self.height += inner + 2 * margin;
        rects
    }
}
