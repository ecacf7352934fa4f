//! Where a window that moves with the clock will be, if no reading comes.

use super::lasting;
use super::queue::View;
use super::sampling::shift;
use crate::Micros;
use crate::program::{Extent, Function, Statistic};
use crate::rules::number::Number;
use crate::time::{self, NEVER};

/// The least and the most that a value can be.
pub(crate) type Bounds = (Number, Number);

pub(crate) fn hull((low, high): Bounds, other: Number) -> Bounds {
    (if other.value < low.value { other } else { low }, if other.value > high.value { other } else { high })
}

/// Its times are on the sensor's timeline.
pub(crate) struct Course<'a, 'm> {
    pub view: View<'a, 'm>,
    pub function: Function,
    pub stretch: Micros,
}

impl Course<'_, '_> {
    /// When the far edge next comes to a sample. Until then, the value is known exactly.
    pub fn next_event(&self) -> Micros {
        let Function::Window(_, Extent::Time(length)) = self.function else { return NEVER };
        let (state, lead) = (&self.view.track.state, length - shift(self.function, self.stretch));
        let ahead = |time: Micros| Some(time + lead).filter(|&time| time > state.present);
        match self.view.head() {
            Some(head) if state.is_lasting.is_on() => ahead(head.first_until).unwrap_or(head.until + 1 + lead),
            Some(head) if self.view.track.points.len > 1 => head.first_until + 1 + lead,
            _ => ahead(state.latest_time + Micros::from(!state.is_lasting.is_on())).unwrap_or(NEVER),
        }
    }

    /// Bounds on all its values from one time to another, if there are any.
    pub fn between(&self, from: Micros, to: Micros) -> Option<Bounds> {
        let (state, event) = (&self.view.track.state, self.next_event());
        let (from, to) = (from.max(state.present), to.max(state.present));
        let (statistic, length) = match self.function {
            Function::Window(statistic, Extent::Time(length)) => (statistic, length),
            _ => {
                let at = |time| Number::read(time::seconds(time - state.latest_time));
                return Some((at(from), at(to)));
            }
        };
        if state.is_lasting.is_on() {
            return Some(self.of_stretches(
                statistic,
                length,
                [from, to].map(|time| time.min(event)),
                to - to.min(event),
            ));
        }
        let now = (state.output, state.output);
        match statistic {
            _ if to < event => Some(now),
            Statistic::Min | Statistic::Max => Some(hull(now, Number::read(state.latest.value))),
            Statistic::Rise | Statistic::Fall | Statistic::Count => Some(hull(now, Number::read(0.0))),
            _ => None,
        }
    }

    /// The times are no later than the next event, and the span goes on for `beyond` after them.
    fn of_stretches(&self, statistic: Statistic, length: Micros, times: [Micros; 2], beyond: Micros) -> Bounds {
        let [first, last] =
            times.map(|time| lasting::summary(self.view, statistic, length, time + shift(self.function, self.stretch)));
        let value = |statistic, summary| lasting::output(self.view, statistic, summary);
        let (start, end, latest) =
            (value(statistic, first), value(statistic, last), self.view.track.state.latest.value);
        let [mean, deviation] = [Statistic::Avg, Statistic::Stddev].map(|statistic| value(statistic, last).value);
        let (share, seconds) = (beyond.min(length) as f64 / length as f64, time::seconds(beyond));
        let mut known = hull((start, start), end);
        if statistic == Statistic::Stddev && times[0] < times[1] {
            // The variance of a mixture bulges between those of its ends.
            let bulge = (mean - value(Statistic::Avg, first).value) / 2.0;
            known.1.value = libm::sqrt(known.1.value * known.1.value + bulge * bulge);
        }
        let later = match statistic {
            _ if beyond == 0 => return known,
            Statistic::TimeTrue if latest != 0.0 => [(end.value + seconds).min(time::seconds(length)); 2],
            Statistic::TimeTrue => [(end.value - seconds).max(0.0); 2],
            Statistic::Increase => [0.0; 2],
            Statistic::Stddev => [0.0, libm::sqrt(deviation * deviation + share * (latest - mean) * (latest - mean))],
            // By Cauchy and Schwarz, what leaves cannot be further than this from the mean.
            _ => {
                let (drift, doubt) = (share * (latest - mean), deviation * libm::sqrt(share));
                [mean + drift.min(0.0) - doubt, mean + drift.max(0.0) + doubt]
            }
        };
        later.into_iter().fold(known, |bounds, value| hull(bounds, Number::with_error(value, end.error)))
    }
}
