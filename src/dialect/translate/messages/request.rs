//! Requests in Messages.

use super::answer;
use crate::dialect::Dialect;
use crate::dialect::request::json::Value;
use crate::dialect::translate::conversation::{
    Conversation, MediaPart, OutputFormat, Part, Role, Setting, Tool, ToolChoice,
};
use crate::dialect::translate::losses::{Losses, Unfit};
use crate::dialect::translate::output::{OutputWriter, Quoted, escape, is_blank, put};
use crate::dialect::translate::reading::{self, fields, flag, items, number, optional_text, text};
use crate::dialect::translate::{Codec, Destination, names, schema};

/// Every Claude since version 4 can write this much, and a smaller cap would cut answers short.
const DEFAULT_CAP: u64 = 32_000;

pub(in crate::dialect::translate) static CODEC: Codec = Codec {
    dialect: Dialect::Messages,
    path: "/v1/messages",
    max_call_id: 64,
    read_request: read,
    write_request: write,
    answer_reader: answer::reader,
    write_answer: answer::write_whole,
    write_step: answer::write_step,
    repeats_output: false,
};

fn read<'a>(root: Value<'a>, losses: &mut Losses<'_>) -> Result<Conversation<'a>, Unfit> {
    #[rustfmt::skip]
    let [_, _, system, messages, tools, tool_choice, output, stop, cap, thinking, temperature, top_p, metadata, stream] =
        fields(root, "body", [
            "model", "anthropic_version", "system", "messages", "tools", "tool_choice", "output_config",
            "stop_sequences", "max_tokens", "thinking", "temperature", "top_p", "metadata", "stream",
        ], losses)?;
    let [effort, format] = fields(output, "output_config", ["effort", "format"], losses)?;
    let [choice, chosen, one_call] =
        fields(tool_choice, "tool_choice", ["type", "name", "disable_parallel_tool_use"], losses)?;
    match &*thinking.get("type").word() {
        _ if thinking.is_null() => {}
        // Each model then thinks as much as its effort says.
        b"adaptive" | b"disabled" => losses.adjust("thinking"),
        b"enabled" => losses.leave_out("budget_tokens").or_else(|unfit| losses.leave_out("thinking").or(Err(unfit)))?,
        _ => losses.leave_out("thinking")?,
    }
    let mut conversation = Conversation {
        tools: items(tools, "tools")?.map(|tool| read_tool(tool, losses)).collect::<Result<_, _>>()?,
        tool_choice: match &*choice.word() {
            _ if tool_choice.is_null() => None,
            b"auto" => Some(ToolChoice::Auto),
            b"none" => Some(ToolChoice::None),
            b"any" => Some(ToolChoice::Required),
            b"tool" => Some(ToolChoice::Named(text(chosen, "tool_choice")?.into())),
            _ => return Err("tool_choice".into()),
        },
        one_call_at_a_time: flag(one_call, "disable_parallel_tool_use")? == Some(true),
        format: read_format(format, losses)?,
        stop: reading::stop(stop, "stop_sequences")?,
        cap: reading::cap(cap, "max_tokens")?,
        effort: reading::effort(effort, "effort")?,
        temperature: number(temperature, "temperature")?,
        top_p: number(top_p, "top_p")?,
        user: optional_text(fields(metadata, "metadata", ["user_id"], losses)?[0], "user_id")?,
        stream: flag(stream, "stream")?.unwrap_or(false),
        ..Conversation::default()
    };
    conversation.push(Role::System, reading::content(system, losses, read_block)?)?;
    for message in items(messages, "messages")? {
        let [role, content] = fields(message, "messages", ["role", "content"], losses)?;
        conversation.push(Role::read(role)?, reading::content(content, losses, read_block)?)?;
    }
    Ok(conversation)
}

fn read_block<'a>(block: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<Part<'a>>, Unfit> {
    Ok(Some(match &*block.get("type").word() {
        b"text" => {
            let [said, ..] = fields(block, "content", ["text", "type", "parsed_output"], losses)?;
            Part::Text(text(said, "text")?.into())
        }
        b"image" => {
            let [_, source] = fields(block, "content", ["type", "source"], losses)?;
            Part::Image {
                media: read_source(source, losses)?.filter(|media| !media.is_pdf()).ok_or("image")?,
                detail: None,
            }
        }
        b"document" => {
            let [_, source, title] = fields(block, "content", ["type", "source", "title"], losses)?;
            let media =
                read_source(source, losses)?.filter(|media| media.is_pdf() || matches!(media, MediaPart::Url(_)));
            Part::Pdf { media: media.ok_or("document")?, name: optional_text(title, "title")? }
        }
        b"tool_use" => {
            let [_, id, name, input] = fields(block, "content", ["type", "id", "name", "input"], losses)?;
            let arguments = Some(input.raw()).filter(|_| input.is_object()).ok_or("input")?.into();
            Part::Call { id: text(id, "id")?.into(), name: text(name, "name")?.into(), arguments }
        }
        b"tool_result" => {
            let [_, id, content, is_error] =
                fields(block, "content", ["type", "tool_use_id", "content", "is_error"], losses)?;
            let mut parts = reading::content(content, losses, read_block)?;
            if flag(is_error, "is_error")? == Some(true) {
                losses.adjust("is_error");
                match parts.first_mut() {
                    Some(Part::Text(text)) => *text = [b"Error: ", &**text].concat().into(),
                    _ => parts.insert(0, Part::Text(b"Error".into())),
                }
            }
            Part::Result { id: text(id, "tool_use_id")?.into(), parts }
        }
        b"thinking" | b"redacted_thinking" => return losses.leave_out("thinking").map(|()| None),
        other => return Err(Unfit::kind(other, "content")),
    }))
}

/// `None` if no other dialect has such a source.
fn read_source<'a>(source: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<MediaPart<'a>>, Unfit> {
    match &*source.get("type").word() {
        b"base64" => {
            let [_, media_type, data] = fields(source, "source", ["type", "media_type", "data"], losses)?;
            Ok(reading::inline(text(media_type, "media_type")?, text(data, "data")?))
        }
        b"url" => Ok(Some(MediaPart::Url(text(fields(source, "source", ["url", "type"], losses)?[0], "url")?))),
        b"file" => Err("file_id".into()),
        _ => Ok(None),
    }
}

fn read_tool<'a>(tool: Value<'a>, losses: &mut Losses<'_>) -> Result<Tool<'a>, Unfit> {
    let kind = tool.get("type").word();
    if !matches!(&*kind, b"" | b"custom") {
        return Err(Unfit::named(&[b"tools.", &*kind].concat()));
    }
    let [_, function @ ..] = fields(tool, "tools", ["type", "name", "description", "input_schema", "strict"], losses)?;
    reading::tool(function, "input_schema")
}

fn read_format<'a>(format: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<Setting<OutputFormat<'a>>>, Unfit> {
    let field = "output_config.format";
    let [kind, schema] = fields(format, field, ["type", "schema"], losses)?;
    match *kind.word() == *b"json_schema" && schema.is_object() {
        true => Ok(Some(Setting {
            field,
            value: OutputFormat::Schema { name: None, description: None, schema, strict: true },
        })),
        false if format.is_null() => Ok(None),
        false => Err(field.into()),
    }
}

fn write(
    said: &Conversation<'_>,
    to: &Destination<'_>,
    losses: &mut Losses<'_>,
    out: &mut OutputWriter,
) -> Result<(), Unfit> {
    schema::check_for_anthropic(said)?;
    let cap = said.cap.as_ref().map(|cap| cap.value).unwrap_or_else(|| {
        losses.adjust("max_tokens");
        to.max_output.unwrap_or(DEFAULT_CAP)
    });
    put!(out, r#"{"model":"#, Quoted(&escape(to.model.as_bytes())), r#","max_tokens":"#, cap);
    let about_format = format_description(said).inspect(|_| losses.adjust("schema_description"));
    if said.system.iter().chain(&about_format).any(says_something) {
        put!(out, r#","system":"#);
        write_blocks(said.system.iter().chain(&about_format), losses, out);
    }
    put!(out, r#","messages":["#);
    for turn in &said.turns {
        // Few models take instructions in mid-conversation, and moving them to the start would change their meaning.
        if turn.role == Role::System {
            losses.leave_out("system")?;
            continue;
        }
        if !turn.parts.iter().any(says_something) {
            return Err("empty_message".into());
        }
        put!(out, r#"{"role":""#, turn.role.name(), r#"","content":"#);
        write_blocks(&turn.parts, losses, out);
        put!(out, "},");
    }
    out.end_list();
    if said.turns.iter().rfind(|turn| turn.role != Role::System).is_none_or(|last| last.role == Role::Assistant) {
        return Err("final_assistant_message".into());
    }
    write_tools(said, out);
    write_output_config(said, losses, out)?;
    if let Some(stop) = &said.stop {
        put!(out, r#","stop_sequences":["#);
        stop.value.iter().for_each(|sequence| put!(out, Quoted(sequence), ","));
        out.end_list();
    }
    said.user
        .iter()
        .for_each(|id| put!(out, r#","metadata":{"user_id":"#, Quoted(&names::user_id(id, 256, losses)), "}"));
    said.write_sampling(1.0, losses, out)?;
    put!(out, "}");
    Ok(())
}

/// Messages has no field for what the answer's schema is for, so the model is told with its instructions.
fn format_description<'a>(said: &Conversation<'a>) -> Option<Part<'a>> {
    let OutputFormat::Schema { description: Some(description), schema, .. } = said.format.as_ref()?.value else {
        return None;
    };
    let is_in_schema = schema.get("description").as_text().is_some_and(|own| own.raw() == description);
    (!is_in_schema && !is_blank(description)).then(|| Part::Text([b"Response format: ", description].concat().into()))
}

/// Anthropic rejects a block of white space.
fn says_something(part: &Part<'_>) -> bool {
    !matches!(part, Part::Text(text) if is_blank(text))
}

fn write_blocks<'a>(parts: impl IntoIterator<Item = &'a Part<'a>>, losses: &mut Losses<'_>, out: &mut OutputWriter) {
    put!(out, "[");
    for part in parts.into_iter().filter(|part| says_something(part)) {
        match part {
            Part::Text(text) => put!(out, r#"{"type":"text","text":"#, Quoted(text)),
            Part::Image { media, detail } => {
                detail.iter().for_each(|_| losses.adjust("detail"));
                write_media("image", media, out);
            }
            Part::Pdf { media, name } => {
                write_media("document", media, out);
                out.optional(r#","title":"#, name.filter(|name| !name.is_empty()).map(Quoted));
            }
            Part::Call { id, name, arguments } => {
                put!(
                    out,
                    r#"{"type":"tool_use","id":"#,
                    Quoted(id),
                    r#","name":"#,
                    Quoted(name),
                    r#","input":"#,
                    **arguments
                );
            }
            Part::Result { id, parts } => {
                put!(out, r#"{"type":"tool_result","tool_use_id":"#, Quoted(id));
                match &parts[..] {
                    [Part::Text(text)] => put!(out, r#","content":"#, Quoted(text)),
                    parts if parts.iter().any(says_something) => {
                        put!(out, r#","content":"#);
                        write_blocks(parts, losses, out);
                    }
                    _ => {}
                }
            }
        }
        put!(out, "},");
    }
    out.end_list();
}

fn write_media(kind: &str, media: &MediaPart<'_>, out: &mut OutputWriter) {
    put!(out, r#"{"type":""#, kind, r#"","source":"#);
    match media {
        MediaPart::Url(url) => put!(out, r#"{"type":"url","url":"#, Quoted(url), "}"),
        MediaPart::Inline { media_type, data } => {
            put!(out, r#"{"type":"base64","media_type":""#, media_type, r#"","data":"#, Quoted(data), "}");
        }
    }
}

fn write_tools(said: &Conversation<'_>, out: &mut OutputWriter) {
    if !said.tools.is_empty() {
        put!(out, r#","tools":["#);
        for tool in &said.tools {
            put!(out, "{");
            tool.write("input_schema", out);
            out.optional(r#","strict":"#, tool.strict.then_some(true));
            put!(out, "},");
        }
        out.end_list();
    }
    match &said.tool_choice {
        None if !said.one_call_at_a_time => return,
        Some(ToolChoice::None) => return put!(out, r#","tool_choice":{"type":"none"}"#),
        None | Some(ToolChoice::Auto) => put!(out, r#","tool_choice":{"type":"auto""#),
        Some(ToolChoice::Required) => put!(out, r#","tool_choice":{"type":"any""#),
        Some(ToolChoice::Named(name)) => put!(out, r#","tool_choice":{"type":"tool","name":"#, Quoted(name)),
    }
    out.optional(r#","disable_parallel_tool_use":"#, said.one_call_at_a_time.then_some(true));
    put!(out, "}");
}

fn write_output_config(said: &Conversation<'_>, losses: &mut Losses<'_>, out: &mut OutputWriter) -> Result<(), Unfit> {
    let mut start = r#","output_config":{"#;
    match &said.format {
        Some(Setting { field, value: OutputFormat::AnyObject }) => return Err(Unfit(format!("{field}.json_object"))),
        Some(Setting { value: OutputFormat::Schema { name, schema, .. }, .. }) => {
            name.iter().for_each(|_| losses.adjust("schema_name"));
            put!(
                out,
                std::mem::replace(&mut start, ","),
                r#""format":{"type":"json_schema","schema":"#,
                schema.raw(),
                "}"
            );
        }
        None => {}
    }
    if let Some(Setting { field, value }) = said.effort {
        // With no effort stated, Claude would spend much.
        let is_below_low = matches!(value, b"none" | b"minimal");
        is_below_low.then(|| losses.adjust(field));
        put!(
            out,
            std::mem::replace(&mut start, ","),
            r#""effort":"#,
            Quoted(if is_below_low { b"low" } else { value })
        );
    }
    put!(out, if start == "," { "}" } else { "" });
    Ok(())
}
