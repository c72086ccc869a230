//! Tests of `s3://` locations. Every call names its own keys and an endpoint on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use stub::{IdlePort, Reply, Server, listen};

use crate::collect::samples;
use crate::report::fake_run::FakeRun;
use crate::support::{Output, Scratch};

fn command(scratch: &Scratch, endpoint: &str, line: &str) -> Command {
    std::fs::create_dir_all(scratch.path("tmp")).unwrap();
    let mut command = scratch.command(line);
    command.env("AWS_ENDPOINT_URL", endpoint).env("AWS_EC2_METADATA_DISABLED", "true").env("NO_PROXY", "*");
    command.env("AWS_ACCESS_KEY_ID", "testkey").env("AWS_SECRET_ACCESS_KEY", "testsecret");
    command.env("HOME", scratch.path("")).env("TMPDIR", scratch.path("tmp"));
    command
}

fn call(scratch: &Scratch, endpoint: &str, line: &str) -> Output {
    Output::of(command(scratch, endpoint, line).spawn().unwrap())
}

/// The URL of an empty store that refuses each request whose method or path holds `refused`.
fn refusing(refused: &'static str) -> String {
    let server = Server::start(move |request| {
        let reply = match request.line().contains(refused) {
            true => Reply::new(403, "<Error><Code>AccessDenied</Code><Key>testkey</Key></Error>"),
            false => Reply::ok("<ListBucketResult></ListBucketResult>"),
        };
        reply.header("etag", 1).header("connection", "close")
    });
    server.url
}

/// The path that follows "kept at" in an error.
fn kept_path(output: &Output) -> std::path::PathBuf {
    output.stderr.split_once("kept at ").unwrap().1.lines().next().unwrap().into()
}

#[test]
fn missing_credentials_are_named_before_any_request() {
    let scratch = Scratch::new();
    let port = IdlePort::open();
    let mut command = command(&scratch, &format!("http://{}", port.address), "report s3://bench/run");
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    Output::of(command.spawn().unwrap()).exits(2).says("set AWS_ACCESS_KEY_ID");
    assert!(!port.was_contacted());
}

#[test]
fn a_request_is_signed_with_the_chosen_profiles_key() {
    let scratch = Scratch::new();
    let credentials = "[default]\naws_access_key_id = home\naws_secret_access_key = a\n\
        [prod] # production\naws_access_key_id = work\naws_secret_access_key = b\n";
    scratch.write("credentials", credentials);
    for (profile, key) in [("default", "home"), ("prod", "work")] {
        let server = Server::start(|_| Reply::new(403, "").header("connection", "close"));
        let mut command = command(&scratch, &server.url, "report s3://bench/run");
        command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
        command.env("AWS_PROFILE", profile).env("AWS_SHARED_CREDENTIALS_FILE", scratch.path("credentials"));
        Output::of(command.spawn().unwrap()).exits(2);
        let request = &server.requests()[0];
        assert!(
            request.header("authorization").unwrap().contains(&format!("Credential={key}/")),
            "{request:?}"
        );
    }
}

#[test]
fn no_proxy_with_a_star_covers_an_endpoint_given_by_its_address() {
    let (scratch, proxy) = (Scratch::new(), Server::start(|_| Reply::new(403, "")));
    let server = Server::start(|_| Reply::new(403, "").header("connection", "close"));
    let child = command(&scratch, &server.url, "report s3://bench/run").env("HTTP_PROXY", &proxy.url).spawn();
    Output::of(child.unwrap()).exits(2);
    assert!(proxy.requests().is_empty() && !server.requests().is_empty());
}

#[test]
fn an_endpoint_that_hangs_up_is_named() {
    let endpoint = format!("http://{}", listen(drop));
    call(&Scratch::new(), &endpoint, "report s3://bench/run")
        .exits(2)
        .says(&endpoint)
        .says("check AWS_ENDPOINT_URL");
}

#[test]
fn a_table_that_cannot_be_uploaded_is_kept() {
    let scratch = Scratch::new();
    scratch.write("v.json", samples::vllm().to_string());
    let output = call(&scratch, &refusing("PUT"), "collect v.json --out s3://bench/t.csv")
        .exits(1)
        .says("AccessDenied");
    assert_eq!(std::fs::read_to_string(kept_path(&output)).unwrap().lines().count(), 2);
    assert!(!output.stderr.contains("testkey"));
}

#[test]
fn a_bucket_that_cannot_be_written_is_refused_before_the_load() {
    let scratch = Scratch::new();
    let sim = scratch.sim("");
    let line = format!("run {} --requests 2 --output-tokens 4 --out s3://bench/run", sim.url);
    assert_eq!(call(&scratch, &refusing("PUT"), &line).exits(2).says("AccessDenied").stdout, "");
}

#[test]
fn a_refusal_names_the_right_that_is_missing() {
    let (scratch, server) = (Scratch::new(), IdlePort::open());
    let run = format!("run http://{} --out s3://bench/run", server.address);
    let listless = refusing("list-type");
    call(&scratch, &listless, &run)
        .exits(2)
        .says("cannot be checked for an earlier run")
        .says("right to list (s3:ListBucket)");
    call(&scratch, &listless, "report s3://bench/run").exits(2).says("right to list (s3:ListBucket)");
    call(&scratch, &refusing("PUT"), &run).exits(2).says("right to write (s3:PutObject)");
    call(&scratch, &refusing("HEAD"), "report s3://bench/v.json")
        .exits(2)
        .says("right to read (s3:GetObject)");
    assert!(!server.was_contacted());
}

#[test]
fn a_run_that_cannot_be_uploaded_is_shown_and_kept() {
    let scratch = Scratch::new();
    let sim = scratch.sim("");
    let line = format!("run {} --concurrency 1 --requests 2 --output-tokens 4 --out s3://bench/run", sim.url);
    let output = call(&scratch, &refusing("chunks.parquet"), &line).exits(1).says("TTFT");
    let local = kept_path(&output).display().to_string();
    scratch.call(&format!("report {local}")).exits(0);
    assert_eq!(scratch.stage(&local)["requests"]["ok"], 2);
}

/// SeaweedFS with the bucket `bench`.
struct RealS3 {
    url: String,
    child: Child,
}

impl RealS3 {
    fn start() -> Self {
        // It needs eight ports in a row; these lie below the range that the system hands out.
        let free = |first: &u16| (0..8).all(|next| TcpListener::bind(("127.0.0.1", first + next)).is_ok());
        let port = (21_000..30_000).step_by(8).find(free).unwrap();
        let mut serve = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/real-servers.sh"));
        serve.args(["serve", "s3", &port.to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
        let mut server = Self { url: format!("http://127.0.0.1:{port}"), child: serve.spawn().unwrap() };
        let deadline = Instant::now() + Duration::from_secs(90);
        while !server.put("bench", "/dev/null") {
            let running = server.child.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(running, "SeaweedFS did not start; run scripts/real-servers.sh install s3");
            std::thread::sleep(Duration::from_millis(300));
        }
        server
    }

    /// Writes with another client than the one under test.
    fn put(&self, path: &str, file: &str) -> bool {
        let mut curl = Command::new("curl");
        curl.args([
            "-sf",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            "testkey:testsecret",
        ]);
        curl.args([
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "-H",
            "content-type: application/octet-stream",
        ]);
        curl.args(["-X", "PUT", "--data-binary", &format!("@{file}"), &format!("{}/{path}", self.url)]);
        curl.output().unwrap().status.success()
    }
}

impl Drop for RealS3 {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
#[ignore = "needs curl, and SeaweedFS from `scripts/real-servers.sh install s3`"]
fn results_are_written_to_and_read_from_a_real_s3_server() {
    let (scratch, s3) = (Scratch::new(), RealS3::start());
    let call = |line: &str| call(&scratch, &s3.url, line);
    let sim = scratch.sim("");
    let run = |flags: &str| {
        call(&format!("run {} --concurrency 2 --requests 6 --output-tokens 4 {flags}", sim.url))
    };

    run("--out 's3://bench/all/first run'").exits(0);
    run("--out 's3://bench/all/first run/'").exits(2).says("already holds a run");
    call("report 's3://bench/all/first run'").exits(0).says("s3://bench/all/first run/report.html");
    call("report 's3://bench/all/first run' --out copy/summary.json").exits(0);
    assert_eq!(scratch.stage("copy")["requests"]["ok"], 6);

    // Shards that another client copied there, with their journals.
    for index in 0..2 {
        let mut run = FakeRun::small(&format!("shard{index}"));
        run.info.shard = Some(record::Shard { index, count: 2 });
        let name = format!("shard-{index}-of-2");
        run.crash(&scratch, &name);
        for file in ["run.json", "journal.bin"].map(|file| format!("{name}/{file}")) {
            assert!(s3.put(&format!("bench/all/sharded/{file}"), scratch.path(&file).to_str().unwrap()));
        }
        call("report s3://bench/all/sharded").exits(i32::from(index == 0));
    }

    // Files larger than one part of a multipart transfer, both read and written.
    let mut large = samples::vllm();
    large["generated_texts"] = "word ".repeat(2 << 20).into();
    scratch.write("large.json", large.to_string());
    assert!(s3.put("bench/all/large.json", scratch.path("large.json").to_str().unwrap()));
    call("collect s3://bench/all --strict --out s3://bench/table.parquet").exits(0).says("3 rows");
    call("report s3://bench/table.parquet --out s3://bench/overlay.html").exits(0).says("3 runs");
    let wide = "x".repeat(100_000);
    let rows: String = (0..90).map(|run| format!("vllm,{run},{wide},1\n")).collect();
    scratch.write("wide.csv", format!("tool,run_id,model,requests_ok\n{rows}"));
    call("collect wide.csv --out s3://bench/wide.csv").exits(0);
    call("collect s3://bench/wide.csv --out back.csv").exits(0);
    assert_eq!(scratch.read("back.csv").matches(&wide).count(), 90);

    call("report s3://bench/absent").exits(2).says("does not exist");
    let mut wrong = command(&scratch, &s3.url, "report s3://bench/all");
    Output::of(wrong.env("AWS_SECRET_ACCESS_KEY", "wrong").spawn().unwrap())
        .exits(2)
        .says("SignatureDoesNotMatch");
    assert_eq!(std::fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
}
