//! What `cutriage explain` adds to a finding: the PyTorch operation, its tensors and a reproducer.

use super::frame::Source;
use super::json_strings::marks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each part is null where the evidence does not give it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Explanation {
    pub operation: Option<Operation>,
    /// The argument whose storage the address lies in or beside.
    pub tensor: Option<String>,
    /// Where the address lies against the operation's tensors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensor_place: Option<TensorPlace>,
    pub bad_value: Option<BadValue>,
    #[serde(serialize_with = "marks::source_code")]
    pub reproducer: Option<Reproducer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OperatorKind {
    /// One of PyTorch's own, as in ATen.
    #[default]
    Builtin,
    /// One that a library registered with PyTorch's dispatcher.
    Custom,
    /// A function of a compiled extension module.
    Extension,
    Triton,
    Inductor,
    /// The replay of a CUDA graph.
    Graph,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    Forward,
    Backward,
}

/// One call of an operator.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Operation {
    pub name: String,
    pub kind: OperatorKind,
    /// The path that `named_modules` gives. It is empty for the model itself.
    pub module: Option<String>,
    pub direction: Direction,
    /// The innermost line outside PyTorch itself.
    pub source: Option<Source>,
    /// The function that this line is in.
    #[serde(
        serialize_with = "marks::identifier",
        skip_serializing_if = "Option::is_none"
    )]
    pub caller: Option<String>,
    /// In backward: the line that ran the matching forward operation.
    pub forward_source: Option<Source>,
    /// In backward: the autograd node, such as `AddmmBackward0`.
    pub autograd_node: Option<String>,
    /// The operator that called this one.
    pub within: Option<String>,
    /// For a custom operator: the extension function that it was running.
    #[serde(serialize_with = "marks::identifier")]
    pub function: Option<String>,
    /// The arguments that are tensors.
    pub arguments: Vec<TensorArgument>,
    pub other_arguments: Vec<OtherArgument>,
    /// Usual causes of a fault that these arguments show.
    pub remarks: Vec<String>,
    /// The few operations before it in its thread, oldest first.
    pub before: Vec<EarlierOperation>,
    /// It was running when its process ended, but nothing shows that it was the cause.
    pub only_running: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TensorArgument {
    pub name: String,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
    pub dtype: String,
    pub device: String,
    /// In elements, from the start of its storage.
    pub offset: u64,
    pub storage_bytes: u64,
    /// The range of an integer tensor, where the probe measured it.
    pub lowest: Option<i64>,
    pub highest: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OtherArgument {
    pub name: String,
    /// As Python would write it, or the name of its type.
    pub value: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EarlierOperation {
    pub name: String,
    pub module: Option<String>,
    pub source: Option<Source>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TensorRelation {
    Inside,
    PastTheEnd,
    BeforeTheStart,
    /// In memory that a tensor no longer has.
    Freed,
    #[default]
    NoArgument,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TensorPlace {
    pub relation: TensorRelation,
    /// How many elements out the address is. The first one past the end is 1.
    pub elements_out: Option<u64>,
    /// The same in words.
    pub text: String,
}

/// A value that its operator does not accept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BadValue {
    pub argument: String,
    /// Its position in that argument.
    pub index: Vec<u64>,
    /// A number, or the text `nan`, `inf` or `-inf`.
    pub value: serde_json::Value,
    /// The size that an index must stay below, or the end of a range.
    pub limit: u64,
    /// How many of the argument's values are bad. This is the first of them.
    pub count: u64,
    pub on_gpu: bool,
    pub text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reproducer {
    /// Relative to the report's folder.
    pub file: String,
    /// It was run, and failed as the job did.
    pub confirmed: bool,
    /// Each script that was tried and what came of it, in words.
    pub tried: Vec<String>,
    /// The file of real inputs that the script loads. No ticket holds it.
    pub inputs: Option<String>,
    /// The finding's kernel and address are from the script's run, not the job's.
    pub gave_the_address: bool,
    /// The file's lines.
    pub script: Vec<String>,
}

impl Reproducer {
    pub fn text(&self) -> String {
        self.script.join("\n") + "\n"
    }
}

/// What an `explain` did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ExplainSummary {
    /// How often it ran the job.
    pub job_runs: u32,
    /// How often it ran a reproducer.
    pub reproducer_runs: u32,
    /// The version of PyTorch that the probe attached to.
    #[serde(serialize_with = "marks::identifier")]
    pub torch: Option<String>,
    /// The operation in which the job ended, where that is no fault: an ordinary error, a kill or a time-out.
    pub ended_in: Option<Operation>,
}

impl TensorArgument {
    /// As in `float32[4096, 1024]`.
    pub fn type_words(&self) -> String {
        format!("{}{:?}", self.dtype, self.shape)
    }

    /// As in `float32[4096, 1024], strides (1024, 1)`.
    pub fn layout_words(&self) -> String {
        let strides: Vec<String> = self.strides.iter().map(u64::to_string).collect();
        format!("{}, strides ({})", self.type_words(), strides.join(", "))
    }

    pub fn is_contiguous(&self) -> bool {
        let mut expected: u64 = 1;
        for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
            if *stride != expected {
                return false;
            }
            expected = expected.saturating_mul(*size.max(&1));
        }
        true
    }
}
