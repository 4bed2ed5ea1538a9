//! A timeline as lines of text, for the terminal and Markdown.

use crate::base::text::count;
use crate::model::{Night, Sighting, Timeline, date_of, short_commit};

fn mark(sighting: Sighting) -> char {
    match sighting {
        Sighting::Seen => 'X',
        Sighting::Absent => '.',
        Sighting::Unchecked => '?',
    }
}

/// Such as `2030-01-05 at 4f2a9c01be`.
pub fn night_words(night: &Night) -> String {
    match &night.commit {
        Some(commit) => format!("{} at {}", date_of(&night.started), short_commit(commit)),
        None => date_of(&night.started).into(),
    }
}

/// A heading, and then a line for each of the first `most` findings.
pub fn lines(timeline: &Timeline, most: usize) -> Vec<String> {
    let (Some(first), Some(last)) = (timeline.nights.first(), timeline.nights.last()) else {
        return Vec::new();
    };
    if timeline.rows.is_empty() {
        return Vec::new();
    }
    let nights = count(timeline.nights.len(), "night");
    let mut lines = vec![format!(
        "{nights}, from {} to {}",
        night_words(first),
        night_words(last)
    )];
    for row in timeline.rows.iter().take(most) {
        let marks: String = row.sightings.iter().copied().map(mark).collect();
        lines.push(format!(
            "  {marks}  {:14}  {} [{}]",
            row.trend.words(),
            row.summary,
            row.key.id
        ));
    }
    if timeline.rows.len() > most {
        lines.push(format!(
            "  and {} more (--all shows them)",
            timeline.rows.len() - most
        ));
    }
    lines.push("  X seen   . checked and absent   ? not checked".into());
    lines
}
