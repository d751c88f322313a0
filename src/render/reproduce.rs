//! What `reproduce` did, as text and as JSON.

use std::path::Path;

use collcheck_diff::reproduce::Reproduction;
use collcheck_diff::supervisor::Library;
use collcheck_diff::trial::Ending;
use collcheck_sim::text::printable;
use serde::Serialize;
use serde_json::json;

use super::json::FORMAT;
use crate::{Report, files};

pub(crate) const LOG_START: &str =
    "# NCCL's log, saved by `collcheck reproduce` on a software device, not a GPU\n";

pub(crate) struct Shown<'a> {
    pub report: &'a Report,
    pub reproduction: &'a Reproduction,
    pub library: Option<&'a Library>,
    pub log: Option<&'a Path>,
    pub c_file: Option<&'a Path>,
}

impl Shown<'_> {
    pub fn text(&self) -> String {
        let Reproduction { reproduced, outcome, settings, variables, notes, undecided, .. } =
            self.reproduction;
        let finding = self.report.judgement.findings.first().map(|finding| format!(": {}", finding.message));
        let mut lines =
            vec![format!("{}{}", self.report.verdict(), finding.unwrap_or_default()), String::new()];
        if let Some((library, outcome)) = self.library.zip(*outcome) {
            lines.push(format!("On {library}, where"));
            lines.extend(settings.iter().map(|setting| format!("  {setting}")));
            let variables: Vec<_> = variables
                .iter()
                .map(|it| if it.contains(';') { files::shell_word(it) } else { it.clone() })
                .collect();
            lines.extend((!variables.is_empty()).then(|| format!("  {}", variables.join(" "))));
            lines.push(match (outcome, reproduced) {
                (Ending::Finished, true) => "the two runs left other values:".to_owned(),
                _ => format!("the run {}{}", outcome.name(), if notes.is_empty() { "." } else { ":" }),
            });
            lines.extend(notes.iter().map(|note| format!("  {}", printable(note))));
            lines.push(String::new());
        }
        lines.push(match (reproduced, undecided) {
            (true, _) => "reproduced".to_owned(),
            (false, None) => "nothing to reproduce: it finished, with the simulator's values".to_owned(),
            (false, Some(reason)) => format!("not reproduced: {}", printable(reason)),
        });
        lines.extend(self.log.map(|path| format!("  NCCL's log is in {}", files::shown(path))));
        lines.extend(self.c_file.map(|path| format!("  the program is in {}", files::shown(path))));
        lines.join("\n") + "\n"
    }

    pub fn json(&self) -> impl Serialize {
        let Reproduction { reproduced, outcome, settings, variables, notes, runs, undecided } =
            self.reproduction;
        json!({
            "format": FORMAT,
            "file": self.report.document.name,
            "verdict": self.report.verdict(),
            "findings": self.report.findings(),
            "reproduced": reproduced,
            "undecided": undecided,
            "library": self.library,
            "runs": runs,
            "outcome": outcome,
            "settings": settings,
            "variables": variables,
            "notes": notes,
            "log": self.log.map(Path::to_string_lossy),
            "program": self.c_file.map(Path::to_string_lossy),
        })
    }
}
