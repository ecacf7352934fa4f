//! JSON as devices really write it, and bare values such as `21.5` or `ON`.

use jiter::{Jiter, JiterError, Peek};

use super::{Collector, Interest, Raw};

/// Below this depth nothing is looked at. The parser itself refuses what is nested 200 deeper still.
const MAX_DEPTH: usize = 32;

pub enum Failure {
    Syntax(JiterError),
    Refused(String),
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Failure {
        Failure::Syntax(error)
    }
}

impl Failure {
    pub fn describe(self, format: &str) -> String {
        match self {
            Failure::Syntax(error) => format!("invalid {format}: {} at byte {}", error.error_type, error.index),
            Failure::Refused(reason) => reason,
        }
    }
}

#[derive(Default)]
pub struct Parser {
    /// Where strings with escapes are spelt out.
    tape: Vec<u8>,
    mended: String,
}

impl Parser {
    /// Has `read` go through a payload. If that fails on a bare `nan`, it is given a mended one, and told so.
    pub fn parse(
        &mut self,
        payload: &str,
        mut read: impl for<'p> FnMut(&mut Jiter<'p>, &'p str, bool) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut attempt = |text: &str, is_retry| {
            let mut jiter = Jiter::with_tape(text.as_bytes(), std::mem::take(&mut self.tape));
            let result = read(&mut jiter, text, is_retry);
            self.tape = jiter.into_tape();
            result
        };
        match attempt(payload, false) {
            Err(_) if mend_bare_words(payload, &mut self.mended) => attempt(&self.mended, true),
            result => result,
        }
    }
}

/// A payload without the padding that firmware leaves around it.
pub fn trimmed(payload: &str) -> &str {
    payload.trim_matches(|c: char| c.is_ascii_whitespace() || c == '\0' || c == '\u{feff}')
}

/// `path` is scratch space. After a failure, the collector may have been given part of the payload.
pub fn read<'p>(
    jiter: &mut Jiter<'p>,
    payload: &'p str,
    path: &mut String,
    collector: &mut impl Collector,
) -> Result<(), Failure> {
    let mut walk = Walk { jiter, payload, path, collector, records: None };
    walk.path.clear();
    match payload.as_bytes() {
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => walk.records()?,
        [b'{' | b'[', ..] => {
            let peek = walk.jiter.peek()?;
            walk.value(peek, 0)?;
            walk.jiter.finish()?;
            // Records come last, since they inherit what the rest of the message says.
            let Some(records) = walk.records.take() else { return Ok(()) };
            let tape = std::mem::replace(walk.jiter, Jiter::new(&[])).into_tape();
            (walk.payload, *walk.jiter) = (records, Jiter::with_tape(records.as_bytes(), tape));
            walk.records()?;
        }
        [b'"', .., b'"'] => walk.collector.bare(Raw::Text(walk.jiter.next_str()?)),
        _ => {
            walk.collector.bare(Raw::Text(payload));
            return Ok(());
        }
    }
    Ok(walk.jiter.finish()?)
}

/// Copies the payload with `null` for each bare `nan` or `inf`. Returns whether it has any.
pub fn mend_bare_words(payload: &str, mended: &mut String) -> bool {
    let (mut copied, mut at, bytes) = (0, 0, payload.as_bytes());
    mended.clear();
    while at < bytes.len() {
        let word = bytes[at..].iter().take_while(|byte| byte.is_ascii_alphabetic() || **byte == b'-').count();
        if bytes[at] == b'"' {
            at += 1;
            while bytes.get(at).is_some_and(|&byte| byte != b'"') {
                at += 1 + usize::from(bytes[at] == b'\\');
            }
        } else if word > 0
            && ["nan", "inf", "infinity", "ovf", "none"]
                .iter()
                .any(|known| payload[at..at + word].trim_start_matches('-').eq_ignore_ascii_case(known))
        {
            mended.extend([&payload[copied..at], "null"]);
            copied = at + word;
        }
        at += word.max(1);
    }
    mended.push_str(&payload[copied..]);
    copied > 0
}

struct Walk<'a, 'p, C> {
    jiter: &'a mut Jiter<'p>,
    payload: &'p str,
    path: &'a mut String,
    collector: &'a mut C,
    records: Option<&'p str>,
}

impl<C: Collector> Walk<'_, '_, C> {
    fn records(&mut self) -> Result<(), Failure> {
        let mut next = self.jiter.next_array()?;
        while let Some(peek) = next {
            self.collector.begin_record().map_err(Failure::Refused)?;
            self.path.clear();
            self.value(peek, 0)?;
            self.collector.end_record();
            next = self.jiter.array_step()?;
        }
        Ok(())
    }

    fn value(&mut self, peek: Peek, depth: usize) -> Result<(), Failure> {
        let start = self.jiter.current_index();
        let raw = match peek {
            Peek::Object | Peek::Array => return self.container(peek, depth),
            Peek::String => Raw::Text(self.jiter.known_str()?),
            Peek::True | Peek::False => Raw::Bool(self.jiter.known_bool(peek)?),
            Peek::Null => self.jiter.known_null().map(|()| Raw::Null)?,
            _ => {
                let length = self.jiter.known_number_bytes(peek)?.len();
                Raw::Numeral(&self.payload[start..start + length])
            }
        };
        if depth == 0 {
            self.collector.bare(raw)
        } else {
            self.collector.field(self.path, raw)
        }
        Ok(())
    }

    fn container(&mut self, peek: Peek, depth: usize) -> Result<(), Failure> {
        let (start, parent) = (self.jiter.current_index(), self.path.len());
        let interest = if depth == 0 { Interest::Descend } else { self.collector.interest(self.path) };
        if interest != Interest::Descend || depth > MAX_DEPTH {
            self.jiter.known_skip(peek)?;
            if interest == Interest::Records && peek == Peek::Array {
                self.records = Some(&self.payload[start..self.jiter.current_index()]);
            }
            return Ok(());
        }
        self.path.push_str(if depth == 0 { "" } else { "." });
        let stem = self.path.len();
        if peek == Peek::Object {
            let mut next = self.jiter.known_object()?;
            while let Some(name) = next {
                self.path.truncate(stem);
                self.path.push_str(name);
                let peek = self.jiter.peek()?;
                self.value(peek, depth + 1)?;
                next = self.jiter.next_key()?;
            }
        } else {
            let (mut next, mut index) = (self.jiter.known_array()?, 0u32);
            while let Some(peek) = next {
                self.path.truncate(stem);
                self.path.push_str(itoa::Buffer::new().format(index));
                self.value(peek, depth + 1)?;
                (next, index) = (self.jiter.array_step()?, index + 1);
            }
        }
        self.path.truncate(parent);
        Ok(())
    }
}
