//! Works out, for each step of a pattern, everything that may come next.

use edgecep_core::Micros;
use edgecep_core::program::{Effect, ExprId, Guard, Link, MAX_LEVELS, MAX_TRANSITIONS, StepId, Target};

use crate::config::step::{Step, StepRole, UNBOUNDED};

/// Optional groups of optional steps reach the same waits by very many routes.
const MAX_ROUTES: usize = 100_000;

/// A step with its conditions compiled.
pub struct Node<'a> {
    pub step: &'a Step,
    /// Set unless the step is a group or negative.
    pub id: Option<StepId>,
    pub group: Vec<Node<'a>>,
    pub condition: Option<ExprId>,
    pub until: Option<ExprId>,
    /// For a greedy step, the guards of a branch that goes past it with no repetition, and with some.
    pub when_skipped: Vec<Guard>,
    pub when_left: Vec<Guard>,
}

/// A transition, with its guards still in a list of their own.
#[derive(Clone, PartialEq)]
pub struct Route {
    pub target: Target,
    pub guards: Vec<Guard>,
    pub limit: Micros,
    pub counts: [(u16, u16); MAX_LEVELS],
    pub kept_levels: u8,
    pub repeats: bool,
    /// It has passed a `not_followed_by`, so it cannot end before a deadline.
    forbids: bool,
}

impl Route {
    fn from_depth(levels: usize) -> Route {
        let counts = [(1, UNBOUNDED); MAX_LEVELS];
        Route {
            target: Target::End,
            guards: Vec::new(),
            limit: 0,
            counts,
            kept_levels: levels as u8,
            repeats: false,
            forbids: false,
        }
    }

    fn guard(&mut self, effect: Effect, condition: Option<ExprId>) {
        self.guards.extend(condition.map(|condition| Guard { effect, condition, sees_changes: false }));
    }

    fn guard_by_negative(&mut self, node: &Node<'_>) {
        self.guard(
            if node.step.role == StepRole::NotNext { Effect::EndsIfFirst } else { Effect::Ends },
            node.condition,
        );
    }
}

/// A step, by its sequence and its place there.
type Frame<'n, 'a> = (&'n [Node<'a>], usize);

/// There are more than [`MAX_TRANSITIONS`] things that may come next.
pub struct TooManyWaits;

#[derive(Default)]
struct Search {
    found: Vec<Route>,
    routes: usize,
}

/// How a run can begin.
pub fn starts(nodes: &[Node<'_>]) -> Result<Vec<Route>, TooManyWaits> {
    let mut search = Search::default();
    search.enter(&[], (nodes, 0), Route::from_depth(0), None)?;
    search.found.retain(|route| matches!(route.target, Target::Step(..)));
    Ok(search.found)
}

/// What may come after each step that takes readings, in the order of their ids.
pub fn successors<'n, 'a>(
    nodes: &'n [Node<'a>],
    outer: &[Frame<'n, 'a>],
) -> Result<Vec<(&'n Node<'a>, Vec<Route>)>, TooManyWaits> {
    let mut all = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let frames = [outer, &[(nodes, index)]].concat();
        if node.id.is_some() {
            let mut search = Search::default();
            search.leave(&frames, Route::from_depth(frames.len()))?;
            all.push((node, search.found));
        }
        all.extend(successors(&node.group, &frames)?);
    }
    Ok(all)
}

type Searched = Result<(), TooManyWaits>;

impl Search {
    fn arrive(&mut self, route: Route) -> Searched {
        self.routes += 1;
        if !self.found.contains(&route) {
            self.found.push(route);
        }
        if self.found.len() > MAX_TRANSITIONS || self.routes > MAX_ROUTES { Err(TooManyWaits) } else { Ok(()) }
    }

    /// Waits for a step and, past optional ones, for those behind it. A group's first step is
    /// reached by the group's own link and limit, given as `inherited`.
    fn enter<'n, 'a>(
        &mut self,
        outer: &[Frame<'n, 'a>],
        (nodes, index): Frame<'n, 'a>,
        mut route: Route,
        inherited: Option<(Link, Micros)>,
    ) -> Searched {
        let Some(node) = nodes.get(index) else {
            if !outer.is_empty() {
                return self.leave(outer, route);
            }
            route.target = match route.guards.iter().any(|guard| guard.effect == Effect::EndsIfFirst) {
                _ if route.forbids => Target::EndAtDeadline,
                true => Target::EndOnNext,
                false => Target::End,
            };
            return self.arrive(route);
        };
        if node.step.is_negative() {
            route.guard_by_negative(node);
            route.forbids |= node.step.role == StepRole::NotFollowedBy;
            route.limit = node.step.within;
            return self.enter(outer, (nodes, index + 1), route, None);
        }
        let own_link = if let StepRole::Takes(link) = node.step.role { link } else { Link::Next };
        let (link, limit) = inherited.unwrap_or((own_link, 0));
        let mut first = route.clone();
        first.guard(Effect::Blocks, node.until);
        self.descend(outer, (nodes, index), first, link, if limit > 0 { limit } else { node.step.within })?;
        route.guards.extend(&node.when_skipped);
        if node.step.optional { self.enter(outer, (nodes, index + 1), route, None) } else { Ok(()) }
    }

    /// Waits for one repetition of a step.
    fn descend<'n, 'a>(
        &mut self,
        outer: &[Frame<'n, 'a>],
        frame: Frame<'n, 'a>,
        route: Route,
        link: Link,
        limit: Micros,
    ) -> Searched {
        let node = &frame.0[frame.1];
        match node.id {
            Some(id) => self.arrive(Route { target: Target::Step(id, link), limit, forbids: false, ..route }),
            None => self.enter(&[outer, &[frame]].concat(), (&node.group, 0), route, Some((link, limit))),
        }
    }

    /// Goes on from a repetition of the innermost of `frames`: to another, or to what follows.
    fn leave<'n, 'a>(&mut self, frames: &[Frame<'n, 'a>], mut route: Route) -> Searched {
        let Some((&(nodes, index), outer)) = frames.split_last() else { return Ok(()) };
        let (node, level) = (&nodes[index], outer.len());
        let (least, most) = node.step.times;
        // With no greatest count, nothing depends on counting past the least.
        let phases =
            [(1, least - 1, true), (least, if most == UNBOUNDED { most } else { most - 1 }, most != UNBOUNDED)];
        for (from, to, counts) in phases.into_iter().filter(|(from, to, _)| from <= to) {
            let mut again = Route { repeats: counts, ..route.clone() };
            again.counts[level] = (from, to);
            for negative in nodes[index + 1..].iter().take_while(|after| after.step.is_negative()) {
                if negative.step.role == StepRole::NotFollowedBy || from >= least {
                    again.guard_by_negative(negative);
                }
            }
            again.guard(Effect::Ends, node.until);
            self.descend(outer, (nodes, index), again, node.step.repetition, node.step.gap)?;
        }
        if least > 1 {
            route.counts[level].0 = least;
        }
        route.kept_levels = route.kept_levels.min(level as u8);
        route.guards.extend(&node.when_left);
        self.enter(outer, (nodes, index + 1), route, None)
    }
}
