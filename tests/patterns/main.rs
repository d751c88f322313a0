//! The five patterns: each is `safe` and equivalent to its plain form, and each fault is caught.

mod files;
mod gloo;
mod properties;
use collcheck_test_support::torch;

use collcheck::patterns::Pattern;

/// Each file's name, and the builder with the parameters that the file has.
fn examples() -> [(&'static str, Pattern); 5] {
    let counts = [[1, 3, 0, 2], [4, 1, 3, 0], [2, 4, 1, 3], [0, 2, 4, 1]];
    [
        ("padded-all-to-all", Pattern::padded_all_to_all(&counts, 4)),
        ("uneven-all-gather", Pattern::uneven_all_gather(&[3, 0, 1, 2])),
        ("bucketed-all-reduce", Pattern::bucketed_all_reduce(4, &[3, 3, 3, 1, 7, 2, 2, 4, 4], 5)),
        ("grid-groups", Pattern::grid_groups(2, 2, 2, 4)),
        ("nonblocking-group-end", Pattern::nonblocking_group_end(&[3, 0, 1, 2], &counts)),
    ]
}

/// The plain form's file, and the pattern's.
fn paths(name: &str) -> [String; 2] {
    ["-plain", ""].map(|suffix| format!("examples/patterns/{name}{suffix}.sched"))
}
