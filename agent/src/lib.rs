//! The edgecep agent: configuration, decoding, storage and MQTT around the matcher of `edgecep-core`.
//!
//! The library exists for the program and its tests, and has no stable interface.

#![forbid(unsafe_code)]

pub mod alert;
pub mod cli;
pub mod clock;
pub mod compile;
pub mod config;
pub mod daemon;
pub mod decode;
pub mod diagnostic;
pub mod durable;
pub mod mqtt;
pub mod pipeline;
pub mod status;
pub mod tools;
pub mod units;
pub mod waker;
pub mod words;
