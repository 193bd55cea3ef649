//! Patterns for the names of models and hosts.

/// `*` stands for any run of characters.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    let found = |between| middle.split('*').try_fold(between, |left: &str, part| Some(left.split_once(part)?.1));
    between.and_then(found).is_some()
}
