//! An Indexed Job with one pod for each shard, and a ConfigMap where the scenario needs files.

use std::path::{Component, Path};
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::pod::{self, Pod};
use super::{Out, Sharded, absolute, yaml};
use crate::flags::settings::{Settings, items};
use crate::flags::values;
use crate::output;

const SECRET: &str = "tokometer";
/// A pod's host name is the Job's name and an index, in 63 characters.
const MAX_JOB_NAME_LEN: usize = 57;
const MAX_NAME_LEN: usize = 253;
/// The group of the `nonroot` user, as which the Dockerfile's image runs.
const IMAGE_GROUP_ID: u32 = 65532;

#[derive(clap::Args)]
#[group(id = "kubernetes")]
pub struct Flags {
    /// A container image with tokometer on its PATH, such as the one that the project's Dockerfile builds
    #[arg(long, value_name = "IMAGE", value_parser = image)]
    image: String,

    /// From now to the start of the load: time for every pod to be placed, pull the image and get ready
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::positive_duration)]
    start_in: Duration,

    /// The Secret whose entries, such as TOKOMETER_API_KEY and AWS_ACCESS_KEY_ID, become the pods' variables
    /// [default: tokometer, if there is one]
    #[arg(long, value_name = "NAME", value_parser = name)]
    secret: Option<String>,

    /// Mount a PersistentVolumeClaim at DIR, for results or large files; may be repeated
    #[arg(long, value_name = "NAME:DIR", value_parser = claim)]
    claim: Vec<Claim>,

    /// The Job's name [default: tokometer-TIME]
    #[arg(long, value_name = "NAME", value_parser = job_name)]
    name: Option<String>,
}

#[derive(Clone)]
struct Claim {
    name: String,
    folder: String,
}

pub fn manifest(job: &Sharded, settings: Settings, flags: &Flags) -> anyhow::Result<String> {
    let is_mounted = |path: &str| {
        let inside = |claim: &Claim| {
            let rest = Path::new(path).strip_prefix(&claim.folder);
            rest.is_ok_and(|rest| rest.components().all(|part| part != Component::ParentDir))
        };
        flags.claim.iter().any(inside)
    };
    if let Out::Folder(folder) = &job.out {
        ensure!(
            is_mounted(folder),
            "--out {folder}: that folder would vanish with each pod; give s3://BUCKET/PATH, or mount a volume \
             there with --claim NAME:DIR"
        );
    }
    note_loopback(&settings);
    let pod = Pod::new(settings, &is_mounted)?;
    let start = Timestamp::from_second(Timestamp::now().as_second() + 1)?.checked_add(flags.start_in);
    let start = start.context("--start-in is too far off")?;
    let name = flags.name.clone().unwrap_or(format!("tokometer-{}", start.strftime("%Y%m%d-%H%M%S")));

    let secret = flags.secret.as_deref().unwrap_or(SECRET);
    for (variable, setting) in &pod.variables {
        output::note(format_args!(
            "note: the scenario's {setting} holds a key, and is left out; put it in the Secret {secret} as {variable}"
        ));
    }
    output::note(format_args!("note: the load starts at {start}; create the Job well before then"));

    let job = indexed_job(&name, job.shards, pod_spec(&name, job, &pod, start, flags));
    let files = (!pod.files.is_empty()).then(|| config_map(&name, &pod));
    Ok(files.iter().chain([&job]).map(yaml::document).collect())
}

fn note_loopback(settings: &Settings) {
    let url = settings.0.get("url").and_then(|urls| items(urls).first()?.as_str());
    if url.is_none() || runner::server_endpoint(url).is_ok_and(|endpoint| endpoint.is_loopback()) {
        output::note("note: the scenario's server is on localhost, which in a pod is the pod itself");
    }
}

fn config_map(name: &str, pod: &Pod) -> Value {
    let encoded = pod.files.iter().map(|(name, bytes)| (name.clone(), BASE64_STANDARD.encode(bytes).into()));
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": labels(name)},
        "binaryData": Map::from_iter(encoded),
    })
}

fn indexed_job(name: &str, shards: u32, pod_spec: Value) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels(name)},
        "spec": {
            "completionMode": "Indexed",
            "completions": shards,
            "parallelism": shards,
            // `backoffLimit: 0` would also end the other shards, before they have saved their records.
            "backoffLimitPerIndex": 0,
            "template": {"metadata": {"labels": labels(name)}, "spec": pod_spec},
        },
    })
}

fn pod_spec(name: &str, job: &Sharded, pod: &Pod, start: Timestamp, flags: &Flags) -> Value {
    let own = [
        format!("--shard=auto/{}", job.shards),
        format!("--start-at={start}"),
        format!("--out={}", pod::literal(job.out.as_str())),
    ];
    let secret = flags.secret.as_deref().unwrap_or(SECRET);
    // Named one by one, a missing entry keeps the pod from starting.
    let required = pod.variables.iter().map(
        |(variable, _)| json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": variable}}}),
    );
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    if !pod.files.is_empty() {
        volumes.push(json!({"name": "files", "configMap": {"name": name}}));
        mounts.push(json!({"name": "files", "mountPath": pod::FILES}));
    }
    for (index, claim) in flags.claim.iter().enumerate() {
        let volume = format!("claim-{index}");
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim.name}}));
        mounts.push(json!({"name": volume, "mountPath": claim.folder}));
    }
    let mut spec = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 120,
        "topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels(name)},
        }],
        "containers": [{
            "name": "shard",
            "image": flags.image,
            "command": ["tokometer", "run"],
            "args": pod.arguments.iter().chain(&own).collect::<Vec<_>>(),
            "envFrom": [{"secretRef": {"name": secret, "optional": flags.secret.is_none()}}],
            "env": required.collect::<Vec<_>>(),
            // No limit: a throttled client sends late.
            "resources": {"requests": {"cpu": job.cpus}},
            "volumeMounts": mounts,
        }],
        "volumes": volumes,
    });
    // A new volume belongs to root. Some clusters restrict `fsGroup`, so it is set only where it is needed.
    if !flags.claim.is_empty() {
        // By default, every pod would first walk the whole volume to change its files' group.
        spec["securityContext"] = json!({"fsGroup": IMAGE_GROUP_ID, "fsGroupChangePolicy": "OnRootMismatch"});
    }
    spec
}

fn labels(name: &str) -> Value {
    json!({"app.kubernetes.io/name": "tokometer", "app.kubernetes.io/instance": name})
}

fn is_dns_label(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn job_name(text: &str) -> anyhow::Result<String> {
    ensure!(
        text.len() <= MAX_JOB_NAME_LEN && is_dns_label(text),
        "expected up to {MAX_JOB_NAME_LEN} lower-case letters and digits, with dashes between them and no dots, \
         as it becomes part of each pod's host name"
    );
    Ok(text.to_owned())
}

/// The name of a Secret or a claim.
fn name(text: &str) -> anyhow::Result<String> {
    ensure!(
        text.len() <= MAX_NAME_LEN && text.split('.').all(is_dns_label),
        "expected up to {MAX_NAME_LEN} lower-case letters and digits, with dashes or dots between them"
    );
    Ok(text.to_owned())
}

fn image(text: &str) -> anyhow::Result<String> {
    ensure!(
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()),
        "expected NAME or NAME:TAG"
    );
    Ok(text.to_owned())
}

fn claim(text: &str) -> anyhow::Result<Claim> {
    let parts = text.split_once(':').filter(|(_, folder)| folder.starts_with('/'));
    let (claim, folder) = parts.context("expected NAME:DIR, such as datasets:/data")?;
    Ok(Claim { name: name(claim)?, folder: absolute(Path::new(folder))? })
}
