//! Mistakes in a configuration, shown under the text at fault.

use std::io::IsTerminal;
use std::ops::{Deref, Range};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::config::Sources;

/// A stretch of one of a configuration's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn new(file: usize, range: Range<usize>) -> Span {
        Span { file, start: range.start, end: range.end }
    }

    pub fn error(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { is_error: true, span: self, message: message.into(), help: None, is_secret: false }
    }

    pub fn warning(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { is_error: false, ..self.error(message) }
    }
}

/// A setting, and where it was written.
#[derive(Clone, Debug, Default)]
pub struct Located<T> {
    pub value: T,
    pub span: Span,
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub is_error: bool,
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
    is_secret: bool,
}

impl Diagnostic {
    pub fn help(self, help: impl Into<String>) -> Diagnostic {
        Diagnostic { help: Some(help.into()), ..self }
    }

    /// Suggests the nearest of `known`, or else lists them.
    pub fn suggest<'a>(self, written: &str, known: impl IntoIterator<Item = &'a str>) -> Diagnostic {
        let known: Vec<_> = known.into_iter().collect();
        match nearest(written, known.iter().copied()) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if known.is_empty() => self,
            None => self.help(format!("the choices are {}", quoted_list(known.iter().take(40)))),
        }
    }

    /// The text at fault may hold a password, so only its line number is shown.
    pub fn secret(self) -> Diagnostic {
        Diagnostic { is_secret: true, ..self }
    }

    pub fn render(&self, sources: &Sources) -> String {
        let file = &sources.files[self.span.file];
        let (start, end) =
            (file.text.floor_char_boundary(self.span.start), file.text.ceil_char_boundary(self.span.end));
        let line_start = file.text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = file.text[start..].find('\n').map_or(file.text.len(), |newline| start + newline);
        let line = &file.text[line_start..line_end];
        let level = if self.is_error { Level::ERROR } else { Level::WARNING };
        let number = file.text[..start].matches('\n').count() + 1;
        let mut report = if self.is_secret || may_hold_secret(line) {
            level.primary_title(&self.message).element(annotate_snippets::Origin::path(&file.path).line(number))
        } else {
            let marked = AnnotationKind::Primary.span(start - line_start..end.clamp(start, line_end) - line_start);
            level
                .primary_title(&self.message)
                .element(Snippet::source(line).line_start(number).path(&file.path).annotation(marked))
        };
        if let Some(help) = &self.help {
            report = report.element(Level::HELP.message(help));
        }
        let coloured = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        (if coloured { Renderer::styled() } else { Renderer::plain() }).render(&[report])
    }
}

fn may_hold_secret(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    let sets_one = ["pas", "pw", "secret", "token"].iter().any(|word| {
        line.match_indices(word).any(|(at, _)| {
            let rest = line[at..].trim_start_matches(|c: char| c.is_ascii_alphabetic()).trim_start_matches(['"', ' ']);
            rest.starts_with(['=', ':']) && !rest.starts_with("==")
        })
    });
    sets_one || (line.contains("://") && line.contains('@'))
}

/// The known name that `written` is most likely a slip for.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    let closeness = |name: &str| {
        let name = name.to_lowercase();
        let (shorter, longer) = if name.len() < written.len() { (&name, &written) } else { (&written, &name) };
        let similarity = strsim::normalized_damerau_levenshtein(&name, &written);
        if shorter.len() >= 3 && longer.contains(shorter.as_str()) {
            similarity.max(0.6 + similarity / 10.0)
        } else {
            similarity
        }
    };
    let scored = known.into_iter().map(|name| (closeness(name), name)).filter(|&(closeness, _)| closeness >= 0.6);
    scored.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, name)| name)
}

pub fn quoted_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// A wrong call or configuration, already put into words. It ends the program with status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl UsageError {
    pub fn new(message: impl std::fmt::Display) -> UsageError {
        UsageError(format!("error: {message}"))
    }

    /// There is no such thing by this name.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> UsageError {
        let help = Span::default().error("").suggest(name, known).help.map(|help| format!("; {help}"));
        UsageError::new(format!("there is no {what} `{name}`{}", help.unwrap_or_default()))
    }

    pub fn of(diagnostics: &[Diagnostic], sources: &Sources) -> UsageError {
        let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error).take(20);
        UsageError(errors.map(|error| error.render(sources)).collect::<Vec<_>>().join("\n\n"))
    }
}

impl std::fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}
