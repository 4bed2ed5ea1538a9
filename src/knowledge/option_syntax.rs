//! How many values each option of a command takes.

use crate::text::fits;
use serde::Deserialize;

/// Names of options, separated by white space. A `*` stands for anything.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct OptionNames(String);

impl OptionNames {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.iter().any(|listed| listed == name)
    }
}

/// What follows an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    Switch,
    Valued,
    Pair,
    /// A value in some implementations, and nothing in others.
    Varying,
}

pub struct KnownOption {
    /// In full, even if it was abbreviated.
    pub name: String,
    pub arity: Arity,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OptionSyntax {
    switches: OptionNames,
    valued: OptionNames,
    pairs: OptionNames,
    varying: OptionNames,
    /// What follows one of these is no longer the command's own.
    pub last: OptionNames,
    /// The start of a name will do, if only one option starts so.
    abbreviations: bool,
    /// Options take one dash or two, and are listed with none.
    pub any_dashes: bool,
}

impl OptionSyntax {
    /// Tries the exact name, then the families such as `--fsdp-*`, then an abbreviation.
    pub fn look_up(&self, typed: &str) -> Option<KnownOption> {
        let mut family = None;
        let mut abbreviated = Vec::new();
        for (names, arity) in [
            (&self.switches, Arity::Switch),
            (&self.valued, Arity::Valued),
            (&self.pairs, Arity::Pair),
            (&self.varying, Arity::Varying),
        ] {
            let known = |name: &str| KnownOption {
                name: name.into(),
                arity,
            };
            for name in names.iter() {
                if name == typed {
                    return Some(known(name));
                } else if name.contains('*') {
                    if family.is_none() && fits(name, typed) {
                        family = Some(known(typed));
                    }
                } else if self.abbreviations && typed.len() > 2 && name.starts_with(typed) {
                    abbreviated.push(known(name));
                }
            }
        }
        if family.is_none() && abbreviated.len() == 1 {
            return abbreviated.pop();
        }
        family
    }
}
