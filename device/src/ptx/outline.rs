//! What a module defines, and where in its text. Bodies and initializers are not read here.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Result;
use super::lexer::Lexer;

#[derive(Debug, Default)]
pub struct Outline {
    /// The compute capability that it is for, as in 120 for `sm_120`.
    pub target: u32,
    pub items: Vec<Item>,
}

/// A definition. Declarations of what another module defines are left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub name: String,
    pub kind: ItemKind,
    /// Whether other modules can refer to it.
    pub is_visible: bool,
    /// From just after the word that gives its kind, such as `.entry`.
    pub text: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ItemKind {
    Kernel,
    Function,
    Global,
    Constant,
    Shared,
    /// An `.extern .shared` array without a size: the memory that a launch asks for.
    DynamicShared,
}

pub fn outline(text: &str) -> Result<Outline> {
    let (mut lexer, mut outline) = (Lexer::new(text), Outline::default());
    let mut linkage = None;
    while !lexer.is_at_end() {
        let kind = match lexer.next()? {
            ".entry" => ItemKind::Kernel,
            ".func" => ItemKind::Function,
            ".global" => ItemKind::Global,
            ".const" => ItemKind::Constant,
            ".shared" => ItemKind::Shared,
            word @ (".visible" | ".weak" | ".common" | ".extern") => {
                linkage = Some(word);
                continue;
            }
            directive => {
                header(directive, &mut lexer, &mut outline)?;
                continue;
            }
        };
        outline.items.extend(item(kind, linkage.take(), &mut lexer)?);
    }
    Ok(outline)
}

fn header(directive: &str, lexer: &mut Lexer, outline: &mut Outline) -> Result<()> {
    match directive {
        ".target" => {
            let word = lexer.next()?;
            let digits = word.trim_start_matches("sm_").trim_end_matches(['a', 'f']);
            outline.target = digits.parse().map_err(|_| format!("`{word:.60}` is not a target"))?;
            while lexer.eat(b',') {
                lexer.next()?;
            }
        }
        ".address_size" if lexer.integer()? == 64 => {}
        ".version" => _ = lexer.next()?,
        ".pragma" => lexer.skip_statement()?,
        // Debug information.
        ".file" => lexer.skip_line(),
        ".section" => {
            lexer.next()?;
            lexer.expect(b'{')?;
            lexer.skip_block()?;
        }
        _ => return Err(format!("it cannot read the directive `{directive:.60}`")),
    }
    Ok(())
}

fn item(mut kind: ItemKind, linkage: Option<&str>, lexer: &mut Lexer) -> Result<Option<Item>> {
    let start = lexer.position();
    let (name, is_defined) = if matches!(kind, ItemKind::Kernel | ItemKind::Function) {
        let name = first_name(lexer)?;
        (name, skip_function(lexer)?)
    } else {
        let name = first_name(lexer)?;
        if kind == ItemKind::Shared && lexer.eat(b'[') && lexer.eat(b']') {
            kind = ItemKind::DynamicShared;
        }
        lexer.skip_statement()?;
        (name, linkage != Some(".extern") || kind == ItemKind::DynamicShared)
    };
    if !is_defined {
        return Ok(None);
    }
    let is_visible = linkage.is_some_and(|linkage| linkage != ".extern");
    Ok(Some(Item { name: name.to_owned(), kind, is_visible, text: start..lexer.position() }))
}

/// Passes over types, numbers, and attributes or results in parentheses.
fn first_name<'a>(lexer: &mut Lexer<'a>) -> Result<&'a str> {
    loop {
        match lexer.next()? {
            "(" => while lexer.next()? != ")" {},
            word if word.starts_with(|first: char| first == '.' || first.is_ascii_digit()) => {}
            name => return Ok(name),
        }
    }
}

/// Returns whether it has a body.
fn skip_function(lexer: &mut Lexer) -> Result<bool> {
    loop {
        match lexer.next()? {
            ";" => return Ok(false),
            "{" => return lexer.skip_block().map(|()| true),
            ".pragma" => lexer.skip_statement()?,
            _ => {}
        }
    }
}
