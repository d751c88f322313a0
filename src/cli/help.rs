//! The examples at the end of each command's `--help`.

use clap::Command;

/// For the commands that bring none of their own.
const EXAMPLES: &[(&str, &[&str])] = &[
    (
        "check",
        &[
            "check job.sched",
            "check job.sched --ranks 64 --assume buffering --html hang.html",
            "check job.sched --set micro=1..33 --ranks 2,4,8",
            "check a.sched b.sched --format sarif",
        ],
    ),
    (
        "run",
        &[
            "run job.sched --seed 3 --buffers grads",
            "run job.sched --withhold buffering --trace run.json",
            "run --witness hang.json",
        ],
    ),
    ("expand", &["expand job.sched --rank 5"]),
    ("print", &["print job.sched --set micro=8", "print job.sched --format json"]),
    (
        "doctor",
        &[
            "doctor",
            "doctor --backend nccl-cpu --nccl-version 2.32.7",
            "doctor --backend gloo --python .venv/bin/python",
        ],
    ),
    ("explain", &["explain", "explain may-hang", "explain buffering"]),
    ("schema", &["schema > schedule.schema.json"]),
    (
        "completions",
        &[
            "completions bash > ~/.local/share/bash-completion/completions/collcheck",
            "completions zsh > ~/.zfunc/_collcheck",
            "completions fish > ~/.config/fish/completions/collcheck.fish",
        ],
    ),
];

pub(super) fn with_examples(command: Command) -> Command {
    let Some((_, lines)) = EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) else {
        return command;
    };
    let before = command.get_after_help().map_or(String::new(), |text| format!("{text}\n\n"));
    let lines: String = lines.iter().map(|line| format!("\n  collcheck {line}")).collect();
    command.after_help(format!("{before}Examples:{lines}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_has_examples_that_parse() {
        let root = crate::cli::command();
        for command in root.get_subcommands().filter(|command| !command.is_hide_set()).chain([&root]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let parts = help.lines().filter(|line| line.starts_with("  ")).flat_map(|line| line.split(" | "));
            let examples: Vec<_> =
                parts.map(str::trim).filter(|part| part.starts_with("collcheck ")).collect();
            assert!(!examples.is_empty(), "`{}` has no example", command.get_name());
            for example in examples {
                let words = shlex::split(example.split(" > ").next().unwrap()).unwrap();
                // Help, too, comes back as an error.
                if let Some(error) =
                    root.clone().try_get_matches_from(words).err().filter(clap::Error::use_stderr)
                {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
