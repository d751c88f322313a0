//! The Python that has PyTorch, for tests that are ignored unless `tests/run` runs them.

use std::process::Command;
use std::sync::OnceLock;

/// `COLLCHECK_PYTHON`, or else `python3`.
pub fn python() -> &'static str {
    static FOUND: OnceLock<String> = OnceLock::new();
    FOUND.get_or_init(|| {
        let python = std::env::var("COLLCHECK_PYTHON").unwrap_or_else(|_| "python3".to_owned());
        let probe = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)";
        let has_torch =
            Command::new(&python).args(["-c", probe]).output().is_ok_and(|ran| ran.status.success());
        assert!(has_torch, "{python} has no PyTorch; run tests/run, or set COLLCHECK_PYTHON");
        python
    })
}
