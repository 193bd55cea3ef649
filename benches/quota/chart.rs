//! Draws the cases that have a target as one SVG: a panel for each figure, a bar for each client.

use crate::Row;
use crate::clients::Kind;

const WIDTH: usize = 900;
const LEFT: usize = 170;
const TOP: usize = 104;
const PANEL: usize = 240;
const FULL_BAR: f64 = 180.0;
const BAR: usize = 11;
const GAP: usize = 12;

fn legend(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Stated => ("LlmLayer, limits stated", "#0b5cad"),
        Kind::Learned => ("LlmLayer, none stated", "#56b4e9"),
        Kind::Sdk => ("SDK retries", "#d55e00"),
        Kind::Helper => ("Retry helper", "#e69f00"),
        Kind::Buckets => ("Fixed buckets", "#8c8c8c"),
    }
}

fn text(x: usize, y: usize, size: usize, words: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\" font-size=\"{size}\">{words}</text>\n")
}

fn bar(x: usize, y: usize, length: f64, kind: Kind) -> String {
    format!("<rect x=\"{x}\" y=\"{y}\" width=\"{length:.1}\" height=\"{}\" fill=\"{}\"/>\n", BAR - 1, legend(kind).1)
}

pub(crate) fn draw(rows: &[Row], minutes: u64, seeds: u64) -> String {
    let title = "Quota use, 429s and failed calls under overload";
    let method = format!(
        "Simulated providers at 600,000 tokens a minute; {minutes} minutes, {seeds} seeds. \
         safety_factor is 1; its default holds use to about 90%."
    );
    let mut svg = text(16, 26, 16, title) + &text(16, 45, 12, &method);
    for (nth, kind) in Kind::ALL.into_iter().enumerate() {
        svg += &(bar(16 + 175 * nth, 58, 14.0, kind) + &text(36 + 175 * nth, 67, 12, legend(kind).0));
    }
    for (nth, name) in ["Quota used", "Attempts answered 429", "Calls that failed"].into_iter().enumerate() {
        svg += &text(LEFT + PANEL * nth, TOP - 8, 13, name);
    }
    let mut y = TOP;
    for group in rows.chunk_by(|a, b| a.case.name == b.case.name).filter(|group| group[0].case.target.is_some()) {
        svg += &text(16, y + group.len() * BAR / 2 + 4, 12, group[0].case.title);
        for row in group {
            for (nth, value) in [row.quota_use, row.throttled, row.failed].into_iter().enumerate() {
                let (x, length) = (LEFT + PANEL * nth, FULL_BAR * value / 100.0);
                svg += &bar(x, y, length.max(1.0), row.kind);
                svg += &text(x + length as usize + 5, y + BAR - 2, 10, &format!("{value:.1}%"));
            }
            y += BAR;
        }
        y += GAP;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {y}\" role=\"img\" font-family=\"sans-serif\" \
         fill=\"#222\">\n<title>{title}</title>\n<rect width=\"{WIDTH}\" height=\"{y}\" fill=\"#fff\"/>\n{svg}</svg>\n"
    )
}
