//! Finds when a rule whose windows move with the clock must next be judged.
//!
//! Its conditions are evaluated on bounds of what the windows can do in a span of time. The deadline is the end of
//! the longest row of spans in which none can change, so a rule that is far from its limits sleeps.

use core::cmp::Ordering;

use super::expression::Scope;
use super::number::Number;
use super::window::{self, Bounds, Course, hull};
use super::{Context, Rules};
use crate::Micros;
use crate::program::{Arithmetic, Comparison, Expr, ExprId, Extent, Function, MAX_DURATION, Tracker, When};
use crate::state::NONE;
use crate::time::{LONG_AGO, NEVER, SECOND};

/// Where bounds cannot tell, a rule is judged this many times in its shortest window.
const STEPS: Micros = 100;
/// The most spans that one search tries.
const MAX_TRIES: usize = 400;
/// Bounds are a little too wide, so a turn can lie this far beyond the last calm span.
const SLACK: Micros = SECOND / 1000;

/// What a node can do in a span of time.
#[derive(Clone, Copy)]
enum Swing {
    Still,
    Within(Bounds),
    Unknown,
}

impl Swing {
    fn of_truth(truth: Option<bool>) -> Swing {
        let [low, high] = [false, true].map(|end| Number::read(f64::from(u8::from(truth.unwrap_or(end)))));
        Swing::Within((low, high))
    }
}

fn compare(comparison: Comparison, a: Bounds, b: Bounds) -> Option<bool> {
    let (least, most) = (a.0.order(b.1), a.1.order(b.0));
    let passes_equal = least == Some(Ordering::Less) && most == Some(Ordering::Greater);
    let holds = comparison.holds(least);
    (comparison.holds(most) == holds && (!passes_equal || comparison.holds(Some(Ordering::Equal)) == holds))
        .then_some(holds)
}

fn calculate(operation: Arithmetic, a: Bounds, b: Bounds) -> Option<Bounds> {
    let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| a.apply(operation, b));
    let is_monotonic = match operation {
        _ if a.0.value == a.1.value && b.0.value == b.1.value => true,
        Arithmetic::Divide => b.0.value * b.1.value > 0.0,
        Arithmetic::Remainder => {
            b.0.value == b.1.value && libm::trunc(a.0.value / b.0.value) == libm::trunc(a.1.value / b.0.value)
        }
        _ => true,
    };
    is_monotonic.then(|| corners.into_iter().fold((corners[0], corners[0]), hull))
}

#[derive(Clone, Copy)]
struct Outlook<'a> {
    scope: Scope<'a>,
    when: &'a When,
    stretch: Micros,
    from: Micros,
    to: Micros,
}

impl<'a> Outlook<'a> {
    fn trackers(&self) -> &'a [Tracker] {
        let Rules { program, .. } = self.scope.rules;
        program.rules[self.scope.rule].trackers.of(program.trackers)
    }

    /// That of a tracker, if it moves.
    fn course(&self, index: usize) -> Option<Course<'a, 'a>> {
        let (Scope { rules, rule, key, .. }, function) = (self.scope, self.trackers()[index].function);
        let track = &rules.tracks(rule, key)[index];
        let moves = window::moves(function, track) || (function == Function::KnownFor && track.state.count > 0);
        moves.then(|| Course { view: window::view(&rules.store, rule, track), function, stretch: self.stretch })
    }

    fn bounds(&self, id: ExprId, swing: Swing) -> Option<Bounds> {
        match swing {
            Swing::Still => Some([self.scope.number(id); 2].into()),
            Swing::Within(bounds) => Some(bounds),
            Swing::Unknown => None,
        }
    }

    fn truth(&self, id: ExprId, swing: Swing) -> Option<bool> {
        let zero = (Number::read(0.0), Number::read(0.0));
        let bounds = self.bounds(id, swing)?;
        Some(bounds.0.get().is_some() && compare(Comparison::Unequal, bounds, zero)?)
    }

    /// What it calls is kept out of line, so that a deep condition fits a small stack.
    fn swing(&self, id: ExprId) -> Swing {
        let (expr, mut swings) = (&self.scope.rules.program.exprs[usize::from(id)], [Swing::Still; 3]);
        if let Expr::Tracker(index) = *expr {
            return self.swing_of_tracker(index.into());
        }
        for (place, operand) in expr.operands().enumerate() {
            swings[place] = self.swing(operand);
        }
        if swings.iter().all(|swing| matches!(swing, Swing::Still)) {
            Swing::Still
        } else {
            self.combine(expr, &swings)
        }
    }

    #[inline(never)]
    fn swing_of_tracker(&self, index: usize) -> Swing {
        let bounds = self.course(index).map(|course| course.between(self.from, self.to));
        bounds.map_or(Swing::Still, |bounds| bounds.map_or(Swing::Unknown, Swing::Within))
    }

    #[inline(never)]
    fn combine(&self, &expr: &Expr, &[first, second, third]: &[Swing; 3]) -> Swing {
        let sides = |a, b| self.bounds(a, first).zip(self.bounds(b, second));
        let bounds = match expr {
            Expr::Compare(comparison, a, b) => {
                return Swing::of_truth(sides(a, b).and_then(|(a, b)| compare(comparison, a, b)));
            }
            Expr::Not(a) => return Swing::of_truth(self.truth(a, first).map(|holds| !holds)),
            Expr::And(a, b) | Expr::Or(a, b) => {
                let (decisive, sides) =
                    (Some(matches!(expr, Expr::Or(..))), [self.truth(a, first), self.truth(b, second)]);
                return Swing::of_truth(if sides.contains(&decisive) { decisive } else { sides[0].and(sides[1]) });
            }
            Expr::If(condition, a, b) => {
                let (chosen, swing) = match self.truth(condition, first) {
                    Some(true) => (a, second),
                    Some(false) => (b, third),
                    None => return Swing::Unknown,
                };
                if self.scope.holds(condition) == (chosen == a) {
                    return swing;
                }
                self.bounds(chosen, swing)
            }
            Expr::Arithmetic(operation, a, b) => sides(a, b).and_then(|(a, b)| calculate(operation, a, b)),
            Expr::Abs(a) => self.bounds(a, first).map(|(low, high)| {
                let bounds = hull([low.abs(); 2].into(), high.abs());
                if low.value * high.value < 0.0 { hull(bounds, Number::read(0.0)) } else { bounds }
            }),
            Expr::Sqrt(a) => {
                let bounds = self.bounds(a, first).filter(|(low, high)| (low.value < 0.0) == (high.value < 0.0));
                bounds.map(|(low, high)| (low.sqrt(), high.sqrt()))
            }
            _ => None,
        };
        bounds.map_or(Swing::Unknown, Swing::Within)
    }

    /// The rule's conditions and what its moving windows follow, each with whether only its truth matters.
    fn watched(&self) -> impl Iterator<Item = (ExprId, bool)> {
        let tracks = self.scope.rules.tracks(self.scope.rule, self.scope.key);
        let followers = self
            .trackers()
            .iter()
            .zip(tracks)
            .filter(|(tracker, track)| window::follows(tracker, track.state.hold.is_on()));
        let subjects = followers.map(|(tracker, _)| (tracker.subject, tracker.function.takes_truth()));
        [Some(self.when.condition), self.when.clear].into_iter().flatten().map(|id| (id, true)).chain(subjects)
    }

    /// Whether nothing can change in a span, which begins where nothing has.
    fn is_calm(&self, from: Micros, to: Micros) -> bool {
        let span = Outlook { from, to, ..*self };
        self.watched().all(|(id, is_truth)| span.is_steady(id, is_truth))
    }

    fn is_steady(&self, id: ExprId, is_truth: bool) -> bool {
        match self.swing(id) {
            Swing::Still => true,
            swing if is_truth => self.truth(id, swing) == Some(self.scope.holds(id)),
            swing => self.bounds(id, swing).is_some_and(|(low, high)| low.value.total_cmp(&high.value).is_eq()),
        }
    }

    /// Whether a condition is sure to have changed at a time.
    fn turns_at(&self, time: Micros) -> bool {
        let instant = Outlook { from: time, to: time, ..*self };
        self.watched()
            .any(|(id, is_truth)| is_truth && instant.truth(id, instant.swing(id)) == Some(!self.scope.holds(id)))
    }

    /// With `may_be_early`, it settles for a quarter of the way: another reading will most likely come first.
    fn deadline(&self, idle: Micros, may_be_early: bool) -> Micros {
        let (now, end) = (self.from, self.from + 2 * MAX_DURATION);
        if self.is_calm(now, end) {
            return NEVER;
        }
        let (shortest, longest, event) = self.extent();
        let least = (if idle > longest { idle } else { shortest } / STEPS).max(1);
        let drifts =
            |(id, is_truth): (ExprId, bool)| !is_truth && !Outlook { to: now + 1, ..*self }.is_steady(id, false);
        if self.watched().any(drifts) {
            // One window follows another's curve, which it can only sample.
            return now + (longest.max(idle) / STEPS).max(1);
        }
        let spans = core::iter::successors(Some(longest), |span| Some(span / 4));
        if let Some(span) =
            spans.take_while(|&span| may_be_early && span >= least).find(|span| self.is_calm(now, now + span))
        {
            return now + span;
        } else if event < NEVER && !self.is_calm(now, event) && self.is_calm(now, event - 1) {
            return event;
        }
        let (mut calm, mut span, mut may_grow) = (now, longest, true);
        for _ in 0..MAX_TRIES {
            if span == 0 || calm >= end {
                break;
            } else if self.is_calm(calm, calm + span) {
                (calm, span, may_grow) = (calm + span, span << u32::from(may_grow), true);
            } else {
                (span, may_grow) = (span / 2, false);
            }
        }
        let turn = [calm + 1, calm + SLACK].into_iter().find(|&time| self.turns_at(time));
        turn.unwrap_or((calm + 1).max(event.min(now + least)))
    }

    /// The shortest and the longest of the windows that have yet to settle, and when a far edge next comes to a sample.
    fn extent(&self) -> (Micros, Micros, Micros) {
        let (mut shortest, mut longest, mut event) = (MAX_DURATION, 0, NEVER);
        for course in (0..self.trackers().len()).filter_map(|index| self.course(index)) {
            if let Function::Window(_, Extent::Time(length)) = course.function
                && course.next_event() < NEVER
            {
                (shortest, longest) = (shortest.min(length), longest.max(length));
            }
            event = event.min(Some(course.next_event()).filter(|&event| event > self.from).unwrap_or(NEVER));
        }
        if longest == 0 { (STEPS * SECOND, STEPS * SECOND, event) } else { (shortest, longest, event) }
    }

    /// An explanation needs the values between readings too, for as long as they change.
    fn next_glance(&self) -> Micros {
        let (_, longest, event) = self.extent();
        if event < NEVER { self.from + 2 * longest / STEPS + 1 } else { NEVER }
    }
}

impl Context<'_, '_> {
    /// The time that the key's moving windows have come to, if it has any.
    pub fn moving_since(&self) -> Option<Micros> {
        let tracks =
            self.rule.trackers.of(self.rules.program.trackers).iter().zip(self.rules.tracks(self.rule_index, self.key));
        tracks
            .filter(|(tracker, track)| window::moves(tracker.function, track))
            .map(|(_, track)| track.state.present)
            .min()
    }

    /// Sets the time at which the key is judged again if no reading comes.
    #[inline]
    pub fn look_ahead(&mut self, when: &When, may_be_early: bool) {
        if self.rule.trackers.len > 0 {
            let (stretch, heard) = (self.moment.stretch, self.slot().time);
            let deadline = self.moving_since().map(|now| {
                let outlook = Outlook { scope: self.scope(NONE), when, stretch, from: now, to: now };
                let glance = if self.rules.is_tracing { outlook.next_glance() } else { NEVER };
                outlook.deadline(if heard > LONG_AGO { now - heard } else { 0 }, may_be_early).min(glance)
            });
            self.slot().turn = deadline.unwrap_or(NEVER);
        }
    }
}
