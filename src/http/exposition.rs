//! Prometheus's text format, for the gauges that a scrape works out. Writing them directly keeps a scrape of
//! many thousand series from building each as an object first.

use std::fmt::{Display, Write};

#[derive(Default)]
pub(super) struct Exposition {
    pub(super) text: String,
    /// How many more series may be written.
    pub(super) room: usize,
    pub(super) dropped: usize,
}

/// A label set, rendered once and used for several series.
#[derive(Clone, Default)]
pub(super) struct Labels(String);

impl Labels {
    pub(super) fn with(mut self, name: &str, value: &str) -> Self {
        self.0.extend([if self.0.is_empty() { "" } else { "," }, name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => self.0.extend(['\\', character]),
                '\n' => self.0.push_str("\\n"),
                _ => self.0.push(character),
            }
        }
        self.0.push('"');
        self
    }
}

impl Exposition {
    /// A name that ends in `_total` is a counter. A family with no series is left out.
    pub(super) fn family<'a, V: Display>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (&'a Labels, V)>,
    ) {
        let mut is_first = true;
        for (labels, value) in series {
            let Some(room) = self.room.checked_sub(1) else {
                self.dropped += 1;
                continue;
            };
            self.room = room;
            if std::mem::take(&mut is_first) {
                let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
                let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            }
            let _ = if labels.0.is_empty() {
                writeln!(self.text, "{name} {value}")
            } else {
                writeln!(self.text, "{name}{{{}}} {value}", labels.0)
            };
        }
    }

    /// A single series, which the cap does not touch.
    pub(super) fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.room += 1;
        self.family(name, help, [(&Labels::default(), value)]);
    }
}
