//! Compiles a pattern's steps, and refuses those that cannot work.

use edgecep_core::SECOND;
use edgecep_core::program::{
    self as core, Comparison, Effect, Expr, ExprId, Guard, MAX_GREEDY_UNTILS, MAX_ROOM, MAX_STEPS, MAX_TRANSITIONS,
    StepId, Target, Transition,
};

use super::automaton::{self, Node, Route};
use super::builder::RuleBuilder;
use super::lower::Place;
use super::{FieldOrigin, span_from};
use crate::config::rule::{AfterMatch, Pattern};
use crate::config::step::{Body, Step, StepRole, UNBOUNDED};
use crate::diagnostic::{Diagnostic, Located, nearest};

/// The room for readings is this many per run, unless the pattern is shorter.
pub const EVENTS_PER_RUN: u16 = 8;

pub type StepNames<'a> = Vec<(&'a str, Option<StepId>)>;

/// Every named step in order, with an id for each that takes readings.
pub fn step_names(steps: &[Step]) -> Result<StepNames<'_>, Diagnostic> {
    let mut names = StepNames::new();
    let mut pending: Vec<&Step> = steps.iter().rev().collect();
    while let Some(step) = pending.pop() {
        match &step.body {
            Body::Group(inner) => pending.extend(inner.iter().rev()),
            Body::Named(name) if names.iter().any(|(known, _)| *known == name.value) => {
                return Err(name.span.error(format!("another step is already called `{}`", name.value)));
            }
            Body::Named(name) if names.len() == MAX_STEPS => {
                return Err(name.span.error(format!("a pattern has at most {MAX_STEPS} steps")));
            }
            Body::Named(name) => {
                let id = names.iter().filter(|(_, id)| id.is_some()).count() as StepId;
                names.push((name, (!step.is_negative()).then_some(id)));
            }
        }
    }
    Ok(names)
}

pub fn compile(
    builder: &mut RuleBuilder<'_>,
    pattern: &Pattern,
    names: &StepNames<'_>,
) -> Result<core::Pattern, Diagnostic> {
    let nodes = compile_conditions(builder, &pattern.steps, names, &mut Counted::default())?;
    check_dotted_names(builder, names)?;
    let too_many = |_| {
        builder
            .rule
            .name
            .span
            .error(format!("after one step, at most {MAX_TRANSITIONS} things may come next"))
            .help("make fewer steps optional")
    };
    let (starts, successors) =
        (automaton::starts(&nodes).map_err(too_many)?, automaton::successors(&nodes, &[]).map_err(too_many)?);
    check_negative_steps(&pattern.steps, true)?;
    let routes = || successors.iter().flat_map(|(_, routes)| routes);
    if pattern.within == 0 && routes().any(|route| route.target == Target::EndAtDeadline && route.limit == 0) {
        let error = last_absence(&pattern.steps).map_or(builder.rule.name.span, |step| step.span);
        return Err(error
            .error("a pattern that can end in `not_followed_by` needs `within`")
            .help("say how long to wait: within = \"30s\""));
    }

    let has_limits = starts.iter().chain(routes()).any(|route| route.limit > 0);
    let (starts, first_step) = (push_transitions(builder, &starts), builder.out.steps.len());
    for (node, routes) in &successors {
        let then = push_transitions(builder, routes);
        let takes_changes = node.condition.is_some_and(|condition| builder.follow_changes(condition, true));
        builder.out.steps.push(core::Step { condition: node.condition, takes_changes, then });
    }
    let step_id = |name: &Located<String>| match names.iter().find(|(known, _)| *known == name.value) {
        Some((_, Some(id))) => Ok(*id),
        Some((_, None)) => Err(name.span.error("a negative step takes no reading to skip to")),
        None => Err(name
            .span
            .error(format!("there is no step `{}`", name.value))
            .suggest(name, names.iter().map(|(name, _)| *name))),
    };
    let (shortest, longest) = match_lengths(&pattern.steps);
    let match_length = if longest < u64::from(UNBOUNDED) { longest } else { shortest };
    Ok(core::Pattern {
        steps: span_from(first_step, &builder.out.steps),
        starts,
        within: pattern.within,
        has_limits,
        events_per_run: longest.min(EVENTS_PER_RUN.into()) as u16,
        match_length: match_length.min(MAX_ROOM.into()) as u32,
        after_match: match &pattern.after_match.value {
            AfterMatch::NoSkip => core::AfterMatch::NoSkip,
            AfterMatch::SkipToNext => core::AfterMatch::SkipToNext,
            AfterMatch::SkipPastLast => core::AfterMatch::SkipPastLast,
            AfterMatch::SkipToFirst(name) => core::AfterMatch::SkipToFirst(step_id(name)?),
            AfterMatch::SkipToLast(name) => core::AfterMatch::SkipToLast(step_id(name)?),
        },
        alert_on_match: pattern.alert_on_match,
        alert_on_timeout: pattern.alert_on_timeout.is_some(),
    })
}

#[derive(Default)]
struct Counted {
    /// The named steps so far: a condition can look at those, its own included.
    steps: usize,
    greedy_untils: u8,
}

fn compile_conditions<'a>(
    builder: &mut RuleBuilder<'_>,
    steps: &'a [Step],
    names: &StepNames<'_>,
    seen: &mut Counted,
) -> Result<Vec<Node<'a>>, Diagnostic> {
    let mut nodes = Vec::new();
    for step in steps {
        let (id, group) = match &step.body {
            Body::Group(inner) => (None, compile_conditions(builder, inner, names, seen)?),
            Body::Named(_) => (names[seen.steps].1, Vec::new()),
        };
        seen.steps += usize::from(matches!(step.body, Body::Named(_)));
        let place = |inverted| Place { steps: names, visible: seen.steps, inverted, ..Place::default() };
        let condition =
            step.condition.as_ref().map(|text| builder.condition(text, place(step.is_negative()))).transpose()?;
        let until = step.until.as_ref().map(|text| builder.condition(text, place(true))).transpose()?;
        let mut node = Node { step, id, group, condition, until, when_skipped: Vec::new(), when_left: Vec::new() };
        if let Some(id) = id.filter(|_| step.greedy && step.times.1 > 1) {
            guard_greedily(builder, &mut node, id, &mut seen.greedy_untils)?;
        }
        nodes.push(node);
    }
    Ok(nodes)
}

/// A reading that a greedy step would accept ends the branches that have gone past it, until the step can take
/// no more: its `until` has held, or its `gap` has run out.
fn guard_greedily(
    builder: &mut RuleBuilder<'_>,
    node: &mut Node<'_>,
    id: StepId,
    untils: &mut u8,
) -> Result<(), Diagnostic> {
    let (step, number) = (node.step, *untils);
    *untils += u8::from(node.until.is_some());
    if *untils > MAX_GREEDY_UNTILS {
        return Err(step.span.error(format!("a pattern has at most {MAX_GREEDY_UNTILS} greedy steps with `until`")));
    }
    let until = node.until;
    let guards = |accepted: ExprId| {
        let guard = |effect, condition| Guard { effect, condition, sees_changes: false };
        match until {
            Some(until) => vec![guard(Effect::LetsGo(number), until), guard(Effect::EndsIfHeld(number), accepted)],
            None => vec![guard(Effect::Ends, accepted)],
        }
    };
    let mut push = |expr| builder.push(expr, "a reading that the greedy step before would accept");
    let mut accepted = node.condition.unwrap_or_else(|| push(Expr::Number(1.0)));
    node.when_skipped = guards(accepted);
    if step.gap > 0 {
        let (elapsed, gap) = (push(Expr::Elapsed(id)), push(Expr::Number(step.gap as f64 / SECOND as f64)));
        let is_in_time = push(Expr::Compare(Comparison::Less, elapsed, gap));
        accepted = push(Expr::And(accepted, is_in_time));
    }
    if step.times.0 != step.times.1 {
        node.when_left = guards(accepted);
    }
    Ok(())
}

/// `x.f` with no step `x` is a nested field, unless it looks much more like a slip for a step.
fn check_dotted_names(builder: &mut RuleBuilder<'_>, names: &StepNames<'_>) -> Result<(), Diagnostic> {
    for (path, head, span) in std::mem::take(&mut builder.dotted) {
        let (step, field) = (&path[..head], &path[head + 1..]);
        let near = names
            .iter()
            .map(|(name, _)| *name)
            .filter(|name| strsim::damerau_levenshtein(name, step) <= 1 + usize::from(step.len() > 6));
        let near = nearest(step, near).filter(|_| step.len() > 2);
        let is_plain_field = builder.uses().any(|(name, origin, _)| name == field && origin == FieldOrigin::Payload);
        let is_declared = builder.config.inputs.iter().flat_map(|input| &input.fields).any(|known| known.name == path);
        let or_quote = format!("for a nested field of the reading, write `{path}` in backticks");
        if let Some(near) = near.filter(|_| !is_declared) {
            return Err(span
                .error(format!("there is no step `{step}`"))
                .help(format!("did you mean `{near}`? Or, {or_quote}")));
        } else if is_plain_field && !is_declared {
            return Err(span.error(format!("there is no step `{step}` to take `{field}` from")).help(or_quote));
        }
    }
    Ok(())
}

/// A negative step has a time of its own only where it ends the pattern.
fn check_negative_steps(steps: &[Step], ends_pattern: bool) -> Result<(), Diagnostic> {
    for (index, step) in steps.iter().enumerate() {
        let is_last = ends_pattern && index + 1 == steps.len();
        match &step.body {
            Body::Group(inner) => check_negative_steps(inner, is_last && step.times.1 == 1)?,
            Body::Named(_) if step.is_negative() && step.within > 0 && !is_last => {
                let error = step
                    .span
                    .error("a negative step guards the wait for the step after it, and has no `within` of its own");
                return Err(error.help("limit its condition instead: where = \"... and elapsed(a) < 60s\""));
            }
            Body::Named(_) => {}
        }
    }
    Ok(())
}

fn last_absence(steps: &[Step]) -> Option<&Step> {
    steps.iter().rev().find_map(|step| match &step.body {
        Body::Group(inner) => last_absence(inner),
        Body::Named(_) => Some(step).filter(|step| step.role == StepRole::NotFollowedBy),
    })
}

/// The least and the most readings in a match.
fn match_lengths(steps: &[Step]) -> (u64, u64) {
    steps.iter().filter(|step| !step.is_negative()).fold((0, 0), |(least, most): (u64, u64), step| {
        let once = if let Body::Group(inner) = &step.body { match_lengths(inner) } else { (1, 1) };
        let required = if step.optional { 0 } else { step.times.0 };
        (
            least.saturating_add(once.0.saturating_mul(required.into())),
            most.saturating_add(once.1.saturating_mul(step.times.1.into())),
        )
    })
}

fn push_transitions(builder: &mut RuleBuilder<'_>, routes: &[Route]) -> core::Span {
    let first = builder.out.transitions.len();
    for Route { target, mut guards, limit, counts, kept_levels, repeats, .. } in routes.iter().cloned() {
        for guard in &mut guards {
            guard.sees_changes = builder.follow_changes(guard.condition, true);
        }
        let out = &mut *builder.out;
        let first_guard = out.guards.len();
        out.guards.extend(guards);
        out.transitions.push(Transition {
            target,
            guards: span_from(first_guard, &out.guards),
            limit,
            counts,
            kept_levels,
            repeats,
        });
    }
    span_from(first, &builder.out.transitions)
}
