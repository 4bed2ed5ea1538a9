//! `bundle.tar.gz`: the report and its evidence, redacted and small enough to attach.

use super::redact::Redactor;
use super::trim::{Allowance, trim};
use crate::analysis::Inputs;
use crate::ingest::{Content, Input};
use crate::model::{Report, map_json_strings};
use crate::rundir::{self, FolderKind, Manifest};
use crate::text;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// GitHub's limit for an attachment is 25 MB.
const LIMIT: u64 = 24_000_000;
const TOP: &str = "cutriage-bundle";

pub struct Evidence {
    pub path: PathBuf,
    name: PathBuf,
    pub is_dump: bool,
}

impl Evidence {
    fn input(&self) -> Result<Input> {
        Input::new(
            &rundir::shown(&self.path),
            Box::new(File::open(&self.path)?),
        )
    }

    /// As plain text, since compressed or UTF-16 text would hide a secret from the redaction.
    pub fn open(&self) -> Result<Box<dyn Read>> {
        self.input()
            .and_then(Input::text)
            .or_else(|_| Ok(Box::new(std::io::empty()) as Box<dyn Read>))
    }
}

fn walk(folder: &Path, name: &Path, found: &mut Vec<Evidence>) {
    const OURS: &[&str] = &[
        rundir::MANIFEST,
        rundir::PLAN,
        rundir::OUTCOME,
        rundir::ENVIRONMENT,
        rundir::STATUS,
        rundir::BATCH,
        rundir::JOB_RESULT,
    ];
    const FOLDERS: &[&str] = &[
        rundir::PARTS,
        rundir::RANKS,
        rundir::JOBS,
        rundir::ATTEMPTS,
        rundir::RERUNS,
        "evidence",
    ];
    // A run's folder may be one that also holds the user's own files.
    let is_top = folder.join(rundir::MANIFEST).exists();
    for path in rundir::list(folder)
        .into_iter()
        .filter(|path| !path.is_symlink())
    {
        let file = rundir::name_of(&path);
        if path.is_dir() && (!is_top || FOLDERS.contains(&file.as_str())) {
            walk(&path, &name.join(&file), found);
        } else if path.is_file() && (!is_top || OURS.contains(&file.as_str())) {
            found.push(Evidence {
                is_dump: rundir::EvidenceFile::called(&file)
                    .is_some_and(|evidence| evidence.masking == rundir::Masking::Impossible),
                name: name.join(&file),
                path,
            });
        }
    }
}

pub fn evidence(inputs: &Inputs) -> Vec<Evidence> {
    let mut found = Vec::new();
    for (at, (_, folder)) in inputs.folders.iter().enumerate() {
        walk(folder, Path::new(&format!("run-{}", at + 1)), &mut found);
    }
    for (at, path) in inputs.files().enumerate() {
        let mut file = Evidence {
            path: path.to_owned(),
            name: PathBuf::new(),
            is_dump: false,
        };
        let content = file.input().map_or(Content::Log, |input| input.content);
        // The file's own name may give away a host or a person.
        let ending = if content == Content::Xml {
            "xml"
        } else if content == Content::CoreDump {
            "nvcudmp"
        } else {
            "log"
        };
        (file.name, file.is_dump) = (
            format!("input-{}.{ending}", at + 1).into(),
            content == Content::CoreDump,
        );
        found.push(file);
    }
    found
}

type Archive = tar::Builder<flate2::write::GzEncoder<File>>;

fn add(archive: &mut Archive, name: &Path, size: u64, data: impl Read) -> std::io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header.set_mtime(crate::os::epoch_seconds(std::time::SystemTime::now()) as u64);
    archive.append_data(&mut header, Path::new(TOP).join(name), data)
}

fn redacted(
    file: &Evidence,
    allowance: Allowance,
    redactor: &mut Redactor,
) -> Result<(String, u64)> {
    if let Some(mut value) = file
        .name
        .extension()
        .is_some_and(|ending| ending == "json")
        .then(|| rundir::read_json::<serde_json::Value>(&file.path).ok())
        .flatten()
    {
        map_json_strings("", &mut value, &mut |field, text| {
            redactor.field(field, text)
        });
        return Ok((serde_json::to_string_pretty(&value)?, 0));
    }
    let (kept, dropped) = trim(file.open()?, allowance)
        .with_context(|| format!("cannot read {}", file.path.display()))?;
    let text = String::from_utf8_lossy(&kept);
    // Colour codes in the middle of a secret would hide it.
    let lines = text.split_inclusive(['\n', '\r']).map(|line| {
        let body = line.trim_end_matches(['\n', '\r']);
        redactor.line(&text::printable(body)) + &line[body.len()..]
    });
    Ok((lines.collect(), dropped))
}

/// Returns what was trimmed or left out, in words.
pub fn write(
    path: &Path,
    report: &Report,
    evidence: &[Evidence],
    include_cores: bool,
    redactor: &mut Redactor,
) -> Result<Vec<String>> {
    let (dumps, logs): (Vec<_>, Vec<_>) = evidence.iter().partition(|file| file.is_dump);
    let sizes: Vec<usize> = logs
        .iter()
        .map(|file| file.path.metadata().map_or(0, |about| about.len() as usize))
        .collect();
    // The most that any one file may have, if the small ones stay whole and all together have `total`.
    let share = |total: usize| {
        std::iter::successors(Some(total), |cap| (*cap > 1024).then_some(cap / 8 * 7))
            .find(|cap| sizes.iter().map(|size| size.min(cap)).sum::<usize>() <= total)
            .unwrap_or(1024)
    };
    let whole = (sizes.iter().sum::<usize>() < 64 << 20).then_some(Allowance {
        repeats: u32::MAX,
        bytes: 256 << 20,
    });
    let allowances =
        whole
            .into_iter()
            .chain(
                [(100, 48 << 20), (10, 20_000_000), (2, 4 << 20)].map(|(repeats, total)| {
                    Allowance {
                        repeats,
                        bytes: share(total),
                    }
                }),
            );
    let mut notes = Vec::new();
    for allowance in allowances {
        let mut attempt = || -> Result<u64> {
            let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
                File::create(path)?,
                flate2::Compression::default(),
            ));
            let report = serde_json::to_vec_pretty(report)?;
            add(
                &mut archive,
                rundir::REPORT.as_ref(),
                report.len() as u64,
                &report[..],
            )?;
            let mut trimmed = Vec::new();
            for file in &logs {
                let (text, dropped) = redacted(file, allowance, redactor)?;
                let name = Path::new("evidence").join(&file.name);
                trimmed.extend((dropped > 0).then(|| {
                    format!(
                        "{}: {} of repeats or middle",
                        name.display(),
                        text::count(dropped, "byte")
                    )
                }));
                add(&mut archive, &name, text.len() as u64, text.as_bytes())?;
            }
            notes = trimmed;
            notes.extend((!include_cores && !dumps.is_empty()).then(|| {
                format!(
                    "{}, which can hold model data (--include-cores adds them)",
                    text::count(dumps.len(), "core dump")
                )
            }));
            let mut manifest = serde_json::to_value(Manifest::new(FolderKind::Bundle, None))?;
            manifest["trimmed"] = notes.clone().into();
            let manifest = serde_json::to_vec_pretty(&manifest)?;
            add(
                &mut archive,
                rundir::MANIFEST.as_ref(),
                manifest.len() as u64,
                &manifest[..],
            )?;
            std::io::Write::flush(archive.get_mut())?;
            let size = archive.get_ref().get_ref().metadata()?.len();
            for dump in dumps.iter().filter(|_| include_cores && size <= LIMIT) {
                let file = File::open(&dump.path)?;
                add(
                    &mut archive,
                    &Path::new("evidence").join(&dump.name),
                    file.metadata()?.len(),
                    file,
                )?;
            }
            archive.into_inner()?.finish()?;
            Ok(size)
        };
        if attempt().with_context(|| rundir::cannot_write(path))? <= LIMIT {
            break;
        }
    }
    Ok(notes)
}
