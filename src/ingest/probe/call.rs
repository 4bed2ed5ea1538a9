//! One recorded call of an operator.

use crate::model::{BadValue, OperatorKind, Source, ValueOrigin};
use serde::Deserialize;
use std::collections::BTreeMap;

/// What is the same in every call of an operator.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProbedOperator {
    pub number: u64,
    pub name: String,
    pub kind: OperatorKind,
    pub parameters: Vec<String>,
    pub recipe: Option<Recipe>,
}

/// How a script gets hold of an operator.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub callee: String,
    /// For `sys.path`.
    pub folders: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub statements: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CallEntry {
    /// Counts the calls of one process.
    pub number: u64,
    pub thread: u64,
    /// The number of its operator.
    pub operator: u64,
    pub place: CallPlace,
    pub backward: Option<BackwardNode>,
    pub arguments: Vec<CallValue>,
    /// The names of `arguments`, where they are not the operator's parameters.
    pub names: Vec<String>,
    pub keywords: Vec<KeywordValue>,
    /// A Triton launch's.
    pub grid: Option<Vec<u64>>,
    pub inference: bool,
    /// It went into a CUDA graph, and did not run.
    pub captured: bool,
    /// The process had other Python threads.
    pub other_threads: bool,
    /// Missing if they were not measured.
    pub ranges: Option<Vec<IntegerRange>>,
    pub bad_value: Option<BadValue>,
    pub origin: Option<Box<RecordedOrigin>>,
}

/// Where a bad value came from. Its operations are still entries, and its sample's file is in the process's folder.
#[derive(Clone, Debug, Deserialize)]
pub struct RecordedOrigin {
    pub made_by: Option<CallEntry>,
    pub became_nan_in: Option<CallEntry>,
    #[serde(flatten)]
    pub known: ValueOrigin,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CallPlace {
    pub module: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
}

impl CallPlace {
    pub fn source(&self) -> Option<Source> {
        Some(Source {
            file: self.file.clone()?,
            line: self.line?,
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct BackwardNode {
    pub node: String,
    pub forward: Option<CallPlace>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct KeywordValue {
    pub name: String,
    pub value: CallValue,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CallValue {
    Tensor(TensorLayout),
    /// Python source.
    Literal(String),
    List(Vec<CallValue>),
    Tuple(Vec<CallValue>),
    /// What it was, for a value that no script can make.
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TensorLayout {
    /// Of its storage.
    pub address: u64,
    pub storage_bytes: u64,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
    pub offset: u64,
    pub dtype: String,
    pub element_bytes: u64,
    pub device: String,
    /// The argument was an integer: this many bytes from the tensor's first element.
    pub pointer: Option<i64>,
}

impl TensorLayout {
    pub fn elements(&self) -> u64 {
        let mut product: u64 = 1;
        for size in &self.shape {
            product = product.saturating_mul(*size);
        }
        product
    }

    /// How many elements of its storage lie between its first and its last, with those two.
    pub fn span(&self) -> u64 {
        if self.elements() == 0 {
            return 0;
        }
        let mut span: u64 = 1;
        for (size, stride) in self.shape.iter().zip(&self.strides) {
            span = span.saturating_add((size - 1).saturating_mul(*stride));
        }
        span
    }

    /// How large its storage must be.
    pub fn needed_bytes(&self) -> u64 {
        match self.span() {
            0 => 0,
            span => span
                .saturating_add(self.offset)
                .saturating_mul(self.element_bytes),
        }
    }

    /// Its storage was freed or shrunk while the tensor lived on, as FSDP does to parameters.
    pub fn has_lost_its_memory(&self) -> bool {
        self.storage_bytes < self.needed_bytes()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.device.starts_with("cuda")
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct IntegerRange {
    /// The tensor's place in `RecordedCall::tensors`.
    pub tensor: usize,
    pub lowest: i64,
    pub highest: i64,
}

impl IntegerRange {
    pub fn is_all_zero(self) -> bool {
        self.lowest == 0 && self.highest == 0
    }
}

/// An entry with its operator.
#[derive(Clone, Debug, Default)]
pub struct RecordedCall {
    pub entry: CallEntry,
    pub operator: ProbedOperator,
    /// It had begun and not finished.
    pub is_running: bool,
}

pub struct NamedValue<'a> {
    pub name: String,
    pub value: &'a CallValue,
    pub is_keyword: bool,
}

pub struct NamedTensor<'a> {
    /// With its place in a list, as in `indices[1]`.
    pub name: String,
    pub layout: &'a TensorLayout,
    pub range: Option<IntegerRange>,
}

impl RecordedCall {
    pub fn values(&self) -> Vec<NamedValue<'_>> {
        let mut values = Vec::new();
        for (place, value) in self.entry.arguments.iter().enumerate() {
            let name = match self
                .entry
                .names
                .get(place)
                .or(self.operator.parameters.get(place))
            {
                Some(name) if !name.is_empty() => name.clone(),
                _ => format!("arg{place}"),
            };
            values.push(NamedValue {
                name,
                value,
                is_keyword: false,
            });
        }
        for keyword in &self.entry.keywords {
            values.push(NamedValue {
                name: keyword.name.clone(),
                value: &keyword.value,
                is_keyword: true,
            });
        }
        values
    }

    pub fn uses_a_gpu(&self) -> bool {
        self.operator.kind == OperatorKind::Graph
            || self
                .tensors()
                .iter()
                .any(|tensor| tensor.layout.is_on_gpu())
    }

    /// Every tensor among the arguments, in the order in which the probe met them.
    pub fn tensors(&self) -> Vec<NamedTensor<'_>> {
        let mut tensors = Vec::new();
        for named in self.values() {
            collect_tensors(named.name, named.value, &mut tensors);
        }
        for range in self.entry.ranges.as_deref().unwrap_or_default() {
            if let Some(tensor) = tensors.get_mut(range.tensor) {
                tensor.range = Some(*range);
            }
        }
        tensors
    }
}

fn collect_tensors<'a>(name: String, value: &'a CallValue, tensors: &mut Vec<NamedTensor<'a>>) {
    match value {
        CallValue::Tensor(layout) => tensors.push(NamedTensor {
            name,
            layout,
            range: None,
        }),
        CallValue::List(items) | CallValue::Tuple(items) => {
            for (place, item) in items.iter().enumerate() {
                collect_tensors(format!("{name}[{place}]"), item, tensors);
            }
        }
        CallValue::Literal(_) | CallValue::Unknown(_) => {}
    }
}

#[cfg(test)]
pub mod samples {
    //! Calls for unit tests, in the probe's own JSON.

    use super::{ProbedOperator, Recipe, RecordedCall};
    use serde_json::{Value, json};

    /// A contiguous tensor with a storage of its own.
    pub fn tensor(address: u64, dtype: &str, shape: &[u64]) -> Value {
        let element_bytes = if dtype == "int64" { 8 } else { 4 };
        let strides: Vec<u64> = (1..=shape.len())
            .map(|at| shape[at..].iter().product())
            .collect();
        json!({"tensor": {
            "address": address, "shape": shape, "strides": strides, "offset": 0, "dtype": dtype, "device": "cuda:3",
            "element_bytes": element_bytes, "storage_bytes": shape.iter().product::<u64>() * element_bytes,
        }})
    }

    pub fn changed(mut tensor: Value, changes: Value) -> Value {
        for (field, value) in changes.as_object().unwrap() {
            tensor["tensor"][field] = value.clone();
        }
        tensor
    }

    pub fn call(name: &str, entry: Value) -> RecordedCall {
        let recipe = Recipe {
            callee: name.into(),
            ..Recipe::default()
        };
        RecordedCall {
            entry: serde_json::from_value(entry).unwrap(),
            operator: ProbedOperator {
                name: name.into(),
                recipe: Some(recipe),
                ..ProbedOperator::default()
            },
            is_running: false,
        }
    }
}
