//! Which files of the inputs belong in a ticket's bundle, and what each is called there.

use crate::analysis::Inputs;
use crate::diagnose::loose::LooseFile;
use crate::ingest::{Content, Input};
use crate::model::StringTree;
use crate::rundir;
use crate::rundir::FileContents;
use anyhow::Result;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Of each text file, this much is searched for names before anything is written. They show up early, and the files can be huge.
pub const SEARCHED_BYTES: usize = 32 << 20;

pub struct TicketFile {
    pub path: PathBuf,
    /// Its place in the bundle's folder for evidence.
    pub name: PathBuf,
    pub contents: FileContents,
    /// What messages call a file that the user gave, which may be compressed, UTF-16, an export or a notebook.
    pub loose_name: Option<String>,
}

impl TicketFile {
    pub fn is_text(&self) -> bool {
        matches!(self.contents, FileContents::Json(_) | FileContents::Text)
    }

    pub fn is_core_dump(&self) -> bool {
        matches!(self.contents, FileContents::CoreDump)
    }

    /// As plain text, since compressed or UTF-16 text would hide a secret from the redaction.
    pub fn open(&self) -> Result<Box<dyn Read + Send>> {
        match &self.loose_name {
            Some(name) => Input::new(name, Box::new(File::open(&self.path)?))?.text(),
            None => Ok(rundir::open(&self.path)?),
        }
    }

    /// Nothing for a file that is not JSON, or is damaged. That is then packed as text.
    pub fn json(&self) -> Option<StringTree> {
        match self.contents {
            FileContents::Json(read) => read(&self.path).ok(),
            _ => None,
        }
    }
}

pub fn files_of(inputs: &mut Inputs) -> Vec<TicketFile> {
    let mut files = Vec::new();
    for (at, folder) in inputs.folders.iter().enumerate() {
        add_folder(
            &folder.path,
            Path::new(&format!("run-{}", at + 1)),
            &mut files,
        );
    }
    for (at, file) in inputs.files().iter().enumerate() {
        files.push(loose_file(file, at + 1));
    }
    files
}

/// Those that are plain text and can be read.
pub fn logs_among(files: &[TicketFile]) -> impl Iterator<Item = impl Read> {
    let logs = files
        .iter()
        .filter(|file| matches!(file.contents, FileContents::Text));
    logs.filter_map(|file| file.open().ok())
}

fn loose_file(file: &LooseFile, number: usize) -> TicketFile {
    let ending = match file.content {
        Content::Xml => ".xml",
        Content::CoreDump => rundir::DUMP_ENDING,
        _ => ".log",
    };
    TicketFile {
        path: file.path_to_read_again().to_owned(),
        name: format!("{}{number}{ending}", rundir::LOOSE_PREFIX).into(),
        contents: match file.content {
            Content::CoreDump => FileContents::CoreDump,
            _ => FileContents::Text,
        },
        loose_name: Some(file.name.clone()),
    }
}

fn add_folder(folder: &Path, name: &Path, files: &mut Vec<TicketFile>) {
    for stored in rundir::stored_files(folder) {
        let inside = stored.path.strip_prefix(folder).unwrap_or(&stored.path);
        let mut name = name.join(inside);
        // Text is packed plain, since it is redacted.
        if rundir::is_gzipped(&name) && !matches!(stored.contents, FileContents::CoreDump) {
            name.set_extension("");
        }
        files.push(TicketFile {
            name,
            path: stored.path,
            contents: stored.contents,
            loose_name: None,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_records_and_registered_evidence_are_packed() {
        let run = tempfile::tempdir().unwrap();
        let inside = [
            "manifest.json",
            "output.log",
            "notes/output.log",
            ".python-1/sitecustomize.py",
            "ranks/0/status.json",
            "ranks/0/output.log",
            "ranks/0/weights.bin",
            "ranks/0/core.7.nvcudmp",
            "series.json",
            "trials/1/trial.json",
        ];
        for name in inside {
            let path = run.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        let mut files = Vec::new();
        add_folder(run.path(), Path::new(""), &mut files);
        let describe = |file: &TicketFile| {
            let packing = match file.contents {
                FileContents::Json(_) => "Json",
                FileContents::Text => "Text",
                FileContents::CoreDump => "CoreDump",
                FileContents::JobData => "JobData",
            };
            format!("{} {packing}", file.name.display())
        };
        assert_eq!(
            files.iter().map(describe).collect::<Vec<_>>(),
            [
                "manifest.json Json",
                "ranks/0/core.7.nvcudmp CoreDump",
                "ranks/0/output.log Text",
                "ranks/0/status.json Json",
                "series.json Json",
                "trials/1/trial.json Json",
            ]
        );
    }
}
