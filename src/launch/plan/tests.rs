use super::*;
use crate::launch::profile::Config;
use crate::model::{Blocking, CheckOptions, LAUNCH_BLOCKING, NO_CACHE, NoteCode};
use crate::rundir::{Change, Flag, FlagOrigin, Place, Plan, Variable};
use std::ffi::OsString;

fn request(line: &str) -> Request {
    Request {
        command: line.split(' ').map(OsString::from).collect(),
        ..Request::default()
    }
}

fn changed(mut request: Request, change: impl FnOnce(&mut CheckOptions)) -> Request {
    change(&mut request.check);
    request
}

fn with_profile(name: &str, line: &str) -> Request {
    changed(request(line), |check| check.profile = Some(name.into()))
}

fn with_kernel(name: &str, request: Request) -> Request {
    changed(request, |check| check.kernels = vec![name.into()])
}

fn plan(request: Request) -> Plan {
    make(&request, &Config::default()).unwrap().plan
}

fn values(plan: &Plan, name: &str) -> Vec<String> {
    let flags = plan.flags.iter().filter(|flag| flag.name == name);
    flags.map(|flag| flag.value.clone()).collect()
}

fn warns(plan: &Plan, code: NoteCode) -> bool {
    plan.warnings.iter().any(|note| note.code == code)
}

fn one_of(ranks: u32, on_this_node: u32) -> Place {
    Place {
        world_size: Some(ranks),
        local_size: Some(on_this_node),
        ..Place::default()
    }
}

/// What a rank that sees `gpus` gets for CUDA_LAUNCH_BLOCKING.
fn blocking(plan: &Plan, current: Option<&str>, place: &Place, gpus: usize) -> Option<String> {
    let variable = plan
        .variables
        .iter()
        .find(|variable| variable.name == LAUNCH_BLOCKING)?;
    Some(setting_with_gpus(variable, current, place, || gpus)?.value)
}

#[test]
fn launches_block_only_where_each_process_has_one_gpu_on_one_node() {
    let auto = plan(request("python a.py"));
    for (place, gpus, blocks) in [
        (Place::default(), 0, true),
        (Place::default(), 1, true),
        (Place::default(), 2, false),
        (one_of(1, 1), 8, false),
        (one_of(2, 2), 8, true),
        (one_of(16, 8), 8, false),
        (one_of(2, 1), 1, false),
    ] {
        let value = blocking(&auto, None, &place, gpus);
        assert_eq!(value.is_some(), blocks, "{place:?} with {gpus} GPUs");
    }
}

#[test]
fn gpus_that_the_command_itself_makes_visible_decide_launch_blocking() {
    let two = plan(request("env CUDA_VISIBLE_DEVICES=0,1 python a.py"));
    assert_eq!(blocking(&two, None, &Place::default(), 1), None);
    let one = plan(request("env CUDA_VISIBLE_DEVICES=3 python a.py"));
    assert_eq!(blocking(&one, None, &Place::default(), 8).unwrap(), "1");
}

#[test]
fn auto_leaves_launch_blocking_to_the_user_to_several_nodes_and_to_core_dumps() {
    let alone = Place::default();
    assert_eq!(blocking(&plan(request("./a")), Some("0"), &alone, 1), None);
    assert_eq!(
        blocking(&plan(request("torchrun --nnodes 2 a.py")), None, &alone, 1),
        None
    );
    assert_eq!(
        blocking(&plan(with_profile("coredump", "./a")), None, &alone, 1),
        None
    );
}

#[test]
fn on_and_off_overrule_everything() {
    let forced = |blocking| plan(changed(request("./a"), |check| check.blocking = blocking));
    assert_eq!(
        blocking(&forced(Blocking::On), Some("0"), &one_of(16, 8), 8).unwrap(),
        "1"
    );
    assert_eq!(
        blocking(&forced(Blocking::Off), Some("1"), &Place::default(), 1).unwrap(),
        ""
    );
}

#[test]
fn nccl_is_left_out_of_memcheck_and_what_extends_it_but_not_of_the_other_tools() {
    for (profile, left_out) in [
        ("memcheck", true),
        ("leaks", true),
        ("cached", true),
        ("initcheck", false),
        ("racecheck", false),
        ("coredump", false),
    ] {
        let plan = plan(with_profile(profile, "./a"));
        let excluded = values(&plan, "kernel-name-exclude");
        assert_eq!(
            excluded.contains(&"kns=ncclDevKernel".into()),
            left_out,
            "{profile}"
        );
        assert_eq!(
            warns(&plan, NoteCode::KernelsLeftOut),
            left_out,
            "{profile}"
        );
    }
}

#[test]
fn leaving_nccl_out_does_not_narrow_the_check() {
    assert!(plan(request("./a")).narrowed_to.is_empty());
}

#[test]
fn nccl_is_back_with_all_kernels_a_kernel_filter_or_another_tool() {
    let memcheck = || with_profile("memcheck", "./a");
    for request in [
        changed(memcheck(), |check| check.all_kernels = true),
        with_kernel("ncclDevKernel", memcheck()),
        changed(memcheck(), |check| {
            check.sanitizer_args = vec!["--tool initcheck".into()]
        }),
    ] {
        let plan = plan(request);
        assert!(values(&plan, "kernel-name-exclude").is_empty());
        assert!(!warns(&plan, NoteCode::KernelsLeftOut));
    }
}

#[test]
fn nccl_is_left_out_beside_a_filter_only_if_that_would_take_it_in_unasked() {
    for (kernel, left_out) in [("Gather", true), ("Kernel", true), ("scatter_rows", false)] {
        let plan = plan(with_kernel(kernel, request("./a")));
        assert_eq!(
            !values(&plan, "kernel-name-exclude").is_empty(),
            left_out,
            "{kernel}"
        );
    }
}

/// Whether the plan leaves PyTorch's cache on, which it must then say.
fn keeps_cache(plan: &Plan) -> bool {
    let turns_it_off = plan
        .variables
        .iter()
        .any(|variable| variable.name == NO_CACHE);
    assert_eq!(warns(plan, NoteCode::Pooled), !turns_it_off);
    !turns_it_off
}

#[test]
fn the_cache_stays_on_for_a_server_whatever_its_flags() {
    for (request, kept) in [
        (request("vllm serve model"), true),
        (request("vllm serve model --enforce-eager"), true),
        (
            request("uv run python -m vllm.entrypoints.openai.api_server"),
            true,
        ),
        (request("torchrun -m sglang.launch_server"), true),
        (request("python -m sglang.benchmark.one_batch"), true),
        (with_profile("initcheck", "vllm serve model"), true),
        (with_profile("cached", "python train.py"), true),
        (request("python train.py --backend vllm"), false),
    ] {
        let command = format!("{:?}", request.command);
        assert_eq!(keeps_cache(&plan(request)), kept, "{command}");
    }
}

#[test]
fn a_tool_that_no_pool_can_mislead_says_nothing_of_pools() {
    let plan = plan(with_profile("racecheck", "vllm serve model"));
    assert!(!warns(&plan, NoteCode::Pooled));
}

#[test]
fn the_need_for_the_cache_is_seen_in_a_scripts_code_but_not_in_its_comments() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("a.py");
    for (source, kept) in [
        ("with torch.cuda.graph(g):", true),
        ("# torch.cuda.graph(g)", false),
        ("torch.compile(model, mode='max-autotune')", true),
        (
            "torch.compile(model, mode='max-autotune-no-cudagraphs')",
            false,
        ),
        ("pool = torch.cuda.MemPool()", true),
        ("import sglang as sgl", true),
        (
            "import torch.multiprocessing as mp\nqueue = mp.Queue()",
            true,
        ),
        ("import queue\nwork = queue.Queue()", false),
    ] {
        std::fs::write(&script, source).unwrap();
        let plan = plan(request(&format!("accelerate launch {}", script.display())));
        assert_eq!(keeps_cache(&plan), kept, "{source}");
    }
}

#[test]
fn initcheck_warns_of_false_reports_with_several_ranks_or_a_filter() {
    let filtered = with_kernel("sum", with_profile("initcheck", "./a"));
    for (request, warned) in [
        (
            with_profile("initcheck", "torchrun --nproc-per-node 2 a.py"),
            true,
        ),
        (filtered, true),
        (with_profile("initcheck", "torchrun a.py"), false),
        (with_profile("initcheck", "./a"), false),
        (request("torchrun --nproc-per-node 2 a.py"), false),
    ] {
        let command = format!("{:?}", request.command);
        assert_eq!(
            warns(&plan(request), NoteCode::FalseReports),
            warned,
            "{command}"
        );
    }
}

#[test]
fn ranks_are_refused_where_none_can_be_told() {
    let only = |rank, line| {
        make(
            &changed(request(line), |check| check.ranks = Some(vec![rank])),
            &Config::default(),
        )
    };
    assert!(only(1, "python a.py").is_err());
    assert!(only(0, "python a.py").is_ok());
    assert!(only(1, "torchrun --nproc-per-node 2 a.py").is_ok());
}

#[test]
fn a_typed_sanitizer_gives_its_tool_and_flags_but_not_its_time_out() {
    let plan = plan(request(
        "compute-sanitizer --tool racecheck --print-limit 7 --launch-timeout 20 ./a",
    ));
    assert_eq!(plan.profile, "racecheck");
    assert_eq!(values(&plan, "print-limit"), ["7"]);
    assert_eq!(values(&plan, "launch-timeout"), ["0"]);
    assert!(warns(&plan, NoteCode::ReservedFlag));
}

#[test]
fn a_profile_overrules_the_tool_in_the_command_but_not_the_one_in_sanitizer_arg() {
    let typed = with_profile("synccheck", "compute-sanitizer --tool racecheck ./a");
    assert_eq!(values(&plan(typed.clone()), "tool"), ["synccheck"]);
    let passed = changed(typed, |check| {
        check.sanitizer_args = vec!["--tool=initcheck".into()]
    });
    assert_eq!(values(&plan(passed), "tool"), ["initcheck"]);
}

#[test]
fn a_kernel_is_filtered_by_its_bare_name() {
    let plan = plan(with_kernel("ns::scatter<float>", request("./a")));
    assert_eq!(values(&plan, "kernel-name"), ["kns=scatter"]);
    assert_eq!(plan.narrowed_to, ["kernels matching ns::scatter<float>"]);
}

#[test]
fn a_flags_origin_is_saved_as_whether_it_is_required() {
    let flag = Flag {
        origin: FlagOrigin::Command,
        ..Flag::default()
    };
    let saved = serde_json::to_string(&flag).unwrap();
    assert_eq!(saved, r#"{"name":"","value":"","why":"","required":true}"#);
    assert!(
        serde_json::from_str::<Flag>(&saved)
            .unwrap()
            .origin
            .is_required()
    );
}

#[test]
fn only_expandable_segments_leaves_the_allocator_settings() {
    let variable = Variable {
        name: "A".into(),
        change: Change::Without("expandable_segments:True".into()),
        why: String::new(),
    };
    let after = |list| Some(setting(&variable, Some(list), &Place::default())?.value);
    assert_eq!(
        after("max_split_size_mb:64, expandable_segments:True").unwrap(),
        "max_split_size_mb:64"
    );
    assert_eq!(after("max_split_size_mb:64"), None);
}
