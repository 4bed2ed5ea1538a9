//! Asking cuda-gdb about a dump, over its machine interface.

use crate::base::text::regex;
use crate::base::{os, text};
use crate::ingest::limits;
use crate::model::{Dim3, Frame, Launch, Source};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const INSTRUCTION_SIZE: u64 = 16;

// Each answer starts with the number of its command.
const LOAD: u32 = 1;
const KERNELS: u32 = 2;
const FRAMES: u32 = 3;
const DISASSEMBLE: u32 = 4;

#[derive(Debug, Default)]
pub struct GdbAnswers {
    /// The function and line of the faulting instruction, which frame 0 is not.
    pub function: Option<String>,
    pub source: Option<Source>,
    pub instruction: Option<String>,
    pub launch: Option<Launch>,
    /// The frames that called the one in focus.
    pub callers: Vec<Frame>,
}

pub fn inspect(cuda_gdb: &Path, dump: &Path, pc: Option<u64>) -> Result<GdbAnswers> {
    // cuda-gdb takes a path literally and leaves folders behind when it crashes, so it gets a folder and a name of ours.
    let folder = os::temporary_folder()?;
    std::os::unix::fs::symlink(std::path::absolute(dump)?, folder.path().join("dump"))?;
    std::fs::write(folder.path().join("commands"), commands(pc))?;
    let command = duct::cmd!(cuda_gdb, "-nx", "-q", "--interpreter=mi3")
        .stdin_path(folder.path().join("commands"))
        .dir(folder.path())
        .env("TMPDIR", folder.path())
        .env("PATH", search_path(cuda_gdb))
        .env_remove("DEBUGINFOD_URLS");
    let Some(output) = os::capture(&command, TIME_LIMIT).context("cuda-gdb cannot be run")? else {
        bail!(
            "cuda-gdb did not answer within {}",
            text::duration(TIME_LIMIT.as_secs_f64())
        );
    };
    let answers = String::from_utf8_lossy(&output.stdout);
    match answer_to(LOAD, &answers) {
        Some(refusal) if refusal.starts_with("error") => {
            bail!(
                "cuda-gdb refused the dump ({})",
                field(refusal, "msg").unwrap_or_default()
            )
        }
        Some(_) => Ok(parse(&answers)),
        None => bail!(
            "cuda-gdb crashed on the dump (13.1 and 13.2 do when the faulting warp has exited)"
        ),
    }
}

fn commands(pc: Option<u64>) -> String {
    let mut script = format!("{LOAD}-target-select cudacore dump\n{KERNELS}-cuda-info-kernels\n");
    script += &format!("{FRAMES}-stack-list-frames --no-frame-filters 0 64\n");
    if let Some(pc) = pc {
        let end = pc.saturating_add(INSTRUCTION_SIZE);
        script += &format!("{DISASSEMBLE}-data-disassemble -s {pc:#x} -e {end:#x} -- 0\n");
    }
    script + "-gdb-exit\n"
}

/// Disassembly needs the cuobjdump and nvdisasm that belong to this cuda-gdb, so its folder comes first.
fn search_path(cuda_gdb: &Path) -> OsString {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<_> = std::env::split_paths(&path).collect();
    if let Some(folder) = cuda_gdb.parent() {
        folders.insert(0, folder.to_owned());
    }
    std::env::join_paths(folders).unwrap_or(path)
}

fn answer_to(command: u32, answers: &str) -> Option<&str> {
    let start = format!("{command}^");
    answers.lines().find_map(|line| line.strip_prefix(&start))
}

/// The first `name="value"` in an answer. Fields come in any order.
fn field(answer: &str, name: &str) -> Option<String> {
    let found = regex!(r#"([A-Za-z_-]+)="((?:[^"\\]|\\.)*)""#)
        .captures_iter(answer)
        .find(|found| &found[1] == name)?;
    Some(text::printable(&regex!(r#"\\(["\\])"#).replace_all(found[2].trim(), "$1")).into_owned())
}

fn source(answer: &str, file: &str) -> Option<Source> {
    Some(Source {
        file: field(answer, file)?,
        line: field(answer, "line")?.parse().ok()?,
    })
}

/// The shape of the kernel that is in focus.
fn launch(kernels: &str) -> Option<Launch> {
    let current = kernels
        .split("Row={")
        .find(|row| row.contains(r#"current="*""#))?;
    Some(Launch {
        grid: Dim3::parse(&field(current, "gridDim")?)?,
        block: Dim3::parse(&field(current, "blockDim")?)?,
    })
}

fn callers(frames: &str) -> Vec<Frame> {
    let mut callers = Vec::new();
    // The first piece is what comes before the list, and the second is frame 0.
    for frame in frames.split("frame={").skip(2).take(limits::FRAMES) {
        let function = field(frame, "func").unwrap_or_default();
        callers.push(Frame::new(&function, source(frame, "file")));
    }
    callers
}

fn parse(answers: &str) -> GdbAnswers {
    let answer = |command: u32| answer_to(command, answers).unwrap_or_default();
    let exception = answer(LOAD).split("frame={").next().unwrap_or_default();
    let instruction = field(answer(DISASSEMBLE), "inst");
    GdbAnswers {
        function: field(exception, "function"),
        source: source(exception, "filename"),
        instruction: instruction.filter(|text| !text.contains("Cannot disassemble")),
        launch: launch(answer(KERNELS)),
        callers: callers(answer(FRAMES)),
    }
}

#[cfg(test)]
#[test]
fn the_faulting_line_is_not_taken_from_frame_zero() {
    let seen = parse(concat!(
        r#"1^connected,pc="0x10",inline_line="9",filename="a \"b\".cu",line="3",frame={level="0",func="k",file="/k.cu",line="10"}"#,
        "\n",
        r#"3^done,stack=[frame={level="0",func="f"},frame={level="1",func="k",file="/k.cu",line="20"}]"#,
    ));
    assert_eq!(seen.source.unwrap().to_string(), "a \"b\".cu:3");
    assert_eq!(
        seen.callers
            .iter()
            .map(Frame::to_string)
            .collect::<Vec<_>>(),
        ["/k.cu:20 in k"]
    );
}
