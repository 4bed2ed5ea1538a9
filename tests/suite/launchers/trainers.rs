//! Trainers that start their own ranks get one sanitizer, and their findings still name a rank.

use super::notebooks::with_python_stand_in;
use crate::support::*;
use serde_json::json;

/// Saves a tiny model with its tokenizer, and a data set.
const MAKE_A_MODEL: &str = r#"
import json, os
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

words = Tokenizer(models.WordLevel({"end": 0, "a": 1, "b": 2}, unk_token="end"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end", pad_token="end").save_pretrained("tiny")
size = dict(vocab_size=3, n_embd=8, n_layer=1, n_head=1, n_positions=16, bos_token_id=0, eos_token_id=0)
GPT2LMHeadModel(GPT2Config(**size)).save_pretrained("tiny")
os.mkdir("data")
with open("data/train.jsonl", "w") as data:
    data.write((json.dumps({"text": "a b a b"}) + "\n") * 16)
"#;

/// As the job's own sitecustomize, it makes rank 1 fault in its first forward pass.
const RANK_1_FAULTS_IN_FORWARD: &str = r#"
import os
if os.environ.get("RANK") == "1":
    import stand_in_gpu, torch
    torch.nn.modules.module.register_module_forward_hook(lambda *_: stand_in_gpu.fault())
"#;

#[test]
#[ignore = "needs the real tools"]
fn trl_sft_names_the_rank_that_faulted() {
    let sandbox = with_python_stand_in();
    sandbox
        .write("make.py", MAKE_A_MODEL)
        .write("sitecustomize.py", RANK_1_FAULTS_IN_FORWARD);
    sandbox.sh("python make.py").exits(0);
    let port = free_port();
    let launch = format!(
        "trl sft --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port} --model_name_or_path tiny \
         --dataset_name data --output_dir out --use_cpu --bf16 false --max_steps 2 --report_to none"
    );
    let done = sandbox
        .sh(&format!("PYTHONPATH=$PWD cutriage --out o {launch}"))
        .exits(99);
    done.says("first    rank 1 on")
        .says("the sanitizer in 2 of the 2 ranks seen");
    let report = sandbox.json("o/report.json");
    assert_eq!(report["findings"][0]["ranks"], json!([1]));
    assert_eq!(each(&report["ranks"], "injected"), json!([true, true]));
}

#[test]
#[ignore = "needs the real tools"]
fn mp_spawn_names_the_rank_that_faulted() {
    let sandbox = with_python_stand_in();
    let job = "import stand_in_gpu as gpu, time, torch.multiprocessing as mp
def work(rank):
    open(f'up.{rank}', 'w').close()
    while not __import__('os').path.exists('up.0'):
        time.sleep(0.05)
    gpu.fault() if rank == 1 else gpu.work()
if __name__ == '__main__':
    mp.spawn(work, nprocs=2)";
    sandbox
        .write("job.py", job)
        .sh("cutriage job.py")
        .exits(99)
        .says("first    rank 1 on");
}

#[test]
#[ignore = "needs the real tools"]
fn a_fault_that_no_rank_owns_up_to_is_given_no_rank() {
    let sandbox = with_python_stand_in();
    sandbox.program(
        "job",
        "for rank in 0 1; do RANK=$rank LOCAL_RANK=$rank python -c pass; done; gpu fault",
    );
    sandbox
        .sh("cutriage --out o job")
        .exits(99)
        .says("2 of the 2 ranks seen");
    assert_eq!(
        sandbox.json("o/report.json")["findings"][0]["ranks"],
        json!([])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn torchruns_banner_is_explained() {
    let sandbox = Sandbox::with_stand_in();
    let done = sandbox.sh(&format!("cutriage {} --no-python false", torchrun(1)));
    done.says("torchrun's \"cutriage FAILED\" means that your program failed");
}

/// Starts two ranks in turn. Rank 0 runs the script's argument, and rank 1 faults.
const RANK_0_RUNS_THE_ARGUMENT: &str = r#"
import os, stand_in_gpu, subprocess, sys
if "RANK" not in os.environ:
    for rank in "01":
        subprocess.run([sys.executable, *sys.argv], env=dict(os.environ, RANK=rank, LOCAL_RANK=rank))
    sys.exit(1)
elif os.environ["RANK"] == "0":
    exec(sys.argv[1])
else:
    stand_in_gpu.fault()
"#;

#[test]
#[ignore = "needs the real tools"]
fn one_ranks_known_fault_does_not_excuse_anothers_exception() {
    let sandbox = with_python_stand_in();
    sandbox.write("job.py", RANK_0_RUNS_THE_ARGUMENT);
    sandbox.sh("cutriage --out first job.py pass").exits(99);
    let known = "cutriage --baseline first/report.json job.py";
    sandbox.sh(&format!("{known} pass")).exits(0);
    sandbox.sh(&format!("{known} 'assert 1 == 2'")).exits(1);
}
