//! Which files of the inputs belong in a ticket's bundle, and what each is called there.

use crate::analysis::Inputs;
use crate::ingest::{Content, Input};
use crate::model::StringTree;
use crate::rundir;
use crate::rundir::FileContents;
use anyhow::Result;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub struct TicketFile {
    pub path: PathBuf,
    /// Its place in the bundle's folder for evidence.
    pub name: PathBuf,
    pub contents: FileContents,
    /// The user named it, so it may be compressed, UTF-16 or a notebook.
    pub is_loose: bool,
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
        if self.is_loose {
            open_loose(&self.path)?.text()
        } else {
            Ok(Box::new(File::open(&self.path)?))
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

fn open_loose(path: &Path) -> Result<Input> {
    Input::new(&rundir::shown(path), Box::new(File::open(path)?))
}

pub fn files_of(inputs: &Inputs) -> Vec<TicketFile> {
    let mut files = Vec::new();
    for (at, folder) in inputs.folders.iter().enumerate() {
        add_folder(
            &folder.path,
            Path::new(&format!("run-{}", at + 1)),
            &mut files,
        );
    }
    for (at, path) in inputs.files().enumerate() {
        files.push(loose_file(path, at + 1));
    }
    files
}

fn loose_file(path: &Path, number: usize) -> TicketFile {
    let content = open_loose(path).map_or(Content::Log, |input| input.content);
    let ending = match content {
        Content::Xml => ".xml",
        Content::CoreDump => rundir::DUMP_ENDING,
        _ => ".log",
    };
    TicketFile {
        path: path.to_owned(),
        name: format!("{}{number}{ending}", rundir::LOOSE_PREFIX).into(),
        contents: match content {
            Content::CoreDump => FileContents::CoreDump,
            _ => FileContents::Text,
        },
        is_loose: true,
    }
}

fn add_folder(folder: &Path, name: &Path, files: &mut Vec<TicketFile>) {
    for stored in rundir::stored_files(folder) {
        let inside = stored.path.strip_prefix(folder).unwrap_or(&stored.path);
        files.push(TicketFile {
            name: name.join(inside),
            path: stored.path,
            contents: stored.contents,
            is_loose: false,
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
