use super::Document;
use super::index::{IndexEntry, MAX_DEPTH, index_bytes};

#[test]
fn what_follows_deep_nesting_is_still_read() {
    for depth in [MAX_DEPTH - 1, MAX_DEPTH, 100_000] {
        let body = format!(r#"{{"tools":{}"]}}\""{},"model":"m"}}"#, r#"{"a":"#.repeat(depth), "}".repeat(depth));
        let document = Document::parse(body.as_bytes()).unwrap();
        assert_eq!(*document.root().get("model").word(), *b"m");
        assert!(document.entries.len() <= 2 * MAX_DEPTH + 3);
    }
}

#[test]
fn a_run_of_numbers_takes_one_entry() {
    let ids = format!(r#"{{"input":[[{}7],[1, -2.5,"a",NaN,-Infinity]]}}"#, "7,".repeat(999));
    let document = Document::parse(ids.as_bytes()).unwrap();
    assert_eq!(document.root().descendants().flat_map(|value| value.numbers()).count(), 1003);
    assert_eq!(document.entries.len(), 10);
}

#[test]
fn the_memory_for_an_index_is_known_beforehand() {
    for (items, most) in [("7,", 1000), ("[],", 17 << 20), (r#"7,"","#, 17 << 20), (r#"{"a":1,"b":2},"#, 17 << 20)] {
        let body = format!(r#"{{"a":[{}0]}}"#, items.repeat((2 << 20) / items.len()));
        let taken = Document::parse(body.as_bytes()).unwrap().entries.len() * size_of::<IndexEntry>();
        assert!((taken..most).contains(&index_bytes(body.as_bytes())), "{items}");
    }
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

#[test]
fn runs_of_any_mix_of_escapes_add_up_to_the_text_and_split_no_character() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces = ["a", "plain words ", "é", "漢字", "🙂", r"\n", r#"\""#, r"\\", r"\u00e9", r"\ud83d\ude42"];
    for _ in 0..500 {
        let kinds = rng.usize(1..=pieces.len());
        let written: String = (0..rng.usize(..150)).map(|_| pieces[rng.usize(..kinds)]).collect();
        let (mut text, mut buffer, mut read) =
            (super::Text::new(written.as_bytes(), true), super::Text::RUN_BUFFER, String::new());
        while let Some(run) = text.take_run(rng.usize(..700), &mut buffer) {
            read += str::from_utf8(run).unwrap();
        }
        assert_eq!(read, serde_json::from_str::<String>(&format!("\"{written}\"")).unwrap());
    }
}
