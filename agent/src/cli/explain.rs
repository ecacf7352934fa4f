//! `edgecep explain`.

use std::io::Write;

use edgecep_core::Timestamp;
use jiff::tz::TimeZone;

use super::replay::{self, Playback};
use crate::compile::Rulebook;
use crate::decode::stamp::StampReader;
use crate::diagnostic::{UsageError, quoted_list};
use crate::tools::insight::{Account, Extent, Survey};
use crate::units::{Printable, counted, parse_duration};

#[derive(clap::Args)]
pub struct Arguments {
    /// The rule, if there are several
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// The sensor's key [default: the first with an alert, or the one that came nearest]
    #[arg(long, value_name = "KEY")]
    sensor: Option<String>,
    /// Show the readings around this time, in place of those around the alerts or the nearest miss
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Show every reading
    #[arg(long, conflicts_with = "at")]
    all: bool,
    #[command(flatten)]
    playback: Playback,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { rule, sensor, at, all, playback } = arguments;
    let whole = Rulebook::load(&playback.config)?;
    let name = match (rule, &whole.config.rules[..]) {
        (Some(name), _) => name,
        (None, [only]) => only.name.value.clone(),
        (None, _) => {
            return Err(UsageError::new(format!(
                "name the rule with --rule: {}",
                quoted_list(whole.config.rule_names())
            ))
            .into());
        }
    };
    let book = replay::narrow(whole, Some(&name))?;
    let (rule, zone) = (book.find_rule(&name)?, playback.table.time_zone.clone().unwrap_or_else(TimeZone::system));
    let read_time = |text: String| {
        StampReader { zone: zone.clone(), order: playback.table.date_order }
            .read(&text, Timestamp(0))
            // A table of elapsed seconds begins at the epoch.
            .or_else(|_| parse_duration(&text).map(Timestamp))
            .map_err(|_| UsageError::new(format!("`{text}` is not a time such as \"2025-03-12 14:03\"")))
    };
    let at = at.map(read_time).transpose()?;
    let sensor = sensor.as_deref().map(|key| book.config.sensors.key_of(key));
    let sensor = sensor.as_deref();

    let recording = playback.open(true)?;
    let (survey, summary) = playback.play(recording.try_clone()?, &book, |_| Survey::new(&book, rule, sensor, at))?;
    playback.account(&summary)?;
    let mut stdout = std::io::stdout().lock();
    let Some((key, findings)) = survey.choose() else {
        return Ok(writeln!(stdout, "\n{}", survey.why_nothing_was_seen(&book))?);
    };
    let others = if sensor.is_none() && survey.sensors() > 1 {
        format!(" (one of {}; --sensor names another)", counted(survey.sensors(), "sensor"))
    } else {
        String::new()
    };
    writeln!(
        stdout,
        "\nRule `{name}`, sensor `{}`{others}\n\n{}",
        Printable(key),
        findings.headline(&book, rule, &zone)
    )?;

    let extent = if all { Extent::All } else { Extent::Around(findings.focus(&book, rule)) };
    let (account, _) =
        playback.play(recording, &book, |_| Account::new(&book, rule, key, extent.clone(), zone.clone()))?;
    Ok(account.write_to(&mut stdout)?)
}
