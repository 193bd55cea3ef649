//! Requests in Responses.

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

const MIN_CAP: u64 = 16;

pub(in crate::dialect::translate) static CODEC: Codec = Codec {
    dialect: Dialect::Responses,
    path: "/v1/responses",
    max_call_id: 64,
    read_request: read,
    write_request: write,
    answer_reader: answer::reader,
    write_answer: answer::write_whole,
    write_step: answer::write_step,
    repeats_output: true,
};

fn read<'a>(root: Value<'a>, losses: &mut Losses<'_>) -> Result<Conversation<'a>, Unfit> {
    #[rustfmt::skip]
    let [_, instructions, input, tools, tool_choice, parallel, text_options, cap, reasoning, include, store, temperature,
        top_p, user, safety_identifier, stream, stream_options] = fields(root, "body", [
        "model", "instructions", "input", "tools", "tool_choice", "parallel_tool_calls", "text", "max_output_tokens",
        "reasoning", "include", "store", "temperature", "top_p", "user", "safety_identifier", "stream", "stream_options",
    ], losses)?;
    fields(stream_options, "stream_options", [], losses)?;
    let [format] = fields(text_options, "text", ["format"], losses)?;
    let [effort, summary, old_summary] =
        fields(reasoning, "reasoning", ["effort", "summary", "generate_summary"], losses)?;
    if summary.or(old_summary).is_set() {
        losses.adjust("summary");
    }
    for extra in items(include, "include")? {
        match &*extra.word() {
            b"reasoning.encrypted_content" => losses.adjust("include"),
            b"message.output_text.logprobs" => return Err("logprobs".into()),
            _ => losses.leave_out("include")?,
        }
    }
    let mut conversation = Conversation {
        tools: items(tools, "tools")?.map(|tool| read_tool(tool, losses)).collect::<Result<_, _>>()?,
        tool_choice: read_tool_choice(tool_choice, losses)?,
        one_call_at_a_time: flag(parallel, "parallel_tool_calls")? == Some(false),
        format: read_format(format, losses)?.map(|value| Setting { field: "text.format", value }),
        cap: reading::cap(cap, "max_output_tokens")?,
        effort: reading::effort(effort, "effort")?,
        temperature: number(temperature, "temperature")?,
        top_p: number(top_p, "top_p")?,
        user: optional_text(safety_identifier.or(user), "user")?,
        stream: flag(stream, "stream")?.unwrap_or(false),
        echo: echo([
            ("tools", tools, "[]"),
            ("tool_choice", tool_choice, "\"auto\""),
            ("parallel_tool_calls", parallel, "true"),
        ]),
        ..Conversation::default()
    };
    optional_text(instructions, "instructions")?;
    conversation.push(Role::System, reading::content(instructions, losses, read_part)?)?;
    match input.is_array() {
        true => input.items().try_for_each(|item| read_item(item, &mut conversation, losses))?,
        false => conversation.push(Role::User, reading::content(input, losses, read_part)?)?,
    }
    // The default is to store, and nobody could follow up a translated answer by its id.
    if flag(store, "store")? != Some(false) {
        losses.leave_out("store")?;
    }
    Ok(conversation)
}

/// It goes into events, so it must be one line.
fn echo(members: [(&str, Value<'_>, &str); 3]) -> Vec<u8> {
    let mut out = OutputWriter::default();
    for (key, value, by_default) in members {
        put!(out, ",\"", key, "\":", if value.is_null() { by_default.as_bytes() } else { value.raw() });
    }
    out.take().iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }).collect()
}

fn read_item<'a>(item: Value<'a>, conversation: &mut Conversation<'a>, losses: &mut Losses<'_>) -> Result<(), Unfit> {
    match &*item.get("type").word() {
        b"message" | b"" => {
            let [role, content, phase, ..] =
                fields(item, "input", ["role", "content", "phase", "type", "id", "status"], losses)?;
            if phase.is_set() {
                losses.adjust("phase");
            }
            conversation.push(Role::read(role)?, reading::content(content, losses, read_part)?)
        }
        b"function_call" => {
            let [id, name, arguments, ..] =
                fields(item, "input", ["call_id", "name", "arguments", "type", "id", "status"], losses)?;
            conversation.push(Role::Assistant, vec![reading::quoted_call(id, name, arguments)?])
        }
        b"function_call_output" => {
            let [id, output, ..] =
                fields(item, "input", ["call_id", "output", "name", "type", "id", "status"], losses)?;
            let parts = reading::content(output, losses, read_part)?;
            conversation.push(Role::User, vec![Part::Result { id: text(id, "call_id")?.into(), parts }])
        }
        b"reasoning" => losses.leave_out("thinking"),
        other => Err(Unfit::named(other)),
    }
}

fn read_part<'a>(part: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<Part<'a>>, Unfit> {
    let mut said =
        |key| Ok::<_, Unfit>(Part::Text(text(fields(part, "content", [key, "type"], losses)?[0], key)?.into()));
    Ok(Some(match &*part.get("type").word() {
        b"input_text" | b"output_text" => said("text")?,
        b"refusal" => said("refusal")?,
        b"input_image" => {
            let [_, url, detail] = fields(part, "content", ["type", "image_url", "detail"], losses)?;
            reading::image(url, detail)?
        }
        b"input_file" => {
            let [_, data, url, name, detail] =
                fields(part, "content", ["type", "file_data", "file_url", "filename", "detail"], losses)?;
            if detail.is_set() {
                losses.adjust("detail");
            }
            let media = if data.is_null() { MediaPart::Url(text(url, "file_url")?) } else { reading::pdf(data)? };
            Part::Pdf { media, name: optional_text(name, "filename")? }
        }
        other => return Err(Unfit::kind(other, "content")),
    }))
}

fn read_tool<'a>(tool: Value<'a>, losses: &mut Losses<'_>) -> Result<Tool<'a>, Unfit> {
    let kind = tool.get("type").word();
    if *kind != *b"function" {
        return Err(Unfit::named(&[b"tools.", &*kind].concat()));
    }
    let [_, function @ ..] = fields(tool, "tools", ["type", "name", "description", "parameters", "strict"], losses)?;
    let mut read = reading::tool(function, "parameters")?;
    // Unless it is told otherwise, Responses enforces a schema that allows it.
    read.strict |= tool.get("strict").is_null() && read.schema.value.is_some_and(schema::is_ready_for_strict);
    Ok(read)
}

fn read_tool_choice<'a>(choice: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<ToolChoice<'a>>, Unfit> {
    if *choice.get("type").word() != *b"function" {
        return (!choice.is_null()).then(|| ToolChoice::of_word(&choice.word())).transpose();
    }
    let [_, name] = fields(choice, "tool_choice", ["type", "name"], losses)?;
    Ok(Some(ToolChoice::Named(text(name, "tool_choice")?.into())))
}

fn read_format<'a>(format: Value<'a>, losses: &mut Losses<'_>) -> Result<Option<OutputFormat<'a>>, Unfit> {
    let [kind, schema @ ..] =
        fields(format, "text.format", ["type", "name", "description", "schema", "strict"], losses)?;
    match &*kind.word() {
        _ if format.is_null() => Ok(None),
        b"text" => Ok(None),
        b"json_object" => Ok(Some(OutputFormat::AnyObject)),
        b"json_schema" => reading::schema_format(schema).map(Some),
        _ => Err("text.format".into()),
    }
}

fn write(
    said: &Conversation<'_>,
    to: &Destination<'_>,
    losses: &mut Losses<'_>,
    out: &mut OutputWriter,
) -> Result<(), Unfit> {
    schema::check_for_openai(said)?;
    let small_cap = said.cap.as_ref().filter(|cap| cap.value < MIN_CAP).map(|cap| cap.field);
    if let Some(field) = said.stop.as_ref().map(|stop| stop.field).or(small_cap) {
        return Err(field.into());
    }
    put!(out, r#"{"model":"#, Quoted(&escape(to.model.as_bytes())), r#","store":false"#);
    out.optional(r#","instructions":"#, (!said.system.is_empty()).then_some(Joined(&said.system, r"\n\n")));
    put!(out, r#","input":["#);
    said.turns.iter().for_each(|turn| write_turn(turn, out));
    out.end_list();
    write_tools(said, out);
    match said.format.as_ref().map(|format| &format.value) {
        Some(OutputFormat::AnyObject) => put!(out, r#","text":{"format":{"type":"json_object"}}"#),
        Some(OutputFormat::Schema { name, description, schema, strict }) => {
            put!(out, r#","text":{"format":{"type":"json_schema","name":"#, Quoted(name.unwrap_or(b"answer")));
            put!(out, r#","schema":"#, schema.raw(), r#","strict":"#, strict);
            out.optional(r#","description":"#, description.map(Quoted));
            put!(out, "}}");
        }
        None => {}
    }
    out.optional(r#","max_output_tokens":"#, said.cap.as_ref().map(|cap| cap.value));
    said.effort.iter().for_each(|effort| put!(out, r#","reasoning":{"effort":"#, Quoted(effort.value), "}"));
    said.user.iter().for_each(|id| put!(out, r#","safety_identifier":"#, Quoted(&names::user_id(id, 64, losses))));
    said.write_sampling(2.0, losses, out)?;
    put!(out, "}");
    Ok(())
}

/// Items get no `id`, which would have to be one of OpenAI's own.
fn write_turn(turn: &Turn<'_>, out: &mut OutputWriter) {
    for run in turn.parts.chunk_by(|a, b| !a.is_of_a_tool() && !b.is_of_a_tool()) {
        match run {
            [Part::Call { id, name, arguments }] => {
                put!(out, r#"{"type":"function_call","call_id":"#, Quoted(id), r#","name":"#, Quoted(name));
                put!(out, r#","arguments":"#, Quoted(&escape(arguments)));
            }
            [Part::Result { id, parts }] => {
                put!(out, r#"{"type":"function_call_output","call_id":"#, Quoted(id), r#","output":"#);
                write_content(parts, out);
            }
            parts => {
                put!(out, r#"{"type":"message","role":""#, turn.role.name(), r#"","content":"#);
                if turn.role == Role::Assistant { put!(out, Joined(parts, "")) } else { write_content(parts, out) }
            }
        }
        put!(out, "},");
    }
}

fn write_content(parts: &[Part<'_>], out: &mut OutputWriter) {
    if matches!(parts, [] | [Part::Text(_)]) {
        return put!(out, Joined(parts, ""));
    }
    put!(out, "[");
    for part in parts {
        match part {
            Part::Text(text) => put!(out, r#"{"type":"input_text","text":"#, Quoted(text), "},"),
            Part::Image { media, detail } => {
                put!(out, r#"{"type":"input_image","image_url":"#, media);
                put!(out, r#","detail":"#, Quoted(detail.unwrap_or(b"auto")), "},");
            }
            Part::Pdf { media: url @ MediaPart::Url(_), .. } => {
                put!(out, r#"{"type":"input_file","file_url":"#, url, "},")
            }
            Part::Pdf { media, name } => {
                put!(out, r#"{"type":"input_file","filename":"#, FileName(*name), r#","file_data":"#, media, "},");
            }
            Part::Call { .. } | Part::Result { .. } => {}
        }
    }
    out.end_list();
}

fn write_tools(said: &Conversation<'_>, out: &mut OutputWriter) {
    if !said.tools.is_empty() {
        put!(out, r#","tools":["#);
        for tool in &said.tools {
            put!(out, r#"{"type":"function","#);
            tool.write("parameters", out);
            // Left out, it would mean `true`, and the model would fill in every optional argument.
            put!(out, r#","strict":"#, tool.strict, "},");
        }
        out.end_list();
    }
    match &said.tool_choice {
        Some(ToolChoice::Auto) => put!(out, r#","tool_choice":"auto""#),
        Some(ToolChoice::None) => put!(out, r#","tool_choice":"none""#),
        Some(ToolChoice::Required) => put!(out, r#","tool_choice":"required""#),
        Some(ToolChoice::Named(name)) => put!(out, r#","tool_choice":{"type":"function","name":"#, Quoted(name), "}"),
        None => {}
    }
    out.optional(r#","parallel_tool_calls":"#, said.one_call_at_a_time.then_some(false));
}
