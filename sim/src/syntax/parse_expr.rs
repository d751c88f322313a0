//! Expressions, with Rust's precedence.

use super::lexer::Kind;
use super::parse::Parser;
use super::{BinOp, Comprehension, Expr, Field, Fold, Name, Spanned, Term};
use crate::{Problem, Result, Span, limits};

impl Parser<'_> {
    pub fn expr(&mut self) -> Result<Expr> {
        self.chain(0)
    }

    /// `VAR in FROM..TO`
    pub fn loop_head(&mut self) -> Result<(Name, Expr, Expr)> {
        let var = self.name("a loop variable")?;
        self.expect("in")?;
        let from = self.expr()?;
        self.expect("..").map_err(|problem| problem.help("a loop runs over a range such as `0..n`"))?;
        Ok((var, from, self.range_end()?))
    }

    pub fn range_end(&mut self) -> Result<Expr> {
        let help = (self.look(0) == "=").then(|| "a range leaves out its end: write `a..b + 1`".into());
        self.expr().map_err(|problem| problem.maybe_help(help))
    }

    pub fn parenthesised<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.bracketed("(", ")", |parser| {
            let mut items = Vec::new();
            while parser.look(0) != ")" && (items.is_empty() || parser.eat(",")) && parser.look(0) != ")" {
                items.push(item(parser)?);
            }
            Ok(items)
        })
    }

    fn bracketed<T>(
        &mut self,
        open: &str,
        close: &str,
        inside: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.brackets += 1;
        self.expect(open)?;
        let value = inside(self)?;
        self.brackets -= 1;
        self.expect(close)?;
        Ok(value)
    }

    fn deepen(&mut self) -> Result<()> {
        self.expr_depth += 1;
        if self.expr_depth <= limits::NESTING {
            return Ok(());
        }
        let message = format!("this expression nests deeper than the limit of {}", limits::NESTING);
        Err(Problem::at(self.peek().span, message))
    }

    fn spanned(&self, first: Span, node: Term) -> Expr {
        Spanned { node, span: self.since(first) }
    }

    fn operator(&self) -> Option<BinOp> {
        (self.peek().kind == Kind::Symbol).then(|| BinOp::from_name(self.look(0)))?
    }

    /// An operand, with all operators after it that bind at least as tightly as `weakest`.
    fn chain(&mut self, weakest: u8) -> Result<Expr> {
        let depth = self.expr_depth;
        let mut expr = self.unary()?;
        self.expr_depth = depth;
        while let Some(precedence) = self.operator().map(BinOp::precedence).filter(|&next| next >= weakest) {
            let rest = self.links(precedence)?;
            expr = self.spanned(expr.span, Term::Chain(Box::new(expr), rest));
        }
        Ok(expr)
    }

    /// Operators of one precedence, each with its right operand.
    fn links(&mut self, precedence: u8) -> Result<Vec<(BinOp, Expr)>> {
        let mut links = Vec::new();
        while let Some(op) = self.operator().filter(|op| op.precedence() == precedence) {
            let span = self.bump();
            if precedence == BinOp::COMPARISON && !links.is_empty() {
                return Err(Problem::at(span, "comparisons cannot be chained").help("write `a < b && b < c`"));
            }
            if op == BinOp::Div && self.look(0) == "/" {
                return Err(Problem::at(span, "`//` is not an operator")
                    .help("a comment starts with `#`, and `/` already floors"));
            }
            links.push((op, self.chain(precedence + 1)?));
        }
        Ok(links)
    }

    fn unary(&mut self) -> Result<Expr> {
        self.deepen()?;
        let first = self.peek().span;
        let node = if self.eat("!") {
            Term::Not(Box::new(self.unary()?))
        } else if !self.eat("-") {
            return self.postfix();
        } else if self.peek().kind == Kind::Number {
            Term::Int(self.number(-1)?)
        } else {
            Term::Neg(Box::new(self.unary()?))
        };
        Ok(self.spanned(first, node))
    }

    fn number(&mut self, sign: i128) -> Result<i64> {
        let (text, span) = (self.look(0), self.bump());
        if let Some(plain) = text.parse::<u32>().ok().filter(|_| self.look(0) != ".") {
            return Ok(sign as i64 * i64::from(plain));
        }
        let digits = text.replace('_', "");
        let (digits, radix) = digits.strip_prefix("0x").map_or((&*digits, 10), |hex| (hex, 16));
        if self.look(0) == "." || digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
            return Err(Problem::at(span, "this is not a whole number")
                .help("write a size as a product, such as `(64 * 1024)`"));
        }
        let value = i128::from_str_radix(digits, radix).ok();
        value
            .and_then(|value| i64::try_from(sign * value).ok())
            .ok_or_else(|| Problem::at(span, "this number overflows a 64-bit integer"))
    }

    fn postfix(&mut self) -> Result<Expr> {
        let first = self.peek().span;
        let mut expr = self.atom()?;
        while matches!(self.look(0), "." | "[") {
            self.deepen()?;
            let base = Box::new(expr);
            let node = match self.eat(".") {
                true => Term::Field(base, self.word("field", ".", Field::ALL, Field::name)?.node),
                false => self.bracketed("[", "]", |parser| parser.subscript(base))?,
            };
            expr = self.spanned(first, node);
        }
        Ok(expr)
    }

    fn subscript(&mut self, base: Box<Expr>) -> Result<Term> {
        let mut from = None;
        if !self.eat("..") {
            let index = Box::new(self.expr()?);
            if !self.eat("..") {
                return Ok(Term::Index(base, index));
            }
            from = Some(index);
        }
        let to = (self.look(0) != "]").then(|| self.range_end()).transpose()?;
        Ok(Term::Slice(base, from, to.map(Box::new)))
    }

    fn atom(&mut self) -> Result<Expr> {
        let first = self.peek().span;
        let node = match (self.peek().kind, self.look(0)) {
            (Kind::Number, _) => Term::Int(self.number(1)?),
            (Kind::Word, _) if self.look(1) == "(" => {
                let fold = self.word("function", ".", Fold::ALL, Fold::name)?.node;
                Term::Fold(fold, self.parenthesised(Self::expr)?)
            }
            (Kind::Word, name) => {
                self.bump();
                Term::Name(name.into())
            }
            (_, "(") => self.bracketed("(", ")", Self::expr)?.node,
            (_, "[") => self.bracketed("[", "]", Self::list)?,
            _ => return Err(self.expected("a value")),
        };
        Ok(self.spanned(first, node))
    }

    fn list(&mut self) -> Result<Term> {
        if self.look(0) == "]" {
            return Ok(Term::List(Vec::new()));
        }
        let item = self.expr()?;
        if self.eat("for") {
            let (var, from, to) = self.loop_head()?;
            return Ok(Term::Comprehension(Box::new(Comprehension { item, var, from, to })));
        }
        let mut items = vec![item];
        while self.eat(",") && self.look(0) != "]" {
            if items.len() == limits::LIST_ELEMENTS {
                let message = format!("this list is longer than the limit of {}", limits::LIST_ELEMENTS);
                return Err(Problem::at(self.peek().span, message));
            }
            items.push(self.expr()?);
        }
        Ok(Term::List(items))
    }
}
