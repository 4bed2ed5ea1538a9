//! Profiles: the built-in ones under `profiles/`, with the user's layered on top.

mod config;

pub use config::{Config, parse_toml};

use crate::rundir::{Change, Engine, Flag, Variable};
use crate::text;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use std::collections::BTreeMap;

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles/", $name, ".toml")))),*]
    };
}

const BUILT_IN: [(&str, &str); 10] = built_in!(
    "memcheck",
    "racecheck",
    "initcheck",
    "synccheck",
    "leaks",
    "coredump",
    "gdb",
    "unpooled",
    "sanitizer",
    "frameworks"
);

/// One file of `profiles/`, or one `[profile.NAME]` of the user's.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layer {
    description: Option<String>,
    /// It is only there to be extended.
    #[serde(rename = "abstract")]
    is_abstract: bool,
    extends: Option<String>,
    engine: Option<Engine>,
    flags: BTreeMap<String, Entry>,
    env: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a string, a number, true, false, or { value = ..., why = \"...\" }"
)]
enum Entry {
    Plain(Value),
    Explained {
        value: Value,
        why: Option<String>,
    },
    Without {
        without: String,
        why: Option<String>,
    },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum Value {
    Text(String),
    Number(i64),
    Switch(bool),
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub name: String,
    pub description: String,
    pub engine: Engine,
    pub flags: Vec<Flag>,
    pub variables: Vec<Variable>,
}

impl Profile {
    pub fn load(name: &str, config: &Config) -> Result<Profile> {
        let mut profile = Profile {
            name: name.into(),
            ..Profile::default()
        };
        if built_in_layer(name)?
            .as_ref()
            .or(config.profiles.get(name))
            .is_none_or(|layer| layer.is_abstract)
        {
            let names = names(config);
            let close = text::suggestion(name, names.iter().map(String::as_str));
            bail!(
                "there is no profile `{name}`.{close} The profiles are {}",
                text::and_list(&names)
            );
        }
        profile.add(name, config, &mut Vec::new())?;
        Ok(profile)
    }

    /// Applies what `name` extends, then its built-in layer, then the user's.
    fn add(&mut self, name: &str, config: &Config, chain: &mut Vec<String>) -> Result<()> {
        if chain.iter().any(|seen| seen == name) {
            bail!(
                "{}: profiles extend each other in a circle: {} -> {name}",
                config.shown(),
                chain.join(" -> ")
            );
        }
        chain.push(name.into());
        let (ours, theirs) = (built_in_layer(name)?, config.profiles.get(name));
        let parent = match (&ours, theirs) {
            (None, None) => {
                let close = text::suggestion(name, names(config).iter().map(String::as_str));
                bail!(
                    "{}: `extends` names `{name}`, which is no profile.{close}",
                    config.shown()
                )
            }
            (
                _,
                Some(Layer {
                    extends: Some(parent),
                    ..
                }),
            ) if parent != name => Some(parent.as_str()),
            (Some(ours), _) => ours.extends.as_deref(),
            (None, Some(theirs)) => theirs.extends.as_deref().or(match theirs.engine {
                Some(Engine::Coredump) => Some("coredump"),
                Some(Engine::Gdb) => Some("gdb"),
                _ => Some("memcheck"),
            }),
        };
        if let Some(parent) = parent {
            self.add(parent, config, chain)?;
        }
        ours.iter().try_for_each(|layer| self.apply(layer, None))?;
        theirs.iter().try_for_each(|layer| {
            self.apply(
                layer,
                Some(&format!("[profile.{name}] in {}", config.shown())),
            )
        })
    }

    fn apply(&mut self, layer: &Layer, users: Option<&str>) -> Result<()> {
        self.engine = layer.engine.unwrap_or(self.engine);
        self.description = layer
            .description
            .clone()
            .unwrap_or_else(|| self.description.clone());
        let reason = |why: &Option<String>| match (why, users) {
            (Some(why), Some(place)) => format!("{why} (from {place})"),
            (why, place) => why
                .clone()
                .unwrap_or_else(|| format!("from {}", place.unwrap_or("the profile"))),
        };
        for (name, entry) in &layer.flags {
            let (value, why) = match entry {
                Entry::Plain(value) => (value, &None),
                Entry::Explained { value, why } => (value, why),
                Entry::Without { .. } => {
                    bail!(
                        "{}: `without` is for variables, and `{name}` is a flag",
                        users.unwrap_or_default()
                    )
                }
            };
            let name = name.trim_start_matches('-').replace('_', "-");
            self.set_flag(Flag {
                name,
                value: value.spelled("yes", "no"),
                why: reason(why),
                origin: users.is_some().into(),
            });
        }
        for (name, entry) in &layer.env {
            self.variables.retain(|variable| variable.name != *name);
            let (change, why) = match entry {
                Entry::Plain(Value::Switch(false))
                | Entry::Explained {
                    value: Value::Switch(false),
                    ..
                } => continue,
                Entry::Plain(value) => (Change::Default(value.spelled("1", "0")), &None),
                Entry::Explained { value, why } => (Change::Default(value.spelled("1", "0")), why),
                Entry::Without { without, why } => (Change::Without(without.clone()), why),
            };
            self.variables.push(Variable {
                name: name.clone(),
                change,
                why: reason(why),
            });
        }
        Ok(())
    }

    /// The sanitizer refuses a repeated flag, except for kernel filters, which add up.
    pub fn set_flag(&mut self, flag: Flag) {
        match self.flags.iter_mut().find(|old| {
            old.name == flag.name && (!flag.name.starts_with("kernel-") || old.value == flag.value)
        }) {
            Some(old) => *old = flag,
            None => self.flags.push(flag),
        }
    }
}

impl Value {
    fn spelled(&self, yes: &str, no: &str) -> String {
        match self {
            Value::Text(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            Value::Switch(on) => if *on { yes } else { no }.into(),
        }
    }
}

fn built_in_layer(name: &str) -> Result<Option<Layer>> {
    let found = BUILT_IN.iter().find(|(known, _)| *known == name);
    found
        .map(|(_, text)| {
            toml::from_str(text).with_context(|| format!("the built-in profile {name} is damaged"))
        })
        .transpose()
}

/// The profiles that can be chosen.
fn names(config: &Config) -> Vec<String> {
    let is_ours = |name: &str| BUILT_IN.iter().any(|(ours, _)| *ours == name);
    let ours = BUILT_IN.iter().map(|(name, _)| *name).filter(|name| {
        built_in_layer(name).is_ok_and(|layer| layer.is_some_and(|layer| !layer.is_abstract))
    });
    let theirs = config
        .profiles
        .iter()
        .filter(|(name, layer)| !layer.is_abstract && !is_ours(name));
    ours.map(String::from)
        .chain(theirs.map(|(name, _)| name.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(name: &str, config: &str) -> Result<Profile> {
        Profile::load(name, &Config::parse(config, "cutriage.toml".as_ref())?)
    }

    #[test]
    fn every_built_in_setting_has_its_reason() {
        for name in names(&Config::default()) {
            let profile = load(&name, "").unwrap();
            let reasons: Vec<_> = profile
                .flags
                .iter()
                .map(|flag| &flag.why)
                .chain(profile.variables.iter().map(|variable| &variable.why))
                .collect();
            assert!(
                !reasons.is_empty() && reasons.iter().all(|why| !why.starts_with("from")),
                "{name}"
            );
        }
    }

    #[test]
    fn a_change_to_memcheck_reaches_what_extends_it() {
        let config = "[profile.memcheck]\nflags.padding = 32\nenv.PYTORCH_NO_CUDA_MEMORY_CACHING = false\n[profile.mine]\nextends = 'leaks'";
        let profile = load("mine", config).unwrap();
        let flag = |name: &str| profile.flags.iter().find(|flag| flag.name == name).unwrap();
        assert_eq!(
            (&*flag("padding").value, &*flag("leak-check").value),
            ("32", "full")
        );
        assert_eq!(
            flag("padding").why,
            "from [profile.memcheck] in cutriage.toml"
        );
        assert!(
            !profile
                .variables
                .iter()
                .any(|variable| variable.name == "PYTORCH_NO_CUDA_MEMORY_CACHING")
        );
    }

    #[test]
    fn mistakes_are_named() {
        let error = |name, config| format!("{:#}", load(name, config).unwrap_err());
        assert!(error("memchek", "").contains("Did you mean `memcheck`?"));
        assert!(
            error("a", "profile.a.extends = 'b'\nprofile.b.extends = 'a'").contains("a -> b -> a")
        );
        assert!(
            error("a", "[profile.a]\nextend = 'leaks'")
                .contains("cutriage.toml:2: unknown key `extend`. Did you mean `extends`?")
        );
    }
}
