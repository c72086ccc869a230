//! The scripts and manifests that `job` prints. `scripts/cluster-test.sh` gives them to the real schedulers.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::support::{Output, Scratch};

const KUBERNETES: &str = "job kubernetes s.toml --shards 2 --image tokometer:1";

/// Starts the tasks as Slurm would, with their index in the environment.
const SRUN: &str = r#"#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
SLURM_PROCID=0 "$@" &
SLURM_PROCID=1 "$@" && wait $!
"#;

fn scenario(text: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("s.toml", text);
    scratch
}

/// The container's arguments, as written in the manifest.
fn arguments(manifest: &str) -> Vec<String> {
    let lines = manifest.lines().map(str::trim).skip_while(|line| *line != "args:").skip(1);
    lines.map_while(|line| line.strip_prefix("- ")).map(|item| serde_json::from_str(item).unwrap()).collect()
}

#[test]
fn the_slurm_script_runs_every_shard_and_merges_them_whatever_the_paths_hold() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --api-key sk-in-the-file");
    let text = format!("url = '{}'\nrequests = 6\nconcurrency = 2\napi-key = 'sk-in-the-file'", sim.url);
    scratch.write("it's $(touch a).toml", text);
    let line = r#"job slurm "it's \$(touch a).toml" --shards 2 --out 'o `touch b`;x' --start-in 1s"#;
    let script = scratch.call(line).exits(0).says("#SBATCH --ntasks=2\n").stdout;
    assert!(!script.contains("sk-in-the-file"));

    scratch.write("job.sh", script);
    scratch.write("srun", SRUN);
    std::fs::set_permissions(scratch.path("srun"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.arg(scratch.path("job.sh")).env_clear().stdout(Stdio::piped()).stderr(Stdio::piped());
    shell.env("PATH", format!("{}:/usr/bin:/bin", scratch.path("").display()));
    Output::of(shell.spawn().unwrap()).exits(0);
    assert_eq!(scratch.stage("o `touch b`;x")["requests"]["ok"], 6);
    assert!(!scratch.path("a").exists() && !scratch.path("b").exists());
}

#[test]
fn a_scenario_that_shards_cannot_run_prints_no_job() {
    for (text, complaint) in [
        ("concurency = 4", "s.toml:1: concurency"),
        ("concurrency = 1", "cannot be spread over 2 shards"),
        ("concurrency = [2, 4]\nrequests = 8", "give --duration"),
        ("workload = 'gone.jsonl'", "gone.jsonl"),
    ] {
        for line in [KUBERNETES, "job slurm s.toml --shards 2"] {
            let output = scenario(text).call(&format!("{line} --out s3://b/p")).exits(2).says(complaint);
            assert_eq!(output.stdout, "");
        }
    }
}

#[test]
fn keys_stay_out_of_the_manifest_and_are_asked_of_the_secret() {
    let scratch = scenario(
        "url = ['http://me:secret-1@a:8000', 'http://b:8000/v1?api-key=secret-22']\napi-key = 'secret-33'\n\
         header = { X-Auth = 'secret-44', X-Team = 'blue' }\nextra-body = { user = { api_key = 'secret-55' } }\n\
         tag = { copy = 'secret-33' }\nrate = 5",
    );
    let output = scratch.call(&format!("{KUBERNETES} --out s3://b/p --secret keys")).exits(0);
    assert!(!format!("{output:?}").contains("secret-"), "{output:?}");
    let given = arguments(&output.stdout);
    for argument in ["$(SCENARIO_URL_1)", "$(SCENARIO_URL_2)", "$(SCENARIO_HEADER_1)", "X-Team=blue"] {
        assert!(given.iter().any(|given| given == argument), "{argument} is not in {given:?}");
    }
    output.says("Secret keys as TOKOMETER_API_KEY").says("key: \"SCENARIO_EXTRA_BODY\"");
}

#[test]
fn text_is_neither_yaml_nor_a_variable_to_kubernetes() {
    let scratch = scenario("url = 'gpu:8000'\nprompt = \"$(AWS_SECRET_ACCESS_KEY) $$\\n---\\nkind: Pod\"");
    let manifest = scratch.call(&format!("{KUBERNETES} --out 's3://b/$(HOME)'")).exits(0).stdout;
    let given = arguments(&manifest);
    assert!(given.contains(&"$$(AWS_SECRET_ACCESS_KEY) $$$$\n---\nkind: Pod".into()), "{given:?}");
    assert!(given.contains(&"--out=s3://b/$$(HOME)".into()), "{given:?}");
    assert_eq!(manifest.lines().filter(|line| line.starts_with("kind")).count(), 1);
}

#[test]
fn small_files_travel_with_the_job_and_large_ones_need_a_volume() {
    let scratch = scenario("url = 'gpu:8000'\nworkload = 'my prompts.txt'");
    let line = format!("{KUBERNETES} --out s3://b/p");
    scratch.write("my prompts.txt", "Hi\n");
    scratch.call(&line).exits(0).says("f0-my-prompts.txt: \"SGkK\"").says("/etc/tokometer/f0-my-prompts.txt");

    scratch.write("my prompts.txt", format!("{}\n", "word ".repeat(2000)).repeat(110));
    scratch.call(&line).exits(2).says("my prompts.txt: pods cannot see this");
    let folder = scratch.path("").canonicalize().unwrap();
    let mounted = scratch.call(&format!("{line} --claim data:{}", folder.display())).exits(0);
    assert!(arguments(&mounted.stdout).contains(&folder.join("my prompts.txt").display().to_string()));
    assert!(!mounted.says("claimName: \"data\"").stdout.contains("ConfigMap"));
}

#[test]
fn results_must_outlive_the_pods() {
    let scratch = scenario("url = 'gpu:8000'\nrate = 5");
    for flags in ["--out /data/run", "--out /data/../run --claim c:/data", "--out /data2 --claim c:/data"] {
        scratch.call(&format!("{KUBERNETES} {flags}")).exits(2).says("would vanish");
    }
    scratch.call(&format!("{KUBERNETES} --out /data/run --claim c:/data")).exits(0);
    scratch.call(&format!("{KUBERNETES} --out gs://b/p")).exits(2).says("s3://BUCKET/PATH");
}

#[test]
fn the_jobs_name_must_be_fit_for_a_host_name() {
    let (scratch, line) = (scenario("url = 'gpu:8000'\nrate = 5"), format!("{KUBERNETES} --out s3://b/p"));
    for name in ["llama-3.1", "Big", "big-", &"x".repeat(58)] {
        scratch.call(&format!("{line} --name {name}")).exits(2).says("no dots");
    }
    scratch.call(&format!("{line} --name llama-3-1 --secret my.keys --claim my.data:/data")).exits(0);
}

#[test]
fn the_images_user_can_write_to_a_new_volume() {
    // Distroless gives `nonroot` the user and group 65532.
    assert!(include_str!("../../Dockerfile").contains("distroless/cc-debian12:nonroot"));
    let scratch = scenario("url = 'gpu:8000'\nrate = 5");
    scratch.call(&format!("{KUBERNETES} --out /data/run --claim c:/data")).exits(0).says("fsGroup: 65532\n");
    assert!(!scratch.call(&format!("{KUBERNETES} --out s3://b/p")).exits(0).stdout.contains("fsGroup"));
}
