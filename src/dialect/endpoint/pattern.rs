//! Takes paths apart, and matches them against the table's patterns.

/// Splits a path before its last segment, leaving out any query and trailing slash.
pub(in crate::dialect) fn split_last(path: &str) -> (&str, &str) {
    let path = without_query(path);
    path.rsplit_once('/').unwrap_or(("", path))
}

fn without_query(path: &str) -> &str {
    path.split_once('?').map_or(path, |(path, _)| path).trim_end_matches('/')
}

/// Splits Google's `model:verb` segment. Some HTTP clients encode the colon.
pub(in crate::dialect) fn split_verb(segment: &str) -> Option<(&str, &str)> {
    if !segment.bytes().any(|byte| matches!(byte, b':' | b'%')) {
        return None;
    }
    segment.rsplit_once(':').or_else(|| segment.rsplit_once("%3A")).or_else(|| segment.rsplit_once("%3a"))
}

/// A path, split once for all the patterns that it is tried against.
pub(super) struct Path<'a> {
    parent: &'a str,
    name: &'a str,
    verb: Option<&'a str>,
}

impl<'a> Path<'a> {
    pub(super) fn new(path: &'a str) -> Self {
        let (parent, last) = split_last(path);
        let (name, verb) = split_verb(last).map_or((last, None), |(name, verb)| (name, Some(verb)));
        Self { parent, name, verb }
    }

    /// In `pattern`, `*` is any segment and `**` is one or more.
    pub(super) fn ends_with(&self, pattern: &str) -> bool {
        if !pattern.ends_with(self.verb.unwrap_or(self.name)) && !pattern.ends_with('*') {
            return false;
        }
        let (pattern, verb) = pattern.split_once(':').map_or((pattern, None), |(rest, verb)| (rest, Some(verb)));
        let mut segments = std::iter::once(self.name).chain(self.parent.rsplit('/'));
        let mut wanted = pattern.rsplit('/');
        while let Some(part) = wanted.next() {
            let found = match (part, segments.next()) {
                (_, None) => false,
                ("*", _) => true,
                ("**", _) => wanted.next().is_some_and(|before| segments.any(|segment| segment == before)),
                (_, segment) => segment == Some(part),
            };
            if !found {
                return false;
            }
        }
        verb == self.verb
    }
}

/// The path from each of its segments on, longest first.
pub(super) fn tails(path: &str) -> impl Iterator<Item = &str> {
    let path = without_query(path);
    path.match_indices('/').filter_map(|(at, _)| path.get(at + 1..))
}

/// If `tail` starts with the whole segments of `collection`, the id that follows them. It is empty if none does.
pub(super) fn member_of<'a>(collection: &str, tail: &'a str) -> Option<&'a str> {
    let rest = tail.strip_prefix(collection)?;
    let Some(rest) = rest.strip_prefix('/') else {
        return (rest.is_empty() || [":", "%3A", "%3a"].iter().any(|colon| rest.starts_with(colon))).then_some("");
    };
    let id = rest.split('/').next().unwrap_or(rest);
    Some(split_verb(id).map_or(id, |(id, _)| id))
}
