//! One thing that a tool reported, whichever tool it was.

use super::symbol;
use crate::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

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
    ApiError,
    GpuHardware,
    GpuDriver,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Kind {
    /// The name in JSON and in suppression rules.
    pub fn name(self) -> String {
        serde_json::to_value(self)
            .ok()
            .and_then(|value| value.as_str().map(String::from))
            .unwrap_or_default()
    }

    pub fn names() -> Vec<String> {
        let schema = schemars::schema_for!(Kind);
        let names = schema
            .get("enum")
            .and_then(|names| names.as_array())
            .into_iter()
            .flatten();
        names
            .filter_map(|name| name.as_str().map(String::from))
            .collect()
    }

    /// Whether this ends the CUDA context, so that every later call fails too.
    pub fn kills_context(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            Race | Uninitialized | Leak | UnusedMemory | LaunchFailure | ApiError
        )
    }

    fn phrase(self) -> Option<&'static str> {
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
        }
    }

    pub fn is_sanitizer(self) -> bool {
        matches!(self, Origin::SanitizerXml | Origin::SanitizerText)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

impl From<Address> for String {
    fn from(address: Address) -> String {
        address.to_string()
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

impl Source {
    /// Reads `path:line`.
    pub fn parse(text: &str) -> Option<Self> {
        let (file, line) = text.trim().rsplit_once(':')?;
        Some(Source {
            file: file.to_owned(),
            line: line.parse().ok()?,
        })
        .filter(|source| !source.file.is_empty())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frame {
    pub function: Option<String>,
    pub source: Option<Source>,
    pub module: Option<String>,
}

impl Frame {
    pub fn new(function: &str, source: Option<Source>) -> Self {
        let function =
            Some(function.trim()).filter(|name| !matches!(*name, "" | "?" | "??" | "..."));
        Frame {
            function: function.map(String::from),
            source,
            module: None,
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let function = self.function.as_deref().map(symbol::short);
        match (&self.source, function, &self.module) {
            (Some(source), Some(function), _) => write!(f, "{source} in {function}"),
            (Some(source), None, _) => write!(f, "{source}"),
            (None, Some(function), Some(module)) => {
                write!(f, "{function} ({})", text::base_name(module))
            }
            (None, Some(function), None) => f.write_str(&function),
            (None, None, module) => write!(
                f,
                "? ({})",
                module.as_deref().map_or("unknown", text::base_name)
            ),
        }
    }
}

/// The allocation nearest to a bad address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    pub base: Address,
    pub size: u64,
}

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
    #[serde(skip)]
    pub origin: Origin,
    /// Set when the XML record and its twin in the text log were joined.
    #[serde(skip)]
    pub joined: bool,
    #[serde(skip)]
    pub rank: Option<u32>,
    /// Where it starts in its file. Interleaved records end in another order than they start.
    #[serde(skip)]
    pub offset: u64,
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
        if let (Some(first), true) = (self.race.first(), self.device_stack.is_empty()) {
            self.device_stack.push(first.at.clone());
            self.access = first.access;
            self.thread = first.thread;
        }
        let named = self
            .device_stack
            .iter()
            .rev()
            .filter_map(|frame| frame.function.as_deref());
        let outermost = named
            .filter(|name| !symbol::is_driver_helper(name))
            .take(1)
            .last();
        self.kernel = self
            .kernel
            .as_deref()
            .or(outermost)
            .and_then(symbol::kernel);
        // With no stack, two functions in a race may both be helpers of a kernel that is not shown.
        let sides = || {
            self.race
                .iter()
                .filter_map(|side| side.at.function.as_deref())
                .map(symbol::base)
        };
        if self.device_stack.len() == 1
            && sides()
                .zip(sides().skip(1))
                .any(|(one, other)| one != other)
        {
            self.kernel = None;
        }
        self.source = self.source.or_else(|| {
            self.device_stack
                .iter()
                .find_map(|frame| frame.source.clone())
        });
        self
    }

    /// True for an error that a host call returned: it says that a kernel failed, not which.
    pub fn is_second_hand(&self) -> bool {
        self.api.is_some()
    }

    /// One line that says what happened.
    pub fn headline(&self) -> String {
        let bytes = self
            .size
            .map(|size| format!(" of {}", text::count(size, "byte")))
            .unwrap_or_default();
        let space = self.space.as_deref().filter(|space| *space != "global");
        let space = space
            .map(|space| format!(" in {} memory", space.replace('_', " ")))
            .unwrap_or_default();
        if let Some(phrase) = self.kind.phrase() {
            let xid = self
                .xid
                .map(|xid| format!(" (Xid {xid})"))
                .unwrap_or_default();
            let by_host = self.kind == Kind::Uninitialized && self.message.contains("Host API");
            let by = if by_host { " by a host API call" } else { "" };
            return format!(
                "{phrase} {}{bytes}{space}{by}{xid}",
                Access::word(self.access)
            );
        }
        let message = text::clip(&self.message, 160);
        match self.kind {
            Kind::Race => format!("Data race{space}"),
            Kind::Leak if self.size.is_some() => format!("Leak{bytes}"),
            Kind::Assert if self.is_second_hand() => "Device-side assert".into(),
            Kind::IllegalInstruction if self.xid.is_none() => "Illegal instruction".into(),
            Kind::KernelFailure if self.is_second_hand() => {
                "A kernel failed (unspecified launch failure)".into()
            }
            Kind::LaunchFailure => format!("A kernel could not be launched: {message}"),
            Kind::Unknown => format!("Unrecognised report: {message}"),
            _ => message.into_owned(),
        }
    }
}
