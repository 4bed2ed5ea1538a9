//! A profile with all of its layers applied.

use super::config::Config;
use super::layer::{Layer, LayerEntry, LeaveOutEntry, LeftOutKernels};
use crate::base::text;
use crate::rundir::{Change, Engine, Flag, FlagOrigin, Variable};
use anyhow::{Result, bail};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub name: String,
    pub description: String,
    pub engine: Engine,
    pub flags: Vec<Flag>,
    pub variables: Vec<Variable>,
    pub left_out: BTreeMap<String, LeftOutKernels>,
}

/// Whose layer is being applied.
enum LayerOwner {
    BuiltIn,
    /// With where it is written, in words.
    User(String),
}

impl LayerOwner {
    fn place(&self) -> &str {
        match self {
            LayerOwner::BuiltIn => "the profile",
            LayerOwner::User(place) => place,
        }
    }

    fn reason_for(&self, entry: &LayerEntry) -> String {
        match (entry.why(), self) {
            (Some(why), LayerOwner::BuiltIn) => why.to_owned(),
            (Some(why), LayerOwner::User(place)) => format!("{why} (from {place})"),
            (None, _) => format!("from {}", self.place()),
        }
    }

    fn flag_origin(&self) -> FlagOrigin {
        match self {
            LayerOwner::BuiltIn => FlagOrigin::BuiltIn,
            LayerOwner::User(_) => FlagOrigin::User,
        }
    }
}

impl Profile {
    pub fn load(name: &str, config: &Config) -> Result<Profile> {
        if !can_be_chosen(name, config)? {
            let names = names(config)?;
            let close = text::suggestion(name, names.iter().map(String::as_str));
            bail!(
                "there is no profile `{name}`.{close} The profiles are {}",
                text::and_list(&names)
            );
        }
        let mut profile = Profile {
            name: name.into(),
            ..Profile::default()
        };
        profile.add(name, config, &mut Vec::new())?;
        Ok(profile)
    }

    /// Applies what `name` extends, then its built-in layer, then the user's.
    fn add(&mut self, name: &str, config: &Config, chain: &mut Vec<String>) -> Result<()> {
        let file = config.shown();
        if chain.iter().any(|seen| seen == name) {
            let circle = chain.join(" -> ");
            bail!("{file}: profiles extend each other in a circle: {circle} -> {name}");
        }
        chain.push(name.into());
        let ours = Layer::built_in(name)?;
        let theirs = config.profiles.get(name);
        if ours.is_none() && theirs.is_none() {
            let close = text::suggestion(name, names(config)?.iter().map(String::as_str));
            bail!("{file}: `extends` names `{name}`, which is no profile.{close}");
        }
        if let Some(parent) = parent_of(name, ours.as_ref(), theirs) {
            self.add(parent, config, chain)?;
        }
        if let Some(layer) = &ours {
            self.apply(layer, &LayerOwner::BuiltIn)?;
        }
        if let Some(layer) = theirs {
            self.apply(
                layer,
                &LayerOwner::User(format!("[profile.{name}] in {file}")),
            )?;
        }
        Ok(())
    }

    fn apply(&mut self, layer: &Layer, owner: &LayerOwner) -> Result<()> {
        if let Some(engine) = layer.engine {
            self.engine = engine;
        }
        if let Some(description) = &layer.description {
            self.description = description.clone();
        }
        for (name, entry) in &layer.flags {
            self.apply_flag(name, entry, owner)?;
        }
        for (name, entry) in &layer.env {
            self.apply_variable(name, entry, owner);
        }
        for (name, entry) in &layer.leave_out {
            match entry {
                LeaveOutEntry::Kernels(kernels) => {
                    self.left_out.insert(name.clone(), kernels.clone());
                }
                LeaveOutEntry::Switch(false) => {
                    self.left_out.remove(name);
                }
                LeaveOutEntry::Switch(true) => {}
            }
        }
        Ok(())
    }

    fn apply_flag(&mut self, name: &str, entry: &LayerEntry, owner: &LayerOwner) -> Result<()> {
        let (LayerEntry::Plain(value) | LayerEntry::Explained { value, .. }) = entry else {
            bail!(
                "{}: `without` and `append` are for variables, and `{name}` is a flag",
                owner.place()
            );
        };
        self.set_flag(Flag {
            name: name.trim_start_matches('-').replace('_', "-"),
            value: value.for_a_flag(),
            why: owner.reason_for(entry),
            origin: owner.flag_origin(),
        });
        Ok(())
    }

    fn apply_variable(&mut self, name: &str, entry: &LayerEntry, owner: &LayerOwner) {
        let change = match entry {
            LayerEntry::Plain(value) | LayerEntry::Explained { value, .. } => {
                value.for_a_variable().map(Change::Default)
            }
            LayerEntry::Without { without, .. } => Some(Change::Without(without.clone())),
            LayerEntry::Append { append, .. } => Some(Change::Append(append.clone())),
        };
        match change {
            Some(change) => self.set_variable(Variable {
                name: name.into(),
                change,
                why: owner.reason_for(entry),
            }),
            None => self.variables.retain(|variable| variable.name != name),
        }
    }

    /// The sanitizer refuses a repeated flag, except for kernel filters, which add up.
    pub fn set_flag(&mut self, flag: Flag) {
        let adds_up = flag.name.starts_with("kernel-");
        for old in &mut self.flags {
            if old.name == flag.name && (!adds_up || old.value == flag.value) {
                *old = flag;
                return;
            }
        }
        self.flags.push(flag);
    }

    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.name == name)
    }

    pub fn set_variable(&mut self, variable: Variable) {
        self.variables.retain(|old| old.name != variable.name);
        self.variables.push(variable);
    }
}

/// The profile that `name` extends. A new one of the user's extends the built-in one for its engine.
fn parent_of<'a>(
    name: &str,
    ours: Option<&'a Layer>,
    theirs: Option<&'a Layer>,
) -> Option<&'a str> {
    let named = theirs.and_then(|layer| layer.extends.as_deref());
    if let Some(ours) = ours {
        // A built-in profile that the user extends by its own name is only being changed.
        let other = named.filter(|parent| *parent != name);
        return other.or(ours.extends.as_deref());
    }
    let by_engine = match theirs?.engine {
        Some(Engine::Coredump) => "coredump",
        Some(Engine::Gdb) => "gdb",
        Some(Engine::Sanitizer) | None => "memcheck",
    };
    Some(named.unwrap_or(by_engine))
}

fn can_be_chosen(name: &str, config: &Config) -> Result<bool> {
    let ours = Layer::built_in(name)?;
    let layer = ours.as_ref().or(config.profiles.get(name));
    Ok(layer.is_some_and(|layer| !layer.is_abstract))
}

/// The profiles that can be chosen.
fn names(config: &Config) -> Result<Vec<String>> {
    let mut all: Vec<String> = Layer::built_in_names().map(String::from).collect();
    all.extend(config.profiles.keys().cloned());
    let mut names = Vec::new();
    for name in all {
        if can_be_chosen(&name, config)? && !names.contains(&name) {
            names.push(name);
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(name: &str, config: &str) -> Result<Profile> {
        Profile::load(name, &Config::parse(config, "cutriage.toml".as_ref())?)
    }

    #[test]
    fn every_built_in_setting_has_its_reason() {
        for name in names(&Config::default()).unwrap() {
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
    fn cached_is_memcheck_less_the_one_variable() {
        let mut memcheck = load("memcheck", "").unwrap();
        memcheck
            .variables
            .retain(|variable| variable.name != "PYTORCH_NO_CUDA_MEMORY_CACHING");
        let cached = load("cached", "").unwrap();
        assert_eq!(cached.variables, memcheck.variables);
        assert_eq!(cached.flags, memcheck.flags);
    }

    #[test]
    fn a_profile_can_put_nccl_back() {
        assert!(load("leaks", "").unwrap().left_out.contains_key("nccl"));
        let changed = load("leaks", "profile.memcheck.leave_out.nccl = false").unwrap();
        assert!(changed.left_out.is_empty());
    }

    #[test]
    fn no_profile_sets_a_variable_that_is_known_to_backfire() {
        for name in names(&Config::default()).unwrap() {
            let profile = load(&name, "").unwrap();
            assert_eq!(profile.variable("TRITON_DISABLE_LINE_INFO"), None);
            assert_eq!(profile.variable("TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC"), None);
            if let Some(allocator) = profile.variable("TF_GPU_ALLOCATOR") {
                assert_ne!(allocator.change, Change::Default("cuda_malloc".into()));
            }
        }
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
