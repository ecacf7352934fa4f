//! `[[input]]`: how messages become readings.

use edgecep_core::Micros;
use jiff::tz::TimeZone;

use super::table::{self, Parsed, Table};
use super::topic::TopicPattern;
use super::tree::{Item, Node};
use crate::diagnostic::{Located, Span};

#[derive(Clone, Debug)]
pub struct Input {
    pub name: Located<String>,
    pub topic: Option<TopicPattern>,
    pub exclude: Vec<TopicPattern>,
    pub format: Format,
    /// The fields that identify the sensor.
    pub key: Vec<String>,
    pub time: Option<String>,
    pub time_zone: Option<TimeZone>,
    pub date_order: Option<DateOrder>,
    pub lateness: Micros,
    pub hold: bool,
    pub forget_after: Micros,
    pub drop_repeats: Micros,
    /// A field whose value marks a message that may come twice.
    pub unique: Option<String>,
    /// The part of a payload that holds the measurements.
    pub root: Option<String>,
    /// An array in the payload with one reading in each element.
    pub records: Option<String>,
    pub tags: Option<Tags>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// JSON, or a bare value.
    #[default]
    Json,
    Senml,
    Influx,
    Sparkplug,
    Postcard,
}

const FORMATS: [(&str, Format); 5] = [
    ("json", Format::Json),
    ("senml", Format::Senml),
    ("influx", Format::Influx),
    ("sparkplug", Format::Sparkplug),
    ("postcard", Format::Postcard),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// The members of a record that hold a field's name and value.
#[derive(Clone, Debug)]
pub struct Tags {
    pub name: String,
    pub value: String,
    pub quality: Option<String>,
    /// What comes before the last of these in a name is the sensor.
    pub split: Option<String>,
}

/// A short name for a field of the payload, and how to clean it.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub path: String,
    pub cleaning: Cleaning,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cleaning {
    pub scale: f64,
    pub offset: f64,
    /// Bounds on the scaled value.
    pub valid: Option<(f64, f64)>,
    pub ignored_numbers: Vec<f64>,
    pub ignored_words: Vec<String>,
}

impl Cleaning {
    pub const NONE: Cleaning =
        Cleaning { scale: 1.0, offset: 0.0, valid: None, ignored_numbers: Vec::new(), ignored_words: Vec::new() };
}

const SETTINGS: [&str; 17] = [
    "name",
    "topic",
    "exclude",
    "format",
    "key",
    "time",
    "time_zone",
    "date_order",
    "lateness",
    "hold",
    "forget_after",
    "drop_repeats",
    "unique",
    "root",
    "records",
    "tags",
    "fields",
];

impl Input {
    /// An input with nothing set but a topic.
    pub fn plain(topic: Option<TopicPattern>, format: Format) -> Input {
        Input {
            name: Located { value: "input".into(), span: Span::default() },
            topic,
            exclude: Vec::new(),
            format,
            key: Vec::new(),
            time: None,
            time_zone: None,
            date_order: None,
            lateness: 0,
            hold: false,
            forget_after: 0,
            drop_repeats: 0,
            unique: None,
            root: None,
            records: None,
            tags: None,
            fields: Vec::new(),
        }
    }

    pub fn read(node: &Node, number: usize, forget_after: Micros) -> Parsed<Input> {
        let table = Table::new(node, "an input", &SETTINGS)?;
        let topic = table.get("topic", TopicPattern::read)?;
        let mut exclude = table.or_default("exclude", table::list(TopicPattern::read))?;
        if let Some(topic) = &topic {
            exclude.extend(exclude.clone().iter().map(|pattern| pattern.below(topic)));
        }
        let format = table.or_default("format", table::choice(&FORMATS))?;
        if format != Format::Json {
            table.forbid(&["root", "records", "tags", "time"], "is for JSON payloads; this format says that itself")?;
        }
        let read_zone = |node: &Node| table::time_zone(&table::text(node)?).map_err(|message| node.span.error(message));
        let date_orders = [("day-first", DateOrder::DayFirst), ("month-first", DateOrder::MonthFirst)];
        Ok(Input {
            name: table
                .get("name", table::name)?
                .unwrap_or_else(|| Located { value: format!("input-{number}"), span: node.span }),
            topic,
            exclude,
            format,
            key: table.or_default("key", table::list(field_name))?,
            time: table.get("time", field_name)?,
            time_zone: table.get("time_zone", read_zone)?,
            date_order: table.get("date_order", table::choice(&date_orders))?,
            lateness: table.or_default("lateness", table::duration)?,
            hold: table.or_default("hold", table::flag)?,
            forget_after: table.get("forget_after", table::positive_duration)?.unwrap_or(forget_after),
            drop_repeats: table.or_default("drop_repeats", table::duration)?,
            unique: table.get("unique", field_name)?,
            root: table.get("root", field_name)?,
            records: table.get("records", field_name)?,
            tags: table.get("tags", read_tags)?,
            fields: table.or_default("fields", |node| {
                table::entries(node)?.iter().map(|(name, node)| read_field(name, node)).collect()
            })?,
        })
    }
}

/// A field's name. The backticks or braces that it has in conditions and topics are allowed here too.
pub fn field_name(node: &Node) -> Parsed<String> {
    let name = table::text(node)?.replace('`', "");
    let name = name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(&name);
    if name.is_empty() { Err(node.span.error("a field's name cannot be empty")) } else { Ok(name.into()) }
}

fn read_tags(node: &Node) -> Parsed<Tags> {
    let table = Table::new(node, "`tags`", &["name", "value", "quality", "split"])?;
    Ok(Tags {
        name: table.require("name", field_name)?,
        value: table.require("value", field_name)?,
        quality: table.get("quality", field_name)?,
        split: table.get("split", |node| Ok(table::name(node)?.value))?,
    })
}

fn read_field(name: &Located<String>, node: &Node) -> Parsed<Field> {
    let mut field = Field { name: name.value.clone(), path: name.value.clone(), cleaning: Cleaning::NONE };
    if node.as_text().is_some() {
        return Ok(Field { path: field_name(node)?, ..field });
    }
    let table = Table::new(node, "a field", &["path", "scale", "offset", "valid", "ignore"])?;
    field.path = table.get("path", field_name)?.unwrap_or(field.path);
    field.cleaning.scale = table.get("scale", table::number)?.unwrap_or(1.0);
    field.cleaning.offset = table.or_default("offset", table::number)?;
    field.cleaning.valid = table.get("valid", |node| match table::list(table::number)(node)?[..] {
        [least, most] if least <= most => Ok((least, most)),
        _ => Err(node.span.error("expected the least and the greatest valid value, such as [-55, 125]")),
    })?;
    for ignored in table.node("ignore").map_or(&[][..], table::items) {
        match &ignored.value {
            Item::Text(word) => field.cleaning.ignored_words.push(word.clone()),
            _ => field.cleaning.ignored_numbers.push(table::number(ignored)?),
        }
    }
    Ok(field)
}
