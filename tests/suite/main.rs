//! The tests that need only Rust.

mod alerts;
mod allocation;
mod calm;
mod commands;
mod diagnostics;
mod examples;
mod faults;
mod flink;
mod hostile;
mod limits;
mod payloads;
mod properties;
mod storage;
mod tables;
