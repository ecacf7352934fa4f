//! Runs the tests written in a configuration, in virtual time.

use std::fmt::Write;
use std::sync::Arc;

use edgecep_core::Timestamp;

use crate::alert::Published;
use crate::compile::Rulebook;
use crate::config::test::{Expected, Line, Test};
use crate::decode::{Decoder, Message, Problem};
use crate::diagnostic::Diagnostic;
use crate::pipeline::Output;
use crate::tools::replay::{Observer, Player, Summary};
use crate::units::{self, MILLISECOND, Printable};

struct Recorder<'a> {
    test: &'a Test,
    alerts: Vec<(Expected, String)>,
    notices: Vec<String>,
}

impl Output for Recorder<'_> {
    fn publish(&mut self, _: &Rulebook, alert: &Published<'_>) {
        if alert.is_notice() {
            self.notices.push(alert.message.into());
        } else if self.test.rules.is_empty() || self.test.rules.iter().any(|rule| rule.value == alert.rule) {
            let at = (alert.time.0 - self.test.start.0) / MILLISECOND * MILLISECOND;
            self.alerts.push((
                Expected { at, kind: alert.kind.into(), rule: alert.rule.into(), key: alert.key.into() },
                alert.message.into(),
            ));
        }
    }
}

impl Observer for Recorder<'_> {}

/// `hex:` begins binary. In text, `@5s` stands for that time of the test, in epoch milliseconds.
pub fn payload(line: &Line, start: Timestamp) -> Result<Vec<u8>, String> {
    if let Some(digits) = line.payload.strip_prefix("hex:") {
        return hex::decode(digits.trim()).map_err(|error| format!("the payload is not hexadecimal: {error}"));
    }
    let mut pieces = line.payload.split('@');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (length, rest) =
            piece.split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '.').unwrap_or(piece.len()));
        text += &units::parse_duration(length)
            .map_or_else(|_| format!("@{piece}"), |at| format!("{}{rest}", (start.0 + at) / MILLISECOND));
    }
    Ok(text.into_bytes())
}

/// Returns what is wrong, if the test fails.
pub fn run(book: &Arc<Rulebook>, test: &Test) -> anyhow::Result<Option<String>> {
    let render = |error: Diagnostic| Ok(Some(error.render(&book.config.sources)));
    if let Some(unknown) = test.rules.iter().find(|rule| book.find_rule(rule).is_err()) {
        return render(
            unknown
                .span
                .error(format!("there is no rule `{}`", unknown.value))
                .suggest(unknown, book.config.rule_names()),
        );
    }
    let mut player = Player::new(book, Recorder { test, alerts: Vec::new(), notices: Vec::new() }, true)?;
    let mut decoder = Decoder::new(book).with_catch_all();
    player.set_time(test.start);
    for line in &test.lines {
        let arrival = Timestamp(test.start.0 + line.at);
        let Some(topic) = &line.topic else {
            player.set_time(arrival);
            player.advance();
            continue;
        };
        let payload = match payload(line, test.start) {
            Ok(payload) => payload,
            Err(reason) => return render(line.span.error(reason)),
        };
        let message = Message { topic, payload: &payload, retained: line.retained };
        let outcome = player.play_message(&mut decoder, message, arrival);
        // A stamp that cannot be read costs the running agent no reading, so a test may well be about one.
        if let Some(problem) = outcome.problem.filter(|problem| !matches!(problem, Problem::Stamp(..))) {
            return render(line.span.error(format!("this message cannot be read: {problem}")));
        } else if !outcome.is_wanted && !decoder.covers(topic) {
            return render(line.span.error(format!("no input's `topic` fits `{topic}`")));
        }
    }
    let (recorder, _) = player.finish(false, Summary::default());
    Ok(compare(book, test, recorder))
}

/// Alerts of one instant can come in any order.
fn compare(book: &Rulebook, test: &Test, mut recorder: Recorder<'_>) -> Option<String> {
    let mut rows = Vec::new();
    for expected in &test.alerts {
        let found = recorder
            .alerts
            .iter()
            .position(|(alert, _)| *alert == expected.value)
            .map(|index| recorder.alerts.remove(index));
        rows.push((expected.at, Some(&expected.value), found));
    }
    rows.extend(recorder.alerts.into_iter().map(|alert| (alert.0.at, None, Some(alert))));
    if rows.iter().all(|(_, expected, actual)| expected.is_some() && actual.is_some()) {
        return None;
    }
    rows.sort_by_key(|row| row.0);
    let width = test.alerts.iter().map(|expected| expected.to_string().chars().count()).fold(8, usize::max);
    let mut text = test.name.span.error("the alerts are not those expected").render(&book.config.sources);
    // Writing to a string cannot fail.
    let _ = write!(text, "\n\n    {:width$}  actual", "expected");
    for (_, expected, actual) in rows {
        let mark = if expected.is_some() && actual.is_some() { ' ' } else { '!' };
        let actual = actual.map_or("-".into(), |(alert, message)| format!("{alert}  ({})", Printable(&message)));
        let _ = write!(text, "\n  {mark} {:width$}  {actual}", expected.map_or("-".into(), Expected::to_string));
    }
    recorder.notices.iter().for_each(|notice| _ = write!(text, "\n  notice: {notice}"));
    Some(text)
}
