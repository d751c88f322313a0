//! Wait graphs in Graphviz's DOT language.

use collcheck_verify::picture::{Graph, State};

use super::{clipped, text};
use crate::Verdict;

/// How every graph starts, by which an earlier one is known.
pub(crate) const START: &str = "digraph waits {";

/// A label of these lines, in which nothing has a meaning to Graphviz.
fn label<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let escaped = |line| clipped(line, 120).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", lines.into_iter().map(escaped).collect::<Vec<_>>().join(r"\n"))
}

/// Graphviz breaks no lines, and lets a long one run across its neighbours. The spaces at both ends
/// keep a line off its edge.
fn wrapped(reason: &str) -> Vec<String> {
    const WIDTH: usize = 24;
    let mut lines = Vec::<String>::new();
    for word in reason.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() <= WIDTH => line.extend([word, " "]),
            _ => lines.push(format!(" {word} ")),
        }
    }
    lines
}

pub(crate) fn graphs(verdict: Verdict, graphs: &[Graph]) -> String {
    let title =
        if graphs.is_empty() { format!("{verdict}: there is no hang to draw") } else { verdict.to_string() };
    let mut out = format!(
        "{START}\n  label={}; labelloc=t; fontname=Helvetica;\n  \
         node [shape=box, fontname=Helvetica, fontsize=11];\n  \
         edge [fontname=Helvetica, fontsize=9, color=gray50];\n",
        label([title.as_str()])
    );
    for (k, graph) in graphs.iter().enumerate() {
        let favours = match &graph.without[..] {
            [] => "with all favours".to_owned(),
            without => format!("without {}", text::favours(without)),
        };
        out +=
            &format!("  subgraph cluster_{k} {{\n    label={}; color=gray80;\n", label([favours.as_str()]));
        let involved = graph.involved();
        for (id, node) in graph.nodes.iter().enumerate().filter(|&(id, _)| involved[id]) {
            let look = match node.state {
                State::Waiting => r##"style="rounded,filled", fillcolor="#fde3e1""##,
                State::Queued => r##"style="rounded,filled", fillcolor="#fdf1d3""##,
                State::Missing => r##"style="rounded,dashed", color="#c9302c""##,
                _ => r#"style="rounded,dashed""#,
            };
            out += &format!(
                "    n{k}_{id} [label={}, {look}];\n",
                label([&*node.who, &node.call, &node.location])
            );
        }
        for edge in graph.edges.iter().filter(|edge| involved[edge.from]) {
            let look = if edge.in_cycle { r##", color="#c9302c", penwidth=2"## } else { "" };
            let lines = label(wrapped(&edge.reason).iter().map(String::as_str));
            out += &format!("    n{k}_{} -> n{k}_{} [label={lines}{look}];\n", edge.from, edge.to);
        }
        out += "  }\n";
    }
    out + "}\n"
}
