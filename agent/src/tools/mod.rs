//! What runs the pipeline on recordings, in virtual time: `replay`, `test`, `explain`, the report and `init`.

pub mod discover;
pub mod insight;
pub mod misfits;
pub mod replay;
pub mod rule_test;
