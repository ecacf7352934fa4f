//! Turns the syntax of a condition into the core's nodes.

use std::ops::Range;

use edgecep_core::program::{Comparison, Expr, ExprId, MAX_EXPR_DEPTH, MAX_EXPR_NODES, Reduction, Source, StepId};
use edgecep_core::{SECOND, Value};

use super::builder::{Need, RuleBuilder};
use super::lexer::{Mistake, Name};
use super::syntax::{self, Form, Syntax};
use crate::config::rule::Condition;
use crate::config::span_within;
use crate::diagnostic::{Diagnostic, Span, nearest};
use crate::words::{classify, classify_spelt};

const NOTICE_MISSING: &str = "to notice a missing value, use a rule with `silent_for` and `field`";

/// Where in a rule a condition stands.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    /// The names of a pattern's steps, each with its id unless it is negative. Empty outside a pattern.
    pub steps: &'a [(&'a str, Option<StepId>)],
    /// How many of them the condition may look at.
    pub visible: usize,
    /// The condition being true works against an alert.
    pub inverted: bool,
    /// Even in a pattern, a field stands for its latest value.
    pub reads_latest: bool,
    /// A window is the sensor's, and knows nothing of a run.
    pub is_in_window: bool,
    /// It is tested on each reading, and `changed` means by that reading.
    pub is_counted: bool,
    /// A sensor may well lack a setting that is named here.
    pub is_optional: bool,
}

pub struct Lowering<'a, 'b> {
    pub builder: &'a mut RuleBuilder<'b>,
    /// The setting that is lowered, and where in it the expression begins.
    written: (&'a Condition, usize),
    pub place: Place<'a>,
    depth: usize,
    nodes: usize,
}

pub type Lowered = Result<ExprId, Mistake>;

impl RuleBuilder<'_> {
    pub fn condition(&mut self, condition: &Condition, place: Place<'_>) -> Result<ExprId, Diagnostic> {
        self.lower((condition, 0..condition.len()), place, |lowering, syntax| {
            lowering.builder.spellings.insert(condition.span.start, syntax.to_string());
            lowering.truth(syntax)
        })
    }

    /// A value that is only shown, which is a part of some text.
    pub fn expression(&mut self, text: &Condition, part: Range<usize>, place: Place<'_>) -> Result<ExprId, Diagnostic> {
        self.lower((text, part), place, |lowering, syntax| lowering.value(syntax, Need::Anything))
    }

    fn lower(
        &mut self,
        (text, part): (&Condition, Range<usize>),
        place: Place<'_>,
        root: impl FnOnce(&mut Lowering<'_, '_>, &Syntax) -> Lowered,
    ) -> Result<ExprId, Diagnostic> {
        let (written, parsed) = ((text, part.start), syntax::parse(&text[part.clone()]));
        let lowered = parsed
            .and_then(|syntax| root(&mut Lowering { builder: self, written, place, depth: 0, nodes: 0 }, &syntax));
        lowered.map_err(|mistake| {
            let at = part.start + mistake.at.start..part.start + mistake.at.end;
            let error = span_within(&self.config.sources, text, at).error(mistake.message);
            mistake.help.into_iter().fold(error, Diagnostic::help)
        })
    }
}

/// The value of a literal.
fn constant(syntax: &Syntax) -> Option<Value<'_>> {
    match &syntax.form {
        Form::Number(number) => Some(Value::Number(*number)),
        Form::Duration(length) => Some(Value::Number(*length as f64 / SECOND as f64)),
        Form::Text(text) => Some(classify_spelt(text).unwrap_or(Value::Text(text))),
        Form::Name(name) if name.is_word("true") || name.is_word("false") => Some(Value::Bool(name.is_word("true"))),
        _ => None,
    }
}

fn may_be_text(syntax: &Syntax) -> bool {
    match (&syntax.form, constant(syntax)) {
        (_, Some(value)) => value.text().is_some(),
        (Form::Call(function, arguments), _) if function == "if" => arguments.iter().skip(1).any(may_be_text),
        (Form::Call(function, _), _) => ["prev", "last", "first", "of"].contains(&function.as_str()),
        (form, _) => matches!(form, Form::Name(_)),
    }
}

impl<'a> Lowering<'a, '_> {
    pub fn text_of(&self, syntax: &Syntax) -> &'a str {
        &self.written.0[self.written.1..][syntax.at.clone()]
    }

    pub fn span_of(&self, syntax: &Syntax) -> Span {
        let (text, start) = self.written;
        span_within(&self.builder.config.sources, text, start + syntax.at.start..start + syntax.at.end)
    }

    pub fn optionally<T>(&mut self, is_optional: bool, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outside = self.place;
        self.place.is_optional |= is_optional;
        let lowered = lower(self);
        self.place = outside;
        lowered
    }

    pub fn push(&mut self, expr: Expr, syntax: &Syntax) -> Lowered {
        self.nodes += 1;
        if self.nodes > MAX_EXPR_NODES || self.builder.out.exprs.len() > usize::from(ExprId::MAX) - MAX_EXPR_NODES {
            return Err(Mistake::new(
                &syntax.at,
                format!("a condition has at most {MAX_EXPR_NODES} parts, and a configuration about 60,000"),
            ));
        }
        Ok(self.builder.push(expr, self.text_of(syntax)))
    }

    /// Lowers what is to be `levels` further down the tree.
    fn below<T>(
        &mut self,
        levels: usize,
        syntax: &Syntax,
        lower: impl FnOnce(&mut Self) -> Result<T, Mistake>,
    ) -> Result<T, Mistake> {
        self.depth += levels;
        // The pattern compiler and the functions add up to three levels of their own.
        let lowered = if self.depth + 3 > MAX_EXPR_DEPTH { Err(syntax::too_deep(&syntax.at)) } else { lower(self) };
        self.depth -= levels;
        lowered
    }

    pub fn truth(&mut self, syntax: &Syntax) -> Lowered {
        match &syntax.form {
            Form::Text(_) | Form::Duration(_) => {
                Err(Mistake::new(&syntax.at, "this is not a condition").help("compare it with something"))
            }
            Form::Number(_) if self.depth > 0 => Err(Mistake::new(&syntax.at, "a number alone is not a condition")
                .help("compare each value, or use a list: code in [1, 2]")),
            form => self.optionally(matches!(form, Form::Name(_)), |this| this.value(syntax, Need::Number)),
        }
    }

    pub fn value(&mut self, syntax: &Syntax, need: Need) -> Lowered {
        self.below(1, syntax, |this| this.value_here(syntax, need))
    }

    fn value_here(&mut self, syntax: &Syntax, need: Need) -> Lowered {
        if let Some(value) = constant(syntax) {
            if value.text().is_some_and(|text| classify(text).is_none()) {
                return Err(Mistake::new(&syntax.at, "a field with this value is missing, so it never equals it")
                    .help(NOTICE_MISSING));
            } else if matches!(need, Need::Number | Need::Digits) && value.number().is_none() {
                return Err(Mistake::new(&syntax.at, "expected a number, found text")
                    .help("text can only be compared with ==, != and `in`"));
            }
            self.nodes += 1;
            return Ok(self.builder.constant(value, self.text_of(syntax)));
        }
        let expr = match &syntax.form {
            Form::Name(name) => self.name(name, syntax, need)?,
            Form::Call(function, arguments) => self.call(function, arguments, syntax, need)?,
            Form::Not(negated) => {
                self.place.inverted ^= true;
                let negated = self.truth(negated);
                self.place.inverted ^= true;
                Expr::Not(negated?)
            }
            Form::Arithmetic(operator, sides) => {
                Expr::Arithmetic(*operator, self.value(&sides[0], Need::Number)?, self.value(&sides[1], Need::Number)?)
            }
            Form::Compare(comparison, sides) => self.comparison(*comparison, &sides[0], &sides[1], syntax)?,
            Form::In(value, options) => self.join(options, syntax, Expr::Or, &|this, option| {
                let equal = this.comparison(Comparison::Equal, value, option, syntax)?;
                this.push(equal, syntax)
            })?,
            Form::All(parts) => self.join(parts, syntax, Expr::And, &Self::truth)?,
            Form::Any(parts) => self.join(parts, syntax, Expr::Or, &Self::truth)?,
            Form::Number(_) | Form::Duration(_) | Form::Text(_) => unreachable!("literals are constants"),
        };
        self.push(expr, syntax)
    }

    /// Joins parts in a balanced tree, so that a long list is not a deep one.
    fn join(
        &mut self,
        parts: &[Syntax],
        whole: &Syntax,
        node: fn(ExprId, ExprId) -> Expr,
        lower: &dyn Fn(&mut Self, &Syntax) -> Lowered,
    ) -> Result<Expr, Mistake> {
        let (left, right) = parts.split_at(parts.len() / 2);
        let mut half = |parts: &[Syntax]| match parts {
            [] => self.push(Expr::Number(0.0), whole),
            [part] => self.below(1, whole, |this| lower(this, part)),
            _ => self
                .below(1, whole, |this| this.join(parts, whole, node, lower))
                .and_then(|expr| self.push(expr, whole)),
        };
        Ok(node(half(left)?, half(right)?))
    }

    fn comparison(
        &mut self,
        comparison: Comparison,
        left: &Syntax,
        right: &Syntax,
        whole: &Syntax,
    ) -> Result<Expr, Mistake> {
        let is_equality = matches!(comparison, Comparison::Equal | Comparison::Unequal);
        if is_equality && may_be_text(left) && may_be_text(right) {
            let literal = constant(right).or(constant(left));
            if literal
                .and_then(Value::text)
                .is_some_and(|text| text.contains('*') && text.contains(char::is_alphanumeric))
            {
                let (field, pattern) = if constant(right).is_some() { (left, right) } else { (right, left) };
                let warning = self.span_of(pattern).warning("a `*` here stands only for itself");
                self.builder.out.warnings.push(warning.help(format!(
                    "write like({}, {})",
                    self.text_of(field),
                    self.text_of(pattern)
                )));
            }
            let need = if literal.and_then(Value::number).is_some() { Need::Spelling } else { Need::Text };
            let sides = |this: &mut Self| Ok(Expr::Same(this.value(left, need)?, this.value(right, need)?));
            let same = self.optionally(literal.is_some(), |this| this.below(1, whole, sides))?;
            return Ok(if comparison == Comparison::Equal { same } else { Expr::Not(self.push(same, whole)?) });
        }
        self.check_share_of_time(left, right);
        let is_flag = matches!(constant(right), Some(Value::Bool(_)));
        let a = self.optionally(is_flag, |this| this.value(left, Need::Number))?;
        if let (Expr::Field(source, field), Some(limit)) =
            (self.builder.out.exprs[usize::from(a)], constant(right).and_then(Value::number))
        {
            // The field's own node stays just before, for explanations to show.
            return Ok(Expr::Threshold(comparison, source, field, limit));
        }
        Ok(Expr::Compare(comparison, a, self.value(right, Need::Number)?))
    }

    fn name(&mut self, name: &Name, syntax: &Syntax, need: Need) -> Result<Expr, Mistake> {
        if let Some((step, field)) = self.step_field(name, syntax)? {
            return Ok(Expr::Over(Reduction::Last, step, self.builder.field(field, need)));
        }
        if ["null", "none", "nan"].iter().any(|word| name.is_word(word)) {
            return Err(Mistake::new(&syntax.at, "a missing value cannot be compared").help(NOTICE_MISSING));
        }
        if let Some((head, _)) = name.split().filter(|_| !self.place.steps.is_empty() && !name.quoted) {
            let span = self.span_of(syntax);
            self.builder.dotted.push((name.path.clone(), head.len(), span));
        }
        let (is_setting, field) =
            (self.builder.config.sensors.names.contains(&name.path), self.builder.field(&name.path, need));
        self.builder.use_of(field).is_needed |= is_setting && !self.place.is_optional;
        let is_current = !(self.place.steps.is_empty() || self.place.reads_latest || is_setting);
        Ok(Expr::Field(if is_current { Source::Current } else { Source::Latest }, field))
    }

    /// Reads `a.f` as a step and a field, if there is a step `a`.
    pub fn step_field<'n>(&self, name: &'n Name, syntax: &Syntax) -> Result<Option<(StepId, &'n str)>, Mistake> {
        let known = name.split().filter(|(head, _)| self.place.steps.iter().any(|(step, _)| step == head));
        known.map(|(head, field)| Ok((self.step(head, syntax)?, field))).transpose()
    }

    pub fn step(&self, name: &str, syntax: &Syntax) -> Result<StepId, Mistake> {
        let mistake = |message: String| Mistake::new(&syntax.at, message);
        match self.place.steps.iter().enumerate().find(|(_, (step, _))| *step == name) {
            Some(_) if self.place.is_in_window => {
                Err(mistake("a window is over all of a sensor's readings, so it cannot look at a step".into()))
            }
            Some((_, (_, None))) => Err(mistake(format!("`{name}` is a negative step, so it takes no readings"))),
            Some((index, _)) if index >= self.place.visible => {
                Err(mistake(format!("step `{name}` comes later, so it has taken nothing yet")))
            }
            Some((_, (_, Some(id)))) => Ok(*id),
            None if self.place.steps.is_empty() => Err(mistake("only a pattern has steps to look at".into())),
            None => {
                let near = nearest(name, self.place.steps.iter().map(|(step, _)| *step));
                let steps = crate::diagnostic::quoted_list(self.place.steps.iter().map(|(step, _)| step));
                Err(mistake(format!("there is no step `{name}`"))
                    .help(near.map_or(format!("the steps are {steps}"), |near| format!("did you mean `{near}`?"))))
            }
        }
    }
}
