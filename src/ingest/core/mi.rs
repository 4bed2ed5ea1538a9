//! Asking cuda-gdb about a dump, over its machine interface.

use crate::ingest::limits;
use crate::model::{Dim3, Frame, Launch, Source};
use crate::os;
use crate::text::{self, regex};
use anyhow::{Context, Result, bail};
use std::path::Path;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Seen {
    /// The function and line of the faulting instruction, which frame 0 is not.
    pub function: Option<String>,
    pub source: Option<Source>,
    pub instruction: Option<String>,
    pub launch: Option<Launch>,
    /// The frames that called the one in focus.
    pub callers: Vec<Frame>,
}

pub fn inspect(cuda_gdb: &Path, dump: &Path, pc: Option<u64>) -> Result<Seen> {
    // cuda-gdb takes a path literally and leaves folders behind when it crashes, so it gets a folder and a name of ours.
    let folder = tempfile::tempdir().context("there is no temporary folder for cuda-gdb")?;
    std::os::unix::fs::symlink(std::path::absolute(dump)?, folder.path().join("dump"))?;
    let disassemble = pc
        .map(|pc| {
            format!(
                "4-data-disassemble -s {pc:#x} -e {:#x} -- 0\n",
                pc.saturating_add(16)
            )
        })
        .unwrap_or_default();
    let script = format!(
        "1-target-select cudacore dump\n2-cuda-info-kernels\n3-stack-list-frames --no-frame-filters 0 64\n{disassemble}-gdb-exit\n"
    );
    std::fs::write(folder.path().join("commands"), script)?;
    // Disassembly needs the cuobjdump and nvdisasm that belong to this cuda-gdb.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(
        cuda_gdb
            .parent()
            .map(Path::to_owned)
            .into_iter()
            .chain(std::env::split_paths(&path)),
    )
    .unwrap_or(path);
    let command = duct::cmd!(cuda_gdb, "-nx", "-q", "--interpreter=mi3")
        .stdin_path(folder.path().join("commands"));
    let command = command
        .dir(folder.path())
        .env("TMPDIR", folder.path())
        .env("PATH", path)
        .env_remove("DEBUGINFOD_URLS");
    let Some(output) = os::capture(&command, PATIENCE).context("cuda-gdb cannot be run")? else {
        bail!(
            "cuda-gdb did not answer within {}",
            text::duration(PATIENCE.as_secs_f64())
        );
    };
    let answers = String::from_utf8_lossy(&output.stdout);
    match answers.lines().find_map(|line| line.strip_prefix("1^")) {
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

fn parse(answers: &str) -> Seen {
    let answer = |token: &str| {
        answers
            .lines()
            .find_map(|line| line.strip_prefix(token))
            .unwrap_or_default()
    };
    let load = answer("1^").split("frame={").next().unwrap_or_default();
    let current = answer("2^done")
        .split("Row={")
        .find(|row| row.contains(r#"current="*""#))
        .unwrap_or_default();
    let shape = |name: &str| Dim3::parse(&field(current, name)?);
    let frames = answer("3^done")
        .split("frame={")
        .skip(2)
        .take(limits::FRAMES);
    Seen {
        function: field(load, "function"),
        source: source(load, "filename"),
        instruction: field(answer("4^done"), "inst")
            .filter(|instruction| !instruction.contains("Cannot disassemble")),
        launch: shape("gridDim")
            .zip(shape("blockDim"))
            .map(|(grid, block)| Launch { grid, block }),
        callers: frames
            .map(|frame| {
                Frame::new(
                    &field(frame, "func").unwrap_or_default(),
                    source(frame, "file"),
                )
            })
            .collect(),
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
