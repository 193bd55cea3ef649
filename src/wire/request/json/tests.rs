use super::Document;
use super::index::MAX_DEPTH;

#[test]
fn nesting_is_read_up_to_the_limit_and_no_further() {
    let nested = |depth: usize| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    assert!(Document::parse(nested(MAX_DEPTH).as_bytes()).is_some());
    assert!(Document::parse(nested(MAX_DEPTH + 1).as_bytes()).is_none());
}

#[test]
fn broken_structure_is_refused() {
    for body in [r#"{"a":1,}"#, r#"{"a" 1}"#, "{a:1}", r#"{"a":[1 2]}"#, r#"{"a":[1}"#, r#"{"a":"\"}"#, r#"{"a":tru}"#]
    {
        assert!(Document::parse(body.as_bytes()).is_none(), "{body}");
    }
}

#[test]
fn strings_decode_and_bad_escapes_become_replacement_characters() {
    for (written, meant) in [
        (r#"a\\"#, "a\\"),
        (r#"\\\"\/\b\f\n\r\t"#, "\\\"/\u{8}\u{c}\n\r\t"),
        (r"\u00e9\u4E2D\ud83d\ude00", "é中😀"),
        (r"\ud83d\u0041\ude00", "\u{fffd}A\u{fffd}"),
        (r"\u12", "\u{fffd}12"),
    ] {
        let body = format!(r#"{{"k\u0065y":0,"key":"{written}"}}"#);
        let document = Document::parse(body.as_bytes()).unwrap();
        assert_eq!(document.root().all("key").count(), 2);
        assert_eq!(document.root().get("key").word(), meant.as_bytes(), "{written}");
    }
}
