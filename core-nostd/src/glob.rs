//! Key globs.

/// Whether `text` fits `pattern`, in which `*` is any run of characters and `?` any one.
pub fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    // Only the latest `*` ever needs to take more, so one saved position is enough.
    let mut after_star = None;
    loop {
        let wanted = pattern.next();
        if wanted == Some('*') {
            after_star = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next()) {
            (None, None) => return true,
            (Some(wanted), Some(found)) if wanted == '?' || wanted == found => {}
            _ => {
                let Some((rest, unmatched)) = &mut after_star else { return false };
                if unmatched.next().is_none() {
                    return false;
                }
                (pattern, text) = (rest.clone(), unmatched.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn stars_and_question_marks() {
        for (pattern, text) in [("*", ""), ("a*", "a"), ("*-0?", "freezer-07"), ("a*b*c", "a-b-b-c"), ("?", "é")] {
            assert!(matches(pattern, text), "{pattern} on {text}");
        }
        for (pattern, text) in [("", "a"), ("a", ""), ("a*b", "a-b-"), ("?", "ab"), ("*a", "b")] {
            assert!(!matches(pattern, text), "{pattern} on {text}");
        }
    }
}
