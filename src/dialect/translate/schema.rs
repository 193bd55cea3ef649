//! Whether a vendor can enforce a JSON schema. A schema is never changed to make it fit.

use std::collections::{HashMap, HashSet};

use super::conversation::{Conversation, OutputFormat, Setting};
use super::losses::Unfit;
use crate::dialect::request::json::Value;

const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const BOUNDS: [&str; 8] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "maxItems"];
// Anthropic's limits, over all strict schemas of one request.
const MAX_STRICT_TOOLS: usize = 20;
const MAX_OPTIONAL: usize = 24;
const MAX_UNIONS: usize = 16;

#[derive(Default)]
struct SchemaSurvey {
    optional: usize,
    unions: usize,
    /// Some object allows properties that it does not name.
    is_open: bool,
    bound: Option<&'static str>,
    /// From the definition that holds each `$ref` to the one that it names. The root's name is empty.
    references: Vec<(Vec<u8>, Vec<u8>)>,
}

impl SchemaSurvey {
    fn of(schema: Value<'_>) -> Self {
        let mut survey = Self::default();
        survey.visit(schema, b"");
        survey
    }

    /// The body's index bounds the depth.
    fn visit(&mut self, schema: Value<'_>, within: &[u8]) {
        for (key, value) in schema.members() {
            match &*key.word() {
                b"$defs" | b"definitions" => value.members().for_each(|(name, inner)| self.visit(inner, &name.word())),
                b"$ref" => {
                    let path = value.word();
                    let name = if *path == *b"#" { None } else { path.rsplit(|&byte| byte == b'/').next() };
                    self.references.push((within.to_vec(), name.unwrap_or_default().to_vec()));
                }
                b"anyOf" | b"oneOf" | b"allOf" | b"prefixItems" => {
                    value.items().for_each(|inner| self.visit(inner, within));
                }
                b"items" | b"additionalProperties" | b"not" => self.visit(value, within),
                b"minItems" if value.as_count() > Some(1) => self.bound = Some("minItems"),
                key => self.bound = self.bound.or(BOUNDS.into_iter().find(|bound| bound.as_bytes() == key)),
            }
        }
        let properties = schema.get("properties");
        if properties.is_object() || *schema.get("type").word() == *b"object" {
            self.is_open |= schema.get("additionalProperties").as_bool() != Some(false);
            let required: HashSet<_> = schema.get("required").items().map(Value::word).collect();
            for (name, property) in properties.members() {
                self.optional += usize::from(!required.contains(&name.word()));
                self.unions += usize::from(property.get("anyOf").is_array() || property.get("type").is_array());
                self.visit(property, within);
            }
        }
    }

    /// Takes away the definitions that nothing names, until none is left or only a circle is.
    fn is_recursive(&self) -> bool {
        let mut definitions = HashMap::<&[u8], (usize, Vec<&[u8]>)>::new();
        for (from, to) in &self.references {
            definitions.entry(from).or_default().1.push(to);
            definitions.entry(to).or_default().0 += 1;
        }
        let mut unnamed: Vec<_> =
            definitions.iter().filter(|(_, (uses, _))| *uses == 0).map(|(name, _)| *name).collect();
        while let Some((_, named)) = unnamed.pop().and_then(|name| definitions.remove(name)) {
            for name in named {
                let Some((uses, _)) = definitions.get_mut(name) else { continue };
                *uses -= 1;
                unnamed.extend((*uses == 0).then_some(name));
            }
        }
        !definitions.is_empty()
    }
}

/// Whether OpenAI's strict mode takes the schema as it is.
pub(super) fn is_ready_for_strict(schema: Value<'_>) -> bool {
    let survey = SchemaSurvey::of(schema);
    survey.optional == 0 && !survey.is_open
}

/// The schemas that will be enforced, each with its field.
fn enforced<'a>(
    conversation: &Conversation<'a>,
    any_format: bool,
) -> impl Iterator<Item = (&'static str, SchemaSurvey)> {
    let format = match &conversation.format {
        Some(Setting { field, value: OutputFormat::Schema { schema, strict, .. } }) if *strict || any_format => {
            Some((*field, *schema))
        }
        _ => None,
    };
    let tools = conversation.tools.iter().filter(|tool| tool.strict);
    let schemas = tools.filter_map(|tool| Some(("strict", tool.schema.value?))).chain(format);
    schemas.map(|(field, schema)| (field, SchemaSurvey::of(schema)))
}

pub(super) fn check_for_openai(conversation: &Conversation<'_>) -> Result<(), Unfit> {
    let lax = enforced(conversation, false).find(|(_, survey)| survey.optional > 0);
    lax.map_or(Ok(()), |(field, _)| Err(Unfit(format!("{field}.required"))))
}

pub(super) fn check_for_anthropic(conversation: &Conversation<'_>) -> Result<(), Unfit> {
    for Setting { field, value } in conversation.tools.iter().map(|tool| &tool.schema) {
        if let Some(key) = COMBINATORS.into_iter().find(|key| value.is_some_and(|root| !root.get(key).is_null())) {
            return Err(Unfit(format!("{field}.{key}")));
        }
    }
    if conversation.tools.iter().filter(|tool| tool.strict).count() > MAX_STRICT_TOOLS {
        return Err("strict".into());
    }
    let (mut optional, mut unions) = (0, 0);
    for (field, survey) in enforced(conversation, true) {
        (optional, unions) = (optional + survey.optional, unions + survey.unions);
        let excesses =
            [("$ref", survey.is_recursive()), ("required", optional > MAX_OPTIONAL), ("anyOf", unions > MAX_UNIONS)];
        if let Some(key) = survey.bound.or(excesses.into_iter().find_map(|(key, applies)| applies.then_some(key))) {
            return Err(Unfit(format!("{field}.{key}")));
        }
    }
    Ok(())
}
