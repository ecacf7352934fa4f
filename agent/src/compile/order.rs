//! The order in which rules are judged, and which of them wait for late readings together.

use std::collections::{BTreeMap, HashSet};

use edgecep_core::program::{Filter, Origin, RuleKind, Stage, StageId};

use super::Compiled;
use crate::config::Config;
use crate::diagnostic::{Diagnostic, Span};

/// Each stage has latest values and timers of its own. Past this many, groups of linked rules share.
const MAX_LINKED_STAGES: usize = 16;

/// One rule counts the alarms of another, and says so here.
#[derive(Clone, Copy, Debug)]
pub struct Dependency {
    pub counting: usize,
    pub counted: usize,
    pub span: Span,
}

impl Compiled {
    /// Finds a rule that, directly or not, counts its own alarms.
    pub(super) fn find_cycle(&self, config: &Config) -> Option<Diagnostic> {
        let mut edges = self.dependencies.clone();
        // Whatever counts only rules that count nothing is no part of a cycle.
        loop {
            let counting: HashSet<usize> = edges.iter().map(|edge| edge.counting).collect();
            let before = edges.len();
            edges.retain(|edge| counting.contains(&edge.counted));
            if edges.len() == before {
                break;
            }
        }
        let mut path = vec![*edges.first()?];
        while !path.iter().any(|edge| edge.counting == path[path.len() - 1].counted) {
            path.push(*edges.iter().find(|edge| edge.counting == path[path.len() - 1].counted)?);
        }
        let Dependency { counted: first, span, .. } = *path.last()?;
        let rules = path.iter().map(|edge| edge.counting).skip_while(|&rule| rule != first).chain([first]);
        let names: Vec<_> = rules.map(|rule| config.rules[rule].name.as_str()).collect();
        Some(span.error(format!("rules count each other's alarms in a cycle: {}", names.join(" → "))))
    }

    /// If some rule comes before one that it counts: an order in which none does. There must be no cycle.
    pub(super) fn better_order(&self) -> Option<Vec<usize>> {
        if self.dependencies.iter().all(|edge| edge.counted < edge.counting) {
            return None;
        }
        let (mut depths, mut has_changed) = (vec![0; self.rules.len()], true);
        while std::mem::take(&mut has_changed) {
            for edge in &self.dependencies {
                if depths[edge.counting] <= depths[edge.counted] {
                    (depths[edge.counting], has_changed) = (depths[edge.counted] + 1, true);
                }
            }
        }
        let mut order: Vec<usize> = (0..depths.len()).collect();
        order.sort_by_key(|&rule| depths[rule]);
        Some(order)
    }

    /// For each rule that `of` or `alarms` links to other sensors or rules, the first rule of its group.
    fn linked_groups(&self) -> Vec<Option<usize>> {
        let reads_others =
            |needs: &[super::columns::ColumnNeed]| needs.iter().any(|need| matches!(need.origin, Origin::Sensor(_)));
        let own = self.rules.iter().enumerate();
        let mut groups: Vec<_> =
            own.map(|(index, rule)| reads_others(rule.fields.of(&self.column_needs)).then_some(index)).collect();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &Dependency { counting, counted, .. } in &self.dependencies {
                let first = Some(groups[counting].unwrap_or(counting).min(groups[counted].unwrap_or(counted)));
                has_changed |= (groups[counting], groups[counted]) != (first, first);
                (groups[counting], groups[counted]) = (first, first);
            }
        }
        groups
    }

    /// A silence waits for nothing. If all inputs wait alike, the other rules can wait together. If not, a slow
    /// input must delay no rule that has nothing to do with it.
    pub(super) fn add_stages(&mut self) {
        let (least, most) = self
            .inputs
            .iter()
            .fold((i64::MAX, 0), |(least, most), input| (input.lateness.min(least), input.lateness.max(most)));
        let (groups, mut linked) = (self.linked_groups(), BTreeMap::new());
        let mut stages: Vec<(Stage, usize)> = Vec::new();
        for (rule, group) in self.rules.iter_mut().zip(groups) {
            let needs = rule.fields.of(&self.column_needs).iter().zip(rule.fields.of(&self.rule_fields));
            let own_fields = needs
                .filter(|(need, field)| {
                    field.triggers
                        && matches!(need.origin, Origin::Readings(_))
                        && !matches!(need.filter, Filter::Like(_))
                })
                .count();
            let stage = match (rule.kind, group) {
                _ if most == 0 => (Stage::Arrival, 0),
                (RuleKind::Silence(_), _) => (Stage::Arrival, 0),
                _ if least == most => (Stage::Site, 0),
                (_, Some(group)) => {
                    let next = linked.len() % MAX_LINKED_STAGES;
                    (Stage::Site, *linked.entry(group).or_insert(next))
                }
                // With one field, a prompt reading needs nothing that a slow one may yet bring.
                (RuleKind::When(_), None) if own_fields <= 1 => (Stage::Input, 0),
                (_, None) => (Stage::Sensor, 0),
            };
            rule.stage = stages.iter().position(|known| *known == stage).unwrap_or(stages.len()) as StageId;
            if usize::from(rule.stage) == stages.len() {
                stages.push(stage);
            }
        }
        self.stages = stages.into_iter().map(|(stage, _)| stage).collect();
    }
}
