//! Looking up several headers at once.

use http::{HeaderMap, HeaderValue};

/// The first value of each name, which must be in lower case. One pass costs less than hashing every name.
pub(crate) fn pick_headers<'a, const N: usize>(
    headers: &'a HeaderMap,
    names: [&str; N],
) -> [Option<&'a HeaderValue>; N] {
    let mut values = [None; N];
    pick_into(headers, &names, &mut values);
    values
}

/// One copy serves every list of names, which keeps a call's code small enough for the processor's caches.
#[inline(never)]
fn pick_into<'a>(headers: &'a HeaderMap, names: &[&str], values: &mut [Option<&'a HeaderValue>]) {
    for (name, value) in headers {
        let name = name.as_str();
        if let Some((_, slot)) = names.iter().zip(&mut *values).find(|(wanted, _)| **wanted == name) {
            slot.get_or_insert(value);
        }
    }
}
