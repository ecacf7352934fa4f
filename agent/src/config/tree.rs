//! TOML and JSON as one kind of tree, in which every value knows where it was written.

use jiter::{Jiter, JiterError, Peek};
use toml::de::{DeTable, DeValue};

use super::Sources;
use crate::diagnostic::{Diagnostic, Located, Span};

const MAX_JSON_DEPTH: usize = 32;

pub type Node = Located<Item>;

#[derive(Clone, Debug)]
pub enum Item {
    Text(String),
    Number(f64),
    Bool(bool),
    List(Vec<Node>),
    Table(Vec<(Located<String>, Node)>),
}

impl Item {
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Item::Table(entries) = self else { return None };
        entries.iter().find(|(name, _)| name.value == key).map(|(_, node)| node)
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Item::Text(text) = self { Some(text) } else { None }
    }
}

/// A file is JSON if it begins with a brace, which TOML cannot.
pub fn parse(sources: &Sources, file: usize) -> Result<Node, Diagnostic> {
    let text = &sources.files[file].text;
    if text.trim_start().starts_with('{') {
        let mut reader = JsonReader { jiter: Jiter::new(text.as_bytes()), text, file };
        let root = reader.jiter.peek().map_err(Stop::from).and_then(|peek| reader.node(peek, 0));
        return root.and_then(|root| Ok(reader.jiter.finish().map(|()| root)?)).map_err(|stop| match stop {
            Stop::Syntax(error) => {
                Span::new(file, error.index..error.index + 1).error(format!("invalid JSON: {}", error.error_type))
            }
            Stop::Refused(diagnostic) => diagnostic,
        });
    }
    let root = DeTable::parse(text).map_err(|error| {
        let diagnostic =
            Span::new(file, error.span().unwrap_or_default()).error(format!("invalid TOML: {}", error.message()));
        if error.message().contains("quoted") || error.message().contains("number") {
            diagnostic.help("text, durations and conditions go in double quotes: for = \"5m\"")
        } else {
            diagnostic
        }
    })?;
    from_toml(&DeValue::Table(root.into_inner()), Span::new(file, 0..0))
}

fn from_toml(value: &DeValue<'_>, span: Span) -> Result<Node, Diagnostic> {
    let child = |value: &toml::Spanned<DeValue<'_>>| from_toml(value.get_ref(), Span::new(span.file, value.span()));
    let number = |number: Option<f64>| {
        number.filter(|n| n.is_finite()).map(Item::Number).ok_or_else(|| span.error("this number is out of range"))
    };
    let value = match value {
        DeValue::String(text) => Item::Text(text.to_string()),
        DeValue::Integer(whole) => {
            number(i64::from_str_radix(whole.as_str(), whole.radix()).ok().map(|whole| whole as f64))?
        }
        DeValue::Float(float) => number(float.as_str().parse().ok())?,
        DeValue::Boolean(flag) => Item::Bool(*flag),
        DeValue::Datetime(time) => Item::Text(time.to_string()),
        DeValue::Array(items) => Item::List(items.iter().map(child).collect::<Result<_, _>>()?),
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, value)| {
                Ok((
                    Located { value: key.get_ref().to_string(), span: Span::new(span.file, key.span()) },
                    child(value)?,
                ))
            });
            Item::Table(entries.collect::<Result<_, Diagnostic>>()?)
        }
    };
    Ok(Node { value, span })
}

enum Stop {
    Syntax(JiterError),
    Refused(Diagnostic),
}

impl From<JiterError> for Stop {
    fn from(error: JiterError) -> Stop {
        Stop::Syntax(error)
    }
}

struct JsonReader<'a> {
    jiter: Jiter<'a>,
    text: &'a str,
    file: usize,
}

impl JsonReader<'_> {
    fn node(&mut self, peek: Peek, depth: usize) -> Result<Node, Stop> {
        let start = self.jiter.current_index();
        let refused = |message: &str| Stop::Refused(Span::new(self.file, start..start + 1).error(message));
        let value = match peek {
            _ if depth > MAX_JSON_DEPTH => return Err(refused("this is nested too deeply")),
            Peek::Null => return Err(refused("a setting cannot be null: leave it out instead")),
            Peek::True | Peek::False => Item::Bool(self.jiter.known_bool(peek)?),
            Peek::String => Item::Text(self.jiter.known_str()?.to_owned()),
            Peek::Array => {
                let (mut items, mut next) = (Vec::new(), self.jiter.known_array()?);
                while let Some(peek) = next {
                    items.push(self.node(peek, depth + 1)?);
                    next = self.jiter.array_step()?;
                }
                Item::List(items)
            }
            Peek::Object => self.object(depth)?,
            _ => Item::Number(self.jiter.known_float(peek)?),
        };
        Ok(Node { value, span: Span::new(self.file, start..self.jiter.current_index()) })
    }

    fn object(&mut self, depth: usize) -> Result<Item, Stop> {
        let (mut entries, mut seen) = (Vec::new(), std::collections::HashSet::new());
        let mut from = self.jiter.current_index();
        let mut next = self.jiter.known_object()?.map(str::to_owned);
        while let Some(name) = next {
            let written = &self.text[from..self.jiter.current_index()];
            let span =
                Span::new(self.file, from + written.find('"').unwrap_or(0)..from + written.rfind('"').unwrap_or(0) + 1);
            if !seen.insert(name.clone()) {
                return Err(Stop::Refused(span.error(format!("`{name}` is set twice"))));
            }
            let peek = self.jiter.peek()?;
            entries.push((Located { value: name, span }, self.node(peek, depth + 1)?));
            from = self.jiter.current_index();
            next = self.jiter.next_key()?.map(str::to_owned);
        }
        Ok(Item::Table(entries))
    }
}

/// Where part of a string's value lies in its file, whatever quotes and escapes it was written with.
pub fn span_within(sources: &Sources, string: &Located<String>, part: std::ops::Range<usize>) -> Span {
    let written = &sources.files[string.span.file].text[string.span.start..string.span.end];
    let quotes = if written.starts_with("\"\"\"") || written.starts_with("'''") { 3 } else { 1 };
    let locate = |offset: usize| {
        let mut at = quotes.min(written.len());
        for c in string.value[..string.value.floor_char_boundary(offset)].chars() {
            let rest = &written[at..];
            // An escape, or a line break that the value lacks, is passed over up to what it stands for.
            at += match rest.as_bytes() {
                [b'\\', b'u', ..] if written.starts_with('"') => 6,
                [b'\\', b'"' | b'\\' | b'n' | b't' | b'/', ..] if written.starts_with('"') => 2,
                _ => rest.find(c).unwrap_or(0) + c.len_utf8(),
            };
            at = written.ceil_char_boundary(at);
        }
        string.span.start + at
    };
    let end = locate(part.end.max(part.start + 1));
    let first = string.value.get(part.start..).and_then(|rest| rest.chars().next());
    let start = first.map_or(end, |c| locate(part.start + c.len_utf8()) - c.len_utf8());
    Span::new(string.span.file, start..end.max(start + 1))
}
