//! Recursive descent over statements. After an error it goes on at the next statement.

use super::lexer::{Kind, Token, tokens};
use super::{
    Ast, Block, Branch, Expr, Ident, Members, Name, Param, RankRange, Spanned, Stmt, Term, headings, suggest,
};
use crate::{DType, Favour, Namespace, Problem, Result, Span, Verb, limits};

const MOST_PROBLEMS: usize = 10;
const TEXT: &str = "text in double quotes";
const KEYWORDS: [&str; 19] = [
    "ranks",
    "made_from",
    "incomplete",
    "origins",
    "assume",
    "buffer_limit",
    "let",
    "comm",
    "buffer",
    "proc",
    "for",
    "if",
    "on",
    "group",
    "async",
    "spawn",
    "join",
    "shared_thread",
    "each_device",
];

/// Reads a whole schedule, or says all that is wrong with its syntax.
pub fn parse(text: &str) -> std::result::Result<Ast, Vec<Problem>> {
    let mut parser = Parser::new(text).map_err(|problem| vec![*problem])?;
    let mut ast = Ast { body: parser.statements() };
    headings::migrate(text, &mut ast);
    if parser.problems.is_empty() { Ok(ast) } else { Err(parser.problems) }
}

/// Reads one expression and nothing else.
pub fn parse_expr(text: &str) -> Result<Expr> {
    let mut parser = Parser::new(text)?;
    let expr = parser.expr()?;
    match parser.peek().kind {
        Kind::End => Ok(expr),
        _ => Err(parser.expected("the end of the expression")),
    }
}

pub(super) struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    at: usize,
    blocks: usize,
    pub expr_depth: usize,
    /// Open `(` and `[`, inside which a newline ends nothing.
    pub brackets: usize,
    problems: Vec<Problem>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Result<Self> {
        crate::check_file_size(text.len())?;
        let tokens = tokens(text);
        Ok(Self { text, tokens, at: 0, blocks: 0, expr_depth: 0, brackets: 0, problems: Vec::new() })
    }

    pub fn peek(&self) -> Token {
        self.tokens[self.at]
    }

    /// The text of the token `ahead` places on.
    pub fn look(&self, ahead: usize) -> &'a str {
        self.tokens.get(self.at + ahead).map_or("", |token| &self.text[token.span.range()])
    }

    pub fn bump(&mut self) -> Span {
        let span = self.peek().span;
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        if self.brackets > 0 {
            self.skip_newlines();
        }
        span
    }

    fn skip_newlines(&mut self) {
        while self.peek().kind == Kind::Newline {
            self.at += 1;
        }
    }

    /// From `first` to the last token that was read.
    pub fn since(&self, first: Span) -> Span {
        first.to(self.tokens[self.at - 1].span)
    }

    #[inline]
    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.text.as_bytes()[self.peek().span.range()] == *text.as_bytes();
        if found {
            self.bump();
        }
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    pub fn expected(&self, what: &str) -> Box<Problem> {
        let Token { kind, mut span } = self.peek();
        let found = match kind {
            Kind::End => "the end of the input".to_owned(),
            Kind::Newline => {
                span.end = span.start;
                "the end of the line".to_owned()
            }
            Kind::Stray => format!("the character {:?}", self.look(0)),
            _ => format!("`{}`", self.look(0)),
        };
        let help = match (self.look(0), self.look(1)) {
            ("\u{fffd}" | "\0", _) => Some("save the file as UTF-8"),
            ("/", "/") => Some("a comment starts with `#`"),
            (quoted, _) if quoted.starts_with(['"', '\'']) && what != TEXT => {
                Some("names are written without quotes")
            }
            (":", _) => Some("a block is written `{ ... }`, and a range `a..b`"),
            ("and" | "or" | "not" | "&" | "|", _) => Some("the logical operators are `&&`, `||` and `!`"),
            _ => None,
        };
        Problem::at(span, format!("expected {what}, found {found}")).maybe_help(help.map(Into::into))
    }

    pub fn name(&mut self, what: &str) -> Result<Name> {
        if self.peek().kind != Kind::Word {
            return Err(self.expected(what));
        }
        Ok(Spanned { node: Ident(self.look(0).into()), span: self.bump() })
    }

    /// `="..."`, with JSON's escapes.
    pub fn text_value(&mut self) -> Result<String> {
        self.expect("=")?;
        self.quoted()
    }

    pub fn quoted(&mut self) -> Result<String> {
        if self.peek().kind != Kind::Text {
            return Err(self.expected(TEXT));
        }
        let (literal, span) = (self.look(0), self.bump());
        let text: String = serde_json::from_str(literal).map_err(|error| match error.is_eof() {
            true => Problem::at(span, "this `\"` is never closed"),
            false => Problem::at(span, "this text has a bad escape or a control character")
                .help("escapes are JSON's: write `\\\\` for a backslash, and `\\t` for a tab"),
        })?;
        if text.len() > limits::TEXT_BYTES {
            let message = format!("this text is longer than the limit of {} bytes", limits::TEXT_BYTES);
            return Err(Problem::at(span, message));
        }
        Ok(text)
    }

    /// A word of a closed vocabulary. It reads past `joint`, to see `torch.float32` whole.
    pub fn word<T: Copy>(
        &mut self,
        what: &str,
        joint: &str,
        all: &[T],
        name: fn(T) -> &'static str,
    ) -> Result<Spanned<T>> {
        let first = self.bump_word(what)?;
        while self.eat(joint) {
            self.bump_word(what)?;
        }
        let span = self.since(first);
        let word = &self.text[span.range()];
        let node = all.iter().copied().find(|&value| name(value) == word).ok_or_else(|| {
            Problem::at(span, format!("unknown {what} `{word}`"))
                .help(suggest::one_of(word, all.iter().copied().map(name)))
        })?;
        Ok(Spanned { node, span })
    }

    fn bump_word(&mut self, what: &str) -> Result<Span> {
        if self.peek().kind == Kind::Word {
            Ok(self.bump())
        } else {
            Err(self.expected(&format!("the {what}")))
        }
    }

    pub fn at_statement_end(&self) -> bool {
        matches!(self.look(0), "\n" | ";" | "}" | "")
    }

    fn statements(&mut self) -> Block {
        let mut body = Vec::new();
        while self.problems.len() < MOST_PROBLEMS {
            while self.eat("\n") || self.eat(";") {}
            if self.peek().kind == Kind::End || (self.blocks > 0 && self.look(0) == "}") {
                break;
            }
            let start = self.at;
            match self.statement() {
                Ok(stmt) => body.push(stmt),
                Err(problem) => {
                    if self.problems.len() < MOST_PROBLEMS {
                        self.problems.push(*problem);
                    }
                    self.recover(start);
                }
            }
        }
        body
    }

    /// Skips the rest of the statement that began at token `start`, with its blocks.
    fn recover(&mut self, start: usize) {
        (self.brackets, self.expr_depth) = (0, 0);
        if self.at == start && self.look(0) == "}" {
            self.bump();
        }
        let mut open = 0;
        while self.peek().kind != Kind::End && (open > 0 || !self.at_statement_end()) {
            open += i32::from(self.look(0) == "{") - i32::from(self.look(0) == "}");
            self.bump();
        }
    }

    fn block(&mut self) -> Result<Block> {
        let before = self.at;
        self.skip_newlines();
        if self.look(0) != "{" {
            self.at = before;
            let help = (self.look(0) == "=").then(|| "`==` compares".to_owned());
            return Err(self.expected("`{`").maybe_help(help));
        }
        if self.blocks == limits::NESTING {
            let message = format!("blocks nest deeper than the limit of {}", limits::NESTING);
            return Err(Problem::at(self.peek().span, message));
        }
        let (open, known) = (self.bump(), self.problems.len());
        self.blocks += 1;
        let body = self.statements();
        self.blocks -= 1;
        // What went wrong inside may be what swallowed the `}`, and has been reported.
        if self.eat("}") || self.problems.len() > known {
            Ok(body)
        } else {
            Err(Problem::at(open, "this `{` is never closed"))
        }
    }

    fn statement(&mut self) -> Result<Spanned<Stmt>> {
        let word = self.name("a statement")?;
        let node = match word.as_str() {
            "ranks" => Stmt::Ranks(self.expr()?),
            "if" => self.branches()?,
            "on" => Stmt::On { ranks: self.separated(Self::rank_range)?, body: self.block()? },
            _ if self.look(0) == "(" && !matches!(word.as_str(), "buffer_limit" | "shared_thread") => {
                Stmt::Invoke { name: word.clone(), args: self.parenthesised(Self::expr)? }
            }
            "assume" => Stmt::Assume(
                self.separated(|parser| Ok(parser.word("favour", "-", Favour::ALL, Favour::name)?.node))?,
            ),
            "made_from" => self.made_from()?,
            "incomplete" => Stmt::Incomplete(self.quoted()?),
            "origins" => Stmt::Origins(Box::new(self.origin_table()?)),
            "buffer_limit" => Stmt::BufferLimit(self.expr()?),
            "shared_thread" => Stmt::SharedThread(self.expr()?),
            "each_device" => Stmt::EachDevice(self.block()?),
            "let" => {
                let name = self.name("a variable's name")?;
                self.expect("=")?;
                Stmt::Let { name, value: self.expr()? }
            }
            "comm" => self.comm()?,
            "buffer" => Stmt::Buffer {
                name: self.name("a buffer's name")?,
                dtype: self.word("dtype", ".", DType::ALL, DType::name)?.node,
                len: self.expr()?,
                contents: self.eat("=").then(|| self.expr()).transpose()?,
            },
            "proc" => self.procedure()?,
            "for" => {
                let (var, from, to) = self.loop_head()?;
                Stmt::For { var, from, to, body: self.block()? }
            }
            "group" => Stmt::Group(self.block()?),
            "async" => {
                let event = self.subject("async", Namespace::Event)?;
                let help = "write `async EVENT stream=SIDE { ... }`, and later `wait EVENT`";
                self.expect("stream").and_then(|()| self.expect("=")).map_err(|p| p.help(help))?;
                Stmt::Async { event, stream: self.expr()?, body: self.block()? }
            }
            "spawn" => Stmt::Spawn { name: self.thread()?, body: self.block()? },
            "join" => Stmt::Join(self.thread()?),
            other => match Verb::from_name(other) {
                Some(verb) => Stmt::Call(self.call(verb, word.span)?),
                None => return Err(self.unknown_statement(word.span)),
            },
        };
        if !self.at_statement_end() {
            return Err(self.expected("the end of the statement"));
        }
        Ok(Spanned { node, span: self.since(word.span) })
    }

    fn made_from(&mut self) -> Result<Stmt> {
        let source = self.quoted()?;
        self.expect("ranks").and_then(|()| self.expect("="))?;
        let number = self.expr()?;
        match number.node {
            Term::Int(ranks @ 1..=limits::RANKS) => Ok(Stmt::MadeFrom { source, ranks: ranks as u32 }),
            _ => Err(Problem::at(number.span, "expected the job's number of ranks, such as 8")),
        }
    }

    fn thread(&mut self) -> Result<Name> {
        let name = self.name("a thread's name")?;
        if self.look(0) == "[" {
            return Err(Problem::at(self.peek().span, "a thread's name takes no index")
                .help("a name can be used again after its `join`"));
        }
        Ok(name)
    }

    fn unknown_statement(&mut self, first: Span) -> Box<Problem> {
        while self.eat(".") && self.name("").is_ok() {}
        let span = self.since(first);
        let word = &self.text[span.range()];
        let help = match self.look(0) {
            "=" => Some(format!("a variable is written `let {word} = ...`")),
            _ if word == "shrink" => {
                Some("declare `comm rest = shrink PARENT without [RANK]`, and call `init rest`".to_owned())
            }
            _ if word == "grow" => {
                Some("declare `comm more = grow PARENT with [RANK]`, and call `init more`".to_owned())
            }
            _ if word == "else" => Some("`else` must follow the block of an `if`".to_owned()),
            _ => suggest::did_you_mean(word, Verb::ALL.iter().map(|verb| verb.name()).chain(KEYWORDS)),
        };
        Problem::at(span, format!("unknown call `{word}`")).maybe_help(help)
    }

    pub fn separated<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn rank_range(&mut self) -> Result<RankRange> {
        Ok(RankRange { from: self.expr()?, to: self.eat("..").then(|| self.range_end()).transpose()? })
    }

    fn branches(&mut self) -> Result<Stmt> {
        let mut branches = Vec::new();
        loop {
            branches.push(Branch { condition: self.expr()?, body: self.block()? });
            let before = self.at;
            self.skip_newlines();
            if !self.eat("else") {
                self.at = before;
                return Ok(Stmt::If { branches, otherwise: None });
            }
            if !self.eat("if") {
                return Ok(Stmt::If { branches, otherwise: Some(self.block()?) });
            }
        }
    }

    fn comm(&mut self) -> Result<Stmt> {
        let name = self.name("a communicator's name")?;
        self.expect("=")?;
        let before = self.at;
        let members = if self.look(0) == "shrink" && self.look(2) == "without" {
            self.bump();
            let parent = self.name("the parent communicator")?;
            self.bump();
            Members::Shrink { parent, without: self.expr()?, aborting: self.eat("aborting") }
        } else if self.look(0) == "grow" && self.look(2) == "with" {
            self.bump();
            let parent = self.name("the parent communicator")?;
            self.bump();
            Members::Grow { parent, with: self.expr()? }
        } else if self.eat("split") && !self.at_statement_end() {
            let has_parent = self.peek().kind == Kind::Word && self.look(1) == "by";
            let parent = has_parent.then(|| self.name("")).transpose()?;
            if has_parent {
                self.bump();
            }
            Members::Split { parent, colour: self.expr()? }
        } else {
            self.at = before;
            Members::List(self.expr()?)
        };
        let early = self.eat("nonblocking");
        let desc = self.eat("desc").then(|| self.text_value()).transpose()?;
        Ok(Stmt::Comm { name, members, nonblocking: early || self.eat("nonblocking"), desc })
    }

    fn procedure(&mut self) -> Result<Stmt> {
        let name = self.name("a procedure's name")?;
        if matches!(name.as_str(), "ranks" | "if" | "on" | "else" | "buffer_limit" | "shared_thread") {
            let message = format!("`{}(...)` would not read as a use of this procedure", name.as_str());
            return Err(Problem::at(name.span, message).help("choose another name"));
        }
        let params = self.parenthesised(|parser| {
            let typed = parser.tokens.get(parser.at + 1).is_some_and(|next| next.kind == Kind::Word);
            let kind = match typed {
                true => parser.word("kind of parameter", ".", Namespace::ALL, Namespace::name)?.node,
                false => Namespace::Int,
            };
            Ok(Param { kind, name: parser.name("a parameter's name")? })
        })?;
        Ok(Stmt::Proc { name, params, body: self.block()? })
    }
}
