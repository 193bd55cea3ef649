//! A merged response, taken apart into the one that each call would have had.

use super::json::{self, OrderedFields};
use super::request::EmbeddingFormat;
use crate::call::Portion;

/// Usage objects nest no deeper than this.
const USAGE_DEPTH: u32 = 4;

pub(super) struct Vectors<'a> {
    fields: OrderedFields<'a>,
    list: &'static str,
    /// In the order of the inputs.
    rows: Vec<OrderedFields<'a>>,
}

impl<'a> Vectors<'a> {
    /// `None` unless there is exactly one vector for each input.
    pub(super) fn read(format: EmbeddingFormat, body: &'a [u8], inputs: usize) -> Option<Self> {
        let fields = OrderedFields::parse(str::from_utf8(body).ok()?)?;
        let list = if format == EmbeddingFormat::OpenAi { "data" } else { "embeddings" };
        let rows: Vec<OrderedFields<'a>> =
            serde_json::from_str(fields.get(list)?).ok().filter(|rows: &Vec<_>| rows.len() == inputs)?;
        let mut placed: Vec<Option<OrderedFields<'a>>> = rows.iter().map(|_| None).collect();
        for (position, row) in rows.into_iter().enumerate() {
            let index = row.get("index").map_or(Some(position), |index| index.parse().ok())?;
            *placed.get_mut(index)? = Some(row);
        }
        Some(Self { fields, list, rows: placed.into_iter().collect::<Option<_>>()? })
    }

    /// The body for the call that has `count` inputs, starting at `first`.
    pub(super) fn part(&self, format: EmbeddingFormat, first: usize, count: usize, portion: Portion) -> String {
        let rows = self.rows.iter().skip(first).take(count).enumerate().map(|(index, row)| {
            json::object(row.0.iter().map(|(name, value)| match name.as_str() {
                "index" => json::field(name, &index.to_string()),
                _ => json::field(name, value),
            }))
        });
        let rows = rows.collect::<Vec<_>>().join(",");
        json::object(self.fields.0.iter().map(|(name, value)| match name.as_str() {
            _ if name == self.list && format == EmbeddingFormat::GeminiSingle => json::field("embedding", &rows),
            _ if name == self.list => json::field(name, &format!("[{rows}]")),
            "usage" | "usageMetadata" => json::field(name, &divide(value, portion, USAGE_DEPTH)),
            _ => json::field(name, value),
        }))
    }
}

/// Every number in a usage object is an amount: tokens, seconds or money.
fn divide(value: &str, portion: Portion, depth: u32) -> String {
    let inside = |value: &str| divide(value, portion, depth - 1);
    if let Ok(count) = value.parse() {
        portion.of_count(count).to_string()
    } else if let Ok(amount) = value.parse() {
        serde_json::Value::from(portion.of_amount(amount)).to_string()
    } else if let Some(fields) = OrderedFields::parse(value).filter(|_| depth > 0) {
        json::object(fields.0.iter().map(|(name, value)| json::field(name, &inside(value))))
    } else if let Some(items) = json::items(value).filter(|_| depth > 0) {
        format!("[{}]", items.into_iter().map(inside).collect::<Vec<_>>().join(","))
    } else {
        value.into()
    }
}
