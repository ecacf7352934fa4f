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
    /// A column.
    Column,
    /// This rule.
    Rule(RuleId),
}

impl Program<'_> {
    /// Checks every index and bound in the program.
    pub fn verify(&self) -> Result<(), Invalid> {
        let Limits { keys, runs, points, held, key_bytes, text_bytes } = self.limits;
        let within_limits = [keys, runs, points].iter().all(|room| (1..=MAX_ROOM).contains(room))
            && held <= MAX_ROOM
            && [key_bytes, text_bytes].iter().all(|bytes| (1..=MAX_TEXT_BYTES).contains(bytes))
            && self.inputs.len() <= MAX_INPUTS
            && (1..=MAX_STAGES).contains(&self.stages.len())
            && self.rules.len() <= MAX_RULES;
        if !within_limits {
            return Err(Invalid::Limits);
        }
        if !self.inputs.iter().all(|input| are_durations(&[input.lateness, input.forget_after])) {
            return Err(Invalid::Input);
        }
        if !self.columns.iter().all(|column| self.has_all_of(column))
            || !self.columns.is_sorted_by_key(|column| column.fingerprint)
        {
            return Err(Invalid::Column);
        }
        let mut next_field = 0;
        for (id, rule) in self.rules.iter().enumerate() {
            // Rules share no entry of `rule_fields`: the engine threads one list per column through it.
            if rule.fields.range().start < next_field || !(RuleCheck { program: self, rule }).passes() {
                return Err(Invalid::Rule(id as RuleId));
            }
            next_field = rule.fields.range().end;
        }
        Ok(())
    }

    fn has_all_of(&self, column: &Column) -> bool {
        let has_origin = match column.origin {
            Origin::Calendar(calendar) => {
                let offsets = calendar.zone.of(self.zone_offsets);
                offsets.is_sorted_by_key(|offset| offset.from_minute)
                    && offsets.iter().all(|offset| offset.seconds.unsigned_abs() <= 2 * 86_400)
            }
            _ => true,
        };
        has_origin && usize::from(column.field) < self.fields.len() && usize::from(column.stage) < self.stages.len()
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
}

impl RuleCheck<'_> {
    fn passes(&self) -> bool {
        let Some(&stage) = self.program.stages.get(usize::from(self.rule.stage)) else { return false };
        let kind_passes = match &self.rule.kind {
            RuleKind::When(when) => {
                when.count > 0
                    && are_durations(&[when.repeat])
                    && self.wait(when.lasting)
                    && self.wait(when.clear_lasting)
                    && self.condition(when.condition)
                    && when.clear.is_none_or(|clear| self.condition(clear))
            }
            RuleKind::Silence(silence) => {
                stage == Stage::Arrival && self.wait(silence.after) && are_durations(&[silence.repeat])
            }
            RuleKind::Pattern(pattern) => self.pattern(pattern),
        };
        kind_passes && are_durations(&[self.rule.cooldown]) && self.fields() && self.counters() && self.trackers()
    }

    fn column(&self, id: ColumnId) -> Option<&Column> {
        self.program.columns.get(id as usize)
    }

    fn fields(&self) -> bool {
        self.rule.fields.len as usize <= MAX_RULE_FIELDS
            && all(self.rule.fields, self.program.rule_fields, |field| {
                self.column(field.column).is_some_and(|column| column.stage == self.rule.stage)
            })
    }

    /// Only later rules may read a count, so that judging the rules in order settles all.
    fn counters(&self) -> bool {
        let so_far = self.program.rule_fields.get(..self.rule.fields.range().end).unwrap_or_default();
        all(self.rule.counters, self.program.counters, |counter| {
            let origin = if counter.target == CountFor::Site { Origin::SiteCount } else { Origin::KeyCount };
            self.column(counter.column).is_some_and(|column| column.origin == origin)
                && so_far.iter().all(|field| field.column != counter.column)
        })
    }

    fn field(&self, source: Source, field: FieldRef) -> bool {
        let own = self.program.rule_fields.get(field as usize);
        let column = own.filter(|_| self.rule.fields.range().contains(&(field as usize)));
        let column = column.and_then(|own| self.column(own.column));
        column.is_some_and(|column| source != Source::Previous || column.keeps_previous)
    }

    fn wait(&self, wait: Wait) -> bool {
        match wait {
            Wait::Fixed(length) => are_durations(&[length]),
            Wait::Setting(field) => self.field(Source::Latest, field),
        }
    }

    fn trackers(&self) -> bool {
        all(self.rule.trackers, self.program.trackers, |tracker| {
            let function_passes = match tracker.function {
                Function::Window(_, Extent::Time(length)) => length > 0 && are_durations(&[length]),
                Function::Window(Statistic::TimeTrue | Statistic::Increase, _) => false,
                Function::Window(_, Extent::Count(values)) => values > 0,
                Function::Median(values) => (1..=MAX_MEDIAN).contains(&values.into()),
                Function::Baseline | Function::KnownFor => true,
            };
            function_passes && self.condition(tracker.subject)
        })
    }

    fn pattern(&self, pattern: &Pattern) -> bool {
        pattern.steps.len as usize <= MAX_STEPS
            && pattern.events_per_run > 0
            && are_durations(&[pattern.within])
            && self.transitions(pattern, pattern.starts)
            && all(pattern.steps, self.program.steps, |step| {
                step.condition.is_none_or(|condition| self.condition(condition)) && self.transitions(pattern, step.then)
            })
    }

    fn transitions(&self, pattern: &Pattern, transitions: Span) -> bool {
        transitions.len as usize <= MAX_TRANSITIONS
            && all(transitions, self.program.transitions, |transition| {
                !matches!(transition.target, Target::Step(step, _) if u32::from(step) >= pattern.steps.len)
                    && (usize::from(transition.repeats)..=MAX_LEVELS).contains(&transition.kept_levels.into())
                    && are_durations(&[transition.limit])
                    && (transition.limit == 0 || pattern.has_limits)
                    && all(transition.guards, self.program.guards, |guard| {
                        self.condition(guard.condition)
                            && !matches!(
                                guard.effect,
                                Effect::EndsIfHeld(MAX_GREEDY_UNTILS..) | Effect::LetsGo(MAX_GREEDY_UNTILS..)
                            )
                    })
            })
    }

    fn condition(&self, root: ExprId) -> bool {
        self.expr(root, 1, &mut 0)
    }

    fn expr(&self, id: ExprId, depth: usize, nodes: &mut usize) -> bool {
        *nodes += 1;
        if depth > MAX_EXPR_DEPTH || *nodes > MAX_EXPR_NODES {
            return false;
        }
        let Some(&expr) = self.program.exprs.get(usize::from(id)) else { return false };
        match expr {
            Expr::Field(source, field) | Expr::Threshold(_, source, field, _) => self.field(source, field),
            Expr::Changed(field) => self.field(Source::Previous, field),
            Expr::Over(_, _, field) => self.field(Source::Current, field),
            Expr::Tracker(index) => u32::from(index) < self.rule.trackers.len,
            _ => expr.operands().all(|operand| self.expr(operand, depth + 1, nodes)),
        }
    }
}
