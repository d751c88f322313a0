//! A message, with what it has between backticks set as code.

use askama::Template;
use askama::filters::HtmlSafe;

use crate::render::clipped;

const MOST_CHARACTERS: usize = 1000;

#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for piece in pieces %}{% if loop.index % 2 == 0 %}<code>{{ piece }}</code>\
              {% else %}{{ piece }}{% endif %}{% endfor %}"
)]
pub(super) struct Prose {
    /// Every second one is code.
    pieces: Vec<String>,
}

/// Its own template has escaped it.
impl HtmlSafe for Prose {}

impl Prose {
    pub fn new(text: &str) -> Self {
        let text = clipped(&text.replace('\n', " "), MOST_CHARACTERS);
        let is_paired = text.matches('`').count().is_multiple_of(2);
        Self { pieces: if is_paired { text.split('`').map(str::to_owned).collect() } else { vec![text] } }
    }
}
