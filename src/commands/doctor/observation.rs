//! One line of what `doctor` says.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// Worth fixing, but a job can still be checked.
    Warning,
    Problem,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Observation {
    pub name: &'static str,
    pub status: Health,
    pub detail: String,
    pub fix: Option<String>,
}

impl Observation {
    pub fn new(name: &'static str, status: Health, detail: impl Into<String>) -> Observation {
        Observation {
            name,
            status,
            detail: detail.into(),
            fix: None,
        }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Observation {
        Observation {
            fix: Some(fix.into()),
            ..self
        }
    }

    /// Our errors have their fix on the second line.
    pub fn from_error(name: &'static str, error: &anyhow::Error) -> Observation {
        let message = format!("{error:#}");
        match message.split_once('\n') {
            Some((detail, fix)) => Observation::new(name, Health::Problem, detail).with_fix(fix),
            None => Observation::new(name, Health::Problem, message),
        }
    }
}
