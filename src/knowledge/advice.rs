//! The table of advice and next steps.

use super::table::{mentions, table};
use crate::model::{KernelOwner, Kind, NoteCode};
use serde::Deserialize;
use std::collections::BTreeMap;

table!(pub ADVICE: AdviceTable = "advice.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdviceTable {
    frameworks: BTreeMap<String, Vec<String>>,
    features: BTreeMap<String, Vec<String>>,
    pub advice: Vec<AdviceEntry>,
    pub next: Vec<AdviceEntry>,
}

/// A piece of advice or a next step, with what must hold for it. An empty list asks nothing.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdviceEntry {
    kinds: Vec<Kind>,
    owners: Vec<KernelOwner>,
    libraries: Vec<String>,
    frameworks: Vec<String>,
    features: Vec<String>,
    errors: Vec<u32>,
    xids: Vec<Suspect>,
    words: Vec<String>,
    notes: Vec<NoteCode>,
    profiles: Vec<String>,
    when: Vec<Circumstance>,
    unless: Vec<Circumstance>,
    pub topic: String,
    /// The advice, or the command.
    #[serde(alias = "command")]
    pub text: String,
    /// The user's options that the command must not have.
    pub drop: Vec<String>,
    why: String,
}

/// All that an entry can ask about a report.
#[derive(Default)]
pub struct Situation {
    pub kind: Option<Kind>,
    pub owner: Option<KernelOwner>,
    pub library: Option<String>,
    pub frameworks: Vec<String>,
    pub features: Vec<String>,
    pub error: Option<u32>,
    pub xid: Option<Suspect>,
    pub message: String,
    pub notes: Vec<NoteCode>,
    pub profile: Option<String>,
    pub circumstances: Vec<Circumstance>,
}

/// Whether the list asks nothing, or has one of `present`.
fn allows<T: PartialEq>(wanted: &[T], present: &[T]) -> bool {
    wanted.is_empty() || wanted.iter().any(|item| present.contains(item))
}

impl AdviceEntry {
    pub fn applies_to(&self, situation: &Situation) -> bool {
        let holds = |circumstance: &Circumstance| situation.circumstances.contains(circumstance);
        allows(&self.kinds, situation.kind.as_slice())
            && allows(&self.owners, situation.owner.as_slice())
            && allows(&self.libraries, situation.library.as_slice())
            && allows(&self.frameworks, &situation.frameworks)
            && allows(&self.features, &situation.features)
            && allows(&self.errors, situation.error.as_slice())
            && allows(&self.xids, situation.xid.as_slice())
            && allows(&self.notes, &situation.notes)
            && allows(&self.profiles, situation.profile.as_slice())
            && (self.words.is_empty() || mentions(&situation.message, &self.words))
            && self.when.iter().all(holds)
            && !self.unless.iter().any(holds)
    }
}

/// The names whose words `text` holds.
fn shown_in(text: &str, signs: &BTreeMap<String, Vec<String>>) -> Vec<String> {
    let text = text.to_lowercase().replace('\\', "/");
    let mut found = Vec::new();
    for (name, words) in signs {
        if mentions(&text, words) {
            found.push(name.clone());
        }
    }
    found
}

impl AdviceTable {
    /// The frameworks that `text` shows to be in use.
    pub fn frameworks_in(&self, text: &str) -> Vec<String> {
        shown_in(text, &self.frameworks)
    }

    /// The features that `text` shows the job to have failed in.
    pub fn features_in(&self, text: &str) -> Vec<String> {
        shown_in(text, &self.features)
    }

    /// The advice for an Xid of which nothing else is known.
    pub fn for_xid(&self, suspect: Suspect) -> &str {
        let situation = Situation {
            xid: Some(suspect),
            ..Situation::default()
        };
        let entry = self
            .advice
            .iter()
            .find(|entry| entry.applies_to(&situation));
        entry.map_or("", |entry| &entry.text)
    }
}

/// Those about a finding are about the report's first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Circumstance {
    /// The report has a finding.
    Finding,
    /// It is only an error that a later call returned.
    SecondHand,
    FromSanitizer,
    EndedContext,
    HasKernel,
    /// It has a line on the host.
    HasCaller,
    /// It has no line on the device.
    NoLine,
    /// It has a kernel and no line, from a tool that would have given one.
    LacksLineInfo,
    /// The sanitizer reported it at a host call, and gave no line of the user's for that.
    LacksHostLine,
    /// The address is zero, or a small offset from it.
    NullPointer,
    /// A later finding is an error of the hardware, which this one cannot have caused.
    HardwareErrorToo,
    /// It ended nothing, and a later finding is a crash whose kernel is not known.
    CrashToo,
    /// There is a reason to think that the tool reported it falsely.
    ToolMayBeWrong,
    /// The job has also run without it.
    ComesAndGoes,
    /// It is an assert, with its condition.
    AssertIsShown,
    /// The access is to shared or local memory.
    OnChip,
    /// The address is inside its allocation, and only the access's last bytes are not.
    StartsInsideAllocation,
    /// That allocation has the size of a block of PyTorch's pool.
    EndsAPoolBlock,
    /// The kernel is written in Python, as with Triton and Numba.
    PythonKernel,
    OwnKernel,
    /// A tool has shown the bug to be in the user's own kernel or call.
    UsersOwnBug,
    /// It is a crash in a kernel that is a library's, is generated or is not named, so a setting may avoid it.
    MayHaveAWayRound,
    /// The pattern of Xids casts doubt on its GPU.
    SuspectGpu,
    /// The hardware or the driver is at fault, or is suspected.
    AboutTheGpu,
    UsesPytorch,
    /// cutriage ran the job.
    Ran,
    /// It did so as `cutriage watch`.
    Watched,
    Batch,
    /// Some finding is not known.
    NewFault,
    /// It ran the job several times, as `hunt`, `explain` and `isolate` do.
    Series,
    /// It is a hunt that caught nothing, or whose catch memcheck did not see.
    HuntUnconfirmed,
    /// It is an `explain`.
    Explained,
    /// It is an `isolate`.
    Isolated,
    /// The job did not fail in any of its runs.
    NeverFailed,
    /// Its search was ended early.
    SearchUnfinished,
    /// The probe has named the finding's operation.
    OperationNamed,
    /// Its bad value came in a batch, as it was.
    FromData,
    /// Many samples of that batch have such a value, or the dataset does not give it.
    FromCollator,
    /// The probe has named the operation that made its bad value.
    MakerNamed,
    /// That value was born of an overflow in half precision.
    HalfOverflow,
    /// It was born of a softmax over a fully masked row.
    MaskedRow,
    /// It was born in the backward pass.
    BornInBackward,
    /// It was not finite already when the probe first saw it.
    BirthUnseen,
    /// A reproducer has failed to show the fault, and has not yet had the job's real inputs.
    RealInputsUntried,
    RanSanitizer,
    /// cutriage set `CUDA_LAUNCH_BLOCKING`.
    LaunchBlocking,
    /// The job failed because cutriage turned PyTorch's cache off.
    NeedsCache,
    /// The evidence shows ranks that wait for others.
    Hang,
    /// Only the watchdogs' lines show that, and they name no suspect.
    OnlyWaitersSeen,
    /// They wait in a barrier, for ranks that are known or that said nothing.
    AtABarrier,
    /// The job that cutriage ran hung or ran out of time, and has no finding.
    Stalled,
    /// Some of its ranks wait in a collective, or one stands out from the others.
    RanksWait,
    /// It was still moving when it was ended.
    MakingProgress,
    /// Our blocking launches could have deadlocked it.
    BlockingMayDeadlock,
    /// Nothing rules out that its ranks were waiting for a kernel.
    MayBeInAKernel,
    /// The command had `--launch-blocking off`. With the `coredump` profile, that marks a step after a hang.
    BlockingOff,
    /// The command had `--kernel`, as it does in the step after a core dump.
    OneKernel,
    /// A debugger or a dump shows a kernel that was running.
    KernelRunning,
    Clean,
    HasGaps,
    /// The next step repeats a command in which a secret was masked. Only advice can ask about this.
    NextIsMasked,
    /// The next step runs a server, or what may be one, with nothing to send it requests. The same holds for this.
    NextLacksAClient,
    CommandFailed,
    /// A signal such as SIGSEGV or SIGABRT ended the command.
    CrashedOnTheHost,
    /// The program died of an ordinary exception, which is no error of CUDA's and no symptom of one.
    Exception,
    /// A launcher or faulthandler says that a process died, and no exception says why.
    Died,
    /// A signal ended the process that printed the exception, so it may have caught that and gone on.
    KilledAfterException,
    OutOfMemory,
    /// Its stack has a path of Windows.
    OnWindows,
    /// The log names a GPU that no sanitizer can check.
    NoSanitizerSuits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Suspect {
    Program,
    /// An engine that runs no kernels, such as a copy or video engine.
    OtherEngine,
    /// A program that draws a desktop or a web page.
    Desktop,
    Hardware,
    /// The hardware, but the GPU has contained the damage.
    Recoverable,
    Driver,
    Unclear,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries() -> impl Iterator<Item = &'static AdviceEntry> {
        ADVICE.advice.iter().chain(&ADVICE.next)
    }

    #[test]
    fn every_entry_has_its_reason() {
        for entry in entries() {
            assert!(!entry.why.is_empty(), "{}", entry.text);
        }
    }

    #[test]
    fn every_framework_feature_and_note_that_an_entry_names_exists() {
        for entry in entries() {
            assert!(
                entry
                    .frameworks
                    .iter()
                    .all(|name| ADVICE.frameworks.contains_key(name)),
                "{}",
                entry.text
            );
            let has_feature = |name: &String| ADVICE.features.contains_key(name);
            assert!(entry.features.iter().all(has_feature), "{}", entry.text);
            assert!(
                !entry
                    .notes
                    .iter()
                    .any(|code| matches!(code, NoteCode::Other(_))),
                "{}",
                entry.text
            );
        }
    }

    #[test]
    fn every_kind_has_advice_whoever_owns_the_kernel() {
        for name in Kind::names() {
            for owner in [
                KernelOwner::User,
                KernelOwner::Generated,
                KernelOwner::Library,
            ] {
                let situation = Situation {
                    kind: serde_json::from_value(name.clone().into()).ok(),
                    owner: Some(owner),
                    circumstances: vec![
                        Circumstance::Finding,
                        Circumstance::HasKernel,
                        Circumstance::EndedContext,
                    ],
                    ..Situation::default()
                };
                assert!(
                    ADVICE
                        .advice
                        .iter()
                        .any(|entry| entry.applies_to(&situation)),
                    "{name} {owner:?}"
                );
            }
        }
    }
}
