//! Whether the tests that need PyTorch can run.

use std::io::Write;
use std::process::Command;
use std::sync::OnceLock;

/// The Python that has PyTorch: `COLLCHECK_PYTHON`, or else `python3`. Without one the test says
/// that it is skipped, or fails if `COLLCHECK_REQUIRE_TORCH` is set.
pub fn python() -> Option<&'static str> {
    static FOUND: OnceLock<Option<String>> = OnceLock::new();
    let found = FOUND.get_or_init(|| {
        let python = std::env::var("COLLCHECK_PYTHON").unwrap_or_else(|_| "python3".to_owned());
        let probe = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)";
        Command::new(&python)
            .args(["-c", probe])
            .output()
            .is_ok_and(|ran| ran.status.success())
            .then_some(python)
    });
    if found.is_none() {
        let required = std::env::var_os("COLLCHECK_REQUIRE_TORCH").is_some();
        assert!(!required, "COLLCHECK_REQUIRE_TORCH is set, and there is no PyTorch");
        // The test harness would swallow `eprintln!`.
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        _ = writeln!(std::io::stderr(), "SKIPPED {test}: no PyTorch in COLLCHECK_PYTHON or python3");
    }
    found.as_deref()
}
