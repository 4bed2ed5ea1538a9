//! A `[[suppress]]` entry as it is written, and what can be wrong with it.

use crate::model::{Kind, Suppression};
use crate::text;
use anyhow::{Result, anyhow, bail};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenRule {
    reason: Option<String>,
    expires: Option<toml::Value>,
    id: Option<String>,
    kind: Option<String>,
    kernel: Option<String>,
    file: Option<String>,
    frame: Option<String>,
}

impl WrittenRule {
    pub fn checked(self) -> Result<Suppression> {
        if self
            .reason
            .as_ref()
            .is_none_or(|reason| reason.trim().is_empty())
        {
            bail!("this suppression has no reason. Add reason = \"why it is safe to ignore\"");
        }
        self.check_that_it_is_narrow()?;
        if let Some(id) = &self.id {
            check_id(id)?;
        }
        if let Some(kind) = &self.kind {
            check_kind(kind)?;
        }
        Ok(Suppression {
            reason: self.reason.unwrap_or_default(),
            expires: self.expires.map(date).transpose()?,
            id: self.id,
            kind: self.kind,
            kernel: self.kernel,
            file: self.file,
            frame: self.frame,
            nvidia: None,
        })
    }

    fn check_that_it_is_narrow(&self) -> Result<()> {
        let keys = [&self.id, &self.kind, &self.kernel, &self.file, &self.frame];
        let given: Vec<&String> = keys.into_iter().flatten().collect();
        if given.is_empty() || given.iter().any(|value| value.trim().is_empty()) {
            bail!(
                "this suppression would match everything. Give it an id, kind, kernel, file or frame that is not empty"
            );
        }
        Ok(())
    }
}

fn check_id(id: &str) -> Result<()> {
    if id.len() < 6 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        bail!("an id is the hex digits in a finding's brackets, at least the first six");
    }
    Ok(())
}

fn check_kind(kind: &str) -> Result<()> {
    let names = Kind::names();
    if !names.iter().any(|known| known == kind) {
        bail!(
            "there is no kind `{kind}`.{} The kinds are {}",
            text::suggestion(kind, names.iter().map(String::as_str)),
            text::and_list(&names)
        );
    }
    Ok(())
}

fn date(value: toml::Value) -> Result<jiff::civil::Date> {
    let typed = match value {
        toml::Value::String(text) => text,
        toml::Value::Datetime(date) => date.to_string(),
        other => other.to_string(),
    };
    let wrong = |_| anyhow!("`{typed}` is not a date. Write expires = 2030-01-31");
    typed.parse().map_err(wrong)
}
