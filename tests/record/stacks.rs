//! Stacks in reports, and the alignment of ranks by them.
