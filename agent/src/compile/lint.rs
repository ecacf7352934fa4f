//! Warnings about rules that will run, but perhaps not as their author hopes.

use edgecep_core::program::{
    AfterMatch, Comparison, Expr, ExprId, Link, Pattern, Program, Source, Target, Transition, Wait, When,
};

use super::{RuleInfo, first_reading};
use crate::config::rule::{self, Rule};
use crate::diagnostic::{Diagnostic, Span};

/// Finds a `clear` limit on the wrong side of the rule's own.
pub fn flapping(program: &Program<'_>, when: &When, clear: Span) -> Option<Diagnostic> {
    use Comparison::{AtLeast, AtMost, Greater, Less};
    let [raises, clears] = [when.condition, when.clear?].map(|id| program.exprs[usize::from(id)]);
    let (Expr::Threshold(up, Source::Latest, field, limit), Expr::Threshold(down, Source::Latest, other, reset)) =
        (raises, clears)
    else {
        return None;
    };
    let overlaps = match (up, down) {
        (AtLeast, AtMost) | (AtMost, AtLeast) if limit == reset => true,
        (Greater | AtLeast, Less | AtMost) => reset > limit,
        (Less | AtMost, Greater | AtLeast) => reset < limit,
        (Greater | AtLeast, Greater | AtLeast) | (Less | AtMost, Less | AtMost) => true,
        _ => false,
    };
    let warning =
        clear.warning("some values satisfy both `when` and `clear`, and would raise and clear the alarm by turns");
    (field == other && overlaps).then(|| warning.help("move this limit to the safe side of the other"))
}

/// Finds a rule that would alarm on each sensor's first reading.
pub fn hasty(
    program: &Program<'_>,
    (rule, info): (&edgecep_core::program::Rule, &RuleInfo),
    when: &When,
    span: Span,
) -> Option<Diagnostic> {
    let is_prompt = when.count == 1 && when.lasting == Wait::NONE;
    (is_prompt && first_reading::holds_at_once(program, rule, info, when.condition)).then(|| {
        let warning = span.warning("this holds on a sensor's first reading, while its window has nothing else in it");
        warning.help("wait for the window to fill: known_for(FIELD) >= LENGTH and ...")
    })
}

pub fn pattern(program: &Program<'_>, rule: &Rule, settings: &rule::Pattern, pattern: &Pattern) -> Vec<Diagnostic> {
    let steps = pattern.steps.of(program.steps);
    let transitions = || {
        (0..)
            .zip(steps)
            .flat_map(|(id, step)| step.then.of(program.transitions).iter().map(move |transition| (id, transition)))
    };
    let is_timed = |transition: &Transition| pattern.within > 0 || transition.limit > 0;
    let lingers = transitions().any(|(_, transition)| {
        !is_timed(transition) && matches!(transition.target, Target::Step(_, Link::FollowedBy | Link::FollowedByAny))
    });
    let doubles = transitions()
        .any(|(from, transition)| matches!(transition.target, Target::Step(to, Link::FollowedByAny) if to <= from));
    let can_wait = |transition: &Transition| transition.target != Target::End;
    let first_steps = pattern.starts.of(program.transitions).iter().filter_map(|transition| match transition.target {
        Target::Step(step, _) => Some(&steps[usize::from(step)]),
        _ => None,
    });
    let restarts = first_steps
        .filter(|step| step.then.of(program.transitions).iter().any(can_wait))
        .any(|step| step.condition.is_some_and(|id| lasts(program, id)));

    let (name, mut warnings) = (rule.name.span, Vec::new());
    let add_within = "add `within`, so that runs which lead nowhere end";
    if doubles {
        let warning =
            name.warning("this rule may run out of room: `allow_combinations` can double its runs with each reading");
        warnings
            .push(warning.help("keep `within` short and the step's condition narrow, or raise `runs` under [limits]"));
    } else if lingers {
        warnings.push(name.warning("this rule may run out of room: its runs can wait for ever").help(add_within));
    }
    if lingers && pattern.after_match != AfterMatch::NoSkip {
        warnings.push(
            settings
                .after_match
                .span
                .warning("a match may be held for ever, behind an earlier run that has no deadline")
                .help(add_within),
        );
    }
    if let Some(span) = settings.alert_on_timeout.filter(|_| {
        !transitions().any(|(_, transition)| {
            is_timed(transition) && transition.target != Target::EndAtDeadline && can_wait(transition)
        })
    }) {
        warnings.push(
            span.warning("this rule can never time out")
                .help("a timeout needs a step to wait for, and a `within` or `gap`"),
        );
    }
    if restarts && rule.cooldown == 0 && matches!(pattern.after_match, AfterMatch::NoSkip | AfterMatch::SkipToNext) {
        let warning = settings.steps[0]
            .span
            .warning("a run starts on every reading for as long as this condition lasts, and each can alert");
        warnings.push(warning.help(
            "begin at the change, with `prev` or `changed`; or set after_match = \"skip_past_last\" or a `cooldown`",
        ));
    }
    warnings
}

/// Whether a condition tests a level, which goes on being true from one reading to the next.
fn lasts(program: &Program<'_>, id: ExprId) -> bool {
    match program.exprs[usize::from(id)] {
        Expr::Threshold(comparison, source, ..) => source != Source::Previous && comparison != Comparison::Equal,
        Expr::And(a, b) => lasts(program, a) && lasts(program, b),
        Expr::Or(a, b) => lasts(program, a) || lasts(program, b),
        _ => false,
    }
}
