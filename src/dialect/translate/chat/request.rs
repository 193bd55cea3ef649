//! Requests in Chat Completions.

use super::answer;
use crate::dialect::Dialect;
use crate::dialect::request::json::Value;
use crate::dialect::translate::conversation::{
    Conversation, FileName, Joined, MediaPart, OutputFormat, Part, Role, Setting, Tool, ToolChoice, Turn,
};
use crate::dialect::translate::losses::{Losses, Unfit};
use crate::dialect::translate::output::{OutputWriter, Quoted, escape, put};
use crate::dialect::translate::reading::{self, fields, flag, items, number, optional_text, text};
use crate::dialect::translate::{Codec, Destination, names, schema};

const MAX_STOP_SEQUENCES: usize = 4;
/// Google's documented way to say that a call has no signature. The caller never sees it.
const UNSIGNED_CALL: &str = r#","extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

pub(in crate::dialect::translate) static CODEC: Codec = Codec {
    dialect: Dialect::Chat,
    path: "/v1/chat/completions",
    max_call_id: 40,
    read_request: read,
    write_request: write,
    answer_reader: answer::reader,
    write_answer: answer::write_whole,
    write_step: answer::write_step,
    repeats_output: false,
};

fn read<'a>(root: Value<'a>, losses: &mut Losses<'_>) -> Result<Conversation<'a>, Unfit> {
    #[rustfmt::skip]
    let [_, messages, tools, tool_choice, parallel, format, stop, cap, old_cap, effort, temperature, top_p, user,
        safety_identifier, stream, stream_options] = fields(root, "body", [
        "model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "stop",
        "max_completion_tokens", "max_tokens", "reasoning_effort", "temperature", "top_p", "user",
        "safety_identifier", "stream", "stream_options",
    ], losses)?;
    let [include_usage] = fields(stream_options, "stream_options", ["include_usage"], losses)?;
    let mut conversation = Conversation {
        tools: items(tools, "tools")?.map(|tool| read_tool(tool, losses)).collect::<Result<_, _>>()?,
        tool_choice: read_tool_choice(tool_choice, losses)?,
        one_call_at_a_time: flag(parallel, "parallel_tool_calls")? == Some(false),
        format: read_format(format, losses)?.map(|value| Setting { field: "response_format", value }),
        stop: reading::stop(stop, "stop")?,
        cap: reading::cap(cap, "max_completion_tokens")?.or(reading::cap(old_cap, "max_tokens")?),
        effort: reading::effort(effort, "reasoning_effort")?,
        temperature: number(temperature, "temperature")?,
        top_p: number(top_p, "top_p")?,
        user: optional_text(safety_identifier.or(user), "user")?,
        stream: flag(stream, "stream")?.unwrap_or(false),
        wants_usage: flag(include_usage, "include_usage")?.unwrap_or(false),
        ..Conversation::default()
    };
    for message in items(messages, "messages")? {
        let (role, parts) = read_message(message, losses)?;
        conversation.push(role, parts)?;
    }
    Ok(conversation)
}

fn read_message<'a>(message: Value<'a>, losses: &mut Losses<'_>) -> Result<(Role, Vec<Part<'a>>), Unfit> {
    if *message.get("role").word() == *b"tool" {
        // The call has named the tool already.
        let [_, _, id, content] = fields(message, "messages", ["role", "name", "tool_call_id", "content"], losses)?;
        let parts = reading::content(content, losses, read_part)?;
        return Ok((Role::User, vec![Part::Result { id: text(id, "tool_call_id")?.into(), parts }]));
    }
    #[rustfmt::skip]
    let [role, content, refusal, calls, reasoning @ ..] = fields(message, "messages", [
        "role", "content", "refusal", "tool_calls",
        "reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content",
    ], losses)?;
    if reasoning.into_iter().any(Value::is_set) {
        losses.leave_out("thinking")?;
    }
    let mut parts = reading::content(content, losses, read_part)?;
    parts
        .extend(optional_text(refusal, "refusal")?.filter(|text| !text.is_empty()).map(|text| Part::Text(text.into())));
    for call in items(calls, "tool_calls")? {
        let function = function_of(call, "tool_calls")?;
        let [_, _, _, id, signature] =
            fields(call, "tool_calls", ["type", "function", "index", "id", "extra_content"], losses)?;
        if signature.is_set() {
            losses.leave_out("thinking")?;
        }
        let [name, arguments] = fields(function, "function", ["name", "arguments"], losses)?;
        parts.push(reading::quoted_call(id, name, arguments)?);
    }
    Ok((Role::read(role)?, parts))
}

fn read_part<'a>(part: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<Part<'a>>, Unfit> {
    let mut inner = |key| fields(part, "content", ["type", key], losses).map(|[_, inner]| inner);
    Ok(Some(match &*part.get("type").word() {
        b"text" => Part::Text(text(inner("text")?, "text")?.into()),
        b"refusal" => Part::Text(text(inner("refusal")?, "refusal")?.into()),
        b"image_url" => {
            let [url, detail] = fields(inner("image_url")?, "image_url", ["url", "detail"], losses)?;
            reading::image(url, detail)?
        }
        b"file" => {
            let [data, name] = fields(inner("file")?, "file", ["file_data", "filename"], losses)?;
            Part::Pdf { media: reading::pdf(data)?, name: optional_text(name, "filename")? }
        }
        other => return Err(Unfit::kind(other, "content")),
    }))
}

/// The function in a tool, a call or a choice, unless that is of another type.
fn function_of<'a>(wrapper: Value<'a>, place: &str) -> Result<Value<'a>, Unfit> {
    match &*wrapper.get("type").word() {
        b"function" | b"" if wrapper.get("function").is_object() => Ok(wrapper.get("function")),
        other => Err(Unfit::named(&[place.as_bytes(), b".", other].concat())),
    }
}

fn read_tool<'a>(tool: Value<'a>, losses: &mut Losses<'_>) -> Result<Tool<'a>, Unfit> {
    let function = function_of(tool, "tools")?;
    fields(tool, "tools", ["type", "function"], losses)?;
    reading::tool(fields(function, "function", ["name", "description", "parameters", "strict"], losses)?, "parameters")
}

fn read_tool_choice<'a>(choice: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<ToolChoice<'a>>, Unfit> {
    if !choice.is_object() {
        return (!choice.is_null()).then(|| ToolChoice::of_word(&choice.word())).transpose();
    }
    let [name] = fields(function_of(choice, "tool_choice")?, "tool_choice", ["name"], losses)?;
    fields(choice, "tool_choice", ["type", "function"], losses)?;
    Ok(Some(ToolChoice::Named(text(name, "tool_choice")?.into())))
}

fn read_format<'a>(format: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<OutputFormat<'a>>, Unfit> {
    let [kind, inner] = fields(format, "response_format", ["type", "json_schema"], losses)?;
    match &*kind.word() {
        _ if format.is_null() => Ok(None),
        b"text" => Ok(None),
        b"json_object" => Ok(Some(OutputFormat::AnyObject)),
        b"json_schema" => {
            reading::schema_format(fields(inner, "json_schema", ["name", "description", "schema", "strict"], losses)?)
                .map(Some)
        }
        _ => Err("response_format".into()),
    }
}

fn write(
    said: &Conversation<'_>,
    to: &Destination<'_>,
    losses: &mut Losses<'_>,
    out: &mut OutputWriter,
) -> Result<(), Unfit> {
    schema::check_for_openai(said)?;
    put!(out, r#"{"model":"#, Quoted(&escape(to.model.as_bytes())), r#","messages":["#);
    if !said.system.is_empty() {
        put!(out, r#"{"role":"system","content":"#, Joined(&said.system, r"\n\n"), "},");
    }
    said.turns.iter().try_for_each(|turn| write_turn(turn, to, losses, out))?;
    out.end_list();
    write_tools(said, out);
    match said.format.as_ref().map(|format| &format.value) {
        Some(OutputFormat::AnyObject) => put!(out, r#","response_format":{"type":"json_object"}"#),
        Some(OutputFormat::Schema { name, description, schema, strict }) => {
            put!(out, r#","response_format":{"type":"json_schema","json_schema":{"name":"#);
            put!(out, Quoted(name.unwrap_or(b"answer")), r#","schema":"#, schema.raw(), r#","strict":"#, strict);
            out.optional(r#","description":"#, description.map(Quoted));
            put!(out, "}}");
        }
        None => {}
    }
    if let Some(Setting { field, value: sequences }) = &said.stop {
        if sequences.len() > MAX_STOP_SEQUENCES {
            return Err((*field).into());
        }
        put!(out, r#","stop":["#);
        sequences.iter().for_each(|sequence| put!(out, Quoted(sequence), ","));
        out.end_list();
    }
    said.cap.iter().for_each(|cap| put!(out, ",\"", to.chat_cap_field, "\":", cap.value));
    out.optional(r#","reasoning_effort":"#, said.effort.as_ref().map(|effort| Quoted(effort.value)));
    said.user.iter().for_each(|id| put!(out, r#","user":"#, Quoted(&names::user_id(id, 64, losses))));
    said.write_sampling(2.0, losses, out)?;
    out.optional(r#","stream_options":"#, said.stream.then_some(r#"{"include_usage":true}"#));
    put!(out, "}");
    Ok(())
}

fn write_turn(
    turn: &Turn<'_>,
    to: &Destination<'_>,
    losses: &mut Losses<'_>,
    out: &mut OutputWriter,
) -> Result<(), Unfit> {
    let mut parts = &turn.parts[..];
    while let [Part::Result { id, parts: result }, rest @ ..] = parts {
        if let Some(media) = result.iter().find(|part| !matches!(part, Part::Text(_))) {
            return Err(Unfit(format!("tool_result.{}", media.name())));
        }
        put!(out, r#"{"role":"tool","tool_call_id":"#, Quoted(id), r#","content":"#);
        write_content(result, out)?;
        put!(out, "},");
        parts = rest;
    }
    if parts.is_empty() {
        return Ok(());
    }
    put!(out, r#"{"role":""#, turn.role.name(), r#"","content":"#);
    match turn.role {
        Role::User => write_content(parts, out)?,
        Role::System => put!(out, Joined(parts, r"\n\n")),
        Role::Assistant if parts.iter().all(Part::is_of_a_tool) => put!(out, "null"),
        Role::Assistant => put!(out, Joined(parts, "")),
    }
    if parts.iter().any(Part::is_of_a_tool) {
        put!(out, r#","tool_calls":["#);
        for part in parts {
            let Part::Call { id, name, arguments } = part else { continue };
            put!(out, r#"{"id":"#, Quoted(id), r#","type":"function","function":{"name":"#, Quoted(name));
            put!(out, r#","arguments":"#, Quoted(&escape(arguments)), "}");
            if to.checks_call_signatures {
                losses.adjust("thought_signature");
                put!(out, UNSIGNED_CALL);
            }
            put!(out, "},");
        }
        out.end_list();
    }
    put!(out, "},");
    Ok(())
}

fn write_content(parts: &[Part<'_>], out: &mut OutputWriter) -> Result<(), Unfit> {
    if matches!(parts, [] | [Part::Text(_)]) {
        put!(out, Joined(parts, ""));
        return Ok(());
    }
    put!(out, "[");
    for part in parts {
        match part {
            Part::Text(text) => put!(out, r#"{"type":"text","text":"#, Quoted(text), "},"),
            Part::Image { media, detail } => {
                put!(out, r#"{"type":"image_url","image_url":{"url":"#, media);
                out.optional(r#","detail":"#, detail.map(Quoted));
                put!(out, "}},");
            }
            Part::Pdf { media: media @ MediaPart::Inline { .. }, name } => {
                put!(out, r#"{"type":"file","file":{"filename":"#, FileName(*name), r#","file_data":"#, media, "}},");
            }
            other => return Err(other.name().into()),
        }
    }
    out.end_list();
    Ok(())
}

fn write_tools(said: &Conversation<'_>, out: &mut OutputWriter) {
    if !said.tools.is_empty() {
        put!(out, r#","tools":["#);
        for tool in &said.tools {
            put!(out, r#"{"type":"function","function":{"#);
            tool.write("parameters", out);
            out.optional(r#","strict":"#, tool.strict.then_some(true));
            put!(out, "}},");
        }
        out.end_list();
    }
    match &said.tool_choice {
        Some(ToolChoice::Auto) => put!(out, r#","tool_choice":"auto""#),
        Some(ToolChoice::None) => put!(out, r#","tool_choice":"none""#),
        Some(ToolChoice::Required) => put!(out, r#","tool_choice":"required""#),
        Some(ToolChoice::Named(name)) => {
            put!(out, r#","tool_choice":{"type":"function","function":{"name":"#, Quoted(name), "}}");
        }
        None => {}
    }
    out.optional(r#","parallel_tool_calls":"#, said.one_call_at_a_time.then_some(false));
}
