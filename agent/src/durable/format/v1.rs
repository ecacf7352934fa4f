//! Format version 1.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use edgecep_core::snapshot::Bounded;
use edgecep_core::{Micros, PackedValues, Value};
use serde::{Deserialize, Serialize};

/// Begins each frame of the journal. Its records follow.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    pub number: u64,
    /// The engine's clock, for all records of the frame.
    pub now: Micros,
    /// A hash of the names behind the numbers in its readings, so that other rules never misread them.
    pub numbering: u16,
}

#[derive(Deserialize)]
pub enum Record<'a> {
    Entry(#[serde(borrow)] Entry<'a>),
    Delivery(u64),
    NewSession,
    Subscribed(Vec<String>),
    Birth(Birth),
    Rules(Sources),
    Boot(Boot),
}

#[derive(Deserialize)]
pub enum Entry<'a> {
    Reading {
        input: u8,
        key: &'a str,
        stamp: Option<Micros>,
        retained: bool,
        unique: Option<NonZeroU64>,
        values: PackedValues<'a>,
    },
    Advance,
    WallClock {
        time: Micros,
        is_set: bool,
    },
    Begin,
    SourceLost {
        since: Micros,
    },
    SourceRestored,
    Shelve(Shelf),
}

/// The text of a configuration: each file's path and content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    pub files: Vec<(String, String)>,
    pub host_name: String,
}

/// What a Sparkplug birth said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Birth {
    pub device: String,
    pub names: BTreeMap<u64, String>,
    pub datatypes: BTreeMap<String, u32>,
}

/// How the engine's clock relates to the uptime of one start of the system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub id: String,
    pub offset: Micros,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub boot: Boot,
    pub subscribed: Vec<String>,
    pub deliveries: Vec<u64>,
}

#[derive(Deserialize)]
pub struct Shelf {
    pub rule: String,
    pub key: String,
    pub until: Bounded,
    pub reason: String,
}

/// Where in the journal an alert arose: the frame, and how many of that frame's alerts it makes.
/// A replay gives the same alerts again, and this says which are already in the outbox.
pub type JournalPosition = (u64, u32);

/// Begins each frame of the outbox, so the last sound one says where things stand. An entry may follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutboxProgress {
    /// That of the newest alert so far.
    pub position: JournalPosition,
    /// Alerts before this number need no more sending.
    pub done: u64,
    /// Alerts given up, which upstream has not been told of.
    pub lost: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OutboxEntry {
    pub number: u64,
    pub topic: String,
    pub payload: String,
}

/// A frame of the checkpoint, behind the number of the first journal frame that is not covered.
#[derive(Deserialize)]
pub enum Piece<'a> {
    Rules(Sources),
    Session(Session),
    Memory(Memory),
    Birth(Birth),
    /// A row of [`EngineRecord`]s.
    Engine(&'a [u8]),
    End,
}

#[derive(Default, Deserialize)]
pub struct Memory {
    pub shelves: Vec<Shelf>,
    /// Alarms that were raised on a shelf, as rule and key.
    pub withheld: BTreeSet<(String, String)>,
    pub unique: Vec<u64>,
    pub clock_is_set: bool,
}

/// Its times are on each key's own timeline, and `i64::MAX` is never.
#[derive(Clone, Copy, Deserialize)]
pub enum EngineRecord<'a> {
    Gateway(Gateway),
    Field(&'a str),
    Shared {
        fingerprint: u64,
        label: Bounded,
        field: u16,
        value: Value<'a>,
    },
    Key(&'a str, Key),
    Lane(&'a str, Lane),
    Held(&'a str, Held, PackedValues<'a>),
    Slot(u64, Slot),
    /// The latest row, the previous if the rule keeps it, then the trail.
    Row {
        index: u8,
        label: Bounded,
    },
    Value {
        field: u16,
        value: Value<'a>,
    },
    MedianValue {
        index: u16,
        value: f64,
    },
    Track(u16, Track),
    Point {
        value: f64,
        label: Bounded,
        until: Bounded,
        moments: Option<Moments>,
        begins_back: bool,
    },
    Take {
        length: u32,
        step: u8,
        time: Bounded,
        sequence: u64,
        label: Bounded,
        matched: bool,
        timed_out: bool,
    },
    Run {
        length: u32,
        waiting: u64,
        first_sequence: u64,
        first_time: Micros,
        finished: u64,
        counts: [u16; 4],
    },
}

#[derive(Clone, Copy, Deserialize)]
pub struct Gateway {
    pub now: Bounded,
    pub target: Micros,
    pub wall_offset: Bounded,
    pub cut_off_since: Micros,
    pub deaf_for: Bounded,
    pub listened_at_outage: Micros,
    pub hold_until: Micros,
    pub keys_admitted: u64,
    pub key_probe: u32,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Key {
    /// The timeline's present, less the monotonic clock.
    pub offset: Bounded,
    pub arrival_offset: Micros,
    pub stamp_shift: Bounded,
    pub doubt_until: Bounded,
    pub stamped: bool,
    pub steady: bool,
    pub last_heard: Bounded,
    pub one_off: u64,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Lane {
    pub shift: Bounded,
    /// A stamp and its arrival.
    pub newest: (Bounded, Bounded),
    pub suspect: (Micros, Micros),
    pub matched: Micros,
    pub strikes: u8,
    pub used: bool,
    pub anchored: bool,
    pub steady: bool,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Held {
    pub time: Bounded,
    pub earliest: Bounded,
    pub label: Bounded,
    pub queued: bool,
    pub hold: bool,
    pub release: Micros,
    pub stamped: bool,
    pub retained: bool,
    pub outdated: bool,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Slot {
    pub time: Bounded,
    pub since: Micros,
    pub clearing_since: Micros,
    pub listening_since: Bounded,
    pub last_alert: Bounded,
    pub doubt_until: Bounded,
    pub sequence: u64,
    pub streak: u32,
    pub unsent: u32,
    pub serial: u32,
    pub opened: bool,
    pub watched: bool,
    pub heard: bool,
    pub active: bool,
    pub announced: bool,
    pub presumed: bool,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Track {
    pub output: (f64, f64),
    pub count: Bounded,
    pub latest: Sample,
    pub latest_time: Bounded,
    pub previous: Sample,
    pub witness_value: f64,
    pub witness_label: Bounded,
    pub thinned_until: Bounded,
    pub has_witness: bool,
    pub blurred: bool,
    pub hold: bool,
    pub back: Moments,
}

/// A value, its calendar time, and the earliest that it can have been taken.
pub type Sample = (f64, Bounded, Bounded);

/// Count, sum, spread, origin, mean time, spread of times, and joint spread.
pub type Moments = (f64, f64, f64, Bounded, f64, f64, f64);
