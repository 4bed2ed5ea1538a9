//! The tools that report faults.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which tool said it.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    SanitizerXml,
    SanitizerText,
    CoreDump,
    CudaGdb,
    DumpLog,
    KernelLog,
    #[default]
    ProgramOutput,
    Probe,
}

impl Origin {
    pub fn phrase(self) -> &'static str {
        match self {
            Origin::SanitizerXml => "sanitizer XML",
            Origin::SanitizerText => "sanitizer log",
            Origin::CoreDump => "core dump",
            Origin::CudaGdb => "cuda-gdb",
            Origin::DumpLog => "driver's dump messages",
            Origin::KernelLog => "kernel log",
            Origin::ProgramOutput => "program output",
            Origin::Probe => "probe",
        }
    }

    pub fn is_sanitizer(self) -> bool {
        matches!(self, Origin::SanitizerXml | Origin::SanitizerText)
    }
}
