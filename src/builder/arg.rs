//! The builder's arguments.

use collcheck_sim::syntax::{Expr, Term, parse_expr};

/// An argument of the [`Builder`](super::Builder): a number, a list, or a string in the schedule
/// language, such as `"(rank + 1) % ranks"`, `"grads[0..64]"` or `"done[3]"`.
#[derive(Clone, Debug)]
pub struct Arg(pub(super) Result<Expr, String>);

impl From<&str> for Arg {
    fn from(text: &str) -> Self {
        Self(parse_expr(text).map_err(|problem| format!("in {text:?}: {}", problem.message)))
    }
}

impl From<String> for Arg {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&String> for Arg {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

macro_rules! from_integers {
    ($($type:ty),+) => {$(
        impl From<$type> for Arg {
            fn from(value: $type) -> Self {
                let int = i64::try_from(value).map_err(|_| format!("{value} overflows a 64-bit integer"));
                Self(int.map(|int| Term::Int(int).into()))
            }
        }
    )+};
}
from_integers!(i32, u32, i64, u64, usize);

impl<T: Into<Arg>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        let items = items.into_iter().map(|item| item.into().0).collect::<Result<_, _>>();
        Self(items.map(|items| Term::List(items).into()))
    }
}

impl<T: Into<Arg>, const N: usize> From<[T; N]> for Arg {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<T: Into<Arg> + Clone> From<&[T]> for Arg {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}
