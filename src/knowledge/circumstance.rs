//! What an entry of `advice.toml` can ask about a report, in `when` and `unless`.

use serde::Deserialize;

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
    /// The pattern of Xids casts doubt on its GPU.
    SuspectGpu,
    /// The hardware or the driver is at fault, or is suspected.
    AboutTheGpu,
    UsesPytorch,
    /// cutriage ran the job.
    Ran,
    Batch,
    /// Some finding is not known.
    NewFault,
    /// It ran the job several times, as `hunt` and `explain` do.
    Series,
    /// It is a hunt that caught nothing, or whose catch memcheck did not see.
    HuntUnconfirmed,
    /// It is an `explain`.
    Explained,
    /// The probe has named the finding's operation.
    OperationNamed,
    /// A reproducer has failed to show the fault, and has not yet had the job's real inputs.
    RealInputsUntried,
    RanSanitizer,
    /// cutriage set `CUDA_LAUNCH_BLOCKING`.
    LaunchBlocking,
    /// The job failed because cutriage turned PyTorch's cache off.
    NeedsCache,
    /// The evidence shows ranks that wait for others.
    Hang,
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
    CommandFailed,
    /// A signal such as SIGSEGV or SIGABRT ended the command.
    CrashedOnTheHost,
    /// The program died of an ordinary exception, which is no error of CUDA's and no symptom of one.
    Exception,
    OutOfMemory,
    /// The log names a GPU that no sanitizer can check.
    NoSanitizerSuits,
}
