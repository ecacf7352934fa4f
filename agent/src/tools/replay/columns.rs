//! Fits a configuration's input to a table: which column is the time, and which the sensor.

use std::collections::BTreeSet;

use edgecep_core::{Timestamp, Value};
use jiff::tz::TimeZone;

use super::TableOptions;
use super::sample::Sample;
use crate::compile::{FieldOrigin, Rulebook};
use crate::config::input::{Cleaning, Format, Input, Tags};
use crate::decode::stamp::{StampError, StampReader};
use crate::diagnostic::{UsageError, quoted_list};
use crate::units::excerpt;
use crate::words::classify;

/// In order of preference, in lower case and without punctuation or a unit in brackets.
const TIME_NAMES: [&str; 17] = [
    "time",
    "timestamp",
    "datetime",
    "ts",
    "tst",
    "lastchanged",
    "lastupdated",
    "date",
    "recordedat",
    "receivedat",
    "createdat",
    "zeit",
    "zeitstempel",
    "datum",
    "epoch",
    "unixtime",
    "t",
];
const KEY_NAMES: [&str; 12] = [
    "key",
    "sensor",
    "sensorid",
    "sensorname",
    "device",
    "deviceid",
    "devicename",
    "entityid",
    "entity",
    "topic",
    "id",
    "name",
];
/// These may just as well number or describe each row.
const DOUBTFUL_KEY_NAMES: [&str; 2] = ["id", "name"];

fn bare(header: &str) -> String {
    header
        .split(['(', '['])
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// Whether a header is one that a table for this configuration might have.
pub fn is_known(book: &Rulebook, options: &TableOptions, header: &str) -> bool {
    let of_inputs = book
        .config
        .inputs
        .iter()
        .flat_map(|input| input.key.iter().chain(&input.time).chain(input.fields.iter().map(|field| &field.path)));
    let mut names = of_inputs
        .chain(&options.time)
        .chain(&options.key)
        .map(String::as_str)
        .chain(book.compiled.fields_from(FieldOrigin::Payload).map(|(_, name)| name));
    names.any(|name| name.eq_ignore_ascii_case(header))
        || [&TIME_NAMES[..], &KEY_NAMES].concat().contains(&bare(header).as_str())
}

pub struct Fitted {
    pub index: usize,
    pub input: Input,
    /// The column of the time, and that of the time of day if the first has only the date.
    pub time: (usize, Option<usize>),
    pub remarks: Vec<String>,
}

struct Fitting<'a> {
    book: &'a Rulebook,
    sample: &'a Sample,
    options: &'a TableOptions,
    remarks: Vec<String>,
}

pub fn fit(book: &Rulebook, sample: &Sample, options: &TableOptions) -> Result<Fitted, UsageError> {
    let mut fitting = Fitting { book, sample, options, remarks: Vec::new() };
    let index = fitting.choose_input()?;
    let mut input = book.config.inputs[index].clone();
    let time = fitting.choose_time(&input)?;
    let has_field_level = input.topic.as_ref().is_some_and(|topic| topic.names().any(|name| name == "field"));
    let column =
        |names: [&str; 2]| names.iter().find_map(|name| sample.find(name)).map(|index| sample.columns[index].clone());
    input.tags = match (column(["field", "_field"]), column(["value", "_value"])) {
        (Some(name), Some(value)) if has_field_level => Some(Tags { name, value, quality: None, split: None }),
        _ => input.tags.filter(|tags| sample.find(&tags.name).is_some()),
    };
    input.key = fitting.choose_key(&input, time.0)?;
    // A column under a field's short name holds values that are scaled already.
    for field in
        input.fields.iter_mut().filter(|field| sample.find(&field.path).is_none() && sample.find(&field.name).is_some())
    {
        (field.path, field.cleaning) =
            (field.name.clone(), Cleaning { scale: 1.0, offset: 0.0, ..field.cleaning.clone() });
    }
    let says_utc = sample.columns[time.0].to_lowercase().contains("utc");
    input.time_zone = options.time_zone.clone().or(says_utc.then_some(TimeZone::UTC)).or(input.time_zone);
    input.date_order = options.date_order.or(input.date_order);
    (input.topic, input.format, input.records, input.time) =
        (None, Format::Json, None, Some(sample.columns[time.0].clone()));
    Ok(Fitted { index, input, time, remarks: fitting.remarks })
}

impl Fitting<'_> {
    fn column(&self, name: &str) -> Result<usize, UsageError> {
        self.sample
            .find(name)
            .ok_or_else(|| UsageError::unknown("column", name, self.sample.columns.iter().map(String::as_str)))
    }

    fn is_rule_field(&self, column: usize) -> bool {
        self.book.compiled.fields_from(FieldOrigin::Payload).any(|(_, name)| self.sample.find(name) == Some(column))
    }

    /// The input that names most columns, and of those the one whose rules do.
    fn choose_input(&mut self) -> Result<usize, UsageError> {
        let (config, program) = (&self.book.config, self.book.program());
        if let Some(name) = &self.options.input {
            return config
                .input_names()
                .position(|known| known == name)
                .ok_or_else(|| UsageError::unknown("input", name, config.input_names()));
        }
        let has = |name: &str| self.sample.find(name).is_some();
        let fitting_rules = || {
            program.rules.iter().filter(|rule| {
                self.book.columns_of(rule).any(|column| has(program.str(program.fields[usize::from(column.field)])))
            })
        };
        let score = |&(index, input): &(usize, &Input)| {
            let named = input
                .key
                .iter()
                .chain(&input.time)
                .chain(input.fields.iter().map(|field| &field.path))
                .filter(|name| has(name))
                .count();
            (
                program.rules.iter().any(|rule| rule.inputs >> index & 1 == 1),
                fitting_rules().filter(|rule| rule.inputs >> index & 1 == 1).count(),
                named,
            )
        };
        let index = config.inputs.iter().enumerate().rev().max_by_key(score).map_or(0, |(index, _)| index);
        if config.inputs.len() > 1 {
            self.remarks.push(format!(
                "the rows count as coming through input `{}`; --input names another",
                config.inputs[index].name.value
            ));
        }
        Ok(index)
    }

    fn choose_time(&mut self, input: &Input) -> Result<(usize, Option<usize>), UsageError> {
        let Sample { columns, values, .. } = self.sample;
        if let [date, rest @ ..] = &self.options.time[..] {
            return Ok((self.column(date)?, rest.first().map(|name| self.column(name)).transpose()?));
        }
        let stamps = StampReader { zone: TimeZone::UTC, order: None };
        let mostly = |column: usize, holds: &dyn Fn(&str) -> bool| {
            2 * values[column].iter().take(20).filter(|cell| holds(cell)).count() >= values[column].len().min(20)
        };
        let is_time = |cell: &str| stamps.read(cell, Timestamp(0)) != Err(StampError::Unreadable);
        let is_date = |cell: &str| is_time(cell) && cell.parse::<f64>().is_err();
        let is_time_of_day = |cell: &str| cell.contains(':') && is_time(&format!("2000-01-01 {cell}"));
        let filled = || (0..columns.len()).filter(|&column| !values[column].is_empty());
        let dates: Vec<usize> = filled().filter(|&column| mostly(column, &is_date)).collect();
        let day = dates.iter().copied().find(|&column| !values[column][0].contains(':'));
        let split = day.zip(filled().find(|&column| mostly(column, &is_time_of_day)));

        let configured = input.time.as_deref().and_then(|name| self.sample.find(name));
        let usable = |&column: &usize| mostly(column, &is_time) && !self.is_rule_field(column);
        let obvious = || {
            TIME_NAMES
                .iter()
                .find_map(|name| (0..columns.len()).filter(|&column| bare(&columns[column]) == *name).find(usable))
        };
        let found = configured.or_else(obvious).or((dates.len() == 1).then(|| dates[0]));
        match (found, split) {
            (found, Some((day, time))) if found.is_none_or(|found| found == day || found == time) => {
                Ok((day, Some(time)))
            }
            (Some(found), _) => Ok((found, None)),
            _ => Err(UsageError::new(format!(
                "cannot tell which column has the time: name it with --time. The columns are {}",
                self.column_list()
            ))),
        }
    }

    fn column_list(&self) -> String {
        quoted_list(self.sample.columns.iter().take(40).map(|column| excerpt(column)))
    }

    /// No columns means that the table is of one sensor.
    fn choose_key(&mut self, input: &Input, time: usize) -> Result<Vec<String>, UsageError> {
        let Sample { columns, values, .. } = self.sample;
        let path_of = |name: &String| {
            input.fields.iter().find(|short| short.name == *name).map_or(name.clone(), |short| short.path.clone())
        };
        if self.options.one_sensor || !self.options.key.is_empty() {
            return self.options.key.iter().map(|name| Ok(columns[self.column(name)?].clone())).collect();
        } else if input.key.iter().any(|name| self.sample.find(&path_of(name)).is_some())
            || input.tags.as_ref().is_some_and(|tags| tags.split.is_some())
        {
            return Ok(input.key.clone());
        }
        let distinct = |column: usize| values[column].iter().collect::<BTreeSet<_>>().len();
        let recurs = |column: usize| distinct(column) < values[column].len();
        let is_tag = |column: usize| {
            input.tags.as_ref().is_some_and(|tags| tags.name == columns[column] || tags.value == columns[column])
        };
        let others = || (0..columns.len()).filter(|&column| column != time && !is_tag(column));
        let is_obvious = |name: &str, column: usize| {
            bare(&columns[column]) == name
                && (!DOUBTFUL_KEY_NAMES.contains(&name) || (recurs(column) && !self.is_rule_field(column)))
        };
        if let Some(column) = KEY_NAMES.iter().find_map(|name| others().find(|&column| is_obvious(name, column))) {
            self.remarks.extend(
                (columns[column] != "key")
                    .then(|| format!("column `{}` names the sensor; --key names another", excerpt(&columns[column]))),
            );
            return Ok(vec![columns[column].clone()]);
        }
        let is_wordy = |column: usize| values[column].iter().all(|cell| matches!(classify(cell), Some(Value::Text(_))));
        // Sensors that are known by number show in that they take turns.
        let takes_turns = |column: usize| {
            let (cells, count) = (&values[column], distinct(column));
            let in_turn = cells.iter().zip(&cells[count..]).filter(|(earlier, later)| earlier == later).count();
            2 * count <= cells.len()
                && 4 * in_turn >= 3 * (cells.len() - count)
                && cells.windows(2).all(|pair| pair[0] != pair[1])
        };
        let suspect = others().find(|&column| {
            distinct(column) > 1 && !self.is_rule_field(column) && (is_wordy(column) || takes_turns(column))
        });
        let expects_sensors = !input.key.is_empty()
            || input.topic.as_ref().is_some_and(|topic| topic.filter().iter().any(|level| ["+", "#"].contains(level)));
        let shares_times = 4 * distinct(time) < 3 * values[time].len() && input.tags.is_none();
        let doubt = match suspect {
            Some(column) => format!("column `{}` may name several sensors", excerpt(&columns[column])),
            None if shares_times => "many rows share a time, so they may be of several sensors".into(),
            None => return Ok(Vec::new()),
        };
        let advice = "name the sensor's column with --key, or say --one-sensor";
        if expects_sensors && suspect.is_none_or(recurs) {
            return Err(UsageError::new(format!("{doubt}: {advice}. The columns are {}", self.column_list())));
        }
        self.remarks.push(format!("all rows count as one sensor, but {doubt}: {advice}"));
        Ok(Vec::new())
    }
}
