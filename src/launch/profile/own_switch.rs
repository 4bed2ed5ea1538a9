//! A `[[switch]]` of the user's `cutriage.toml`.

use crate::base::text;
use crate::model::{JobEdits, Switch};
use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;
use toml::Value;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct WrittenSwitch {
    name: String,
    env: Option<Value>,
    args: Option<Value>,
    cost: Option<String>,
    component: Option<String>,
}

impl WrittenSwitch {
    pub fn checked(self, earlier: &[Switch]) -> Result<Switch> {
        let name = self.name.trim().to_owned();
        ensure!(
            !name.is_empty(),
            "this switch has no name. Add one, such as name = \"fused-loss\""
        );
        ensure!(
            earlier.iter().all(|other| other.name != name),
            "an earlier switch is also named `{name}`. Give each its own name"
        );
        let edits = JobEdits {
            env: self.env.map(variables).transpose()?.unwrap_or_default(),
            args: self.args.map(arguments).transpose()?.unwrap_or_default(),
            ..JobEdits::default()
        };
        ensure!(
            edits != JobEdits::default(),
            "the switch `{name}` changes nothing. Give it env = {{ NAME = \"value\" }}, args = [\"--flag\"] or both"
        );
        let unless_blank = |words: Option<String>| {
            let words = words?.trim().to_owned();
            (!words.is_empty()).then_some(words)
        };
        Ok(Switch {
            name,
            change: edits.as_typed(),
            usage: edits.as_typed(),
            cost: unless_blank(self.cost),
            component: unless_blank(self.component),
            is_pointed_to: false,
            edits,
        })
    }
}

fn variables(written: Value) -> Result<BTreeMap<String, String>> {
    let Value::Table(table) = written else {
        bail!("a switch's env is a table. Write it as env = {{ NAME = \"value\" }}");
    };
    let mut variables = BTreeMap::new();
    for (name, value) in table {
        ensure!(
            text::regex!(r"^[A-Za-z_][A-Za-z0-9_]*$").is_match(&name),
            "`{name}` is not the name of a variable, which has only letters, digits and _"
        );
        let value = string(value, &format!("the value of {name}"))?;
        variables.insert(name, value);
    }
    Ok(variables)
}

fn arguments(written: Value) -> Result<Vec<String>> {
    let Value::Array(list) = written else {
        bail!(
            "a switch's args is a list with a string for each word. Write it as args = [\"--flag\", \"value\"]"
        );
    };
    let mut words = Vec::new();
    for value in list {
        let word = string(value, "each of a switch's args")?;
        ensure!(
            !text::regex!(r"^--?[A-Za-z][\w.-]*\s").is_match(&word),
            "`{word}` would reach the program as one word. Give each word its own string, as in args = [\"--flag\", \"value\"]"
        );
        words.push(word);
    }
    Ok(words)
}

/// Programs spell true, false and 1.0 in many ways, so only the user can say which is meant.
fn string(value: Value, what: &str) -> Result<String> {
    match value {
        Value::String(text) if text.contains('\0') => bail!("{what} cannot hold a NUL. Remove it"),
        Value::String(text) => Ok(text),
        Value::Array(_) | Value::Table(_) => bail!("{what} must be one string, in quotes"),
        other => bail!("{what} must be a string. Write \"{other}\", with the quotes"),
    }
}
