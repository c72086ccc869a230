//! The live Prometheus page, MLflow and JUnit.

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use net::{HttpClient, HttpRequest, Proxies, Tls};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use stub::{ClosedPort, Reply, Server};

use crate::prometheus::Prometheus;
use crate::support::{Output, Scratch, free_port, number, wait_for};

fn client() -> HttpClient {
    HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap()
}

fn get(url: String) -> Option<String> {
    let reply = client().send(HttpRequest::get(url)).ok().filter(net::Reply::is_success)?;
    String::from_utf8(reply.body).ok()
}

#[test]
fn the_page_counts_the_run_and_a_stuck_scraper_changes_nothing() {
    let (scratch, port) = (Scratch::new(), free_port());
    let sim = scratch.sim("--instant --itl 50ms");
    let line =
        format!("run {} -c 2 -n 6 --warmup 2 --output-tokens 10 --metrics-port {port} --out r", sim.url);
    let run = scratch.command(&line).spawn().unwrap();
    let page = || get(format!("http://127.0.0.1:{port}/metrics"));
    wait_for(|| page().is_some());
    let _stuck = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let pages = std::iter::from_fn(|| page().inspect(|_| std::thread::sleep(Duration::from_millis(50))));
    let last = pages.last().unwrap();
    assert!(!Output::of(run).exits(0).stderr.contains("warning: "));
    let value = |start: &str, label: &str| {
        let line = last.lines().find(|line| line.starts_with(start) && line.contains(label));
        line.and_then(|line| line.rsplit(' ').next()).unwrap_or_else(|| panic!("{start} is not in {last}"))
    };
    assert_eq!(value("tokometer_requests_total", "\"ok\""), "6");
    assert_eq!(value("tokometer_output_tokens_total", ""), "60");
    assert_eq!(
        (value("tokometer_ttft_seconds_count", ""), value("tokometer_requests_in_flight", "")),
        ("6", "0")
    );
}

#[test]
fn a_port_in_use_stops_the_run_and_a_page_that_nobody_read_is_pointed_out() {
    let (scratch, taken) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let sim = scratch.sim("--instant");
    let run = |port| scratch.call(&format!("run {} -n 1 --metrics-port {port}", sim.url));
    run(taken.local_addr().unwrap().port()).exits(2).says("--metrics-port");
    run(0).exits(0).says("http://127.0.0.1:").says("nothing scraped");
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_ends_with_the_summarys_counts_and_answers_the_dashboards_queries() {
    let (scratch, port) = (Scratch::new(), free_port());
    let sim = scratch.sim(r#"--instant --itl 5ms --model 'a "b" \' --fault http_500=15% --fault-after 20"#);
    let prometheus = Prometheus::scraping(&scratch, &format!("127.0.0.1:{port}"));
    let query = |query: &str| prometheus.query(&client(), query);
    query("up");
    scratch
        .call(&format!("run {} -c 2,4 -d 3s --output-tokens 20 --metrics-port {port} --out r", sim.url))
        .exits(0);
    for stage in scratch.json("r/summary.json")["stages"].as_array().unwrap() {
        for (series, expected) in [
            (r#"requests_total{outcome="ok","#, &stage["requests"]["ok"]),
            (r#"requests_total{outcome="failed","#, &stage["requests"]["failed"]),
            ("input_tokens_total{", &stage["total_input_tokens"]),
            ("output_tokens_total{", &stage["total_output_tokens"]),
            ("ttft_seconds_count{", &stage["ttft_ms"]["count"]),
        ] {
            let last =
                query(&format!("last_over_time(tokometer_{series}stage=\"{}\"}}[5m])", stage["index"]));
            assert!(last[0].1 == number(expected) && last[0].1 > 0.0, "{series}: {last:?}, not {expected}");
        }
    }
    let dashboard: Value =
        serde_json::from_str(include_str!("../../examples/grafana-dashboard.json")).unwrap();
    let panels =
        dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["title"] != "First audio");
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let expression =
            target["expr"].as_str().unwrap().replace("$__rate_interval", "1m").replace("$model", ".*");
        assert!(
            query(&format!("last_over_time(({expression})[1m:1s])"))
                .iter()
                .all(|(_, value)| value.is_finite())
        );
    }
}

#[test]
fn an_mlflow_that_is_dead_slow_or_refusing_only_gets_a_warning() {
    const TOKEN: &str = "mlflow-token-0123456789";
    let (scratch, closed) = (Scratch::new(), ClosedPort::reserve());
    let sim = scratch.sim("--instant");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let refusing =
        Server::start(|request| Reply::new(403, json!({"message": request.header("authorization")})));
    for (out, url, cause) in [
        ("dead", closed.address.to_string(), "refused"),
        ("slow", silent.local_addr().unwrap().to_string(), "no answer"),
        ("refusing", refusing.url.clone(), "403: Bearer"),
    ] {
        let mut command = scratch.command(&format!("run {} -n 2 --mlflow {url} --out {out}", sim.url));
        let output = Output::of(command.env("MLFLOW_TRACKING_TOKEN", TOKEN).spawn().unwrap());
        assert!(!output.exits(0).says("logging to MLflow failed").says(cause).stderr.contains(TOKEN));
        assert_eq!(scratch.stage(out)["requests"]["ok"], 2);
    }
}

/// Ends a server with its workers.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL).ok();
        self.0.wait().ok();
    }
}

#[test]
#[ignore = "needs TOKOMETER_PYTHON with mlflow"]
fn a_real_mlflow_shows_the_run_with_its_report() {
    let (scratch, port) = (Scratch::new(), free_port());
    let mut mlflow = scratch.python();
    let flags = format!(
        "-m mlflow server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///db"
    );
    mlflow
        .args(flags.split(' '))
        .envs([("MLFLOW_DISABLE_TELEMETRY", "true"), ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")]);
    let _server =
        ProcessGroup(mlflow.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let (url, sim) = (format!("http://127.0.0.1:{port}"), scratch.sim("--instant --itl 1ms"));
    let is_up = |_| {
        get(format!("{url}/health")).ok_or_else(|| std::thread::sleep(Duration::from_millis(500))).is_ok()
    };
    assert!((0..360).any(is_up));
    for out in ["first", "second"] {
        let line = format!(
            "run {} -c 1,2 -n 4 --output-tokens 8 --tag 'g/p:u=H100' --mlflow {url} --out {out}",
            sim.url
        );
        let page = scratch.call(&line).exits(0).says("MLflow: ").stderr;
        let id = page.trim().rsplit('/').next().unwrap();
        let ask = |route: &str| -> Value {
            serde_json::from_str(&get(format!("{url}/api/2.0/mlflow/{route}run_id={id}")).unwrap()).unwrap()
        };
        let run = ask("runs/get?")["run"].take();
        assert_eq!((&run["info"]["run_name"], &run["info"]["status"]), (&json!(out), &json!("FINISHED")));
        assert!(run["data"]["tags"].as_array().unwrap().contains(&json!({"key": "g_p_u", "value": "H100"})));
        let history = ask("metrics/get-history?metric_key=ttft_ms.p50&max_results=9&")["metrics"].take();
        let stages = scratch.json(&format!("{out}/summary.json"))["stages"].take();
        for logged in [&history[0], &history[1]] {
            assert_eq!(logged["value"], stages[number(&logged["step"]) as usize]["ttft_ms"]["p50"]);
        }
        let report = get(format!("{url}/get-artifact?path=report.html&run_id={id}")).unwrap();
        assert!(report.contains(scratch.json(&format!("{out}/summary.json"))["run_id"].as_str().unwrap()));
    }
}

/// Each element's name, with its `name` attribute if it has one. It fails unless the XML is well formed.
fn elements(xml: &str) -> Vec<String> {
    use quick_xml::events::Event;
    let mut reader = quick_xml::Reader::from_str(xml);
    let events =
        std::iter::from_fn(|| Some(reader.read_event().unwrap()).filter(|event| *event != Event::Eof));
    let describe = |event| {
        let (Event::Start(tag) | Event::Empty(tag)) = event else { return None };
        let name = tag
            .try_get_attribute("name")
            .unwrap()
            .map(|it| format!(" {}", String::from_utf8_lossy(&it.value)));
        Some(format!("{}{}", String::from_utf8_lossy(tag.name().as_ref()), name.unwrap_or_default()))
    };
    events.filter_map(describe).filter(|element| element != "system-out").collect()
}

#[test]
fn junit_fails_exactly_the_gates_that_failed() {
    let scratch = Scratch::new();
    let model = "--model '<a>&\"\x1b'";
    let (fast, slow) =
        (scratch.sim(&format!("--instant {model}")), scratch.sim(&format!("--instant --ttft 300ms {model}")));
    let load = "-c 10 -n 40 --output-tokens 2 --slo 'ttft.p50<250ms,e2e.p50<60s'";
    scratch.call(&format!("run {} {load} --out fast", fast.url)).exits(0);
    scratch.call(&format!("run {} {load} --out slow", slow.url)).exits(1);

    scratch.call("report slow --out junit.xml").exits(0);
    let xml = scratch.read("junit.xml");
    let cases = ["testcase requests", "testcase ttft.p50&lt;250ms", "failure", "testcase e2e.p50&lt;60000ms"];
    assert_eq!(elements(&xml)[2..], cases);
    assert!(xml.contains(r#"tests="3" failures="1""#) && !xml.contains('\x1b'), "{xml}");
    assert!(!scratch.call("report fast --format junit").exits(0).stdout.contains("<failure"));

    let xml = scratch.call("compare fast slow --gate ttft.p50,error_rate --format junit").exits(1).stdout;
    assert_eq!(
        elements(&xml)[2..],
        ["testcase ttft_ms.p50", "failure", "testcase error_rate", "testcase can be checked"]
    );
}
