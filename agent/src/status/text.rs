//! A status as `edgecep status` prints it.

use std::fmt::{self, Display};

use edgecep_core::SECOND;

use super::{Pool, Status};
use crate::units::{Length, Printable, Size, counted};

impl Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} (peak {})", self.used, self.capacity, self.peak)
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |seconds: i64| Length(seconds * SECOND);
        writeln!(f, "{}: edgecep {}, up for {}", Printable(&self.gateway), self.version, length(self.uptime_seconds))?;
        for (name, link) in [("source", &self.source), ("upstream", &self.upstream)] {
            let fault = link.fault.as_ref().map(|fault| format!(": {}", Printable(fault))).unwrap_or_default();
            writeln!(
                f,
                "  {name:9}{} {} for {}{fault}",
                link.url,
                if link.connected { "connected" } else { "NOT CONNECTED" },
                length(link.for_seconds)
            )?;
        }
        let (outbox, traffic) = (&self.outbox, &self.traffic);
        writeln!(
            f,
            "  outbox   {} waiting, {} delivered; {} of {}",
            outbox.waiting,
            outbox.delivered,
            Size(outbox.bytes),
            Size(outbox.limit)
        )?;
        writeln!(f, "  input    {} in {}", counted(traffic.readings, "reading"), counted(traffic.messages, "message"))?;
        writeln!(f, "  keys     {}", self.keys)?;
        if self.held.peak > 0 {
            writeln!(f, "  held     {}", self.held)?;
        }
        self.disk_fault.iter().try_for_each(|fault| writeln!(f, "  disk     CANNOT BE WRITTEN: {fault}"))?;
        self.troubles.iter().try_for_each(|(code, count)| writeln!(f, "  noticed  {code}: {count}"))?;
        self.unseen_fields.iter().try_for_each(|finding| writeln!(f, "  warning  {finding}"))?;

        writeln!(f, "\n{} raised", counted(self.alarms_raised, "alarm"))?;
        for alarm in &self.alarms {
            writeln!(
                f,
                "  {:9}{} for {}{}",
                Printable(&alarm.severity),
                Printable(&alarm.rule),
                Printable(&alarm.key),
                if alarm.shelved { " (shelved)" } else { "" }
            )?;
        }
        for shelf in &self.shelves {
            writeln!(
                f,
                "  shelved: {} for {}, {} left  {}",
                Printable(&shelf.rule),
                Printable(&shelf.key),
                length(shelf.seconds_left),
                Printable(&shelf.reason)
            )?;
        }

        let width = self.rules.iter().map(|rule| rule.name.chars().count()).fold(4, usize::max);
        writeln!(f, "\n{:width$} {:>10} {:>7} {:>7} {:>7}  room", "rule", "seen", "fired", "late", "dropped")?;
        self.rules.iter().try_for_each(|rule| {
            let pools: Vec<_> = rule.pools.iter().map(|(name, pool)| format!("{name} {pool}")).collect();
            let counts = rule.counts;
            writeln!(
                f,
                "{:width$} {:>10} {:>7} {:>7} {:>7}  {}",
                Printable(&rule.name),
                counts.seen,
                counts.fired,
                counts.late,
                counts.dropped,
                pools.join(", ")
            )
        })
    }
}
