//! The readings that an alert shows.

use std::collections::VecDeque;

use edgecep_core::{Evidence, EvidenceItem};

/// A longer run shows its first and its last readings, half and half.
pub const MAX_READINGS: usize = 500;

pub struct Readings<'a> {
    /// The oldest first.
    pub shown: Vec<EvidenceItem<'a>>,
    pub omitted: usize,
}

impl<'a> Readings<'a> {
    pub fn of(evidence: &'a Evidence<'a>) -> Readings<'a> {
        let (mut newest, mut oldest, mut omitted) = (Vec::<EvidenceItem<'a>>::new(), VecDeque::new(), 0);
        evidence.for_each(|item| {
            let covers = |other: &EvidenceItem<'_>| {
                other.time == item.time && item.values().all(|value| other.values().any(|own| own == value))
            };
            if item.is_sample() && newest.iter().any(covers) {
                return;
            } else if newest.len() < MAX_READINGS / 2 {
                return newest.push(item);
            } else if oldest.len() == MAX_READINGS / 2 {
                oldest.pop_front();
                omitted += 1;
            }
            oldest.push_back(item);
        });
        newest.extend(oldest);
        newest.reverse();
        if newest.iter().all(|reading| reading.step.is_none()) {
            newest.sort_by_key(|reading| reading.time);
        }
        Readings { shown: newest, omitted }
    }
}
