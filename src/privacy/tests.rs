//! Tokens are put together at run time, so that no scanner takes this file for a leak.

use super::{Secrets, Survey};
use crate::model::{Address, StringTree, Verdict, marks};
use proptest::prelude::*;

/// As random as a real key.
fn generated() -> String {
    ["q7Zk", "2Rw9", "Lx4T", "b8Vn", "3Hs6"].concat()
}

fn secrets_of(command: &str) -> Secrets {
    Secrets::find([], &shlex::split(command).unwrap())
}

fn masked_command(command: &str) -> String {
    let words = shlex::split(command).unwrap();
    Secrets::find([], &words).mask_command(&words).join(" ")
}

fn redacted(text: &str) -> String {
    let mut survey = Survey::default();
    survey.read(text);
    survey.into_redactor(Secrets::default()).unwrap().text(text)
}

/// Each § in `form` stands for `value`, which must give way to `placeholder`.
#[track_caller]
fn assert_replaced(form: &str, value: &str, placeholder: &str) {
    assert_eq!(
        redacted(&form.replace('§', value)),
        form.replace('§', placeholder)
    );
}

const EVIDENCE: &str = "\
========= Invalid __global__ write of size 4 bytes
=========     at void attn::backward<float>(float *)+0x1b0 in /src/backward/backward.cu:200000
=========     Access to 0x7f3a1c200000 is out of bounds
=========     and is 200000 bytes after the nearest allocation
=========         Host Frame: gradient in attention.py:14
========= ERROR SUMMARY: 200000 errors
    <where><func>gradient</func><line>200000</line></where>
  <record>
#0  0x00007f3a1c200000 in gradient<<<(200000,1,1),(32,1,1)>>> () at attention.cu:3
  File \"attention.py\", line 200000, in gradient
    loss.gradient()
RuntimeError: CUDA error: an illegal memory access was encountered
attention.cu:9: gradient: block: [200000,0,0], thread: [0,0,0] Assertion `memory` failed.
launching attn_gradient_kernel at 0x7f3a1c200000
";

#[test]
fn masking_leaves_the_evidence_whichever_of_its_words_is_the_secret() {
    let mut words: Vec<&str> = EVIDENCE.split(|c: char| !c.is_alphanumeric()).collect();
    words.extend([
        "7f3a1c200000",
        "attention.cu",
        "illegal memory",
        "__global__",
        "ERROR SUMMARY",
    ]);
    // On the last line, which no tool wrote, these two stand alone as a printed secret would.
    words.retain(|word| !["launching", "0x7f3a1c200000"].contains(word));
    for word in words {
        let secrets = Secrets::find([("DB_PASSWORD".into(), word.into())], &[]);
        assert_eq!(secrets.mask_text(EVIDENCE), EVIDENCE, "{word}");
    }
}

#[test]
fn a_secret_that_is_an_ordinary_word_goes_where_it_is_printed() {
    let secrets = secrets_of("job --password gradient");
    for line in [
        "X",
        "logging in with X.",
        "\x1b[1mX\x1b[0m",
        "{'pw': 'X'}",
        "pg://me:X@db/x",
        "mysql -pX",
        "<password>X</password>",
        "========= Command: job --password X",
        "CUDA error with password=X",
    ] {
        let masked = secrets.mask_text(&line.replace('X', "gradient"));
        assert_eq!(masked, line.replace('X', "[redacted]"));
    }
}

#[test]
fn a_generated_secret_goes_even_from_the_evidence() {
    let secrets = secrets_of(&format!("job --token-for-ci {}", generated()));
    let line = format!("========= at k_{}_v2()", generated());
    assert_eq!(secrets.mask_text(&line), "========= at k_[redacted]_v2()");
}

#[test]
fn secret_arguments_go_from_a_command_however_short() {
    assert_eq!(
        masked_command(
            "t --password abc --hf-token=t0p a.api_key=zz \"x --token 'p q'\" --api-key first1 second train.py"
        ),
        "t --password [redacted] --hf-token=[redacted] a.api_key=[redacted] x --token '[redacted]' --api-key [redacted] [redacted] train.py"
    );
}

#[test]
fn a_secret_goes_from_inside_a_longer_argument() {
    let token = generated();
    assert_eq!(
        masked_command(&format!(
            "t --opt=a=1,token=zz,b=2 https://x/y?a=1&api_key=q pg://a:b@db,pg://d:e9/f@g https://{token}@x/y"
        )),
        "t --opt=a=1,token=[redacted],b=2 https://x/y?a=1&api_key=[redacted] pg://a:[redacted]@db,pg://d:[redacted]@g https://[redacted]@x/y"
    );
}

#[test]
fn an_http_clients_credential_goes_from_its_command_but_a_variable_stays() {
    for form in [
        r#"curl -H "Authorization: Bearer VALUE" -H "Content-Type: application/json" localhost"#,
        "curl -H 'Authorization: Basic VALUE'",
        "wget --header='X-API-Key: VALUE'",
        "curl -s -u me:VALUE localhost",
        r#"python -c 'send(headers={"Authorization": "Bearer VALUE"})'"#,
        "vllm bench serve --api-key VALUE",
    ] {
        let masked = |value| Secrets::default().mask_word(&form.replace("VALUE", value));
        assert_eq!(masked("abc"), form.replace("VALUE", "[redacted]"));
        assert_eq!(masked("${KEY}"), form.replace("VALUE", "${KEY}"));
    }
}

#[test]
fn a_secret_inside_an_ordinary_variable_is_masked() {
    let variables = [
        ("EXTRA_ARGS", "--lr 3 --api-key letmein"),
        ("DB", "Server=x;Password=swordfish;Pooling=true"),
        ("BASH_FUNC_f%%", "() { local key=something; }"),
    ];
    let secrets = Secrets::find(
        variables.map(|(name, value)| (name.into(), value.into())),
        &[],
    );
    assert_eq!(
        secrets.mask_text("letmein swordfish something;"),
        "[redacted] [redacted] something;"
    );
}

#[test]
fn ordinary_arguments_stay_in_a_command() {
    let command = "t --tokenizer gpt2-large --max-tokens 100000 --token-budget 200000 --pass backward \
                   --pad-token <|endoftext|> --key-file /a/b.pem --sort-key length --use-auth-token true \
                   --class_token dog --caption_key text --model_key gpt2-large --sk 102400 \
                   docker://img:v1@sha256:ab http://x:80/a@b ssh://git@x/y";
    assert_eq!(masked_command(command), command);
}

#[test]
fn values_of_secret_variables_are_masked_in_each_spelling() {
    let variables = [
        ("PGPASSWORD", "a&b<hunter2"),
        ("TOKENIZERS_PARALLELISM", "falsely"),
        ("DB", "pg://me:swordfish@db/x"),
        ("PWD", "/some/dir"),
        ("OPENAI_API_KEYS", "first-one,second-one"),
        ("SSHPASS", "letmein"),
    ];
    let secrets = Secrets::find(
        variables.map(|(name, value)| (name.into(), value.into())),
        &[],
    );
    assert_eq!(
        secrets.mask_text(
            "a&amp;b&lt;hunter2 a%26b%3Chunter2 falsely swordfish /some/dir second-one letmein"
        ),
        "[redacted] [redacted] falsely [redacted] /some/dir [redacted] [redacted]"
    );
}

/// Each § is a secret.
const CERTAIN_FORMS: &[&str] = &[
    "{'api_key': ['§', '§'], 'lr': 3}",
    "api_key=b'§'",
    "serve --api-key § § --port 8000",
    r#"{"args": "{\"api_key\": \"§\", \"lr\": 3}"}"#,
    "- name: HF_TOKEN\n  value: §\n- name: LR\n  value: 3",
    r#"[{"name": "HF_TOKEN", "value": "§"}]"#,
    "{\n \"name\": \"DB_PASSWORD\",\n \"value\": \"§\"\n}",
    "- value: 3\n  name: LR\n- value: §\r\n  name: HF_TOKEN\n- value: fast\n  name: MODE",
    "- name: MODE\n  value: fast\n- name: HF_TOKEN\n  value: §",
    r#"[{"value": "fast", "name": "MODE"}, {"value": "§", "name": "HF_TOKEN"}]"#,
    "{\n \"value\": \"§\",\n \"name\": \"DB_PASSWORD\"\n}",
    r#"<add value="§" key="ApiKey"/>"#,
    "<value>§</value><name>api.key</name>",
    "- name: HF_TOKEN # mine\n  value: §",
    "10:00:01 - name: HF_TOKEN\n10:00:01   value: §",
    "- name: HF_TOKEN\n  type: string\n  value: §",
    r#"{"Name": "HF_TOKEN", "Type": "SecureString", "Value": "§"}"#,
    "api_key: !!str §",
    "api_key: &shared §",
    "HTTPBasicAuth(\"root\", \"§\")",
    "echo § | docker login -u root --password-stdin",
    "redis-cli -h db -a § ping",
    "Cookie: a=b; sessionid=§",
    "Using API key: §",
    "wandb login --relogin §",
    "aws configure set aws_secret_access_key §",
    "AccountName=store;AccountKey=§;EndpointSuffix=core",
    "wandbKey=§",
    "env: [{name: API_TOKEN, value: §}]",
    "ENV WANDB_API_KEY §",
    "machine api.wandb.ai\n  login user\n  password §",
    "machine x login user password §",
    "<password>§</password>",
    r#"<add key="ApiKey" value="§"/>"#,
    "api_keys:\n  - §\n  - \"§\"\nlr: 3",
    "api_keys: [§, §]",
    "\"api_key\": [\n  \"§\",\n  \"§\"\n],\n\"lr\": 3",
    "password: |\n  §\nlr: 3",
    "t.py --wandb-key \\\r\n  § --lr 3",
    "args:\n  - --token\n  - §\n  - --lr",
    "['--token', '§']",
    "[\n  '--token',\n  '§',\n]",
    "env[\"HF_TOKEN\"] = \"§\"; env.setdefault('WANDB_API_KEY', '§')",
    "API_KEY: Optional[str] = \"§\"",
    "const char password[] = \"§\";",
    "#define API_KEY \"§\"",
    "Client(api_key=SecretStr('§'), timeout=3)",
    "Config(password=§, lr=3)",
    "  wandb_api_key ........ §",
    "│ hf_token │ § │",
    "export MY_TOKEN=§",
    "HF_TOKEN=${HF_TOKEN:-§}",
    "<text>api_key=&quot;§&quot;</text>",
    "curl -u root:§ -H 'Authorization: Basic §' https://x/y?api_key=§&page=2",
    "docker login -u root -p §",
    "huggingface_hub.login(\"§\")",
    "wandb.login('§', relogin=True)",
    "smtp.login(user, '§')",
    "login(os.getenv('MINE') or '§')",
    "login(\n    \"§\",\n)",
    r#"{"source": "login(\"§\")"}"#,
    "https://§@example.com/x?sv=1&sig=§",
];

#[test]
fn a_value_goes_after_a_secret_name_however_it_is_quoted() {
    for secret in ["swordfish", "Tr0ub4dor", &generated()] {
        for form in CERTAIN_FORMS {
            assert_replaced(form, secret, "[redacted]");
        }
    }
}

#[test]
fn an_unusual_value_goes_from_near_a_secret_name() {
    for secret in ["Tr0ub4dor-Zq81x", &generated()] {
        for form in [
            "secrets:\n  wandb: §\n  file: keys2024.txt\n  hub:\n    mine: '§'\nrun: Tr0ub4dor",
            "\"credentials\": {\n  \"hub\": \"§\"\n}",
            "parser.add_argument(\"--api_key\", type=str, default=\"§\")",
            "api_key: Optional[str] = field(default=\"§\")",
            "api_key = os.environ.get(\"MINE\") or \"§\"",
            "api_key: ${oc.env:MINE,§}",
            "Incorrect API key provided: §",
            "std::string api_key{\"§\"};",
        ] {
            assert_replaced(form, secret, "[redacted]");
        }
    }
}

#[test]
fn a_password_with_a_slash_goes_from_a_url() {
    assert_eq!(redacted("pg://root:a9/x@db/x"), "pg://[redacted]@db/x");
}

#[test]
fn a_checkout_of_an_installed_package_names_nobody() {
    let text = "/scratch/transformers/src/a.py\n/env/site-packages/transformers/trainer.py";
    assert_eq!(redacted(text), text);
}

#[test]
fn a_generated_value_goes_after_an_ambiguous_name() {
    for form in [
        "token = \"§\"",
        "wandb.login(key='§')",
        "key: §",
        "TOKEN_FOR_CI=§",
        "db_pw: §",
        "storage: {sk: §}",
        "Incorrect API key provided: §.",
        "api_key = os.environ.get(\"MINE\") or \"§\"",
        "token: §\nand later, alone: §",
    ] {
        assert_replaced(form, &generated(), "[redacted]");
    }
}

#[test]
fn a_phrase_in_a_string_goes_after_token() {
    assert_eq!(
        redacted("login(token='my-own-phrase')"),
        "login(token='[redacted]')"
    );
}

#[test]
fn tokens_go_by_their_shape() {
    let body = generated().repeat(2);
    for start in [
        "hf_",
        "ghp_",
        "sk-ant-",
        "glpat-",
        "nvapi-",
        "gsk_",
        "hvs.",
        "xoxb-",
        "dckr_pat_",
        "glimt-",
        "GR1348941",
        "sha256~",
        "pnu_",
        "lin_api_",
        "sk_prod_",
        "xoxo-",
    ] {
        assert_eq!(
            redacted(&format!("got {start}{body} here")),
            "got [redacted] here"
        );
    }
}

#[test]
fn a_private_key_goes_to_its_last_line() {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} RSA PRIVATE KEY-----"));
    let key = format!(
        "{begin}\n{}\nAb==\n{end}\nAcceleratorConfiguration",
        generated()
    );
    let masked = format!("{begin}\n[redacted]\n[redacted]\n{end}\nAcceleratorConfiguration");
    assert_eq!(redacted(&key), masked);
}

#[test]
fn a_private_key_goes_though_other_ranks_print_inside_it() {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} PRIVATE KEY-----"));
    let log = format!(
        "[rank0]: {begin}\n[rank0]: §\n[rank1]: step 3 of AcceleratorConfiguration in /opt/conda/envs/lib\n[rank1]: {begin}\n\
         [rank0]: §[rank2]: step 3\n[rank3]: -----END CERTIFICATE-----\n[rank0]: ¶\n[rank0]: {end}\n[rank1]: §\n[rank1]: ¶\n[rank1]: {end}\ndone"
    );
    let body = "A".repeat(4) + &generated().repeat(3);
    assert_eq!(
        redacted(&log.replace('§', &body).replace('¶', "Ab9x")),
        log.replace(['§', '¶'], "[redacted]")
    );
}

#[test]
fn every_host_goes_however_many_there_are() {
    let log: String = (0..9000)
        .map(|number| format!("[box-{number}:12345] up\n"))
        .collect();
    assert!(!redacted(&log).contains("box-"));
}

/// In `text`, § is the name where it stands as one, and ¶ is the same word in its own right.
#[track_caller]
fn assert_goes_only_as_a_name(text: &str, name: &str, placeholder: &str) {
    let text = text.replace('¶', name);
    assert_replaced(&text, name, placeholder);
}

#[test]
fn a_user_who_is_also_a_word_goes_only_as_a_name() {
    let text = "File \"/home/§/t.py\", line 3, in ¶\n  y = torch.¶(x) + ¶(a, b) + x.¶ + ¶_length\n¶ = 3\nthe ¶ of min/¶ is 9\n\
                /env/site-packages/¶/a.py\nsaved in /data/§/run by §, as §@login\nuser: §\nUSER=§\n-rw-r--r-- 1 § § 12 Jan 1 a.py";
    // The second is in no list, and is known for a word only by its use.
    for name in ["max", "argmax"] {
        assert_goes_only_as_a_name(text, name, "USER1");
    }
}

#[test]
fn a_host_that_is_also_a_word_goes_only_as_a_name() {
    let text = "§:12:34 [0] NCCL INFO\nFile \"/src/transformers/¶.py\", line 3\n  ¶.train(¶.args)\nfrom lib import ¶\n/src/¶/a.cu\n\
                the ¶ has started on §\nroot@§ § :29500\nhttp://§/x\n§";
    for name in ["trainer", "tuner"] {
        assert_goes_only_as_a_name(&text.replace("§ :", "§:"), name, "HOST1");
    }
}

#[test]
fn an_option_says_whether_a_commands_word_is_a_name() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Saved(#[serde(serialize_with = "marks::command")] Vec<String>);
    let mut survey = Survey::default();
    survey.people.add_host("trainer");
    let words = shlex::split("t --master-addr trainer --role trainer").unwrap();
    let Saved(words) = survey.redact(&Saved(words), Secrets::default()).unwrap();
    assert_eq!(words.join(" "), "t --master-addr HOST1 --role trainer");
}

#[test]
fn ordinary_code_and_settings_stay() {
    let text = "\
    int token = blockIdx.x;
pad_token_id=50257, num_key_value_heads=8, eos_token='<|endoftext|>', max_tokens=4096
float *key_cache = out + key_idx;
key_states = self.k_proj(x)
parser.add_argument(
  '--api-key',
  type=str,
if credentials == 0: secrets = [value for value in found]
uint64_t key = 0x9E3779B97F4A7C15ULL; model_key = 'bert-base-uncased'
key = \"layers.0.self_attn.q_proj.weight\"
token=token, api_key=args.api_key, password=password, hf_token: str | None = None
api_key = os.environ[\"OPENAI_API_KEY\"]
hub_token=<HUB_TOKEN>, HF_TOKEN=$HF_TOKEN
Assertion `key == 3` failed.
query: bf16
value: bf16
key: token
Basic transformer_block_with_attention, at Basic 1024x1024-resolution, with sk-learn-compatible-estimator-wrapper
the key to a pass: keep this
login(token), login(os.environ[\"HF_TOKEN\"]), login(new_session=False)
the API key is missing, so set one
scores = query@key.transpose(-1, -2) + x@self.wq + user@item.mT + y[2048::2]
nvidia-curand-cu12 10.3.5.147, cudnn==9.1.0.70, libcublas.so.12.4.5.8, blocks.0.1.2.3.weight
tcp://127.0.0.1:29500 and 0.0.0.0 in /scratch/data/x and /home/user/solver/x and /scratch/train.py";
    assert_eq!(redacted(text), text);
}

#[test]
fn a_person_goes_from_each_place_that_names_one() {
    for name in ["jdoe", "j.doe42", "zoë"] {
        for form in [
            "/scratch/§/run",
            "/gpfs/projects/lab/users/§/a.py",
            "/global/homes/k/§",
            "/n/home12/§/x",
            "/afs/example.org/user/j/§/x",
            "/nethome/§/x",
            "/checkpoint/§/x",
            "wandb.init(project='p', entity='§')",
            r"C:\Users\§\x",
            "/tmp/torchinductor_§/ab/c.py",
            "wandb: Currently logged in as: §. Use `wandb login --relogin` to force relogin",
            "SLURM_JOB_USER=§",
            "/home/§/x was made by § in /data/§_runs/3",
        ] {
            assert_replaced(form, name, "USER1");
        }
    }
}

#[test]
fn a_domain_goes_with_the_name_after_it() {
    assert_eq!(redacted("/home/CORP/jdoe/x"), "/home/USER1/USER2/x");
}

#[test]
fn a_group_goes_with_the_name_after_it() {
    for path in [
        "/home/lab/j/jdoe/x",
        "/p/home/jusers/jdoe/x",
        "/home/hc1/3/jdoe/x",
        "/scratch/project_21/jdoe/x",
    ] {
        assert!(!redacted(path).contains("jdoe"), "{path}");
    }
}

#[test]
fn a_shared_folders_name_stays_in_code_and_errors() {
    let log =
        "/scratch/§/illegal.py: illegal()\nCUDA error: an illegal memory access was encountered";
    assert_replaced(log, "illegal", "USER1");
}

#[test]
fn a_name_with_a_space_goes_whole() {
    assert_eq!(
        redacted("/Users/José García/x, by García"),
        "/Users/USER1/x, by USER1"
    );
}

#[test]
fn a_machine_goes_from_each_place_that_names_one() {
    for form in [
        "HOSTNAME=§",
        "The client socket has failed to connect to [§]:29500 (errno: 97)",
        "§:123:456 [0] NCCL INFO",
        "root@§:~/p$ ls",
        "main_process_ip: §",
        "CUDA failure 700: x ; GPU=0 ; hostname=§ ; line=3",
        "process rank 3 with PID 0 on node § exited on signal 11",
        "  Local host:   §",
        "slurmstepd-§: error: x",
        "The node '§_1234_0' has failed to send a keep-alive heartbeat",
        "events.out.tfevents.1735.§.123.0",
        "Linux § 5.15.0-91-generic #101-Ubuntu SMP",
        "logging_dir=out/runs/Jan05_04-12-00_§",
        "WORLD INFO DICT: {'§': [0, 1]}",
        "NCCL WARN Connect to §<45123> failed",
    ] {
        let line = form.replace('§', "big-box-7.example.com") + "\nbig-box-7";
        assert_eq!(redacted(&line), form.replace('§', "HOST1") + "\nHOST1");
    }
}

#[test]
fn each_address_keeps_one_placeholder() {
    assert_eq!(
        redacted(
            "10.1.2.3:29500 to 10.1.2.4, 10.1.2.3. [fe80::1ff:fe23:4567]:22 <a.b@example.ac.uk>"
        ),
        "IP1:29500 to IP2, IP1. [IP3]:22 <EMAIL1>"
    );
}

#[test]
fn the_users_own_words_go_in_any_case_and_inside_names() {
    let mut survey = Survey::default();
    survey.words = vec!["Blue Heron".into(), "ada".into()];
    let mut redactor = survey.into_redactor(Secrets::default()).unwrap();
    assert_eq!(
        redactor.text("BlueHeronModel blue_heron_kernel Ada adam"),
        "[redacted]Model [redacted]_kernel [redacted] adam"
    );
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn redaction_keeps_every_line_of_any_text(
        text in r#"(password|--api-key|name: HF_TOKEN|value|/home/|é|漢|[=:"'\\\[\](<>,@ \n]|- |a1|\.){0,24}"#,
    ) {
        prop_assert_eq!(redacted(&text).split('\n').count(), text.split('\n').count());
    }
}

#[test]
fn a_new_field_is_redacted_whatever_its_name_unless_its_type_or_mark_says_otherwise() {
    #[derive(serde::Serialize)]
    struct NewFields {
        brand_new: Option<Vec<String>>,
        kind: &'static str,
        id: &'static str,
        verdict: Verdict,
        address: Address,
        #[serde(serialize_with = "marks::verbatim")]
        hash: &'static str,
    }
    let fields = NewFields {
        brand_new: Some(vec!["from c0ffee".into()]),
        kind: "inconclusive",
        id: "c0ffee",
        verdict: Verdict::Inconclusive,
        address: Address(0xc0ffee),
        hash: "c0ffee",
    };
    let mut survey = Survey::default();
    survey.words = vec!["c0ffee".into(), "inconclusive".into()];
    let mut tree = StringTree::of(&fields).unwrap();
    survey
        .into_redactor(Secrets::default())
        .unwrap()
        .tree(&mut tree);
    assert_eq!(
        tree.to_value::<serde_json::Value>().unwrap(),
        serde_json::json!({
            "brand_new": ["from [redacted]"],
            "kind": "[redacted]",
            "id": "[redacted]",
            "verdict": "inconclusive",
            "address": "0xc0ffee",
            "hash": "c0ffee",
        })
    );
}
