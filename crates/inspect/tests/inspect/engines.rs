//! Each engine is named, with its version and limits, from replies shaped as its source code makes them.

use net::KnownRoute;
use record::{Api, Engine};
use serde_json::{Value, json};
use stub::Reply;
use tokometer_inspect::discovery::{count_tokens, discover, input_limit, stated_api, thinks};
use tokometer_inspect::engines::profile;

use crate::support::{Stub, key_facts, remote};

/// A reply to `GET /v1/models`.
fn model_list(models: Value) -> Reply {
    Reply::ok(json!({"object": "list", "data": models}))
}

/// The count that `stub` gives for a text, and the request that asked for it.
fn token_count(stub: &Stub, engine: Engine) -> (Option<u32>, Value) {
    (count_tokens(&stub.remote, engine, "m", "text"), stub.requests().pop().unwrap().body)
}

#[test]
fn vllm_with_an_adapter_that_has_its_parents_context() {
    let stub = Stub::routes([
        (
            "GET /v1/models",
            model_list(json!([
                {"id": "m", "owned_by": "vllm", "root": "org/m", "parent": null, "max_model_len": 32768},
                {"id": "sql", "owned_by": "vllm", "parent": "m", "max_model_len": null},
            ])),
        ),
        ("GET /version", Reply::ok(json!({"version": "0.17.1"}))),
        ("POST /tokenize", Reply::ok(json!({"count": 2, "max_model_len": 32768, "tokens": [5, 6]}))),
    ]);
    assert_eq!(
        key_facts(&stub.discover()),
        json!(["vllm", "0.17.1", [["m", 32768, null], ["sql", 32768, null]]])
    );
    let asked = json!({"model": "m", "prompt": "text", "add_special_tokens": false});
    assert_eq!(token_count(&stub, Engine::Vllm), (Some(2), asked));
}

#[test]
fn sglang_old_and_new_without_its_launch_secrets() {
    for route in ["GET /server_info", "GET /get_server_info"] {
        let rank = json!({"effective_max_running_requests_per_dp": 48, "api_key": "sk-secret"});
        let stub = Stub::routes([
            ("GET /v1/models", model_list(json!([{"id": "m", "owned_by": "sglang", "max_model_len": 8192}]))),
            ("GET /api/tags", Reply::ok(json!({"models": [{"name": "m"}]}))),
            (
                route,
                Reply::ok(json!({
                    "version": "0.5.9", "model_path": "m", "api_key": "sk-secret", "admin_api_key": "sk-secret",
                    "max_running_requests": null, "max_req_input_len": 8186, "tp_size": 2, "is_embedding": false,
                    "reasoning_parser": "qwen3", "internal_states": [rank, rank],
                })),
            ),
        ]);
        let target = stub.discover();
        assert_eq!(key_facts(&target), json!(["sglang", "0.5.9", [["m", 8192, 96]]]));
        let model = &target.models[0];
        assert_eq!((input_limit(model), stated_api(model), thinks(model)), (Some(8186), None, Some(true)));
        assert_eq!(model.meta["tp_size"], 2);
        assert!(!json!(target).to_string().contains("secret"));
    }
}

#[test]
fn sglang_serving_an_image_model_has_no_metadata() {
    let stub = Stub::routes([(
        "GET /v1/models",
        model_list(json!([{"id": "flux", "owned_by": "sglang", "meta": null}])),
    )]);
    assert_eq!(key_facts(&stub.discover()), json!(["sglang", null, [["flux", null, null]]]));
}

#[test]
fn tgi_keeps_the_limits_of_its_info_page() {
    let limits = json!({
        "max_batch_total_tokens": 16000, "max_best_of": 2, "max_concurrent_requests": 128,
        "max_stop_sequences": 4, "max_waiting_tokens": 20, "max_input_tokens": 4095, "max_total_tokens": 4096,
        "model_id": "org/m", "model_sha": "abc", "model_pipeline_tag": "text-generation",
    });
    let mut info = limits.clone();
    (info["router"], info["version"]) = (json!("text-generation-router"), json!("3.3.6"));
    let stub = Stub::routes([
        ("GET /v1/models", model_list(json!([{"id": "org/m", "created": 0, "owned_by": "org/m"}]))),
        ("GET /info", Reply::ok(info)),
        ("POST /tokenize", Reply::ok(json!([{"id": 5, "text": "te"}, {"id": 6, "text": "xt"}]))),
    ]);
    let target = stub.discover();
    assert_eq!(key_facts(&target), json!(["tgi", "3.3.6", [["org/m", 4096, 128]]]));
    for (name, value) in limits.as_object().unwrap() {
        assert_eq!(&target.models[0].meta[name], value);
    }
    assert_eq!(input_limit(&target.models[0]), Some(4095));
    assert_eq!(token_count(&stub, Engine::Tgi), (Some(2), json!({"inputs": "text"})));
}

#[test]
fn tensorrt_llm_aggregated() {
    let stub = Stub::routes([
        ("GET /v1/models", model_list(json!([{"id": "m", "owned_by": "tensorrt_llm"}]))),
        ("GET /version", Reply::ok(json!({"version": "1.3.0"}))),
        ("GET /server_info", Reply::ok(json!({"max_batch_size": 64}))),
        ("POST /_internal/tokenize", Reply::ok(json!({"count": 3, "tokens": [1, 2, 3]}))),
    ]);
    assert_eq!(key_facts(&stub.discover()), json!(["tensorrt-llm", "1.3.0", [["m", null, 64]]]));
    assert_eq!(token_count(&stub, Engine::TensorrtLlm), (Some(3), json!({"prompt": "text"})));
}

#[test]
fn tensorrt_llm_disaggregated_lists_no_models() {
    let stub = Stub::routes([
        ("GET /cluster_info", Reply::ok("{}")),
        ("GET /version", Reply::ok(json!({"version": "1.2.0"}))),
    ]);
    assert_eq!(key_facts(&stub.discover()), json!(["tensorrt-llm", "1.2.0", []]));
}

#[test]
fn dynamo_is_known_by_its_liveness_page_and_not_by_its_owner() {
    let models = model_list(json!([{"id": "m", "owned_by": "nvidia", "context_window": 40960}]));
    let live = Reply::ok(json!({"status": "live", "message": "Service is live"}));
    let dynamo = Stub::routes([("GET /v1/models", models.clone()), ("GET /live", live)]);
    assert_eq!(key_facts(&dynamo.discover()), json!(["dynamo", null, [["m", 40960, null]]]));
    assert_eq!(Stub::routes([("GET /v1/models", models)]).discover().engine, Engine::Unknown);
}

#[test]
fn dynamo_states_each_models_limits_in_gauges() {
    let gauges = "dynamo_frontend_model_context_length{model=\"org/a\"} 4096\n\
                  dynamo_frontend_model_max_num_seqs{model=\"org/a\"} 256\n\
                  dynamo_frontend_model_max_num_seqs{model=\"b\"} NaN\n";
    let stub = Stub::routes([
        ("GET /v1/models", model_list(json!([{"id": "Org/A"}, {"id": "b"}]))),
        ("GET /live", Reply::ok(json!({"status": "live"}))),
        ("GET /metrics", Reply::ok(gauges)),
    ]);
    assert_eq!(
        key_facts(&stub.discover()),
        json!(["dynamo", null, [["Org/A", 4096, 256], ["b", null, null]]])
    );
}

#[test]
fn llama_cpp_gives_the_context_of_a_slot_and_not_the_trained_one() {
    let stub = Stub::routes([
        ("GET /v1/models", Reply::ok(include_str!("captures/llama-v1-models.json"))),
        ("GET /props", Reply::ok(include_str!("captures/llama-props.json"))),
        ("POST /tokenize", Reply::ok(include_str!("captures/llama-tokenize.json"))),
    ]);
    let target = stub.discover();
    assert_eq!(key_facts(&target), json!(["llama.cpp", "b1-3c585b3", [["smollm2", 1024, 4]]]));
    assert_eq!(target.models[0].meta["n_ctx_train"], 8192);
    let asked = json!({"model": "m", "content": "text", "add_special": false});
    assert_eq!(token_count(&stub, Engine::LlamaCpp), (Some(5), asked));
}

#[test]
fn an_older_llama_cpp_states_its_context_only_in_props() {
    let stub = Stub::routes([
        (
            "GET /v1/models",
            model_list(json!([{"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx_train": 8192}}])),
        ),
        ("GET /props", Reply::ok(json!({"default_generation_settings": {"n_ctx": 512}, "total_slots": 1}))),
    ]);
    assert_eq!(key_facts(&stub.discover()), json!(["llama.cpp", null, [["m", 512, 1]]]));
}

#[test]
fn mindie_with_info_on_its_management_port() {
    let stub = Stub::routes([
        ("GET /v1/models", model_list(json!([{"id": "b", "owned_by": "MindIE Server"}]))),
        ("POST /v1/tokenizer", Reply::ok(json!({"token_number": 1, "tokens": ["text"]}))),
    ]);
    assert_eq!(key_facts(&stub.discover()), json!(["mindie", null, [["b", null, null]]]));

    let management = Stub::routes([(
        "GET /info",
        Reply::ok(json!({
            "version": "2.1.0", "max_input_length": 3000, "max_concurrent_requests": 96, "max_waiting_tokens": null,
            "models": [
                {"model_id": "a", "max_total_tokens": 1},
                {"model_id": "b", "model_device_type": "npu", "max_total_tokens": 4096},
            ],
        })),
    )]);
    let target = discover(&stub.remote, Some(&management.remote.endpoint)).unwrap();
    assert_eq!(key_facts(&target), json!(["mindie", "2.1.0", [["b", 4096, 96]]]));
    assert_eq!(target.models[0].meta["model_device_type"], "npu");
    assert_eq!(input_limit(&target.models[0]), Some(3000));
    assert_eq!(management.requests().len(), 1);
    assert_eq!(token_count(&stub, Engine::Mindie), (Some(1), json!({"inputs": "text"})));
}

#[test]
fn gpustack_is_asked_again_for_its_backends_metadata() {
    let stub = Stub::routes([
        ("GET /v1/models", model_list(json!([{"id": "m", "owned_by": "gpustack", "meta": null}]))),
        (
            "GET /v1/models?with_meta=true",
            model_list(json!([
                {"id": "m", "owned_by": "gpustack", "meta": {"max_total_tokens": 2048, "max_concurrent_requests": 8}},
                {"id": "tts", "owned_by": "gpustack", "meta": {"voices": ["x"]}},
            ])),
        ),
        ("GET /version", Reply::ok(json!({"version": "v2.0.1", "git_commit": "abc"}))),
    ]);
    let target = stub.discover();
    assert_eq!(key_facts(&target), json!(["gpustack", "v2.0.1", [["m", 2048, 8], ["tts", null, null]]]));
    assert_eq!(target.models[1].meta["voices"], json!(["x"]));
}

#[test]
fn openai_behind_a_gateway() {
    let body = json!({"data": [{"id": "gpt-x", "owned_by": "system"}]}).to_string();
    let stub = Stub::routes([("GET /v1/models", Reply::ok(body).header("openai-version", "2020-10-01"))]);
    assert_eq!(key_facts(&stub.discover()), json!(["openai", null, [["gpt-x", null, null]]]));
    assert_eq!(profile(Engine::Openai).chat_cap_field, "max_completion_tokens");
}

#[test]
fn anthropic_with_the_models_beyond_its_first_page() {
    let model = |id| {
        let capabilities = json!({"thinking": {"supported": true}});
        json!({"id": id, "type": "model", "display_name": id, "max_input_tokens": 200_000, "capabilities": capabilities})
    };
    let stub = Stub::routes([
        ("GET /v1/models", Reply::ok(json!({"data": [model("a")], "has_more": true}))),
        (
            "GET /v1/models?limit=1000",
            Reply::ok(json!({"data": [model("a"), model("b")], "has_more": false})),
        ),
    ]);
    let target = stub.discover();
    assert_eq!(key_facts(&target), json!(["anthropic", null, [["a", 200_000, null], ["b", 200_000, null]]]));
    assert_eq!((profile(target.engine).api, thinks(&target.models[0])), (Api::Messages, Some(true)));
}

#[test]
fn an_unknown_engine_keeps_meta_and_voices() {
    let stub = Stub::routes([(
        "GET /v1/models",
        model_list(json!([
            {"id": "a", "voices": ["x", "y"], "meta": null},
            {"id": "b", "max_model_len": 8192, "meta": {"n_params": 7}},
        ])),
    )]);
    let target = stub.discover();
    assert_eq!(key_facts(&target), json!(["unknown", null, [["a", null, null], ["b", 8192, null]]]));
    let metas = json!([target.models[0].meta, target.models[1].meta]);
    assert_eq!(metas, json!([{"voices": ["x", "y"]}, {"max_model_len": 8192, "n_params": 7}]));
    assert_eq!((stated_api(&target.models[0]), thinks(&target.models[0])), (None, None));
    assert_eq!(count_tokens(&stub.remote, target.engine, "a", "text"), None);
}

#[test]
fn an_embedding_server_with_an_info_page_is_not_tgi() {
    let info =
        json!({"model_id": "e5", "model_type": {"embedding": {}}, "max_input_length": 512, "version": "1"});
    let target = Stub::routes([("GET /info", Reply::ok(info))]).discover();
    assert_eq!((target.engine, stated_api(&target.models[0])), (Engine::Unknown, Some(Api::Embeddings)));
}

#[test]
fn tei_states_its_kind_of_model_and_its_context() {
    let info = json!({"model_id": "bge", "model_type": {"reranker": {}}, "max_input_length": 512,
                      "max_client_batch_size": 32, "max_concurrent_requests": 64, "version": "1.9"});
    let target = Stub::routes([("GET /info", Reply::ok(info))]).discover();
    assert_eq!(key_facts(&target), json!(["tei", "1.9", [["bge", 512, 64]]]));
    assert_eq!(stated_api(&target.models[0]), Some(Api::Rerank));
}

#[test]
fn the_simulator_never_passes_for_the_engine_that_it_imitates() {
    let version = Reply::ok(json!({"version": "1"})).header("server", "tokometer-sim/0.1.0");
    let target = Stub::routes([("GET /cluster_info", Reply::ok("{}")), ("GET /version", version)]).discover();
    assert_eq!((target.engine, target.simulated), (Engine::Unknown, true));
}

#[test]
fn every_probe_goes_under_a_gateways_prefix_with_the_key() {
    let mut stub = Stub::routes([
        ("GET /team/v1/models?tenant=1", model_list(json!([{"id": "m", "owned_by": "vllm"}]))),
        ("GET /team/version?tenant=1", Reply::ok(json!({"version": "0.9"}))),
    ]);
    stub.remote = remote(&format!("{}/team/v1/chat/completions?tenant=1", stub.remote.endpoint));
    let pasted_route = KnownRoute { path: "/chat/completions", is_versioned: true };
    stub.remote.endpoint = stub.remote.endpoint.without_route([pasted_route]);
    stub.remote.headers.insert("authorization", "Bearer k".parse().unwrap());
    assert_eq!(key_facts(&stub.discover()), json!(["vllm", "0.9", [["m", null, null]]]));
    for request in stub.requests() {
        assert!(request.line().starts_with("GET /team/"), "{request:?}");
        assert_eq!(request.header("authorization"), Some("Bearer k"));
    }
}

#[test]
fn the_slots_of_data_parallel_replicas_and_of_dynamos_workers_add_up() {
    let replica = json!({"effective_max_running_requests_per_dp": 64});
    let info = json!({"model_path": "m", "version": "1", "max_running_requests": 64, "internal_states": vec![replica; 4]});
    let sglang = Stub::routes([
        ("GET /v1/models", model_list(json!([{"id": "m"}]))),
        ("GET /server_info", Reply::ok(info)),
    ]);
    assert_eq!(sglang.discover().models[0].max_concurrency, Some(256));

    let instance = |component| json!({"component": component, "endpoint": "generate"});
    let instances = ["prefill", "backend", "backend", "backend", "backend"].map(instance);
    let gauges = "dynamo_frontend_model_max_num_seqs{model=\"m\"} 64\n\
                  dynamo_frontend_model_total_kv_blocks{model=\"m\"} 100\n\
                  dynamo_frontend_model_kv_cache_block_size{model=\"m\"} 16\n";
    let dynamo = Stub::routes([
        ("GET /v1/models", model_list(json!([{"id": "m"}]))),
        ("GET /live", Reply::ok(json!({"status": "live"}))),
        ("GET /health", Reply::ok(json!({"instances": instances}))),
        ("GET /metrics", Reply::ok(gauges)),
    ]);
    let model = &dynamo.discover().models[0];
    assert_eq!((model.max_concurrency, &model.meta["kv_cache_tokens"]), (Some(256), &json!(6400)));
}

#[test]
fn front_ends_routers_and_gateways_are_known() {
    let owned_by =
        |owner: &str| Reply::ok(json!({"data": [{"id": "m", "owned_by": owner, "created": 1_677_610_602}]}));
    let engine = |reply: Reply| Stub::routes([("GET /v1/models", reply)]).discover().engine;
    assert_eq!(engine(owned_by("vllm-frontend-rs")), Engine::Vllm);
    assert_eq!(engine(owned_by("lmdeploy")), Engine::Lmdeploy);
    assert_eq!(engine(owned_by("local").header("x-request-id", "req-Cz")), Engine::SglangRouter);
    let litellm = owned_by("openai").header("content-security-policy", "frame-ancestors 'none'");
    assert_eq!(engine(litellm), Engine::Litellm);
    assert_eq!([engine(owned_by("local")), engine(owned_by("openai"))], [Engine::Unknown; 2]);

    let workers = ["http://me:secret@b:1@0", "http://b:1@1", "http://a:1"].map(|url| json!({"url": url}));
    let workers = Reply::ok(json!({"workers": workers, "stats": {"regular_count": 3}}));
    let router = Stub::routes([("GET /v1/models", owned_by("vllm")), ("GET /workers", workers)]).discover();
    assert_eq!(
        (router.engine, router.workers),
        (Engine::VllmRouter, vec!["http://a:1".into(), "http://b:1".into()])
    );
}

#[test]
fn anthropics_header_is_shown_only_to_a_server_that_demands_it() {
    let anthropic =
        || Reply::ok(json!({"data": [{"id": "m", "type": "model", "display_name": "M"}], "has_more": false}));
    let engine = |otherwise: Reply| {
        let mut stub = Stub::new(move |request| match request.line().starts_with("GET /v1/models") {
            true if request.header("anthropic-version").is_some() => anthropic(),
            true => otherwise.clone(),
            false => Reply::not_found(),
        });
        stub.remote.headers.insert("anthropic-version", "2023-06-01".parse().unwrap());
        stub.discover().engine
    };
    assert_eq!(engine(model_list(json!([{"id": "m", "owned_by": "vllm"}]))), Engine::Vllm);
    assert_eq!(engine(Reply::new(400, "anthropic-version: header is required")), Engine::Anthropic);
}
