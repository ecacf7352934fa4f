//! Checks a program once, so that the engine can index its tables without doubt.

use super::*;

/// The part of a program that is out of bounds or refers to something that is not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Invalid {
    /// Its limits, or the size of a table.
    Limits,
    /// An input.
    Input,
    /// This rule.
    Rule(RuleId),
}

impl Program<'_> {
    /// Checks every index and bound in the program.
    pub fn verify(&self) -> Result<(), Invalid> {
        self.verify_to_depth(MAX_EXPR_DEPTH)
    }

    /// The same, for a small stack: conditions may nest only this deep.
    pub fn verify_to_depth(&self, max_depth: usize) -> Result<(), Invalid> {
        let Limits { keys, runs, points, held, key_bytes, text_bytes } = self.limits;
        let within_limits = [keys, runs, points, held].iter().all(|room| (1..=MAX_ROOM).contains(room))
            && [key_bytes, text_bytes].iter().all(|bytes| (1..=MAX_TEXT_BYTES).contains(bytes))
            && self.inputs.len() <= MAX_INPUTS
            && self.rules.len() <= MAX_RULES;
        if !within_limits {
            return Err(Invalid::Limits);
        }
        if !self.inputs.iter().all(|input| are_durations(&[input.lateness, input.patience, input.forget_after])) {
            return Err(Invalid::Input);
        }
        let mut next_field = 0;
        for (id, rule) in self.rules.iter().enumerate() {
            // Rules share no entry of `rule_fields`: the engine threads one list per field through it.
            if rule.fields.range().start < next_field || !(RuleCheck { program: self, rule, max_depth }).passes() {
                return Err(Invalid::Rule(id as RuleId));
            }
            next_field = rule.fields.range().end;
        }
        Ok(())
    }
}

fn are_durations(lengths: &[Micros]) -> bool {
    lengths.iter().all(|length| (0..=MAX_DURATION).contains(length))
}

fn all<T>(span: Span, table: &[T], passes: impl FnMut(&T) -> bool) -> bool {
    table.get(span.range()).is_some_and(|entries| entries.iter().all(passes))
}

struct RuleCheck<'a> {
    program: &'a Program<'a>,
    rule: &'a Rule,
    max_depth: usize,
}

impl RuleCheck<'_> {
    fn passes(&self) -> bool {
        let kind_passes = match &self.rule.kind {
            RuleKind::When(when) => {
                when.count > 0
                    && are_durations(&[when.lasting, when.clear_lasting, when.repeat])
                    && self.condition(when.condition)
                    && when.clear.is_none_or(|clear| self.condition(clear))
            }
            RuleKind::Silence(silence) => silence.after > 0 && are_durations(&[silence.after, silence.repeat]),
            RuleKind::Pattern(pattern) => self.pattern(pattern),
        };
        kind_passes && are_durations(&[self.rule.cooldown]) && self.fields() && self.trackers()
    }

    fn fields(&self) -> bool {
        let text_words = Cell::text_words(self.program.limits.text_bytes);
        let mut next = 1;
        all(self.rule.fields, self.program.rule_fields, |field| {
            usize::from(field.field) < self.program.fields.len()
                && (field.cell.words == 1 || field.cell.words == text_words)
                && core::mem::replace(&mut next, field.cell.end()) == field.cell.start()
        })
    }

    fn cell(&self, cell: Cell) -> bool {
        self.rule.fields.of(self.program.rule_fields).iter().any(|field| field.cell == cell)
    }

    fn field(&self, source: Source, cell: Cell) -> bool {
        self.cell(cell) && (source != Source::Previous || self.rule.keeps_previous)
    }

    fn trackers(&self) -> bool {
        let mut count = 0;
        all(self.rule.trackers, self.program.trackers, |tracker| {
            count += 1;
            let function_passes = match tracker.function {
                Function::Window(_, Extent::Time(length)) => length > 0 && are_durations(&[length]),
                Function::Window(_, Extent::Count(values)) => values > 0,
                Function::Median(values) => (1..=MAX_MEDIAN).contains(&values.into()),
                Function::Baseline => true,
            };
            function_passes && self.cell(tracker.cell) && tracker.through.is_none_or(|at| u32::from(at) + 1 < count)
        })
    }

    fn pattern(&self, pattern: &Pattern) -> bool {
        pattern.steps.len as usize <= MAX_STEPS
            && pattern.takes_per_run > 0
            && are_durations(&[pattern.within])
            && self.waits(pattern, pattern.starts)
            && all(pattern.steps, self.program.steps, |step| {
                step.condition.is_none_or(|condition| self.condition(condition)) && self.waits(pattern, step.then)
            })
    }

    fn waits(&self, pattern: &Pattern, waits: Span) -> bool {
        waits.len as usize <= MAX_WAITS
            && all(waits, self.program.waits, |wait| {
                !matches!(wait.target, Target::Step(step, _) if u32::from(step) >= pattern.steps.len)
                    && (usize::from(wait.repeats)..=MAX_LEVELS).contains(&wait.kept_levels.into())
                    && are_durations(&[wait.limit])
                    && (wait.limit == 0 || pattern.has_limits)
                    && all(wait.guards, self.program.guards, |guard| self.condition(guard.condition))
            })
    }

    fn condition(&self, root: ExprId) -> bool {
        self.expr(root, 1, &mut 0)
    }

    fn expr(&self, id: ExprId, depth: usize, nodes: &mut usize) -> bool {
        *nodes += 1;
        if depth > self.max_depth || *nodes > MAX_EXPR_NODES {
            return false;
        }
        let Some(&expr) = self.program.exprs.get(usize::from(id)) else { return false };
        match expr {
            Expr::Number(_) | Expr::Text(..) | Expr::Count(_) | Expr::Elapsed(_) => true,
            Expr::Field(source, cell) | Expr::Threshold(_, source, cell, _) => self.field(source, cell),
            Expr::Changed(cell) => self.field(Source::Previous, cell),
            Expr::Over(_, _, cell) => self.cell(cell),
            Expr::Tracker(index) => u32::from(index) < self.rule.trackers.len,
            Expr::Abs(a) | Expr::OrZero(a) | Expr::Not(a) => self.expr(a, depth + 1, nodes),
            Expr::Bit(a, b)
            | Expr::Arithmetic(_, a, b)
            | Expr::Compare(_, a, b)
            | Expr::Same(a, b)
            | Expr::And(a, b)
            | Expr::Or(a, b) => self.expr(a, depth + 1, nodes) && self.expr(b, depth + 1, nodes),
        }
    }
}
