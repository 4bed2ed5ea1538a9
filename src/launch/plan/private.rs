//! Keeping secrets out of `plan.json`. The ranks get them through the launcher's environment instead.

use super::planned::{Planned, Request};
use super::variables::setting;
use crate::base::{os, text};
use crate::launch::profile::Profile;
use crate::model::{CheckOptions, StringTree};
use crate::privacy::{MASK, PRIVACY, Secrets};
use crate::rundir::{Change, Flag, Place, Variable};
use anyhow::{Context, Result, bail};

/// A `Next` line is made from what was saved, and so may have a mask where the job needs a secret.
pub fn refuse_masks(request: &Request) -> Result<()> {
    // pytest puts a test's parameter in brackets, as in `test.py::test_log[redacted]`.
    let is_parameter =
        |before: &str| before.contains("::") && before.ends_with(char::is_alphanumeric);
    for word in text::lossy_words(&request.words()) {
        if word
            .match_indices(MASK)
            .any(|(at, _)| !is_parameter(&word[..at]))
        {
            bail!(
                "{} has {MASK} in place of a secret, which cutriage never saves. Put the value back. \
                 If the job needs that very word, pass it in a variable or a script",
                text::quote(text::clip(&word, 200).as_ref())
            );
        }
    }
    Ok(())
}

/// Takes each secret out of the profile, and returns the names and values that are to be set for it.
pub fn take_secrets(profile: &mut Profile) -> Vec<(String, String)> {
    let mut private = Vec::new();
    for flag in &mut profile.flags {
        let option = format!("--{}=", flag.name);
        let masked = Secrets::default().mask_word(&format!("{option}{}", flag.value));
        if let Some(masked) = masked
            .strip_prefix(&option)
            .filter(|value| value.contains(MASK))
        {
            let value = std::mem::replace(&mut flag.value, masked.to_owned());
            private.push((flag_variable(private.len()), value));
        }
    }
    for variable in profile
        .variables
        .extract_if(.., |variable| holds_secret(variable))
    {
        let current = std::env::var(&variable.name).ok();
        let changed = setting(&variable, current.as_deref(), &Place::default());
        private.extend(changed.map(|setting| (setting.name, setting.value)));
    }
    private
}

/// Adds a variable to a finished plan, in place of what the plan had for it.
pub fn overrule(planned: &mut Planned, request: &Request, variable: Variable) {
    let (public, private) = (&mut planned.plan.variables, &mut planned.private_variables);
    public.retain(|other| other.name != variable.name);
    private.retain(|(name, _)| *name != variable.name);
    if !holds_secret(&variable) {
        return public.push(variable);
    }
    let current = std::env::var(&variable.name).ok();
    let changed = setting(&variable, current.as_deref(), &Place::default());
    private.extend(changed.map(|setting| (setting.name, setting.value)));
    planned.secrets = Secrets::of_this_process(&request.words(), private);
}

/// A server may log what it is sent. The name of this variable makes its wrapper mask each of the lines.
pub fn secrets_of_traffic(check: &CheckOptions) -> Option<(String, String)> {
    let words = Vec::from_iter(check.ready.iter().chain(&check.client).cloned());
    let secrets = Secrets::find([], &words);
    (!secrets.is_empty()).then(|| ("CUTRIAGE_SECRET_OF_CLIENT".into(), secrets.as_lines()))
}

fn holds_secret(variable: &Variable) -> bool {
    let value = match &variable.change {
        Change::Default(value)
        | Change::Force(value)
        | Change::Append(value)
        | Change::With(value) => value,
        _ => "",
    };
    PRIVACY.looks_secret(&variable.name) || Secrets::default().mask_word(value) != value
}

/// Holds the value of a plan's masked flag, counted from 0. Its name makes the wrapper mask that value too.
fn flag_variable(number: usize) -> String {
    format!("CUTRIAGE_SECRET_FLAG_{number}")
}

/// A plan's flags as the user typed them, for the rank that is to run with them.
pub fn with_secrets(flags: &[Flag]) -> Result<Vec<Flag>> {
    let mut flags = flags.to_vec();
    let masked = flags.iter_mut().filter(|flag| flag.value.contains(MASK));
    for (number, flag) in masked.enumerate() {
        let variable = flag_variable(number);
        flag.value = os::variable(&variable).with_context(|| {
            format!(
                "the sanitizer's --{} holds a secret, which travels in {variable}. Tell the launcher to pass that on to its ranks",
                flag.name
            )
        })?;
    }
    Ok(flags)
}

pub fn masked(check: &CheckOptions, secrets: &Secrets) -> Result<CheckOptions> {
    let mut tree = StringTree::of(check)?;
    tree.change(|_, texts| {
        for text in texts {
            **text = secrets.mask_word(text);
        }
    });
    tree.to_value()
}
