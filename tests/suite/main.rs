//! The tests that need only Rust.

mod alerts;
mod allocation;
mod commands;
mod delivery;
mod diagnostics;
mod examples;
mod faults;
mod flink;
mod functions;
mod hostile;
mod limits;
mod outages;
mod payloads;
mod prefilter;
mod properties;
mod reloads;
mod site_model;
mod storage;
mod tables;
mod upgrades;
