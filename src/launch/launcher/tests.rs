use super::line::has_wrapper;
use super::*;
use crate::knowledge::LAUNCHERS;
use anyhow::Result;
use proptest::prelude::*;
use std::ffi::OsString;

fn read(line: &str) -> Result<Recognised> {
    recognise(
        &shlex::split(line)
            .unwrap()
            .into_iter()
            .map(OsString::from)
            .collect::<Vec<_>>(),
        &["cutriage".into()],
    )
}

fn rewritten(line: &str) -> String {
    let spell = |word: &Word| match word {
        Word::Plain(word) => crate::base::text::quote(word),
        Word::Wrapper => "W".into(),
        Word::PythonWrapper => "W:python".into(),
        Word::WrapperScript => "W.py".into(),
        Word::Mounts(start) => format!("{start}OURS"),
        Word::PythonExec => "PYTHON_EXEC=W".into(),
    };
    read(line)
        .unwrap()
        .words
        .iter()
        .map(spell)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_wrapper_lands_in_front_of_each_rank() {
    for (typed, expected) in [
        ("./app -n 3", "W ./app -n 3"),
        ("bash run.sh torchrun", "W bash run.sh torchrun"),
        ("uv run --odd x python a.py", "W uv run --odd x python a.py"),
        (
            "python -m pytest -m torch.distributed.run",
            "W python -m pytest -m torch.distributed.run",
        ),
        (
            "torchrun --nproc_per_node=2 a.py --no-python",
            "PYTHON_EXEC=W torchrun --nproc_per_node=2 a.py --no-python",
        ),
        (
            "python3 -u -m torch.distributed.launch --nproc 2 a.py",
            "PYTHON_EXEC=W python3 -u -m torch.distributed.launch --nproc 2 a.py",
        ),
        (
            "torchrun --no-python --standalone ./app",
            "torchrun --no-python --standalone W ./app",
        ),
        ("torchrun --run-path a.py", "PYTHON_EXEC=W torchrun a.py"),
        (
            "accelerate launch a.py -m",
            "accelerate launch --no_python W:python -u a.py -m",
        ),
        (
            "accelerate launch --fsdp_version 2 -m pkg.a",
            "accelerate launch --fsdp_version 2 --no_python W:python -u -m pkg.a",
        ),
        (
            "accelerate launch --no_python ./app",
            "accelerate launch --no_python W ./app",
        ),
        (
            "deepspeed --num_gpus 2 a.py --lr 1",
            "deepspeed --num_gpus 2 --no_python --no_local_rank W:python -u a.py --local_rank=@cutriage --lr 1",
        ),
        (
            "deepspeed --no_local_rank --module a",
            "deepspeed --no_local_rank --no_python W:python -u -m a",
        ),
        (
            "deepspeed --launcher SLURM a.py x",
            "deepspeed --launcher SLURM W.py a.py x",
        ),
        (
            "deepspeed --launcher=mpich --module a",
            "deepspeed --launcher=mpich W.py -m a",
        ),
        (
            "deepspeed --elastic_training a.py",
            "deepspeed --elastic_training W.py a.py",
        ),
        (
            "deepspeed --launcher openmpi a.py",
            "deepspeed --launcher openmpi --no_python --no_local_rank W:python -u a.py",
        ),
        (
            "deepspeed --no_python ./a x",
            "deepspeed --no_python --no_local_rank W ./a --local_rank=@cutriage x",
        ),
        ("mpiexec -pmi-port ./a x", "mpiexec -pmi-port W ./a x"),
        (
            "mpirun --display-topo node1 ./a",
            "mpirun --display-topo node1 W ./a",
        ),
        (
            "mpirun --display-topo -np 2 ./a",
            "mpirun --display-topo -np 2 W ./a",
        ),
        (
            "uv run --no-build-package x torchrun a.py",
            "uv run --no-build-package x PYTHON_EXEC=W torchrun a.py",
        ),
        (
            "horovodrun --blacklist-cooldown-range 10 60 ./a",
            "horovodrun --blacklist-cooldown-range 10 60 W ./a",
        ),
        (
            "srun --whole --resv-ports ./a",
            "srun --whole --resv-ports W ./a",
        ),
        (
            "salloc -N1 --no-bell srun ./a",
            "salloc -N1 --no-bell srun W ./a",
        ),
        (
            "srun --container-image x ./a",
            "srun --container-mounts=OURS --container-image x W ./a",
        ),
        (
            "srun --container-mounts /a:/b --container-image=x ./a",
            "srun --container-mounts=/a:/b,OURS --container-image=x W ./a",
        ),
        ("docker ps", "W docker ps"),
        (
            "horovodrun -np 2 --gloo python a.py",
            "horovodrun -np 2 --gloo W python a.py",
        ),
        (
            "mpirun -np 1 --mca btl self -x A ./a : -n 2 ./b -n 3",
            "mpirun -np 1 --mca btl self -x A W ./a : -n 2 W ./b -n 3",
        ),
        (
            "mpiexec -genv A 1 -genv B=2 -l ./a",
            "mpiexec -genv A 1 -genv B=2 -l W ./a",
        ),
        (
            "srun -N2 -lu -K1 --exclusive --gres gpu:8 ./a",
            "srun -N2 -lu -K1 --exclusive --gres gpu:8 W ./a",
        ),
        ("srun -n1 : -n2 ./a", "srun -n1 : -n2 W ./a"),
        (
            "srun -n 2 env A=1 torchrun a.py",
            "srun -n 2 env A=1 PYTHON_EXEC=W torchrun a.py",
        ),
        (
            "nohup time -v numactl -N 0 conda run -n x mpirun ./a",
            "nohup time -v numactl -N 0 conda run -n x mpirun W ./a",
        ),
        (
            "uv run --with x accelerate launch a.py",
            "uv run --with x accelerate launch --no_python W:python -u a.py",
        ),
        (
            "mpirun --new thing -n 2 @cutriage ./a",
            "mpirun --new thing -n 2 W ./a",
        ),
        ("jsrun -n 4 @cutriage ./a", "jsrun -n 4 W ./a"),
        (
            "compute-sanitizer --xml yes --kill --launch-t 5 torchrun a.py",
            "PYTHON_EXEC=W torchrun a.py",
        ),
        (
            "mpirun -n 2 compute-sanitizer --tool racecheck ./a",
            "mpirun -n 2 W ./a",
        ),
    ] {
        assert_eq!(rewritten(typed), expected);
    }
}

#[test]
fn ranks_and_nodes_are_read_from_the_command() {
    let nested =
        read("srun -N2 --ntasks-per-node 1 torchrun --nnodes 2 --nproc-per-node 4 a.py").unwrap();
    assert_eq!((nested.ranks_asked, nested.several_nodes), (Some(8), true));
    assert_eq!(nested.rank_sources, ["torch", "slurm"]);
    assert_eq!(
        read("mpirun -n 1 ./a : -n 2 ./b").unwrap().ranks_asked,
        Some(3)
    );
    assert!(!read("mpirun -H localhost:2 ./a").unwrap().spans_nodes);
}

#[test]
fn what_cannot_be_reached_or_read_comes_with_the_corrected_command() {
    for (typed, corrected) in [
        (
            "docker exec -it box python a.py",
            "docker exec -it box cutriage python a.py",
        ),
        (
            "srun ssh box ./a",
            "srun ssh box cutriage rank --out cutriage-runs/job ./a",
        ),
        (
            "ray job submit --working-dir . -- python a.py",
            "ray job submit --working-dir . -- cutriage python a.py",
        ),
        (
            "ssh -p 22 box torchrun a.py",
            "ssh -p 22 box cutriage torchrun a.py",
        ),
        (
            "sbatch --wrap 'srun ./a'",
            "sbatch --wrap 'cutriage srun ./a'",
        ),
        (
            "sbatch --wrap 'cd x && A=1 python a.py; echo \"a; b\"'",
            "--wrap 'cd x && A=1 cutriage python a.py; echo \"a; b\"'",
        ),
        ("ssh box 'cd /x && ./a'", "ssh box 'cd /x && cutriage ./a'"),
        (
            "sudo -E -u bob A=1 python a.py",
            "sudo -E -u bob A=1 cutriage python a.py",
        ),
        (
            "deepspeed --launcher slurm --no_python a.py",
            "cutriage deepspeed --launcher slurm a.py",
        ),
        (
            "kubectl -n x exec -it pod -- ./a",
            "kubectl -n x exec -it pod -- cutriage ./a",
        ),
        (
            "mpirun --new thing ./a",
            "cutriage mpirun --new thing @cutriage ./a",
        ),
    ] {
        let message = read(typed).unwrap_err().to_string();
        assert!(message.ends_with(corrected), "{message}");
    }
}

#[test]
fn a_new_container_gets_our_mounts_and_a_cutriage_of_the_right_kind() {
    let cutriage = crate::base::os::own_path().unwrap().display().to_string();
    for (typed, expected) in [
        (
            "docker run --rm -it -v /a:/b img python a.py",
            "docker run -v C:C:ro -v /s:/s:ro -v /o:/o --rm -it -v /a:/b img C --sanitizer /s/cs --out /o -- python a.py",
        ),
        (
            "srun apptainer exec --nv a.sif ./a",
            "srun apptainer exec --bind C:C:ro --bind /s:/s:ro --bind /o:/o --nv a.sif C rank --sanitizer /s/cs --out /o -- ./a",
        ),
        (
            "srun podman run img torchrun a.py",
            "srun podman run -v C:C:ro -v /s:/s:ro -v /o:/o img C --run-id job --sanitizer /s/cs --out /o -- torchrun a.py",
        ),
    ] {
        let container: ContainerCommand = read(typed).unwrap_err().downcast().unwrap();
        let lines = container.with_cutriage_inside(&[], Some("/s/cs".as_ref()), "/o".as_ref());
        assert_eq!(lines.unwrap()[1].replace(&cutriage, "C"), expected);
    }
}

#[test]
fn a_sanitizer_flag_after_the_script_is_pointed_out() {
    assert!(
        read("accelerate launch a.py --launch-timeout 0")
            .unwrap()
            .warnings[0]
            .message
            .contains("--launch-timeout")
    );
    assert!(
        read("compute-sanitizer --launch-timeout 0 python a.py --padding 3 --tool hammer")
            .unwrap()
            .warnings
            .is_empty()
    );
}

#[test]
fn rank_variables_of_another_launcher_are_not_believed() {
    let variables = |name: &str| {
        [("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8"), ("RANK", "5")]
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value.to_string())
    };
    assert_eq!(place(&LAUNCHERS.all_rank_variables(), variables).rank, None);
}

/// Lines of `LAUNCHER<tab>OPTION<tab>VALUES`, from the launchers themselves.
fn installed_options() -> String {
    let tools = std::env::var("CUTRIAGE_TEST_TOOLS").expect("run this test through tests/run");
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/support/launcher_options.py"
    );
    let command = duct::cmd!(
        "timeout",
        "280",
        format!("{tools}/torch/bin/python"),
        script,
        &tools
    );
    command.read().unwrap()
}

#[test]
#[ignore = "needs the real tools"]
fn the_tables_have_every_option_of_the_installed_launchers_with_its_number_of_values() {
    let listing = installed_options();
    let mut wrong = Vec::new();
    let mut launchers = std::collections::BTreeSet::new();
    for line in listing.lines() {
        let [launcher, option, values] = line.split('\t').collect::<Vec<_>>()[..] else {
            continue;
        };
        launchers.insert(launcher);
        let values = " value".repeat(values.parse().unwrap());
        let typed = format!("{launcher} {option}{values} program");
        let words: Vec<OsString> = typed.split(' ').map(OsString::from).collect();
        let command = line::TypedCommand {
            words: &words,
            ours: &[],
        };
        let call = invocation::Invocation::find(command, 0..words.len()).unwrap();
        if call.options_as_far_as_known().end != words.len() - 1 {
            wrong.push(typed);
        }
    }
    assert_eq!(launchers.len(), 8, "{launchers:?}");
    assert!(wrong.is_empty(), "{wrong:#?}");
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn the_scripts_own_arguments_are_never_changed(
        launcher in prop::sample::select(&["torchrun --standalone", "accelerate launch", "mpirun -n 2 python", "srun -l uv run python", "env A=1 python"][..]),
        arguments in prop::collection::vec("--?[a-z_-]{0,9}|[ -9é]{0,6}|-m|--no-python|torchrun", 0..6),
    ) {
        let typed: Vec<OsString> = launcher.split(' ').chain(["a.py"]).chain(arguments.iter().map(String::as_str)).map(OsString::from).collect();
        let words = recognise(&typed, &[]).unwrap().words;
        prop_assert!(words.ends_with(&arguments.iter().map(|word| Word::plain(word)).collect::<Vec<_>>()));
        prop_assert_eq!(words.iter().filter(|word| !matches!(word, Word::Plain(_))).count(), 1);
    }

    #[test]
    fn any_command_gets_a_wrapper_or_an_error(words in prop::collection::vec("srun|mpirun|env|uv|run|python|torchrun|deepspeed|accelerate|launch|docker|ssh|sbatch|compute-sanitizer|timeout|:|--|-|-m|-n|--odd|--no_python|@cutriage|a", 0..7)) {
        let typed: Vec<OsString> = words.iter().map(OsString::from).collect();
        prop_assert!(recognise(&typed, &["cutriage".into()]).map_or(true, |found| has_wrapper(&found.words)));
    }
}
