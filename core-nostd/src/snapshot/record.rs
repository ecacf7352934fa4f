//! The stored form of an engine's state. The order and types of all here are a format: nothing in the
//! engine's memory has to follow them.
#![allow(missing_docs, reason = "each field is that of the same name in the engine")]

use serde::{Deserialize, Serialize};

use crate::program::{MAX_LEVELS, StageId, StepId};
use crate::time::{LONG_AGO, NEVER};
use crate::{HORIZON, Micros, PackedValues, Value};

/// A time or a length that an engine can have stored. Others could wrap in a sum, and make a deadline due for
/// ever, so they do not deserialize.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Micros")]
pub struct Bounded(pub Micros);

impl Bounded {
    pub const LONG_AGO: Bounded = Bounded(LONG_AGO);

    pub(super) fn unless_never(time: Micros) -> Option<Bounded> {
        (time != NEVER).then_some(Bounded(time))
    }

    pub(super) fn or_never(time: Option<Bounded>) -> Micros {
        time.map_or(NEVER, |time| time.0)
    }
}

impl TryFrom<Micros> for Bounded {
    type Error = &'static str;

    fn try_from(time: Micros) -> Result<Bounded, Self::Error> {
        let is_sound = (LONG_AGO - HORIZON..=-LONG_AGO).contains(&time);
        if is_sound { Ok(Bounded(time)) } else { Err("a time is out of range") }
    }
}

/// A time on the sensor's timeline, and on the site's clock.
pub type Times = (Bounded, Bounded);

/// A piece of an engine's state. It means something only in its place in the stream: first what concerns
/// the site, then each key with all that is its own, and in that each slot with all that is its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Record<'a> {
    Clock(Clock),
    StageDelay(StageId, Bounded),
    /// The name of the next field, in the numbering that held readings use.
    Field(&'a str),
    /// A latest value: the site's before any key, and else that key's.
    Latest(Latest<'a>),
    Key(Key<'a>),
    Source(Source<'a>),
    /// It also stands for later stages that have none of their own.
    Timeline(StageId, Timeline),
    Held(Held<'a>),
    Slot(Slot),
    /// A row of the slot's trail, with its calendar time. Its values follow.
    Trail(u8, Bounded),
    /// A value of the row or event before, by its place among the rule's fields.
    Value(u16, Value<'a>),
    MedianValue(u16, f64),
    Edge(Edge),
    CountChange(Bounded),
    Track(u16, Track),
    Point(Point),
    /// Extends the path of events at its length, cutting off any that was longer. Its values follow.
    Event(Event),
    /// A run on the path, cut to its length.
    Run(Run),
    /// The hash and visits of a key that was displaced.
    Ghost(u32),
}

impl Record<'_> {
    /// Whether a stream can be taken up again from here, if the records before were lost.
    pub fn begins_key(&self) -> bool {
        matches!(self, Record::Key(_))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Clock {
    pub now: Bounded,
    pub watermark: Bounded,
    pub lead: Bounded,
    pub wall_offset: Bounded,
    pub wall_is_set: bool,
    pub reference: Option<Bounded>,
    pub may_be_behind: bool,
    pub knows_a_right_clock: bool,
    pub outage_number: u32,
    pub outage_since: Bounded,
    pub outage_until: Option<Bounded>,
    pub read_up_to: Bounded,
    pub is_unordered: bool,
    pub active_at: Bounded,
    pub deaf_for: Bounded,
    pub keys_admitted: u64,
    pub key_probe: u32,
    pub keys_contested: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latest<'a> {
    pub fingerprint: u64,
    /// With these, it is of exactly one column. It also fills others of the fingerprint that are empty.
    pub stage: StageId,
    pub holds_text: bool,
    pub time: Bounded,
    pub wall: Bounded,
    pub retained_digest: u32,
    #[serde(borrow)]
    pub value: Value<'a>,
    pub previous: Option<(Bounded, Value<'a>)>,
    pub is_awaited: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Key<'a> {
    pub name: &'a str,
    pub last_heard: Bounded,
    pub longest_pause: Bounded,
    pub one_off: u64,
    pub gain: Bounded,
    pub stretch: Bounded,
    pub shift: Bounded,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Source<'a> {
    pub input: &'a str,
    pub is_lossy: bool,
    pub is_unstamped: bool,
    pub stamps: Option<Stamps>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stamps {
    pub offset: Bounded,
    pub shift: Bounded,
    pub newest: Bounded,
    pub last_stamp: Bounded,
    pub last_arrival: Bounded,
    pub interval: Bounded,
    pub raced: Bounded,
    pub digest: u32,
    pub digest_since: Bounded,
    pub strikes: u8,
    pub is_learnt: bool,
    pub is_guessed: bool,
    pub is_suspect: bool,
    pub is_stuck: bool,
    pub is_slow: bool,
    pub was_believed: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub skew: Bounded,
    pub scheduled_skew: Bounded,
    pub lag: Bounded,
    pub wall_shift: Bounded,
    pub stretch: Bounded,
    pub delay: Bounded,
    pub has_own_wall: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Held<'a> {
    pub stage: StageId,
    pub input: &'a str,
    pub time: Bounded,
    pub at: Bounded,
    pub turn: Bounded,
    pub wall: Bounded,
    pub hour: Bounded,
    pub uncertainty: Bounded,
    pub stretch: Bounded,
    pub digest: u32,
    pub outage: u32,
    pub is_stamped: bool,
    pub has_own_wall: bool,
    pub is_overtaken: bool,
    pub is_set_back: bool,
    pub is_repeat: bool,
    pub is_part: bool,
    /// If it is being matched again.
    pub late_after: Option<Bounded>,
    pub is_retained: bool,
    pub is_degraded: bool,
    pub values: PackedValues<'a>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub fingerprint: u64,
    pub time: Bounded,
    pub wall: Bounded,
    pub sequence: u64,
    pub changes: u32,
    pub delay: Bounded,
    pub streak: u32,
    pub unsent: u32,
    pub serial: u32,
    pub since: Option<Times>,
    pub changed_at: Bounded,
    pub last_alert: Times,
    /// None while an outage lasts.
    pub degraded_until: Option<Bounded>,
    pub withheld_until: Option<Bounded>,
    pub is_heard: bool,
    pub is_active: bool,
    pub is_announced: bool,
    pub is_stale: bool,
    /// Only while its alarm is unproven.
    pub windows_full_at: Option<Bounded>,
    pub turn: Option<Bounded>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Edge {
    pub time: Times,
    pub hour: Bounded,
    pub judged: Bounded,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Track {
    /// Its value, and that one's error.
    pub output: (f64, f64),
    pub count: Bounded,
    pub latest: Sample,
    pub latest_time: Bounded,
    pub previous: Sample,
    pub witness: Option<(Bounded, f64)>,
    pub thinned_until: Bounded,
    pub is_blurred: bool,
    pub hold: bool,
    pub back: Moments,
    pub present: Bounded,
    pub is_lasting: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub value: f64,
    pub wall: Bounded,
    pub earliest: Bounded,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Moments {
    pub count: f64,
    pub sum: f64,
    pub spread: f64,
    pub origin: Bounded,
    pub mean_time: f64,
    pub time_spread: f64,
    pub joint_spread: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Point {
    pub value: f64,
    pub wall: Bounded,
    pub until: Bounded,
    /// If it stands for several samples or a stretch: how many samples, `first_until` and `change`.
    pub thinned: Option<(u32, Bounded, f32)>,
    pub moments: Option<Moments>,
    pub begins_back: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Event {
    pub length: u32,
    pub step: StepId,
    pub time: Times,
    pub earliest: Bounded,
    pub sequence: u64,
    pub wall: Bounded,
    pub is_matched: bool,
    pub is_timed_out: bool,
    pub is_overlong: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub length: u32,
    pub waiting: u64,
    pub finished: u64,
    pub counts: [u16; MAX_LEVELS],
    pub let_go: u32,
}
