//! Jobs of real size: `--nodes` and `--shapes-only`.
