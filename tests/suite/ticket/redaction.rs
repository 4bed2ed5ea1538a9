//! Secrets and people stay out of run folders and tickets, and the evidence stays as it was.

use crate::support::*;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

const TICKET_OF_LOG: &str = "cutriage ticket log --out t && tar -xzf t/bundle.tar.gz -C t";
const PACKED_LOG: &str = "t/cutriage-bundle/evidence/input-1.log";

#[test]
fn a_secret_that_is_a_part_of_the_evidence_leaves_the_finding_as_it_was() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", "gpu fault attn_gradient_kernel");
    sandbox.sh("cutriage --out plain job").exits(99);
    sandbox
        .sh(
            "A_PASSWORD=Invalid B_PASSWORD=SUMMARY C_PASSWORD=kernels MY_TOKEN=record \
             cutriage --out masked job --pass gradient --password 000400 --token-budget 7f3a1c",
        )
        .exits(99);
    let [masked, plain] = ["masked", "plain"].map(|folder| {
        let mut findings = sandbox.json(&format!("{folder}/report.json"))["findings"].take();
        // The two commands differ, and so do their hashes.
        findings[0]["crashes"][0]["command"].take();
        findings
    });
    assert_eq!(masked, plain);
    sandbox
        .sh("for file in sanitizer.log sanitizer.xml; do cmp {plain,masked}/ranks/tree/$file || exit; done")
        .exits(0);
}

#[test]
fn a_secret_that_is_an_ordinary_word_never_reaches_the_run_folder() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "echo \"$@\"; echo \"using $DB_PASSWORD\" >&2; gpu ok",
    );
    sandbox
        .sh("DB_PASSWORD=swordfish cutriage --out o job --pass 424242")
        .exits(0);
    sandbox.sh("grep -rw -e swordfish -e 424242 o").exits(1);
}

/// The words of names that hold secrets.
const SECRET_NAMES: &[&str] = &[
    "api key",
    "hf token",
    "wandb key",
    "db password",
    "client secret",
    "aws secret access key",
    "account key",
    "token",
    "upload token",
    "key",
    "license key prod",
];

/// How a value is quoted. § is the value.
const QUOTINGS: &[&str] = &[
    "§",
    "'§'",
    "\"§\"",
    "b'§'",
    "r\"§\"",
    "\\\"§\\\"",
    "\\\\\\\"§\\\\\\\"",
    "['§']",
    "(\"§\",)",
    "'''§'''",
    "`§`",
    "&quot;§&quot;",
    "SecretStr('§')",
    "\x1b[32m§\x1b[0m",
];

/// How a name, ¶, is given its quoted value, §.
const SETTINGS: &[&str] = &[
    "¶=§",
    "¶ = §",
    "¶: §",
    "'¶': §,",
    "\"¶\":§",
    "\\\"¶\\\": §",
    "--¶ §",
    "--¶=§",
    "--¶ \\\n    §",
    "ENV ¶ §",
    "self.¶: str = §",
    "env['¶'] = §",
    "  ¶ ....... §",
    "│ ¶ │ § │",
    "<¶>§</¶>",
    "- name: ¶\n  value: §",
    "- value: §\n  name: ¶",
    "{\"value\": §, \"name\": \"¶\"}",
    "{\"name\": \"¶\", \"value\": §}",
    "Namespace(lr=3, ¶=§, seed=1)",
];

/// Where a person or a machine, §, is named.
const PLACES: &[&str] = &[
    "/home/§/a.py",
    "/scratch/§/run",
    "/gpfs/projects/lab/users/§",
    "/global/homes/k/§/x",
    "/n/home12/§/x",
    "/home/CORP/§/x",
    "/Users/Ana §/x",
    "C:\\Users\\§\\x",
    "/home/é§/x",
    "§@example.org",
    "SLURM_JOB_USER=§",
    "wandb: Currently logged in as: § (lab)",
    "HOSTNAME=§",
    "[§]:29500",
    "[§.example.org:12345]",
];

/// What a launcher or a logger puts before a line.
const PREFIXES: &[&str] = &["", "[rank3]: ", "2030-01-05 04:12:00 INFO ", "+ "];

fn spelled(words: &str, style: usize) -> String {
    let mut camel_case = String::new();
    for word in words.split(' ') {
        if camel_case.is_empty() {
            camel_case += word;
        } else {
            camel_case += &(word[..1].to_uppercase() + &word[1..]);
        }
    }
    let snake_case = words.replace(' ', "_");
    let styles = [
        snake_case.to_uppercase(),
        snake_case,
        words.replace(' ', "-"),
        camel_case,
    ];
    styles[style].clone()
}

#[derive(Clone, Debug)]
struct Planted {
    value: String,
    text: String,
}

prop_compose! {
    fn planted_secret()(
        value in "[A-Za-z0-9]{8}[0-9][a-z][A-Za-z0-9]{10,30}|[0-9a-f]{40}",
        name in select(SECRET_NAMES), style in 0..4usize,
        quoting in select(QUOTINGS), setting in select(SETTINGS), prefix in select(PREFIXES),
    ) -> Planted {
        let setting = setting.replace('¶', &spelled(name, style));
        let text = prefix.to_owned() + &setting.replace('§', &quoting.replace('§', &value));
        Planted { value, text }
    }
}

prop_compose! {
    fn planted_name()(value in "[A-Z]?zq[a-z]{4,8}[0-9]?", place in select(PLACES)) -> Planted {
        Planted { text: place.replace('§', &value), value }
    }
}

proptest! {
    #![proptest_config(seeded(3))]
    #[test]
    fn no_ticket_file_holds_a_planted_secret_or_name(
        planted in prop::collection::vec(prop_oneof![3 => planted_secret(), 1 => planted_name()], 800),
    ) {
        let mut log = String::new();
        for Planted { text, .. } in &planted {
            log += &format!("{text}\nstep done\n");
        }
        // These reach the report and the two pages, and not only the bundle.
        for (number, Planted { text, .. }) in planted.iter().take(20).enumerate() {
            let text = text.replace("\n  name:", ", name:");
            let text = text.lines().next().unwrap();
            log += &format!("k.cu:1: k{number}x: block: [0,0,0], thread: [0,0,0] Assertion `{text}` failed.\n");
        }
        let sandbox = Sandbox::new();
        sandbox.write("log", log).sh(TICKET_OF_LOG).exits(0);
        let ticket = sandbox.sh("find t -type f ! -name '*.gz' -exec cat {} +").exits(0).stdout;
        let mut left = planted.clone();
        left.retain(|planted| ticket.contains(&planted.value));
        prop_assert!(left.is_empty(), "{:#?}", left);
    }
}

/// The code and the settings of every model in transformers.
fn model_files() -> Vec<String> {
    let models = tool("torch/lib/python3.12/site-packages/transformers/models");
    let found = Sandbox::new().sh(&format!("ls {models}/*/{{modeling,configuration}}_*.py"));
    found.exits(0).stdout.lines().map(String::from).collect()
}

proptest! {
    // The strategy is made only when the test runs, since it needs the tools.
    #![proptest_config(seeded(1))]
    #[test]
    #[ignore = "needs the real tools"]
    fn redaction_changes_no_line_of_the_models_in_transformers(files in subsequence(model_files(), 250)) {
        let mut source = String::new();
        for file in &files {
            source += &std::fs::read_to_string(file).unwrap();
        }
        let sandbox = Sandbox::new();
        // This machine's own name is taken out of every ticket, and may be a word that the source has.
        sandbox.write("log", &source).sh(&format!("unshare -ru sh -c 'hostname localhost; {TICKET_OF_LOG}'")).exits(0);
        let packed = sandbox.read(PACKED_LOG);
        prop_assert_eq!(packed.lines().count(), source.lines().count());
        for (before, after) in source.lines().zip(packed.lines()) {
            prop_assert_eq!(before, after);
        }
    }
}

#[test]
fn a_source_snippet_loses_its_secret_and_keeps_its_code() {
    let secret = ["q7Zk", "2Rw9", "Lx4T", "b8Vn"].concat();
    let sandbox = Sandbox::new();
    sandbox
        .write("k.cu", format!("const char *key = \"{secret}\";\nint token = blockIdx.x;\nfloat *key_cache = out + key_idx;\n"))
        .write("log", "========= Illegal instruction\n=========     at k(int)+0x10 in k.cu:2\n")
        .sh("cutriage ticket log --out t && cat t/ticket.md t/ticket.html")
        .exits(0)
        .says("int token = blockIdx.x;")
        .says("float *key_cache = out + key_idx;")
        .says("const char *key = \"[redacted]\";")
        .omits(&secret);
}

#[test]
fn the_words_in_cutriage_toml_go_from_every_file() {
    let sandbox = Sandbox::new();
    sandbox
        .write("cutriage.toml", "[redact]\nwords = [\"Blue Heron\"]\n")
        .write("log", "training BlueHeron\n========= Illegal instruction\n=========     at blue_heron_fwd(int)+0x10 in k.cu:2\n")
        .sh(TICKET_OF_LOG)
        .exits(0)
        .says("your own words");
    sandbox.sh("grep -ri heron t").exits(1);
}

#[test]
fn a_word_to_redact_that_would_match_everywhere_is_refused() {
    Sandbox::new()
        .write("cutriage.toml", "[redact]\nwords = [\"a\"]\n")
        .write("log", "")
        .sh("cutriage ticket log")
        .exits(125)
        .says("cutriage.toml:2");
}

#[test]
fn a_bundle_with_one_bit_changed_is_refused_or_gives_the_same_report() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage ticket $FIXTURES/logs/racecheck.log --out t")
        .exits(0);
    let whole = std::fs::read(sandbox.cwd.join("t/bundle.tar.gz")).unwrap();
    let report = |bytes: &[u8]| {
        std::fs::write(sandbox.cwd.join("copy"), bytes).unwrap();
        sandbox.sh("cutriage report --format json copy")
    };
    let expected = report(&whole).exits(0).stdout;
    // Every byte of gzip's header and the start of its data, and a sample of the rest.
    let mut places: Vec<usize> = (0..40).collect();
    places.extend((40..whole.len()).step_by(whole.len() / 60));
    for at in places {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        let done = report(&damaged);
        assert!(
            done.code == 125 || done.stdout == expected,
            "byte {at}: {done:?}"
        );
    }
}

#[test]
fn evidence_that_cannot_be_read_is_named_and_not_packed() {
    let sandbox = Sandbox::new();
    // With no right to override permissions, as root would have.
    sandbox
        .sh("cp -r $FIXTURES/format-1/run o && chmod 0 o/parts/*/environment.json && unshare -U cutriage ticket o --out t")
        .exits(0)
        .says("environment.json is left out, because it could not be read");
    sandbox
        .sh("tar -tzf t/bundle.tar.gz | grep parts/")
        .says("plan.json")
        .omits("environment.json");
}

#[test]
fn a_secret_that_a_launcher_takes_for_the_program_never_reaches_the_run_folder() {
    let sandbox = Sandbox::new();
    sandbox.program("mpirun", "shift 2; exec \"$@\"");
    sandbox
        .sh("cutriage --profile coredump --out o mpirun -n 1 DB_PASSWORD=swordfish job")
        .exits(127);
    sandbox.sh("grep -r swordfish o").exits(1);
}
