//! Where a call came from in the user's own program, as its `at` attribute says.

use crate::text::printable;

/// The parts of `"train.py:42: dist.all_reduce(x)"`. Text of any other form is all `file`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[non_exhaustive]
pub struct Origin {
    /// The path as it was written. It is never opened.
    pub file: String,
    /// Counted from 1.
    pub line: Option<u32>,
    /// The text of that line.
    pub code: Option<String>,
}

impl Origin {
    pub(crate) fn parse(text: &str) -> Self {
        let text = printable(text);
        let split = text.match_indices(':').find_map(|(colon, _)| {
            let rest = &text[colon + 1..];
            let (digits, code) =
                rest.split_once(": ").map_or((rest, None), |(line, code)| (line, Some(code)));
            let line = digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
            let code = code.map(str::trim).filter(|code| !code.is_empty()).map(str::to_owned);
            Some(Self { file: text[..colon].to_owned(), line: Some(line), code })
        });
        split.unwrap_or(Self { file: text, line: None, code: None })
    }
}

/// An origin whose parts are known. It is no method, so as to stay out of the public API.
pub fn origin_at(file: &str, line: Option<u32>, code: Option<&str>) -> Origin {
    Origin { file: printable(file), line, code: code.map(printable) }
}

/// Such as `train.py:42`.
impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.file)?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> (String, Option<u32>, Option<String>) {
        let Origin { file, line, code } = Origin::parse(text);
        (file, line, code)
    }

    #[test]
    fn the_line_is_the_first_number_that_ends_a_path() {
        assert_eq!(parts("a.py:7"), ("a.py".into(), Some(7), None));
        assert_eq!(
            parts(r"C:\a:1b.py:7: x[1:2]: y"),
            (r"C:\a:1b.py".into(), Some(7), Some("x[1:2]: y".into()))
        );
        assert_eq!(parts("step:+7"), ("step:+7".into(), None, None));
        assert_eq!(parts("a\x1b[2J\n:3"), (r"a\u{1b}[2J\n".into(), Some(3), None));
    }
}
