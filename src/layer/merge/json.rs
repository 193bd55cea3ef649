//! Reads and writes JSON without touching the values inside, so that vectors and inputs keep every byte.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// An object's fields, in the order written.
pub(super) struct OrderedFields<'a>(pub(super) Vec<(String, &'a str)>);

impl<'a> OrderedFields<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// `None` also if the key is repeated, since servers differ in which one they read.
    pub(super) fn get(&self, key: &str) -> Option<&'a str> {
        let mut found = self.0.iter().filter(|(name, _)| name == key);
        found.next().filter(|_| found.next().is_none()).map(|&(_, value)| value)
    }

    /// The other fields in order of name, each as `"name":value,`.
    pub(super) fn all_but(&self, keys: &[&str]) -> String {
        let mut others: Vec<_> = self.0.iter().filter(|(name, _)| !keys.contains(&name.as_str())).collect();
        others.sort_by_key(|(name, _)| name);
        others.into_iter().map(|(name, value)| field(name, value) + ",").collect()
    }
}

impl<'de> Deserialize<'de> for OrderedFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(OrderedFields(Vec::new()))
    }
}

impl<'de> Visitor<'de> for OrderedFields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}

pub(super) fn items(array: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(array).ok()?.into_iter().map(RawValue::get).collect())
}

pub(super) fn field(name: &str, value: &str) -> String {
    format!("{}:{value}", Value::from(name))
}

pub(super) fn object(fields: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
}
