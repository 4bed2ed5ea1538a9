use super::*;
use crate::base::text;
use crate::knowledge::SWITCHES;
use crate::launch::plan::{Request, setting};
use crate::launch::profile::Config;
use crate::model::{Blocking, Finding, Kind, PythonHook, ReportData, Switch};
use crate::report::Report;
use crate::rundir::{self, Place};
use proptest::prelude::*;
use tempfile::TempDir;

/// It sees one GPU, whatever the machine has.
fn request(line: &str) -> Request {
    let words = shlex::split(&format!("env CUDA_VISIBLE_DEVICES=0 {line}")).unwrap();
    let mut request = Request {
        command: words.into_iter().map(Into::into).collect(),
        ..Request::default()
    };
    request.check.profile = Some("coredump".into());
    request.check.blocking = Blocking::Off;
    request
}

fn config(text: &str) -> Config {
    Config::parse(text, "cutriage.toml".as_ref()).unwrap()
}

fn own(fields: &str) -> Switch {
    let mut config = config(&format!("[[switch]]\nname = 'own'\n{fields}"));
    config.switches.remove(0)
}

fn known(name: &str) -> Switch {
    let known = SWITCHES.switch.iter().find(|known| known.name == name);
    Switch {
        name: name.into(),
        edits: known.unwrap().does.clone(),
        ..Switch::default()
    }
}

/// A run folder with one rank, whose hook noted each of `lines`.
fn folder_with(lines: &[String]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let rank = folder.path().join(rundir::RANKS).join("0");
    rundir::make_private(&rank).unwrap();
    let notes: String = lines.iter().map(|line| format!("7\t{line}\n")).collect();
    rundir::write(&rank.join(rundir::PYTHON_NOTES), notes).unwrap();
    folder
}

/// The candidates after a fault in `kernel`, in a run whose survey has `uses`.
fn after(request: &Request, config: &Config, uses: &[&str], kernel: &str) -> Vec<Switch> {
    let lines = ["survey"].iter().chain(uses);
    let folder = folder_with(&Vec::from_iter(lines.map(|what| format!("uses\t{what}"))));
    let mut data = ReportData::default();
    data.observed.findings = vec![Finding::sample(Kind::default(), Some(kernel))];
    let report: Report = serde_json::from_value(serde_json::to_value(data).unwrap()).unwrap();
    candidates(request, config, Some((folder.path(), &report))).unwrap()
}

fn names(switches: Vec<Switch>) -> Vec<String> {
    switches.into_iter().map(|switch| switch.name).collect()
}

fn surveyed(line: &str, uses: &[&str]) -> Vec<String> {
    names(after(&request(line), &Config::default(), uses, "k"))
}

fn unsurveyed(line: &str) -> Vec<String> {
    names(candidates(&request(line), &Config::default(), None).unwrap())
}

fn has(names: &[String], name: &str) -> bool {
    names.iter().any(|other| other == name)
}

/// The command with the switches on, less the `env` that `request` put in front.
fn command_with(line: &str, on: &[&Switch]) -> String {
    let planned = plan(&request(line), &Config::default(), on).unwrap();
    text::shell_line(&planned.plan.command[2..])
}

#[test]
fn the_table_names_only_what_exists_and_its_switches_can_all_be_on_together() {
    let pins = include_str!("../../python/cutriage_switches/pins.py");
    for entry in &SWITCHES.switch {
        let name = &entry.name;
        assert!(
            entry.cost.ends_with('.') && !entry.component.is_empty() && !entry.change.is_empty(),
            "{name}"
        );
        assert!(
            entry.usage.is_some() || !entry.does.as_typed().is_empty(),
            "{name}"
        );
        assert_eq!(
            entry.server.is_some(),
            entry.does.changes_arguments(),
            "{name}"
        );
        assert!(
            entry.clues.iter().all(|clue| *clue == clue.to_lowercase()),
            "{name}"
        );
        for pin in &entry.does.pins {
            assert!(pins.contains(&format!("\"{pin}\":")), "{pin}");
        }
        for narrower in &entry.covers {
            assert_eq!(known(narrower).name, *narrower);
        }
        for other in &SWITCHES.switch {
            let may_meet = other.name != *name && other.server == entry.server;
            assert!(
                !may_meet || !known(name).conflicts_with(&known(&other.name)),
                "{name}"
            );
        }
    }
}

#[test]
fn a_job_gets_only_the_switches_for_what_it_uses() {
    let any_program = ["tf32-libraries", "launch-blocking"];
    assert_eq!(surveyed("python job.py", &["torch"]), any_program);
    assert_eq!(unsurveyed("true"), any_program);
    let on_gpu = surveyed("python job.py", &["torch", "torch-cuda"]);
    assert!(has(&on_gpu, "sdpa-flash") && has(&on_gpu, "cudnn") && has(&on_gpu, "allocator-cache"));
    for unused in [
        "cudnn-benchmark",
        "compile",
        "nccl-p2p",
        "vllm-eager",
        "expandable-segments",
    ] {
        assert!(!has(&on_gpu, unused), "{unused}");
    }
    assert!(has(
        &surveyed(
            "torchrun --nproc-per-node 2 job.py",
            &["torch", "torch-cuda"]
        ),
        "nccl-p2p"
    ));
    assert!(has(&unsurveyed("mpirun -n 2 true"), "nccl-p2p"));
    assert!(has(&unsurveyed("python job.py"), "cudnn-benchmark"));
}

#[test]
fn whatever_the_job_touches_applies_unless_it_would_change_nothing() {
    let uses = ["torch", "reads cudnn-benchmark", "reads NCCL_P2P_DISABLE"];
    let names = surveyed("python job.py", &uses);
    assert_eq!(names[..2], ["cudnn-benchmark", "nccl-p2p"]);
    let line = "NCCL_P2P_DISABLE=1 python job.py";
    assert!(!has(&surveyed(line, &uses), "nccl-p2p"));
    let set_back = after(
        &request(line),
        &Config::default(),
        &["sets NCCL_P2P_DISABLE"],
        "k",
    );
    assert!(
        set_back[0]
            .usage
            .starts_with("NCCL_P2P_DISABLE=1  # the job's own code")
    );
    assert!(has(
        &unsurveyed("sh -c 'test $NCCL_SHM_DISABLE'"),
        "nccl-shm"
    ));
}

#[test]
fn with_the_hook_off_only_variables_are_left() {
    let mut request = request("python job.py");
    request.check.python_hook = PythonHook::Off;
    let switches = candidates(&request, &Config::default(), None).unwrap();
    assert!(switches.iter().all(|switch| switch.edits.pins.is_empty()));
    let names = names(switches);
    assert!(has(&names, "compile") && !has(&names, "cudnn"));
}

#[test]
fn compile_is_turned_off_in_a_way_that_the_job_survives() {
    let usage = |uses: &[&str]| {
        let switches = after(&request("python job.py"), &Config::default(), uses, "k");
        switches[0].usage.clone()
    };
    assert_eq!(usage(&["torch", "compile"]), "TORCH_COMPILE_DISABLE=1");
    assert!(usage(&["torch", "compile", "fullgraph"]).contains("force_eager"));
    assert_eq!(
        usage(&["torch", "compile", "fullgraph", "vllm"]),
        "TORCH_COMPILE_DISABLE=1"
    );
}

#[test]
fn a_switch_that_is_known_to_break_the_job_is_left_out() {
    let on_gpu = ["torch", "torch-cuda"];
    assert!(!has(
        &surveyed("python job.py", &["torch", "torch-cuda", "needs-cache"]),
        "allocator-cache"
    ));
    assert!(!has(&surveyed("vllm serve m", &on_gpu), "allocator-cache"));
    assert!(!has(
        &surveyed("srun -N 2 python job.py", &on_gpu),
        "launch-blocking"
    ));
    let two_gpus = "CUDA_VISIBLE_DEVICES=0,1 python job.py";
    assert!(has(&surveyed(two_gpus, &on_gpu), "launch-blocking"));
    assert!(!has(
        &surveyed(two_gpus, &["torch", "data-parallel"]),
        "launch-blocking"
    ));
    assert!(!has(&unsurveyed(two_gpus), "launch-blocking"));
}

#[test]
fn the_evidence_comes_first_but_never_before_a_narrower_switch() {
    let uses = ["torch", "torch-cuda", "compile", "asks-for inductor-graphs"];
    let config = config("[[switch]]\nname = 'own'\nenv = { MINE = '0' }");
    let switches = after(
        &request("python job.py"),
        &config,
        &uses,
        "at::inductor_kernel",
    );
    assert!(!switches[0].is_pointed_to && switches[1].is_pointed_to);
    let names = names(switches);
    assert_eq!(names[..3], ["inductor-graphs", "compile", "own"]);
    assert_eq!(
        names[names.len() - 2..],
        ["allocator-cache", "launch-blocking"]
    );
}

#[test]
fn a_users_switch_replaces_the_built_in_one_of_its_name() {
    let config = config("[[switch]]\nname = 'cudnn'\nargs = ['--no-cudnn']");
    let switches = candidates(&request("python job.py"), &config, None).unwrap();
    let named: Vec<_> = switches
        .iter()
        .filter(|switch| switch.name == "cudnn")
        .collect();
    assert_eq!((named.len(), named[0].usage.as_str()), (1, "--no-cudnn"));
    assert_eq!(switches[0].name, "cudnn-benchmark");
}

#[test]
fn a_servers_flag_applies_only_if_its_parser_takes_it_and_would_change() {
    let line = "python -m sglang.launch_server --model-path m";
    let uses = [
        "parser",
        "takes --disable-cuda-graph",
        "changed-by --disable-cuda-graph",
        "takes --disable-radix-cache",
    ];
    let switches = after(&request(line), &Config::default(), &uses, "k");
    let flags = switches.iter().flat_map(|switch| switch.edits.args.clone());
    assert_eq!(Vec::from_iter(flags), ["--disable-cuda-graph"]);

    let with_no_parser = surveyed("vllm serve m --max-num-seqs=1", &[]);
    assert!(has(&with_no_parser, "vllm-eager") && has(&with_no_parser, "vllm-deep-gemm"));
    assert!(!has(&with_no_parser, "vllm-batching") && !has(&with_no_parser, "vllm-speculative"));
    let eager = unsurveyed("vllm serve m --enforce-eager -sc '{}'");
    assert!(
        !has(&eager, "vllm-eager")
            && !has(&eager, "vllm-graphs")
            && has(&eager, "vllm-speculative")
    );

    let offline = surveyed("python job.py", &["vllm", "reads VLLM_USE_DEEP_GEMM"]);
    assert_eq!(
        offline,
        ["vllm-deep-gemm", "tf32-libraries", "launch-blocking"]
    );
}

#[test]
fn arguments_go_to_the_program_in_place_of_the_users_own() {
    let small = own("args = ['-n', '1', '--no-fuse']");
    for (line, expected) in [
        (
            "mpirun -n 2 app -n 8 --fuse",
            "mpirun -n 2 app -n 1 --no-fuse",
        ),
        (
            "torchrun job.py -n=8 -v",
            "torchrun job.py -v -n 1 --no-fuse",
        ),
        ("app -n 8 input", "app -n 8 input -n 1 --no-fuse"),
        (
            "mpirun -n 1 a : -n 1 b",
            "mpirun -n 1 a -n 1 --no-fuse : -n 1 b -n 1 --no-fuse",
        ),
    ] {
        assert_eq!(command_with(line, &[&small]), expected);
    }
    assert_eq!(
        command_with("app lr=1 a=2", &[&own("args = ['lr=0']")]),
        "app a=2 lr=0"
    );
    let speculative =
        "vllm serve --speculative_config '{}' m --spec-tokens=3 --specialize-active-lora";
    assert_eq!(
        command_with(speculative, &[&known("vllm-speculative")]),
        "vllm serve m --specialize-active-lora"
    );
}

#[test]
fn a_field_joins_the_users_own_compilation_config() {
    let graphs = known("vllm-graphs");
    for (typed, expected) in [
        ("-cc.cudagraph_mode FULL", "-cc.cudagraph_mode=none"),
        (
            r#"-cc '{"a":1}'"#,
            r#"-cc '{"a":1,"cudagraph_mode":"none"}'"#,
        ),
        (
            "--compilation_config='{}'",
            r#"'--compilation_config={"cudagraph_mode":"none"}'"#,
        ),
        (
            "--compilation-config.a=1",
            "--compilation-config.a=1 --compilation-config.cudagraph_mode=none",
        ),
    ] {
        let command = command_with(&format!("vllm serve m {typed}"), &[&graphs]);
        assert_eq!(command, format!("vllm serve m {expected}"));
    }
}

#[test]
fn a_variable_overrules_the_users_value_and_joins_a_list() {
    let list = own("env = { PYTORCH_CUDA_ALLOC_CONF = 'b:2' }");
    let on = [&known("launch-blocking"), &list];
    let planned = plan(&request("app"), &Config::default(), &on).unwrap();
    let value = |name: &str, current: &str| {
        let mut variables = planned.plan.variables.iter();
        let variable = variables.find(|variable| variable.name == name).unwrap();
        setting(variable, Some(current), &Place::default())
            .unwrap()
            .value
    };
    assert_eq!(value("CUDA_LAUNCH_BLOCKING", "0"), "1");
    assert_eq!(
        value("PYTORCH_CUDA_ALLOC_CONF", "b:1,a:[1:2,3:4]"),
        "a:[1:2,3:4],b:2"
    );
    assert_eq!(
        command_with(
            "CUDA_LAUNCH_BLOCKING=0 PYTORCH_CUDA_ALLOC_CONF=a:1 app",
            &on
        ),
        "CUDA_LAUNCH_BLOCKING=1 PYTORCH_CUDA_ALLOC_CONF=a:1,b:2 app"
    );
}

#[test]
fn a_secret_in_a_users_switch_is_never_stored() {
    let config = config(
        "[[switch]]\nname = 'own'\nenv = { MY_TOKEN = 'hunter2hunter2' }\nargs = ['--api-key', 'opensesame99']",
    );
    let switch = &candidates(&request("true"), &config, None).unwrap()[0];
    let planned = plan(&request("true"), &config, &[switch]).unwrap();
    let shown = (
        &switch.name,
        &switch.change,
        &switch.usage,
        &switch.cost,
        &switch.component,
    );
    let stored = serde_json::to_string(&(shown, &planned.plan)).unwrap();
    assert!(
        !stored.contains("hunter2") && !stored.contains("opensesame"),
        "{stored}"
    );
    assert_eq!(planned.private_variables[0].1, "hunter2hunter2");
}

#[test]
fn two_switches_conflict_over_one_variable_flag_or_pin() {
    assert!(own("env = { NCCL_P2P_DISABLE = '0' }").conflicts_with(&known("nccl-p2p")));
    assert!(own("args = ['--max_num_seqs=4']").conflicts_with(&known("vllm-batching")));
    assert!(own("args = ['--async-scheduling']").conflicts_with(&known("vllm-async-scheduling")));
    assert!(own("args = ['--spec-tokens', '1']").conflicts_with(&known("vllm-speculative")));
    assert!(known("cudnn").conflicts_with(&known("cudnn")));
    assert!(!own("args = ['--other', '1']").conflicts_with(&known("vllm-batching")));
}

#[test]
fn a_pin_that_failed_or_had_no_hook_is_not_in_effect() {
    let on = [
        &known("cudnn"),
        &known("tf32"),
        &known("cublaslt"),
        &known("nccl-p2p"),
    ];
    let one_failed = folder_with(&[
        "uses\tsurvey".into(),
        "failed\tpin tf32: AttributeError".into(),
    ]);
    assert_eq!(not_in_effect(one_failed.path(), &on), ["tf32"]);
    assert_eq!(
        not_in_effect(folder_with(&[]).path(), &on),
        ["cudnn", "tf32"]
    );
}

#[test]
fn a_mistake_in_a_users_switch_gets_its_line_and_its_fix() {
    for (fields, expected) in [
        ("env = { A = '1' }", "has no name"),
        ("name = 'a'\nenv = {}", "changes nothing"),
        (
            "name = 'a'\nenv = { A = 0 }",
            "Write \"0\", with the quotes",
        ),
        ("name = 'a'\nenv = { A = false }", "Write \"false\""),
        ("name = 'a'\nenv = 'A=0'", "env is a table"),
        (
            "name = 'a'\nenv = { 'A=' = '0' }",
            "not the name of a variable",
        ),
        ("name = 'a'\nargs = '--x'", "args is a list"),
        ("name = 'a'\nargs = ['--x', 1]", "Write \"1\""),
        ("name = 'a'\nargs = ['--x 1']", "as one word"),
        ("name = 'a'\narg = ['--x']", "Did you mean `args`?"),
        (
            "name = 'a'\nargs = ['-x']\n[[switch]]\nname = 'a'\nargs = ['-y']",
            "also named `a`",
        ),
    ] {
        let error = Config::parse(&format!("[[switch]]\n{fields}"), "cutriage.toml".as_ref());
        let message = format!("{:#}", error.unwrap_err());
        assert!(
            message.starts_with("cutriage.toml:") && message.contains(expected),
            "{message}"
        );
    }
    let one_bracket = Config::parse("[switch]\nname = 'a'", "cutriage.toml".as_ref());
    assert!(format!("{:#}", one_bracket.unwrap_err()).contains("in double brackets"));
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_arguments_end_with_the_switchs_and_keep_the_launchers(typed in "( (-n|-n=1|8|-1|-cc|-cc=|-cc.a|--|=|é|x=1)){0,8}") {
        let on = [&known("vllm-graphs"), &own("args = ['-n', '1']")];
        let command = command_with(&format!("srun -n 2 vllm{typed}"), &on);
        prop_assert!(command.starts_with("srun -n 2 vllm "), "{}", command);
        prop_assert!(command.ends_with(" -cc.cudagraph_mode=none -n 1"), "{}", command);
    }
}
