//! What `cutriage explain` adds to a finding: the PyTorch operation, its tensors and a reproducer.

use super::frame::Source;
use super::json_strings::marks;
use crate::base::text;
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
    /// Where the bad value came from.
    pub origin: Option<ValueOrigin>,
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

/// Where a bad value came from. It never holds a sample's contents.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ValueOrigin {
    /// How many optimizer steps had finished when the value was made, or its sample was used.
    pub step: u64,
    /// The same, when the operator refused it.
    pub failed_at_step: u64,
    /// The samples that had it, as indices into the loader's dataset.
    pub samples: Vec<i64>,
    /// The batch's field, such as `input_ids` or `batch[1]`.
    pub field: Option<String>,
    pub batch: Option<OriginBatch>,
    /// The first sample, as text. It is relative to the report's folder, and no ticket holds it.
    pub sample_file: Option<String>,
    /// The operation that first produced it.
    pub made_by: Option<Operation>,
    /// For a value that is not finite: `nan`, `inf` or `-inf`, as it was at first.
    pub born_as: Option<String>,
    pub cause: Option<OriginCause>,
    /// Where an infinity turned into NaN.
    pub became_nan_in: Option<Operation>,
    /// Where the probe did not see it born: the first operation that was given it.
    pub first_seen_in: Option<Operation>,
    /// The rank that it was born on, if that is not the first to fail.
    pub rank: Option<u32>,
    /// The innermost line of the failing call that is in no installed package.
    pub caller: Option<Source>,
}

/// Why a value is not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OriginCause {
    /// A result was too large for float16.
    HalfOverflow,
    /// A result was too large for another type.
    Overflow,
    DivisionByZero,
    LogOfZero,
    /// A softmax had a row of nothing but minus infinity.
    MaskedRow,
    /// An infinity that the job set on purpose, as in a mask, went into arithmetic.
    MaskArithmetic,
    /// The job gave that very value.
    Constant,
    /// It came in a batch, a list or a NumPy array.
    Data,
    /// It was written out of the probe's sight.
    Unseen,
}

/// The batch that a bad value came in.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OriginBatch {
    pub size: u64,
    /// Its first 64 samples, good or bad.
    pub samples: Vec<i64>,
    /// How many of its samples have a bad value.
    pub bad_samples: Option<u64>,
    /// Whether the dataset gave the value when it was asked again. If not, the collator may have made it.
    pub is_in_dataset: Option<bool>,
    /// Where the loader's `collate_fn` is defined.
    pub collator: Option<Source>,
    pub dataset_size: Option<u64>,
    /// Why an index into the dataset is not a row of its source.
    pub dataset_changes: Vec<DatasetChange>,
    /// The first sample's index before those changes.
    pub source_row: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DatasetChange {
    Shuffled,
    /// A `map` joined or split its rows.
    Packed,
    Subset,
    Streamed,
}

impl ValueOrigin {
    const MOST_NAMED_SAMPLES: usize = 4;

    pub fn names_a_cause(&self) -> bool {
        self.made_by.is_some() || self.field.is_some()
    }

    /// One bad sample is a fault of the data. Many at once seldom are.
    pub fn points_to_the_collator(&self) -> bool {
        let is_suspect = |batch: &OriginBatch| {
            batch.bad_samples.is_some_and(|count| count > 1) || batch.is_in_dataset == Some(false)
        };
        let is_only_handed_on = self.made_by.is_none() && self.born_as.is_none();
        is_only_handed_on && self.batch.as_ref().is_some_and(is_suspect)
    }

    /// As in "`input_ids` of sample 1173 of 2,000".
    pub fn data_words(&self) -> Option<String> {
        let (field, batch) = (self.field.as_ref()?, self.batch.as_ref()?);
        let listed = |samples: &[i64]| text::some_of(samples, Self::MOST_NAMED_SAMPLES);
        let samples = match self.samples.as_slice() {
            [] if batch.samples.is_empty() => return Some(format!("`{field}` of a batch")),
            [] => format!("the batch with samples {}", listed(&batch.samples)),
            [only] => format!("sample {only}"),
            several => format!("samples {}", listed(several)),
        };
        Some(match batch.dataset_size {
            Some(size) => format!("`{field}` of {samples} of {}", text::thousands(size)),
            None => format!("`{field}` of {samples}"),
        })
    }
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
    /// The probe slept until this many optimizer steps had finished.
    pub from_step: u64,
    /// The version of PyTorch that the probe attached to.
    #[serde(serialize_with = "marks::identifier")]
    pub torch: Option<String>,
    /// The operation in which the job ended, where that is no fault: an ordinary error, a kill or a time-out.
    pub ended_in: Option<Operation>,
}

impl Operation {
    /// As in `aten::embedding in transformer.wte`.
    pub fn name_in_module(&self) -> String {
        let mut words = self.name.clone();
        if let Some(outer) = &self.within {
            words += &format!(", called by {outer},");
        }
        if let Some(module) = self.module.as_ref().filter(|module| !module.is_empty()) {
            // A Sequential numbers its members.
            let noun = if module.starts_with(char::is_numeric) {
                "module "
            } else {
                ""
            };
            words += &format!(" in {noun}{module}");
        }
        words.trim_end_matches(',').to_owned()
    }

    /// In backward that is the forward operation's line, and not the call of `backward`.
    pub fn line_at_fault(&self) -> Option<&Source> {
        self.forward_source.as_ref().or(self.source.as_ref())
    }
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
