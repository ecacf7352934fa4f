//! The tests that need only Rust.

mod alerts;
mod allocation;
mod commands;
mod diagnostics;
mod examples;
mod flink;
mod hostile;
mod limits;
mod payloads;
mod properties;
mod simulation;
mod storage;
mod tables;
