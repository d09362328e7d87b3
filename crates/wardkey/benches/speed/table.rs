//! The results, as Markdown while they come and as a plot at the end.

use std::time::Duration;

use crate::timing::Spread;

const ROW_HEIGHT: usize = 22;
/// Where a result that just meets its target ends, and how far off one that is twice as good does.
const AXIS: f64 = 560.0;
const DOUBLING: f64 = 60.0;

/// Bounds the ratio of a result to its reference.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Copy)]
pub(crate) enum Figure {
    Time(Duration),
    Times(Spread),
    PerSecond(f64),
    Bytes(u64),
}

impl Figure {
    pub(crate) fn rate(count: usize, time: Duration) -> Self {
        Self::PerSecond(count as f64 / time.as_secs_f64())
    }

    fn value(self) -> f64 {
        match self {
            Self::Time(time) | Self::Times(Spread { median: time, .. }) => time.as_secs_f64() * 1e3,
            Self::PerSecond(rate) => rate,
            Self::Bytes(bytes) => bytes as f64 / 1e6,
        }
    }

    fn text(self) -> String {
        match (self, self.value()) {
            (Self::Time(_), millis) => format!("{millis:.*} ms", if millis < 10.0 { 2 } else { 0 }),
            (Self::Times(Spread { median, p99 }), _) => {
                format!("{} ({})", Self::Time(median).text(), Self::Time(p99).text())
            }
            (Self::PerSecond(_), rate) => format!("{:.0}/s", (rate / 100.0).round() * 100.0),
            (Self::Bytes(_), megabytes) => format!("{megabytes:.0} MB"),
        }
    }
}

/// Each row's work, and how many times better than its target it is.
pub(crate) struct Table(Vec<(String, f64)>);

impl Table {
    pub(crate) fn start() -> Self {
        println!(
            "| Work | Wardkey | Reference | Ratio | Target | Met |\n|---|---|---|---|---|---|"
        );
        Self(Vec::new())
    }

    pub(crate) fn add(
        &mut self,
        work: &str,
        ours: Figure,
        (name, theirs): (&str, Figure),
        target: Target,
    ) {
        let ratio = ours.value() / theirs.value();
        let (aim, margin) = match target {
            Target::AtMost(most) => (
                format!("≤ {}", (most * 100.0).round() / 100.0),
                most / ratio,
            ),
            Target::AtLeast(least) => (
                format!("≥ {}", (least * 100.0).round() / 100.0),
                ratio / least,
            ),
        };
        let (met, digits) = (
            if margin >= 1.0 { "yes" } else { "**no**" },
            if ratio < 0.1 { 3 } else { 2 },
        );
        println!(
            "| {work} | {} | {}: {name} | {ratio:.digits$} | {aim} | {met} |",
            ours.text(),
            theirs.text()
        );
        self.0.push((work.to_owned(), margin));
    }

    pub(crate) fn plot(&self) -> String {
        let height = ROW_HEIGHT * (self.0.len() + 2);
        let ticks = [
            (-2.0, "4× short"),
            (-1.0, "2× short"),
            (0.0, "target"),
            (1.0, "2× past"),
            (2.0, "4× past"),
            (3.0, "8× past"),
        ];
        let ticks = ticks.map(|(doublings, name)| {
            let x = AXIS + DOUBLING * doublings;
            format!(r##"<text x="{x}" y="18" text-anchor="middle">{name}</text><path d="M{x} 26V{height}" stroke="#ccc"/>"##)
        });
        let bars = (2..).zip(&self.0).map(|(line, (work, margin))| {
            let (y, length) = (ROW_HEIGHT * line, DOUBLING * margin.log2().clamp(-2.2, 3.4));
            let colour = if *margin >= 1.0 { "#2a6fb0" } else { "#c8501e" };
            format!(
                r#"<text x="8" y="{y}" dy="4">{work}</text><path d="M{AXIS} {y}h{length:.0}" stroke="{colour}" stroke-width="14"/>"#
            )
        });
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 780 {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n</svg>\n",
            Vec::from_iter(ticks.into_iter().chain(bars)).join("\n")
        )
    }
}
