//! What a replay read, what it skipped and why.

use std::collections::BTreeMap;

use crate::units::counted;

const MAX_COMPLAINTS: usize = 20;

#[derive(Debug, Default)]
pub struct Summary {
    pub readings: u64,
    pub sensors: u32,
    /// Rows or messages in which every value was missing.
    pub without_values: u64,
    /// Messages on topics that no input has.
    pub unwanted: u64,
    pub first_unwanted_topic: Option<String>,
    pub skipped: BTreeMap<&'static str, u64>,
    /// What is wrong with the first few bad lines.
    pub complaints: Vec<String>,
    pub more_complaints: u64,
    /// Choices that were made for the user.
    pub remarks: Vec<String>,
    /// Fields and sensors that rules name, and that never came.
    pub unseen: Vec<String>,
    pub troubles: BTreeMap<&'static str, u64>,
}

impl Summary {
    pub fn complain(&mut self, line: u64, complaint: &str) {
        if self.complaints.len() < MAX_COMPLAINTS {
            self.complaints.push(format!("line {line}: {complaint}"));
        } else {
            self.more_complaints += 1;
        }
    }

    pub fn skip(&mut self, line: u64, reason: &'static str, complaint: &str) {
        *self.skipped.entry(reason).or_default() += 1;
        self.complain(line, &format!("{complaint}; skipped"));
    }

    /// All that the user should know before trusting the alerts.
    pub fn warnings(&self) -> Vec<String> {
        let more = (self.more_complaints > 0)
            .then(|| format!("and {} like those", counted(self.more_complaints, "more line")));
        let no_topic = self
            .first_unwanted_topic
            .as_ref()
            .filter(|_| self.readings == 0)
            .map(|topic| format!("no reading came of it; no input's `topic` fits, for one, `{topic}`"));
        self.complaints.iter().cloned().chain(more).chain(no_topic).chain(self.unseen.iter().cloned()).collect()
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", counted(self.readings, "reading"), counted(self.sensors, "sensor"))?;
        let harmless = [("no value", self.without_values), ("no input for the topic", self.unwanted)];
        let reasons: Vec<_> = self
            .skipped
            .iter()
            .map(|(reason, count)| (*reason, *count))
            .chain(harmless)
            .filter(|&(_, count)| count > 0)
            .collect();
        for (label, counts) in [("skipped", reasons), ("noticed", self.troubles.clone().into_iter().collect())] {
            let counts: Vec<_> = counts.iter().map(|(reason, count)| format!("{count} ({reason})")).collect();
            if !counts.is_empty() {
                write!(f, "; {label} {}", counts.join(", "))?;
            }
        }
        Ok(())
    }
}
