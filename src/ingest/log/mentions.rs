//! What a log mentions of its job: the GPUs, the versions and the launch command.

use super::line::{Line, LinesAbove, captured};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::ingest::limits;
use crate::model::extend_unique;

/// The starts of the names of GPUs that some sanitizer or wheel does not support.
const GPU_NAMES: &[&str] = &[
    "Tesla K20",
    "Tesla K40",
    "Tesla K80",
    "Tesla M40",
    "Tesla M60",
    "Tesla P40",
    "Tesla P100",
    "Tesla V100",
    "GeForce GTX",
    "GeForce RTX",
    "NVIDIA L40",
    "NVIDIA H100",
    "NVIDIA H200",
    "NVIDIA H800",
    "NVIDIA GH200",
    "NVIDIA B200",
    "NVIDIA GB200",
];
const VERSIONS: &[&str] = &[
    "Driver Version",
    "driver version",
    "torch version",
    "Torch version",
    "torch.__version__",
    "CUDA used to build PyTorch",
    "(public-release)",
];

const SANITIZER: &str = "compute-sanitizer ";
/// accelerate names itself in a warning, but not its script.
const ACCELERATE: &str = "accelerate launch";

pub struct MachineParser;

/// `12.1`, from `2.4.0+cu121` or from collect_env's own line.
fn torch_cuda(text: &str) -> Option<String> {
    let wheel = regex!(r"(?i-u:torch version|torch\.__version__).*[0-9]\+cu([0-9]{2})([0-9])");
    if let Some(found) = wheel.captures(text) {
        return Some(format!("{}.{}", &found[1], &found[2]));
    }
    captured(
        regex!(r"CUDA used to build PyTorch: ([0-9]+\.[0-9]+)"),
        text,
    )
}

impl LineParser for MachineParser {
    fn phrases(&self) -> Vec<&'static str> {
        [GPU_NAMES, VERSIONS].concat()
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let text = &line.whole;
        let machine = &mut parsed.facts.machine;
        let name = regex!(&format!("((?:{})(?: [0-9]{{3,4}})?)", GPU_NAMES.join("|")));
        if machine.gpus.len() < limits::NOTES {
            extend_unique(&mut machine.gpus, captured(name, text));
        }
        if machine.driver.is_none() {
            machine.driver = captured(
                regex!(r"(?i-u:driver version) *:? *([0-9]{3}\.[0-9]+(?:\.[0-9]+)?)"),
                text,
            );
        }
        if machine.torch_cuda.is_none() {
            machine.torch_cuda = torch_cuda(text);
        }
        if machine.sanitizer.is_none() {
            machine.sanitizer = captured(
                regex!(r"^Version (20[0-9.]+) .*\(public-release\)"),
                line.text(),
            );
        }
        LineClaim::Passed
    }
}

pub struct CommandParser;

/// The words after `compute-sanitizer`, in a line that may be an echoed command.
fn echoed_command(text: &str) -> Option<Vec<String>> {
    let echoed =
        regex!(r"(?:^|[$#+!%] ?|=\S+ )(?:\S*/)?compute-sanitizer +([^|>;&]+?)(?: 2?>.*|[|;&].*)?$");
    shlex::split(&echoed.captures(text.trim())?[1])
}

impl LineParser for CommandParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![SANITIZER, ACCELERATE]
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        if let Some(words) = echoed_command(line.text()) {
            parsed.facts.command(words);
        }
        if line.text().contains(ACCELERATE) {
            let words = ["accelerate", "launch", "YOUR_SCRIPT"];
            parsed.facts.command(words.map(String::from).to_vec());
        }
        LineClaim::Passed
    }
}
