//! A request in no dialect. Its text is borrowed from the body, with the escapes in.

use std::borrow::Cow;

use super::losses::{Losses, Unfit};
use super::output::{Escaped, OutputWriter, Piece, put};
use super::reading::PDF;
use crate::dialect::request::json::Value;

#[derive(Default)]
pub(super) struct Conversation<'a> {
    /// The instructions that come before the first turn.
    pub(super) system: Vec<Part<'a>>,
    pub(super) turns: Vec<Turn<'a>>,
    pub(super) tools: Vec<Tool<'a>>,
    pub(super) tool_choice: Option<ToolChoice<'a>>,
    pub(super) one_call_at_a_time: bool,
    pub(super) format: Option<Setting<OutputFormat<'a>>>,
    pub(super) stop: Option<Setting<Vec<&'a [u8]>>>,
    pub(super) cap: Option<Setting<u64>>,
    pub(super) effort: Option<Setting<&'a [u8]>>,
    pub(super) temperature: Option<f64>,
    pub(super) top_p: Option<f64>,
    pub(super) user: Option<&'a [u8]>,
    pub(super) stream: bool,
    /// A Chat stream reports usage only if it is asked to.
    pub(super) wants_usage: bool,
    /// Members that the caller's dialect repeats in its answer, each after a comma.
    pub(super) echo: Vec<u8>,
}

/// A value, and the caller's name for it.
pub(super) struct Setting<T> {
    pub(super) field: &'static str,
    pub(super) value: T,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    System,
    User,
    Assistant,
}

/// An assistant's turn holds all of its calls, and the user's next one starts with all of their results.
pub(super) struct Turn<'a> {
    pub(super) role: Role,
    pub(super) parts: Vec<Part<'a>>,
    has_tools: bool,
}

pub(super) enum Part<'a> {
    Text(Escaped<'a>),
    Image {
        media: MediaPart<'a>,
        detail: Option<&'a [u8]>,
    },
    Pdf {
        media: MediaPart<'a>,
        name: Option<&'a [u8]>,
    },
    /// The arguments are a JSON object.
    Call {
        id: Escaped<'a>,
        name: Escaped<'a>,
        arguments: Cow<'a, [u8]>,
    },
    Result {
        id: Escaped<'a>,
        parts: Vec<Part<'a>>,
    },
}

#[derive(Clone, Copy)]
pub(super) enum MediaPart<'a> {
    Url(&'a [u8]),
    Inline { media_type: &'static str, data: &'a [u8] },
}

pub(super) struct Tool<'a> {
    pub(super) name: Escaped<'a>,
    pub(super) description: Option<&'a [u8]>,
    pub(super) schema: Setting<Option<Value<'a>>>,
    pub(super) strict: bool,
}

pub(super) enum ToolChoice<'a> {
    Auto,
    None,
    Required,
    Named(Escaped<'a>),
}

pub(super) enum OutputFormat<'a> {
    AnyObject,
    Schema { name: Option<&'a [u8]>, description: Option<&'a [u8]>, schema: Value<'a>, strict: bool },
}

impl<'a> Conversation<'a> {
    /// Adds a message. Calls and results that a dialect spreads over several messages come together in one turn.
    pub(super) fn push(&mut self, role: Role, mut parts: Vec<Part<'a>>) -> Result<(), Unfit> {
        if let Some(misplaced) = parts.iter().find(|part| !part.suits(role)) {
            return Err(misplaced.name().into());
        }
        let has_tools = parts.iter().any(Part::is_of_a_tool);
        match self.turns.last_mut() {
            _ if role == Role::System && parts.is_empty() => {}
            None if role == Role::System => self.system.append(&mut parts),
            Some(last) if last.role == role && (has_tools || last.has_tools) => {
                last.parts.append(&mut parts);
                last.has_tools = true;
            }
            _ => self.turns.push(Turn { role, parts, has_tools }),
        }
        Ok(())
    }

    pub(super) fn check_turns(&self) -> Result<(), Unfit> {
        match self.turns.last() {
            // Messages continues such a turn, and Chat answers it.
            Some(last) if last.role == Role::Assistant => Err("final_assistant_message".into()),
            Some(_) if self.turns.iter().all(|turn| !turn.parts.is_empty()) => Ok(()),
            _ => Err("empty_message".into()),
        }
    }

    /// Leaves out settings that say nothing, and those that the model has refused.
    pub(super) fn shed_settings(&mut self, losses: &mut Losses<'_>) {
        self.temperature = self.temperature.filter(|_| losses.keeps("temperature"));
        self.top_p = self.top_p.filter(|&share| share != 1.0 && losses.keeps("top_p"));
        self.effort = self.effort.take().filter(|effort| losses.keeps(effort.field));
        if self.tools.is_empty() {
            self.one_call_at_a_time = false;
            self.tool_choice.take_if(|choice| matches!(choice, ToolChoice::Auto | ToolChoice::None));
        }
    }

    /// Writes the settings that all dialects name alike. A value outside the dialect's range is never rescaled.
    pub(super) fn write_sampling(
        &self,
        hottest: f64,
        losses: &mut Losses<'_>,
        out: &mut OutputWriter,
    ) -> Result<(), Unfit> {
        for (name, value, most) in [("temperature", self.temperature, hottest), ("top_p", self.top_p, 1.0)] {
            match value {
                Some(value) if (0.0..=most).contains(&value) => put!(out, ",\"", name, "\":", value),
                Some(_) => losses.leave_out(name)?,
                None => {}
            }
        }
        out.optional(r#","stream":"#, self.stream.then_some(true));
        Ok(())
    }
}

impl Role {
    pub(super) fn read(role: Value<'_>) -> Result<Self, Unfit> {
        match &*role.word() {
            b"system" | b"developer" => Ok(Self::System),
            b"user" => Ok(Self::User),
            b"assistant" => Ok(Self::Assistant),
            _ => Err("role".into()),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}

impl Part<'_> {
    pub(super) fn is_of_a_tool(&self) -> bool {
        matches!(self, Self::Call { .. } | Self::Result { .. })
    }

    fn suits(&self, role: Role) -> bool {
        match self {
            Self::Text(_) => true,
            Self::Call { .. } => role == Role::Assistant,
            Self::Image { .. } | Self::Pdf { .. } => role == Role::User,
            Self::Result { parts, .. } => role == Role::User && !parts.iter().any(Self::is_of_a_tool),
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Text(_) => "text",
            Self::Image { .. } => "image",
            Self::Pdf { .. } => "document",
            Self::Call { .. } => "tool_call",
            Self::Result { .. } => "tool_result",
        }
    }
}

/// The text among the parts as one string, with this between two of them.
pub(super) struct Joined<'a>(pub(super) &'a [Part<'a>], pub(super) &'static str);

impl Piece for Joined<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        let texts = self.0.iter().filter_map(|part| if let Part::Text(text) = part { Some(text) } else { None });
        for (at, text) in texts.enumerate() {
            out.extend_from_slice(if at == 0 { b"" } else { self.1.as_bytes() });
            out.extend_from_slice(text);
        }
        out.push(b'"');
    }
}

impl MediaPart<'_> {
    pub(super) fn is_pdf(&self) -> bool {
        matches!(self, Self::Inline { media_type: PDF, .. })
    }
}

/// As a URL, in quotes.
impl Piece for MediaPart<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        let pieces: &[&[u8]] = match *self {
            Self::Url(url) => &[b"\"", url, b"\""],
            Self::Inline { media_type, data } => &[b"\"data:", media_type.as_bytes(), b";base64,", data, b"\""],
        };
        pieces.iter().for_each(|piece| out.extend_from_slice(piece));
    }
}

/// OpenAI needs a name for a PDF, and tells the file's type by its ending.
pub(super) struct FileName<'a>(pub(super) Option<&'a [u8]>);

impl Piece for FileName<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        let name = self.0.unwrap_or(b"document");
        let has_ending = name.last_chunk::<4>().is_some_and(|ending| ending.eq_ignore_ascii_case(b".pdf"));
        let ending: &[u8] = if has_ending { b"\"" } else { b".pdf\"" };
        [b"\"", name, ending].into_iter().for_each(|piece| out.extend_from_slice(piece));
    }
}

impl Tool<'_> {
    /// Writes the members that all dialects have. `schema_key` is the dialect's name for the schema.
    pub(super) fn write(&self, schema_key: &str, out: &mut OutputWriter) {
        put!(out, r#""name":""#, *self.name, "\"");
        out.optional(r#","description":"#, self.description.map(super::output::Quoted));
        let of_no_arguments: &[u8] = match self.strict {
            true => br#"{"type":"object","properties":{},"required":[],"additionalProperties":false}"#,
            false => br#"{"type":"object","properties":{}}"#,
        };
        put!(out, ",\"", schema_key, "\":", self.schema.value.map_or(of_no_arguments, Value::raw));
    }
}

impl ToolChoice<'_> {
    /// One of OpenAI's three words.
    pub(super) fn of_word(word: &[u8]) -> Result<Self, Unfit> {
        match word {
            b"auto" => Ok(Self::Auto),
            b"none" => Ok(Self::None),
            b"required" => Ok(Self::Required),
            _ => Err("tool_choice".into()),
        }
    }
}
