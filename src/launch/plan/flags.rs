//! The sanitizer's flags: the profile's, the user's, and those that cutriage keeps to itself.

use super::planned::Request;
use crate::base::text;
use crate::knowledge::{filters_launches, read_sanitizer_flags};
use crate::launch::profile::{LeftOutKernels, Profile};
use crate::launch::toolkit::Sanitizer;
use crate::model::{Note, NoteCode, symbol};
use crate::rundir::{Flag, FlagOrigin};
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::path::PathBuf;

/// Flags that would hide ranks or evidence from us.
const RESERVED: &[&str] = &[
    "log-file",
    "save",
    "xml",
    "launch-timeout",
    "target-processes",
    "error-exitcode",
    "require-cuda-init",
    "prefix",
    "quiet",
    "kill",
    "read",
    "mode",
];

/// What came of settling the flags, apart from the flags themselves.
#[derive(Default)]
pub struct FlagEffects {
    /// What the user's filters leave to be checked, in words.
    pub narrowed_to: Vec<String>,
    /// NVIDIA's suppression files. We apply them ourselves, on every version.
    pub suppression_files: Vec<PathBuf>,
    pub warnings: Vec<Note>,
}

/// The flags in `--sanitizer-arg`, each of which may hold several words.
pub fn from_sanitizer_args(arguments: &[String]) -> Result<Vec<Flag>> {
    let mut words = Vec::new();
    for argument in arguments {
        let split = shlex::split(argument).unwrap_or_else(|| vec![argument.clone()]);
        words.extend(split.into_iter().map(OsString::from));
    }
    let typed = read_sanitizer_flags(&words)?;
    if let Some(word) = words.get(typed.words_taken) {
        bail!(
            "--sanitizer-arg got `{}`, which is not a flag. Write it like --sanitizer-arg=--padding=64",
            word.display()
        );
    }
    let mut flags = Vec::new();
    for flag in typed.flags {
        flags.push(Flag {
            name: flag.name,
            value: flag.value,
            why: "from --sanitizer-arg".into(),
            origin: FlagOrigin::OurOption,
        });
    }
    Ok(flags)
}

/// The sanitizer's tool, if one of `flags` names it.
pub fn tool_in(flags: &[Flag]) -> Option<&str> {
    let flag = flags.iter().rfind(|flag| flag.name == "tool")?;
    Some(&flag.value)
}

/// Makes the flags of a sanitizer profile final, given those that the user `typed`.
pub fn settle(profile: &mut Profile, typed: Vec<Flag>, request: &Request) -> Result<FlagEffects> {
    let mut effects = FlagEffects::default();
    for flag in typed {
        let gives_way_to_profile = flag.name == "tool"
            && flag.origin == FlagOrigin::Command
            && request.check.profile.is_some();
        if !gives_way_to_profile {
            profile.set_flag(flag);
        }
    }
    for flag in &profile.flags {
        if filters_launches(&flag.name, &flag.value) || flag.name == "target-processes-filter" {
            let words = format!("what --{} {} leaves in", flag.name, flag.value);
            effects.narrowed_to.push(words);
        }
    }
    for kernel in &request.check.kernels {
        profile.set_flag(kernel_filter(kernel)?);
        effects
            .narrowed_to
            .push(format!("kernels matching {kernel}"));
    }
    if !request.check.all_kernels {
        effects.warnings.extend(leave_libraries_out(profile));
    }
    for flag in profile
        .flags
        .extract_if(.., |flag| flag.name == "suppressions")
    {
        effects.suppression_files.push(flag.value.into());
    }
    effects.warnings.extend(drop_reserved(&mut profile.flags));
    profile.flags.extend(Sanitizer::fixed_flags());
    Ok(effects)
}

/// Filters match mangled names, in which only a function's bare name survives as it was written.
fn kernel_filter(kernel: &str) -> Result<Flag> {
    let name = if is_bare_name(kernel) {
        kernel.to_owned()
    } else {
        symbol::base(kernel)
    };
    let is_a_list = kernel.contains(',') && !kernel.contains(['<', '(']);
    if is_a_list || !is_bare_name(&name) {
        bail!(
            "--kernel `{kernel}` is not part of a kernel's name. Give one name, such as scatter_rows, and repeat --kernel for more"
        );
    }
    Ok(Flag {
        name: "kernel-name".into(),
        value: format!("kns={name}"),
        why: format!("--kernel {kernel}"),
        origin: FlagOrigin::OurOption,
    })
}

fn is_bare_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_$.".contains(c))
}

/// Adds the profile's exclusions, and returns a note on each.
fn leave_libraries_out(profile: &mut Profile) -> Vec<Note> {
    let mut notes = Vec::new();
    for left_out in profile.left_out.clone().into_values() {
        let is_for_this_tool =
            left_out.tool.is_none() || left_out.tool.as_deref() == tool_in(&profile.flags);
        if !is_for_this_tool || !would_be_checked_unasked(&left_out, &profile.flags) {
            continue;
        }
        let message = format!(
            "{}'s kernels are left out: {}",
            left_out.library, left_out.why
        );
        for kernel in &left_out.kernels {
            profile.set_flag(Flag {
                name: "kernel-name-exclude".into(),
                value: format!("kns={kernel}"),
                why: message.clone(),
                origin: FlagOrigin::BuiltIn,
            });
        }
        notes.push(
            Note::new(NoteCode::KernelsLeftOut, message).with_fix("--all-kernels puts them back."),
        );
    }
    notes
}

/// A filter that names the library gets it, and one that cannot match it needs no exclusion beside it.
fn would_be_checked_unasked(left_out: &LeftOutKernels, flags: &[Flag]) -> bool {
    let mut parts = Vec::new();
    for flag in flags {
        if matches!(flag.name.as_str(), "kernel-name" | "kernel-regex") {
            let (_key, part) = flag.value.split_once('=').unwrap_or_default();
            parts.push(part);
        }
    }
    let is_asked_for = parts.iter().any(|part| left_out.is_named_by(part));
    parts.is_empty() || (!is_asked_for && parts.iter().any(|part| left_out.may_match(part)))
}

fn drop_reserved(flags: &mut Vec<Flag>) -> Option<Note> {
    let fixed = Sanitizer::fixed_flags();
    let mut names = Vec::new();
    for flag in flags.extract_if(.., |flag| RESERVED.contains(&flag.name.as_str())) {
        let is_ours_too = |ours: &Flag| ours.name == flag.name && ours.value == flag.value;
        if !fixed.iter().any(is_ours_too) {
            names.push(format!("--{}", flag.name));
        }
    }
    if names.is_empty() {
        return None;
    }
    let message = format!(
        "cutriage manages the sanitizer's {} itself, and did not pass yours on",
        text::and_list(&names)
    );
    let fix = "Each rank's log and XML are in the run folder; --dry-run shows the flags.";
    Some(Note::new(NoteCode::ReservedFlag, message).with_fix(fix))
}
