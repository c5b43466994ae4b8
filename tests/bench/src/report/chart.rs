//! The ratios as bars on a logarithmic scale.

use super::rows::ROWS;
use super::{Figures, rounded};

const WIDTH: usize = 800;
const ROW_HEIGHT: usize = 22;
const TOP: usize = 56;
/// Where a ratio of 1 is, and how far it is to each tenfold of that.
const ORIGIN: f64 = 320.0;
const DECADE: f64 = 140.0;

fn x(ratio: f64) -> f64 {
    (ORIGIN + DECADE * ratio.clamp(0.5, 1000.0).log10()).round()
}

fn text(x: f64, y: usize, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}

fn rectangle(left: f64, right: f64, y: usize, height: usize, colour: &str) -> String {
    let (x, width) = (left.min(right), (right - left).abs());
    format!(r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>"#)
}

pub fn svg(ours: &Figures, theirs: &Figures) -> String {
    let bars: Vec<_> =
        (ROWS.iter()).filter_map(|row| Some((row.title, row.ratio(ours, theirs)?))).collect();
    let (bottom, middle) = (TOP + bars.len() * ROW_HEIGHT, WIDTH as f64 / 2.0);
    let title = "How many times better Tminus is than Apache RocketMQ.";
    let mut parts = vec![
        format!("<title>{title}</title>"),
        rectangle(0.0, WIDTH as f64, 0, bottom + 10, "white"),
        text(middle, 22, "middle", title),
    ];
    for ratio in [1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0] {
        parts.push(rectangle(x(ratio), x(ratio) + 1.0, TOP - 4, bottom - TOP + 4, "#ddd"));
        parts.push(text(x(ratio), TOP - 9, "middle", &ratio.to_string()));
    }
    for (y, (title, ratio)) in (TOP..).step_by(ROW_HEIGHT).zip(bars) {
        parts.push(text(x(0.5) - 6.0, y + 14, "end", title));
        parts.push(rectangle(x(1.0), x(ratio), y + 3, 14, "#3b7dbf"));
        parts.push(text(x(ratio.max(1.0)) + 6.0, y + 14, "start", &rounded(ratio)));
    }
    let size = format!(r#"width="{WIDTH}" height="{0}" viewBox="0 0 {WIDTH} {0}""#, bottom + 10);
    let font = r#"font-family="sans-serif" font-size="13""#;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} {font}>\n{}\n</svg>\n",
        parts.join("\n")
    )
}
