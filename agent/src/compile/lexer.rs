//! Splits a condition into tokens.

use std::ops::Range;

use edgecep_core::Micros;

use crate::units;

/// A mistake, placed within the text of a condition.
#[derive(Debug)]
pub struct Mistake {
    pub at: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl Mistake {
    pub fn new(at: &Range<usize>, message: impl Into<String>) -> Mistake {
        Mistake { at: at.clone(), message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Mistake {
        Mistake { help: Some(help.into()), ..self }
    }
}

/// Words and quoted names, joined by dots.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub path: String,
    /// The length of the first part, which may name a step.
    pub head: usize,
    pub quoted: bool,
}

impl Name {
    pub fn is_word(&self, word: &str) -> bool {
        !self.quoted && self.path.eq_ignore_ascii_case(word)
    }

    /// The first part and the rest, if there are several.
    pub fn split(&self) -> Option<(&str, &str)> {
        Some((&self.path[..self.head], self.path.get(self.head + 1..)?))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Number(f64),
    Duration(Micros),
    Text(String),
    Name(Name),
    Symbol(&'static str),
    End,
}

const SYMBOLS: [&str; 16] = ["%", "<=", ">=", "==", "!=", "<", ">", "+", "-", "*", "/", "(", ")", "[", "]", ","];
/// What people bring from other languages, and how it is spelt here.
const FOREIGN: [(&str, &str); 11] = [
    ("=~", "like(code, 'E4*')"),
    ("!~", "not like(code, 'E4*')"),
    ("&&", "and"),
    ("||", "or"),
    ("=>", ">="),
    ("=<", "<="),
    ("<>", "!="),
    ("=", "=="),
    ("!", "not"),
    ("≥", ">="),
    ("≤", "<="),
];

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn word_length(text: &str) -> usize {
    text.find(|c| !is_word_char(c)).unwrap_or(text.len())
}

pub fn tokens(text: &str) -> Result<Vec<(Token, Range<usize>)>, Mistake> {
    let mut tokens = Vec::new();
    let mut start = 0;
    loop {
        start = text.len() - text[start..].trim_start().len();
        let rest = &text[start..];
        let Some(first) = rest.chars().next() else {
            let end = text.trim_end().len();
            tokens.push((Token::End, end..end));
            return Ok(tokens);
        };
        let (token, length) = match first {
            '0'..='9' => number(rest, start)?,
            '.' if rest[1..].starts_with(|c: char| c.is_ascii_digit()) => number(rest, start)?,
            '\'' | '"' => quoted(rest, start).map(|inner| (Token::Text(inner.into()), inner.len() + 2))?,
            _ if first == '`' || is_word_char(first) => name(rest, start)?,
            _ => symbol(rest, start, first)?,
        };
        tokens.push((token, start..start + length));
        start += length;
    }
}

fn quoted(rest: &str, start: usize) -> Result<&str, Mistake> {
    let (quote, inner) = rest.split_at(1);
    Ok(inner
        .split_once(quote)
        .ok_or_else(|| Mistake::new(&(start..start + rest.len()), format!("this {quote} is never closed")))?
        .0)
}

fn number(rest: &str, start: usize) -> Result<(Token, usize), Mistake> {
    let (value, digits) = fast_float2::parse_partial::<f64, _>(rest).unwrap_or((f64::NAN, 0));
    // `80%` is a mistake, and `80%x` a remainder.
    let is_remainder =
        rest[digits..].strip_prefix('%').is_some_and(|after| after.starts_with(|c| c == '(' || is_word_char(c)));
    let is_unit = |c| is_word_char(c) || ".°".contains(c) || (c == '%' && !is_remainder);
    let length = digits + rest[digits..].find(|c| !is_unit(c)).unwrap_or(rest.len() - digits);
    let (written, at) = (&rest[..length], start..start + length);
    let token = match written.strip_prefix("0x").map(|hex| u32::from_str_radix(hex, 16)) {
        Some(Ok(whole)) => Token::Number(whole.into()),
        _ if length == digits && value.is_finite() => Token::Number(value),
        _ if length == digits => return Err(Mistake::new(&at, "this number is out of range")),
        _ => Token::Duration(units::parse_duration(written).map_err(|message| {
            Mistake::new(&at, message).help("numbers have no unit, and a name with a hyphen or a leading digit goes in backticks: `DS18B20-1.Temperature`")
        })?),
    };
    Ok((token, length))
}

fn name(rest: &str, start: usize) -> Result<(Token, usize), Mistake> {
    let mut name = Name { path: String::new(), head: 0, quoted: false };
    let mut length = 0;
    loop {
        let is_first = length == 0;
        if rest[length..].starts_with('`') {
            let inner = quoted(&rest[length..], start + length)?;
            name.path.push_str(inner);
            (name.quoted, length) = (true, length + inner.len() + 2);
        } else {
            let word = word_length(&rest[length..]);
            name.path.push_str(&rest[length..length + word]);
            length += word;
        }
        if is_first {
            name.head = name.path.len();
        }
        if !rest[length..].strip_prefix('.').is_some_and(|next| next.starts_with(|c| c == '`' || is_word_char(c))) {
            return Ok((Token::Name(name), length));
        }
        name.path.push('.');
        length += 1;
    }
}

fn symbol(rest: &str, start: usize, first: char) -> Result<(Token, usize), Mistake> {
    let own = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol));
    match (own, FOREIGN.iter().find(|(foreign, _)| rest.starts_with(foreign))) {
        (own, Some((foreign, ours))) if own.is_none_or(|own| own.len() < foreign.len()) => {
            Err(Mistake::new(&(start..start + foreign.len()), format!("`{foreign}` is not an operator here"))
                .help(format!("did you mean `{ours}`?")))
        }
        (Some(own), _) => Ok((Token::Symbol(own), own.len())),
        (None, _) => Err(Mistake::new(&(start..start + first.len_utf8()), format!("unexpected `{first}`"))
            .help("text goes in 'single quotes', and a field with unusual characters in `backticks`")),
    }
}
