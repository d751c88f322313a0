//! The schedule language as text and as JSON. Nothing here evaluates anything.

mod ast;
pub mod build;
mod headings;
pub mod json;
mod lexer;
mod origins;
mod parse;
mod parse_call;
mod parse_expr;
mod print;
pub(crate) mod suggest;

pub use ast::*;
pub use headings::within_limit;
pub use origins::{Caller, OriginTable};
pub use parse::{parse, parse_expr};
