//! Python's pickle format, as far as it holds plain data. Nothing in a pickle is ever run:
//! an opcode that would import or call anything is an error.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::HashMap;

const DEEPEST: usize = 16;
/// A pickle may use one list many times over, so it can stand for far more values than it has bytes.
const MOST_VALUES: usize = 4_000_000;
const MOST_TEXT: usize = 256 << 20;

const DAMAGED: &str = "it is damaged";

/// A value's place in `Pickle::values`.
pub type PickleId = usize;

enum PickleValue {
    Plain(Value),
    List(Vec<PickleId>),
    /// Keys and values in turn.
    Dict(Vec<PickleId>),
}

pub struct Pickle {
    values: Vec<PickleValue>,
    pub root: PickleId,
}

mod opcode {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
}

pub fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [opcode::PROTO, 2..=5, ..])
}

#[derive(Default)]
struct PickleMachine<'a> {
    unread: &'a [u8],
    values: Vec<PickleValue>,
    stack: Vec<PickleId>,
    marks: Vec<usize>,
    memo: HashMap<u64, PickleId>,
}

impl<'a> PickleMachine<'a> {
    fn bytes(&mut self, length: u64) -> Result<&'a [u8]> {
        let (taken, rest) = self
            .unread
            .split_at_checked(length as usize)
            .context("it is cut short")?;
        self.unread = rest;
        Ok(taken)
    }

    /// A little-endian number of `length` bytes, which is at most eight.
    fn unsigned(&mut self, length: u64) -> Result<u64> {
        let mut padded = [0; 8];
        let bytes = self.bytes(length)?;
        padded
            .get_mut(..bytes.len())
            .context("it has a number that is too large")?
            .copy_from_slice(bytes);
        Ok(u64::from_le_bytes(padded))
    }

    fn signed(&mut self, length: u64) -> Result<i64> {
        let number = self.unsigned(length)? as i64;
        let spare_bits = (64 - 8 * length as u32) % 64;
        Ok(number << spare_bits >> spare_bits)
    }

    /// Text that follows its length, which takes `length_size` bytes.
    fn text(&mut self, length_size: u64) -> Result<Value> {
        let length = self.unsigned(length_size)?;
        Ok(String::from_utf8_lossy(self.bytes(length)?).into())
    }

    fn push(&mut self, value: PickleValue) -> Result<()> {
        ensure!(self.values.len() < MOST_VALUES, "it holds too many values");
        self.stack.push(self.values.len());
        self.values.push(value);
        Ok(())
    }

    fn top(&self) -> Result<PickleId> {
        self.stack.last().copied().context(DAMAGED)
    }

    fn pop(&mut self, count: usize) -> Result<Vec<PickleId>> {
        let start = self.stack.len().checked_sub(count).context(DAMAGED)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<PickleId>> {
        let mark = self.marks.pop().context(DAMAGED)?;
        self.pop(self.stack.len().checked_sub(mark).context(DAMAGED)?)
    }

    fn add_to_top(&mut self, mut items: Vec<PickleId>) -> Result<()> {
        let top = self.top()?;
        match &mut self.values[top] {
            PickleValue::List(ids) | PickleValue::Dict(ids) => ids.append(&mut items),
            PickleValue::Plain(_) => bail!(DAMAGED),
        }
        Ok(())
    }

    /// The value of an opcode that gives a number, a string or the like.
    fn plain_value(&mut self, code: u8) -> Result<Option<Value>> {
        Ok(Some(match code {
            opcode::NONE => Value::Null,
            opcode::NEWTRUE => true.into(),
            opcode::NEWFALSE => false.into(),
            opcode::BININT1 => self.unsigned(1)?.into(),
            opcode::BININT2 => self.unsigned(2)?.into(),
            opcode::BININT => self.signed(4)?.into(),
            opcode::LONG1 => {
                let length = self.unsigned(1)?;
                self.signed(length)?.into()
            }
            opcode::BINFLOAT => f64::from_bits(self.unsigned(8)?.swap_bytes()).into(),
            opcode::SHORT_BINUNICODE => self.text(1)?,
            opcode::BINUNICODE => self.text(4)?,
            _ => return Ok(None),
        }))
    }

    fn step(&mut self, code: u8) -> Result<()> {
        if let Some(value) = self.plain_value(code)? {
            return self.push(PickleValue::Plain(value));
        }
        match code {
            opcode::PROTO => drop(self.bytes(1)?),
            opcode::FRAME => drop(self.bytes(8)?),
            opcode::MARK => self.marks.push(self.stack.len()),
            opcode::EMPTY_LIST | opcode::EMPTY_TUPLE => self.push(PickleValue::List(Vec::new()))?,
            opcode::EMPTY_DICT => self.push(PickleValue::Dict(Vec::new()))?,
            opcode::TUPLE1..=opcode::TUPLE3 => {
                let items = self.pop(usize::from(code - opcode::TUPLE1) + 1)?;
                self.push(PickleValue::List(items))?;
            }
            opcode::TUPLE => {
                let items = self.pop_to_mark()?;
                self.push(PickleValue::List(items))?;
            }
            opcode::APPEND | opcode::SETITEM => {
                let items = self.pop(if code == opcode::APPEND { 1 } else { 2 })?;
                self.add_to_top(items)?;
            }
            opcode::APPENDS | opcode::SETITEMS => {
                let items = self.pop_to_mark()?;
                self.add_to_top(items)?;
            }
            opcode::MEMOIZE => {
                self.memo.insert(self.memo.len() as u64, self.top()?);
            }
            opcode::BINPUT | opcode::LONG_BINPUT => {
                let key = self.unsigned(if code == opcode::BINPUT { 1 } else { 4 })?;
                self.memo.insert(key, self.top()?);
            }
            opcode::BINGET | opcode::LONG_BINGET => {
                let key = self.unsigned(if code == opcode::BINGET { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).context(DAMAGED)?);
            }
            _ => bail!(
                "it holds more than plain data (opcode {code:#04x}), and cutriage never runs a pickle"
            ),
        }
        Ok(())
    }
}

/// What one conversion to JSON may still make.
struct JsonAllowance {
    values: usize,
    text: usize,
}

impl Pickle {
    pub fn parse(bytes: &[u8]) -> Result<Pickle> {
        let mut machine = PickleMachine {
            unread: bytes,
            ..PickleMachine::default()
        };
        loop {
            let code = machine.bytes(1)?[0];
            if code == opcode::STOP {
                return Ok(Pickle {
                    root: machine.top()?,
                    values: machine.values,
                });
            }
            machine.step(code)?;
        }
    }

    /// Under the key `put_off`, the JSON has the value's id, for a later call, in place of the value.
    pub fn to_json(&self, id: PickleId, put_off: &str) -> Result<Value> {
        let mut allowance = JsonAllowance {
            values: MOST_VALUES,
            text: MOST_TEXT,
        };
        self.convert(id, put_off, 0, &mut allowance)
    }

    fn convert(
        &self,
        id: PickleId,
        put_off: &str,
        depth: usize,
        allowance: &mut JsonAllowance,
    ) -> Result<Value> {
        const TOO_LARGE: &str = "it unfolds into too much data";
        ensure!(depth < DEEPEST, "it is nested too deeply");
        allowance.values = allowance.values.checked_sub(1).context(TOO_LARGE)?;
        match self.values.get(id).context(DAMAGED)? {
            PickleValue::Plain(value) => {
                let length = value.as_str().map_or(0, str::len);
                allowance.text = allowance.text.checked_sub(length).context(TOO_LARGE)?;
                Ok(value.clone())
            }
            PickleValue::List(ids) => {
                let mut list = Vec::new();
                for id in ids {
                    list.push(self.convert(*id, put_off, depth + 1, allowance)?);
                }
                Ok(list.into())
            }
            PickleValue::Dict(ids) => {
                let mut object = serde_json::Map::new();
                for pair in ids.chunks_exact(2) {
                    let key = match self.convert(pair[0], put_off, depth + 1, allowance)? {
                        Value::String(key) => key,
                        other => other.to_string(),
                    };
                    let value = if key == put_off {
                        pair[1].into()
                    } else {
                        self.convert(pair[1], put_off, depth + 1, allowance)?
                    };
                    object.insert(key, value);
                }
                Ok(object.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    fn load(bytes: &[u8]) -> Result<Value> {
        let pickle = Pickle::parse(bytes)?;
        pickle.to_json(pickle.root, "")
    }

    fn pickled_by_python(expression: &str, protocol: u32) -> Vec<u8> {
        let code = format!(
            "import os, pickle, sys; sys.stdout.buffer.write(pickle.dumps({expression}, {protocol}))"
        );
        duct::cmd!("python3", "-c", code)
            .stdout_capture()
            .run()
            .unwrap()
            .stdout
    }

    #[test]
    fn plain_data_is_read_as_python_wrote_it() {
        let data =
            "{'a': [(1, -70000, 300), ('é', None, True, 1.5), (), [2**60]] * 2, 7: {'b': -2**40}}";
        let list = json!([[1, -70000, 300], ["é", null, true, 1.5], [], [1u64 << 60]]);
        let twice = [
            list.as_array().unwrap().clone(),
            list.as_array().unwrap().clone(),
        ]
        .concat();
        for protocol in [2, 5] {
            let value = load(&pickled_by_python(data, protocol)).unwrap();
            assert_eq!(value, json!({"a": twice, "7": {"b": -(1i64 << 40)}}));
        }
    }

    #[test]
    fn a_pickle_that_names_a_function_is_refused() {
        for protocol in [2, 5] {
            let error = load(&pickled_by_python("[os.getpid]", protocol)).unwrap_err();
            assert!(error.to_string().contains("never runs a pickle"));
        }
    }

    #[test]
    fn a_list_that_holds_itself_is_an_error() {
        assert!(load(b"\x80\x02]q\x00h\x00a.").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_opcodes_give_a_value_or_an_error(bytes in prop::collection::vec(prop::sample::select(b"()]}aestuhqKJX\x85\x8a\x8c\x94\x00\x01\x09.".to_vec()), 0..40)) {
            let _ = load(&bytes);
        }
    }
}
