//! The matcher of edgecep: thresholds, rises, silences and event patterns in fixed memory.
//!
//! It has no allocator, no `unsafe`, no clock and no I/O. You give it a [`Program`](program::Program),
//! a slice of memory and the time; it tells you what happened and when to call again.
//!
//! # Example
//!
//! Firmware usually loads its program with [`Image::load`](program::Image::load), from the output of
//! `edgecep compile`. This one is spelt out: an alarm for a temperature above 60 for five seconds.
//!
//! ```
//! use edgecep_core::program::*;
//! use edgecep_core::{Alert, Engine, Evidence, Kind, Loss, Reading, SECOND, Sink, Value};
//! use embassy_time::Instant;
//!
//! const PROGRAM: Program = Program {
//!     limits: Limits { keys: 4, runs: 1, points: 1, held: 0, key_bytes: 8, text_bytes: 8 },
//!     inputs: &[Input { name: Span::EMPTY, lateness: 0, forget_after: 0, hold: false }],
//!     fields: &[Span::EMPTY],
//!     columns: &[Column {
//!         fingerprint: 1,
//!         field: 0,
//!         origin: Origin::Readings(1),
//!         stage: 0,
//!         holds_text: false,
//!         keeps_previous: false,
//!         filter: Filter::None,
//!     }],
//!     rule_fields: &[RuleField { column: 0, triggers: true, is_needed: false }],
//!     exprs: &[Expr::Threshold(Comparison::Greater, Source::Latest, 0, 60.0)],
//!     rules: &[Rule {
//!         name: Span::EMPTY,
//!         fingerprint: 1,
//!         inputs: 1,
//!         keys: Span::EMPTY,
//!         expects: Span::EMPTY,
//!         stage: 0,
//!         counters: Span::EMPTY,
//!         fields: Span { start: 0, len: 1 },
//!         trackers: Span::EMPTY,
//!         sees_all: false,
//!         keeps_previous: false,
//!         publish: true,
//!         cooldown: 0,
//!         kind: RuleKind::When(When {
//!             condition: 0,
//!             count: 1,
//!             lasting: Wait::Fixed(5 * SECOND),
//!             clear: None,
//!             clear_lasting: Wait::NONE,
//!             repeat: 0,
//!         }),
//!     }],
//!     ..Program::EMPTY
//! };
//!
//! struct Siren(bool);
//!
//! impl Sink for Siren {
//!     fn alert(&mut self, alert: &Alert<'_>, _: &Evidence<'_>) {
//!         self.0 = alert.kind == Kind::Raised;
//!     }
//!
//!     fn loss(&mut self, _: Loss<'_>) {}
//! }
//!
//! // On a board this is a static. `Engine::footprint` says how long it must be.
//! let mut memory = [0; 512];
//! let mut engine = Engine::new(PROGRAM, &mut memory).unwrap();
//! let mut siren = Siren(false);
//!
//! let values = [(0, Value::Number(71.5))].into_iter();
//! let reading = Reading::new(0, "boiler", values);
//! engine.handle(Instant::from_secs(10), reading, &mut siren);
//! assert!(!siren.0);
//!
//! // Sleep until the next reading or this deadline, whichever comes first.
//! let deadline = engine.next_deadline().unwrap();
//! assert_eq!(deadline, Instant::from_secs(15));
//! engine.advance(deadline, &mut siren);
//! assert!(siren.0);
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod engine;
mod event;
pub mod glob;
pub mod program;
mod reading;
mod rules;
mod site;
pub mod snapshot;
mod state;
mod text;
mod time;
mod wire;

pub use self::engine::{Engine, LatestValue, MAX_FOOTPRINT, Review, RuleUsage, SetupError, Usage};
pub use self::event::{Alert, Cause, Kind, Loss, LossKind, Sink};
pub use self::reading::{FieldId, InputId, PackedValues, Reading, Value, Values};
pub use self::rules::{Evidence, EvidenceItem, Measure, Trace, TraceEvent};
pub use self::state::Footprint;
pub use self::text::is_identifier;
pub use self::time::{HORIZON, Micros, SECOND, SiteTime, Timestamp, is_believable};
pub use self::wire::{MAX_WIRE_FIELDS, Refusal, Reply, Request, WireReading};
