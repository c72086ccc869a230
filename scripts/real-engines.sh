#!/usr/bin/env bash
# Installs and serves vLLM, SGLang, Dynamo and what people put in front of them, on a machine without a GPU.
set -euo pipefail

usage() {
    cat <<'TEXT'
Usage:
  real-engines.sh install [vllm] [sglang] [dynamo] [litellm] [routers] [speech]   Install these, or all. Safe to repeat.
  real-engines.sh isolate COMMAND...          Run COMMAND in a new network namespace that has only loopback.
  real-engines.sh serve KIND PORT [FLAG...]   Serve the model `smol` on 127.0.0.1, in such a namespace.
  real-engines.sh python ARGUMENT...          Run the Python of vLLM, which has OpenAI's and Anthropic's SDKs.
  real-engines.sh speech-python ARGUMENT...   Run that of the speech servers, which has OpenAI's and Cohere's SDKs.

KIND is one of:
  vllm, vllm-rust        vLLM with its Python or its Rust front end
  sglang, sglang-rust    SGLang, likewise
  dynamo                 Dynamo with one mock worker, whose metrics are on PORT+1
  dynamo-disaggregated   the same with a prefill worker on PORT+1 and a decode worker on PORT+2
  vllm-router            takes --worker-urls URL...; its own metrics are on PORT+1
  sglang-router          likewise
  litellm                takes the URL of a vLLM as its first flag, and its key from LITELLM_MASTER_KEY
  whisper                `transformers serve` with the real `whisper-tiny`
  piper                  Piper with the real voice `ljspeech`, as the model `piper`

Any FLAG goes to the server, or to Dynamo's workers. Stop a server by its process group.

The servers, schedulers and metrics are the real ones. In vLLM and SGLang the model is replaced by a sleep of
SLEEP_STEP_MS (20) + SLEEP_PREFILL_MS (0.2) for each uncached prompt token + SLEEP_DECODE_MS (0.5) for each
decoding request. It needs x86-64 Linux and Python 3.11. Files go to $TOKOMETER_ENGINES, or
~/.cache/tokometer-engines, and take 8 GB.
TEXT
}

assets=$(cd "$(dirname "${BASH_SOURCE[0]}")/real-engines" && pwd)
root=${TOKOMETER_ENGINES:-$HOME/.cache/tokometer-engines}
[[ $root == /* ]] || root=$PWD/$root
model=$root/model
export DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 VLLM_NO_USAGE_STATS=1

fail() {
    echo "real-engines.sh: $*" >&2
    exit 1
}

# download FOLDER REPOSITORY PATH...
download() {
    local folder=$1 source=${HF_ENDPOINT:-https://huggingface.co}/$2/resolve/main path file
    mkdir -p "$folder"
    for path in "${@:3}"; do
        file=$folder/${path##*/}
        [[ -f $file ]] && continue
        curl --fail --silent --show-error --location --retry 3 --output "$file.part" "$source/$path"
        mv "$file.part" "$file"
    done
}

install_models() {
    if [[ $1 == speech ]]; then
        download "$root/whisper-tiny" openai/whisper-tiny model.safetensors normalizer.json \
            {config,generation_config,preprocessor_config,special_tokens_map,tokenizer,tokenizer_config}.json
        download "$root/voices" rhasspy/piper-voices en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx{,.json}
    else
        download "$model" HuggingFaceTB/SmolLM2-135M-Instruct model.safetensors \
            {config,generation_config,special_tokens_map,tokenizer,tokenizer_config}.json
    fi
}

# uv, because it links vLLM's and SGLang's common gigabytes instead of copying them.
install() {
    local engine list uv=$root/uv/bin/uv
    (($#)) || set -- vllm sglang dynamo litellm routers speech
    if [[ ! -x $uv ]]; then
        python3 -m venv "$root/uv"
        "$root/uv/bin/pip" install --quiet --disable-pip-version-check uv==0.13.15
    fi
    export UV_PYTHON_DOWNLOADS=never UV_SYSTEM_CERTS=1 UV_HTTP_TIMEOUT=300
    for engine; do
        list=$assets/requirements/$engine.txt
        [[ -f $list ]] || fail "cannot install '$engine'; expected vllm, sglang, dynamo, litellm, routers or speech"
        install_models "$engine"
        cmp --silent "$list" "$root/$engine/installed" && continue
        echo "Installing $engine" >&2
        "$uv" venv --quiet --allow-existing --python 3.11 "$root/$engine"
        # Each list is complete. --no-deps keeps out the packages that only a GPU needs.
        "$uv" pip install --quiet --python "$root/$engine" --only-binary :all: --no-deps --requirement "$list"
        cp "$list" "$root/$engine/installed"
    done
}

isolate() {
    local as_root=()
    (($#)) || fail "expected: isolate COMMAND..."
    ((EUID == 0)) || as_root=(--map-root-user)
    exec unshare "${as_root[@]}" --net -- sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

# use ENGINE
use() {
    [[ -f $root/$1/installed ]] || fail "$1 is not installed; run: $0 install $1"
    bin=$root/$1/bin
}

serve_vllm() {
    use vllm
    export PYTHONPATH=$assets/vllm VLLM_HOST_IP=127.0.0.1
    exec "$bin/vllm" serve "$model" --served-model-name smol --host 127.0.0.1 --port "$port" \
        --distributed-executor-backend uni --enforce-eager --block-size 16 --max-model-len 4096 \
        --enable-auto-tool-choice --tool-call-parser hermes "$@"
}

serve_sglang() {
    use sglang
    export PYTHONPATH=$assets/sglang SGLANG_EXTERNAL_MODEL_PACKAGE=sleep_models SGLANG_USE_CPU_ENGINE=1
    export SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo SGLANG_RUST_BUILD_MODE=never
    exec "$bin/python" -m sglang.launch_server --model-path "$model" --served-model-name smol \
        --host 127.0.0.1 --port "$port" --device cpu --dtype float32 --attention-backend torch_native \
        --sampling-backend pytorch --disable-overlap-schedule --disable-decode-cuda-graph \
        --disable-prefill-cuda-graph --context-length 4096 --max-total-tokens 16384 --enable-metrics \
        --sleep-on-idle "$@"
}

# serve_dynamo 'MODE...' [FLAG...] starts a worker in each disaggregation mode.
serve_dynamo() {
    local mode metrics_port=$port
    use dynamo
    DYN_FILE_KV=$(mktemp -d)
    export DYN_FILE_KV DYN_LOG=${DYN_LOG:-warn}
    export DYN_{TCP_RPC,TCP_RESPONSE_STREAM,EVENT_PLANE,SYSTEM}_HOST=127.0.0.1
    trap 'jobs -p | xargs -r kill; wait; rm -rf "$DYN_FILE_KV"' EXIT
    "$bin/python" -m dynamo.frontend --http-host 127.0.0.1 --http-port "$port" --discovery-backend file \
        --enable-anthropic-api &
    for mode in $1; do
        ((++metrics_port))
        DYN_SYSTEM_PORT=$metrics_port "$bin/python" -m dynamo.mocker --model-path "$model" --model-name smol \
            --discovery-backend file --max-model-len 4096 --block-size 16 --disaggregation-mode "$mode" "${@:2}" &
    done
    wait -n
}

# serve_router PROGRAM... [FLAG...]
serve_router() {
    exec "$@" --host 127.0.0.1 --port "$port" --prometheus-host 127.0.0.1 --prometheus-port $((port + 1))
}

serve_litellm() {
    local config=$root/litellm-$port.yaml
    use litellm
    [[ ${1:-} =~ ^http://127\.0\.0\.1:[0-9]+$ ]] || fail "litellm needs a vLLM's URL, such as http://127.0.0.1:8000"
    [[ ${LITELLM_MASTER_KEY:-} ]] || fail "litellm needs a key in LITELLM_MASTER_KEY"
    cat >"$config" <<YAML
model_list:
  - model_name: smol
    litellm_params: {model: hosted_vllm/smol, api_base: "$1/v1", api_key: none}
litellm_settings: {callbacks: [prometheus]}
YAML
    # It would otherwise download these at its start.
    export LITELLM_LOCAL_{AUTOROUTER_PRESETS,BLOG_POSTS,POLICY_TEMPLATES,MODEL_COST_MAP,ANTHROPIC_BETA_HEADERS}=True
    exec "$bin/litellm" --config "$config" --host 127.0.0.1 --port "$port" "${@:2}"
}

serve_whisper() {
    use speech
    cd "$root"
    exec "$bin/transformers" serve --host 127.0.0.1 --port "$port" --device cpu whisper-tiny "$@"
}

serve() {
    local kind=${1:-}
    port=${2:-}
    if ! [[ $port =~ ^[1-9][0-9]{0,4}$ ]] || ((port > 65533)); then
        fail "expected: serve KIND PORT, with a port from 1 to 65533"
    fi
    shift 2
    # Dynamo's publishers and one port of SGLang's scheduler listen on every address, whatever they are told.
    [[ $(ip -oneline address show up | awk '$2 != "lo"') ]] &&
        fail "these servers must not be reachable from outside; run them under: $0 isolate"
    export HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE='' PYTHONPYCACHEPREFIX=$root/pycache
    case $kind in
    vllm) serve_vllm "$@" ;;
    vllm-rust) VLLM_USE_RUST_FRONTEND=1 serve_vllm "$@" ;;
    sglang) serve_sglang "$@" ;;
    sglang-rust) SGLANG_RUST_SERVER=1 serve_sglang "$@" ;;
    dynamo) serve_dynamo agg "$@" ;;
    dynamo-disaggregated) serve_dynamo 'prefill decode' "$@" ;;
    vllm-router) use routers && serve_router "$bin/vllm-router" "$@" ;;
    sglang-router) use routers && serve_router "$bin/python" -m sglang_router.launch_router "$@" ;;
    litellm) serve_litellm "$@" ;;
    whisper) serve_whisper "$@" ;;
    piper) use speech && exec "$bin/python" "$assets/piper_server.py" "$root/voices/en_US-ljspeech-medium.onnx" "$port" ;;
    *) fail "cannot serve '$kind'; see: $0 --help" ;;
    esac
}

case ${1:-} in
install | isolate | serve) "$@" ;;
python) use vllm && exec "$bin/python" "${@:2}" ;;
speech-python) use speech && exec "$bin/python" "${@:2}" ;;
-h | --help) usage ;;
*)
    usage >&2
    exit 2
    ;;
esac
