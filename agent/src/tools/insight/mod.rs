//! Ways to see what rules do with a recording: an account in words, a page of charts, and a comparison.

mod account;
mod chart;
mod difference;
mod findings;
mod parts;
mod report;
mod series;
mod survey;

use edgecep_core::Timestamp;
use jiff::tz::TimeZone;

pub use self::account::{Account, Extent};
pub use self::difference::{Collected, difference};
pub use self::report::Report;
pub use self::survey::Survey;
use crate::units::calendar_time;

/// A time on the local clock, with a fraction only if it has one.
fn local(time: Timestamp, zone: &TimeZone) -> String {
    let to_millisecond = Timestamp(time.0 - time.0.rem_euclid(1000));
    calendar_time(to_millisecond).to_zoned_datetime(zone.clone()).strftime("%F %T%.f").to_string()
}
