//! What `doctor` would say of the GPUs and versions that a log names.

use crate::ingest::MentionedMachine;
use crate::knowledge::{GPUS, version};
use crate::model::{Note, NoteCode, extend_unique};

fn misfit(message: String, fix: &str) -> Note {
    Note::new(NoteCode::Misfit, message).with_fix(fix)
}

pub fn notes(machine: &MentionedMachine) -> Vec<Note> {
    let mut notes = Vec::new();
    for gpu in &machine.gpus {
        if let Some(capability) = GPUS.capability_of(gpu) {
            extend_unique(&mut notes, against_sanitizer(gpu, &capability, machine));
            extend_unique(&mut notes, against_wheel(gpu, &capability, machine));
        }
    }
    if let (Some(cuda), Some(driver)) = (&machine.torch_cuda, &machine.driver)
        && let Some(needed) = GPUS.driver_needed(cuda, driver)
    {
        let message = format!("driver {driver} is too old for a PyTorch wheel with CUDA {cuda}");
        notes.push(misfit(
            message,
            &format!(
                "Update the driver to {needed} or newer, or install a wheel for an older CUDA."
            ),
        ));
    }
    if let Some(sanitizer) = &machine.sanitizer
        && let Some(why) = GPUS.misfit(sanitizer, machine.driver.as_deref(), &[])
    {
        notes.push(misfit(
            why,
            "`cutriage doctor --install` fetches a sanitizer that suits the driver.",
        ));
    }
    notes
}

/// Whether the log names a GPU that no release of the sanitizer is known to check.
pub fn no_sanitizer_suits(machine: &MentionedMachine) -> bool {
    let capabilities: Vec<String> = machine
        .gpus
        .iter()
        .filter_map(|gpu| GPUS.capability_of(gpu))
        .collect();
    GPUS.instead_of_a_sanitizer(&capabilities).is_some()
}

fn against_sanitizer(gpu: &str, capability: &str, machine: &MentionedMachine) -> Option<Note> {
    let why = GPUS.cannot_check(machine.sanitizer.as_deref().unwrap_or_default(), capability)?;
    let instead = GPUS.generation_of(capability)?.instead.as_deref();
    let fix =
        instead.unwrap_or("`cutriage doctor --install` fetches a sanitizer that can check it.");
    Some(misfit(format!("the log names a {gpu}, and {why}"), fix))
}

fn against_wheel(gpu: &str, capability: &str, machine: &MentionedMachine) -> Option<Note> {
    let cuda = machine.torch_cuda.as_ref()?;
    let mut reported = GPUS.reported.iter();
    if let Some(pairing) =
        reported.find(|pairing| pairing.capability == capability && pairing.torch_cuda == *cuda)
    {
        return Some(misfit(
            format!("the log names PyTorch for CUDA {cuda}: {}", pairing.message),
            &pairing.fix,
        ));
    }
    // Machine code runs on later GPUs of the same major version.
    let have = version(capability);
    let runs_on_it = |built_for: &String| {
        let built_for = version(built_for);
        built_for.first() == have.first() && built_for <= have
    };
    if GPUS.wheels.get(cuda)?.iter().any(runs_on_it) {
        return None;
    }
    let message = format!(
        "PyTorch's wheel for CUDA {cuda} has no code for the {gpu} (compute capability {capability})"
    );
    Some(misfit(
        message,
        "`cutriage doctor` says which wheels have it.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(gpu: &str, driver: &str, torch_cuda: &str) -> String {
        let machine = MentionedMachine {
            gpus: vec![gpu.into()],
            driver: Some(driver.into()),
            torch_cuda: Some(torch_cuda.into()),
            sanitizer: None,
        };
        notes(&machine)
            .into_iter()
            .map(|note| note.message)
            .collect()
    }

    #[test]
    fn a_machine_whose_parts_suit_each_other_gets_no_note() {
        assert_eq!(messages("GeForce RTX 4090", "550.54.14", "12.4"), "");
        assert_eq!(messages("Tesla V100", "535.54.03", "12.1"), "");
    }

    #[test]
    fn a_wheel_without_code_for_the_gpu_is_named() {
        assert!(
            messages("GeForce RTX 5090", "570.26", "12.4")
                .contains("has no code for the GeForce RTX 5090")
        );
    }

    #[test]
    fn a_driver_that_is_too_old_for_the_wheel_is_named() {
        assert!(
            messages("NVIDIA H100", "550.54.14", "13.0").contains("driver 550.54.14 is too old")
        );
    }
}
