//! The grammar of conditions.

use std::fmt::{self, Display};
use std::ops::Range;

use edgecep_core::Micros;
use edgecep_core::program::{Arithmetic, Comparison, MAX_EXPR_DEPTH};

use super::lexer::{self, Mistake, Name, Token};

const MAX_CONDITION_BYTES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct Syntax {
    pub form: Form,
    pub at: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum Form {
    Number(f64),
    Duration(Micros),
    Text(String),
    Name(Name),
    Call(String, Vec<Syntax>),
    Not(Box<Syntax>),
    Arithmetic(Arithmetic, Box<[Syntax; 2]>),
    Compare(Comparison, Box<[Syntax; 2]>),
    In(Box<Syntax>, Vec<Syntax>),
    All(Vec<Syntax>),
    Any(Vec<Syntax>),
}

const COMPARISONS: [(&str, Comparison); 6] = [
    ("<", Comparison::Less),
    ("<=", Comparison::AtMost),
    ("==", Comparison::Equal),
    ("!=", Comparison::Unequal),
    (">=", Comparison::AtLeast),
    (">", Comparison::Greater),
];
const SUMS: [(&str, Arithmetic); 2] = [("+", Arithmetic::Add), ("-", Arithmetic::Subtract)];
const PRODUCTS: [(&str, Arithmetic); 3] =
    [("*", Arithmetic::Multiply), ("/", Arithmetic::Divide), ("%", Arithmetic::Remainder)];

pub fn comparison_symbol(comparison: Comparison) -> &'static str {
    COMPARISONS.iter().find(|known| known.1 == comparison).map_or("", |known| known.0)
}

pub fn parse(text: &str) -> Result<Syntax, Mistake> {
    if text.len() > MAX_CONDITION_BYTES {
        return Err(Mistake::new(&(0..1), format!("a condition takes at most {MAX_CONDITION_BYTES} bytes")));
    }
    let mut parser = Parser { tokens: lexer::tokens(text)?, next: 0, depth: 0 };
    let syntax = parser.any()?;
    match parser.peek() {
        Token::End => Ok(syntax),
        Token::Name(_) if matches!(syntax.form, Form::Name(_)) => Err(parser
            .mistake("expected an operator")
            .help("a field with a space in its name goes in backticks: `Flow Rate`")),
        _ => Err(parser.mistake("expected an operator, `and`, `or` or the end of the condition")),
    }
}

pub fn too_deep(at: &Range<usize>) -> Mistake {
    Mistake::new(at, format!("a condition nests at most {MAX_EXPR_DEPTH} deep"))
}

struct Parser {
    tokens: Vec<(Token, Range<usize>)>,
    next: usize,
    depth: usize,
}

type Parsed = Result<Syntax, Mistake>;

impl Parser {
    fn peek(&self) -> &Token {
        &self.tokens[self.next].0
    }

    fn start(&self) -> usize {
        self.tokens[self.next].1.start
    }

    fn mistake(&self, message: &str) -> Mistake {
        Mistake::new(&self.tokens[self.next].1, message)
    }

    fn finish(&self, start: usize, form: Form) -> Syntax {
        Syntax { form, at: start..self.tokens[self.next - 1].1.end }
    }

    fn is_at(&self, offset: usize, spelling: &str) -> bool {
        match self.tokens.get(self.next + offset) {
            Some((Token::Symbol(symbol), _)) => *symbol == spelling,
            Some((Token::Name(name), _)) => name.is_word(spelling),
            _ => false,
        }
    }

    fn eat(&mut self, spelling: &str) -> bool {
        let found = self.is_at(0, spelling);
        self.next += usize::from(found);
        found
    }

    fn eat_one_of<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(spelling, _)| self.eat(spelling)).map(|found| found.1)
    }

    fn descend(&mut self) -> Result<(), Mistake> {
        self.depth += 1;
        if self.depth > MAX_EXPR_DEPTH { Err(too_deep(&self.tokens[self.next].1)) } else { Ok(()) }
    }

    fn nested(&mut self, parse: fn(&mut Parser) -> Parsed) -> Parsed {
        self.descend()?;
        let syntax = parse(self)?;
        self.depth -= 1;
        Ok(syntax)
    }

    fn any(&mut self) -> Parsed {
        self.joined("or", |parser| parser.joined("and", Parser::negation, Form::All), Form::Any)
    }

    fn joined(&mut self, word: &str, part: fn(&mut Parser) -> Parsed, form: fn(Vec<Syntax>) -> Form) -> Parsed {
        let start = self.start();
        let mut parts = vec![part(self)?];
        while self.eat(word) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { self.finish(start, form(parts)) })
    }

    fn negation(&mut self) -> Parsed {
        let start = self.start();
        // Before `)`, it is the name of a step.
        if !self.is_at(1, ")") && self.eat("not") {
            let negated = self.nested(Parser::negation)?;
            return Ok(self.finish(start, Form::Not(negated.into())));
        }
        self.comparison()
    }

    fn comparison(&mut self) -> Parsed {
        let start = self.start();
        let left = self.sum()?;
        let negated = self.is_at(1, "in") && self.eat("not");
        if self.eat("in") {
            if !self.eat("[") {
                return Err(self.mistake("expected a list, such as ['on', 'off']"));
            }
            let options = self.list("]")?;
            let within = self.finish(start, Form::In(left.into(), options));
            return Ok(if negated { self.finish(start, Form::Not(within.into())) } else { within });
        }
        let Some(comparison) = self.eat_one_of(&COMPARISONS) else { return Ok(left) };
        let right = self.sum()?;
        if COMPARISONS.iter().any(|(symbol, _)| self.is_at(0, symbol)) {
            return Err(self.mistake("comparisons cannot be chained").help("join two with `and`: 5 < t and t < 8"));
        }
        Ok(self.finish(start, Form::Compare(comparison, [left, right].into())))
    }

    fn sum(&mut self) -> Parsed {
        self.chain(&SUMS, |parser| parser.chain(&PRODUCTS, Parser::operand))
    }

    fn chain(&mut self, operators: &[(&str, Arithmetic)], part: fn(&mut Parser) -> Parsed) -> Parsed {
        let (start, depth) = (self.start(), self.depth);
        let mut left = part(self)?;
        while let Some(operator) = self.eat_one_of(operators) {
            self.descend()?;
            let right = part(self)?;
            left = self.finish(start, Form::Arithmetic(operator, [left, right].into()));
        }
        self.depth = depth;
        Ok(left)
    }

    fn operand(&mut self) -> Parsed {
        let start = self.start();
        let is_keyword = ["and", "or", "not", "in"].iter().any(|word| self.is_at(0, word)) && !self.is_at(1, ")");
        if is_keyword
            || !matches!(
                self.peek(),
                Token::Symbol("(" | "-" | "+")
                    | Token::Number(_)
                    | Token::Duration(_)
                    | Token::Text(_)
                    | Token::Name(_)
            )
        {
            return Err(self.mistake("expected a value, such as a number or a field"));
        }
        self.next += 1;
        let form = match self.tokens[self.next - 1].0.clone() {
            Token::Number(number) => Form::Number(number),
            Token::Duration(length) => Form::Duration(length),
            Token::Text(text) => Form::Text(text),
            Token::Name(name) if !name.quoted && self.eat("(") => {
                Form::Call(name.path.to_ascii_lowercase(), self.list(")")?)
            }
            Token::Name(name) => Form::Name(name),
            Token::Symbol("+") => self.nested(Parser::operand)?.form,
            Token::Symbol("-") => match self.nested(Parser::operand)? {
                Syntax { form: Form::Number(number), .. } => Form::Number(-number),
                negated => Form::Arithmetic(
                    Arithmetic::Multiply,
                    [Syntax { form: Form::Number(-1.0), at: start..start + 1 }, negated].into(),
                ),
            },
            _ => {
                let inner = self.nested(Parser::any)?;
                return if self.eat(")") { Ok(inner) } else { Err(self.mistake("expected `)`")) };
            }
        };
        Ok(self.finish(start, form))
    }

    fn list(&mut self, close: &str) -> Result<Vec<Syntax>, Mistake> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.nested(Parser::any)?);
            if !self.eat(",") && !self.is_at(0, close) {
                return Err(self.mistake(&format!("expected `,` or `{close}`")));
            }
        }
        Ok(items)
    }
}

/// One spelling for all the ways of writing a condition. Fingerprints are made of it, so it must not change.
impl Display for Syntax {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut group = |head: &str, first: Option<&Syntax>, rest: &[Syntax]| {
            write!(f, "({head}")?;
            first.into_iter().chain(rest).try_for_each(|part| write!(f, " {part}"))?;
            f.write_str(")")
        };
        match &self.form {
            Form::Number(number) => write!(f, "{number}"),
            Form::Duration(length) => write!(f, "{length}us"),
            Form::Text(text) => write!(f, "'{}:{text}", text.len()),
            Form::Name(name) => write!(f, "`{}:{}", name.head, name.path),
            Form::Call(function, arguments) => group(function, None, arguments),
            Form::Not(negated) => group("not", Some(negated), &[]),
            Form::Arithmetic(operator, sides) => group(
                SUMS.iter().chain(&PRODUCTS).find(|known| known.1 == *operator).map_or("", |known| known.0),
                None,
                &sides[..],
            ),
            Form::Compare(comparison, sides) => group(comparison_symbol(*comparison), None, &sides[..]),
            Form::In(value, options) => group("in", Some(value), options),
            Form::All(parts) => group("and", None, parts),
            Form::Any(parts) => group("or", None, parts),
        }
    }
}
