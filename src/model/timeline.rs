//! Since when a finding has been there, and how it went over several nights.

use super::bug_key::BugKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FirstSeen {
    /// Such as `2030-01-05`, in UTC.
    pub date: Option<String>,
    pub commit: Option<String>,
    /// The last commit before that at which its test or job was checked and lacked it.
    pub last_good_commit: Option<String>,
}

/// In a report on several nights: each finding, night by night.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Timeline {
    /// Oldest first.
    pub nights: Vec<Night>,
    pub rows: Vec<TimelineRow>,
}

/// One run, or one batch with all of its shards.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Night {
    pub started: String,
    pub commit: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimelineRow {
    #[serde(flatten)]
    pub key: BugKey,
    pub summary: String,
    pub trend: Trend,
    /// One for each night.
    pub sightings: Vec<Sighting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Sighting {
    Seen,
    /// Its test or job was checked, and lacked it.
    Absent,
    Unchecked,
}

impl Sighting {
    pub fn word(self) -> &'static str {
        match self {
            Sighting::Seen => "seen",
            Sighting::Absent => "absent",
            Sighting::Unchecked => "unchecked",
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Trend {
    /// Only the last night has it.
    New,
    StillThere,
    /// It came back after a night without it.
    ComesAndGoes,
    /// It was there when it was last looked for, which was not on the last night.
    NotRechecked,
    Gone,
}

impl Trend {
    /// `sightings` has at least one `Seen`.
    pub fn of(sightings: &[Sighting]) -> Trend {
        let is_seen = |sighting: &Sighting| *sighting == Sighting::Seen;
        let first = sightings.iter().position(is_seen).unwrap_or(0);
        let last = sightings.iter().rposition(is_seen).unwrap_or(0);
        if sightings[first..last].contains(&Sighting::Absent) {
            Trend::ComesAndGoes
        } else if sightings[last..].contains(&Sighting::Absent) {
            Trend::Gone
        } else if last + 1 < sightings.len() {
            Trend::NotRechecked
        } else if first == last {
            Trend::New
        } else {
            Trend::StillThere
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Trend::New => "new",
            Trend::StillThere => "still there",
            Trend::ComesAndGoes => "comes and goes",
            Trend::NotRechecked => "not rechecked",
            Trend::Gone => "gone",
        }
    }
}

/// The day of a time such as `2030-01-05T04:12:00Z`.
pub fn date_of(time: &str) -> &str {
    time.split('T').next().unwrap_or(time)
}

/// As much of a commit's hash as people read.
pub fn short_commit(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

#[cfg(test)]
mod tests {
    use super::Sighting::{Absent, Seen, Unchecked};
    use super::*;

    #[test]
    fn a_night_that_was_not_checked_proves_nothing_either_way() {
        let cases: [(&[Sighting], Trend); 8] = [
            (&[Absent, Absent, Seen], Trend::New),
            (&[Unchecked, Seen], Trend::New),
            (&[Absent, Seen, Seen], Trend::StillThere),
            (&[Seen, Unchecked, Seen], Trend::StillThere),
            (&[Seen, Absent, Seen], Trend::ComesAndGoes),
            (&[Seen, Absent, Seen, Absent], Trend::ComesAndGoes),
            (&[Seen, Absent, Unchecked], Trend::Gone),
            (&[Seen, Unchecked], Trend::NotRechecked),
        ];
        for (sightings, trend) in cases {
            assert_eq!(Trend::of(sightings), trend, "{sightings:?}");
        }
    }
}
