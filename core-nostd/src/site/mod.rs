//! What rules know beyond a sensor's own readings: other sensors' values, counts of alarms, settings and hours.

mod calendar;
mod changes;
mod counts;
mod outage;
mod settings;

pub(crate) use self::calendar::Edge;
pub(crate) use self::changes::Changes;
pub(crate) use self::counts::CountChanges;
