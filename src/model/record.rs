//! One thing that a tool reported, whichever tool it was.

use super::frame::{Frame, Source};
use super::json_strings::marks;
use super::symbol;
use crate::base::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// One side of a race.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RaceSide {
    pub access: Option<Access>,
    pub at: Frame,
    pub thread: Option<Dim3>,
    pub hazards: Option<u64>,
}

/// A CUDA call that returned an error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ApiError {
    pub call: Option<String>,
    pub error: Option<String>,
    pub code: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    pub grid: Dim3,
    pub block: Dim3,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Record {
    pub kind: Kind,
    /// The kernel that was launched, demangled.
    #[serde(serialize_with = "marks::identifier")]
    pub kernel: Option<String>,
    /// The data address that a tool reported. From an Xid, the page that holds it.
    pub address: Option<Address>,
    pub access: Option<Access>,
    /// Bytes accessed, or leaked.
    pub size: Option<u64>,
    /// The memory space, such as `global` or `shared`.
    pub space: Option<String>,
    pub allocation: Option<Allocation>,
    /// The innermost device location.
    pub source: Option<Source>,
    pub thread: Option<Dim3>,
    pub block: Option<Dim3>,
    pub launch: Option<Launch>,
    /// The faulting instruction, from a core dump.
    pub instruction: Option<String>,
    /// The address of that instruction, from a core dump.
    pub pc: Option<Address>,
    /// The tool's own words.
    pub message: String,
    /// Whatever else the tool said.
    pub details: Vec<String>,
    /// Every side of a race.
    pub race: Vec<RaceSide>,
    pub api: Option<ApiError>,
    pub xid: Option<u32>,
    /// Innermost first.
    pub device_stack: Vec<Frame>,
    /// Innermost first.
    pub host_stack: Vec<Frame>,
    /// Where the host stack does not say: the place that the error's own line gives, or the lines after it, or the
    /// stack that Python printed as it aborted. Innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nearby_stack: Vec<Frame>,
    /// A frame of the faulthandler dump above an error with no stack. It is never shown, since it may be another
    /// process's, but release 0.1 put it in the id.
    #[serde(skip)]
    pub frame_for_id: Option<Box<Frame>>,
    /// The host stack is the sanitizer's own for this record, and not a later call's.
    #[serde(skip)]
    pub stack_is_of_launch: bool,
    #[serde(skip)]
    pub origin: Origin,
    /// Set when the XML record and its twin in the text log were joined.
    #[serde(skip)]
    pub joined: bool,
    #[serde(skip)]
    pub rank: Option<u32>,
    /// The machine that its own line names, as in a system log.
    #[serde(skip)]
    pub logged_by: Option<String>,
    /// The ctest test that printed it.
    #[serde(skip)]
    pub test: Option<String>,
    /// Where it starts in its file. Interleaved records end in another order than they start.
    #[serde(skip)]
    pub offset: u64,
    /// Which of its log's sanitizer runs it is in, or comes after.
    #[serde(skip)]
    pub sanitizer_run: u32,
    /// Processes that the record may have come from, to match a dump with its Xid.
    #[serde(skip)]
    pub pids: Vec<u32>,
}

impl Record {
    pub fn new(origin: Origin, kind: Kind, message: &str) -> Self {
        Record {
            origin,
            kind,
            message: text::clip(message.trim(), 600).into_owned(),
            ..Record::default()
        }
    }

    /// Works out the kernel and source line from the device stack, once the record is whole.
    pub fn settled(mut self) -> Self {
        self.stack_is_of_launch = self.origin.is_sanitizer() && !self.host_stack.is_empty();
        if self.device_stack.is_empty()
            && let Some(first) = self.race.first()
        {
            self.device_stack.push(first.at.clone());
            self.access = first.access;
            self.thread = first.thread;
        }
        let name = self.kernel.as_deref().or(self.outermost_device_function());
        self.kernel = name.and_then(symbol::kernel);
        // With no stack, two functions in a race may both be helpers of a kernel that is not shown.
        if self.device_stack.len() == 1 && self.races_across_functions() {
            self.kernel = None;
        }
        if self.source.is_none() {
            self.source = self
                .device_stack
                .iter()
                .find_map(|frame| frame.source.clone());
        }
        self
    }

    fn outermost_device_function(&self) -> Option<&str> {
        let frames = self.device_stack.iter().rev();
        let mut names = frames.filter_map(|frame| frame.function.as_deref());
        names.find(|name| !symbol::is_driver_helper(name))
    }

    fn races_across_functions(&self) -> bool {
        let names = self
            .race
            .iter()
            .filter_map(|side| side.at.function.as_deref());
        let names: Vec<String> = names.map(symbol::base).collect();
        names.iter().any(|name| *name != names[0])
    }

    /// True for an error that a host call returned: it says that a kernel failed, not which.
    pub fn is_second_hand(&self) -> bool {
        self.api.is_some() && !matches!(self.kind, Kind::InvalidFree | Kind::FailedCopy)
    }

    /// The CUDA function that returned an error.
    pub fn failed_call(&self) -> Option<&str> {
        self.api.as_ref()?.call.as_deref()
    }

    /// The number of the CUDA error that a call returned.
    pub fn error_code(&self) -> Option<u32> {
        self.api.as_ref()?.code
    }

    /// Where the host was, as far as the evidence says.
    pub fn stack(&self) -> &[Frame] {
        if self.host_stack.is_empty() {
            &self.nearby_stack
        } else {
            &self.host_stack
        }
    }

    /// Whether later calls may have failed because of this. A bad free on the host only returns an error.
    pub fn may_have_ended_context(&self) -> bool {
        let is_bad_host_free = self.kind == Kind::InvalidFree && self.api.is_some();
        self.kind.kills_context() && !is_bad_host_free
    }

    pub fn is_the_machines_fault(&self) -> bool {
        self.kind.is_the_machines_fault()
    }

    pub fn has_same_stacks(&self, other: &Record) -> bool {
        self.device_stack == other.device_stack && self.host_stack == other.host_stack
    }

    /// Whether this surely ended the CUDA context. Nothing else can excuse a failure.
    pub fn ended_context(&self) -> bool {
        match self.kind {
            Kind::Unknown => false,
            // A host call can make these mistakes too, and then it merely returns an error.
            Kind::OutOfBounds
            | Kind::InvalidAccess
            | Kind::InvalidFree
            | Kind::UseAfterFree
            | Kind::UseBeforeAlloc => self.happened_on_the_device(),
            kind => kind.kills_context(),
        }
    }

    fn happened_on_the_device(&self) -> bool {
        self.kernel.is_some()
            || self.thread.is_some()
            || self.pc.is_some()
            || self.xid.is_some()
            || !self.device_stack.is_empty()
    }

    /// One line that says what happened.
    pub fn headline(&self) -> String {
        if let Some(phrase) = self.kind.access_phrase() {
            return self.access_headline(phrase);
        }
        let message = text::clip(&self.message, 160);
        match self.kind {
            Kind::Race => format!("Data race{}", self.space_words()),
            Kind::Leak if self.size.is_some() => format!("Leak{}", self.size_words()),
            Kind::Assert if self.is_second_hand() => "Device-side assert".into(),
            Kind::IllegalInstruction if self.xid.is_none() => "Illegal instruction".into(),
            Kind::KernelFailure if self.is_second_hand() => {
                "A kernel failed (unspecified launch failure)".into()
            }
            Kind::LaunchFailure => {
                format!("A kernel could not be launched: {}", self.description())
            }
            Kind::FailedCopy => {
                let call = self.failed_call().unwrap_or("A copy");
                format!("{call} failed: {}", self.description())
            }
            Kind::InvalidFree if self.api.is_some() => "Invalid free".into(),
            Kind::HardwareException | Kind::GpuHardware | Kind::StackOverflow
                if self.is_second_hand() =>
            {
                format!("CUDA error: {}", self.description())
            }
            Kind::Unknown => format!("Unrecognised report: {message}"),
            _ => message.into_owned(),
        }
    }

    /// CUDA's own words for a returned error, which the sanitizer quotes in a longer sentence.
    fn description(&self) -> std::borrow::Cow<'_, str> {
        text::clip(self.message.split('"').nth(1).unwrap_or(&self.message), 160)
    }

    fn access_headline(&self, phrase: &str) -> String {
        let mut line = format!("{phrase} {}", Access::word(self.access));
        line += &self.size_words();
        line += &self.space_words();
        if self.kind == Kind::Uninitialized && !self.happened_on_the_device() {
            line += " by a host API call";
        }
        if let Some(xid) = self.xid {
            line += &format!(" (Xid {xid})");
        }
        line
    }

    fn size_words(&self) -> String {
        match self.size {
            Some(size) => format!(" of {}", text::count(size, "byte")),
            None => String::new(),
        }
    }

    fn space_words(&self) -> String {
        match self.space.as_deref() {
            None | Some("global") => String::new(),
            Some(space) => format!(" in {} memory", space.replace('_', " ")),
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
    Atomic,
}

impl Access {
    pub fn parse(word: &str) -> Option<Self> {
        match word.trim().to_ascii_lowercase().as_str() {
            "read" => Some(Access::Read),
            "write" => Some(Access::Write),
            "atomic" => Some(Access::Atomic),
            _ => None,
        }
    }

    pub fn word(access: Option<Self>) -> &'static str {
        match access {
            Some(Access::Read) => "read",
            Some(Access::Write) => "write",
            Some(Access::Atomic) => "atomic",
            None => "access",
        }
    }
}

/// A lower-case hex string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Address(pub u64);

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        text::number(text).map(Address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        marks::verbatim(&self.to_string(), to)
    }
}

impl TryFrom<String> for Address {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        Address::parse(&text).ok_or_else(|| format!("`{text}` is not an address"))
    }
}

/// x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dim3(pub [u32; 3]);

impl Dim3 {
    /// Reads `1,2,3`, with or without brackets and spaces.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text
            .trim_matches(['(', ')', '[', ']', ' '])
            .split(',')
            .map(|part| part.trim().parse().ok());
        Some(Dim3([parts.next()??, parts.next()??, parts.next()??]))
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "({},{},{})", self.0[0], self.0[1], self.0[2])
    }
}

/// The allocation nearest to a bad address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    pub base: Address,
    pub size: u64,
}

/// What went wrong. More kinds may be added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    OutOfBounds,
    Misaligned,
    InvalidAccess,
    IllegalAddress,
    IllegalInstruction,
    StackOverflow,
    HardwareException,
    Assert,
    UseAfterFree,
    UseBeforeAlloc,
    InvalidFree,
    Race,
    Uninitialized,
    Barrier,
    Leak,
    UnusedMemory,
    KernelFailure,
    LaunchFailure,
    FailedCopy,
    ApiError,
    GpuHardware,
    GpuDriver,
    BadValue,
    Crash,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Kind {
    /// The name in JSON and in suppression rules.
    pub fn name(self) -> String {
        match serde_json::to_value(self) {
            Ok(serde_json::Value::String(name)) => name,
            _ => String::new(),
        }
    }

    pub fn names() -> Vec<String> {
        let schema = schemars::schema_for!(Kind);
        let names = schema.get("enum").cloned().unwrap_or_default();
        serde_json::from_value(names).unwrap_or_default()
    }

    pub fn is_the_machines_fault(self) -> bool {
        matches!(self, Kind::GpuHardware | Kind::GpuDriver)
    }

    /// Whether this can end the CUDA context, so that every later call fails too.
    pub fn kills_context(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            Race | Uninitialized
                | Leak
                | UnusedMemory
                | LaunchFailure
                | FailedCopy
                | ApiError
                | BadValue
                | Crash
        )
    }

    /// The word in front of "read" or "write", for a kind that is a bad access.
    fn access_phrase(self) -> Option<&'static str> {
        Some(match self {
            Kind::OutOfBounds => "Out-of-bounds",
            Kind::Misaligned => "Misaligned",
            Kind::InvalidAccess => "Invalid",
            Kind::IllegalAddress => "Illegal memory",
            Kind::Uninitialized => "Uninitialised",
            _ => return None,
        })
    }
}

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
