//! Strict reading of the values that several dialects share.

use std::borrow::Cow;

use super::conversation::{MediaPart, OutputFormat, Part, Setting, Tool};
use super::losses::{Losses, Unfit};
use super::output::{Escaped, is_json_object, unescape};
use crate::dialect::request::json::Value;

pub(super) const PDF: &str = "application/pdf";
const MEDIA_TYPES: [&str; 5] = ["image/jpeg", "image/png", "image/gif", "image/webp", PDF];

/// The values of `names` in an object called `place`. Every other field is judged by `losses`.
pub(super) fn fields<'a, const N: usize>(
    object: Value<'a>,
    place: &str,
    names: [&str; N],
    losses: &mut Losses<'_>,
) -> Result<[Value<'a>; N], Unfit> {
    if !object.is_object() && !object.is_null() {
        return Err(place.into());
    }
    let mut values = [Value::MISSING; N];
    for (key, value) in object.members() {
        let key = key.word();
        match names.iter().position(|name| *name.as_bytes() == *key) {
            Some(at) => values[at] = value,
            None => losses.unread(&key, value)?,
        }
    }
    Ok(values)
}

pub(super) fn items<'a>(list: Value<'a>, name: &str) -> Result<impl Iterator<Item = Value<'a>> + use<'a>, Unfit> {
    if list.is_array() || list.is_null() { Ok(list.items()) } else { Err(name.into()) }
}

fn unless_null<T>(value: Value<'_>, name: &str, read: Option<T>) -> Result<Option<T>, Unfit> {
    if value.is_null() { Ok(None) } else { read.map(Some).ok_or_else(|| name.into()) }
}

pub(super) fn text<'a>(value: Value<'a>, name: &str) -> Result<&'a [u8], Unfit> {
    value.as_text().map(|text| text.raw()).ok_or_else(|| name.into())
}

pub(super) fn optional_text<'a>(value: Value<'a>, name: &str) -> Result<Option<&'a [u8]>, Unfit> {
    unless_null(value, name, value.as_text().map(|text| text.raw()))
}

pub(super) fn flag(value: Value<'_>, name: &str) -> Result<Option<bool>, Unfit> {
    unless_null(value, name, value.as_bool())
}

pub(super) fn number(value: Value<'_>, name: &str) -> Result<Option<f64>, Unfit> {
    let number = str::from_utf8(value.raw()).ok().and_then(|digits| digits.parse::<f64>().ok());
    unless_null(value, name, number.filter(|number| number.is_finite()))
}

pub(super) fn cap(value: Value<'_>, field: &'static str) -> Result<Option<Setting<u64>>, Unfit> {
    let count = number(value, field)?.filter(|count| *count >= 1.0 && count.fract() == 0.0);
    unless_null(value, field, count.map(|count| Setting { field, value: count as u64 }))
}

pub(super) fn effort<'a>(value: Value<'a>, field: &'static str) -> Result<Option<Setting<&'a [u8]>>, Unfit> {
    Ok(optional_text(value, field)?.map(|value| Setting { field, value }))
}

pub(super) fn stop<'a>(value: Value<'a>, field: &'static str) -> Result<Option<Setting<Vec<&'a [u8]>>>, Unfit> {
    let sequences = match value.as_text() {
        Some(one) => vec![one.raw()],
        None => items(value, field)?.map(|item| text(item, field)).collect::<Result<_, _>>()?,
    };
    Ok(value.is_set().then_some(Setting { field, value: sequences }))
}

pub(super) fn tool<'a>(
    [name, description, schema, strict]: [Value<'a>; 4],
    schema_field: &'static str,
) -> Result<Tool<'a>, Unfit> {
    let schema = unless_null(schema, schema_field, schema.is_object().then_some(schema))?;
    Ok(Tool {
        name: text(name, "name")?.into(),
        description: optional_text(description, "description")?,
        schema: Setting { field: schema_field, value: schema.filter(|schema| schema.members().next().is_some()) },
        strict: flag(strict, "strict")?.unwrap_or(false),
    })
}

/// OpenAI's two dialects name a schema alike.
pub(super) fn schema_format<'a>(
    [name, description, schema, strict]: [Value<'a>; 4],
) -> Result<OutputFormat<'a>, Unfit> {
    Ok(OutputFormat::Schema {
        name: optional_text(name, "name")?,
        description: optional_text(description, "description")?,
        schema: Some(schema).filter(|schema| schema.is_object()).ok_or("schema")?,
        strict: flag(strict, "strict")?.unwrap_or(false),
    })
}

/// A call whose arguments are JSON inside a string. A model writes none for a tool that takes none.
pub(super) fn quoted_call<'a>(id: Value<'a>, name: Value<'a>, arguments: Value<'a>) -> Result<Part<'a>, Unfit> {
    let arguments = match unescape(optional_text(arguments, "arguments")?.unwrap_or_default()) {
        blank if blank.trim_ascii().is_empty() => Cow::Borrowed(&b"{}"[..]),
        object if is_json_object(&object) => object,
        _ => return Err("arguments".into()),
    };
    Ok(Part::Call { id: text(id, "id")?.into(), name: text(name, "name")?.into(), arguments })
}

pub(super) fn inline<'a>(media_type: &[u8], data: &'a [u8]) -> Option<MediaPart<'a>> {
    let stated = unescape(media_type);
    let is_stated = |known: &&str| known.as_bytes().eq_ignore_ascii_case(stated.trim_ascii());
    Some(MediaPart::Inline { media_type: MEDIA_TYPES.into_iter().find(is_stated)?, data })
}

fn data_url(url: &[u8]) -> Option<MediaPart<'_>> {
    let comma = url.iter().take(256).position(|&byte| byte == b',')?;
    let heading = url[..comma].to_ascii_lowercase();
    let parameters = heading.strip_prefix(b"data:")?.strip_suffix(b";base64")?;
    inline(parameters.split(|&byte| byte == b';').next()?, &url[comma + 1..])
}

pub(super) fn image<'a>(url: Value<'a>, detail: Value<'a>) -> Result<Part<'a>, Unfit> {
    let url = text(url, "image_url")?;
    let is_inline = url.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"data:"));
    let media = if is_inline { data_url(url).filter(|media| !media.is_pdf()) } else { Some(MediaPart::Url(url)) };
    let detail = optional_text(detail, "detail")?.filter(|detail| *detail != b"auto");
    Ok(Part::Image { media: media.ok_or("image_url")?, detail })
}

/// A PDF as a data URL, or as bare base64, in which every PDF starts alike.
pub(super) fn pdf(data: Value<'_>) -> Result<MediaPart<'_>, Unfit> {
    let data = text(data, "file_data")?;
    let bare = data.starts_with(b"JVBER").then_some(MediaPart::Inline { media_type: PDF, data });
    Ok(bare.or_else(|| data_url(data).filter(MediaPart::is_pdf)).ok_or("file_data")?)
}

/// Content that is one string, or a list that `read_part` reads. Empty text is left out.
pub(super) fn content<'a>(
    content: Value<'a>,
    losses: &mut Losses<'_>,
    read_part: fn(Value<'a>, &mut Losses<'_>) -> Result<Option<Part<'a>>, Unfit>,
) -> Result<Vec<Part<'a>>, Unfit> {
    let mut parts = match content.as_text() {
        Some(text) => vec![Part::Text(Escaped::Borrowed(text.raw()))],
        None => {
            let parts = items(content, "content")?.filter_map(|part| read_part(part, losses).transpose());
            parts.collect::<Result<_, _>>()?
        }
    };
    parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
    Ok(parts)
}
