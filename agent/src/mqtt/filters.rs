//! The filters to subscribe with. No two overlap, since MQTT 5 may deliver a message once for each.

use crate::config::input::Input;

type Filter<'a> = Vec<&'a str>;

fn is_wild(level: &str) -> bool {
    level == "+" || level == "#"
}

/// The narrowest filter that covers both, if some topic fits both.
fn merge<'a>(a: &[&'a str], b: &[&'a str]) -> Option<Filter<'a>> {
    let hides_from = |one: &[&str], other: &[&str]| is_wild(one[0]) && other[0].starts_with('$');
    if hides_from(a, b) || hides_from(b, a) {
        return None;
    }
    let mut merged = Filter::new();
    for at in 0.. {
        match (a.get(at).copied(), b.get(at).copied()) {
            (Some("#"), _) | (_, Some("#")) => return Some([merged, vec!["#"]].concat()),
            (None, None) => break,
            (Some(one), Some(other)) if one == other => merged.push(one),
            (Some("+"), Some(_)) | (Some(_), Some("+")) => merged.push("+"),
            _ => return None,
        }
    }
    Some(merged)
}

pub fn of_inputs(inputs: &[Input]) -> Vec<String> {
    disjoint(inputs.iter().filter_map(|input| Some(input.topic.as_ref()?.filter())))
}

pub fn disjoint<'a>(filters: impl Iterator<Item = Filter<'a>>) -> Vec<String> {
    let mut apart: Vec<Filter<'a>> = Vec::new();
    for mut filter in filters {
        while let Some((index, merged)) =
            apart.iter().enumerate().find_map(|(index, other)| Some((index, merge(&filter, other)?)))
        {
            apart.remove(index);
            filter = merged;
        }
        apart.push(filter);
    }
    apart.iter().map(|levels| levels.join("/")).collect()
}

#[cfg(test)]
mod tests {
    fn disjoint(filters: &str) -> String {
        super::disjoint(filters.split(' ').map(|filter| filter.split('/').collect())).join(" ")
    }

    #[test]
    fn only_filters_that_overlap_are_merged() {
        assert_eq!(disjoint("a/+ b/+ a/+/c"), "a/+ b/+ a/+/c");
        assert_eq!(disjoint("a/b a/+ a/+"), "a/+");
        assert_eq!(disjoint("a/+/c a/b/+"), "a/+/+");
        assert_eq!(disjoint("a/x a/y/z a a/#"), "a/#");
        assert_eq!(disjoint("$aws/+ #"), "$aws/+ #");
    }
}
