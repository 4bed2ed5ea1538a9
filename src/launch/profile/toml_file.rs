//! Reading a TOML file of the user's, with errors that say where and what to do.

use crate::base::text;
use crate::rundir;
use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use std::io::Read;
use std::path::{Path, PathBuf};

const MOST_BYTES: u64 = 64 << 20;

pub struct TomlFile {
    pub(super) path: PathBuf,
    pub(super) text: String,
}

impl TomlFile {
    /// Reads a file as an editor saved it: with a BOM, in UTF-16, or with old Mac line ends.
    pub fn read(path: &Path) -> Result<TomlFile> {
        let bytes = decoded(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut file = TomlFile {
            path: path.to_owned(),
            text: String::from_utf8_lossy(&bytes).into_owned(),
        };
        if let Err(error) = str::from_utf8(&bytes) {
            let place = file.place(error.valid_up_to());
            bail!("{place}: this line is not UTF-8. Save the file as UTF-8");
        }
        file.text = file.text.replace("\r\n", "\n").replace('\r', "\n");
        Ok(file)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| self.explain(&error))
    }

    /// `file:line` for a byte offset.
    pub fn place(&self, offset: usize) -> String {
        format!(
            "{}:{}",
            rundir::shown(&self.path),
            self.lines_before(offset) + 1
        )
    }

    fn lines_before(&self, offset: usize) -> usize {
        let before = self.text.bytes().take(offset);
        before.filter(|byte| *byte == b'\n').count()
    }

    fn explain(&self, error: &toml::de::Error) -> anyhow::Error {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self
            .text
            .lines()
            .nth(self.lines_before(offset))
            .unwrap_or_default();
        let mut message = reworded(error.message());
        if line.contains('\u{a0}') {
            message += ". This line has a no-break space, as from a web page; retype its spaces";
        }
        if line.trim_start().starts_with('[') && message.ends_with("map, expected a sequence") {
            message = "there can be several of these, so each starts with its bare name in double brackets, such as [[switch]]".into();
        }
        anyhow!(
            "{}: {message}\n    {}",
            self.place(offset),
            text::clip(line.trim(), 200)
        )
    }
}

fn decoded(path: &Path) -> std::io::Result<Vec<u8>> {
    let reader = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(std::fs::File::open(path)?);
    let mut bytes = Vec::new();
    reader.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(std::io::Error::other("it is past the limit of 64 MiB"));
    }
    Ok(bytes)
}

/// serde gives an unknown key only in words: "unknown field `a`, expected one of `b`, `c`".
fn reworded(message: &str) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.as_slice() {
        [typed, known @ ..] if message.starts_with("unknown field") => format!(
            "unknown key `{typed}`.{} The keys here are {}",
            text::suggestion(typed, known.iter().copied()),
            known.join(", ")
        ),
        _ => message.trim().replace('\n', "; "),
    }
}
