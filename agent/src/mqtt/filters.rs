//! The filters to subscribe with: those of the inputs, less any that another covers.

use crate::config::input::Input;

type Filter<'a> = Vec<&'a str>;

/// Whether every topic that fits `narrow` fits `wide`.
fn covers(wide: &[&str], narrow: &[&str]) -> bool {
    if matches!(wide[0], "+" | "#") && narrow[0].starts_with('$') {
        return false;
    }
    let end = wide.iter().position(|&level| level == "#");
    let fits = |(&wide, &narrow): (&&str, &&str)| wide == narrow || (wide == "+" && narrow != "#");
    let fixed = &wide[..end.unwrap_or(wide.len())];
    fixed.iter().zip(narrow).all(fits)
        && if end.is_some() { narrow.len() >= fixed.len() } else { narrow.len() == fixed.len() }
}

pub fn of_inputs(inputs: &[Input]) -> Vec<String> {
    least(inputs.iter().filter_map(|input| Some(input.topic.as_ref()?.filter())))
}

pub fn least<'a>(filters: impl Iterator<Item = Filter<'a>>) -> Vec<String> {
    let mut kept: Vec<Filter<'a>> = Vec::new();
    for filter in filters {
        if !kept.iter().any(|other| covers(other, &filter)) {
            kept.retain(|other| !covers(&filter, other));
            kept.push(filter);
        }
    }
    kept.iter().map(|levels| levels.join("/")).collect()
}

#[cfg(test)]
mod tests {
    fn least(filters: &str) -> String {
        super::least(filters.split(' ').map(|filter| filter.split('/').collect())).join(" ")
    }

    #[test]
    fn no_more_is_asked_for_than_the_inputs_do() {
        assert_eq!(least("a/+ b/+ a/+/c"), "a/+ b/+ a/+/c");
        assert_eq!(least("a/b a/+ a/+"), "a/+");
        assert_eq!(least("a/+/c a/b/+"), "a/+/c a/b/+");
        assert_eq!(least("z/# +/sensor/+/state"), "z/# +/sensor/+/state");
        assert_eq!(least("a/x a/y/z a a/# a/+/#"), "a/#");
        assert_eq!(least("a/+ a/+/# +"), "a/+/# +");
        assert_eq!(least("$aws/+ #"), "$aws/+ #");
    }
}
